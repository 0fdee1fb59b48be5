//! Importance sampling from the prior, or likelihood weighting. The evidence is unbiased, and the posterior consistent.
//!
//! The runs go one by one or, where lanes pay, as a population that is never resampled.

use super::forward::{LatestDeath, Reported, as_draw};
use super::history::Goal;
use super::independent::{self, Batch, Tallies};
use super::job::{Job, Report};
use super::population::Listener;
use super::smc::{Resampling, Sweep};
use super::weights::{Systematic, effective_size, exponentiate};
use super::{DEFAULT_SAMPLES, LEAST_ESS};
use crate::answer::{Draw, Warning};
use crate::fault::{Fault, FaultKind, Result};
use crate::math::{ln, log_sum_exp};
use crate::random;
use crate::shortcut::Shortcut;

/// The runs side by side, and those alone, that show whether lanes pay.
const PILOT_ROWS: usize = 512;
const PILOT_RUNS: usize = 16;
/// The most memory that one run takes in lanes, with its tally and summary.
const BYTES_PER_LANE: usize = 160;

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    if lanes_pay(job)? && side_by_side(job, report)? {
        return Ok(());
    }
    let (mut tallies, mut draws) = (Tallies::default(), Vec::new());
    let log_weights = weighted_runs(job, report, |log_weight, reported| {
        tallies.add(job, log_weight, reported);
        draws.extend(job.options.draws.then(|| as_draw(reported, 0.0)));
    })?;
    report.answer.log_evidence = Some(log_sum_exp(&log_weights) - ln(log_weights.len() as f64));
    let weights = weigh(report, log_weights);
    if job.options.draws {
        let mut rng = random::stream(job.options.seed, &[random::DRAWS]);
        let mut systematic = Systematic::default();
        systematic.draw(&weights, weights.len() as u32, None, &mut rng);
        // Copies stay side by side, so that a tool which takes the draws for a chain finds what they are worth.
        // A random start makes each row a draw from the posterior, the first too.
        let mut parents = systematic.parents();
        parents.rotate_left(rand::RngExt::random_range(&mut rng, 0..weights.len()));
        report.answer.draws = Some(parents.iter().map(|&parent| draws[parent as usize].clone()).collect());
    }
    tallies.report(job, report);
    Ok(())
}

fn samples(job: &Job) -> usize {
    job.options.samples.unwrap_or(DEFAULT_SAMPLES).max(1)
}

fn weighing<'a>(job: &'a Job<'a>, size: usize) -> Sweep<'a> {
    let mut sweep = Sweep::new(job, Goal::Smoothing, size);
    sweep.resampling = Resampling::Never;
    sweep
}

/// Whether the runs draw doubles, and mostly take one course.
fn lanes_pay(job: &Job) -> Result<bool> {
    let (options, seed) = (job.options, random::derive(job.options.seed, &[random::PILOT]));
    // A run that prints has to do so for itself, and a stream is read once.
    let is_plain = !job.code.program.functions[0].effects.writes && job.server.stream().is_none();
    let is_wanted = options.allows(Shortcut::Lanes) && !options.draws && !options.filtering;
    let fits = samples(job).saturating_mul(BYTES_PER_LANE) <= options.limits.max_memory;
    if !is_plain || !is_wanted || !fits || samples(job) < 8 * PILOT_ROWS {
        return Ok(false);
    }
    let alone = match Batch::run(job, PILOT_RUNS, false, &mut random::stream(seed, &[])) {
        Ok(alone) => alone,
        // To meet a limit again would take as long again.
        Err(fault) => return if fault.kind == FaultKind::Limit { Err(fault) } else { Ok(false) },
    };
    let mut pilot = weighing(job, PILOT_ROWS);
    Ok(pilot.run(seed, &mut None).is_ok()
        && pilot.population.diagnostics.particles.is_some_and(|particles| !particles.ancestors.is_empty())
        && 2 * pilot.population.work < alone.steps * (PILOT_ROWS / PILOT_RUNS) as u64)
}

/// Runs in lanes, and says whether that gave an answer. If not, the caller makes the runs one by one, which needs less
/// memory and can say where they died.
fn side_by_side(job: &Job, report: &mut Report) -> Result<bool> {
    let mut sweep = weighing(job, samples(job));
    match sweep.run(job.options.seed, &mut Some(Listener { report, is_provisional: true })) {
        Err(fault) if fault.kind == FaultKind::Interrupted => Err(fault),
        Ok(()) if sweep.has_survivors() => {
            report.answer.log_evidence = Some(sweep.population.log_evidence());
            note_weights(report, samples(job), sweep.least_ess());
            sweep.population.report(report).map(|()| true)
        }
        _ => Ok(false),
    }
}

/// The weights of the runs, whose worth is noted.
fn weigh(report: &mut Report, mut log_weights: Vec<f64>) -> Vec<f64> {
    exponentiate(&mut log_weights);
    note_weights(report, log_weights.len(), effective_size(log_weights.iter().map(|&weight| (weight, 1.0))));
    log_weights
}

fn note_weights(report: &mut Report, runs: usize, ess: f64) {
    (report.answer.effort.samples, report.answer.effort.weights_ess) = (Some(runs), Some(ess));
    report.answer.log_evidence_mcse = Some((1.0 / ess - 1.0 / runs as f64).max(0.0).sqrt());
    warn_of_collapse(report, runs, ess);
}

pub fn warn_of_collapse(report: &mut Report, runs: usize, ess: f64) {
    if ess < LEAST_ESS && ess < runs as f64 / 2.0 {
        report.warn(Warning::RunsCollapsed { runs, ess });
    }
}

/// The runs that satisfy the evidence, each with its log weight.
pub fn weighted_draws(job: &Job, report: &mut Report) -> Result<Vec<Draw>> {
    let mut draws = Vec::new();
    let log_weights = weighted_runs(job, report, |log_weight, reported| {
        draws.extend((log_weight > f64::NEG_INFINITY).then(|| as_draw(reported, log_weight)));
    })?;
    weigh(report, log_weights);
    Ok(draws)
}

/// Hands each run to `take`, and gives their log weights, of which some are finite.
fn weighted_runs(job: &Job, report: &mut Report, mut take: impl FnMut(f64, &[Reported])) -> Result<Vec<f64>> {
    let (samples, mut log_weights, mut latest_death, mut bytes) = (samples(job), Vec::new(), LatestDeath::default(), 0);
    let interrupted = independent::batches(job, samples, job.options.filtering, |mut batch| {
        job.watcher.advance(batch.runs.len() as u64, Some(samples as u64), "runs");
        let kept = size_of_val(batch.reported.as_slice()) + size_of_val(batch.runs.as_slice());
        bytes += if job.options.draws { 2 * kept } else { kept };
        super::check_memory(job, bytes)?;
        latest_death.merge(std::mem::take(&mut batch.latest_death));
        log_weights.extend(batch.runs.iter().map(|run| run.0));
        batch.iter().for_each(|(log_weight, reported)| take(log_weight, reported));
        Ok(true)
    })?;
    if log_weights.iter().all(|&log_weight| log_weight == f64::NEG_INFINITY) {
        let help =
            "it is impossible, or too rare for runs from the prior: try --backend marginal or smc, or more --samples";
        let verdict = format!("none of {samples} runs satisfied the evidence");
        return Err(if interrupted { Fault::interrupted() } else { latest_death.fault(&verdict, help) });
    }
    report.answer.interrupted = interrupted;
    Ok(log_weights)
}
