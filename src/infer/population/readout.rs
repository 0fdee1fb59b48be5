//! From a sweep to its predictions and draws.

use std::sync::Arc;

use super::Population;
use super::cohort::Cohort;
use super::ledger::{Entry, Slot};
use super::stretch::Band;
use super::trellis::END;
use crate::answer::{Draw, Probabilities, Tally, Values};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::job::Report;
use crate::math::sum;
use crate::random::Rng;
use crate::value::{Exporter, Heap, Value};

impl Population<'_> {
    fn ess_bound(&self) -> Option<f64> {
        self.log.ess_bound(self.plan.filtering).filter(|_| !self.plan.best)
    }

    /// Reports a filter's predictions that every live run is past. Those not in the schedule are `cohorts`.
    pub(super) fn report_final(&mut self, cohorts: &[Cohort], report: &mut Report) -> Result<()> {
        if self.ledger.open.is_empty() {
            return Ok(());
        }
        self.ledger.keeps_logs = report.tallies.is_some();
        let heap = Heap::over(self.job.constants, &self.store);
        let counts = cohorts.iter().chain(self.schedule.cohorts()).map(|cohort| heap.counts_of(cohort.run));
        let passed = self.ledger.fewest(&heap, counts)?.unwrap_or_default();
        report.answer.exact = self.log.is_exact();
        for tally in self.ledger.close(&heap, Some(&passed), self.ess_bound())? {
            self.log.note_tally(&tally);
            report.add(self.job, tally);
        }
        // A strict sweep may yet give up, and leave the whole answer to another backend.
        if !self.plan.strict {
            report.offer(self.job.watcher);
        }
        Ok(())
    }

    /// Ends the sweep at `cohorts`, so that the answer is given the evidence that they have met.
    pub(super) fn end_early(&mut self, cohorts: &[Cohort]) {
        self.ledger.open.clear();
        self.log.truncated = true;
        for cohort in cohorts {
            let rows = cohort.block.iter().flat_map(|block| (0..block.len()).map(|row| cohort.row(block, row)));
            for part in rows.chain(cohort.block.is_none().then(|| cohort.clone())) {
                self.trellis.link(part.node, END, part.log_weight, part.ess(), &[]);
                self.evidence.add(part.log_weight);
                self.squares.add(2.0 * part.log_weight - part.ess().ln());
            }
        }
    }

    /// Reports every prediction that is left.
    pub fn report(&mut self, report: &mut Report) -> Result<()> {
        let (heap, ess_bound) = (Heap::over(self.job.constants, &self.store), self.ess_bound());
        report.labels.extend(self.ledger.labels.iter().cloned());
        self.ledger.keeps_logs = report.tallies.is_some();
        let filtered = self.ledger.close(&heap, None, ess_bound)?;
        let mut add = |tally: Tally| {
            self.log.note_tally(&tally);
            report.add(self.job, tally);
        };
        filtered.into_iter().for_each(&mut add);

        if self.ledger.keeps_logs {
            let mut slots: Vec<_> = self.trellis.smooth_logs().into_iter().collect();
            slots.sort_by_key(|(slot, _)| (slot.index, slot.label));
            let mut exporter = Exporter::default();
            for (slot, entries) in slots {
                let mass = reach(entries.iter().map(|entry| entry.weight.exp()).sum());
                add(self.ledger.tally_logs(&heap, &mut exporter, slot, mass, entries, ess_bound)?);
            }
            return Ok(());
        }
        let ((of_notes, mut bands), notes) = (self.trellis.smooth(), &self.trellis.notes);
        let in_order = |slot: Slot| (slot.index, slot.label);
        // Notes of one slot often lie side by side, and are sorted as one run.
        let (mut order, mut end) = (Vec::new(), 0);
        for alike in notes.chunk_by(|a, b| a.slot == b.slot) {
            end += alike.len();
            if of_notes[end - alike.len()..end].iter().any(|&mass| mass > 0.0) {
                order.push((end - alike.len()) as u32..end as u32);
            }
        }
        order.sort_by_key(|run| in_order(notes[run.start as usize].slot));
        bands.sort_unstable_by_key(|band| in_order(band.slot));
        let (mut order, mut bands) = (
            order.into_iter().map(|run| run.start as usize..run.end as usize).peekable(),
            bands.into_iter().peekable(),
        );
        let (mut exporter, mut entries, mut support) = (Exporter::default(), Vec::new(), Support::default());
        loop {
            let next = [order.peek().map(|run| notes[run.start].slot), bands.peek().map(|band| band.slot)];
            let Some(slot) = next.into_iter().flatten().min_by_key(|&slot| in_order(slot)) else { break };
            entries.clear();
            while let Some(run) = order.next_if(|run| notes[run.start].slot == slot) {
                let passed = notes[run.clone()].iter().zip(&of_notes[run]).filter(|note| *note.1 > 0.0);
                entries.extend(passed.map(|(note, &weight)| Entry {
                    value: note.value,
                    weight,
                    rows: note.rows.into(),
                }));
            }
            while let Some(band) = bands.next_if(|band| band.slot == slot) {
                let is_whole = entries.is_empty() && bands.peek().is_none_or(|next| next.slot != slot);
                if let Some(numbers) = (is_whole && ess_bound.is_none()).then(|| support.distribution(&band)).flatten()
                {
                    add(self.ledger.tally_of(slot, reach(sum(band.masses())), Values::Numbers(numbers)));
                } else {
                    let rows = band.values().iter().zip(band.masses());
                    entries.extend(rows.map(|(&value, &weight)| Entry { value, weight, rows: 1.0 }));
                }
            }
            let mass: f64 = entries.iter().map(|entry| entry.weight).sum();
            if mass != 0.0 {
                add(self.ledger.tally(&heap, &mut exporter, slot, reach(mass), &entries, ess_bound)?);
            }
        }
        Ok(())
    }

    /// Independent runs from the posterior that the sweep has found.
    pub fn draws(&self, count: usize, rng: &mut Rng) -> Result<Vec<Draw>> {
        let (heap, mut exporter) = (self.heap(), Exporter::default());
        let mut predicted = |note: usize| -> Result<(Datum, Datum)> {
            let (Slot { label, .. }, value) = (self.trellis.notes[note].slot, self.trellis.notes[note].value);
            Ok((self.ledger.labels[label as usize].clone(), exporter.export(&heap, value)?))
        };
        let draw = |path: Vec<usize>| {
            Ok(Draw { predictions: path.into_iter().map(&mut predicted).collect::<Result<_>>()?, ..Draw::default() })
        };
        self.trellis.sample(count, rng).into_iter().map(draw).collect()
    }
}

/// A prediction that every run makes must not seem to be missed, by rounding.
fn reach(mass: f64) -> Option<f64> {
    Some(if mass > 1.0 - 1e-10 { 1.0 } else { mass })
}

/// The values of the last band, and the same as data if they are rising numbers. Those need no gathering or sorting.
#[derive(Default)]
struct Support {
    values: Vec<Value>,
    numbers: Option<Arc<[Datum]>>,
}

impl Support {
    /// The distribution of a band, if it has such values and each is possible.
    fn distribution(&mut self, band: &Band) -> Option<Probabilities> {
        if !self.values.iter().map(|value| value.identity()).eq(band.values().iter().map(|value| value.identity())) {
            let number = |value: &Value| value.as_datum().filter(|datum| datum.as_f64().is_some());
            let numbers: Option<Arc<[Datum]>> = band.values().iter().map(number).collect();
            self.numbers = numbers.filter(|numbers| numbers.is_sorted_by(|a, b| a < b));
            band.values().clone_into(&mut self.values);
        }
        let numbers = self.numbers.clone().filter(|_| band.masses().iter().all(|&mass| mass > 0.0))?;
        Some(Probabilities::new(numbers, band.masses()))
    }
}

impl super::log::Log {
    /// Keeps the prediction with the least effective sample size, of those that most runs make.
    fn note_tally(&mut self, tally: &Tally) {
        if let Values::Weighted { ess: Some(ess), .. } | Values::Logs { ess: Some(ess), .. } = tally.values
            && tally.mass.is_some_and(|mass| mass > 0.5)
            && self.sampled
            && self.thinnest.as_ref().is_none_or(|thinnest| ess < thinnest.0)
        {
            self.thinnest = Some((ess, format!("{}[{}]", tally.label, tally.index)));
        }
    }
}
