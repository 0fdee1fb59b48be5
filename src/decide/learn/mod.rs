//! Fitting weights to demonstrations, for any kind of agent.

mod beliefs;
mod errors;
mod group;
mod penalised;
mod routes;
mod undetermined;
mod vanishing;

pub use beliefs::GraphLoss;
pub use errors::{Uncertainty, uncertainty};
pub use group::Group;
use nalgebra::DMatrix;
use penalised::{Penalty, descend};

use super::settings::Learning;
use super::solve::{Divergence, SecondOrder};
use crate::answer::{Warning, Watcher};
use crate::datum::Datum;
use crate::fault::{Fault, Result};

/// An objective, summed over some episodes, as a function of an agent's weights.
pub trait Loss {
    fn weights(&self) -> &[Weight];

    /// The value and the gradient.
    fn evaluate(&mut self, weights: &[f64]) -> Result<(f64, Vec<f64>), Divergence>;

    /// Makes the next evaluation a cold start.
    fn forget(&mut self) {}

    /// For the weights evaluated last, Fisher's information in the episodes, if it is cheap. It is close to the curvature.
    fn information(&self) -> Option<DMatrix<f64>> {
        None
    }

    /// For the weights evaluated last, the second derivatives and, for the dual, the gradient of each episode's loss.
    /// None if differences of the gradient cost less.
    fn second_order(&self, _watcher: &dyn Watcher) -> Option<SecondOrder> {
        None
    }

    /// Each episode's part of the value that was evaluated last.
    fn episode_losses(&self) -> Result<Vec<f64>, Divergence>;

    /// For the weights evaluated last, the derivatives by each weight of the discounted utility that the episodes show,
    /// and of what the policy expects over the same stretches.
    fn features(&self) -> Result<[Vec<f64>; 2], Divergence>;

    /// The map that has `entry` of each weight's number.
    fn map(&self, entry: &dyn Fn(usize) -> Datum) -> Datum;

    /// Where to look for a finite start after `attempt` tries, if `divergence` at `weights` gives any hint.
    fn retreat(&self, weights: &[f64], divergence: &Divergence, attempt: usize) -> Option<Vec<f64>>;

    /// Whether a negative value proves that no policy matches the demonstrated features.
    fn is_discrete(&self) -> bool;

    /// The fault for weights whose values have no limit.
    fn diverges(&self) -> Fault;
}

/// What a loss may use.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub threads: Option<usize>,
    pub max_memory: usize,
}

/// One number to learn.
pub struct Weight {
    pub name: String,
    pub start: f64,
    pub fixed: bool,
    /// The typical size of what it multiplies in one step.
    pub size: f64,
    /// How many entries of the result it stands for.
    pub entries: f64,
}

impl Weight {
    /// Its `size`, unless its feature is never counted.
    fn unit(&self) -> f64 {
        if self.size.is_normal() { self.size } else { 1.0 }
    }
}

/// What a fit needs to know besides its loss.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub learning: &'a Learning,
    /// The number of decisions that the loss covers.
    pub actions: usize,
    pub max_memory: usize,
    pub watcher: &'a dyn Watcher,
}

/// Weights that were learnt, and how it went.
#[derive(Clone)]
pub struct Estimate {
    pub weights: Vec<f64>,
    /// The loss at the weights, without the penalty.
    loss: f64,
    penalty: Penalty,
    pub iterations: usize,
    pub converged: bool,
    /// Whether the watcher stopped the work.
    pub interrupted: bool,
    /// Whether the loss was still falling where the values began to diverge.
    at_edge: bool,
    /// Whether it is proven that no policy matches the demonstrated features.
    unmatched: bool,
    /// The numbers of the weights that only the default penalty keeps finite.
    unbounded: Vec<usize>,
}

/// The weights that minimise `loss` plus the penalty.
pub fn estimate(loss: &mut dyn Loss, problem: Problem) -> Result<Estimate> {
    match problem.learning.l2 {
        Some(l2) => descend(loss, problem, Penalty::OnWeights(l2), None),
        None => vanishing::estimate(loss, problem),
    }
}

impl Estimate {
    /// What went wrong in the search.
    pub fn warnings(&self, learning: &Learning) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if self.unmatched {
            warnings.push(Warning::FeaturesUnmatched);
        }
        if self.at_edge {
            warnings.push(Warning::FitAtEdge);
        } else if !self.converged && !self.interrupted {
            let has_penalty = learning.l2 != Some(0.0);
            warnings.push(Warning::FitUnconverged { iterations: self.iterations, has_penalty });
        }
        warnings
    }
}
