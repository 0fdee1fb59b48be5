//! The marginal filter (Nyolt, Krüger, Yordanova, Hein and Kirste 2015), on an ordinary program.
//!
//! Every outcome of every draw is followed, and runs whose futures are equal become one state. The answer is exact while
//! the states fit the budget and each draw is finite. Beyond that the evidence stays unbiased. `filter` has the algorithm.

mod agent;
mod batch;
mod expand;
mod filter;
mod forecast;
mod prune;
mod state;
mod sum_product;
mod tails;
mod trials;

pub use self::agent::{Ending, Features, Pending, RunId, Stepper};
use self::filter::Filter;
pub use self::forecast::least_states;
use self::prune::Overflow;
pub use self::prune::SLACK;
pub use self::trials::exactly_or;
use super::conclusion::conclude;
use super::history::Goal;
use super::job::{Job, Report};
use super::population::{Excess, Failure, Listener, Members, Population};
use super::smc::Sweep;
use crate::answer::Warning;
use crate::fault::{Fault, Result};
use crate::options::Options;

pub const DEFAULT_BUDGET: usize = 100_000;

pub fn budget(job: &Job) -> usize {
    job.options.particles.unwrap_or(DEFAULT_BUDGET).max(1)
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    exactly_or(job, job.goal(), report, |report| filter(job, report).map(|()| if_pruned(report))).map(drop)
}

fn filter(job: &Job, report: &mut Report) -> Result<()> {
    let mut filter = Filter::new(job, job.goal(), budget(job), Overflow::Prune);
    match filter.run(report) {
        Ok(()) => report_states(filter.population, report),
        Err(Failure::TooLarge(excess)) if excess != Excess::Memory => {
            let mut sweep = Sweep::from_states(filter.population, budget(job), excess)?;
            sweep.resume(&mut Some(Listener { report, is_provisional: false }))?;
            report_states(sweep.population, report)
        }
        Err(failure) => Err(failure.into_fault()),
    }
}

/// Gives up as soon as a run would be sampled or pruned, and says why.
pub fn run_unless_sampled(job: &Job, report: &mut Report) -> Result<Option<Excess>> {
    exactly_or(job, job.goal(), report, |report| filter_unless_sampled(job, report))
}

/// The same, by the filter alone.
pub fn filter_unless_sampled(job: &Job, report: &mut Report) -> Result<Option<Excess>> {
    let mut filter = Filter::new(job, job.goal(), budget(job), Overflow::GiveUp);
    match filter.run(report) {
        Ok(()) => report_states(filter.population, report).map(|()| None),
        Err(Failure::TooLarge(excess)) => Ok(Some(excess)),
        Err(Failure::Fault(fault)) => Err(fault),
    }
}

/// The single most probable run: the same pass, with the greatest weight in place of each sum (Viterbi 1967).
pub fn best(job: &Job, report: &mut Report) -> Result<()> {
    exactly_or(job, Goal::BestRun, report, |report| filter_for_best(job, report).map(|()| if_pruned(report))).map(drop)
}

fn if_pruned(report: &Report) -> Option<Excess> {
    report.answer.effort.mass_pruned.map(|_| Excess::States)
}

fn filter_for_best(job: &Job, report: &mut Report) -> Result<()> {
    // The evidence takes a pass of its own, in which nothing is predicted.
    let mut summed = Report::of_tallies();
    let options = Options { filtering: true, draws: false, ..job.options.clone() };
    filter(&Job { options: &options, predicts: false, watcher: &(), ..*job }, &mut summed)?;
    let mut filter = Filter::new(job, Goal::BestRun, budget(job), Overflow::Prune);
    filter.run(report).map_err(|failure| match failure {
        Failure::TooLarge(excess) if excess != Excess::Memory => {
            Fault::new(format!("--best needs every draw to be discrete and narrow, but {excess}"))
        }
        failure => failure.into_fault(),
    })?;
    if filter.population.diagnostics.states.mass_pruned.is_some() {
        report.warn(Warning::BestRunPruned);
    }
    report.answer.effort = summed.answer.effort;
    conclude(filter.population, budget(job), report)?;
    report.answer.log_evidence = summed.answer.log_evidence;
    Ok(())
}

fn report_states<M: Members>(population: Population<M>, report: &mut Report) -> Result<()> {
    let (diagnostics, budget) = (&population.diagnostics, budget(population.job));
    if population.log_evidence() == f64::NEG_INFINITY {
        report.answer.exact = diagnostics.is_exact();
        if diagnostics.is_exact() {
            return Err(population.latest_death.impossible());
        }
        let help = "it is impossible, or the budget is too small: try more --particles";
        return Err(population.latest_death.fault("no run that the filter kept satisfies the evidence", help));
    }
    let effort = &mut report.answer.effort;
    effort.particles = Some(budget);
    effort.peak_states = Some(diagnostics.states.peak());
    effort.mass_pruned = diagnostics.states.mass_pruned;
    if let Some(share) = effort.mass_pruned.filter(|&share| share > 0.5) {
        report.warn(Warning::MassPruned { share });
    }
    conclude(population, budget, report)
}
