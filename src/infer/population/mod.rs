//! The engine behind `marginal`, `smc`, `pimh` and the graphs of agents: a population of frozen runs.
//!
//! Runs are parked at draws and joins, in a `bucket` where those with equal futures merge. `schedule` says which goes
//! next, `control` prunes or resamples it, `barrier` has `worker`s advance it, and `merge` takes in what they make.
//! Predictions go to the `trellis` to be smoothed, or for a filter straight to the `ledger`. `lanes` and `lockstep` run
//! many runs as one.

mod barrier;
mod bucket;
mod cohort;
mod control;
mod desk;
mod fans;
mod forecast;
mod lanes;
mod ledger;
mod lockstep;
mod log;
mod merge;
mod readout;
mod schedule;
mod sequels;
mod stretch;
mod trellis;
mod worker;

use self::bucket::Stop;
use self::cohort::{Cohort, Next};
pub(super) use self::control::SLACK;
use self::desk::Desk;
use self::fans::Fans;
use self::ledger::Ledger;
use self::log::Log;
use self::schedule::Schedule;
use self::trellis::{END, NO_HISTORY, Node, Trellis};
use self::worker::LonelyDraw;
pub(super) use self::worker::outcomes_of;
use super::job::{Job, Report};
use super::weights::LogSum;
use super::{out_of_memory, too_many_particles};
use crate::compile::Join;
use crate::fault::{Fault, FaultKind, Result};
use crate::options::Options;
use crate::random::{self, Rng};
use crate::value::{Heap, Holds, Importer, Store, Tag, Value};
use crate::vm::Mode;

/// The store and the trellis are collected when they have tripled, and grown by at least this much.
const LEAST_GROWTH: usize = 1 << 16;
const LEAST_TRELLIS_GROWTH: usize = 1 << 21;
/// How many rows of a stream are read between two searches for those that no run holds.
const ROWS_BETWEEN_SEARCHES: u64 = 256;
/// The least that a particle with a double takes.
const BYTES_PER_ROW: usize = 20;
/// Rows are counted in 32 bits.
const MOST_PARTICLES: usize = 1 << 30;

/// What kind of population it is.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    /// The number of particles, or the budget of states.
    pub size: usize,
    pub enumerates: bool,
    /// Whether to give up rather than sample or prune.
    pub strict: bool,
    /// Whether the greatest weight stands in place of each sum.
    pub best: bool,
    pub filtering: bool,
    /// Whether particles keep their weights, and are never resampled.
    pub weighs_only: bool,
    /// Whether the runs are an agent's, and stop at each decision.
    pub agent: bool,
}

impl Plan {
    pub fn of(options: &Options) -> Plan {
        Plan { filtering: options.filtering, ..Plan::default() }
    }
}

pub enum Verdict {
    Finished,
    /// A strict plan gave up, for this reason.
    Inexact(&'static str),
}

/// A run of an agent that has come to a decision, or has ended and is nil.
pub struct Ending {
    pub run: Value,
    pub seen: Value,
    pub options: Value,
    /// The features counted since the last decision.
    pub counts: Value,
    pub log_weight: f64,
}

pub struct Population<'a> {
    job: &'a Job<'a>,
    pub plan: Plan,
    pub log: Log,
    pub endings: Vec<Ending>,
    /// Values of the store that the owner holds. Collection moves them.
    pub pinned: Vec<Value>,
    /// How often the store has been collected.
    pub collections: u64,
    /// The work of all sweeps, in about the machine's steps.
    pub work: u64,
    mode: Mode,
    store: Store,
    /// Empty between waves, and kept for its memory.
    annex: Store,
    schedule: Schedule,
    trellis: Trellis,
    ledger: Ledger,
    fans: Fans,
    importer: Importer,
    /// One for each thread.
    desks: Vec<Desk>,
    seed: u64,
    rng: Rng,
    barriers: u64,
    /// Whether the present barrier has taken the runs past the end of a step.
    has_passed_step: bool,
    /// The barrier from which it is worth trying to go in lockstep.
    lockstep_at: u64,
    /// The number of states at which the next forecast is made.
    forecast_at: usize,
    lonely_draws: Vec<LonelyDraw>,
    rows_read: u64,
    /// The buckets of the loops that have not drained.
    open_loops: Vec<usize>,
    /// The particles that have died since the last resampling.
    dead_rows: u64,
    /// Of the finished runs: the sum of the weights, that of their squares by row, and the number of rows and of states.
    evidence: LogSum,
    squares: LogSum,
    finished_rows: u64,
    finished_states: usize,
    /// The end of the most probable finished run.
    best: Node,
    /// The sizes at which these are next collected.
    collect_store_at: usize,
    collect_trellis_at: usize,
}

impl<'a> Population<'a> {
    pub fn new(job: &'a Job<'a>, plan: Plan) -> Population<'a> {
        Population {
            job,
            plan,
            log: Log::default(),
            endings: Vec::new(),
            pinned: Vec::new(),
            collections: 0,
            work: 0,
            mode: Mode { predicts: !plan.agent && job.wants_predictions(), agent: plan.agent, ..Mode::default() },
            store: Store::for_runs(),
            annex: Store::default(),
            schedule: Schedule::default(),
            trellis: Trellis::default(),
            ledger: Ledger::default(),
            fans: Fans::default(),
            importer: Importer::default(),
            desks: vec![Desk::default()],
            seed: 0,
            rng: random::stream(0, &[]),
            barriers: 0,
            has_passed_step: false,
            lockstep_at: 0,
            forecast_at: forecast::first_at(job.options.limits.max_memory),
            lonely_draws: Vec::new(),
            rows_read: 0,
            open_loops: Vec::new(),
            dead_rows: 0,
            evidence: LogSum::default(),
            squares: LogSum::default(),
            finished_rows: 0,
            finished_states: 0,
            best: NO_HISTORY,
            collect_store_at: job.options.nursery.unwrap_or(LEAST_GROWTH),
            collect_trellis_at: job.options.nursery.unwrap_or(LEAST_TRELLIS_GROWTH),
        }
    }

    pub fn heap(&self) -> Heap<'_> {
        Heap::over(self.job.constants, &self.store)
    }

    /// The log of the total weight of the finished runs.
    pub fn log_evidence(&self) -> f64 {
        self.evidence.log()
    }

    /// Runs the query from start to end. With a report, a filter's predictions go there as they become final, progress
    /// is shown, and a call to stop leaves the answer so far.
    pub fn sweep(&mut self, seed: u64, report: Option<&mut Report>) -> Result<Verdict> {
        if !self.plan.enumerates && self.plan.size > MOST_PARTICLES {
            return Err(Fault::of_kind(FaultKind::Limit, format!("there can be at most {MOST_PARTICLES} particles")));
        }
        if !self.plan.enumerates && self.plan.size.saturating_mul(BYTES_PER_ROW) > self.job.options.limits.max_memory {
            return Err(too_many_particles());
        }
        // A sweep that is one of many may end before its first barrier looks.
        if report.is_none() && self.job.watcher.should_stop() {
            return Err(Fault::interrupted());
        }
        self.mode.decided = None;
        self.run_from(Cohort::at_start(if self.plan.enumerates { 0 } else { self.plan.size }), seed, report)
    }

    /// Runs an agent from a decision, with the action given, up to its next decisions.
    pub fn resume(&mut self, run: Value, action: Value) -> Result<Verdict> {
        self.mode.decided = Some(run.frame_pc());
        self.run_from(Cohort { run, next: Next::Give(action), ..Cohort::at_start(0) }, 0, None)
    }

    fn run_from(&mut self, first: Cohort, seed: u64, mut report: Option<&mut Report>) -> Result<Verdict> {
        self.reset(seed);
        let mut cohorts = vec![first];
        loop {
            self.collect(&mut cohorts);
            if let Err(verdict) = self.barrier(&mut cohorts)? {
                return Ok(verdict);
            }
            let Some(number) = self.schedule.pop() else { break };
            self.close_loops_before(number);
            self.schedule.close(number, &mut self.trellis, &mut cohorts);
            let stop = self.schedule.buckets[number].stop;
            if let Some(report) = report.as_deref_mut() {
                if matches!(stop, Stop::Join(Join::Step, _) | Stop::Await) {
                    self.job.watcher.advance(u64::from(stop != Stop::Await), None, "steps");
                    self.report_final(&cohorts, report)?;
                }
                if self.job.watcher.should_stop() {
                    report.answer.interrupted = true;
                    self.end_early(&cohorts);
                    break;
                }
            } else if self.job.watcher.should_stop() {
                return Err(Fault::interrupted());
            }
            if stop == Stop::Await {
                self.read_row(&mut cohorts)?;
            }
            if let Err(verdict) = self.control(number, &mut cohorts)? {
                return Ok(verdict);
            }
            self.lockstep(&mut cohorts);
        }
        if self.log.sampled && self.log_evidence() > f64::NEG_INFINITY {
            let ess = (2.0 * self.log_evidence() - self.squares.log()).exp();
            self.log.note_ess(ess, (self.finished_rows + self.dead_rows) as usize, self.plan.size);
        }
        if self.plan.best {
            self.trellis.link(self.best, END, self.log_evidence(), 1.0, &[]);
        }
        self.trellis.set_total(END, self.log_evidence());
        Ok(Verdict::Finished)
    }

    fn reset(&mut self, seed: u64) {
        (self.seed, self.rng, self.barriers) = (seed, random::stream(seed, &[]), 0);
        (self.evidence, self.squares) = Default::default();
        (self.dead_rows, self.finished_rows, self.finished_states, self.best) = (0, 0, 0, NO_HISTORY);
        self.log = Log::starting(!self.plan.enumerates, std::mem::take(&mut self.log.furthest));
        self.trellis.clear_history();
        self.schedule.clear();
        self.open_loops.clear();
        self.lonely_draws.clear();
        self.endings.clear();
    }

    /// A loop has drained once a bucket beyond it goes, and starts its count anew if it is entered again.
    fn close_loops_before(&mut self, number: usize) {
        let buckets = &mut self.schedule.buckets;
        self.open_loops.retain(|&open| {
            let drained = buckets[number].lies_beyond(&buckets[open]);
            if drained {
                buckets[open].rounds = Default::default();
            }
            !drained
        });
    }

    /// Reads the row that `cohorts` wait for, which are all the runs there are.
    fn read_row(&mut self, cohorts: &mut [Cohort]) -> Result<()> {
        let Some(stream) = self.job.server.stream() else { return Ok(()) };
        self.rows_read += 1;
        // An inner query or a chain's sweep is not the last to read the stream.
        if self.plan.filtering && self.job.call.is_none() && self.rows_read.is_multiple_of(ROWS_BETWEEN_SEARCHES) {
            let (heap, mut least) = (self.heap(), u64::MAX);
            for cohort in cohorts.iter() {
                heap.search(cohort.run, Holds::Cell, |part| {
                    least = if part.is(Tag::Stream) { least.min(part.bits()) } else { least }
                });
            }
            stream.forget_before(least);
        }
        cohorts.iter_mut().for_each(|cohort| cohort.odometer = cohort.odometer.renewed());
        stream.fetch()
    }

    /// Collects the trellis and the store, if they are due. The live runs are `cohorts` and those in the schedule.
    fn collect(&mut self, cohorts: &mut [Cohort]) {
        let Population { schedule, trellis, ledger, best, .. } = self;
        let tiny = self.job.options.nursery;
        // A filter has no history, but its tables of probabilities pile up there.
        let tables = if self.plan.filtering { trellis.probabilities.len() } else { 0 };
        let is_store_due = self.store.size() + tables > self.collect_store_at;
        // Most particles leave no descendant, and what they predicted need not be copied.
        let holds_garbage = is_store_due && self.log.sampled && trellis.has_stored_value;
        if trellis.size() > self.collect_trellis_at || holds_garbage {
            schedule.seal(trellis);
            trellis.drop_dead(|visit| {
                let live = schedule.cohorts_mut().chain(&mut *cohorts);
                live.flat_map(Cohort::nodes_mut).chain([&mut *best]).for_each(visit)
            });
            self.collect_trellis_at = 3 * trellis.size() + tiny.unwrap_or(LEAST_TRELLIS_GROWTH);
        }
        if !is_store_due {
            return;
        }
        // What is live waits in the annex, so that the store's own memory is used again.
        let mut roots = if holds_garbage { trellis.size() } else { 0 };
        self.annex.continue_from(Store::none());
        self.importer.evacuate(&Heap::over(self.job.constants, &self.store), &mut self.annex, |keep| {
            let notes = trellis.stored_values();
            let tallied = ledger.open.values_mut().flatten().map(|entry| &mut entry.value);
            let endings = self
                .endings
                .iter_mut()
                .flat_map(|ending| [&mut ending.run, &mut ending.seen, &mut ending.options, &mut ending.counts]);
            let parked = schedule.cohorts_mut().chain(&mut *cohorts).flat_map(Cohort::values_mut);
            parked.chain(notes).chain(tallied).chain(endings).chain(&mut self.pinned).for_each(|root| {
                roots += 1;
                keep(root);
            });
        });
        self.store.clear();
        self.store.take_in(&mut self.annex);
        self.collect_store_at = 3 * self.store.size() + roots + tiny.unwrap_or(LEAST_GROWTH);
        self.collections += 1;
        schedule.forget_handles();
        ledger.forget_handles();
        self.fans.forget_handles();
        self.desks.iter().for_each(Desk::forget_handles);
        if trellis.size() == 0 {
            trellis.probabilities.clear();
        }
    }

    /// Collecting the store needs room for a copy of what is live.
    fn bytes(&self) -> usize {
        self.schedule.bytes() + self.trellis.bytes() + self.store.bytes() * 3 / 2
    }

    fn check_memory(&self) -> Result<control::Going> {
        let (bytes, history) = (self.bytes(), self.trellis.bytes());
        if bytes <= self.job.options.limits.max_memory {
            return Ok(Ok(()));
        }
        if 4 * history <= bytes {
            return self.outgrown();
        }
        Err(out_of_memory("the runs and their history need", "--filtering keeps no history, and --only keeps less; or"))
    }

    /// What becomes of a population whose runs do not fit the memory.
    fn outgrown(&self) -> Result<control::Going> {
        if self.plan.agent {
            Err(out_of_memory("the states in one step of the agent need", "let it keep less of what it draws, or"))
        } else if self.plan.strict {
            Ok(Err(Verdict::Inexact("the states outgrow the memory")))
        } else {
            Err(out_of_memory("the runs need", "try fewer --particles, or"))
        }
    }
}
