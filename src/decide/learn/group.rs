//! The episodes that share a goal, and both objectives for them by the general solver.
//!
//! The likelihood's loss is Σ (V(b) - Q(b, a)) over the demonstrated steps. The dual is Σ over episodes of V(first node)
//! minus the discounted utility of the pairs taken. One forward pass gives the gradient of either.

use std::borrow::Cow;
use std::sync::Arc;

use nalgebra::DMatrix;

use crate::answer::Watcher;
use crate::decide::elimination::WIDTH;
use crate::decide::graph::{Goal, Graph};
use crate::decide::rows::Rows;
use crate::decide::settings::{Learning, Objective, Planning};
use crate::decide::solve::{Choice, Divergence, Dynamics, SecondOrder, Solution, Source, add_counts};
use crate::infer::Workers;
use crate::math::{dot, pow};

/// About the iterations on a linear system that a difference of two gradients takes.
const ITERATIONS_PER_DIFFERENCE: usize = 150;
/// With more weights, factorising their information would cost more than the iterations that it saves.
const MOST_INFORMED: usize = 4096;

pub struct Group<'a> {
    graph: &'a Graph,
    pub goal: Option<Arc<Goal>>,
    pub episodes: Rows<Choice>,
    objective: Objective,
    planning: Planning,
    /// For the weights that were evaluated last, if there is room to keep it.
    solution: Option<Solution>,
    /// Each distinct choice, with how often it was made.
    choices: Vec<(Choice, f64)>,
    /// Where the gradient's forward pass sets out from.
    nodes: Vec<Source>,
    pairs: Vec<Source>,
}

impl<'a> Group<'a> {
    pub fn new(graph: &'a Graph, goal: Option<Arc<Goal>>, episodes: Rows<Choice>, learning: &Learning) -> Group<'a> {
        let mut all = episodes.items().to_vec();
        all.sort_unstable();
        let choices: Vec<_> = all.chunk_by(PartialEq::eq).map(|same| (same[0], same.len() as f64)).collect();
        let (nodes, pairs) = match learning.objective {
            Objective::FeatureMatching => (first_nodes(&episodes), Vec::new()),
            Objective::Likelihood => (choices.iter())
                .map(|&(Choice { layer, node, pair }, runs)| {
                    (Source { layer, at: node, runs }, Source { layer, at: pair, runs: -runs })
                })
                .unzip(),
        };
        let (objective, planning) = (learning.objective, learning.planning);
        Group { graph, goal, episodes, objective, planning, solution: None, choices, nodes, pairs }
    }

    pub fn each_episode(&self) -> impl Iterator<Item = &[Choice]> {
        self.episodes.each(0..self.episodes.count())
    }

    /// The discounted features of `episode`, added to `features`.
    pub fn count(&self, episode: &[Choice], features: &mut [f64]) {
        for (choice, share) in discounted(episode, self.planning.discount) {
            add_counts(&self.graph.counts[choice.pair], share, features);
        }
    }

    /// The discounted utility of `episode`.
    pub fn utility(&self, episode: &[Choice], weights: &[f64]) -> f64 {
        let mut features = vec![0.0; weights.len()];
        self.count(episode, &mut features);
        dot(weights, &features)
    }

    /// The loss and its gradient, but for the dual's demonstrated part. The solution is kept if it takes at most `room` bytes.
    pub fn evaluate(&mut self, weights: &[f64], room: usize) -> Result<(f64, Vec<f64>), Divergence> {
        let graph = self.graph;
        let solution = self.solution.get_or_insert_with(|| Solution::new(graph, self.planning, self.goal.clone()));
        let flow = solution
            .solve(graph, weights)
            .and_then(|()| solution.flow(graph, &self.nodes, &self.pairs, Dynamics::Assumed));
        let evaluated = flow.map(|flow| {
            let value = match self.objective {
                Objective::Likelihood => {
                    self.choices.iter().map(|&(choice, times)| -times * solution.log_probability(graph, choice)).sum()
                }
                Objective::FeatureMatching => self.nodes.iter().map(|first| solution.node_value(0, first.at)).sum(),
            };
            (value, flow.features)
        });
        self.solution.take_if(|solution| solution.bytes() > room);
        evaluated
    }

    pub fn forget(&mut self) {
        self.solution.iter_mut().for_each(Solution::forget);
    }

    /// The solution for `weights`, which are those that were evaluated last.
    fn solved(&self, weights: &[f64]) -> Result<Cow<'_, Solution>, Divergence> {
        if let Some(solution) = &self.solution {
            return Ok(Cow::Borrowed(solution));
        }
        let mut solution = Solution::new(self.graph, self.planning, self.goal.clone());
        solution.solve(self.graph, weights)?;
        Ok(Cow::Owned(solution))
    }

    /// Fisher's information at `weights`, if it is cheap.
    pub fn information(&self, weights: &[f64], workers: &Workers) -> Option<DMatrix<f64>> {
        let graph = self.graph;
        if graph.horizon.is_none() {
            let solution = (weights.len() <= MOST_INFORMED).then(|| self.solved(weights))?.ok()?;
            let visits = match self.objective {
                Objective::FeatureMatching => solution.visits(graph, &self.nodes, &[]).ok()?,
                Objective::Likelihood => {
                    let mut visits = vec![0.0; graph.nodes()];
                    self.nodes.iter().for_each(|source| visits[source.at] += source.runs);
                    visits
                }
            };
            return Some(solution.second_order(graph, &visits, &[], 0, (workers, &()))?.curvature);
        }
        let discount = if self.objective == Objective::Likelihood { 1.0 } else { self.planning.discount };
        let visit = |alike: &[(Choice, f64)]| {
            let (Choice { layer, node, .. }, runs) = (alike[0].0, alike.iter().map(|choice| choice.1).sum::<f64>());
            Source { layer, at: node, runs: runs * pow(discount, layer as f64) }
        };
        let visits = self.choices.chunk_by(|a, b| (a.0.layer, a.0.node) == (b.0.layer, b.0.node)).map(visit);
        self.solution.as_ref()?.information(self.graph, &visits.collect::<Vec<_>>())
    }

    /// The curvature at `weights` and, for the dual, the slopes of V where each episode starts. None if differences of
    /// the gradient are the better way, or if it would take more than `room` bytes.
    pub fn second_order(&self, weights: &[f64], room: usize, means: (&Workers, &dyn Watcher)) -> Option<SecondOrder> {
        let graph = self.graph;
        if graph.horizon.is_some() && weights.len() < WIDTH {
            return None;
        }
        let solution = self.solved(weights).ok().filter(|solution| solution.bytes_for_second_order() <= room)?;
        let visits = solution.visits(graph, &self.nodes, &self.pairs).ok()?;
        let starts = self.nodes.iter().filter(|_| self.objective == Objective::FeatureMatching);
        let firsts: Vec<usize> = starts.map(|first| first.at).collect();
        let mut found =
            solution.second_order(graph, &visits, &firsts, ITERATIONS_PER_DIFFERENCE * weights.len(), means)?;
        if self.objective == Objective::FeatureMatching {
            for (row, _) in self.each_episode().enumerate().filter(|(_, episode)| episode.is_empty()) {
                found.slopes = found.slopes.insert_row(row, 0.0);
            }
        }
        Some(found)
    }

    pub fn episode_losses(&self, weights: &[f64]) -> Result<Vec<f64>, Divergence> {
        let solution = self.solved(weights)?;
        let loss = |episode: &[Choice]| match (self.objective, episode.first()) {
            (Objective::FeatureMatching, Some(first)) => {
                solution.node_value(0, first.node) - self.utility(episode, weights)
            }
            _ => episode.iter().map(|&choice| -solution.log_probability(self.graph, choice)).sum(),
        };
        Ok(self.each_episode().map(loss).collect())
    }

    /// What the policy expects over the stretches that the episodes cover.
    pub fn expected(&self, weights: &[f64]) -> Result<Vec<f64>, Divergence> {
        // What would have followed an episode that was cut off is taken away.
        let graph = self.graph;
        let lasts = self.each_episode().filter_map(|episode| discounted(episode, self.planning.discount).last());
        let cut = lasts.filter(|(last, _)| graph.chance_of_ending(last.place(graph), self.goal.as_deref()) == 0.0);
        let mut cut: Vec<_> =
            cut.map(|(last, share)| Source { layer: last.layer, at: last.pair, runs: -share }).collect();
        cut.sort_by_key(|source| source.layer);
        let firsts = first_nodes(&self.episodes);
        let mut expected = self.solved(weights)?.flow(graph, &firsts, &cut, Dynamics::True)?.features;
        cut.iter().for_each(|last| add_counts(&graph.counts[last.at], -last.runs, &mut expected));
        Ok(expected)
    }
}

fn first_nodes(episodes: &Rows<Choice>) -> Vec<Source> {
    let firsts = episodes.each(0..episodes.count()).filter_map(<[Choice]>::first);
    firsts.map(|first| Source { layer: 0, at: first.node, runs: 1.0 }).collect()
}

fn discounted(episode: &[Choice], discount: f64) -> impl Iterator<Item = (Choice, f64)> {
    episode.iter().copied().zip(std::iter::successors(Some(1.0), move |share| Some(share * discount)))
}
