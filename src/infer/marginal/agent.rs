//! An agent's runs from one decision to the next, by the marginal filter.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::filter::Filter;
use super::prune::Overflow;
use super::state::State;
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::history::{Entry, Goal, Slot};
use crate::infer::job::Job;
use crate::infer::out_of_memory;
use crate::infer::population::{Excess, Failure, Next, Run};
use crate::infer::weights::LogSum;
use crate::math::exp;
use crate::value::{Exporter, Identity, Value};
use crate::vm::Mode;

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
    /// Its population pins each run and then its set of options.
    filter: Filter<'a>,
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
        let budget = (job.options.limits.max_memory / BYTES_PER_BUDGET).max(LEAST_BUDGET);
        // Each way for a step to end is the result of a run, which a filter tallies with its weight.
        let mut filter = Filter::new(job, Goal::Filtering, budget, Overflow::GiveUp);
        filter.delay.is_on = false;
        filter.population.mode = Mode { agent: true, ..Mode::default() };
        Stepper { filter, known: Known::default() }
    }

    /// Runs the agent up to its first decision, given any evidence before that.
    pub fn start(&mut self) -> Result<Vec<Ending>> {
        self.filter.population.mode.decided = None;
        let endings = self.endings(Run::at_start(State::default()))?;
        if endings.is_empty() {
            let verdict = "the evidence before the agent's first decision is impossible";
            return Err(self.filter.population.latest_death.fault(verdict, "check it against the agent's first draws"));
        }
        Ok(endings)
    }

    /// Runs on from a decision, with the option at index `action`.
    pub fn step(&mut self, run: RunId, action: usize) -> Result<Vec<Ending>> {
        let population = &mut self.filter.population;
        let [frozen, options] = [0, 1].map(|part| population.pinned[2 * run as usize + part]);
        let action = population.heap().entries(options)[action];
        population.mode.decided = Some(frozen.frame_pc());
        self.endings(Run { frozen, next: Next::Give(action), ..Run::at_start(State::default()) })
    }

    /// Points `fault` at the `decide` that `run` is at.
    pub fn blame(&self, run: RunId, fault: Fault) -> Fault {
        let population = &self.filter.population;
        population.job.code.locate(fault, [population.pinned[2 * run as usize].frame_pc()])
    }

    fn endings(&mut self, first: Run<State>) -> Result<Vec<Ending>> {
        self.filter.sweep(first, 0, &mut None).map_err(|failure| match failure {
            Failure::Fault(fault) => fault,
            Failure::TooLarge(Excess::Memory) => {
                out_of_memory("the states in one step of the agent need", "let it keep less of what it draws, or")
            }
            Failure::TooLarge(excess) => {
                Fault::of_kind(FaultKind::Limit, format!("one step of the agent is too large to enumerate: {excess}"))
                    .help("let it draw less between two decisions, or raise --max-memory")
            }
        })?;
        let population = &mut self.filter.population;
        let collections = population.memory.collections;
        if self.known.collections != collections {
            let runs = population.pinned.chunks(2).map(|pinned| (pinned[0].identity(), pinned[1].identity()));
            self.known = Known { collections, runs: runs.zip(0..).collect(), ..Known::default() };
        }
        let mut entries = std::mem::take(population.history.open.entries(Slot::RESULT));
        if entries.len() > FEW_ENDINGS {
            entries = merged(&entries);
        }
        let scale = entries.iter().map(|entry| entry.weight).fold(f64::NEG_INFINITY, f64::max);
        let mut endings = Vec::with_capacity(entries.len());
        for entry in &entries {
            let heap = self.filter.population.heap();
            let [run, seen, options, counts] = std::array::from_fn(|cell| heap.cells(entry.value)[cell]);
            drop(heap);
            let next = (!run.is_nil()).then(|| self.pending([run, seen, options].map(Value::identity))).transpose()?;
            endings.push(Ending { probability: exp(entry.weight - scale), features: self.features(counts)?, next });
        }
        let total: f64 = endings.iter().map(|ending| ending.probability).sum();
        endings.iter_mut().for_each(|ending| ending.probability /= total);
        *self.filter.population.history.open.entries(Slot::RESULT) = entries;
        Ok(endings)
    }

    fn pending(&mut self, key: [Identity; 3]) -> Result<Rc<Pending>> {
        if let Some(pending) = self.known.pending.get(&key) {
            return Ok(pending.clone());
        }
        let heap = self.filter.population.heap();
        let [frozen, seen, set] = key.map(Identity::value);
        let (seen, options) = (self.known.exporter.export(&heap, seen)?, self.known.exporter.export(&heap, set)?);
        let fresh = self.known.runs.len() as RunId;
        let run = *self.known.runs.entry((frozen.identity(), set.identity())).or_insert(fresh);
        drop(heap);
        if run == fresh {
            self.filter.population.pinned.extend([frozen, set]);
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
        let heap = self.filter.population.heap();
        let feature = |entry: &[Value]| Ok((heap.export(entry[0])?, entry[1].as_float().unwrap_or(0.0)));
        let features: Rc<[_]> = heap.entries(counts).chunks(2).map(feature).collect::<Result<_>>()?;
        self.known.features.insert(counts.identity(), features.clone());
        Ok(features)
    }
}

/// One of each that differ in more than their weight, with the sum of that.
fn merged(entries: &[Entry]) -> Vec<Entry> {
    let mut sums: IndexMap<_, LogSum, FxBuildHasher> = IndexMap::with_capacity_and_hasher(entries.len(), FxBuildHasher);
    entries.iter().for_each(|entry| sums.entry(entry.value.identity()).or_default().add(entry.weight));
    sums.into_iter().map(|(value, sum)| Entry::new(value.value(), sum.log(), 1.0)).collect()
}
