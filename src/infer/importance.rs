//! Importance sampling from the prior, or likelihood weighting. The evidence is unbiased, and the posterior consistent.

use super::forward::{Furthest, as_draw};
use super::independent::{self, Batch, tally};
use super::job::{Job, Report};
use super::weights::{effective_size, exponentiate, systematic_parents};
use super::{DEFAULT_SAMPLES, LEAST_ESS};
use crate::answer::Draw;
use crate::fault::{Fault, Result};
use crate::math::log_sum_exp;
use crate::random;

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let (batches, interrupted) = weighted_runs(job)?;
    let runs = || batches.iter().flat_map(Batch::iter);
    let mut weights: Vec<f64> = runs().map(|run| run.0).collect();
    let log_total = log_sum_exp(&weights);
    exponentiate(&mut weights);
    let ess = effective_size(weights.iter().map(|&weight| (weight, 1.0)));
    report.answer.interrupted = interrupted;
    report.answer.log_evidence = Some(log_total - (weights.len() as f64).ln());
    (report.answer.effort.samples, report.answer.effort.weights_ess) = (Some(weights.len()), Some(ess));
    warn_of_collapse(report, weights.len(), ess);
    if job.options.draws {
        let (runs, mut rng): (Vec<_>, _) = (runs().collect(), random::stream(job.options.seed, &[u64::MAX]));
        let mut parents = systematic_parents(&weights, weights.len(), &mut rng);
        rand::seq::SliceRandom::shuffle(parents.as_mut_slice(), &mut rng);
        report.answer.draws = Some(parents.iter().map(|&parent| as_draw(runs[parent as usize].1, 0.0)).collect());
    }
    tally(job, report, runs());
    Ok(())
}

pub fn warn_of_collapse(report: &mut Report, runs: usize, ess: f64) {
    if ess < LEAST_ESS && ess < runs as f64 / 2.0 {
        report.warn(format!(
            "the weights have collapsed: {runs} runs count for only {ess:.1}. Try --backend smc or mh, or more --samples"
        ));
    }
}

/// The runs that satisfy the evidence, each with its log weight.
pub fn weighted_draws(job: &Job, report: &mut Report) -> Result<Vec<Draw>> {
    let batches = weighted_runs(job)?.0;
    let mut weights: Vec<f64> = batches.iter().flat_map(Batch::iter).map(|run| run.0).collect();
    exponentiate(&mut weights);
    warn_of_collapse(report, weights.len(), effective_size(weights.iter().map(|&weight| (weight, 1.0))));
    let survivors = batches.iter().flat_map(Batch::iter).filter(|run| run.0 > f64::NEG_INFINITY);
    Ok(survivors.map(|(log_weight, reported)| as_draw(reported, log_weight)).collect())
}

/// Runs of which some survive, and whether the watcher stopped them.
fn weighted_runs(job: &Job) -> Result<(Vec<Batch>, bool)> {
    let samples = job.options.samples.unwrap_or(DEFAULT_SAMPLES).max(1);
    let (mut batches, mut furthest, mut bytes) = (Vec::new(), Furthest::default(), 0);
    let interrupted = independent::batches(job, samples, job.options.filtering, |mut batch| {
        job.watcher.advance(batch.runs.len() as u64, Some(samples as u64), "runs");
        bytes += 2 * (size_of_val(batch.reported.as_slice()) + size_of_val(batch.runs.as_slice()));
        super::check_memory(job, bytes)?;
        furthest.merge(std::mem::take(&mut batch.furthest));
        batches.push(batch);
        Ok(true)
    })?;
    if batches.iter().flat_map(Batch::iter).all(|run| run.0 == f64::NEG_INFINITY) {
        let help =
            "it is impossible, or too rare for runs from the prior: try --backend marginal or smc, or more --samples";
        let verdict = format!("none of {samples} runs satisfied the evidence");
        return Err(if interrupted { Fault::interrupted() } else { furthest.fault(&verdict, help) });
    }
    Ok((batches, interrupted))
}
