//! One backend at one size: its repeats, timed and scored against the reference.

use std::f64::consts::LN_2;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::divergence::{divergence, squared_error, surprise};
use super::{Comparison, Disagreement, Problem, Row};
use crate::answer::{Answer, Watcher};
use crate::fault::{FaultKind, Result};
use crate::infer::{CHAIN_PARTICLES, SWEEPS_OF_WARMUP};
use crate::options::{Backend, Options, Unit};
use crate::random::derive;

/// An estimate disagrees with the reference beyond this many standard errors, which chance rarely reaches even among
/// thousands of predictions.
const MOST_SURPRISE: f64 = 5.0;
/// A row that is worth so many times its size shares its particles out and hardly samples, so it has no rate of draws.
const MOST_WORTH: f64 = 30.0;
const LEAST_SWEEPS: usize = 10;

/// Runs one inference.
pub(super) type Infer<'a> = &'a dyn Fn(&Options, &dyn Watcher) -> Result<Answer>;

/// `options` with the backend and the sizes that `size` stands for.
pub(super) fn sized(options: &Options, backend: Backend, size: usize) -> Options {
    let (samples, particles) = match backend.unit() {
        _ if backend == Backend::Auto => (Some(size), Some(size)),
        Unit::Runs | Unit::Steps => (Some(size), None),
        Unit::Sweeps => {
            let particles = options.particles.unwrap_or((size / LEAST_SWEEPS).clamp(2, CHAIN_PARTICLES));
            (Some(size.div_ceil(particles)), Some(particles))
        }
        Unit::Particles => (None, Some(size)),
    };
    // A long warm-up would make the small sizes cost as much as the large.
    let short = samples.filter(|_| backend.unit() == Unit::Sweeps).map(|sweeps| (sweeps / 10).min(SWEEPS_OF_WARMUP));
    Options { backend, samples, particles, warmup: options.warmup.or(short), draws: false, ..options.clone() }
}

/// Stops the work when its time is up, or when the caller does.
pub(super) struct Deadline<'a> {
    end: Option<Instant>,
    caller: &'a dyn Watcher,
    /// The units done, of how many, and their name.
    progress: Mutex<Option<(u64, u64, &'static str)>>,
}

impl<'a> Deadline<'a> {
    pub(super) fn after(seconds: f64, caller: &'a dyn Watcher) -> Deadline<'a> {
        let end = Duration::try_from_secs_f64(seconds).ok().and_then(|limit| Instant::now().checked_add(limit));
        Deadline { end, caller, progress: Mutex::default() }
    }

    /// The answer with the time that it took here, unless it was cut short.
    pub(super) fn run(&self, infer: Infer, options: &Options) -> Option<Result<Answer>> {
        let start = Instant::now();
        match infer(options, self) {
            Ok(answer) if answer.interrupted => None,
            Ok(answer) => Some(Ok(Answer { seconds: start.elapsed().as_secs_f64(), ..answer })),
            Err(fault) => (fault.kind != FaultKind::Interrupted).then_some(Err(fault)),
        }
    }

    fn out_of_time(&self) -> Problem {
        let progress = self.progress.lock().ok().and_then(|progress| *progress).filter(|(done, total, _)| done < total);
        Problem::OutOfTime { progress: progress.map(|(done, total, unit)| format!("{done} of {total} {unit}")) }
    }

    fn allows(&self, seconds: f64) -> bool {
        self.end.is_none_or(|end| Instant::now() + Duration::from_secs_f64(seconds) < end)
    }
}

impl Watcher for Deadline<'_> {
    fn should_stop(&self) -> bool {
        self.caller.should_stop() || !self.allows(0.0)
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        if let Some(total) = total
            && let Ok(mut progress) = self.progress.lock()
        {
            *progress = Some((progress.map_or(0, |before| before.0) + done, total, unit));
        }
    }
}

/// What one repeat came to.
struct Score {
    seconds: f64,
    /// For each of the reference's predictions.
    divergences: Vec<f64>,
    log_evidence: Option<f64>,
    /// Averaged over the predictions, in units of their posterior variances.
    squared_error: Option<f64>,
    worst: Option<Disagreement>,
}

/// Fills in `row` from up to `repeats` runs, as many as fit before the deadline.
pub(super) fn measure(row: &mut Row, comparison: &Comparison, infer: Infer, repeats: usize, deadline: &Deadline) {
    let (mut scores, mut faults, mut last) = (Vec::new(), Vec::new(), 0.0);
    for repeat in 0..repeats as u64 {
        let options = Options { seed: derive(row.options.seed, &[row.size as u64, repeat]), ..row.options.clone() };
        let start = Instant::now();
        match deadline.allows(last).then(|| deadline.run(infer, &options)).flatten() {
            None => break,
            Some(Err(fault)) => faults.push(fault),
            Some(Ok(answer)) => {
                scores.push(score(&comparison.reference, &answer, row.size));
                row.exact = answer.exact && (row.exact || scores.len() == 1);
                if row.warnings.is_empty() {
                    row.warnings = answer.warnings;
                }
                let shown = comparison.shown();
                row.shown =
                    answer.predictions.into_iter().filter(|own| shown.iter().any(|&other| own.is_at(other))).collect();
            }
        }
        last = start.elapsed().as_secs_f64();
    }
    row.repeats = scores.len() + faults.len();
    row.problem = match faults.first() {
        Some(fault) => Some(Problem::Failed { repeats: faults.len(), message: fault.to_string() }),
        None => scores.is_empty().then(|| deadline.out_of_time()),
    };
    if !scores.is_empty() {
        summarise(row, &comparison.reference, scores, faults.len());
    }
}

fn score(reference: &Answer, answer: &Answer, size: usize) -> Score {
    let estimates: FxHashMap<_, _> = answer.predictions.iter().map(|each| ((&each.label, each.index), each)).collect();
    let claimed_size = if answer.exact { f64::INFINITY } else { size as f64 };
    let (mut divergences, mut worst) = (Vec::new(), None::<Disagreement>);
    for truth in &reference.predictions {
        let estimate = estimates.get(&(&truth.label, truth.index));
        divergences.push(divergence((truth, truth.mass), estimate.map(|estimate| (&estimate.summary, estimate.mass))));
        // Few draws reach a rare prediction, too few for their standard error to mean much.
        let is_rare = truth.mass.is_some_and(|mass| mass * claimed_size < 30.0);
        let errors = estimate.filter(|_| !is_rare).map_or(0.0, |estimate| surprise(truth, estimate, claimed_size));
        if errors > worst.as_ref().map_or(MOST_SURPRISE, |worst| worst.standard_errors) {
            worst = Some(Disagreement { prediction: truth.name(), standard_errors: errors });
        }
    }
    let usual = reference.predictions.iter().filter(|truth| truth.mass.is_none_or(|mass| mass > 0.5));
    let squared_error =
        mean(usual.filter_map(|truth| squared_error(truth, estimates.get(&(&truth.label, truth.index))?)));
    Score { seconds: answer.seconds, divergences, log_evidence: answer.log_evidence, squared_error, worst }
}

fn summarise(row: &mut Row, reference: &Answer, mut scores: Vec<Score>, failed: usize) {
    scores.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let seconds = scores[(scores.len() - 1) / 2].seconds;
    row.seconds = Some(seconds);
    row.log_evidence = mean(scores.iter().filter_map(|score| score.log_evidence));
    let (ess, size) = (mean(scores.iter().filter_map(|score| score.squared_error)).map(f64::recip), row.size as f64);
    row.ess_per_second = ess.filter(|&ess| !row.exact && ess < MOST_WORTH * size).map(|ess| ess.min(size) / seconds);

    // A repeat that gave no answer is as far off as any can be.
    let means = scores.iter().map(|score| mean(score.divergences.iter().copied()).unwrap_or(0.0));
    let means: Vec<f64> = means.chain(vec![LN_2; failed]).collect();
    row.mean_jsd = mean(means.iter().copied());
    row.jsd_sd = row.mean_jsd.filter(|_| means.len() > 1).map(|centre| {
        (means.iter().map(|each| (each - centre).powi(2)).sum::<f64>() / (means.len() - 1) as f64).sqrt()
    });

    let steps = reference.predictions.iter().map(|truth| truth.index + 1).max().unwrap_or(0);
    let mut by_index = vec![Vec::new(); steps];
    // A label that is predicted once, such as the result, belongs to no step.
    let series = reference.predictions.chunk_by(|a, b| a.label == b.label);
    let steps = series.flat_map(|series| series.iter().map(|truth| (series.len() > 1).then_some(truth.index)));
    for (position, index) in steps.enumerate().filter_map(|(position, index)| Some((position, index?))) {
        by_index[index].extend(scores.iter().map(|score| score.divergences[position]));
    }
    row.jsd_by_step = by_index.into_iter().filter_map(mean).collect();

    let mut disagreements: Vec<Disagreement> = scores.iter().filter_map(|score| score.worst.clone()).collect();
    if 2 * disagreements.len() > scores.len() {
        disagreements.sort_by(|a, b| a.standard_errors.total_cmp(&b.standard_errors));
        row.disagreement = Some(disagreements.swap_remove(disagreements.len() / 2));
    }
}

fn mean(numbers: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = numbers.into_iter().fold((0.0, 0usize), |(sum, count), number| (sum + number, count + 1));
    (count > 0).then(|| sum / count as f64)
}
