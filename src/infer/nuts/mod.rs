//! Hamiltonian Monte Carlo by the No-U-Turn sampler, on the continuous draws of a program.
//!
//! A trajectory keeps the run's course and its held draws as they are. Where those can change, the same chain goes on
//! with the kernels of `mh`, and then traces the run that they have come to. Each part leaves the posterior invariant.

mod jumps;
mod metric;
mod plateaus;
mod sampler;
mod starts;
mod trajectory;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustc_hash::FxHashMap;

use self::plateaus::Plateau;
use self::sampler::{MOST_DEPTH, Sampler, Warmup};
use self::trajectory::{End, Point, Transition};
use super::chain::{self, Chain, Monitors, Record};
use super::job::{Job, Report};
use super::mcmc::kernels::{Mixture, NonCentred, Regeneration, SingleSite};
use super::mcmc::{Kernel, State};
use super::posterior::{Density, Posterior, Purpose};
use super::start;
use crate::answer::{Conjugate, Effort, Trajectory};
use crate::fault::Result;
use crate::random::{self, Rng};
use crate::value::PackedValue;

const WARMUP: usize = 400;
/// The acceptance that the step size is tuned for, at first and after each time that trajectories have diverged.
const TARGETS: [f64; 1 + chain::MOST_RETRIES] = [0.81, 0.94, 0.99];
/// `mh` moves this many doubles together, and does better than a gradient that does not tell the whole story.
const MOST_FOR_MH: usize = 24;
/// The steps between two rounds of `mh`, where the run's course could change but has not been seen to.
const PERIOD_WITHOUT_WALLS: usize = 10;
/// So many trajectories that leave the traced run in the later half of warm-up show that it does.
const WALLS_TO_MIX: usize = 3;
/// The moves of such a round for each site.
const MOVES_PER_SITE: usize = 2;
/// The most layouts that are tuned for. A run with another is moved by `mh` alone.
const MOST_LAYOUTS: usize = 32;

/// No draw has run away while its unconstrained coordinate is smaller than this.
const FAR_COORDINATE: f64 = 18.0;

/// The gradients of a trajectory in many dimensions, and the work that goes with each.
const USUAL_GRADIENTS: usize = 31;
const WORK_PER_LEAPFROG: u64 = 150;

/// Where a chain is. Only one of the two is up to date at a time.
#[allow(clippy::large_enum_variant, reason = "a chain has only one")]
enum Place<'a> {
    Point(Posterior<'a>, Point),
    Run(State<'a>),
}

struct Nuts<'a> {
    job: &'a Job<'a>,
    place: Place<'a>,
    samplers: FxHashMap<[usize; 2], Sampler>,
    /// Those that it jumps between.
    modes: Vec<Vec<f64>>,
    plateaus: Vec<Plateau>,
    /// The steps between two rounds of `mh`, if there are any.
    period: Option<usize>,
    /// The kernel of those rounds, and the moves in each.
    others: Option<(Mixture, usize)>,
    warmup: Warmup,
    walls_in_warmup: usize,
    steps: usize,
    /// The stream for the draws that only the predictions need.
    rng: Rng,
    statistics: Statistics,
    /// What the places that it has left have done.
    work: u64,
    gradients: u64,
}

/// About the transitions since warm-up.
#[derive(Default)]
struct Statistics {
    divergences: usize,
    refused: usize,
    deepest: usize,
    at_most_depth: usize,
    energies: Energies,
    /// The last, unless a draw has taken it.
    trajectory: Option<Trajectory>,
}

/// Running sums for the estimated Bayesian fraction of missing information (Betancourt 2016).
#[derive(Default)]
struct Energies {
    count: f64,
    last: f64,
    mean: f64,
    squared_deviations: f64,
    squared_changes: f64,
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    sample(job, report, first_density(job)?)
}

/// The density of the program, if gradients are likely to do better on it than `mh`.
pub fn suited_density(job: &Job) -> Result<Option<Arc<Density>>> {
    let suits = |density: &Arc<Density>| {
        let has_mixed_prior = density.recovery.as_ref().is_some_and(|recovery| recovery.has_mixed_prior);
        density.is_whole() && !has_mixed_prior || density.start.len() > MOST_FOR_MH.max(density.held.len())
    };
    Ok(first_density(job)?.filter(suits))
}

/// About the work of so many `samples` from `density`.
pub fn cost(density: &Density, samples: usize) -> u64 {
    let gradients = (3 + density.start.len()).min(USUAL_GRADIENTS) * (samples + chain::DEFAULT_CHAINS * WARMUP);
    gradients as u64 * (density.gradient_cost() + WORK_PER_LEAPFROG)
}

fn first_density(job: &Job) -> Result<Option<Arc<Density>>> {
    let draws = start::first_run(job, &mut random::stream(job.options.seed, &[random::PILOT, 0]))?;
    Density::summed_or_held(job, &draws, Purpose::Sampling)
}

pub fn sample(job: &Job, report: &mut Report, density: Option<Arc<Density>>) -> Result<()> {
    let has_only_guards = density.as_ref().is_some_and(|density| density.held.is_empty() && !density.may_jump);
    let shared = density.filter(|density| density.is_whole());
    let (mut starts, mut modes, mut plateaus, mut gradients) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let mut least_log_evidence = None;
    match &shared {
        Some(density) if job.options.init.is_some() => starts.push(density.start.clone()),
        Some(density) => {
            (starts, modes, plateaus, least_log_evidence, gradients) = chain::prepare(job, report, || {
                let mut posterior = Posterior::new(job, density.clone());
                let rng = &mut random::stream(job.options.seed, &[random::PILOT, 1]);
                let starts = starts::modes(job, &mut posterior, rng)?;
                let modes = jumps::distinct(&mut posterior, &starts);
                let top = modes.first().filter(|_| density.recovery.is_some() && starts::are_typical(density));
                let plateaus = top.map_or_else(Vec::new, |top| plateaus::around(&mut posterior, top));
                let least_log_evidence = top.and_then(|top| starts::least_log_mass(&mut posterior, top));
                Ok((starts, modes, plateaus, least_log_evidence, posterior.gradients))
            })?;
            // With many parameters a mode is no typical point, so it is a start only if that keeps the chains apart.
            starts = if starts::are_typical(density) {
                starts
            } else {
                modes.iter().filter(|_| modes.len() > 1).cloned().collect()
            };
        }
        None => {}
    }
    chain::run(job, report, |rng| {
        if let Some(density) = &shared {
            let mut posterior = Posterior::new(job, density.clone());
            let point = match starts.choose(rng) {
                Some(start) => Point::at(&mut posterior, start.clone())?,
                None => starts::approach(&mut posterior, rng)?,
            };
            if let Some(point) = point {
                let chain = Nuts::new(job, Place::Point(posterior, point), None, rng);
                return Ok(Nuts { modes: modes.clone(), plateaus: plateaus.clone(), ..chain });
            }
        }
        let state = State::new(job, &start::first_run_from_prior(job, rng)?)?;
        let period = if has_only_guards && shared.is_none() { PERIOD_WITHOUT_WALLS } else { 1 };
        Ok(Nuts::new(job, Place::Run(state), Some(period), rng))
    })?;
    *report.answer.effort.gradients.get_or_insert(0) += gradients;
    report.least_log_evidence = least_log_evidence;
    // Where a discrete draw turns a parameter off, the gradient leads nowhere.
    report.answer.effort.has_climbed = shared.as_ref().is_some_and(|density| density.recovery.is_none());
    report.answer.effort.elimination =
        shared.as_ref().and_then(|density| density.recovery.as_ref()).map(|recovery| recovery.size);
    report.answer.effort.elimination.take_if(|size| size.draws == 0);
    report.answer.effort.beliefs.extend(shared.filter(|density| density.has_beliefs()).map(|_| Conjugate::Normal));
    Ok(())
}

impl<'a> Nuts<'a> {
    fn new(job: &'a Job<'a>, place: Place<'a>, period: Option<usize>, rng: &mut Rng) -> Nuts<'a> {
        Nuts {
            job,
            place,
            samplers: FxHashMap::default(),
            modes: Vec::new(),
            plateaus: Vec::new(),
            period,
            others: None,
            warmup: Warmup { left: 0, length: 0, target: TARGETS[0] },
            walls_in_warmup: 0,
            steps: 0,
            rng: Rng::seed_from_u64(rng.random()),
            statistics: Statistics::default(),
            work: 0,
            gradients: 0,
        }
    }

    fn go_to(&mut self, place: Place<'a>) {
        match std::mem::replace(&mut self.place, place) {
            Place::Point(posterior, _) => {
                self.work += posterior.work;
                self.gradients += posterior.gradients;
            }
            Place::Run(state) => {
                self.work += state.work();
                self.statistics.refused += state.refused();
            }
        }
    }

    /// Makes the density of the chain's run, if the chain is at one that a trajectory can move.
    fn trace(&mut self, is_warming_up: bool) -> Result<()> {
        let Place::Run(state) = &mut self.place else { return Ok(()) };
        let Some(draws) = state.has_continuous_site().then(|| state.draws()) else { return Ok(()) };
        let Some(density) = Density::of(self.job, &draws, Purpose::Sampling, &[])? else { return Ok(()) };
        self.work += density.work;
        let sampler = self.samplers.get(&density.layout());
        // With no warm-up at all, the first layout is still moved.
        let may_tune = is_warming_up && self.samplers.len() < MOST_LAYOUTS || self.steps == 0;
        if density.start.is_empty() || sampler.is_none() && !may_tune {
            return Ok(());
        }
        let mut position = density.start.clone();
        let mut posterior = Posterior::new(self.job, density);
        if let Some(centring) = sampler.and_then(|sampler| sampler.centring.as_ref()) {
            posterior.recentre(centring, [&mut position[..]].into_iter());
        }
        if let Some(point) = Point::at(&mut posterior, position)? {
            self.go_to(Place::Point(posterior, point));
        }
        Ok(())
    }

    /// Follows a trajectory, and says whether the chain has moved.
    fn glide(&mut self, is_warming_up: bool, rng: &mut Rng) -> Result<bool> {
        let Place::Point(posterior, point) = &mut self.place else { return Ok(false) };
        if point.position.is_empty() {
            return Ok(true);
        }
        // The kernels of `mh` need the values of the draws that such a density has summed out.
        let may_mix = posterior.density.recovery.is_none();
        let sampler = match self.samplers.entry(posterior.density.layout()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Sampler::new(posterior, point, rng)?),
        };
        let gradients = posterior.gradients;
        let transition = sampler.step(posterior, point, is_warming_up.then_some(self.warmup), rng)?;
        if !is_warming_up {
            self.statistics.note(&transition, posterior.gradients - gradients, point, self.period.is_some());
        } else if may_mix && transition.end == End::Outside && 2 * self.warmup.left < self.warmup.length {
            self.walls_in_warmup += 1;
            self.period = if self.walls_in_warmup >= WALLS_TO_MIX { Some(1) } else { self.period };
        }
        Ok(transition.has_moved)
    }

    /// Makes a round of the moves of `mh`, and says whether any was accepted.
    fn walk(&mut self, is_warming_up: bool, rng: &mut Rng) -> Result<bool> {
        if let Place::Point(posterior, point) = &mut self.place {
            let state = State::new(self.job, &posterior.draws(&point.position, rng)?)?;
            self.go_to(Place::Run(state));
        }
        let Place::Run(state) = &mut self.place else { return Ok(false) };
        let (kernel, moves) = self.others.get_or_insert_with(|| {
            let kernel = Mixture::of(vec![
                Box::new(SingleSite::default()),
                Box::new(Regeneration::for_runs_of(state.sites().len())),
                Box::new(NonCentred::for_run_of(state)),
            ]);
            (kernel, MOVES_PER_SITE * state.sites().len().max(4))
        });
        let mut has_moved = state.sites().is_empty();
        for _ in 0..if has_moved { 0 } else { *moves } {
            state.begin_step(is_warming_up)?;
            let accepted = kernel.step(state, rng)?;
            if is_warming_up {
                kernel.adapt(state, Some(accepted))?;
            }
            has_moved |= accepted;
        }
        Ok(has_moved)
    }
}

impl Chain for Nuts<'_> {
    fn step(&mut self, is_warming_up: bool, rng: &mut Rng) -> Result<bool> {
        self.warmup.left = self.warmup.left.saturating_sub(1);
        self.trace(is_warming_up)?;
        let mut has_moved = self.glide(is_warming_up, rng)?;
        if let Place::Point(posterior, point) = &mut self.place {
            has_moved |= jumps::jump(posterior, point, &self.modes, rng);
            // Warm-up would fit the steps to neither width.
            for plateau in self.plateaus.iter().filter(|_| !is_warming_up) {
                has_moved |= plateau.cross(posterior, point, rng);
            }
        }
        self.steps += 1;
        if self.period.is_some_and(|period| self.steps.is_multiple_of(period)) {
            has_moved |= self.walk(is_warming_up, rng)?;
        }
        Ok(has_moved)
    }

    fn report(&mut self, record: &mut Record) -> Result<()> {
        match &mut self.place {
            Place::Point(posterior, point) => {
                record.splice(0..usize::MAX, posterior.predictions(&point.position, &mut self.rng)?.into_iter());
                Ok(())
            }
            Place::Run(state) => state.report(record),
        }
    }

    fn work(&self) -> u64 {
        match &self.place {
            Place::Point(posterior, _) => self.work + posterior.work,
            Place::Run(state) => self.work + state.work(),
        }
    }

    fn warmup(&self) -> usize {
        WARMUP
    }

    fn begin_warmup(&mut self, steps: usize) {
        (self.warmup.left, self.warmup.length) = (steps, steps);
        self.samplers.values_mut().for_each(Sampler::resume);
        self.statistics = Statistics::default();
    }

    fn take_smaller_steps(&mut self) {
        self.warmup.target =
            TARGETS.into_iter().find(|&target| target > self.warmup.target).unwrap_or(self.warmup.target);
    }

    fn take_trajectory(&mut self) -> Option<Trajectory> {
        self.statistics.trajectory.take()
    }

    fn choices(&mut self) -> Option<PackedValue> {
        match &mut self.place {
            Place::Point(posterior, _) if posterior.density.recovery.is_some() => None,
            // The chain goes on as if it had not been asked, and its report then makes the same run.
            Place::Point(posterior, point) => {
                let work = posterior.work;
                let choices = posterior.draws(&point.position, &mut self.rng.clone());
                posterior.work = work;
                choices.ok()
            }
            Place::Run(state) => Some(state.draws()),
        }
    }

    fn suspect_draws(&mut self) -> Option<PackedValue> {
        match &mut self.place {
            Place::Point(_, point) if point.position.iter().all(|coordinate| coordinate.abs() < FAR_COORDINATE) => None,
            Place::Point(posterior, point) => posterior.some_draws(&point.position, &mut self.rng.clone()),
            Place::Run(state) => Some(state.draws()),
        }
    }

    fn monitor(&self, monitors: &mut Monitors) {
        match &self.place {
            // A chain that has other moves too is always at a run after those.
            Place::Point(posterior, point) if self.period.is_none() => {
                posterior.monitor(point.log_density, &point.position, monitors)
            }
            Place::Run(state) if self.period == Some(1) => state.monitor(monitors),
            _ => {}
        }
    }

    fn add_effort(&self, effort: &mut Effort) {
        let Statistics { divergences, refused, deepest, at_most_depth, energies, .. } = &self.statistics;
        let (gradients, refused) = match &self.place {
            Place::Point(posterior, _) => (posterior.gradients, *refused),
            Place::Run(state) => (0, refused + state.refused()),
        };
        *effort.gradients.get_or_insert(0) += self.gradients + gradients;
        *effort.divergences.get_or_insert(0) += divergences;
        *effort.at_tree_limit.get_or_insert(0) += at_most_depth;
        effort.refused += refused;
        effort.tree_depth = effort.tree_depth.max(Some(*deepest));
        // The energy of a chain that has other moves too changes with those.
        let fraction = Some(energies.squared_changes / energies.squared_deviations);
        let fraction = fraction.filter(|fraction| fraction.is_finite() && self.period.is_none());
        effort.e_bfmi = effort.e_bfmi.into_iter().chain(fraction).reduce(f64::min);
    }
}

impl Statistics {
    /// A trajectory that leaves the traced run has missed a part of the posterior, unless the chain `has_other_moves`.
    fn note(&mut self, transition: &Transition, steps: u64, point: &Point, has_other_moves: bool) {
        let is_lost = transition.end == End::Outside && !has_other_moves;
        let has_diverged = is_lost || matches!(transition.end, End::Divergence | End::Refused);
        self.divergences += usize::from(has_diverged);
        self.trajectory = Some(Trajectory {
            has_diverged: has_diverged || self.trajectory.is_some_and(|last| last.has_diverged),
            depth: transition.depth,
            steps,
            step_size: transition.step_size,
            acceptance: transition.acceptance,
            energy: transition.energy,
            log_density: point.log_density,
        });
        self.refused += usize::from(transition.end == End::Refused);
        self.deepest = self.deepest.max(transition.depth);
        self.at_most_depth += usize::from(transition.end == End::Depth && transition.depth == MOST_DEPTH);
        self.energies.note(transition.energy);
    }
}

impl Energies {
    fn note(&mut self, energy: f64) {
        if self.count > 0.0 {
            self.squared_changes += (energy - self.last).powi(2);
        }
        let deviation = energy - self.mean;
        self.count += 1.0;
        self.mean += deviation / self.count;
        self.squared_deviations += deviation * (energy - self.mean);
        self.last = energy;
    }
}
