//! Finds a run for a chain or a fit to start from.
//!
//! A draw from a vague prior is far from the posterior, and often overflows. So a *tame* run takes each continuous draw
//! from near the origin of its unconstrained scale, as Stan does, unless its prior is much lower there than at a draw.

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::job::Job;
use super::mcmc::Transform;
use super::replay::{may_be_overflow, packed, replay};
use super::{initial, smc};
use crate::dist::arrays::vector_value;
use crate::dist::{self, Support};
use crate::fault::{Fault, FaultKind, Result};
use crate::math::exp;
use crate::random::{self, Rng};
use crate::value::{Heap, PackedValue, Value};
use crate::vm::Regions;

/// The first attempt looks this far from the origin. Each next one looks less far, until the round starts again.
pub const RADIUS: f64 = 2.0;
const SHRINKAGE: f64 = 0.6;
const ATTEMPTS_IN_ROUND: usize = 16;
/// The best of a round is taken, or of those attempts that fit in the first amount of work.
const CHEAP_WORK: u64 = 500_000;
const MOST_WORK: u64 = 50_000_000;
const MOST_ATTEMPTS: usize = 128;
/// A point is as good as a draw if its log prior density is lower by less than this.
const SLACK: f64 = 3.0;
/// A run from the prior gives way to a tame one whose log density is higher by this.
const FAR: f64 = 50.0;

struct Found {
    draws: PackedValue,
    log_density: f64,
}

/// The vector of the draws of a tame run that satisfies the evidence, or else of any.
pub fn first_run(job: &Job, rng: &mut Rng) -> Result<PackedValue> {
    if let Some(init) = &job.options.init {
        let found = search(job, &initial::draws(job, init, rng)?, MOST_ATTEMPTS, rng)?;
        let help = "check that each value lies within its prior, and that the evidence is possible there";
        return found
            .map(|found| found.draws)
            .ok_or_else(|| Fault::new("no run can start from the initial values").help(help));
    }
    match search(job, &FxHashMap::default(), MOST_ATTEMPTS, rng) {
        Ok(Some(found)) => Ok(found.draws),
        Err(fault) if !may_be_overflow(&fault) => Err(fault),
        _ => smc::first_run(job, rng),
    }
}

/// As [`first_run`], but it prefers a run that particles from the prior have found, which has followed the data step by
/// step and lies apart from those of other chains.
pub fn first_run_from_prior(job: &Job, rng: &mut Rng) -> Result<PackedValue> {
    if job.options.init.is_some() {
        return first_run(job, rng);
    }
    let mut own = random::stream(rng.clone().random(), &[random::PILOT]);
    let mut tame = |attempts| search(job, &FxHashMap::default(), attempts, &mut own).ok().flatten();
    match smc::first_run(job, rng) {
        Ok(draws) => match tame(1) {
            Some(found) if found.log_density > log_density(job, &draws)? + FAR => Ok(found.draws),
            _ => Ok(draws),
        },
        Err(fault) if may_be_overflow(&fault) || fault.kind == FaultKind::Impossible => {
            tame(MOST_ATTEMPTS).map(|found| found.draws).ok_or(fault)
        }
        Err(fault) => Err(fault),
    }
}

/// The vector of the draws of one run from the prior, if it satisfies the evidence.
pub fn prior_run(job: &Job, rng: &mut Rng) -> Option<PackedValue> {
    let mut machine = job.lone_machine();
    machine.mode.predicts = job.cut.is_some();
    let mut draws = Vec::new();
    let choose = |heap: &mut Heap, _, dist: Value| dist::family_of(dist).draw(heap, dist, rng);
    let log_density = replay(job, &mut machine, &mut draws, choose).ok()?.log_density;
    log_density.is_finite().then(|| packed(&mut machine.cx.heap, &draws))
}

fn log_density(job: &Job, draws: &PackedValue) -> Result<f64> {
    let mut machine = job.lone_machine();
    let draws = machine.cx.heap.unpack(draws);
    let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
    machine.pin();
    let given = |_: &mut Heap, number: usize, _| draws.get(number).copied().unwrap_or_default();
    Ok(replay(job, &mut machine, &mut Vec::new(), given)?.log_density)
}

/// The best of some tame runs, which take the draws with some numbers as `given`. A fault that may be overflow is the
/// result only if no run is found.
fn search(job: &Job, given: &FxHashMap<usize, PackedValue>, attempts: usize, rng: &mut Rng) -> Result<Option<Found>> {
    let mut machine = job.lone_machine();
    machine.mode.predicts = job.cut.is_some();
    let (mut best, mut overflow) = (None::<Found>, None);
    let (mut work, mut is_steered) = (0, !given.is_empty());
    for attempt in 0..attempts {
        let radius = RADIUS * SHRINKAGE.powi((attempt % ATTEMPTS_IN_ROUND) as i32);
        let choose = |heap: &mut Heap, number: usize, dist: Value| {
            is_steered |= dist::family_of(dist).support(heap, dist).count().is_none();
            match given.get(&number) {
                Some(value) => heap.unpack(value),
                None => tame_draw(heap, dist, radius, rng),
            }
        };
        let outcome = machine.region(|machine| {
            let mut draws = Vec::new();
            let log_density = replay(job, machine, &mut draws, choose)?.log_density;
            if log_density.is_finite() && best.as_ref().is_none_or(|best| log_density > best.log_density) {
                best = Some(Found { draws: packed(&mut machine.cx.heap, &draws), log_density });
            }
            Ok(())
        });
        match outcome {
            Err(fault) if may_be_overflow(&fault) => overflow = Some(fault),
            outcome => outcome?,
        }
        work += machine.cx.steps;
        let has_done_round = attempt + 1 >= ATTEMPTS_IN_ROUND;
        if !is_steered || best.is_some() && (has_done_round || work > CHEAP_WORK) || has_done_round && work > MOST_WORK
        {
            break;
        }
    }
    match overflow {
        Some(fault) if best.is_none() => Err(fault),
        _ => Ok(best.filter(|_| is_steered)),
    }
}

/// A value for a draw that is within `radius` of the origin, or else a draw from the prior.
pub fn tame_draw(heap: &mut Heap, dist: Value, radius: f64, rng: &mut Rng) -> Value {
    let family = dist::family_of(dist);
    let drawn = family.draw(heap, dist, rng);
    let mut near = || rng.random_range(-radius..=radius);
    let length = heap.length(drawn).unwrap_or(0);
    let (tame, transform) = match family.support(heap, dist) {
        Support::Interval(low, high) => {
            let transform = Transform { low, high };
            (Value::float(transform.constrain(near())), Some(transform))
        }
        Support::Vectors => (vector_value(heap, &Vec::from_iter((0..length).map(|_| near()))), None),
        Support::Simplex => {
            let weights: Vec<f64> = (0..length).map(|_| exp(near())).collect();
            let total: f64 = weights.iter().sum();
            return vector_value(heap, &Vec::from_iter(weights.iter().map(|weight| weight / total)));
        }
        _ => return drawn,
    };
    let mut height = |value: Value| {
        let log_jacobian =
            transform.zip(value.as_float()).map_or(Some(0.0), |(transform, x)| transform.log_jacobian(x));
        Some(family.log_chance(heap, dist, value).ok()? + log_jacobian?)
    };
    match (height(tame), height(drawn)) {
        (Some(tame), Some(of_drawn)) if tame < of_drawn - SLACK - length as f64 => drawn,
        (None, _) => drawn,
        _ => tame,
    }
}
