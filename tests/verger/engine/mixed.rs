//! Random filters that mix goals, sets and beliefs, by every path that can take them, against a sum over their histories.
//!
//! A walker on a ring heads for one of two goals. A level may follow its corner, and a flag may have an unknown rate.

use std::f64::consts::TAU;

use verger::rand::rngs::StdRng;
use verger::rand::{RngExt, SeedableRng};
use verger::{Answer, Backend, Model, Options, Prediction, SavedFilter, Session, Shortcut, Source};

use super::{generator, infer, on, on_the_filter};

const STEPS: usize = 6;
const ROUNDING: f64 = 1e-7;

/// The ways to take `step` through the rows, from `start`.
const LOOPS: [&str; 4] = [
    "(reduce step start rows)",
    "(loop [state start, [row & more] rows] (when row (recur (step state row) more)))",
    "(loop [state start, left rows] (when-let [row (first left)] (recur (step state row) (rest left))))",
    "(let [state (atom start)] (doseq [row rows] (swap! state step row)))",
];
/// The ways to take a state apart, and to make one.
const STATES: [[&str; 2]; 2] = [
    ["[goal corner seen level rate]", "[goal corner seen level rate]"],
    ["{:keys [goal corner seen level rate]}", "{:goal goal :corner corner :seen seen :level level :rate rate}"],
];

#[derive(serde::Serialize)]
struct Row {
    y: f64,
    flag: bool,
}

struct Walk {
    corners: usize,
    goals: [usize; 2],
    cost: f64,
    /// What is left of the level after a step, if it is a belief. Otherwise it is the corner.
    persistence: Option<f64>,
    has_unknown_rate: bool,
    spelling: usize,
    rows: Vec<Row>,
}

/// One way for the discrete draws to have fallen.
#[derive(Clone)]
struct History {
    weight: f64,
    goal: usize,
    corner: usize,
    seen: u32,
    /// The mean and the variance of the level, and the two shapes of the rate.
    level: [f64; 2],
    rate: [f64; 2],
}

impl Walk {
    fn random(seed: u64) -> Walk {
        let rng = &mut StdRng::seed_from_u64(seed);
        let corners = rng.random_range(4..8);
        Walk {
            corners,
            goals: [rng.random_range(1..3), rng.random_range(3..corners)],
            cost: rng.random_range(0.8..2.0),
            persistence: rng.random_bool(0.5).then(|| rng.random_range(-0.9..0.9)),
            has_unknown_rate: rng.random_bool(0.4),
            spelling: rng.random_range(0..LOOPS.len() * STATES.len()),
            rows: (0..STEPS).map(|_| Row { y: rng.random_range(-1.0..4.0), flag: rng.random() }).collect(),
        }
    }

    /// `noise` is an expression for the sd of a reading.
    fn program(&self, noise: &str) -> String {
        let Walk { corners, goals: [near, far], cost, .. } = self;
        let ([parts, whole], through) = (STATES[self.spelling % 2], LOOPS[self.spelling / 2]);
        let level =
            self.persistence.map_or("corner".into(), |kept| format!("(sample (normal (+ (* {kept} level) corner) 1))"));
        let rate = if self.has_unknown_rate { "(sample (beta 2 1))" } else { "0.7" };
        format!(
            "(defn walker []
               (loop [corner 0] (feature :step 1) (recur (mod (+ corner (decide corner [-1 1])) {corners}))))
             (def policies (into {{}} (for [goal [{near} {far}]] [goal (soft-policy walker {{:step (- {cost})}} {{:goal goal}})])))
             (def moves (into {{}} (for [goal [{near} {far}], corner (range {corners})]
                                     [[goal corner] (if (= corner goal) (dirac 0) (action-dist (policies goal) corner))])))
             (defquery walk []
               (let [noise {noise}
                     step (fn [{parts} row]
                            (let [corner (mod (+ corner (sample (moves [goal corner]))) {corners})
                                  seen (conj seen corner)
                                  level {level}]
                              (observe (normal level noise) (:y row))
                              (if (odd? (count seen)) (observe (flip rate) (:flag row)) (observe (flip 0.4) (:flag row)))
                              (predict :goal goal)
                              (predict :seen (count seen))
                              (predict :level level)
                              {whole}))
                     goal (rand-nth [{near} {far}]), corner 0, seen #{{0}}, level 0.0, rate {rate}
                     start {whole}]
                 {through}
                 nil))"
        )
    }

    /// By soft value iteration, the chance of going up from each corner. A walker may pass its goal only by stopping there.
    fn policy(&self, goal: usize) -> Vec<f64> {
        let count = self.corners;
        let sides = |sums: &[f64], corner: usize| [sums[(corner + count - 1) % count], sums[(corner + 1) % count]];
        let mut sums = vec![0.0; count];
        for _ in 0..2000 {
            let backup = |corner| (-self.cost).exp() * sides(&sums, corner).iter().sum::<f64>();
            sums = (0..count).map(|corner| if corner == goal { 1.0 } else { backup(corner) }).collect();
        }
        (0..count).map(|corner| sides(&sums, corner)).map(|[down, up]| up / (down + up)).collect()
    }

    /// The histories after each row.
    fn histories(&self, noise: f64) -> Vec<Vec<History>> {
        let policies = self.goals.map(|goal| self.policy(goal));
        let start = |goal| History { weight: 0.5, goal, corner: 0, seen: 1, level: [0.0; 2], rate: [2.0, 1.0] };
        let mut all = vec![self.goals.map(start).to_vec()];
        for row in &self.rows {
            let successors = |old: &History| {
                let up = policies[usize::from(old.goal == self.goals[1])][old.corner];
                let moves =
                    if old.corner == old.goal { vec![(0, 1.0)] } else { vec![(1, up), (self.corners - 1, 1.0 - up)] };
                let moved = |(step, chance): (usize, f64)| {
                    let corner = (old.corner + step) % self.corners;
                    History { weight: old.weight * chance, corner, seen: old.seen | 1 << corner, ..old.clone() }
                };
                Vec::from_iter(moves.into_iter().map(|own| self.weighed(moved(own), row, noise)))
            };
            all.push(all[all.len() - 1].iter().flat_map(successors).collect());
        }
        all.split_off(1)
    }

    fn weighed(&self, mut history: History, row: &Row, noise: f64) -> History {
        let (corner, [mean, variance]) = (history.corner as f64, history.level);
        let (mean, variance) =
            self.persistence.map_or((corner, 0.0), |kept| (kept * mean + corner, kept * kept * variance + 1.0));
        let total = variance + noise * noise;
        history.weight *= (-0.5 * (row.y - mean).powi(2) / total).exp() / (TAU * total).sqrt();
        history.level = [mean + variance / total * (row.y - mean), variance * noise * noise / total];
        let is_odd = history.seen.count_ones() % 2 == 1;
        let learnt = history.rate[0] / (history.rate[0] + history.rate[1]);
        let chance = [0.4, if self.has_unknown_rate { learnt } else { 0.7 }][usize::from(is_odd)];
        history.weight *= if row.flag { chance } else { 1.0 - chance };
        history.rate[usize::from(!row.flag)] += f64::from(is_odd);
        history
    }

    fn compile(&self, program: String, options: &Options) -> Model {
        let mut session = Session::new(options.clone());
        session.bind("rows", &self.rows).unwrap();
        session.compile(&Source::new("walk.ppl", program), None).unwrap()
    }
}

fn log_evidence(histories: &[History]) -> f64 {
    histories.iter().map(|history| history.weight).sum::<f64>().ln()
}

#[track_caller]
fn assert_is_of(prediction: &Prediction, histories: &[History], seed: u64) {
    let value = |history: &History| match prediction.label.to_string().as_str() {
        ":goal" => history.goal as f64,
        ":seen" => f64::from(history.seen.count_ones()),
        _ => history.level[0],
    };
    let wanted = histories.iter().map(|own| own.weight * value(own)).sum::<f64>() / log_evidence(histories).exp();
    assert!((prediction.mean.unwrap() - wanted).abs() < ROUNDING, "seed {seed}: {prediction:?}, not {wanted}");
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("PROPTEST_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

fn labelled(answer: &Answer) -> impl Iterator<Item = &Prediction> {
    answer.predictions.iter().filter(|prediction| prediction.label.to_string().starts_with(':'))
}

#[test]
fn every_exact_path_gives_the_sum_over_histories() {
    let all_but_beliefs = Shortcut::ALL.iter().map(|named| named.1).filter(|&shortcut| shortcut != Shortcut::Beliefs);
    let plain = Options { disabled: all_but_beliefs.collect(), ..on(Backend::Marginal) };
    let (paths, mut used) =
        ([on(Backend::Auto), plain, Options { forces_unions: true, ..on_the_filter() }], Vec::new());
    for seed in seeds(40) {
        let walk = Walk::random(seed);
        let (histories, program) = (walk.histories(0.8), walk.program("0.8"));
        // So small a program would never get as far as elimination.
        let program = if seed % 2 == 0 { generator::widened(&program) } else { program };
        for (path, filtering) in paths.iter().flat_map(|path| [(path, false), (path, true)]) {
            let options = Options { filtering, nursery: Some(1), ..path.clone() };
            let answer = infer(&walk.compile(program.clone(), &options), &options);
            assert!(answer.exact, "seed {seed}: {:?}\n{}", answer.effort, walk.program("0.8"));
            assert!(
                (answer.log_evidence.unwrap() - log_evidence(&histories[STEPS - 1])).abs() < ROUNDING,
                "seed {seed}"
            );
            assert_eq!(labelled(&answer).count(), 3 * STEPS);
            for prediction in labelled(&answer).filter(|own| filtering || own.index == STEPS - 1) {
                assert_is_of(prediction, &histories[prediction.index], seed);
            }
            used.extend(answer.shortcuts);
        }
    }
    assert!(
        [Shortcut::Unions, Shortcut::Beliefs, Shortcut::Elimination].iter().all(|one| used.contains(one)),
        "{used:?}"
    );
}

#[test]
fn so_does_a_filter_that_is_restarted_at_every_row() {
    for seed in seeds(12) {
        let walk = Walk::random(seed);
        let options = Options { forces_unions: seed % 2 == 0, ..on(Backend::Auto) };
        let source = Source::new("walk.ppl", walk.program("0.8"));
        let start = || Session::new(options.clone()).filter(&source, None, "rows").unwrap();
        let mut filter = start();
        for (row, histories) in walk.rows.iter().zip(walk.histories(0.8)) {
            let predictions = filter.step(row).unwrap();
            assert_eq!(predictions.len(), 3, "seed {seed}");
            predictions.iter().for_each(|prediction| assert_is_of(prediction, &histories, seed));
            let saved = SavedFilter::parse(&Source::new("saved", filter.save().unwrap().text())).unwrap();
            filter = start();
            filter.restore(&saved).unwrap();
        }
    }
}

#[test]
fn a_fit_of_the_noise_ends_at_the_top_of_that_sum() {
    for seed in seeds(12) {
        // A fit would take the rate for a parameter, and a level's history is no state to sum out.
        let walk = Walk { has_unknown_rate: false, persistence: None, ..Walk::random(seed) };
        let options = on(Backend::Auto);
        let answer = walk.compile(walk.program("(exp (sample (normal 0 1)))"), &options).fit(&options, 2, &()).unwrap();
        let estimate = answer.estimate.unwrap();
        let top = estimate.parameters[0].as_f64().unwrap();
        let likelihood = |log_noise: f64| log_evidence(&walk.histories(log_noise.exp())[STEPS - 1]);
        assert!((estimate.log_likelihood - likelihood(top)).abs() < ROUNDING, "seed {seed}: {estimate:?}");
        let slope = (likelihood(top + 1e-5) - likelihood(top - 1e-5)) / 2e-5 - top;
        assert!(slope.abs() < 1e-3, "seed {seed}: {slope}");
    }
}
