//! Weights that never underflow, and cost little more than doubles.

use std::f64::consts::LN_2;
use std::ops::{Add, AddAssign, Div, Mul, MulAssign};

use super::{exp, ln};

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// What one unit of scale stands for, and the bounds of a fraction. A product of two is at most one unit out of them.
const UNIT: f64 = power_of_two(256);
const LOG_UNIT: f64 = 256.0 * LN_2;
const LEAST: f64 = power_of_two(-128);
const BOUND: f64 = power_of_two(128);

/// A number that is not negative, as a double with a further exponent. Each has one form, so they compare by their fields.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Scaled {
    pub scale: i32,
    pub fraction: f64,
}

impl Scaled {
    pub const ZERO: Scaled = Scaled { scale: i32::MIN, fraction: 0.0 };
    pub const ONE: Scaled = Scaled { scale: 0, fraction: 1.0 };

    /// `number` is finite.
    pub fn of(number: f64) -> Scaled {
        let mut scaled = Scaled { scale: 0, fraction: number };
        while scaled.fraction != 0.0 && !(LEAST..BOUND).contains(&scaled.fraction) {
            scaled = scaled.rescaled();
        }
        if number == 0.0 { Scaled::ZERO } else { scaled }
    }

    /// The scale saturates, beyond what [`Scaled::is_ordinary`] allows.
    pub fn of_log(log: f64) -> Scaled {
        if log == f64::NEG_INFINITY {
            return Scaled::ZERO;
        }
        let scale = (log / LOG_UNIT).round();
        Scaled {
            scale: (scale as i32).max(i32::MIN + 2),
            fraction: exp((log - scale * LOG_UNIT).clamp(-LOG_UNIT, LOG_UNIT)),
        }
        .in_bounds()
    }

    /// Whether it is positive, and so far from the ends of the range that it cannot have met them.
    #[inline]
    pub fn is_ordinary(self) -> bool {
        self.scale.unsigned_abs() < 1 << 20
    }

    /// A key that sorts as the numbers do.
    #[inline]
    pub fn rank(self) -> i128 {
        i128::from(self.scale) << 64 | i128::from(self.fraction.to_bits())
    }

    pub fn ln(self) -> f64 {
        ln(self.fraction) + f64::from(self.scale) * LOG_UNIT
    }

    /// The nearest double.
    #[inline]
    pub fn plain(self) -> f64 {
        if self.scale == 0 {
            return self.fraction;
        }
        let unit = if self.scale < 0 { UNIT.recip() } else { UNIT };
        (0..self.scale.unsigned_abs().min(6)).fold(self.fraction, |number, _| number * unit)
    }

    #[inline(always)]
    fn in_bounds(self) -> Scaled {
        if (LEAST..BOUND).contains(&self.fraction) { self } else { self.rescaled() }
    }

    fn rescaled(self) -> Scaled {
        match self.fraction {
            0.0 => Scaled::ZERO,
            ..LEAST => Scaled { scale: self.scale.saturating_sub(1), fraction: self.fraction * UNIT },
            _ => Scaled { scale: self.scale.saturating_add(1), fraction: self.fraction / UNIT },
        }
    }
}

impl Mul for Scaled {
    type Output = Scaled;

    #[inline(always)]
    fn mul(self, other: Scaled) -> Scaled {
        Scaled { scale: self.scale.saturating_add(other.scale), fraction: self.fraction * other.fraction }.in_bounds()
    }
}

impl Div for Scaled {
    type Output = Scaled;

    /// The divisor is not zero.
    #[inline(always)]
    fn div(self, other: Scaled) -> Scaled {
        Scaled { scale: self.scale.saturating_sub(other.scale), fraction: self.fraction / other.fraction }.in_bounds()
    }
}

impl Add for Scaled {
    type Output = Scaled;

    #[inline(always)]
    fn add(self, other: Scaled) -> Scaled {
        if self.scale == other.scale {
            return Scaled { scale: self.scale, fraction: self.fraction + other.fraction }.in_bounds();
        }
        let (greater, lesser) = if self.scale > other.scale { (self, other) } else { (other, self) };
        let added = if greater.scale - 1 == lesser.scale { lesser.fraction / UNIT } else { 0.0 };
        Scaled { scale: greater.scale, fraction: greater.fraction + added }.in_bounds()
    }
}

impl AddAssign for Scaled {
    #[inline(always)]
    fn add_assign(&mut self, other: Scaled) {
        *self = *self + other;
    }
}

impl MulAssign for Scaled {
    #[inline(always)]
    fn mul_assign(&mut self, other: Scaled) {
        *self = *self * other;
    }
}

impl std::iter::Sum for Scaled {
    fn sum<I: Iterator<Item = Scaled>>(terms: I) -> Scaled {
        terms.fold(Scaled::ZERO, Scaled::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::log_add;

    #[test]
    fn it_agrees_with_logs_far_outside_the_range_of_a_double() {
        let logs = [-1e6, -5000.3, -5000.0, -745.0, -88.8, -88.7, -1.0, 0.0, 88.7, 88.8, 900.0];
        let is_close = |scaled: Scaled, log: f64| (scaled.ln() - log).abs() < 1e-13 * (10.0 + log.abs());
        for (a, b) in logs.into_iter().flat_map(|a| logs.map(|b| (a, b))) {
            let (x, y) = (Scaled::of_log(a), Scaled::of_log(b));
            assert!(is_close(x + y, log_add(a, b)) && is_close(x + Scaled::ZERO, a), "{a} and {b}");
            assert!(((x * y).ln() - (a + b)).abs() < 1e-9 && ((x / y).ln() - (a - b)).abs() < 1e-9, "{a} and {b}");
            assert_eq!(x.partial_cmp(&y), a.partial_cmp(&b));
        }
        assert_eq!([0.0, 5e-324, 0.3, 1e308].map(|number| Scaled::of(number).plain()), [0.0, 5e-324, 0.3, 1e308]);
    }
}
