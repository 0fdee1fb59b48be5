//! Soft value iteration (Ziebart, Bagnell and Dey 2010), on beliefs b and actions a.
//!
//! With weights w, features f and discount g, the soft Bellman backup is
//!
//! ```text
//! Q(b, a)  = w·f(b, a) + g Σ P(b' | b, a) V(b')
//! V(b)     = log Σ exp Q(b, a)
//! π(a | b) = exp(Q(b, a) - V(b))
//! ```
//!
//! With a horizon, each decision is backed up once, from the last to the first. Without one, V is the fixed point.

use std::ops::Range;

use super::chain::Chain;
use super::quads::{expected_returns, normalise, subtract_best};
use super::rewards::Rewards;
use super::{Divergence, Gain, Solution, policy_iteration};
use crate::decide::graph::{Component, Graph, LANES, Quad, Quads, Schedule};
use crate::decide::settings::Backup;
use crate::math::{exp_each_negative, ln_each};

/// Under the optimal backup, actions this close to the best share its probability.
pub const TIE: f64 = 1e-9;
/// A backup makes several passes over its nodes, and this many stay in the processor's nearest cache.
const TILE: usize = 256;

impl Solution {
    /// Solves for `weights`, one for each feature of the graph. Cycles start from the values that were found last.
    pub fn solve(&mut self, graph: &Graph, weights: &[f64]) -> Result<(), Divergence> {
        self.rewards.weigh(graph, weights);
        if self.policy.is_empty() {
            self.policy = Quads::zeros(self.layers.last().map_or(0, |layer| layer.policy.end));
        }
        match &graph.schedule {
            Schedule::Layers(_) => self.backward_induction(graph),
            Schedule::Components(components) => self.fixed_point(graph, components)?,
        }
        // Overflow in a later layer reaches the first as an infinity or a NaN.
        let first = self.layers.first().map_or(0..0, |layer| layer.values.clone());
        if self.values[first].iter().chain([&self.rewards.start]).all(|value| value.is_finite()) {
            return Ok(());
        }
        self.forget();
        Err(Divergence::default())
    }

    /// Backs up each layer from the one after it. Past the horizon, and at the end of a run, V is 0.
    fn backward_induction(&mut self, graph: &Graph) {
        let mut bellman = Bellman::new(graph, &self.rewards);
        let mut next_values = vec![0.0; graph.nodes() + 1];
        for layer in self.layers.iter().rev() {
            let values = &mut self.values[layer.values.clone()];
            let mut policy = &mut self.policy[layer.policy.clone()];
            for (tile_values, start) in values.chunks_mut(TILE).zip(layer.nodes.clone().step_by(TILE)) {
                let nodes = start..start + tile_values.len();
                let tile_policy = policy.split_off_mut(..graph.quads_of(&nodes).len()).unwrap_or_default();
                bellman.back_up(&nodes, &next_values, TIE, tile_values, tile_policy);
            }
            next_values[layer.nodes.clone()].copy_from_slice(values);
        }
    }

    /// Solves each strongly connected component after all those that it leads to.
    fn fixed_point(&mut self, graph: &Graph, components: &[Component]) -> Result<(), Divergence> {
        let mut bellman = Bellman::new(graph, &self.rewards);
        let mut chain = Chain::new(self.in_vain);
        let mut scratch = Vec::new();
        let mut values = [&self.values[..], &[0.0]].concat();
        for component in components.iter().rev() {
            let nodes = &component.nodes;
            let policy = &mut self.policy[graph.quads_of(nodes)];
            if !component.cyclic {
                // It is one node, and one backup is exact.
                let mut value = [0.0];
                bellman.back_up(nodes, &values, TIE, &mut value, policy);
                values[nodes.start] = value[0];
            } else if let Err(unbounded) =
                policy_iteration::solve(&mut bellman, &mut chain, component, &mut values, policy, &mut scratch)
            {
                let gain = |value| Some(Gain { value, features: self.average_features(graph, component, &values)? });
                return Err(Divergence { cycles: unbounded.gain.and_then(gain) });
            }
        }
        self.values.copy_from_slice(&values[..graph.nodes()]);
        self.in_vain = chain.in_vain;
        Ok(())
    }
}

/// The Bellman operator, with its scratch space.
pub struct Bellman<'a> {
    pub graph: &'a Graph,
    pub rewards: &'a Rewards,
    /// Under the latent CRF, the share of each outcome of the nodes that were backed up last.
    pub shares: Vec<f64>,
    totals: Vec<f64>,
}

impl<'a> Bellman<'a> {
    pub fn new(graph: &'a Graph, rewards: &'a Rewards) -> Bellman<'a> {
        Bellman { graph, rewards, shares: Vec::new(), totals: Vec::new() }
    }

    /// One backup: sets the `values` V and the `policy` π of `nodes`, from the value of every node at the next decision.
    pub fn back_up(
        &mut self,
        nodes: &Range<usize>,
        next_values: &[f64],
        tie: f64,
        values: &mut [f64],
        policy: &mut [Quad],
    ) {
        let bounds = &self.graph.first_quads[nodes.start..=nodes.end];
        self.totals.resize(nodes.len(), 0.0);

        // Q is worked out in the policy's place. Taking max Q from it keeps the exponentials from overflowing.
        let advantages = policy;
        self.action_values(nodes, next_values, advantages);
        subtract_best(bounds, advantages, values);

        if self.rewards.backup == Backup::Optimal {
            // V = max Q, and π is uniform over the best actions.
            for advantage in advantages.as_flattened_mut() {
                *advantage = f64::from(*advantage >= -tie);
            }
            normalise(bounds, advantages, &mut self.totals);
        } else {
            // π = exp(Q - max Q) / total, and V = max Q + log total.
            exp_each_negative(advantages.as_flattened_mut());
            normalise(bounds, advantages, &mut self.totals);
            ln_each(&mut self.totals);
            for (value, log_total) in values.iter_mut().zip(&self.totals) {
                *value += log_total;
            }
        }
        self.end_runs(nodes, values, advantages);
    }

    /// Gives no value and no action to those of `nodes` at which the run has ended.
    pub fn end_runs(&self, nodes: &Range<usize>, values: &mut [f64], policy: &mut [Quad]) {
        let first_quad = self.graph.quads_of(nodes).start;
        for node in self.rewards.ended(nodes) {
            let quads = self.graph.quads_of(&(node..node + 1));
            values[node - nodes.start] = 0.0;
            policy[quads.start - first_quad..quads.end - first_quad].fill([0.0; LANES]);
        }
    }

    /// Sets `action_values` to Q for each action of `nodes`. The latent CRF takes a soft maximum over outcomes too.
    pub fn action_values(&mut self, nodes: &Range<usize>, next_values: &[f64], action_values: &mut [Quad]) {
        let quads = self.graph.quads_of(nodes);
        match self.rewards.tilted(self.graph) {
            None => expected_returns(self.graph, self.rewards, quads, next_values, action_values),
            Some(outcomes) => {
                let pairs = quads.start * LANES..quads.end * LANES;
                let next_value = |node| next_values[node as usize];
                self.rewards.tilt(outcomes, pairs, next_value, action_values.as_flattened_mut(), &mut self.shares);
            }
        }
    }
}
