//! A sweep of independent particles that remember their draws, one of which may replay a retained run.
//!
//! The population engine merges and deals its particles, which conditional SMC may not. Here barrier k is each run's
//! k-th draw that follows evidence, and a run that has ended stays in every later resampling.

use rand::RngExt;

use super::MOST_WORK_TO_START;
use super::forward::{self, Furthest};
use super::job::Job;
use super::weights::{effective_size, exponentiate};
use crate::fault::{Fault, Result};
use crate::options::Shortcut;
use crate::random::Rng;
use crate::value::{Tag, Value};
use crate::vm::{Machine, Odometer, Pause, Resume};

/// The barriers after which one particle goes ahead alone, in case no run ever ends.
const SCOUT_BARRIER: usize = 1024;

/// The number of advances that are remembered.
const SHARED: usize = 128;

#[derive(Clone, Copy, Default)]
struct Particle {
    /// Frozen at a draw from `dist`. Both are nil once the run has ended.
    run: Value,
    dist: Value,
    /// Its draws, as a chain of `[value earlier]`.
    draws: Value,
    odometer: Odometer,
}

/// What became of a run that drew a value, and then made no further draw before it waited again.
#[derive(Clone, Copy, Default)]
struct Advance {
    run: Value,
    value: Value,
    particle: Particle,
    log_weight: f64,
}

pub struct Particles<'a> {
    job: &'a Job<'a>,
    pub machine: Machine<'a>,
    /// The draws of the run that the last sweep chose, in order.
    pub retained: Vec<Value>,
    pub work: u64,
    particles: Vec<Particle>,
    resampled: Vec<Particle>,
    log_weights: Vec<f64>,
    sums: Vec<f64>,
    /// Resampling leaves copies of a run, and those that draw the same value go on alike. It is empty without `memo`.
    shared: Vec<Advance>,
    furthest: Furthest,
    collect_at: usize,
    can_end: bool,
}

impl<'a> Particles<'a> {
    /// Finds a run that satisfies the evidence, by ever larger sweeps from `size` on, and retains it.
    pub fn start(job: &'a Job<'a>, mut size: usize, rng: &mut Rng) -> Result<Particles<'a>> {
        let (retained, particles, resampled, log_weights, sums, furthest) = Default::default();
        let machine = job.lone_machine();
        let mut this = Particles {
            job,
            machine,
            retained,
            work: 0,
            particles,
            resampled,
            log_weights,
            sums,
            shared: vec![Advance::default(); if job.options.allows(Shortcut::Memo) { SHARED } else { 0 }],
            furthest,
            collect_at: 0,
            can_end: false,
        };
        while !this.sweep(size, false, rng)? {
            if this.work > MOST_WORK_TO_START {
                let help = "it is impossible, or very rare: --backend marginal can tell which";
                return Err(this.furthest.fault("no run was found that satisfies the evidence", help));
            }
            size = (2 * size).min(size.max(1 << 16));
        }
        Ok(this)
    }

    /// Runs `size` particles, the first on the retained draws if `conditional`, and retains one by its weight. Says
    /// whether any survived.
    pub fn sweep(&mut self, size: usize, conditional: bool, rng: &mut Rng) -> Result<bool> {
        if size.saturating_mul(2 * size_of::<Particle>() + 16) > self.job.options.limits.max_memory {
            return Err(super::too_many_particles());
        }
        self.particles.clear();
        self.machine.mode.predicts = self.job.cut.is_some();
        self.job.start(&mut self.machine)?;
        let (first, log_weight) = self.run_on(Particle::default(), &mut None, true, rng)?;
        if log_weight == f64::NEG_INFINITY {
            let verdict = "the evidence before the first draw is impossible";
            return Err(self.furthest.fault(verdict, "check this against the data"));
        }
        self.particles.resize(size, first);
        self.log_weights.clear();
        self.log_weights.resize(size, log_weight);
        let (mut replayed, mut free) = (conditional.then_some(0), None);
        for barrier in 1.. {
            if barrier == SCOUT_BARRIER && !self.can_end {
                self.scout(rng)?;
            }
            for row in 0..size {
                if !self.particles[row].run.is_nil() {
                    self.advance(row, if row == 0 { &mut replayed } else { &mut free }, rng)?;
                }
            }
            if self.job.watcher.should_stop() {
                return Err(Fault::interrupted());
            }
            if self.particles.iter().all(|particle| particle.run.is_nil()) {
                break;
            }
            self.resample(usize::from(conditional), rng);
        }
        if self.weigh() == 0.0 {
            return Ok(false);
        }
        let chosen = self.particles[self.choose(rng)].draws;
        let links =
            std::iter::successors(Some(chosen), |&link| (!link.is_nil()).then(|| self.machine.cx.heap.cells(link)[1]));
        self.retained =
            links.take_while(|link| !link.is_nil()).map(|link| self.machine.cx.heap.cells(link)[0]).collect();
        self.retained.reverse();
        Ok(true)
    }

    #[inline]
    fn advance(&mut self, row: usize, replayed: &mut Option<usize>, rng: &mut Rng) -> Result<()> {
        if self.machine.cx.heap.top() > self.collect_at {
            self.collect()?;
        }
        let mut particle = self.particles[row];
        let (run, value) = (particle.run, self.draw(particle.dist, replayed, rng));
        let slot = (run.bits() ^ value.bits().rotate_left(17)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let slot = slot as usize % SHARED;
        if let Some(known) = self.shared.get(slot).filter(|known| known.run.same(run) && known.value.same(value)) {
            self.work += 20;
            self.particles[row] = known.particle;
            self.log_weights[row] += known.log_weight;
            return Ok(());
        }
        let top = self.machine.cx.heap.top();
        self.machine.thaw(run, particle.odometer);
        self.give(&mut particle, value);
        let (advanced, log_weight) = self.run_on(particle, replayed, false, rng)?;
        self.work += 100
            + (self.machine.cx.steps.saturating_sub(particle.odometer.steps))
            + (self.machine.cx.heap.top() - top) as u64;
        self.particles[row] = advanced;
        self.log_weights[row] += log_weight;
        if let Some(known) =
            self.shared.get_mut(slot).filter(|_| value.is_atom() && advanced.draws.same(particle.draws))
        {
            *known = Advance { run, value, particle: advanced, log_weight };
        }
        Ok(())
    }

    #[inline]
    fn draw(&mut self, dist: Value, replayed: &mut Option<usize>, rng: &mut Rng) -> Value {
        match replayed {
            Some(next) if *next < self.retained.len() => self.retained[std::mem::replace(next, *next + 1)],
            _ => forward::draw(&mut self.machine, dist, rng),
        }
    }

    #[inline]
    fn give(&mut self, particle: &mut Particle, value: Value) {
        particle.draws = self.machine.cx.heap.alloc(Tag::Node, &[value, particle.draws]);
        self.machine.floor = self.machine.cx.heap.top();
        self.machine.give(value);
    }

    /// Runs to the next draw that follows evidence, or with `to_first` to any, and gives the log weight met.
    #[inline]
    fn run_on(
        &mut self,
        mut particle: Particle,
        replayed: &mut Option<usize>,
        to_first: bool,
        rng: &mut Rng,
    ) -> Result<(Particle, f64)> {
        self.machine.floor = self.machine.cx.heap.top();
        let (run, dist) = loop {
            match forward::advance(&mut self.machine)? {
                Pause::Draw(dist) if to_first || self.machine.observed => {
                    break (self.machine.freeze(Resume::Across), dist);
                }
                Pause::Draw(dist) => {
                    self.machine.cx.heap.reserve(2)?;
                    let value = self.draw(dist, replayed, rng);
                    self.give(&mut particle, value);
                }
                pause => {
                    if let Pause::Dead(death) = pause {
                        self.furthest.note(&self.machine, death);
                    }
                    break (Value::NIL, Value::NIL);
                }
            }
        };
        self.work += 10;
        Ok((Particle { run, dist, draws: particle.draws, odometer: self.machine.odometer() }, self.machine.log_weight))
    }

    /// Makes `sums` the running sums of the weights, and gives their effective sample size.
    fn weigh(&mut self) -> f64 {
        self.sums.clone_from(&self.log_weights);
        exponentiate(&mut self.sums);
        let ess = effective_size(self.sums.iter().map(|&weight| (weight, 1.0)));
        self.sums.iter_mut().fold(0.0, |before, sum| {
            *sum += before;
            *sum
        });
        ess
    }

    fn choose(&self, rng: &mut Rng) -> usize {
        let point = (1.0 - rng.random::<f64>()) * self.sums[self.sums.len() - 1];
        self.sums.partition_point(|&sum| sum < point)
    }

    /// If the ESS is down to half, each row from `first` on becomes an independent choice among all.
    fn resample(&mut self, first: usize, rng: &mut Rng) {
        if self.weigh() > self.particles.len() as f64 / 2.0 {
            return;
        }
        self.resampled.clear();
        for row in 0..self.particles.len() {
            self.resampled.push(self.particles[if row < first { row } else { self.choose(rng) }]);
        }
        std::mem::swap(&mut self.particles, &mut self.resampled);
        self.log_weights.fill(0.0);
    }

    fn scout(&mut self, rng: &mut Rng) -> Result<()> {
        if let Some(particle) = self.particles.iter().find(|particle| !particle.run.is_nil()) {
            self.machine.thaw(particle.run, particle.odometer);
            let value = forward::draw(&mut self.machine, particle.dist, rng);
            self.machine.give(value);
            self.can_end = forward::scout(&mut self.machine, rng)?;
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        self.shared.iter_mut().for_each(|known| known.run = Value::NIL);
        let (heap, importer, _) = self.machine.parts();
        let particles =
            self.particles.iter_mut().flat_map(|particle| [&mut particle.run, &mut particle.dist, &mut particle.draws]);
        importer.collect(heap, 0, |keep| particles.chain(&mut self.retained).for_each(keep));
        self.collect_at = 8 * heap.top().min(1 << 20) + 2 * heap.top() + self.job.options.nursery.unwrap_or(1 << 16);
        heap.reserve(2 * heap.top())
    }

    /// Runs the retained run again, with its predictions, and gives its value.
    pub fn replay(&mut self) -> Result<Value> {
        (self.machine.floor, self.machine.mode.predicts) = (self.machine.cx.heap.top(), true);
        self.job.start(&mut self.machine)?;
        let mut draws = self.retained.iter();
        loop {
            match (forward::advance(&mut self.machine)?, draws.next()) {
                (Pause::Draw(_), Some(&value)) => self.machine.give(value),
                (Pause::Done(value), None) => return Ok(value),
                _ => return Err(forward::unrepeatable()),
            }
        }
    }
}
