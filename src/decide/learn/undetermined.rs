//! The weights that the data leave open.

use super::Weight;
use crate::answer::{MOST_NAMED, Warning};

/// This many mixtures get a warning of their own.
const MOST_MIXTURES: usize = 3;

/// Weights are given by their numbers, in order.
#[derive(Default)]
pub struct Undetermined {
    /// Those that fit ever better as they grow.
    pub unbounded: Vec<usize>,
    /// Those that no demonstrated choice depends on.
    pub silent: Vec<usize>,
    pub mixtures: Vec<Mixture>,
}

/// Weights that trade off against each other.
pub struct Mixture {
    pub weights: Vec<usize>,
    /// Whether all that is open is a number added to every one.
    pub is_common_shift: bool,
}

impl Mixture {
    fn is_told_as_shift(&self) -> bool {
        self.is_common_shift && self.weights.len() > MOST_NAMED
    }
}

impl Undetermined {
    /// Gives each weight one cause. The loss is flat far out along an unbounded direction too, and the penalty moves the
    /// whole of a mixture as one member runs away.
    pub fn new(mut unbounded: Vec<usize>, mut silent: Vec<usize>, mut mixtures: Vec<Mixture>) -> Undetermined {
        let is_unbounded = |index: &usize| unbounded.binary_search(index).is_ok();
        silent.retain(|index| !is_unbounded(index));
        mixtures.retain(|mixture| mixture.is_told_as_shift() || !mixture.weights.iter().all(is_unbounded));
        unbounded.retain(|index| mixtures.iter().all(|mixture| mixture.weights.binary_search(index).is_err()));
        Undetermined { unbounded, silent, mixtures }
    }

    pub fn all(&self) -> Vec<usize> {
        let mixed = self.mixtures.iter().flat_map(|mixture| &mixture.weights);
        let mut all: Vec<usize> = self.unbounded.iter().chain(&self.silent).chain(mixed).copied().collect();
        all.sort_unstable();
        all
    }

    pub fn warnings(&self, weights: &[Weight]) -> Vec<Warning> {
        let names = |group: &[usize]| group.iter().map(|&index| weights[index].name.clone()).collect();
        let mut warnings = Vec::new();
        if !self.unbounded.is_empty() {
            warnings.push(Warning::WeightsUnbounded { weights: names(&self.unbounded) });
        }
        if !self.silent.is_empty() {
            warnings.push(Warning::WeightsUninformed { weights: names(&self.silent) });
        }
        for mixture in self.mixtures.iter().take(MOST_MIXTURES) {
            let weights = names(&mixture.weights);
            warnings.push(match mixture.is_told_as_shift() {
                true => Warning::WeightsShiftable { weights },
                false => Warning::WeightsConfounded { weights },
            });
        }
        if let Some(others) = self.mixtures.get(MOST_MIXTURES..).filter(|others| !others.is_empty()) {
            let mixed: Vec<usize> = others.iter().flat_map(|mixture| mixture.weights.clone()).collect();
            warnings.push(Warning::MoreWeightsConfounded { weights: names(&mixed) });
        }
        warnings
    }
}
