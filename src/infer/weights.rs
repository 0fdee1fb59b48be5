//! Sums of weights, resampling and pruning. Every backend uses these.

use rand::RngExt;

use crate::math::{exp_each, log_sum_exp};
use crate::random::Rng;

/// A sum of weights that arrive as logs. It costs one exponential for each.
#[derive(Clone, Copy, Debug)]
pub struct LogSum {
    scale: f64,
    sum: f64,
}

impl Default for LogSum {
    fn default() -> LogSum {
        LogSum::of(f64::NEG_INFINITY)
    }
}

impl LogSum {
    #[inline]
    pub fn of(log_weight: f64) -> LogSum {
        LogSum { scale: log_weight, sum: 1.0 }
    }

    #[inline]
    pub fn add(&mut self, log_weight: f64) {
        if log_weight > self.scale {
            (self.scale, self.sum) = (log_weight, self.sum * (self.scale - log_weight).exp() + 1.0);
        } else if log_weight > f64::NEG_INFINITY {
            self.sum += (log_weight - self.scale).exp();
        }
    }

    #[inline]
    pub fn log(self) -> f64 {
        if self.sum == 1.0 { self.scale } else { self.scale + self.sum.ln() }
    }
}

/// Turns log weights into weights of which the greatest is 1, and gives the log of their scale.
pub fn exponentiate(log_weights: &mut [f64]) -> f64 {
    let scale = crate::math::greatest(log_weights);
    if scale > f64::NEG_INFINITY {
        log_weights.iter_mut().for_each(|log_weight| *log_weight -= scale);
    }
    exp_each(log_weights);
    scale
}

/// The effective sample size of weights, each of which is shared equally by some rows.
pub fn effective_size(weights: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (sum, squares) =
        weights.fold((0.0, 0.0), |(sum, squares), (weight, rows)| (sum + weight, squares + weight * weight / rows));
    if squares > 0.0 { sum * sum / squares } else { 0.0 }
}

/// Systematic resampling: how many of `count` evenly spaced points fall to each weight, and to all before it.
#[inline]
pub fn systematic_ends(weights: &[f64], count: usize, rng: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    let mut running = 0.0;
    let sums: Vec<f64> = (weights.iter())
        .map(|weight| {
            running += weight;
            running
        })
        .collect();
    let (offset, total) = (rng.random::<f64>(), running);
    // Rounding must not leave the last point without a weight, or give it to one that is zero.
    sums.into_iter().map(move |sum| {
        if sum == total { count } else { ((sum * (count as f64 / total) + offset) as usize).min(count) }
    })
}

/// Systematic resampling: how many of `count` points fall to each weight.
pub fn systematic_counts(weights: &[f64], count: usize, rng: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    systematic_ends(weights, count, rng).scan(0, |before, end| Some(end - std::mem::replace(before, end)))
}

/// Systematic resampling: the weight that each of `count` points falls to. It has no branch on the weights.
pub fn systematic_parents(weights: &[f64], count: usize, rng: &mut Rng) -> Vec<u32> {
    let mut parents = vec![0_u32; count + 1];
    systematic_ends(weights, count, rng).for_each(|end| parents[end] += 1);
    parents.truncate(count);
    parents.iter_mut().fold(0, |passed, parent| {
        *parent += passed;
        *parent
    });
    parents
}

/// Optimal resampling (Fearnhead and Clifford 2003): at most `budget` of the weights stay above zero, and each keeps
/// its expected value. Gives the share of the total that lay in weights which were dropped.
pub fn prune(log_weights: &mut [f64], budget: usize, rng: &mut Rng) -> f64 {
    let mut sorted = log_weights.to_vec();
    sorted.select_nth_unstable_by(budget - 1, |a, b| b.total_cmp(a));
    sorted[..budget].sort_unstable_by(|a, b| b.total_cmp(a));
    // The threshold shares what is under it equally among the places that the heavier weights leave.
    let (mut light, mut threshold) = (LogSum::of(log_sum_exp(&sorted[budget..])), f64::INFINITY);
    for kept in (0..budget).rev() {
        light.add(sorted[kept]);
        threshold = light.log() - ((budget - kept) as f64).ln();
        if kept == 0 || sorted[kept - 1] >= threshold {
            break;
        }
    }
    thin(log_weights, threshold, rng)
}

/// Raises each weight under `threshold` to it or drops it, systematically and without bias. Gives the share of the
/// total that lay in weights which were dropped.
pub fn thin(log_weights: &mut [f64], threshold: f64, rng: &mut Rng) -> f64 {
    let (total, mut dropped, mut owed) = (log_sum_exp(log_weights), 0.0, rng.random::<f64>());
    for log_weight in log_weights.iter_mut().filter(|log_weight| **log_weight < threshold) {
        let chance = (*log_weight - threshold).exp();
        owed += chance;
        (*log_weight, owed, dropped) =
            if owed >= 1.0 { (threshold, owed - 1.0, dropped) } else { (f64::NEG_INFINITY, owed, dropped + chance) };
    }
    (dropped.ln() + threshold - total).exp()
}

/// The Metropolis-Hastings test.
#[inline]
pub fn accept(log_ratio: f64, rng: &mut Rng) -> bool {
    log_ratio >= 0.0 || rng.random::<f64>() < log_ratio.exp()
}

/// A number of states that all but surely lie behind the `hashes` of independent runs, from how seldom they meet.
///
/// Two of n runs meet about n²/2s times among s equally likely states, and more often among unequal ones.
pub fn least_distinct(mut hashes: Vec<u64>) -> f64 {
    hashes.sort_unstable();
    let meetings: usize = hashes.chunk_by(u64::eq).map(|alike| alike.len() * (alike.len() - 1) / 2).sum();
    // Seeing this few where twice as many and twelve more were due is too rare to matter.
    (hashes.len() as f64).powi(2) / 2.0 / (2 * meetings + 12) as f64
}
