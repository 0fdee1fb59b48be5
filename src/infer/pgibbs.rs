//! Particle Gibbs (Andrieu, Doucet and Holenstein 2010): sweep with the chain's run as one of the particles, and choose
//! the next run from the sweep. The chain leaves the posterior as it is with any number of particles from two.

use super::chain::{self, Chain, Record};
use super::job::{Job, Report};
use super::particles::Particles;
use super::{CHAIN_PARTICLES, SWEEPS_OF_WARMUP, forward};
use crate::fault::{Fault, Result};
use crate::random::Rng;

struct Pgibbs<'a> {
    particles: Particles<'a>,
    size: usize,
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let size = job.options.particles.unwrap_or(CHAIN_PARTICLES);
    if size < 2 {
        return Err(Fault::new("pgibbs needs at least 2 particles: one is the run that it keeps"));
    }
    chain::run(job, report, |rng| Ok(Pgibbs { particles: Particles::start(job, size, rng)?, size }))?;
    (report.answer.effort.particles, report.answer.effort.acceptance) = (Some(size), None);
    Ok(())
}

impl Chain for Pgibbs<'_> {
    fn step(&mut self, _: bool, rng: &mut Rng) -> Result<bool> {
        self.particles.sweep(self.size, true, rng)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        let (result, mut reported) = (self.particles.replay()?, Vec::new());
        forward::export(&mut self.particles.machine, Some(result), &mut reported)?;
        record.splice(0..usize::MAX, reported.into_iter());
        Ok(())
    }

    fn work(&self) -> u64 {
        self.particles.work
    }

    fn warmup(&self) -> usize {
        SWEEPS_OF_WARMUP
    }
}
