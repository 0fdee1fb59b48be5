//! An independence move (Tierney 1994): new values for several doubles, from a t distribution fitted to their posterior.
//!
//! Where the posterior is about Gaussian, as in most regressions, each accepted leap is a fresh draw.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;
use rand_distr::ChiSquared;

use super::laplace::Gaussian;
use super::scale::Scale;
use crate::math::standard_normal;
use crate::random::Rng;

/// Warm-up judges the fit on this many leaps at a time, and drops it if too few are accepted.
const TRIAL: usize = 32;
const LEAST_ACCEPTED: usize = 5;

pub struct Leap {
    scales: Vec<Scale>,
    /// On the free scales.
    fit: Gaussian,
    whitening: DMatrix<f64>,
    freedom: f64,
    spread: ChiSquared<f64>,
    tried: usize,
    accepted: usize,
    /// Scratch space.
    free: DVector<f64>,
    white: DVector<f64>,
}

/// Sets `values` to the doubles at `free`, and gives the log of the Jacobian there.
pub fn place(scales: &[Scale], free: &DVector<f64>, values: &mut [f64]) -> Option<f64> {
    let each = scales.iter().zip(free).zip(values).map(|((scale, &free), value)| {
        *value = scale.bound(free);
        scale.log_jacobian(*value)
    });
    each.sum()
}

impl Leap {
    pub fn new(scales: Vec<Scale>, fit: Gaussian) -> Option<Leap> {
        // Heavy tails cover a skewed posterior, but in many dimensions they would miss a Gaussian one.
        let (freedom, free) = (4.0 + 2.0 * scales.len() as f64, DVector::zeros(scales.len()));
        let (whitening, spread) = (fit.axes.clone().try_inverse()?, ChiSquared::new(freedom).ok()?);
        Some(Leap { scales, fit, whitening, freedom, spread, tried: 0, accepted: 0, white: free.clone(), free })
    }

    /// Replaces `values`, and gives the log of the chance of proposing the way back over that of this way.
    ///
    /// A program may overflow far out in a tail, so no leap ends there. None starts there either, except in warm-up.
    pub fn propose(&mut self, values: &mut [f64], tuning: bool, rng: &mut Rng) -> Option<f64> {
        let (count, mut log_jacobian) = (values.len() as f64, 0.0);
        for (index, (scale, &value)) in self.scales.iter().zip(&*values).enumerate() {
            self.free[index] = scale.free(value) - self.fit.centre[index];
            log_jacobian -= scale.log_jacobian(value)?;
        }
        self.white.gemv(1.0, &self.whitening, &self.free, 0.0);
        let from = self.white.norm_squared();
        let stretch = (self.freedom / rng.sample(self.spread)).sqrt();
        self.white.apply(|coordinate| *coordinate = stretch * standard_normal(rng));
        let (to, furthest) = (self.white.norm_squared(), 40.0 + 4.0 * count);
        (to < furthest && (tuning || from < furthest)).then_some(())?;
        self.free.copy_from(&self.fit.centre);
        self.free.gemv(1.0, &self.fit.axes, &self.white, 1.0);
        log_jacobian += place(&self.scales, &self.free, values)?;
        Some(log_jacobian + 0.5 * (self.freedom + count) * ((self.freedom + to) / (self.freedom + from)).ln())
    }

    /// Takes in a leap of warm-up, and says whether the fit is still worth using.
    pub fn judge(&mut self, accepted: bool) -> bool {
        (self.tried, self.accepted) = (self.tried + 1, self.accepted + usize::from(accepted));
        !self.tried.is_multiple_of(TRIAL) || std::mem::take(&mut self.accepted) >= LEAST_ACCEPTED
    }
}
