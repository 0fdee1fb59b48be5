//! One backup of a range of nodes, and its mirror image, one step of the forward pass.

use std::array::from_fn;
use std::ops::Range;

use multiversion::multiversion;

use crate::decide::graph::{Count, Graph, LANES, Link, Outcome, Quad, with_links};
use crate::decide::rows::Rows;
use crate::decide::settings::{Backup, Planning};
use crate::math::{exp_each_negative, ln, ln_each};

/// Under the optimal backup, actions this close to the best share its probability.
pub const TIE: f64 = 1e-9;

/// What the weights make of a graph's features.
#[derive(Clone)]
pub struct Rewards {
    pub discount: f64,
    pub backup: Backup,
    /// For each arc. Padding has minus infinity, so it is never chosen.
    arcs: Vec<Quad>,
    /// For each tally of features, under the latent CRF.
    tallies: Vec<f64>,
    /// For what precedes the first decision.
    pub start: f64,
}

impl Rewards {
    pub fn new(graph: &Graph, planning: Planning) -> Rewards {
        let arcs = vec![[f64::NEG_INFINITY; LANES]; graph.links.rows.count()];
        Rewards { discount: planning.discount, backup: planning.backup, arcs, tallies: Vec::new(), start: 0.0 }
    }

    pub fn weigh(&mut self, graph: &Graph, weights: &[f64]) {
        let worth = |counts: &[Count]| counts.iter().map(|count| weights[count.feature as usize] * count.amount).sum();
        self.start = worth(&graph.counts[graph.start()]);
        if self.backup == Backup::LatentCrf {
            self.tallies = graph.tallies.each(0..graph.tallies.count()).map(worth).collect();
            return;
        }
        for arc in (0..graph.nodes()).flat_map(|node| graph.arcs_of(node)) {
            self.arcs.as_flattened_mut()[arc] = worth(&graph.counts[arc]);
        }
    }

    /// The expected utility of the step along `arc`, except under the latent CRF.
    pub fn of(&self, arc: usize) -> f64 {
        self.arcs.as_flattened()[arc]
    }

    /// What a uniform choice among so many `options` adds to a value.
    pub fn entropy_of_random(&self, options: usize) -> f64 {
        if self.backup == Backup::Optimal { 0.0 } else { ln(options as f64) }
    }

    /// The outcomes of `graph`, if the backup weighs them by their worth and not by their probability.
    pub fn tilted<'a>(&self, graph: &'a Graph) -> Option<&'a Rows<Outcome>> {
        graph.outcomes.as_ref().filter(|_| self.backup == Backup::LatentCrf)
    }

    /// Q for one arc, where `later` gives the value of a node at the next decision.
    pub fn arc_value(&self, graph: &Graph, arc: usize, later: impl Fn(u32) -> f64) -> f64 {
        let Some(outcomes) = self.tilted(graph) else {
            let ahead: f64 = graph.edges[arc].iter().map(|edge| edge.probability * later(edge.node)).sum();
            return self.of(arc) + self.discount * ahead;
        };
        let mut value = [0.0];
        self.tilt(outcomes, arc..arc + 1, later, &mut value, &mut Vec::new());
        value[0]
    }

    /// Under the latent CRF, sets `values` to Q for each of `arcs`, and `shares` to each outcome's share of its exp Q.
    pub fn tilt(
        &self,
        outcomes: &Rows<Outcome>,
        arcs: Range<usize>,
        later: impl Fn(u32) -> f64,
        values: &mut [f64],
        shares: &mut Vec<f64>,
    ) {
        shares.clear();
        for (outcomes, value) in outcomes.each(arcs.clone()).zip(&mut *values) {
            let start = shares.len();
            shares.extend(outcomes.iter().map(|outcome| {
                outcome.log_probability + self.tallies[outcome.tally as usize] + self.discount * later(outcome.node)
            }));
            *value = shares[start..].iter().copied().fold(f64::NEG_INFINITY, larger);
            shares[start..].iter_mut().for_each(|share| *share -= *value);
        }
        exp_each_negative(shares);
        let mut rest = &mut shares[..];
        for (outcomes, value) in outcomes.each(arcs).zip(values) {
            let shares;
            (shares, rest) = rest.split_at_mut(outcomes.len());
            let total: f64 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share *= total.recip());
            *value += ln(total);
        }
    }
}

/// Backs up nodes, and keeps the scratch space for it.
pub struct Sweeper<'a> {
    pub graph: &'a Graph,
    pub rewards: &'a Rewards,
    /// Under the latent CRF, the share of each outcome of the nodes swept last.
    pub shares: Vec<f64>,
    totals: Vec<f64>,
}

impl<'a> Sweeper<'a> {
    pub fn new(graph: &'a Graph, rewards: &'a Rewards) -> Sweeper<'a> {
        Sweeper { graph, rewards, shares: Vec::new(), totals: Vec::new() }
    }

    /// Sets `values` to Q for each arc of `nodes`, from the `later` value of every node.
    pub fn action_values(&mut self, nodes: &Range<usize>, later: &[f64], values: &mut [Quad]) {
        let quads = self.graph.quads_of(nodes);
        match self.rewards.tilted(self.graph) {
            Some(outcomes) => {
                let (arcs, later) = (quads.start * LANES..quads.end * LANES, |node| later[node as usize]);
                self.rewards.tilt(outcomes, arcs, later, values.as_flattened_mut(), &mut self.shares);
            }
            None => average(self.graph, self.rewards, quads, later, values),
        }
    }

    /// Sets the `values` of `nodes` and the `chances` of their arcs, from the `later` value of every node.
    pub fn sweep(&mut self, nodes: &Range<usize>, later: &[f64], tie: f64, values: &mut [f64], chances: &mut [Quad]) {
        self.action_values(nodes, later, chances);
        let bounds = &self.graph.first_quads[nodes.start..=nodes.end];
        self.totals.resize(nodes.len(), 0.0);
        subtract_best(bounds, chances, values);
        if self.rewards.backup == Backup::Optimal {
            chances.as_flattened_mut().iter_mut().for_each(|chance| *chance = f64::from(*chance >= -tie));
            normalise(bounds, chances, &mut self.totals);
        } else {
            exp_each_negative(chances.as_flattened_mut());
            normalise(bounds, chances, &mut self.totals);
            ln_each(&mut self.totals);
            values.iter_mut().zip(&self.totals).for_each(|(value, log_total)| *value += log_total);
        }
    }
}

/// The maximum, as one instruction.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline(always)]
fn best(quad: &Quad) -> f64 {
    larger(larger(quad[0], quad[2]), larger(quad[1], quad[3]))
}

#[inline(always)]
pub fn total(quad: &Quad) -> f64 {
    (quad[0] + quad[2]) + (quad[1] + quad[3])
}

/// Calls `visit` with the quads of each node, of which `bounds` has the first, and with the node's entry in `numbers`.
#[inline(always)]
fn each_node(bounds: &[u32], quads: &mut [Quad], numbers: &mut [f64], mut visit: impl FnMut(&mut [Quad], &mut f64)) {
    if quads.len() == numbers.len() {
        // With at most four options everywhere, the inner loops vanish.
        quads.iter_mut().zip(numbers).for_each(|(quad, number)| visit(std::slice::from_mut(quad), number));
    } else {
        for (ends, number) in bounds.windows(2).zip(numbers) {
            visit(&mut quads[(ends[0] - bounds[0]) as usize..(ends[1] - bounds[0]) as usize], number);
        }
    }
}

#[inline(always)]
fn add_links(links: &[Link], later: &[f64], sums: &mut Quad) {
    for link in links {
        let later = later[link.node as usize];
        *sums = from_fn(|lane| sums[lane] + link.probabilities[lane] * later);
    }
}

/// Q as the reward plus the discounted average of what follows.
#[multiversion(targets("x86_64+avx2"))]
fn average(graph: &Graph, rewards: &Rewards, quads: Range<usize>, later: &[f64], values: &mut [Quad]) {
    let discount = rewards.discount;
    let rewards = &rewards.arcs[quads.clone()];
    with_links!(graph.links, quads.clone(), |rows| for ((links, reward), value) in rows.zip(rewards).zip(values) {
        let mut ahead = [0.0; LANES];
        // Whole fours are unrolled, which spares most of the loop's tests.
        let (fours, rest) = links.as_chunks::<4>();
        for four in fours {
            add_links(four, later, &mut ahead);
        }
        add_links(rest, later, &mut ahead);
        *value = from_fn(|lane| reward[lane] + discount * ahead[lane]);
    });
}

#[multiversion(targets("x86_64+avx2"))]
fn subtract_best(bounds: &[u32], quads: &mut [Quad], bests: &mut [f64]) {
    each_node(bounds, quads, bests, |quads, found| {
        let most = quads.iter().map(best).reduce(larger).unwrap_or_default();
        quads.iter_mut().for_each(|quad| *quad = quad.map(|value| value - most));
        *found = most;
    });
}

#[multiversion(targets("x86_64+avx2"))]
fn normalise(bounds: &[u32], quads: &mut [Quad], totals: &mut [f64]) {
    each_node(bounds, quads, totals, |quads, found| {
        let sum = quads.iter().map(total).reduce(|a, b| a + b).unwrap_or_default();
        quads.iter_mut().for_each(|quad| *quad = quad.map(|chance| chance * sum.recip()));
        *found = sum;
    });
}

/// Sends the `visits` to each of `quads` along its arcs, by their `chances`: adds to what has `passed` along each, and
/// the discounted `arrivals` to each node.
#[multiversion(targets("x86_64+avx2"))]
pub fn spread(
    graph: &Graph,
    discount: f64,
    quads: Range<usize>,
    visits: &[f64],
    chances: &[Quad],
    passed: &mut [Quad],
    arrivals: &mut [Quad],
) {
    let flows = chances.iter().zip(visits).map(|(chances, visits)| chances.map(|chance| chance * visits));
    let passed = &mut passed[quads.clone()];
    with_links!(graph.links, quads.clone(), |rows| for ((links, flow), passed) in rows.zip(flows).zip(passed) {
        *passed = from_fn(|lane| passed[lane] + flow[lane]);
        let flow = flow.map(|flow| discount * flow);
        for link in links {
            let (arrival, probabilities) = (&mut arrivals[link.node as usize], link.probabilities);
            *arrival = from_fn(|lane| arrival[lane] + probabilities[lane] * flow[lane]);
        }
    });
}
