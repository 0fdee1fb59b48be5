//! What the families of a sweep's particles say about its evidence, and about whether it still follows the data.
//!
//! The relative variance of the evidence is about the sum of the squared shares of the families (Lee and Whiteley 2018).
//! A generation sees the part of that which has arisen since it was renewed, so its parts are added up.

use crate::answer::{Ancestry, FAMILIES, GENERATIONS};
use crate::math::exp;

/// A generation is renewed at each resampling whose number has so many trailing zeros, which keeps their ages far apart.
/// The last never is.
const RENEWALS: [u32; GENERATIONS - 1] = [1, 3, 6, 9];
/// Resampling alone leaves about one family for each particle, divided by their age. Particles have lost the data if they
/// have so many times fewer, and fewer than the next.
const SUDDEN_LOSS: f64 = 30.0;
const LEAST_FAMILIES: f64 = 100.0;
/// No later step makes up for a loss at the end. There it is enough that the families of the youngest generations are so
/// many times fewer than the weights of their steps explain, and fewer than this share of the particles, and the next.
const YOUNG_GENERATIONS: usize = 2;
const FINAL_LOSS: f64 = 4.0;
const LEAST_FINAL_SHARE: f64 = 0.05;
const LEAST_FINAL_FAMILIES: f64 = 500.0;

#[derive(Clone, Default)]
pub struct Genealogy {
    resamplings: u32,
    /// For each generation, the variance of the log evidence up to its last renewal.
    variances: [f64; GENERATIONS],
    /// And the variance since then, if each step forgot those before it.
    variances_by_steps: [f64; GENERATIONS],
    pub ended: FamilyWeights,
}

/// The weight of each family of each generation.
#[derive(Clone, Default)]
pub struct FamilyWeights {
    log_scale: f64,
    /// Empty until there is a weight.
    weights: Vec<[f64; FAMILIES]>,
}

impl Genealogy {
    pub fn has_begun(&self) -> bool {
        self.resamplings > 0
    }

    /// Counts a resampling that is about to be made, of weights that add this `variance` to the log evidence. It gives
    /// the resampling's number, and the generation to renew first.
    pub fn begin_resampling(&mut self, variance: f64) -> (u32, Option<usize>) {
        self.resamplings = self.resamplings.wrapping_add(1);
        let renewed = RENEWALS.iter().position(|&zeros| zeros == self.resamplings.trailing_zeros());
        for (generation, sum) in self.variances_by_steps.iter_mut().enumerate() {
            *sum = if renewed == Some(generation) { variance } else { *sum + variance };
        }
        (self.resamplings, renewed)
    }

    /// Takes in the `weights` of a `generation` that is about to be renewed, of so many `particles`.
    pub fn close(&mut self, generation: usize, weights: &FamilyWeights, log_total: f64, particles: usize) {
        self.variances[generation] += (weights.squared_shares(generation, log_total) - 1.0 / particles as f64).max(0.0);
    }

    /// Of a sweep that has ended.
    pub fn evidence_variance(&self, log_evidence: f64, particles: usize) -> f64 {
        let mut whole = self.clone();
        (0..GENERATIONS).for_each(|generation| whole.close(generation, &self.ended, log_evidence, particles));
        whole.variances.into_iter().fold(0.0, f64::max)
    }

    /// The effective number of recent ancestors of so many `particles`, if it has fallen far faster than resampling
    /// explains. The `sample` is spread evenly over them.
    pub fn sudden_loss(&self, sample: &[Ancestry], particles: usize) -> Option<f64> {
        let all_pairs = (sample.len() * sample.len().saturating_sub(1) / 2) as f64;
        RENEWALS.iter().enumerate().find_map(|(generation, zeros)| {
            let age = self.resamplings.checked_sub(1 << zeros).map_or(self.resamplings, |past| past % (2 << zeros) + 1);
            let least = LEAST_FAMILIES.min(particles as f64 / (SUDDEN_LOSS * f64::from(age + 1)));
            if least <= 1.0 {
                return None;
            }
            let (mut counts, mut related_pairs) = ([0_u32; FAMILIES], 0);
            for ancestry in sample {
                let count = &mut counts[ancestry.family(generation)];
                related_pairs += *count;
                *count += 1;
            }
            let related = f64::from(related_pairs) / all_pairs - 1.0 / FAMILIES as f64;
            (related * least > 1.0).then(|| related.recip())
        })
    }

    /// The effective number of recent ancestors of a sweep that has ended, if step after step has favoured the same few.
    /// Its last weights have added this `variance`.
    pub fn final_loss(&self, log_evidence: f64, variance: f64, particles: usize) -> Option<f64> {
        (0..YOUNG_GENERATIONS).find_map(|generation| {
            let families = self.ended.squared_shares(generation, log_evidence).recip();
            let explained = (self.variances_by_steps[generation] + variance + 1.0 / particles as f64).recip();
            let least = LEAST_FINAL_FAMILIES.min(LEAST_FINAL_SHARE * particles as f64).min(explained / FINAL_LOSS);
            (families < least).then_some(families)
        })
    }
}

impl FamilyWeights {
    /// Adds `particles` that have these shares of `log_weight`.
    pub fn add(&mut self, log_weight: f64, particles: impl Iterator<Item = (Ancestry, f64)>) {
        if self.weights.is_empty() {
            *self = FamilyWeights { log_scale: log_weight, weights: vec![[0.0; FAMILIES]; GENERATIONS] };
        }
        if log_weight > self.log_scale {
            let factor = exp(self.log_scale - log_weight);
            self.weights.as_flattened_mut().iter_mut().for_each(|weight| *weight *= factor);
            self.log_scale = log_weight;
        }
        let scale = exp(log_weight - self.log_scale);
        for (ancestry, share) in particles {
            for (generation, families) in self.weights.iter_mut().enumerate().take(GENERATIONS) {
                families[ancestry.family(generation)] += scale * share;
            }
        }
    }

    /// The sum of the squared shares of the ancestors, without what comes of their sharing names.
    fn squared_shares(&self, generation: usize, log_total: f64) -> f64 {
        let Some(families) = self.weights.get(generation) else { return 0.0 };
        let (count, scale) = (FAMILIES as f64, exp(self.log_scale - log_total));
        let mean = families.iter().sum::<f64>() / count;
        families.iter().map(|weight| (scale * (weight - mean)).powi(2)).sum::<f64>() * count / (count - 1.0)
    }
}
