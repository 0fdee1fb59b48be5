//! Arithmetic on weights that are kept as logs.

use super::{Elementary, Polynomial, exp_each};
use super::{exp, exp_m1, ln, ln_1p};

/// A weight whose log is further than this below the greatest may lose its digits as a double, and must stay a log.
pub const FAINT: f64 = -690.0;

/// Whether some of the weights are above zero, but too [`FAINT`] to be doubles beside the greatest.
pub fn any_faint(log_weights: impl Iterator<Item = f64>) -> bool {
    let (mut least, mut greatest) = (f64::INFINITY, f64::NEG_INFINITY);
    for log_weight in log_weights.filter(|&log_weight| log_weight > f64::NEG_INFINITY) {
        least = least.min(log_weight);
        greatest = greatest.max(log_weight);
    }
    least - greatest < FAINT
}

/// The log of the sum of the weights: minus infinity for none, and NaN if any is.
pub fn log_sum_exp(log_weights: &[f64]) -> f64 {
    let greatest = log_weights.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if !greatest.is_finite() {
        return if log_weights.iter().any(|weight| weight.is_nan()) { f64::NAN } else { greatest };
    }
    let mut scratch = [0.0; 32];
    let sums = log_weights.chunks(scratch.len()).map(|chunk| {
        let weights = &mut scratch[..chunk.len()];
        weights.iter_mut().zip(chunk).for_each(|(weight, log_weight)| *weight = log_weight - greatest);
        exp_each(weights);
        weights.iter().sum::<f64>()
    });
    greatest + ln(sums.sum::<f64>())
}

/// The log of the sum of two weights.
#[inline]
pub fn log_add(a: f64, b: f64) -> f64 {
    let (high, low) = if a > b { (a, b) } else { (b, a) };
    if low.is_infinite() { high } else { high + ln_1p(exp(low - high)) }
}

/// The log of one minus a probability (Mächler 2012).
pub fn log_complement(log_probability: f64) -> f64 {
    match log_probability {
        0.0.. => f64::NEG_INFINITY,
        -0.7.. => ln(-exp_m1(log_probability)),
        _ => ln_1p(-exp(log_probability)),
    }
}

/// `ln(part / whole)`, even where that quotient is past the range of a double.
#[inline(always)]
pub fn log_ratio<M: Elementary>(part: f64, whole: f64) -> f64 {
    let ratio = part / whole;
    if ratio.is_normal() { M::ln(ratio) } else { M::ln(part) - M::ln(whole) }
}

/// The greatest of some numbers, none of which is NaN. Several running maxima let it be vectorised.
#[inline(always)]
pub fn greatest(numbers: &[f64]) -> f64 {
    let larger = |a: f64, b: f64| if a > b { a } else { b };
    let (blocks, rest) = numbers.as_chunks::<8>();
    let maxima = blocks
        .iter()
        .fold([f64::NEG_INFINITY; 8], |maxima, block| std::array::from_fn(|at| larger(maxima[at], block[at])));
    rest.iter().copied().fold(maxima.into_iter().fold(f64::NEG_INFINITY, larger), larger)
}

/// The sum of some numbers, and that of their squares. Several running sums let it be vectorised.
#[inline(always)]
fn sum_and_squares(numbers: &[f64]) -> (f64, f64) {
    let (blocks, rest) = numbers.as_chunks::<8>();
    let (mut sums, mut squares) = ([0.0; 8], [0.0; 8]);
    for block in blocks {
        sums = std::array::from_fn(|at| sums[at] + block[at]);
        squares = std::array::from_fn(|at| squares[at] + block[at] * block[at]);
    }
    rest.iter().fold((sums.iter().sum(), squares.iter().sum()), |(sum, squares), number| {
        (sum + number, squares + number * number)
    })
}

/// The sum of some numbers.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn sum(numbers: &[f64]) -> f64 {
    sum_and_squares(numbers).0
}

/// The greatest of some log weights, which is finite, and on its scale the sum of the weights and of their squares.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn weight_sums(log_weights: &[f64]) -> (f64, f64, f64) {
    let (scale, mut weights) = (greatest(log_weights), [0.0; 128]);
    let (mut sum, mut squares) = (0.0, 0.0);
    for part in log_weights.chunks(weights.len()) {
        for (weight, log_weight) in weights.iter_mut().zip(part) {
            *weight = Polynomial::exp_of_negative(log_weight - scale);
        }
        let sums = sum_and_squares(&weights[..part.len()]);
        (sum, squares) = (sum + sums.0, squares + sums.1);
    }
    (scale, sum, squares)
}

/// The mean squared deviation of some numbers, and their mean.
pub fn variance_and_mean(numbers: &[f64]) -> (f64, f64) {
    // Measuring from one of them makes the variance of equal numbers exactly zero.
    let (origin, count) = (numbers.first().copied().unwrap_or_default(), numbers.len() as f64);
    let offset = numbers.iter().map(|number| number - origin).sum::<f64>() / count;
    (numbers.iter().map(|number| (number - origin - offset).powi(2)).sum::<f64>() / count, origin + offset)
}
