//! From a sweep to its predictions and draws.

use super::Population;
use super::run::{Members, Run};
use crate::answer::{Draw, Tally};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::history::{Goal, Slot, Tallier, draw_beliefs};
use crate::infer::job::Report;
use crate::random::Rng;
use crate::value::{Exporter, Heap, Value};

/// What a prediction takes, on its path and in its draw.
const BYTES_PER_PREDICTION: usize = size_of::<(Slot, Value)>() + 2 * size_of::<Datum>();

/// Room is made for so many predictions at once. A longer list grows without being copied.
const MOST_RESERVED: usize = 1 << 10;

/// Who follows a sweep while it runs.
pub struct Listener<'r> {
    pub report: &'r mut Report,
    /// Whether the sweep may yet be given up or made again, so that no prediction may go to the watcher.
    pub is_provisional: bool,
}

impl<M: Members> Population<'_, M> {
    /// Reports a filter's predictions that every live run is past. Those not in the schedule are `runs`.
    pub(super) fn report_final(&mut self, runs: &[Run<M>], listener: &mut Listener) -> Result<()> {
        if self.history.open.is_empty() {
            return Ok(());
        }
        let mut counts: Vec<Value> = Vec::new();
        let heap = self.heap();
        for run in runs.iter().chain(self.schedule.runs()) {
            let own = heap.counts_of(run.frozen);
            counts.extend(counts.last().is_none_or(|last| !last.same(own)).then_some(own));
        }
        drop(heap);
        self.report_past(&counts, listener)
    }

    /// Reports a filter's predictions that the runs with these maps of `counts`, which are all that live, are past.
    pub fn report_past(&mut self, counts: &[Value], listener: &mut Listener) -> Result<()> {
        if self.history.open.is_empty() {
            return Ok(());
        }
        let (job, report) = (self.job, &mut *listener.report);
        report.answer.exact = self.diagnostics.is_exact();
        self.close_tallies(counts, report.keeps_logs(), |tally| report.add(job, tally))?;
        // Repeats may yet raise their errors.
        if !listener.is_provisional && (job.server.stream().is_some() || !self.diagnostics.needs_repeats()) {
            report.offer(job.watcher);
        }
        Ok(())
    }

    /// Hands `take` a filter's tallies that the runs with these maps of `counts` are past.
    fn close_tallies(&mut self, counts: &[Value], keeps_logs: bool, mut take: impl FnMut(Tally)) -> Result<()> {
        let (heap, history) = (Heap::over(self.job.constants, &self.memory.store), &mut self.history);
        let mut tallier = Tallier::new(&heap, &history.labels, self.diagnostics.ess_bound(history.goal), keeps_logs);
        let mut closed = history.open.close(&heap, &history.labels, counts);
        for (slot, open) in &mut closed {
            let tally = tallier.tally_logs(*slot, (!open.is_missed).then_some(1.0), &mut open.entries)?;
            self.diagnostics.note_tally(&tally);
            take(tally);
        }
        closed.iter().for_each(|(slot, _)| history.labels.drop_packed(*slot));
        Ok(())
    }

    /// Hands `take` the tally of every prediction that is left. No runs can be sampled afterwards.
    pub fn tallies(&mut self, keeps_logs: bool, mut take: impl FnMut(Tally)) -> Result<()> {
        if self.history.goal == Goal::Filtering {
            return self.close_tallies(&[], keeps_logs, take);
        }
        let (mut heap, history) = (Heap::over(self.job.constants, &self.memory.store), &mut self.history);
        let mut best = Vec::new();
        if history.goal == Goal::BestRun {
            // Nothing is left to chance.
            best = history.sample(1, &mut crate::random::stream(0, &[])).concat();
            draw_beliefs(&mut heap, &mut best, None);
        }
        let mut tallier = Tallier::new(&heap, &history.labels, self.diagnostics.ess_bound(history.goal), keeps_logs);
        tallier.reported = self.feed.as_ref().map_or(&[], |feed| &feed.reported);
        if history.goal == Goal::BestRun {
            for (slot, value) in best.into_iter().filter(|(slot, _)| *slot != Slot::DRAW) {
                take(tallier.certain(slot, value)?);
            }
            return Ok(());
        }
        history.trellis.smooth(&mut tallier, |tally| {
            self.diagnostics.note_tally(&tally);
            take(tally);
        })
    }

    /// The smoothed tallies that the job reports, with probabilities as their weights and no effective sizes.
    pub fn bare_tallies(&mut self) -> Result<Vec<Tally>> {
        let (heap, history) = (Heap::over(self.job.constants, &self.memory.store), &mut self.history);
        let mut tallies = Vec::new();
        history.trellis.smooth(&mut Tallier::new(&heap, &history.labels, None, false), |tally| tallies.push(tally))?;
        tallies.retain(|tally| self.job.cut.is_none_or(|cut| cut.1 == tally.index && cut.0 == tally.label));
        Ok(tallies)
    }

    pub fn report(&mut self, report: &mut Report) -> Result<()> {
        let job = self.job;
        report.labels.extend(self.history.labels.all.iter().cloned());
        if report.tallies.is_none() {
            report.answer.predictions.reserve(self.history.trellis.notes().min(MOST_RESERVED));
        }
        self.tallies(report.keeps_logs(), |tally| report.add(job, tally))
    }

    /// Independent runs from the posterior that the sweep has found.
    pub fn draws(&self, count: usize, rng: &mut Rng) -> Result<Vec<Draw>> {
        let (mut heap, mut exporter) = (self.heap(), Exporter::default());
        // One run shows how much they all need.
        let mut paths = self.history.sample(count.min(1), rng);
        let length = paths.first().map_or(0, Vec::len);
        crate::infer::check_memory(self.job, count.saturating_mul(length * BYTES_PER_PREDICTION))?;
        if count > 1 {
            paths.extend(self.history.sample(count - 1, rng));
        }
        let is_best = self.history.goal == Goal::BestRun;
        paths.iter_mut().for_each(|path| draw_beliefs(&mut heap, path, (!is_best).then_some(&mut *rng)));
        paths.into_iter().map(|path| self.draw_of(&heap, &mut exporter, &path)).collect()
    }

    /// The predictions along `path`.
    pub fn draw_of(&self, heap: &Heap, exporter: &mut Exporter, path: &[(Slot, Value)]) -> Result<Draw> {
        let labels = &self.history.labels;
        let predicted = path.iter().filter(|(slot, _)| *slot != Slot::DRAW);
        let predictions =
            predicted.map(|&(slot, value)| Ok((labels.label(slot).clone(), labels.export(exporter, heap, value)?)));
        Ok(Draw { predictions: predictions.collect::<Result<_>>()?, ..Draw::default() })
    }
}
