//! An independence sampler (Tierney 1994): new values for several doubles, from a t distribution that is fitted to their
//! posterior by Laplace's approximation.
//!
//! Where the posterior is about Gaussian, as in most regressions, each accepted proposal is a fresh draw.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;

use super::block::Block;
use super::laplace::{self, Gaussian};
use crate::dist::Support;
use crate::fault::{Fault, Result};
use crate::infer::mcmc::metropolis::{accept_or_reject, probe};
use crate::infer::mcmc::proposal::{Proposal, Site};
use crate::infer::mcmc::transform::Transform;
use crate::infer::mcmc::{Kernel, State};
use crate::math::{ln, standard_normal};
use crate::random::Rng;

/// Its weight, where the block is the whole run.
const WEIGHT: f64 = 1.43;
/// The first fit comes after this many steps for each site. After a failure, the next waits four times as long.
const STEPS_BEFORE_FIT: usize = 16;
/// Warm-up judges a fit on this many proposals at a time, and drops it if too few are accepted.
const TRIAL: usize = 32;
const LEAST_ACCEPTED: usize = 5;
/// A fit reads the log density to this many parts in 1, so that it does not depend on the order of a sum.
const FIT_PRECISION: f64 = (1 << 20) as f64;

pub struct IndependenceSampler {
    block: Block,
    fit: Option<StudentT>,
    steps: usize,
    fit_at: usize,
    /// In the present trial.
    tried: usize,
    accepted: usize,
    position: Vec<f64>,
}

/// A multivariate t distribution on the unconstrained scales.
struct StudentT {
    transforms: Vec<Transform>,
    shape: Gaussian,
    whitening: DMatrix<f64>,
    freedom: usize,
    /// Scratch space.
    unconstrained: DVector<f64>,
    white: DVector<f64>,
}

impl IndependenceSampler {
    pub fn new(sites: &[Site]) -> IndependenceSampler {
        let block = Block::of(sites);
        let (position, fit_at) = (vec![0.0; block.len()], STEPS_BEFORE_FIT * (sites.len() + 1));
        IndependenceSampler { block, fit: None, steps: 0, fit_at, tried: 0, accepted: 0, position }
    }

    /// Reads the posterior off proposals that are worked out and never accepted.
    fn fit(&mut self, state: &mut State) -> Option<StudentT> {
        let sites: Vec<Site> = self.block.sites(state.sites())?.copied().collect();
        let transform = |site: &Site| match site.support(state.heap()) {
            Support::Interval(low, high) => Some(Transform { low, high }),
            _ => None,
        };
        let transforms: Vec<Transform> = sites.iter().map(transform).collect::<Option<_>>()?;
        let start = self.block.position(state.sites())?.zip(&transforms).map(|(x, transform)| transform.unconstrain(x));
        let start = DVector::from_iterator(sites.len(), start);
        let mut has_faulted = false;
        let shape = laplace::fit(start, |unconstrained| {
            if has_faulted || state.job().watcher.should_stop() {
                return None;
            }
            let log_jacobian = constrain(&transforms, unconstrained, &mut self.position)?;
            // The search may go where the chain never would, so a fault there only ends the search.
            let outcome = probe(state, &Proposal::of_values(self.block.at(&self.position), log_jacobian, 0));
            has_faulted = outcome.is_err();
            let log_density = outcome.ok().filter(|log_density| log_density.is_finite())?;
            Some((log_density * FIT_PRECISION).round() / FIT_PRECISION)
        })?;
        StudentT::new(transforms, shape)
    }
}

impl Kernel for IndependenceSampler {
    fn weight(&self) -> f64 {
        if self.fit.is_some() { WEIGHT * self.block.share } else { 0.0 }
    }

    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let Some((fit, position)) = self.fit.as_mut().zip(self.block.position(state.sites())) else { return Ok(false) };
        self.position.clear();
        self.position.extend(position);
        let Some(log_proposal_ratio) = fit.propose(&mut self.position, state.is_warming_up, rng) else {
            return Ok(false);
        };
        let proposal = Proposal::of_values(self.block.at(&self.position), log_proposal_ratio, rng.random());
        accept_or_reject(state, &proposal, rng)
    }

    fn adapt(&mut self, state: &mut State, accepted: Option<bool>) -> Result<()> {
        self.steps += 1;
        if let Some(accepted) = accepted {
            self.tried += 1;
            self.accepted += usize::from(accepted);
            if self.tried == TRIAL {
                self.fit.take_if(|_| self.accepted < LEAST_ACCEPTED);
                (self.tried, self.accepted) = (0, 0);
            }
        }
        if self.fit.is_none() && self.steps >= self.fit_at && self.block.sites(state.sites()).is_some() {
            self.fit_at = 4 * self.steps;
            self.fit = self.fit(state);
            if state.job().watcher.should_stop() {
                return Err(Fault::interrupted());
            }
        }
        Ok(())
    }
}

/// Sets `position` to the doubles at `unconstrained`, and gives the log of the Jacobian there.
fn constrain(transforms: &[Transform], unconstrained: &DVector<f64>, position: &mut [f64]) -> Option<f64> {
    let mut log_jacobian = 0.0;
    for ((transform, &unconstrained), x) in transforms.iter().zip(unconstrained).zip(position) {
        *x = transform.constrain(unconstrained);
        log_jacobian += transform.log_jacobian(*x)?;
    }
    Some(log_jacobian)
}

impl StudentT {
    fn new(transforms: Vec<Transform>, shape: Gaussian) -> Option<StudentT> {
        let zeros = DVector::zeros(transforms.len());
        Some(StudentT {
            // Heavy tails cover a skewed posterior, but in many dimensions they would miss a Gaussian one.
            freedom: 4 + 2 * transforms.len(),
            whitening: shape.axes.clone().try_inverse()?,
            unconstrained: zeros.clone(),
            white: zeros,
            transforms,
            shape,
        })
    }

    /// Replaces `position`, and gives the log of the density of proposing the way back over that of this way.
    ///
    /// A program may overflow far out in a tail, so no proposal ends there. None starts there either, except in warm-up.
    fn propose(&mut self, position: &mut [f64], is_warming_up: bool, rng: &mut Rng) -> Option<f64> {
        let (dimension, freedom) = (position.len() as f64, self.freedom as f64);
        let mut log_jacobian = 0.0;
        for (index, (transform, &x)) in self.transforms.iter().zip(&*position).enumerate() {
            self.unconstrained[index] = transform.unconstrain(x) - self.shape.centre[index];
            log_jacobian -= transform.log_jacobian(x)?;
        }
        self.white.gemv(1.0, &self.whitening, &self.unconstrained, 0.0);
        let from = self.white.norm_squared();
        // With an even number of degrees of freedom, a chi-squared draw is a sum of exponential ones.
        let chi_squared = -2.0 * ln((0..self.freedom / 2).map(|_| 1.0 - rng.random::<f64>()).product());
        let scale = (freedom / chi_squared).sqrt();
        self.white.apply(|coordinate| *coordinate = scale * standard_normal(rng));
        let to = self.white.norm_squared();
        let furthest = 40.0 + 4.0 * dimension;
        if !(to < furthest && (is_warming_up || from < furthest)) {
            return None;
        }
        self.unconstrained.copy_from(&self.shape.centre);
        self.unconstrained.gemv(1.0, &self.shape.axes, &self.white, 1.0);
        log_jacobian += constrain(&self.transforms, &self.unconstrained, position)?;
        Some(log_jacobian + 0.5 * (freedom + dimension) * ln((freedom + to) / (freedom + from)))
    }
}
