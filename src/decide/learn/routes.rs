//! Both objectives where every move is sure, by sums over paths.
//!
//! There the steps of an episode telescope. Its loss is V where it starts, less V where it stops and its utility.

use std::sync::Arc;

use nalgebra::DMatrix;

use super::group::Group;
use crate::decide::graph::{Goal, Graph};
use crate::decide::solve::Divergence;
use crate::decide::solve::paths::{BLOCK, Network, PathSums, Trips};
use crate::infer::Workers;
use crate::math::add_scaled;

/// The curvature takes a solve for each weight, and is left to differences where there are more.
const MOST_WEIGHTS: usize = 64;

pub struct Routes {
    network: Arc<Network>,
    /// For each group. An episode has two sources: where it starts, and where it stops.
    trips: Vec<Trips>,
}

/// The routes under some weights.
pub struct Travelled {
    sums: PathSums,
    /// For each episode, V where it starts less V where it stops.
    pub gains: Vec<f64>,
    /// What the policy expects to count between those.
    pub expected: Vec<f64>,
}

impl Routes {
    /// None unless the runs of each group all end at one node.
    pub fn of(graph: &Graph, network: &Arc<Network>, groups: &[Group]) -> Option<Routes> {
        let trips_of = |group: &Group| {
            let terminal = network.terminal(group.goal.as_deref())?;
            let mut sources = Vec::new();
            for episode in group.each_episode() {
                let start = episode.first().map_or(terminal, |first| first.node);
                let stop = episode.last().map_or(terminal, |last| graph.edges[last.pair][0].node as usize);
                sources.extend([(start, 1.0), (stop, -1.0)]);
            }
            Some(Trips { terminal, sources })
        };
        Some(Routes { network: network.clone(), trips: groups.iter().map(trips_of).collect::<Option<_>>()? })
    }

    /// None if the sums over paths do not settle whether the values are finite.
    pub fn travel(
        &self,
        weights: &[f64],
        groups: &[Group],
        workers: &Workers,
    ) -> Result<Option<Travelled>, Divergence> {
        let sums = self.network.weigh(weights);
        let goals: Vec<Option<&Goal>> = groups.iter().map(|group| group.goal.as_deref()).collect();
        if !sums.are_finite(&goals)? {
            return Ok(None);
        }
        let mut gains = Vec::new();
        let mut expected = vec![0.0; weights.len()];
        for totals in workers.map(self.trips.chunks(BLOCK).collect(), |block| sums.totals(block)) {
            let Some(totals) = totals else { return Ok(None) };
            gains.extend(totals.values.chunks(2).map(|ends| ends[0] - ends[1]));
            add_scaled(1.0, &totals.features, &mut expected);
        }
        Ok(Some(Travelled { sums, gains, expected }))
    }

    /// The second derivatives of the loss.
    pub fn curvature(&self, travelled: &Travelled, workers: &Workers) -> Option<DMatrix<f64>> {
        self.curvature_of_some(1, travelled, workers)
    }

    /// The same, from so few of the goals that it costs about as much as one evaluation.
    pub fn rough_curvature(&self, travelled: &Travelled, workers: &Workers) -> Option<DMatrix<f64>> {
        let blocks = self.trips.len().div_ceil(BLOCK);
        self.curvature_of_some(travelled.expected.len().min(blocks / 2).max(1), travelled, workers)
    }

    /// From one block of goals in each `stride`.
    fn curvature_of_some(&self, stride: usize, travelled: &Travelled, workers: &Workers) -> Option<DMatrix<f64>> {
        let size = Some(travelled.expected.len()).filter(|&size| size <= MOST_WEIGHTS)?;
        let blocks: Vec<&[Trips]> = self.trips.chunks(BLOCK).step_by(stride).collect();
        let covered: usize = blocks.iter().copied().flatten().map(|trips| trips.sources.len()).sum();
        let mut sum = DMatrix::zeros(size, size);
        for part in workers.map(blocks, |block| travelled.sums.curvature(block)) {
            sum += part?;
        }
        Some(sum * (2.0 * travelled.gains.len() as f64 / covered as f64))
    }
}
