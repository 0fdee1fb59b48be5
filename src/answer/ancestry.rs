//! The error of a particle filter's estimate, from the families of its particles (Chan and Lai 2013).
//!
//! Particles with one ancestor err together, and different families all but independently. Recent ancestors miss the errors
//! that are older than they are, and few remote ones survive. So several generations are tried (Mastrototaro and Olsson 2025).

use std::num::NonZeroU64;

/// The generations of ancestors that a particle knows, from the most often renewed to the very first.
pub const GENERATIONS: usize = 5;
/// Ancestors get one of so many names at random. Joining families blindly leaves the estimate of a variance unbiased.
pub const FAMILIES: usize = 256;
/// With fewer effective families than this, a generation's estimate is too noisy to be believed without a test.
const ENOUGH_FAMILIES: f64 = 16.0;
/// Where a few great weights make up most of a variance, a run that has met too few of them errs most and finds the least
/// variance. So it is raised by this multiple of its own squared relative error, up to a limit.
const HEAVY_TAIL_ALLOWANCE: f64 = 16.0;
const MOST_HEAVY_TAIL_ALLOWANCE: f64 = 1.5;

/// The names of a particle's ancestors: a byte for each later generation, under the longer name of the first.
/// Relatives are therefore neighbours in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ancestry(NonZeroU64);

impl Ancestry {
    /// That of a particle with no relatives, from random `bits`.
    #[inline]
    pub fn new(bits: u64) -> Ancestry {
        Ancestry(NonZeroU64::new(bits).unwrap_or(NonZeroU64::MAX))
    }

    /// That of the run with this `number` among independent ones, which are dealt into the families in turn.
    pub fn of_independent_run(number: usize) -> Ancestry {
        Ancestry::new(u64::from_le_bytes([(number % FAMILIES) as u8; 8]) | 1 << 63)
    }

    /// That of a particle of which only the `first` ancestor is known.
    pub fn with_first(first: u32, bits: u64) -> Ancestry {
        Ancestry::new(u64::from(first) << 32 | bits >> 32)
    }

    #[inline]
    pub fn first(self) -> u32 {
        (self.0.get() >> 32) as u32
    }

    #[inline]
    pub fn family(self, generation: usize) -> usize {
        usize::from(self.0.get().to_le_bytes()[generation])
    }

    /// Makes the particle itself the ancestor of one `generation`, under this `name`.
    #[inline]
    pub fn renew(&mut self, generation: usize, name: u8) {
        let shift = 8 * generation;
        *self = Ancestry::new(self.0.get() & !(0xff << shift) | u64::from(name) << shift);
    }
}

/// For each generation and family, the probability that it holds and its part of a weighted mean.
pub(super) struct Families(Box<[[[f64; 2]; FAMILIES]; GENERATIONS]>);

impl Families {
    /// Each row is a particle's ancestry, its probability, and how far its number lies from the mean.
    pub fn of(rows: impl Iterator<Item = (Option<Ancestry>, f64, f64)>) -> Families {
        let mut sums = Box::new([[[0.0; 2]; FAMILIES]; GENERATIONS]);
        for (ancestry, share, deviation) in rows {
            let Some(ancestry) = ancestry else { continue };
            for (generation, families) in sums.iter_mut().enumerate() {
                let [weight, part] = &mut families[ancestry.family(generation)];
                *weight += share;
                *part += share * deviation;
            }
        }
        Families(sums)
    }

    /// The variance of the mean. It is no less than `least`, which is what the weights alone suggest.
    pub fn variance(&self, least: f64) -> f64 {
        let traced = self.probability();
        let centre = self.0[0].iter().map(|[_, part]| part).sum::<f64>() / traced;
        let mut variance = least;
        for (generation, families) in self.0.iter().enumerate() {
            let count = self.effective_count(generation);
            let terms = families.map(|[weight, part]| (part - centre * weight).powi(2));
            let allowance = if are_few(count) { 0.0 } else { heavy_tail_allowance(&terms, count) };
            let found = terms.iter().sum::<f64>() * (1.0 + allowance) * count / (count - 1.0) + (1.0 - traced) * least;
            // A chi-square passes this multiple of its mean about once in 10,000 times.
            let freedom = (count - 1.0).max(1.0);
            let by_chance = if count < ENOUGH_FAMILIES { 1.0 + (32.0 / freedom).sqrt() + 12.0 / freedom } else { 1.0 };
            if count > 1.0 + 1e-9 && found > by_chance * variance {
                variance = found;
            }
        }
        variance
    }

    /// The effective number of first ancestors, if they are few enough to be counted by their names.
    pub fn few_first_ancestors(&self) -> Option<f64> {
        Some(self.effective_count(GENERATIONS - 1)).filter(|&count| are_few(count))
    }

    fn probability(&self) -> f64 {
        self.0[0].iter().map(|[weight, _]| weight).sum()
    }

    fn effective_count(&self, generation: usize) -> f64 {
        self.probability().powi(2) / self.0[generation].iter().map(|[weight, _]| weight * weight).sum::<f64>()
    }
}

fn are_few(families: f64) -> bool {
    4.0 * families < FAMILIES as f64
}

/// The share by which to raise a variance that is the sum of `terms`, from an effective `count` of families.
fn heavy_tail_allowance(terms: &[f64], count: f64) -> f64 {
    const NORMAL_KURTOSIS: f64 = 3.0;
    let concentration = terms.iter().map(|term| term * term).sum::<f64>() / terms.iter().sum::<f64>().powi(2);
    let excess = (concentration - NORMAL_KURTOSIS / count).max(0.0);
    (HEAVY_TAIL_ALLOWANCE * excess).min(MOST_HEAVY_TAIL_ALLOWANCE)
}
