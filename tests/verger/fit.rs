//! `verger fit`, against estimates and standard errors that were derived apart from it.

use serde_json::Value;
use verger::{Method, Options, Session, Source};

use crate::command_line::{Folder, assert_near};
use crate::support::{VERGER, finish};

/// Checks each prediction in turn against an estimate and its standard error, to a share of that error.
#[track_caller]
fn assert_estimates(answer: &Value, wanted: &[(f64, f64)], share: f64) {
    for (prediction, &(estimate, error)) in answer["predictions"].as_array().unwrap().iter().zip(wanted) {
        assert_near(&prediction["mean"], estimate, share * error);
        assert!(prediction["standard_error"].is_number(), "{answer}");
        assert_near(&prediction["standard_error"], error, share * error);
    }
    assert!(answer["converged"] == true && answer["warnings"].as_array().unwrap().is_empty(), "{answer}");
}

fn fit(program: &str) -> Value {
    Folder::with(program).json("fit model.ppl --seed 1")
}

const NORMAL: &str = "(defquery q []
  (let [mu (sample (flat)) sd (sample (half-flat))]
    (observe (flip 0.25) true)
    (doseq [y [101 102 104 109]] (observe (normal mu sd) y))
    (predict :mu mu)
    (predict :sd sd)
    (predict :variance (* sd sd))))";

#[test]
fn flat_priors_give_the_maximum_likelihood() {
    let (answer, variance) = (fit(NORMAL), 9.5_f64);
    let wanted =
        [(104.0, variance.sqrt() / 2.0), (variance.sqrt(), (variance / 8.0).sqrt()), (9.5, 9.5 * 0.5_f64.sqrt())];
    assert_estimates(&answer, &wanted, 1e-4);
    let log_likelihood = 0.25_f64.ln() - 2.0 * (1.0 + (std::f64::consts::TAU * variance).ln());
    assert_near(&answer["log_likelihood"], log_likelihood, 1e-9);
    assert_near(&answer["log_posterior"], log_likelihood, 1e-9);
}

#[test]
fn the_mode_has_no_jacobian_and_the_likelihood_no_prior() {
    let answer = fit("(defquery q [] (let [p (sample (beta 3 2))] (observe (binomial 7 p) 2) (predict :p p)))");
    assert_estimates(&answer, &[(0.4, (0.24_f64 / 10.0).sqrt())], 1e-4);
    let log_likelihood = (21.0 * 0.16 * 0.6_f64.powi(5)).ln();
    assert_near(&answer["log_likelihood"], log_likelihood, 1e-7);
    assert_near(&answer["log_posterior"], log_likelihood + (12.0 * 0.16 * 0.6_f64).ln(), 1e-9);
}

#[test]
fn a_draw_that_no_evidence_depends_on_is_no_parameter() {
    let answer = fit(&NORMAL.replace("(predict :variance (* sd sd))", "(predict :next (sample (normal mu sd)))"));
    assert_near(&answer["predictions"][1]["mean"], 9.5_f64.sqrt(), 1e-5);
    assert_near(&answer["predictions"][2]["sd"], 9.5_f64.sqrt(), 0.1);
}

#[test]
fn a_share_of_a_simplex_may_be_zero() {
    let answer = fit("(defquery q [] (let [p (sample (dirichlet [1 1 1]))] (observe (multinomial 40 p) [10 0 30]) p))");
    let elements = &answer["predictions"][0]["elements"];
    assert_near(&elements[0]["mean"], 0.25, 1e-6);
    assert_near(&elements[0]["standard_error"], (0.25_f64 * 0.75 / 40.0).sqrt(), 1e-5);
    assert_near(&elements[1]["mean"], 0.0, 1e-9);
    assert!(elements[1]["standard_error"].is_null() && answer["converged"] == true, "{answer}");
    assert!(answer["warnings"].as_array().unwrap().is_empty(), "{answer}");
}

/// The figures are statsmodels', for `GLM` with the Poisson family.
#[test]
fn a_regression_on_unscaled_years() {
    let answer = fit("(defquery q []
      (let [a (sample (flat)) b (sample (flat))]
        (doseq [[year y] (map vector (range 2001 2013) [1 2 1 3 2 4 3 5 4 6 7 8])]
          (observe (poisson-log (+ a (* b year))) y))
        (predict :a a)
        (predict :b b)))");
    assert_estimates(&answer, &[(-329.87457, 94.1778), (0.16499433, 0.0468931)], 1e-3);
    assert_near(&answer["log_likelihood"], -19.216310221, 1e-7);
}

/// Readings that a test can work out again: they switch between two levels, under a noise that only looks random.
const READINGS: &str = "(def ys (mapv #(+ (if (< (mod % 23) 9) 2.0 0.0) (* 1.3 (sin (* % % 1.0)))) (range 120)))";

const REGIMES: &str = "(defquery q [ys]
  (let [low (sample (uniform-continuous -5 1)) high (sample (uniform-continuous 1 5)) stay (sample (beta 1 1))]
    (predict :low low) (predict :high high) (predict :stay stay)
    (reduce (fn [was y]
              (let [up (if (sample (flip stay)) was (not was))]
                (observe (normal (if up high low) 1) y)
                (predict :up up)
                up))
            true ys)
    nil))";

/// From a forward algorithm in NumPy, maximised by SciPy, with the Hessian by differences.
const REGIMES_FITTED: [(f64, f64); 3] = [(0.065975038, 0.15261), (1.7793451, 0.175687), (0.90227572, 0.0327629)];

#[test]
fn hidden_states_are_summed_out_and_then_smoothed() {
    let answer = fit(&format!("{READINGS} {REGIMES}"));
    assert_estimates(&answer, &REGIMES_FITTED, 1e-3);
    assert_near(&answer["log_likelihood"], -182.62228208, 1e-6);
    assert_near(&answer["predictions"][3 + 9]["mean"], 0.052592, 1e-4);
}

#[test]
fn an_inner_query_has_a_gradient_or_is_differenced() {
    let inner = "(defquery chain [low high stay]
      (reduce (fn [was y] (let [up (if (sample (flip stay)) was (not was))] (observe (normal (if up high low) 1) y) up))
              true ys))";
    let outer = REGIMES.split("(reduce").next().unwrap().to_owned()
        + "(factor (:log-evidence (infer chain [low high stay])))))";
    let folder = Folder::with(&format!("{READINGS} {inner} {outer}"));
    for (flags, method) in [("", "l-bfgs"), (" --disable elimination", "l-bfgs-differences")] {
        let answer = folder.json(&format!("fit model.ppl --seed 1{flags}"));
        assert_eq!(answer["method"], method);
        assert_estimates(&answer, &REGIMES_FITTED, 1e-3);
    }
}

#[test]
fn a_pruned_filter_fits_by_monte_carlo_em() {
    // The age of a regime adds states, so that a small budget makes the filter prune.
    let aged = "(defquery q [ys]
      (let [low (sample (uniform-continuous -5 1)) high (sample (uniform-continuous 1 5)) stay (sample (beta 1 1))]
        (predict :low low) (predict :high high) (predict :stay stay)
        (loop [up true, age 0, ys ys]
          (when (seq ys)
            (if (sample (flip stay))
              (do (observe (normal (if up high low) 1) (first ys)) (recur up (inc age) (rest ys)))
              (do (observe (normal (if up low high) 1) (first ys))
                  (loop [left (mod age 2)] (when (pos? left) (sample (flip 0.5)) (recur (dec left))))
                  (recur (not up) 0 (rest ys))))))))";
    let answer =
        Folder::with(&format!("{READINGS} {aged}")).json("fit model.ppl --seed 1 --particles 12 --disable elimination");
    assert_eq!(answer["method"], "monte-carlo-em");
    assert_estimates(&answer, &REGIMES_FITTED, 0.25);
}

/// The figures are from the likelihood of statsmodels' local level model, maximised by SciPy.
#[test]
fn the_states_of_a_gaussian_series_are_summed_out_however_they_are_written() {
    for step in ["(sample (normal level drift))", "(+ level (* drift (sample (normal 0 1))))"] {
        let answer = fit(&format!(
            "(def ys (map + (reductions + (map #(* 0.5 (sin (* % % 1.0))) (range 80)))
                            (map #(* 1.2 (sin (* % % % 0.7))) (range 80))))
             (defquery q []
               (let [start (sample (normal 0 10)) noise (sample (half-flat)) drift (sample (half-flat))]
                 (predict :noise noise)
                 (predict :drift drift)
                 (reduce (fn [level y] (observe (normal level noise) y) {step}) start ys)
                 nil))"
        ));
        assert_estimates(&answer, &[(0.85283837, 0.0777021), (0.24158616, 0.07105386)], 1e-3);
        assert_near(&answer["log_likelihood"], -114.31647136, 1e-6);
        assert!(answer["parameters"][0].is_null(), "{answer}");
    }
}

#[test]
fn parameters_may_be_drawn_among_the_hidden_draws() {
    // Each group is 3 of 4 reports, of a coin that is reported rightly 9 times in 10.
    let answer = fit("(defquery q []
      (doseq [ys [[true true true false] [false false false true]]]
        (let [p (sample (beta 1 1))]
          (doseq [y ys] (observe (flip (if (sample (flip p)) 0.9 0.1)) y))
          (predict :p p))))");
    let error = (0.75_f64 * 0.25 / 4.0).sqrt() / 0.8;
    assert_estimates(&answer, &[(0.65 / 0.8, error), (0.15 / 0.8, error)], 1e-3);
}

#[test]
fn what_has_no_maximum_or_many_says_so() {
    let separated = "(let [b (sample (flat))] (doseq [[x y] [[-1 0] [2 1]]] (observe (bernoulli-logit (* b x)) y)) b)";
    let answer = fit(separated);
    assert!(answer["converged"] == false && answer["predictions"][0]["standard_error"].is_null(), "{answer}");
    assert!(answer["warnings"].to_string().contains("towards infinity"), "{answer}");

    let answer = fit("(let [a (sample (flat)) b (sample (flat))]
                        (observe (normal (+ a b) 2) 3) (predict :sum (+ a b)) (predict :a a))");
    assert_near(&answer["predictions"][0]["standard_error"], 2.0, 1e-4);
    assert!(answer["warnings"].to_string().contains("other values of `:a`"), "{answer}");
    assert!(answer["predictions"][1]["standard_error"].is_null(), "{answer}");

    let funnel = "(let [tau (sample (half-normal 1))] (doseq [y [0.1 -0.1 0]] (observe (normal (sample (normal 0 tau)) 5) y)) tau)";
    assert_eq!(fit(funnel)["converged"], false);

    let outcome = Folder::with("(observe (flip (if (sample (flip 0.5)) 0.1 0.9)) true)").run("fit model.ppl");
    assert!(outcome.status == Some(1) && outcome.stderr.contains("nothing to fit"), "{outcome:?}");
}

#[test]
fn restarts_find_the_higher_mode_on_any_number_of_threads() {
    let folder = Folder::with("(let [x (sample (flat))] (observe (normal (* x x) 0.1) 1) (observe (normal x 5) 1) x)");
    let [one, three] = [1, 3]
        .map(|threads| folder.json(&format!("fit model.ppl --seed 1 --init [-1] --restarts 8 --threads {threads}")));
    assert_near(&one["predictions"][0]["mean"], 1.0, 1e-6);
    assert!(one["restarts"][0].as_f64().unwrap() < one["log_posterior"].as_f64().unwrap() - 0.07, "{one}");
    assert!(["predictions", "restarts", "evaluations"].iter().all(|key| one[key] == three[key]), "{one} {three}");
}

#[test]
fn the_result_can_be_given_back() {
    let folder = Folder::with(&format!("{READINGS} {REGIMES}"));
    folder.write("fit.json", &folder.output("fit model.ppl --seed 1 --format json"));
    let given = folder.json("run model.ppl --fixed fit.json");
    assert_eq!(given["exact"], true);
    assert_near(&given["log_evidence"], -182.62228208, 1e-6);
    assert!(folder.json("fit model.ppl --init fit.json --seed 2")["iterations"].as_u64().unwrap() < 15);
    folder.output("run model.ppl --init fit.json --samples 20 --warmup 20 --only low");
    let outcome = folder.run("run model.ppl --fixed [7]");
    assert!(outcome.status == Some(1) && outcome.stderr.contains("cannot draw"), "{outcome:?}");

    let held = Folder::with(NORMAL).json("fit model.ppl --seed 1 --fixed [100.0]");
    assert_near(&held["predictions"][1]["mean"], 25.5_f64.sqrt(), 1e-5);
}

#[test]
fn hosts_and_the_repl_can_fit() {
    let options = Options::default();
    let model = Session::new(options.clone()).compile(&Source::new("model.ppl", NORMAL), None).unwrap();
    let estimate = model.fit(&options, 1, &()).unwrap().estimate.unwrap();
    assert!(estimate.method == Method::Gradient && (estimate.parameters[0].as_f64().unwrap() - 104.0).abs() < 1e-5);
    let outcome = finish(&mut std::process::Command::new(VERGER), &format!("{NORMAL}\n:fit q --restarts 2\n"));
    assert!(outcome.stdout.contains("from 2 of 2 starts") && outcome.stdout.contains("104.0"), "{outcome:?}");
}

#[test]
fn a_change_point_is_found_though_no_gradient_moves_it() {
    let program = "(defquery q []
      (let [k (sample (uniform-continuous 0 100)), before (sample (flat)), after (sample (flat))]
        (dotimes [i 100] (observe (normal (if (< i k) before after) 1) (+ (if (< i 37) 2 -1) (if (odd? i) 0.5 -0.5))))
        (predict :k (ceil k))))";
    for seed in 1..=5 {
        let answer = Folder::with(program).json(&format!("fit model.ppl --seed {seed}"));
        assert_near(&answer["predictions"][0]["mean"], 37.0, 1e-9);
    }
}

/// Counts that are thinned by a known chance are Poisson, so the rate is their mean over that chance.
#[test]
fn a_hidden_count_with_no_bound_is_summed_out_of_a_fit() {
    let answer = fit("(defquery q []
      (let [rate (sample (half-flat))]
        (doseq [y [2 0 3 1 4 2 1 3]] (observe (binomial (sample (poisson rate)) 0.25) y))
        (predict :rate rate)))");
    assert_estimates(&answer, &[(8.0, 2.0)], 0.01);
}
