//! The elementary functions, correctly rounded, so that a seed gives the same bits on any machine.
//!
//! The methods of `f64` call the system's library, which picks its code by the processor. `clippy.toml` keeps them out.

pub use pxfm::{
    f_acos as acos, f_asin as asin, f_atan as atan, f_atan2 as atan2, f_cbrt as cbrt, f_cos as cos, f_cosh as cosh,
    f_exp as exp, f_expm1 as exp_m1, f_hypot as hypot, f_log1p as ln_1p, f_log10 as log10, f_pow as pow, f_sin as sin,
    f_sinh as sinh, f_tan as tan, f_tanh as tanh,
};

/// The logarithm of 1 is common, and would take the slow path of a result that is hard to round.
#[inline]
pub fn ln(x: f64) -> f64 {
    if x == 1.0 { 0.0 } else { pxfm::f_log(x) }
}
