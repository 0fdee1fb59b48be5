//! Singular matrices: as covariances, and where they have no inverse.

use std::f64::consts::TAU;

use crate::command_line::{Folder, assert_near};
use crate::distributions::{assert_near as assert_value, evaluated};

#[test]
fn noise_of_rank_one_gives_the_kalman_filters_answer() {
    let cart = "(defquery cart []
                  (let [end (reduce (fn [s y] (let [s (sample (mvn (mmul [[1 1] [0 1]] s) [[0.25 0.5] [0.5 1]]))]
                                                (observe (normal (first s) 1) y) s))
                                    [0 0] [0.15 -3.99 -4.74 -7.71 -7.05 -6.81 -8.72 -11.52 -12.55 -13.03])]
                    (predict :place (first end))))";
    let answer = Folder::with(cart).json("run model.ppl --threads 1 --seed 1");
    assert_near(&answer["predictions"][0]["mean"], -13.3738, 0.05);
    assert_near(&answer["predictions"][0]["sd"], 0.8660, 0.05);
}

#[test]
fn every_backend_stays_on_the_support() {
    // The point is [z, 2z + 1], so a reading of 3 with unit noise leaves z a mean of 4/5.
    let line = "(defquery line [] (let [[x y] (sample (mvn [0 1] [[1 2] [2 4]]))] (observe (normal y 1) 3) x))";
    for backend in ["rejection", "importance", "smc", "mh", "pimh", "pgibbs"] {
        let size = if backend.starts_with('p') { "--samples 1000 --particles 20" } else { "--samples 8000" };
        let answer = Folder::with(line).json(&format!("run model.ppl --seed 1 --backend {backend} {size}"));
        assert_near(&answer["predictions"][0]["mean"], 0.8, 0.06);
    }
}

#[test]
fn the_density_is_by_length_within_the_support() {
    // Along the line through [3 4] the variance is 25, and [6 8] is 10 from the centre.
    assert_value("(observe* (mvn [0 0] [[9 12] [12 16]]) [6 8])", -2.0 - 0.5 * (TAU * 25.0).ln(), 1e-12);
    assert_value("(observe* (mvn [0 0] [[0.1 0.3] [0.3 0.9]]) [0 0])", -0.5 * TAU.ln(), 1e-12);
    let scores = "[(observe* (mvn [0 0] [[9 12] [12 16]]) [6 8.01]) (observe* (mvn [1 2] [[0 0] [0 0]]) [1 2])
                   (sample* (mvn [1 2] [[0 0] [0 0]])) (mvn [0 0] [[0 0] [0 1]])]";
    assert_eq!(evaluated(scores), "[##-Inf 0.0 [1.0 2.0] (mvn [0 0] [[0 0] [0 1]])]");
}

/// A random square matrix of some rank, in which the rows have very different sizes.
const OF_RANK: &str =
    "(defn random [rows columns] (repeatedly rows (fn [] (repeatedly columns #(sample* (normal 0 1))))))
                       (defn scaled [m] (mapv #(mul % (pow 10 (- (rand 12) 6))) m))";

#[test]
fn a_draw_has_a_density_and_the_covariance_asked_for() {
    let scored = "(every? finite? (for [size (range 2 8), rank (range 1 size), _ (range 20)]
                                    (let [g (scaled (random size rank))
                                          d (mvn (first (mul 1e6 (random 1 size))) (mmul g (transpose g)))]
                                      (observe* d (sample* d)))))";
    assert_eq!(evaluated(&format!("{OF_RANK} {scored}")), "true");
    let error = "(let [c [[1 1 2] [1 2 3] [2 3 5]], d (mvn [0 0 0] c)]
                   (norm (sub c (covariance (repeatedly 20000 #(sample* d))))))";
    assert_value(error, 0.0, 0.25);
}

#[test]
fn a_singular_matrix_has_no_inverse_whatever_rounding_leaves() {
    let plain = "[[1 2 3] [4 5 6] [7 8 9]]";
    assert_eq!(evaluated(&format!("[(inverse {plain}) (solve {plain} [1 0 0])]")), "[nil nil]");
    let inverses = "(for [size (range 2 9), _ (range 100), :let [rank (- size SHORT)]]
                      (inverse (scaled (mmul (random size rank) (random rank size)))))";
    assert_eq!(evaluated(&format!("{OF_RANK} (count (remove nil? {}))", inverses.replace("SHORT", "1"))), "0");
    assert_eq!(evaluated(&format!("{OF_RANK} (count (filter nil? {}))", inverses.replace("SHORT", "0"))), "0");
}

#[test]
fn a_matrix_that_is_only_badly_scaled_or_ill_conditioned_has_one() {
    assert_eq!(evaluated("(inverse [[1e-200 0] [0 1e100]])"), "[[1.0E200 0.0] [0.0 1.0E-100]]");
    // The first entry of the inverse of Hilbert's matrix is the square of its size.
    assert_value("(ffirst (inverse (for [i (range 10)] (for [j (range 10)] (/ 1.0 (+ i j 1))))))", 100.0, 0.05);
}
