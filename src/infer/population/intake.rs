//! Takes what a worker has made into the population: values to the store, runs to the schedule, and predictions to the
//! history.

use std::mem::take;

use smallvec::SmallVec;

use super::Population;
use super::run::{Members, Next, Run};
use super::schedule::Position;
use super::worker::{Arrival, Home, Outbox, WORK_PER_RUN, Worker};
use crate::fault::Result;
use crate::infer::history::{END, Entry, Goal, NO_HISTORY, RowValues, Slot, Trellis};
use crate::infer::weights::LogSum;
use crate::value::{Heap, Value};
use crate::vm::{Predicted, Resume, Stop};

impl<M: Members> Population<'_, M> {
    /// Empties `outbox`, whose young values are in `posted`, but for the frames of its runs, which are in `frames`.
    ///
    /// Values go to a staging arena of the store, where they cannot be read yet. So each is read before it goes.
    pub(super) fn take_in(&mut self, outbox: &mut Outbox<M>, posted: &Heap, frames: &Heap) -> Result<()> {
        self.work += take(&mut outbox.work);
        self.progress.steady_work += take(&mut outbox.steady_work);
        self.progress.dead += take(&mut outbox.dead);
        self.latest_death.merge(take(&mut outbox.latest_death));
        let mut entries = outbox.entries.drain(..);
        for filtered in outbox.filtered.drain(..) {
            let entries = entries.by_ref().take(filtered.entries);
            match self.slot(posted, filtered.label, filtered.index, filtered.are_unique)? {
                None => entries.for_each(drop),
                Some(slot) => self.history.open.entries(slot).extend(entries.map(|entry| Entry {
                    value: self.memory.importer.deliver(
                        posted,
                        &mut self.memory.store,
                        entry.value,
                        !filtered.are_unique,
                    ),
                    ..entry
                })),
            }
        }
        let mut predictions = outbox.notes.drain(..);
        let mut row_notes = outbox.row_notes.drain(..);
        let mut notes = SmallVec::<[(Slot, Value); 4]>::new();
        for Arrival { mut run, position, notes: count } in outbox.arrivals.drain(..) {
            notes.clear();
            if run.members.rows().is_some() {
                for (predicted, values) in row_notes.by_ref().take(count as usize) {
                    self.note_rows(posted, &mut run, predicted, values)?;
                }
            } else {
                let is_unique = run.members.is_unique();
                for predicted in predictions.by_ref().take(count as usize) {
                    if let Some(slot) = self.slot(posted, predicted.label, predicted.index, is_unique)? {
                        notes.push((slot, self.deliver(posted, predicted.value, !is_unique)));
                    }
                }
            }
            let ancestry =
                run.members.ancestries().first().copied().filter(|_| self.history.is_traced && !notes.is_empty());
            let first_note = self.history.trellis.noted();
            match position {
                Some(position) => self.park(posted, frames, run, position, &notes),
                None => {
                    if self.history.goal == Goal::Filtering {
                        let counts = self.deliver(posted, run.frozen, true);
                        self.history.open.note_end(counts);
                    }
                    self.finish(&run, &notes);
                }
            }
            if let Some(ancestry) = ancestry {
                self.history.trellis.trace(first_note, ancestry);
            }
        }
        Ok(())
    }

    /// Takes in a run that is in the store already. It waits for this reason, or has ended with its counts as `frozen`.
    pub fn take(&mut self, run: Run<M>, stop: Option<Stop>) {
        let Some(stop) = stop else {
            if self.history.goal == Goal::Filtering {
                self.history.open.note_end(run.frozen);
            }
            return self.finish(&run, &[]);
        };
        let heap = Heap::over(self.job.constants, &self.memory.store);
        let position = Position { caller: heap.caller(run.frozen), pc: run.frozen.frame_pc(), stop };
        let number = self.schedule.bucket_for(&self.job.code.program, &heap, position, false);
        self.put_back(number, run);
    }

    /// The slot of a prediction whose label is in the store already, unless it is not asked for.
    pub fn stored_slot(&mut self, Predicted { label, index, .. }: Predicted) -> Result<Option<Slot>> {
        let heap = Heap::over(self.job.constants, &self.memory.store);
        self.history.labels.slot(self.job.options, label, &heap, label, index)
    }

    #[inline]
    fn deliver(&mut self, posted: &Heap, value: Value, interns: bool) -> Value {
        self.memory.importer.deliver(posted, &mut self.memory.store, value, interns)
    }

    /// Equal values may be copies of one draw only after resampling, and where each particle has a value of its own.
    #[inline(always)]
    fn slot(&mut self, posted: &Heap, label: Value, index: usize, is_by_particle: bool) -> Result<Option<Slot>> {
        let handle = self.deliver(posted, label, true);
        let slot = self.history.labels.slot(self.job.options, handle, posted, label, index)?;
        if is_by_particle && self.diagnostics.particles.as_ref().is_some_and(|particles| particles.has_resampled) {
            slot.into_iter().for_each(|slot| self.history.labels.note_copies(slot));
        }
        Ok(slot)
    }

    fn note_rows(
        &mut self,
        posted: &Heap,
        run: &mut Run<M>,
        predicted: Predicted,
        mut values: RowValues,
    ) -> Result<()> {
        let is_shared = matches!(values, RowValues::Same(_));
        let slot = self.slot(posted, predicted.label, predicted.index, !is_shared)?;
        let ancestries = if self.history.is_traced { run.members.ancestries().to_vec() } else { Vec::new() };
        if let (Some(slot), Some(rows)) = (slot, run.members.rows_mut()) {
            values.boxed_mut().iter_mut().for_each(|value| *value = self.deliver(posted, *value, is_shared));
            rows.nodes.resize(rows.log_weights.len(), run.node);
            self.history.trellis.add_layer(slot, &mut rows.nodes, values, ancestries);
        }
        Ok(())
    }

    #[inline]
    fn park(&mut self, posted: &Heap, frames: &Heap, mut run: Run<M>, position: Position, notes: &[(Slot, Value)]) {
        let is_stored = self.memory.home == Home::Store;
        let interns = is_stored && !run.members.is_unique();
        let number = self.schedule.bucket_for(&self.job.code.program, frames, position, !is_stored);
        if is_stored {
            run.frozen = self.deliver(posted, run.frozen, interns);
            if let Next::Draw(dist) = &mut run.next {
                *dist = self.deliver(posted, *dist, interns);
            }
        }
        self.schedule.note_leaving(Some(number), run.log_weight);
        let bucket = &mut self.schedule.buckets[number];
        let has_merged = bucket.merger.add(run, notes, &mut self.history, interns);
        bucket.has_merged |= has_merged;
        self.progress.parked += 1;
        self.progress.merged += u64::from(has_merged);
    }

    /// Has the run of `worker`'s machine wait in the nursery, with the members of `run`. No prediction of it may be young.
    #[inline(always)]
    pub fn park_resident(&mut self, worker: &mut Worker<M>, run: &mut Run<M>, stop: Stop) -> Result<()> {
        let machine = &mut worker.machine;
        let (frozen, counters) = (machine.freeze(Resume::Before), machine.counters());
        machine.pin();
        self.work += WORK_PER_RUN + counters.steps - run.counters.steps;
        let (log_weight, has_observed) = (run.log_weight + machine.log_weight, machine.observed);
        let (heap, _, predictions) = machine.parts();
        let mut node = run.node;
        for predicted in predictions.iter() {
            let Some(slot) = self.slot(heap, predicted.label, predicted.index, run.members.is_unique())? else {
                continue;
            };
            let trellis = &mut self.history.trellis;
            let parent = std::mem::replace(&mut node, trellis.node(log_weight));
            trellis.link(parent, node, log_weight, run.members.ess(), &[(slot, predicted.value)]);
        }
        let position = Position { caller: heap.caller(frozen), pc: frozen.frame_pc(), stop };
        let number = self.schedule.bucket_for(&self.job.code.program, heap, position, true);
        self.schedule.note_leaving(Some(number), log_weight);
        let members = take(&mut run.members);
        let run = Run { frozen, next: Next::Resume, log_weight, node, counters, has_observed, members };
        self.schedule.buckets[number].merger.add(run, &[], &mut self.history, false);
        Ok(())
    }

    /// Takes in a run that has ended, and has predicted `notes` since its node.
    pub(super) fn finish(&mut self, run: &Run<M>, notes: &[(Slot, Value)]) {
        self.schedule.note_leaving(None, run.log_weight);
        run.members.note_end(run.log_weight, &mut self.diagnostics);
        let (progress, trellis) = (&mut self.progress, &mut self.history.trellis);
        if self.history.goal == Goal::BestRun {
            if run.log_weight > progress.evidence.log() {
                progress.evidence = LogSum::of(run.log_weight);
                progress.best = trellis.extend(run.node, notes);
            }
            return;
        }
        progress.evidence.add(run.log_weight);
        progress.ended += run.members.rows().filter(|rows| !rows.nodes.is_empty()).map_or(1, |rows| rows.nodes.len());
        link_to_end(trellis, run, notes);
    }
}

/// Adds the last edge of `run`, or that of each of its rows.
#[inline]
pub(super) fn link_to_end<M: Members>(trellis: &mut Trellis, run: &Run<M>, notes: &[(Slot, Value)]) {
    match run.members.rows().filter(|rows| !rows.nodes.is_empty()) {
        None => trellis.link(run.node, END, run.log_weight, run.members.ess(), notes),
        Some(rows) => {
            for (&node, log_weight) in rows.nodes.iter().zip(&rows.log_weights).filter(|row| *row.0 != NO_HISTORY) {
                trellis.link(node, END, run.log_weight - rows.log_total + log_weight, 1.0, &[]);
            }
        }
    }
}
