//! Sees that the states will outgrow the budget or the memory, long before they have, from how seldom runs meet.

use rand::seq::IndexedRandom;
use rustc_hash::FxHashMap;

use super::state::State;
use crate::belief::Beliefs;
use crate::compile::Join;
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::infer::forward;
use crate::infer::job::Job;
use crate::infer::population::Schedule;
use crate::infer::population::{Excess, Failure, Population, Run};
use crate::random::{self, Rng};
use crate::value::Value;
use crate::vm::{Machine, Pause, Regions, Resume};

/// The most work that the runs of one estimate do together, in the machine's steps.
const MOST_WORK: u64 = 150_000_000;

/// How far the runs of an estimate go, and at which of their pauses they are compared.
#[derive(Clone, Copy)]
struct Reach {
    pauses: usize,
    every: usize,
}

pub struct Forecast {
    /// The number of states at which the next is made. Fewer take too little time for one to pay.
    due_at: usize,
}

impl Forecast {
    pub fn new(job: &Job) -> Forecast {
        Forecast { due_at: (room(job) / 64).max(1 << 8) }
    }

    /// Fails if the states that follow `states`, which are at a join, all but surely outgrow the memory.
    pub fn check(
        &mut self,
        population: &mut Population<State>,
        states: &[Run<State>],
        budget: usize,
    ) -> Result<(), Failure> {
        let room = room(population.job);
        // A smaller budget prunes the states first.
        if states.len() < self.due_at || budget < room && !population.mode.agent {
            return Ok(());
        }
        self.due_at = 4 * states.len();
        let mut rng = random::stream(population.progress.seed, &[population.progress.advances, random::FORECAST]);
        let start = |machine: &mut Machine, rng: &mut Rng| {
            states.choose(rng).into_iter().for_each(|state| machine.thaw(state.frozen, state.counters));
            Beliefs::draw_if_held(machine, rng);
            Ok(())
        };
        let least = population.with_machine(|machine, _, _| {
            machine.mode.predicts = false;
            estimate(machine, 8 * room.isqrt(), Reach { pauses: 48, every: 1 }, start, &mut rng)
        });
        if least? > room as f64 { Err(Failure::TooLarge(Excess::Memory)) } else { Ok(()) }
    }
}

/// A number of states that some early place of the query all but surely has.
pub fn least_states(job: &Job, rng: &mut Rng) -> Result<f64> {
    // So many runs can show three million states, which is the default budget with its slack.
    const RUNS: usize = 12_000;
    estimate(&mut job.lone_machine(), RUNS, Reach { pauses: 128, every: 8 }, |machine, _| job.start(machine), rng)
}

fn estimate(
    machine: &mut Machine,
    runs: usize,
    reach: Reach,
    start: impl Fn(&mut Machine, &mut Rng) -> Result<()>,
    rng: &mut Rng,
) -> Result<f64> {
    machine.mode.joins = Some(Join::Quiet);
    // By the number of pauses before it and its instruction: the hash of each run that came to it.
    let mut arrivals = FxHashMap::<(usize, usize), Vec<u64>>::default();
    let mut work = 0;
    for _ in 0..runs {
        work += machine.region(|machine| -> Result<u64> {
            start(machine, rng)?;
            let steps = machine.cx.steps;
            for pause in 0..reach.pauses {
                let dist = match machine.run()? {
                    Pause::Draw(dist) if is_followed(machine, dist) => Some(dist),
                    Pause::Join { .. } => None,
                    _ => break,
                };
                if (pause + 1) % reach.every == 0 {
                    let run = machine.freeze(Resume::at(dist));
                    arrivals.entry((pause, machine.pc())).or_default().push(machine.cx.heap.hash(run));
                }
                if let Some(dist) = dist {
                    let value = forward::draw(machine, dist, rng);
                    machine.give(value);
                }
            }
            Ok(machine.cx.steps - steps + machine.allocated() as u64)
        })?;
        if work > MOST_WORK {
            break;
        }
    }
    Ok(arrivals.into_values().map(least_distinct).fold(0.0, f64::max))
}

fn is_followed(machine: &Machine, dist: Value) -> bool {
    let support = dist::family_of(dist).support(&machine.cx.heap, dist);
    matches!(support, Support::Finite(_)) || !machine.mode.agent && support.count().is_some()
}

/// A number of states that all but surely lie behind the `hashes` of independent runs: the birthday problem.
///
/// Two of n runs meet about n²/2s times among s equally likely states, and more often among unequal ones.
fn least_distinct(mut hashes: Vec<u64>) -> f64 {
    hashes.sort_unstable();
    let meetings: usize = hashes.chunk_by(u64::eq).map(|alike| alike.len() * (alike.len() - 1) / 2).sum();
    // Twice the meetings, and twelve more, is an upper confidence bound on their expected number.
    (hashes.len() as f64).powi(2) / 2.0 / (2 * meetings + 12) as f64
}

/// The most states that the memory limit could allow.
pub fn room(job: &Job) -> usize {
    job.options.limits.max_memory / Schedule::<State>::BYTES_PER_RUN
}
