//! Filters whose states are held from row to row, and the errors of those that are not exact.

use verger::{Backend, Filter, OnImpossible, Options, Prediction, SavedFilter, Shortcut, Source};

use super::{REGIMES, Row, assert_near, filter, readings, smoothed};

/// A walk on a ring of so many places, from the middle, seen by its cosine. A reading of 10 or more is impossible.
const RING: &str = "(defquery ring [rows]
  (reduce (fn [[tens units] row]
            (let [place (mod (+ (* 10 tens) units (sample (categorical {-3 1, -1 2, 0 4, 1 2, 7 1}))) PLACES)]
              (observe (normal (* 2 (cos (* 0.21 place))) 1) (:y row))
              (observe (flip 1.0) (< (:y row) 10))
              (predict :place place)
              [(quot place 10) (mod place 10)]))
          [(quot PLACES 20) 0]
          rows))";

fn ring(places: usize) -> String {
    RING.replace("PLACES", &places.to_string())
}

/// By the forward algorithm: the mean place after each reading, and the log evidence of them all.
fn forward(places: usize, readings: &[f64]) -> (Vec<f64>, f64) {
    let (mut belief, mut means, mut log_evidence) = (vec![0.0; places], Vec::new(), 0.0);
    belief[places / 2] = 1.0;
    for &y in readings {
        let moved = |place: usize| {
            let from = |by: isize| belief[(place as isize - by).rem_euclid(places as isize) as usize];
            let chance = 0.1 * from(-3) + 0.2 * from(-1) + 0.4 * from(0) + 0.2 * from(1) + 0.1 * from(7);
            let surprise = y - 2.0 * (0.21 * place as f64).cos();
            if y < 10.0 { chance * (-0.5 * surprise * surprise).exp() / std::f64::consts::TAU.sqrt() } else { chance }
        };
        belief = (0..places).map(moved).collect();
        let total: f64 = belief.iter().sum();
        belief.iter_mut().for_each(|weight| *weight /= total);
        log_evidence += total.ln();
        means.push(belief.iter().zip(0..).map(|(weight, place)| weight * f64::from(place)).sum());
    }
    (means, log_evidence)
}

fn restarted(old: &mut Filter, program: &str, options: &Options) -> Filter {
    let saved = SavedFilter::parse(&Source::new("saved", old.save().unwrap().text())).unwrap();
    let mut new = filter(program, options);
    new.restore(&saved).unwrap();
    new
}

#[test]
fn states_stay_on_unions_through_impossible_rows_and_restarts() {
    let mut readings = readings(150);
    (readings[20], readings[70], readings[71], readings[127]) = (50.0, 50.0, 50.0, 50.0);
    let (means, log_evidence) = forward(40, &readings);
    let options =
        Options { on_impossible: OnImpossible::Skip, forces_unions: true, nursery: Some(1), ..Options::default() };
    let (mut unbroken, mut broken) = (filter(&ring(40), &options), filter(&ring(40), &options));
    for (at, &y) in readings.iter().enumerate() {
        if at % 37 == 36 {
            broken = restarted(&mut broken, &ring(40), &options);
        }
        let [wanted, got] = [&mut unbroken, &mut broken].map(|filter| filter.step(&Row { y }).unwrap());
        assert_eq!((wanted.len(), wanted[0].index), (1, at));
        assert_near(wanted[0].mean, means[at], 1e-9);
        assert_eq!(got[0].mean, wanted[0].mean, "{at}");
    }
    let answer = unbroken.finish().unwrap();
    assert!(answer.exact && answer.shortcuts.contains(&Shortcut::Unions));
    assert_near(answer.log_evidence, log_evidence, 1e-9);
}

#[test]
fn a_few_states_are_saved_with_no_rows() {
    let mut readings = readings(200);
    readings[99] = 50.0;
    let mut filter = filter(REGIMES, &Options { on_impossible: OnImpossible::Skip, ..Options::default() });
    for (at, &y) in readings.iter().enumerate() {
        assert_near(filter.step(&Row { y }).unwrap()[0].mean, smoothed(&readings[..=at]).0[at], 1e-12);
        if at % 45 == 44 {
            let saved: serde_json::Value = serde_json::from_str(filter.save().unwrap().text()).unwrap();
            assert_eq!(saved["states_after_rows"], at + 1);
        }
    }
}

/// Fails unless nine in ten of `scores` lie within two errors, and they spread by at least the `least`.
fn assert_calibrated(name: &str, scores: &[f64], least: f64) {
    let within = scores.iter().filter(|score| score.abs() <= 2.0).count() as f64 / scores.len() as f64;
    let spread = (scores.iter().map(|score| score * score).sum::<f64>() / scores.len() as f64).sqrt();
    assert!(within >= 0.88 && spread > least, "{name}: {within} within two errors, spread {spread}");
}

fn score(prediction: &Prediction, truth: f64) -> f64 {
    (prediction.mean.unwrap() - truth) / prediction.mcse.unwrap()
}

#[test]
fn pruned_states_and_discrete_particles_have_true_errors_on_a_stream() {
    let readings = readings(40);
    let (means, log_evidence) = forward(600, &readings);
    for (backend, size) in [(Backend::Marginal, 64), (Backend::Smc, 400)] {
        let (mut of_means, mut of_evidence) = (Vec::new(), Vec::new());
        for seed in 0..20 {
            let mut filter =
                filter(&ring(600), &Options { backend, seed, particles: Some(size), ..Options::default() });
            let last = readings.iter().map(|&y| filter.step(&Row { y }).unwrap().remove(0)).skip(20);
            of_means.extend(last.map(|prediction| score(&prediction, means[prediction.index])));
            let answer = filter.finish().unwrap();
            of_evidence.push((answer.log_evidence.unwrap() - log_evidence) / answer.log_evidence_mcse.unwrap());
        }
        // Pruning keeps the heaviest states as they are, so its errors are overstated.
        let least = if backend == Backend::Smc { 0.3 } else { 0.05 };
        assert_calibrated(&format!("{backend}, the means"), &of_means, least);
        assert_calibrated(&format!("{backend}, the evidence"), &of_evidence, least);
    }
}

#[test]
fn a_parameter_that_is_drawn_once_has_a_true_error_on_a_stream() {
    let program = "(defquery level [rows]
      (let [level (sample (normal 0 1000))]
        (doseq [row rows] (observe (normal level 1) (:y row)) (predict :cube (* level level level)))))";
    let readings = readings(60);
    let precision = 1e-6 + readings.len() as f64;
    let mean = readings.iter().sum::<f64>() / precision;
    let of_seed = |seed| {
        let mut filter = filter(program, &Options { seed, particles: Some(800), ..Options::default() });
        let last = readings.iter().map(|&y| filter.step(&Row { y }).unwrap().remove(0)).last().unwrap();
        score(&last, mean.powi(3) + 3.0 * mean / precision)
    };
    assert_calibrated("the cube", &Vec::from_iter((0..20).map(of_seed)), 0.3);
}
