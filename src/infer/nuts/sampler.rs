//! The sampler for the densities of one layout, and its tuning.
//!
//! Warm-up goes in windows that start very short, since a few gradients already give the scales. Each ends with a new
//! centring and a new metric, and the last part tunes only the step size.

use std::f64::consts::LN_2;

use rand::RngExt;

use super::metric::Metric;
use super::trajectory::{End, Point, Settings, Trajectory, Transition};
use crate::fault::Result;
use crate::infer::posterior::{Centring, Posterior};
use crate::math::{exp, ln};
use crate::random::Rng;

pub const MOST_DEPTH: usize = 10;
/// Long trajectories are wasted on a poor metric, so the limit starts here and rises with each window.
const FIRST_DEPTH: usize = 5;
const FIRST_WINDOW: usize = 10;
/// The log density varies by about the root of the dimension. A point is far below another by so many times that.
const FAR_BELOW: f64 = 10.0;
/// The share of warm-up that is left for the step size.
const LAST_SHARE: f64 = 0.15;
/// The step size varies by this share, so that no trajectory keeps coming back to where it began.
const JITTER: f64 = 0.1;
/// No step is short enough for a density that jumps, so its trajectories are bounded.
const LEAST_STEP_OVER_JUMPS: f64 = 0.05;
const MOST_DEPTH_OVER_JUMPS: usize = 5;

/// Where a chain is in its warm-up.
#[derive(Clone, Copy)]
pub struct Warmup {
    pub left: usize,
    pub length: usize,
    /// The acceptance that the step size is tuned for.
    pub target: f64,
}

pub struct Sampler {
    metric: Metric,
    pub centring: Option<Centring>,
    step_size: StepSize,
    /// The points of this window, how many it is to have, and how many windows have ended.
    window: Vec<Point>,
    window_length: usize,
    windows: usize,
    trajectory: Trajectory,
}

/// The log of a step size, tuned by stochastic approximation (Robbins and Monro 1951), and its running mean.
#[derive(Default)]
struct StepSize {
    log: f64,
    mean_log: f64,
    updates: f64,
}

impl StepSize {
    fn update(&mut self, acceptance: f64, target: f64) {
        self.updates += 1.0;
        // The nearer the target is to 1, the less the acceptance changes with the step size.
        let gain = 0.4 / ((1.0 - target) * (self.updates + 4.0).sqrt() * (self.updates + 4.0).sqrt().sqrt());
        self.log = (self.log + (gain * (acceptance - target)).max(-0.7)).clamp(-50.0, 5.0);
        self.mean_log += 2.0 * (self.log - self.mean_log) / (self.updates + 1.0);
    }
}

impl Sampler {
    pub fn new(posterior: &mut Posterior, current: &mut Point, rng: &mut Rng) -> Result<Sampler> {
        let mut sampler = Sampler {
            metric: Metric::identity(current.position.len()),
            centring: None,
            step_size: StepSize::default(),
            window: Vec::new(),
            window_length: FIRST_WINDOW,
            windows: 0,
            trajectory: Trajectory::default(),
        };
        sampler.find_step_size(posterior, current, rng)?;
        Ok(sampler)
    }

    pub fn step(
        &mut self,
        posterior: &mut Posterior,
        current: &mut Point,
        warmup: Option<Warmup>,
        rng: &mut Rng,
    ) -> Result<Transition> {
        let (log_step, mut most_depth) = match warmup {
            Some(_) => (self.step_size.log, MOST_DEPTH.min(FIRST_DEPTH + self.windows)),
            None => (self.step_size.mean_log, MOST_DEPTH),
        };
        let mut step_size = exp(log_step) * rng.random_range(1.0 - JITTER..1.0 + JITTER);
        if posterior.density.may_jump {
            step_size = step_size.max(LEAST_STEP_OVER_JUMPS);
            most_depth = most_depth.min(MOST_DEPTH_OVER_JUMPS);
        }
        let settings = Settings { metric: &self.metric, step_size, most_depth, is_lenient: warmup.is_some() };
        let transition = self.trajectory.transition(posterior, settings, current, rng)?;
        if let Some(warmup) = warmup {
            // Divergences are too rare to be seen in warm-up, but near misses are not. A jump is no such thing.
            let is_warning = transition.is_strained && !posterior.density.may_jump;
            self.step_size.update(transition.acceptance - f64::from(is_warning), warmup.target);
            // On the way down from a poor start, the steps may be too short by many orders of magnitude.
            if transition.end == End::Depth && transition.acceptance > warmup.target.midpoint(1.0).max(0.99) {
                self.step_size.log += LN_2;
            }
            if self.note(current, warmup) {
                self.end_window(posterior, current, rng)?;
            }
        }
        Ok(transition)
    }

    /// Adds `current` to the window, if there is one, and says whether that is to end. The last takes all that is left.
    fn note(&mut self, current: &Point, warmup: Warmup) -> bool {
        let Some(left) = warmup.left.checked_sub(FIRST_WINDOW.max((LAST_SHARE * warmup.length as f64) as usize)) else {
            self.window.clear();
            return false;
        };
        self.window.push(current.clone());
        let is_full = self.window.len() >= self.window_length && 2 * left >= 3 * self.window_length;
        is_full || left == 0 && self.window.len() >= FIRST_WINDOW
    }

    fn end_window(&mut self, posterior: &mut Posterior, current: &mut Point, rng: &mut Rng) -> Result<()> {
        let mut points = std::mem::take(&mut self.window);
        // Points that the chain has since risen far above say nothing of where it is now.
        let floor = current.log_density - FAR_BELOW * (1.0 + (current.position.len() as f64).sqrt());
        let stale = points[..points.len() / 2].iter().rposition(|point| point.log_density < floor);
        points.drain(..stale.map_or(0, |last| last + 1));
        if let Some(centring) = posterior.fit_centring(points.iter().map(|point| &point.position[..]))? {
            let positions = points.iter_mut().chain([&mut *current]).map(|point| &mut point.position[..]);
            posterior.recentre(&centring, positions);
            self.centring = Some(centring);
            let anew = points.into_iter().filter_map(|point| Point::at(posterior, point.position).transpose());
            points = anew.collect::<Result<_>>()?;
            // Rounding may have left it just outside, and then any point of the window will do.
            let moved = Point::at(posterior, current.position.clone())?.or_else(|| points.last().cloned());
            moved.into_iter().for_each(|point| *current = point);
        }
        if points.len() > 2 {
            self.metric.fit(&points);
        }
        self.window_length += self.window_length / 2;
        self.windows += 1;
        self.find_step_size(posterior, current, rng)
    }

    /// Halves the step size that would suit a standard Gaussian until a single step is likely to be accepted.
    fn find_step_size(&mut self, posterior: &mut Posterior, current: &mut Point, rng: &mut Rng) -> Result<()> {
        let mut step_size = (current.position.len() as f64).sqrt().sqrt().recip();
        for _ in 0..60 {
            let settings = Settings { metric: &self.metric, step_size, most_depth: 1, is_lenient: true };
            if self.trajectory.transition(posterior, settings, current, rng)?.acceptance > 0.5 {
                break;
            }
            step_size *= 0.5;
        }
        self.step_size = StepSize { log: ln(step_size), mean_log: ln(step_size), updates: 0.0 };
        Ok(())
    }

    /// Readies it for another warm-up, which keeps what the last has learnt.
    pub fn resume(&mut self) {
        self.step_size.updates = 0.0;
    }
}
