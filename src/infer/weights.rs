//! Sums of weights, and choices by them. Every backend uses these.

use std::sync::LazyLock;

use bincode::{Decode, Encode};
use rand::RngExt;

use crate::math::{exp, exp_each, greatest, ln};
use crate::random::Rng;

/// A sum of weights that arrive as logs. It costs one exponential for each.
#[derive(Clone, Copy, Debug, Encode, Decode)]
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
            let is_empty = self.scale == f64::NEG_INFINITY;
            self.sum = if is_empty { 1.0 } else { self.sum * exp(self.scale - log_weight) + 1.0 };
            self.scale = log_weight;
        } else if log_weight > f64::NEG_INFINITY {
            self.sum += exp(log_weight - self.scale);
        }
    }

    /// The log of the greatest of the weights.
    #[inline]
    pub fn greatest(self) -> f64 {
        self.scale
    }

    #[inline]
    pub fn log(self) -> f64 {
        if self.sum == 1.0 { self.scale } else { self.scale + ln(self.sum) }
    }
}

/// The log of a number of particles. Most such numbers are small.
#[inline]
pub fn ln_count(count: u32) -> f64 {
    static SMALL: LazyLock<[f64; 64]> = LazyLock::new(|| std::array::from_fn(|count| ln(count as f64)));
    SMALL.get(count as usize).copied().unwrap_or_else(|| ln(count.into()))
}

/// Turns log weights into weights of which the greatest is 1, and gives the log of their scale.
#[inline]
pub fn exponentiate(log_weights: &mut [f64]) -> f64 {
    let scale = greatest(log_weights);
    if scale > f64::NEG_INFINITY {
        log_weights.iter_mut().for_each(|log_weight| *log_weight -= scale);
    }
    exp_each(log_weights);
    scale
}

/// The effective sample size of weights, each of which comes with the number of particles that share it equally.
#[inline]
pub fn effective_size(weights: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (mut sum, mut squares) = (0.0, 0.0);
    for (weight, particles) in weights {
        sum += weight;
        squares += weight * weight / particles;
    }
    if squares > 0.0 { sum * sum / squares } else { 0.0 }
}

/// The index of one of `weights`, by its share of their sum, which is above zero.
pub fn pick(weights: &[f64], rng: &mut Rng) -> usize {
    let mut left = rng.random::<f64>() * crate::math::sum(weights);
    let picked = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    // Rounding may leave a little over.
    picked.unwrap_or_else(|| likeliest(weights))
}

/// The index of the first of the greatest `weights`.
pub fn likeliest(weights: &[f64]) -> usize {
    let most = greatest(weights);
    weights.iter().position(|&weight| weight == most).unwrap_or(0)
}

/// Systematic resampling (Kitagawa 1996): evenly spaced points, with one random offset, over the running sum of weights.
#[derive(Default)]
pub struct Systematic {
    /// For each weight, how many points fall to it or to one before it.
    ends: Vec<u32>,
    sums: Vec<f64>,
}

impl Systematic {
    /// Lays `count` points over `weights`, whose sum is above zero.
    ///
    /// With `kept`, it is conditional on one of them falling to that weight (Chopin and Singh 2015), and gives which does.
    #[inline]
    pub fn draw(&mut self, weights: &[f64], count: u32, kept: Option<usize>, rng: &mut Rng) -> Option<u32> {
        let mut total = 0.0;
        self.sums.clear();
        self.sums.extend(weights.iter().map(|weight| {
            total += weight;
            total
        }));
        let (density, uniform) = (f64::from(count) / total, rng.random::<f64>());
        // The kept point lies anywhere within its weight, and the others are spaced out from it.
        let kept_point = kept.map(|kept| (self.sums[kept] - uniform * weights[kept]) * density);
        let offset = kept_point.map_or(uniform, |point| 1.0 - point.fract());
        // Rounding must not leave the last point without a weight, or give it to one that is zero.
        let end = |&sum: &f64| if sum == total { count } else { ((sum * density + offset) as u32).min(count) };
        self.ends.clear();
        self.ends.extend(self.sums.iter().map(end));
        // Nor may it take the kept point from a weight that is tiny.
        let point = (kept_point? as u32).min(count - 1);
        let (before, after) = self.ends.split_at_mut(kept?);
        before.iter_mut().rev().take_while(|end| **end > point).for_each(|end| *end = point);
        after.iter_mut().take_while(|end| **end <= point).for_each(|end| *end = point + 1);
        Some(point)
    }

    /// How many points fell to weight `index`.
    #[inline]
    pub fn count(&self, index: usize) -> u32 {
        self.ends[index] - index.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// The weight that each point fell to. It has no branch on the weights.
    pub fn parents(&self) -> Vec<u32> {
        let count = self.ends.last().map_or(0, |&count| count as usize);
        let mut parents = vec![0_u32; count + 1];
        self.ends.iter().for_each(|&end| parents[end as usize] += 1);
        parents.truncate(count);
        let mut passed = 0;
        for parent in &mut parents {
            passed += *parent;
            *parent = passed;
        }
        parents
    }
}
