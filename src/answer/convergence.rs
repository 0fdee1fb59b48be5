//! R-hat and effective sample sizes, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
//! "Rank-normalization, folding, and localization: an improved R-hat for assessing convergence of MCMC".

use std::f64::consts::SQRT_2;

use bincode::{Decode, Encode};
use ordered_float::OrderedFloat;
use statrs::function::erf::erfc_inv;

use super::autocovariance::Autocovariance;
use crate::math::log10;

/// The spread of so many chains is an error in itself.
const MANY_CHAINS: usize = 8;

/// How well some Markov chains mixed. Every figure is NaN if no draw differs from another.
#[derive(Clone, Copy, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct ChainFit {
    /// The greater of the rank-normalised split R-hat and its folded twin. It is infinite for chains stuck apart.
    pub r_hat: f64,
    /// The effective sample size for the centre of the distribution.
    pub ess_bulk: f64,
    /// The effective sample size for the 5% and 95% quantiles, whichever is less.
    pub ess_tail: f64,
}

impl ChainFit {
    /// Above this R-hat, the chains disagree.
    pub const GREATEST_R_HAT: f64 = 1.01;
    /// With fewer effective draws for each chain, R-hat itself is unreliable.
    pub const LEAST_ESS_PER_CHAIN: f64 = 100.0;
    pub(super) const CONSTANT: ChainFit = ChainFit { r_hat: f64::NAN, ess_bulk: f64::NAN, ess_tail: f64::NAN };
    const TOO_SHORT: ChainFit = ChainFit { r_hat: f64::NAN, ess_bulk: 1.0, ess_tail: 1.0 };

    /// Of chains of this `length`, end to end.
    pub(crate) fn of(draws: Vec<f64>, length: usize) -> ChainFit {
        Series::new(draws, length).fit()
    }

    /// The worse of each figure.
    pub fn worst(self, other: ChainFit) -> ChainFit {
        ChainFit {
            r_hat: self.r_hat.max(other.r_hat),
            ess_bulk: self.ess_bulk.min(other.ess_bulk),
            ess_tail: self.ess_tail.min(other.ess_tail),
        }
    }

    /// Whether no draw differs from another, so that there is nothing to judge.
    pub fn is_constant(self) -> bool {
        self.ess_bulk.is_nan()
    }

    /// Whether the chains disagree with each other, or the halves of one do.
    pub fn disagrees(self) -> bool {
        self.r_hat > ChainFit::GREATEST_R_HAT
    }

    /// Whether the draws of so many `chains` are worth too few independent ones.
    pub fn is_scant(self, chains: usize) -> bool {
        self.ess_bulk.min(self.ess_tail) < ChainFit::LEAST_ESS_PER_CHAIN * chains as f64
    }
}

/// Equally long chains of numbers, end to end, each split in halves.
pub(super) struct Series {
    draws: Vec<f64>,
    half: usize,
}

/// Some draws in a row that have one value.
struct Stretch {
    value: OrderedFloat<f64>,
    start: u32,
    length: u32,
}

impl Series {
    /// Chains of odd `length` lose their middle draw.
    pub(super) fn new(mut draws: Vec<f64>, length: usize) -> Series {
        let half = length / 2;
        if length % 2 == 1 && half > 0 {
            let mut positions = (0..length).cycle();
            draws.retain(|_| positions.next() != Some(half));
        }
        Series { draws, half }
    }

    pub(super) fn fit(&self) -> ChainFit {
        if let Some(fit) = self.unjudgeable() {
            return fit;
        }
        let mut start = 0;
        let stretch = |draws: &[f64]| {
            let length = draws.len() as u32;
            start += length;
            Stretch { value: OrderedFloat(draws[0]), start: start - length, length }
        };
        let mut stretches: Vec<Stretch> = self.draws.chunk_by(|a, b| a == b).map(stretch).collect();
        stretches.sort_unstable_by_key(|stretch| stretch.value);
        let count = self.draws.len();
        let ranked = |rank: usize| {
            let mut passed = 0;
            let reached = stretches.iter().find(|stretch| {
                passed += stretch.length as usize;
                passed > rank
            });
            reached.map_or(f64::NAN, |stretch| stretch.value.0)
        };
        let tail_ess = |share: f64| {
            let limit = ranked(((count - 1) as f64 * share) as usize);
            VarianceComponents::of(self.draws.iter().map(|&draw| f32::from(draw <= limit)).collect(), self.half).ess()
        };
        let ess_tail = tail_ess(0.05).min(tail_ess(0.95));
        let median = ranked(count / 2 - 1).midpoint(ranked(count / 2));
        let bulk = self.normal_scores(&stretches);
        stretches.iter_mut().for_each(|stretch| stretch.value.0 = (stretch.value.0 - median).abs());
        // They now fall and then rise, which a merging sort puts in order in one pass.
        stretches.sort_by_key(|stretch| stretch.value);
        let r_hat = bulk.r_hat().max(self.normal_scores(&stretches).r_hat());
        let ess_bulk = bulk.ess();
        ChainFit { r_hat, ess_bulk, ess_tail: if ess_tail.is_nan() { ess_bulk } else { ess_tail } }
    }

    /// The fit without ranking or folding. It is that of a mean, and all there is to draws of two values.
    pub(super) fn plain_fit(&self) -> ChainFit {
        self.unjudgeable().unwrap_or_else(|| {
            let variances = VarianceComponents::of(self.draws.iter().map(|&draw| draw as f32).collect(), self.half);
            let (r_hat, ess) = (variances.r_hat(), variances.ess());
            ChainFit { r_hat, ess_bulk: ess, ess_tail: ess }
        })
    }

    /// The Monte Carlo standard error of the mean.
    pub(super) fn standard_error(&self) -> f64 {
        if let Some(fit) = self.unjudgeable() {
            return if fit.is_constant() { 0.0 } else { f64::NAN };
        }
        let first = self.draws[0];
        let widest = self.draws.iter().map(|draw| (draw - first).abs()).fold(0.0, |a, b| if b > a { b } else { a });
        let shrink = widest.recip();
        let variances =
            VarianceComponents::of(self.draws.iter().map(|draw| ((draw - first) * shrink) as f32).collect(), self.half);
        let (by_spread, chains) = (variances.variance_by_spread, self.draws.len() / (2 * self.half));
        let by_correlation = variances.pooled_variance() / variances.ess();
        // What only the spread of a few chains shows is raised, so that two errors cover as much under Student's t.
        let caution = 1.0 + 4.0 / (chains.max(2) - 1) as f64;
        widest * (by_correlation + caution * (by_spread - by_correlation).max(0.0)).sqrt()
    }

    /// At most `length` evenly spaced draws of each chain.
    pub(super) fn thinned(&self, length: usize) -> Vec<Vec<f64>> {
        let thin = |chain: &[f64]| chain.iter().step_by(chain.len().div_ceil(length)).copied().collect();
        self.draws.chunks((2 * self.half).max(1)).map(thin).collect()
    }

    fn unjudgeable(&self) -> Option<ChainFit> {
        if self.draws.iter().all(|&draw| OrderedFloat(draw) == OrderedFloat(self.draws[0])) {
            Some(ChainFit::CONSTANT)
        } else {
            (self.half < 4).then_some(ChainFit::TOO_SHORT)
        }
    }

    /// Replaces each draw by the normal quantile of its rank. Ties share their mean rank.
    fn normal_scores(&self, sorted: &[Stretch]) -> VarianceComponents {
        let mut scores = vec![0.0; self.draws.len()];
        let (mut below, scale) = (0, (scores.len() as f64 + 0.25).recip());
        for tied in sorted.chunk_by(|a, b| a.value == b.value) {
            let count: u32 = tied.iter().map(|stretch| stretch.length).sum();
            let rank = f64::from(below) + f64::from(count + 1) / 2.0;
            let score = -SQRT_2 * erfc_inv(2.0 * (rank - 0.375) * scale);
            for stretch in tied {
                scores[stretch.start as usize..][..stretch.length as usize].fill(score as f32);
            }
            below += count;
        }
        VarianceComponents::of(scores, self.half)
    }
}

/// The variation within and between half chains.
struct VarianceComponents {
    /// Each draw less the mean of its half. Single precision is ample, and twice as fast.
    centred: Autocovariance,
    half: usize,
    count: usize,
    /// The mean of the halves' variances.
    within: f64,
    /// The variance of the halves' means.
    between: f64,
    /// That of the mean of all, by the spread of the whole chains' means, if they are enough to show it. It sees what stays
    /// with a chain for longer than any autocorrelation shows.
    variance_by_spread: f64,
}

impl VarianceComponents {
    fn of(mut draws: Vec<f32>, half: usize) -> VarianceComponents {
        let centre = |draws: &mut [f32]| {
            let (blocks, rest) = draws.as_chunks::<8>();
            let lanes =
                blocks.iter().fold([0.0; 8], |sums, block| std::array::from_fn(|i| sums[i] + f64::from(block[i])));
            let mean = lanes.into_iter().chain(rest.iter().map(|&draw| f64::from(draw))).sum::<f64>() / half as f64;
            draws.iter_mut().for_each(|draw| *draw -= mean as f32);
            mean
        };
        let means: Vec<f64> = draws.chunks_mut(half).map(centre).collect();
        let mean = means.iter().sum::<f64>() / means.len() as f64;
        let between = means.iter().map(|each| (each - mean).powi(2)).sum::<f64>() / (means.len() - 1) as f64;
        let chains = means.len() / 2;
        let squares: f64 = means.chunks_exact(2).map(|halves| (halves[0].midpoint(halves[1]) - mean).powi(2)).sum();
        let variance_by_spread = if chains < MANY_CHAINS { 0.0 } else { squares / (chains * (chains - 1)) as f64 };
        let count = draws.len();
        let mut centred = Autocovariance::new(draws, half);
        let within = centred.at(0) * half as f64 / (half - 1) as f64;
        VarianceComponents { centred, half, count, within, between, variance_by_spread }
    }

    /// The paper's var⁺, which overestimates the variance until the chains agree.
    fn variance(&self) -> f64 {
        self.within * (self.half - 1) as f64 / self.half as f64 + self.between
    }

    fn pooled_variance(&self) -> f64 {
        let halves = self.count / self.half;
        let squares = self.within * (self.count - halves) as f64 + self.between * (self.count - self.half) as f64;
        squares / (self.count - 1) as f64
    }

    fn r_hat(&self) -> f64 {
        (self.variance() / self.within).sqrt()
    }

    /// Sums the autocorrelations in pairs, for as long as those are positive, and never lets them rise (Geyer 1992).
    fn ess(mut self) -> f64 {
        let variance = self.variance();
        if variance == 0.0 || !variance.is_finite() {
            return f64::NAN;
        }
        let mut correlation = |lag| 1.0 - (self.within - self.centred.at(lag)) / variance;
        let (mut even, mut odd) = (1.0, correlation(1));
        let (mut lag, mut sum, mut least) = (2, 0.0, f64::INFINITY);
        while lag + 2 < self.half && even + odd > 0.0 {
            least = least.min(even + odd);
            sum += least;
            (even, odd) = (correlation(lag), correlation(lag + 1));
            lag += 2;
        }
        let count = self.count as f64;
        count / (2.0 * sum - 1.0 + even.max(0.0)).max(log10(count).recip())
    }
}
