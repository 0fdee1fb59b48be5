//! The mass matrix: a scale for each coordinate, and a stretch along a few directions.
//!
//! It is the one that brings the posterior nearest to a standard Gaussian in Fisher divergence, as in nutpie (Seyboldt,
//! Carlson and Carpenter 2026): the geometric mean of the draws' covariance and of the inverse of the gradients'. For a
//! Gaussian that is exact from any few points, so it needs far less warm-up than the draws alone would.

use multiversion::multiversion;
use nalgebra::DMatrix;

use super::trajectory::Point;
use crate::math::{add_scaled, long_dot, striped_dot, variance_and_mean};

/// With up to so many coordinates, and twice as many points, all directions are searched.
const MOST_DENSE: usize = 64;
/// Otherwise it is at most so many of those in which the draws vary most, and as many for the gradients.
const MOST_LEADING: usize = 16;
const POWER_ITERATIONS: usize = 2;
/// A direction is stretched if its variance is off by more than this factor.
const LEAST_DENSE_MISFIT: f64 = 1.3;
const LEAST_MISFIT: f64 = 2.0;

pub struct Metric {
    scales: Vec<f64>,
    /// Orthonormal vectors, end to end.
    directions: Vec<f64>,
    /// For each direction, its sd less 1.
    stretches: Vec<f64>,
}

/// Fills `stretched` with `vector` after each of the `stretches`.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
fn stretch(directions: &[f64], stretches: &[f64], vector: &[f64], stretched: &mut [f64]) {
    stretched.copy_from_slice(vector);
    for (direction, stretch) in directions.chunks_exact(vector.len()).zip(stretches) {
        let amount = stretch * striped_dot(direction, vector);
        stretched.iter_mut().zip(direction).for_each(|(sum, entry)| *sum += amount * entry);
    }
}

impl Metric {
    pub fn identity(dimension: usize) -> Metric {
        Metric { scales: vec![1.0; dimension], directions: Vec::new(), stretches: Vec::new() }
    }

    /// Fills `shift` with the change of position that `momentum` makes in some `time`.
    #[inline]
    pub fn shift(&self, momentum: &[f64], time: f64, shift: &mut [f64]) {
        stretch(&self.directions, &self.stretches, momentum, shift);
        shift.iter_mut().zip(&self.scales).for_each(|(shift, scale)| *shift *= time * scale);
    }

    /// Fills `force` with `gradient` in the metric's coordinates.
    #[inline]
    pub fn force(&self, gradient: &[f64], scratch: &mut [f64], force: &mut [f64]) {
        scratch.iter_mut().zip(gradient).zip(&self.scales).for_each(|((own, partial), scale)| *own = partial * scale);
        stretch(&self.directions, &self.stretches, scratch, force);
    }

    /// Fits it to `points`. A coordinate that has not varied keeps its scale.
    pub fn fit(&mut self, points: &[Point]) {
        let dimension = self.scales.len();
        // A column for each point, scaled and about the mean.
        let mut draws = DMatrix::from_fn(dimension, points.len(), |row, point| points[point].position[row]);
        let mut gradients = DMatrix::from_fn(dimension, points.len(), |row, point| points[point].gradient[row]);
        for (row, scale) in self.scales.iter_mut().enumerate() {
            let moments = |of: &DMatrix<f64>| variance_and_mean(&Vec::from_iter(of.row(row).iter().copied()));
            let (of_draws, of_gradients) = (moments(&draws), moments(&gradients));
            let fitted = [(of_draws.0 / of_gradients.0).sqrt().sqrt(), of_draws.0.sqrt()];
            *scale = fitted.into_iter().find(|scale| scale.is_normal()).unwrap_or(*scale);
            draws.row_mut(row).apply(|draw| *draw = (*draw - of_draws.1) / *scale);
            gradients.row_mut(row).apply(|partial| *partial = (*partial - of_gradients.1) * *scale);
        }
        self.directions.clear();
        self.stretches.clear();
        let is_dense = dimension <= MOST_DENSE && 2 * dimension <= points.len();
        let basis = if is_dense { DMatrix::identity(dimension, dimension) } else { leading_basis(&draws, &gradients) };
        let covariance = |of: &DMatrix<f64>| {
            let projected = products(of, &basis);
            products(&projected, &projected)
        };
        let Some(variances) = geometric_mean(covariance(&draws), covariance(&gradients)) else { return };
        let least = if is_dense { LEAST_DENSE_MISFIT } else { LEAST_MISFIT };
        for (&variance, axis) in variances.eigenvalues.iter().zip(variances.eigenvectors.column_iter()) {
            if variance > 0.0 && variance.max(variance.recip()) > least {
                self.directions.extend(combination(&basis, axis.as_slice()));
                self.stretches.push(variance.sqrt() - 1.0);
            }
        }
    }
}

fn columns(matrix: &DMatrix<f64>) -> impl Iterator<Item = &[f64]> {
    matrix.as_slice().chunks_exact(matrix.nrows().max(1))
}

/// The dot product of each column of `a` with each of `b`.
fn products(a: &DMatrix<f64>, b: &DMatrix<f64>) -> DMatrix<f64> {
    let entries = columns(b).flat_map(|b| columns(a).map(move |a| long_dot(a, b)));
    DMatrix::from_iterator(a.ncols(), b.ncols(), entries)
}

/// The sum of each column times its weight.
fn combination(matrix: &DMatrix<f64>, weights: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; matrix.nrows()];
    columns(matrix).zip(weights).for_each(|(column, &weight)| add_scaled(weight, column, &mut sums));
    sums
}

/// Orthonormal columns that span `vectors`, by the method of Gram and Schmidt.
fn orthonormal(dimension: usize, vectors: impl Iterator<Item = Vec<f64>>) -> DMatrix<f64> {
    let mut basis: Vec<f64> = Vec::new();
    for mut vector in vectors {
        let before = long_dot(&vector, &vector);
        for known in basis.chunks_exact(dimension) {
            add_scaled(-long_dot(known, &vector), known, &mut vector);
        }
        let left = long_dot(&vector, &vector);
        if left > 1e-12 * before {
            let scale = left.sqrt().recip();
            basis.extend(vector.iter().map(|entry| entry * scale));
        }
    }
    DMatrix::from_vec(dimension, basis.len() / dimension, basis)
}

/// The directions in which the draws vary most, which are the widest, and those in which the gradients do, which are the
/// narrowest. They are found by subspace iteration, whose cost is linear in the dimension.
fn leading_basis(draws: &DMatrix<f64>, gradients: &DMatrix<f64>) -> DMatrix<f64> {
    let (dimension, count) = draws.shape();
    let rank = MOST_LEADING.min(count / 4).max(1);
    let leading = |points: &DMatrix<f64>| {
        let mut basis = orthonormal(dimension, columns(points).step_by(count / rank).take(rank).map(<[f64]>::to_vec));
        for _ in 0..POWER_ITERATIONS {
            basis =
                orthonormal(dimension, columns(&products(points, &basis)).map(|weights| combination(points, weights)));
        }
        basis
    };
    let (wide, narrow) = (leading(draws), leading(gradients));
    orthonormal(dimension, columns(&wide).chain(columns(&narrow)).map(<[f64]>::to_vec))
}

/// The matrix M for which M G M is D, given the covariances D of the draws and G of the gradients.
fn geometric_mean(
    mut draws: DMatrix<f64>,
    mut gradients: DMatrix<f64>,
) -> Option<nalgebra::SymmetricEigen<f64, nalgebra::Dyn>> {
    let size = draws.nrows();
    if size == 0 || !(draws.sum() + gradients.sum()).is_finite() {
        return None;
    }
    // A direction in which nothing has varied is left as it is.
    let floor = DMatrix::identity(size, size) * 1e-9 * (draws.trace() + gradients.trace()) / size as f64;
    draws += &floor;
    gradients += floor;
    let factor = gradients.cholesky()?.unpack();
    let mut middle = (factor.tr_mul(&draws) * &factor).try_symmetric_eigen(1e-13, 100 * size)?;
    middle.eigenvalues.apply(|value| *value = value.abs().sqrt());
    let half = factor.tr_solve_lower_triangular(&middle.recompose())?;
    factor.tr_solve_lower_triangular(&half.transpose())?.try_symmetric_eigen(1e-13, 100 * size)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::standard_normal;

    /// The greatest factor by which the curvature along one of some directions is off, after a fit to scattered points.
    fn misfit(dimension: usize, count: usize, spread: f64) -> f64 {
        // The variance is 1 across, and `spread` along the diagonal. Each coordinate then has its own unit.
        let unit = |index: usize| 0.01 * (1 + index % 7) as f64;
        let gradient = |position: &[f64]| {
            let mean = position.iter().enumerate().map(|(index, x)| x / unit(index)).sum::<f64>() / dimension as f64;
            let partial = |(index, x): (usize, &f64)| ((1.0 - 1.0 / spread) * mean - x / unit(index)) / unit(index);
            position.iter().enumerate().map(partial).collect::<Vec<f64>>()
        };
        let mut rng = crate::random::stream(1, &[]);
        let mut point = || {
            let along = (spread / dimension as f64).sqrt() * standard_normal(&mut rng);
            let position: Vec<f64> =
                (0..dimension).map(|index| unit(index) * (along + standard_normal(&mut rng))).collect();
            Point { gradient: gradient(&position), position, log_density: 0.0 }
        };
        let mut metric = Metric::identity(dimension);
        metric.fit(&Vec::from_iter((0..count).map(|_| point())));
        let curvature = |momentum: Vec<f64>| {
            let mut shift = vec![0.0; dimension];
            metric.shift(&momentum, 1.0, &mut shift);
            -long_dot(&shift, &gradient(&shift)) / long_dot(&momentum, &momentum)
        };
        let diagonal = (0..dimension).map(|index| unit(index) / metric.scales[index]).collect();
        let across = (0..dimension).map(|index| f64::from(index == 0) - f64::from(index == 1)).collect();
        [curvature(diagonal), curvature(across)].into_iter().map(|found| found.max(found.recip())).fold(0.0, f64::max)
    }

    #[test]
    fn a_ridge_is_made_round() {
        assert!(misfit(4, 10, 1e6) < 1.31);
        assert!(misfit(200, 100, 200.0) < 2.0);
    }
}
