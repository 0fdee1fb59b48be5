//! Chains of sweeps: `pgibbs` is exact with any number of particles, and both summarise all of theirs with true errors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use verger::Shortcut::{AncestorSampling, Lanes, Resident, RunAhead};
use verger::{Answer, Backend, Datum, Options, Shortcut, Summary, Watcher};

use super::{compile, infer, named, on};

const BOTH: [Backend; 2] = [Backend::Pimh, Backend::Pgibbs];
const READINGS: [f64; 5] = [0.4, 1.9, -0.6, 1.2, 2.1];

const LINEAR: &str = "
(reduce (fn [x y]
          (let [x (sample (normal (* 0.8 x) 1))]
            (observe (normal x 0.7) y)
            (predict :x x)
            x))
        0.0 readings)
nil";

const HIDDEN_MARKOV: &str = "
(reduce (fn [x y]
          (let [x (sample (discrete (nth [[0.6 0.3 0.1] [0.2 0.5 0.3] [0.1 0.2 0.7]] x)))]
            (observe (normal x 0.7) y)
            (predict :x x)
            (predict :name (nth [:low :middle :high] x))
            x))
        0 readings)
nil";

/// The same without a loop, so that its runs wait at draws, where ancestors can be sampled.
const UNROLLED: &str = "
(let [move (fn [x step]
             (let [x (sample (discrete (nth [[0.6 0.3 0.1] [0.2 0.5 0.3] [0.1 0.2 0.7]] x)))]
               (observe (normal x 0.7) (nth readings step))
               (predict :x x)
               x))]
  (-> 0 (move 0) (move 1) (move 2) (move 3) (move 4))
  nil)";

const SWITCHING: &str = "
(loop [calm true, x 0.0, ys readings]
  (when (seq ys)
    (let [calm (sample (flip (if calm 0.7 0.4)))
          x (sample (if calm (normal (* 0.5 x) 1) (normal (* -0.2 x) 1.5)))]
      (observe (normal x 0.7) (first ys))
      (predict :x x)
      (recur calm x (rest ys)))))";

const UNEVEN: &str = "
(loop [x 0.0, ys readings]
  (let [x (sample (normal (* 0.8 x) 1))]
    (observe (normal x 0.7) (first ys))
    (factor 1.8)
    (predict :x x)
    (when (and (seq (rest ys)) (sample (flip 0.8)))
      (recur x (rest ys)))))";

/// Some runs, with their weight and the mean and variance of each `:x` among them.
struct Case {
    weight: f64,
    steps: Vec<(f64, f64)>,
}

struct Truth {
    mass: f64,
    mean: f64,
    sd: f64,
}

fn density(gap: f64, variance: f64) -> f64 {
    (-0.5 * gap * gap / variance).exp() / (std::f64::consts::TAU * variance).sqrt()
}

/// The Rauch-Tung-Striebel smoother, for the slope and the sd of each step.
fn kalman(prior: f64, dynamics: &[(f64, f64)]) -> Case {
    let (mut mean, mut variance, mut weight) = (0.0, 0.0, prior);
    let (mut forecasts, mut steps) = (Vec::new(), Vec::new());
    for (&(slope, sd), reading) in dynamics.iter().zip(READINGS) {
        (mean, variance) = (slope * mean, slope * slope * variance + sd * sd);
        forecasts.push((mean, variance));
        weight *= density(reading - mean, variance + 0.49);
        let gain = variance / (variance + 0.49);
        (mean, variance) = (mean + gain * (reading - mean), (1.0 - gain) * variance);
        steps.push((mean, variance));
    }
    for next in (1..steps.len()).rev() {
        let gain = steps[next - 1].1 * dynamics[next].0 / forecasts[next].1;
        steps[next - 1].0 += gain * (steps[next].0 - forecasts[next].0);
        steps[next - 1].1 += gain * gain * (steps[next].1 - forecasts[next].1);
    }
    Case { weight, steps }
}

fn linear() -> Vec<Case> {
    vec![kalman(1.0, &[(0.8, 1.0); 5])]
}

fn hidden_markov() -> Vec<Case> {
    let case = |code: usize| {
        let states = [1, 3, 9, 27, 81].map(|place| code / place % 3);
        let (mut weight, mut last) = (1.0, 0);
        for (state, reading) in states.into_iter().zip(READINGS) {
            weight *= [[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]][last][state];
            weight *= density(reading - state as f64, 0.49);
            last = state;
        }
        Case { weight, steps: states.map(|state| (state as f64, 0.0)).to_vec() }
    };
    (0..243).map(case).collect()
}

fn switching() -> Vec<Case> {
    let case = |code: usize| {
        let calms = [0, 1, 2, 3, 4].map(|step| code >> step & 1);
        let lasts = [1].into_iter().chain(calms);
        let prior = lasts.zip(calms).map(|(last, calm)| [[0.6, 0.4], [0.3, 0.7]][last][calm]).product();
        kalman(prior, &calms.map(|calm| [(-0.2, 1.5), (0.5, 1.0)][calm]))
    };
    (0..32).map(case).collect()
}

fn uneven() -> Vec<Case> {
    let case = |length: usize| {
        let prior = 0.8_f64.powi(length as i32 - 1) * if length < 5 { 0.2 } else { 1.0 };
        kalman(prior * (1.8 * length as f64).exp(), &vec![(0.8, 1.0); length])
    };
    (1..=5).map(case).collect()
}

/// The posterior expectation of a `figure` of the mean and variance of a step, which is zero for runs that end before it.
fn expectation(cases: &[Case], step: usize, figure: impl Fn(f64, f64) -> f64) -> f64 {
    let part = |case: &Case| case.steps.get(step).map_or(0.0, |&(mean, variance)| case.weight * figure(mean, variance));
    cases.iter().map(part).sum::<f64>() / cases.iter().map(|case| case.weight).sum::<f64>()
}

fn truth(cases: &[Case], step: usize) -> Truth {
    let mass = expectation(cases, step, |_, _| 1.0);
    let mean = expectation(cases, step, |mean, _| mean) / mass;
    Truth { mass, mean, sd: (expectation(cases, step, |own, variance| (own - mean).powi(2) + variance) / mass).sqrt() }
}

fn model(body: &str) -> verger::Model {
    compile(&format!("(def readings {READINGS:?}) (defquery series [] {body})"))
}

fn sized(backend: Backend, particles: usize, samples: usize) -> Options {
    Options { particles: Some(particles), samples: Some(samples), warmup: Some(20), ..on(backend) }
}

fn step<'a>(answer: &'a Answer, label: &str, step: usize) -> &'a verger::Prediction {
    named(answer, &if step == 0 { label.to_string() } else { format!("{label}[{step}]") })
}

fn root_mean_square(figures: &[f64]) -> f64 {
    (figures.iter().map(|figure| figure * figure).sum::<f64>() / figures.len() as f64).sqrt()
}

/// Each of the shortcuts that `must_run` does so with some number of particles, where none is disabled.
fn assert_exact(body: &str, cases: &[Case], sweeps_of_two: usize, must_run: &[Shortcut]) {
    let (model, all) = (model(body), [AncestorSampling, Lanes, Resident, RunAhead]);
    let choices = [vec![], all.to_vec()].into_iter().chain(all.map(|shortcut| vec![shortcut]));
    for (disabled, seed) in choices.zip(0..) {
        let mut ran = Vec::new();
        for (particles, samples) in [(2, sweeps_of_two), (3, 20_000), (20, 3000)] {
            let mut options =
                Options { disabled: disabled.clone(), seed, ..sized(Backend::Pgibbs, particles, samples) };
            // Discrete particles are resident only in a chain whose first sweep happens to have no merge.
            if particles == 2 {
                (options.chains, options.warmup) = (Some(24), Some(400));
            }
            let answer = infer(&model, &options);
            for index in 0..READINGS.len() {
                let (found, truth) = (step(&answer, ":x", index), truth(cases, index));
                let (mean, mcse) = (found.mean.unwrap(), found.mcse.unwrap());
                let context = format!("step {index} with {particles} particles, without {disabled:?}");
                assert!(mcse < 0.1 * truth.sd, "{context}: error {mcse}");
                assert!((mean - truth.mean).abs() < 4.5 * mcse, "{context}: {mean} ± {mcse} for {}", truth.mean);
                assert!(
                    (found.sd.unwrap() - truth.sd).abs() < 6.0 * mcse,
                    "{context}: {:?} for {}",
                    found.sd,
                    truth.sd
                );
                assert!((found.mass.unwrap() - truth.mass).abs() < 0.04, "{context}: {:?}", found.mass);
            }
            ran.extend(answer.shortcuts);
        }
        assert!(!disabled.iter().any(|shortcut| ran.contains(shortcut)), "{ran:?} without {disabled:?}");
        assert!(!disabled.is_empty() || must_run.iter().all(|shortcut| ran.contains(shortcut)), "{ran:?}");
    }
}

#[test]
fn particle_gibbs_is_exact_on_a_linear_gaussian_model() {
    assert_exact(LINEAR, &linear(), 40_000, &[AncestorSampling, Lanes, Resident, RunAhead]);
}

#[test]
fn particle_gibbs_is_exact_on_a_hidden_markov_model() {
    assert_exact(HIDDEN_MARKOV, &hidden_markov(), 40_000, &[Resident, RunAhead]);
}

#[test]
fn particle_gibbs_is_exact_on_an_unrolled_hidden_markov_model() {
    assert_exact(UNROLLED, &hidden_markov(), 40_000, &[AncestorSampling, Resident]);
}

#[test]
fn particle_gibbs_is_exact_on_a_switching_model() {
    // Two particles mix slowly here.
    assert_exact(SWITCHING, &switching(), 120_000, &[AncestorSampling, Lanes, Resident, RunAhead]);
}

#[test]
fn particle_gibbs_is_exact_where_runs_differ_in_length() {
    assert_exact(UNEVEN, &uneven(), 40_000, &[AncestorSampling, Lanes, Resident, RunAhead]);
}

/// The answers of many seeds, with their runs.
fn replicates(body: &str, backend: Backend) -> Vec<Answer> {
    let (model, sizes) = (model(body), Options { chains: Some(2), draws: true, ..sized(backend, 60, 200) });
    (0..80).map(|seed| infer(&model, &Options { seed, ..sizes.clone() })).collect()
}

/// The last value of `label` in each run that has one for every reading.
fn last_values<'a>(answer: &'a Answer, label: &str) -> Vec<&'a Datum> {
    let label = Datum::keyword(label);
    let last = |draw: &'a verger::Draw| draw.predictions.iter().filter(|one| one.0 == label).nth(READINGS.len() - 1);
    answer.draws.iter().flatten().filter_map(last).map(|one| &one.1).collect()
}

/// The root mean square error of a figure over the `answers`.
fn error(answers: &[Answer], truth: f64, figure: impl Fn(&Answer) -> f64) -> f64 {
    root_mean_square(&Vec::from_iter(answers.iter().map(|answer| figure(answer) - truth)))
}

/// With 80 seeds the ratio of the true error to the claimed one has an sd of 0.08.
fn assert_calibrated(found: f64, claimed: f64, context: &str) {
    assert!((0.7..1.35).contains(&(found / claimed)), "{context}: the error is {found}, and is said to be {claimed}");
}

#[test]
fn means_sds_and_masses_beat_those_of_the_runs_and_have_true_errors() {
    for (body, cases) in [(LINEAR, linear()), (UNEVEN, uneven())] {
        for backend in BOTH {
            let answers = replicates(body, backend);
            for index in [0, 2, 4] {
                let of = |figure: fn(&Summary) -> f64| move |answer: &Answer| figure(step(answer, ":x", index));
                let found = error(&answers, truth(&cases, index).mean, of(|x| x.mean.unwrap()));
                let context = format!("{backend}, step {index}");
                assert_calibrated(found, error(&answers, 0.0, of(|x| x.mcse.unwrap())), &context);
                assert_calibrated(found, error(&answers, 0.0, of(|x| x.sd.unwrap() / x.ess.unwrap().sqrt())), &context);
            }
            let truth = truth(&cases, 4);
            let runs = |answer: &Answer| Vec::from_iter(last_values(answer, "x").iter().filter_map(|x| x.as_f64()));
            let mean = |answer: &Answer| runs(answer).iter().sum::<f64>() / runs(answer).len() as f64;
            let sd = |answer: &Answer| (root_mean_square(&runs(answer)).powi(2) - mean(answer).powi(2)).sqrt();
            let pooled = |truth, figure: fn(&verger::Prediction) -> Option<f64>| {
                error(&answers, truth, |answer| figure(step(answer, ":x", 4)).unwrap())
            };
            let gains = [
                error(&answers, truth.mean, mean) / pooled(truth.mean, |x| x.mean),
                error(&answers, truth.sd, sd) / pooled(truth.sd, |x| x.sd),
            ];
            assert!(gains.iter().all(|&gain| gain > 2.5), "{backend}: {gains:?}");
            let of_runs = error(&answers, truth.mass, |answer| runs(answer).len() as f64 / 200.0);
            assert!(pooled(truth.mass, |x| x.mass) <= of_runs / 2.0, "{backend}");
        }
    }
}

#[test]
fn probabilities_beat_those_of_the_runs_and_have_true_errors() {
    let (cases, names) = (hidden_markov(), ["low", "middle", "high"].map(Datum::keyword));
    for backend in BOTH {
        let answers = replicates(HIDDEN_MARKOV, backend);
        let mut greatest = 0.0_f64;
        for (state, name) in names.iter().enumerate() {
            let truth = expectation(&cases, 4, |x, _| f64::from(x == state as f64));
            let share = |answer: &Answer| last_values(answer, "name").iter().filter(|&&own| own == name).count() as f64;
            let of_runs = error(&answers, truth, |answer| share(answer) / 200.0);
            for (label, value) in [(":name", name), (":x", &Datum::Int(state as i64))] {
                let pooled = error(&answers, truth, |answer| step(answer, label, 4).probability(value).unwrap());
                assert!(pooled < of_runs / 5.0, "{backend}, {value}: {pooled} against {of_runs}");
                greatest = greatest.max(pooled);
            }
        }
        let claimed = error(&answers, 0.0, |answer| step(answer, ":name", 4).mcse.unwrap());
        assert_calibrated(greatest, claimed, backend.name());
    }
}

#[test]
fn parts_are_pooled_and_quantiles_are_those_of_the_posterior() {
    // The posterior is normal, with mean 0.5 and variance 0.5.
    let model = model(
        "(let [x (sample (normal 0 1))]
           (observe (normal x 1) 1)
           (predict :x x)
           (predict :parts (if (> x 0.5) {:both [x 7] :upper x} {:both [x 7]})))",
    );
    for backend in BOTH {
        let answer = infer(&model, &sized(backend, 50, 4000));
        let (x, parts) = (named(&answer, ":x"), &named(&answer, ":parts").elements);
        for (share, score) in [(0.05, -1.6449), (0.5, 0.0), (0.95, 1.6449)] {
            assert!((x.quantile(share).unwrap() - 0.5 - score * 0.5_f64.sqrt()).abs() < 0.1, "{backend}, {share}");
        }
        let [first, seven] = &parts[0].elements[..] else { panic!("{backend}: {parts:?}") };
        assert!((first.mean.unwrap() - x.mean.unwrap()).abs() < 1e-12, "{backend}");
        assert_eq!((seven.mean, seven.sd, seven.mcse), (Some(7.0), Some(0.0), Some(0.0)), "{backend}");
        // One run for each sweep would leave errors of 0.008 and 0.01.
        let (upper, mean) = (&parts[1], 0.5 + std::f64::consts::PI.sqrt().recip());
        assert!((upper.mass - 0.5).abs() < 0.006 && upper.mcse.unwrap() < 0.004, "{backend}: {upper:?}");
        assert!((upper.mean.unwrap() - mean).abs() < 4.0 * upper.mcse.unwrap(), "{backend}: {:?}", upper.mean);
        assert!(answer.warnings.is_empty(), "{backend}: {:?}", answer.warnings);
    }
}

#[test]
fn chains_that_are_stuck_still_get_a_warning() {
    let model = model("(let [x (sample (normal 0 1))] (observe (normal x 0.05) 6) x)");
    for backend in BOTH {
        for chains in [1, 4] {
            let answer = infer(&model, &Options { chains: Some(chains), ..sized(backend, 10, 2000) });
            assert!(!answer.warnings.is_empty(), "{backend} with {chains}");
        }
    }
}

#[test]
fn the_answer_is_the_same_on_any_number_of_threads() {
    for (body, backend) in [(SWITCHING, Backend::Pgibbs), (HIDDEN_MARKOV, Backend::Pimh)] {
        let on_threads = |threads| infer(&model(body), &Options { threads: Some(threads), ..sized(backend, 30, 200) });
        assert_eq!(format!("{:?}", on_threads(1).predictions), format!("{:?}", on_threads(3).predictions));
    }
}

#[test]
fn more_particles_take_no_more_memory_for_each_sweep() {
    // The predictions of all the particles would take 24 MB.
    let mut options = sized(Backend::Pgibbs, 1000, 1000);
    options.limits.max_memory = 4 << 20;
    let answer = infer(&model("(let [x (sample (normal 0 1))] (observe (normal x 1) 1) x)"), &options);
    assert!((answer.predictions[0].mean.unwrap() - 0.5).abs() < 0.004);
}

/// Stops after so many sweeps.
struct Patience(AtomicU64);

impl Watcher for Patience {
    fn should_stop(&self) -> bool {
        self.0.load(Relaxed) > 1000
    }

    fn advance(&self, done: u64, _: Option<u64>, _: &'static str) {
        self.0.fetch_add(done, Relaxed);
    }
}

#[test]
fn chains_that_are_stopped_and_filters_are_pooled_too() {
    for backend in BOTH {
        let stopped = model(LINEAR).infer(&sized(backend, 60, 100_000), &Patience(AtomicU64::new(0))).unwrap();
        assert!(stopped.interrupted);
        let filtered = infer(&model(LINEAR), &Options { filtering: true, ..sized(backend, 60, 600) });
        for (answer, length) in [(stopped, 5), (filtered, 2)] {
            let (x, truth) =
                (step(&answer, ":x", length - 1), kalman(1.0, &vec![(0.8, 1.0); length]).steps[length - 1]);
            assert_eq!(x.mass, Some(1.0));
            assert!(x.ess.unwrap() > 3.0 * answer.effort.samples.unwrap() as f64, "{backend}: {:?}", x.ess);
            assert!((x.mean.unwrap() - truth.0).abs() < 4.0 * x.mcse.unwrap(), "{backend}: {:?}", x.mean);
        }
    }
}
