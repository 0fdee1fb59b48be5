//! Distributions and processes, as programs use them.

use crate::command_line::{self, Folder};
use crate::support::verger;

pub fn evaluated(expression: &str) -> String {
    let outcome = verger(&["eval", "--seed", "1", expression]);
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    outcome.stdout.trim_end().into()
}

#[track_caller]
pub fn assert_near(expression: &str, wanted: f64, tolerance: f64) {
    let got: f64 = evaluated(expression).parse().unwrap();
    assert!((got - wanted).abs() < tolerance, "{expression}: {got} for {wanted}");
}

#[test]
fn a_gaussian_process_interpolates_points_that_are_close_together() {
    let fitted = "(reduce absorb (GP (constantly 0) (fn [a b] (exp (* -0.5 (- a b) (- a b)))))
                          (for [x (range 0 5 0.05)] [x (sin x)]))";
    assert_near(&format!("(mean ((produce {fitted}) 2.512))"), 2.512_f64.sin(), 1e-6);
}

#[test]
fn a_dirichlet_process_on_a_finite_base_is_enumerated() {
    let next = "(produce (reduce absorb (DP 2 (uniform-discrete 0 4)) [1 1 3]))";
    assert_eq!(evaluated(&format!("(probabilities {next})")), "{0 0.1, 1 0.5, 2 0.1, 3 0.3}");
}

#[test]
fn the_evidence_under_a_process_does_not_depend_on_the_order() {
    let evidence = |points: &str| {
        format!(
            "(second (reduce (fn [[p total] x] [(absorb p x) (+ total (observe* (produce p) x))])
                             [(mvn-niw [0 1] 2 4 [[2 0.5] [0.5 1]]) 0] {points}))"
        )
    };
    let wanted = evaluated(&evidence("[[1 2] [-3 0] [0.5 4]]")).parse().unwrap();
    assert_near(&evidence("[[0.5 4] [1 2] [-3 0]]"), wanted, 1e-12);
}

#[test]
fn a_lazy_sequence_is_matched_by_its_items() {
    let scores =
        "[(observe* (dirac [(lazy-seq [1 2])]) [[1 2]]) (observe* (categorical {[[1 2]] 1}) [(lazy-seq [1 2])])]";
    assert_eq!(evaluated(scores), "[0.0 0.0]");
}

#[test]
fn a_distribution_prints_as_its_constructor() {
    let written =
        "[(normal 0.0 1.0) (categorical {:a 1}) (discrete [1 2]) (mvn [0] [[1]]) (categorical-crp {0 1} 2.0)]";
    assert_eq!(evaluated(written), written);
}

#[test]
fn link_functions_keep_their_digits() {
    for (expression, wanted) in [
        ("(log (inv-logit -700))", -700.0),
        ("(inv-logit (log 3))", 0.75),
        ("(logit 0.2)", -(4.0_f64.ln())),
        ("(* 1e20 (log1p-exp (log 1e-20)))", 1.0),
        ("(log1p-exp (log 4))", 5.0_f64.ln()),
        ("(second (softmax [900 (+ 900 (log 3))]))", 0.75),
        ("(variance (mixture [3 1] [(normal 0 1) (normal 8 2)]))", 13.75),
    ] {
        assert_near(expression, wanted, 1e-12);
    }
}

#[test]
fn flat_priors_give_the_normalised_likelihood() {
    // The posteriors are (normal 3 1) and (gamma 3 2).
    let folder = Folder::with(
        "(defquery q []
           (let [m (sample (flat)) rate (sample (half-flat))]
             (observe (normal m 1) 3)
             (observe (poisson (* 2 rate)) 2)
             (predict :m m)
             (predict :rate rate)))",
    );
    for backend in ["auto", "importance", "mh"] {
        let answer = folder.json(&format!("run model.ppl --seed 1 --samples 40000 -b {backend}"));
        command_line::assert_near(&answer["predictions"][0]["mean"], 3.0, 0.08);
        command_line::assert_near(&answer["predictions"][1]["mean"], 1.5, 0.08);
    }
}

#[test]
fn a_toss_of_the_other_kind_of_coin_is_a_fault_at_once() {
    for (observation, mention) in [("(flip p) 1", "needs true or false"), ("(bernoulli p) true", "needs 1 or 0")] {
        let folder = Folder::with(&format!("(defquery q [] (let [p (sample (beta 1 1))] (observe {observation}) p))"));
        for backend in ["auto", "rejection", "importance", "smc", "mh", "pgibbs"] {
            let outcome = folder.run(&format!("run model.ppl -b {backend}"));
            assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{backend}: {outcome:?}");
        }
    }
}
