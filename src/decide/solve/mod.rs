//! Policies on a graph of beliefs (Ziebart, Bagnell and Dey 2010).
//!
//! `value_iteration` finds the values and the policy, with `policy_iteration` for cycles. `flow` is the forward pass,
//! which gives the expected features, and `curvature` differentiates both. Where every move is sure, `paths` solves a
//! linear system instead.

mod chain;
mod curvature;
mod flow;
mod information;
pub mod paths;
mod policy_iteration;
mod quads;
mod rewards;
mod value_iteration;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

pub use curvature::SecondOrder;
pub use flow::{Dynamics, Source, add_counts};
use rewards::Rewards;

use super::graph::{Goal, Graph, LANES, Place, Quads, Schedule};
use super::settings::{Backup, Planning};
use crate::math::{exp, greatest, ln};

/// The values and the policy of one graph for some weights.
#[derive(Clone)]
pub struct Solution {
    rewards: Rewards,
    /// Without a horizon there is one layer, of every node.
    layers: Vec<Layer>,
    values: Vec<f64>,
    /// It is empty if the values come from sums over paths, which give many goals their values for little.
    policy: Quads,
    /// The most iterations that have been too few for a linear system.
    in_vain: usize,
}

#[derive(Clone)]
struct Layer {
    nodes: Range<usize>,
    /// Where its nodes lie among the values, and its quads in the policy.
    values: Range<usize>,
    policy: Range<usize>,
    first_pair: usize,
}

/// The values have no limit.
#[derive(Clone, Debug, Default)]
pub struct Divergence {
    /// What is earned in cycles that the policy never leaves, if those are the cause.
    pub cycles: Option<Gain>,
}

/// What a run earns on average in each step.
#[derive(Clone, Debug)]
pub struct Gain {
    /// Utility and entropy.
    pub value: f64,
    pub features: Vec<f64>,
}

impl Solution {
    /// Tables for `graph`, which mean nothing until [`Solution::solve`] succeeds.
    pub fn new(graph: &Graph, planning: Planning, goal: Option<Arc<Goal>>) -> Solution {
        Solution::with_values(graph, Rewards::new(graph, planning, goal), Vec::new())
    }

    /// `known` is the value of each node, or else empty.
    fn with_values(graph: &Graph, rewards: Rewards, mut known: Vec<f64>) -> Solution {
        let everything = 0..graph.nodes();
        let ranges = match &graph.schedule {
            Schedule::Layers(layers) => layers,
            Schedule::Components(_) => std::slice::from_ref(&everything),
        };
        let mut values = 0..0;
        let mut policy = 0..0;
        let layer = |nodes: &Range<usize>| {
            let quads = graph.quads_of(nodes);
            values = values.end..values.end + nodes.len();
            policy = policy.end..policy.end + quads.len();
            Layer {
                nodes: nodes.clone(),
                values: values.clone(),
                policy: policy.clone(),
                first_pair: quads.start * LANES,
            }
        };
        let layers = ranges.iter().map(layer).collect();
        known.resize(values.end, 0.0);
        Solution { rewards, layers, values: known, policy: Quads::default(), in_vain: 0 }
    }

    /// Makes the next solution start from nothing.
    pub fn forget(&mut self) {
        self.values.fill(0.0);
    }

    /// The solution for `weights`, which are its own, with the whole policy that a forward pass needs.
    pub fn tabulated(&self, graph: &Graph, weights: &[f64]) -> Result<Cow<'_, Solution>, Divergence> {
        let mut solution = Cow::Borrowed(self);
        if self.policy.is_empty() {
            solution.to_mut().solve(graph, weights)?;
        }
        Ok(solution)
    }

    /// V of `node` in `layer`, which is 0 where the run is over.
    #[inline]
    pub fn node_value(&self, layer: usize, node: usize) -> f64 {
        let layer = self.layers.get(layer).filter(|layer| layer.nodes.contains(&node));
        layer.map_or(0.0, |layer| self.values[layer.values.start + node - layer.nodes.start])
    }

    /// The value of the rest of the run, with the step in progress: Q of the pair taken last.
    pub fn value(&self, graph: &Graph, place: Place) -> f64 {
        let later = |node: u32| self.node_value(place.layer, node as usize);
        if place.pair != graph.start() {
            return self.rewards.pair_value(graph, place.pair, later);
        }
        self.rewards.start + graph.edges[place.pair].iter().map(|edge| edge.probability * later(edge.node)).sum::<f64>()
    }

    /// The probability of each option of `node`, given that the run is there in `layer`.
    #[inline]
    pub fn probabilities(&self, graph: &Graph, layer: usize, node: usize) -> SmallVec<[f64; 8]> {
        let pairs = graph.pairs_of(node);
        if !self.policy.is_empty() {
            return SmallVec::from_slice(self.shares(layer, pairs));
        }
        let (mut shares, later) = (SmallVec::new(), |node: u32| self.node_value(layer, node as usize));
        pairs.for_each(|pair| shares.push(self.rewards.pair_value(graph, pair, later)));
        let best = greatest(&shares);
        shares.iter_mut().for_each(|share| *share = exp(*share - best));
        let total: f64 = shares.iter().sum();
        shares.iter_mut().for_each(|share| *share /= total);
        shares
    }

    /// The entries of the policy for `pairs`.
    #[inline]
    fn shares(&self, layer: usize, pairs: Range<usize>) -> &[f64] {
        let layer = &self.layers[layer];
        &self.policy[layer.policy.clone()].as_flattened()[pairs.start - layer.first_pair..pairs.end - layer.first_pair]
    }

    /// Whether an action's `probability` is too small to have kept its digits. Only the optimal backup gives a true
    /// zero.
    #[inline]
    pub fn has_underflowed(&self, probability: f64) -> bool {
        probability <= 1e-290 && self.rewards.backup != Backup::Optimal
    }

    /// The log probability of `choice`, even where the probability underflows.
    #[inline]
    pub fn log_probability(&self, graph: &Graph, choice: Choice) -> f64 {
        let probability = match self.policy.is_empty() {
            true => self.probabilities(graph, 0, choice.node)[choice.pair - graph.pairs_of(choice.node).start],
            false => self.shares(choice.layer, choice.pair..choice.pair + 1)[0],
        };
        if !self.has_underflowed(probability) {
            return ln(probability);
        }
        self.value(graph, choice.place(graph)) - self.node_value(choice.layer, choice.node)
    }

    pub fn bytes(&self) -> usize {
        // The goals of one set of weights share their rewards, with each other and with the sums over paths.
        let sharers = (Arc::strong_count(&self.rewards.pairs) - 1).max(1);
        let tables = size_of_val(&self.layers[..]) + size_of_val(&self.values[..]) + size_of_val(&self.policy[..]);
        tables + size_of_val(&self.rewards.pairs[..]) / sharers
    }
}

/// A decision that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    pub layer: usize,
    pub node: usize,
    pub pair: usize,
}

impl Choice {
    /// Where the run is afterwards.
    #[inline]
    pub fn place(self, graph: &Graph) -> Place {
        Place { pair: self.pair, layer: self.layer + usize::from(graph.horizon.is_some()) }
    }
}
