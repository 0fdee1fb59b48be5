//! A population of frozen runs: what sequential Monte Carlo and the marginal filter share.
//!
//! Runs wait at draws and joins, where those with equal futures `merge`, and the `schedule` says which go next. An
//! algorithm prunes or resamples those, and says how to `advance` each. What that makes comes back through the `intake`.

mod advance;
mod diagnostics;
mod feed;
mod genealogy;
mod intake;
mod memory;
mod merge;
mod readout;
mod run;
mod schedule;
mod worker;

use std::fmt;

pub use self::advance::Advance;
pub use self::diagnostics::{Degeneracy, Diagnostics};
pub use self::feed::{Feed, Snapshot, Tuning};
pub use self::genealogy::FamilyWeights;
use self::memory::Memory;
pub use self::readout::Listener;
pub use self::run::{Held, Members, Next, Rows, Run};
pub use self::schedule::{Position, Rounds, Schedule};
pub use self::worker::{Home, WORK_PER_BRANCH, WORK_PER_RUN, Worker};
use super::forward::{self, LatestDeath};
use super::history::{END, Goal, History, NO_HISTORY, Node};
use super::job::Job;
use super::out_of_memory;
use super::weights::LogSum;
use crate::belief::Beliefs;
use crate::compile::Join;
use crate::fault::{Fault, Result};
use crate::library::Stream;
use crate::random;
use crate::value::{Heap, Store, Value};
pub use crate::vm::Stop;
use crate::vm::{Machine, Mode, Regions};

/// The trellis is collected when it has tripled, and grown by at least this many bytes.
const LEAST_TRELLIS_GROWTH: usize = 1 << 26;
/// A loop has all but ended once it holds less than this log share of what has left it: about one in 10^12.
pub const NEGLIGIBLE: f64 = -27.6;
/// What each value of one prediction takes while it is tallied and summarised.
const BYTES_PER_TALLIED: usize = 96;
/// One run goes ahead alone once a loop has had this many rounds, or this many rounds of single runs in all.
pub const PROBE_AFTER_ROUNDS: u64 = 1024;
const PROBE_AFTER_RUNS: u64 = 1 << 19;
/// Particles in lanes pass many rounds unseen, so it also does after this much work, if that is many times its own.
const PROBE_AFTER_WORK: u64 = 1 << 27;
/// How often it tries a round again after it has died in it.
pub const PROBE_RETRIES: usize = 200;

pub struct Population<'a, M: Members> {
    pub job: &'a Job<'a>,
    pub mode: Mode,
    pub schedule: Schedule<M>,
    pub history: History,
    pub memory: Memory<M>,
    /// Values of the store that the owner holds. Collection moves them.
    pub pinned: Vec<Value>,
    /// With this, a sweep pauses whenever its runs wait for a row, and the owner reads that.
    pub feed: Option<Feed<M>>,
    /// Of the present sweep.
    pub progress: Progress,
    pub diagnostics: Diagnostics,
    /// Of all the sweeps so far.
    pub latest_death: LatestDeath,
    /// That of all the sweeps so far, in about the machine's steps.
    pub work: u64,
}

#[derive(Default)]
pub struct Progress {
    pub seed: u64,
    /// How many buckets have been advanced.
    pub advances: u64,
    /// The work of that, in about nanoseconds, counted so that it is the same on any number of threads.
    pub steady_work: u64,
    /// The same, for the steps that were taken on unions.
    pub work_on_unions: u64,
    /// The total weight of the finished runs, and the node of the most probable one.
    evidence: LogSum,
    best: Node,
    /// The particles that have died since resampling last replaced them.
    pub dead: u64,
    /// Whether the loop that was last come round has all but ended, so that its last runs are to be left to die out.
    pub is_draining: bool,
    /// How many runs have come to wait, and how many of them have merged.
    pub parked: u64,
    pub merged: u64,
    /// The runs and rows that have ended.
    ended: usize,
    /// The size of the trellis after it was last collected, and that of its tables of probabilities.
    trellis_bytes: usize,
    table_size: usize,
}

/// Why a sweep has no answer.
pub enum Failure {
    Fault(Fault),
    /// Another algorithm may yet find one.
    TooLarge(Excess),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Excess {
    Memory,
    States,
    Work,
    Outcomes,
    Continuous,
    Beliefs,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Failure {
        Failure::Fault(fault)
    }
}

impl Failure {
    pub fn into_fault(self) -> Fault {
        match self {
            Failure::Fault(fault) => fault,
            Failure::TooLarge(_) => out_of_memory("the runs need", "try fewer --particles, or"),
        }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Excess::Memory => "the states outgrow the memory",
            Excess::States => "the states outgrow the budget",
            Excess::Work => "an exact answer would take long",
            Excess::Outcomes => "a draw has too many outcomes",
            Excess::Continuous => "a draw is continuous",
            Excess::Beliefs => "a belief is over too many numbers",
        })
    }
}

impl<'a, M: Members> Population<'a, M> {
    pub fn new(job: &'a Job<'a>, goal: Goal) -> Self {
        Population {
            job,
            mode: Mode { predicts: job.wants_predictions(), ..Mode::default() },
            schedule: Schedule::default(),
            history: History::new(goal),
            memory: Memory::new(job, Store::for_runs()),
            pinned: Vec::new(),
            feed: None,
            progress: Progress::default(),
            diagnostics: Diagnostics::default(),
            latest_death: LatestDeath::default(),
            work: 0,
        }
    }

    /// Forgets the last sweep.
    pub fn restart(&mut self, seed: u64) {
        self.progress = Progress { seed, best: NO_HISTORY, ..Progress::default() };
        self.diagnostics = Diagnostics::default();
        self.history.trellis.clear();
        self.history.open.clear();
        self.schedule.clear();
        if self.memory.home == Home::Nursery {
            self.schedule.forget_frames();
            self.memory.clear_nursery();
        }
    }

    pub fn heap(&self) -> Heap<'_> {
        Heap::over(self.job.constants, &self.memory.store)
    }

    /// The log of the total weight of the finished runs.
    pub fn log_evidence(&self) -> f64 {
        self.progress.evidence.log()
    }

    /// Moves the runs that go next to `runs`, and gives the number of their bucket. There is none once the sweep is over,
    /// or has paused for its feed.
    ///
    /// A `listener` gets a filter's predictions as they become final, and the answer so far after a call to stop.
    pub fn next(&mut self, runs: &mut Vec<Run<M>>, listener: &mut Option<Listener>) -> Result<Option<usize>> {
        let Some(number) = self.schedule.pop() else {
            self.end_sweep();
            return Ok(None);
        };
        self.schedule.close(number, &mut self.history.trellis, runs);
        let stop = self.schedule.buckets[number].stop;
        if let (Some(listener), Stop::Join(Join::Step, _) | Stop::Await) = (&mut *listener, stop) {
            self.job.watcher.advance(u64::from(stop != Stop::Await), None, "steps");
            self.report_final(runs, listener)?;
        }
        if let (Some(feed), Stop::Await) = (&mut self.feed, stop) {
            std::mem::swap(&mut feed.waiting, runs);
            return Ok(None);
        }
        if self.job.watcher.should_stop() {
            listener.as_mut().ok_or_else(Fault::interrupted)?.report.answer.interrupted = true;
            self.history.open.clear();
            self.diagnostics.is_truncated = true;
            runs.drain(..).for_each(|run| self.finish(&run, &[]));
            self.end_sweep();
            return Ok(None);
        }
        match stop {
            Stop::Await => self.read_row(runs)?,
            Stop::Join(..) => self.watch_loop(number, runs)?,
            Stop::Draw | Stop::Parted => {}
        }
        Ok(Some(number))
    }

    fn end_sweep(&mut self) {
        let (log_evidence, trellis) = (self.progress.evidence.log(), &mut self.history.trellis);
        if self.history.goal == Goal::BestRun {
            trellis.link(self.progress.best, END, log_evidence, 1.0, &[]);
        }
        trellis.set_total(END, log_evidence);
    }

    /// Has `run`, which is not in the schedule, wait in bucket `number`.
    pub fn put_back(&mut self, number: usize, run: Run<M>) {
        let interns = self.memory.home == Home::Store && !run.members.is_unique();
        self.schedule.open(number);
        self.schedule.buckets[number].merger.add(run, &[], &mut self.history, interns);
    }

    /// The same sweep so far, with the runs of each bucket standing for what `convert` makes of them.
    pub fn convert<N: Members>(mut self, mut convert: impl FnMut(Vec<Run<M>>) -> Vec<Run<N>>) -> Population<'a, N> {
        let mut waiting = Vec::new();
        while let Some(number) = self.schedule.pop() {
            let mut runs = Vec::new();
            self.schedule.close(number, &mut self.history.trellis, &mut runs);
            waiting.push((
                self.schedule.buckets[number].stop,
                self.schedule.buckets[number].place.clone(),
                convert(runs),
            ));
        }
        let feed = self.feed.map(|feed| feed.convert(&mut convert));
        let Population { job, mode, history, memory, pinned, progress, diagnostics, latest_death, work, .. } = self;
        let (schedule, memory) = (Schedule::default(), Memory::new(job, memory.store));
        let mut converted = Population {
            job,
            mode,
            schedule,
            history,
            memory,
            pinned,
            feed,
            progress,
            diagnostics,
            latest_death,
            work,
        };
        for (stop, place, runs) in waiting {
            let number = converted.schedule.bucket_with(stop, place);
            runs.into_iter().for_each(|run| converted.put_back(number, run));
        }
        converted
    }

    /// Lends `work` a machine that can read every run, and frees whatever it makes.
    pub fn with_machine<T>(&mut self, work: impl FnOnce(&mut Machine, &mut Schedule<M>, &mut M::Scratch) -> T) -> T {
        self.memory.workspaces[0].with_machine(self.job, &self.memory.store, |mut machine, scratch| {
            machine.mode = self.mode;
            let result = machine.region(|machine| work(machine, &mut self.schedule, scratch));
            (machine, result)
        })
    }

    /// A whole population would take N times too long to reach the limit on steps, so one run of a long loop goes ahead.
    fn watch_loop(&mut self, number: usize, runs: &[Run<M>]) -> Result<()> {
        let Rounds { total, can_end, left, .. } = self.schedule.buckets[number].rounds;
        let is_negligible = |run: &Run<M>| run.log_weight < left.greatest() + NEGLIGIBLE;
        self.progress.is_draining = runs.iter().all(is_negligible);
        let is_long = total >= PROBE_AFTER_ROUNDS
            || total * runs.len() as u64 >= PROBE_AFTER_RUNS
            || self.work >= PROBE_AFTER_WORK.max(runs[0].counters.steps.saturating_mul(64));
        if is_long && total.is_power_of_two() && !can_end {
            let mut rng = random::stream(self.progress.seed, &[self.progress.advances, random::PILOT]);
            // Trying again after each death would keep a run from the exits where a draining loop's runs die.
            let retries = if self.progress.is_draining { 0 } else { PROBE_RETRIES };
            let can_end = self.with_machine(|machine, _, _| {
                let run = runs[0].members.first_alone(&mut machine.cx.heap, &runs[0]);
                machine.thaw(run.frozen, run.counters);
                Beliefs::draw_if_held(machine, &mut rng);
                if let Next::Draw(dist) = run.next {
                    let value = forward::draw(machine, dist, &mut rng);
                    machine.give(value);
                }
                forward::probe_termination(machine, retries, &mut rng)
            });
            self.schedule.buckets[number].rounds.can_end = can_end?;
        }
        Ok(())
    }

    /// Reads the row that `runs` wait for, which are all the runs there are.
    fn read_row(&self, runs: &mut [Run<M>]) -> Result<()> {
        runs.iter_mut().for_each(|run| run.counters = run.counters.renewed());
        self.job.server.stream().map_or(Ok(()), Stream::fetch)
    }

    /// Collects whatever is due. The live runs are `runs` and those in the schedule.
    pub fn collect(&mut self, runs: &mut (impl Held + ?Sized)) -> Result<()> {
        let Population { job, schedule, history, memory, pinned, feed, progress, .. } = self;
        // A filter keeps no history or a short one, but its tables of probabilities pile up in the trellis.
        let forgets = history.goal == Goal::Filtering || feed.is_some();
        let tables =
            if forgets { history.trellis.probabilities.len().saturating_sub(3 * progress.table_size) } else { 0 };
        let is_store_due = memory.is_store_due(tables);
        // Most particles leave no descendant, and what they predicted need not be copied.
        let holds_garbage = is_store_due && self.diagnostics.particles.is_some() && history.trellis.has_stored_value;
        let least_growth = job.options.nursery.map_or(LEAST_TRELLIS_GROWTH, |cells| cells * Value::BYTES);
        // Near the limit it cannot wait to triple.
        let halfway =
            progress.trellis_bytes.midpoint(job.options.limits.max_memory).max(progress.trellis_bytes / 8 * 9);
        if holds_garbage || history.trellis.bytes() > halfway.min(3 * progress.trellis_bytes + least_growth) {
            schedule.buckets.iter_mut().for_each(|bucket| bucket.merger.seal(&mut history.trellis));
            history.trellis.drop_dead(NO_HISTORY, |visit| {
                feed.iter_mut().for_each(|feed| feed.visit_nodes(visit));
                schedule.buckets.iter_mut().for_each(|bucket| bucket.merger.runs_mut().visit_nodes(visit));
                runs.visit_nodes(visit);
                visit(&mut progress.best);
            });
            progress.trellis_bytes = history.trellis.bytes();
        }
        let runs = (schedule, runs);
        match memory.home {
            Home::Store if is_store_due => memory.collect_store(job, (runs, (&mut *history, (pinned, feed)))),
            Home::Store => {}
            Home::Nursery => {
                memory.collect_nursery_if_due(job, runs)?;
                if is_store_due {
                    memory.collect_store(job, &mut *history);
                }
            }
        }
        if is_store_due && (forgets || history.trellis.is_empty()) {
            history.trellis.drop_unused_probabilities();
            progress.table_size = history.trellis.probabilities.len();
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.schedule.bytes()
            + self.history.trellis.bytes()
            + self.history.labels.packed_bytes()
            + self.memory.bytes()
            + self.progress.ended * BYTES_PER_TALLIED
    }

    pub fn check_memory(&self) -> Result<(), Failure> {
        let bytes = self.bytes();
        if bytes <= self.job.options.limits.max_memory {
            Ok(())
        } else if 4 * self.history.trellis.bytes() <= bytes {
            Err(Failure::TooLarge(Excess::Memory))
        } else {
            let advice = "--filtering keeps no history, and --only keeps less; or";
            Err(out_of_memory("the runs and their history need", advice).into())
        }
    }
}
