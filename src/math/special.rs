//! The gamma function and its kin, arranged so that nothing large cancels.
//!
//! The densities of counts and of gamma and beta variables follow Loader (2000), "Fast and accurate computation of
//! binomial probabilities": each is a few [`stirling_gap`]s and [`deviance`]s, all of which are small near the mode.

use std::sync::LazyLock;

pub use pxfm::f_digamma as digamma;

use super::Elementary;
use super::elementary::atanh_excess;
use super::{ln, ln_1p};

/// `ln √(2π)`.
pub const LN_ROOT_TAU: f64 = 0.918_938_533_204_672_8;
pub const LN_PI: f64 = 1.144_729_885_849_400_2;

/// From here on, five terms of Stirling's series give a whole double.
const STIRLING_FROM: f64 = 16.0;

/// `ln |Γ(x)|`.
#[inline]
pub fn ln_gamma(x: f64) -> f64 {
    libm::lgamma(x)
}

/// `ln x! - (x ln x - x)`, for `x >= 0`.
#[inline]
pub fn stirling_gap(x: f64) -> f64 {
    static OF_COUNTS: LazyLock<[f64; 128]> = LazyLock::new(|| std::array::from_fn(|count| gap_of(count as f64)));
    let count = x as usize;
    if count < 128 && count as f64 == x { OF_COUNTS[count] } else { gap_of(x) }
}

fn gap_of(x: f64) -> f64 {
    if x == 0.0 {
        0.0
    } else if x < STIRLING_FROM {
        ln_gamma(x + 1.0) - x * ln(x) + x
    } else {
        let series = [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
        let inverse_square = 1.0 / (x * x);
        0.5 * ln(x) + LN_ROOT_TAU + series.iter().fold(0.0, |sum, term| sum * inverse_square + term) / x
    }
}

/// `count ln(count / mean) + mean - count`, where the mean is `exposure * rate`, even if that product underflows.
#[inline(always)]
pub fn deviance<M: Elementary>(count: f64, exposure: f64, rate: f64) -> f64 {
    let mean = exposure * rate;
    let contrast = (0.5 * count - 0.5 * mean) / (0.5 * count + 0.5 * mean);
    if count == 0.0 || mean == f64::INFINITY {
        mean
    } else if contrast.abs() < 0.17 {
        contrast * (count - mean + count * atanh_excess(contrast))
    } else {
        let ratio = count / mean;
        let in_range = ratio.is_normal() && mean.is_normal();
        let log = if in_range { M::ln(ratio) } else { M::ln(count) - M::ln(exposure) - M::ln(rate) };
        count * log + (mean - count)
    }
}

/// The part of a binomial's log mass that does not depend on the chance. The counts need not be whole.
#[inline]
pub fn binomial_gaps(successes: f64, failures: f64) -> f64 {
    stirling_gap((successes + failures).min(f64::MAX)) - stirling_gap(successes) - stirling_gap(failures)
}

/// What is taken from [`binomial_gaps`] to give the log mass. The two chances sum to 1.
#[inline(always)]
pub fn binomial_deviance<M: Elementary>([successes, failures]: [f64; 2], [success, failure]: [f64; 2]) -> f64 {
    let trials = (successes + failures).min(f64::MAX);
    deviance::<M>(successes, trials, success) + deviance::<M>(failures, trials, failure)
}

/// The part of a gamma's log density that depends on the shape alone.
#[inline]
pub fn gamma_constant(shape: f64) -> f64 {
    ln(shape) - stirling_gap(shape)
}

/// What is added to [`gamma_constant`] to give the log density. At 0 it is the limit.
#[inline(always)]
pub fn gamma_rest<M: Elementary>(shape: f64, rate: f64, x: f64) -> f64 {
    if x > 0.0 {
        -M::ln(x) - deviance::<M>(shape, rate, x)
    } else if x == 0.0 && shape == 1.0 {
        M::ln(rate) + 1.0
    } else if x == 0.0 && shape < 1.0 {
        f64::INFINITY
    } else {
        f64::NEG_INFINITY
    }
}

/// `ln Γ(x + step) - ln Γ(x)`.
pub fn ln_gamma_step(x: f64, step: f64) -> f64 {
    if x < STIRLING_FROM {
        return ln_gamma(x + step) - ln_gamma(x);
    }
    stirling_gap(x + step) - stirling_gap(x) + (x - 1.0) * ln_1p(step / x) + step * (ln(x + step) - 1.0)
}

/// `power * log`, where a power of 0 makes even the log of 0 vanish.
#[inline(always)]
pub fn log_power(log: f64, power: f64) -> f64 {
    if power == 0.0 { 0.0 } else { power * log }
}

/// The derivative of `power * ln(x)` by `x`, where a power of 0 makes it vanish even at 0.
#[inline(always)]
pub fn log_power_slope(x: f64, power: f64) -> f64 {
    if power == 0.0 { 0.0 } else { power / x }
}

/// The second derivative of [`ln_gamma`]: its recurrence up to 12, and then its asymptotic series.
pub fn trigamma(mut x: f64) -> f64 {
    if x < 0.0 {
        let reflection = std::f64::consts::PI / libm::sin(std::f64::consts::PI * x);
        return reflection * reflection - trigamma(1.0 - x);
    }
    let mut sum = 0.0;
    while x < 12.0 {
        sum += 1.0 / (x * x);
        x += 1.0;
    }
    let bernoulli_numbers = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0];
    let series = bernoulli_numbers.iter().rev().fold(0.0, |series, number| (series + number) / (x * x));
    sum + (1.0 + 0.5 / x + series) / x
}
