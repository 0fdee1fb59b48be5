//! Cumulative probabilities as logs, so that they stay accurate however far out they are.

use std::f64::consts::FRAC_1_SQRT_2;

use super::special::{LN_ROOT_TAU, binomial_deviance, binomial_gaps, deviance, gamma_constant};
use super::{Standard, ln, ln_1p, log_complement};

/// The expansions need about the square root of the shape in terms. Past this many they give NaN.
const MOST_TERMS: u32 = 1 << 20;
/// From this shape on, the saddlepoint approximation is as close as rounding lets the expansions come.
const HUGE_SHAPE: f64 = 1e9;

/// The logs of the probabilities on either side of a point.
#[derive(Clone, Copy, Debug)]
pub struct Tails {
    /// At the point or under it.
    pub below: f64,
    pub above: f64,
}

impl Tails {
    pub const ALL_ABOVE: Tails = Tails { below: f64::NEG_INFINITY, above: 0.0 };
    pub const ALL_BELOW: Tails = Tails::ALL_ABOVE.mirrored();

    pub fn with_below(below: f64) -> Tails {
        Tails { below, above: log_complement(below) }
    }

    pub fn with_above(above: f64) -> Tails {
        Tails::with_below(above).mirrored()
    }

    /// The tails, given both. The log of the larger is too near 0 to have kept its digits, so it is found anew.
    pub fn by_smaller(below: f64, above: f64) -> Tails {
        if below < above { Tails::with_below(below) } else { Tails::with_above(above) }
    }

    /// The tails of a lifetime at a point, given the cumulative hazard there and its log.
    pub fn of_hazard(hazard: f64, log_hazard: f64) -> Tails {
        if hazard < 1e-20 { Tails { below: log_hazard, above: -hazard } } else { Tails::with_above(-hazard) }
    }

    /// By how much the probability below exceeds `share`, as a log of a ratio in the smaller tail.
    pub fn excess_over(self, share: f64) -> f64 {
        if share <= 0.5 { self.below - ln(share) } else { ln_1p(-share) - self.above }
    }

    /// Whether the probability below is at least `share`, but for rounding. Sums of masses often land on a round share.
    pub fn nearly_reach(self, share: f64) -> bool {
        let rounding = 1e-12 + if share <= 0.5 { 0.0 } else { 0.25 * f64::EPSILON / (1.0 - share) };
        self.above == f64::NEG_INFINITY || share < 1.0 && self.excess_over(share) >= -rounding
    }

    /// The tails of a symmetric distribution at `offset` from its centre, given the smaller one.
    pub fn symmetric(offset: f64, outer: f64) -> Tails {
        if offset < 0.0 { Tails::with_below(outer) } else { Tails::with_above(outer) }
    }

    pub const fn mirrored(self) -> Tails {
        Tails { below: self.above, above: self.below }
    }
}

/// The tails of the standard normal distribution.
pub fn normal(x: f64) -> Tails {
    let distance = x.abs();
    let outer = if distance < 30.0 {
        ln(0.5 * libm::erfc(distance * FRAC_1_SQRT_2))
    } else {
        // Laplace's fraction for Mills' ratio takes over before `erfc` underflows.
        let fraction = (1..10).rev().fold(distance, |rest, term| distance + f64::from(term) / rest);
        -0.5 * distance * distance - LN_ROOT_TAU - ln(fraction)
    };
    Tails::symmetric(x, outer)
}

/// The saddlepoint approximation (Barndorff-Nielsen 1986), at `standard` deviations from the mean.
fn saddlepoint(standard: f64, deviance: f64, skewness: f64) -> Tails {
    let root = (2.0 * deviance).sqrt().copysign(standard);
    // Near the mean the correction is all rounding, and as good as its limit.
    let correction = if root.abs() < 1.0 || root.is_infinite() { skewness / 6.0 } else { ln(standard / root) / root };
    normal(root + correction)
}

/// The tails of a gamma distribution at `x >= 0`.
pub fn gamma(shape: f64, rate: f64, x: f64) -> Tails {
    let scaled = rate * x;
    let deviance = deviance::<Standard>(shape, rate, x);
    let front = gamma_constant(shape) - deviance;
    if scaled == f64::INFINITY {
        Tails::ALL_BELOW
    } else if shape > HUGE_SHAPE {
        saddlepoint((scaled - shape) / shape.sqrt(), deviance, 2.0 / shape.sqrt())
    } else if scaled < shape + 1.0 {
        let (mut sum, mut term) = (1.0, 1.0);
        let converged = (1..MOST_TERMS).any(|index| {
            term *= scaled / (shape + f64::from(index));
            sum += term;
            term < sum * 1e-17
        });
        Tails::with_below(if converged { front - ln(shape) + ln(sum) } else { f64::NAN })
    } else {
        let first = scaled - shape + 1.0;
        Tails::with_above(front - ln(continued_fraction(first, |n| (n * (shape - n), first + 2.0 * n))))
    }
}

/// The tails of a beta distribution at a point whose distances from 0 and from 1 are given.
pub fn beta([a, b]: [f64; 2], [x, complement]: [f64; 2]) -> Tails {
    if a.min(b) > HUGE_SHAPE {
        let sd = (a / (a + b) * b).sqrt();
        let deviance = binomial_deviance::<Standard>([a, b], [x, complement]);
        return saddlepoint((b * x - a * complement) / sd, deviance, 2.0 * (b - a) / (a + b) / sd);
    }
    // This fraction (DiDonato and Morris 1992) takes the distance from the mean whole, so nothing cancels near 1.
    let lower = |[a, b]: [f64; 2], [x, complement]: [f64; 2]| {
        let front = binomial_gaps(a, b) - binomial_deviance::<Standard>([a, b], [x, complement]) + ln(b / (a + b));
        let distance = a * complement - b * x + 1.0;
        let fraction = continued_fraction(distance, |n| {
            let (before, after) = (a + (2.0 * n - 1.0), a + (2.0 * n + 1.0));
            let rise = n * ((b - n) * x);
            let carried = if n == 1.0 { 1.0 } else { (a + (n - 1.0)) / before };
            let numerator = carried * ((a + b + (n - 1.0)) * x / before) * rise;
            (numerator, n + rise / before + (a + n) / after * (distance + n * (1.0 + complement)))
        });
        Tails::with_below(front + ln_1p(a) - ln(fraction))
    };
    if x * (b + 1.0) < complement * (a + 1.0) {
        lower([a, b], [x, complement])
    } else {
        lower([b, a], [complement, x]).mirrored()
    }
}

/// `first + a1 / (b1 + a2 / (b2 + ...))`, where `term(n)` is `(an, bn)`, by Lentz's method.
fn continued_fraction(first: f64, term: impl Fn(f64) -> (f64, f64)) -> f64 {
    let nonzero = |x: f64| if x == 0.0 { 1e-300 } else { x };
    let (mut value, mut numerators, mut denominators) = (first, first, 0.0);
    let mut last_change = f64::INFINITY;
    for index in 1..MOST_TERMS {
        let (a, b) = term(f64::from(index));
        numerators = nonzero(b + a / numerators);
        denominators = 1.0 / nonzero(b + a * denominators);
        value *= numerators * denominators;
        // A term may happen to be near 0, so one small step proves nothing.
        let change = (numerators * denominators - 1.0).abs();
        if change + last_change < 1e-15 {
            return value;
        }
        last_change = change;
    }
    f64::NAN
}
