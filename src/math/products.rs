//! Products of vectors and matrices, summed in one order on every machine.

use super::ln;
use super::{exp_each, greatest, log_sum_exp};

#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Sets each of `sums` to the sum of the products of `weights` with a row of `matrix`, which `starts` gives the start of.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn row_products(matrix: &[f64], starts: &[usize], weights: &[f64], sums: &mut [f64]) {
    let (strips, rest) = weights.as_chunks::<16>();
    for (sum, &start) in sums.iter_mut().zip(starts) {
        let (row, row_rest) = matrix[start..][..weights.len()].as_chunks::<16>();
        let mut parts = [0.0; 4];
        for (strip, entries) in strips.iter().zip(row) {
            let term = |at: usize| strip[at] * entries[at];
            for (at, part) in parts.iter_mut().enumerate() {
                *part += (term(at) + term(at + 4)) + (term(at + 8) + term(at + 12));
            }
        }
        *sum = (parts[0] + parts[2]) + (parts[1] + parts[3]) + dot(rest, row_rest);
    }
}

/// As [`row_products`], but from the logs of the weights to the logs of the sums, none of which underflows.
pub fn log_row_products(matrix: &[f64], starts: &[usize], log_weights: &[f64]) -> Vec<f64> {
    let scale = greatest(log_weights).max(f64::MIN);
    let mut weights: Vec<f64> = log_weights.iter().map(|log_weight| log_weight - scale).collect();
    exp_each(&mut weights);
    let mut sums = vec![0.0; starts.len()];
    row_products(matrix, starts, &weights, &mut sums);
    for (sum, &start) in sums.iter_mut().zip(starts) {
        // Terms that underflowed matter only to a sum that is nearly as small.
        *sum = if *sum > 1e-280 {
            scale + ln(*sum)
        } else {
            let terms = matrix[start..].iter().zip(log_weights).map(|(&entry, log_weight)| ln(entry) + log_weight);
            log_sum_exp(&terms.collect::<Vec<_>>())
        };
    }
    sums
}

/// Raises each of `bests` to the greatest product of a weight and its row's entry in that column of `matrix`.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn max_product(weights: &[f64], matrix: &[f64], bests: &mut [f64]) {
    for (weight, row) in weights.iter().zip(matrix.chunks_exact(bests.len())) {
        for (best, entry) in bests.iter_mut().zip(row) {
            *best = if weight * entry > *best { weight * entry } else { *best };
        }
    }
}

/// Adds to `sums` each row of `matrix` times its weight.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn add_product(weights: &[f64], matrix: &[f64], sums: &mut [f64]) {
    let mut start = 0;
    add_strips::<32>(weights, matrix, sums, &mut start);
    add_strips::<16>(weights, matrix, sums, &mut start);
    add_strips::<8>(weights, matrix, sums, &mut start);
    add_strips::<4>(weights, matrix, sums, &mut start);
    add_strips::<2>(weights, matrix, sums, &mut start);
    add_strips::<1>(weights, matrix, sums, &mut start);
}

/// Does as many columns from `start` on as fill strips of `N`. A strip stays in registers while every row is added to it.
#[inline(always)]
fn add_strips<const N: usize>(weights: &[f64], matrix: &[f64], sums: &mut [f64], start: &mut usize) {
    let width = sums.len();
    while let Some(strip) = sums[*start..].first_chunk_mut::<N>() {
        let mut held = *strip;
        for (row, weight) in weights.iter().enumerate() {
            let first = row * width + *start;
            let Some(entries) = matrix.get(first..first + N) else { break };
            for at in 0..N {
                held[at] += weight * entries[at];
            }
        }
        *strip = held;
        *start += N;
    }
}

/// As [`dot`], with several running sums, so that it is vectorised.
#[inline(always)]
pub fn striped_dot(a: &[f64], b: &[f64]) -> f64 {
    striped_sum(a, b, |a, b| a * b)
}

/// The sum of a `term` for each pair of entries.
#[inline(always)]
fn striped_sum(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((strips_a, rest_a), (strips_b, rest_b)) = (a.as_chunks::<8>(), b[..a.len()].as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in strips_a.iter().zip(strips_b) {
        sums = std::array::from_fn(|at| sums[at] + term(a[at], b[at]));
    }
    let rest: f64 = rest_a.iter().zip(rest_b).map(|(&a, &b)| term(a, b)).sum();
    ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7])) + rest
}

/// [`striped_dot`] on the widest vectors that the machine has.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn long_dot(a: &[f64], b: &[f64]) -> f64 {
    striped_dot(a, b)
}

/// Scales `weights` to sum to 1, and gives the mean and the variance of `numbers` under them.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn weighted_moments(numbers: &[f64], weights: &mut [f64]) -> (f64, f64) {
    let total = striped_sum(numbers, weights, |_, weight| weight);
    weights.iter_mut().for_each(|weight| *weight /= total);
    let mean = striped_dot(numbers, weights);
    (mean, striped_sum(numbers, weights, |number, weight| (number - mean) * (number - mean) * weight))
}

/// Adds `scale` times each of `terms` to its entry of `sums`.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn add_scaled(scale: f64, terms: &[f64], sums: &mut [f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += scale * term);
}
