//! The Gaussian that matches a log density at its mode, by Newton's method on differences.
//!
//! Each round takes its differences along the axes of the last round's fit, so a narrow ridge is measured as well as a
//! round hill.

use nalgebra::{DMatrix, DVector};

const MOST_ROUNDS: usize = 10;
/// The spacing of the differences, in standard deviations.
const SPACING: f64 = 0.5;
/// A flatter direction is taken to curve this much, so that no axis grows more than tenfold in a round.
const LEAST_CURVATURE: f64 = 0.01;
/// Where some direction is that flat, Newton's step means little, and is cut to this many standard deviations.
const LONGEST_BLIND_STEP: f64 = 3.0;

pub struct Gaussian {
    pub centre: DVector<f64>,
    /// A square root of the covariance.
    pub axes: DMatrix<f64>,
}

/// Climbs from `centre`. `log_density` gives none outside the support, and there is no fit if no mode is found.
pub fn fit(mut centre: DVector<f64>, mut log_density: impl FnMut(&DVector<f64>) -> Option<f64>) -> Option<Gaussian> {
    let mut height = log_density(&centre)?;
    let widths = (0..centre.len()).map(|index| width(&centre, height, index, &mut log_density));
    let mut axes = DMatrix::from_diagonal(&DVector::from_vec(widths.collect::<Option<_>>()?));
    for _ in 0..MOST_ROUNDS {
        let (slope, curvature) = differences(&axes, |offset| Some(log_density(&(&centre + offset))? - height))?;
        let mut eigen = curvature.try_symmetric_eigen(f64::EPSILON, 1000)?;
        let is_hill = eigen.eigenvalues.min() > LEAST_CURVATURE;
        eigen.eigenvalues.apply(|curvature| *curvature = curvature.abs().max(LEAST_CURVATURE).sqrt().recip());
        let stretch = eigen.recompose();
        axes *= &stretch;
        let step = (stretch * slope).cap_magnitude(if is_hill { f64::INFINITY } else { LONGEST_BLIND_STEP });
        let (start, foretold) = (height, 0.5 * step.norm_squared());
        for share in [1.0, 0.4, 0.1, 0.02, 0.002] {
            let further = &centre + &axes * &step * share;
            if let Some(higher) = log_density(&further).filter(|&higher| higher > height) {
                (centre, height) = (further, higher);
                break;
            }
        }
        if is_hill && (height - start - foretold).abs() < 0.1 {
            return Some(Gaussian { centre, axes });
        }
    }
    None
}

/// About the standard deviation of one coordinate, with the others held.
fn width(
    centre: &DVector<f64>,
    height: f64,
    index: usize,
    log_density: &mut impl FnMut(&DVector<f64>) -> Option<f64>,
) -> Option<f64> {
    let (mut width, mut point) = (0.1, centre.clone());
    for _ in 0..16 {
        let mut fall = |offset: f64| {
            point[index] = centre[index] + offset;
            log_density(&point).map_or(f64::INFINITY, |there| height - there)
        };
        let bend = (fall(width) + fall(-width)).abs();
        width *= bend.sqrt().recip().clamp(0.05, 20.0);
        if (0.01..10.0).contains(&bend) {
            return Some(width);
        }
    }
    None
}

/// The gradient along `axes`, and the negated Hessian. `rise` is the change in the log density for an offset.
fn differences(
    axes: &DMatrix<f64>,
    mut rise: impl FnMut(DVector<f64>) -> Option<f64>,
) -> Option<(DVector<f64>, DMatrix<f64>)> {
    let (count, steps) = (axes.ncols(), axes * SPACING);
    let (mut slope, mut curvature, mut ahead) = (DVector::zeros(count), DMatrix::zeros(count, count), Vec::new());
    for one in 0..count {
        let (forth, back) = (rise(steps.column(one).into())?, rise(-steps.column(one))?);
        (slope[one], curvature[(one, one)]) = ((forth - back) / (2.0 * SPACING), -(forth + back));
        for (other, alone) in ahead.iter().enumerate() {
            let bend = forth + alone - rise(steps.column(one) + steps.column(other))?;
            (curvature[(one, other)], curvature[(other, one)]) = (bend, bend);
        }
        ahead.push(forth);
    }
    Some((slope, curvature / (SPACING * SPACING)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_ridge_is_found_from_far_away() {
        let (mean, covariance) =
            (DVector::from_vec(vec![300.0, -0.02]), DMatrix::from_vec(2, 2, vec![1e4, -0.99999, -0.99999, 1e-4]));
        let precision = covariance.clone().try_inverse().unwrap();
        let found =
            fit(DVector::from_vec(vec![0.0, 0.0]), |x| Some(-0.5 * (x - &mean).dot(&(&precision * (x - &mean)))))
                .unwrap();
        let whitened = found.axes.transpose() * &precision * &found.axes;
        assert!((whitened - DMatrix::identity(2, 2)).norm() < 1e-3);
        assert!((found.axes.try_inverse().unwrap() * (found.centre - mean)).norm() < 1e-3);
    }

    #[test]
    fn a_slope_with_no_top_has_no_fit() {
        assert!(fit(DVector::from_vec(vec![0.0]), |x| Some(x[0])).is_none());
        assert!(fit(DVector::from_vec(vec![1.0, 1.0]), |x| Some(x[0] * x[0] - x[1] * x[1])).is_none());
    }
}
