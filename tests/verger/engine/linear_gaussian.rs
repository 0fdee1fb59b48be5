//! Random linear Gaussian programs, with switches, against one dense Gaussian for each way that the switches can fall.

use std::f64::consts::{SQRT_2, TAU};

use nalgebra::{DMatrix, DVector};
use verger::rand::{RngExt, SeedableRng};
use verger::{Answer, Backend, Datum, Options, Rng, Shortcut};

use super::{compile, infer, named, on};

/// A number is a constant, and then its loadings on every draw and every observation's noise.
type Number = DVector<f64>;
const WIDTH: usize = 120;

/// A constant plus multiples of the step's numbers, and a way to write that.
struct Sum {
    constant: f64,
    terms: Vec<(f64, usize)>,
    style: usize,
}

enum Statement {
    Let(Sum),
    Draw(Sum, f64),
    /// Two centres, and the rows of a square root of the covariance.
    DrawPair([Sum; 2], [[f64; 2]; 2]),
    /// A number of the step if a coin with this chance is true, and else a fresh draw.
    Switch(f64, usize),
    Observe(Sum, f64, f64),
    ObservePair([Sum; 2], [[f64; 2]; 2], [f64; 2]),
    Predict(Sum),
}
use Statement::*;

/// Its statements, and the numbers that it hands on.
struct Step(Vec<Statement>, Vec<usize>);

fn tenths(rng: &mut Rng, low: i32, high: i32) -> f64 {
    f64::from(rng.random_range(low..=high)) / 10.0
}

fn random_sum(rng: &mut Rng, numbers: usize) -> Sum {
    let count = if numbers == 0 { 0 } else { rng.random_range(1..=3) };
    let terms = (0..count).map(|_| (tenths(rng, -12, 12), rng.random_range(0..numbers))).collect();
    Sum { constant: tenths(rng, -20, 20), terms, style: rng.random_range(0..8) }
}

fn random_steps(rng: &mut Rng) -> Vec<Step> {
    let (mut numbers, mut switches) = (0, rng.random_range(0..4));
    let step = |_| {
        let mut statements = Vec::new();
        for _ in 0..rng.random_range(3..9) {
            let [sum, other] = [(); 2].map(|()| random_sum(rng, numbers));
            let root = [[tenths(rng, 3, 15), 0.0], [tenths(rng, -9, 9), tenths(rng, 3, 15)]];
            let (statement, added) = match if numbers == 0 { 1 } else { rng.random_range(0..10) } {
                0 => (Let(sum), 1),
                1 | 2 => (Draw(sum, tenths(rng, 2, 20)), 1),
                3 if rng.random() => (DrawPair([sum, other], [[0.5, 0.0], [-1.0, 0.0]]), 2),
                3 => (DrawPair([sum, other], root), 2),
                4 if switches > 0 => {
                    switches -= 1;
                    (Switch(tenths(rng, 2, 8), rng.random_range(0..numbers)), 1)
                }
                4..=6 => (Observe(sum, tenths(rng, 3, 15), tenths(rng, -30, 30)), 0),
                7 => (ObservePair([sum, other], root, [tenths(rng, -30, 30), tenths(rng, -30, 30)]), 0),
                _ => (Predict(sum), 0),
            };
            statements.push(statement);
            numbers += added;
        }
        let kept: Vec<usize> = (0..rng.random_range(1..5)).map(|_| rng.random_range(0..numbers)).collect();
        numbers = kept.len();
        Step(statements, kept)
    };
    (0..6).map(step).collect()
}

impl Sum {
    fn text(&self) -> String {
        let each = |write: &dyn Fn(f64, usize) -> String| {
            self.terms.iter().map(|&(factor, index)| write(factor, index)).collect::<Vec<_>>().join(" ")
        };
        let (c, factors, xs) = (self.constant, each(&|k, _| format!("{k:?}")), each(&|_, i| format!("x{i}")));
        match if self.terms.is_empty() { 0 } else { self.style } {
            0 => format!("(+ {c:?} {})", each(&|k, i| format!("(* {k:?} x{i})"))),
            1 => format!("(- {c:?} {})", each(&|k, i| format!("(/ (* x{i} {k:?} 2) -2)"))),
            2 => format!("(+ (dot [{factors}] [{xs}]) {c:?})"),
            3 => format!("(reduce + {c:?} (map * [{xs}] [{factors}]))"),
            4 => format!("(first (add (mmul [[{factors}]] [{xs}]) {c:?}))"),
            5 => format!("(dec (inc (- (esum (mul [{xs}] [{factors}])) (- {c:?}))))"),
            6 => format!("(mget (sub (mmul [[{xs}]] (transpose [[{factors}]])) [[{:?}]]) 0 0)", -c),
            _ => format!(
                "(apply + {c:?} (diagonal (outer-product [{factors}] (map :x [{}]))))",
                each(&|_, i| format!("{{:x x{i}}}"))
            ),
        }
    }

    fn value(&self, numbers: &[Number]) -> Number {
        let mut sum = Number::zeros(WIDTH);
        sum[0] = self.constant;
        self.terms.iter().fold(sum, |sum, &(factor, index)| sum + &numbers[index] * factor)
    }
}

fn text(steps: &[Step]) -> String {
    let mvn = |[a, b]: &[Sum; 2], root: &[[f64; 2]; 2]| {
        let rows = format!("[{:?} {:?}]", root[0], root[1]);
        format!("(mvn [{} {}] (mmul {rows} (transpose {rows})))", a.text(), b.text())
    };
    let (mut cases, mut n) = (String::new(), 0);
    for (time, Step(statements, kept)) in steps.iter().enumerate() {
        let names = |indices: &mut dyn Iterator<Item = usize>| indices.map(|i| format!("x{i} ")).collect::<String>();
        cases += &format!("\n{time} (let [[{}] state", names(&mut (0..n)));
        for statement in statements {
            let (binding, added) = match statement {
                Let(sum) => (format!("x{n} {}", sum.text()), 1),
                Draw(sum, sd) => (format!("x{n} (sample (normal {} {sd:?}))", sum.text()), 1),
                DrawPair(centres, root) => (format!("[x{n} x{}] (sample {})", n + 1, mvn(centres, root)), 2),
                Switch(chance, i) => (format!("x{n} (if (sample (flip {chance:?})) x{i} (sample (normal 0 2)))"), 1),
                Observe(sum, sd, y) => (format!("_ (observe (normal {} {sd:?}) {y:?})", sum.text()), 0),
                ObservePair(centres, root, y) => (format!("_ (observe {} {y:?})", mvn(centres, root)), 0),
                Predict(sum) => (format!("_ (predict :x {})", sum.text()), 0),
            };
            cases += &format!("\n  {binding}");
            n += added;
        }
        cases += &format!("] [{}])", names(&mut kept.iter().copied()));
        n = kept.len();
    }
    format!("(predict :x (first (reduce (fn [state time] (case time {cases})) [] (range {}))))", steps.len())
}

/// One way for the switches to fall.
struct Dense {
    prior: f64,
    /// Each is observed to be zero.
    gaps: Vec<Number>,
    /// Each with the number of gaps before it.
    predictions: Vec<(Number, usize)>,
}

impl Dense {
    fn new(steps: &[Step], mut switches: u32) -> Dense {
        let mut dense = Dense { prior: 1.0, gaps: Vec::new(), predictions: Vec::new() };
        let (mut numbers, mut sources) = (Vec::<Number>::new(), 1..);
        let unit = |index: usize| Number::from_fn(WIDTH, |row, _| f64::from(row == index));
        for Step(statements, kept) in steps {
            for statement in statements {
                let mut noise = || unit(sources.next().unwrap());
                let mut pair = |centres: &[Sum; 2], root: &[[f64; 2]; 2]| {
                    let (first, second) = (noise(), noise());
                    [0, 1].map(|row| centres[row].value(&numbers) + &first * root[row][0] + &second * root[row][1])
                };
                match statement {
                    Let(sum) => numbers.push(sum.value(&numbers)),
                    Draw(sum, sd) => numbers.push(sum.value(&numbers) + noise() * *sd),
                    DrawPair(centres, root) => {
                        let drawn = pair(centres, root);
                        numbers.extend(drawn);
                    }
                    Switch(chance, index) => {
                        dense.prior *= if switches % 2 == 1 { *chance } else { 1.0 - chance };
                        numbers.push(if switches % 2 == 1 { numbers[*index].clone() } else { noise() * 2.0 });
                        switches /= 2;
                    }
                    Observe(sum, sd, y) => dense.gaps.push(sum.value(&numbers) + noise() * *sd - unit(0) * *y),
                    ObservePair(centres, root, y) => {
                        dense.gaps.extend(pair(centres, root).into_iter().zip(y).map(|(x, y)| x - unit(0) * *y));
                    }
                    Predict(sum) => dense.predictions.push((sum.value(&numbers), dense.gaps.len())),
                }
            }
            numbers = kept.iter().map(|&index| numbers[index].clone()).collect();
        }
        dense.predictions.push((numbers[0].clone(), dense.gaps.len()));
        dense
    }

    /// The weight given the first `count` gaps, and the mean and the variance of `number`.
    fn given(&self, count: usize, number: &Number) -> (f64, f64, f64) {
        let loadings = DMatrix::from_fn(count, WIDTH - 1, |row, column| self.gaps[row][column + 1]);
        let surprise = DVector::from_fn(count, |row, _| -self.gaps[row][0]);
        let (factor, own) = ((&loadings * loadings.transpose()).cholesky().unwrap(), number.rows(1, WIDTH - 1));
        let shared = &loadings * own;
        let density = (-0.5 * surprise.dot(&factor.solve(&surprise))).exp()
            / (factor.determinant() * TAU.powi(count as i32)).sqrt();
        let variance = (own.norm_squared() - shared.dot(&factor.solve(&shared))).max(0.0);
        (self.prior * density, number[0] + shared.dot(&factor.solve(&surprise)), variance)
    }
}

fn ways(steps: &[Step]) -> Vec<Dense> {
    let switches = steps.iter().flat_map(|step| &step.0).filter(|statement| matches!(statement, Switch(..))).count();
    (0..1 << switches).map(|way| Dense::new(steps, way)).collect()
}

/// The weight, mean and variance of each component of a mixture.
struct Mixture(Vec<(f64, f64, f64)>);

impl Mixture {
    fn evidence(&self) -> f64 {
        self.0.iter().map(|part| part.0).sum()
    }

    fn average(&self, of: impl Fn(f64, f64) -> f64) -> f64 {
        self.0.iter().map(|&(weight, mean, variance)| weight * of(mean, variance)).sum::<f64>() / self.evidence()
    }

    fn moments(&self) -> (f64, f64) {
        let mean = self.average(|mean, _| mean);
        (mean, self.average(|own, variance| variance + (own - mean).powi(2)))
    }
}

fn assert_equals_dense(answer: &Answer, ways: &[Dense], text: &str) {
    assert!(answer.exact && answer.shortcuts.contains(&Shortcut::Beliefs), "{text}");
    let close =
        |got: f64, want: f64, what: &str| assert!((got - want).abs() < 1e-8, "{what}: {got}, not {want}\n{text}");
    for (index, (_, before)) in ways[0].predictions.iter().enumerate() {
        let count = if answer.filtering { *before } else { ways[0].gaps.len() };
        let truth = Mixture(ways.iter().map(|way| way.given(count, &way.predictions[index].0)).collect());
        let got = named(answer, &if index == 0 { ":x".into() } else { format!(":x[{index}]") });
        close(got.mean.unwrap(), truth.moments().0, "a mean");
        close(got.sd.unwrap().powi(2), truth.moments().1, "a variance");
        if truth.0.iter().all(|part| part.2 > 1e-6) {
            let x = got.quantile(0.2).unwrap();
            close(
                truth.average(|mean, variance| 0.5 * libm::erfc((mean - x) / variance.sqrt() / SQRT_2)),
                0.2,
                "a quantile",
            );
            let density =
                |mean: f64, variance: f64| (-0.5 * (x - mean).powi(2) / variance).exp() / (TAU * variance).sqrt();
            close(got.density(x).unwrap(), truth.average(density), "a density");
        }
        if index + 1 == ways[0].predictions.len() {
            close(answer.log_evidence.unwrap(), truth.evidence().ln(), "the evidence");
        }
    }
}

#[test]
fn random_programs_equal_a_dense_gaussian() {
    for seed in 0..120 {
        let steps = random_steps(&mut Rng::seed_from_u64(seed));
        let (text, ways) = (text(&steps), ways(&steps));
        let model = compile(&text);
        let plain = [Shortcut::Inlining, Shortcut::FastOps, Shortcut::RunAhead];
        for options in [
            on(Backend::Auto),
            Options { filtering: true, nursery: Some(16), ..on(Backend::Marginal) },
            Options { disabled: plain.into(), nursery: Some(16), ..on(Backend::Marginal) },
        ] {
            assert_equals_dense(&infer(&model, &options), &ways, &text);
        }
    }
}

/// The sum of all the predictions has the right spread only if they are drawn together.
#[test]
fn draws_are_joint_and_the_best_run_is_the_likeliest_way_at_its_mode() {
    const DRAWS: usize = 3000;
    for seed in 0..16 {
        let steps = random_steps(&mut Rng::seed_from_u64(seed));
        let (text, ways) = (text(&steps), ways(&steps));
        let model = compile(&text);
        let total = |way: &Dense| way.given(way.gaps.len(), &way.predictions.iter().map(|one| &one.0).sum());
        let truth = Mixture(ways.iter().map(total).collect());
        let (mean, variance) = truth.moments();

        let answer = infer(&model, &Options { draws: true, samples: Some(DRAWS), ..on(Backend::Marginal) });
        let sum = |predictions: &[(Datum, Datum)]| predictions.iter().filter_map(|one| one.1.as_f64()).sum::<f64>();
        let sums: Vec<f64> = answer.draws.unwrap().iter().map(|draw| sum(&draw.predictions)).collect();
        for (power, want) in [(1, 0.0), (2, variance)] {
            let (got, error) = super::mean_and_error(sums.iter().map(|sum| (sum - mean).powi(power)));
            assert!((got - want).abs() <= 4.5 * error + 1e-9, "moment {power}: {got} ± {error}, not {want}\n{text}");
        }

        let best = infer(&model, &Options { best: true, ..on(Backend::Marginal) });
        let got: f64 = best.predictions.iter().filter_map(|prediction| prediction.mean).sum();
        let greatest = truth.0.iter().map(|part| part.0).fold(0.0, f64::max);
        let is_it = |part: &(f64, f64, f64)| part.0 > greatest * (1.0 - 1e-9) && (part.1 - got).abs() < 1e-8;
        assert!(best.exact && truth.0.iter().any(is_it), "{got} is no mode of {:?}\n{text}", truth.0);
    }
}

/// The random programs that have no switch, each with its one way to fall.
fn without_switches(seeds: u64) -> impl Iterator<Item = (String, Dense)> {
    let all = (0..seeds).map(|seed| random_steps(&mut Rng::seed_from_u64(seed)));
    all.filter(|steps| ways(steps).len() == 1).map(|steps| (text(&steps), Dense::new(&steps, 0)))
}

#[test]
fn a_tape_has_the_evidence_of_a_dense_gaussian() {
    let mut taped = 0;
    for (text, dense) in without_switches(400) {
        // The slopes and the covariances come to depend on a double that the query is given.
        let body = text.replace("(* ", "(* one ").replace("(transpose ", "(#(mul one (transpose %)) ");
        let text = format!(
            "(defquery inner [one _] {body}) (defquery outer [] (:log-evidence (infer inner [(sample (categorical [[1.0 1]])) nil])))"
        );
        let answer = infer(&compile(&text), &on(Backend::Marginal));
        let (got, want) =
            (answer.predictions[0].mean.unwrap(), dense.given(dense.gaps.len(), &dense.predictions[0].0).0.ln());
        assert!((got - want).abs() < 1e-8, "{got}, not {want}\n{text}");
        let (is_taped, is_singular) = (answer.shortcuts.contains(&Shortcut::Tape), text.contains("[-1.0, 0.0]]"));
        assert!(is_taped || is_singular, "{text}");
        taped += usize::from(is_taped);
    }
    assert!(taped > 10, "{taped}");
}

#[test]
fn nuts_draws_the_states_that_it_has_summed_out_together() {
    let mut summed = 0;
    for (text, dense) in without_switches(48) {
        // A walk beside it makes a series of any program.
        let walk = "(reduce (fn [x y] (observe (normal x 1) y) (sample (normal x 1))) 0 (range 12))";
        let model = compile(&format!("{walk} {text}"));
        let sized = |samples| Options {
            draws: true,
            samples: Some(samples),
            chains: Some(1),
            warmup: Some(0),
            ..on(Backend::Nuts)
        };
        if infer(&model, &sized(4)).effort.beliefs.is_empty() {
            continue;
        }
        summed += 1;
        let answer = infer(&model, &Options { warmup: Some(100), ..sized(2000) });
        let (_, mean, variance) = dense.given(dense.gaps.len(), &dense.predictions.iter().map(|one| &one.0).sum());
        let sum = |predictions: &[(Datum, Datum)]| predictions.iter().filter_map(|one| one.1.as_f64()).sum::<f64>();
        let sums: Vec<f64> = answer.draws.unwrap().iter().map(|draw| sum(&draw.predictions)).collect();
        for (power, want) in [(1, 0.0), (2, variance)] {
            let batches =
                sums.chunks(20).map(|batch| batch.iter().map(|sum| (sum - mean).powi(power)).sum::<f64>() / 20.0);
            let (got, error) = super::mean_and_error(batches);
            assert!((got - want).abs() <= 4.5 * error + 1e-9, "moment {power}: {got} ± {error}, not {want}\n{text}");
        }
    }
    assert!(summed >= 4, "{summed}");
}
