//! The bijection between an interval and the whole line, on which a chain can take any step.

use crate::math::{exp, ln};

/// The bounds may be infinite.
#[derive(Clone, Copy)]
pub struct Transform {
    pub low: f64,
    pub high: f64,
}

impl Transform {
    pub fn is_identity(self) -> bool {
        self.low.is_infinite() && self.high.is_infinite()
    }

    #[inline]
    pub fn unconstrain(self, x: f64) -> f64 {
        let Transform { low, high } = self;
        match (low.is_finite(), high.is_finite()) {
            (false, false) => x,
            (true, false) => ln(x - low),
            (false, true) => ln(high - x),
            (true, true) => ln((x - low) / (high - x)),
        }
    }

    #[inline]
    pub fn constrain(self, unconstrained: f64) -> f64 {
        let Transform { low, high } = self;
        match (low.is_finite(), high.is_finite()) {
            (false, false) => unconstrained,
            (true, false) => low + exp(unconstrained),
            (false, true) => high - exp(unconstrained),
            (true, true) => low + (high - low) / (1.0 + exp(-unconstrained)),
        }
    }

    /// The log of the slope of [`Transform::constrain`] where it gives `x`, but for a constant.
    ///
    /// A draw that would round to a bound is clamped beside it, and holds more than its density says. So no move starts
    /// or ends that near to one, and only a draw from the prior goes there.
    #[inline]
    pub fn log_jacobian(self, x: f64) -> Option<f64> {
        let mut log_jacobian = 0.0;
        for (bound, gap) in [(self.low, x - self.low), (self.high, self.high - x)] {
            if bound.is_finite() {
                let is_clear = gap > (1e-12 * bound.abs()).max(1e-290);
                log_jacobian += ln(is_clear.then_some(gap)?);
            }
        }
        (x.abs() < 1e290).then_some(log_jacobian)
    }

    /// `x` after a step on the unconstrained scale, with the log of the Jacobian of that move.
    #[inline]
    pub fn walk(self, x: f64, step: f64) -> Option<(f64, f64)> {
        let moved = self.constrain(self.unconstrain(x) + step);
        Some((moved, self.log_jacobian(moved)? - self.log_jacobian(x)?))
    }
}
