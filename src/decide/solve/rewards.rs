//! The rewards that some weights give a graph, and the Q that follows from them.

use std::ops::Range;
use std::sync::Arc;

use crate::decide::graph::{Count, Goal, Graph, LANES, Outcome, Quad};
use crate::decide::rows::Rows;
use crate::decide::settings::{Backup, Planning};
use crate::math::{exp_each_negative, ln};

/// What the weights make of a graph's features.
#[derive(Clone)]
pub struct Rewards {
    pub discount: f64,
    pub backup: Backup,
    /// For each pair. Padding has minus infinity, so it is never chosen.
    pub pairs: Arc<[Quad]>,
    /// For each tally of features, under the latent CRF.
    tallies: Vec<f64>,
    /// For what precedes the first decision.
    pub start: f64,
    goal: Option<Arc<Goal>>,
}

impl Rewards {
    pub fn new(graph: &Graph, planning: Planning, goal: Option<Arc<Goal>>) -> Rewards {
        let pairs = std::iter::repeat_n([f64::NEG_INFINITY; LANES], graph.links.rows.count()).collect();
        Rewards { discount: planning.discount, backup: planning.backup, pairs, tallies: Vec::new(), start: 0.0, goal }
    }

    /// The same rewards, for runs that end at `goal`.
    pub fn toward(&self, goal: Option<Arc<Goal>>) -> Rewards {
        Rewards { goal, ..self.clone() }
    }

    /// Those of `nodes` at which the goal has ended the run, so that nothing more is earned.
    pub fn ended(&self, nodes: &Range<usize>) -> impl Iterator<Item = usize> {
        let ended = self.goal.as_ref().map_or(&[][..], |goal| &goal.ended[nodes.clone()]);
        nodes.clone().zip(ended).filter_map(|(node, &has_ended)| has_ended.then_some(node))
    }

    pub fn weigh(&mut self, graph: &Graph, weights: &[f64]) {
        let worth = |counts: &[Count]| counts.iter().map(|count| weights[count.feature as usize] * count.amount).sum();
        self.start = worth(&graph.counts[graph.start()]);
        if self.backup == Backup::LatentCrf {
            self.tallies = graph.tallies.each(0..graph.tallies.count()).map(worth).collect();
            return;
        }
        let rewards = Arc::make_mut(&mut self.pairs).as_flattened_mut();
        for pairs in (0..graph.nodes()).map(|node| graph.pairs_of(node)) {
            for (reward, counts) in rewards[pairs.clone()].iter_mut().zip(graph.counts.each(pairs)) {
                *reward = worth(counts);
            }
        }
    }

    /// The expected utility of the step along `pair`, except under the latent CRF.
    pub fn of(&self, pair: usize) -> f64 {
        self.pairs.as_flattened()[pair]
    }

    /// What a uniform choice among so many `options` adds to a value.
    pub fn entropy_of_random(&self, options: usize) -> f64 {
        if self.backup == Backup::Optimal { 0.0 } else { ln(options as f64) }
    }

    /// The outcomes of `graph`, if the backup weighs them by their worth and not by their probability.
    pub fn tilted<'a>(&self, graph: &'a Graph) -> Option<&'a Rows<Outcome>> {
        graph.outcomes.as_ref().filter(|_| self.backup == Backup::LatentCrf)
    }

    /// Q for one pair, where `later` gives the value of a node at the next decision.
    #[inline]
    pub fn pair_value(&self, graph: &Graph, pair: usize, later: impl Fn(u32) -> f64) -> f64 {
        let Some(outcomes) = self.tilted(graph) else {
            let ahead: f64 = graph.edges[pair].iter().map(|edge| edge.probability * later(edge.node)).sum();
            return self.of(pair) + self.discount * ahead;
        };
        let mut value = [0.0];
        self.tilt(outcomes, pair..pair + 1, later, &mut value, &mut Vec::new());
        value[0]
    }

    /// Under the latent CRF, sets `values` to Q for each of `pairs`, and `shares` to each outcome's share of its exp Q.
    pub fn tilt(
        &self,
        outcomes: &Rows<Outcome>,
        pairs: Range<usize>,
        later: impl Fn(u32) -> f64,
        values: &mut [f64],
        shares: &mut Vec<f64>,
    ) {
        shares.clear();
        for (outcomes, value) in outcomes.each(pairs.clone()).zip(&mut *values) {
            let start = shares.len();
            shares.extend(outcomes.iter().map(|outcome| {
                outcome.log_probability + self.tallies[outcome.tally as usize] + self.discount * later(outcome.node)
            }));
            *value = shares[start..].iter().copied().fold(f64::NEG_INFINITY, larger);
            shares[start..].iter_mut().for_each(|share| *share -= *value);
        }
        exp_each_negative(shares);
        let mut rest = &mut shares[..];
        for (outcomes, value) in outcomes.each(pairs).zip(values) {
            let shares;
            (shares, rest) = rest.split_at_mut(outcomes.len());
            let total: f64 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share *= total.recip());
            *value += ln(total);
        }
    }
}

/// The maximum, as one instruction.
#[inline(always)]
pub fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
