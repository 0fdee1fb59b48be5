//! Advances one bucket on all threads, and merges what arrives.
//!
//! The cohorts are cut into chunks by their sizes alone. Each chunk has its own random stream, and they are merged in
//! order, so any number of threads gives the same bits.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::cohort::{Cohort, Next};
use super::control::{Going, SLACK};
use super::lanes::Pool;
use super::ledger::{Entry, Slot};
use super::trellis::END;
use super::worker::{Arrival, End, Outbox, Worker};
use super::{Ending, Population};
use crate::fault::{Fault, Result};
use crate::infer::weights::LogSum;
use crate::random;
use crate::value::{Heap, Store, Value};
use crate::vm::{Predicted, Scratch};

/// The work in a chunk, in lone runs.
const CHUNK_COST: usize = 256;
/// After a call to stop, how long a barrier may go on so that there is an answer so far.
const GRACE: Duration = Duration::from_millis(500);

/// The memory of workers that are not running.
#[derive(Default)]
pub struct Spares {
    /// By thread, so that each stays in one cache.
    workers: Vec<Option<Box<(Scratch, Pool)>>>,
    outboxes: Vec<Outbox>,
}

impl Spares {
    fn take(&mut self, thread: usize) -> (Box<(Scratch, Pool)>, Outbox) {
        self.workers.resize_with(self.workers.len().max(thread + 1), || None);
        (self.workers[thread].take().unwrap_or_default(), self.outboxes.pop().unwrap_or_default())
    }
}

fn cost(cohort: &Cohort) -> usize {
    if cohort.block.is_some() { 1 + cohort.rows as usize / 16 } else { (cohort.rows as usize / 4).clamp(1, 64) }
}

impl Population<'_> {
    /// Advances `cohorts`, and leaves the list empty.
    pub(super) fn barrier(&mut self, cohorts: &mut Vec<Cohort>) -> Result<Going> {
        self.barriers += 1;
        self.lonely_draws.retain(|draw| draw.until > self.barriers);
        let share = (self.most_outcomes() / cohorts.len().max(1) as u64).min(self.room() as u64);
        // A state follows every outcome, where a particle follows one.
        let chunk_cost = if self.log.sampled { CHUNK_COST } else { CHUNK_COST / 4 };
        if cohorts.iter().map(cost).sum::<usize>() < 2 * chunk_cost {
            let is_alone = cohorts.len() == 1 && self.schedule.cohorts().next().is_none();
            let outbox = self.work(0, cohorts.drain(..), share, is_alone)?;
            return self.merge(outbox);
        }
        let mut trend = self.trend(cohorts);
        let (mut waiting, mut numbers, mut stopped) = (cohorts.drain(..).peekable(), 0.., None);
        let threads = self.job.workers.threads();
        let chunks_in_wave = if threads == 1 { 1 } else { 16 * threads };
        while waiting.peek().is_some() {
            let mut next_chunk = || {
                let mut spent = 0;
                let mut fits = |cohort: &Cohort| {
                    spent += cost(cohort);
                    spent - cost(cohort) < chunk_cost
                };
                Some(std::iter::from_fn(|| waiting.next_if(&mut fits)).collect::<Vec<_>>())
                    .filter(|chunk| !chunk.is_empty())
            };
            let wave = std::iter::from_fn(&mut next_chunk).take(chunks_in_wave);
            let wave: Vec<(Vec<Cohort>, u64)> = wave.zip(&mut numbers).collect();
            let work = |(chunk, number): (Vec<_>, _)| (chunk.len(), self.work(number, chunk.into_iter(), share, false));
            for (advanced, outbox) in self.job.workers.map(wave, work) {
                if let Err(verdict) = self.merge(outbox?)? {
                    return Ok(Err(verdict));
                }
                if trend.as_mut().is_some_and(|trend| trend.is_doomed_after(advanced, self)) {
                    return self.outgrown();
                }
            }
            if self.job.watcher.should_stop() && stopped.get_or_insert_with(Instant::now).elapsed() > GRACE {
                return Err(Fault::interrupted());
            }
        }
        Ok(Ok(()))
    }

    fn work(
        &self,
        chunk: u64,
        mut cohorts: impl Iterator<Item = Cohort>,
        share: u64,
        is_alone: bool,
    ) -> Result<Outbox> {
        let spares = || self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        let thread = self.job.workers.current();
        let (mut memory, outbox) = spares().take(thread);
        let (scratch, pool) = std::mem::take(&mut *memory);
        let mut machine = self.job.machine(&self.store, scratch);
        machine.mode = self.mode;
        let rng = random::stream(self.seed, &[self.barriers, chunk]);
        let hurries = self.mode.decided.is_some() && self.barriers == 1;
        let (job, plan, lonely_draws) = (self.job, &self.plan, &self.lonely_draws);
        let mut worker =
            Worker { job, plan, machine, rng, outbox, pool, share, is_alone, lonely_draws, is_fresh: true, hurries };
        worker.outbox.furthest = self.log.furthest.bar();
        cohorts.try_for_each(|cohort| worker.advance(cohort))?;
        *memory = (worker.machine.into_scratch(), worker.pool);
        spares().workers[thread] = Some(memory);
        Ok(worker.outbox)
    }

    fn merge(&mut self, mut outbox: Outbox) -> Result<Going> {
        let cells = Heap::new(Store::none(), Store::none(), std::mem::take(&mut outbox.cells), 0);
        self.work += std::mem::take(&mut outbox.work);
        self.dead_rows += std::mem::take(&mut outbox.dead_rows);
        self.log.furthest.merge(std::mem::take(&mut outbox.furthest));
        for alike in outbox.filtered.chunk_by(|a, b| a.0.label.same(b.0.label) && a.0.index == b.0.index) {
            let slot = self.slot_of(&cells, alike[0].0)?;
            self.ledger.open.entry(slot).or_default().extend(alike.iter().map(|&(predicted, rows)| {
                let value =
                    self.importer.deliver(&cells, &mut self.store, predicted.value, rows != 1.0 || !self.log.sampled);
                Entry { value, weight: predicted.log_weight, rows }
            }));
        }
        outbox.filtered.clear();
        let (mut notes, mut row_values, mut crowded) = (outbox.notes.iter(), outbox.row_values.iter(), None);
        for Arrival { mut cohort, end, notes: count } in outbox.arrivals.drain(..) {
            let merging = cohort.ancestor.is_none() || cohort.block.is_some();
            let mut own: SmallVec<[(Slot, Value); 4]> = SmallVec::new();
            for &predicted in notes.by_ref().take(count) {
                let slot = self.slot_of(&cells, predicted)?;
                own.push((slot, self.importer.deliver(&cells, &mut self.store, predicted.value, merging)));
            }
            if let (Some(block), End::Done { counts, .. }) = (&cohort.block, end) {
                let counts = self.importer.deliver(&cells, &mut self.store, counts, true);
                own.push((Slot::RESULT, Value::NIL));
                for row in 0..block.len() {
                    self.deliver_row(&cells, &mut own, &mut row_values);
                    self.finish(&cohort.row(block, row), &own, counts)?;
                }
                continue;
            }
            if let Some(block) = cohort.block.as_mut().filter(|_| count > 0) {
                block.nodes.resize(block.len(), cohort.node);
                for node in &mut block.nodes {
                    self.deliver_row(&cells, &mut own, &mut row_values);
                    *node = self.trellis.extend(*node, 1.0, &own);
                }
                own.clear();
            }
            match end {
                End::Parked(stop) => {
                    cohort.run = self.importer.deliver(&cells, &mut self.store, cohort.run, merging);
                    if let Next::Draw(dist) = &mut cohort.next {
                        *dist = self.importer.deliver(&cells, &mut self.store, *dist, merging);
                    }
                    let heap = Heap::over(self.job.constants, &self.store);
                    let number = self.schedule.bucket_for(&self.job.code.program, &heap, cohort.run, stop);
                    self.note_leaving(Some(number), cohort.log_weight);
                    let bucket = &mut self.schedule.buckets[number];
                    bucket.park(cohort, &own, &mut self.trellis, self.plan.best);
                    if self.plan.enumerates && bucket.cohorts.len() / 2 > self.plan.size.saturating_mul(SLACK) {
                        crowded = Some(number);
                    }
                }
                End::Done { value, counts } => {
                    let value = self.importer.deliver(&cells, &mut self.store, value, merging);
                    let counts = self.importer.deliver(&cells, &mut self.store, counts, true);
                    own.push((Slot::RESULT, value));
                    self.finish(&cohort, &own, counts)?;
                }
                End::Decided { choice, counts } => {
                    let [run, seen, options, counts] = [cohort.run, choice[0], choice[1], counts]
                        .map(|value| self.importer.deliver(&cells, &mut self.store, value, true));
                    self.note_leaving(None, cohort.log_weight);
                    self.endings.push(Ending { run, seen, options, counts, log_weight: cohort.log_weight });
                }
            }
        }
        outbox.notes.clear();
        outbox.row_values.clear();
        outbox.cells = cells.into_nursery();
        outbox.cells.clear();
        self.spares.get_mut().unwrap_or_else(PoisonError::into_inner).outboxes.push(outbox);
        Ok(self.check_memory()?.and_then(|()| crowded.map_or(Ok(()), |number| self.relieve(number))))
    }

    /// Gives `notes` the next of a block's `values`.
    #[inline]
    fn deliver_row(&mut self, cells: &Heap, notes: &mut [(Slot, Value)], values: &mut std::slice::Iter<Value>) {
        for (note, &value) in notes.iter_mut().zip(values) {
            note.1 = self.importer.deliver(cells, &mut self.store, value, false);
        }
    }

    #[inline]
    fn slot_of(&mut self, cells: &Heap, predicted: Predicted) -> Result<Slot> {
        let label = self.importer.deliver(cells, &mut self.store, predicted.label, true);
        self.ledger.slot(&Heap::over(self.job.constants, &self.store), label, predicted.index)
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

    /// Takes in a run that has ended. The last of its `notes` is its value.
    pub(super) fn finish(&mut self, cohort: &Cohort, notes: &[(Slot, Value)], counts: Value) -> Result<()> {
        let log_weight = cohort.log_weight;
        self.note_leaving(None, log_weight);
        self.log.ancestors.extend(cohort.ancestor);
        if self.plan.agent {
            self.endings.push(Ending { run: Value::NIL, seen: Value::NIL, options: Value::NIL, counts, log_weight });
        } else if self.plan.best {
            if log_weight > self.evidence.log() {
                self.evidence = LogSum::of(log_weight);
                self.best = self.trellis.extend(cohort.node, 1.0, notes);
            }
            return Ok(());
        } else if self.plan.filtering {
            self.ledger.note_finished(&Heap::over(self.job.constants, &self.store), counts)?;
            for &(slot, value) in notes {
                self.ledger.open.entry(slot).or_default().push(Entry { value, weight: log_weight, rows: cohort.ess() });
            }
        } else {
            self.trellis.link(cohort.node, END, log_weight, cohort.ess(), notes);
        }
        self.evidence.add(log_weight);
        self.squares.add(2.0 * log_weight - cohort.ess().ln());
        self.finished_rows += u64::from(cohort.rows);
        self.finished_states += usize::from(cohort.is_enumerated());
        self.log.note_states(self.finished_states, false);
        Ok(())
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
