//! Takes what a worker has made into the population: values to the store, runs to the schedule, and predictions to the
//! trellis or the ledger.

use std::mem::take;
use std::slice::Iter;

use smallvec::SmallVec;

use super::cohort::{Block, Cohort, Next};
use super::control::{Going, SLACK};
use super::ledger::{Entry, Slot};
use super::trellis::{END, Node};
use super::worker::{Arrival, End, Filtered, Outbox};
use super::{Ending, Population};
use crate::fault::Result;
use crate::infer::weights::LogSum;
use crate::value::{Heap, Store, Value};
use crate::vm::Predicted;

type Notes = SmallVec<[(Slot, Value); 4]>;

impl Population<'_> {
    /// Empties `outbox`, which was posted beside `store`. Values go to an annex of that, so they are read before they go.
    pub(super) fn merge(&mut self, store: &Store, outbox: &mut Outbox) -> Result<Going> {
        let posted = Heap::new(self.job.constants, store, take(&mut outbox.cells), 0);
        self.work += take(&mut outbox.work);
        self.has_passed_step |= take(&mut outbox.has_passed_step);
        self.dead_rows += take(&mut outbox.dead_rows);
        self.log.furthest.merge(take(&mut outbox.furthest));
        self.tally_filtered(&posted, &outbox.filtered)?;
        let (mut predictions, mut row_values, mut crowded) = (outbox.notes.iter(), outbox.row_values.iter(), None);
        for Arrival { mut cohort, end, notes: count } in outbox.arrivals.drain(..) {
            let (merging, mut notes) = (cohort.ancestor.is_none() || cohort.block.is_some(), Notes::new());
            for &predicted in predictions.by_ref().take(count) {
                let slot = self.slot_of(&posted, predicted)?;
                self.note_copies(slot, !merging || cohort.block.is_some() && predicted.value.is_truthy());
                notes.push((slot, self.deliver(&posted, predicted.value, merging)));
            }
            match end {
                End::Parked(stop) => {
                    if let Some(block) = cohort.block.as_mut().filter(|_| count > 0) {
                        block.nodes.resize(block.len(), cohort.node);
                        for node in &mut block.nodes {
                            self.deliver_row(&posted, &mut notes, &mut row_values);
                            *node = self.trellis.extend(*node, 1.0, &notes);
                        }
                        notes.clear();
                    }
                    let number = self.schedule.bucket_for(&self.job.code.program, &posted, cohort.run, stop);
                    cohort.run = self.deliver(&posted, cohort.run, merging);
                    if let Next::Draw(dist) = &mut cohort.next {
                        *dist = self.deliver(&posted, *dist, merging);
                    }
                    self.note_leaving(Some(number), cohort.log_weight);
                    let bucket = &mut self.schedule.buckets[number];
                    bucket.park(cohort, &notes, &mut self.trellis, self.plan.best);
                    if self.plan.enumerates && bucket.cohorts.len() / 2 > self.plan.size.saturating_mul(SLACK) {
                        crowded = Some(number);
                    }
                }
                End::Done { value, counts } => {
                    if self.plan.filtering {
                        self.ledger.note_finished(&posted, counts)?;
                    }
                    self.note_copies(Slot::RESULT, !merging || value.is_none());
                    let result = value.map(|value| (Slot::RESULT, self.deliver(&posted, value, merging)));
                    if let Some(block) = &cohort.block {
                        notes.extend(result.is_none().then_some((Slot::RESULT, Value::NIL)));
                        cohort.node = self.finish_rows(&posted, &cohort, block, &mut notes, &mut row_values);
                        notes.clear();
                    }
                    notes.extend(result);
                    let counts = self.deliver(&posted, counts, true);
                    self.finish(&cohort, &notes, counts);
                }
                End::Decided { choice, counts } => {
                    let [run, seen, options, counts] =
                        [cohort.run, choice[0], choice[1], counts].map(|value| self.deliver(&posted, value, true));
                    self.note_leaving(None, cohort.log_weight);
                    self.endings.push(Ending { run, seen, options, counts, log_weight: cohort.log_weight });
                }
            }
        }
        outbox.filtered.clear();
        outbox.notes.clear();
        outbox.row_values.clear();
        outbox.cells = posted.into_nursery();
        outbox.cells.clear();
        Ok(self.check_memory()?.and_then(|()| crowded.map_or(Ok(()), |number| self.relieve(number))))
    }

    #[inline]
    fn deliver(&mut self, posted: &Heap, value: Value, merging: bool) -> Value {
        self.importer.deliver(posted, &mut self.store, value, merging)
    }

    /// Gives `notes` the next of a block's `values`.
    #[inline]
    fn deliver_row(&mut self, posted: &Heap, notes: &mut [(Slot, Value)], values: &mut Iter<Value>) {
        notes.iter_mut().zip(values).for_each(|(note, &value)| note.1 = self.deliver(posted, value, false));
    }

    #[inline]
    fn slot_of(&mut self, posted: &Heap, predicted: Predicted) -> Result<Slot> {
        let stored = self.deliver(posted, predicted.label, true);
        self.ledger.slot_known_as(stored, posted, predicted.label, predicted.index)
    }

    /// Equal values may be copies of one draw only after resampling, and where each particle has a value of its own.
    #[inline]
    fn note_copies(&mut self, slot: Slot, is_by_particle: bool) {
        if is_by_particle && self.log.resampled {
            self.ledger.note_copies(slot);
        }
    }

    fn tally_filtered(&mut self, posted: &Heap, filtered: &[Filtered]) -> Result<()> {
        let are_alike = |a: &Predicted, b: &Predicted| a.label.same(b.label) && a.index == b.index;
        for alike in filtered.chunk_by(|a, b| are_alike(&a.predicted, &b.predicted)) {
            let slot = self.slot_of(posted, alike[0].predicted)?;
            self.note_copies(slot, alike.iter().any(|one| !one.merging));
            self.ledger.open.entry(slot).or_default().extend(alike.iter().map(|one| {
                let value = self.importer.deliver(posted, &mut self.store, one.predicted.value, one.merging);
                Entry { value, weight: one.predicted.log_weight, rows: one.rows }
            }));
        }
        Ok(())
    }

    /// Counts a run that is bound for bucket `number`, or has ended, as having left each loop before that.
    #[inline]
    fn note_leaving(&mut self, number: Option<usize>, log_weight: f64) {
        let buckets = &mut self.schedule.buckets;
        for &open in &self.open_loops {
            if number.is_none_or(|number| number != open && buckets[number].lies_beyond(&buckets[open])) {
                buckets[open].rounds.left.add(log_weight);
            }
        }
    }

    /// Takes in what each row of a block that has ended has for `notes`, and gives the node at which they all meet.
    fn finish_rows(
        &mut self,
        posted: &Heap,
        cohort: &Cohort,
        block: &Block,
        notes: &mut [(Slot, Value)],
        values: &mut Iter<Value>,
    ) -> Node {
        self.log.ancestors.extend(block.ancestors.chunk_by(u32::eq).map(|copies| copies[0]));
        let meeting = if self.plan.filtering { cohort.node } else { self.trellis.node(cohort.log_weight) };
        for row in 0..block.len() {
            let Cohort { node, log_weight, .. } = cohort.row(block, row);
            self.deliver_row(posted, notes, values);
            self.record(node, meeting, log_weight, 1.0, notes);
        }
        meeting
    }

    /// Takes in a run that has ended. Its value is among its `notes`, or those of its rows.
    fn finish(&mut self, cohort: &Cohort, notes: &[(Slot, Value)], counts: Value) {
        let log_weight = cohort.log_weight;
        self.note_leaving(None, log_weight);
        self.log.ancestors.extend(cohort.ancestor.filter(|_| cohort.block.is_none()));
        if self.plan.agent {
            self.endings.push(Ending { run: Value::NIL, seen: Value::NIL, options: Value::NIL, counts, log_weight });
        } else if self.plan.best {
            if log_weight > self.evidence.log() {
                self.evidence = LogSum::of(log_weight);
                self.best = self.trellis.extend(cohort.node, 1.0, notes);
            }
            return;
        } else {
            self.record(cohort.node, END, log_weight, cohort.ess(), notes);
        }
        self.evidence.add(log_weight);
        self.squares.add(2.0 * log_weight - cohort.ess().ln());
        self.finished_rows += u64::from(cohort.rows);
        self.finished_states += usize::from(cohort.is_enumerated());
        self.log.note_states(self.finished_states, false);
    }

    /// A filter has no history, and tallies `notes` at once.
    #[inline]
    fn record(&mut self, parent: Node, child: Node, log_weight: f64, rows: f64, notes: &[(Slot, Value)]) {
        if !self.plan.filtering {
            return self.trellis.link(parent, child, log_weight, rows, notes);
        }
        for &(slot, value) in notes {
            self.ledger.open.entry(slot).or_default().push(Entry { value, weight: log_weight, rows });
        }
    }

    /// Prunes a bucket that has outgrown its bound while it fills.
    fn relieve(&mut self, number: usize) -> Going {
        let mut cohorts = Vec::new();
        self.schedule.close(number, &mut self.trellis, &mut cohorts);
        self.prune(&mut cohorts, self.plan.size.saturating_mul(SLACK))?;
        for cohort in cohorts {
            self.schedule.buckets[number].park(cohort, &[], &mut self.trellis, self.plan.best);
        }
        Ok(())
    }
}
