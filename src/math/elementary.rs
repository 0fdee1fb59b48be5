//! `exp` and `ln` in two forms: correctly rounded, and as polynomials that vectorise.

use super::{exp, ln, ln_1p};
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// A choice of `exp` and `ln`, so that a formula is written once for scalars and for columns.
pub trait Elementary {
    fn exp(x: f64) -> f64;

    fn ln(x: f64) -> f64;

    /// `ln(1 + x)`, accurate near 0.
    fn ln_1p(x: f64) -> f64;
}

/// Correctly rounded functions, for single numbers, which users see printed.
pub struct Standard;

impl Elementary for Standard {
    #[inline(always)]
    fn exp(x: f64) -> f64 {
        exp(x)
    }

    #[inline(always)]
    fn ln(x: f64) -> f64 {
        ln(x)
    }

    #[inline(always)]
    fn ln_1p(x: f64) -> f64 {
        ln_1p(x)
    }
}

/// Functions with no branch or call, good to two units in the last place. They are for loops that are compiled with fused
/// multiplication, and give the same bits, more slowly, on a processor without it.
pub struct Polynomial;

/// `ln 2` in two parts. The first has 32 bits, so its product with an exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(0x3fe6_2e42_fee0_0000);
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;

/// Adding this rounds a small double to an integer, which is left in the low bits of the sum.
const ROUNDER: f64 = (3_u64 << 51) as f64;

/// A Chebyshev fit to `(exp(x) - 1 - x) / x²`, for `|x| <= ln(2) / 2`.
const EXP_SERIES: [f64; 10] = [
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-5,
    2.7557268459997064e-6,
    2.7620088445409746e-7,
    2.510038549551032e-8,
];

/// A Chebyshev fit to `(2 atanh(x) / x - 2) / x²` in `x²`, for `|x| <= 0.18`.
const ATANH_SERIES: [f64; 8] = [
    0.6666666666666666,
    0.40000000000001734,
    0.285714285703054,
    0.2222222249891887,
    0.18181784758998812,
    0.15386802294523308,
    0.13254440286672603,
    0.13229325313123003,
];

/// [`EXP_SERIES`] at `x`, in two independent chains.
#[inline(always)]
fn exp_series(x: f64) -> f64 {
    let (mut even, mut odd) = (EXP_SERIES[8], EXP_SERIES[9]);
    for pair in (0..4).rev() {
        even = even.mul_add(x * x, EXP_SERIES[2 * pair]);
        odd = odd.mul_add(x * x, EXP_SERIES[2 * pair + 1]);
    }
    x.mul_add(odd, even)
}

/// [`ATANH_SERIES`] at `x`, as a tree of `step`, which multiplies and adds (Estrin 1960).
#[inline(always)]
fn atanh_series(x: f64, step: impl Fn(f64, f64, f64) -> f64) -> f64 {
    let ([a, b, c, d, e, f, g, h], square) = (ATANH_SERIES, x * x);
    let (low, high) = (step(step(d, x, c), square, step(b, x, a)), step(step(h, x, g), square, step(f, x, e)));
    step(high, square * square, low)
}

/// `2 atanh(x) / x - 2`, for `|x| < 0.18`.
#[inline(always)]
pub(super) fn atanh_excess(x: f64) -> f64 {
    x * x * atanh_series(x * x, |a, b, c| a * b + c)
}

/// `exp(x)` as a mantissa, and an exponent of two that has been added to [`ROUNDER`].
#[inline(always)]
fn exp_parts(x: f64) -> (f64, f64) {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let exponent = rounded - ROUNDER;
    let reduced = exponent.mul_add(-LN_2_LOW, exponent.mul_add(-LN_2_HIGH, x));
    (1.0 + (reduced * reduced).mul_add(exp_series(reduced), reduced), rounded)
}

impl Polynomial {
    /// `exp(x)` for `x <= 0`, with 0 in place of the subnormals.
    #[inline(always)]
    pub(super) fn exp_of_negative(x: f64) -> f64 {
        let (mantissa, rounded) = exp_parts(x);
        if x < -708.0 { 0.0 } else { mantissa * f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52) }
    }
}

impl Elementary for Polynomial {
    #[inline(always)]
    fn exp(x: f64) -> f64 {
        let (mantissa, rounded) = exp_parts(x.clamp(-746.0, 710.0));
        // Scaling in two halves reaches the subnormals and infinity.
        let biased = rounded.to_bits().wrapping_add(2 * 1023);
        mantissa * f64::from_bits(biased >> 1 << 52) * f64::from_bits(biased.wrapping_sub(biased >> 1) << 52)
    }

    #[inline(always)]
    fn ln(x: f64) -> f64 {
        // Where the result is not finite, the bias carries it.
        let bias_of_small = if x > 0.0 {
            ROUNDER + 1077.0
        } else if x == 0.0 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        let bias_of_large = if x < f64::INFINITY { ROUNDER + 1023.0 } else { -x };
        let (normal, bias) =
            if x < f64::MIN_POSITIVE { (x * (1_u64 << 54) as f64, bias_of_small) } else { (x, bias_of_large) };
        // The shift puts the mantissa between the square roots of 1/2 and 2.
        let shifted = normal.to_bits().wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits());
        let exponent = f64::from_bits(ROUNDER.to_bits() | shifted >> 52) - bias;
        let mantissa = f64::from_bits((shifted & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
        let ratio = (mantissa - 1.0) / (mantissa + 1.0);
        let series = atanh_series(ratio * ratio, f64::mul_add);
        (ratio * ratio * ratio).mul_add(series, ratio.mul_add(2.0, exponent * LN_2))
    }

    #[inline(always)]
    fn ln_1p(x: f64) -> f64 {
        let sum = 1.0 + x;
        let lost = (x - (sum - 1.0)) / sum;
        Polynomial::ln(sum) + if lost.is_nan() { 0.0 } else { lost }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    const EDGES: [f64; 16] = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        5e-324,
        1e-310,
        f64::MIN_POSITIVE,
        f64::MAX,
        f64::MIN,
        709.78,
        709.79,
        -745.1,
        -745.2,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];

    fn assert_agree(ours: fn(f64) -> f64, theirs: fn(f64) -> f64) {
        let mut rng = crate::random::stream(1, &[]);
        let random = (0..300_000).map(|index| match index % 3 {
            0 => f64::from_bits(rng.random()),
            1 => rng.random_range(-750.0..750.0),
            _ => rng.random_range(-2.0..2.0),
        });
        for x in EDGES.into_iter().chain(random) {
            let (got, wanted) = (ours(x), theirs(x));
            let close = wanted.is_finite() && got.to_bits().abs_diff(wanted.to_bits()) <= 2;
            assert!(close || got == wanted || got.is_nan() && wanted.is_nan(), "{x:e}: {got:e} for {wanted:e}");
        }
    }

    #[test]
    fn polynomials_agree_with_the_standard_library() {
        assert_agree(Polynomial::exp, f64::exp);
        assert_agree(Polynomial::ln, f64::ln);
        assert_agree(Polynomial::ln_1p, f64::ln_1p);
    }
}
