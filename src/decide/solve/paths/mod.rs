//! Soft values where every move is sure, as on a road network (Ziebart, Maas, Bagnell and Dey 2008).
//!
//! There exp V(b) is the sum of exp(utility) over the paths from b to the end. With M(b, b') the sum of exp(utility) over
//! the moves from b to b', the sums over all paths are G = (I - M)⁻¹. A path to the goal d is one that stops on first
//! reaching it, followed by any number of loops, so
//!
//! ```text
//! V(b) = log G(b, d) - log G(d, d)
//! ```
//!
//! and one factorisation of I - M serves every goal.

mod factors;
mod pattern;
mod trips;

use std::sync::{Arc, OnceLock};

use factors::{Factors, Number};
use pattern::Pattern;
pub use trips::{BLOCK, Trips};

use super::chain::Side;
use super::{Divergence, Gain};
use crate::decide::graph::{Goal, Graph, Schedule};
use crate::decide::rows::Rows;
use crate::decide::settings::{Backup, Planning};
use crate::math::Scaled;

/// With fewer nodes in cycles, policy iteration is quick enough, and it keeps more digits of a loss near zero.
const FEWEST_NODES: usize = 500;

/// A graph of sure moves, laid out for elimination. The end of a run is a node of it too.
pub struct Network {
    pattern: Pattern,
    /// Where each move starts and ends, as places in the order of elimination.
    moves: Vec<[u32; 2]>,
    /// For each feature, the moves that count it and their amounts.
    counts: Rows<(u32, f64)>,
    can_end: bool,
    /// The components that no run can leave.
    traps: Vec<std::ops::Range<usize>>,
}

impl Network {
    /// Whether the values are sums over paths, where the moves are sure.
    pub fn suits(planning: Planning) -> bool {
        planning.horizon.is_none() && planning.discount == 1.0 && planning.backup == Backup::Causal
    }

    /// None unless every move is sure, and elimination pays.
    pub fn of(graph: &Graph) -> Option<Network> {
        let Schedule::Components(components) = &graph.schedule else { return None };
        let cyclic = components.iter().filter(|component| component.cyclic);
        if cyclic.map(|component| component.nodes.len()).sum::<usize>() < FEWEST_NODES {
            return None;
        }
        let mut moves = Vec::new();
        let mut by_feature = vec![Vec::new(); graph.features.len()];
        for node in 0..graph.nodes() {
            for pair in graph.pairs_of(node) {
                let [edge] = graph.edges[pair] else { return None };
                for count in &graph.counts[pair] {
                    by_feature[count.feature as usize].push((moves.len() as u32, count.amount));
                }
                moves.push([node as u32, edge.node]);
            }
        }
        let pattern = Pattern::of(graph.nodes() + 1, &mut moves)?;
        let mut counts = Rows::default();
        for row in by_feature {
            counts.push(row);
        }
        let closed = components.iter().filter(|component| component.closed);
        let traps = closed.map(|component| component.nodes.clone()).collect();
        Some(Network { pattern, moves, counts, can_end: graph.can_end(), traps })
    }

    /// The one node at which every run ends, if there is such a node.
    pub fn terminal(&self, goal: Option<&Goal>) -> Option<usize> {
        let Some(goal) = goal else { return self.traps.is_empty().then_some(self.pattern.size() - 1) };
        let is_trapped = self.traps.iter().any(|nodes| !goal.ended[nodes.clone()].contains(&true));
        match goal.nodes[..] {
            [node] if !self.can_end && !is_trapped => Some(node as usize),
            _ => None,
        }
    }

    pub fn weigh(self: &Arc<Network>, weights: &[f64]) -> PathSums {
        let mut utilities = vec![0.0; self.moves.len()];
        for (counts, weight) in self.counts.each(0..weights.len()).zip(weights) {
            counts.iter().for_each(|&(at, amount)| utilities[at as usize] += weight * amount);
        }
        let doubles = Some(Factors::of(&self.pattern, &utilities)).filter(Factors::is_moderate);
        PathSums { network: self.clone(), weights: weights.to_vec(), utilities, doubles, scaled: OnceLock::new() }
    }

    /// The features of so many runs along each move.
    fn features(&self, flows: &[f64]) -> Vec<f64> {
        let total = |counts: &[(u32, f64)]| counts.iter().map(|&(at, amount)| flows[at as usize] * amount).sum();
        self.counts.each(0..self.counts.count()).map(total).collect()
    }
}

/// The sums over the paths of a network, for some weights.
pub struct PathSums {
    network: Arc<Network>,
    pub weights: Vec<f64>,
    /// Of each move.
    utilities: Vec<f64>,
    doubles: Option<Factors<f64>>,
    /// For the long trips whose sums underflow as doubles.
    scaled: OnceLock<Factors<Scaled>>,
}

impl PathSums {
    fn scaled(&self) -> &Factors<Scaled> {
        self.scaled.get_or_init(|| Factors::of(&self.network.pattern, &self.utilities))
    }

    /// Whether all the sums are finite. A fault if the values diverge for one of `goals`: an endless sum that no run
    /// comes to does not show that.
    pub fn are_finite(&self, goals: &[Option<&Goal>]) -> Result<bool, Divergence> {
        if !self.utilities.iter().all(|utility| utility.is_finite()) {
            return Err(Divergence::default());
        }
        match &self.doubles {
            Some(doubles) => self.check(doubles, goals),
            None => self.check(self.scaled(), goals),
        }
    }

    fn check<T: Number>(&self, factors: &Factors<T>, goals: &[Option<&Goal>]) -> Result<bool, Divergence> {
        let Some((place, sum)) = factors.endless_loops else { return Ok(true) };
        let Network { pattern, moves, .. } = &*self.network;
        let [ahead, behind] = [Side::Values, Side::Visits].map(|side| {
            let mut sums = vec![[T::ZERO]; pattern.size()];
            sums[place] = [T::of(1.0)];
            factors.substitute_back(pattern, side, &mut sums);
            sums
        });
        let share = |(&[from, to], &weight): (&[u32; 2], &T)| {
            (behind[from as usize][0] * weight * ahead[to as usize][0] / sum).plain()
        };
        let flows: Vec<f64> = moves.iter().zip(&factors.moves).map(share).collect();
        let is_on_loops =
            |node: usize| !ahead[pattern.place(node)][0].is_zero() && !behind[pattern.place(node)][0].is_zero();
        let on_loops: Vec<usize> = (0..pattern.size() - 1).filter(|&node| is_on_loops(node)).collect();
        if goals.iter().all(|goal| goal.is_some_and(|goal| on_loops.iter().any(|&node| goal.ended[node]))) {
            return Ok(false);
        }
        let steps: f64 = flows.iter().sum();
        let features = self.network.features(&flows).iter().map(|count| count / steps).collect();
        Err(Divergence { cycles: Some(Gain { value: sum.ln().max(0.0) / steps, features }) })
    }

    /// V of each node, for runs that end at `terminal`. The sums must be finite.
    pub fn values(&self, terminal: usize, goal: Option<&Goal>) -> Option<Vec<f64>> {
        let doubles = self.doubles.as_ref().and_then(|doubles| self.values_by(doubles, terminal, goal));
        doubles.or_else(|| self.values_by(self.scaled(), terminal, goal))
    }

    fn values_by<T: Number>(&self, factors: &Factors<T>, terminal: usize, goal: Option<&Goal>) -> Option<Vec<f64>> {
        let pattern = &self.network.pattern;
        let sums = factors.sums_to::<1>(pattern, [terminal].into_iter());
        let [loops] = sums[pattern.place(terminal)];
        let value = |node: usize| {
            if goal.is_some_and(|goal| goal.ended[node]) {
                return Some(0.0);
            }
            let [sum] = sums[pattern.place(node)];
            sum.is_precise().then(|| (sum / loops).ln())
        };
        (0..pattern.size() - 1).map(value).collect()
    }
}
