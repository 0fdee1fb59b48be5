//! What one run with beliefs shows about a program: whether they pay where the answer cannot be exact, and what they cost.

use super::delay::terms;
use crate::belief::Beliefs;
use crate::compile::Join;
use crate::dist::{self, Support};
use crate::infer::forward;
use crate::infer::job::Job;
use crate::random;
use crate::vm::{Machine, Pause};

/// The cost of a state is measured over this much work, in about the machine's steps.
const MEASURED_WORK: u64 = 1 << 20;
/// What it costs a state to wait for the others.
const WORK_PER_WAIT: u64 = 400;
/// Beliefs that cost a state more than this for each observation, and for so many besides, are too dear to keep many of.
const MOST_WORK_PER_EVIDENCE: u64 = 10_000;
const FREE_EVIDENCE: u64 = 100;
/// The default number of inexact states is what some work pays for, but no fewer than the least. Particles need more than
/// states that are only pruned.
const PRUNED: Allowance = Allowance { work: 1 << 26, least: 256 };
const SAMPLED: Allowance = Allowance { work: 1 << 31, least: 1000 };
const MOST_STATES: usize = 10_000;
/// A draw with more outcomes is mostly made once, and not by every state.
const MOST_OUTCOMES: u64 = 8;

struct Allowance {
    work: u64,
    least: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Survey {
    /// Whether some continuous number had to be drawn, and whether any evidence followed that.
    pub has_sampled: bool,
    pub observes_after_sampling: bool,
    /// The length of the run, in the machine's steps, if it ended.
    pub steps: Option<u64>,
    has_absorbed: bool,
    /// From the first draw that was made, where runs would part.
    work: u64,
    evidence: u64,
    /// Its finite draws, and their outcomes in all, as far as those count.
    draws: u64,
    outcomes: u64,
}

impl Survey {
    /// A fault only ends the run, since the filter will meet it too. So does a row that has not come yet.
    pub fn of(job: &Job) -> Survey {
        let mut machine = job.lone_machine();
        (machine.mode.predicts, machine.mode.joins) = (false, Some(Join::Step));
        let (mut survey, mut beliefs) = (Survey::default(), Beliefs::default());
        beliefs.terms = terms(job);
        if job.start(&mut machine).is_ok() {
            beliefs.thaw(&mut machine);
            survey.follow(job, &mut machine, &mut beliefs);
        }
        survey.has_absorbed = beliefs.record.absorbed > 0 && !beliefs.record.is_too_large;
        survey
    }

    fn follow(&mut self, job: &Job, machine: &mut Machine, beliefs: &mut Beliefs) {
        let mut rng = random::stream(job.options.seed, &[random::PILOT]);
        let mut parting = None;
        while let Ok(pause) = beliefs.run(machine, None) {
            let (work, evidence) = (machine.cx.steps + beliefs.record.work, machine.counters().visits());
            self.observes_after_sampling |= std::mem::take(&mut machine.observed) && self.has_sampled;
            if matches!(pause, Pause::Draw(_) | Pause::Symbolic) {
                parting.get_or_insert((work, evidence));
            }
            let is_measuring = self.work < MEASURED_WORK;
            if let Some((work_before, evidence_before)) = parting.filter(|_| is_measuring) {
                (self.work, self.evidence) = (work - work_before, evidence - evidence_before);
            }
            match pause {
                _ if beliefs.record.is_too_large || self.has_sampled && !is_measuring => break,
                Pause::Join { .. } if parting.is_some() && is_measuring => {
                    beliefs.record.work += WORK_PER_WAIT;
                    beliefs.tidy(machine);
                }
                Pause::Join { .. } => {}
                Pause::Draw(dist) => {
                    let support = dist::family_of(dist).support(&machine.cx.heap, dist);
                    self.has_sampled |= !matches!(support, Support::Finite(_) | Support::Countable(_));
                    if let Support::Finite(outcomes @ 2..) = support {
                        (self.draws, self.outcomes) = (self.draws + 1, self.outcomes + outcomes.min(MOST_OUTCOMES));
                    }
                    let value = forward::draw(machine, dist, &mut rng);
                    beliefs.give(machine, value);
                }
                Pause::Symbolic => self.has_sampled |= beliefs.look(machine, Some(&mut rng)),
                Pause::Done(_) => {
                    self.steps = Some(machine.cx.steps);
                    return;
                }
                _ => break,
            }
        }
        // Nothing is known of the rest.
        self.observes_after_sampling |= self.has_sampled;
    }

    /// Whether a state is the better for its beliefs, at a price that many states can pay.
    pub fn pays(&self) -> bool {
        self.has_absorbed && self.work <= MOST_WORK_PER_EVIDENCE * (self.evidence + FREE_EVIDENCE)
    }

    /// How many states to keep, once the answer cannot be exact.
    pub fn states(&self) -> usize {
        let Allowance { work, least } = if self.has_sampled || self.steps.is_none() { SAMPLED } else { PRUNED };
        // A state follows every outcome, and the allowances are for draws with two.
        let cost = if self.draws == 0 { self.work } else { self.work * self.outcomes / (2 * self.draws) };
        self.steps.map_or(least, |_| ((work / cost.max(1)) as usize).clamp(least, MOST_STATES))
    }
}
