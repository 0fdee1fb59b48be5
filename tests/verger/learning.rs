//! The default penalty, and what a fit says of weights that the data leave open.

use serde_json::Value;

use crate::command_line::{Folder, assert_near};
use crate::distributions::{assert_near as assert_value, evaluated};
use crate::support::verger;

fn number(figure: &Value) -> f64 {
    figure.as_f64().unwrap_or_else(|| panic!("{figure} is no number"))
}

/// One choice among routes with these risks, of which the first is taken `safe` times and the second `bold` times.
fn routes(risks: &str, safe: usize, bold: usize) -> String {
    format!(
        "(defn agent [] (feature :risk (nth {risks} (decide :route (range (count {risks}))))))
         (def demonstrations (concat (repeat {safe} [[:route 0]]) (repeat {bold} [[:route 1]])))"
    )
}

#[test]
fn the_default_leaves_a_determined_weight_alone_whatever_its_units_or_origin() {
    for (risks, gap) in [
        ("[0.01 0.02]", 0.01),
        ("[1e-9 2e-9]", 1e-9),
        ("[1e9 2e9]", 1e9),
        ("[1000.01 1000.02]", 0.01),
        ("[1 2 1e6]", 1.0),
    ] {
        let script = routes(risks, 90, 10);
        let (weight, error) = (-(9_f64.ln()) / gap, (1.0 / 90.0 + 1.0 / 10.0_f64).sqrt() / gap);
        for objective in ["likelihood", "feature-matching"] {
            let fit = Folder::with(&script).json(&format!("learn model.ppl --objective {objective}"));
            assert!(fit["converged"] == true && fit["warnings"] == Value::Array(vec![]), "{risks}: {fit}");
            assert_near(&fit["weights"][":risk"], weight, error / 100.0);
            assert_near(&fit["standard_errors"][":risk"], error, error / 50.0);
        }
        assert_value(&format!("{script} (:risk (learn-weights agent demonstrations))"), weight, error / 100.0);
    }
}

#[test]
fn a_rare_reward_far_ahead_is_learnt_at_its_size() {
    // A slippery lake with two holes, and a reward in the far corner alone.
    let lake = "(def moves [[-1 0] [0 1] [1 0] [0 -1]])
                (defn agent []
                  (loop [cell [0 0]]
                    (let [way (mod (+ (decide cell (range 4)) (sample (uniform-discrete -1 2))) 4)
                          next (mapv #(max 0 (min 4 (+ %1 %2))) cell (moves way))]
                      (cond (= next [4 4]) (feature :reward 1)
                            (not (#{[1 2] [3 1]} next)) (recur next)))))
                (def demonstrations
                  (let [walks (episodes (soft-policy agent {:reward 60} {:discount 0.95}))]
                    (vec (repeatedly 60 #(sample* walks)))))";
    let folder = Folder::with(lake);
    let [fit, unpenalised] =
        ["", " --l2 0"].map(|flag| folder.json(&format!("learn model.ppl --discount 0.95 --seed 1{flag}")));
    let error = number(&unpenalised["standard_errors"][":reward"]);
    assert!(error < 6.0 && fit["warnings"] == Value::Array(vec![]), "{fit}");
    assert_near(&fit["weights"][":reward"], 60.0, 3.0 * error);
    assert_near(&fit["weights"][":reward"], number(&unpenalised["weights"][":reward"]), error / 100.0);
}

#[test]
fn an_unbounded_weight_stays_finite_and_is_named_and_the_others_are_unmoved() {
    let script = |unit: f64| {
        format!(
            "(defn agent []
               (let [route (decide :fork [:short :long :cliff])]
                 (feature :time (if (= route :long) 2 1))
                 (feature :danger (if (= route :cliff) {unit:e} 0))
                 (feature :toll 1)))
             (def demonstrations (concat (repeat 30 [[:fork :short]]) (repeat 10 [[:fork :long]])))"
        )
    };
    let utilities = [1.0, 1e-6, 1e6].map(|unit| {
        let fit = Folder::with(&script(unit)).json("learn model.ppl");
        assert_near(&fit["weights"][":time"], -(3_f64.ln()), 1e-3);
        assert_near(&fit["standard_errors"][":time"], (1.0 / 30.0 + 1.0 / 10.0_f64).sqrt(), 1e-3);
        let mut named: Vec<_> = fit["undetermined"].as_array().unwrap().iter().map(|name| name.as_str()).collect();
        named.sort_unstable();
        assert_eq!(named, [Some(":danger"), Some(":toll")]);
        assert!(fit["converged"] == true && fit["standard_errors"][":danger"].is_null(), "{fit}");
        assert!(fit["warnings"][0].as_str().unwrap().contains("no bound on :danger,"), "{fit}");
        number(&fit["weights"][":danger"]) * unit
    });
    assert!(utilities.iter().all(|utility| (-30.0..-5.0).contains(utility) && (utility - utilities[0]).abs() < 1e-3));
    let outcome = verger(&["eval", &format!("{} (learn-weights agent demonstrations)", script(1.0))]);
    assert!(outcome.stderr.contains("no bound on :danger") && outcome.stderr.contains("about :toll"), "{outcome:?}");
}

#[test]
fn features_that_no_policy_can_match_leave_finite_weights() {
    let lucky = "(defn agent []
                   (when (= :bet (decide :table [:bet :leave]))
                     (let [won (sample (flip 0.1))] (decide won [:go]) (feature :prize (if won 1 0)))))
                 (def demonstrations (repeat 3 [[:table :bet] [true :go]]))";
    let fit = Folder::with(lucky).json("learn model.ppl --objective feature-matching");
    assert!(number(&fit["weights"][":prize"]) > 0.0 && fit["undetermined"][0] == ":prize", "{fit}");
    assert!(fit["warnings"][0].as_str().unwrap().contains("no policy can expect"), "{fit}");
}

#[test]
fn a_linear_agents_weights_follow_the_units_of_its_state() {
    for unit in [1.0_f64, 1e-3, 1e3] {
        let cart = format!(
            "(def u {unit:e})
             (def agent (linear-agent {{:A [[1 0.5] [0 0.9]], :B [[(* u 0.1)] [(* u 0.5)]], :mean [u 0],
                                       :noise (mul [[0 0] [0 0.05]] u u), :cov (mul [[0.3 0] [0 0.1]] u u)}}))
             (def truth {{:Q (div [[-100 20] [20 -50]] u u), :R [[-40]]}})
             (def demonstrations
               (let [runs (episodes (soft-policy agent truth {{:horizon 8}}))] (vec (repeatedly 50 #(sample* runs)))))"
        );
        let fit = Folder::with(&cart).json("learn model.ppl --horizon 8 --seed 1");
        assert!(fit["converged"] == true && fit["warnings"] == Value::Array(vec![]), "{fit}");
        for (pointer, truth) in [("/:Q/0/0", -100.0 / unit / unit), ("/:Q/0/1", 20.0 / unit / unit), ("/:R/0/0", -40.0)]
        {
            let error = number(fit["standard_errors"].pointer(pointer).unwrap());
            assert!(error < f64::abs(truth) / 2.0, "{fit}");
            assert_near(fit["weights"].pointer(pointer).unwrap(), truth, 3.0 * error);
        }
    }
}

#[test]
fn a_linear_agent_with_one_step_learns_the_variance_of_its_actions() {
    // An action's variance is -1 / 2R, and the state's weight changes no choice.
    for unit in [1e-4, 1.0, 1e4] {
        let script = format!(
            "(def agent (linear-agent {{:A [[1]], :B [[1]], :noise [[0]], :mean [1]}}))
             (def demonstrations (for [a [-3 -1 1 3]] [[[1] [(* a {unit:e})]]]))"
        );
        let fit = Folder::with(&script).json("learn model.ppl --horizon 1");
        assert_near(&fit["weights"][":R"][0][0], -0.1 / unit / unit, 1e-4 / unit / unit);
        assert_eq!(fit["undetermined"], serde_json::json!([":Q[0][0]"]));
    }
}

#[test]
fn a_fit_that_ends_at_the_edge_of_divergence_says_so_and_has_a_policy() {
    let line = "(defn agent []
                  (loop [x 0]
                    (when (< x 5) (let [move (decide x [-1 1])] (feature :step 1) (recur (max 0 (+ x move)))))))";
    let grid = include_str!("../../programs/gridworld.ppl");
    for (script, row, flags) in [
        (line, "0,-1", " --init {:step,-2}"),
        (line, "0,-1", " --l2 0.1"),
        (line, "0,-1", ""),
        (grid, "[7 0],:north", ""),
    ] {
        let folder = Folder::with(script);
        folder.write("walk.csv", &format!("episode,seen,action\n1,{row}\n"));
        let fit = folder.json(&format!("learn model.ppl --episodes walk.csv{flags}"));
        assert!(fit["converged"] == false && fit["warnings"][0].as_str().unwrap().contains("edge"), "{fit}");
        if script == line {
            // Walks that never end multiply by 2 cos(π / 11) in each step, and the cost must outweigh that.
            assert_near(&fit["weights"][":step"], -(2.0 * (std::f64::consts::PI / 11.0).cos()).ln(), 1e-3);
        }
        folder.write("fit.json", &fit.to_string());
        folder.output("policy model.ppl --weights fit.json");
    }
}

#[test]
fn a_warning_about_many_weights_is_short() {
    let ring = "(defn agent []
                  (loop [cell (sample (uniform-discrete 0 31))]
                    (let [move (decide cell [-1 1])] (feature cell 1) (recur (mod (+ cell move) 31)))))
                (def demonstrations (for [cell (range 31), move [-1 0 1]] [[cell (if (zero? move) 1 move)]
                                                                           [(mod (+ cell (if (zero? move) 1 move)) 31) 1]]))";
    let fit = Folder::with(ring).json("learn model.ppl --discount 0.9");
    let warnings = fit["warnings"].to_string();
    assert!(warnings.contains("adding one number to the 31 weights") && warnings.len() < 150, "{warnings}");
    assert_eq!(fit["undetermined"].as_array().unwrap().len(), 31);
}

#[test]
fn a_later_state_of_an_mdp_can_be_looked_up() {
    let walker =
        "(defn walker [] (loop [x 0] (when (< x 3) (let [m (decide x [0 1])] (feature :step 1) (recur (+ x m))))))";
    // Staying leads back to the same value, less the cost of a step.
    assert_value(&format!("{walker} (observe* (action-dist (soft-policy walker {{:step -2}}) 2) 0)"), -2.0, 1e-9);
    let forgetful = "(defn walker [] (let [first (decide 0 [1 5])] (feature :step (* first (decide 2 [0 1])))))";
    for (agent, policy, seen, mention) in [
        (walker, "(soft-policy walker {:step -2} {:horizon 5})", 2, "the time left"),
        (forgetful, "(soft-policy walker {:step -2})", 2, "what came before"),
        (walker, "(soft-policy walker {:step -2})", 7, "it can see 0"),
        (walker, "(advance (soft-policy walker {:step -2}) 0 1)", 2, "it can see 1"),
    ] {
        let outcome = verger(&["eval", &format!("{agent} (action-dist {policy} {seen})")]);
        assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{outcome:?}");
    }
}

#[test]
fn a_weight_for_no_feature_gets_a_warning() {
    let agent = "(defn agent [] (feature :fare (decide :start [0 1])))";
    let policy = Folder::with(agent).json("policy model.ppl --weights {:fare,-1,:tiem,3}");
    assert!(policy["warnings"][0].as_str().unwrap().contains(":tiem, but the agent counts no such feature"));
    assert_eq!(
        evaluated(&format!("{agent} (:tiem (expected-features (soft-policy agent {{:fare -1 :tiem 3}})))")),
        "0.0"
    );
}
