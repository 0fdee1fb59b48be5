//! Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006), on whole runs and with the kernels of `mh`.
//!
//! A population goes from near the prior to the posterior, while the power of the likelihood rises from 0 to 1. It keeps
//! every mode in its true proportion, which no one chain does, and it estimates the evidence. `population` has the algorithm.
//!
//! Several populations are independent of each other, and each is reported as a chain. So R-hat says whether they agree,
//! and their spread is in the errors.

mod population;
mod setup;

use std::sync::Arc;

use rand::seq::SliceRandom;

use self::population::{Particle, Population, Size};
pub use self::setup::Setup;
use super::chain::{self, Chain, Monitors, Record};
use super::job::{Job, Report};
use super::mcmc::State;
use super::mcmc::kernels::Mixture;
use super::weights::LogSum;
use super::{DEFAULT_SAMPLES, improper};
use crate::answer::{Effort, Warning};
use crate::fault::{FaultKind, Result};
use crate::options::Options;
use crate::random::{self, Rng};
use crate::value::PackedValue;

const POPULATIONS: usize = 8;
/// The size of a population at first. Without `--samples`, its chains grow so many times as long as the populations disagree.
const FIRST_SIZE: Size = Size { chains: 24, length: 16 };
const GROWTH: usize = 3;
/// The size of the few populations, and the draws, of a pilot run.
const PILOT_SIZE: Size = Size { chains: 24, length: 8 };
const PILOT_POPULATIONS: usize = 2;
const PILOT_SAMPLES: usize = 400;
/// One that costs a small part of what it may is up to so many times larger, and then sees smaller modes.
const MOST_PILOT_GROWTH: u64 = 4;
/// No pilot run is made for less work than this.
pub const LEAST_WORK: u64 = 10_000_000;
/// Populations whose log evidence has a greater error than this have not all found the same posterior.
const GREATEST_EVIDENCE_ERROR: f64 = 0.25;
/// The populations count alike, and not by their evidence. That biases a mean by its covariance with the evidence, which is
/// at most the product of their two errors and the number of populations. The errors allow for this share of that.
const BIAS_SHARE: f64 = 0.8;
/// The draws of a population come from so many chains for each of those that it was tempered by.
const LAST_CHAINS: usize = 4;

/// A population at the posterior, which gives its draws by a short chain from each of some particles.
struct Tempered<'a> {
    population: Population<'a>,
    starts: Vec<Arc<Particle>>,
    draws_per_start: usize,
    drawn: usize,
    chain: Option<(State<'a>, Mixture)>,
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let setup = Setup::of(job)?;
    let Some(samples) = job.options.samples.or(report.is_one_of_many.then_some(DEFAULT_SAMPLES)) else {
        return grow(job, &setup, report, chain::MOST_WORK, u64::MAX);
    };
    let populations = job.options.chains.unwrap_or(POPULATIONS).max(1);
    let chains = (samples / populations / PILOT_SIZE.length).max(PILOT_SIZE.chains / 3);
    sample(job, &setup, Size { chains, ..PILOT_SIZE }, u64::MAX, report)
}

/// As [`run`], but past `most_work` it gives the answer so far, or else a fault.
pub fn run_within(job: &Job, setup: &Setup, most_work: u64, report: &mut Report) -> Result<()> {
    grow(job, setup, report, most_work, most_work)
}

/// The work that [`run_within`] is likely to need at the least.
pub fn least_cost(setup: &Setup) -> u64 {
    setup.cost(POPULATIONS * FIRST_SIZE.particles())
}

pub fn cost_of_pilot(setup: &Setup) -> u64 {
    setup.cost(PILOT_POPULATIONS * PILOT_SIZE.particles())
}

/// A rough answer, for about so much `work` or less.
pub fn pilot(job: &Job, setup: &Setup, work: u64, report: &mut Report) -> Result<()> {
    let growth = (work / MOST_PILOT_GROWTH / cost_of_pilot(setup)).clamp(1, MOST_PILOT_GROWTH) as usize;
    let size = Size { chains: growth * PILOT_SIZE.chains, ..PILOT_SIZE };
    let options =
        Options { samples: Some(growth * PILOT_SAMPLES), chains: Some(PILOT_POPULATIONS), ..job.options.clone() };
    sample(&Job { options: &options, ..*job }, setup, size, 2 * work, report)
}

/// Starts again with larger populations until they agree, or the next would pass `most_work`. The first may do `first_work`.
fn grow(job: &Job, setup: &Setup, report: &mut Report, most_work: u64, first_work: u64) -> Result<()> {
    let mut size = FIRST_SIZE;
    sample(job, setup, size, first_work, report)?;
    let mut work = report.answer.effort.work;
    while would_gain_by_growing(report) && work + GROWTH as u64 * report.answer.effort.work < most_work {
        size.chains *= GROWTH;
        let mut larger = report.blank();
        match sample(job, setup, size, u64::MAX, &mut larger) {
            Err(fault) if fault.kind == FaultKind::Interrupted => report.answer.interrupted = true,
            Err(fault) if fault.kind == FaultKind::Limit => break,
            outcome => outcome.map(|()| *report = larger)?,
        }
        work += report.answer.effort.work;
    }
    report.answer.effort.work = work;
    Ok(())
}

fn would_gain_by_growing(report: &Report) -> bool {
    let warnings = &report.answer.warnings;
    let is_noise = |warning: &Warning| !matches!(warning, Warning::ChainsConstant { .. });
    let is_cheap = GROWTH as u64 * report.answer.effort.work < chain::MOST_WORK_TO_REFINE;
    let is_rough = is_cheap && report.answer.predictions.iter().any(|prediction| prediction.has_rough_error());
    !report.answer.interrupted
        && (is_rough || warnings.iter().any(is_noise))
        && !warnings.iter().any(improper::is_named_by)
}

fn sample(job: &Job, setup: &Setup, size: Size, most_work: u64, report: &mut Report) -> Result<()> {
    let samples = job.options.samples.unwrap_or(DEFAULT_SAMPLES).max(1);
    let populations = job.options.chains.unwrap_or(POPULATIONS).clamp(1, samples);
    let seed = random::derive(job.options.seed, &[random::TEMPERING, size.chains as u64]);
    let options =
        Options { samples: Some(samples), chains: Some(populations), warmup: Some(0), seed, ..job.options.clone() };
    let job = &Job { options: &options, ..*job };
    let draws = samples.div_ceil(populations);
    chain::run(job, report, |rng| {
        let mut population = Population::new(job, setup, size, most_work / populations as u64, rng)?;
        population.temper(rng)?;
        let draws_per_start = draws.div_ceil(LAST_CHAINS * size.chains);
        let mut starts = population.resample(draws.div_ceil(draws_per_start), rng);
        starts.shuffle(rng);
        Ok(Tempered { population, starts, draws_per_start, drawn: 0, chain: None })
    })?;
    report.answer.effort.particles = Some(size.particles());
    report.answer.effort.acceptance = None;
    let bias = BIAS_SHARE * populations as f64 * report.answer.log_evidence_mcse.unwrap_or(0.0);
    report.answer.predictions.iter_mut().for_each(|prediction| prediction.summary.widen((1.0 + bias * bias).sqrt()));
    if let Some(error) = report.answer.log_evidence_mcse.filter(|&error| error > GREATEST_EVIDENCE_ERROR) {
        report.warn(Warning::PopulationsDisagree { error });
    }
    Ok(())
}

impl Chain for Tempered<'_> {
    fn step(&mut self, _: bool, rng: &mut Rng) -> Result<bool> {
        if self.drawn.is_multiple_of(self.draws_per_start) {
            let start = &self.starts[self.drawn / self.draws_per_start % self.starts.len()];
            self.population.work += self.chain.take().map_or(0, |chain| chain.0.work());
            self.chain = Some(self.population.chain_from(start)?);
        }
        self.drawn += 1;
        if let Some((state, kernel)) = &mut self.chain {
            self.population.walk(state, kernel, false, rng)?;
        }
        Ok(true)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        self.chain.as_mut().map_or(Ok(()), |chain| chain.0.report(record))
    }

    fn work(&self) -> u64 {
        self.population.work + self.chain.as_ref().map_or(0, |chain| chain.0.work())
    }

    fn warmup(&self) -> usize {
        0
    }

    fn add_effort(&self, effort: &mut Effort) {
        effort.temperatures = effort.temperatures.max(Some(self.population.temperatures));
    }

    fn evidence(&self) -> (LogSum, usize) {
        (LogSum::of(self.population.log_evidence), 1)
    }

    fn choices(&mut self) -> Option<PackedValue> {
        Some(self.chain.as_mut()?.0.draws())
    }

    fn monitor(&self, monitors: &mut Monitors) {
        self.chain.iter().for_each(|chain| chain.0.monitor(monitors));
    }
}
