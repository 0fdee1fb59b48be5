//! A loss with a penalty on the squares of its weights, and the search for its minimum.

use nalgebra::DMatrix;

use super::{Estimate, Loss, Problem, Weight};
use crate::answer::Watcher;
use crate::decide::settings::Objective;
use crate::decide::solve::Divergence;
use crate::fault::{Fault, Result};
use crate::math::dot;
use crate::math::minimise::{Point, Surface, minimise};

/// A search that ends within this many evaluations of an infinite value was stopped by it.
const STOPPED_BY_EDGE: usize = 80;
/// A gradient that counts as zero, in nats for each standard error.
const LEVEL: f64 = 1e-7;
/// Under the default penalty, a search ends once this many iterations gain less than this share of its strength, in nats.
/// With many weights, the last digits of those that the data barely touch would take thousands more.
const PATIENCE: usize = 50;
const LEAST_PROGRESS: f64 = 1e-2;
/// A difference of more utility than this decides a choice outright.
const DECISIVE: f64 = 10.0;

/// The curvature of the penalty.
#[derive(Clone, Copy)]
pub enum Penalty {
    /// In each entry of the weights.
    OnWeights(f64),
    /// In the utility that each weight gives a typical step, which does not depend on the feature's units.
    OnUtilities(f64),
}

impl Penalty {
    fn on(self, weight: &Weight) -> f64 {
        match self {
            Penalty::OnWeights(l2) => l2 * weight.entries,
            Penalty::OnUtilities(strength) => strength * weight.entries * weight.unit() * weight.unit(),
        }
    }
}

/// A function of the free weights, each scaled so that the curvature is near 1.
pub struct Penalised<'a> {
    pub loss: &'a mut dyn Loss,
    /// All the weights, as they were evaluated last.
    weights: Vec<f64>,
    pub free: Vec<usize>,
    pub scales: Vec<f64>,
    /// The curvature of the penalty along each scaled weight.
    pub stiffness: Vec<f64>,
    /// For each scaled weight, the length that counts as 1 when convergence is judged.
    lengths: Vec<f64>,
    /// The number of evaluations since the last whose values diverged, if any did.
    since_divergence: Option<usize>,
}

impl<'a> Penalised<'a> {
    /// Starts at `fitted`, the weights of an earlier fit, or else where the loss says.
    pub fn new(loss: &'a mut dyn Loss, penalty: Penalty, actions: usize, fitted: Option<&[f64]>) -> Penalised<'a> {
        let all = loss.weights();
        let free: Vec<_> = (0..all.len()).filter(|&index| !all[index].fixed).collect();
        let (mut scales, mut stiffness, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for &index in &free {
            // A large weight shows that only a small part of its feature tells the options apart.
            let size = all[index].unit().min(fitted.map_or(f64::INFINITY, |fitted| DECISIVE / fitted[index].abs()));
            let curvature = penalty.on(&all[index]);
            let scale = Some((actions as f64 * size * size + curvature).sqrt()).filter(|scale| scale.is_normal());
            let scale = scale.unwrap_or(1.0);
            scales.push(scale);
            stiffness.push(curvature / (scale * scale));
            lengths.push(match penalty {
                // Accuracy is in the weights themselves, unless their units are extreme.
                Penalty::OnWeights(_) => scale * size.clamp(0.01, 10.0) / size,
                Penalty::OnUtilities(_) => scale / size,
            });
        }
        let weights = fitted.map_or_else(|| all.iter().map(|weight| weight.start).collect(), <[f64]>::to_vec);
        Penalised { loss, weights, free, scales, stiffness, lengths, since_divergence: None }
    }

    pub fn position(&self) -> Vec<f64> {
        self.free.iter().zip(&self.scales).map(|(&index, scale)| self.weights[index] * scale).collect()
    }

    fn move_to(&mut self, at: &[f64]) {
        for ((&index, scale), at) in self.free.iter().zip(&self.scales).zip(at) {
            self.weights[index] = at / scale;
        }
    }

    pub fn evaluate(&mut self, at: &[f64]) -> Result<Point, Divergence> {
        self.move_to(at);
        let (value, gradient) = self.loss.evaluate(&self.weights)?;
        let pulls: Vec<f64> = self.stiffness.iter().zip(at).map(|(stiffness, at)| stiffness * at).collect();
        let slopes = self.free.iter().zip(&self.scales).map(|(&index, scale)| gradient[index] / scale);
        let gradient: Vec<f64> = slopes.zip(&pulls).map(|(slope, pull)| slope + pull).collect();
        if !gradient.iter().chain([&value]).all(|number| number.is_finite()) {
            return Err(Divergence::default());
        }
        Ok(Point { at: at.to_vec(), value: value + dot(&pulls, at) / 2.0, gradient })
    }

    /// The second derivatives by the scaled weights, from those of the loss by all the weights.
    pub fn with_penalty(&self, curvature: &DMatrix<f64>) -> DMatrix<f64> {
        let Penalised { free, scales, stiffness, .. } = self;
        DMatrix::from_fn(free.len(), free.len(), |row, column| {
            let entry = curvature[(free[row], free[column])] / (scales[row] * scales[column]);
            if row == column { entry + stiffness[row] } else { entry }
        })
    }

    /// Evaluates as `soft-policy` would. Near the edge of divergence, a solution that starts from the last reaches further.
    fn evaluate_afresh(&mut self, at: &[f64]) -> Option<Point> {
        self.loss.forget();
        self.evaluate(at).ok()
    }

    /// A point that is safely finite, a little way back from `edge` to `start`. The finite ones are a convex set.
    fn off_the_edge(&mut self, edge: &Point, start: Point) -> Point {
        let mut shares = std::iter::successors(Some(1e-4), |share| Some(share * 4.0)).take_while(|&share| share < 1.0);
        let back = |share: f64| {
            edge.at.iter().zip(&start.at).map(|(edge, start)| edge + share * (start - edge)).collect::<Vec<_>>()
        };
        shares.find_map(|share| self.evaluate_afresh(&back(share))).unwrap_or(start)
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
        let point = self.evaluate(at);
        self.since_divergence = if point.is_ok() { self.since_divergence.map(|count| count + 1) } else { Some(0) };
        point.unwrap_or_else(|_| Point { at: at.to_vec(), value: f64::INFINITY, gradient: vec![0.0; at.len()] })
    }

    fn floor(&self) -> f64 {
        let curvatures =
            self.stiffness.iter().zip(&self.lengths).map(|(stiffness, length)| stiffness * length * length);
        curvatures.fold(f64::INFINITY, f64::min)
    }

    fn curvature(&self) -> Option<DMatrix<f64>> {
        self.loss.information().map(|information| self.with_penalty(&information))
    }
}

/// The weights that minimise `loss` plus `penalty`, starting from those of an earlier fit if there is one.
pub fn descend(loss: &mut dyn Loss, problem: Problem, penalty: Penalty, fitted: Option<&[f64]>) -> Result<Estimate> {
    let Problem { learning, actions, watcher, .. } = problem;
    let matching = learning.objective == Objective::FeatureMatching;
    let negative_is_unbounded = matching && loss.is_discrete() && loss.weights().iter().all(|weight| !weight.fixed);
    let mut penalised = Penalised::new(loss, penalty, actions, fitted);
    let start = penalised.finite_start(watcher)?;

    let (lengths, stiffness) = (penalised.lengths.clone(), penalised.stiffness.clone());
    let unpenalised = |point: &Point| {
        point.value - point.at.iter().zip(&stiffness).map(|(at, stiffness)| stiffness * at * at / 2.0).sum::<f64>()
    };
    let (mut unmatched, mut interrupted) = (false, false);
    let (mut values, mut is_spent) = (Vec::new(), false);
    let mut watch = |point: &Point| {
        let size = dot(&point.at, &point.at).sqrt();
        unmatched |= negative_is_unbounded && unpenalised(point) < -1e-9 * (actions as f64 + size);
        if matching && learning.l2 == Some(0.0) && (unmatched || size > 1e9) {
            return Err(Fault::new("no policy can expect the features that the episodes show, so with :l2 0 the weights grow without bound")
                .help("give a positive :l2, or fit by :likelihood, which allows for luck"));
        }
        watcher.advance(1, None, "iterations");
        interrupted = watcher.should_stop();
        values.push(point.value);
        if let (Penalty::OnUtilities(strength), Some(earlier)) = (penalty, values.iter().nth_back(PATIENCE)) {
            is_spent = earlier - point.value < LEAST_PROGRESS * strength;
        }
        Ok(!interrupted && !is_spent)
    };
    let minimum = minimise(&mut penalised, start.clone(), &lengths, &mut watch)?;
    let mut point = minimum.point;

    // So weak a penalty leaves the place of its minimum to rounding, along any direction that the data leave open.
    let is_level = matches!(penalty, Penalty::OnUtilities(_)) && dot(&point.gradient, &point.gradient).sqrt() < LEVEL;
    let has_stalled = !(minimum.converged || is_level || interrupted);
    let at_edge = match penalised.since_divergence {
        Some(count) => has_stalled && count < STOPPED_BY_EDGE || penalised.evaluate_afresh(&point.at).is_none(),
        None => false,
    };
    if at_edge {
        point = penalised.off_the_edge(&point, start);
    }
    penalised.move_to(&point.at);
    Ok(Estimate {
        weights: penalised.weights,
        loss: unpenalised(&point),
        penalty,
        iterations: minimum.iterations,
        converged: (is_spent || !has_stalled) && !interrupted && !at_edge,
        interrupted,
        at_edge,
        unmatched,
        unbounded: Vec::new(),
    })
}
