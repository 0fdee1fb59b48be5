//! What the improper priors of the prelude draw from. They then divide its density out, as an importance sampler does, so
//! no backend needs to know of them.

use super::continuous::Cauchy;
use super::family::Variable;
use super::positive::HalfCauchy;
use super::scalar::{Parameters, scalar_families};
use crate::math::Elementary;
use crate::math::tails::Tails;
use crate::random::Rng;

/// Declares families that are each another under a new name.
macro_rules! stand_ins {
    ($($(#[doc = $doc:literal])+ $family:ident $name:literal $parameters:tt = $base:ident;)*) => {
        scalar_families! {$(
            $(#[doc = $doc])+
            $family $name $parameters -> Reals {
                fn is_stand_in() -> bool { true }
                fn range(parameters: Parameters) -> (f64, f64) { $base::range(parameters) }
                fn expectation(_: Parameters) -> f64 { f64::NAN }
                fn sample(parameters: Parameters, rng: &mut Rng) -> f64 { $base::sample(parameters, rng) }
                fn log_rest<M: Elementary>(parameters: Parameters, x: f64) -> f64 {
                    $base::log_constant::<M>(parameters, x) + $base::log_rest::<M>(parameters, x)
                }
                fn partial<M: Elementary>(parameters: Parameters, x: f64, by: Variable) -> f64 {
                    $base::partial::<M>(parameters, x, by)
                }
                fn log_cdf(parameters: Parameters, x: f64) -> Tails { $base::log_cdf(parameters, x) }
            }
        )*}
    };
}

stand_ins! {
    /// What `flat` draws from.
    ForFlat "%flat-dist"(loc: Finite, scale: Positive) = Cauchy;

    /// What `half-flat` draws from.
    ForHalfFlat "%half-flat-dist"(scale: Positive) = HalfCauchy;
}
