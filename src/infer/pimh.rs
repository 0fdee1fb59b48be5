//! Particle independent Metropolis-Hastings (Andrieu, Doucet and Holenstein 2010): propose a sweep, and accept it on its
//! evidence. The chain leaves the posterior as it is with any number of particles, and the evidence is unbiased.

use rand::RngExt;

use super::chain::{self, Chain, Record};
use super::forward::Reported;
use super::job::{Job, Report};
use super::population::{Plan, Population};
use super::weights::{LogSum, accept};
use super::{CHAIN_PARTICLES, MOST_WORK_TO_START, SWEEPS_OF_WARMUP, smc};
use crate::answer::{Draw, indexed};
use crate::fault::Result;
use crate::random::Rng;

struct Pimh<'a> {
    population: Population<'a>,
    log_evidence: f64,
    /// The chain's run, until it has been reported.
    unreported: Option<Draw>,
    evidence: (LogSum, usize),
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let size = job.options.particles.unwrap_or(CHAIN_PARTICLES).max(1);
    chain::run(job, report, |rng| {
        let population = Population::new(job, Plan { size, ..Plan::default() });
        let mut chain =
            Pimh { population, log_evidence: f64::NEG_INFINITY, unreported: None, evidence: Default::default() };
        while !chain.step(true, rng)? {
            if chain.work() > MOST_WORK_TO_START {
                return Err(smc::extinct(&chain.population));
            }
        }
        // Trying until a sweep survives would bias the evidence.
        Ok(Pimh { evidence: Default::default(), ..chain })
    })?;
    report.answer.effort.particles = Some(size);
    Ok(())
}

impl Chain for Pimh<'_> {
    fn step(&mut self, _: bool, rng: &mut Rng) -> Result<bool> {
        self.population.sweep(rng.random(), None)?;
        let proposed = self.population.log_evidence();
        self.evidence.0.add(proposed);
        self.evidence.1 += 1;
        let accepted = proposed > f64::NEG_INFINITY && accept(proposed - self.log_evidence, rng);
        if accepted {
            (self.log_evidence, self.unreported) = (proposed, self.population.draws(1, rng)?.pop());
        }
        Ok(accepted)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        let Some(draw) = self.unreported.take() else { return Ok(()) };
        let reported: Vec<_> = indexed(&draw.predictions)
            .map(|(label, index, value)| Reported {
                label: label.clone(),
                index,
                value: value.clone(),
                log_weight: 0.0,
            })
            .collect();
        record.splice(0..usize::MAX, reported.into_iter());
        Ok(())
    }

    fn work(&self) -> u64 {
        self.population.work
    }

    fn warmup(&self) -> usize {
        SWEEPS_OF_WARMUP
    }

    fn evidence(&self) -> (LogSum, usize) {
        self.evidence
    }
}
