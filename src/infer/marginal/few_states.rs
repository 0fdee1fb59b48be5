//! A few states, taken from one row of a stream to the next in one pass.
//!
//! For a handful of states, the schedule and the store cost more than the program does. Here they go from draw to draw side
//! by side, and equal ones are found by comparing each with all. Between rows they stay in the nursery.

use std::mem::{swap, take};

use smallvec::SmallVec;

use super::state::State;
use crate::dist::{self, Outcome, Support};
use crate::fault::Result;
use crate::infer::history::{Entry, Goal, Slot, Tallier};
use crate::infer::job::Report;
use crate::infer::population::{Population, Run, Stop};
use crate::infer::weights::LogSum;
use crate::shortcut::Shortcut;
use crate::value::{Heap, Nursery, Value};
use crate::vm::{Counters, Machine, Mode, Pause, Predicted, Resume};

/// The most states at a row, and the most outcomes that the states of one round may have together.
const MOST_STATES: usize = 8;
const MOST_OUTCOMES: usize = 64;
/// The most draws that a run may make between two rows. A loop of more may be one that has to be cut.
const MOST_ROUNDS: usize = 12;
/// The spans compared before two values are taken to differ.
const COMPARING_EFFORT: usize = 32;
/// The states leave the nursery once it has so many cells, since nothing there is freed until they do.
const MOST_CELLS: usize = 1 << 14;

/// A run that waits for a row, or that is about to be `given` an outcome of its draw.
#[derive(Clone, Copy)]
struct Path {
    frozen: Value,
    given: Option<Value>,
    counters: Counters,
    weight: LogSum,
}

#[derive(Default)]
pub struct FewStates {
    /// The states that wait for a row, unless the population has them.
    held: Vec<Path>,
    /// Of the present row: the runs that have come to its end, and the predictions, each with its whole log weight.
    arrived: Vec<Path>,
    predictions: Vec<Predicted>,
    /// Scratch space.
    paths: Vec<Path>,
    next: Vec<Path>,
    outcomes: Vec<Outcome>,
    entries: Vec<Entry>,
}

/// What has become of the states.
#[derive(PartialEq, Eq)]
pub enum Taken {
    /// They have not moved, since they would become many, end or meet a fault.
    Not,
    /// They wait for the next row, here or in the schedule.
    Held,
    Scheduled,
}

impl FewStates {
    /// Whether it is to be tried on `states`.
    pub fn applies(population: &Population<State>, states: &[Run<State>], budget: usize) -> bool {
        states.len() <= MOST_STATES
            && budget >= MOST_OUTCOMES
            && population.history.goal == Goal::Filtering
            && population.job.allows(Shortcut::FewStates)
            && states.iter().all(|state| !state.frozen.is_nil())
            // An attempt that is given up would have printed twice.
            && !population.job.code.program.functions[0].effects.writes
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Takes over `states`, which wait for a row.
    pub fn hold(&mut self, states: &[Run<State>]) {
        let path = |state: &Run<State>| Path {
            frozen: state.frozen,
            given: None,
            counters: state.counters,
            weight: LogSum::of(state.log_weight),
        };
        self.held.clear();
        self.held.extend(states.iter().map(path));
    }

    pub fn log_weight(&self) -> f64 {
        let mut total = LogSum::default();
        self.held.iter().for_each(|path| total.add(path.weight.log()));
        total.log()
    }

    /// Takes the states that it holds to their next row. They stay here only if it `may_hold` them.
    pub fn take_row(
        &mut self,
        population: &mut Population<State>,
        may_hold: bool,
        report: &mut Report,
    ) -> Result<Taken> {
        let Population { job, mode, memory, history, diagnostics, work, .. } = population;
        let counts = &mut diagnostics.states;
        counts.between_steps = counts.between_steps.max(self.held.len());
        let mut take_row = |machine: &mut Machine| {
            machine.mode = Mode { joins: None, ..*mode };
            if self.follow(machine, work).is_none() {
                return Ok(Taken::Not);
            }
            job.shortcuts.note(Shortcut::FewStates);
            job.watcher.advance(1, None, "steps");
            // More states than before may be equal ones, which only the store can tell.
            let stays = may_hold && self.arrived.len() <= self.held.len() && machine.allocated() < MOST_CELLS;
            swap(&mut self.held, &mut self.arrived);
            self.held.iter_mut().for_each(|path| path.weight = LogSum::of(path.weight.log()));
            let heap = &machine.cx.heap;
            let mut distinct = self.predictions.chunk_by(|a, b| a.label.same(b.label) && a.index == b.index);
            if !stays || !history.open.is_idle() || !distinct.all(|alike| self.are_past(heap, &alike[0])) {
                return Ok(Taken::Scheduled);
            }
            let mut slotted = SmallVec::<[(Slot, Entry); 4]>::new();
            for Predicted { label, index, value, log_weight } in self.predictions.drain(..) {
                if let Some(slot) = history.labels.slot(job.options, label, heap, label, index)? {
                    slotted.push((slot, Entry::new(value, log_weight, 1.0)));
                }
            }
            slotted.sort_by_key(|(slot, _)| (slot.index, slot.label));
            report.answer.exact = diagnostics.is_exact();
            let ess_bound = diagnostics.ess_bound(Goal::Filtering);
            let mut tallier = Tallier::new(heap, &history.labels, ess_bound, report.keeps_logs());
            for alike in slotted.chunk_by(|a, b| a.0 == b.0) {
                self.entries.clear();
                self.entries.extend(alike.iter().map(|own| own.1));
                report.add(job, tallier.tally_logs(alike[0].0, Some(1.0), &mut self.entries)?);
            }
            Ok(Taken::Held)
        };
        let taken: Result<Taken> = memory.workspaces[0].lend_machine(job, &memory.store, &mut take_row);
        match taken {
            Ok(Taken::Scheduled) => self.schedule(population)?,
            Ok(Taken::Held) => {}
            Ok(Taken::Not) => self.predictions.clear(),
            Err(_) => *self = FewStates::default(),
        }
        taken
    }

    /// Whether every state has made this prediction, under a label that will not move.
    fn are_past(&self, heap: &Heap, predicted: &Predicted) -> bool {
        let count = |path: &Path| heap.lookup(heap.counts_of(path.frozen), predicted.label).and_then(Value::as_int);
        !predicted.label.is_young() && self.held.iter().all(|path| count(path) > Some(predicted.index as i64))
    }

    fn schedule(&mut self, population: &mut Population<State>) -> Result<()> {
        let states = self.release(population);
        states.into_iter().for_each(|state| population.take(state, Some(Stop::Await)));
        for predicted in self.predictions.drain(..) {
            if let Some(slot) = population.stored_slot(predicted)? {
                population.history.open.entries(slot).push(Entry::new(predicted.value, predicted.log_weight, 1.0));
            }
        }
        Ok(())
    }

    /// Moves the states that it holds to the store, and gives them.
    pub fn release(&mut self, population: &mut Population<State>) -> Vec<Run<State>> {
        let state = |Path { frozen, counters, weight, .. }| Run {
            frozen,
            counters,
            log_weight: weight.log(),
            ..Run::at_start(State::default())
        };
        let (mut states, mut posted) = (Vec::from_iter(self.held.drain(..).map(state)), Nursery::default());
        population.with_machine(|machine, _, _| machine.post(&mut posted, (&mut states, &mut self.predictions)));
        population.memory.intern(posted, (&mut states, &mut self.predictions));
        population.memory.clear_nursery();
        states
    }

    /// Finds the runs that arrive at the next row, and their predictions, and adds to the `work`.
    fn follow(&mut self, machine: &mut Machine, work: &mut u64) -> Option<()> {
        let FewStates { held, arrived, predictions, paths, next, outcomes, .. } = self;
        paths.clear();
        paths.extend(held.iter().map(|&path| Path { counters: path.counters.renewed(), ..path }));
        next.clear();
        arrived.clear();
        for _ in 0..=MOST_ROUNDS {
            for path in paths.iter() {
                machine.pin();
                machine.thaw(path.frozen, path.counters);
                path.given.into_iter().for_each(|value| machine.give(value));
                let pause = machine.run().ok()?;
                let (before, counters) = (path.weight.log(), machine.counters());
                let weighed = |one: &Predicted| Predicted { log_weight: before + one.log_weight, ..*one };
                predictions.extend(machine.predictions().iter().map(weighed));
                let log_weight = before + take(&mut machine.log_weight);
                *work += counters.steps - path.counters.steps;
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
                        family.outcomes(heap, dist, outcomes);
                        for outcome in outcomes.iter() {
                            let weight = LogSum::of(log_weight + outcome.log_probability);
                            merge(heap, next, Path { frozen, given: Some(outcome.value), counters, weight });
                        }
                    }
                    Pause::Await => {
                        let (frozen, heap) = (machine.freeze(Resume::Before), &machine.cx.heap);
                        let (frozen, weight) = (known(heap, arrived, frozen), LogSum::of(log_weight));
                        merge(heap, arrived, Path { frozen, given: None, counters, weight });
                    }
                    Pause::Dead(_) => {}
                    _ => return None,
                }
            }
            if next.is_empty() {
                return (1..=MOST_OUTCOMES).contains(&arrived.len()).then_some(());
            }
            paths.clear();
            swap(paths, next);
        }
        None
    }
}

#[inline]
fn are_equal(heap: &Heap, a: Value, b: Value) -> bool {
    a.same(b) || a.is_compound() && heap.identical(a, b, &mut { COMPARING_EFFORT })
}

/// `frozen`, as one of `paths` has it if any does.
#[inline]
fn known(heap: &Heap, paths: &[Path], frozen: Value) -> Value {
    let mut all = paths.chunk_by(|a, b| a.frozen.same(b.frozen)).map(|alike| alike[0].frozen);
    all.find(|&known| are_equal(heap, known, frozen)).unwrap_or(frozen)
}

/// Adds `path`, whose run is [`known`], to `paths`, or its weight to that of an equal one.
#[inline(always)]
fn merge(heap: &Heap, paths: &mut Vec<Path>, path: Path) {
    let is_given = |other: &Path| path.given.zip(other.given).is_none_or(|(a, b)| are_equal(heap, a, b));
    match paths.iter_mut().find(|other| other.frozen.same(path.frozen) && is_given(other)) {
        Some(other) => other.weight.add(path.weight.greatest()),
        None => paths.push(path),
    }
}
