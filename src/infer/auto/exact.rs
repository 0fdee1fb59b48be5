//! The attempt at an exact answer, which is given up once it has cost more than waiting for it is worth.

use crate::compile::{Join, Kind};
use crate::dist;
use crate::fault::Result;
use crate::infer::job::{Job, Report};
use crate::infer::marginal::{self, Allowance, DEFAULT_BUDGET, SLACK, Shortfall, least_states};
use crate::infer::population::Excess;
use crate::infer::{DEFAULT_SAMPLES, forward};
use crate::library::{Operator, registry};
use crate::options::{Backend, Options};
use crate::random::Rng;
use crate::shortcut::Shortcut;
use crate::vm::Pause;

const PILOT_RUNS: u64 = 2;
/// An attempt may do this much work, in about nanoseconds; half as much if there is no evidence for a sampler to fail at.
const WORK: u64 = 600_000_000;
/// Along a series it may also do this many times what a sampler would. States that fit step after step seldom stop fitting.
const SAMPLERS_WORTH: u64 = 8;
/// The states that the filter tries with first. Only if those are too few is it worth forecasting how many there are.
const FIRST_BUDGET: usize = 2000;

/// What the program's text and a few runs from its prior show.
pub struct Pilot {
    pub has_continuous_draw: bool,
    pub has_evidence: bool,
    /// Whether any of it is more than a `condition`.
    pub has_weights: bool,
    pub has_inner_query: bool,
    /// Whether some loop or recursion both draws and observes.
    pub has_steps: bool,
    /// The most steps of the machine that a run has taken, if any has been made to its end.
    pub longest_run: u64,
}

pub enum Attempt {
    Answered,
    Failed(Obstacle),
}

pub enum Obstacle {
    /// Every draw that was met is discrete.
    Size(Excess),
    /// With what beliefs made of it, if they were tried.
    Continuous(Option<Shortfall>),
}

impl Pilot {
    pub fn of(job: &Job, rng: &mut Rng) -> Result<Pilot> {
        let (mut pilot, mut machine) = (Pilot::of_text(job), job.lone_machine());
        machine.mode.predicts = false;
        for _ in 0..PILOT_RUNS {
            job.start(&mut machine)?;
            while let Pause::Draw(dist) = forward::advance(&mut machine)? {
                if dist::family_of(dist).support(&machine.cx.heap, dist).count().is_none() {
                    return Ok(Pilot { has_continuous_draw: true, ..pilot });
                }
                let value = forward::draw(&mut machine, dist, rng);
                machine.give(value);
            }
            pilot.longest_run = pilot.longest_run.max(machine.cx.steps);
        }
        Ok(pilot)
    }

    /// With no run, so the attempt itself finds any continuous draw.
    pub fn of_text(job: &Job) -> Pilot {
        let has =
            |test: fn(&Kind) -> bool| job.code.program.instructions.iter().any(|instruction| test(&instruction.kind));
        Pilot {
            has_continuous_draw: false,
            has_evidence: has(|kind| matches!(kind, Kind::Observe | Kind::Factor | Kind::Condition)),
            has_weights: has(|kind| matches!(kind, Kind::Observe | Kind::Factor)),
            has_inner_query: has(|kind| {
                use Operator::{Conditional, Evidence, Infer};
                matches!(kind, &Kind::Builtin(number) if matches!(registry()[number].operator, Some(Conditional | Evidence | Infer)))
            }),
            has_steps: has(|kind| matches!(kind, Kind::Loop(_, Join::Step) | Kind::Enter(Join::Step))),
            longest_run: 0,
        }
    }
}

/// Fills `report` only if the marginal filter or elimination answers with nothing sampled or pruned.
pub fn attempt(job: &Job, pilot: &Pilot, report: &mut Report, rng: &mut Rng) -> Result<Attempt> {
    let (mut own, allowance) = (report.blank(), allowance(job, pilot));
    let obstacle = if !pilot.has_continuous_draw {
        let excess = marginal::exactly_or(job, job.goal(), &mut own, |own| enumerate(job, pilot, allowance, own, rng))?;
        excess.map(|excess| match excess {
            Excess::Continuous | Excess::Beliefs => Obstacle::Continuous(None),
            excess => Obstacle::Size(excess),
        })
    } else if job.allows(Shortcut::Beliefs) {
        let shortfall = marginal::sum_out_beliefs(job, allowance, &mut own)
            .inspect_err(|_| report.answer.exact = own.answer.exact)?;
        shortfall.map(|shortfall| Obstacle::Continuous(Some(shortfall)))
    } else {
        Some(Obstacle::Continuous(None))
    };
    if let Some(obstacle) = obstacle {
        return Ok(Attempt::Failed(obstacle));
    }
    let reason = match own.answer.effort.elimination {
        _ if pilot.has_continuous_draw => "every continuous draw is linear and Gaussian, or conjugate",
        Some(_) => "every draw is discrete, and the tables that sum them out are small enough",
        None => "every draw is discrete, and the states fit the budget",
    };
    *report = own;
    (report.answer.backend, report.answer.reason) = (Backend::Marginal, Some(reason.into()));
    Ok(Attempt::Answered)
}

/// Whoever raises the budget of states, or the size of the sampler, is ready to wait that much longer.
fn allowance(job: &Job, pilot: &Pilot) -> Allowance {
    let work = if pilot.has_evidence { WORK } else { WORK / 2 };
    let patience = (marginal::budget(job) / DEFAULT_BUDGET).max(1) as u64;
    let runs = job.options.particles.max(job.options.samples).unwrap_or(0).max(DEFAULT_SAMPLES);
    Allowance::against_sampler(work.saturating_mul(patience), SAMPLERS_WORTH.saturating_mul(runs as u64))
}

/// Tries the marginal filter, and says why it gave up if it did.
fn enumerate(
    job: &Job,
    pilot: &Pilot,
    allowance: Allowance,
    report: &mut Report,
    rng: &mut Rng,
) -> Result<Option<Excess>> {
    // Evidence keeps the states of a series few, which runs from the prior cannot foresee.
    if pilot.has_steps {
        return marginal::filter_unless_sampled(job, allowance, report);
    }
    let budget = marginal::budget(job);
    let small = Options { particles: Some(budget.min(FIRST_BUDGET)), ..job.options.clone() };
    let excess = marginal::filter_unless_sampled(&Job { options: &small, ..*job }, allowance, report)?;
    report.answer.effort.particles = Some(budget);
    let is_final = excess.is_none_or(|excess| matches!(excess, Excess::Continuous | Excess::Work));
    if is_final || budget <= FIRST_BUDGET || least_states(job, rng)? > budget as f64 * SLACK as f64 {
        return Ok(excess);
    }
    *report = report.blank();
    marginal::filter_unless_sampled(job, allowance, report)
}
