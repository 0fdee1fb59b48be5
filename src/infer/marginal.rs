//! The marginal filter (Nyolt, Krüger, Yordanova, Hein and Kirste 2015), on an ordinary program.
//!
//! Every outcome of every draw is followed, and runs whose futures are equal become one. The answer is exact while the
//! states fit the budget and each draw is finite. Beyond that the evidence stays unbiased.

use super::conclusion::conclude;
use super::job::{Job, Report};
use super::population::{Plan, Population, Verdict};
use crate::fault::{Fault, Result};
use crate::options::Options;

/// The reason for giving up that `auto` tells from the others.
pub const CONTINUOUS: &str = "a draw is continuous";
pub const DEFAULT_BUDGET: usize = 100_000;

pub fn budget(job: &Job) -> usize {
    job.options.particles.unwrap_or(DEFAULT_BUDGET).max(1)
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    run_unless_sampled(job, report, false).map(drop)
}

/// With `strict`, gives up as soon as a run would be sampled or pruned, and says why.
pub fn run_unless_sampled(job: &Job, report: &mut Report, strict: bool) -> Result<Option<&'static str>> {
    let budget = budget(job);
    let plan = Plan { size: budget, enumerates: true, strict, ..Plan::of(job.options) };
    let mut population = Population::new(job, plan);
    if let Verdict::Inexact(reason) = population.sweep(job.options.seed, Some(report))? {
        return Ok(Some(reason));
    }
    let log = &population.log;
    if population.log_evidence() == f64::NEG_INFINITY {
        report.answer.exact = log.is_exact();
        return Err(match log.is_exact() {
            true => {
                log.furthest.fault("the evidence is impossible, and no run satisfies it", "check this against the data")
            }
            false => log.furthest.fault(
                "no run that the filter kept satisfies the evidence",
                "it is impossible, or the budget is too small: try more --particles",
            ),
        });
    }
    let effort = &mut report.answer.effort;
    (effort.particles, effort.peak_states, effort.mass_pruned) =
        (Some(budget), Some(log.peak_states()), log.mass_pruned);
    if let Some(pruned) = log.mass_pruned.filter(|&pruned| pruned > 0.5) {
        report.warn(format!(
            "{:.0}% of the probability at one step lay in states that were pruned. Try more --particles",
            100.0 * pruned
        ));
    }
    conclude(job, population, report)?;
    Ok(None)
}

/// The single most probable run: the same pass, with the greatest weight in place of each sum.
pub fn best(job: &Job, report: &mut Report) -> Result<()> {
    let budget = budget(job);
    let mut summed = report.blank();
    let filtering = Options { filtering: true, draws: false, ..job.options.clone() };
    run(&Job { options: &filtering, watcher: &(), ..*job }, &mut summed)?;
    let plan = Plan { size: budget, enumerates: true, best: true, filtering: false, ..Plan::of(job.options) };
    let mut population = Population::new(job, plan);
    if let Verdict::Inexact(reason) = population.sweep(job.options.seed, Some(report))? {
        return Err(Fault::new(format!("--best needs every draw to be discrete and narrow, but {reason}")));
    }
    if population.log.mass_pruned.is_some() {
        report.warn("only the most probable states fitted the budget, so a better run may exist. Try more --particles");
    }
    report.answer.effort = summed.answer.effort;
    conclude(job, population, report)?;
    report.answer.log_evidence = summed.answer.log_evidence;
    Ok(())
}
