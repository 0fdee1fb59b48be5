//! Chooses a backend from what the program does.

use rustc_hash::FxHashMap;

use super::forward;
use super::job::{Job, Report};
use super::marginal;
use super::mh::{self, Structure};
use super::population::SLACK;
use super::weights::least_distinct;
use crate::compile::{Join, Kind};
use crate::dist;
use crate::fault::{FaultKind, Result};
use crate::options::{Backend, Options};
use crate::random::{self, Rng};
use crate::vm::{Pause, Resume};

/// The runs from the prior that look for a continuous draw, before any time goes into enumerating.
const PILOT_RUNS: usize = 2;
const FIRST_BUDGET: usize = 2000;
/// The runs that look for each other, how far each goes, and the most work for all.
const MEETING_RUNS: usize = 12_000;
const MEETING_CHECKPOINTS: usize = 128;
const MEETING_STEPS: u64 = 200_000_000;
const FITS: &str = "every draw is discrete, and the states fit the budget";

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let mut rng = random::stream(job.options.seed, &[u64::MAX - 1]);
    let (backend, reason) = if job.server.stream().is_some() {
        (Backend::Marginal, "a stream is read once, and the marginal filter takes any program".into())
    } else if meets_continuous_draw(job, &mut rng)? {
        for_continuous(job, &mut rng)?
    } else {
        let mut attempt = report.blank();
        match enumerate(job, &mut attempt, &mut rng)? {
            Some(marginal::CONTINUOUS) => for_continuous(job, &mut rng)?,
            Some(reason) if !has(job, is_evidence) => {
                (Backend::Importance, format!("{reason}, and there is no evidence"))
            }
            Some(reason) if has(job, is_step) => {
                (Backend::Smc, format!("{reason}, and the evidence comes step by step"))
            }
            Some(reason) => (Backend::Mh, format!("{reason}, and the draws come before the evidence")),
            None if job.options.filtering && job.options.draws => (Backend::Marginal, FITS.into()),
            None => {
                *report = attempt;
                report.answer.backend = Backend::Marginal;
                report.answer.reason = Some(FITS.into());
                return Ok(());
            }
        }
    };
    super::run(&Job { options: &Options { backend, ..job.options.clone() }, ..*job }, report)?;
    report.answer.reason = Some(reason);
    Ok(())
}

/// Tries the marginal filter, and says why it gave up if it did. A small budget goes first, since the full one takes
/// seconds to outgrow.
fn enumerate(job: &Job, report: &mut Report, rng: &mut Rng) -> Result<Option<&'static str>> {
    let budget = marginal::budget(job);
    let small = Options { particles: Some(budget.min(FIRST_BUDGET)), ..job.options.clone() };
    let reason = marginal::run_unless_sampled(&Job { options: &small, ..*job }, report, true)?;
    report.answer.effort.particles = Some(budget);
    if reason.is_none_or(|reason| reason == marginal::CONTINUOUS) || budget <= FIRST_BUDGET {
        return Ok(reason);
    }
    if least_states(job, rng)? > budget as f64 * SLACK as f64 {
        return Ok(reason);
    }
    *report = report.blank();
    marginal::run_unless_sampled(job, report, true)
}

/// A number of states that some early checkpoint all but surely has, from how seldom independent runs meet there.
fn least_states(job: &Job, rng: &mut Rng) -> Result<f64> {
    let mut machine = job.lone_machine();
    machine.mode.joins = Some(Join::Quiet);
    // By the number of checkpoints before it and its instruction: the hash of each run that came to it.
    let (mut arrivals, mut steps) = (FxHashMap::<(usize, usize), Vec<u64>>::default(), 0);
    for _ in 0..MEETING_RUNS {
        machine.cx.heap.release(0);
        job.start(&mut machine)?;
        for checkpoint in 0..MEETING_CHECKPOINTS {
            let (resume, dist) = match forward::advance(&mut machine)? {
                Pause::Draw(dist) => (Resume::Across, Some(dist)),
                Pause::Join { .. } => (Resume::Before, None),
                _ => break,
            };
            if checkpoint % 8 == 7 {
                let run = machine.freeze(resume);
                arrivals.entry((checkpoint, machine.pc())).or_default().push(machine.cx.heap.hash(run));
            }
            if let Some(dist) = dist {
                let value = forward::draw(&mut machine, dist, rng);
                machine.give(value);
            }
        }
        steps += machine.cx.steps + machine.cx.heap.top() as u64;
        if steps > MEETING_STEPS {
            break;
        }
    }
    Ok(arrivals.into_values().map(least_distinct).fold(0.0, f64::max))
}

fn meets_continuous_draw(job: &Job, rng: &mut Rng) -> Result<bool> {
    let mut machine = job.lone_machine();
    machine.mode.predicts = false;
    for _ in 0..PILOT_RUNS {
        job.start(&mut machine)?;
        while let Pause::Draw(dist) = forward::advance(&mut machine)? {
            if dist::numbered(dist.extra()).support(&machine.cx.heap, dist).count().is_none() {
                return Ok(true);
            }
            let value = forward::draw(&mut machine, dist, rng);
            machine.give(value);
        }
    }
    Ok(false)
}

fn for_continuous(job: &Job, rng: &mut Rng) -> Result<(Backend, String)> {
    let chosen = if !has(job, is_evidence) {
        (Backend::Importance, "a draw is continuous, and there is no evidence")
    } else if job.options.filtering {
        (Backend::Smc, "a draw is continuous, and a filter is asked for")
    } else {
        let structure = match mh::structure(job, rng) {
            Err(fault) if fault.kind == FaultKind::Impossible => None,
            found => found?,
        };
        match structure {
            Some(Structure::Parameters) => (Backend::Mh, "there are continuous parameters that hold for the whole run"),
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
