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

mod trips;

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

pub use trips::{Totals, Trips};

use super::rewards::Rewards;
use super::{Divergence, Gain, Solution, add_counts};
use crate::decide::elimination::{Factors, Number, Pattern, Side, Vectors};
use crate::decide::graph::{Goal, Graph, Schedule};
use crate::decide::settings::{Backup, Planning};
use crate::math::{Scaled, ln_each};

/// With fewer nodes in cycles, policy iteration is quick enough, and it keeps more digits of a loss near zero.
const FEWEST_NODES: usize = 500;
/// For each move, the most entries and products that an elimination may take. A map takes far fewer, and the states of a
/// puzzle far more.
const MOST_ENTRIES: usize = 40;
const MOST_PRODUCTS: usize = 20_000;

/// A graph of sure moves, laid out for elimination. The end of a run is a node of it too.
pub struct Network {
    pattern: Pattern,
    /// Where the move of each pair starts and ends, as places in the order of elimination. Padding stays at the end.
    moves: Vec<[u32; 2]>,
    can_end: bool,
    /// The components that no run can leave.
    traps: Vec<std::ops::Range<usize>>,
    /// The sums that were made last, for as long as they are in use. A fit's policy and another goal's can share them.
    latest: Mutex<Weak<PathSums>>,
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
        let mut moves = vec![[graph.nodes() as u32; 2]; graph.start()];
        for node in 0..graph.nodes() {
            for pair in graph.pairs_of(node) {
                let [edge] = graph.edges[pair] else { return None };
                moves[pair] = [node as u32, edge.node];
            }
        }
        let count = graph.options.items().len();
        let pattern = Pattern::of(graph.nodes() + 1, &moves, MOST_ENTRIES * count)
            .filter(|pattern| pattern.products <= MOST_PRODUCTS * count)?;
        moves.as_flattened_mut().iter_mut().for_each(|node| *node = pattern.place(*node as usize) as u32);
        let closed = components.iter().filter(|component| component.closed);
        let traps = closed.map(|component| component.nodes.clone()).collect();
        Some(Network { pattern, moves, can_end: graph.can_end(), traps, latest: Mutex::default() })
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

    /// `graph` is the network's own, here and for the sums.
    pub fn weigh(self: &Arc<Network>, graph: &Graph, weights: &[f64]) -> Arc<PathSums> {
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = latest().upgrade().filter(|sums| sums.weights == weights) {
            return known;
        }
        let mut rewards = Rewards::new(graph, Planning::default(), None);
        rewards.weigh(graph, weights);
        let doubles = Some(Weighed::of(&self.pattern, &rewards)).filter(|doubles| doubles.factors.is_moderate());
        let (network, weights) = (self.clone(), weights.to_vec());
        let sums = Arc::new(PathSums { network, weights, rewards, doubles, scaled: OnceLock::new() });
        *latest() = Arc::downgrade(&sums);
        sums
    }
}

/// The features of so many runs along each move.
fn features_of(graph: &Graph, flows: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut features = vec![0.0; graph.features.len()];
    graph.counts.each(0..graph.start()).zip(flows).for_each(|(counts, flow)| add_counts(counts, flow, &mut features));
    features
}

/// A network for some weights, in one kind of number.
struct Weighed<T: Number> {
    /// exp(utility) of each move.
    moves: Vec<T>,
    factors: Factors<T>,
}

impl<T: Number> Weighed<T> {
    fn of(pattern: &Pattern, rewards: &Rewards) -> Weighed<T> {
        let moves = T::of_logs(rewards.pairs.as_flattened());
        Weighed { factors: Factors::of(pattern, moves.iter().copied(), None), moves }
    }

    /// For each place, the sums over its paths to each of the nodes `terminals`.
    fn sums_to<const N: usize>(&self, pattern: &Pattern, terminals: impl Iterator<Item = usize>) -> Vectors<T, N> {
        let mut sums = Vectors::zeros(pattern.size());
        for (lane, terminal) in terminals.enumerate() {
            sums[pattern.place(terminal)][lane] = T::of(1.0);
        }
        self.factors.solve(pattern, Side::Values, &mut sums);
        sums
    }
}

/// The sums over the paths of a network, for some weights.
pub struct PathSums {
    network: Arc<Network>,
    weights: Vec<f64>,
    rewards: Rewards,
    doubles: Option<Weighed<f64>>,
    /// For the long trips whose sums underflow as doubles.
    scaled: OnceLock<Weighed<Scaled>>,
}

impl PathSums {
    fn scaled(&self) -> &Weighed<Scaled> {
        self.scaled.get_or_init(|| Weighed::of(&self.network.pattern, &self.rewards))
    }

    /// Whether all the sums are finite. A fault if the values diverge for one of `goals`: an endless sum that no run
    /// comes to does not show that.
    pub fn are_finite(&self, graph: &Graph, goals: &[Option<&Goal>]) -> Result<bool, Divergence> {
        let utilities = self.rewards.pairs.as_flattened();
        if !utilities.iter().all(|&utility| utility < f64::INFINITY) || !self.rewards.start.is_finite() {
            return Err(Divergence::default());
        }
        match &self.doubles {
            Some(doubles) => self.check(graph, doubles, goals),
            None => self.check(graph, self.scaled(), goals),
        }
    }

    fn check<T: Number>(
        &self,
        graph: &Graph,
        weighed: &Weighed<T>,
        goals: &[Option<&Goal>],
    ) -> Result<bool, Divergence> {
        let factors = &weighed.factors;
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
        let flows: Vec<f64> = moves.iter().zip(&weighed.moves).map(share).collect();
        let is_on_loops =
            |node: usize| !ahead[pattern.place(node)][0].is_zero() && !behind[pattern.place(node)][0].is_zero();
        let on_loops: Vec<usize> = (0..pattern.size() - 1).filter(|&node| is_on_loops(node)).collect();
        if goals.iter().all(|goal| goal.is_some_and(|goal| on_loops.iter().any(|&node| goal.ended[node]))) {
            return Ok(false);
        }
        let steps: f64 = flows.iter().sum();
        let features = features_of(graph, flows.into_iter()).iter().map(|count| count / steps).collect();
        Err(Divergence { cycles: Some(Gain { value: sum.ln().max(0.0) / steps, features }) })
    }

    /// The solution for runs that end at `terminal`, which is that of `goal`. The sums must be finite.
    pub fn solution(&self, graph: &Graph, terminal: usize, goal: Option<&Arc<Goal>>) -> Option<Solution> {
        let ended = goal.map_or(&[][..], |goal| &goal.ended);
        let doubles = self.doubles.as_ref().and_then(|doubles| {
            let mut values = self.ratios(doubles, terminal, ended)?;
            ln_each(&mut values);
            Some(values)
        });
        let scaled = || Some(self.ratios(self.scaled(), terminal, ended)?.into_iter().map(Scaled::ln).collect());
        Some(Solution::with_values(graph, self.rewards.toward(goal.cloned()), doubles.or_else(scaled)?))
    }

    /// exp V of each node.
    fn ratios<T: Number>(&self, weighed: &Weighed<T>, terminal: usize, ended: &[bool]) -> Option<Vec<T>> {
        let pattern = &self.network.pattern;
        let sums = &*weighed.sums_to::<1>(pattern, [terminal].into_iter());
        let [loops] = sums[pattern.place(terminal)];
        let ratio = |node: usize| {
            if ended.get(node) == Some(&true) {
                return Some(T::of(1.0));
            }
            let [sum] = sums[pattern.place(node)];
            sum.is_precise().then(|| sum / loops)
        };
        (0..pattern.size() - 1).map(ratio).collect()
    }
}
