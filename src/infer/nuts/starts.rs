//! The points that the chains on one density start from.
//!
//! A model with few parameters, such as a differential equation, often has minor modes that hold nothing of the posterior
//! and that a chain never leaves. So several scattered points climb to their modes, and the chains start from any that is
//! not far below the highest. With many parameters a mode is no typical point, so unless there are several, each chain
//! climbs by itself, and only for as long as it is far below the posterior.

use rand::RngExt;

use super::trajectory::Point;
use crate::fault::Result;
use crate::infer::DEFAULT_SAMPLES;
use crate::infer::job::Job;
use crate::infer::posterior::{Density, Posterior, Purpose};
use crate::infer::start::{self, RADIUS};
use crate::math::ln;
use crate::math::minimise::{self, Surface, minimise};
use crate::math::special::LN_ROOT_TAU;
use crate::random::Rng;

const MOST_TYPICAL_DIMENSION: usize = 30;
/// More than the least are made only if they end at different heights.
const LEAST_CLIMBS: usize = 8;
const MOST_CLIMBS: usize = 48;
const MOST_WORK: u64 = 200_000_000;
/// Modes far from the origin are looked for from so many runs of the prior, for as long as that is cheap, or costs no more
/// than a gradient for each few draws that the chains will keep. That bounds the other climbs too, with many parameters.
const CLIMBS_FROM_PRIOR: usize = 48;
const MOST_WORK_FROM_PRIOR: u64 = 2_000_000;
const GRADIENT_SHARE: usize = 4;
/// A climb ends after so many steps, or once so many in a row have gained less than this in all.
const MOST_STEPS: usize = 200;
const PATIENCE: usize = 6;
const LEAST_GAIN: f64 = 0.05;
/// The same with many parameters, where the gain is for each of them. A typical point lies a half for each below the mode.
const MOST_STEPS_ALONE: usize = 60;
const LEAST_GAIN_ALONE: f64 = 0.25;
/// A mode whose log density is lower than the highest by this, and a little more for each dimension, is minor.
const MINOR: f64 = 7.0;

/// A point near the density's own start, or that one if no other has a finite height.
fn scattered(posterior: &mut Posterior, rng: &mut Rng) -> Result<Option<Point>> {
    let start = posterior.density.start.clone();
    for radius in (0..24).map(|attempt| RADIUS * 0.7_f64.powi(attempt)) {
        let position = start.iter().map(|start| start + rng.random_range(-radius..radius)).collect();
        if let Some(point) = Point::at(posterior, position)? {
            return Ok(Some(point));
        }
    }
    Point::at(posterior, start)
}

/// The point of a run from the prior, unless that overflows.
fn from_prior(job: &Job, posterior: &mut Posterior, rng: &mut Rng) -> Option<Point> {
    let density = Density::summed_or_held(job, &start::prior_run(job, rng)?, Purpose::Sampling).ok()??;
    let position = (density.layout() == posterior.density.layout()).then(|| density.start.clone())?;
    Point::at(posterior, position).ok()?
}

/// A start for a chain that has no mode to start from.
pub fn approach(posterior: &mut Posterior, rng: &mut Rng) -> Result<Option<Point>> {
    let Some(start) = scattered(posterior, rng)? else { return Ok(None) };
    let top = climb(posterior, &start.position, MOST_STEPS_ALONE, LEAST_GAIN_ALONE * start.position.len() as f64)?;
    Ok(Point::at(posterior, top.at)?.or(Some(start)))
}

/// Whether the modes of `density` are like its other points.
pub fn are_typical(density: &Density) -> bool {
    density.start.len() <= MOST_TYPICAL_DIMENSION
}

/// The ends of the climbs that have not ended in a minor mode.
pub fn modes(job: &Job, posterior: &mut Posterior, rng: &mut Rng) -> Result<Vec<Vec<f64>>> {
    let dimension = posterior.density.start.len();
    let mut tops: Vec<minimise::Point> = Vec::new();
    let is_major = |top: &minimise::Point, best: f64| top.value < best + MINOR + 0.25 * dimension as f64;
    let mut best = f64::INFINITY;
    let gradients = (job.options.samples.unwrap_or(DEFAULT_SAMPLES) / GRADIENT_SHARE) as u64;
    let is_small = are_typical(&posterior.density);
    let may_go_on = |posterior: &Posterior| {
        if is_small { posterior.work < MOST_WORK } else { posterior.gradients + MOST_STEPS as u64 <= gradients }
    };
    while dimension > 0 && tops.len() < MOST_CLIMBS && may_go_on(posterior) {
        if tops.len() >= LEAST_CLIMBS && tops.iter().all(|top| is_major(top, best)) {
            break;
        }
        let Some(start) = scattered(posterior, rng)? else { break };
        let top = climb(posterior, &start.position, MOST_STEPS, LEAST_GAIN)?;
        best = best.min(top.value);
        tops.push(top);
    }
    let (before, mut traced) = (posterior.work, 0);
    let most_work = MOST_WORK_FROM_PRIOR.max(before / posterior.gradients.max(1) * gradients);
    for _ in 0..CLIMBS_FROM_PRIOR {
        traced += posterior.density.work;
        if tops.is_empty() || traced + posterior.work - before > most_work {
            break;
        }
        let Some(start) = from_prior(job, posterior, rng) else { continue };
        let top = climb(posterior, &start.position, MOST_STEPS, LEAST_GAIN)?;
        best = best.min(top.value);
        tops.push(top);
    }
    Ok(tops.into_iter().filter(|top| is_major(top, best)).map(|top| top.at).collect())
}

/// Laplace's approximation to the log of the mass around a `mode`. It leaves the correlations out, which can only lower it.
pub fn least_log_mass(posterior: &mut Posterior, mode: &[f64]) -> Option<f64> {
    const STEP: f64 = 1e-5;
    let top = Point::at(posterior, mode.to_vec()).ok()??;
    let mut log_mass = top.log_density;
    for axis in 0..mode.len() {
        let mut position = mode.to_vec();
        position[axis] += STEP;
        let curvature = (top.gradient[axis] - Point::at(posterior, position).ok()??.gradient[axis]) / STEP;
        // A top that is flatter than this may be a plateau with a near edge.
        log_mass += LN_ROOT_TAU - 0.5 * ln(curvature.max(1.0));
    }
    Some(log_mass)
}

fn climb(posterior: &mut Posterior, start: &[f64], most_steps: usize, least_gain: f64) -> Result<minimise::Point> {
    let mut surface = Depth(posterior);
    let start = surface.point(start);
    let mut values = Vec::new();
    let mut goes_on = |point: &minimise::Point| {
        values.push(point.value);
        let has_stalled = values.len() > PATIENCE && values[values.len() - 1 - PATIENCE] - point.value < least_gain;
        Ok(!has_stalled && values.len() < most_steps)
    };
    let scales = vec![1.0; start.at.len()];
    Ok(minimise(&mut surface, start, &scales, &mut goes_on)?.point)
}

/// Minus the log density.
struct Depth<'p, 'a>(&'p mut Posterior<'a>);

impl Surface for Depth<'_, '_> {
    fn point(&mut self, at: &[f64]) -> minimise::Point {
        let (value, gradient) = match Point::at(self.0, at.to_vec()) {
            Ok(Some(point)) => (-point.log_density, point.gradient.iter().map(|partial| -partial).collect()),
            _ => (f64::INFINITY, vec![0.0; at.len()]),
        };
        minimise::Point { at: at.to_vec(), value, gradient }
    }

    fn has_plateaus(&self) -> bool {
        true
    }
}
