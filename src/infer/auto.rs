//! Chooses a backend from what the program does.

use super::forward;
use super::job::{Job, Report};
use super::marginal;
use super::mh::{self, Structure};
use crate::compile::{Join, Kind};
use crate::dist::{self, Support};
use crate::fault::{FaultKind, Result};
use crate::options::{Backend, Options};
use crate::random::{self, Rng};
use crate::vm::Pause;

/// The runs from the prior that look for a continuous draw, before any time goes into enumerating.
const PILOT_RUNS: usize = 2;
const FITS: &str = "every draw is discrete, and the states fit the budget";

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let mut rng = random::stream(job.options.seed, &[u64::MAX - 1]);
    let (backend, reason) = if job.server.stream().is_some() {
        (Backend::Marginal, "a stream is read once, and the marginal filter takes any program".into())
    } else if meets_continuous_draw(job, &mut rng)? {
        for_continuous(job, &mut rng)?
    } else {
        let mut attempt = report.blank();
        match marginal::run_unless_sampled(job, &mut attempt, true)? {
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

fn meets_continuous_draw(job: &Job, rng: &mut Rng) -> Result<bool> {
    let mut machine = job.lone_machine();
    machine.mode.predicts = false;
    for _ in 0..PILOT_RUNS {
        job.start(&mut machine)?;
        while let Pause::Draw(dist) = forward::advance(&mut machine)? {
            if !matches!(
                dist::numbered(dist.extra()).support(&machine.cx.heap, dist),
                Support::Finite(_) | Support::Countable(_)
            ) {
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
