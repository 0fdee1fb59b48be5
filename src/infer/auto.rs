//! Chooses a backend from what the program does.

use super::forward;
use super::job::{Job, Report};
use super::marginal::{self, SLACK, Shortfall, Survey, least_states};
use super::population::Excess;
use super::smc;
use super::structure::{Dependencies, Structure};
use crate::compile::{Join, Kind};
use crate::dist;
use crate::fault::{FaultKind, Result};
use crate::options::{Backend, Options};
use crate::random::{self, Rng};
use crate::shortcut::Shortcut;
use crate::vm::Pause;

/// The runs from the prior that look for a continuous draw, before any time goes into enumerating.
const PILOT_RUNS: usize = 2;
const FIRST_BUDGET: usize = 2000;
/// The particles of a filter that each run of an outer query makes anew.
const INNER_PARTICLES: usize = 500;
pub const FOR_STREAM: &str = "a stream is read once, and the marginal filter takes any program";
const FITS: &str = "every draw is discrete, and the states fit the budget";
const SUMS_OUT: &str = "every draw is discrete, and the tables that sum them out are small enough";

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let mut rng = random::stream(job.options.seed, &[random::PILOT]);
    let (backend, mut reason) = if job.server.stream().is_some() {
        (Backend::Marginal, FOR_STREAM.into())
    } else if meets_continuous_draw(job, &mut rng)? {
        let Some(chosen) = try_beliefs(job, report, &mut rng)? else { return Ok(()) };
        chosen
    } else {
        let mut attempt = report.blank();
        match marginal::exactly_or(job, job.goal(), &mut attempt, |report| enumerate(job, report, &mut rng))? {
            Some(Excess::Continuous | Excess::Beliefs) => for_continuous(job, report.is_one_of_many, &mut rng)?,
            Some(reason) if !has(job, is_evidence) => {
                (Backend::Importance, format!("{reason}, and there is no evidence"))
            }
            Some(reason) if has(job, is_step) => {
                (Backend::Smc, format!("{reason}, and the evidence comes step by step"))
            }
            Some(reason) => (Backend::Mh, format!("{reason}, and the draws come before the evidence")),
            None => {
                *report = attempt;
                report.answer.backend = Backend::Marginal;
                report.answer.reason =
                    Some(if report.answer.effort.elimination.is_some() { SUMS_OUT } else { FITS }.into());
                return Ok(());
            }
        }
    };
    let is_inner_filter = report.is_one_of_many && backend == Backend::Smc;
    let particles = job.options.particles.or(is_inner_filter.then_some(INNER_PARTICLES));
    let options_for = |backend| Options { backend, particles, ..job.options.clone() };
    if backend != Backend::Nuts {
        super::run(&Job { options: &options_for(backend), ..*job }, report)?;
    } else if super::nuts::run_if_suited(&Job { options: &options_for(backend), ..*job }, report)? {
        report.answer.backend = backend;
    } else {
        super::run(&Job { options: &options_for(Backend::Mh), ..*job }, report)?;
        reason += ", but a gradient cannot move them all";
    }
    report.answer.reason = Some(reason);
    Ok(())
}

/// Tries the marginal filter, and says why it gave up if it did. A small budget goes first, since the full one takes
/// seconds to outgrow.
fn enumerate(job: &Job, report: &mut Report, rng: &mut Rng) -> Result<Option<Excess>> {
    let budget = marginal::budget(job);
    let small = Options { particles: Some(budget.min(FIRST_BUDGET)), ..job.options.clone() };
    let reason = marginal::filter_unless_sampled(&Job { options: &small, ..*job }, report)?;
    report.answer.effort.particles = Some(budget);
    if reason.is_none_or(|reason| reason == Excess::Continuous) || budget <= FIRST_BUDGET {
        return Ok(reason);
    }
    if least_states(job, rng)? > budget as f64 * SLACK as f64 {
        return Ok(reason);
    }
    *report = report.blank();
    marginal::filter_unless_sampled(job, report)
}

fn meets_continuous_draw(job: &Job, rng: &mut Rng) -> Result<bool> {
    let mut machine = job.lone_machine();
    machine.mode.predicts = false;
    for _ in 0..PILOT_RUNS {
        job.start(&mut machine)?;
        while let Pause::Draw(dist) = forward::advance(&mut machine)? {
            if dist::family_of(dist).support(&machine.cx.heap, dist).count().is_none() {
                return Ok(true);
            }
            let value = forward::draw(&mut machine, dist, rng);
            machine.give(value);
        }
    }
    Ok(false)
}

/// Answers by beliefs if they make the answer exact, or do better than a sampler would. Otherwise it gives the sampler.
fn try_beliefs(job: &Job, report: &mut Report, rng: &mut Rng) -> Result<Option<(Backend, String)>> {
    if !job.allows(Shortcut::Beliefs) {
        return for_continuous(job, report.is_one_of_many, rng).map(Some);
    }
    let mut attempt = report.blank();
    let mut reason = "every continuous draw is linear and Gaussian, or conjugate";
    let shortfall =
        marginal::sum_out_beliefs(job, &mut attempt).inspect_err(|_| report.answer.exact = attempt.answer.exact)?;
    if let Some(Shortfall { excess, has_delayed, mut survey }) = shortfall {
        let mut survey = || *survey.get_or_insert_with(|| Survey::of(job));
        let may_pay = excess != Excess::Beliefs && has(job, is_evidence);
        let is_drawn_last = |survey: Survey| survey.pays() && survey.has_sampled && !survey.observes_after_sampling;
        let states = if may_pay && has_delayed && excess != Excess::States && is_drawn_last(survey()) {
            reason = "beliefs take in all the evidence, and are then drawn from";
            job.options.samples.unwrap_or(survey().states())
        } else {
            let sampler = for_continuous(job, report.is_one_of_many, rng)?;
            if !(may_pay && sampler.0 == Backend::Smc && survey().pays()) {
                return Ok(Some(sampler));
            }
            // Particles with beliefs cost far more than plain ones, so they are for where those fail.
            attempt = report.blank();
            if survey().has_sampled && smc::run_provisionally(job, &mut attempt)? {
                *report = attempt;
                (report.answer.backend, report.answer.reason) = (Backend::Smc, Some(sampler.1));
                return Ok(None);
            }
            reason = "the evidence comes step by step, and beliefs sum out some of the draws";
            survey().states()
        };
        let options = Options { particles: job.options.particles.or(Some(states)), ..job.options.clone() };
        marginal::run(&Job { options: &options, ..*job }, report)?;
    } else {
        *report = attempt;
    }
    (report.answer.backend, report.answer.reason) = (Backend::Marginal, Some(reason.into()));
    Ok(None)
}

fn for_continuous(job: &Job, is_inner: bool, rng: &mut Rng) -> Result<(Backend, String)> {
    let chosen = if !has(job, is_evidence) {
        (Backend::Importance, "a draw is continuous, and there is no evidence")
    } else if job.options.filtering {
        (Backend::Smc, "a draw is continuous, and a filter is asked for")
    } else if is_inner {
        (Backend::Smc, "a draw is continuous, and the outer query may need the evidence")
    } else {
        let structure = match Dependencies::find(job, rng) {
            Err(fault) if fault.kind == FaultKind::Impossible => None,
            found => found?.map(|run| run.structure()),
        };
        match structure {
            Some(Structure::Parameters) => {
                (Backend::Nuts, "there are continuous parameters that hold for the whole run")
            }
            Some(Structure::EvolvingState) => (Backend::Smc, "a continuous state evolves from step to step"),
            None if has(job, is_step) => (Backend::Smc, "a draw is continuous, and the evidence comes step by step"),
            None => (Backend::Mh, "a draw is continuous, and the draws come before the evidence"),
        }
    };
    Ok((chosen.0, chosen.1.into()))
}

fn has(job: &Job, test: fn(&Kind) -> bool) -> bool {
    job.code.program.instructions.iter().any(|instruction| test(&instruction.kind))
}

fn is_evidence(kind: &Kind) -> bool {
    matches!(kind, Kind::Observe | Kind::Factor | Kind::Condition)
}

fn is_step(kind: &Kind) -> bool {
    matches!(kind, Kind::Loop(_, Join::Step) | Kind::Enter(Join::Step))
}
