//! Keeps the ancestries of the particles up to date as they are resampled. It draws no random number, so it changes no
//! estimate.

use super::cohort::Cohort;
use crate::answer::Ancestry;
use crate::infer::population::{Degeneracy, FamilyWeights, Members, Run};
use crate::random;

/// So many particles show whether their families have become few.
const SAMPLE_SIZE: usize = 512;

/// To be called with the `cohorts` that are about to be resampled, whose weights have this total, and add this
/// `variance` to the log evidence.
pub fn before_resampling(
    cohorts: &mut [Run<Cohort>],
    (log_total, variance): (f64, f64),
    seed: u64,
    particles: &mut Degeneracy,
) {
    particles.variance_by_steps += variance;
    let traced: usize = cohorts.iter().map(|cohort| cohort.members.ancestries().len()).sum();
    if traced == 0 {
        return;
    }
    if particles.lost.is_none() {
        let families = particles.genealogy.sudden_loss(&sample(cohorts, traced.div_ceil(SAMPLE_SIZE)), traced);
        particles.lost = families.map(|families| (families, particles.steps));
    }
    let (number, Some(generation)) = particles.genealogy.begin_resampling(variance) else { return };
    // The youngest generation is renewed too often to be worth weighing, and the next sees all that it does.
    if generation > 0 {
        let mut weights = FamilyWeights::default();
        cohorts.iter().for_each(|cohort| cohort.members.weigh_families(cohort.log_weight, &mut weights));
        particles.genealogy.close(generation, &weights, log_total, traced);
    }
    for (cohort, place) in cohorts.iter_mut().zip(0..) {
        for (ancestries, eighth) in cohort.members.ancestries_mut().chunks_mut(8).zip(0..) {
            let names = random::derive(seed ^ u64::from(number), &[place << 32 | eighth]).to_le_bytes();
            ancestries.iter_mut().zip(names).for_each(|(ancestry, name)| ancestry.renew(generation, name));
        }
    }
}

/// One ancestry in each `stride`.
fn sample(cohorts: &[Run<Cohort>], stride: usize) -> Vec<Ancestry> {
    let (mut sample, mut next) = (Vec::with_capacity(SAMPLE_SIZE), 0);
    for ancestries in cohorts.iter().map(|cohort| cohort.members.ancestries()) {
        while let Some(&ancestry) = ancestries.get(next) {
            sample.push(ancestry);
            next += stride;
        }
        next -= ancestries.len();
    }
    sample
}
