//! An agent's runs from one decision to the next, by the marginal filter.
//!
//! Most steps have few ways to go. They need no filter, and each way is followed straight on the machine.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use super::filter::Filter;
use super::prune::Overflow;
use super::state::State;
use crate::compile::Join;
use crate::datum::Datum;
use crate::dist::{self, Support};
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::forward::outcomes_of;
use crate::infer::history::{Entry, Goal, Slot};
use crate::infer::job::Job;
use crate::infer::out_of_memory;
use crate::infer::population::{Excess, Failure, Next, Run};
use crate::infer::weights::LogSum;
use crate::math::exp;
use crate::shortcut::Shortcut;
use crate::value::{Exporter, Heap, Identity, Items, Nursery, Roots, Value};
use crate::vm::{Counters, Machine, Mode, Pause, Regions, Resume};

/// The states that one step may hold, as a budget of the marginal filter: one for so much memory, and at least so many.
const BYTES_PER_BUDGET: usize = 1 << 15;
const LEAST_BUDGET: usize = 1 << 17;
/// Among so few, equal endings cost less to keep than to find.
const FEW_ENDINGS: usize = 8;
/// The most outcomes, of all its draws together, that a step may follow without the filter. After a step with more, the
/// filter takes so many others too.
const MOST_OUTCOMES: u64 = 32;
const SKIPPED_STEPS: usize = 16;
/// So many options of a run take their first legs on one machine, since setting that up costs as much as a short leg.
const OPTIONS_AT_ONCE: usize = 32;

/// A run at a decision, with its options. Runs with equal live variables have one number, counted from 0.
pub type RunId = u32;

/// The number of a [`Pending`], counted from 0.
pub type PendingId = u32;

/// What a step has counted. A name may come twice.
pub type Features = Rc<[(Datum, f64)]>;

/// One way for a step to end.
#[derive(Clone, Debug)]
pub struct Ending {
    pub probability: f64,
    pub features: Features,
    /// None if the run has ended. Equal ones mostly have one number, and equal features are mostly shared.
    pub next: Option<PendingId>,
}

/// A run that has come to a decision, with what it sees there.
#[derive(Debug, Default)]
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
    pending: Vec<Pending>,
    /// The first legs of the next options of the run in hand, from the last.
    first_legs: Vec<Leg>,
    /// How many steps are left to the filter, since one has had too many ways to go.
    skipped: usize,
    /// The last counts that were not empty, and scratch space for the next.
    latest: Features,
    counts: Vec<(Datum, f64)>,
    nothing: Features,
}

/// Where a run comes to on the machine alone.
#[derive(Clone, Copy)]
enum Halt {
    Decision,
    End,
    /// It has come round a loop, where other runs may have been.
    Join,
    Draw,
}

/// A run from one halt to the next. Its values are in the store.
struct Leg {
    features: Features,
    halt: Halt,
    frozen: Value,
    /// At a decision, what it sees and its options. At a draw, the outcomes.
    values: SmallVec<[Value; 4]>,
    probabilities: SmallVec<[f64; 4]>,
    /// The size of that draw's support.
    support: u64,
}

impl Roots for Leg {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        (&mut self.frozen, &mut self.values[..]).visit(relocate);
    }
}

/// What is known of the store's values, since its collection with this number.
#[derive(Default)]
struct Known {
    collections: u64,
    runs: FxHashMap<(Identity, Identity), RunId>,
    /// By a run, what it sees and its options.
    pending: FxHashMap<[Identity; 3], PendingId>,
    features: FxHashMap<Identity, Features>,
    /// How a step ends from a join on, if it draws nothing more.
    after_joins: FxHashMap<Identity, Ending>,
    /// The same from a draw and its outcome on. The options of a run often change only the probabilities of a draw, so
    /// this is kept until the next run's turn.
    after_draws: FxHashMap<[Identity; 2], Ending>,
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
        let (known, pending, first_legs, counts, nothing): (_, _, _, _, Features) = Default::default();
        Stepper { filter, known, pending, first_legs, skipped: 0, latest: nothing.clone(), counts, nothing }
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

    /// Runs on from a decision, with the option at index `action`. The options of a run must be taken in order.
    pub fn step(&mut self, run: RunId, action: usize) -> Result<Vec<Ending>> {
        if action == 0 {
            self.known.after_draws.clear();
        }
        let population = &mut self.filter.population;
        let [frozen, options] = [0, 1].map(|part| population.pinned[2 * run as usize + part]);
        population.mode.decided = Some(frozen.frame_pc());
        let job = population.job;
        if self.skipped == 0 && job.allows(Shortcut::RunAhead) {
            if self.first_legs.is_empty() {
                let actions = self.options(options, action, OPTIONS_AT_ONCE);
                self.first_legs = self.legs(frozen, actions.into_iter().map(Some), MOST_OUTCOMES)?;
                self.first_legs.reverse();
            }
            let mut endings = Vec::new();
            if let Some(leg) = self.first_legs.pop()
                && self.follow_from(leg, true, &mut { MOST_OUTCOMES }, &mut endings)?
            {
                job.shortcuts.note(Shortcut::RunAhead);
                return Ok(normalised(endings));
            }
            // The filter may collect the store.
            self.first_legs.clear();
            self.skipped = SKIPPED_STEPS;
        }
        self.skipped = self.skipped.saturating_sub(1);
        let next = Next::Give(self.options(options, action, 1)[0]);
        self.endings(Run { frozen, next, ..Run::at_start(State::default()) })
    }

    /// Hands over what an [`Ending`] has referred to. It can be had only once.
    pub fn take_pending(&mut self, number: PendingId) -> Pending {
        std::mem::take(&mut self.pending[number as usize])
    }

    /// Up to `count` members of the set `options`, from the one at `first`.
    fn options(&self, options: Value, first: usize, count: usize) -> Items {
        let heap = self.filter.population.heap();
        let some = |all: &[Value]| Items::from_slice(&all[first..all.len().min(first + count)]);
        heap.flat_items(options).map_or_else(|| some(&heap.entries(options)), some)
    }

    /// Adds to `endings` the ways for `frozen` to go on, with any value that it waits for. False if its draws have more
    /// outcomes than are `left`.
    fn follow(
        &mut self,
        frozen: Value,
        given: Option<Value>,
        left: &mut u64,
        endings: &mut Vec<Ending>,
    ) -> Result<bool> {
        let Some(leg) = self.legs(frozen, [given].into_iter(), *left)?.pop() else { return Ok(false) };
        self.follow_from(leg, given.is_some(), left, endings)
    }

    /// The same, for a run that has gone one `leg`.
    fn follow_from(&mut self, leg: Leg, was_given: bool, left: &mut u64, endings: &mut Vec<Ending>) -> Result<bool> {
        let (job, first) = (self.filter.population.job, endings.len());
        let sure = |next, stepper: &Self| Ending { probability: 1.0, features: stepper.nothing.clone(), next };
        match leg.halt {
            Halt::End => endings.push(sure(None, self)),
            Halt::Decision => {
                // A run that comes from a join is remembered under that.
                let key = [leg.frozen, leg.values[0], leg.values[1]].map(Value::identity);
                let pending = if was_given { self.pending(key)? } else { self.new_pending(key)? };
                endings.push(sure(Some(pending), self));
            }
            Halt::Join => {
                if let Some(ending) = self.known.after_joins.get(&leg.frozen.identity()) {
                    job.shortcuts.note(Shortcut::Memo);
                    endings.push(ending.clone());
                } else if !self.follow(leg.frozen, None, left, endings)? {
                    return Ok(false);
                } else if let [ending] = &endings[first..] {
                    self.known.after_joins.insert(leg.frozen.identity(), ending.clone());
                }
            }
            Halt::Draw => {
                *left -= leg.support;
                for (&outcome, probability) in leg.values.iter().zip(leg.probabilities) {
                    let (key, own) = ([leg.frozen, outcome].map(Value::identity), endings.len());
                    if let Some(ending) = self.known.after_draws.get(&key) {
                        job.shortcuts.note(Shortcut::Memo);
                        endings.push(ending.clone());
                    } else if !self.follow(leg.frozen, Some(outcome), left, endings)? {
                        return Ok(false);
                    } else if let ([ending], true) = (&endings[own..], job.allows(Shortcut::Memo)) {
                        self.known.after_draws.insert(key, ending.clone());
                    }
                    endings[own..].iter_mut().for_each(|ending| ending.probability *= probability);
                }
            }
        }
        endings[first..].iter_mut().for_each(|ending| ending.features = joined(&leg.features, &ending.features));
        Ok(true)
    }

    /// Runs `frozen` on the machine alone with each of the `given` values, until one leads to a draw with more than
    /// `most_outcomes`.
    fn legs(
        &mut self,
        frozen: Value,
        given: impl ExactSizeIterator<Item = Option<Value>>,
        most_outcomes: u64,
    ) -> Result<Vec<Leg>> {
        let Stepper { filter: Filter { population, .. }, latest, counts, nothing, .. } = self;
        let remembers = population.job.allows(Shortcut::Memo);
        let (mut legs, mut posted) = (Vec::with_capacity(given.len()), Nursery::default());
        let mut add_leg = |machine: &mut Machine, given: Option<Value>| -> Result<bool> {
            machine.thaw(frozen, Counters::default());
            given.into_iter().for_each(|value| machine.give(value));
            machine.mode.joins = (remembers && given.is_some()).then_some(Join::Quiet);
            machine.features().clear();
            let pause = machine.run()?;
            let heap = &mut machine.cx.heap;
            let (mut probabilities, mut support) = (SmallVec::new(), 0);
            let (halt, resume, values) = match pause {
                Pause::Decide { seen, options } => (Halt::Decision, Some(Resume::Across), smallvec![seen, options]),
                Pause::Done(_) => (Halt::End, None, SmallVec::new()),
                Pause::Join { .. } => (Halt::Join, Some(Resume::Before), SmallVec::new()),
                Pause::Draw(dist)
                    if let Support::Finite(size) = dist::family_of(dist).support(heap, dist)
                        && size <= most_outcomes =>
                {
                    support = size;
                    let outcomes = outcomes_of(heap, dist, false);
                    probabilities.extend(outcomes.iter().map(|outcome| exp(outcome.log_probability)));
                    (Halt::Draw, Some(Resume::Across), outcomes.iter().map(|outcome| outcome.value).collect())
                }
                _ => return Ok(false),
            };
            // The features of a step are no part of the run that goes on.
            read_counts(heap, std::mem::replace(&mut machine.cx.state.counts, Value::EMPTY_MAP), counts)?;
            counts
                .extend(machine.features().iter().map(|&(name, amount)| (name.as_datum().unwrap_or_default(), amount)));
            let has_features = !counts.is_empty();
            if has_features && **latest != counts[..] {
                *latest = counts.drain(..).collect();
            }
            let features = if has_features { &*latest } else { &*nothing }.clone();
            let frozen = resume.map_or(Value::NIL, |resume| machine.freeze(resume));
            let mut leg = Leg { features, halt, frozen, values, probabilities, support };
            machine.post(&mut posted, &mut leg);
            legs.push(leg);
            Ok(true)
        };
        population.with_machine(|machine, _, _| {
            machine.mode.lists_features = true;
            let mut outcomes = given.map(|given| machine.region(|machine| add_leg(machine, given)));
            outcomes.find(|outcome| !matches!(outcome, Ok(true))).transpose()
        })?;
        if posted.size() > 0 {
            population.memory.intern(posted, &mut legs[..]);
            population.check_memory().map_err(too_large)?;
        }
        Ok(legs)
    }

    /// Points `fault` at the `decide` that `run` is at.
    pub fn blame(&self, run: RunId, fault: Fault) -> Fault {
        let population = &self.filter.population;
        population.job.code.locate(fault, [population.pinned[2 * run as usize].frame_pc()])
    }

    fn endings(&mut self, first: Run<State>) -> Result<Vec<Ending>> {
        self.filter.sweep(first, 0, &mut None).map_err(too_large)?;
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
        *self.filter.population.history.open.entries(Slot::RESULT) = entries;
        Ok(normalised(endings))
    }

    fn pending(&mut self, key: [Identity; 3]) -> Result<PendingId> {
        if let Some(&pending) = self.known.pending.get(&key) {
            return Ok(pending);
        }
        let pending = self.new_pending(key)?;
        self.known.pending.insert(key, pending);
        Ok(pending)
    }

    fn new_pending(&mut self, key: [Identity; 3]) -> Result<PendingId> {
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
            Datum::Set(options) if !options.is_empty() => self.pending.push(Pending { run, seen, options }),
            _ => return Err(self.blame(run, Fault::new(format!("the agent has no options where it sees {seen}")))),
        }
        Ok(self.pending.len() as PendingId - 1)
    }

    fn features(&mut self, counts: Value) -> Result<Features> {
        if let Some(features) = self.known.features.get(&counts.identity()) {
            return Ok(features.clone());
        }
        read_counts(&self.filter.population.heap(), counts, &mut self.counts)?;
        let features: Features = self.counts.drain(..).collect();
        self.known.features.insert(counts.identity(), features.clone());
        Ok(features)
    }
}

fn normalised(mut endings: Vec<Ending>) -> Vec<Ending> {
    let total: f64 = endings.iter().map(|ending| ending.probability).sum();
    endings.iter_mut().for_each(|ending| ending.probability /= total);
    endings
}

/// Sets `features` to the entries of a run's map of `counts`.
fn read_counts(heap: &Heap, counts: Value, features: &mut Vec<(Datum, f64)>) -> Result<()> {
    features.clear();
    if counts.entry_count() == 0 {
        return Ok(());
    }
    for &[name, amount] in heap.entries(counts).as_chunks().0 {
        let plain = name.as_datum().filter(|_| !name.is_suspect());
        features.push((plain.map_or_else(|| heap.export(name), Ok)?, amount.as_float().unwrap_or(0.0)));
    }
    Ok(())
}

fn joined(earlier: &Features, later: &Features) -> Features {
    match (&earlier[..], &later[..]) {
        ([], _) => later.clone(),
        (_, []) => earlier.clone(),
        (earlier, later) => earlier.iter().chain(later).cloned().collect(),
    }
}

fn too_large(failure: Failure) -> Fault {
    match failure {
        Failure::Fault(fault) => fault,
        Failure::TooLarge(Excess::Memory) => {
            out_of_memory("the states in one step of the agent need", "let it keep less of what it draws, or")
        }
        Failure::TooLarge(excess) => {
            Fault::of_kind(FaultKind::Limit, format!("one step of the agent is too large to enumerate: {excess}"))
                .help("let it draw less between two decisions, or raise --max-memory")
        }
    }
}

/// One of each that differ in more than their weight, with the sum of that.
fn merged(entries: &[Entry]) -> Vec<Entry> {
    let mut sums: IndexMap<_, LogSum, FxBuildHasher> = IndexMap::with_capacity_and_hasher(entries.len(), FxBuildHasher);
    entries.iter().for_each(|entry| sums.entry(entry.value.identity()).or_default().add(entry.weight));
    sums.into_iter().map(|(value, sum)| Entry::new(value.value(), sum.log(), 1.0)).collect()
}
