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

#[test]
fn matrices_are_made_as_core_matrix_makes_them() {
    let shapes = "(ns shapes (:require [clojure.core.matrix :as m]))";
    let near = "(defquery near [] (predict :x (first (sample (mvn [0 0] (m/identity-matrix 2 2))))))";
    let x = &answer(&format!("{shapes} {near}")).predictions[0];
    assert_mean(x, 0.0);
    assert!((x.sd.unwrap() - 1.0).abs() < 0.05);
    let near = "(def point (m/array [1.0 2.0]))
                (defquery near [] (predict :d (m/esum (m/add point (sample (mvn [0 0] (m/identity-matrix 2)))))))";
    assert_mean(&answer(&format!("{shapes} {near}")).predictions[0], 3.0);
    let operators = "(require '[clojure.core.matrix.operators :as op :refer [*]])";
    for (expression, printed) in [
        ("(m/identity-matrix :vectorz 1)", "[[1.0]]"),
        ("(m/matrix :vectorz [[1 2]])", "[[1.0 2.0]]"),
        ("(m/scale (m/new-matrix 1 2) 3)", "[[0.0 0.0]]"),
        ("[(* 2 3) (* 2 [1 2]) (op// [2 4] 2)]", "[6 [2.0 4.0] [1.0 2.0]]"),
    ] {
        let value =
            Session::new(Options::default()).eval(&Source::new("m", format!("{shapes} {operators} {expression}")));
        assert_eq!(value.unwrap().to_string(), printed);
    }
}

#[test]
fn a_returned_distribution_is_summarised_by_its_parameters() {
    let own = "(defdist around [mean] (sample* [this] mean))";
    for returned in ["(normal slope 1)", "(around slope)"] {
        let answer = answer(&format!(
            "{own} (defquery line [] (let [slope (sample (normal 0 2))] (observe (normal (* 3 slope) 0.5) 4) {returned}))"
        ));
        let result = &answer.predictions[0];
        let mean = result.elements.iter().find(|element| element.key.to_string() == ":mean").unwrap();
        assert_mean(mean, 48.0 / 36.25);
        assert!(result.distribution.is_none() && (mean.sd.unwrap() - 36.25f64.powf(-0.5)).abs() < 0.02);
    }
    let answer = answer("(defquery q [] (flip (if (sample (flip 0.25)) 0.9 0.1)))");
    assert_eq!(answer.predictions[0].distribution.as_ref().unwrap().values().len(), 2);
    assert_mean(&answer.predictions[0].elements[0], 0.3);
}

#[test]
fn no_two_inner_queries_give_one_symbol() {
    let fresh = "(defquery fresh [k] (gensym))
                 (defquery nested [k] (sample ((conditional fresh) k)))
                 (defquery sampled [k] (sample (normal 0 1)) (gensym))
                 (defquery closed [k] (let [id (gensym)] (fn [] id)))
                 (defn of [query k] (sample ((conditional query :importance :samples 5) k)))
                 (defn inferred [query] (sample (first (:result (:predictions (infer query [1] {:samples 5}))))))
                 (def early (sample* ((conditional fresh) 1)))";
    for symbols in [
        "[(of fresh 1) (of fresh 2) (of fresh 1) (gensym) early]",
        "[(of nested 1) (of nested 2) (of nested 1) (of fresh 1)]",
        "[(of sampled 1) (of sampled 1) ((of closed 1)) ((of closed 1))]",
        "[(inferred fresh) (inferred fresh)]",
        "(map :result (concat (take 40 (doquery :importance fresh [1])) (take 3 (doquery :importance nested [1]))))",
    ] {
        let program = format!("{fresh} (defquery q [] (let [all {symbols}] (= (count all) (count (set all)))))");
        let session = Session::new(Options { samples: Some(4), particles: Some(4), ..Options::default() });
        let model = session.compile(&Source::new("m", program), None).unwrap();
        assert_eq!(model.infer(session.options(), &()).unwrap().predictions[0].mean, Some(1.0), "{symbols}");
    }
}
