use std::f64::consts::LN_2;

use super::*;
use crate::answer::{Tally, Values};
use crate::datum::Datum;

/// The divergence of a fair coin from one that lands heads nine times in ten.
const HALF_TO_NINE_TENTHS: f64 = 0.101749225079197;

fn prediction(index: usize, mass: f64, values: Vec<(Datum, f64)>, ess: Option<f64>) -> Prediction {
    let values = Values::Weighted { values, ess };
    Prediction::summarise(Tally { label: Datum::keyword("x"), index, mass: Some(mass), values }, ess.is_none())
}

fn integers(index: usize, weights: &[f64], ess: Option<f64>) -> Prediction {
    let values = (0..).map(Datum::Int).zip(weights.iter().copied());
    prediction(index, 1.0, values.filter(|row| row.1 > 0.0).collect(), ess)
}

fn jsd(truth: &Prediction, estimate: &Prediction) -> f64 {
    divergence::divergence((truth, truth.mass), Some((estimate, estimate.mass)))
}

#[track_caller]
fn assert_near(got: f64, want: f64, within: f64) {
    assert!((got - want).abs() <= within, "got {got}, want {want}");
}

/// The figures are the squares of SciPy's `jensenshannon`.
#[test]
fn divergence_agrees_with_scipy() {
    let of = |weights: &[f64]| integers(0, weights, None);
    assert_near(jsd(&of(&[0.5, 0.5]), &of(&[0.9, 0.1])), HALF_TO_NINE_TENTHS, 1e-14);
    assert_near(jsd(&of(&[0.2, 0.3, 0.5, 0.0]), &of(&[0.0, 0.25, 0.25, 0.5])), 0.264976826868309, 1e-14);
    assert_near(jsd(&of(&[1.0, 0.0]), &of(&[0.0, 1.0])), LN_2, 1e-15);
    assert_eq!(jsd(&of(&[0.3, 0.7]), &of(&[0.3, 0.7])), 0.0);
    // Reached half the time, against nine times in ten.
    let reached = |mass| prediction(0, mass, vec![(Datum::Nil, 1.0)], None);
    assert_near(jsd(&reached(0.5), &reached(0.9)), HALF_TO_NINE_TENTHS, 1e-14);
}

#[test]
fn doubles_are_binned_by_the_quantiles_of_the_reference() {
    let uniform = |top: f64, wrap: fn(Datum) -> Datum| {
        let values = (0..20_000).map(|step| (wrap((top * (f64::from(step) + 0.5) / 20_000.0).into()), 1.0));
        prediction(0, 1.0, values.collect(), Some(1e4))
    };
    // The estimate doubles half of the bins and empties the rest: (3/4) ln (4/3).
    let expected = 0.75 * (4f64 / 3.0).ln();
    for wrap in [|value| value, |value| Datum::vector([value])] as [fn(Datum) -> Datum; 2] {
        assert_near(jsd(&uniform(1.0, wrap), &uniform(0.5, wrap)), expected, 1e-3);
    }
}

/// Backends whose chance of heads at the second of two flips is `heads(backend, size)`, where the truth is a half.
fn compare_coins(backends: &[Backend], heads: impl Fn(Backend, usize) -> Result<f64>) -> Comparison {
    let infer = |options: &Options, _: &dyn Watcher| {
        let (backend, exact) = (options.backend, options.backend == Backend::Auto);
        let size = options.samples.unwrap_or(1) * options.particles.unwrap_or(1);
        let (heads, ess) = if exact { (0.5, None) } else { (heads(backend, size)?, Some(size as f64)) };
        let predictions = vec![integers(0, &[0.5, 0.5], ess), integers(1, &[heads, 1.0 - heads], ess)];
        Ok(Answer { backend, exact, predictions, ..Answer::default() })
    };
    let plan = Plan { backends: backends.to_vec(), epsilon: 0.05, ..Plan::default() };
    compare(&infer, &Options::default(), &plan, &(), &mut |_| {}).unwrap()
}

#[test]
fn mixing_time_is_the_least_size_from_which_the_error_stays_low() {
    use Backend::*;
    let comparison = compare_coins(&[Smc, Pimh, Mh, Rejection, Importance], |backend, size| match (backend, size) {
        (Smc, 1000) | (Mh, 100_000) => Ok(0.9),
        (Rejection, 1000..) => Err(Fault::interrupted()),
        (Importance, 100) => Err(Fault::new("every run died")),
        _ => Ok(0.5),
    });
    let times = [Smc, Pimh, Mh, Rejection, Importance].map(|backend| comparison.mixing_time(backend));
    assert_eq!(times, [Some(10_000), Some(100), None, Some(100), Some(1000)]);
    let row = &comparison.rows[1];
    assert_near(row.mean_jsd.unwrap(), HALF_TO_NINE_TENTHS / 2.0, 1e-14);
    assert_near(row.jsd_by_step[1], HALF_TO_NINE_TENTHS, 1e-14);
    let problems: Vec<_> = comparison.rows[12..17].iter().map(|row| row.problem.clone()).collect();
    let died = Problem::Failed { repeats: 5, message: "every run died".to_owned() };
    assert_eq!(
        problems,
        [None, Some(Problem::OutOfTime { progress: None }), Some(Problem::Skipped), Some(Problem::Skipped), Some(died)]
    );
}

#[test]
fn a_biased_backend_is_called_out_and_not_recommended() {
    let heads = |backend, size| Ok(if backend == Backend::Mh { 0.6 } else { 0.5 + 1.0 / (size as f64).sqrt() });
    let comparison = compare_coins(&[Backend::Mh, Backend::Smc], heads);
    let called_out: Vec<_> = comparison.rows.iter().map(|row| row.disagreement.is_some()).collect();
    assert_eq!(called_out, [false, true, true, true, false, false, false, false]);
    let disagreement = comparison.rows[2].disagreement.as_ref().unwrap();
    assert_eq!(disagreement.prediction, ":x[1]");
    assert_near(disagreement.standard_errors, 20.0, 0.01);
    assert_eq!(comparison.recommended().unwrap().options.backend, Backend::Smc);
}

#[test]
fn a_row_loses_nothing_by_a_warning() {
    let mut comparison = compare_coins(&[Backend::Mh, Backend::Smc], |_, _| Ok(0.5));
    comparison.rows = [(Backend::Mh, 0.034, 0.7), (Backend::Smc, 0.005, 0.464)]
        .map(|(backend, jsd, seconds)| Row {
            options: Options { backend, ..Options::default() },
            mean_jsd: Some(jsd),
            seconds: Some(seconds),
            warnings: Vec::from_iter((backend == Backend::Smc).then_some(Warning::UnalignedRuns)),
            ..Row::default()
        })
        .into();
    assert_eq!(comparison.recommended().unwrap().options.backend, Backend::Smc);
}

#[test]
fn the_effective_size_is_measured_and_not_claimed() {
    // One flip of the two is a fifth of its sd off, so the mean squared error is 0.02 of the variance at any size.
    let biased = compare_coins(&[Backend::Mh], |_, _| Ok(0.6));
    biased.rows.iter().for_each(|row| assert_near(row.ess_per_second.unwrap() * row.seconds.unwrap(), 50.0, 1e-6));
    let shared_out = compare_coins(&[Backend::Smc], |_, size| Ok(0.5 + 0.5 / size as f64));
    assert!(shared_out.rows.iter().all(|row| row.ess_per_second.is_none()));
}
