//! What a backend hands over for one prediction, before it is summarised.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::ancestry::Ancestry;
use super::mixture::{Component, Joint};
use super::probabilities::Probabilities;
use crate::datum::{Datum, PackedData};
use crate::dist::{self, Family};
use crate::math::{ln, log_add, log_sum_exp, weighted_moments};
use crate::value::{Heap, Value};

/// The values of one label at one index.
#[derive(Clone, Debug)]
pub struct Tally {
    /// The label. The query's own value has the symbol `result`.
    pub label: Datum,
    /// How many times a run had predicted this label before.
    pub index: usize,
    /// The probability of reaching the prediction, where that is known.
    pub mass: Option<f64>,
    /// The values.
    pub values: Values,
}

/// The values of a [`Tally`].
#[derive(Clone, Debug)]
pub enum Values {
    /// Values with positive weights on any scale. Equal values may come more than once.
    Weighted {
        /// Each value with its weight.
        values: Vec<(Datum, f64)>,
        /// The effective sample size, unless nothing was sampled or pruned.
        ess: Option<f64>,
    },
    /// As [`Values::Weighted`], for particles that may be related.
    Particles {
        /// Each value with its weight.
        values: Vec<(Datum, f64)>,
        /// That of each, if it has made a continuous draw.
        ancestries: Vec<Option<Ancestry>>,
        /// The effective sample size that they would have if none were related.
        ess: f64,
    },
    /// As [`Values::Weighted`], for weights that lie too far apart to be doubles.
    Logs {
        /// Each value with the log of its weight, which is finite.
        values: Vec<(Datum, f64)>,
        /// The effective sample size, unless nothing was sampled or pruned.
        ess: Option<f64>,
    },
    /// As [`Values::Weighted`], for distinct collections that come from the heaviest.
    Packed {
        /// The values.
        values: PackedData,
        /// The weight of each.
        weights: Vec<f64>,
        /// The effective sample size, unless nothing was sampled or pruned.
        ess: Option<f64>,
    },
    /// An exact distribution of numbers.
    Numbers {
        /// Each number with its probability.
        distribution: Probabilities,
        /// Their mean.
        mean: f64,
        /// Their standard deviation.
        sd: f64,
    },
    /// A number whose distribution has a closed form.
    Mixture {
        /// Their weights sum to 1.
        components: SmallVec<[Component; 1]>,
        /// The effective sample size, unless nothing was sampled or pruned.
        ess: Option<f64>,
        /// Whether some stand for several, whose mean and variance they have.
        has_merged: bool,
    },
    /// A collection that holds such numbers.
    Parts {
        /// Each key, with the probability that the whole has it.
        parts: Vec<(Datum, f64, Values)>,
        /// The components of the whole, with their weights, if an inner query has found them.
        joint: Vec<(Joint, f64)>,
        /// The effective sample size, unless nothing was sampled or pruned.
        ess: Option<f64>,
    },
    /// For each chain, each value in turn with the number of draws that it holds for. Runs that made no such prediction
    /// have none. The chains are equally long.
    Chains(Vec<Vec<(Option<Datum>, usize)>>),
}

/// Rising numbers that the steps of a series all range over.
pub struct Support {
    values: Arc<[Datum]>,
    doubles: Vec<f64>,
}

impl Support {
    /// None unless the `values` are such numbers, of sizes that can be squared.
    pub fn of(values: Arc<[Datum]>) -> Option<Support> {
        let is_moderate = |double: &f64| *double == 0.0 || (1e-100..1e100).contains(&double.abs());
        let doubles = values.iter().map(|value| value.as_f64().filter(is_moderate)).collect::<Option<_>>()?;
        values.is_sorted_by(|a, b| a < b).then_some(Support { values, doubles })
    }

    /// The distribution that has these `weights`, on any scale.
    pub fn weighed(&self, weights: &[f64]) -> Values {
        let mut shares = Box::<[f64]>::from(weights);
        let (mean, variance) = weighted_moments(&self.doubles, &mut shares);
        Values::Numbers {
            distribution: Probabilities::of_shares(self.values.clone(), shares),
            mean,
            sd: variance.sqrt(),
        }
    }
}

impl Values {
    /// Whether they are in closed form, and not listed.
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self, Values::Mixture { .. } | Values::Parts { .. })
    }

    /// Values in closed form as a built-in distribution, if one is the same.
    pub(crate) fn closed_form(&self, heap: &mut Heap) -> Option<Value> {
        let (parts, weights): (Vec<Option<Value>>, Vec<f64>) = match self {
            Values::Mixture { components, has_merged: false, .. } => {
                components.iter().map(|component| (component.distribution(heap), component.weight)).unzip()
            }
            Values::Parts { joint, .. } => {
                joint.iter().map(|(joint, weight)| (joint.distribution(heap), *weight)).unzip()
            }
            _ => return None,
        };
        match &parts.into_iter().collect::<Option<Vec<Value>>>()?[..] {
            [only] => Some(*only),
            parts => {
                let arguments = [dist::arrays::vector_value(heap, &weights), heap.vector(parts)];
                dist::Mixture::build(heap, &arguments).ok()
            }
        }
    }

    /// Each distinct value, in order, with the log of its probability. A program may go on to list a map, so equal
    /// ones that were written in different orders stay apart.
    pub(crate) fn log_probabilities(self) -> Vec<(Datum, f64)> {
        let mut totals: IndexMap<(Datum, Vec<u32>), f64, FxBuildHasher> = IndexMap::default();
        let are_logs = matches!(self, Values::Logs { .. });
        let add = |(value, weight): (Datum, f64)| {
            let orders = value.key_orders();
            let combine = |total: &mut f64| *total = if are_logs { log_add(*total, weight) } else { *total + weight };
            totals.entry((value, orders)).and_modify(combine).or_insert(weight);
        };
        match self {
            Values::Weighted { values, .. } | Values::Particles { values, .. } | Values::Logs { values, .. } => {
                values.into_iter().for_each(add)
            }
            Values::Packed { values, weights, .. } => values.data().zip(weights).for_each(add),
            Values::Numbers { distribution, .. } => distribution.to_vec().into_iter().for_each(add),
            Values::Mixture { .. } | Values::Parts { .. } => {}
            Values::Chains(chains) => {
                chains.into_iter().flatten().filter_map(|(value, draws)| Some((value?, draws as f64))).for_each(add);
            }
        }
        totals.sort_keys();
        let logs: Vec<f64> = totals.values().map(|&total| if are_logs { total } else { ln(total) }).collect();
        let log_whole = log_sum_exp(&logs);
        totals.into_keys().zip(logs).map(|((value, _), log)| (value, log - log_whole)).collect()
    }
}
