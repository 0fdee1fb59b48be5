//! Random streams. Each is derived from the seed and from where it is used, never from a thread.

use rand::SeedableRng;

/// The generator behind every draw.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// Parts of the work that have no number of their own. Chains, batches and chunks count up from zero.
pub const DRAWS: u64 = u64::MAX;
pub const PILOT: u64 = u64::MAX - 1;
pub const FORECAST: u64 = u64::MAX - 2;
pub const TEMPERING: u64 = u64::MAX - 4;
pub const REPLICATES: u64 = u64::MAX - 16;
pub const REPEATS: u64 = u64::MAX - 32;
pub const POPULATIONS: u64 = u64::MAX - 48;
pub const RESAMPLING: u64 = u64::MAX - 3;

/// A seed for one part of the work, such as `[chain]` or `[bucket, chunk]`.
pub fn derive(seed: u64, part: &[u64]) -> u64 {
    part.iter().fold(scramble(seed), |seed, &word| scramble(seed ^ word))
}

/// The stream for one part of the work.
pub fn stream(seed: u64, part: &[u64]) -> Rng {
    Rng::seed_from_u64(derive(seed, part))
}

/// One step of SplitMix64 (Steele, Lea and Flood 2014).
fn scramble(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
