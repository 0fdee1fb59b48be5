//! A few states, taken from one row of a stream to the next in one pass.
//!
//! For a handful of states, the schedule and the store cost more than the program does. Here they go from draw to draw side
//! by side, and equal ones are found by comparing each with all.

use smallvec::SmallVec;

use super::state::State;
use crate::dist::{self, Support};
use crate::infer::history::{Entry, Goal};
use crate::infer::population::{Population, Run, Stop, Worker};
use crate::infer::weights::LogSum;
use crate::shortcut::Shortcut;
use crate::value::{Heap, Value};
use crate::vm::{Counters, Pause, Predicted, Regions, Resume};

/// The most states at a row, and the most outcomes that the states of one round may have together.
const MOST_STATES: usize = 8;
const MOST_OUTCOMES: usize = 64;
/// The most draws that a run may make between two rows. A loop of more may be one that has to be cut.
const MOST_ROUNDS: usize = 12;
/// The spans compared before two values are taken to differ.
const COMPARING_EFFORT: usize = 32;

/// A run that waits for a row, or that is about to be `given` an outcome of its draw.
#[derive(Clone, Copy)]
struct Path {
    frozen: Value,
    given: Option<Value>,
    counters: Counters,
    weight: LogSum,
}

type Paths = SmallVec<[Path; 4]>;

/// Whether it is to be tried on so many `states`.
pub fn applies(population: &Population<State>, states: usize, budget: usize) -> bool {
    states <= MOST_STATES
        && budget >= MOST_OUTCOMES
        && population.history.goal == Goal::Filtering
        && population.job.allows(Shortcut::FewStates)
        // An attempt that is given up would have printed twice.
        && !population.job.code.program.functions[0].effects.writes
}

/// Takes all the `states` to their next row. It does nothing, and says so, if they become many, end or meet a fault.
pub fn take_row(worker: &mut Worker<State>, states: &[Run<State>]) -> bool {
    let has_started = states.iter().all(|state| !state.frozen.is_nil());
    has_started
        && worker.region(|worker| {
            let (mut arrived, mut predictions) = (Paths::new(), SmallVec::new());
            if follow(worker, states, &mut arrived, &mut predictions).is_none() {
                return false;
            }
            for predicted in predictions {
                let value = worker.post(predicted.value, true);
                worker.outbox.entries.push(Entry::new(value, predicted.log_weight, 1.0));
                worker.count_filtered(predicted, 1, false);
            }
            worker.machine.predictions().clear();
            for Path { frozen, counters, weight, .. } in arrived {
                let state = Run { counters, log_weight: weight.log(), ..Run::at_start(State::default()) };
                worker.park_frozen(state, frozen, None, Stop::Await, None);
            }
            worker.job.shortcuts.note(Shortcut::FewStates);
            worker.job.watcher.advance(1, None, "steps");
            true
        })
}

/// Gathers the runs that have `arrived` at the next row, and their `predictions`, each with its whole log weight.
fn follow(
    worker: &mut Worker<State>,
    states: &[Run<State>],
    arrived: &mut Paths,
    predictions: &mut SmallVec<[Predicted; 4]>,
) -> Option<()> {
    let start = |state: &Run<State>| Path {
        frozen: state.frozen,
        given: None,
        counters: state.counters,
        weight: LogSum::of(state.log_weight),
    };
    let (mut paths, mut next) = (&mut Paths::from_iter(states.iter().map(start)), &mut Paths::new());
    let mut outcomes = Vec::new();
    worker.machine.mode.joins = None;
    for _ in 0..=MOST_ROUNDS {
        for path in paths.iter() {
            let machine = &mut worker.machine;
            machine.pin();
            machine.thaw(path.frozen, path.counters);
            path.given.into_iter().for_each(|value| machine.give(value));
            let pause = machine.run().ok()?;
            let (before, counters) = (path.weight.log(), machine.counters());
            let weighed = |one: &Predicted| Predicted { log_weight: before + one.log_weight, ..*one };
            predictions.extend(machine.predictions().iter().map(weighed));
            let log_weight = before + machine.log_weight;
            worker.outbox.work += counters.steps - path.counters.steps;
            match pause {
                Pause::Draw(dist) => {
                    let family = dist::family_of(dist);
                    let Support::Finite(size) = family.support(&machine.cx.heap, dist) else { return None };
                    if size > (MOST_OUTCOMES / paths.len()) as u64 {
                        return None;
                    }
                    let frozen = machine.freeze(Resume::Across);
                    let heap = &mut machine.cx.heap;
                    let frozen = known(heap, next, frozen);
                    outcomes.clear();
                    family.outcomes(heap, dist, &mut outcomes);
                    for outcome in &outcomes {
                        let weight = LogSum::of(log_weight + outcome.log_probability);
                        merge(heap, next, Path { frozen, given: Some(outcome.value), counters, weight });
                    }
                }
                Pause::Await => {
                    let frozen = machine.freeze(Resume::Before);
                    let frozen = known(&machine.cx.heap, arrived, frozen);
                    merge(
                        &machine.cx.heap,
                        arrived,
                        Path { frozen, given: None, counters, weight: LogSum::of(log_weight) },
                    );
                }
                Pause::Dead(death) => worker.note_death(0, death),
                _ => return None,
            }
        }
        if next.is_empty() {
            return (arrived.len() <= MOST_OUTCOMES).then_some(());
        }
        paths.clear();
        std::mem::swap(&mut paths, &mut next);
    }
    None
}

fn are_equal(heap: &Heap, a: Value, b: Value) -> bool {
    heap.identical(a, b, &mut { COMPARING_EFFORT })
}

/// `frozen`, as one of `paths` has it if any does.
fn known(heap: &Heap, paths: &Paths, frozen: Value) -> Value {
    paths.iter().map(|path| path.frozen).find(|&known| are_equal(heap, known, frozen)).unwrap_or(frozen)
}

/// Adds `path`, whose run is [`known`], to `paths`, or its weight to that of an equal one.
#[inline]
fn merge(heap: &Heap, paths: &mut Paths, path: Path) {
    let is_given = |other: &Path| path.given.zip(other.given).is_none_or(|(a, b)| are_equal(heap, a, b));
    match paths.iter_mut().find(|other| other.frozen.same(path.frozen) && is_given(other)) {
        Some(other) => other.weight.add(path.weight.greatest()),
        None => paths.push(path),
    }
}
