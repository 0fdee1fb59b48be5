//! The marginal filter (Nyolt, Krüger, Yordanova, Hein and Kirste 2015), on an ordinary program.
//!
//! Every outcome of every draw is followed, and runs whose futures are equal become one state. The answer is exact while
//! the states fit the budget and each draw is finite. Beyond that the evidence stays unbiased. `filter` has the algorithm.

mod agent;
mod allowance;
mod batch;
mod believe;
mod delay;
mod expand;
mod few_states;
mod filter;
mod forecast;
mod prune;
mod state;
mod sum_product;
mod survey;
mod tails;
mod trials;

pub use self::agent::{Ending, Features, Pending, PendingId, RunId, Stepper};
pub use self::allowance::Allowance;
pub use self::batch::Thrift;
pub use self::filter::{Filter, MOST_WORK_FOR_NO_RUN};
pub use self::forecast::least_states;
pub use self::prune::{Overflow, SLACK};
pub use self::state::State;
pub use self::survey::Survey;
pub use self::tails::Tails;
pub use self::trials::exactly_or;
use super::conclusion::conclude;
use super::history::Goal;
use super::job::{Job, Report};
use super::population::{Diagnostics, Excess, Failure, Listener, Members, Population};
use super::smc::Sweep;
use crate::answer::Warning;
use crate::fault::{Fault, Result};
use crate::options::Options;
use crate::shortcut::Shortcut;
use crate::value::{Heap, Store};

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
        Ok(()) => match report_filter(filter, report)? {
            Some(_) => run_without_beliefs(job, report),
            None => Ok(()),
        },
        Err(Failure::TooLarge(_)) if filter.delay.has_delayed() && filter.delay.may_give_way => {
            drop(filter);
            run_without_beliefs(job, report)
        }
        Err(Failure::TooLarge(excess)) if excess != Excess::Memory => {
            let mut sweep = Sweep::from_states(filter.population, budget(job), excess)?;
            sweep.go_on(Vec::new(), &mut Some(Listener { report, is_provisional: false }))?;
            report_states(sweep.population, budget(job), report)
        }
        Err(failure) => Err(failure.into_fault()),
    }
}

fn run_without_beliefs(job: &Job, report: &mut Report) -> Result<()> {
    let mut options = job.options.clone();
    options.disabled.push(Shortcut::Beliefs);
    report.start_again();
    filter(&Job { options: &options, ..*job }, report)
}

/// Gives up as soon as a run would be sampled or pruned, and says why.
pub fn run_unless_sampled(job: &Job, report: &mut Report) -> Result<Option<Excess>> {
    exactly_or(job, job.goal(), report, |report| filter_unless_sampled(job, Allowance::UNLIMITED, report))
}

/// The same, by the filter alone and within an `allowance`.
pub fn filter_unless_sampled(job: &Job, allowance: Allowance, report: &mut Report) -> Result<Option<Excess>> {
    let mut filter = Filter::new(job, job.goal(), budget(job), Overflow::GiveUp);
    filter.budget.allowance = allowance;
    match filter.run(report) {
        Ok(()) => report_filter(filter, report),
        Err(Failure::TooLarge(excess)) => Ok(Some(excess)),
        Err(Failure::Fault(fault)) => Err(fault),
    }
}

/// Why beliefs have not made an answer exact.
pub struct Shortfall {
    pub excess: Excess,
    pub has_delayed: bool,
    /// If one was made.
    pub survey: Option<Survey>,
}

/// As [`run_unless_sampled`], for a program that is known to have a continuous draw.
pub fn sum_out_beliefs(job: &Job, allowance: Allowance, report: &mut Report) -> Result<Option<Shortfall>> {
    let mut filter = Filter::new(job, job.goal(), budget(job), Overflow::GiveUp);
    filter.budget.allowance = allowance;
    filter.delay.is_expected = true;
    filter.tails = Tails::shallow();
    let outcome = filter.run(report);
    let (has_delayed, survey) = (filter.delay.has_delayed(), filter.delay.survey);
    let excess = match outcome {
        Ok(()) => report_filter(filter, report)?.map(|_| Excess::Beliefs),
        Err(Failure::TooLarge(excess)) => Some(excess),
        Err(Failure::Fault(fault)) => return Err(fault),
    };
    Ok(excess.map(|excess| Shortfall { excess, has_delayed, survey }))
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
    let mut summed = Report::default();
    let options = Options { filtering: true, draws: false, best: false, ..job.options.clone() };
    filter(&Job { options: &options, predicts: false, watcher: &(), ..*job }, &mut summed)?;
    let mut filter = Filter::new(job, Goal::BestRun, budget(job), Overflow::Prune);
    filter.run(report).map_err(|failure| match failure {
        Failure::TooLarge(excess) if excess != Excess::Memory => {
            Fault::new(format!("--best needs every draw to be discrete and narrow, or to stay a belief, but {excess}"))
        }
        failure => failure.into_fault(),
    })?;
    if filter.population.diagnostics.states.mass_pruned.is_some() {
        report.warn(Warning::BestRunPruned);
    }
    report.answer.effort = summed.answer.effort;
    conclude(filter.population, budget(job), report)?;
    (report.answer.log_evidence, report.answer.log_evidence_mcse) = (summed.answer.log_evidence, None);
    Ok(())
}

/// Reports a sweep that has ended, unless it is an inner query's, and no built-in distribution is one of its posteriors.
pub fn report_filter(mut filter: Filter, report: &mut Report) -> Result<Option<Excess>> {
    let wants_distributions = !filter.population.job.options.draws;
    filter.delay.report(&mut filter.population, report);
    let budget = filter.delay.size.unwrap_or(budget(filter.population.job));
    report.memos = vec![filter.batch.arenas.take_outcomes()];
    report_states(filter.population, budget, report)?;
    let mut heap = Heap::over(Store::none(), Store::none());
    let mut closed = report.tallies.iter().flatten().filter(|tally| wants_distributions && tally.values.is_closed());
    Ok(closed.any(|tally| heap.region(|heap| tally.values.closed_form(heap).is_none())).then_some(Excess::Continuous))
}

pub fn report_states<M: Members>(population: Population<M>, budget: usize, report: &mut Report) -> Result<()> {
    let diagnostics = &population.diagnostics;
    if population.log_evidence() == f64::NEG_INFINITY {
        report.answer.exact = diagnostics.is_exact();
        return Err(extinction(&population));
    }
    let effort = &mut report.answer.effort;
    effort.particles = Some(budget);
    effort.peak_states = Some(diagnostics.states.peak());
    effort.mass_pruned = diagnostics.states.mass_pruned;
    pruning_warning(diagnostics).into_iter().for_each(|warning| report.warn(warning));
    conclude(population, budget, report)
}

/// The fault of a filter whose runs have all died.
pub fn extinction<M: Members>(population: &Population<M>) -> Fault {
    if population.diagnostics.is_exact() {
        return population.latest_death.impossible();
    }
    let help = "it is impossible, or the budget is too small: try more --particles";
    population.latest_death.fault("no run that the filter kept satisfies the evidence", help)
}

pub fn pruning_warning(diagnostics: &Diagnostics) -> Option<Warning> {
    diagnostics.states.mass_pruned.filter(|&share| share > 0.5).map(|share| Warning::MassPruned { share })
}
