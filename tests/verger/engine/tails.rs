//! Evidence that pulls the posterior far into the tail of an endless support or loop.

use std::f64::consts::{LN_2, TAU};

use verger::{Backend, Options};

use super::{compile, infer, named, on};

fn log_factorial(n: u32) -> f64 {
    (2..=n).map(|factor| f64::from(factor).ln()).sum()
}

fn log_poisson(mean: f64, n: u32) -> f64 {
    f64::from(n) * mean.ln() - mean - log_factorial(n)
}

fn log_normal(mean: u32, x: f64) -> f64 {
    -0.5 * ((x - f64::from(mean)).powi(2) + TAU.ln())
}

fn log_geometric(n: u32) -> f64 {
    -f64::from(n + 1) * LN_2
}

/// The query's value is a count, whose joint log probability with the evidence is `log_joint`.
fn assert_sums(text: &str, log_joint: impl Fn(u32) -> f64) {
    let logs: Vec<f64> = (0..3000).map(log_joint).collect();
    let greatest = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights = || logs.iter().map(|log| (log - greatest).exp());
    let total: f64 = weights().sum();
    let mean = weights().zip(0..).map(|(weight, n)| weight * f64::from(n)).sum::<f64>() / total;
    for (backend, filtering) in [(Backend::Auto, false), (Backend::Marginal, false), (Backend::Marginal, true)] {
        let answer = infer(&compile(text), &Options { filtering, ..on(backend) });
        assert!((named(&answer, "result").mean.unwrap() - mean).abs() < 1e-5, "{text}\n{answer:?}");
        assert!((answer.log_evidence.unwrap() - greatest - total.ln()).abs() < 1e-5, "{text}");
        assert!(answer.warnings.is_empty(), "{text}");
    }
}

#[test]
fn a_support_is_followed_as_far_as_the_evidence_pulls() {
    assert_sums("(let [n (sample (poisson 3))] (observe (normal n 1) 300) n)", |n| {
        log_poisson(3.0, n) + log_normal(n, 300.0)
    });
    assert_sums("(let [n (sample (poisson 5000))] (observe (normal n 1) 20) n)", |n| {
        log_poisson(5000.0, n) + log_normal(n, 20.0)
    });
    assert_sums(
        "(let [n (sample (geometric 0.5))] (doseq [y (repeat 20 1500)] (observe (poisson (inc n)) y)) n)",
        |n| log_geometric(n) + 20.0 * log_poisson(f64::from(n + 1), 1500),
    );
}

#[test]
fn a_condition_that_holds_only_beyond_the_first_cut_is_met() {
    assert_sums("(let [n (sample (poisson 3))] (condition (> n 400)) n)", |n| {
        if n > 400 { log_poisson(3.0, n) } else { f64::NEG_INFINITY }
    });
}

#[test]
fn a_loop_or_recursion_is_followed_as_far_as_the_evidence_pulls() {
    let looping = "(defn tries [] (loop [n 0] (if (sample (flip 0.5)) n (recur (inc n)))))";
    let recursive = "(defn tries [] (if (sample (flip 0.5)) 0 (inc (tries))))";
    for tries in [looping, recursive] {
        let text = format!("{tries} (let [n (tries)] (observe (normal n 1) 150) n)");
        assert_sums(&text, |n| log_geometric(n) + log_normal(n, 150.0));
    }
}

#[test]
fn a_filter_that_starts_again_reports_each_prediction_once() {
    let model = compile(
        "(doseq [y [true false true]] (let [heads (sample (flip 0.5))] (observe (flip (if heads 0.9 0.1)) y) (predict :heads heads)))
         (let [n (sample (poisson 3))] (observe (normal n 1) 300) (predict :n n))",
    );
    let answer = infer(&model, &Options { filtering: true, ..on(Backend::Marginal) });
    let names: Vec<String> = answer.predictions.iter().map(|prediction| prediction.name()).collect();
    assert_eq!(names, [":heads", ":heads[1]", ":heads[2]", ":n"]);
    assert!((named(&answer, ":heads[1]").mean.unwrap() - 0.1).abs() < 1e-12);
    assert!(named(&answer, ":n").mean.unwrap() > 295.0);
}

#[test]
fn particles_take_over_from_states_beyond_the_first_cut() {
    let model = compile("(let [n (sample (poisson 3))] (observe (normal n 1) 300) (sample (normal n 0.01)))");
    let answer = infer(&model, &Options { particles: Some(2000), ..on(Backend::Marginal) });
    let weight = |n: u32| (log_poisson(3.0, n) + log_normal(n, 300.0) + 1000.0).exp();
    let mean = (0..400).map(|n| weight(n) * f64::from(n)).sum::<f64>() / (0..400).map(weight).sum::<f64>();
    assert!((named(&answer, "result").mean.unwrap() - mean).abs() < 0.01);
}

#[test]
fn a_loop_whose_late_exits_all_die_comes_to_an_end() {
    // Each round has a chance of 0.6 to go on, and then a likelihood of a half.
    let weights = [1.0, 0.3, 0.09, 0.027];
    let mean = (weights[1] + 2.0 * weights[2] + 3.0 * weights[3]) / weights.iter().sum::<f64>();
    for evidence in ["(observe (flip 0.5) true)", "(observe (flip (sample (beta 2 2))) true)"] {
        let model = compile(&format!(
            "(let [n (loop [n 0] (if (sample (flip 0.4)) n (do {evidence} (recur (inc n)))))] (condition (< n 4)) n)"
        ));
        for backend in [Backend::Auto, Backend::Marginal, Backend::Smc, Backend::Pimh, Backend::Pgibbs] {
            let particles = Some(if backend.is_chain() { 20 } else { 20_000 });
            let samples = Some(if backend.is_chain() { 4000 } else { 100_000 });
            let answer = infer(&model, &Options { particles, samples, ..on(backend) });
            assert!((named(&answer, "result").mean.unwrap() - mean).abs() < 0.05, "{backend}: {evidence}");
        }
    }
}
