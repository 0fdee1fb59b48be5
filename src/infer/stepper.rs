//! An agent's runs from one decision to the next, on the population engine.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::job::Job;
use super::population::{Ending as Arrived, Plan, Population, Verdict};
use super::weights::LogSum;
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::value::{Exporter, Identity, Value};

/// The states that one step may hold, as a budget of the marginal filter: one for so much memory, and at least so many.
const BYTES_PER_BUDGET: usize = 1 << 15;
const LEAST_BUDGET: usize = 1 << 17;
/// Among so few, equal endings cost less to keep than to find.
const FEW_ENDINGS: usize = 8;

/// A run at a decision, with its options. Runs with equal live variables have one number, counted from 0.
pub type RunId = u32;

/// What a step has counted, sorted by name.
pub type Features = Rc<[(Datum, f64)]>;

/// One way for a step to end.
#[derive(Clone, Debug)]
pub struct Ending {
    pub probability: f64,
    pub features: Features,
    /// None if the run has ended. Equal ones are mostly shared, as are equal features.
    pub next: Option<Rc<Pending>>,
}

#[derive(Clone, Debug)]
pub struct Pending {
    pub run: RunId,
    pub seen: Datum,
    /// Sorted and distinct.
    pub options: Arc<[Datum]>,
}

pub struct Stepper<'a> {
    job: &'a Job<'a>,
    /// It pins each run and then its set of options.
    population: Population<'a>,
    known: Known,
}

/// What is known of the store's values, since its collection with this number.
#[derive(Default)]
struct Known {
    collections: u64,
    runs: FxHashMap<(Identity, Identity), RunId>,
    /// By a run, what it sees and its options.
    pending: FxHashMap<[Identity; 3], Rc<Pending>>,
    features: FxHashMap<Identity, Features>,
    exporter: Exporter,
}

impl<'a> Stepper<'a> {
    /// `job` must call the agent.
    pub fn new(job: &'a Job<'a>) -> Stepper<'a> {
        let size = (job.options.limits.max_memory / BYTES_PER_BUDGET).max(LEAST_BUDGET);
        let plan = Plan { size, enumerates: true, strict: true, agent: true, ..Plan::default() };
        Stepper { job, population: Population::new(job, plan), known: Known::default() }
    }

    /// Runs the agent up to its first decision, given any evidence before that.
    pub fn start(&mut self) -> Result<Vec<Ending>> {
        let verdict = self.population.sweep(0, None)?;
        if self.population.endings.is_empty() && matches!(verdict, Verdict::Finished) {
            let verdict = "the evidence before the agent's first decision is impossible";
            return Err(self.population.log.furthest.fault(verdict, "check it against the agent's first draws"));
        }
        self.endings(verdict)
    }

    /// Runs on from a decision, with the option at index `action`.
    pub fn step(&mut self, run: RunId, action: usize) -> Result<Vec<Ending>> {
        let [run, options] = [0, 1].map(|part| self.population.pinned[2 * run as usize + part]);
        let action = self.population.heap().entries(options)[action];
        let verdict = self.population.resume(run, action)?;
        self.endings(verdict)
    }

    /// Points `fault` at the `decide` that `run` is at.
    pub fn blame(&self, run: RunId, fault: Fault) -> Fault {
        self.job.code.locate(fault, [self.population.pinned[2 * run as usize].frame_pc()])
    }

    fn endings(&mut self, verdict: Verdict) -> Result<Vec<Ending>> {
        if let Verdict::Inexact(reason) = verdict {
            let message = format!("one step of the agent is too large to enumerate: {reason}");
            let help = "let it draw less between two decisions, or raise --max-memory";
            return Err(Fault::of_kind(FaultKind::Limit, message).help(help));
        }
        if self.known.collections != self.population.collections {
            let runs =
                self.population.pinned.chunks(2).map(|pinned| (pinned[0].identity(), pinned[1].identity())).zip(0..);
            self.known = Known { collections: self.population.collections, runs: runs.collect(), ..Known::default() };
        }
        let mut arrived = std::mem::take(&mut self.population.endings);
        if arrived.len() > FEW_ENDINGS {
            arrived = merged(&arrived);
        }
        let scale = arrived.iter().map(|ending| ending.log_weight).fold(f64::NEG_INFINITY, f64::max);
        let (mut endings, mut total) = (Vec::with_capacity(arrived.len()), 0.0);
        for &Arrived { run, seen, options, counts, log_weight } in &arrived {
            let next = (!run.is_nil()).then(|| self.pending([run, seen, options].map(Value::identity))).transpose()?;
            let weight = (log_weight - scale).exp();
            endings.push(Ending { probability: weight, features: self.features(counts)?, next });
            total += weight;
        }
        endings.iter_mut().for_each(|ending| ending.probability /= total);
        self.population.endings = arrived;
        Ok(endings)
    }

    fn pending(&mut self, key: [Identity; 3]) -> Result<Rc<Pending>> {
        if let Some(pending) = self.known.pending.get(&key) {
            return Ok(pending.clone());
        }
        let heap = self.population.heap();
        let [frozen, seen, set] = key.map(Identity::value);
        let (seen, options) = (self.known.exporter.export(&heap, seen)?, self.known.exporter.export(&heap, set)?);
        let fresh = self.known.runs.len() as RunId;
        let run = *self.known.runs.entry((frozen.identity(), set.identity())).or_insert(fresh);
        drop(heap);
        if run == fresh {
            self.population.pinned.extend([frozen, set]);
        }
        match options {
            Datum::Set(options) if !options.is_empty() => {
                Ok(self.known.pending.entry(key).or_insert(Rc::new(Pending { run, seen, options })).clone())
            }
            _ => Err(self.blame(run, Fault::new(format!("the agent has no options where it sees {seen}")))),
        }
    }

    fn features(&mut self, counts: Value) -> Result<Features> {
        if let Some(features) = self.known.features.get(&counts.identity()) {
            return Ok(features.clone());
        }
        let heap = self.population.heap();
        let feature = |entry: &[Value]| Ok((heap.export(entry[0])?, entry[1].as_float().unwrap_or(0.0)));
        let features: Rc<[_]> = heap.entries(counts).chunks(2).map(feature).collect::<Result<_>>()?;
        self.known.features.insert(counts.identity(), features.clone());
        Ok(features)
    }
}

/// One of each that differ in more than their weight, with the sum of that.
fn merged(arrived: &[Arrived]) -> Vec<Arrived> {
    let mut sums: IndexMap<_, LogSum, FxBuildHasher> = IndexMap::with_capacity_and_hasher(arrived.len(), FxBuildHasher);
    for &Arrived { run, seen, options, counts, log_weight } in arrived {
        sums.entry([run, seen, options, counts].map(Value::identity)).or_default().add(log_weight);
    }
    let ending = |(key, sum): ([Identity; 4], LogSum)| {
        let [run, seen, options, counts] = key.map(Identity::value);
        Arrived { run, seen, options, counts, log_weight: sum.log() }
    };
    sums.into_iter().map(ending).collect()
}
