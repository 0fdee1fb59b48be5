//! Distributions on booleans and integers.

use rand::RngExt;

use super::ScalarFamily;
use super::conjugacy::Likelihood;
use super::domain::LARGEST;
use super::family::UNDERFLOW;
use super::family::Variable::{self, Parameter, Point};
use super::positive::Beta;
use super::samplers::{self, standard_exponential, unit};
use super::scalar::{POINT, Parameters, scalar_families};
use crate::math::special::{
    binomial_deviance, binomial_gaps, deviance, digamma, log_power, log_power_slope, stirling_gap,
};
use crate::math::tails::{self, Tails};
use crate::math::{Elementary, Standard, ln, ln_1p, log_ratio, log_sum_exp};
use crate::random::Rng;

/// The most masses that are added up for a distribution function that has no formula.
const MOST_SUMMED: f64 = 1e6;

/// The integers from 0, or 0 alone.
#[inline(always)]
fn counts(only_zero: bool) -> (f64, f64) {
    (0.0, if only_zero { 0.0 } else { f64::INFINITY })
}

/// Where a count's probability underflows, by Bernstein's inequality. `decay` is the scale of its exponential tail.
fn bernstein(mean: f64, variance: f64, decay: f64) -> (f64, f64) {
    let reach = (-2.0 * UNDERFLOW * variance).sqrt();
    let greatest = (mean + reach - UNDERFLOW * decay).ceil();
    // Past the integers that a double counts, the outcomes cannot be listed.
    if greatest < 1e15 { ((mean - reach).floor().max(0.0), greatest) } else { (0.0, f64::INFINITY) }
}

/// The part of their sum that each of two numbers is, kept above 0.
#[inline(always)]
fn shares(a: f64, b: f64) -> [f64; 2] {
    [(1.0 / (1.0 + b / a)).max(f64::MIN_POSITIVE), (1.0 / (1.0 + a / b)).max(f64::MIN_POSITIVE)]
}

scalar_families! {
    /// True with probability `p`, and otherwise false.
    #[example("(sample* (flip 1))" => "true")]
    Flip "flip"(p: Probability) -> Booleans {
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Trial) }
        fn range(_: Parameters) -> (f64, f64) { (0.0, 1.0) }
        fn expectation([p, ..]: Parameters) -> f64 { p }
        fn sample([p, ..]: Parameters, rng: &mut Rng) -> f64 { f64::from(unit(rng) < p) }
        fn log_rest<M: Elementary>([p, ..]: Parameters, x: f64) -> f64 {
            // Adding back what rounding took from 1 - p is as good as `ln_1p`, and needs no second logarithm.
            let (chance, lost) = if x == 1.0 { (p, 0.0) } else { (1.0 - p, (1.0 - (1.0 - p)) - p) };
            M::ln(chance) + lost
        }
        fn partial<M: Elementary>([p, ..]: Parameters, x: f64, by: Variable) -> f64 {
            Binomial::partial::<M>([1.0, p, 0.0], x, if by == Point { Point } else { Parameter(1) })
        }
        fn log_cdf([p, ..]: Parameters, _: f64) -> Tails { Tails::with_above(ln(p)) }
    }

    /// 1 with probability `p`, and otherwise 0.
    #[example("(sample* (bernoulli 1))" => "1")]
    Bernoulli "bernoulli"(p: Probability) -> Bits {
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Trial) }
        fn range(_: Parameters) -> (f64, f64) { (0.0, 1.0) }
        fn expectation([p, ..]: Parameters) -> f64 { p }
        fn sample(parameters: Parameters, rng: &mut Rng) -> f64 { Flip::sample(parameters, rng) }
        fn log_rest<M: Elementary>(parameters: Parameters, x: f64) -> f64 { Flip::log_rest::<M>(parameters, x) }
        fn partial<M: Elementary>(parameters: Parameters, x: f64, by: Variable) -> f64 {
            Flip::partial::<M>(parameters, x, by)
        }
        fn log_cdf(parameters: Parameters, x: f64) -> Tails { Flip::log_cdf(parameters, x) }
    }

    /// Every integer from `min` up to `max` alike. `max` itself is left out.
    #[example("(probabilities (uniform-discrete 1 3))" => "{1 0.5, 2 0.5}")]
    UniformDiscrete "uniform-discrete"(min: Integer, max: Integer) -> Integers {
        fn validate([min, max, _]: Parameters) -> Result<(), &'static str> {
            if min >= max { Err("min below max") } else { Ok(()) }
        }
        fn range([min, max, _]: Parameters) -> (f64, f64) { (min, max - 1.0) }
        fn expectation([min, max, _]: Parameters) -> f64 { min.midpoint(max - 1.0) }
        fn sample([min, max, _]: Parameters, rng: &mut Rng) -> f64 { rng.random_range(min as i64..max as i64) as f64 }
        fn constant_reads() -> &'static [usize] { &[0, 1] }
        fn log_constant<M: Elementary>([min, max, _]: Parameters, _: f64) -> f64 { -M::ln(max - min) }
        fn log_rest<M: Elementary>(_: Parameters, _: f64) -> f64 { 0.0 }
        fn partial<M: Elementary>(_: Parameters, _: f64, _: Variable) -> f64 { f64::NAN }
        fn log_cdf([min, max, _]: Parameters, x: f64) -> Tails {
            Tails::by_smaller(ln((x + 1.0 - min) / (max - min)), ln((max - 1.0 - x) / (max - min)))
        }
    }

    /// The number of successes in `n` trials, each with probability `p`.
    #[example("(mean (binomial 10 0.25))" => "2.5")]
    Binomial "binomial"(n: Count, p: Probability) -> Integers {
        fn likelihood() -> Option<Likelihood> {
            Some(Likelihood::Chance { parameter: 1, counts: |[n, ..], x| [x, n - x] })
        }
        fn range([n, p, _]: Parameters) -> (f64, f64) { (if p == 1.0 { n } else { 0.0 }, if p == 0.0 { p } else { n }) }
        fn expectation([n, p, _]: Parameters) -> f64 { n * p }
        fn sample([n, p, _]: Parameters, rng: &mut Rng) -> f64 { samplers::binomial(n, p, rng) }
        fn constant_reads() -> &'static [usize] { &[0, POINT] }
        fn log_constant<M: Elementary>([n, ..]: Parameters, x: f64) -> f64 { binomial_gaps(x, n - x) }
        fn log_rest<M: Elementary>([n, p, _]: Parameters, x: f64) -> f64 {
            -binomial_deviance::<M>([x, n - x], [p, 1.0 - p])
        }
        fn partial<M: Elementary>([n, p, _]: Parameters, x: f64, by: Variable) -> f64 {
            if by == Parameter(1) { log_power_slope(p, x) - log_power_slope(1.0 - p, n - x) } else { f64::NAN }
        }
        fn log_cdf([n, p, _]: Parameters, x: f64) -> Tails { tails::beta([n - x, x + 1.0], [1.0 - p, p]) }
    }

    /// The number of events, where they come independently and `lambda` of them are expected.
    #[example("(observe* (poisson 3) 0)" => "-3.0")]
    Poisson "poisson"(lambda: NonNegative) -> Integers {
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Rate { parameter: 0, counts: |_, x| [x, 1.0] }) }
        fn range([lambda, ..]: Parameters) -> (f64, f64) { counts(lambda == 0.0) }
        fn likely([lambda, ..]: Parameters) -> (f64, f64) { bernstein(lambda, lambda, 1.0 / 3.0) }
        fn expectation([lambda, ..]: Parameters) -> f64 { lambda }
        fn sample([lambda, ..]: Parameters, rng: &mut Rng) -> f64 { samplers::poisson(lambda, rng) }
        fn constant_reads() -> &'static [usize] { &[POINT] }
        fn log_constant<M: Elementary>(_: Parameters, x: f64) -> f64 { 0.0 - stirling_gap(x) }
        fn log_rest<M: Elementary>([lambda, ..]: Parameters, x: f64) -> f64 { -deviance::<M>(x, 1.0, lambda) }
        fn partial<M: Elementary>([lambda, ..]: Parameters, x: f64, by: Variable) -> f64 {
            if by == Point { f64::NAN } else { log_power_slope(lambda, x) - 1.0 }
        }
        fn log_cdf([lambda, ..]: Parameters, x: f64) -> Tails { tails::gamma(x + 1.0, 1.0, lambda).mirrored() }
    }

    /// The number of failures before the first success, where each trial succeeds with probability `p`.
    #[example("(mean (geometric 0.25))" => "3.0")]
    Geometric "geometric"(p: Chance) -> Integers {
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Chance { parameter: 0, counts: |_, x| [1.0, x] }) }
        fn range([p, ..]: Parameters) -> (f64, f64) { counts(p == 1.0) }
        fn likely([p, ..]: Parameters) -> (f64, f64) { bernstein(0.0, 0.0, -1.0 / ln_1p(-p)) }
        fn expectation([p, ..]: Parameters) -> f64 { (1.0 - p) / p }
        fn sample([p, ..]: Parameters, rng: &mut Rng) -> f64 {
            (standard_exponential(rng) / -ln_1p(-p)).floor().min(LARGEST)
        }
        fn log_rest<M: Elementary>([p, ..]: Parameters, x: f64) -> f64 { M::ln(p) + log_power(M::ln_1p(-p), x) }
        fn partial<M: Elementary>([p, ..]: Parameters, x: f64, by: Variable) -> f64 {
            if by == Point { f64::NAN } else { 1.0 / p - log_power_slope(1.0 - p, x) }
        }
        fn log_cdf([p, ..]: Parameters, x: f64) -> Tails { Tails::with_above((x + 1.0) * ln_1p(-p)) }
    }

    /// The number of failures before `r` successes, where each trial succeeds with probability `p`. `r` need not be
    /// whole. `negative-binomial-2` takes a mean instead.
    #[example("(mean (negative-binomial 2 0.25))" => "6.0")]
    NegativeBinomial "negative-binomial"(r: Shape, p: Chance) -> Integers {
        fn likelihood() -> Option<Likelihood> { Some(Likelihood::Chance { parameter: 1, counts: |[r, ..], x| [r, x] }) }
        fn range([_, p, _]: Parameters) -> (f64, f64) { counts(p == 1.0) }
        fn likely([r, p, _]: Parameters) -> (f64, f64) { bernstein(r * (1.0 - p) / p, r * (1.0 - p) / p / p, 1.0 / p) }
        fn expectation([r, p, _]: Parameters) -> f64 { r * (1.0 - p) / p }
        fn sample([r, p, _]: Parameters, rng: &mut Rng) -> f64 {
            if p == 1.0 { 0.0 } else { samplers::poisson(samplers::gamma(r, p / (1.0 - p), rng), rng) }
        }
        fn constant_reads() -> &'static [usize] { &[0, POINT] }
        fn log_constant<M: Elementary>([r, ..]: Parameters, x: f64) -> f64 {
            binomial_gaps(r, x) + log_ratio::<M>(r, (r + x).min(f64::MAX))
        }
        fn log_rest<M: Elementary>([r, p, _]: Parameters, x: f64) -> f64 {
            -binomial_deviance::<M>([r, x], [p, 1.0 - p])
        }
        fn partial<M: Elementary>([r, p, _]: Parameters, x: f64, by: Variable) -> f64 {
            match by {
                Parameter(0) => digamma(r + x) - digamma(r) + M::ln(p),
                Parameter(_) => r / p - log_power_slope(1.0 - p, x),
                Point => f64::NAN,
            }
        }
        fn log_cdf([r, p, _]: Parameters, x: f64) -> Tails { tails::beta([r, x + 1.0], [p, 1.0 - p]) }
    }

    /// A count with this `mean` and the variance mean + mean² / phi: Stan's `neg_binomial_2`. The greater `phi` is, the
    /// nearer it comes to a `poisson`.
    #[example("(mean (negative-binomial-2 6 2))" => "6.0")]
    NegativeBinomialByMean "negative-binomial-2"(mean: NonNegative, phi: Shape) -> Integers {
        fn range([mean, ..]: Parameters) -> (f64, f64) { counts(mean == 0.0) }
        fn likely([mean, phi, _]: Parameters) -> (f64, f64) {
            bernstein(mean, mean * (1.0 + mean / phi), 1.0 + mean / phi)
        }
        fn expectation([mean, ..]: Parameters) -> f64 { mean }
        fn sample([mean, phi, _]: Parameters, rng: &mut Rng) -> f64 {
            let [success, failure] = shares(phi, mean);
            if mean == 0.0 { 0.0 } else { samplers::poisson(samplers::gamma(phi, success / failure, rng), rng) }
        }
        fn constant_reads() -> &'static [usize] { &[1, POINT] }
        fn log_constant<M: Elementary>([_, phi, _]: Parameters, x: f64) -> f64 {
            NegativeBinomial::log_constant::<M>([phi, 0.0, 0.0], x)
        }
        fn log_rest<M: Elementary>([mean, phi, _]: Parameters, x: f64) -> f64 {
            if mean == 0.0 { 0.0 } else { -binomial_deviance::<M>([phi, x], shares(phi, mean)) }
        }
        fn partial<M: Elementary>([mean, phi, _]: Parameters, x: f64, by: Variable) -> f64 {
            match by {
                Parameter(0) => log_power_slope(mean, x) - (x + phi) / (mean + phi),
                Parameter(_) => digamma(phi + x) - digamma(phi) - M::ln_1p(mean / phi) + (mean - x) / (mean + phi),
                Point => f64::NAN,
            }
        }
        fn log_cdf([mean, phi, _]: Parameters, x: f64) -> Tails { tails::beta([phi, x + 1.0], shares(phi, mean)) }
    }

    /// The number of successes in `n` trials, whose one probability is drawn from `(beta alpha beta)`.
    #[example("(probabilities (beta-binomial 3 1 1))" => "{0 0.25, 1 0.25, 2 0.25, 3 0.25}")]
    BetaBinomial "beta-binomial"(n: Count, alpha: Shape, beta: Shape) -> Integers {
        fn range([n, ..]: Parameters) -> (f64, f64) { (0.0, n) }
        fn expectation([n, alpha, beta]: Parameters) -> f64 { n * (alpha / (alpha + beta)) }
        fn sample([n, alpha, beta]: Parameters, rng: &mut Rng) -> f64 {
            samplers::binomial(n, Beta::sample([alpha, beta, 0.0], rng), rng)
        }
        fn constant_reads() -> &'static [usize] { &[0, POINT] }
        fn log_constant<M: Elementary>([n, ..]: Parameters, x: f64) -> f64 { binomial_gaps(x, n - x) }
        // By Bayes' rule it is the likelihood times the prior over the posterior, at any probability. At the posterior's
        // mean nothing large cancels.
        fn log_rest<M: Elementary>([n, alpha, beta]: Parameters, x: f64) -> f64 {
            let x = x.clamp(0.0, n);
            let [successes, failures] = [alpha + x, beta + (n - x)];
            let chances = shares(successes, failures);
            let at_peak = |a: f64, b: f64| binomial_gaps(a, b) + ln(a.min(b)) + ln(a.max(b) / (a + b));
            let likelihood = binomial_deviance::<Standard>([x, n - x], chances);
            let prior = binomial_deviance::<Standard>([alpha, beta], chances);
            let posterior = binomial_deviance::<Standard>([successes, failures], chances);
            (at_peak(alpha, beta) - at_peak(successes, failures)) - (prior - posterior) - likelihood
        }
        fn partial<M: Elementary>([n, alpha, beta]: Parameters, x: f64, by: Variable) -> f64 {
            let step = |shape: f64, count: f64| digamma(shape + count) - digamma(shape);
            match by {
                Parameter(1) => step(alpha, x) - step(alpha + beta, n),
                Parameter(2) => step(beta, n - x) - step(alpha + beta, n),
                _ => f64::NAN,
            }
        }
        fn log_cdf(parameters @ [n, ..]: Parameters, x: f64) -> Tails {
            if n > MOST_SUMMED {
                return Tails::with_below(f64::NAN);
            }
            let log_mass = |count: u32| ScalarFamily::log_density(&BetaBinomial, &parameters, count.into());
            let log_masses: Vec<f64> = (0..=n as u32).map(log_mass).collect();
            let (below, above) = log_masses.split_at(x as usize + 1);
            Tails::by_smaller(log_sum_exp(below), log_sum_exp(above))
        }
    }
}
