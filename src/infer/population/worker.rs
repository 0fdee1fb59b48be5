//! What an algorithm advances runs with: a machine, and an outbox for what becomes of them.
//!
//! A worker only reads the store. What it makes is taken into the population afterwards, in order.

use super::run::{Members, Next, Run};
use super::schedule::Position;
use crate::fault::Result;
use crate::infer::forward::LatestDeath;
use crate::infer::history::{Entry, Goal, RESULT, RowValues};
use crate::infer::job::Job;
use crate::infer::out_of_memory;
use crate::random::Rng;
use crate::value::{Nursery, Value};
use crate::vm::{Death, Machine, Predicted, Regions, Resume, Stop};

/// The cost of taking up a run, and that of each branch of it, in about the machine's steps.
pub const WORK_PER_RUN: u64 = 150;
pub const WORK_PER_BRANCH: u64 = 100;

/// What a worker hands over. Its young values lie in `cells`.
#[derive(Default)]
pub struct Outbox<M> {
    pub cells: Nursery,
    pub arrivals: Vec<Arrival<M>>,
    /// The predictions of each arrival in turn: in the first list, or in the second if it has rows.
    pub notes: Vec<Predicted>,
    pub row_notes: Vec<(Predicted, RowValues)>,
    /// A filter's predictions, each of which has the next so many entries.
    pub filtered: Vec<Filtered>,
    pub entries: Vec<Entry>,
    pub dead: u64,
    pub latest_death: LatestDeath,
    pub work: u64,
    pub steady_work: u64,
}

pub struct Filtered {
    pub label: Value,
    pub index: usize,
    pub entries: usize,
    /// Whether each value belongs to one particle, and so is not worth interning.
    pub are_unique: bool,
}

pub struct Arrival<M> {
    pub run: Run<M>,
    /// None if it has ended. A filter's `frozen` is then its map of counts.
    pub position: Option<Position>,
    pub notes: u32,
}

pub struct Worker<'a, M> {
    pub job: &'a Job<'a>,
    pub machine: Machine<'a>,
    pub rng: Rng,
    pub outbox: &'a mut Outbox<M>,
    pub goal: Goal,
    pub home: Home,
}

impl<'a, M> Regions<'a> for Worker<'a, M> {
    #[inline(always)]
    fn machine(&mut self) -> &mut Machine<'a> {
        &mut self.machine
    }
}

impl<M: Members> Worker<'_, M> {
    /// Does `work`, and then frees the values that it has made, unless runs live among them.
    #[inline(always)]
    pub fn scoped(&mut self, cost: u64, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let is_kept = self.home == Home::Nursery;
        let counted = |worker: &mut Self| {
            let outcome = work(worker);
            worker.outbox.work += cost + worker.machine.allocated() as u64;
            worker.outbox.steady_work += cost;
            outcome
        };
        self.region_unless(counted, |_| is_kept)
    }

    /// Calls `advance` on each of `runs`, and leaves them empty.
    #[inline]
    pub(super) fn advance_all(
        &mut self,
        runs: &mut [Run<M>],
        mut advance: impl FnMut(&mut Self, Run<M>) -> Result<()>,
    ) -> Result<()> {
        for run in runs {
            let members = std::mem::take(&mut run.members);
            self.scoped(WORK_PER_RUN, |worker| advance(worker, run.with(members, run.log_weight)))?;
        }
        Ok(())
    }

    /// Takes up `run`, and gives the distribution that it waits at, if it does.
    #[inline]
    pub fn resume(&mut self, run: &mut Run<M>) -> Result<Option<Value>> {
        if run.frozen.is_nil() {
            self.job.start(&mut self.machine)?;
        } else {
            self.machine.thaw(run.frozen, run.counters);
        }
        match std::mem::take(&mut run.next) {
            Next::Resume | Next::Wait(_) => {}
            Next::Give(value) => self.machine.give(value),
            Next::Draw(dist) => return Ok(Some(dist)),
        }
        Ok(None)
    }

    /// Weighs `run` by the evidence that the machine has met, and hands over a filter's predictions.
    #[inline]
    pub fn weigh(&mut self, run: &mut Run<M>) {
        if self.goal == Goal::Filtering && !self.machine.predictions().is_empty() {
            self.post_filtered(run);
        }
        let machine = &mut self.machine;
        run.log_weight += std::mem::take(&mut machine.log_weight);
        run.has_observed |= std::mem::take(&mut machine.observed);
        let steps = machine.cx.steps.saturating_sub(run.counters.steps);
        self.outbox.work += steps;
        self.outbox.steady_work += 2 * steps.saturating_sub(std::mem::take(&mut machine.unsteady_steps));
        run.counters = machine.counters();
    }

    fn post_filtered(&mut self, run: &Run<M>) {
        let is_unique = run.members.is_unique();
        for number in 0..self.machine.predictions().len() {
            let predicted = self.machine.predictions()[number];
            let value = self.post(predicted.value, !is_unique);
            let weight = run.log_weight + predicted.log_weight;
            self.outbox.entries.push(Entry {
                value,
                weight,
                ess: run.members.ess(),
                ancestry: run.members.ancestries().first().copied(),
            });
            self.count_filtered(predicted, 1, is_unique);
        }
        self.machine.predictions().clear();
    }

    /// Counts the last so many `entries` of the outbox as values of `predicted`.
    #[inline]
    pub fn count_filtered(&mut self, predicted: Predicted, entries: usize, are_unique: bool) {
        let (label, index) = (self.post(predicted.label, true), predicted.index);
        match self.outbox.filtered.last_mut() {
            Some(last) if last.label.same(label) && last.index == index && last.are_unique == are_unique => {
                last.entries += entries;
            }
            _ => self.outbox.filtered.push(Filtered { label, index, entries, are_unique }),
        }
    }

    /// Copies what is young in `value` to the outbox. With `interns`, parts that the store has already are found there.
    #[inline]
    pub fn post(&mut self, value: Value, interns: bool) -> Value {
        let (heap, importer, _) = self.machine.parts();
        importer.post(heap, &mut self.outbox.cells, value, interns)
    }

    /// Adds a prediction that the program has not written.
    #[inline]
    pub fn predict(&mut self, label: Value, value: Value) {
        let log_weight = self.machine.log_weight;
        self.machine.predictions().push(Predicted { label, index: 0, value, log_weight });
    }

    /// Whether the machine's run has predicted something that would have to be posted.
    #[inline(always)]
    pub fn has_young_prediction(&mut self) -> bool {
        self.machine.predictions().iter().any(|predicted| predicted.label.is_young() || predicted.value.is_young())
    }

    /// Where the machine's run would wait for this reason.
    #[inline]
    pub fn position(&mut self, stop: Stop) -> Position {
        let mut caller = self.machine.freeze_callers();
        match self.home {
            Home::Store => caller = self.post(caller, true),
            Home::Nursery => self.machine.pin(),
        }
        Position { caller, pc: self.machine.pc(), stop }
    }

    /// Has the machine's run wait: for a value of `dist`, or else before its next instruction.
    ///
    /// If it has `passed` a join, it waits with the runs that are there.
    #[inline(always)]
    pub fn park(&mut self, run: Run<M>, stop: Stop, dist: Option<Value>, passed: Option<Position>) {
        let frozen = self.machine.freeze(Resume::at(dist));
        self.park_frozen(run, frozen, dist, stop, passed);
    }

    /// As [`Worker::park`], for a run that is `frozen` already.
    #[inline(always)]
    pub fn park_frozen(
        &mut self,
        mut run: Run<M>,
        mut frozen: Value,
        mut dist: Option<Value>,
        stop: Stop,
        passed: Option<Position>,
    ) {
        let mut caller = self.machine.cx.heap.caller(frozen);
        if self.home == Home::Store {
            let interns = !run.members.is_unique();
            frozen = self.post(frozen, interns);
            dist = dist.map(|dist| self.post(dist, interns));
            caller = self.machine.cx.heap.posted_cell(&self.outbox.cells, frozen, 0);
        }
        run.frozen = frozen;
        let passed = passed.filter(|_| stop != Stop::Await);
        run.next = dist.map(Next::Draw).or(passed.map(|_| Next::Wait(stop))).unwrap_or(Next::Resume);
        self.arrive(run, Some(passed.unwrap_or(Position { caller, pc: frozen.frame_pc(), stop })));
    }

    /// Ends the machine's run, with `result` as its value.
    #[inline]
    pub fn finish(&mut self, mut run: Run<M>, result: Value) {
        self.predict(RESULT, result);
        self.weigh(&mut run);
        self.end(run);
    }

    /// As [`Worker::finish`], for a run whose value has been predicted.
    pub fn end(&mut self, mut run: Run<M>) {
        let counts = if self.goal == Goal::Filtering { self.machine.cx.state.counts } else { Value::NIL };
        run.frozen = self.post(counts, true);
        self.arrive(run, None);
    }

    #[inline(always)]
    fn arrive(&mut self, run: Run<M>, position: Option<Position>) {
        let interns = !run.members.is_unique();
        let (heap, importer, predictions) = self.machine.parts();
        let Outbox { cells, notes, arrivals, .. } = &mut *self.outbox;
        // Rows have posted their own.
        for predicted in predictions.iter().filter(|_| run.members.rows().is_none()) {
            let label = importer.post(heap, cells, predicted.label, true);
            notes.push(Predicted { label, value: importer.post(heap, cells, predicted.value, interns), ..*predicted });
        }
        arrivals.push(Arrival { run, position, notes: predictions.len() as u32 });
    }

    /// Notes that so many `particles` of the machine's run have met impossible evidence.
    pub fn note_death(&mut self, particles: u32, death: Death) {
        self.outbox.dead += u64::from(particles);
        self.outbox.latest_death.note(&self.machine, death);
    }

    /// Calls `follow` on each of `parts`, with the machine as it is now.
    #[inline]
    pub fn branch<T>(
        &mut self,
        resume: Resume,
        parts: impl Iterator<Item = T>,
        mut follow: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let (frozen, counters) = (self.machine.freeze(resume), self.machine.counters());
        let earlier = self.machine.predictions().clone();
        for part in parts {
            self.scoped(WORK_PER_BRANCH, |worker| {
                worker.machine.thaw(frozen, counters);
                worker.machine.predictions().extend(earlier.iter().copied());
                follow(worker, part)
            })?;
            // Taking the outbox in needs as much again.
            let bytes = size_of_val(&self.outbox.arrivals[..]) + self.outbox.cells.size() * Value::BYTES;
            if bytes > self.job.options.limits.max_memory / 2 {
                return Err(out_of_memory("the outcomes of a draw need", "try fewer --particles, or"));
            }
        }
        Ok(())
    }
}

/// Where the frozen runs are. Their predictions are always in the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// Any thread can advance them there, and equal ones are one value.
    Store,
    /// That of the calling thread, where they were made. They are never copied out, and never merge.
    Nursery,
}
