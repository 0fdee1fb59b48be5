//! Merging after a draw. States that differ only in the distribution that they wait at are a mixture, and go on once for
//! each outcome, with the sum of their products. On a hidden Markov model that is one step of the forward algorithm.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::state::State;
use crate::dist::{self, Support};
use crate::infer::forward::outcomes_of;
use crate::infer::history::{Goal, Member, Mixture, NO_HISTORY, Node, Trellis};
use crate::infer::population::{Next, Population, Run};
use crate::math::{add_product, exp, exp_each, ln_each, log_add};
use crate::shortcut::Shortcut;
use crate::value::{Heap, Identity, Value};

/// The sums are of plain numbers. A weight or probability further below 1 than this could underflow, and goes on alone.
pub const LEAST_LOG_FACTOR: f64 = -300.0;

/// The outcomes of a distribution: the number of their list of values, and where their probabilities start.
#[derive(Clone, Copy)]
struct Table {
    support: usize,
    probabilities: u32,
}

#[derive(Default)]
pub struct SumProduct {
    /// These two hold for the store as it is after so many collections. Not every distribution has a table.
    tables: FxHashMap<Identity, Option<Table>>,
    supports: IndexSet<Box<[Identity]>, FxBuildHasher>,
    collections: u64,
    /// For each frozen run, how many states have it, and their greatest log weight.
    sharers: FxHashMap<Identity, (usize, f64)>,
    /// Scratch space: each member with the number of its mixture, and each outcome's sum and likeliest parent.
    members: Vec<(usize, Member)>,
    sums: Vec<f64>,
    parents: Vec<Node>,
}

/// Each mixture, by its frozen run and support, with a state that stands for its members and has their scale as its weight.
type Mixtures = IndexMap<(Identity, usize), Run<State>, FxBuildHasher>;

impl SumProduct {
    /// Counts the states that share each frozen run.
    pub fn survey(&mut self, states: &[Run<State>]) {
        if self.sharers.capacity() > 8 * states.len().max(64) {
            self.sharers = FxHashMap::default();
        }
        self.sharers.clear();
        for alike in states.chunk_by(|a, b| a.frozen.same(b.frozen)) {
            let (count, greatest) = self.sharers.entry(alike[0].frozen.identity()).or_insert((0, f64::NEG_INFINITY));
            *count += alike.len();
            *greatest = alike.iter().fold(*greatest, |greatest, state| greatest.max(state.log_weight));
        }
    }

    /// Whether each of the `states` that were surveyed has a frozen run of its own.
    pub fn are_apart(&self, states: &[Run<State>]) -> bool {
        self.sharers.len() == states.len()
    }

    pub fn sharers(&self, state: &Run<State>) -> usize {
        self.sharers.get(&state.frozen.identity()).map_or(0, |sharers| sharers.0)
    }

    /// Replaces the states that share a frozen run, as surveyed, by one for each of their outcomes.
    pub fn sum(&mut self, population: &mut Population<State>, states: &mut Vec<Run<State>>) {
        if std::mem::replace(&mut self.collections, population.memory.collections) != self.collections {
            self.tables.clear();
            self.supports.clear();
        }
        let (goal, trellis) = (population.history.goal, &mut population.history.trellis);
        let mut heap = Heap::over(population.job.constants, &population.memory.store);
        let mixtures = self.gather(&mut heap, trellis, goal, states);
        if !mixtures.is_empty() {
            population.job.shortcuts.note(Shortcut::SumProduct);
        }
        let has_edges = goal == Goal::Smoothing && self.members.iter().any(|member| member.1.parent != NO_HISTORY);
        // Only mixtures with different supports can have an outcome in common.
        let mut places: Option<FxHashMap<_, usize>> = (mixtures.len() > 1).then(FxHashMap::default);
        let all_members = std::mem::take(&mut self.members);
        for (members, (&(frozen, support), mixture)) in all_members.chunk_by(|a, b| a.0 == b.0).zip(&mixtures) {
            self.weigh_outcomes(members, support, &trellis.probabilities, goal);
            let mut children = Vec::with_capacity(if has_edges { self.sums.len() } else { 0 });
            for ((&value, log_sum), &parent) in self.supports[support].iter().zip(&self.sums).zip(&self.parents) {
                let next = Next::Give(value.value());
                let outcome = Run { next, node: parent, ..mixture.with(mixture.members, mixture.log_weight + log_sum) };
                let place = places
                    .as_mut()
                    .map_or(states.len(), |places| *places.entry((frozen, value)).or_insert(states.len()));
                match states.get_mut(place) {
                    Some(known) => combine(known, outcome, goal),
                    None if has_edges => states.push(Run { node: trellis.node(0.0), ..outcome }),
                    None => states.push(outcome),
                }
                if has_edges {
                    trellis.set_total(states[place].node, states[place].log_weight);
                    children.push(states[place].node);
                }
            }
            if has_edges {
                let members = members.iter().map(|member| member.1).collect();
                trellis.add_mixture(Mixture { members, children: children.into(), log_scale: mixture.log_weight });
            }
        }
        self.members = all_members;
    }

    /// Takes the members of mixtures out of `states`, and lists them by mixture.
    fn gather(&mut self, heap: &mut Heap, trellis: &mut Trellis, goal: Goal, states: &mut Vec<Run<State>>) -> Mixtures {
        let mut mixtures = Mixtures::default();
        let mut last = (Value::NIL, (0, 0.0));
        self.members.clear();
        self.sums.clear();
        states.retain(|state| {
            if !last.0.same(state.frozen) {
                last = (state.frozen, self.sharers[&state.frozen.identity()]);
            }
            let (sharers, scale) = last.1;
            let is_member = sharers > 1 && state.log_weight - scale > LEAST_LOG_FACTOR;
            let (true, Next::Draw(dist)) = (is_member, state.next) else { return true };
            let Some(Table { support, probabilities }) = self.table(heap, trellis, goal, dist) else { return true };
            let key = (state.frozen.identity(), support);
            let number = match mixtures.last() {
                Some((known, _)) if *known == key => mixtures.len() - 1,
                _ => mixtures
                    .get_index_of(&key)
                    .unwrap_or_else(|| mixtures.insert_full(key, state.with(state.members, scale)).0),
            };
            mixtures[number].take_counts(state);
            mixtures[number].members = mixtures[number].members.or(state.members);
            self.members.push((number, Member { parent: state.node, probabilities, weight: 0.0 }));
            self.sums.push(state.log_weight - scale);
            false
        });
        exp_each(&mut self.sums);
        self.members.iter_mut().zip(&self.sums).for_each(|(member, &weight)| member.1.weight = weight);
        self.members.sort_by_key(|member| member.0);
        mixtures
    }

    fn table(&mut self, heap: &mut Heap, trellis: &mut Trellis, goal: Goal, dist: Value) -> Option<Table> {
        *self.tables.entry(dist.identity()).or_insert_with(|| {
            let Support::Finite(_) = dist::family_of(dist).support(heap, dist) else { return None };
            let outcomes = outcomes_of(heap, dist, goal == Goal::BestRun);
            if outcomes.iter().any(|outcome| outcome.value.is_young() || outcome.log_probability < LEAST_LOG_FACTOR) {
                return None;
            }
            let support =
                self.supports.insert_full(outcomes.iter().map(|outcome| outcome.value.identity()).collect()).0;
            let probabilities = trellis.probabilities.len() as u32;
            trellis.probabilities.extend(outcomes.iter().map(|outcome| exp(outcome.log_probability)));
            Some(Table { support, probabilities })
        })
    }

    /// Sets the log weight of each outcome of one mixture, and for the best run the parent that gives it.
    fn weigh_outcomes(&mut self, members: &[(usize, Member)], support: usize, probabilities: &[f64], goal: Goal) {
        let count = self.supports[support].len();
        self.sums.clear();
        self.sums.resize(count, 0.0);
        self.parents.resize(count, NO_HISTORY);
        for (_, member) in members {
            let probabilities = &probabilities[member.probabilities as usize..][..count];
            if goal != Goal::BestRun {
                add_product(&[member.weight], probabilities, &mut self.sums);
                continue;
            }
            for ((best, parent), probability) in self.sums.iter_mut().zip(&mut self.parents).zip(probabilities) {
                if member.weight * probability > *best {
                    (*best, *parent) = (member.weight * probability, member.parent);
                }
            }
        }
        ln_each(&mut self.sums);
    }
}

/// Merges an outcome into the equal one of another mixture.
fn combine(known: &mut Run<State>, outcome: Run<State>, goal: Goal) {
    known.take_counts(&outcome);
    known.members = known.members.or(outcome.members);
    if goal != Goal::BestRun {
        known.log_weight = log_add(known.log_weight, outcome.log_weight);
    } else if outcome.log_weight > known.log_weight {
        (known.log_weight, known.node) = (outcome.log_weight, outcome.node);
    }
}
