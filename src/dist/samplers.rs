//! The draws that several families are built on. None fails or leaves its support, whatever the parameters.

use rand::RngExt;
use rand_distr::{Binomial, Exp1, Poisson};

use super::domain::LARGEST;
pub use crate::math::standard_normal;
use crate::math::{exp, ln};
use crate::random::Rng;

#[inline(always)]
pub fn unit(rng: &mut Rng) -> f64 {
    rng.random()
}

#[inline(always)]
pub fn standard_exponential(rng: &mut Rng) -> f64 {
    // Past 7.7, `rand_distr` takes the system's logarithm. The distribution has no memory, so the rest is drawn anew.
    const TAIL: f64 = 7.5;
    let draw: f64 = rng.sample(Exp1);
    if draw < TAIL { draw } else { TAIL - ln(1.0 - unit(rng)) }
}

/// `location + offset`, kept so that it and its distance from the location are finite.
#[inline(always)]
pub fn shifted(location: f64, offset: f64) -> f64 {
    (location + offset.clamp(f64::MIN / 4.0, f64::MAX / 4.0)).clamp(f64::MIN, f64::MAX)
}

/// A positive draw that may have rounded to 0 or overflowed, kept where it and its inverse are finite.
#[inline(always)]
pub fn positive(x: f64) -> f64 {
    x.clamp(f64::MIN_POSITIVE, LARGEST)
}

/// A draw from a gamma distribution of rate 1, as `(factor, exponent)` for `factor * exp(exponent)`, since half the
/// draws of a shape of 0.001 are below the least double (Marsaglia and Tsang 2000).
#[inline]
pub fn gamma_parts(shape: f64, rng: &mut Rng) -> (f64, f64) {
    let (boosted, exponent) = match shape < 1.0 {
        true => (shape + 1.0, -standard_exponential(rng) / shape.max(1.0 / LARGEST)),
        false => (shape, 0.0),
    };
    let centre = boosted - 1.0 / 3.0;
    let slope = 1.0 / (9.0 * centre).sqrt();
    loop {
        let noise = standard_normal(rng);
        let cube = (1.0 + slope * noise).powi(3);
        let (square, bar) = (noise * noise, 1.0 - unit(rng));
        let is_surely_kept = bar < 1.0 - 0.0331 * square * square;
        if cube > 0.0 && (is_surely_kept || ln(bar) < 0.5 * square + centre * (1.0 - cube + ln(cube))) {
            return ((centre * cube).max(f64::MIN_POSITIVE), exponent);
        }
    }
}

/// The log of a draw from a gamma distribution of rate 1.
#[inline]
pub fn log_gamma(shape: f64, rng: &mut Rng) -> f64 {
    let (factor, exponent) = gamma_parts(shape, rng);
    ln(factor) + exponent
}

#[inline]
pub fn gamma(shape: f64, rate: f64, rng: &mut Rng) -> f64 {
    let (factor, exponent) = gamma_parts(shape, rng);
    positive(if exponent == 0.0 { factor / rate } else { exp(ln(factor) + exponent - ln(rate)) })
}

/// The factor by which a normal draw becomes one of Student's t.
pub fn student_factor(nu: f64, rng: &mut Rng) -> f64 {
    positive(exp(0.5 * (ln(half(nu)) - log_gamma(half(nu), rng))))
}

/// Half of the degrees of freedom, which must not round to 0.
#[inline(always)]
pub fn half(nu: f64) -> f64 {
    (0.5 * nu).max(f64::MIN_POSITIVE)
}

/// An index by `probabilities` that sum to 1. Whatever rounding does, it is never one that has none.
pub fn index(probabilities: impl Iterator<Item = f64>, rng: &mut Rng) -> usize {
    let mut left = unit(rng);
    let mut chosen = 0;
    for (index, probability) in probabilities.enumerate().filter(|&(_, probability)| probability > 0.0) {
        chosen = index;
        left -= probability;
        if left < 0.0 {
            break;
        }
    }
    chosen
}

pub fn poisson(mean: f64, rng: &mut Rng) -> f64 {
    // Beyond this the exact method's own rounding is larger than the normal's error.
    if mean > 1e14 {
        return (mean + mean.sqrt() * standard_normal(rng)).round();
    }
    Poisson::new(mean).map_or(0.0, |poisson| rng.sample(poisson)).max(0.0)
}

pub fn binomial(trials: f64, chance: f64, rng: &mut Rng) -> f64 {
    // `rand_distr` rounds 1 - p. Below this, that errs by more than Poisson's limit, which is off by at most p.
    if chance < 1e-8 {
        return poisson(trials * chance, rng).min(trials);
    }
    Binomial::new(trials as u64, chance).map_or(0.0, |binomial| rng.sample(binomial) as f64).min(trials)
}
