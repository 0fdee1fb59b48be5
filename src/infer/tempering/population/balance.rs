//! Keeps a rare cause from crowding out the usual explanation on the way to the posterior.
//!
//! The reference favours the rare outcome of a [`Switch`], and that favour lasts until the last temperatures. If the outcome
//! explains the data easily, the runs without it die out before then, although they may have most of the posterior. So the
//! favour is withdrawn early, as far as it takes to keep some of each.

use std::sync::Arc;

use super::{Particle, Population};
use crate::infer::mcmc::Switch;
use crate::math::{exp, greatest, log_sum_exp};

/// The favour is halved for as long as the runs with the usual outcome have less than this share of the weight.
const USUAL_SHARE: f64 = 0.35;
/// With less than this they are given up.
const HOPELESS_SHARE: f64 = 0.02;
/// A reference that changes by less than this when it is halved is the prior.
const LEAST_CHANGE: f64 = 0.05;

impl Population<'_> {
    pub(super) fn balance(&mut self) {
        for pc in self.switches_thrown() {
            let usual = self.usual_at(pc);
            while self.inverse_temperature < 1.0 && !usual.is_empty() && self.share_of(&usual) < USUAL_SHARE {
                let weaker = self.reference.weakened(pc);
                let change = |own: &Arc<Particle>| {
                    weaker.log_excess_of(&own.switches) - self.reference.log_excess_of(&own.switches)
                };
                let changes = Vec::from_iter(self.particles.iter().map(change));
                if greatest(&changes) < LEAST_CHANGE {
                    break;
                }
                let power = self.inverse_temperature - 1.0;
                self.multiply_weights(&Vec::from_iter(changes.iter().map(|change| power * change)));
                for (particle, change) in self.particles.iter_mut().zip(changes) {
                    Arc::make_mut(particle).potential += change;
                }
                self.reference = Arc::new(weaker);
            }
        }
    }

    /// For each switch that some runs have thrown, the particles that have not, unless they are given up.
    pub(super) fn usual_strata(&self) -> impl Iterator<Item = Vec<usize>> {
        let strata = self.switches_thrown().into_iter().map(|pc| self.usual_at(pc));
        strata.filter(|members| !members.is_empty() && self.share_of(members) >= HOPELESS_SHARE)
    }

    /// The instructions at which some particle has drawn the rare outcome.
    fn switches_thrown(&self) -> Vec<u32> {
        let all = self.particles.iter().flat_map(|particle| &particle.switches);
        let mut thrown = Vec::from_iter(all.filter(|switch| switch.is_rare()).map(|switch| switch.pc));
        thrown.sort_unstable();
        thrown.dedup();
        thrown
    }

    fn usual_at(&self, pc: u32) -> Vec<usize> {
        let is_thrown = |switch: &Switch| switch.pc == pc && switch.is_rare();
        (0..self.particles.len()).filter(|&member| !self.particles[member].switches.iter().any(is_thrown)).collect()
    }

    fn share_of(&self, members: &[usize]) -> f64 {
        let own = Vec::from_iter(members.iter().map(|&member| self.log_weights[member]));
        exp(log_sum_exp(&own) - log_sum_exp(&self.log_weights))
    }
}
