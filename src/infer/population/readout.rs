//! From a sweep to its predictions and draws.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Population;
use super::cohort::Cohort;
use super::ledger::{Entry, Slot};
use super::trellis::{Band, END, Trellis};
use crate::answer::{Draw, Probabilities, Tally, Values};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::job::Report;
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
        let filtered = self.ledger.close(&heap, None, ess_bound)?;
        let mut add = |tally: Tally| {
            self.log.note_tally(&tally);
            report.add(self.job, tally);
        };
        filtered.into_iter().for_each(&mut add);

        let ((of_nodes, of_notes), Trellis { notes, bands, band_values, .. }) = (self.trellis.smooth(), &self.trellis);
        // The notes and then the bands are numbered together.
        let slot_of =
            |&at: &u32| notes.get(at as usize).map_or_else(|| bands[at as usize - notes.len()].slot, |note| note.slot);
        let has_mass = |&at: &u32| of_notes.get(at as usize).is_none_or(|&mass| mass > 0.0);
        let mut order: Vec<u32> = (0..(notes.len() + bands.len()) as u32).filter(has_mass).collect();
        order.sort_by_key(|at| (slot_of(at).index, slot_of(at).label));
        let (mut exporter, mut entries, mut supports) = (Exporter::default(), Vec::new(), Supports::default());
        for alike in order.chunk_by(|a, b| slot_of(a) == slot_of(b)) {
            let slot = slot_of(&alike[0]);
            if let (&[at], None) = (alike, ess_bound)
                && let Some(band) = (at as usize).checked_sub(notes.len()).map(|at| &bands[at])
                && let Some((mass, numbers)) = supports.distribution(band, band_values, &of_nodes)
            {
                add(self.ledger.tally_of(slot, reach(mass), Values::Numbers(numbers)));
                continue;
            }
            entries.clear();
            for at in alike.iter().map(|&at| at as usize) {
                match notes.get(at) {
                    Some(note) => {
                        entries.push(Entry { value: note.value, weight: of_notes[at], rows: note.rows.into() })
                    }
                    None => {
                        let Band { nodes, values, .. } = &bands[at - notes.len()];
                        let rows =
                            band_values[*values..].iter().zip(&of_nodes[nodes.start as usize..nodes.end as usize]);
                        entries.extend(rows.map(|(&value, &weight)| Entry { value, weight, rows: 1.0 }));
                    }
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

/// The values of bands, by where they start, if they are rising numbers. Those need no gathering or sorting.
#[derive(Default)]
struct Supports(FxHashMap<usize, Option<Arc<[Datum]>>>);

impl Supports {
    /// The mass of a band and its distribution, if it has such values and each is possible.
    fn distribution(&mut self, band: &Band, values: &[Value], of_nodes: &[f64]) -> Option<(f64, Probabilities)> {
        let masses = &of_nodes[band.nodes.start as usize..band.nodes.end as usize];
        let numbers = self.0.entry(band.values).or_insert_with(|| {
            let number = |value: &Value| value.as_datum().filter(|datum| datum.as_f64().is_some());
            let numbers: Option<Arc<[Datum]>> = values[band.values..][..masses.len()].iter().map(number).collect();
            numbers.filter(|numbers| numbers.is_sorted_by(|a, b| a < b))
        });
        let numbers = numbers.clone().filter(|_| masses.iter().all(|&mass| mass > 0.0))?;
        Some((crate::math::sum(masses), Probabilities::new(numbers, masses)))
    }
}

impl super::log::Log {
    /// Keeps the prediction with the least effective sample size, of those that most runs make.
    fn note_tally(&mut self, tally: &Tally) {
        if let Values::Weighted { ess: Some(ess), .. } = tally.values
            && tally.mass.is_some_and(|mass| mass > 0.5)
            && self.sampled
            && self.thinnest.as_ref().is_none_or(|thinnest| ess < thinnest.0)
        {
            self.thinnest = Some((ess, format!("{}[{}]", tally.label, tally.index)));
        }
    }
}
