//! Distributions on the ways to share out a whole: proportions that sum to 1, and counts that sum to n.

use super::arrays::{Numbers, read_sequence, vector_value};
use super::conjugacy::{Likelihood, Prior};
use super::declare::{Declared, families, hide, number_in};
use super::domain::{Domain, is_whole};
use super::family::scored_numbers;
use super::{Family, Outcome, Support, Variable, samplers};
use crate::fault::Result;
use crate::math::special::{deviance, digamma, gamma_constant, gamma_rest, log_power_slope, stirling_gap};
use crate::math::{Standard, exp, ln, log_sum_exp};
use crate::random::Rng;
use crate::value::{Heap, Items, Value};

families! {
    /// A vector of probabilities that sum to 1, as if each outcome had been seen as often as its entry of `alpha`.
    #[example("(mean (dirichlet [1 3]))" => "[0.25 0.75]")]
    Dirichlet "dirichlet"(alpha)

    /// A vector of how often each index comes up in `n` draws from `(discrete weights)`.
    #[example("(sample* (multinomial 5 [0 1 0]))" => "[0 5 0]")]
    Multinomial "multinomial"(n, weights)
}

/// How far from 1 rounding may leave the sum of a point on the simplex.
const SUM_TOLERANCE: f64 = 1e-6;

/// The entries of a vector argument, and their sum.
pub(super) fn read_entries(heap: &mut Heap, vector: Value, domain: Domain, name: &str) -> Result<(Numbers, f64)> {
    let items = read_sequence(heap, vector, "a vector of numbers")?;
    let entries: Numbers = items.iter().map(|&item| domain.read(heap, item, name)).collect::<Result<_>>()?;
    match entries.iter().sum() {
        0.0 => Err(heap.wrong(&format!("at least one {name} above 0"), vector)),
        sum if !Domain::Shape.holds(sum) => Err(heap.wrong("entries with a smaller sum", vector)),
        sum => Ok((entries, sum)),
    }
}

fn numbers_from(heap: &Heap, dist: Value, start: usize) -> Numbers {
    heap.cells(dist)[start..].iter().copied().map(number_in).collect()
}

/// Replaces the alphas of a Dirichlet distribution by a draw from it.
pub fn draw_shares(shares: &mut [f64], rng: &mut Rng) {
    shares.iter_mut().for_each(|share| *share = samplers::log_gamma(*share, rng));
    // The logs of tiny shapes are so large that adding the log of their sum would be lost in rounding.
    let greatest = shares.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    shares.iter_mut().for_each(|share| *share -= greatest);
    let log_total = log_sum_exp(shares);
    shares.iter_mut().for_each(|share| *share = samplers::positive(exp(*share - log_total)));
}

/// The density of independent gamma variables, given that their sum is 1.
pub fn dirichlet_log_density(alphas: &[f64], point: &[f64]) -> f64 {
    let total: f64 = alphas.iter().sum();
    let term = |(&alpha, &share)| gamma_constant(alpha) + gamma_rest::<Standard>(alpha, total, share);
    alphas.iter().zip(point).map(term).sum::<f64>() - gamma_constant(total)
}

/// The cells are `[name, vector, alphas...]`.
impl Family for Dirichlet {
    fn prior(&self, heap: &Heap, dist: Value) -> Option<Prior> {
        Some(Prior::Dirichlet(numbers_from(heap, dist, 2)))
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let (alphas, _) =
            read_entries(heap, arguments[0], Domain::Shape, "alpha").map_err(|fault| fault.argument(0))?;
        let start = Dirichlet.open(heap, arguments);
        alphas.iter().for_each(|&alpha| heap.push(hide(alpha)));
        Ok(Dirichlet.close(heap, start))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let mut shares = numbers_from(heap, dist, 2);
        draw_shares(&mut shares, rng);
        vector_value(heap, &shares)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let alphas = numbers_from(heap, dist, 2);
        let point = scored_numbers(self, heap, value, alphas.len())?;
        if point.iter().any(|&share| share < 0.0) || (point.iter().sum::<f64>() - 1.0).abs() > SUM_TOLERANCE {
            return Ok(f64::NEG_INFINITY);
        }
        let log_density = dirichlet_log_density(&alphas, &point);
        // At a corner, one factor may be infinite and another zero.
        Ok(if log_density.is_nan() { f64::NEG_INFINITY } else { log_density })
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let alphas = numbers_from(heap, dist, 2);
        let point = scored_numbers(self, heap, value, alphas.len()).ok()?;
        let of_total = digamma(alphas.iter().sum());
        let partial = |(&alpha, &share)| match by {
            Variable::Parameter(_) => of_total - digamma(alpha) + ln(share),
            Variable::Point => log_power_slope(share, alpha - 1.0),
        };
        Some(vector_value(heap, &alphas.iter().zip(&point).map(partial).collect::<Numbers>()))
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Simplex
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let alphas = numbers_from(heap, dist, 2);
        let total: f64 = alphas.iter().sum();
        Some(vector_value(heap, &alphas.iter().map(|alpha| alpha / total).collect::<Numbers>()))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let alphas = numbers_from(heap, dist, 2);
        let total: f64 = alphas.iter().sum();
        let variance = |alpha: &f64| alpha / total * ((total - alpha) / total) / (total + 1.0);
        Some(vector_value(heap, &alphas.iter().map(variance).collect::<Numbers>()))
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let excesses: Numbers = numbers_from(heap, dist, 2).iter().map(|alpha| alpha - 1.0).collect();
        let total: f64 = excesses.iter().sum();
        let has_peak = total > 0.0 && excesses.iter().all(|&excess| excess >= 0.0);
        has_peak.then(|| vector_value(heap, &excesses.iter().map(|excess| excess / total).collect::<Numbers>()))
    }
}

fn trials(heap: &Heap, dist: Value) -> f64 {
    heap.cells(dist)[1].as_int().unwrap_or(0) as f64
}

fn multinomial_log_mass(trials: f64, chances: &[f64], counts: &[f64]) -> f64 {
    let term = |(&count, &chance)| stirling_gap(count) + deviance::<Standard>(count, trials, chance);
    stirling_gap(trials) - counts.iter().zip(chances).map(term).sum::<f64>()
}

fn counts_value(heap: &mut Heap, counts: &[f64]) -> Value {
    let items: Items = counts.iter().map(|&count| Value::int(count as i64)).collect();
    heap.vector(&items)
}

/// The cells are `[name, n, weights, probabilities...]`.
impl Family for Multinomial {
    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Tally { parameter: 1 })
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let trials = Domain::Count.read(heap, arguments[0], "n").map_err(|fault| fault.argument(0))?;
        let (weights, total) =
            read_entries(heap, arguments[1], Domain::NonNegative, "weight").map_err(|fault| fault.argument(1))?;
        let start = Multinomial.open(heap, &[Value::int(trials as i64), arguments[1]]);
        weights.iter().for_each(|weight| heap.push(hide(weight / total)));
        Ok(Multinomial.close(heap, start))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        // Each entry first holds its chance given that no later index came up, so the first possible one holds 1.
        let mut counts = numbers_from(heap, dist, 3);
        let mut so_far = 0.0;
        for chance in counts.iter_mut().filter(|chance| **chance > 0.0) {
            so_far += *chance;
            *chance /= so_far;
        }
        let mut left = trials(heap, dist);
        for count in counts.iter_mut().rev() {
            *count = samplers::binomial(left, *count, rng);
            left -= *count;
        }
        counts_value(heap, &counts)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let (trials, chances) = (trials(heap, dist), numbers_from(heap, dist, 3));
        let counts = scored_numbers(self, heap, value, chances.len())?;
        let possible =
            counts.iter().all(|&count| count >= 0.0 && is_whole(count)) && trials == counts.iter().sum::<f64>();
        Ok(if possible { multinomial_log_mass(trials, &chances, &counts) } else { f64::NEG_INFINITY })
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        if by != Variable::Parameter(1) {
            return None;
        }
        let (weights, total) = read_entries(heap, heap.cells(dist)[2], Domain::NonNegative, "weight").ok()?;
        let counts = scored_numbers(self, heap, value, weights.len()).ok()?;
        let partial = |(&weight, &count)| log_power_slope(weight, count) - trials(heap, dist) / total;
        let partials: Numbers = weights.iter().zip(&counts).map(partial).collect();
        Some(vector_value(heap, &partials))
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        let possible = numbers_from(heap, dist, 3).iter().filter(|&&chance| chance > 0.0).count();
        let trials = trials(heap, dist) as u128;
        let ways = (1..possible as u128)
            .try_fold(1, |ways, bars| u64::try_from(u128::from(ways) * (trials + bars) / bars).ok());
        Support::Finite(ways.unwrap_or(u64::MAX))
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        let (trials, chances) = (trials(heap, dist), numbers_from(heap, dist, 3));
        let possible: Vec<usize> = (0..chances.len()).filter(|&index| chances[index] > 0.0).collect();
        let mut counts = vec![0.0; chances.len()];
        counts[possible[0]] = trials;
        loop {
            let log_probability = multinomial_log_mass(trials, &chances, &counts);
            outcomes.push(Outcome { value: counts_value(heap, &counts), log_probability });
            // The first count that is not 0 passes one on, and the rest of it goes back to the start.
            let Some(pair) = possible.windows(2).find(|pair| counts[pair[0]] > 0.0) else { return };
            counts[possible[0]] = std::mem::take(&mut counts[pair[0]]) - 1.0;
            counts[pair[1]] += 1.0;
        }
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let means: Numbers = numbers_from(heap, dist, 3).iter().map(|chance| chance * trials(heap, dist)).collect();
        Some(vector_value(heap, &means))
    }
}
