//! The forward pass: the expected visitation counts, which give expected features and the gradients of both objectives.
//!
//! From sources n on nodes and c on pairs, the visits are u(b) = n(b) + g Σ P(b | pair) q(pair), the flows are
//! q(b, a) = π(a | b) u(b) + c(b, a), and the features are Σ q f.

use std::ops::Range;

use super::chain::Chain;
use super::policy_iteration::induce_chain;
use super::quads::{propagate, total};
use super::value_iteration::Bellman;
use super::{Divergence, Solution};
use crate::decide::elimination::Side;
use crate::decide::graph::{Component, Count, Graph, LANES, Outcome, Place, Quad, Quads, Schedule};
use crate::decide::rows::Rows;
use crate::math::ln;

/// A leak that keeps the linear system of a closed cycle from being singular. A count near its inverse is infinite.
pub const REGULARISER: f64 = 1e-100;

/// Runs that set out from a node or a pair. There may be a negative number of them.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub layer: usize,
    pub at: usize,
    pub runs: f64,
}

/// The transition probabilities of a forward pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dynamics {
    /// The world's own. The pass counts entropy too.
    True,
    /// Those that the backup assumes, so that the features are the derivatives of the values.
    Assumed,
}

/// Discounted totals.
pub struct Expected {
    pub features: Vec<f64>,
    pub entropy: f64,
}

impl Solution {
    /// What the rest of the run counts, with the step in progress.
    pub fn expected(&self, graph: &Graph, place: Place) -> Result<Expected, Divergence> {
        if place.pair != graph.start() {
            let source = Source { layer: place.layer.saturating_sub(1), at: place.pair, runs: 1.0 };
            return self.flow(graph, &[], &[source], Dynamics::True);
        }
        let edges = graph.edges_from(place).filter(|edge| (edge.node as usize) < graph.nodes());
        let nodes: Vec<_> =
            edges.map(|edge| Source { layer: 0, at: edge.node as usize, runs: edge.probability }).collect();
        let mut expected = self.flow(graph, &nodes, &[], Dynamics::True)?;
        add_counts(&graph.counts[place.pair], 1.0, &mut expected.features);
        Ok(expected)
    }

    /// What is counted by runs that set out from `nodes` and `pairs`, each sorted by layer.
    pub fn flow(
        &self,
        graph: &Graph,
        nodes: &[Source],
        pairs: &[Source],
        dynamics: Dynamics,
    ) -> Result<Expected, Divergence> {
        Ok(self.pass(Pass::new(self, graph, dynamics), nodes, pairs, |_, _| {})?.finish())
    }

    /// The visits u of that pass, each where the value of its node lies.
    pub fn visits(&self, graph: &Graph, nodes: &[Source], pairs: &[Source]) -> Result<Vec<f64>, Divergence> {
        let mut all = vec![0.0; self.values.len()];
        let note = |first: usize, visits: &[f64]| all[first..][..visits.len()].copy_from_slice(visits);
        self.pass(Pass::new(self, graph, Dynamics::Assumed), nodes, pairs, note)?;
        Ok(all)
    }

    /// `note` is shown the visits to each range of nodes, with where the first one's value lies.
    fn pass<'a>(
        &self,
        mut pass: Pass<'a>,
        nodes: &[Source],
        pairs: &[Source],
        mut note: impl FnMut(usize, &[f64]),
    ) -> Result<Pass<'a>, Divergence> {
        let graph = pass.graph;
        match &graph.schedule {
            Schedule::Layers(_) => {
                let (mut nodes, mut pairs) = (nodes.iter().peekable(), pairs.iter().peekable());
                for (number, layer) in self.layers.iter().enumerate() {
                    pass.enter(std::iter::from_fn(|| nodes.next_if(|source| source.layer == number)));
                    pass.gather(&layer.nodes);
                    note(layer.values.start, &pass.visits);
                    pass.tilt(&layer.nodes, |node| self.node_value(number + 1, node as usize));
                    let pairs = std::iter::from_fn(|| pairs.next_if(|source| source.layer == number));
                    pass.leave(&layer.nodes, &self.policy[layer.policy.clone()], pairs);
                }
            }
            Schedule::Components(components) => {
                let (everything, later) = (0..graph.nodes(), |node: u32| self.node_value(0, node as usize));
                if !pairs.is_empty() {
                    pass.gather(&everything);
                    pass.tilt(&everything, later);
                    pass.leave(&everything, &self.policy, pairs.iter());
                }
                pass.enter(nodes.iter());
                for component in components {
                    pass.gather(&component.nodes);
                    if pass.visits.iter().any(|&visits| visits != 0.0) {
                        pass.tilt(&component.nodes, later);
                        if component.cyclic {
                            pass.add_returns(component, REGULARISER)?;
                        }
                        note(component.nodes.start, &pass.visits);
                        pass.leave(&component.nodes, &self.policy[graph.quads_of(&component.nodes)], [].iter());
                    }
                }
            }
        }
        Ok(pass)
    }

    /// The features of an average step in the cycles of `component` that the policy stays in longest.
    pub(super) fn average_features(&self, graph: &Graph, component: &Component, values: &[f64]) -> Option<Vec<f64>> {
        let nodes = &component.nodes;
        let mut pass = Pass::new(self, graph, Dynamics::Assumed);
        pass.visits = vec![1.0; nodes.len()];
        pass.tilt(nodes, |node| values[node as usize]);
        pass.add_returns(component, 1e-8).ok()?;
        let steps: f64 = pass.visits.iter().sum();
        pass.leave(nodes, &self.policy[graph.quads_of(nodes)], [].iter());
        Some(pass.finish().features.iter().map(|count| count / steps).collect())
    }
}

struct Pass<'a> {
    solution: &'a Solution,
    graph: &'a Graph,
    dynamics: Dynamics,
    /// The outcomes, if the latent CRF's shares take the place of their probabilities. `bellman` holds the shares.
    tilted: Option<&'a Rows<Outcome>>,
    bellman: Bellman<'a>,
    chain: Chain,
    /// What has reached each node and has yet to leave, in four parts.
    arrivals: Quads,
    /// The visits to the nodes in hand and, under the latent CRF, the flows along their pairs.
    visits: Vec<f64>,
    flows: Vec<Quad>,
    /// The totals so far, for each pair or for each tally.
    passed: Quads,
    tallied: Vec<f64>,
    entropy: f64,
}

impl<'a> Pass<'a> {
    fn new(solution: &'a Solution, graph: &'a Graph, dynamics: Dynamics) -> Pass<'a> {
        let tilted = solution.rewards.tilted(graph).filter(|_| dynamics == Dynamics::Assumed);
        Pass {
            solution,
            graph,
            dynamics,
            tilted,
            bellman: Bellman::new(graph, &solution.rewards),
            chain: Chain::new(solution.in_vain),
            arrivals: Quads::zeros(graph.nodes() + 1),
            visits: Vec::new(),
            flows: Vec::new(),
            passed: Quads::zeros(if tilted.is_some() { 0 } else { graph.links.rows.count() }),
            tallied: vec![0.0; if tilted.is_some() { graph.tallies.count() } else { 0 }],
            entropy: 0.0,
        }
    }

    fn enter<'s>(&mut self, sources: impl Iterator<Item = &'s Source>) {
        sources.for_each(|source| self.arrivals[source.at][0] += source.runs);
    }

    /// Makes the arrivals at `nodes` the visits in hand.
    fn gather(&mut self, nodes: &Range<usize>) {
        self.visits.clear();
        self.visits.extend(self.arrivals[nodes.clone()].iter_mut().map(|parts| total(&std::mem::take(parts))));
    }

    fn tilt(&mut self, nodes: &Range<usize>, later: impl Fn(u32) -> f64) {
        if let Some(outcomes) = self.tilted {
            let quads = self.graph.quads_of(nodes);
            self.flows.resize(quads.len(), [0.0; LANES]);
            let (pairs, unused) = (quads.start * LANES..quads.end * LANES, self.flows.as_flattened_mut());
            self.solution.rewards.tilt(outcomes, pairs, later, unused, &mut self.bellman.shares);
        }
    }

    /// Adds to the visits in hand all the returns that they lead to.
    fn add_returns(&mut self, component: &Component, leak: f64) -> Result<(), Divergence> {
        let nodes = &component.nodes;
        induce_chain(&self.bellman, nodes, &self.solution.policy[self.graph.quads_of(nodes)], leak, &mut self.chain);
        if self.chain.solve(component, Side::Visits, &mut self.visits, 1e-13) {
            Ok(())
        } else {
            Err(Divergence::default())
        }
    }

    /// Sends the visits in hand along the pairs of `nodes`, with those that set out from `pairs`.
    fn leave<'s>(&mut self, nodes: &Range<usize>, policy: &[Quad], pairs: impl Iterator<Item = &'s Source>) {
        let (quads, discount) = (self.graph.quads_of(nodes), self.solution.rewards.discount);
        if quads.len() != nodes.len() {
            let bounds = self.graph.first_quads[nodes.start..=nodes.end].windows(2);
            let repeated = |(ends, &visits): (&[u32], _)| std::iter::repeat_n(visits, (ends[1] - ends[0]) as usize);
            self.visits = bounds.zip(&self.visits).flat_map(repeated).collect();
        }
        let flows =
            || policy.iter().zip(&self.visits).map(|(policy, visits)| policy.map(|probability| probability * visits));
        if self.dynamics == Dynamics::True {
            let taken = flows().flatten().zip(policy.as_flattened()).filter(|(flow, _)| *flow != 0.0);
            self.entropy -= taken.map(|(flow, probability)| flow * ln(*probability)).sum::<f64>();
        }
        let Some(outcomes) = self.tilted else {
            let (passed, arrivals) = (&mut self.passed, &mut self.arrivals);
            for &Source { at, runs, .. } in pairs {
                let (quad, sure) = (at / LANES, std::array::from_fn(|lane| f64::from(lane == at % LANES)));
                propagate(self.graph, discount, quad..quad + 1, &[runs], &[sure], passed, arrivals);
            }
            return propagate(self.graph, discount, quads, &self.visits, policy, passed, arrivals);
        };
        self.flows.clear();
        self.flows.extend(flows());
        let flows = self.flows.as_flattened_mut();
        pairs.for_each(|source| flows[source.at - quads.start * LANES] += source.runs);
        let mut shares = self.bellman.shares.iter();
        for (outcomes, flow) in outcomes.each(quads.start * LANES..quads.end * LANES).zip(&*flows) {
            for (outcome, share) in outcomes.iter().zip(&mut shares) {
                self.tallied[outcome.tally as usize] += flow * share;
                self.arrivals[outcome.node as usize][0] += discount * flow * share;
            }
        }
    }

    fn finish(self) -> Expected {
        let mut features = vec![0.0; self.graph.features.len()];
        let (counts, times) = match self.tilted {
            Some(_) => (&self.graph.tallies, &self.tallied[..]),
            None => (&self.graph.counts, self.passed.as_flattened()),
        };
        counts.each(0..times.len()).zip(times).for_each(|(counts, &times)| add_counts(counts, times, &mut features));
        let unbounded = |count: f64| if count.abs() * REGULARISER > 1e-20 { count * f64::INFINITY } else { count };
        Expected { features: features.into_iter().map(unbounded).collect(), entropy: unbounded(self.entropy) + 0.0 }
    }
}

/// Adds `times` each of `counts` to its entry in `features`.
#[inline]
pub fn add_counts(counts: &[Count], times: f64, features: &mut [f64]) {
    counts.iter().for_each(|count| features[count.feature as usize] += times * count.amount);
}
