//! Policies on a graph of beliefs (Ziebart, Bagnell and Dey 2010).
//!
//! With weights w and discount g, Q(b, a) = w·f(b, a) + g Σ P(b' | b, a) V(b'), V(b) = log Σ exp Q(b, a), and the
//! policy is exp(Q - V). A horizon takes one backup for each layer; without one, each component is solved in turn.

mod backup;
mod chain;
mod cycles;
mod flow;
mod information;

use std::ops::Range;

use backup::{Rewards, Sweeper, TIE};
use chain::Chain;
pub use flow::{Dynamics, Source, add_counts};

use super::graph::{Graph, LANES, Place, Quad, Schedule};
use super::settings::{Backup, Planning};
use crate::math::ln;

/// A backup makes several passes over its nodes, and this many stay in the processor's nearest cache.
const TILE: usize = 256;

/// The values and the policy of one graph for some weights.
#[derive(Clone)]
pub struct Solution {
    rewards: Rewards,
    /// Without a horizon there is one layer, of every node.
    layers: Vec<Layer>,
    values: Vec<f64>,
    chances: Vec<Quad>,
}

#[derive(Clone)]
struct Layer {
    nodes: Range<usize>,
    /// Where its nodes lie among the values, and its quads among the chances.
    values: Range<usize>,
    chances: Range<usize>,
    first_arc: usize,
}

/// The values have no limit.
#[derive(Clone, Debug, Default)]
pub struct Divergence {
    /// The cycles that are too good to leave, if that is the cause.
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
    pub fn new(graph: &Graph, planning: Planning) -> Solution {
        let everything = 0..graph.nodes();
        let ranges = match &graph.schedule {
            Schedule::Layers(layers) => layers,
            Schedule::Components(_) => std::slice::from_ref(&everything),
        };
        let (mut values, mut chances) = (0..0, 0..0);
        let layer = |nodes: &Range<usize>| {
            let quads = graph.quads_of(nodes);
            (values, chances) = (values.end..values.end + nodes.len(), chances.end..chances.end + quads.len());
            Layer {
                nodes: nodes.clone(),
                values: values.clone(),
                chances: chances.clone(),
                first_arc: quads.start * LANES,
            }
        };
        let layers = ranges.iter().map(layer).collect();
        let (values, chances) = (vec![0.0; values.end], vec![[0.0; LANES]; chances.end]);
        Solution { rewards: Rewards::new(graph, planning), layers, values, chances }
    }

    /// Solves for `weights`, one for each feature of the graph. Cycles start from the values that were found last.
    pub fn solve(&mut self, graph: &Graph, weights: &[f64]) -> Result<(), Divergence> {
        self.rewards.weigh(graph, weights);
        let mut sweeper = Sweeper::new(graph, &self.rewards);
        let mut later = vec![0.0; graph.nodes() + 1];
        match &graph.schedule {
            Schedule::Layers(_) => {
                for layer in self.layers.iter().rev() {
                    let values = &mut self.values[layer.values.clone()];
                    let mut chances = &mut self.chances[layer.chances.clone()];
                    for (values, start) in values.chunks_mut(TILE).zip(layer.nodes.clone().step_by(TILE)) {
                        let nodes = start..start + values.len();
                        let own = chances.split_off_mut(..graph.quads_of(&nodes).len()).unwrap_or_default();
                        sweeper.sweep(&nodes, &later, TIE, values, own);
                    }
                    later[layer.nodes.clone()].copy_from_slice(values);
                }
            }
            Schedule::Components(components) => {
                let (mut chain, mut scratch) = (Chain::default(), Vec::new());
                later[..graph.nodes()].copy_from_slice(&self.values);
                for component in components.iter().rev() {
                    let (nodes, mut value) = (&component.nodes, [0.0]);
                    let chances = &mut self.chances[graph.quads_of(nodes)];
                    if !component.cyclic {
                        sweeper.sweep(nodes, &later, TIE, &mut value, chances);
                        later[nodes.start] = value[0];
                    } else if let Err(unsettled) =
                        cycles::settle(&mut sweeper, &mut chain, component, &mut later, chances, &mut scratch)
                    {
                        let gain = |value| Some(Gain { value, features: self.average_features(graph, nodes, &later)? });
                        return Err(Divergence { cycles: unsettled.gain.and_then(gain) });
                    }
                }
                self.values.copy_from_slice(&later[..graph.nodes()]);
            }
        }
        // Overflow in a later layer reaches the first as an infinity or a NaN.
        let first = self.layers.first().map_or(0..0, |layer| layer.values.clone());
        if self.values[first].iter().chain([&self.rewards.start]).all(|value| value.is_finite()) {
            return Ok(());
        }
        self.forget();
        Err(Divergence::default())
    }

    /// Makes the next solution start from nothing.
    pub fn forget(&mut self) {
        self.values.fill(0.0);
    }

    /// V of `node` in `layer`, which is 0 where the run is over.
    #[inline]
    pub fn node_value(&self, layer: usize, node: usize) -> f64 {
        let layer = self.layers.get(layer).filter(|layer| layer.nodes.contains(&node));
        layer.map_or(0.0, |layer| self.values[layer.values.start + node - layer.nodes.start])
    }

    /// The value of the rest of the run, with the step in progress: Q of the arc taken last.
    pub fn value(&self, graph: &Graph, place: Place) -> f64 {
        let later = |node: u32| self.node_value(place.layer, node as usize);
        if place.arc != graph.start() {
            return self.rewards.arc_value(graph, place.arc, later);
        }
        self.rewards.start + graph.edges[place.arc].iter().map(|edge| edge.probability * later(edge.node)).sum::<f64>()
    }

    /// The probabilities of `arcs`, given that the run is at their node in `layer`.
    #[inline]
    pub fn chances(&self, layer: usize, arcs: Range<usize>) -> &[f64] {
        let layer = &self.layers[layer];
        &self.chances[layer.chances.clone()].as_flattened()[arcs.start - layer.first_arc..arcs.end - layer.first_arc]
    }

    /// Whether an action's `chance` is too small to have kept its digits. Only the optimal backup gives a true zero.
    #[inline]
    pub fn has_underflowed(&self, chance: f64) -> bool {
        chance <= 1e-290 && self.rewards.backup != Backup::Optimal
    }

    /// The log probability of `choice`, even where the probability underflows.
    #[inline]
    pub fn log_chance(&self, graph: &Graph, choice: Choice) -> f64 {
        let chance = self.chances(choice.layer, choice.arc..choice.arc + 1)[0];
        if !self.has_underflowed(chance) {
            return ln(chance);
        }
        self.value(graph, choice.place(graph)) - self.node_value(choice.layer, choice.node)
    }

    pub fn bytes(&self) -> usize {
        // The rewards are no larger than the chances.
        size_of_val(&self.layers[..]) + size_of_val(&self.values[..]) + 2 * size_of_val(&self.chances[..])
    }
}

/// A decision that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Choice {
    pub layer: usize,
    pub node: usize,
    pub arc: usize,
}

impl Choice {
    /// Where the run is afterwards.
    #[inline]
    pub fn place(self, graph: &Graph) -> Place {
        Place { arc: self.arc, layer: self.layer + usize::from(graph.horizon.is_some()) }
    }
}
