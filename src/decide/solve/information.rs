//! Fisher's information in some decisions: the sum of the covariances of ∇Q under the policy.
//!
//! The slopes ∇Q = f + g Σ P ∇V and ∇V = Σ π ∇Q are backed up for all the features at once, as one vector.
//! Single precision is enough, since the result only guides a search.

use std::array::from_fn;
use std::ops::Range;

use multiversion::multiversion;
use nalgebra::DMatrix;

use super::backup::total;
use super::{Solution, Source};
use crate::decide::graph::{Graph, LANES, Quad, Schedule};

/// The most numbers in the table of every arc's features.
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
            average(&slopes, &layer.nodes, &self.chances[layer.chances.clone()], &mut now[layer.nodes.clone()]);
            while let Some(node) = nodes.next_if(|node| node.layer == number) {
                let (arcs, mean) = (graph.arcs_of(node.at), &now[node.at]);
                for (arc, chance) in arcs.clone().zip(self.chances(number, arcs)) {
                    let slope = slopes.of_arc(arc);
                    let excess: [f32; WIDTH] = from_fn(|feature| slope[feature] - mean[feature]);
                    for (sum, factor) in sums.iter_mut().zip(excess).take(graph.features.len()) {
                        let factor = node.runs * chance * f64::from(factor);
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
    /// For each arc.
    features: Vec<[f32; WIDTH]>,
    /// ∇V of each node, at the next decision.
    later: Vec<[f32; WIDTH]>,
}

impl<'a, const WIDTH: usize> Slopes<'a, WIDTH> {
    fn of(graph: &'a Graph, discount: f64) -> Option<Self> {
        let arcs = Some(graph.start()).filter(|arcs| arcs * WIDTH <= LARGEST_TABLE)?;
        let mut features = vec![[0.0; WIDTH]; arcs];
        for (row, counts) in features.iter_mut().zip(graph.counts.each(0..arcs)) {
            counts.iter().for_each(|count| row[count.feature as usize] = count.amount as f32);
        }
        Some(Slopes { graph, discount, features, later: vec![[0.0; WIDTH]; graph.nodes() + 1] })
    }

    fn of_arc(&self, arc: usize) -> [f32; WIDTH] {
        let mut slope = self.features[arc];
        for edge in &self.graph.edges[arc] {
            add(&mut slope, self.discount * edge.probability, &self.later[edge.node as usize]);
        }
        slope
    }
}

#[inline(always)]
fn add<const WIDTH: usize>(sum: &mut [f32; WIDTH], factor: f64, vector: &[f32; WIDTH]) {
    *sum = from_fn(|at| sum[at] + factor as f32 * vector[at]);
}

/// Sets `values` to ∇V of `nodes`, whose arcs have `chances`.
#[multiversion(targets("x86_64+avx2"))]
fn average<const WIDTH: usize>(
    slopes: &Slopes<WIDTH>,
    nodes: &Range<usize>,
    chances: &[Quad],
    values: &mut [[f32; WIDTH]],
) {
    let (graph, quads) = (slopes.graph, slopes.graph.quads_of(nodes));
    let features = &slopes.features.as_chunks::<LANES>().0[quads.clone()];
    let mut quads = graph.links.rows.each(quads).zip(features).zip(chances);
    for (ends, value) in graph.first_quads[nodes.start..=nodes.end].windows(2).zip(values) {
        let (mut now, mut ahead) = ([0.0; WIDTH], [0.0; WIDTH]);
        for _ in ends[0]..ends[1] {
            let Some(((links, features), chances)) = quads.next() else { break };
            features.iter().zip(chances).for_each(|(features, &chance)| add(&mut now, chance, features));
            for link in links {
                let chance = total(&from_fn(|lane| chances[lane] * link.probabilities[lane]));
                add(&mut ahead, chance, &slopes.later[link.node as usize]);
            }
        }
        add(&mut now, slopes.discount, &ahead);
        *value = now;
    }
}
