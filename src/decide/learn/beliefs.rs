//! The loss on a graph of beliefs: the sum over the groups of episodes that share a goal.

use std::cell::RefCell;
use std::sync::Arc;

use nalgebra::{DMatrix, DVector};

use super::group::Group;
use super::routes::{Routes, Travelled};
use super::{Capacity, Loss, Weight};
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::decide::elimination::WIDTH;
use crate::decide::graph::Graph;
use crate::decide::settings::{Learning, Objective, brief, weight_in};
use crate::decide::solve::paths::Network;
use crate::decide::solve::{Divergence, SecondOrder};
use crate::fault::{Fault, Result};
use crate::infer::{Shares, Workers};
use crate::math::{add_scaled, dot};

/// The most moves in the search for a finite start.
const MOST_RETREATS: usize = 200;
const ENOUGH_EPISODES: usize = 8;
/// The information hardly changes over a step whose squared length, in standard errors, is less than this.
const SHORT_STEP: f64 = 16.0;

pub struct GraphLoss<'a> {
    graph: &'a Graph,
    groups: Vec<Group<'a>>,
    routes: Option<Routes<'a>>,
    objective: Objective,
    weights: Vec<Weight>,
    /// The discounted features of all the episodes.
    demonstrated: Vec<f64>,
    /// The weights that were evaluated last, with what the routes made of them if they were used.
    latest: Vec<f64>,
    travelled: Option<Travelled>,
    workers: Workers,
    /// The bytes that each group may keep between evaluations.
    room: usize,
    max_memory: usize,
    /// The information that was found last, with the weights that it is for.
    informed: RefCell<Option<(DMatrix<f64>, DVector<f64>)>>,
}

impl<'a> GraphLoss<'a> {
    /// `network` is the graph's own, if its values are sums over paths.
    pub fn new(
        graph: &'a Graph,
        network: Option<&Arc<Network>>,
        groups: Vec<Group<'a>>,
        learning: &Learning,
        capacity: Capacity,
    ) -> Result<GraphLoss<'a>> {
        let [mut demonstrated, mut squares, mut counts] = [(); 3].map(|()| vec![0.0; graph.features.len()]);
        let (mut episodes, mut actions) = (0, 0);
        for group in &groups {
            for episode in group.each_episode() {
                group.count(episode, &mut counts);
                for ((count, total), square) in counts.iter_mut().zip(&mut demonstrated).zip(&mut squares) {
                    (*total, *square, *count) = (*total + *count, *square + *count * *count, 0.0);
                }
                episodes += 1;
                actions += episode.len();
            }
        }
        let mut weights = weights_of(graph, learning)?;
        // At the minimum the curvature is about the variance of the counts, which enough episodes show.
        for (index, weight) in weights.iter_mut().enumerate().filter(|_| episodes >= ENOUGH_EPISODES) {
            let scatter = squares[index] - demonstrated[index].powi(2) / episodes as f64;
            weight.size = (scatter.max(0.0) / actions as f64).sqrt().max(weight.size / 5.0).min(weight.size * 10.0);
        }
        Ok(GraphLoss {
            graph,
            routes: network.and_then(|network| Routes::of(graph, network, &groups)),
            room: if groups.len() > 1 { capacity.max_memory / 2 / groups.len() } else { usize::MAX },
            groups,
            objective: learning.objective,
            weights,
            demonstrated,
            latest: Vec::new(),
            travelled: None,
            workers: Workers::new(capacity.threads),
            max_memory: capacity.max_memory,
            informed: RefCell::default(),
        })
    }

    /// Gives `take` the `work` of each group in turn, unless one has none. The threads share out the groups, or else
    /// the weights of each.
    fn for_each_group<T: Send>(
        &self,
        work: impl Fn(&Group, &Workers) -> Option<T> + Sync,
        mut take: impl FnMut(T),
    ) -> Option<()> {
        let alone = &Workers::new(Some(1));
        let by_groups = self.groups.len() > self.weights.len() / WIDTH;
        let (outer, inner) = if by_groups { (&self.workers, alone) } else { (alone, &self.workers) };
        let groups = self.groups.iter().collect();
        outer.stream(groups, Shares::InTurn, |group| work(group, inner), |part| part.map(&mut take).ok_or(())).ok()
    }

    fn fresh_information(&self) -> Option<DMatrix<f64>> {
        if let Some((routes, travelled)) = self.routes.as_ref().zip(self.travelled.as_ref()) {
            return routes.rough_curvature(travelled, &self.workers);
        }
        let (weights, mut sum) = (&self.latest, None);
        self.for_each_group(|group, workers| group.information(weights, workers), |part| add_matrix(part, &mut sum))?;
        sum
    }

    /// As [`Loss::second_order`], but the slopes still lack those of each episode's own utility.
    fn second_order_of_values(&self, watcher: &dyn Watcher) -> Option<SecondOrder> {
        if let Some((routes, travelled)) = self.routes.as_ref().zip(self.travelled.as_ref()) {
            return routes.second_order(travelled, (&self.workers, watcher));
        }
        let (weights, room) = (&self.latest, self.max_memory / 8);
        let (mut sum, mut rows) = (None, Vec::new());
        let take = |part: SecondOrder| {
            add_matrix(part.curvature, &mut sum);
            rows.extend(part.slopes.transpose().iter());
        };
        self.for_each_group(|group, workers| group.second_order(weights, room, (workers, watcher)), take)?;
        let slopes = DMatrix::from_row_slice(rows.len() / weights.len(), weights.len(), &rows);
        Some(SecondOrder { curvature: sum?, slopes })
    }

    /// The loss and its gradient, from the values and the expected features.
    fn less_demonstrated(&self, values: f64, mut features: Vec<f64>) -> (f64, Vec<f64>) {
        add_scaled(-1.0, &self.demonstrated, &mut features);
        (values - dot(&self.latest, &self.demonstrated), features)
    }
}

fn add_matrix(part: DMatrix<f64>, sum: &mut Option<DMatrix<f64>>) {
    match sum {
        Some(sum) => *sum += part,
        None => *sum = Some(part),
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

impl Loss for GraphLoss<'_> {
    fn weights(&self) -> &[Weight] {
        &self.weights
    }

    fn evaluate(&mut self, weights: &[f64]) -> Result<(f64, Vec<f64>), Divergence> {
        // Each fit starts where the last has ended, but for the rounding of its scales.
        let is_same = |(new, old): (&f64, &f64)| (new - old).abs() <= 2.0 * f64::EPSILON * old.abs();
        if self.travelled.is_none() || !weights.iter().zip(&self.latest).all(is_same) {
            self.latest = weights.to_vec();
            self.travelled = None;
        }
        if let (Some(routes), None) = (&self.routes, &self.travelled) {
            self.travelled = routes.travel(weights, &self.groups, &self.workers)?;
        }
        if let Some(Travelled { totals, .. }) = &self.travelled {
            return Ok(self.less_demonstrated(totals.gains.iter().sum(), totals.expected.clone()));
        }
        let (mut value, mut gradient) = (0.0, vec![0.0; weights.len()]);
        let room = self.room;
        let evaluate = |group: &mut Group| group.evaluate(weights, room);
        self.workers.stream(self.groups.iter_mut().collect(), Shares::InTurn, evaluate, |part| {
            let (loss, slopes) = part?;
            value += loss;
            add_scaled(1.0, &slopes, &mut gradient);
            Ok(())
        })?;
        Ok(match self.objective {
            Objective::Likelihood => (value, gradient),
            Objective::FeatureMatching => self.less_demonstrated(value, gradient),
        })
    }

    fn forget(&mut self) {
        self.groups.iter_mut().for_each(Group::forget);
    }

    fn information(&self) -> Option<DMatrix<f64>> {
        let (weights, mut informed) = (DVector::from_column_slice(&self.latest), self.informed.borrow_mut());
        let is_near = |(information, at): &(DMatrix<f64>, DVector<f64>)| {
            let step = &weights - at;
            (0.0..SHORT_STEP).contains(&(information * &step).dot(&step))
        };
        *informed = informed.take().filter(is_near).or_else(|| Some((self.fresh_information()?, weights)));
        informed.as_ref().map(|(information, _)| information.clone())
    }

    fn second_order(&self, watcher: &dyn Watcher) -> Option<SecondOrder> {
        self.informed.take();
        let mut found = self.second_order_of_values(watcher)?;
        if self.objective == Objective::FeatureMatching {
            let episodes =
                self.groups.iter().flat_map(|group| group.each_episode().map(move |episode| (group, episode)));
            for ((group, episode), mut slopes) in episodes.zip(found.slopes.row_iter_mut()) {
                let mut counts = vec![0.0; slopes.len()];
                group.count(episode, &mut counts);
                slopes.iter_mut().zip(counts).for_each(|(slope, count)| *slope -= count);
            }
        }
        Some(found)
    }

    fn episode_losses(&self) -> Result<Vec<f64>, Divergence> {
        let weights = &self.latest;
        let Some(travelled) = &self.travelled else {
            let parts = self.workers.map(self.groups.iter().collect(), |group| group.episode_losses(weights));
            return Ok(parts.into_iter().collect::<Result<Vec<_>, _>>()?.concat());
        };
        let utilities =
            self.groups.iter().flat_map(|group| group.each_episode().map(|episode| group.utility(episode, weights)));
        Ok(travelled.totals.gains.iter().zip(utilities).map(|(gain, utility)| gain - utility).collect())
    }

    fn features(&self) -> Result<[Vec<f64>; 2], Divergence> {
        if let Some(travelled) = &self.travelled {
            return Ok([self.demonstrated.clone(), travelled.totals.expected.clone()]);
        }
        let weights = &self.latest;
        let mut expected = vec![0.0; weights.len()];
        for part in self.workers.map(self.groups.iter().collect(), |group| group.expected(weights)) {
            add_scaled(1.0, &part?, &mut expected);
        }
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
