//! Particle Gibbs (Andrieu, Doucet and Holenstein 2010): sweep with the chain's run as one of the particles, and choose
//! the next run from the sweep. The chain leaves the posterior as it is with any number of particles from two.

use rand::RngExt;

use super::chain::{self, Chain, Record};
use super::history::{Goal, Path};
use super::job::{Job, Report};
use super::smc::{self, Reference, Sweep};
use super::{CHAIN_PARTICLES, SWEEPS_OF_WARMUP, forward};
use crate::fault::{Fault, Result};
use crate::random::Rng;
use crate::value::Exporter;

struct Pgibbs<'a> {
    sweep: Sweep<'a>,
    /// The chain's run, in the last sweep.
    path: Path,
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let size = job.options.particles.unwrap_or(CHAIN_PARTICLES);
    if size < 2 {
        return Err(Fault::new("pgibbs needs at least 2 particles: one is the run that it keeps"));
    }
    chain::run(job, report, |rng| {
        let mut chain = Pgibbs { sweep: Sweep::new(job, Goal::Smoothing, size), path: Path::new() };
        chain.sweep.keeps_draws = true;
        smc::search(&mut chain.sweep, rng)?;
        chain.retain_one(rng);
        chain.sweep.prepare_to_repeat();
        Ok(chain)
    })?;
    (report.answer.effort.particles, report.answer.effort.acceptance) = (Some(size), None);
    Ok(())
}

impl Pgibbs<'_> {
    /// Picks a run of the last sweep by its weight, for the next sweep to repeat.
    fn retain_one(&mut self, rng: &mut Rng) {
        let Sweep { population, reference, .. } = &mut self.sweep;
        self.path = population.history.sample(1, rng).swap_remove(0);
        *reference = Some(Reference::along(population, &self.path, reference.take()));
    }
}

impl Chain for Pgibbs<'_> {
    fn step(&mut self, _: bool, rng: &mut Rng) -> Result<bool> {
        self.sweep.run(rng.random(), &mut None)?;
        if !self.sweep.has_survivors() {
            return Err(forward::unrepeatable());
        }
        self.retain_one(rng);
        Ok(true)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        let population = &self.sweep.population;
        let draw = population.draw_of(&population.heap(), &mut Exporter::default(), &self.path)?;
        record.replace_sweep(&mut self.sweep, &draw)
    }

    fn work(&self) -> u64 {
        self.sweep.population.work
    }

    fn warmup(&self) -> usize {
        SWEEPS_OF_WARMUP
    }
}
