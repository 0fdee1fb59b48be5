//! The spellings of programs that were written for Anglican.

use verger::{Answer, Options, Session, Source};

fn answer(program: &str) -> Answer {
    let session = Session::new(Options { seed: 1, threads: Some(1), ..Options::default() });
    let model = session.compile(&Source::new("model.clj", program), None);
    let answer = model.and_then(|model| model.infer(session.options(), &()));
    answer.unwrap_or_else(|fault| panic!("{program}\n{}", fault.render(false)))
}

#[track_caller]
fn assert_mean(summary: &verger::Summary, expected: f64) {
    let (found, error) = (summary.mean.unwrap(), summary.mcse.unwrap_or(0.0));
    assert!((found - expected).abs() < 4.0 * error + 1e-6 && error < 0.05, "{found} ± {error} for {expected}");
}

#[test]
fn a_parameter_is_found_in_any_spelling_of_the_call() {
    for call in [
        "(def draws (take 100 (infer :importance q [1 2])))",
        "(anglican.inference/infer :smc q [1 2] :number-of-particles 10)",
        "(def family (conditional q)) (def member (family 1 2))",
        "(def family (conditional q :smc :number-of-particles 10)) (repeatedly 9 #(sample* (family 1 2)))",
        "(let [family (conditional q), b 2] (family 1 b))",
        "(apply (conditional q) [1 2])",
        "(apply (conditional q) 1 [2])",
        "(apply doquery :smc q [1 2] [:number-of-particles 10])",
        "(def run (partial doquery :smc q)) (run [1 2])",
        "(def model q) (doquery :smc model [1 2])",
        "(->> [1 2] (doquery :smc q) (take 10))",
        "(-> (doquery :smc q [1 2]) first :result)",
        "(def family (conditional q)) (family 1 2) (fn [family] (family 3 4))",
    ] {
        let answer = answer(&format!("(ns calls) (defquery q [a b] (+ (* 10 a) b)) {call}"));
        assert_eq!(answer.predictions[0].mean, Some(12.0), "{call}");
    }
}

#[test]
fn models_whose_arguments_are_in_such_calls() {
    let arrivals = "(ns arrivals (:require [anglican.inference :refer [infer]]))
                    (defquery rate [counts]
                      (let [r (sample (gamma 1 1))] (doseq [c counts] (observe (poisson r) c)) r))
                    (def draws (take 100 (infer :importance rate [[2 3 1]])))";
    assert_mean(&answer(arrivals).predictions[0], 7.0 / 4.0);
    let tries = "(defquery tries [p] (loop [n 0] (if (sample (flip p)) n (recur (inc n)))))
                 (def family (conditional tries))
                 (def member (family 0.25))";
    assert_mean(&answer(tries).predictions[0], 3.0);
}
