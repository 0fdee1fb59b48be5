//! Models on which a sampler can be far off while it claims precision. `benches/truths.py` derives their posterior means.

use std::collections::BTreeMap;

use verger::{Answer, Backend, FaultKind, Model, Options, Session, Shortcut, Warning};

use super::{compile, infer, named, on};
use crate::support::root;

/// The precision of the quadrature.
const LEAST_ERROR: f64 = 1e-4;

fn truths() -> BTreeMap<String, f64> {
    serde_json::from_str(&std::fs::read_to_string(root().join("benches/hard/truths.json")).unwrap()).unwrap()
}

fn hard(name: &str) -> Model {
    let source = verger::data::read_source(&root().join(format!("benches/hard/{name}.ppl"))).unwrap();
    Session::new(Options::default()).compile(&source, None).unwrap()
}

/// In the errors that the answer claims for its last `:x`.
fn distance(answer: &Answer, truth: f64) -> f64 {
    let last = answer.predictions.iter().rfind(|prediction| prediction.label.to_string() == ":x").unwrap();
    (last.mean.unwrap() - truth).abs() / last.mcse.unwrap_or(0.0).max(LEAST_ERROR)
}

#[test]
fn auto_is_right_on_every_hard_model_and_has_no_doubt() {
    for (name, truth) in truths() {
        let answer = infer(&hard(&name), &on(Backend::Auto));
        assert!(answer.warnings.is_empty(), "{name}: {:?}", answer.warnings);
        assert!(distance(&answer, truth) < 4.0, "{name}: {answer:?}");
    }
}

#[test]
fn a_sampler_that_misses_a_mode_or_a_rare_cause_says_so() {
    let truths = truths();
    let cells = [
        ("rare-fault", Backend::Importance),
        ("rare-fault", Backend::Smc),
        ("rare-fault", Backend::Mh),
        ("spike-and-slab", Backend::Importance),
        ("outliers", Backend::Mh),
    ];
    for ((name, backend), seed) in cells.into_iter().flat_map(|cell| (1..=3).map(move |seed| (cell, seed))) {
        let answer = infer(&hard(name), &Options { seed, ..on(backend) });
        assert!(
            !answer.warnings.is_empty() || distance(&answer, truths[name]) < 4.0,
            "{name} on {backend}, seed {seed}"
        );
    }
    let missed = infer(&hard("rare-fault"), &on(Backend::Importance)).warnings;
    assert!(matches!(missed[..], [Warning::Contradicted { own: 0.0, other, .. }] if other > 0.8), "{missed:?}");
}

/// Over some seeds, of which none may have a warning.
fn distances(name: &str, backend: Backend, seeds: std::ops::Range<u64>) -> Vec<f64> {
    let (model, truth) = (hard(name), truths()[name]);
    let of_seed = |seed| {
        let answer = infer(&model, &Options { seed, ..on(backend) });
        assert!(answer.warnings.is_empty(), "{name}, seed {seed}: {:?}", answer.warnings);
        distance(&answer, truth)
    };
    seeds.map(of_seed).collect()
}

/// Errors from the weights alone cover four runs in five here.
#[test]
fn importance_has_true_errors_where_great_weights_go_with_extreme_values() {
    let misses = distances("laplace-funnel", Backend::Importance, 0..100).into_iter().filter(|&errors| errors > 2.0);
    assert!(misses.count() <= 12);
}

#[test]
fn auto_finds_a_rare_jump_that_more_particles_miss() {
    let found = distances("rare-jumps", Backend::Auto, 2..5);
    assert!(found.iter().all(|&distance| distance < 4.0), "{found:?}");
}

#[test]
fn nuts_has_true_errors_beside_a_plateau_and_in_a_funnel_of_gamma_draws() {
    for name in ["spike-and-slab", "dispersion"] {
        let found = distances(name, Backend::Nuts, 0..8);
        assert!(found.iter().map(|distance| distance * distance).sum::<f64>() < 8.0 * 2.5, "{name}: {found:?}");
    }
}

#[test]
fn a_chain_moves_a_flip_with_the_steps_that_it_scales() {
    // Under the wide scale, hardly any steps are small enough for the flip to change alone.
    let model = compile(
        "(let [is-wide (sample (flip 0.3))
               steps (vec (repeatedly 6 #(sample (normal 0 (if is-wide 1 0.001)))))]
           (observe (normal (reduce + steps) 2) 3)
           (predict :x is-wide))",
    );
    let normal = |variance: f64| (-4.5 / variance).exp() / variance.sqrt();
    let (wide, narrow) = (0.3 * normal(10.0), 0.7 * normal(4.000006));
    let answer = infer(&model, &Options { samples: Some(40_000), ..on(Backend::Mh) });
    assert!(distance(&answer, wide / (wide + narrow)) < 4.0 && named(&answer, ":x").ess > Some(600.0), "{answer:?}");
}

#[test]
fn particles_that_lose_the_data_in_the_last_steps_say_so() {
    let source = std::fs::read_to_string(root().join("benches/hard/level-jump.ppl")).unwrap();
    for (readings, is_lost) in [(2, false), (6, true), (10, true)] {
        let model = compile(&source.replace("(repeat 10 5)", &format!("(repeat {readings} 5)")));
        for seed in 1..=30 {
            let warnings = infer(&model, &Options { seed, particles: Some(10_000), ..on(Backend::Smc) }).warnings;
            assert_eq!(!warnings.is_empty(), is_lost, "{readings} readings, seed {seed}: {warnings:?}");
        }
    }
}

#[test]
fn an_easy_model_gets_no_false_alarm() {
    for (name, truth) in truths().into_iter().filter(|model| model.0.starts_with("easy")) {
        for backend in [Backend::Importance, Backend::Smc, Backend::Mh, Backend::Nuts, Backend::Tempering] {
            let answer = infer(&hard(&name), &on(backend));
            assert!(answer.warnings.is_empty() && distance(&answer, truth) < 4.0, "{name} on {backend}: {answer:?}");
        }
    }
}

#[test]
fn tempering_finds_the_evidence_behind_a_rare_cause_and_a_vague_prior() {
    let model = compile(
        "(let [shifted (sample (categorical [[false 1] [false 1] [true 2e-6] [nil 0]]))
               shift (sample (normal 0 1000))]
           (observe (normal (if shifted shift 0) 1) 6.5)
           (predict :x shifted))",
    );
    let normal = |variance: f64| (-0.5 * 6.5 * 6.5 / variance).exp() / (std::f64::consts::TAU * variance).sqrt();
    let (without, with) = (2.0 * normal(1.0), 2e-6 * normal(1e6 + 1.0));
    for seed in 1..=3 {
        let answer = infer(&model, &Options { seed, ..on(Backend::Tempering) });
        let (log_evidence, error) = (answer.log_evidence.unwrap(), answer.log_evidence_mcse.unwrap());
        assert!(error < 0.1 && (log_evidence - ((without + with) / 2.000002).ln()).abs() < 4.0 * error, "{answer:?}");
        assert!(distance(&answer, with / (with + without)) < 4.0, "{answer:?}");
    }
}

#[test]
fn chains_are_judged_on_draws_that_no_prediction_shows() {
    let model = compile("(let [x (sample (normal 0 10))] (observe (normal (* x x) 0.001) 25) (predict :size (abs x)))");
    let options = Options { chains: Some(8), samples: Some(20_000), ..on(Backend::Mh) };
    let warnings = infer(&model, &options).warnings;
    assert!(matches!(warnings[..], [Warning::RunsUnsettled { .. }]), "{warnings:?}");
}

#[test]
fn a_posterior_that_does_not_exist_is_named() {
    let exact_fit = "(let [slope (sample (normal 0 1))
                           noise (sample (exponential 1))]
                       (doseq [x [1 2 4 8]] (observe (normal (* slope x) noise) (* 1.5 x)))
                       (predict :noise noise))";
    let only_a_sum = "(let [a (sample (normal 0 1))
                            b (sample (flat))]
                        (observe (normal a 1) 2)
                        (predict :sum (+ a b)))";
    for text in [exact_fit, only_a_sum] {
        let warnings = infer(&compile(text), &on(Backend::Auto)).warnings;
        assert!(matches!(warnings[..], [Warning::Improper { line: Some(2), .. }]), "{warnings:?}");
    }
    // Small units are no fault.
    let small = "(let [noise (sample (exponential 1))]
                   (doseq [y [1e-14 -2e-14 3e-14 -1e-14 2e-14 1e-14]] (observe (normal 0 noise) y))
                   (predict :noise noise))";
    assert_eq!(infer(&compile(small), &on(Backend::Auto)).warnings, []);

    let equation = compile("(let [a (sample (normal 0 1)) b (sample (normal a 1))] (condition (== (+ a b) 2.0)) a)");
    let fault = equation.infer(&on(Backend::Auto), &()).unwrap_err();
    assert!(fault.kind == FaultKind::Impossible && fault.message.starts_with("no posterior exists"), "{fault:?}");
}

#[test]
fn auto_gives_up_an_exact_answer_that_would_take_long() {
    // A tree has n leaves with the chance Catalan(n - 1) 0.6^n 0.4^(n - 1).
    let model = compile(
        "(defn tree [] (if (sample (flip 0.6)) 1 (+ (tree) (tree))))
         (defquery leaves [] (let [leaves (tree)] (observe (poisson leaves) 4) leaves))",
    );
    let (mut chance, mut sums) = (0.6, [0.0; 2]);
    for leaves in (1..60).map(f64::from) {
        let weight = chance * leaves.powi(4) * (-leaves).exp();
        sums = [sums[0] + weight, sums[1] + weight * leaves];
        chance *= 0.24 * (4.0 * leaves - 2.0) / (leaves + 1.0);
    }
    let answer = infer(&model, &on(Backend::Auto));
    assert!(answer.reason.as_ref().unwrap().starts_with("an exact answer would take long"), "{:?}", answer.reason);
    let result = named(&answer, "result");
    assert!((result.mean.unwrap() - sums[1] / sums[0]).abs() < 4.0 * result.mcse.unwrap());
}

#[test]
fn auto_makes_fewer_runs_from_the_prior_if_they_are_very_long() {
    // A fair walk from 60 reaches 150 before 0 with the chance 60 / 150.
    let model = compile(
        "(loop [x 60]
           (cond (= x 0) (predict :x false)
                 (= x 150) (predict :x true)
                 :else (recur (if (sample (flip 0.5)) (inc x) (dec x)))))",
    );
    let answers = [1, 2].map(|seed| infer(&model, &Options { seed, ..on(Backend::Auto) }));
    assert!(answers.iter().all(|answer| distance(answer, 0.4) < 4.0), "{answers:?}");
    assert!(answers.iter().any(|answer| (2400..10_000).contains(&answer.effort.samples.unwrap())), "{answers:?}");
}

#[test]
fn draws_from_pruned_states_are_no_more_distinct_than_they_are_worth() {
    let model = compile(
        "(let [xs (vec (repeatedly 25 #(sample (flip 0.1))))]
           (doseq [x xs] (observe (flip (if x 0.8 0.2)) true))
           (count (filter identity xs)))",
    );
    let options =
        Options { particles: Some(200), draws: true, disabled: vec![Shortcut::Elimination], ..on(Backend::Marginal) };
    let answer = infer(&model, &options);
    let (ess, draws) = (named(&answer, "result").ess.unwrap(), answer.draws.as_ref().unwrap());
    let changes = draws.windows(2).filter(|pair| pair[0].predictions != pair[1].predictions).count();
    assert!(
        draws.len() == 10_000 && ess < 2000.0 && (1.0..1.3 * ess).contains(&(changes as f64)),
        "{changes} for {ess}"
    );
}

/// Tempering starts from runs with hardly any structural zeros, since those are all that the counts allow by chance.
#[test]
fn tempering_that_has_lost_its_way_raises_no_alarm() {
    let model = compile(
        "(defquery q []
           (let [p (sample (beta 1 1)), a (sample (normal 0 5))]
             (doseq [row (range 400)]
               (observe (poisson (* (sample (bernoulli (- 1 p))) (exp a))) (nth [0 2 3 0 1 4 2 0 3 5] (mod row 10))))
             (predict :x p)))",
    );
    let answer = infer(&model, &on(Backend::Auto));
    assert!(answer.warnings.is_empty(), "{:?}", answer.warnings);
    // The other counts have a mean of 20/7, so their rate is 2.657, and 7% of the Poisson counts are zeros too.
    assert!((named(&answer, ":x").mean.unwrap() - (1.0 - 0.7 / 0.9298)).abs() < 0.01);
}

#[test]
fn auto_takes_independent_draws_where_conditions_are_often_met() {
    let model = compile(
        "(defquery q [] (let [x (sample (normal 0 1))] (condition (> x (sample (normal 0 1)))) (predict :x x)))",
    );
    let answer = infer(&model, &on(Backend::Auto));
    assert_eq!(answer.backend, Backend::Rejection);
    // The mean of the greater of two standard normal draws.
    assert!(distance(&answer, std::f64::consts::PI.sqrt().recip()) < 4.0, "{answer:?}");
}

#[test]
fn tempering_that_misses_the_neck_of_a_funnel_says_so() {
    let answer = infer(&hard("true-values"), &Options { seed: 3, ..on(Backend::Tempering) });
    assert!(matches!(answer.warnings[..], [Warning::ContradictedByNuts { .. }]), "{answer:?}");
}

/// As the noise shrinks, each latent number is pinned to its reading. The truth is by quadrature over both.
#[test]
fn latent_numbers_of_any_family_are_followed_down_the_funnel_of_their_noise() {
    const READINGS: [f64; 12] = [1.2, 0.4, 2.9, 0.3, 1.8, 1.5, 0.9, 2.2, 0.1, 1.1, 3.4, 0.8];
    type Density = fn(f64) -> f64;
    let laplace: Density = |x| (-(x - 1.0).abs()).exp();
    let cases: [(&str, Density); 7] = [
        ("(sample (laplace 1 1))", laplace),
        ("(- 1 (/ (* 4 (sample (laplace 0 1))) 4.0))", laplace),
        ("(sample (cauchy 1 0.5))", |x| 1.0 / (1.0 + 4.0 * (x - 1.0).powi(2))),
        ("(inc (* 0.5 (sample (student-t 3))))", |x| (1.0 + 4.0 * (x - 1.0).powi(2) / 3.0).powi(-2)),
        ("(sample (exponential 1))", |x| if x > 0.0 { (-x).exp() } else { 0.0 }),
        ("(sample (gamma 2 1.5))", |x| x.max(0.0) * (-1.5 * x).exp()),
        ("(sample (uniform-continuous 0 4))", |x| f64::from((0.0..4.0).contains(&x))),
    ];
    for (latent, prior) in cases {
        let likelihood = |y: f64, noise: f64| -> f64 {
            let scores = (-800..800).map(|step| (f64::from(step) + 0.5) / 100.0);
            scores.map(|score| prior(y + noise * score) * (-0.5 * score * score).exp()).sum()
        };
        let density = |noise: f64| (-noise).exp() * READINGS.iter().map(|&y| likelihood(y, noise)).product::<f64>();
        let noises = || (0..500).map(|step| (f64::from(step) + 0.5) / 100.0);
        let truth = noises().map(|noise| noise * density(noise)).sum::<f64>() / noises().map(density).sum::<f64>();
        // The noise is drawn after the latent numbers, and so has to be lowered out of its turn.
        let model = compile(&format!(
            "(defquery q []
               (let [xs (vec (repeatedly 12 (fn [] {latent}))), noise (sample (exponential 1))]
                 (doseq [[x y] (map vector xs {READINGS:?})] (observe (normal x noise) y))
                 (predict :x noise)))"
        ));
        let answer = infer(&model, &on(Backend::Auto));
        assert!(answer.warnings.is_empty() && distance(&answer, truth) < 4.0, "{latent}: {truth}, {answer:?}");
    }
}

/// So few states lose all but one past, and the regime of an early step then seems certain.
#[test]
fn draws_that_all_agree_on_a_category_leave_an_error() {
    let source = verger::data::read_source(&root().join("benches/wide/switching.ppl")).unwrap();
    let options = Options { particles: Some(4), seed: 3, ..on(Backend::Marginal) };
    let answer = infer(&Session::new(options.clone()).compile(&source, None).unwrap(), &options);
    let regimes = answer.predictions.iter().filter(|own| own.label.to_string() == ":regime");
    let unanimous: Vec<_> = regimes.filter(|own| own.distribution.as_ref().unwrap().shares().len() == 1).collect();
    assert!(unanimous.iter().any(|own| own.mcse.is_some()), "{answer:?}");
    assert!(unanimous.iter().all(|own| own.mcse.is_none_or(|mcse| mcse > 0.1)), "{answer:?}");
}

#[test]
fn parameters_that_mem_draws_late_are_not_taken_for_a_state() {
    let model = compile(
        "(defquery q []
           (let [skill (mem (fn [_] (exp (sample (normal 0 1)))))]
             (dotimes [game 60]
               (let [winner (mod (* game game) 7), loser (mod (+ winner 1 (mod game 5)) 7)]
                 (condition (sample (flip (/ (skill winner) (+ (skill winner) (skill loser))))))))
             (predict :x (log (skill 0)))))",
    );
    let answer = infer(&model, &on(Backend::Auto));
    assert!(answer.backend == Backend::Nuts && !answer.reason.unwrap().contains("smc"));
}
