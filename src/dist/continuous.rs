//! Distributions on the whole line, or on an interval of it.

use std::f64::consts::{LN_2, PI};

use rand::RngExt;

use super::conjugacy::{Likelihood, Prior, Spread};
use super::family::TailForm;
use super::family::Variable::{self, Parameter, Point};
use super::samplers::{half, shifted, standard_exponential, standard_normal, student_factor, unit};
use super::scalar::{Parameters, scalar_families};
use crate::math::special::{LN_PI, LN_ROOT_TAU, digamma, ln_gamma_step};
use crate::math::tails::{self, Tails};
use crate::math::{Elementary, Standard, atan2, exp, exp_m1, ln, log_ratio, tan};
use crate::random::Rng;

const LINE: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

/// `ln(1 + (offset / scale)² / nu)`, even where the square overflows.
#[inline(always)]
pub fn student_log_term<M: Elementary>(nu: f64, offset: f64, scale: f64) -> f64 {
    let square = (offset / scale) * (offset / scale) / nu;
    if square < f64::INFINITY { M::ln_1p(square) } else { 2.0 * (M::ln(offset.abs()) - M::ln(scale)) - M::ln(nu) }
}

/// The log of the density at the centre of a standard t in some dimensions.
pub fn student_constant(nu: f64, dimensions: f64) -> f64 {
    ln_gamma_step(half(nu), 0.5 * dimensions) - dimensions * (0.5 * ln(half(nu)) + LN_ROOT_TAU)
}

/// The derivative by `nu` of the log density of a standard t, at `distance` from its centre.
pub fn student_partial_by_nu(nu: f64, dimensions: f64, distance: f64) -> f64 {
    let of_constant = digamma(half(nu + dimensions)) - digamma(half(nu)) - dimensions / nu;
    let share = 1.0 / (1.0 + nu / distance / distance);
    0.5 * (of_constant - student_log_term::<Standard>(nu, distance, 1.0) + (nu + dimensions) / nu * share)
}

/// The variance of a standard t that has a mean.
pub fn student_variance(nu: f64) -> f64 {
    nu / (nu - 2.0).max(0.0)
}

scalar_families! {
    /// The Gaussian distribution. `sd` is the standard deviation, not the variance.
    #[example("(observe* (normal 0 1) 2)" => "-2.9189385332046727")]
    Normal "normal"(mean: Finite, sd: Positive) -> Reals {
        fn is_location_scale() -> bool { true }
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Gaussian(Spread::Sd)) }
        fn range(_: Parameters) -> (f64, f64) { LINE }
        fn expectation([mean, ..]: Parameters) -> f64 { mean }
        fn variance([_, sd, _]: Parameters) -> f64 { sd * sd }
        fn mode([mean, ..]: Parameters) -> f64 { mean }
        fn sample(_: Parameters, rng: &mut Rng) -> f64 { standard_normal(rng) }
        fn place<M: Elementary>([mean, sd, _]: Parameters, noise: f64) -> f64 { shifted(mean, sd * noise) }
        fn constant_reads() -> &'static [usize] { &[1] }
        fn log_constant<M: Elementary>([_, sd, _]: Parameters, _: f64) -> f64 { -M::ln(sd) - LN_ROOT_TAU }
        fn log_rest<M: Elementary>([mean, sd, _]: Parameters, x: f64) -> f64 {
            let standard = (x - mean) / sd;
            -0.5 * standard * standard
        }
        fn partial<M: Elementary>([mean, sd, _]: Parameters, x: f64, by: Variable) -> f64 {
            let inverse = 1.0 / sd;
            let standard = (x - mean) * inverse;
            match by {
                Parameter(0) => standard * inverse,
                Parameter(_) => (standard * standard - 1.0) * inverse,
                Point => -standard * inverse,
            }
        }
        fn form_of_tails() -> Option<TailForm> { Some(TailForm::Normal) }
        fn log_cdf([mean, sd, _]: Parameters, x: f64) -> Tails { tails::normal((x - mean) / sd) }
    }

    /// Every double from `min` to `max` alike, with both ends included.
    #[example("(exp (observe* (uniform-continuous 2 6) 3))" => "0.25")]
    UniformContinuous "uniform-continuous"(min: Finite, max: Finite) -> Reals {
        fn prior([min, max, _]: Parameters) -> Option<Prior> {
            Some(Prior::Beta { shapes: [1.0, 1.0], range: [min, max] })
        }
        fn validate([min, max, _]: Parameters) -> Result<(), &'static str> {
            match max - min {
                ..=0.0 => Err("min below max"),
                f64::INFINITY => Err("a finite width"),
                _ => Ok(()),
            }
        }
        fn range([min, max, _]: Parameters) -> (f64, f64) { (min, max) }
        fn expectation([min, max, _]: Parameters) -> f64 { min.midpoint(max) }
        fn variance([min, max, _]: Parameters) -> f64 { (max - min).powi(2) / 12.0 }
        fn mode([min, ..]: Parameters) -> f64 { min }
        fn sample([min, max, _]: Parameters, rng: &mut Rng) -> f64 { (min + (max - min) * unit(rng)).min(max) }
        fn constant_reads() -> &'static [usize] { &[0, 1] }
        fn log_constant<M: Elementary>([min, max, _]: Parameters, _: f64) -> f64 { -M::ln(max - min) }
        fn log_rest<M: Elementary>(_: Parameters, _: f64) -> f64 { 0.0 }
        fn partial<M: Elementary>([min, max, _]: Parameters, _: f64, by: Variable) -> f64 {
            match by {
                Parameter(0) => 1.0 / (max - min),
                Parameter(_) => -1.0 / (max - min),
                Point => 0.0,
            }
        }
        fn log_cdf([min, max, _]: Parameters, x: f64) -> Tails {
            let share = |part| log_ratio::<Standard>(part, max - min);
            Tails::by_smaller(share(x - min), share(max - x))
        }
    }

    /// The double exponential distribution: a peak at `loc`, falling by a factor of e in each `scale`.
    #[example("(observe* (laplace 0 0.5) 1)" => "-2.0")]
    Laplace "laplace"(loc: Finite, scale: Positive) -> Reals {
        fn is_location_scale() -> bool { true }
        fn range(_: Parameters) -> (f64, f64) { LINE }
        fn expectation([loc, ..]: Parameters) -> f64 { loc }
        fn variance([_, scale, _]: Parameters) -> f64 { 2.0 * scale * scale }
        fn mode([loc, ..]: Parameters) -> f64 { loc }
        fn sample([loc, scale, _]: Parameters, rng: &mut Rng) -> f64 {
            shifted(loc, if rng.random() { scale } else { -scale } * standard_exponential(rng))
        }
        fn constant_reads() -> &'static [usize] { &[1] }
        fn log_constant<M: Elementary>([_, scale, _]: Parameters, _: f64) -> f64 { -M::ln(scale) - LN_2 }
        fn log_rest<M: Elementary>([loc, scale, _]: Parameters, x: f64) -> f64 { -(x - loc).abs() / scale }
        fn partial<M: Elementary>([loc, scale, _]: Parameters, x: f64, by: Variable) -> f64 {
            match by {
                Parameter(0) => (x - loc).signum() / scale,
                Parameter(_) => ((x - loc).abs() / scale - 1.0) / scale,
                Point => -(x - loc).signum() / scale,
            }
        }
        fn log_cdf([loc, scale, _]: Parameters, x: f64) -> Tails {
            Tails::symmetric(x - loc, -(x - loc).abs() / scale - LN_2)
        }
    }

    /// The Cauchy distribution, whose tails are so heavy that it has no mean. Its quartiles are `scale` from `loc`.
    #[example("(:scale (cauchy 0 2.5))" => "2.5")]
    Cauchy "cauchy"(loc: Finite, scale: Positive) -> Reals {
        fn is_location_scale() -> bool { true }
        fn range(_: Parameters) -> (f64, f64) { LINE }
        fn expectation(_: Parameters) -> f64 { f64::NAN }
        fn mode([loc, ..]: Parameters) -> f64 { loc }
        fn sample([loc, scale, _]: Parameters, rng: &mut Rng) -> f64 {
            shifted(loc, scale * tan(PI * (unit(rng) - 0.5)))
        }
        fn constant_reads() -> &'static [usize] { &[1] }
        fn log_constant<M: Elementary>([_, scale, _]: Parameters, _: f64) -> f64 { -M::ln(scale) - LN_PI }
        fn log_rest<M: Elementary>([loc, scale, _]: Parameters, x: f64) -> f64 {
            -student_log_term::<M>(1.0, x - loc, scale)
        }
        fn partial<M: Elementary>([loc, scale, _]: Parameters, x: f64, by: Variable) -> f64 {
            let by = if let Parameter(index) = by { Parameter(index + 1) } else { Point };
            ShiftedStudent::partial::<M>([1.0, loc, scale], x, by)
        }
        fn log_cdf([loc, scale, _]: Parameters, x: f64) -> Tails {
            Tails::symmetric(x - loc, ln(atan2(scale, (x - loc).abs()) / PI))
        }
    }

    /// Student's t with `nu` degrees of freedom, centred on `loc` and stretched by `scale`.
    #[example("(mean (student-t-loc-scale 4 1 2))" => "1.0")]
    ShiftedStudent "student-t-loc-scale"(nu: Shape, loc: Finite, scale: Positive) -> Reals {
        fn is_location_scale() -> bool { true }
        fn range(_: Parameters) -> (f64, f64) { LINE }
        fn expectation([nu, loc, _]: Parameters) -> f64 { if nu > 1.0 { loc } else { f64::NAN } }
        fn variance([nu, _, scale]: Parameters) -> f64 {
            if nu > 1.0 { scale * (scale * student_variance(nu)) } else { f64::NAN }
        }
        fn mode([_, loc, _]: Parameters) -> f64 { loc }
        fn sample([nu, loc, scale]: Parameters, rng: &mut Rng) -> f64 {
            shifted(loc, scale * (standard_normal(rng) * student_factor(nu, rng)))
        }
        fn constant_reads() -> &'static [usize] { &[0, 2] }
        fn log_constant<M: Elementary>([nu, _, scale]: Parameters, _: f64) -> f64 {
            student_constant(nu, 1.0) - M::ln(scale)
        }
        fn log_rest<M: Elementary>([nu, loc, scale]: Parameters, x: f64) -> f64 {
            -0.5 * (nu + 1.0) * student_log_term::<M>(nu, x - loc, scale)
        }
        fn partial<M: Elementary>([nu, loc, scale]: Parameters, x: f64, by: Variable) -> f64 {
            let standard = (x - loc) / scale;
            let slope = (nu + 1.0) / (nu / standard + standard);
            match by {
                Parameter(0) => student_partial_by_nu(nu, 1.0, standard),
                Parameter(1) => slope / scale,
                Parameter(_) => (slope * standard - 1.0) / scale,
                Point => -slope / scale,
            }
        }
        fn log_cdf([nu, loc, scale]: Parameters, x: f64) -> Tails {
            let log_term = student_log_term::<Standard>(nu, x - loc, scale);
            let both = match log_term < 700.0 {
                true => tails::beta([half(nu), 0.5], [exp(-log_term), -exp_m1(-log_term)]).below,
                // The beta's point would underflow, and the first term of its series is all that counts.
                false => -half(nu) * log_term - ln_gamma_step(half(nu) + 0.5, 0.5) - 0.5 * LN_PI,
            };
            Tails::symmetric(x - loc, both - LN_2)
        }
    }

    /// Student's t with `nu` degrees of freedom.
    #[example("(mean (student-t 3))" => "0.0")]
    Student "student-t"(nu: Shape) -> Reals {
        fn range(_: Parameters) -> (f64, f64) { LINE }
        fn expectation([nu, ..]: Parameters) -> f64 { ShiftedStudent::expectation([nu, 0.0, 1.0]) }
        fn variance([nu, ..]: Parameters) -> f64 { ShiftedStudent::variance([nu, 0.0, 1.0]) }
        fn mode(_: Parameters) -> f64 { 0.0 }
        fn sample([nu, ..]: Parameters, rng: &mut Rng) -> f64 { ShiftedStudent::sample([nu, 0.0, 1.0], rng) }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([nu, ..]: Parameters, _: f64) -> f64 { student_constant(nu, 1.0) }
        fn log_rest<M: Elementary>([nu, ..]: Parameters, x: f64) -> f64 {
            ShiftedStudent::log_rest::<M>([nu, 0.0, 1.0], x)
        }
        fn partial<M: Elementary>([nu, ..]: Parameters, x: f64, by: Variable) -> f64 {
            ShiftedStudent::partial::<M>([nu, 0.0, 1.0], x, by)
        }
        fn log_cdf([nu, ..]: Parameters, x: f64) -> Tails { ShiftedStudent::log_cdf([nu, 0.0, 1.0], x) }
    }
}
