//! The kernels of `mh` and `tempering`, and their mixture.

mod adaptive;
mod block;
mod differential;
mod independence;
mod laplace;
mod non_centred;
mod regeneration;
mod single_site;

use rand::RngExt;

pub use self::adaptive::AdaptiveMetropolis;
pub use self::differential::{Archive, DifferentialEvolution, Position};
pub use self::independence::IndependenceSampler;
pub use self::non_centred::NonCentred;
pub use self::regeneration::Regeneration;
pub use self::single_site::{SingleSite, StepSizes};
use super::{Kernel, State};
use crate::fault::Result;
use crate::random::Rng;

/// Takes one of some kernels at each step, by their weights. That leaves invariant whatever each of them does.
pub struct Mixture {
    kernels: Vec<Box<dyn Kernel>>,
    /// The running sums of their weights, which only adaptation changes.
    sums: Vec<f64>,
    chosen: usize,
}

impl Mixture {
    pub fn of(kernels: Vec<Box<dyn Kernel>>) -> Mixture {
        let mut mixture = Mixture { sums: vec![0.0; kernels.len()], kernels, chosen: 0 };
        mixture.weigh();
        mixture
    }

    fn weigh(&mut self) {
        let mut total = 0.0;
        for (sum, kernel) in self.sums.iter_mut().zip(&self.kernels) {
            total += kernel.weight();
            *sum = total;
        }
    }
}

impl Kernel for Mixture {
    #[inline]
    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let point = rng.random::<f64>() * self.sums[self.sums.len() - 1];
        self.chosen = self.sums.iter().position(|&sum| point < sum).unwrap_or(0);
        self.kernels[self.chosen].step(state, rng)
    }

    fn adapt(&mut self, state: &mut State, accepted: Option<bool>) -> Result<()> {
        for (number, kernel) in self.kernels.iter_mut().enumerate() {
            kernel.adapt(state, accepted.filter(|_| number == self.chosen))?;
        }
        self.weigh();
        Ok(())
    }
}

/// The log of a step size, tuned by stochastic approximation (Robbins and Monro 1951).
#[derive(Clone, Copy, Default)]
struct LogStepSize {
    value: f64,
    updates: f64,
}

impl LogStepSize {
    /// `excess` is how far the acceptance of a step was above its target.
    fn update(&mut self, excess: f64) {
        self.updates += 1.0;
        self.value += excess / self.updates.sqrt();
    }
}
