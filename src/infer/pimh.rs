//! Particle independent Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010): propose a sweep, and accept it on its
//! evidence. The chain leaves the posterior as it is with any number of particles, and the evidence is unbiased.

use rand::RngExt;

use super::chain::{self, Chain, Record};
use super::history::Goal;
use super::job::{Job, Report};
use super::smc::Sweep;
use super::weights::LogSum;
use super::{CHAIN_PARTICLES, MOST_WORK_TO_START, SWEEPS_OF_WARMUP};
use crate::answer::Draw;
use crate::fault::Result;
use crate::math::ln;
use crate::random::Rng;

struct Pimh<'a> {
    sweep: Sweep<'a>,
    log_evidence: f64,
    /// The chain's run, until it has been reported.
    unreported: Option<Draw>,
    evidence: (LogSum, usize),
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let size = job.options.particles.unwrap_or(CHAIN_PARTICLES).max(1);
    chain::run(job, report, |rng| {
        let sweep = Sweep::new(job, Goal::Smoothing, size);
        let mut chain = Pimh { sweep, log_evidence: f64::NEG_INFINITY, unreported: None, evidence: Default::default() };
        while !chain.step(true, rng)? {
            if chain.work() > MOST_WORK_TO_START {
                return Err(chain.sweep.extinction());
            }
        }
        chain.sweep.prepare_to_repeat();
        // Trying until a sweep survives would bias the evidence.
        Ok(Pimh { evidence: Default::default(), ..chain })
    })?;
    report.answer.effort.particles = Some(size);
    Ok(())
}

impl Chain for Pimh<'_> {
    fn step(&mut self, _: bool, rng: &mut Rng) -> Result<bool> {
        self.sweep.run(rng.random(), &mut None)?;
        let proposed = self.sweep.population.log_evidence();
        self.evidence.0.add(proposed);
        self.evidence.1 += 1;
        let accepted = proposed > f64::NEG_INFINITY && ln(rng.random()) < proposed - self.log_evidence;
        if accepted {
            (self.log_evidence, self.unreported) = (proposed, self.sweep.population.draws(1, rng)?.pop());
        }
        Ok(accepted)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        self.unreported.take().into_iter().for_each(|draw| record.replace_all(&draw));
        Ok(())
    }

    fn work(&self) -> u64 {
        self.sweep.population.work
    }

    fn warmup(&self) -> usize {
        SWEEPS_OF_WARMUP
    }

    fn evidence(&self) -> (LogSum, usize) {
        self.evidence
    }
}
