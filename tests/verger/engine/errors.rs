//! The errors that particles and pruned states claim, against their distance from answers that are worked out here.

use std::f64::consts::TAU;

use verger::{Answer, Backend, Datum, Model, Options, Session, Shortcut, Source, Summary, Warning};

use super::{compile, infer, named, on, on_the_filter};

const SEEDS: u64 = 30;

/// A walk from 0 in steps of this `sd`, read with noise of sd 1.
struct Kalman {
    filtered: Vec<f64>,
    smoothed: Vec<f64>,
    log_evidence: f64,
}

fn kalman(readings: &[f64], sd: f64) -> Kalman {
    let (mut mean, mut variance, mut log_evidence) = (0.0, 0.0, 0.0);
    let (mut filtered, mut variances) = (Vec::new(), Vec::new());
    for reading in readings {
        variance += sd * sd;
        let (surprise, spread) = (reading - mean, variance + 1.0);
        log_evidence -= 0.5 * (surprise * surprise / spread + (TAU * spread).ln());
        mean += variance / spread * surprise;
        variance /= spread;
        filtered.push(mean);
        variances.push(variance);
    }
    let mut smoothed = filtered.clone();
    for step in (0..readings.len() - 1).rev() {
        smoothed[step] += variances[step] / (variances[step] + sd * sd) * (smoothed[step + 1] - filtered[step]);
    }
    Kalman { filtered, smoothed, log_evidence }
}

fn walk(sd: f64) -> String {
    format!(
        "(defquery walk [readings]
           (reduce (fn [x y] (let [x (sample (normal x {sd}))] (observe (normal x 1) y) (predict :x x) x)) 0.0 readings)
           nil)"
    )
}

fn with_readings(text: &str, readings: &[f64]) -> Model {
    compile(&format!("(def readings {readings:?}) {text}"))
}

fn waves(count: u32) -> Vec<f64> {
    (0..count).map(|step| (1.7 * f64::from(step)).sin()).collect()
}

fn particles(count: usize) -> Options {
    Options { particles: Some(count), ..on(Backend::Smc) }
}

fn over_seeds(model: &Model, options: &Options) -> Vec<Answer> {
    (0..SEEDS).map(|seed| infer(model, &Options { seed, ..options.clone() })).collect()
}

fn score(summary: &Summary, truth: f64) -> f64 {
    (summary.mean.unwrap() - truth) / summary.mcse.unwrap()
}

/// Each score is an error over the standard error that was claimed, so their root mean square should be about 1.
#[track_caller]
fn assert_calibrated(what: &str, scores: impl Iterator<Item = f64>) {
    let scores: Vec<f64> = scores.collect();
    let share =
        |holds: &dyn Fn(f64) -> f64| scores.iter().map(|&score| holds(score)).sum::<f64>() / scores.len() as f64;
    let (covered, spread) = (share(&|score| f64::from(score.abs() < 2.0)), share(&|score| score * score).sqrt());
    println!("{what}: {covered} are within two errors, and the scores spread by {spread}");
    assert!(covered >= 0.86 && (0.4..1.35).contains(&spread), "{what}");
}

fn evidence_scores(answers: &[Answer], truth: f64) -> impl Iterator<Item = f64> {
    answers.iter().map(move |answer| (answer.log_evidence.unwrap() - truth) / answer.log_evidence_mcse.unwrap())
}

#[test]
fn each_step_and_the_evidence_have_their_own_errors() {
    let readings = waves(60);
    // A slow walk remembers its errors through many resamplings.
    let (model, truth) = (with_readings(&walk(0.15), &readings), kalman(&readings, 0.15));
    for (filtering, means) in [(true, &truth.filtered), (false, &truth.smoothed)] {
        let answers = over_seeds(&model, &Options { filtering, ..particles(1000) });
        let steps = answers.iter().flat_map(|answer| answer.predictions.iter().zip(means));
        assert_calibrated("steps", steps.map(|(step, &mean)| score(step, mean)));
        assert_calibrated("evidence", evidence_scores(&answers, truth.log_evidence));
        assert!(!filtering || answers.iter().all(|answer| answer.warnings.is_empty()));
    }
}

#[test]
fn each_element_of_a_returned_path_has_its_own_error() {
    let path = "(defquery path [readings]
      (reduce (fn [xs y] (let [x (sample (normal (peek xs) 0.5))] (observe (normal x 1) y) (conj xs x))) [0.0] readings))";
    let readings = waves(50);
    let (model, truth) = (with_readings(path, &readings), kalman(&readings, 0.5));
    for disabled in [vec![], vec![Shortcut::Lanes]] {
        let answers = over_seeds(&model, &Options { disabled, ..particles(600) });
        for steps in [0..15, 35..50] {
            let of_answer = |answer: &Answer| {
                let elements = &answer.predictions[0].elements;
                Vec::from_iter(steps.clone().map(|step| score(&elements[step + 1], truth.smoothed[step])))
            };
            assert_calibrated("elements", answers.iter().flat_map(of_answer));
        }
        assert_calibrated("evidence", evidence_scores(&answers, truth.log_evidence));
    }
}

#[test]
fn whatever_follows_from_a_worn_parameter_is_worth_as_little() {
    let text = "(defquery worn [readings]
      (let [m (sample (normal 0 1))]
        (reduce (fn [x y] (let [x (sample (normal x 0.5))] (observe (normal x 1) y) x)) 0.0 readings)
        (predict :m m)
        (predict :rounded (/ (rint (* 100 m)) 100))
        (predict :above (> m 0))
        (if (> m 0) (predict :side :up) (predict :side :down))))";
    let model = with_readings(text, &waves(80));
    for filtering in [false, true] {
        let answers = over_seeds(&model, &Options { filtering, ..particles(1000) });
        // The readings say nothing of the parameter.
        for (name, truth) in [(":m", 0.0), (":rounded", 0.0), (":above", 0.5)] {
            assert_calibrated(name, answers.iter().map(|answer| score(named(answer, name), truth)));
        }
        let sides = answers.iter().map(|answer| named(answer, ":side"));
        let up = Datum::keyword("up");
        assert_calibrated(":side", sides.map(|side| (side.probability(&up).unwrap() - 0.5) / side.mcse.unwrap()));
    }
}

#[test]
fn a_filter_that_has_lost_the_data_says_where() {
    let readings: Vec<f64> = [[0.0; 40].as_slice(), &[5.0; 20]].concat();
    let model = with_readings(&walk(0.05), &readings);
    let is_after_jump = |warning: &Warning| matches!(warning, Warning::DataLost { step: 41..=55, .. });
    for seed in 0..5 {
        let options = Options { seed, filtering: true, ..particles(10_000) };
        let warnings = infer(&model, &options).warnings;
        assert!(warnings.iter().any(is_after_jump), "{warnings:?}");

        let mut session = Session::new(Options::default());
        session.bind_stream("readings", readings.clone().into_iter().map(|reading| Ok(Datum::Float(reading))));
        let warnings = infer(&session.compile(&Source::new("walk.ppl", walk(0.05)), None).unwrap(), &options).warnings;
        assert!(warnings.iter().any(is_after_jump), "{warnings:?}");
    }
}

#[test]
fn runs_that_merge_get_their_errors_from_repeats() {
    let flips = compile(
        "(let [xs (vec (repeatedly 18 #(sample (flip 0.1))))]
           (doseq [x xs] (observe (flip (if x 0.8 0.2)) true))
           (count (filter identity xs)))",
    );
    let cause = compile(
        "(let [cause (sample (uniform-discrete 0 1000000))]
           (dotimes [_ 25] (observe (flip (if (sample (flip 0.3)) 0.9 0.1)) true))
           (< cause 300000))",
    );
    for (model, options, mean, log_evidence) in [
        (flips, Options { particles: Some(40), ..on_the_filter() }, 18.0 * 0.08 / 0.26, 18.0 * 0.26_f64.ln()),
        (cause, particles(300), 0.3, 25.0 * 0.34_f64.ln()),
    ] {
        let answers = over_seeds(&model, &options);
        assert_calibrated("result", answers.iter().map(|answer| score(&answer.predictions[0], mean)));
        assert_calibrated("evidence", evidence_scores(&answers, log_evidence));
    }
}

#[test]
fn the_error_of_a_sampled_conditional_is_in_the_outer_answer() {
    let model = compile(
        "(defquery inner [] (let [x (sample (uniform-continuous 0 1))] (factor (* 2 (log x))) x))
         (defquery outer [] (sample ((conditional inner :importance :samples 160))))",
    );
    let errors = [10_000, 640_000].map(|samples| {
        let answers = over_seeds(&model, &Options { samples: Some(samples), ..on_the_filter() });
        // The inner posterior is Beta(3, 1).
        assert_calibrated("mean", answers.iter().map(|answer| score(&answer.predictions[0], 0.75)));
        answers.iter().map(|answer| (answer.predictions[0].mean.unwrap() - 0.75).powi(2)).sum::<f64>()
    });
    assert!(errors[1] < errors[0] / 2.0, "{errors:?}");
}

/// Means of long stretches of a chain spread as its effective size says, which is how other tools find that.
#[test]
fn the_order_of_weighted_draws_shows_what_they_are_worth() {
    let model = compile("(let [m (sample (normal 0 10))] (observe (normal m 0.1) 1) m)");
    for backend in [Backend::Importance, Backend::Smc] {
        let answer = infer(&model, &Options { draws: true, ..on(backend) });
        let draws = answer.draws.iter().flatten().map(|draw| (draw.predictions[0].1.as_f64().unwrap() - 1.0) / 0.1);
        let means = Vec::from_iter(Vec::from_iter(draws).chunks(400).map(|part| part.iter().sum::<f64>() / 400.0));
        let ess = (means.len() as f64).powi(2) / means.iter().map(|mean| mean * mean).sum::<f64>();
        // A share of 0.1 √2 / 10 of the 10,000 runs is effective.
        assert!((60.0..400.0).contains(&ess), "{backend}: {ess}");
    }
}
