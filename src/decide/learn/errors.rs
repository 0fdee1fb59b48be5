//! How well the data determine the weights.
//!
//! The curvature comes from central differences of the exact gradient. For the likelihood its inverse is the covariance
//! of the weights. The dual is no log probability, so there the covariance is the sandwich of Huber (1967), with the
//! spread of the episodes' own gradients between two inverses.

use nalgebra::{DMatrix, DVector};

use super::{Estimate, Loss, Penalised};
use crate::answer::Watcher;
use crate::decide::settings::{Learning, Objective};

/// In scaled weights, whose curvatures are near 1.
const STEP: f64 = 1e-4;
const NO_CURVATURE: f64 = 1e-9;
/// An eigenvalue of the information, as a correlation matrix, below which weights are taken to be confounded.
const CONFOUNDED: f64 = 1e-4;

/// The standard error of each weight of `estimate` that has one. It adds a warning for those that the data leave open.
pub fn standard_errors(
    loss: &mut dyn Loss,
    learning: &Learning,
    actions: usize,
    estimate: &mut Estimate,
    watcher: &dyn Watcher,
) -> Vec<Option<f64>> {
    let mut penalised = Penalised::new(loss, learning.l2, actions, estimate.weights.clone());
    let (centre, mut errors) = (penalised.position(), vec![None; estimate.weights.len()]);
    let (mut curvatures, mut scores) = (Vec::new(), Vec::new());
    for moved in 0..centre.len() {
        estimate.interrupted |= watcher.should_stop();
        if estimate.interrupted {
            return errors;
        }
        let mut beside = |step: f64| {
            let mut at = centre.clone();
            at[moved] += step;
            let gradient = penalised.evaluate(&at).ok()?.gradient;
            Some((DVector::from(gradient), DVector::from(penalised.loss.episode_losses())))
        };
        let Some((above, below)) = beside(STEP).zip(beside(-STEP)) else { return errors };
        curvatures.push((above.0 - below.0) / (2.0 * STEP));
        scores.push((above.1 - below.1) / (2.0 * STEP));
        watcher.advance(1, Some(centre.len() as u64), "standard errors");
    }
    if centre.is_empty() {
        return errors;
    }
    let curvature = DMatrix::from_columns(&curvatures).symmetric_part();
    let prior = DMatrix::from_diagonal(&penalised.stiffness().into());
    let (silent, confounded) = left_open(&(&curvature - &prior));
    let names = |group: &[usize]| {
        let names: Vec<_> = group.iter().map(|&free| &*penalised.loss.weights()[penalised.free[free]].name).collect();
        match names.split_last() {
            Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            _ => names.concat(),
        }
    };
    if !silent.is_empty() {
        let names = names(&silent);
        estimate.warnings.push(format!("the data say nothing about {names}: no demonstrated choice depends on it"));
    }
    for group in &confounded {
        let (names, advice) = (names(group), "hold one with :fixed, or drop its feature");
        estimate.warnings.push(format!("the data cannot tell {names} apart, only a mixture of them; {advice}"));
    }

    let (count, scores) = (centre.len(), DMatrix::from_columns(&scores));
    let Some(mut covariance) = inverse_where_curved(curvature) else { return errors };
    if learning.objective == Objective::FeatureMatching {
        if scores.nrows() <= count {
            estimate.warnings.push("standard errors for :feature-matching need more episodes than weights".into());
            return errors;
        }
        let spread = scores.tr_mul(&scores) * (scores.nrows() as f64 / (scores.nrows() - count) as f64);
        covariance = &covariance * (spread + prior) * &covariance;
    }
    let is_open =
        |free: &usize| learning.l2 == 0.0 && silent.iter().chain(confounded.iter().flatten()).any(|open| open == free);
    for free in (0..count).filter(|free| !is_open(free)) {
        errors[penalised.free[free]] = Some(covariance[(free, free)].sqrt() / penalised.scales[free]);
    }
    errors
}

/// The weights that `information` says nothing about, and the groups of which it fixes only a mixture.
fn left_open(information: &DMatrix<f64>) -> (Vec<usize>, Vec<Vec<usize>>) {
    let (silent, known): (Vec<_>, Vec<_>) =
        (0..information.nrows()).partition(|&index| information[(index, index)].abs() < NO_CURVATURE);
    if known.is_empty() {
        return (silent, Vec::new());
    }
    let spread = |index: usize| information[(known[index], known[index])].abs().sqrt();
    let correlation = |i: usize, j: usize| information[(known[i], known[j])] / (spread(i) * spread(j));
    let eigen = DMatrix::from_fn(known.len(), known.len(), correlation).symmetric_eigen();
    let flat: Vec<_> = (0..known.len()).filter(|&index| eigen.eigenvalues[index].abs() < CONFOUNDED).collect();
    // The projection on the flat directions links the weights that trade off, whichever basis was found for them.
    let directions = eigen.eigenvectors.select_columns(&flat);
    let projection = &directions * directions.transpose();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for index in (0..known.len()).filter(|&index| projection[(index, index)] > 1e-3) {
        let is_linked = |group: &Vec<usize>| group.iter().any(|&other| projection[(index, other)].abs() > 1e-3);
        let mut group: Vec<_> = groups.extract_if(.., |group| is_linked(group)).flatten().chain([index]).collect();
        group.sort_unstable();
        groups.push(group);
    }
    groups.iter_mut().flatten().for_each(|index| *index = known[*index]);
    (silent, groups)
}

/// The pseudo-inverse of `curvature`, unless it curves downwards somewhere.
fn inverse_where_curved(curvature: DMatrix<f64>) -> Option<DMatrix<f64>> {
    let mut eigen = curvature.symmetric_eigen();
    let noise = NO_CURVATURE * eigen.eigenvalues.max().max(1.0);
    (eigen.eigenvalues.min() > -100.0 * noise).then(|| {
        eigen.eigenvalues.apply(|value| *value = if *value > noise { value.recip() } else { 0.0 });
        eigen.recompose()
    })
}
