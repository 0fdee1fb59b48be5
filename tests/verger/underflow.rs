//! An outcome that is too improbable for a double survives an inner query, and whatever is made of its answer.

use crate::command_line::{Folder, assert_near};
use crate::distributions::{assert_near as assert_value, evaluated};

/// After n false readings, the odds of `h` are 9 to the power of -n.
const WEIGH: &str = "(defn weigh [h ys] (doseq [y ys] (observe (flip (if h 0.9 0.1)) y)))
                     (defquery first-batch [] (let [h (sample (flip 0.5))] (weigh h (repeat 400 false)) h))";

#[test]
fn later_evidence_revives_an_outcome_of_an_inner_posterior() {
    let earlier = "(defquery noted []
                     (let [h (sample (flip 0.5))]
                       (predict :h h) (predict :h (not h)) (weigh h (repeat 400 false)) (predict :h h)))
                   (defquery counted [] (let [h (sample (flip 0.5))] (weigh h (repeat 400 false)) (if h 1 (sample (uniform-choice [0 2])))))
                   (defn at [options index] (get-in (infer noted [] options) [:predictions :h index]))";
    for draw in [
        "(sample ((conditional first-batch)))",
        "(sample (first (:result (:predictions (infer first-batch [])))))",
        "(sample (at {} 0))",
        "(not (sample (at {} 1)))",
        "(sample (at {} 2))",
        "(sample (at {:filtering true} 2))",
        "(= 1 (sample (truncated ((conditional counted)) 0 2)))",
    ] {
        let outer = format!("(defquery second-batch [] (let [h {draw}] (weigh h (repeat 401 true)) h))");
        let answer = Folder::with(&format!("{WEIGH} {earlier} {outer}")).json("run model.ppl");
        assert_eq!(answer["exact"], true, "{draw}");
        assert_near(&answer["predictions"][0]["mean"], 0.9, 1e-9);
    }
}

#[test]
fn importance_sampling_keeps_the_log_weights_of_an_inner_query() {
    for samples in [200, 20_000] {
        let answer = format!("(infer first-batch [] {{:backend :importance, :samples {samples}}})");
        let score = format!("{WEIGH} (observe* (first (:result (:predictions {answer}))) true)");
        assert_value(&score, -400.0 * 9_f64.ln(), 4.0 * 2.0 / f64::from(samples).sqrt());
    }
}

#[test]
fn every_step_of_a_hidden_chain_keeps_its_improbable_states() {
    // States 0 and 1 mix, as do 2 and 3, and neither pair leads to the other. Only the last reading tells them apart.
    let chain = "(def moves (mapv discrete [[1 1 0 0] [1 3 0 0] [0 0 1 1] [0 0 1 1]]))
                 (defquery chain []
                   (loop [step 0, state (sample (discrete [1 1 1 1]))]
                     (predict :state state)
                     (observe (flip 0.5) true)
                     (if (< step 40)
                       (recur (inc step) (sample (moves state)))
                       (factor (if (< state 2) 0 -2000)))))";
    for index in [0, 1, 20, 39, 40] {
        let score = format!("{chain} (observe* (get-in (infer chain []) [:predictions :state {index}]) 3)");
        assert_value(&score, -2000.0 - 2_f64.ln(), 1e-9);
    }
}

#[test]
fn a_prediction_that_is_all_but_never_reached_has_its_distribution() {
    let rare = "(defquery rare [] (when (sample (flip 0.5)) (factor -2000) (predict :x (sample (flip 0.25)))))";
    assert_value(&format!("{rare} (mean (get-in (infer rare []) [:predictions :x 0]))"), 0.25, 1e-9);
}

#[test]
fn an_action_that_is_all_but_never_taken_has_its_log_probability() {
    let policy = "(soft-policy (fn [] (feature :price (decide :shelf [0 1]))) {:price -1000})";
    assert_value(&format!("(observe* (action-dist {policy} :shelf) 1)"), -1000.0, 1e-9);
}

#[test]
fn a_truncated_choice_keeps_what_was_improbable_before_the_cut() {
    let cut = "(truncated (log-categorical {0 0, 1 -5000, 2 -5000}) 1 nil)";
    assert_eq!(evaluated(&format!("(probabilities {cut})")), "{1 0.5, 2 0.5}");
}
