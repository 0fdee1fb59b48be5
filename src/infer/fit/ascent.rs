//! Climbing to a mode by L-BFGS, and making sure of it by Newton's method.

use super::curvature::Curvature;
use super::objectives::{Objective, Slope};
use super::problem::Problem;
use crate::fault::{Fault, FaultKind, Result};
use crate::math::dot;
use crate::math::minimise::{Point, Surface, minimise};

/// L-BFGS has stalled when it gains no more than this in so many steps.
const STALL_GAIN: f64 = 1e-5;
const STALL_STEPS: usize = 10;
/// A point is a maximum if Newton's method expects to gain less than this, which puts it within a seventieth of a
/// standard error of one.
const LITTLE_GAIN: f64 = 1e-4;
/// The steps that are taken on one curvature, and the most halvings of each.
const NEWTON_STEPS: usize = 4;
const HALVINGS: usize = 20;
/// The curvature is found anew at most this often, and while that has taken fewer passes than the next.
const MOST_ROUNDS: usize = 30;
const MOST_PASSES: usize = 2000;
/// Newton's steps shrink fast near a maximum. On a slope that never ends, they stay longer than this.
const ENDLESS_STEP: f64 = 0.02;

pub struct Peak {
    pub point: Vec<f64>,
    pub log_density: f64,
    pub iterations: usize,
    pub verdict: Verdict,
}

#[derive(PartialEq)]
pub enum Verdict {
    Maximum,
    /// The density has all but stopped rising, along this step, and has no maximum.
    AtEdge(Vec<f64>),
    Unfinished,
}

/// The negative of an objective, which keeps a fault for later.
struct Valley<'p, 'a, O> {
    problem: &'p Problem<'a>,
    objective: &'p mut O,
    fault: Option<Fault>,
}

fn downward(at: &[f64], slope: Option<Slope>) -> Point {
    match slope {
        Some(Slope { log_density, gradient }) => {
            Point { at: at.to_vec(), value: -log_density, gradient: gradient.iter().map(|partial| -partial).collect() }
        }
        None => Point { at: at.to_vec(), value: f64::INFINITY, gradient: vec![0.0; at.len()] },
    }
}

impl<'a, O: Objective<'a>> Surface for Valley<'_, 'a, O> {
    fn point(&mut self, at: &[f64]) -> Point {
        if self.fault.is_some() {
            return downward(at, None);
        }
        let slope = self.objective.at(self.problem, at).map_err(|fault| self.fault = Some(fault));
        downward(at, slope.ok().flatten())
    }

    /// Far out on a log or a logit scale, a parameter is at its bound.
    fn has_plateaus(&self) -> bool {
        true
    }
}

/// Goes up from `start` until the density stalls, or the watcher stops it.
pub fn climb<'a>(problem: &Problem<'a>, objective: &mut impl Objective<'a>, start: &[f64]) -> Result<Peak> {
    climb_until(problem, objective, start, STALL_GAIN)
}

/// As [`climb`], where gains of `least_gain` count as a stall.
pub fn climb_until<'a>(
    problem: &Problem<'a>,
    objective: &mut impl Objective<'a>,
    start: &[f64],
    least_gain: f64,
) -> Result<Peak> {
    let Some(first) = objective.at(problem, start)? else {
        let fault = Fault::new("the posterior density has no finite gradient where the fit starts");
        return Err(fault.help("give another start with --init"));
    };
    let mut valley = Valley { problem, objective, fault: None };
    let mut values = Vec::new();
    let mut has_stalled = false;
    let mut goes_on = |point: &Point| {
        values.push(point.value);
        let earlier = values.len().checked_sub(STALL_STEPS + 1).map_or(f64::INFINITY, |step| values[step]);
        has_stalled = earlier - point.value < least_gain + 1e-14 * point.value.abs();
        Ok(!has_stalled)
    };
    let found = minimise(&mut valley, downward(start, Some(first)), &vec![1.0; start.len()], &mut goes_on)?;
    if let Some(fault) = valley.fault.filter(|fault| fault.kind != FaultKind::Interrupted) {
        return Err(fault);
    }
    let verdict = if found.converged || has_stalled { Verdict::Maximum } else { Verdict::Unfinished };
    Ok(Peak { point: found.point.at, log_density: -found.point.value, iterations: found.iterations, verdict })
}

/// Takes `peak` the rest of the way, judges it, and gives the curvature there if it has any.
pub fn polish<'a>(
    problem: &Problem<'a>,
    objective: &mut impl Objective<'a>,
    peak: &mut Peak,
) -> Result<Option<Curvature>> {
    peak.verdict = Verdict::Unfinished;
    let Some(mut slope) = objective.at(problem, &peak.point)? else { return Ok(None) };
    for _ in 0..(MOST_PASSES / peak.point.len()).clamp(2, MOST_ROUNDS) {
        let Some(curvature) = Curvature::at(problem, objective, &peak.point, &slope.gradient)? else { return Ok(None) };
        let before = slope.log_density;
        for _ in 0..NEWTON_STEPS {
            let step = curvature.solve(&slope.gradient);
            let Some((point, next)) = backtrack(problem, objective, &peak.point, &slope, step)? else { break };
            (peak.point, peak.log_density, slope) = (point, next.log_density, next);
        }
        if slope.log_density - before > LITTLE_GAIN {
            peak.iterations += NEWTON_STEPS;
            continue;
        }
        let step = curvature.solve(&slope.gradient);
        let is_endless = step.iter().zip(&peak.point).any(|(step, x)| step.abs() > ENDLESS_STEP.max(1e-4 * x.abs()));
        if curvature.is_of_maximum()
            && 0.5 * dot(&step, &slope.gradient) < LITTLE_GAIN
            && !curvature.leaves_slope(&slope.gradient)
        {
            peak.verdict = if is_endless { Verdict::AtEdge(step) } else { Verdict::Maximum };
        }
        return Ok(Some(curvature));
    }
    Ok(None)
}

/// The point after as much of `step` as does not go down, unless there is nothing to gain.
fn backtrack<'a>(
    problem: &Problem<'a>,
    objective: &mut impl Objective<'a>,
    point: &[f64],
    slope: &Slope,
    mut step: Vec<f64>,
) -> Result<Option<(Vec<f64>, Slope)>> {
    let rounding = 1e-13 * (1.0 + slope.log_density.abs());
    for _ in 0..if dot(&step, &slope.gradient) > 1e-20 { HALVINGS } else { 0 } {
        let moved: Vec<f64> = point.iter().zip(&step).map(|(x, step)| x + step).collect();
        if let Some(next) =
            objective.at(problem, &moved)?.filter(|next| next.log_density > slope.log_density - rounding)
        {
            return Ok(Some((moved, next)));
        }
        step.iter_mut().for_each(|step| *step *= 0.5);
    }
    Ok(None)
}
