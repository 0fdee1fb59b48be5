//! Distributions on the positive numbers.

use std::f64::consts::{FRAC_2_PI, LN_2};

use super::conjugacy::{Likelihood, Prior};
use super::continuous::{Cauchy, Normal};
use super::family::TailForm;
use super::family::Variable::{self, Parameter, Point};
use super::samplers::{self, half, positive, standard_exponential, standard_normal};
use super::scalar::{Parameters, scalar_families};
use crate::math::special::{
    LN_ROOT_TAU, binomial_deviance, binomial_gaps, digamma, gamma_constant, gamma_rest, ln_gamma, log_power,
    log_power_slope,
};
use crate::math::tails::{self, Tails};
use crate::math::{Elementary, Standard, atan2, exp, exp_m1, ln, log_ratio, pow};
use crate::random::Rng;

const HALF_LINE: (f64, f64) = (0.0, f64::INFINITY);

/// Up to this sum of its shapes, the plain formula for a beta's density loses nothing.
const SMALL_SHAPES: f64 = 64.0;

scalar_families! {
    /// The waiting time between events that come at `rate`. Its mean is 1 / rate.
    #[example("(mean (exponential 4))" => "0.25")]
    Exponential "exponential"(rate: Positive) -> Reals {
        fn prior([rate, ..]: Parameters) -> Option<Prior> { Some(Prior::Gamma { shape: 1.0, rate }) }
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Rate { parameter: 0, counts: |_, x| [1.0, x] }) }
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([rate, ..]: Parameters) -> f64 { 1.0 / rate }
        fn variance([rate, ..]: Parameters) -> f64 { 1.0 / rate / rate }
        fn mode(_: Parameters) -> f64 { 0.0 }
        fn sample([rate, ..]: Parameters, rng: &mut Rng) -> f64 { positive(standard_exponential(rng) / rate) }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([rate, ..]: Parameters, _: f64) -> f64 { M::ln(rate) }
        fn log_rest<M: Elementary>([rate, ..]: Parameters, x: f64) -> f64 { -rate * x }
        fn partial<M: Elementary>([rate, ..]: Parameters, x: f64, by: Variable) -> f64 {
            if by == Point { -rate } else { 1.0 / rate - x }
        }
        fn form_of_tails() -> Option<TailForm> { Some(TailForm::Exponential) }
        fn log_cdf([rate, ..]: Parameters, x: f64) -> Tails { Tails::of_hazard(rate * x, ln(rate) + ln(x)) }
    }

    /// The gamma distribution. It takes a rate, not a scale: its mean is shape / rate.
    #[example("(mean (gamma 3 2))" => "1.5")]
    Gamma "gamma"(shape: Shape, rate: Positive) -> Reals {
        fn prior([shape, rate, _]: Parameters) -> Option<Prior> { Some(Prior::Gamma { shape, rate }) }
        fn likelihood() -> Option<Likelihood> {
            Some(Likelihood::Rate { parameter: 1, counts: |[shape, ..], x| [shape, x] })
        }
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([shape, rate, _]: Parameters) -> f64 { shape / rate }
        fn variance([shape, rate, _]: Parameters) -> f64 { shape / rate / rate }
        fn mode([shape, rate, _]: Parameters) -> f64 { (shape - 1.0).max(0.0) / rate }
        fn sample([shape, rate, _]: Parameters, rng: &mut Rng) -> f64 { samplers::gamma(shape, rate, rng) }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([shape, ..]: Parameters, _: f64) -> f64 { gamma_constant(shape) }
        fn log_rest<M: Elementary>([shape, rate, _]: Parameters, x: f64) -> f64 { gamma_rest::<M>(shape, rate, x) }
        fn partial<M: Elementary>([shape, rate, _]: Parameters, x: f64, by: Variable) -> f64 {
            match by {
                Parameter(0) => M::ln(rate) + M::ln(x) - digamma(shape),
                Parameter(_) => shape / rate - x,
                Point => log_power_slope(x, shape - 1.0) - rate,
            }
        }
        fn log_cdf([shape, rate, _]: Parameters, x: f64) -> Tails { tails::gamma(shape, rate, x) }
    }

    /// The sum of the squares of `nu` standard normal draws.
    #[example("(mean (chi-squared 5))" => "5.0")]
    ChiSquared "chi-squared"(nu: Shape) -> Reals {
        fn prior([nu, ..]: Parameters) -> Option<Prior> { Some(Prior::Gamma { shape: half(nu), rate: 0.5 }) }
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([nu, ..]: Parameters) -> f64 { nu }
        fn variance([nu, ..]: Parameters) -> f64 { 2.0 * nu }
        fn mode([nu, ..]: Parameters) -> f64 { (nu - 2.0).max(0.0) }
        fn sample([nu, ..]: Parameters, rng: &mut Rng) -> f64 { samplers::gamma(half(nu), 0.5, rng) }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([nu, ..]: Parameters, _: f64) -> f64 { gamma_constant(half(nu)) }
        fn log_rest<M: Elementary>([nu, ..]: Parameters, x: f64) -> f64 { gamma_rest::<M>(half(nu), 0.5, x) }
        fn partial<M: Elementary>([nu, ..]: Parameters, x: f64, by: Variable) -> f64 {
            let of_gamma = Gamma::partial::<M>([half(nu), 0.5, 0.0], x, by);
            if by == Point { of_gamma } else { 0.5 * of_gamma }
        }
        fn log_cdf([nu, ..]: Parameters, x: f64) -> Tails { tails::gamma(half(nu), 0.5, x) }
    }

    /// One over a draw from `(gamma shape scale)`: the conjugate prior of a variance.
    #[example("(mean (inverse-gamma 3 4))" => "2.0")]
    InverseGamma "inverse-gamma"(shape: Shape, scale: Positive) -> Reals {
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([shape, scale, _]: Parameters) -> f64 { scale / (shape - 1.0).max(0.0) }
        fn variance(parameters @ [shape, ..]: Parameters) -> f64 {
            InverseGamma::expectation(parameters).powi(2) / (shape - 2.0).max(0.0)
        }
        fn mode([shape, scale, _]: Parameters) -> f64 { scale / (shape + 1.0) }
        fn sample([shape, scale, _]: Parameters, rng: &mut Rng) -> f64 {
            positive(1.0 / samplers::gamma(shape, scale, rng))
        }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([shape, ..]: Parameters, _: f64) -> f64 { gamma_constant(shape) }
        fn log_rest<M: Elementary>([shape, scale, _]: Parameters, x: f64) -> f64 {
            if x > 0.0 { gamma_rest::<M>(shape, scale, 1.0 / x) - 2.0 * M::ln(x) } else { f64::NEG_INFINITY }
        }
        fn partial<M: Elementary>(parameters @ [shape, scale, _]: Parameters, x: f64, by: Variable) -> f64 {
            if by == Point { (scale / x - shape - 1.0) / x } else { Gamma::partial::<M>(parameters, 1.0 / x, by) }
        }
        fn log_cdf([shape, scale, _]: Parameters, x: f64) -> Tails { tails::gamma(shape, scale, 1.0 / x).mirrored() }
    }

    /// A number whose log is drawn from `(normal mu sigma)`.
    #[example("(observe* (log-normal 0 1) 0)" => "##-Inf")]
    LogNormal "log-normal"(mu: Finite, sigma: Positive) -> Reals {
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([mu, sigma, _]: Parameters) -> f64 { exp(mu + 0.5 * sigma * sigma) }
        fn variance([mu, sigma, _]: Parameters) -> f64 { exp_m1(sigma * sigma) * exp(2.0 * mu + sigma * sigma) }
        fn mode([mu, sigma, _]: Parameters) -> f64 { exp(mu - sigma * sigma) }
        fn sample(_: Parameters, rng: &mut Rng) -> f64 { standard_normal(rng) }
        fn place<M: Elementary>([mu, sigma, _]: Parameters, noise: f64) -> f64 { positive(M::exp(mu + sigma * noise)) }
        fn constant_reads() -> &'static [usize] { &[1] }
        fn log_constant<M: Elementary>([_, sigma, _]: Parameters, _: f64) -> f64 { -M::ln(sigma) - LN_ROOT_TAU }
        fn log_rest<M: Elementary>([mu, sigma, _]: Parameters, x: f64) -> f64 {
            let log = M::ln(x);
            // A draw that was rounded may lie any number of deviations out, and must still have a density.
            let standard = ((log - mu) / sigma).clamp(-1e150, 1e150);
            if x > 0.0 { -0.5 * standard * standard - log } else { f64::NEG_INFINITY }
        }
        fn partial<M: Elementary>(parameters: Parameters, x: f64, by: Variable) -> f64 {
            let of_normal = Normal::partial::<M>(parameters, M::ln(x), by);
            if by == Point { (of_normal - 1.0) / x } else { of_normal }
        }
        fn form_of_tails() -> Option<TailForm> { Some(TailForm::LogNormal) }
        fn log_cdf([mu, sigma, _]: Parameters, x: f64) -> Tails { tails::normal((ln(x) - mu) / sigma) }
    }

    /// The size of a draw from `(normal 0 scale)`: a usual prior for a standard deviation.
    #[example("(observe* (half-normal 1) -0.5)" => "##-Inf")]
    HalfNormal "half-normal"(scale: Positive) -> Reals {
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([scale, ..]: Parameters) -> f64 { scale * FRAC_2_PI.sqrt() }
        fn variance([scale, ..]: Parameters) -> f64 { scale * scale * (1.0 - FRAC_2_PI) }
        fn mode(_: Parameters) -> f64 { 0.0 }
        fn sample([scale, ..]: Parameters, rng: &mut Rng) -> f64 { positive(scale * standard_normal(rng).abs()) }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([scale, ..]: Parameters, _: f64) -> f64 { LN_2 - LN_ROOT_TAU - M::ln(scale) }
        fn log_rest<M: Elementary>([scale, ..]: Parameters, x: f64) -> f64 { -0.5 * (x / scale) * (x / scale) }
        fn partial<M: Elementary>([scale, ..]: Parameters, x: f64, by: Variable) -> f64 {
            Normal::partial::<M>([0.0, scale, 0.0], x, if by == Point { Point } else { Parameter(1) })
        }
        fn log_cdf([scale, ..]: Parameters, x: f64) -> Tails { tails::gamma(0.5, 0.5 * x / scale, x / scale) }
    }

    /// The size of a draw from `(cauchy 0 scale)`: a prior for a scale, with a heavy tail. Its median is `scale`.
    #[example("(median (half-cauchy 5))" => "5.0")]
    HalfCauchy "half-cauchy"(scale: Positive) -> Reals {
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation(_: Parameters) -> f64 { f64::INFINITY }
        fn variance(_: Parameters) -> f64 { f64::INFINITY }
        fn mode(_: Parameters) -> f64 { 0.0 }
        fn sample([scale, ..]: Parameters, rng: &mut Rng) -> f64 {
            positive(Cauchy::sample([0.0, scale, 0.0], rng).abs())
        }
        fn constant_reads() -> &'static [usize] { &[0] }
        fn log_constant<M: Elementary>([scale, ..]: Parameters, x: f64) -> f64 {
            LN_2 + Cauchy::log_constant::<M>([0.0, scale, 0.0], x)
        }
        fn log_rest<M: Elementary>([scale, ..]: Parameters, x: f64) -> f64 {
            Cauchy::log_rest::<M>([0.0, scale, 0.0], x)
        }
        fn partial<M: Elementary>([scale, ..]: Parameters, x: f64, by: Variable) -> f64 {
            Cauchy::partial::<M>([0.0, scale, 0.0], x, if by == Point { Point } else { Parameter(1) })
        }
        fn log_cdf([scale, ..]: Parameters, x: f64) -> Tails {
            Tails::by_smaller(ln(FRAC_2_PI * atan2(x, scale)), ln(FRAC_2_PI * atan2(scale, x)))
        }
    }

    /// A lifetime whose hazard rises with age if `shape` is above 1, and falls if it is below.
    #[example("(mean (weibull 1 3))" => "3.0")]
    Weibull "weibull"(shape: Shape, scale: Positive) -> Reals {
        fn range(_: Parameters) -> (f64, f64) { HALF_LINE }
        fn expectation([shape, scale, _]: Parameters) -> f64 { scale * exp(ln_gamma(1.0 + 1.0 / shape)) }
        fn variance(parameters @ [shape, ..]: Parameters) -> f64 {
            let excess = ln_gamma(1.0 + 2.0 / shape) - 2.0 * ln_gamma(1.0 + 1.0 / shape);
            Weibull::expectation(parameters).powi(2) * exp_m1(excess)
        }
        fn mode([shape, scale, _]: Parameters) -> f64 { scale * pow((1.0 - 1.0 / shape).max(0.0), 1.0 / shape) }
        fn sample([shape, scale, _]: Parameters, rng: &mut Rng) -> f64 {
            positive(scale * pow(standard_exponential(rng), 1.0 / shape))
        }
        fn constant_reads() -> &'static [usize] { &[0, 1] }
        fn log_constant<M: Elementary>([shape, scale, _]: Parameters, _: f64) -> f64 { log_ratio::<M>(shape, scale) }
        fn log_rest<M: Elementary>([shape, scale, _]: Parameters, x: f64) -> f64 {
            let log = log_ratio::<M>(x, scale);
            // As in the log-normal, a rounded draw must still have a density.
            log_power(log, shape - 1.0) - M::exp((shape * log).min(709.0))
        }
        fn partial<M: Elementary>([shape, scale, _]: Parameters, x: f64, by: Variable) -> f64 {
            let log = log_ratio::<M>(x, scale);
            let hazard = M::exp(shape * log);
            match by {
                Parameter(0) => 1.0 / shape + log * (1.0 - hazard),
                Parameter(_) => shape * (hazard - 1.0) / scale,
                Point => (shape - 1.0 - shape * hazard) / x,
            }
        }
        fn form_of_tails() -> Option<TailForm> { Some(TailForm::Weibull) }
        fn log_cdf([shape, scale, _]: Parameters, x: f64) -> Tails {
            let log_hazard = shape * log_ratio::<Standard>(x, scale);
            Tails::of_hazard(exp(log_hazard), log_hazard)
        }
    }

    /// A probability, as if after `alpha` successes and `beta` failures. Its mean is alpha / (alpha + beta).
    #[example("(mean (beta 1 3))" => "0.25")]
    Beta "beta"(alpha: Shape, beta: Shape) -> Reals {
        fn prior([alpha, beta, _]: Parameters) -> Option<Prior> {
            Some(Prior::Beta { shapes: [alpha, beta], range: [0.0, 1.0] })
        }
        fn range(_: Parameters) -> (f64, f64) { (0.0, 1.0) }
        fn expectation([alpha, beta, _]: Parameters) -> f64 { alpha / (alpha + beta) }
        fn variance([alpha, beta, _]: Parameters) -> f64 {
            (alpha / (alpha + beta)) * (beta / (alpha + beta)) / (alpha + beta + 1.0)
        }
        fn mode([alpha, beta, _]: Parameters) -> f64 {
            // Of two poles, the steeper counts.
            if alpha.min(beta) > 1.0 { (alpha - 1.0) / (alpha + beta - 2.0) } else { f64::from(alpha > beta) }
        }
        fn sample([alpha, beta, _]: Parameters, rng: &mut Rng) -> f64 {
            let (success, failure) = (samplers::gamma_parts(alpha, rng), samplers::gamma_parts(beta, rng));
            let odds_against = (failure.0 / success.0).clamp(1e-305, 1e305) * exp(failure.1 - success.1);
            (1.0 / (1.0 + odds_against)).clamp(f64::MIN_POSITIVE, 1.0_f64.next_down())
        }
        fn constant_reads() -> &'static [usize] { &[0, 1] }
        fn log_constant<M: Elementary>([alpha, beta, _]: Parameters, _: f64) -> f64 {
            if alpha + beta < SMALL_SHAPES {
                return ln_gamma(alpha + beta) - ln_gamma(alpha) - ln_gamma(beta);
            }
            binomial_gaps(alpha, beta) + M::ln(alpha) + log_ratio::<M>(beta, alpha + beta)
        }
        fn log_rest<M: Elementary>([alpha, beta, _]: Parameters, x: f64) -> f64 {
            let (log, log_complement) = (M::ln(x), M::ln_1p(-x));
            let plain = log_power(log, alpha - 1.0) + log_power(log_complement, beta - 1.0);
            if alpha + beta < SMALL_SHAPES || plain.is_infinite() {
                plain
            } else if x == 0.0 || x == 1.0 {
                M::ln(alpha.max(beta)) - Beta::log_constant::<M>([alpha, beta, 0.0], x)
            } else {
                -binomial_deviance::<M>([alpha, beta], [x, 1.0 - x]) - log - log_complement
            }
        }
        fn partial<M: Elementary>([alpha, beta, _]: Parameters, x: f64, by: Variable) -> f64 {
            match by {
                Parameter(0) => digamma(alpha + beta) - digamma(alpha) + M::ln(x),
                Parameter(_) => digamma(alpha + beta) - digamma(beta) + M::ln_1p(-x),
                Point => log_power_slope(x, alpha - 1.0) - log_power_slope(1.0 - x, beta - 1.0),
            }
        }
        fn log_cdf([alpha, beta, _]: Parameters, x: f64) -> Tails { tails::beta([alpha, beta], [x, 1.0 - x]) }
    }
}
