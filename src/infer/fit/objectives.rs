//! The log posterior density and its gradient, from a tape or from the marginal filter.

use super::problem::Problem;
use crate::datum::Datum;
use crate::fault::{FaultKind, Result};
use crate::infer::posterior::{Density, Height, Posterior, Purpose};
use crate::infer::replay::replay;
use crate::value::PackedValue;

/// The step of a central difference, as a share of its coordinate's size.
const STEP: f64 = 1e-5;

/// A log density at a point, and its gradient there.
#[derive(Clone)]
pub struct Slope {
    pub log_density: f64,
    pub gradient: Vec<f64>,
}

pub trait Objective<'a>: Send + Sized {
    /// None where the density is 0, or the program faults.
    fn at(&mut self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Slope>>;

    /// A copy for another thread.
    fn fork(&self, problem: &Problem<'a>) -> Self;
}

/// A search strays far from the posterior, and a fault there only turns it back.
fn leniently<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(fault) if matches!(fault.kind, FaultKind::Program | FaultKind::Impossible) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The density of a traced run, which is traced again wherever its course changes.
pub struct Traced<'a> {
    draws: Vec<Datum>,
    /// For [`Purpose::Joint`], every draw but the parameters keeps its value.
    purpose: Purpose,
    posterior: Posterior<'a>,
}

impl<'a> Traced<'a> {
    /// None unless its coordinates are those of the parameters, and it sums out what it is not meant to hold.
    pub fn new(problem: &Problem<'a>, draws: Vec<Datum>, purpose: Purpose) -> Result<Option<Traced<'a>>> {
        let is_held =
            |number: &usize| purpose == Purpose::Joint && problem.roles.parameters.binary_search(number).is_err();
        let held: Vec<usize> = (0..draws.len()).filter(is_held).collect();
        let packed = PackedValue::of(|heap| heap.adopt(&Datum::vector(draws.iter().cloned())));
        let density = match purpose {
            Purpose::Mode => Density::of_parameters(problem.job, &packed, &problem.roles.places)?,
            _ => Density::of(problem.job, &packed, purpose, &held)?,
        };
        let density =
            density.filter(|density| density.held == held && density.start.len() == problem.chart.start.len());
        Ok(density.map(|density| Traced { draws, purpose, posterior: Posterior::new(problem.job, density) }))
    }

    /// Whether the program compares its parameters with something, so that the density may have steps.
    pub fn may_jump(&self) -> bool {
        !self.posterior.density.is_smooth()
    }

    /// The same run with the parameters at `point`, if it makes as many draws and survives.
    fn moved_to(&self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Traced<'a>>> {
        let mut draws = self.draws.clone();
        for (&number, value) in problem.roles.parameters.iter().zip(problem.parameters_at(point)?) {
            draws[number] = value;
        }
        let mut made = Vec::new();
        let run = replay(problem.job, &mut problem.job.lone_machine(), &mut made, |heap, number, _| {
            heap.adopt(draws.get(number).unwrap_or(&Datum::Nil))
        })?;
        if run.log_density.is_finite() && made.len() == draws.len() {
            Traced::new(problem, draws, self.purpose)
        } else {
            Ok(None)
        }
    }

    /// As [`Objective::at`], but it does not count as a pass of its own.
    pub fn slope(&mut self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Slope>> {
        let mut gradient = vec![0.0; point.len()];
        let mut height = self.posterior.evaluate_leniently(point, &mut gradient)?;
        if height == Height::Outside
            && let Some(moved) = leniently(self.moved_to(problem, point))?.flatten()
        {
            *self = moved;
            height = self.posterior.evaluate_leniently(point, &mut gradient)?;
        }
        Ok(if let Height::Finite { log_density, .. } = height { Some(Slope { log_density, gradient }) } else { None })
    }
}

impl<'a> Objective<'a> for Traced<'a> {
    fn at(&mut self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Slope>> {
        problem.count_pass()?;
        self.slope(problem, point)
    }

    fn fork(&self, problem: &Problem<'a>) -> Self {
        let posterior = Posterior::new(problem.job, self.posterior.density.clone());
        Traced { draws: self.draws.clone(), purpose: self.purpose, posterior }
    }
}

/// The exact evidence of the marginal filter, with its central differences.
pub struct Differences;

impl<'a> Objective<'a> for Differences {
    fn at(&mut self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Slope>> {
        let height = |point: &[f64]| Ok(leniently(problem.exact_log_evidence(point, None))?.flatten());
        let Some(log_density) = height(point)? else { return Ok(None) };
        let partial = |index: usize| -> Result<Option<f64>> {
            let step = STEP * point[index].abs().max(1.0);
            let beside = |step: f64| {
                let mut moved = point.to_vec();
                moved[index] += step;
                height(&moved)
            };
            Ok(beside(step)?.zip(beside(-step)?).map(|(above, below)| (above - below) / (2.0 * step)))
        };
        let partials = problem.job.workers.map((0..point.len()).collect(), partial);
        let gradient = partials.into_iter().collect::<Result<Option<_>>>()?;
        Ok(gradient.map(|gradient| Slope { log_density, gradient }))
    }

    fn fork(&self, _: &Problem<'a>) -> Self {
        Differences
    }
}
