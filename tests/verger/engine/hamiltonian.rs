//! `nuts`, and how chains start and survive, against posteriors that are worked out by hand or on a grid.

use std::f64::consts::FRAC_2_PI;

use verger::rand::rngs::StdRng;
use verger::rand::{RngExt, SeedableRng};
use verger::{Answer, Backend, Options, Shortcut, Source, Warning, read_datum};

use super::calibration::{CHI_SQUARE_LIMIT, RIVALS, normal};
use super::{compile, infer, named, on};

fn sized(backend: Backend, samples: usize) -> Options {
    Options { samples: Some(samples), ..on(backend) }
}

/// Each mean is within its error of the truth, and that error is small beside the sd.
#[track_caller]
fn assert_means(answer: &Answer, truths: &[f64], about: &str) {
    assert_eq!(answer.predictions.len(), truths.len(), "{about}");
    for (prediction, truth) in answer.predictions.iter().zip(truths) {
        let [mean, error, sd] = [prediction.mean, prediction.mcse, prediction.sd].map(Option::unwrap);
        let is_near = (mean - truth).abs() < 4.5 * error && error < 0.05 * sd;
        assert!(is_near, "{}: {mean} ± {error} for {truth}, by {}\n{about}", prediction.name(), answer.backend);
    }
}

/// The posterior means of some `figures` of a point, on a square grid.
fn on_grid<const N: usize>(
    [across, up]: [[f64; 2]; 2],
    log_density: impl Fn(f64, f64) -> f64,
    figures: impl Fn(f64, f64) -> [f64; N],
) -> [f64; N] {
    let line = |[low, high]: [f64; 2]| (0..300).map(move |cell| low + (high - low) * (f64::from(cell) + 0.5) / 300.0);
    let points: Vec<_> = line(across).flat_map(|x| line(up).map(move |y| (x, y))).collect();
    let top = points.iter().map(|&(x, y)| log_density(x, y)).fold(f64::NEG_INFINITY, f64::max);
    let weight = |&(x, y): &(f64, f64)| (log_density(x, y) - top).exp();
    let total: f64 = points.iter().map(weight).sum();
    std::array::from_fn(|index| points.iter().map(|at| weight(at) * figures(at.0, at.1)[index]).sum::<f64>() / total)
}

#[test]
fn every_support_has_its_transform() {
    let squares = "(doseq [[i j] [[1 0] [2 0] [2 1]]] (predict :r (pow (mget r i j) 2))) (factor (* 0 (esum r)))";
    // With a weight of exp(-trace / 2), the inverse of Wishart's scale gains the identity: here [[3 -1] [-1 2]].
    let cases: &[(&str, &[f64])] = &[
        (
            "(let [a (sample (uniform-continuous 0 2)), b (sample (uniform-continuous 0 a))]
               (factor (log b)) (predict :a a) (predict :b b))",
            &[4.0 / 3.0, 8.0 / 9.0],
        ),
        (
            "(let [m (sample (normal 0 1)), x (sample (truncated (normal m 1) m nil))
                   y (sample (truncated (laplace 5 2) nil 5)), z (sample (truncated (uniform-continuous m (+ m 4)) nil (+ m 1)))]
               (factor (* 0 x y z)) (predict :m m) (predict :x x) (predict :y y) (predict :z z))",
            &[0.0, FRAC_2_PI.sqrt(), 3.0, 0.5],
        ),
        (
            "(let [w (sample (dirichlet [1 2 3 0.5]))] (observe (multinomial 4 w) [3 1 0 0]) (run! #(predict :w %) w))",
            &[4.0 / 10.5, 3.0 / 10.5, 3.0 / 10.5, 0.5 / 10.5],
        ),
        (
            "(let [s (sample (wishart 5 [[1 1] [1 2]]))]
               (factor (* -0.5 (trace s))) (run! #(predict :s %) (to-vector s)))",
            &[2.0, 1.0, 1.0, 3.0],
        ),
        (&format!("(let [r (sample (lkj 3 2))] {squares})"), &[1.0 / 6.0; 3]),
        (&format!("(let [l (sample (lkj-cholesky 3 2)), r (mmul l (transpose l))] {squares})"), &[1.0 / 6.0; 3]),
        (
            "(let [s (sample (uniform-continuous 1 2)), [f g] (sample (mvn [1 0] (mul s [[1 0.5] [0.5 1]])))]
               (factor (* 0 f g)) (predict :s s) (predict :f f) (predict :both (* f g)))",
            &[1.5, 1.0, 0.75],
        ),
        (
            "(let [s (sample (uniform-continuous 1 2)), x (sample (laplace 3 s)), y (sample (log-normal 1 s))
                   t (sample (student-t-loc-scale 10 2 s))]
               (factor (* 0 x (log y) t))
               (predict :s s) (predict :x (* x x)) (predict :y (pow (log y) 2)) (predict :t (* t t)))",
            &[1.5, 9.0 + 14.0 / 3.0, 1.0 + 7.0 / 3.0, 4.0 + 1.25 * 7.0 / 3.0],
        ),
    ];
    for &(text, truths) in cases {
        let answer = infer(&compile(text), &on(Backend::Nuts));
        assert_means(&answer, truths, text);
        // Only a chain with no other moves has an E-BFMI.
        assert!(answer.effort.e_bfmi.is_some() && answer.warnings.is_empty(), "{:?}\n{text}", answer.warnings);
    }
}

#[test]
fn a_hierarchy_has_no_funnel_whether_its_data_are_weak_or_strong() {
    let readings: Vec<f64> = (0..40).map(|group| 1.5 * f64::from(group * group).sin()).collect();
    for noise in [0.01_f64, 1.0, 5.0] {
        let log_density = |mu: f64, tau: f64| {
            let variance = tau * tau + noise * noise;
            let of_group = |y: &f64| -0.5 * ((y - mu).powi(2) / variance + variance.ln());
            readings.iter().map(of_group).sum::<f64>() - mu * mu / 50.0 - tau
        };
        let first = |mu: f64, tau: f64| mu + (readings[0] - mu) * tau * tau / (tau * tau + noise * noise);
        let truths = on_grid([[-5.0, 5.0], [0.0, 5.0]], log_density, |mu, tau| [mu, tau, first(mu, tau)]);
        let text = format!(
            "(let [mu (sample (normal 0 5)), tau (sample (exponential 1))
                   effects (vec (repeatedly 40 #(sample (normal mu tau))))]
               (dorun (map #(observe (normal %1 {noise}) %2) effects {readings:?}))
               (predict :mu mu) (predict :tau tau) (predict :first (first effects)))"
        );
        let answer = infer(&compile(&text), &sized(Backend::Nuts, 4000));
        assert_means(&answer, &truths, &text);
        let effort = &answer.effort;
        assert!(answer.warnings.is_empty() && effort.gradients.unwrap() < 100_000, "{noise}: {effort:?}");
        assert!(answer.shortcuts.contains(&Shortcut::Plates));
    }
}

#[test]
fn what_no_gradient_can_move_is_moved_in_the_same_chain() {
    // With the rate summed out, the count is negative binomial, and the rate given it is gamma(3 + n, 2).
    let weight = |n: f64| (n + 1.0) * (n + 2.0) * 0.5_f64.powf(n) * (-0.5 * (n - 6.0).powi(2)).exp();
    let counts = || (0..60).map(f64::from);
    let count = counts().map(|n| n * weight(n)).sum::<f64>() / counts().map(weight).sum::<f64>();
    let counted = "(let [rate (sample (gamma 3 1)), n (sample (poisson rate))]
                     (observe (normal n 1) 6) (predict :rate rate) (predict :n n))";
    // A loop whose length depends on a draw is a course that a trajectory cannot leave.
    let steps = |x: f64, y: f64| -0.5 * ((x.ceil() + y - 3.0).powi(2) + y * y) - x;
    let stepped = "(let [x (sample (exponential 1)), y (sample (normal 0 1))]
                     (observe (normal (loop [n 0] (if (< n x) (recur (inc n)) (+ n y))) 1) 3)
                     (predict :x x) (predict :y y))";
    let density = |variance: f64| (-2.0 / variance).exp() / variance.sqrt();
    let share = density(5.0) / (density(5.0) + density(1.0));
    let varying = "(let [has-effect (sample (flip 0.5)), effect (if has-effect (sample (normal 0 2)) 0.0)]
                     (observe (normal effect 1) 2) (predict :has has-effect) (predict :effect effect))";
    for (text, truths) in [
        (counted, [(3.0 + count) / 2.0, count]),
        (stepped, on_grid([[0.0, 10.0], [-5.0, 6.0]], steps, |x, y| [x, y])),
        (varying, [share, 1.6 * share]),
    ] {
        let answer = infer(&compile(text), &sized(Backend::Nuts, 4000));
        assert_means(&answer, &truths, text);
        assert!(answer.effort.gradients.unwrap() > 1000, "{text}");
    }
}

#[test]
fn a_draw_that_only_a_prediction_needs_costs_no_gradient() {
    let model = |more: &str| {
        compile(&format!("(let [m (sample (normal 0 1))] (observe (normal m 1) 2) (predict :m m) {more})"))
    };
    let replicates = "(predict :y (pow (sample (normal m 1)) 2)) (predict :n (sample (poisson (exp m))))";
    let [plain, replicated] = ["", replicates].map(|more| infer(&model(more), &sized(Backend::Nuts, 4000)));
    assert_means(&replicated, &[1.0, 2.5, 1.25_f64.exp()], replicates);
    assert!(replicated.effort.gradients.unwrap() < plain.effort.gradients.unwrap() * 6 / 5);
}

#[test]
fn the_truth_has_a_uniform_rank_in_a_hierarchy() {
    let mut rng = StdRng::seed_from_u64(2);
    let mut ranks = [[0.0; RIVALS + 1]; 4];
    const TRIALS: u64 = 240;
    for seed in 0..TRIALS {
        let (mu, tau, noise) = (normal(&mut rng), normal(&mut rng).abs(), rng.random_range(0.1..2.0));
        let effects = [(); 10].map(|()| mu + tau * normal(&mut rng));
        let readings = effects.map(|effect| [(); 2].map(|()| effect + noise * normal(&mut rng)));
        let model = compile(&format!(
            "(let [mu (sample (normal 0 1)), tau (sample (half-normal 1)), noise (sample (uniform-continuous 0.1 2))]
               (predict :mu mu) (predict :tau tau) (predict :noise noise)
               (doseq [ys {readings:?}]
                 (let [effect (sample (normal mu tau))] (predict :effect effect) (run! #(observe (normal effect noise) %) ys))))"
        ));
        let options =
            Options { seed, chains: Some(1), warmup: Some(150), draws: true, ..sized(Backend::Nuts, 8 * RIVALS) };
        let draws = infer(&model, &options).draws.unwrap();
        for (quantity, truth) in [mu, tau, noise, effects[0]].into_iter().enumerate() {
            let rivals = draws.iter().step_by(8).map(|draw| draw.predictions[quantity].1.as_f64().unwrap());
            ranks[quantity][rivals.filter(|&rival| rival < truth).count()] += 1.0;
        }
    }
    let expected = TRIALS as f64 / (RIVALS + 1) as f64;
    for ranks in ranks {
        let chi_square: f64 = ranks.iter().map(|count| (count - expected) * (count - expected) / expected).sum();
        assert!(chi_square < CHI_SQUARE_LIMIT, "{ranks:?}");
    }
}

#[test]
fn trajectories_that_diverge_are_reported() {
    // A funnel that is written as a weight is one that no centring knows of.
    let funnel = "(let [v (sample (normal 0 3)), xs (repeatedly 5 #(sample (normal 0 1000)))]
                    (run! #(factor (observe* (normal 0 (exp v)) %)) xs) v)";
    let answer = infer(&compile(funnel), &Options { warmup: Some(100), ..sized(Backend::Nuts, 600) });
    let count = answer.effort.divergences.unwrap();
    assert!(answer.warnings.contains(&Warning::Divergences { count, trajectories: 600 }), "{:?}", answer.warnings);
}

#[test]
fn chains_survive_vague_priors_and_an_unscaled_covariate() {
    let ages = [25.0, 32.0, 41.0, 47.0, 58.0, 66.0, 73.0, 80.0];
    let counts = [2.0, 1.0, 3.0, 2.0, 5.0, 4.0, 9.0, 8.0];
    let log_density = |a: f64, b: f64| ages.iter().zip(counts).map(|(x, y)| y * (a + b * x) - (a + b * x).exp()).sum();
    let truths = on_grid([[-5.0, 3.0], [-0.03, 0.1]], log_density, |a, b| [a, b]);
    let text = format!(
        "(let [a (sample (normal 0 1000)), b (sample (normal 0 1000))]
           (dorun (map #(observe (poisson (exp (+ a (* b %1)))) %2) {ages:?} {counts:?}))
           (predict :a a) (predict :b b))"
    );
    for (backend, seed) in
        [Backend::Nuts, Backend::Mh].into_iter().flat_map(|backend| (1..4).map(move |seed| (backend, seed)))
    {
        let answer = infer(&compile(&text), &Options { seed, ..sized(backend, 8000) });
        assert_means(&answer, &truths, &text);
        assert!(backend == Backend::Nuts || answer.effort.refused > 0);
    }
}

#[test]
fn a_fault_that_is_no_overflow_is_still_an_error() {
    let faulty = [
        ("(observe (normal 0 (sample (normal 0 1))) 1)", "positive sd"),
        ("(observe (normal (sqrt (sample (normal 1 1))) 1) 0)", "NaN"),
        (
            "(let [x (sample (normal 0 1))] (observe (normal x 0.1) 7) (observe (flip (abs (/ x 7.05))) true))",
            "probability",
        ),
        ("(observe (poisson (exp (+ 1000 (sample (uniform-continuous 0 1))))) 1)", "finite"),
    ];
    for (text, words) in faulty {
        for backend in [Backend::Nuts, Backend::Mh] {
            let fault = compile(text).infer(&on(backend), &()).map(|_| ()).expect_err(text);
            assert!(fault.message.contains(words), "{backend}: {fault}");
        }
    }
}

#[test]
fn a_density_of_ones_own_outranks_the_sampler_that_stands_in_for_it() {
    let posterior = |density: &str| {
        let text = format!(
            "(defdist prior [] (sample* [_] (sample* (uniform-continuous -2 2))) (observe* [_ x] {density}))
             (defquery q [] (let [m (sample (prior))] (observe (normal m 1) 30) m))"
        );
        infer(&compile(&text), &on(Backend::Nuts))
    };
    assert_means(&posterior("0.0"), &[30.0], "flat");
    assert!(named(&posterior("(log 0.25)"), "result").mean.unwrap() < 2.0);
}

#[test]
fn chains_start_from_the_initial_values() {
    // No search finds the sliver in which the evidence is possible.
    let model = compile(
        "(let [x (sample (normal 0 100)), ys (repeatedly 40 #(sample (normal 0 1))), w (sample (dirichlet [1 1]))]
           (condition (< 50 x 50.000001))
           (factor (* 0 (first w) (reduce + ys)))
           (predict :x x) (predict :twice (* 2 x)) (predict :ys (vec ys)) (predict :w w)
           (run! #(predict :pair %) (take 2 ys)))",
    );
    let from = |backend, init: &str| {
        let init = Some(read_datum(&Source::new("init", init)).unwrap());
        model.infer(&Options { init, warmup: Some(0), ..sized(backend, 40) }, &())
    };
    let sevens = "7 ".repeat(40);
    for backend in [Backend::Nuts, Backend::Mh] {
        let by_label = format!("{{:x 50.0000005, :twice 3, :ys [{sevens}], :w [0.9 0.1]}}");
        for init in [by_label, format!("[50.0000005 {sevens} nil]")] {
            let answer = from(backend, &init).unwrap();
            assert!(named(&answer, ":x").mean.unwrap() > 50.0 && named(&answer, ":pair[1]").mean.unwrap() > 5.0);
        }
    }
    for (init, words) in [
        ("{:y 1}", "nothing is predicted"),
        ("{:twice 1}", "none of the initial values"),
        ("{:x [1 2]}", "shape"),
        ("{:pair 1}", "2 initial values"),
        ("{:x 3}", "no run can start"),
        (&format!("[1 2 3 {sevens}]"), "42 continuous draws"),
    ] {
        let fault = from(Backend::Nuts, init).unwrap_err();
        assert!(fault.message.contains(words), "{init}: {fault}");
    }
}

#[test]
fn chains_do_not_stay_in_a_minor_mode() {
    // The likelihood of a frequency has a ripple for each turn that the last reading may have missed.
    let readings: Vec<f64> = (0..12).map(|time| (1.3 * f64::from(time)).sin()).collect();
    let text = format!(
        "(let [f (sample (uniform-continuous 0 3))]
           (dorun (map #(observe (normal (sin (* f %1)) 0.1) %2) (range) {readings:?})) f)"
    );
    for seed in 0..8 {
        let answer = infer(&compile(&text), &Options { seed, ..sized(Backend::Nuts, 400) });
        assert!((named(&answer, "result").mean.unwrap() - 1.3).abs() < 0.01, "{seed}");
    }
}

#[test]
fn a_prior_that_a_discrete_draw_picks_has_all_its_modes_visited() {
    let model =
        compile("(let [z (sample (flip 0.3)), x (sample (normal (if z -5 5) 0.01))] (observe (cauchy x 4) 0.5) z)");
    let likelihood = |x: f64| 1.0 / (1.0 + ((x - 0.5) / 4.0).powi(2));
    let truth = 0.3 * likelihood(-5.0) / (0.3 * likelihood(-5.0) + 0.7 * likelihood(5.0));
    for (backend, chosen) in [(Backend::Auto, Backend::Mh), (Backend::Nuts, Backend::Nuts)] {
        let answer = infer(&model, &sized(backend, 40_000));
        assert_eq!(answer.backend, chosen);
        assert_means(&answer, &[truth], "a mixture");
    }
}

#[test]
fn modes_that_no_trajectory_crosses_get_their_true_weights() {
    // The evidence is as high and as wide at each mode, so the prior weighs them.
    let share = |log_odds: f64| 1.0 / (1.0 + f64::exp(-log_odds));
    for (body, truth) in [
        ("(let [x (sample (normal 1 3))] (observe (normal (abs x) 0.1) 4) (> x 0))", share(8.0 / 9.01)),
        ("(let [x (sample (normal 0 20))] (observe (normal (abs (- x 15)) 0.2) 10) (> x 15))", share(-300.0 / 400.04)),
        (
            "(let [x (sample (normal 0 2)), y (sample (normal 1 2))]
               (observe (normal (abs x) 0.1) 2) (observe (normal (abs y) 0.1) 3) (and (> x 0) (> y 0)))",
            0.5 * share(6.0 / 4.01),
        ),
    ] {
        for seed in 1..=5 {
            let answer = infer(&compile(body), &Options { seed, ..on(Backend::Auto) });
            assert!(answer.backend == Backend::Nuts && answer.warnings.is_empty(), "{body}: {:?}", answer.warnings);
            assert_means(&answer, &[truth], body);
        }
    }
}

/// With the true values summed out, y is normal around 0.8 b x with variance s² + 0.2 b².
#[test]
fn a_latent_number_for_each_row_is_summed_out_where_it_would_make_a_funnel() {
    let rows = Vec::from_iter((0..40).map(f64::from).map(|i| [1.5 * i.sin(), 2.4 * i.sin() + 1.5 * (2.3 * i).cos()]));
    let program = format!(
        "(defquery q []
           (let [b (sample (normal 0 5)), s (sample (half-normal 2))]
             (doseq [[x y] {rows:?}]
               (let [truth (sample (normal 0 1))] (observe (normal truth 0.5) x) (observe (normal (* b truth) s) y)))
             (predict :b b) (predict :s s)))"
    );
    let log_density = |b: f64, s: f64| {
        let variance = s * s + 0.2 * b * b;
        let of_rows = rows.iter().map(|[x, y]| -0.5 * ((y - 0.8 * b * x).powi(2) / variance + variance.ln()));
        of_rows.sum::<f64>() - b * b / 50.0 - s * s / 8.0
    };
    let answer = infer(&compile(&program), &on(Backend::Auto));
    assert!(answer.warnings.is_empty() && answer.shortcuts.contains(&Shortcut::Beliefs), "{answer:?}");
    assert_means(&answer, &on_grid([[0.5, 3.5], [0.0, 2.5]], log_density, |b, s| [b, s]), &program);
}
