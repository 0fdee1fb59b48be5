//! Counts by their log odds or log rate, as a generalised linear model gives them. No predictor is too large for these.

use super::counts::{Binomial, Flip, Poisson};
use super::family::Variable::{self, Parameter, Point};
use super::samplers;
use super::scalar::{POINT, Parameters, scalar_families};
use crate::math::special::binomial_deviance;
use crate::math::tails::{self, Tails};
use crate::math::{Elementary, Standard, inv_logit, log1p_exp};
use crate::random::Rng;

/// Up to this size, the exponential of a predictor is well within the range of a double.
const LARGEST_LOG: f64 = 690.0;

/// How far `predictor` lies below the range of [`rate`] and [`chances`], as a negative number, or else 0.
#[inline(always)]
fn shortfall(predictor: f64) -> f64 {
    (predictor + LARGEST_LOG).min(0.0)
}

/// The parameters of the `poisson` that has this log rate.
#[inline(always)]
fn rate<M: Elementary>(log_rate: f64) -> Parameters {
    [M::exp(log_rate.clamp(-LARGEST_LOG, LARGEST_LOG)), 0.0, 0.0]
}

/// The probabilities of success and of failure.
#[inline(always)]
fn chances<M: Elementary>(logit: f64) -> [f64; 2] {
    let logit = logit.clamp(-LARGEST_LOG, LARGEST_LOG);
    [inv_logit::<M>(logit), inv_logit::<M>(-logit)]
}

scalar_families! {
    /// `(bernoulli (inv-logit logit))`, accurate however large the log odds are.
    #[example("(observe* (bernoulli-logit 1000) 0)" => "-1000.0")]
    BernoulliLogit "bernoulli-logit"(logit: Finite) -> Bits {
        fn range(_: Parameters) -> (f64, f64) { (0.0, 1.0) }
        fn expectation([logit, ..]: Parameters) -> f64 { inv_logit::<Standard>(logit) }
        fn sample([logit, ..]: Parameters, rng: &mut Rng) -> f64 {
            Flip::sample([inv_logit::<Standard>(logit), 0.0, 0.0], rng)
        }
        fn log_rest<M: Elementary>([logit, ..]: Parameters, x: f64) -> f64 {
            -log1p_exp::<M>(if x == 1.0 { -logit } else { logit })
        }
        fn partial<M: Elementary>([logit, ..]: Parameters, x: f64, by: Variable) -> f64 {
            let sign = 2.0 * x - 1.0;
            if by == Point { f64::NAN } else { sign * inv_logit::<M>(-sign * logit) }
        }
        fn log_cdf([logit, ..]: Parameters, _: f64) -> Tails {
            Tails { below: -log1p_exp::<Standard>(logit), above: -log1p_exp::<Standard>(-logit) }
        }
    }

    /// `(binomial n (inv-logit logit))`, accurate however large the log odds are.
    #[example("(mean (binomial-logit 10 0))" => "5.0")]
    BinomialLogit "binomial-logit"(n: Count, logit: Finite) -> Integers {
        fn range([n, ..]: Parameters) -> (f64, f64) { (0.0, n) }
        fn expectation([n, logit, _]: Parameters) -> f64 { n * inv_logit::<Standard>(logit) }
        fn sample([n, logit, _]: Parameters, rng: &mut Rng) -> f64 {
            let rarer = samplers::binomial(n, inv_logit::<Standard>(-logit.abs()), rng);
            if logit > 0.0 { n - rarer } else { rarer }
        }
        fn constant_reads() -> &'static [usize] { &[0, POINT] }
        fn log_constant<M: Elementary>(parameters: Parameters, x: f64) -> f64 {
            Binomial::log_constant::<M>(parameters, x)
        }
        fn log_rest<M: Elementary>([n, logit, _]: Parameters, x: f64) -> f64 {
            x * shortfall(logit) + (n - x) * shortfall(-logit) - binomial_deviance::<M>([x, n - x], chances::<M>(logit))
        }
        fn partial<M: Elementary>([n, logit, _]: Parameters, x: f64, by: Variable) -> f64 {
            let [success, failure] = chances::<M>(logit);
            if by == Parameter(1) { x * failure - (n - x) * success } else { f64::NAN }
        }
        fn log_cdf([n, logit, _]: Parameters, x: f64) -> Tails {
            let Tails { below, above } = tails::beta([n - x, x + 1.0], chances::<Standard>(-logit));
            Tails { below: below + (n - x) * shortfall(-logit), above: above + (x + 1.0) * shortfall(logit) }
        }
    }

    /// `(poisson (exp log_rate))`, where the rate never underflows to 0 or overflows.
    #[example("(observe* (poisson-log -1000) 1)" => "-1000.0")]
    PoissonLog "poisson-log"(log_rate: Finite) -> Integers {
        fn range(_: Parameters) -> (f64, f64) { (0.0, f64::INFINITY) }
        fn likely([log_rate, ..]: Parameters) -> (f64, f64) { Poisson::likely(rate::<Standard>(log_rate)) }
        fn expectation([log_rate, ..]: Parameters) -> f64 { Standard::exp(log_rate) }
        fn sample([log_rate, ..]: Parameters, rng: &mut Rng) -> f64 { Poisson::sample(rate::<Standard>(log_rate), rng) }
        fn constant_reads() -> &'static [usize] { &[POINT] }
        fn log_constant<M: Elementary>(parameters: Parameters, x: f64) -> f64 {
            Poisson::log_constant::<M>(parameters, x)
        }
        fn log_rest<M: Elementary>([log_rate, ..]: Parameters, x: f64) -> f64 {
            x * shortfall(log_rate) + Poisson::log_rest::<M>(rate::<M>(log_rate), x)
        }
        fn partial<M: Elementary>([log_rate, ..]: Parameters, x: f64, by: Variable) -> f64 {
            if by == Point { f64::NAN } else { x - rate::<M>(log_rate)[0] }
        }
        fn log_cdf([log_rate, ..]: Parameters, x: f64) -> Tails {
            let tails = Poisson::log_cdf(rate::<Standard>(log_rate), x);
            Tails { above: tails.above + (x + 1.0) * shortfall(log_rate), ..tails }
        }
    }
}
