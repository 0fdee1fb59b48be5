//! One sweep of the particle filter: propagate the particles, weight them by the evidence, and resample.

use rand::RngExt;

use super::ancestors;
use super::block::BLOCK_ROWS;
use super::cohort::{Cohort, Retained};
use super::conditional::Reference;
use super::propagate::Propagation;
use crate::dist;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::history::Goal;
use crate::infer::job::Job;
use crate::infer::population::{Excess, Failure, Home, Listener, Members, Next, Population, Position, Run, Stop};
use crate::infer::too_many_particles;
use crate::infer::weights::{Systematic, effective_size, exponentiate, ln_count};
use crate::math::{exp, ln, log_sum_exp, sum};
use crate::options::Unit;
use crate::random::{self, Rng};
use crate::shortcut::Shortcut;
use crate::value::Value;

/// The least that a particle with a double takes.
const BYTES_PER_PARTICLE: usize = 20;
/// Particles are counted in 32 bits.
const MOST_PARTICLES: usize = 1 << 30;
/// Merging pays for interning every run if one in so many merges.
const RUNS_PER_MERGE: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resampling {
    /// Whenever the effective sample size is under half of the particles.
    Adaptive,
    /// Which makes it importance sampling.
    Never,
}

pub struct Sweep<'a> {
    pub population: Population<'a, Cohort>,
    /// The number of particles.
    pub size: usize,
    pub resampling: Resampling,
    /// Whether each particle's draws go into its history.
    pub keeps_draws: bool,
    /// For conditional SMC, the run that one particle repeats.
    pub reference: Option<Reference>,
    /// Whether particles may go on past a join as far as their next pause, and wait there in its stead.
    runs_ahead: bool,
    rng: Rng,
    systematic: Systematic,
    weights: Vec<f64>,
}

impl<'a> Sweep<'a> {
    /// Goes on with `cohorts` until every particle has ended or, with a feed, waits for a row.
    pub fn go_on(&mut self, mut cohorts: Vec<Run<Cohort>>, listener: &mut Option<Listener>) -> Result<()> {
        // A chain of sweeps and an inner query have no use for the errors of one sweep.
        let job = self.population.job;
        let has_own_errors = match self.resampling {
            Resampling::Adaptive => job.options.backend.unit() == Unit::Particles && !self.keeps_draws,
            // Runs that are not even weighed have the usual error.
            Resampling::Never => job.code.program.functions[0].effects.observes,
        };
        self.population.history.is_traced = has_own_errors && job.call.is_none();
        loop {
            self.propagate_and_weight(&mut cohorts).map_err(Failure::into_fault)?;
            let Some(bucket) = self.population.next(&mut cohorts, listener)? else { break };
            if self.align(bucket, &mut cohorts) {
                if let Some(reference) = &mut self.reference {
                    reference.sample_ancestor(&mut self.population, &mut cohorts, &mut self.rng);
                }
                self.resample(&mut cohorts);
            }
            self.cut_into_blocks(&mut cohorts);
        }
        self.note_final_ess();
        Ok(())
    }

    /// Has each particle draw from its prior and run on, up to its first draw after some evidence.
    ///
    /// Its weight is multiplied by the likelihood of that evidence, since the prior is the proposal.
    fn propagate_and_weight(&mut self, cohorts: &mut Vec<Run<Cohort>>) -> Result<(), Failure> {
        let propagation = Propagation {
            keeps_draws: self.keeps_draws,
            reference: self.reference.as_ref(),
            runs_ahead: self.runs_ahead,
            whole_block: self.size.min(BLOCK_ROWS) / 2,
        };
        if propagation.are_resident(&self.population) {
            return self.population.advance_in_place(cohorts, |worker, scratch, population, cohort| {
                propagation.advance_resident(worker, scratch, population, cohort)
            });
        }
        // Particles that are too many to merge show by the first few whether they will all fit.
        let are_many =
            2 * cohorts.iter().filter(|cohort| 2 * cohort.members.count as usize >= BLOCK_ROWS).count() > cohorts.len();
        let (limit, all) = (self.population.job.options.limits.max_memory, cohorts.len());
        let bytes_before = if are_many { self.population.bytes() } else { usize::MAX };
        let mut advanced = 0;
        self.population.advance(cohorts, &propagation, |population, more| {
            advanced += more;
            let growth = if are_many { population.bytes().saturating_sub(bytes_before) } else { 0 };
            let will_exceed_limit = growth > limit / 16 && growth / advanced / 2 > limit / all;
            if will_exceed_limit { Err(Failure::TooLarge(Excess::Memory)) } else { Ok(()) }
        })
    }

    /// Resamples systematically if the effective sample size is under half.
    ///
    /// It replaces the particles that have died, but not those that wait in other buckets.
    fn resample(&mut self, cohorts: &mut Vec<Run<Cohort>>) {
        let mut has_observed = false;
        cohorts.iter_mut().for_each(|cohort| has_observed |= std::mem::take(&mut cohort.has_observed));
        if !has_observed || self.resampling == Resampling::Never {
            return;
        }
        let Population { diagnostics, progress, history, .. } = &mut self.population;
        let living: u64 = cohorts.iter().map(|cohort| u64::from(cohort.members.count)).sum();
        let count = (living + if progress.is_draining { 0 } else { progress.dead }).min(u32::MAX.into());
        self.weights.clear();
        self.weights.extend(cohorts.iter().map(|cohort| cohort.log_weight));
        let scale = exponentiate(&mut self.weights);
        let ess =
            effective_size(self.weights.iter().zip(&*cohorts).map(|(&weight, cohort)| (weight, cohort.members.ess())));
        let particles = diagnostics.particles.get_or_insert_default();
        particles.note_ess(ess, count, self.size);
        let is_due = ess < count as f64 / 2.0;
        if history.is_traced {
            let untraced = cohorts.iter().filter(|cohort| cohort.members.ancestries().is_empty()).count();
            particles.untraced_noise +=
                untraced as f64 / self.size as f64 * (count as f64 / self.size as f64).min(1.0) / ess;
            if is_due {
                // Those in other buckets are weighed apart.
                let variance = (1.0 / ess - 1.0 / count as f64) * (count as f64 / self.size as f64).min(1.0);
                let log_total = scale + ln(sum(&self.weights));
                ancestors::before_resampling(cohorts, (log_total, variance), progress.seed, particles);
            }
        }
        particles.steps += 1;
        if !is_due {
            return;
        }
        particles.has_resampled = true;
        diagnostics.note_misalignment(cohorts);
        progress.dead = 0;
        self.select(cohorts, count as u32, scale);
    }

    /// Shares `count` particles out among `cohorts`, whose weights it holds, in units of this log `scale`.
    fn select(&mut self, cohorts: &mut Vec<Run<Cohort>>, count: u32, scale: f64) {
        let retained = cohorts.iter().position(|cohort| cohort.members.retained.is_some());
        self.systematic.draw(&self.weights, count, retained, &mut self.rng);
        let per_particle = scale + ln(sum(&self.weights) / f64::from(count));
        let mut counts = (0..cohorts.len()).map(|index| self.systematic.count(index));
        cohorts.retain_mut(|cohort| {
            let Some(count @ 1..) = counts.next() else { return false };
            cohort.members.count = count;
            cohort.log_weight = per_particle + ln_count(count);
            // The thread that takes a block up shares that number out among its rows.
            cohort.members.block.iter_mut().for_each(|block| block.needs_resampling = true);
            true
        });
    }

    /// Says whether the `cohorts` from `bucket` are at one stage of their runs, so that their weights can be compared.
    ///
    /// If some have run ahead of a join to different places, it sends those to wait there, and none runs ahead again.
    fn align(&mut self, bucket: usize, cohorts: &mut Vec<Run<Cohort>>) -> bool {
        let stop = self.population.schedule.buckets[bucket].stop;
        let is_ahead = |cohort: &Run<Cohort>| !matches!(cohort.next, Next::Resume);
        let is_beside_first =
            |cohort: &Run<Cohort>| is_ahead(cohort) && cohort.frozen.frame_pc() == cohorts[0].frozen.frame_pc();
        if !matches!(stop, Stop::Join(..)) || cohorts.iter().all(is_beside_first) || !cohorts.iter().any(is_ahead) {
            return stop != Stop::Parted;
        }
        self.runs_ahead = false;
        let (program, is_young) = (&self.population.job.code.program, self.population.memory.home == Home::Nursery);
        for mut cohort in Vec::from_iter(cohorts.extract_if(.., |cohort| is_ahead(cohort))) {
            let stop = match cohort.next {
                Next::Wait(stop) => {
                    cohort.next = Next::Resume;
                    stop
                }
                _ => Stop::Draw,
            };
            let bucket = self.population.with_machine(|machine, schedule, _| {
                let position =
                    Position { caller: machine.cx.heap.caller(cohort.frozen), pc: cohort.frozen.frame_pc(), stop };
                schedule.bucket_for(program, &machine.cx.heap, position, is_young)
            });
            self.population.put_back(bucket, cohort);
        }
        false
    }

    /// Cuts up the large cohorts that wait at a continuous draw, so that threads can share them.
    fn cut_into_blocks(&mut self, cohorts: &mut Vec<Run<Cohort>>) {
        let is_large =
            |cohort: &Run<Cohort>| cohort.members.count as usize > BLOCK_ROWS && cohort.members.block.is_none();
        // The runs of a nursery all go on one thread.
        if self.population.memory.home == Home::Nursery || !cohorts.iter().any(is_large) {
            return;
        }
        let heap = self.population.heap();
        let is_continuous = |dist: Value| dist::family_of(dist).support(&heap, dist).count().is_none();
        for cohort in std::mem::take(cohorts) {
            if !is_large(&cohort) || !matches!(cohort.next, Next::Draw(dist) if is_continuous(dist)) {
                cohorts.push(cohort);
                continue;
            }
            let all = cohort.members.count;
            let retained = self.rng.random_range(0..all);
            for start in (0..all).step_by(BLOCK_ROWS) {
                let count = (all - start).min(BLOCK_ROWS as u32);
                let part = cohort.members.part(count, (start..start + count).contains(&retained));
                cohorts.push(cohort.with(part, cohort.log_weight + ln(f64::from(count) / f64::from(all))));
            }
        }
    }

    fn note_final_ess(&mut self) {
        let (log_evidence, dead) = (self.population.log_evidence(), self.population.progress.dead);
        let is_over = self.population.waiting().is_empty();
        let particles = self.population.diagnostics.particles.get_or_insert_default();
        if particles.ended > 0 && is_over {
            particles.note_ess(exp(2.0 * log_evidence - particles.squares.log()), particles.ended + dead, self.size);
        }
    }

    pub fn new(job: &'a Job<'a>, goal: Goal, size: usize) -> Sweep<'a> {
        Sweep::of(Population::new(job, goal), size)
    }

    fn of(population: Population<'a, Cohort>, size: usize) -> Sweep<'a> {
        Sweep {
            runs_ahead: population.job.allows(Shortcut::RunAhead),
            rng: random::stream(population.progress.seed, &[random::RESAMPLING]),
            population,
            size,
            resampling: Resampling::Adaptive,
            keeps_draws: false,
            reference: None,
            systematic: Systematic::default(),
            weights: Vec::new(),
        }
    }

    /// A sweep that takes over from states that have become too many, or too hard, to enumerate.
    ///
    /// Those of each bucket become `size` particles, or one each if that is more.
    pub fn from_states<M: Members>(states: Population<'a, M>, size: usize, excess: Excess) -> Result<Sweep<'a>> {
        let mut particles = 0.0;
        let max_memory = states.job.options.limits.max_memory;
        let mut population = states.convert(|states| {
            let log_total = log_sum_exp(&Vec::from_iter(states.iter().map(|state| state.log_weight)));
            particles += size as f64;
            let cohort = |state: &Run<M>| {
                let count = (exp(state.log_weight - log_total) * size.min(MOST_PARTICLES) as f64).ceil().max(1.0);
                Run { has_observed: false, ..state.with(Cohort::of(count as u32), state.log_weight) }
            };
            states.iter().map(cohort).collect()
        });
        if excess == Excess::Continuous && particles * BYTES_PER_PARTICLE as f64 > max_memory as f64 {
            return Err(Failure::TooLarge(Excess::Memory).into_fault());
        }
        population.diagnostics.particles.get_or_insert_default();
        Ok(Sweep::of(population, size))
    }

    /// A sweep of a smaller `size`, whose particles are a sample of those that wait for a row here.
    pub fn sampled(&self, size: usize, seed: u64) -> Sweep<'a> {
        let mut population = Population::new(self.population.job, self.population.history.goal);
        population.restart(seed);
        let (mut sweep, mut cohorts) = (Sweep::of(population, size), self.population.waiting().to_vec());
        sweep.weights.extend(cohorts.iter().map(|cohort| cohort.log_weight));
        let scale = exponentiate(&mut sweep.weights);
        sweep.select(&mut cohorts, size as u32, scale);
        sweep.population.adopt(&self.population, cohorts);
        sweep
    }

    /// Runs the query from start to end.
    pub fn run(&mut self, seed: u64, listener: &mut Option<Listener>) -> Result<()> {
        // A short sweep may never ask the watcher itself.
        if listener.is_none() && self.population.job.watcher.should_stop() {
            return Err(Fault::interrupted());
        }
        let first = self.restart(seed)?;
        self.go_on(vec![first], listener)
    }

    /// Forgets the last sweep, and gives the particles of the next before they start.
    pub fn restart(&mut self, seed: u64) -> Result<Run<Cohort>> {
        let job = self.population.job;
        if self.size > MOST_PARTICLES {
            return Err(Fault::of_kind(FaultKind::Limit, format!("there can be at most {MOST_PARTICLES} particles")));
        }
        if self.size * BYTES_PER_PARTICLE > job.options.limits.max_memory {
            return Err(too_many_particles());
        }
        self.population.restart(seed);
        self.population.diagnostics.particles.get_or_insert_default();
        self.rng = random::stream(seed, &[random::RESAMPLING]);
        self.runs_ahead = job.allows(Shortcut::RunAhead);
        let retained = self.reference.as_ref().map(|_| Retained { row: 0, drawn: 0 });
        // As if they had met evidence, so that they wait before their first draw.
        Ok(Run { has_observed: true, ..Run::at_start(Cohort { retained, ..Cohort::of(self.size as u32) }) })
    }

    /// Readies a sweep that has been run for many more like it. Unless merging paid, its runs stay where they are made.
    pub fn prepare_to_repeat(&mut self) {
        let Population { progress, memory, job, .. } = &mut self.population;
        let merges = progress.merged * RUNS_PER_MERGE > progress.parked;
        if !merges && self.size <= 2 * BLOCK_ROWS && job.allows(Shortcut::Resident) {
            job.shortcuts.note(Shortcut::Resident);
            memory.home = Home::Nursery;
        }
    }

    pub fn has_survivors(&self) -> bool {
        self.population.log_evidence() > f64::NEG_INFINITY
    }

    /// The least effective sample size that the particles had.
    pub fn least_ess(&self) -> f64 {
        let particles = self.population.diagnostics.particles.as_ref();
        particles.and_then(|particles| particles.least_ess).unwrap_or(self.size as f64)
    }

    /// The fault of a sweep whose particles have all died.
    pub fn extinction(&self) -> Fault {
        self.population.latest_death.fault(
            &format!("all {} particles died", self.size),
            "the evidence is impossible, or the population is too small: try more --particles, or --backend marginal",
        )
    }
}
