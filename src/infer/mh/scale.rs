//! A double between two bounds, seen on a scale that has none.

/// The bounds, which may be infinite.
#[derive(Clone, Copy)]
pub struct Scale(pub f64, pub f64);

impl Scale {
    pub const LINE: Scale = Scale(f64::NEG_INFINITY, f64::INFINITY);

    #[inline]
    pub fn free(self, x: f64) -> f64 {
        let Scale(low, high) = self;
        match (low.is_finite(), high.is_finite()) {
            (false, false) => x,
            (true, false) => (x - low).ln(),
            (false, true) => (high - x).ln(),
            (true, true) => ((x - low) / (high - x)).ln(),
        }
    }

    /// The inverse of [`Scale::free`].
    #[inline]
    pub fn bound(self, free: f64) -> f64 {
        let Scale(low, high) = self;
        match (low.is_finite(), high.is_finite()) {
            (false, false) => free,
            (true, false) => low + free.exp(),
            (false, true) => high - free.exp(),
            (true, true) => low + (high - low) / (1.0 + (-free).exp()),
        }
    }

    /// The log of the slope of [`Scale::bound`] where it gives `x`, but for a constant.
    ///
    /// A draw that would round to a bound is clamped beside it, and holds more than its density says. So no move starts
    /// or ends that near to one, and only a draw from the prior goes there.
    #[inline]
    pub fn log_jacobian(self, x: f64) -> Option<f64> {
        let mut log_jacobian = 0.0;
        for (bound, gap) in [(self.0, x - self.0), (self.1, self.1 - x)].into_iter().filter(|side| side.0.is_finite()) {
            (gap > (1e-12 * bound.abs()).max(1e-290)).then_some(())?;
            log_jacobian += gap.ln();
        }
        (x.abs() < 1e290).then_some(log_jacobian)
    }

    /// `x` after a step on the free scale, with the log of the Jacobian of that move.
    #[inline]
    pub fn walk(self, x: f64, step: f64) -> Option<(f64, f64)> {
        let moved = self.bound(self.free(x) + step);
        Some((moved, self.log_jacobian(moved)? - self.log_jacobian(x)?))
    }
}
