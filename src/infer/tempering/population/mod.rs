//! One population of runs on its way to the posterior: reweight, resample and move.
//!
//! At the inverse temperature β, it stands for the reference times exp(β U). The potential U of a run is its log likelihood,
//! plus the log of its prior over the reference. The moves are waste-free (Dau and Chopin 2022): a few particles are
//! resampled, each starts a chain, and every state of those chains is a particle.

mod balance;

use std::sync::Arc;

use super::setup::Setup;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::job::Job;
use crate::infer::mcmc::kernels::{
    Archive, DifferentialEvolution, Mixture, Position, Regeneration, SingleSite, StepSizes,
};
use crate::infer::mcmc::{Kernel, Reference, State, Switch};
use crate::infer::replay::{may_be_overflow, packed};
use crate::infer::weights::{Systematic, effective_size, exponentiate};
use crate::infer::{check_memory, forward, smc};
use crate::math::{greatest, ln, log_sum_exp};
use crate::random::Rng;
use crate::value::{PackedValue, Value};
use crate::vm::{Machine, Pause, Regions};

/// Each rise of β leaves the weights this share of their effective sample size.
const ESS_SHARE: f64 = 0.6;
/// A potential that needs more rises than this has no top.
const MOST_TEMPERATURES: usize = 2000;
/// Runs from the reference are made until there is one that lives for each chain, or up to so many for each particle.
const MOST_TRIES: usize = 64;
/// The cost of starting a chain, beside that of its run.
const WORK_PER_CHAIN: u64 = 10_000;
const WORK_PER_PARTICLE: u64 = 500;

#[derive(Clone, Copy)]
pub struct Size {
    pub chains: usize,
    /// The particles that each chain makes.
    pub length: usize,
}

#[derive(Clone)]
pub struct Particle {
    draws: PackedValue,
    potential: f64,
    switches: Vec<Switch>,
    /// The chain that made it, and the layout of its doubles.
    family: usize,
    layout: u64,
}

pub struct Population<'a> {
    job: &'a Job<'a>,
    setup: &'a Setup,
    /// That of the setup at first.
    reference: Arc<Reference>,
    size: Size,
    particles: Vec<Arc<Particle>>,
    log_weights: Vec<f64>,
    inverse_temperature: f64,
    pub temperatures: usize,
    pub log_evidence: f64,
    /// What the kernels have learnt from the particles so far.
    archive: Arc<Archive>,
    step_sizes: StepSizes,
    pub work: u64,
    most_work: u64,
}

impl Size {
    pub fn particles(self) -> usize {
        self.chains * self.length
    }
}

impl<'a> Population<'a> {
    /// Raises the inverse temperature to 1.
    pub fn temper(&mut self, rng: &mut Rng) -> Result<()> {
        while self.inverse_temperature < 1.0 {
            self.reweight(self.next_inverse_temperature());
            self.balance();
            let starts = self.resample(self.size.chains, rng);
            self.move_from(&starts, rng)?;
        }
        Ok(())
    }

    /// Finds, by bisection on its log, the rise that leaves [`ESS_SHARE`] to all the particles, and to each stratum.
    fn next_inverse_temperature(&self) -> f64 {
        let ess = |rise: f64, members: &[usize]| {
            let log_weight = |&member: &usize| self.log_weights[member] + rise * self.particles[member].potential;
            let mut weights = Vec::from_iter(members.iter().map(log_weight));
            exponentiate(&mut weights);
            effective_size(weights.into_iter().map(|weight| (weight, 1.0)))
        };
        let groups = self.usual_strata().chain([Vec::from_iter(0..self.particles.len())]);
        let groups = Vec::from_iter(groups.map(|members| (ESS_SHARE * ess(0.0, &members), members)));
        let leaves_enough = |rise: f64| groups.iter().all(|(wanted, members)| ess(rise, members) >= *wanted);
        let left = 1.0 - self.inverse_temperature;
        if leaves_enough(left) || self.temperatures >= MOST_TEMPERATURES {
            return 1.0;
        }
        let (mut low, mut high) = ((1e-6 * self.inverse_temperature).max(1e-150), left);
        while high > 1.05 * low {
            let middle = (low * high).sqrt();
            if leaves_enough(middle) { low = middle } else { high = middle }
        }
        (self.inverse_temperature + low).min(1.0)
    }

    fn reweight(&mut self, inverse_temperature: f64) {
        let rise = inverse_temperature - self.inverse_temperature;
        self.multiply_weights(&Vec::from_iter(self.particles.iter().map(|particle| rise * particle.potential)));
        self.inverse_temperature = inverse_temperature;
        self.temperatures += 1;
    }

    /// The mean of the new weights over the old is the ratio of the two targets' evidence.
    fn multiply_weights(&mut self, log_factors: &[f64]) {
        let log_total = log_sum_exp(&self.log_weights);
        self.log_weights.iter_mut().zip(log_factors).for_each(|(log_weight, log_factor)| *log_weight += log_factor);
        self.log_evidence += log_sum_exp(&self.log_weights) - log_total;
    }

    /// The particles lie in the order of their layouts, so each layout gets all but exactly its share.
    pub fn resample(&self, count: usize, rng: &mut Rng) -> Vec<Arc<Particle>> {
        let (mut weights, mut systematic) = (self.log_weights.clone(), Systematic::default());
        exponentiate(&mut weights);
        systematic.draw(&weights, count as u32, None, rng);
        systematic.parents().into_iter().map(|parent| self.particles[parent as usize].clone()).collect()
    }

    /// Replaces the particles by the states of a chain from each of the `starts`.
    fn move_from(&mut self, starts: &[Arc<Particle>], rng: &mut Rng) -> Result<()> {
        self.tune(&starts[starts.len() / 2], rng)?;
        self.particles.clear();
        let mut positions = Vec::with_capacity(self.size.particles());
        for (family, start) in starts.iter().enumerate() {
            let (mut state, mut kernel) = self.chain_from(start)?;
            for _ in 0..self.size.length {
                self.walk(&mut state, &mut kernel, false, rng)?;
                let position = Position::of(&mut state, family);
                let (draws, potential, layout) = (state.draws(), state.potential(), position.layout);
                let (sites, heap) = state.sites_and_heap();
                let switches =
                    sites.iter().filter_map(|site| self.reference.switch(heap, site.pc, site.dist, site.value));
                let switches = switches.collect();
                self.particles.push(Arc::new(Particle { draws, potential, switches, family, layout }));
                positions.push(position);
            }
            self.spend(state.work() + WORK_PER_PARTICLE * self.size.length as u64)?;
        }
        self.particles.sort_by_key(|particle| particle.layout);
        self.log_weights = vec![0.0; self.particles.len()];
        self.archive = Arc::new(Archive::of(positions));
        Ok(())
    }

    /// Adapts the step sizes to this temperature, on a chain whose states are not kept.
    fn tune(&mut self, start: &Particle, rng: &mut Rng) -> Result<()> {
        let (mut state, _) = self.chain_from(start)?;
        let mut kernel = SingleSite::with(self.step_sizes.loosened());
        for _ in 0..2 * self.size.length {
            self.walk(&mut state, &mut kernel, true, rng)?;
        }
        self.step_sizes = kernel.step_sizes;
        self.spend(state.work())
    }

    pub fn chain_from(&mut self, start: &Particle) -> Result<(State<'a>, Mixture)> {
        self.work += WORK_PER_CHAIN;
        let mut state = State::new(self.job, &start.draws)?;
        state.temper(self.reference.clone(), self.inverse_temperature);
        let kernel = Mixture::of(vec![
            Box::new(SingleSite::with(self.step_sizes.clone())),
            Box::new(Regeneration::for_runs_of(self.setup.moves / 2)),
            Box::new(self.setup.non_centred),
            Box::new(DifferentialEvolution::new(self.archive.clone(), start.family)),
        ]);
        Ok((state, kernel))
    }

    /// Makes the moves from one particle to the next.
    pub fn walk(&self, state: &mut State, kernel: &mut impl Kernel, adapts: bool, rng: &mut Rng) -> Result<()> {
        for _ in 0..if state.sites().is_empty() { 0 } else { self.setup.moves } {
            state.begin_step(adapts)?;
            let accepted = kernel.step(state, rng)?;
            if adapts {
                kernel.adapt(state, Some(accepted))?;
            }
        }
        if self.job.watcher.should_stop() { Err(Fault::interrupted()) } else { Ok(()) }
    }

    fn spend(&mut self, work: u64) -> Result<()> {
        self.work += work;
        self.job.watcher.advance((self.size.length * self.setup.moves) as u64, None, "steps");
        let cells = self.particles.last().map_or(0, |particle| particle.draws.size());
        check_memory(self.job, 4 * self.size.particles() * cells * Value::BYTES)?;
        if self.work > self.most_work {
            return Err(Fault::of_kind(FaultKind::Limit, "tempering would take too long"));
        }
        Ok(())
    }

    /// Runs from the reference. If the evidence kills nearly all of those, it has runs of a particle filter instead, which
    /// are at the posterior already. Past `most_work` it fails.
    pub fn new(job: &'a Job<'a>, setup: &'a Setup, size: Size, most_work: u64, rng: &mut Rng) -> Result<Self> {
        let mut population = Population {
            job,
            setup,
            reference: Arc::new(setup.reference.clone()),
            size,
            particles: Vec::new(),
            log_weights: Vec::new(),
            inverse_temperature: 0.0,
            temperatures: 0,
            log_evidence: 0.0,
            archive: Arc::default(),
            step_sizes: StepSizes::default(),
            work: 0,
            most_work,
        };
        let mut machine = job.lone_machine();
        machine.mode.predicts = job.cut.is_some();
        let mut tries = 0;
        while population.particles.len() < size.chains && tries < MOST_TRIES * size.particles() {
            for _ in 0..size.particles() {
                match machine.region(|machine| population.add_run(machine, rng)) {
                    Err(fault) if may_be_overflow(&fault) => {}
                    outcome => outcome?,
                }
                population.work += WORK_PER_PARTICLE + 2 * machine.cx.steps;
            }
            tries += size.particles();
            population.spend(0)?;
        }
        if population.particles.len() >= size.chains && greatest(&population.log_weights).is_finite() {
            population.log_evidence = log_sum_exp(&population.log_weights) - ln(tries as f64);
        } else {
            population.take_filtered_runs(rng)?;
        }
        Ok(population)
    }

    fn add_run(&mut self, machine: &mut Machine, rng: &mut Rng) -> Result<()> {
        let reference = &self.setup.reference;
        let (mut draws, mut switches, mut log_weight, mut log_excess) = (Vec::new(), Vec::new(), 0.0, 0.0);
        self.job.start(machine)?;
        loop {
            let dist = match forward::advance(machine)? {
                Pause::Draw(dist) => dist,
                Pause::Done(_) => break,
                _ => return Ok(()),
            };
            let pc = machine.pc() as u32;
            let Some(drawn) = reference.draw(&mut machine.cx.heap, pc, dist, rng) else { return Ok(()) };
            log_weight += drawn.log_weight;
            log_excess += drawn.log_excess;
            draws.push(drawn.value);
            switches.extend(reference.switch(&mut machine.cx.heap, pc, dist, drawn.value));
            machine.pin();
            machine.give(drawn.value);
        }
        let (draws, potential) = (packed(&mut machine.cx.heap, &draws), machine.log_weight + log_excess);
        if potential.is_finite() {
            self.particles.push(Arc::new(Particle { draws, potential, switches, family: usize::MAX, layout: 0 }));
            self.log_weights.push(log_weight);
        }
        Ok(())
    }

    fn take_filtered_runs(&mut self, rng: &mut Rng) -> Result<()> {
        let found = smc::posterior_runs(self.job, self.size.particles(), rng)?;
        let particle =
            |draws| Arc::new(Particle { draws, potential: 0.0, switches: Vec::new(), family: usize::MAX, layout: 0 });
        self.particles = found.runs.into_iter().map(particle).collect();
        self.log_weights = vec![0.0; self.particles.len()];
        (self.log_evidence, self.inverse_temperature) = (found.log_evidence, 1.0);
        self.spend(found.work)
    }
}
