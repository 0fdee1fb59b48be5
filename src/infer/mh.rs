//! Metropolis-Hastings on the runs of a program (Wingate, Stuhlmüller and Goodman 2011), as a mixture of kernels.
//!
//! It is right for changes of dimension, support and family, and leaves the posterior invariant once warm-up has ended.

use super::chain::{self, Chain, Monitors, Record};
use super::job::{Job, Report};
use super::mcmc::kernels::{AdaptiveMetropolis, IndependenceSampler, Mixture, NonCentred, Regeneration, SingleSite};
use super::mcmc::{Kernel, State};
use super::start;
use crate::answer::Effort;
use crate::fault::Result;
use crate::random::Rng;
use crate::value::PackedValue;

struct Mh<'a> {
    state: State<'a>,
    kernel: Mixture,
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    chain::run(job, report, |rng| {
        let mut state = State::new(job, &start::first_run_from_prior(job, rng)?)?;
        let kernel = Mixture::of(vec![
            Box::new(SingleSite::default()),
            Box::new(Regeneration::for_runs_of(state.sites().len())),
            Box::new(NonCentred::for_run_of(&mut state)),
            Box::new(AdaptiveMetropolis::new(state.sites())),
            Box::new(IndependenceSampler::new(state.sites())),
        ]);
        Ok(Mh { state, kernel })
    })
}

impl Chain for Mh<'_> {
    #[inline]
    fn step(&mut self, is_warming_up: bool, rng: &mut Rng) -> Result<bool> {
        if self.state.sites().is_empty() {
            return Ok(true);
        }
        self.state.begin_step(is_warming_up)?;
        let accepted = self.kernel.step(&mut self.state, rng)?;
        if is_warming_up {
            self.kernel.adapt(&mut self.state, Some(accepted))?;
        }
        Ok(accepted)
    }

    #[inline]
    fn report(&mut self, record: &mut Record) -> Result<()> {
        self.state.report(record)
    }

    fn work(&self) -> u64 {
        self.state.work()
    }

    fn add_effort(&self, effort: &mut Effort) {
        effort.refused += self.state.refused();
    }

    fn choices(&mut self) -> Option<PackedValue> {
        Some(self.state.draws())
    }

    fn monitor(&self, monitors: &mut Monitors) {
        self.state.monitor(monitors);
    }

    /// Enough to visit each site many times.
    fn warmup(&self) -> usize {
        (100 * self.state.sites().len()).clamp(1000, 50_000)
    }
}
