//! MH's independence sampler, on posteriors that are known in closed form, whether or not they are like a Gaussian.

use verger::{Backend, Options};

use super::{compile, infer, mean_and_error, named, on};

/// Over independent chains, the mean of each prediction must lie within its error of the truth. Gives the least share
/// of the draws that were effective for any of them.
fn assert_finds(text: &str, truths: &[(&str, f64)], precision: f64) -> f64 {
    const DRAWS: usize = 10_000;
    let (model, sizes) = (compile(text), Options { samples: Some(DRAWS), chains: Some(1), ..on(Backend::Mh) });
    let answers: Vec<_> = (0..24).map(|seed| infer(&model, &Options { seed, ..sizes.clone() })).collect();
    let mut least = f64::INFINITY;
    for &(name, truth) in truths {
        let (mean, error) = mean_and_error(answers.iter().map(|answer| named(answer, name).mean.unwrap()));
        assert!((mean - truth).abs() < 4.5 * error && error < precision, "{name}: {mean} ± {error} for {truth}");
        least = least.min(mean_and_error(answers.iter().map(|answer| named(answer, name).ess.unwrap())).0);
    }
    least / DRAWS as f64
}

#[test]
fn a_narrow_ridge_is_drawn_from_almost_independently() {
    // With standard priors, a reading of their sum with variance v gives each the mean y / (2 + v), and their difference
    // keeps its prior.
    let ridge = "(let [a (sample (normal 0 1)), b (sample (normal 0 1))]
                   (observe (normal (+ a b) 0.001) 3)
                   (predict :a a)
                   (predict :gap (pow (- a b) 2)))";
    assert!(assert_finds(ridge, &[(":a", 3.0 / 2.000_001), (":gap", 2.0)], 0.02) > 0.1);
}

#[test]
fn bounded_and_skewed_doubles_keep_their_posteriors() {
    // Conjugacy gives (beta 2 4) and (gamma 1.5 2). The last is its prior, on an interval away from 0.
    let skewed = "(let [p (sample (beta 1 1)), rate (sample (gamma 0.5 1)), u (sample (uniform-continuous 3 5))]
                    (observe (binomial 4 p) 1)
                    (observe (poisson rate) 1)
                    (predict :p p)
                    (predict :rate rate)
                    (predict :square (* rate rate))
                    (predict :edge (< u 3.2)))";
    let truths = [(":p", 1.0 / 3.0), (":rate", 0.75), (":square", 0.9375), (":edge", 0.1)];
    assert!(assert_finds(skewed, &truths, 0.015) > 0.1);
}

#[test]
fn an_independent_proposal_may_change_which_draws_follow_and_their_bounds() {
    // The evidence is 1 where x is below 0, and 1/2 above. Given x, y is uniform up to its size.
    let branching = "(let [x (sample (normal 0 1)), y (sample (uniform-continuous 0 (abs x)))]
                       (when (pos? x) (condition (sample (flip 0.5))))
                       (predict :above (pos? x))
                       (predict :y y))";
    assert_finds(branching, &[(":above", 1.0 / 3.0), (":y", 0.5 * (2.0 / std::f64::consts::PI).sqrt())], 0.01);
}

#[test]
fn tails_beyond_the_fit_are_still_visited() {
    // A standard Cauchy draw is beyond 12 in size with probability 2 atan(1/12) / pi.
    let truth = 2.0 * 12.0_f64.recip().atan() / std::f64::consts::PI;
    assert_finds("(predict :far (> (abs (sample (cauchy 0 1))) 12))", &[(":far", truth)], 0.005);
}

#[test]
fn the_search_for_a_fit_does_not_fail_where_the_chain_never_goes() {
    // A walk of one draw stays on the narrow ridge, but the search measures its first width exactly 0.1 off it.
    let ridge = "(let [a (sample (normal 0 1)), b (sample (normal a 1e-14))]
                   (when (< (abs (- (abs (- a b)) 0.1)) 1e-12) (normal 0 -1))
                   (predict :close (< (abs (- a b)) 1e-9)))";
    let answer = infer(&compile(ridge), &Options { samples: Some(100), ..on(Backend::Mh) });
    assert_eq!(named(&answer, ":close").mean, Some(1.0));
}

#[test]
fn a_step_that_overflows_far_beyond_the_posterior_is_refused() {
    // The sd is exp(s) for a reading of 2, and is far past a double's range only where the prior has nothing.
    let density = |s: f64| (-2.0 * s - 2.0 * (-2.0 * s).exp()).exp();
    let grid = || (0..40_000).map(|cell| (f64::from(cell) + 0.5) / 2000.0);
    let truth = grid().map(|s| s * density(s)).sum::<f64>() / grid().map(density).sum::<f64>();
    let scale = "(let [s (sample (exponential 1))] (observe (normal 0 (exp s)) 2) (predict :s s))";
    assert_finds(scale, &[(":s", truth)], 0.01);
}

#[test]
fn a_fault_that_only_the_posterior_reaches_is_reported() {
    let model =
        compile("(let [x (sample (normal 0 1))] (observe (normal x 0.1) 7) (observe (flip (abs (/ x 7.05))) true))");
    for seed in 0..8 {
        let fault = model.infer(&Options { seed, ..on(Backend::Mh) }, &()).unwrap_err();
        assert!(fault.message.contains("`flip` needs a probability"), "{fault}");
    }
}

#[test]
fn a_draw_that_comes_or_goes_leaves_the_other_rows_their_values() {
    let at_once = "(doseq [y [0.7 -4 3 0.1]]
                     (let [has-effect (sample (flip 0.5))]
                       (observe (normal (if has-effect (sample (normal 0 2)) 0) 0.3) y)
                       (predict :effect has-effect)))";
    let in_turn = "(let [choices (repeatedly 4 #(sample (flip 0.5)))
                         effects (mapv #(if % (sample (normal 0 2)) 0) choices)]
                     (dorun (map #(observe (normal %1 0.3) %2) effects [0.7 -4 3 0.1]))
                     (run! #(predict :effect %) choices))";
    let density = |y: f64, variance: f64| (-0.5 * y * y / variance).exp() / variance.sqrt();
    let chance = |y| density(y, 4.09) / (density(y, 4.09) + density(y, 0.09));
    for slabs in [at_once, in_turn] {
        let answer = infer(&compile(slabs), &Options { samples: Some(1_000_000), ..on(Backend::Mh) });
        for (name, truth) in [(":effect", chance(0.7)), (":effect[3]", chance(0.1))] {
            let (mean, error) = (named(&answer, name).mean.unwrap(), named(&answer, name).mcse.unwrap());
            assert!((mean - truth).abs() < 4.5 * error && error < 0.01, "{name}: {mean} ± {error} for {truth}");
        }
    }
}
