//! Adaptive Metropolis (Haario, Saksman and Tamminen 2001): a random walk of several doubles at once, shaped by their
//! covariance in warm-up.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;

use super::LogStepSize;
use super::block::Block;
use crate::fault::Result;
use crate::infer::mcmc::metropolis::accept_or_reject;
use crate::infer::mcmc::proposal::{Proposal, Site};
use crate::infer::mcmc::{Kernel, State};
use crate::math::{exp, standard_normal};
use crate::random::Rng;

/// The walk is made only once two sites have been seen to be more correlated than this.
const LEAST_CORRELATION: f64 = 0.7;
/// Its weight, where the block is the whole run.
const WEIGHT: f64 = 0.4;
/// The best acceptance rate in several dimensions, and the step size that has it (Gelman, Roberts and Gilks 1996).
const TARGET_ACCEPTANCE: f64 = 0.25;
const BEST_STEP_SIZE: f64 = 2.38;
/// The positions in the first window, and in the longest. Each is a third longer than the last, and forgets it.
const FIRST_WINDOW: usize = 40;
const LONGEST_WINDOW: usize = 1 << 14;

pub struct AdaptiveMetropolis {
    block: Block,
    /// The Cholesky factor of the covariance, once the walk is in use.
    factor: Option<DMatrix<f64>>,
    step_size: LogStepSize,
    /// The positions in this window, one after another.
    seen: Vec<f64>,
    window: usize,
    steps: usize,
}

impl AdaptiveMetropolis {
    pub fn new(sites: &[Site]) -> AdaptiveMetropolis {
        let block = Block::of(sites);
        let window = FIRST_WINDOW.max(8 * block.len());
        AdaptiveMetropolis {
            block,
            factor: None,
            step_size: LogStepSize::default(),
            seen: Vec::new(),
            window,
            steps: 0,
        }
    }

    fn end_window(&mut self) {
        let count = self.block.len();
        let mut positions = DMatrix::from_vec(count, self.window, std::mem::take(&mut self.seen));
        let mean = positions.column_mean();
        positions.column_iter_mut().for_each(|mut position| position -= &mean);
        let mut covariance = &positions * positions.transpose() / self.window as f64;
        let are_correlated = |(a, b): (usize, usize)| {
            covariance[(a, b)].powi(2) > LEAST_CORRELATION.powi(2) * covariance[(a, a)] * covariance[(b, b)]
        };
        let has_ridge = (0..count).flat_map(|a| (0..a).map(move |b| (a, b))).any(are_correlated);
        covariance.set_diagonal(&(covariance.diagonal() * (1.0 + 1e-9)));
        self.factor = covariance.cholesky().filter(|_| has_ridge).map(|factor| factor.unpack());
        self.step_size = LogStepSize::default();
        self.window = (self.window * 4 / 3).min(LONGEST_WINDOW);
    }
}

impl Kernel for AdaptiveMetropolis {
    fn weight(&self) -> f64 {
        if self.factor.is_some() { WEIGHT * self.block.share } else { 0.0 }
    }

    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let count = self.block.len();
        let Some((factor, position)) = self.factor.as_ref().zip(self.block.position(state.sites())) else {
            return Ok(false);
        };
        let mut position = DVector::from_iterator(count, position);
        let size = BEST_STEP_SIZE / (count as f64).sqrt() * exp(self.step_size.value);
        position.gemv(size, factor, &DVector::from_fn(count, |_, _| standard_normal(rng)), 1.0);
        let proposal = Proposal::of_values(self.block.at(position.as_slice()), 0.0, rng.random());
        accept_or_reject(state, &proposal, rng)
    }

    fn adapt(&mut self, state: &mut State, accepted: Option<bool>) -> Result<()> {
        if let Some(accepted) = accepted {
            self.step_size.update(f64::from(accepted) - TARGET_ACCEPTANCE);
        }
        self.steps += 1;
        // Positions are noted once the single steps have had time to visit each site.
        if self.block.len() > 1 && self.steps.is_multiple_of(state.sites().len()) {
            self.seen.extend(self.block.position(state.sites()).into_iter().flatten());
            if self.seen.len() == self.block.len() * self.window {
                self.end_window();
            }
        }
        Ok(())
    }
}
