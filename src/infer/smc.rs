//! Sequential Monte Carlo with the prior as its proposal (Gordon, Salmond and Smith 1993; Wood, van de Meent and
//! Mansinghka 2014). The evidence is unbiased, and the posterior consistent.

use rand::RngExt;

use super::conclusion::conclude;
use super::importance::warn_of_collapse;
use super::job::{Job, Report};
use super::population::{Plan, Population};
use super::weights::{effective_size, exponentiate};
use crate::answer::Draw;
use crate::fault::{Fault, Result};
use crate::random;

const DEFAULT_PARTICLES: usize = 10_000;

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let particles = job.options.particles.unwrap_or(DEFAULT_PARTICLES).max(1);
    let mut population = Population::new(job, Plan { size: particles, ..Plan::of(job.options) });
    population.sweep(job.options.seed, Some(report))?;
    if population.log_evidence() == f64::NEG_INFINITY {
        return Err(extinct(&population));
    }
    report.answer.effort.particles = Some(particles);
    conclude(job, population, report)
}

/// As many draws as particles from each of some sweeps, with the sweep's evidence as their weight.
pub fn sweep_draws(job: &Job, particles: usize, sweeps: usize, report: &mut Report) -> Result<Vec<Draw>> {
    let mut population = Population::new(job, Plan { size: particles, ..Plan::default() });
    let (mut draws, mut rng) = (Vec::new(), random::stream(job.options.seed, &[]));
    let (mut weights, mut sizes) = (Vec::new(), Vec::new());
    for _ in 0..sweeps {
        population.sweep(rng.random(), None)?;
        let log_weight = population.log_evidence();
        if log_weight > f64::NEG_INFINITY {
            draws.extend(population.draws(particles, &mut rng)?.into_iter().map(|draw| Draw { log_weight, ..draw }));
            weights.push(log_weight);
            sizes.push(population.log.least_ess.unwrap_or(particles as f64));
        }
    }
    exponentiate(&mut weights);
    warn_of_collapse(report, particles * sweeps, effective_size(weights.into_iter().zip(sizes)));
    if draws.is_empty() { Err(extinct(&population)) } else { Ok(draws) }
}

/// The fault of a population whose particles have all died.
pub fn extinct(population: &Population) -> Fault {
    population.log.furthest.fault(
        &format!("all {} particles died", population.plan.size),
        "the evidence is impossible, or the population is too small: try more --particles, or --backend marginal",
    )
}
