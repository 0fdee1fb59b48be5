//! What a few runs from the prior show of a program: where tempering should start from, and what it would cost.

use crate::fault::Result;
use crate::infer::forward;
use crate::infer::job::Job;
use crate::infer::mcmc::kernels::NonCentred;
use crate::infer::mcmc::{Kernel, PriorCounts, Reference};
use crate::infer::replay::may_be_overflow;
use crate::random;
use crate::vm::{Pause, Regions};

/// It makes so many runs, or fewer once they have taken so many of the machine's steps.
const RUNS: usize = 16;
const MOST_STEPS: u64 = 200_000;
/// The usual number of temperatures.
const TEMPERATURES: u64 = 20;
/// A move costs about this, and a share of a whole run.
const WORK_PER_MOVE: u64 = 250;
const MOVES_PER_RUN: u64 = 6;

pub struct Setup {
    pub reference: Reference,
    /// The moves that a chain makes from one particle to the next: about two for each number that a run draws.
    pub moves: usize,
    /// Of the longest run.
    pub steps: u64,
    pub non_centred: NonCentred,
}

impl Setup {
    pub fn of(job: &Job) -> Result<Setup> {
        let mut rng = random::stream(job.options.seed, &[random::TEMPERING]);
        let (mut machine, mut prior_counts) = (job.lone_machine(), PriorCounts::default());
        machine.mode.predicts = job.cut.is_some();
        let (mut runs, mut numbers, mut longest, mut steps) = (0, 0, 0, 0);
        let mut non_centred = NonCentred::default();
        while runs < RUNS && steps < MOST_STEPS {
            let outcome = machine.region(|machine| {
                let mut dists = Vec::new();
                job.start(machine)?;
                while let Pause::Draw(dist) = forward::advance(machine)? {
                    let (pc, value) = (machine.pc() as u32, forward::draw(machine, dist, &mut rng));
                    prior_counts.note(&mut machine.cx.heap, pc, dist, value);
                    numbers += if value.is_vector() { machine.cx.heap.length(value).unwrap_or(1) } else { 1 };
                    dists.push(dist);
                    machine.pin();
                    machine.give(value);
                }
                if non_centred.weight() == 0.0 {
                    non_centred = NonCentred::for_runs_like(&machine.cx.heap, &dists);
                }
                Ok(())
            });
            outcome.or_else(|fault| if may_be_overflow(&fault) { Ok(()) } else { Err(fault) })?;
            runs += 1;
            steps += machine.cx.steps;
            longest = machine.cx.steps.max(longest);
        }
        Ok(Setup {
            reference: prior_counts.reference(runs),
            moves: 2 * numbers.div_ceil(runs) + 2,
            steps: longest,
            non_centred,
        })
    }

    /// About the work of tempering so many `particles`.
    pub(super) fn cost(&self, particles: usize) -> u64 {
        (TEMPERATURES * (particles * self.moves) as u64).saturating_mul(WORK_PER_MOVE + self.steps / MOVES_PER_RUN)
    }
}
