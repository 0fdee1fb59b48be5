//! The second derivatives of values by the weights, by differentiating the backup and the forward pass.
//!
//! The slopes are ∇Q = f + g Σ P ∇V and ∇V = Σ π ∇Q, and ∇²V = Cov ∇Q + g Σ π P ∇²V. So the curvature of a sum of values
//! is Σ u Cov ∇Q, where u are the visits of the pass that gives its gradient. Its column for one weight is what a pass
//! counts from the sources u π (∇Q - ∇V). That takes two linear solves, for sixteen weights at once, and all the solves
//! share one factorisation.

use std::array::from_fn;
use std::ops::Range;

use multiversion::multiversion;
use nalgebra::DMatrix;

use super::Solution;
use super::chain::{Chain, Eliminated};
use super::flow::REGULARISER;
use super::policy_iteration::induce_chain;
use super::value_iteration::Bellman;
use crate::answer::Watcher;
use crate::decide::elimination::{Lanes, Side, Vectors, WIDTH, add_lanes};
use crate::decide::graph::{Component, Graph, Schedule};
use crate::infer::{Shares, Workers};

/// Derivatives by the weights.
pub struct SecondOrder {
    pub curvature: DMatrix<f64>,
    /// A row with the gradient of each term that was asked for.
    pub slopes: DMatrix<f64>,
}

/// Nodes that are backed up together.
struct Stage<'a> {
    layer: usize,
    next_layer: usize,
    nodes: Range<usize>,
    /// Its chain, if a run can stay in it.
    cycles: Option<Eliminated<'a>>,
}

struct Tangents<'a> {
    solution: &'a Solution,
    graph: &'a Graph,
    stages: Vec<Stage<'a>>,
    visits: &'a [f64],
}

impl Solution {
    /// The curvature for `visits`, and the slopes of V at the `firsts` among the nodes of the first layer.
    ///
    /// None under the latent CRF, after a call to stop, or if eliminating a cycle costs more than so many `iterations`.
    pub fn second_order(
        &self,
        graph: &Graph,
        visits: &[f64],
        firsts: &[usize],
        iterations: usize,
        (workers, watcher): (&Workers, &dyn Watcher),
    ) -> Option<SecondOrder> {
        let tangents = Tangents { solution: self, graph, stages: self.stages(graph, iterations)?, visits };
        let size = graph.features.len();
        let mut found =
            SecondOrder { curvature: DMatrix::zeros(size, size), slopes: DMatrix::zeros(firsts.len(), size) };
        let work = |first: usize| {
            let slopes = slopes(&tangents, first);
            let at_firsts: Vec<Lanes> = firsts.iter().map(|&node| slopes[self.slot(0, node)]).collect();
            (first, columns(&tangents, first, &slopes), at_firsts)
        };
        let take = |(first, columns, slopes): (usize, Vectors, Vec<Lanes>)| {
            add_columns(&columns, first, &mut found.curvature);
            add_columns(&slopes, first, &mut found.slopes);
            if watcher.should_stop() { Err(()) } else { Ok(()) }
        };
        workers.stream((0..size).step_by(WIDTH).collect(), Shares::InTurn, work, take).ok()?;
        Some(found)
    }

    /// What [`Solution::second_order`] takes on each thread, beside its result.
    pub fn bytes_for_second_order(&self) -> usize {
        2 * self.values.len() * size_of::<Lanes>()
    }

    /// Where the value of `node` in `layer` lies.
    #[inline(always)]
    fn slot(&self, layer: usize, node: usize) -> usize {
        self.layers[layer].values.start + node - self.layers[layer].nodes.start
    }

    /// In the order of a run.
    fn stages<'a>(&self, graph: &'a Graph, iterations: usize) -> Option<Vec<Stage<'a>>> {
        let components = match &graph.schedule {
            _ if self.rewards.tilted(graph).is_some() => return None,
            Schedule::Layers(layers) => {
                let stage = |(layer, nodes)| Stage { layer, next_layer: layer + 1, nodes, cycles: None };
                return Some(layers.iter().cloned().enumerate().map(stage).collect());
            }
            Schedule::Components(components) => components,
        };
        let (bellman, mut chain) = (Bellman::new(graph, &self.rewards), Chain::new(self.in_vain));
        let stage = |component: &'a Component| {
            let nodes = component.nodes.clone();
            let mut cycles = None;
            if component.cyclic {
                induce_chain(&bellman, &nodes, &self.policy[graph.quads_of(&nodes)], REGULARISER, &mut chain);
                cycles = Some(chain.eliminated(component, iterations)?);
            }
            Some(Stage { layer: 0, next_layer: 0, nodes, cycles })
        };
        components.iter().map(stage).collect()
    }
}

/// Adds each lane of `rows` to a column of `matrix`, from the column `first` on.
pub fn add_columns(rows: &[Lanes], first: usize, matrix: &mut DMatrix<f64>) {
    for (lane, column) in (first..matrix.ncols()).take(WIDTH).enumerate() {
        matrix.column_mut(column).iter_mut().zip(rows).for_each(|(entry, row)| *entry += row[lane]);
    }
}

impl Tangents<'_> {
    fn slots(&self, stage: &Stage) -> Range<usize> {
        let first = self.solution.slot(stage.layer, stage.nodes.start);
        first..first + stage.nodes.len()
    }

    /// The first node that can follow `stage`, and the slots of all that can.
    fn following(&self, stage: &Stage) -> (usize, Range<usize>) {
        let layer = self.solution.layers.get(stage.next_layer);
        layer.map_or((0, 0..0), |layer| (layer.nodes.start, layer.values.clone()))
    }

    /// The pairs that are taken at `node`, with their probabilities.
    #[inline(always)]
    fn choices(&self, stage: &Stage, node: usize) -> impl Iterator<Item = (usize, f64)> {
        let pairs = self.graph.pairs_of(node);
        pairs.clone().zip(self.solution.shares(stage.layer, pairs).iter().copied()).filter(|choice| choice.1 > 0.0)
    }

    /// ∇Q for the weights from `first` on. `later` is ∇V of the nodes from `next` on.
    #[inline(always)]
    fn slope_of(&self, pair: usize, first: usize, next: usize, later: &[Lanes]) -> Lanes {
        let mut slope = [0.0; WIDTH];
        for edge in &self.graph.edges[pair] {
            if let Some(later) = later.get((edge.node as usize).wrapping_sub(next)) {
                add_lanes(self.solution.rewards.discount * edge.probability, later, &mut slope);
            }
        }
        for count in &self.graph.counts[pair] {
            let own = (count.feature as usize).wrapping_sub(first);
            if own < WIDTH {
                slope = from_fn(|lane| slope[lane] + if lane == own { count.amount } else { 0.0 });
            }
        }
        slope
    }
}

/// ∇V for the weights from `first` on, by slot.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn slopes(tangents: &Tangents, first: usize) -> Vectors {
    let mut slopes = Vectors::zeros(tangents.visits.len());
    let mut own: Vec<Lanes> = Vec::new();
    for stage in tangents.stages.iter().rev() {
        let (next, later) = tangents.following(stage);
        let later = &slopes[later];
        own.clear();
        for node in stage.nodes.clone() {
            let mut mean = [0.0; WIDTH];
            for (pair, probability) in tangents.choices(stage, node) {
                add_lanes(probability, &tangents.slope_of(pair, first, next, later), &mut mean);
            }
            own.push(mean);
        }
        if let Some(cycles) = &stage.cycles {
            cycles.solve(Side::Values, &mut own);
        }
        slopes[tangents.slots(stage)].copy_from_slice(&own);
    }
    slopes
}

/// The columns of the curvature for the weights from `first` on.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn columns(tangents: &Tangents, first: usize, slopes: &[Lanes]) -> Vectors {
    let graph = tangents.graph;
    let mut columns = Vectors::zeros(graph.features.len());
    let mut arrivals = Vectors::zeros(slopes.len());
    let mut moved: Vec<Lanes> = Vec::new();
    for stage in &tangents.stages {
        let (slots, (next, later)) = (tangents.slots(stage), tangents.following(stage));
        // In a cycle the sources are sent first, since they add to the stage's own visits.
        let rounds: &[_] = if stage.cycles.is_some() { &[(true, false), (false, true)] } else { &[(true, true)] };
        for &(sends_sources, sends_visits) in rounds {
            moved.clear();
            moved.extend_from_slice(&arrivals[slots.clone()]);
            match &stage.cycles {
                _ if !sends_visits => moved.fill([0.0; WIDTH]),
                Some(cycles) => cycles.solve(Side::Visits, &mut moved),
                None => {}
            }
            let (arrivals, columns) = (&mut arrivals[later.clone()], &mut *columns);
            for ((node, slot), moved) in stage.nodes.clone().zip(slots.clone()).zip(&moved) {
                let visits = if sends_sources { tangents.visits[slot] } else { 0.0 };
                for (pair, probability) in tangents.choices(stage, node) {
                    let mut flow = *moved;
                    if visits != 0.0 {
                        let slope = tangents.slope_of(pair, first, next, &slopes[later.clone()]);
                        add_lanes(visits, &from_fn(|lane| slope[lane] - slopes[slot][lane]), &mut flow);
                    }
                    for count in &graph.counts[pair] {
                        add_lanes(probability * count.amount, &flow, &mut columns[count.feature as usize]);
                    }
                    for edge in &graph.edges[pair] {
                        if let Some(arrival) = arrivals.get_mut((edge.node as usize).wrapping_sub(next)) {
                            add_lanes(
                                probability * tangents.solution.rewards.discount * edge.probability,
                                &flow,
                                arrival,
                            );
                        }
                    }
                }
            }
        }
    }
    columns
}
