//! How long an attempt at an exact answer may go on, where a sampler could answer instead.

use crate::vm::Counters;

/// Memory that is new to the process takes about this much work for each byte, so the limit on work bounds it too.
const WORK_PER_BYTE: u64 = 3;
/// What a sampler's run pays for each of the machine's steps, and for each piece of evidence.
const WORK_PER_STEP: u64 = 2;
const WORK_PER_EVIDENCE: u64 = 200;

/// Work is counted in about nanoseconds, and is the same on any machine and any number of threads.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// What the attempt may do in any case.
    least: u64,
    /// It may also do as much as this many runs of a sampler would, to come as far through the evidence.
    runs: u64,
    earned: u64,
    evidence: u64,
    weighs_memory: bool,
}

impl Allowance {
    pub const UNLIMITED: Allowance = Allowance::of_work(u64::MAX);

    pub const fn of_work(work: u64) -> Allowance {
        Allowance { least: work, runs: 0, earned: 0, evidence: 0, weighs_memory: false }
    }

    /// For `work`, and what so many `runs` of a sampler would do. Memory counts as work.
    pub fn against_sampler(work: u64, runs: u64) -> Allowance {
        Allowance { runs, weighs_memory: true, ..Allowance::of_work(work) }
    }

    /// Takes in how far some state has come. Steps with no evidence earn nothing, since few runs may ever take them.
    pub fn note_progress(&mut self, counters: Counters) {
        if self.runs > 0 && counters.visits() > self.evidence {
            self.evidence = counters.visits();
            self.earned = self.runs.saturating_mul(WORK_PER_STEP * counters.steps + WORK_PER_EVIDENCE * self.evidence);
        }
    }

    /// The memory that the work which is `left` pays for.
    pub fn bytes_for(&self, left: u64) -> usize {
        if self.weighs_memory { (left / WORK_PER_BYTE) as usize } else { usize::MAX }
    }

    /// What is left after so much `work`, with so many `bytes` in use.
    pub fn left(&self, work: u64, bytes: impl FnOnce() -> usize) -> u64 {
        let for_memory = if self.weighs_memory { WORK_PER_BYTE * bytes() as u64 } else { 0 };
        self.least.saturating_add(self.earned).saturating_sub(work.max(for_memory))
    }
}
