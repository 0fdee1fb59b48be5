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
    /// The last sweep that was accepted, which is summarised only if a draw is kept from it.
    held: Sweep<'a>,
    proposal: Sweep<'a>,
    log_evidence: f64,
    /// The chain's run, until it has been reported.
    unreported: Option<Draw>,
    evidence: (LogSum, usize),
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let size = job.options.particles.unwrap_or(CHAIN_PARTICLES).max(1);
    chain::run(job, report, |rng| {
        let [held, proposal] = [(); 2].map(|()| Sweep::new(job, Goal::Smoothing, size));
        let mut chain =
            Pimh { held, proposal, log_evidence: f64::NEG_INFINITY, unreported: None, evidence: Default::default() };
        while !chain.step(true, rng)? {
            if chain.work() > MOST_WORK_TO_START {
                return Err(chain.proposal.extinction());
            }
        }
        chain.held.prepare_to_repeat();
        chain.proposal.population.memory.home = chain.held.population.memory.home;
        // Trying until a sweep survives would bias the evidence.
        Ok(Pimh { evidence: Default::default(), ..chain })
    })?;
    report.answer.effort.particles = Some(size);
    Ok(())
}

impl Chain for Pimh<'_> {
    fn step(&mut self, _: bool, rng: &mut Rng) -> Result<bool> {
        self.proposal.run(rng.random(), &mut None)?;
        let proposed = self.proposal.population.log_evidence();
        self.evidence.0.add(proposed);
        self.evidence.1 += 1;
        let accepted = proposed > f64::NEG_INFINITY && ln(rng.random()) < proposed - self.log_evidence;
        if accepted {
            std::mem::swap(&mut self.held, &mut self.proposal);
            (self.log_evidence, self.unreported) = (proposed, self.held.population.draws(1, rng)?.pop());
        }
        Ok(accepted)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        self.unreported.take().map_or(Ok(()), |draw| record.replace_sweep(&mut self.held, &draw))
    }

    fn work(&self) -> u64 {
        self.held.population.work + self.proposal.population.work
    }

    fn warmup(&self) -> usize {
        SWEEPS_OF_WARMUP
    }

    fn evidence(&self) -> (LogSum, usize) {
        self.evidence
    }
}
