//! Both objectives where every move is sure, by sums over paths.
//!
//! There the steps of an episode telescope. Its loss is V where it starts, less V where it stops and its utility.

use std::sync::Arc;

use nalgebra::DMatrix;

use super::group::Group;
use crate::answer::Watcher;
use crate::decide::graph::{Goal, Graph};
use crate::decide::solve::paths::{Network, PathSums, Totals, Trips};
use crate::decide::solve::{Divergence, SecondOrder};
use crate::infer::Workers;

/// A rough curvature comes from about so many goals. With more weights than this it would cost more than it saves.
const SAMPLED_GOALS: usize = 16;
const MOST_WEIGHTS: usize = 64;

pub struct Routes<'a> {
    graph: &'a Graph,
    network: Arc<Network>,
    /// For each group.
    trips: Vec<Trips>,
}

/// The routes under some weights.
pub struct Travelled {
    sums: Arc<PathSums>,
    pub totals: Totals,
}

impl<'a> Routes<'a> {
    /// None unless the runs of each group all end at one node.
    pub fn of(graph: &'a Graph, network: &Arc<Network>, groups: &[Group]) -> Option<Routes<'a>> {
        let trips_of = |group: &Group| {
            let terminal = network.terminal(group.goal.as_deref())?;
            let ends = group.each_episode().map(|episode| {
                let start = episode.first().map_or(terminal, |first| first.node);
                [start, episode.last().map_or(terminal, |last| graph.edges[last.pair][0].node as usize)]
            });
            Some(Trips { terminal, ends: ends.collect() })
        };
        Some(Routes { graph, network: network.clone(), trips: groups.iter().map(trips_of).collect::<Option<_>>()? })
    }

    /// None if the sums over paths do not settle whether the values are finite.
    pub fn travel(
        &self,
        weights: &[f64],
        groups: &[Group],
        workers: &Workers,
    ) -> Result<Option<Travelled>, Divergence> {
        let sums = self.network.weigh(self.graph, weights);
        let goals: Vec<Option<&Goal>> = groups.iter().map(|group| group.goal.as_deref()).collect();
        if !sums.are_finite(self.graph, &goals)? {
            return Ok(None);
        }
        Ok(sums.totals(self.graph, &self.trips, workers).map(|totals| Travelled { sums, totals }))
    }

    /// The second derivatives of the loss, and the slopes of each episode's gain.
    pub fn second_order(&self, travelled: &Travelled, means: (&Workers, &dyn Watcher)) -> Option<SecondOrder> {
        travelled.sums.second_order(self.graph, &self.trips.iter().collect::<Vec<_>>(), means)
    }

    /// The curvature from so few of the goals that it costs about as much as one evaluation.
    pub fn rough_curvature(&self, travelled: &Travelled, workers: &Workers) -> Option<DMatrix<f64>> {
        if self.graph.features.len() > MOST_WEIGHTS {
            return None;
        }
        let some: Vec<&Trips> = self.trips.iter().step_by(self.trips.len().div_ceil(SAMPLED_GOALS)).collect();
        let found = travelled.sums.second_order(self.graph, &some, (workers, &()))?;
        Some(found.curvature * (travelled.totals.gains.len() as f64 / found.slopes.nrows() as f64))
    }
}
