//! A population between two rows of a stream: its runs, and the earlier rows that it can go back to.

use std::collections::VecDeque;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::Population;
use super::diagnostics::Diagnostics;
use super::intake::link_to_end;
use super::run::{Held, Members, Run};
use crate::fault::Result;
use crate::infer::history::{END, Goal, NO_HISTORY, Node, OpenTallies, Tallier};
use crate::infer::job::Report;
use crate::infer::weights::LogSum;
use crate::value::{Heap, Holds, Identity, Roots, Store, Tag, Value};

#[derive(Default)]
pub struct Feed<M> {
    /// While the sweep is paused, all the live runs, unless its algorithm holds them in a form of its own.
    pub waiting: Vec<Run<M>>,
    /// If it does, the log of their total weight.
    pub held: Option<f64>,
    /// From the oldest.
    pub snapshots: VecDeque<Snapshot<M>>,
    /// Under a lag, the maps of counts of runs that are past every prediction which has been reported.
    pub(super) reported: Vec<Value>,
    /// The room of a snapshot that has gone, for the next.
    spare: Vec<Run<M>>,
}

/// What an algorithm has measured of its shortcuts. It bears on speed and on rounding, and on nothing else.
pub type Tuning = [u64; 5];

/// A sweep as it was when its runs waited for a row, or before they started. It has none of their history.
#[derive(Default)]
pub struct Snapshot<M> {
    /// The rows that the runs had been shown.
    pub rows: u64,
    pub runs: Vec<Run<M>>,
    pub open: OpenTallies,
    /// The weight of the runs that had ended.
    pub ended: LogSum,
    /// The particles that resampling had yet to replace.
    pub dead: u64,
    pub diagnostics: Diagnostics,
    pub tuning: Tuning,
    /// The population's work when it was last here.
    pub work: u64,
    /// Whether no state is near a cut, so that going back to it with deeper cuts loses nothing.
    pub is_clear: bool,
    /// Whether no prediction in the history before it is still to be reported, so that the sweep can go back to it.
    pub is_settled: bool,
    /// The first node of the trellis that came after it.
    pub first_node: Node,
}

impl<M> Snapshot<M> {
    pub fn is_start(&self) -> bool {
        self.runs[0].frozen.is_nil()
    }

    /// The first row that its runs may still read.
    pub fn first_row(&self, heap: &Heap) -> u64 {
        let mut first = if self.is_start() { 0 } else { self.rows };
        for run in &self.runs {
            heap.search(run.frozen, Holds::Cell, |part| {
                if part.is(Tag::Stream) {
                    first = first.min(part.bits());
                }
            });
        }
        first
    }

    /// The distinct maps of counts of its runs.
    fn counts(&self, heap: &Heap) -> Vec<Value> {
        let counts = self.runs.iter().map(|run| heap.state_of(run.frozen).counts.identity());
        IndexSet::<Identity, FxBuildHasher>::from_iter(counts).into_iter().map(Identity::value).collect()
    }
}

impl<M: Members> Feed<M> {
    /// The place of the latest snapshot that the sweep can go back to.
    pub fn recent(&self) -> usize {
        self.snapshots.iter().rposition(|snapshot| snapshot.is_settled).unwrap_or(0)
    }

    /// The same, for deeper cuts.
    pub fn clear_of_cuts(&self) -> Option<usize> {
        self.snapshots.iter().rposition(|snapshot| snapshot.is_settled && snapshot.is_clear)
    }

    /// Drops the snapshots before the recent one, but for the one clear of cuts if `is_kept` says so.
    pub fn drop_old(&mut self, is_kept: impl FnOnce(&Snapshot<M>) -> bool) {
        let recent = self.recent();
        let clear = self.clear_of_cuts().filter(|&clear| clear < recent && is_kept(&self.snapshots[clear]));
        for place in (0..recent).rev().filter(|&place| Some(place) != clear) {
            self.spare = self.snapshots.remove(place).unwrap_or_default().runs;
        }
    }

    pub(super) fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node)) {
        self.snapshots.iter_mut().for_each(|snapshot| visit(&mut snapshot.first_node));
        self.waiting.visit_nodes(visit);
    }

    pub(super) fn convert<N: Members>(self, convert: &mut impl FnMut(Vec<Run<M>>) -> Vec<Run<N>>) -> Feed<N> {
        let waiting = convert(self.waiting);
        let snapshots =
            self.snapshots.into_iter().map(|snapshot| {
                let Snapshot {
                    rows,
                    runs,
                    open,
                    ended,
                    dead,
                    diagnostics,
                    tuning,
                    work,
                    is_clear,
                    is_settled,
                    first_node,
                } = snapshot;
                Snapshot {
                    rows,
                    runs: convert(runs),
                    open,
                    ended,
                    dead,
                    diagnostics,
                    tuning,
                    work,
                    is_clear,
                    is_settled,
                    first_node,
                }
            });
        Feed { waiting, held: None, snapshots: snapshots.collect(), reported: self.reported, spare: Vec::new() }
    }
}

impl<M> Roots for Feed<M> {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        (&mut self.waiting, &mut self.reported).visit(relocate);
        self.snapshots.iter_mut().for_each(|snapshot| snapshot.visit(relocate));
    }
}

impl<M> Roots for Snapshot<M> {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        (&mut self.runs, &mut self.open).visit(relocate);
    }
}

impl<M: Members> Population<'_, M> {
    /// Makes `runs`, which wait for a row in `other`, those of this population. They have no history.
    pub fn adopt(&mut self, other: &Population<M>, mut runs: Vec<Run<M>>) {
        let mut heap = other.heap();
        let all = heap.alloc(Tag::Node, &Vec::from_iter(runs.iter().map(|run| run.frozen)));
        let mut posted = Heap::over(self.job.constants, Store::none());
        let mut all = posted.unpack(&heap.pack(all));
        self.memory.intern(posted.into_nursery(), &mut all);
        runs.iter_mut().zip(self.heap().cells(all)).for_each(|(run, &frozen)| run.frozen = frozen);
        runs.iter_mut().flat_map(Run::nodes_mut).for_each(|node| *node = NO_HISTORY);
        self.feed().waiting = runs;
        self.progress.evidence = other.progress.evidence;
        self.history.labels.merges_particles = other.history.labels.merges_particles;
    }

    /// Its feed, which it has from now on.
    #[inline]
    pub fn feed(&mut self) -> &mut Feed<M> {
        self.feed.get_or_insert_default()
    }

    pub fn waiting(&self) -> &[Run<M>] {
        self.feed.as_ref().map_or(&[], |feed| &feed.waiting)
    }

    /// Takes the runs that wait for a row, whose steps are then counted anew.
    pub fn take_waiting(&mut self) -> Vec<Run<M>> {
        let mut runs = std::mem::take(&mut self.feed().waiting);
        runs.iter_mut().for_each(|run| run.counters = run.counters.renewed());
        runs
    }

    /// Whether the algorithm holds the runs that wait for a row.
    pub fn is_held(&self) -> bool {
        self.feed.as_ref().is_some_and(|feed| feed.held.is_some())
    }

    /// Whether any run waits for a row.
    pub fn is_waiting(&self) -> bool {
        self.is_held() || !self.waiting().is_empty()
    }

    /// The log of the total weight of the runs that wait for a row, and of those that have ended.
    pub fn log_evidence_so_far(&self) -> f64 {
        let mut total = self.progress.evidence;
        self.waiting().iter().for_each(|run| total.add(run.log_weight));
        self.feed.iter().flat_map(|feed| feed.held).for_each(|log_weight| total.add(log_weight));
        total.log()
    }

    /// Remembers the sweep as it is after so many `rows`, unless its open tallies are too large to copy so often.
    pub fn take_snapshot(&mut self, rows: u64, is_clear: bool, tuning: Tuning) {
        // A checkpoint has one number for it.
        self.progress.evidence = LogSum::of(self.progress.evidence.log());
        let feed = self.feed.get_or_insert_default();
        let entries: usize = self.history.open.iter().map(|(_, tally)| tally.entries.len()).sum();
        let since = feed.snapshots.back().map_or(u64::MAX, |last| rows - last.rows);
        if entries as u64 > since.saturating_mul(4 * feed.waiting.len() as u64) {
            return;
        }
        let mut runs = std::mem::take(&mut feed.spare);
        runs.clone_from(&feed.waiting);
        let has_history = self.history.goal != Goal::Filtering;
        feed.snapshots.push_back(Snapshot {
            rows,
            runs,
            open: self.history.open.clone(),
            ended: self.progress.evidence,
            dead: self.progress.dead,
            diagnostics: self.diagnostics.clone(),
            tuning,
            work: self.work,
            is_clear,
            is_settled: !has_history || feed.snapshots.is_empty(),
            first_node: if has_history { self.history.trellis.node(0.0) } else { NO_HISTORY },
        });
    }

    /// Makes the sweep what it was at the snapshot in this `place`, which is settled, and forgets those after it.
    pub fn go_back(&mut self, place: usize) {
        let feed = self.feed.get_or_insert_default();
        feed.snapshots.truncate(place + 1);
        feed.snapshots.iter_mut().for_each(|snapshot| snapshot.first_node = NO_HISTORY);
        let snapshot = &mut feed.snapshots[place];
        snapshot.work = self.work;
        feed.waiting.clone_from(&snapshot.runs);
        feed.waiting.iter_mut().flat_map(Run::nodes_mut).for_each(|node| *node = NO_HISTORY);
        feed.held = None;
        feed.reported.clear();
        self.schedule.clear();
        self.history.trellis.clear();
        self.history.open = snapshot.open.clone();
        self.diagnostics = snapshot.diagnostics.clone();
        (self.progress.evidence, self.progress.dead) = (snapshot.ended, snapshot.dead);
        self.latest_death = Default::default();
    }

    /// Fixed-lag smoothing: reports the predictions that every run was past after so many `rows`, given the evidence so
    /// far, and forgets the history that is then of no use. With no `report`, they have been reported before.
    pub fn report_lagged(&mut self, rows: u64, report: Option<&mut Report>) -> Result<()> {
        let log_evidence = self.log_evidence_so_far();
        let Population { job, feed: Some(feed), history, memory, diagnostics, progress, .. } = self else {
            return Ok(());
        };
        let is_due = |snapshot: &Snapshot<M>| snapshot.rows == rows && !snapshot.is_start();
        let Some(place) = feed.snapshots.iter().position(is_due) else { return Ok(()) };
        let heap = Heap::over(job.constants, &memory.store);
        let due = feed.snapshots[place].counts(&heap);
        if let Some(report) = report {
            report.answer.exact = diagnostics.is_exact();
            let mut tallier = Tallier::new(&heap, &history.labels, diagnostics.ess_bound(history.goal), false);
            (tallier.reported, tallier.due) = (&feed.reported, &due);
            history.trellis.provisionally(|trellis| {
                feed.waiting.iter().for_each(|run| link_to_end(trellis, run, &[]));
                trellis.set_total(END, log_evidence);
                trellis.smooth(&mut tallier, |tally| {
                    diagnostics.note_tally(&tally);
                    report.add(job, tally);
                })
            })?;
        }
        // What a run that has ended predicted is counted nowhere, and so may yet be due.
        if progress.evidence.log() == f64::NEG_INFINITY {
            for snapshot in feed.snapshots.range_mut(..=place).filter(|snapshot| !snapshot.is_settled) {
                let is_reported = |counts| due.iter().all(|&other| is_within(&heap, counts, other));
                snapshot.is_settled = snapshot.counts(&heap).into_iter().all(is_reported);
            }
        }
        feed.reported = due;
        // One unsettled snapshot is enough to wait for.
        let recent = feed.recent();
        if place > recent + 1 {
            feed.snapshots.remove(place);
        }
        history.trellis.drop_dead(feed.snapshots[recent].first_node, |visit| feed.visit_nodes(visit));
        Ok(())
    }
}

/// Whether a run with these `counts` has predicted no label more often than one with the `other`.
fn is_within(heap: &Heap, counts: Value, other: Value) -> bool {
    let is_no_more = |entry: &[Value]| entry[1].as_int() <= heap.lookup(other, entry[0]).and_then(Value::as_int);
    counts.same(other) || heap.entries(counts).chunks(2).all(is_no_more)
}
