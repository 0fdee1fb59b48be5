//! Sequential Monte Carlo with the prior as its proposal: the bootstrap particle filter (Gordon, Salmond and Smith 1993;
//! Wood, van de Meent and Mansinghka 2014). The evidence is unbiased, and the posterior consistent.
//!
//! `sweep` has the algorithm, which `pimh`, `pgibbs` and `importance` use too.

mod ancestors;
mod block;
mod cohort;
mod conditional;
mod lanes;
mod propagate;
mod resident;
mod sweep;

use rand::RngExt;

pub use self::block::Block;
pub use self::cohort::Cohort;
pub use self::conditional::Reference;
pub use self::sweep::{Resampling, Sweep};
use super::conclusion::conclude;
use super::history::Goal;
use super::importance::warn_of_collapse;
use super::job::{Job, Report};
use super::population::{Home, Listener};
use super::replay::packed;
use super::weights::{effective_size, exponentiate};
use super::{MOST_WORK_TO_START, improper, support};
use crate::answer::Draw;
use crate::fault::Result;
use crate::random::{self, Rng};
use crate::value::PackedValue;

const DEFAULT_PARTICLES: usize = 10_000;
/// A search for a run ends after this much work, if they all observe a value that its distribution does not have.
const WORK_BEFORE_EXPLAINING: u64 = MOST_WORK_TO_START / 32;
/// The particles of the first sweep that looks for a run to start a chain from, and the most of any.
const FIRST_SEARCH: usize = 4;
const LARGEST_SEARCH: usize = 1 << 16;
/// A search that took less work than this is made again with so many particles. A chain that starts from a likelier run
/// is less often caught in a minor mode.
const CHEAP_SEARCH: u64 = 250_000;
const SECOND_SEARCH: usize = 16;

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let mut sweep = Sweep::new(job, job.goal(), particles(job));
    sweep.run(job.options.seed, &mut Some(Listener { report, is_provisional: false }))?;
    report_particles(sweep, report)
}

pub fn particles(job: &Job) -> usize {
    job.options.particles.unwrap_or(DEFAULT_PARTICLES).max(1)
}

pub fn report_particles(sweep: Sweep, report: &mut Report) -> Result<()> {
    if !sweep.has_survivors() {
        return Err(sweep.extinction());
    }
    report.answer.effort.particles = Some(sweep.size);
    conclude(sweep.population, sweep.size, report)
}

/// As many draws as particles from each of some sweeps, with the sweep's evidence as their weight.
pub fn sweep_draws(job: &Job, particles: usize, sweeps: usize, report: &mut Report) -> Result<Vec<Draw>> {
    let mut sweep = Sweep::new(job, Goal::Smoothing, particles);
    let mut rng = random::stream(job.options.seed, &[]);
    let (mut draws, mut weights, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..sweeps {
        sweep.run(rng.random(), &mut None)?;
        if sweep.has_survivors() {
            let log_weight = sweep.population.log_evidence();
            draws.extend(
                sweep.population.draws(particles, &mut rng)?.into_iter().map(|draw| Draw { log_weight, ..draw }),
            );
            weights.push(log_weight);
            sizes.push(sweep.least_ess());
        }
    }
    exponentiate(&mut weights);
    warn_of_collapse(report, particles * sweeps, effective_size(weights.into_iter().zip(sizes)));
    if draws.is_empty() { Err(sweep.extinction()) } else { Ok(draws) }
}

/// Makes ever larger sweeps until one has survivors. They stay in it, and it has its own size again.
pub fn search(sweep: &mut Sweep, rng: &mut Rng) -> Result<()> {
    let (size, mut has_asked_why) = (sweep.size, false);
    loop {
        sweep.run(rng.random(), &mut None)?;
        let population = &sweep.population;
        if sweep.has_survivors() {
            sweep.size = size;
            return Ok(());
        }
        // The particles all wait before their first draw.
        if population.progress.parked == 0 {
            let verdict = "the evidence before the first draw is impossible";
            return Err(population.latest_death.fault(verdict, "check this against the data"));
        }
        let is_due = !has_asked_why && population.work > WORK_BEFORE_EXPLAINING;
        has_asked_why |= is_due;
        if population.work > MOST_WORK_TO_START || is_due && support::refusal(population.job).is_some() {
            return Err(improper::no_run(population.job, &population.latest_death));
        }
        sweep.size = (2 * sweep.size).min(size.max(LARGEST_SEARCH));
    }
}

/// Runs of the posterior that one sweep has found, each as the vector of its draws.
pub struct Found {
    pub runs: Vec<PackedValue>,
    pub log_evidence: f64,
    pub work: u64,
}

/// The vector of the draws of some run that satisfies the evidence.
pub fn first_run(job: &Job, rng: &mut Rng) -> Result<PackedValue> {
    let mut sweep = search_keeping_draws(job, FIRST_SEARCH, rng)?;
    if sweep.population.work < CHEAP_SEARCH {
        sweep.size = SECOND_SEARCH;
        search(&mut sweep, rng)?;
    }
    Ok(runs_of(&sweep, 1, rng).swap_remove(0))
}

/// So many runs, from a sweep with at least as many particles.
pub fn posterior_runs(job: &Job, count: usize, rng: &mut Rng) -> Result<Found> {
    let sweep = search_keeping_draws(job, count.max(DEFAULT_PARTICLES / 4), rng)?;
    let population = &sweep.population;
    Ok(Found { runs: runs_of(&sweep, count, rng), log_evidence: population.log_evidence(), work: population.work })
}

fn search_keeping_draws<'a>(job: &'a Job<'a>, size: usize, rng: &mut Rng) -> Result<Sweep<'a>> {
    let mut sweep = Sweep::new(job, Goal::Smoothing, size);
    sweep.keeps_draws = true;
    sweep.population.mode.predicts = job.cut.is_some();
    sweep.population.memory.home = Home::Nursery;
    search(&mut sweep, rng)?;
    Ok(sweep)
}

fn runs_of(sweep: &Sweep, count: usize, rng: &mut Rng) -> Vec<PackedValue> {
    let mut heap = sweep.population.heap();
    let paths = sweep.population.history.sample(count, rng);
    paths.iter().map(|path| packed(&mut heap, &Vec::from_iter(conditional::draws_along(path)))).collect()
}
