//! The logistic function and its integral, in forms that never overflow.

use super::Elementary;

/// `1 / (1 + exp(-x))`.
#[inline(always)]
pub fn inv_logit<M: Elementary>(x: f64) -> f64 {
    let small = M::exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// `ln(1 + exp(x))`.
#[inline(always)]
pub fn log1p_exp<M: Elementary>(x: f64) -> f64 {
    (if x > 0.0 { x } else { 0.0 }) + M::ln_1p(M::exp(-x.abs()))
}
