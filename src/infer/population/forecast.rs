//! Sees that the states or the particles will outgrow the memory, long before they have filled it.

use rand::seq::IndexedRandom;
use rustc_hash::FxHashMap;

use super::Population;
use super::cohort::{BLOCK_ROWS, Cohort};
use crate::compile::Join;
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::infer::forward;
use crate::infer::weights::least_distinct;
use crate::random;
use crate::vm::{Pause, Resume};

/// The least that a parked state counts for.
const BYTES_PER_STATE: usize = 2 * size_of::<Cohort>();
/// How many joins each run looks ahead, and the most work for all.
const JOINS_AHEAD: usize = 24;
const MOST_STEPS: u64 = 100_000_000;

/// The number of states at which the first forecast is made. Fewer take too little time for one to pay.
pub fn first_at(max_memory: usize) -> usize {
    (max_memory / BYTES_PER_STATE / 64).max(1 << 8)
}

/// How the memory grows while one barrier advances particles that are too many to merge.
pub struct Trend {
    bytes_before: usize,
    cohorts: usize,
    advanced: usize,
}

impl Trend {
    /// Whether, going by the cohorts so far, all of them will take over twice the limit.
    pub fn is_doomed_after(&mut self, advanced: usize, population: &Population) -> bool {
        self.advanced += advanced;
        let limit = population.job.options.limits.max_memory;
        let growth = population.bytes().saturating_sub(self.bytes_before);
        growth > limit / 16 && growth / self.advanced / 2 > limit / self.cohorts
    }
}

impl Population<'_> {
    pub(super) fn trend(&self, cohorts: &[Cohort]) -> Option<Trend> {
        let are_blocks = cohorts.iter().filter(|cohort| 2 * cohort.rows as usize >= BLOCK_ROWS).count();
        (2 * are_blocks > cohorts.len()).then(|| Trend {
            bytes_before: self.bytes(),
            cohorts: cohorts.len(),
            advanced: 0,
        })
    }

    /// The most states that the memory limit could allow.
    pub(super) fn room(&self) -> usize {
        self.job.options.limits.max_memory / BYTES_PER_STATE
    }

    /// Whether the states that follow `cohorts`, which are at a join, all but surely outgrow the memory.
    pub(super) fn is_doomed(&mut self, cohorts: &[Cohort]) -> Result<bool> {
        let room = self.room();
        // A smaller budget prunes the states first.
        if cohorts.len() < self.forecast_at || self.plan.size < room && !self.plan.agent {
            return Ok(false);
        }
        self.forecast_at = 4 * cohorts.len();
        let mut machine = self.job.machine(&self.store, Default::default());
        machine.mode = crate::vm::Mode { joins: Some(Join::Quiet), predicts: false, ..self.mode };
        let mut rng = random::stream(self.seed, &[self.barriers, u64::MAX - 1]);
        // By the number of joins before it and its instruction: the hash of each run that came to it.
        let (mut arrivals, mut steps) = (FxHashMap::<(usize, usize), Vec<u64>>::default(), 0);
        for _ in 0..8 * room.isqrt() {
            let Some(start) = cohorts.choose(&mut rng).filter(|cohort| cohort.is_enumerated()) else { continue };
            machine.cx.heap.release(0);
            machine.thaw(start.run, start.odometer);
            let mut joins = 0;
            while joins < JOINS_AHEAD {
                match machine.run()? {
                    Pause::Draw(dist)
                        if matches!(
                            dist::numbered(dist.extra()).support(&machine.cx.heap, dist),
                            Support::Finite(_)
                        ) =>
                    {
                        let value = forward::draw(&mut machine, dist, &mut rng);
                        machine.give(value);
                    }
                    Pause::Join { .. } => {
                        joins += 1;
                        let run = machine.freeze(Resume::Before);
                        arrivals.entry((joins, machine.pc())).or_default().push(machine.cx.heap.hash(run));
                    }
                    _ => break,
                }
            }
            steps += machine.cx.steps - start.odometer.steps + machine.cx.heap.top() as u64;
            if steps > MOST_STEPS {
                break;
            }
        }
        Ok(arrivals.into_values().any(|hashes| least_distinct(hashes) > room as f64))
    }
}
