//! Chooses a backend from what the program does.
//!
//! It first tries for an `exact` answer, within a bound. Failing that, the program's kind gives a `ladder` of samplers, which
//! it climbs until one passes its checks.

mod exact;
mod ladder;
mod sampler;

use self::exact::{Attempt, Pilot};
use self::ladder::Ladder;
use super::job::{Job, Report};
use super::{marginal, smc};
use crate::fault::{Fault, FaultKind, Result};
use crate::options::{Backend, Options};
use crate::random;

pub const FOR_STREAM: &str = "a stream is read once, and the marginal filter takes any program";
const TRIAL_PARTICLES: usize = 500;

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    if job.server.stream().is_some() {
        marginal::run(job, report)?;
        (report.answer.backend, report.answer.reason) = (Backend::Marginal, Some(FOR_STREAM.into()));
        return Ok(());
    }
    let mut rng = random::stream(job.options.seed, &[random::PILOT]);
    let pilot = Pilot::of(job, &mut rng)?;
    match exact::attempt(job, &pilot, report, &mut rng)? {
        Attempt::Answered => Ok(()),
        Attempt::Failed(obstacle) => {
            Ladder::choose(job, &pilot, obstacle, report.is_one_of_many, &mut rng)?.climb(job, report)
        }
    }
}

/// Does just enough to meet a program's faults, and to learn whether some run satisfies its evidence.
pub fn try_out(job: &Job) -> Result<()> {
    let small = Options { particles: Some(TRIAL_PARTICLES), samples: None, ..job.options.clone() };
    let (trial, mut report) = (&Job { options: &small, ..*job }, Report::default());
    let mut rng = random::stream(job.options.seed, &[random::PILOT]);
    if let Attempt::Failed(_) = exact::attempt(trial, &Pilot::of_text(trial), &mut report, &mut rng)? {
        match smc::run(trial, &mut report) {
            // The evidence may only be rare.
            Err(fault) if fault.kind == FaultKind::Impossible => marginal::run(job, &mut report)?,
            outcome => outcome?,
        }
    }
    if report.answer.interrupted { Err(Fault::interrupted()) } else { Ok(()) }
}
