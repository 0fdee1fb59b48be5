//! Fitting weights to demonstrations, for any kind of agent.

mod beliefs;
mod errors;
mod minimise;

pub use beliefs::GraphLoss;
pub use errors::standard_errors;
use minimise::{Point, Surface, minimise};
use nalgebra::DMatrix;

use super::settings::{Learning, Objective};
use super::solve::Divergence;
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::math::dot;

/// An objective, summed over some episodes, as a function of an agent's weights.
pub trait Loss {
    fn weights(&self) -> &[Weight];

    /// The value and the gradient.
    fn evaluate(&mut self, weights: &[f64]) -> Result<(f64, Vec<f64>), Divergence>;

    /// For the weights evaluated last, Fisher's information in the episodes, if it is cheap. It is close to the curvature.
    fn information(&self) -> Option<DMatrix<f64>> {
        None
    }

    /// Each episode's part of the value that was evaluated last.
    fn episode_losses(&self) -> Vec<f64>;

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

/// Weights that were learnt, and how it went.
pub struct Estimate {
    pub weights: Vec<f64>,
    pub iterations: usize,
    pub converged: bool,
    /// Whether the watcher stopped the work.
    pub interrupted: bool,
    pub warnings: Vec<String>,
}

/// A loss with its penalty, as a function of the free weights, each scaled so that the curvature is near 1.
struct Penalised<'a> {
    loss: &'a mut dyn Loss,
    l2: f64,
    /// All the weights, as they were evaluated last.
    weights: Vec<f64>,
    free: Vec<usize>,
    scales: Vec<f64>,
}

impl<'a> Penalised<'a> {
    fn new(loss: &'a mut dyn Loss, l2: f64, actions: usize, weights: Vec<f64>) -> Penalised<'a> {
        let free: Vec<_> = (0..weights.len()).filter(|&index| !loss.weights()[index].fixed).collect();
        let scale = |&index: &usize| {
            let Weight { size, entries, .. } = loss.weights()[index];
            Some((actions as f64 * size * size + l2 * entries).sqrt()).filter(|scale| scale.is_normal()).unwrap_or(1.0)
        };
        let scales = free.iter().map(scale).collect();
        Penalised { loss, l2, weights, free, scales }
    }

    fn position(&self) -> Vec<f64> {
        self.free.iter().zip(&self.scales).map(|(&index, scale)| self.weights[index] * scale).collect()
    }

    fn move_to(&mut self, at: &[f64]) {
        for ((&index, scale), at) in self.free.iter().zip(&self.scales).zip(at) {
            self.weights[index] = at / scale;
        }
    }

    /// The curvature of the penalty along each free weight.
    fn stiffness(&self) -> Vec<f64> {
        let entries = self.free.iter().map(|&index| self.loss.weights()[index].entries);
        entries.zip(&self.scales).map(|(entries, scale)| self.l2 * entries / (scale * scale)).collect()
    }

    fn evaluate(&mut self, at: &[f64]) -> Result<Point, Divergence> {
        self.move_to(at);
        let (value, gradient) = self.loss.evaluate(&self.weights)?;
        let pulls: Vec<f64> = self.stiffness().iter().zip(at).map(|(stiffness, at)| stiffness * at).collect();
        let slopes = self.free.iter().zip(&self.scales).map(|(&index, scale)| gradient[index] / scale);
        let gradient: Vec<f64> = slopes.zip(&pulls).map(|(slope, pull)| slope + pull).collect();
        if !gradient.iter().chain([&value]).all(|number| number.is_finite()) {
            return Err(Divergence::default());
        }
        Ok(Point { at: at.to_vec(), value: value + dot(&pulls, at) / 2.0, gradient })
    }

    /// The point at the weights in hand or, if they diverge, at some that do not.
    fn finite_start(&mut self, watcher: &dyn Watcher) -> Result<Point> {
        for attempt in 0.. {
            let divergence = match self.evaluate(&self.position()) {
                Ok(point) => return Ok(point),
                Err(divergence) => divergence,
            };
            let Some(weights) = self.loss.retreat(&self.weights, &divergence, attempt) else { break };
            self.weights = weights;
            if watcher.should_stop() {
                return Err(Fault::interrupted());
            }
        }
        Err(self.loss.diverges())
    }
}

impl Surface for Penalised<'_> {
    fn point(&mut self, at: &[f64]) -> Point {
        self.evaluate(at).unwrap_or_else(|_| Point {
            at: at.to_vec(),
            value: f64::INFINITY,
            gradient: vec![0.0; at.len()],
        })
    }

    fn floor(&self) -> f64 {
        self.l2
    }

    fn curvature(&self) -> Option<DMatrix<f64>> {
        let information = self.loss.information()?.select_rows(&self.free).select_columns(&self.free);
        let scaled = information.map_with_location(|row, column, entry| entry / self.scales[row] / self.scales[column]);
        Some(scaled + DMatrix::from_diagonal(&self.stiffness().into()))
    }
}

/// The weights that minimise `loss`, which covers `actions` decisions, plus the penalty.
pub fn estimate(loss: &mut dyn Loss, learning: &Learning, actions: usize, watcher: &dyn Watcher) -> Result<Estimate> {
    let matching = learning.objective == Objective::FeatureMatching;
    let negative_is_unbounded = matching && loss.is_discrete() && loss.weights().iter().all(|weight| !weight.fixed);
    let weights = loss.weights().iter().map(|weight| weight.start).collect();
    let mut penalised = Penalised::new(loss, learning.l2, actions, weights);
    let start = penalised.finite_start(watcher)?;

    let (scales, stiffness) = (penalised.scales.clone(), penalised.stiffness());
    let (mut unmatched, mut interrupted) = (false, false);
    let mut watch = |point: &Point| {
        let penalty: f64 = point.at.iter().zip(&stiffness).map(|(at, stiffness)| stiffness * at * at / 2.0).sum();
        let size = dot(&point.at, &point.at).sqrt();
        unmatched |= negative_is_unbounded && point.value - penalty < -1e-9 * (actions as f64 + size);
        if matching && learning.l2 == 0.0 && (unmatched || size > 1e9) {
            return Err(Fault::new(format!("{UNMATCHED}, so with :l2 0 the weights grow without bound"))
                .help("give a positive :l2, or fit by :likelihood, which allows for luck"));
        }
        watcher.advance(1, None, "iterations");
        interrupted = watcher.should_stop();
        Ok(!interrupted)
    };
    let minimum = minimise(&mut penalised, start, &scales, &mut watch)?;
    penalised.move_to(&minimum.at);

    let mut warnings = Vec::new();
    if unmatched {
        warnings.push(format!("{UNMATCHED}, so only :l2 bounds the weights; :likelihood allows for luck"));
    }
    if !minimum.converged && !interrupted {
        let advice = match learning.l2 {
            0.0 => "no finite weights may be best, as when no action is ever a mistake: give a positive :l2",
            _ => "the best weights may lie where the values diverge: give a :horizon, a :discount or another :init",
        };
        warnings.push(format!("the fit did not converge in {} iterations; {advice}", minimum.iterations));
    }
    Ok(Estimate {
        weights: penalised.weights,
        iterations: minimum.iterations,
        converged: minimum.converged,
        interrupted,
        warnings,
    })
}

const UNMATCHED: &str = "no policy can expect the features that the episodes show";
