//! Both objectives on a graph of beliefs.
//!
//! The likelihood's loss is Σ (V(b) - Q(b, a)) over the demonstrated steps. The dual is Σ over episodes of V(first node)
//! minus the discounted utility of the pairs taken. One forward pass gives the gradient of either.

use nalgebra::DMatrix;

use crate::datum::Datum;
use crate::decide::graph::{END, Graph};
use crate::decide::learn::{Loss, Weight};
use crate::decide::rows::Rows;
use crate::decide::settings::{Learning, Objective, brief, weight_in};
use crate::decide::solve::{Choice, Divergence, Dynamics, Solution, Source, add_counts};
use crate::fault::{Fault, Result};
use crate::math::{dot, pow};

/// The most moves in the search for a finite start.
const MOST_RETREATS: usize = 200;
const ENOUGH_EPISODES: usize = 8;

pub struct GraphLoss<'a> {
    graph: &'a Graph,
    episodes: Rows<Choice>,
    objective: Objective,
    discount: f64,
    weights: Vec<Weight>,
    solution: Solution,
    /// The weights that were evaluated last.
    latest: Vec<f64>,
    /// Each distinct choice, with how often it was made.
    choices: Vec<(Choice, f64)>,
    /// Where the gradient's forward pass sets out from.
    nodes: Vec<Source>,
    pairs: Vec<Source>,
    /// The discounted features of all the episodes.
    demonstrated: Vec<f64>,
}

impl<'a> GraphLoss<'a> {
    pub fn new(graph: &'a Graph, episodes: Rows<Choice>, learning: &Learning) -> Result<GraphLoss<'a>> {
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
        let discount = learning.planning.discount;
        let [mut demonstrated, mut squares, mut counts] = [(); 3].map(|()| vec![0.0; graph.features.len()]);
        for episode in episodes.each(0..episodes.count()) {
            discounted(episode, discount)
                .for_each(|(choice, share)| add_counts(&graph.counts[choice.pair], share, &mut counts));
            for ((count, total), square) in counts.iter_mut().zip(&mut demonstrated).zip(&mut squares) {
                (*total, *square, *count) = (*total + *count, *square + *count * *count, 0.0);
            }
        }
        let (mut weights, solution) = (weights_of(graph, learning)?, Solution::new(graph, learning.planning));
        // At the minimum the curvature is about the variance of the counts, which enough episodes show.
        for (index, weight) in weights.iter_mut().enumerate().filter(|_| episodes.count() >= ENOUGH_EPISODES) {
            let scatter = squares[index] - demonstrated[index].powi(2) / episodes.count() as f64;
            weight.size = (scatter.max(0.0) / all.len() as f64).sqrt().max(weight.size / 5.0).min(weight.size * 10.0);
        }
        let (objective, latest) = (learning.objective, Vec::new());
        Ok(GraphLoss {
            graph,
            episodes,
            objective,
            discount,
            weights,
            solution,
            latest,
            choices,
            nodes,
            pairs,
            demonstrated,
        })
    }
}

fn weights_of(graph: &Graph, learning: &Learning) -> Result<Vec<Weight>> {
    let mut squares = vec![0.0; graph.features.len()];
    graph.counts.items().iter().for_each(|count| squares[count.feature as usize] += count.amount * count.amount);
    let pairs = graph.options.items().len().max(1) as f64;
    let weight = |(feature, squares): (&Datum, f64)| {
        let (fixed, init) = (weight_in(&learning.fixed, feature)?, weight_in(&learning.init, feature)?);
        let (start, size) = (fixed.or(init).unwrap_or(0.0), (squares / pairs).sqrt());
        Ok(Weight { name: brief(feature), start, fixed: fixed.is_some(), size, entries: 1.0 })
    };
    graph.features.iter().zip(squares).map(weight).collect()
}

fn first_nodes(episodes: &Rows<Choice>) -> Vec<Source> {
    let firsts = episodes.each(0..episodes.count()).filter_map(<[Choice]>::first);
    firsts.map(|first| Source { layer: 0, at: first.node, runs: 1.0 }).collect()
}

fn discounted(episode: &[Choice], discount: f64) -> impl Iterator<Item = (Choice, f64)> {
    episode.iter().copied().zip(std::iter::successors(Some(1.0), move |share| Some(share * discount)))
}

impl Loss for GraphLoss<'_> {
    fn weights(&self) -> &[Weight] {
        &self.weights
    }

    fn evaluate(&mut self, weights: &[f64]) -> Result<(f64, Vec<f64>), Divergence> {
        let (graph, solution) = (self.graph, &mut self.solution);
        solution.solve(graph, weights)?;
        self.latest = weights.to_vec();
        let mut gradient = solution.flow(graph, &self.nodes, &self.pairs, Dynamics::Assumed)?.features;
        if self.objective == Objective::Likelihood {
            let losses = self.choices.iter().map(|&(choice, times)| -times * solution.log_probability(graph, choice));
            return Ok((losses.sum(), gradient));
        }
        gradient.iter_mut().zip(&self.demonstrated).for_each(|(expected, demonstrated)| *expected -= demonstrated);
        let values: f64 = self.nodes.iter().map(|first| solution.node_value(0, first.at)).sum();
        Ok((values - dot(weights, &self.demonstrated), gradient))
    }

    fn forget(&mut self) {
        self.solution.forget();
    }

    fn information(&self) -> Option<DMatrix<f64>> {
        let discount = if self.objective == Objective::Likelihood { 1.0 } else { self.discount };
        let visit = |alike: &[(Choice, f64)]| {
            let (Choice { layer, node, .. }, runs) = (alike[0].0, alike.iter().map(|choice| choice.1).sum::<f64>());
            Source { layer, at: node, runs: runs * pow(discount, layer as f64) }
        };
        let visits = self.choices.chunk_by(|a, b| (a.0.layer, a.0.node) == (b.0.layer, b.0.node)).map(visit);
        self.solution.information(self.graph, &visits.collect::<Vec<_>>())
    }

    fn episode_losses(&self) -> Vec<f64> {
        let utility = |(choice, share): (Choice, f64)| {
            let counts = self.graph.counts[choice.pair].iter();
            share * counts.map(|count| self.latest[count.feature as usize] * count.amount).sum::<f64>()
        };
        let loss = |episode: &[Choice]| match (self.objective, episode.first()) {
            (Objective::FeatureMatching, Some(first)) => {
                self.solution.node_value(0, first.node) - discounted(episode, self.discount).map(utility).sum::<f64>()
            }
            _ => episode.iter().map(|&choice| -self.solution.log_probability(self.graph, choice)).sum(),
        };
        self.episodes.each(0..self.episodes.count()).map(loss).collect()
    }

    fn features(&self) -> Result<[Vec<f64>; 2], Divergence> {
        // What would have followed an episode that was cut off is taken away from what is expected.
        let lasts = self
            .episodes
            .each(0..self.episodes.count())
            .filter_map(|episode| discounted(episode, self.discount).last());
        let cut = lasts.filter(|(last, _)| self.graph.edge_from(last.place(self.graph), END).is_none());
        let mut cut: Vec<_> =
            cut.map(|(last, share)| Source { layer: last.layer, at: last.pair, runs: -share }).collect();
        cut.sort_by_key(|source| source.layer);
        let mut expected = self.solution.flow(self.graph, &first_nodes(&self.episodes), &cut, Dynamics::True)?.features;
        cut.iter().for_each(|last| add_counts(&self.graph.counts[last.at], -last.runs, &mut expected));
        Ok([self.demonstrated.clone(), expected])
    }

    fn map(&self, entry: &dyn Fn(usize) -> Datum) -> Datum {
        Datum::map(self.graph.features.iter().enumerate().map(|(index, feature)| (feature.clone(), entry(index))))
    }

    /// The gain of some cycles is linear in the weights, and must be negative. So this moves straight to where it is, by
    /// a margin that shrinks: the relaxation method of Agmon, Motzkin and Schoenberg (1954).
    fn retreat(&self, weights: &[f64], divergence: &Divergence, attempt: usize) -> Option<Vec<f64>> {
        let gain = divergence.cycles.as_ref().filter(|_| attempt < MOST_RETREATS)?;
        let push = |(weight, &count): (&Weight, &f64)| {
            if weight.fixed || count.abs() <= 1e-6 * weight.size { 0.0 } else { count / (weight.size * weight.size) }
        };
        let direction: Vec<f64> = self.weights.iter().zip(&gain.features).map(push).collect();
        let step = (gain.value + 1.0 / (1.0 + attempt as f64 / 4.0)) / dot(&direction, &gain.features);
        step.is_finite().then(|| weights.iter().zip(&direction).map(|(weight, push)| weight - step * push).collect())
    }

    fn is_discrete(&self) -> bool {
        true
    }

    fn diverges(&self) -> Fault {
        Fault::new("the agent's values diverge, at the starting weights and at all others that were tried").help(
            "give a :horizon or a :discount below 1; or count a feature on every cycle, and give it a cost in :init",
        )
    }
}
