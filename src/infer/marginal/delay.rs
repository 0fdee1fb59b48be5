//! How the filter keeps beliefs, and what it does once they cannot make the answer exact.
//!
//! Where a number has to be drawn, states become particles that keep the rest of their beliefs: a Rao-Blackwellised filter
//! (Doucet, de Freitas, Murphy and Russell 2000). Where that gains nothing, the sweep gives way to one without beliefs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::prune::{Budget, Overflow, SLACK, log_weights, select, thin};
use super::state::State;
use super::survey::Survey;
use crate::answer::Conjugate;
use crate::belief::{self, Record, Terms};
use crate::compile::Join;
use crate::fault::Fault;
use crate::infer::history::Goal;
use crate::infer::job::{Job, Report};
use crate::infer::population::{Excess, Failure, Population, Run, Stop};
use crate::infer::weights::{effective_size, exponentiate};
use crate::math::{Scaled, exp, ln, log_sum_exp};
use crate::shortcut::Shortcut;

/// The most Gaussian numbers that a run may hold at once. On a stream their belief is factorised anew for each row.
const MOST_GAUSSIANS: usize = 1024;
const MOST_STREAMED_GAUSSIANS: usize = 192;
/// Unless a budget is given, more than a few states are kept exact only if that will take no more than this much work.
const FEW_STATES: usize = 64;
const MOST_WORK: u64 = 1 << 30;
/// Until this much has been done, it is too soon to tell whether runs merge.
const WORK_BEFORE_FORESIGHT: u64 = 1 << 23;
/// Where runs merge, the states may well stop growing, and to prune them would save little. They may then take this much.
const MOST_WORK_WHILE_MERGING: u64 = 1 << 34;
/// Where the answer cannot be exact, states become particles in a step that has them wait more often than this, as a loop
/// that breaks sticks does.
const MOST_WAITS_IN_STEP: usize = 32;
/// Particles have merged little if no more than one in so many has.
const STATES_PER_MERGE: u64 = 16;
/// The rate of work is measured over at least this many of the machine's steps.
const LEAST_STRIDE: u64 = 100;

pub fn terms(job: &Job) -> Terms {
    let room = (job.options.limits.max_memory / 64).min(1 << 25);
    let most = if job.server.stream().is_some() { MOST_STREAMED_GAUSSIANS } else { MOST_GAUSSIANS };
    Terms {
        filters: job.options.filtering && job.options.lag.is_none() && !job.options.best,
        is_joint: job.options.draws || job.call.is_some(),
        draws_at_once: false,
        most_gaussians: most.min((room / 2).isqrt()),
        room,
    }
}

/// What the workers have met.
#[derive(Default)]
pub struct Findings {
    families: [bool; Conjugate::ALL.len()],
    is_too_large: bool,
    /// Whether particles have drawn since the last step.
    has_drawn: bool,
    /// Of the runs that have ended after exact evidence: their number, and the least and the greatest of their pins.
    pinned: usize,
    pins: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Delay {
    pub is_on: bool,
    /// Whether the program is known to have a continuous draw.
    pub is_expected: bool,
    /// Whether the sweep can be made again without beliefs.
    pub may_give_way: bool,
    /// If the states that go next are to be sampled, the log weight of one particle.
    pub log_particle: Option<f64>,
    pub has_sampled: bool,
    /// How many states are kept, once the answer is not exact.
    pub size: Option<usize>,
    findings: Mutex<Findings>,
    has_delayed: bool,
    pub survey: Option<Survey>,
    /// The work done and the length of the runs, when their rate was last measured.
    pace: (u64, u64),
    /// How often states have waited since the last step.
    waits_in_step: usize,
    /// How many runs had merged when the weights were last looked at.
    merged: u64,
}

impl Findings {
    pub fn take_in(&mut self, record: Record) {
        self.families.iter_mut().zip(record.families).for_each(|(own, other)| *own |= other);
        self.is_too_large |= record.is_too_large;
        self.has_drawn |= record.has_drawn;
    }

    pub fn note_end(&mut self, pins: u64) {
        let (least, greatest) = self.pins.unwrap_or((pins, pins));
        self.pins = Some((least.min(pins), greatest.max(pins)));
        self.pinned += 1;
    }
}

impl Delay {
    pub fn new(job: &Job) -> Delay {
        Delay { is_on: job.allows(Shortcut::Beliefs), may_give_way: true, ..Delay::default() }
    }

    pub fn restart(&mut self) {
        let Delay { is_on, is_expected, may_give_way, survey, .. } = *self;
        *self = Delay { is_on, is_expected, may_give_way, survey, ..Delay::default() };
    }

    /// One for a sample of so many of the same states.
    pub fn for_sample(&self, size: usize) -> Delay {
        let Delay { is_on, has_sampled, has_delayed, survey, .. } = *self;
        Delay { is_on, has_sampled, has_delayed, survey, size: self.size.map(|_| size), ..Delay::default() }
    }

    /// Readies it for the same sweep without beliefs.
    pub fn turn_off(&mut self) {
        *self = Delay::default();
    }

    /// Readies it for states that come from a checkpoint, and hold beliefs.
    pub fn expect_beliefs(&mut self) {
        self.has_delayed = true;
    }

    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether any state of this sweep has held a belief.
    #[inline]
    pub fn has_delayed(&self) -> bool {
        self.has_delayed
    }

    pub fn survey(&mut self, job: &Job) -> Survey {
        // A stream that cannot start again has lost its first rows.
        *self.survey.get_or_insert_with(|| if self.may_give_way { Survey::of(job) } else { Survey::default() })
    }

    /// Takes in what the workers have found in expanding a bucket.
    #[inline]
    pub fn check(&mut self, population: &mut Population<State>) -> Result<(), Failure> {
        self.log_particle = None;
        let findings = self.findings.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.has_delayed |= findings.families.contains(&true);
        let ended = population.diagnostics.states.ended;
        if findings.pins.is_some_and(|(least, greatest)| least != greatest || findings.pinned != ended) {
            return Err(self.unlike_densities());
        }
        if std::mem::take(&mut findings.is_too_large) {
            if self.may_give_way {
                return Err(Failure::TooLarge(Excess::Beliefs));
            }
            population.diagnostics.particles.get_or_insert_default();
            (self.is_on, self.has_sampled) = (false, true);
            self.size.get_or_insert(Survey::default().states().min(super::budget(population.job)));
        }
        Ok(())
    }

    /// A point mass outweighs any density, so runs are weighed against each other only if they have equal pins.
    fn unlike_densities(&self) -> Failure {
        if self.may_give_way {
            return Failure::TooLarge(Excess::Continuous);
        }
        let fault = Fault::new("evidence with no noise has a density in some runs, and a probability in others");
        fault.help("give it some noise").into()
    }

    /// Decides what becomes of the `states` of a bucket, and lowers the budget once the answer cannot be exact.
    pub fn review(
        &mut self,
        population: &mut Population<State>,
        (stop, states): (Stop, &mut Vec<Run<State>>),
        budget: &mut Budget,
    ) -> Result<(), Failure> {
        if !self.has_delayed && !self.is_expected && !self.has_sampled {
            return Ok(());
        }
        let is_step = matches!(stop, Stop::Join(Join::Step, _) | Stop::Await);
        if is_step && self.has_delayed && states.len() > 1 {
            let heap = population.heap();
            if states
                .iter()
                .any(|state| belief::pins_of(&heap, state.frozen) != belief::pins_of(&heap, states[0].frozen))
            {
                return Err(self.unlike_densities());
            }
        }
        // Particles that drew in one step will most likely draw in the next, and need not wait again for that.
        let has_drawn = is_step && self.has_sampled && std::mem::take(&mut self.findings().has_drawn);
        let is_inexact =
            self.has_delayed && !population.diagnostics.is_exact() && population.history.goal != Goal::BestRun;
        let is_crowded = self.size.is_some() || states.len() > FEW_STATES;
        let is_endless = is_inexact && is_crowded && self.waits_in_step > MOST_WAITS_IN_STEP;
        self.waits_in_step = if is_step { 0 } else { self.waits_in_step + 1 };
        // A state stops between instructions where it needs a believed number, and also where unions have left it.
        let needs_number =
            stop == Stop::Parted && states.iter().any(|state| belief::is_held(&population.heap(), state.frozen));
        if has_drawn || needs_number || stop == Stop::Draw && self.has_sampled || is_endless {
            self.sample(population, states, budget, Excess::Continuous)?;
        } else if is_step && self.has_sampled {
            self.note_ess(population, states);
        } else if self.size.is_none() && states.len() > FEW_STATES {
            if budget.overflow == Overflow::GiveUp && self.survey(population.job).has_sampled {
                return Err(Failure::TooLarge(Excess::Continuous));
            }
            let most = if is_step { budget.states } else { budget.states.saturating_mul(SLACK) };
            if states.len() > most || self.will_take_too_long(population, states) {
                self.give_up_exactness(population.job, budget, Excess::States)?;
            }
        }
        budget.states = budget.states.min(self.size.unwrap_or(usize::MAX));
        Ok(())
    }

    /// Whether the work would outgrow its limit, even if the states grew no more.
    fn will_take_too_long(&mut self, population: &Population<State>, states: &[Run<State>]) -> bool {
        if population.job.options.particles.is_some() || population.progress.steady_work < WORK_BEFORE_FORESIGHT {
            return false;
        }
        let (work, steps) = (population.progress.steady_work, states[0].counters.steps);
        let (earlier_work, earlier_steps) = self.pace;
        let mut foreseen = work;
        if steps >= earlier_steps + LEAST_STRIDE {
            let left = self.survey(population.job).steps.unwrap_or(0).saturating_sub(steps);
            foreseen = work.saturating_add(((work - earlier_work) / (steps - earlier_steps)).saturating_mul(left));
            self.pace = (work, steps);
        }
        let is_merging = population.progress.merged >= states.len() as u64;
        foreseen > if is_merging { MOST_WORK_WHILE_MERGING } else { MOST_WORK }
    }

    /// Sets the number of states to go on with, or fails for this `excess` if beliefs are of no more use.
    fn give_up_exactness(&mut self, job: &Job, budget: &Budget, excess: Excess) -> Result<usize, Failure> {
        if let Some(size) = self.size {
            return Ok(size);
        }
        let may_fail = self.may_give_way || !self.has_delayed;
        if budget.overflow == Overflow::GiveUp || !self.is_on || may_fail && !self.survey(job).pays() {
            return Err(Failure::TooLarge(excess));
        }
        let size = job.options.particles.unwrap_or_else(|| self.survey(job).states());
        Ok(*self.size.insert(size.clamp(1, budget.states)))
    }

    /// Has the `states`, which wait at something that cannot be enumerated, draw it as particles.
    pub fn sample(
        &mut self,
        population: &mut Population<State>,
        states: &mut Vec<Run<State>>,
        budget: &mut Budget,
        excess: Excess,
    ) -> Result<(), Failure> {
        if population.history.goal == Goal::BestRun || excess == Excess::Memory {
            return Err(Failure::TooLarge(excess));
        }
        let size = self.give_up_exactness(population.job, budget, excess)?;
        let log_particle = log_sum_exp(&log_weights(states)) - ln(size as f64);
        if std::mem::replace(&mut self.has_sampled, true) {
            self.note_ess(population, states);
        } else {
            population.history.labels.merges_particles = true;
            population.diagnostics.particles.get_or_insert_default().note_ess(size as f64, size as u64, size);
        }
        select(states, |weights, log_unit| {
            thin(weights.iter().copied(), Scaled::of_log(log_particle - log_unit), &mut budget.rng)
        });
        self.log_particle = Some(log_particle);
        Ok(())
    }

    /// A state in which many particles have merged is heavy with no loss, so the weights then say nothing.
    fn note_ess(&mut self, population: &mut Population<State>, states: &[Run<State>]) {
        let mut weights = log_weights(states);
        exponentiate(&mut weights);
        let ess = effective_size(weights.into_iter().map(|weight| (weight, 1.0)));
        let particles = population.diagnostics.particles.get_or_insert_default();
        particles.steps += 1;
        particles.hold_beliefs = true;
        let (size, merged) = (self.size.unwrap_or(0), population.progress.merged);
        if merged - std::mem::replace(&mut self.merged, merged).min(merged) <= size as u64 / STATES_PER_MERGE {
            particles.note_ess(ess, states.len() as u64, size);
        }
    }

    /// Says in the answer what a sweep that has ended has summed out.
    pub fn report(&self, population: &mut Population<State>, report: &mut Report) {
        let (log_evidence, findings) = (population.log_evidence(), self.findings());
        if let Some((particles, size)) = population.diagnostics.particles.as_mut().zip(self.size) {
            particles.note_ess(exp(2.0 * log_evidence - particles.squares.log()), particles.ended, size);
        }
        let families = Conjugate::ALL.into_iter().filter(|&family| findings.families[family as usize]);
        report.answer.effort.beliefs = families.collect();
        if self.has_delayed {
            population.job.shortcuts.note(Shortcut::Beliefs);
        }
    }
}
