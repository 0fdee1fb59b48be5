//! Distributions and processes, as programs use them.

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
