//! Merging after a draw. Runs that differ only in the distribution that they wait at go on once for each outcome, which
//! on a hidden Markov model is the forward algorithm.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cohort::{Cohort, Next};
use super::trellis::{Member, NO_HISTORY, Trellis};
use super::worker::outcomes_of;
use crate::math::{add_product, exp_each, ln_each, log_add};
use crate::value::{Heap, Identity, Value};

/// A fan sums plain numbers. A weight or probability further below 1 than this could underflow, and goes on alone.
pub const LEAST_LOG_FACTOR: f64 = -300.0;

/// The outcomes of a distribution: the number of their list of values, and where their probabilities start.
#[derive(Clone, Copy)]
struct Table {
    support: usize,
    probabilities: u32,
}

#[derive(Default)]
pub struct Fans {
    /// None for a distribution that cannot be in a fan.
    tables: FxHashMap<Identity, Option<Table>>,
    supports: IndexSet<Box<[Identity]>, FxBuildHasher>,
    /// For each run, how many cohorts have it, and their greatest log weight.
    sharers: FxHashMap<Identity, (usize, f64)>,
    members: Vec<(usize, Member)>,
    sums: Vec<f64>,
}

impl Fans {
    /// To be called when the store's values have moved, or the trellis has been emptied.
    pub fn forget_handles(&mut self) {
        self.tables.clear();
        self.supports.clear();
    }

    /// Counts the enumerated cohorts that share each run.
    pub fn survey(&mut self, cohorts: &[Cohort]) {
        if self.sharers.capacity() > 8 * cohorts.len().max(64) {
            self.sharers = FxHashMap::default();
        }
        self.sharers.clear();
        for alike in cohorts.chunk_by(|a, b| a.run.same(b.run)) {
            let sharers = self.sharers.entry(alike[0].run.identity()).or_insert((0, f64::NEG_INFINITY));
            for cohort in alike.iter().filter(|cohort| cohort.is_enumerated()) {
                *sharers = (sharers.0 + 1, sharers.1.max(cohort.log_weight));
            }
        }
    }

    /// Whether each of the `cohorts` that were surveyed has a run of its own.
    pub fn are_apart(&self, cohorts: &[Cohort]) -> bool {
        self.sharers.len() == cohorts.len()
    }

    pub fn sharers(&self, cohort: &Cohort) -> usize {
        self.sharers.get(&cohort.run.identity()).map_or(0, |sharers| sharers.0)
    }

    fn table(&mut self, heap: &mut Heap, trellis: &mut Trellis, dist: Value) -> Option<Table> {
        *self.tables.entry(dist.identity()).or_insert_with(|| {
            let outcomes = outcomes_of(heap, dist, false);
            if outcomes.iter().any(|outcome| outcome.value.is_young() || outcome.log_probability < LEAST_LOG_FACTOR) {
                return None;
            }
            let support =
                self.supports.insert_full(outcomes.iter().map(|outcome| outcome.value.identity()).collect()).0;
            let probabilities = trellis.probabilities.len() as u32;
            trellis.probabilities.extend(outcomes.iter().map(|outcome| outcome.log_probability.exp()));
            Some(Table { support, probabilities })
        })
    }

    /// Replaces the enumerated cohorts that share a run, as surveyed, by one for each of their outcomes.
    pub fn spread(&mut self, heap: &mut Heap, trellis: &mut Trellis, cohorts: &mut Vec<Cohort>) {
        if self.are_apart(cohorts) {
            return;
        }
        // Each fan, by its run and support, with a cohort that stands for its members and has the scale as its weight.
        let mut fans: IndexMap<(Identity, usize), Cohort, FxBuildHasher> = IndexMap::default();
        let (mut members, mut log_weights) = (std::mem::take(&mut self.members), std::mem::take(&mut self.sums));
        let mut last = (Value::NIL, (0, 0.0));
        members.clear();
        log_weights.clear();
        cohorts.retain(|cohort| {
            if !last.0.same(cohort.run) {
                last = (cohort.run, self.sharers[&cohort.run.identity()]);
            }
            let (sharers, scale) = last.1;
            let shares = cohort.is_enumerated() && sharers > 1 && cohort.log_weight - scale > LEAST_LOG_FACTOR;
            let (true, Next::Draw(dist)) = (shares, cohort.next) else { return true };
            let Some(Table { support, probabilities }) = self.table(heap, trellis, dist) else { return true };
            let key = (cohort.run.identity(), support);
            let number = match fans.last() {
                Some((known, _)) if *known == key => fans.len() - 1,
                _ => fans.get_index_of(&key).unwrap_or_else(|| fans.insert_full(key, cohort.part(0, scale)).0),
            };
            fans[number].take_flags(cohort);
            members.push((number, Member { parent: cohort.node, probabilities, weight: 0.0 }));
            log_weights.push(cohort.log_weight - scale);
            false
        });
        exp_each(&mut log_weights);
        members.iter_mut().zip(&log_weights).for_each(|(member, &weight)| member.1.weight = weight);
        members.sort_by_key(|member| member.0);

        let has_history = members.iter().any(|member| member.1.parent != NO_HISTORY);
        // Only fans with different supports can have an outcome in common.
        let mut shared: Option<FxHashMap<_, usize>> = (fans.len() > 1).then(FxHashMap::default);
        let mut sums = log_weights;
        for members in members.chunk_by(|a, b| a.0 == b.0) {
            let Some((&(run, support), fan)) = fans.get_index(members[0].0) else { continue };
            let values = &self.supports[support];
            sums.clear();
            sums.resize(values.len(), 0.0);
            for (_, member) in members {
                let probabilities = &trellis.probabilities[member.probabilities as usize..][..values.len()];
                add_product(&[member.weight], probabilities, &mut sums);
            }
            ln_each(&mut sums);
            let mut children = Vec::with_capacity(if has_history { values.len() } else { 0 });
            for (&value, log_sum) in values.iter().zip(&sums) {
                let log_weight = fan.log_weight + log_sum;
                let at = shared
                    .as_mut()
                    .map_or(cohorts.len(), |shared| *shared.entry((run, value)).or_insert(cohorts.len()));
                if let Some(child) = cohorts.get_mut(at) {
                    child.log_weight = log_add(child.log_weight, log_weight);
                    child.take_flags(fan);
                } else {
                    let node = if has_history { trellis.node(0.0) } else { NO_HISTORY };
                    cohorts.push(Cohort { next: Next::Give(value.value()), node, ..fan.part(0, log_weight) });
                }
                if has_history {
                    trellis.set_total(cohorts[at].node, cohorts[at].log_weight);
                    children.push(cohorts[at].node);
                }
            }
            if has_history {
                trellis.fan(fan.log_weight, members.iter().map(|member| member.1), children.into_iter());
            }
        }
        (self.members, self.sums) = (members, sums);
    }
}
