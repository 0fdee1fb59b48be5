//! Whether unions cost less than the machine. It goes by counted work, so one seed always gives the same answer.

use crate::infer::job::Job;
use crate::infer::population::Tuning;

/// With fewer states than this, a step on unions costs more than all of them would on the machine.
const LEAST_STATES: usize = 16;
/// What the first rounds may lose, in about nanoseconds, since a population mostly grows fast.
const STAKE: u64 = 3_000_000;
/// After a failure, the machine does this many times its work, or the states grow so much, before the next try.
const PATIENCE: u64 = 24;
const GROWTH: usize = 3;
/// What it costs to give one state back to the machine.
pub const WORK_PER_HAND_OVER: u64 = 600;

#[derive(Default)]
pub struct Thrift {
    /// The machine's work and the states that it has expanded, with each bucket counting twice as much as the last.
    recent_work: u64,
    recent_states: u64,
    /// What unions have saved lately.
    credit: u64,
    /// The machine's total work, and the number of states, at either of which they are tried again.
    retry_at: Option<(u64, usize)>,
}

impl Thrift {
    /// What it has learnt, for a filter that is restarted to make the same choices, and so to round alike.
    pub fn tuning(&self, total_work: u64) -> Tuning {
        let (work, crowd) = self.retry_at.unwrap_or_default();
        [self.recent_work, self.recent_states, self.credit, work.saturating_sub(total_work), crowd as u64]
    }

    /// One with this `tuning`, for a machine that has done no work yet.
    pub fn tuned(tuning: Tuning) -> Thrift {
        let [recent_work, recent_states, credit, work, crowd] = tuning.map(|figure| figure.min(1 << 56));
        Thrift { recent_work, recent_states, credit, retry_at: (crowd > 0).then_some((work, crowd as usize)) }
    }

    /// Takes in that the machine has expanded so many `states`.
    pub fn note_machine(&mut self, states: usize, work: u64) {
        self.recent_work = self.recent_work / 2 + 16 * work;
        self.recent_states = self.recent_states / 2 + 16 * states as u64;
    }

    pub(super) fn is_due(&self, job: &Job, states: usize, total_work: u64) -> bool {
        let is_worth_a_try = self.retry_at.is_none_or(|(work, crowd)| total_work >= work || states >= crowd);
        job.options.forces_unions && states > 0 || states >= LEAST_STATES && is_worth_a_try
    }

    /// The stake is for the first try, and for a population that has grown since the last. An inner query may be one of
    /// thousands, so it stakes nothing.
    pub(super) fn start(&mut self, job: &Job, states: usize) {
        let is_first = self.retry_at.is_none() && self.credit == 0;
        if job.call.is_none() && (is_first || self.retry_at.is_some_and(|retry| states >= retry.1)) {
            self.credit = self.credit.max(STAKE);
            self.retry_at = self.retry_at.map(|_| (0, states.saturating_mul(GROWTH)));
        }
    }

    /// What the machine would take to expand so many `states`, in about nanoseconds.
    fn estimate(&self, states: usize) -> u64 {
        (self.recent_work / self.recent_states.max(1)).saturating_mul(states as u64)
    }

    /// The most work that a round may do.
    pub(super) fn allowance(&self, job: &Job, states: usize) -> u64 {
        if job.options.forces_unions { 1 << 32 } else { self.estimate(states).saturating_add(self.credit) }
    }

    pub(super) fn note_round(&mut self, states: usize, work: u64) {
        self.credit = (self.credit - self.credit / 16 + self.estimate(states)).saturating_sub(work);
    }

    /// Takes in that so many `states` go back to the machine to wait for a row, as they will again.
    pub(super) fn note_hand_over(&mut self, states: usize, total_work: u64) {
        match self.credit.checked_sub(WORK_PER_HAND_OVER * states as u64).filter(|&left| left > 0) {
            Some(left) => self.credit = left,
            None => self.note_failure(states, STAKE, total_work),
        }
    }

    pub(super) fn note_failure(&mut self, states: usize, work: u64, total_work: u64) {
        self.credit = 0;
        let crowd = self.retry_at.map_or(0, |retry| retry.1).max(states.saturating_mul(GROWTH));
        self.retry_at = Some((total_work + PATIENCE * (work + WORK_PER_HAND_OVER * states as u64), crowd));
    }
}
