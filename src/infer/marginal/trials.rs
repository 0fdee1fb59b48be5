//! Whether elimination or the filter answers a query.
//!
//! The filter suits a model whose reachable states are few, and elimination one whose parts interact little. Which a
//! program is shows only in the work, so before either does much of that, the other gets a little.

use super::allowance::Allowance;
use super::filter::Filter;
use super::prune::Overflow;
use super::{budget, report_filter};
use crate::fault::{FaultKind, Result};
use crate::infer::elimination::{self, Effort, Verdict};
use crate::infer::history::Goal;
use crate::infer::job::{Job, Report};
use crate::infer::population::{Excess, Failure};
use crate::shortcut::Shortcut;

/// The states and the work of the filter's first trial, which is for a program so small that nothing else would gain.
const TINY_BUDGET: usize = 8;
const TINY_WORK: u64 = 60_000;
/// Those that it gets instead if a step has a few more states, of which none have merged. They may come from the only
/// draw, as of a goal.
const WIDE_BUDGET: usize = 64;
const WIDE_WORK: u64 = 300_000;
/// The states and the work that it gets before a trace may make large tables.
const SMALL_BUDGET: usize = 2000;
const SMALL_WORK: u64 = 1 << 21;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trial {
    Answered,
    Outgrown,
    /// Elimination has nothing to add to the filter.
    Settled,
}

/// Gives the exact answer by the trials if it can, and otherwise by `filter`, which says why if its answer is not exact.
pub fn exactly_or(
    job: &Job,
    goal: Goal,
    report: &mut Report,
    filter: impl FnOnce(&mut Report) -> Result<Option<Excess>>,
) -> Result<Option<Excess>> {
    let rival = |work, report: &mut Report| Ok(try_filter(job, goal, budget(job), work, report)? == Trial::Answered);
    let stages = [(TINY_BUDGET, TINY_WORK, Effort::Slight), (SMALL_BUDGET, SMALL_WORK, Effort::Bulk)];
    let mut verdict = if elimination::is_allowed(job) { Verdict::Bulky } else { Verdict::Hopeless };
    for (states, work, effort) in stages {
        if verdict == Verdict::Bulky {
            verdict = match try_filter(job, goal, states, work, report)? {
                Trial::Answered => Verdict::Answered,
                Trial::Outgrown => elimination::run(job, goal, effort, &rival, report)?,
                Trial::Settled => Verdict::Hopeless,
            };
        }
    }
    if verdict == Verdict::Answered {
        return Ok(None);
    }
    let excess = filter(report)?;
    // A filter's predictions may have gone to the watcher already, and whoever sets a budget has chosen to prune.
    let is_open = goal != Goal::Filtering && job.options.particles.is_none() && !report.answer.interrupted;
    if verdict == Verdict::Laborious && is_open && excess.is_some_and(|excess| excess != Excess::Continuous) {
        let mut attempt = report.blank();
        if elimination::run(job, goal, Effort::Full, &|_, _| Ok(false), &mut attempt)? == Verdict::Answered {
            *report = attempt;
            return Ok(None);
        }
    }
    Ok(excess)
}

fn is_merely_wide(filter: &Filter) -> bool {
    let states = filter.population.diagnostics.states.between_steps;
    filter.population.progress.merged == 0 && (TINY_BUDGET + 1..=WIDE_BUDGET).contains(&states)
}

/// Fills `report` only if the filter is exact within a budget of `states` and some `work`. The best run takes it two
/// passes, so that is left for later.
fn try_filter(job: &Job, goal: Goal, states: usize, work: u64, report: &mut Report) -> Result<Trial> {
    // Unions are slow to start, and are for more states than the first trial allows.
    let mut options = job.options.clone();
    options.disabled.extend((states < SMALL_BUDGET).then_some(Shortcut::Unions));
    let job = &Job { options: &options, ..*job };
    let mut filter = Filter::new(job, goal, states.min(budget(job)), Overflow::GiveUp);
    filter.budget.allowance = Allowance::of_work(work);
    let mut attempt = report.blank();
    match filter.run(&mut attempt) {
        Ok(()) if goal != Goal::BestRun && (filter.population.diagnostics.is_exact() || attempt.answer.interrupted) => {
            let reported = report_filter(filter, &mut attempt);
            if matches!(reported, Ok(Some(_))) {
                return Ok(Trial::Settled);
            }
            *report = attempt;
            reported.map(|_| Trial::Answered)
        }
        Err(Failure::Fault(fault)) if fault.kind != FaultKind::Impossible => Err(fault),
        Ok(()) | Err(Failure::Fault(_) | Failure::TooLarge(Excess::Continuous)) => Ok(Trial::Settled),
        Err(Failure::TooLarge(_)) if filter.delay.has_delayed() => Ok(Trial::Settled),
        Err(Failure::TooLarge(_)) if states == TINY_BUDGET && is_merely_wide(&filter) => {
            try_filter(job, goal, WIDE_BUDGET, WIDE_WORK, report)
        }
        Err(Failure::TooLarge(_)) => Ok(Trial::Outgrown),
    }
}
