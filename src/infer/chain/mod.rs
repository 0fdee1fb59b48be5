//! The driver of every Markov chain: threads, warm-up, progress, stopping, and running on until the chains agree.

mod monitors;
mod record;
mod remote;
mod stopping;
mod sweeps;

use bincode::{Decode, Encode};
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

pub use self::monitors::Monitors;
use self::monitors::NOTED_RUNS;
pub use self::record::Record;
pub use self::stopping::MOST_WORK_TO_REFINE;
use self::stopping::{Verdict, judge};
use super::DEFAULT_SAMPLES;
use super::improper::Runaway;
use super::job::{Job, Report};
use super::weights::LogSum;
use crate::answer::{ChainState, Effort, Pools, Prediction, Tally, Trajectory, Values, Warning};
use crate::answer::{free_cluster, trajectory_warnings};
use crate::cluster::Cluster;
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::math::{exp, ln};
use crate::random::{self, Rng};
use crate::value::{Heap, PackedValue, Store};

pub const DEFAULT_CHAINS: usize = 4;
const MOST_CHAINS: usize = 1 << 12;
/// With no number of samples given, the chains double their length until they agree or have done this much work, in
/// the machine's steps, or until this many steps lie between two kept draws.
pub const MOST_WORK: u64 = 20_000_000_000;
const MOST_THINNING: usize = 1 << 11;
/// They also start again with smaller steps, this many times, as soon as too many trajectories have diverged.
pub const MOST_RETRIES: usize = 2;
/// Draws that are welcome but not asked for are kept only up to this number, and this share of the memory.
const MOST_WELCOME_DRAWS: usize = 100_000;
const MEMORY_PER_WELCOME_BYTE: usize = 8;
/// So many chains give the evidence an error, by their spread.
const LEAST_CHAINS_FOR_SPREAD: usize = 4;
/// How much work passes between two looks at the watcher.
const WORK_BETWEEN_LOOKS: u64 = 1 << 16;

/// A Markov chain over runs, which leaves the posterior as it is once it is no longer tuned.
pub trait Chain: Send {
    /// Takes one step, and says whether its proposal was accepted.
    fn step(&mut self, tuning: bool, rng: &mut Rng) -> Result<bool>;

    /// Tells `record` how the run's predictions have changed since the last call.
    fn report(&mut self, record: &mut Record) -> Result<()>;

    /// The work so far, in the machine's steps.
    fn work(&self) -> u64;

    /// The steps of warm-up that it wants.
    fn warmup(&self) -> usize;

    /// Hears that so many steps of warm-up come next.
    fn begin_warmup(&mut self, _steps: usize) {}

    /// Resolves to take more care from the next warm-up on, since its trajectories diverge.
    fn take_smaller_steps(&mut self) {}

    /// Adds its own figures to those of the other chains.
    fn add_effort(&self, _effort: &mut Effort) {}

    /// The trajectory of its last step, if that had one.
    fn take_trajectory(&mut self) -> Option<Trajectory> {
        None
    }

    /// The vector of the draws of the run that it is about to report, if it has them all.
    fn choices(&mut self) -> Option<PackedValue> {
        None
    }

    /// The same, with a value for any draw that it has summed out, if one may be a [`Runaway`].
    fn suspect_draws(&mut self) -> Option<PackedValue> {
        self.choices()
    }

    /// Notes the log density and some of the draws of its run.
    fn monitor(&self, _monitors: &mut Monitors) {}

    /// The sum of unbiased estimates of the evidence, and their number.
    fn evidence(&self) -> (LogSum, usize) {
        Default::default()
    }
}

struct Walker<C> {
    number: usize,
    chain: C,
    rng: Rng,
    record: Record,
    steps: usize,
    accepted: usize,
}

/// What every chain does next.
#[derive(Clone, Copy)]
enum Task {
    Tune(usize),
    /// The run of one draw in each `stride` is monitored.
    Draw {
        count: usize,
        thinning: usize,
        stride: usize,
    },
}

/// A warm-up, and the draws that follow it.
#[derive(Clone, Copy, Encode, Decode)]
struct Round {
    chains: usize,
    warmup: usize,
    length: usize,
    thinning: usize,
    may_retry: bool,
}

impl Round {
    /// Whether it ends early, once the chains together have made this `effort`.
    fn has_diverged(self, effort: &Effort) -> bool {
        let mut warnings = trajectory_warnings(effort, self.chains * self.length * self.thinning);
        self.may_retry && warnings.any(|warning| matches!(warning, Warning::Divergences { .. }))
    }
}

#[derive(PartialEq, Eq)]
enum Ending {
    Finished,
    /// The caller has asked for a stop.
    Stopped,
    Diverged,
}

/// Runs the chains that `start` makes.
pub fn run<C: Chain>(job: &Job, report: &mut Report, start: impl Fn(&mut Rng) -> Result<C> + Sync) -> Result<()> {
    let samples = job.options.samples.unwrap_or(DEFAULT_SAMPLES).max(1);
    let chains = job.options.chains.unwrap_or(DEFAULT_CHAINS).clamp(1, samples);
    if chains > MOST_CHAINS {
        return Err(Fault::of_kind(FaultKind::Limit, format!("there can be at most {MOST_CHAINS} chains")));
    }
    // An inner query hands on the values of its runs, and no summary.
    let is_outer = report.tallies.is_none();
    let begin = |number: usize| {
        let mut rng = random::stream(job.options.seed, &[number as u64]);
        let mut record = Record::new(job.options.draws, is_outer);
        if job.options.keeps_chains && job.cut.is_none() && samples <= MOST_WELCOME_DRAWS {
            record.make_room(job.options.limits.max_memory / MEMORY_PER_WELCOME_BYTE / size_of::<Datum>() / chains);
        }
        Ok(Walker { number, chain: start(&mut rng)?, rng, record, steps: 0, accepted: 0 })
    };
    let begin_all = || {
        // The first goes alone, so that hopeless evidence is found once.
        let first = begin(0)?;
        [Ok(first)].into_iter().chain(job.workers.map((1..chains).collect(), begin)).collect::<Result<Vec<_>>>()
    };
    let length = samples.div_ceil(chains);
    match cluster(job, report) {
        Some(cluster) => remote::drive(cluster, job, report, [chains, length], begin, begin_all),
        None => drive(job, report, &mut begin_all()?, length, |walkers, plan| {
            round(job, walkers, plan, |effort| plan.has_diverged(effort))
        }),
    }
}

/// The cluster whose workers are to run the chains, if there is one.
fn cluster<'a>(job: &Job<'a>, report: &Report) -> Option<&'a Cluster> {
    free_cluster(job.watcher).filter(|_| report.tallies.is_none() && job.cut.is_none())
}

/// Does `work` that all the chains depend on, so that a worker of a cluster need not do it again.
pub fn prepare<T: Encode + Decode<()>>(job: &Job, report: &Report, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match cluster(job, report) {
        Some(cluster) => cluster.once(work),
        None => work(),
    }
}

/// Has `perform` do rounds, each with `length` draws of every chain, until the chains agree.
fn drive<C: Chain>(
    job: &Job,
    report: &mut Report,
    walkers: &mut [Walker<C>],
    length: usize,
    mut perform: impl FnMut(&mut [Walker<C>], Round) -> Result<Ending>,
) -> Result<()> {
    let chains = walkers.len();
    let mut warmup =
        job.options.warmup.unwrap_or_else(|| walkers.iter().map(|walker| walker.chain.warmup()).max().unwrap_or(0));
    let is_open_ended = job.options.samples.is_none() && !report.is_one_of_many;
    let (mut thinning, mut retries) = (1, 0);
    loop {
        let may_retry = is_open_ended && retries < MOST_RETRIES;
        let stopped = match perform(walkers, Round { chains, warmup, length, thinning, may_retry })? {
            Ending::Diverged => {
                walkers.iter_mut().for_each(|walker| walker.chain.take_smaller_steps());
                retries += 1;
                continue;
            }
            ending => ending == Ending::Stopped,
        };
        let drawn = walkers.iter().map(|walker| walker.record.length).min().unwrap_or(0);
        if drawn < length.min(4) {
            // What an earlier round found is the answer so far.
            report.answer.interrupted = true;
            return if thinning > 1 { Ok(()) } else { Err(Fault::interrupted()) };
        }
        *report = report.blank();
        conclude(job, walkers, drawn, report);
        report.answer.interrupted = stopped;
        let Verdict { warnings, most_work } = judge(walkers, report, drawn, thinning);
        report.answer.warnings = warnings;
        if is_open_ended {
            report.answer.predictions.iter_mut().for_each(|prediction| prediction.summary.allow_for_excursions());
        }
        if !is_open_ended || stopped || thinning >= MOST_THINNING || 2 * report.answer.effort.work >= most_work {
            return Ok(());
        }
        // The draws so far become warm-up, and as many are kept from a chain twice as long.
        thinning *= 2;
        warmup = length * thinning / 4;
    }
}

/// Warms up and draws, in slices, so that all chains have come about as far if they are stopped.
fn round<C: Chain>(
    job: &Job,
    walkers: &mut [Walker<C>],
    Round { warmup, length, thinning, .. }: Round,
    mut has_diverged: impl FnMut(&Effort) -> bool,
) -> Result<Ending> {
    let total = job.options.samples.map(|_| (walkers.len() * warmup.saturating_add(length)) as u64);
    let all = |walkers: &mut [Walker<C>], task: Task| -> Result<bool> {
        let outcomes = job.workers.map(walkers.iter_mut().collect(), |walker| walker.perform(job, task, total));
        match outcomes.into_iter().collect::<Result<Vec<()>>>() {
            Err(fault) if fault.kind == FaultKind::Interrupted => Ok(true),
            outcome => outcome.map(|_| false),
        }
    };
    for walker in walkers.iter_mut() {
        walker.record.restart();
        walker.chain.begin_warmup(warmup);
    }
    if all(walkers, Task::Tune(warmup))? {
        return Ok(Ending::Stopped);
    }
    walkers.iter_mut().for_each(|walker| (walker.steps, walker.accepted) = (0, 0));
    let mut drawn = 0;
    while drawn < length {
        let count = (drawn / 2).max(8).min(length - drawn);
        if all(walkers, Task::Draw { count, thinning, stride: length.div_ceil(NOTED_RUNS) })? {
            return Ok(Ending::Stopped);
        }
        drawn += count;
        let mut effort = Effort::default();
        walkers.iter().for_each(|walker| walker.chain.add_effort(&mut effort));
        if has_diverged(&effort) {
            return Ok(Ending::Diverged);
        }
        // Summarising one prediction takes a value for each draw.
        let bytes = |record: &Record| 64 * (record.changes + drawn) + record.sweeps.as_ref().map_or(0, |all| all.bytes);
        super::check_memory(job, walkers.iter().map(|walker| bytes(&walker.record)).sum())?;
    }
    for walker in walkers.iter_mut().filter(|_| job.call.is_none()) {
        walker.record.runaway = walker.chain.suspect_draws().and_then(|draws| Runaway::of(job, &draws));
    }
    Ok(Ending::Finished)
}

impl<C: Chain> Walker<C> {
    fn perform(&mut self, job: &Job, task: Task, total: Option<u64>) -> Result<()> {
        let (count, thinning, tuning) = match task {
            Task::Tune(count) => (count, 1, true),
            Task::Draw { count, thinning, .. } => (count, thinning, false),
        };
        let (mut look_at, mut unreported) = (0, 0);
        for _ in 0..count {
            for _ in 0..thinning {
                if self.chain.work() >= look_at || unreported >= 1 << 12 {
                    job.watcher.advance(std::mem::take(&mut unreported), total, "steps");
                    look_at = self.chain.work() + WORK_BETWEEN_LOOKS;
                    if job.watcher.should_stop() {
                        return Err(Fault::interrupted());
                    }
                }
                self.accepted += usize::from(self.chain.step(tuning, &mut self.rng)?);
                (self.steps, unreported) = (self.steps + 1, unreported + 1);
            }
            if let Task::Draw { stride, .. } = task {
                if self.record.length.is_multiple_of(stride) && job.call.is_none() {
                    self.chain.monitor(&mut self.record.monitors);
                }
                let state = (job.options.keeps_chains && self.record.draws.is_some()).then(|| self.state(job));
                self.chain.report(&mut self.record)?;
                self.record.end_draw(self.number, state);
            }
        }
        job.watcher.advance(unreported, total, "steps");
        Ok(())
    }

    fn state(&mut self, job: &Job) -> Box<ChainState> {
        let choices = self.chain.choices().and_then(|packed| {
            let mut heap = Heap::over(job.constants, Store::none());
            let choices = heap.unpack(&packed);
            heap.walk(choices).map(|choice| heap.export(choice).ok().filter(Datum::is_portable)).collect()
        });
        Box::new(ChainState { trajectory: self.chain.take_trajectory(), choices })
    }
}

/// Reports the first `length` draws of each chain.
fn conclude<C: Chain>(job: &Job, walkers: &mut [Walker<C>], length: usize, report: &mut Report) {
    let (mut evidence, mut estimates) = (LogSum::default(), 0);
    for (sum, count) in walkers.iter().map(|walker| walker.chain.evidence()) {
        evidence.add(sum.log());
        estimates += count;
    }
    let share = |part: fn(&Walker<C>) -> usize| walkers.iter().map(part).sum::<usize>() as f64;
    let answer = &mut report.answer;
    answer.log_evidence = Some(evidence.log() - ln(estimates as f64)).filter(|log_evidence| log_evidence.is_finite());
    answer.log_evidence_mcse = answer.log_evidence.and_then(|mean| evidence_error(walkers, mean));
    answer.effort.work = walkers.iter().map(|walker| walker.chain.work()).sum();
    answer.effort.acceptance = Some(share(|walker| walker.accepted) / share(|walker| walker.steps));
    (answer.effort.samples, answer.effort.chains) = (Some(length * walkers.len()), Some(walkers.len()));
    walkers.iter().for_each(|walker| walker.chain.add_effort(&mut answer.effort));
    let has_draws = walkers.iter().all(|walker| walker.record.draws.is_some());
    let draws = walkers
        .iter_mut()
        .filter_map(|walker| walker.record.draws.as_mut())
        .flat_map(|draws| draws.drain(..).take(length));
    answer.draws = has_draws.then(|| draws.collect());

    let records: Vec<&Record> = walkers.iter().map(|walker| &walker.record).collect();
    let keys: IndexSet<_, FxBuildHasher> = records.iter().flat_map(|record| record.series.keys()).collect();
    report.add_all(job, keys.into_iter().collect(), |key| {
        let chains: Vec<_> = records.iter().map(|record| record.stretches(key, length)).collect();
        let reached: usize =
            chains.iter().flatten().filter(|stretch| stretch.0.is_some()).map(|stretch| stretch.1).sum();
        let mass = Some(reached as f64 / (length * chains.len()) as f64);
        (reached > 0).then(|| Tally { label: key.0.clone(), index: key.1, mass, values: Values::Chains(chains) })
    });
    pool_sweeps(job, walkers, length, &mut report.answer.predictions);
}

/// The error of the log of the mean of the chains' own estimates of the evidence.
fn evidence_error<C: Chain>(walkers: &[Walker<C>], log_mean: f64) -> Option<f64> {
    let ratio = |(sum, count): (LogSum, usize)| exp(sum.log() - ln(count as f64) - log_mean);
    let squares: f64 = walkers.iter().map(|walker| (ratio(walker.chain.evidence()) - 1.0).powi(2)).sum();
    let count = walkers.len();
    (count >= LEAST_CHAINS_FOR_SPREAD).then(|| (squares / (count * (count - 1)) as f64).sqrt())
}

/// Sharpens the `predictions` of chains of sweeps with all their particles.
fn pool_sweeps<C>(job: &Job, walkers: &mut [Walker<C>], length: usize, predictions: &mut [Prediction]) {
    let draws = walkers.iter().map(|walker| walker.record.length).sum();
    let mut all = Vec::new();
    for Walker { record, .. } in walkers {
        let Some(sweeps) = &mut record.sweeps else { return };
        sweeps.pool_until(record.length);
        all.push(&sweeps.pools);
    }
    if all.iter().all(|pools| pools.is_empty()) {
        return;
    }
    job.workers.map(predictions.iter_mut().collect(), |prediction| {
        let key = (prediction.label.clone(), prediction.index);
        Pools { chains: all.iter().map(|pools| pools.get(&key)).collect(), draws, length }.sharpen(prediction);
    });
}
