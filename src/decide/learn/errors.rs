//! How well the data determine the weights.
//!
//! The curvature comes from the loss, or else from central differences of its exact gradient. For the likelihood its
//! inverse is the covariance of the weights. The dual is no log probability, so there the covariance is the sandwich of
//! Huber (1967), with the covariance of the episodes' own gradients between two inverses.

use std::collections::BTreeMap;

use nalgebra::{DMatrix, DVector};

use super::penalised::Penalised;
use super::undetermined::{Mixture, Undetermined};
use super::{Estimate, Loss, Problem};
use crate::answer::Warning;
use crate::decide::settings::Objective;
use crate::math::PivotedCholesky;

/// In scaled weights, whose curvatures are near 1.
const STEP: f64 = 1e-3;
const NO_CURVATURE: f64 = 1e-9;
/// A weight is confounded with others if they explain all but this share of its information.
const CONFOUNDED: f64 = 1e-6;
/// A weight takes part in a mixture if it makes up this share of it.
const INVOLVED: f64 = 1e-3;
/// The covariance of more weights than this would dwarf the rest of the answer.
const MOST_COVARIED: usize = 300;
/// The most matrices of the curvature's size that are held at once.
const MATRICES: usize = 4;

/// What the curvature at an estimate says.
pub struct Uncertainty {
    /// For each weight that has one.
    pub standard_errors: Vec<Option<f64>>,
    /// Among the weights that have a standard error, in order.
    pub covariance: Option<Vec<Vec<f64>>>,
    pub undetermined: Undetermined,
    /// Says so if the standard errors are missing for want of episodes or of memory.
    pub lack: Option<Warning>,
}

/// If the watcher stops the work, `estimate` is marked as interrupted.
pub fn uncertainty(loss: &mut dyn Loss, problem: Problem, estimate: &mut Estimate) -> Uncertainty {
    let mut found = Uncertainty {
        standard_errors: vec![None; estimate.weights.len()],
        covariance: None,
        undetermined: Undetermined { unbounded: estimate.unbounded.clone(), ..Undetermined::default() },
        lack: None,
    };
    let weights = estimate.weights.len();
    if MATRICES * weights * weights * size_of::<f64>() > problem.max_memory {
        return Uncertainty { lack: Some(Warning::TooManyWeights { weights }), ..found };
    }
    let mut penalised = Penalised::new(loss, estimate.penalty, problem.actions, Some(&estimate.weights));
    let Some((mut curvature, scores)) = second_derivatives(&mut penalised, problem, estimate) else { return found };
    let with_prior = curvature.diagonal();
    curvature.set_diagonal(&(&with_prior - DVector::from_column_slice(&penalised.stiffness)));
    let information = Curvature::of(&curvature, CONFOUNDED);
    let (silent, mixtures) = information.left_open(&penalised);
    found.undetermined = Undetermined::new(estimate.unbounded.clone(), silent, mixtures);

    // A penalty that was asked for is a prior, which gives every weight an error. The default is no such thing.
    let has_prior = problem.learning.l2.is_some_and(|l2| l2 > 0.0);
    curvature.set_diagonal(&with_prior);
    let curvature = if has_prior { Curvature::of(&curvature, 0.0) } else { information };
    if !curvature.is_convex() {
        return found;
    }
    let size = penalised.free.len();
    let shifts = match scores {
        None => None,
        Some(scores) if scores.nrows() > size => {
            Some(curvature.shifts(&scores, has_prior.then_some(&penalised.stiffness)))
        }
        Some(_) => return Uncertainty { lack: Some(Warning::TooFewEpisodes), ..found },
    };
    let variances = match &shifts {
        None => curvature.factor.inverse_diagonal(),
        Some(shifts) => shifts.row_iter().map(|shifts| shifts.norm_squared()).collect(),
    };
    for ((&index, scale), variance) in penalised.free.iter().zip(&penalised.scales).zip(variances) {
        found.standard_errors[index] = Some(variance.sqrt() / scale);
    }
    for index in found.undetermined.all().into_iter().filter(|_| !has_prior) {
        found.standard_errors[index] = None;
    }
    if size <= MOST_COVARIED {
        let covariance = shifts.map_or_else(|| curvature.inverse(), |shifts| &shifts * shifts.transpose());
        let known = || (0..size).filter(|&free| found.standard_errors[penalised.free[free]].is_some());
        let entry = |row: usize, column: usize| {
            covariance[(row.min(column), row.max(column))] / (penalised.scales[row] * penalised.scales[column])
        };
        found.covariance = Some(known().map(|row| known().map(|column| entry(row, column)).collect()).collect());
    }
    found
}

/// The curvature and, for the dual, a row of each episode's gradient. There is none at the edge of divergence.
fn second_derivatives(
    penalised: &mut Penalised,
    problem: Problem,
    estimate: &mut Estimate,
) -> Option<(DMatrix<f64>, Option<DMatrix<f64>>)> {
    let centre = Some(penalised.position()).filter(|centre| !centre.is_empty() && !estimate.at_edge)?;
    let is_dual = problem.learning.objective == Objective::FeatureMatching;
    if !estimate.interrupted {
        penalised.evaluate(&centre).ok()?;
        let found = penalised.loss.second_order(problem.watcher);
        if let Some(found) = found.filter(|found| found.curvature.iter().all(|entry| entry.is_finite())) {
            let score = |episode, free: usize| found.slopes[(episode, penalised.free[free])] / penalised.scales[free];
            let scores = is_dual.then(|| DMatrix::from_fn(found.slopes.nrows(), centre.len(), score));
            return Some((penalised.with_penalty(&found.curvature), scores));
        }
    }
    let (mut curvatures, mut scores) = (Vec::new(), Vec::new());
    for moved in 0..centre.len() {
        estimate.interrupted |= problem.watcher.should_stop();
        if estimate.interrupted {
            return None;
        }
        let mut beside = |step: f64| {
            let mut at = centre.clone();
            at[moved] += step;
            let gradient = penalised.evaluate(&at).ok()?.gradient;
            let losses = if is_dual { penalised.loss.episode_losses().ok()? } else { Vec::new() };
            Some((DVector::from(gradient), DVector::from(losses)))
        };
        let (above, below) = (beside(STEP)?, beside(-STEP)?);
        curvatures.push((above.0 - below.0) / (2.0 * STEP));
        scores.push((above.1 - below.1) / (2.0 * STEP));
        problem.watcher.advance(1, Some(centre.len() as u64), "standard errors");
    }
    Some((DMatrix::from_columns(&curvatures).symmetric_part(), is_dual.then(|| DMatrix::from_columns(&scores))))
}

/// A matrix of second derivatives by the scaled weights, in factors.
struct Curvature {
    diagonal: DVector<f64>,
    /// For each weight, the curvature that counts as none.
    noise: DVector<f64>,
    factor: PivotedCholesky,
}

impl Curvature {
    fn of(matrix: &DMatrix<f64>, negligible_share: f64) -> Curvature {
        let diagonal = matrix.diagonal();
        let noise = diagonal.map(|entry| NO_CURVATURE.max(negligible_share * entry.abs()));
        Curvature { factor: PivotedCholesky::of(matrix, |index| noise[index]), diagonal, noise }
    }

    fn curves_down(&self, free: usize) -> bool {
        self.factor.remainders[free] < -100.0 * self.noise[free]
    }

    fn is_convex(&self) -> bool {
        !(0..self.diagonal.len()).any(|free| self.curves_down(free))
    }

    /// The weights that it says nothing about, and the groups of which it fixes only a mixture.
    fn left_open(&self, penalised: &Penalised) -> (Vec<usize>, Vec<Mixture>) {
        // Each group has the sum of its flat directions, in each of which one dependent weight grows by 1.
        let (mut silent, mut groups) = (Vec::new(), Vec::<BTreeMap<usize, f64>>::new());
        for dependent in self.factor.dependents().into_iter().filter(|&free| !self.curves_down(free)) {
            if self.diagonal[dependent] <= NO_CURVATURE {
                silent.push(penalised.free[dependent]);
                continue;
            }
            let direction = self.factor.null_vector(dependent);
            let part = |free: usize| direction[free].abs() * (self.diagonal[free] / self.diagonal[dependent]).sqrt();
            let shift = |free: usize| direction[free] / penalised.scales[free] * penalised.scales[dependent];
            let involved = (0..direction.len()).filter(|&free| part(free) > INVOLVED);
            let mut group: BTreeMap<usize, f64> = involved.map(|free| (penalised.free[free], shift(free))).collect();
            let is_linked = |other: &mut BTreeMap<usize, f64>| group.keys().any(|index| other.contains_key(index));
            let linked: Vec<_> = groups.extract_if(.., is_linked).flatten().collect();
            linked.into_iter().for_each(|(index, shift)| *group.entry(index).or_default() += shift);
            groups.push(group);
        }
        let mixture = |group: BTreeMap<usize, f64>| Mixture {
            is_common_shift: group.values().all(|shift| (shift - 1.0).abs() < 0.1),
            weights: group.into_keys().collect(),
        };
        (silent, groups.into_iter().map(mixture).collect())
    }

    /// The column `free` of the inverse.
    fn inverse_column(&self, free: usize) -> DVector<f64> {
        let unit: Vec<f64> = (0..self.diagonal.len()).map(|other| f64::from(other == free)).collect();
        self.factor.solve(&unit).into()
    }

    fn inverse(&self) -> DMatrix<f64> {
        DMatrix::from_columns(&(0..self.diagonal.len()).map(|free| self.inverse_column(free)).collect::<Vec<_>>())
    }

    /// As columns, how far each episode's gradient and each weight's prior move the estimate. The sandwich is the sum of
    /// their outer products.
    fn shifts(&self, scores: &DMatrix<f64>, prior: Option<&Vec<f64>>) -> DMatrix<f64> {
        let (episodes, count) = scores.shape();
        let correction = (episodes as f64 / (episodes - count) as f64).sqrt();
        let mut shifts = Vec::new();
        for score in scores.row_iter() {
            shifts.push(DVector::from(self.factor.solve(score.transpose().as_slice())) * correction);
        }
        for (free, stiffness) in prior.into_iter().flatten().enumerate() {
            shifts.push(self.inverse_column(free) * stiffness.sqrt());
        }
        DMatrix::from_columns(&shifts)
    }
}
