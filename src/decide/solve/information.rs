//! Fisher's information in some decisions: the sum of the covariances of ∇Q under the policy.
//!
//! The slopes ∇Q = f + g Σ P ∇V and ∇V = Σ π ∇Q are backed up for all the features at once, as one vector.
//! Single precision is enough, since the result only guides a search.

use std::array::from_fn;
use std::ops::Range;

use multiversion::multiversion;
use nalgebra::DMatrix;

use super::quads::total;
use super::{Solution, Source};
use crate::decide::graph::{Graph, LANES, Quad, Schedule};

/// The most numbers in the table of every pair's features.
const LARGEST_TABLE: usize = 1 << 23;

impl Solution {
    /// The information in the decisions at `nodes`, which are sorted by layer, where one cheap pass gives it.
    pub fn information(&self, graph: &Graph, nodes: &[Source]) -> Option<DMatrix<f64>> {
        if !matches!(graph.schedule, Schedule::Layers(_)) || self.rewards.tilted(graph).is_some() {
            return None;
        }
        match graph.features.len() {
            ..=8 => self.information_among::<8>(graph, nodes),
            9..=32 => self.information_among::<32>(graph, nodes),
            _ => None,
        }
    }

    fn information_among<const WIDTH: usize>(&self, graph: &Graph, nodes: &[Source]) -> Option<DMatrix<f64>> {
        let mut slopes = Slopes::<WIDTH>::of(graph, self.rewards.discount)?;
        let (mut sums, mut nodes) = ([[0.0; WIDTH]; WIDTH], nodes.iter().rev().peekable());
        let mut now = slopes.later.clone();
        for (number, layer) in self.layers.iter().enumerate().rev() {
            average(&slopes, &layer.nodes, &self.policy[layer.policy.clone()], &mut now[layer.nodes.clone()]);
            while let Some(node) = nodes.next_if(|node| node.layer == number) {
                let (pairs, mean) = (graph.pairs_of(node.at), &now[node.at]);
                for (pair, probability) in pairs.clone().zip(self.shares(number, pairs)) {
                    let slope = slopes.of_pair(pair);
                    let excess: [f32; WIDTH] = from_fn(|feature| slope[feature] - mean[feature]);
                    for (sum, factor) in sums.iter_mut().zip(excess).take(graph.features.len()) {
                        let factor = node.runs * probability * f64::from(factor);
                        sum.iter_mut().zip(excess).for_each(|(sum, excess)| *sum += factor * f64::from(excess));
                    }
                }
            }
            std::mem::swap(&mut slopes.later, &mut now);
        }
        Some(DMatrix::from_fn(graph.features.len(), graph.features.len(), |row, column| sums[row][column]))
    }
}

struct Slopes<'a, const WIDTH: usize> {
    graph: &'a Graph,
    discount: f64,
    /// For each pair.
    features: Vec<[f32; WIDTH]>,
    /// ∇V of each node, at the next decision.
    later: Vec<[f32; WIDTH]>,
}

impl<'a, const WIDTH: usize> Slopes<'a, WIDTH> {
    fn of(graph: &'a Graph, discount: f64) -> Option<Self> {
        let pairs = Some(graph.start()).filter(|pairs| pairs * WIDTH <= LARGEST_TABLE)?;
        let mut features = vec![[0.0; WIDTH]; pairs];
        for (row, counts) in features.iter_mut().zip(graph.counts.each(0..pairs)) {
            counts.iter().for_each(|count| row[count.feature as usize] = count.amount as f32);
        }
        Some(Slopes { graph, discount, features, later: vec![[0.0; WIDTH]; graph.nodes() + 1] })
    }

    fn of_pair(&self, pair: usize) -> [f32; WIDTH] {
        let mut slope = self.features[pair];
        for edge in &self.graph.edges[pair] {
            add(&mut slope, self.discount * edge.probability, &self.later[edge.node as usize]);
        }
        slope
    }
}

#[inline(always)]
fn add<const WIDTH: usize>(sum: &mut [f32; WIDTH], factor: f64, vector: &[f32; WIDTH]) {
    *sum = from_fn(|at| sum[at] + factor as f32 * vector[at]);
}

/// Sets `values` to ∇V of `nodes` under `policy`.
#[multiversion(targets("x86_64+avx2"))]
fn average<const WIDTH: usize>(
    slopes: &Slopes<WIDTH>,
    nodes: &Range<usize>,
    policy: &[Quad],
    values: &mut [[f32; WIDTH]],
) {
    let (graph, quads) = (slopes.graph, slopes.graph.quads_of(nodes));
    let features = &slopes.features.as_chunks::<LANES>().0[quads.clone()];
    let distinct = &*graph.links.probabilities;
    let mut quads = graph.links.rows.each(quads).zip(features).zip(policy);
    for (ends, value) in graph.first_quads[nodes.start..=nodes.end].windows(2).zip(values) {
        let (mut now, mut ahead) = ([0.0; WIDTH], [0.0; WIDTH]);
        for _ in ends[0]..ends[1] {
            let Some(((links, features), policy)) = quads.next() else { break };
            features.iter().zip(policy).for_each(|(features, &probability)| add(&mut now, probability, features));
            for link in links {
                let probabilities = distinct[link.probabilities as usize];
                let probability = total(&from_fn(|lane| policy[lane] * probabilities[lane]));
                add(&mut ahead, probability, &slopes.later[link.node as usize]);
            }
        }
        add(&mut now, slopes.discount, &ahead);
        *value = now;
    }
}
