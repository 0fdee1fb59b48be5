//! What `auto` chooses, and what is said when an answer cannot be trusted or there is none.

use std::sync::atomic::{AtomicUsize, Ordering};

use verger::{Answer, Backend, FaultKind, Limits, Model, Options, Session, Shortcut};

use super::{compile, infer, mean_and_error, named, on};
use crate::support::root;

const COIN: &str = "(let [bias (sample (uniform-continuous 0 1))] (observe (binomial 5 (min bias 1)) 4) bias)";
const DICE: &str =
    "(let [a (sample (uniform-discrete 1 7)), b (sample (uniform-discrete 1 7))] (condition (> (+ a b) 8)) a)";

fn level(steps: usize) -> Model {
    compile(&format!(
        "(reduce (fn [x t] (let [x (sample (normal x 1))] (observe (normal x 1) (* 3 (sin t))) (predict :x x) x)) 0 (range {steps}))"
    ))
}

/// The level again, with a parameter that holds for the whole run.
fn drifting(steps: usize) -> Model {
    compile(&format!(
        "(let [drift (sample (normal 0 0.2))]
           (reduce (fn [x t] (let [x (sample (normal (+ x drift) 1))] (observe (normal x 1) (* 3 (sin t))) x)) 0 (range {steps}))
           (pos? drift))"
    ))
}

fn assert_near(answer: &Answer, name: &str, truth: f64) {
    let (mean, error) = (named(answer, name).mean.unwrap(), named(answer, name).mcse.unwrap());
    assert!((mean - truth).abs() < 4.0 * error, "{name}: {mean} ± {error} for {truth}");
}

#[track_caller]
fn assert_chosen(model: &Model, backend: Backend) -> Answer {
    let answer = infer(model, &on(Backend::Auto));
    assert_eq!((answer.backend, answer.exact), (backend, backend == Backend::Marginal), "{:?}", answer.reason);
    assert!(answer.reason.is_some() && answer.warnings.is_empty(), "{:?}", answer.warnings);
    answer
}

#[test]
fn auto_chooses_by_what_the_program_does() {
    assert_chosen(&compile(DICE), Backend::Marginal);
    assert_chosen(&compile("(if (< 2 1) (sample (normal 0 1)) (sample (flip 0.5)))"), Backend::Marginal);
    assert_chosen(&compile("(sample (laplace 0 1))"), Backend::Importance);
    assert_near(&assert_chosen(&compile(COIN), Backend::Nuts), "result", 5.0 / 7.0);
    assert_chosen(&level(8), Backend::Marginal);
    let without_beliefs = Options { disabled: vec![Shortcut::Beliefs], ..on(Backend::Auto) };
    assert_eq!(infer(&level(8), &without_beliefs).backend, Backend::Smc);
}

#[test]
fn auto_samples_where_the_states_would_not_fit_the_memory() {
    let model = compile(
        "(let [bits (repeatedly 30 #(sample (flip 0.5)))] (observe (flip (if (nth bits 29) 0.9 0.3)) true) (nth bits 29))",
    );
    let limits = Limits { max_memory: 20 << 20, ..Limits::default() };
    assert_near(
        &infer(&model, &Options { limits, disabled: vec![Shortcut::Elimination], ..on(Backend::Auto) }),
        "result",
        0.75,
    );
}

#[test]
fn auto_sees_that_runs_never_meet_without_enumerating_them() {
    // Each run that gets 21 flips in prints: 12,000 look for each other, and enumerating would bring two million.
    let model = compile(
        "(let [bits (mapv (fn [i] (when (= i 21) (print \".\")) (sample (flip 0.5))) (range 40))]
           (observe (flip (if (nth bits 39) 0.9 0.3)) true)
           (nth bits 39))",
    );
    struct Printed(AtomicUsize);
    impl verger::Watcher for Printed {
        fn print(&self, _: &str) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
    let printed = Printed(AtomicUsize::new(0));
    let options = Options { samples: Some(40_000), disabled: vec![Shortcut::Elimination], ..on(Backend::Auto) };
    let answer = model.infer(&options, &printed).unwrap();
    assert!(printed.0.into_inner() < 200_000);
    assert_near(&answer, "result", 0.75);
}

#[test]
fn eight_schools_converges_in_either_form() {
    let schools =
        [(28.0, 15.0), (8.0, 10.0), (-3.0, 16.0), (7.0, 11.0), (-1.0, 9.0), (1.0, 11.0), (18.0, 10.0), (12.0, 18.0)];
    // The effects and their mean are Gaussian given the spread, which leaves one dimension for a grid.
    let mut sums = [0.0; 3];
    for spread in (0..20_000).map(|cell| (f64::from(cell) + 0.5) / 100.0) {
        let precisions = schools.map(|(effect, sd): (f64, f64)| (effect, 1.0 / (sd * sd + spread * spread)));
        let moment = |power| precisions.iter().map(|(effect, precision)| effect.powi(power) * precision).sum::<f64>();
        let (precision, scale) = (moment(0) + 1.0 / 25.0, precisions.iter().map(|pair| pair.1).product::<f64>());
        let evidence = (scale / precision).sqrt() * (0.5 * (moment(1).powi(2) / precision - moment(2))).exp();
        let figures = [1.0, moment(1) / precision, spread];
        sums = [0, 1, 2].map(|at| sums[at] + figures[at] * evidence / (25.0 + spread * spread));
    }
    for effect in ["(+ mu (* tau (sample (normal 0 1))))", "(sample (normal mu tau))"] {
        let model = compile(&format!(
            "(let [mu (sample (normal 0 5)), tau (* 5 (abs (sample (student-t 1))))]
               (doseq [[y sd] {:?}] (observe (normal {effect} sd) y))
               (predict :mu mu)
               (predict :tau tau))",
            schools.map(<[f64; 2]>::from)
        ));
        let answer = assert_chosen(&model, Backend::Nuts);
        assert_near(&answer, ":mu", sums[1] / sums[0]);
        assert_near(&answer, ":tau", sums[2] / sums[0]);
    }
}

#[test]
fn a_regression_converges_wherever_its_inputs_lie() {
    let inputs: Vec<f64> = (0..1000).map(|row| (f64::from(row) - 499.5) / 100.0).collect();
    let outputs: Vec<f64> = inputs.iter().map(|x| 3.0 + 2.0 * x + 2.0 * (1e4 * x * x).sin()).collect();
    // The priors are so wide that the posterior means are those of least squares.
    let dot = |other: &[f64]| inputs.iter().zip(other).map(|(x, other)| x * other).sum::<f64>();
    let (slope, middle) = (dot(&outputs) / dot(&inputs), outputs.iter().sum::<f64>() / 1000.0);
    for offset in [0.0, 50.0, 2000.0] {
        let model = compile(&format!(
            "(let [a (sample (normal 0 100000)), b (sample (normal 0 100)), sd (sample (exponential 1))]
               (map (fn [x y] (observe (normal (+ a (* b (+ x {offset}))) sd) y)) {inputs:?} {outputs:?})
               (predict :a a)
               (predict :b b))"
        ));
        let answer = assert_chosen(&model, Backend::Nuts);
        assert_near(&answer, ":a", middle - slope * offset);
        assert_near(&answer, ":b", slope);
    }
}

#[track_caller]
fn assert_warns(model: &Model, options: &Options, words: &str) {
    let warnings = verger::Wording::CommandLine.sentences(&infer(model, options).warnings);
    assert!(warnings.iter().any(|warning| warning.contains(words) && warning.contains("--")), "{warnings:?}");
}

#[test]
fn an_answer_that_cannot_be_trusted_says_so() {
    let office = verger::data::read_source(&root().join("programs/office.ppl")).unwrap();
    let office = Session::new(Options::default()).compile(&office, None).unwrap();
    assert_warns(&office, &Options { samples: Some(2000), warmup: Some(500), ..on(Backend::Mh) }, "chains");

    let sharp = compile("(let [x (sample (normal 0 100))] (observe (normal x 0.01) 3) x)");
    assert_warns(&sharp, &on(Backend::Importance), "collapsed");
    assert_warns(&sharp, &on(Backend::Smc), "collapsed");
    let few = Options { particles: Some(500), ..on(Backend::Smc) };
    assert_warns(&level(300), &few, "distinct particles");
    assert_warns(&drifting(300), &few, "descend from");
    assert_warns(&drifting(300), &Options { filtering: true, ..few }, "descend from");
}

#[test]
fn the_error_that_smc_reports_is_not_far_under_its_spread_over_seeds() {
    // Few causes pass the first step, and resampling then makes many particles of each.
    let bottleneck = compile(
        "(let [cause (sample (uniform-discrete 0 400000))]
           (condition (zero? (mod cause 37)))
           (dotimes [t 3] (observe (flip 0.5) (sample (flip 0.5))))
           (< (mod cause 7) 3))",
    );
    for model in [drifting(40), bottleneck] {
        let answers: Vec<_> =
            (0..40).map(|seed| infer(&model, &Options { seed, particles: Some(1000), ..on(Backend::Smc) })).collect();
        let results = || answers.iter().map(|answer| named(answer, "result"));
        let spread = mean_and_error(results().map(|result| result.mean.unwrap())).1 * 40.0_f64.sqrt();
        let claimed = mean_and_error(results().map(|result| result.mcse.unwrap())).0;
        assert!(spread < 2.0 * claimed, "{claimed} is claimed, and {spread} found");
    }
}

#[test]
fn an_inner_query_with_no_evidence_rules_the_outer_run_out() {
    let model = |options: &str| {
        compile(&format!(
            "(defquery throw-of [sides] (condition (= 4 (sample (uniform-discrete 1 (inc sides))))))
             (defquery die []
               (let [sides (sample (categorical [[2 1] [4 1] [8 1]]))]
                 (factor (:log-evidence (infer throw-of [sides] {options})))
                 (= sides 4)))"
        ))
    };
    let exact = assert_chosen(&model("{}"), Backend::Marginal);
    assert!((exact.predictions[0].mean.unwrap() - 2.0 / 3.0).abs() < 1e-12);
    // With so few particles most sweeps die, and those have to count as zero.
    assert_near(&infer(&model("{:backend :smc :particles 2}"), &on(Backend::Mh)), "result", 2.0 / 3.0);
}

#[test]
fn a_sound_answer_has_no_warning() {
    for model in [compile(COIN), compile(DICE), level(3)] {
        for backend in Backend::ALL {
            let particles = matches!(backend, Backend::Pimh | Backend::Pgibbs).then_some(20);
            let samples = (backend == Backend::Rejection).then_some(1000);
            let warnings = infer(&model, &Options { particles, samples, ..on(backend) }).warnings;
            assert!(warnings.is_empty(), "{backend}: {warnings:?}");
        }
    }
    let filter = infer(&level(300), &Options { filtering: true, ..on(Backend::Smc) });
    assert!(filter.warnings.is_empty(), "{:?}", filter.warnings);
}

#[test]
fn the_death_of_every_run_is_traced_to_the_observation() {
    let model = compile(
        "(reduce (fn [at y]
                   (observe (flip 0.9) true)
                   (let [at (+ at (sample (uniform-discrete 0 2)))]
                     (observe (uniform-discrete at (+ at 2)) y)
                     at))
                 0 [1 2 77 3])",
    );
    for backend in [Backend::Auto, Backend::Smc, Backend::Importance] {
        let fault = model.infer(&on(backend), &()).unwrap_err();
        assert_eq!((fault.kind, fault.span.as_ref().unwrap().line_and_column().0), (FaultKind::Impossible, 4));
        let words = format!("{} {:?} {:?}", fault.message, fault.label, fault.help);
        assert!(words.contains("77") && words.contains("visit 3"), "{backend}: {words}");
        assert_eq!(words.contains("evidence is impossible, and"), backend == Backend::Auto, "{words}");
    }
}

#[test]
fn a_limit_names_the_flag_that_lifts_it() {
    let endless = compile("(loop [n 0] (observe (flip 0.5) (sample (flip 0.5))) (recur (inc n)))");
    let hoard = compile(
        "(loop [xs ()] (if (sample (flip 1)) (recur (cons (vec (range (count xs) (+ 999 (count xs)))) xs)) xs))",
    );
    let (brief, small) =
        (Limits { max_steps: 100_000, ..Limits::default() }, Limits { max_memory: 20 << 20, ..Limits::default() });
    for backend in Backend::ALL.into_iter().chain([Backend::Auto]) {
        for (model, limits, flag) in [(&endless, brief, "--max-steps"), (&hoard, small, "--max-memory")] {
            let fault = model.infer(&Options { limits, particles: Some(50), ..on(backend) }, &()).unwrap_err();
            assert!(
                fault.kind == FaultKind::Limit && fault.help.as_ref().unwrap().contains(flag),
                "{backend}: {fault:?}"
            );
        }
    }
}
