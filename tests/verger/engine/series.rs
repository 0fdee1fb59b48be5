//! `nuts` and `fit` on linear Gaussian series whose states are summed out, against a dense Gaussian on a grid.

use nalgebra::{DMatrix, DVector};
use verger::{Backend, Method, Options, Shortcut};

use super::{compile, infer, named, on};

const STEPS: usize = 30;
const WATCHED: usize = 11;

fn readings() -> Vec<f64> {
    (0..STEPS).map(|step| (step as f64 / 3.0).sin() * 2.0 + ((step * step) as f64).sin()).collect()
}

/// For a walk from a standard normal start that is read with unit noise: the log likelihood but for a constant, and the
/// first two moments of one state.
fn given(drift: f64) -> [f64; 3] {
    let walk = DMatrix::from_fn(STEPS, STEPS, |a, b| 1.0 + drift * drift * (a.min(b) + 1) as f64);
    let factor = (&walk + DMatrix::identity(STEPS, STEPS)).cholesky().unwrap();
    let (ys, shared) = (DVector::from(readings()), walk.column(WATCHED).into_owned());
    let mean = shared.dot(&factor.solve(&ys));
    let variance = walk[(WATCHED, WATCHED)] - shared.dot(&factor.solve(&shared));
    [-0.5 * (ys.dot(&factor.solve(&ys)) + factor.determinant().ln()), mean, variance + mean * mean]
}

fn grid() -> impl Iterator<Item = (f64, [f64; 3])> + Clone {
    (0..400).map(|cell| (f64::from(cell) + 0.5) / 200.0).map(|drift| (drift, given(drift)))
}

/// That walk, in several styles. Each shows its states.
const STYLES: [&str; 6] = [
    "(reduce (fn [x y] (let [x (sample (normal x drift))] (observe (normal x 1) y) (show x) x)) (sample (normal 0 1)) ys)",
    "(reduce (fn [x y] (let [x (+ x (* drift (sample (normal 0 1))))] (observe (normal (- y x) 1) 0) (show x) x))
             (sample (normal 0 1)) ys)",
    "(let [xs (rest (reductions (fn [x _] (sample (normal x drift))) (sample (normal 0 1)) ys))]
       (run! show xs)
       (dotimes [_ 2] (doseq [[x y] (reverse (map vector xs ys))] (observe (normal x (sqrt 2)) y))))",
    "(let [steps (vec (repeatedly (count ys) #(sample (normal 0 drift))))
           xs (rest (reductions + (sample (normal 0 1)) steps))]
       (doseq [[x y] (map vector xs ys)] (observe (normal x 1) y) (show x)))",
    "(reduce (fn [parts y]
               (let [parts (sample (mvn parts (mul (* drift drift) [[0.5 0.1] [0.1 0.3]])))]
                 (observe (mvn [(esum parts) 0] [[1 0] [0 1]]) [y 0])
                 (show (esum parts))
                 parts))
             (sample (mvn [0 0] [[0.5 0] [0 0.5]])) ys)",
    "(reduce (fn [x y] (let [x (sample (normal x drift))] (observe (log-normal x 1) (exp y)) (show x) x)) (sample (normal 0 1)) ys)",
];

fn program(body: &str) -> String {
    format!(
        "(def ys {:?})
         (defn show [x] (predict :x x) (predict :square (* x x)))
         (defquery walk [drift] {} nil)
         (defquery q [] (let [drift (sample (uniform-continuous 0 2))] (predict :drift drift) {body} nil))",
        readings(),
        STYLES[0]
    )
}

const AROUND_INFER: &str = "(factor (:log-evidence (infer walk [drift])))";

#[test]
fn nuts_sums_a_series_out_however_it_is_written() {
    let grid = Vec::from_iter(grid());
    let total =
        |of: &dyn Fn(f64, [f64; 3]) -> f64| grid.iter().map(|&(drift, at)| at[0].exp() * of(drift, at)).sum::<f64>();
    let truths =
        [total(&|drift, _| drift), total(&|_, at| at[1]), total(&|_, at| at[2])].map(|sum| sum / total(&|_, _| 1.0));
    let names = [":drift".into(), format!(":x[{WATCHED}]"), format!(":square[{WATCHED}]")];
    for body in STYLES.into_iter().chain([AROUND_INFER]) {
        let options = Options { samples: Some(3000), chains: Some(1), ..on(Backend::Nuts) };
        let answer = infer(&compile(&program(body)), &options);
        assert!(answer.shortcuts.contains(&Shortcut::Beliefs), "{body}");
        // A trajectory in one dimension is short.
        assert!((3000..25_000).contains(&answer.effort.gradients.unwrap()), "{body}");
        for (name, truth) in names.iter().zip(truths).take(if body == AROUND_INFER { 1 } else { 3 }) {
            let (mean, error) = (named(&answer, name).mean.unwrap(), named(&answer, name).mcse.unwrap());
            assert!((mean - truth).abs() < 4.0 * error, "{name}: {mean} ± {error} for {truth}\n{body}");
        }
    }
}

#[test]
fn a_fit_has_the_gradient_of_a_series() {
    let best = grid().max_by(|a, b| a.1[0].total_cmp(&b.1[0])).unwrap().0;
    for body in STYLES[..5].iter().copied().chain([AROUND_INFER]) {
        let answer =
            compile(&program(body).replace("(predict :square (* x x))", "")).fit(&on(Backend::Auto), 1, &()).unwrap();
        assert_eq!(answer.estimate.as_ref().unwrap().method, Method::Gradient, "{body}");
        assert!((named(&answer, ":drift").mean.unwrap() - best).abs() < 0.003, "{body}");
    }
}

#[test]
fn a_state_that_is_read_otherwise_is_sampled() {
    for reading in ["(poisson (exp x)) 2", "(normal 0 (exp x)) y", "(normal (* x x) 1) y"] {
        let body = STYLES[0].replace("(normal x 1) y", reading);
        let options = Options { samples: Some(10), chains: Some(1), warmup: Some(10), ..on(Backend::Nuts) };
        assert!(!infer(&compile(&program(&body)), &options).shortcuts.contains(&Shortcut::Beliefs), "{reading}");
    }
}

#[test]
fn a_bad_scale_of_a_series_is_still_a_fault() {
    let body = STYLES[0].replace("(normal x drift)", "(normal x (- 1.2 drift))");
    let fault = compile(&program(&body)).infer(&on(Backend::Nuts), &()).unwrap_err();
    assert!(fault.to_string().contains("`normal` needs"), "{fault}");
}
