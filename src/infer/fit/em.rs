//! Monte Carlo EM (Wei and Tanner 1990), for a model whose hidden draws only the marginal filter can follow.
//!
//! The filter draws some runs given the parameters, and the parameters then climb the mean log density of those runs. By
//! Fisher's identity, the gradient of that mean estimates the gradient of the log evidence.

use nalgebra::{DMatrix, DVector};

use super::ascent::{Peak, Verdict, climb_until};
use super::curvature::{Curvature, differences};
use super::objectives::{Objective, Slope, Traced};
use super::problem::Problem;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::DEFAULT_BUDGET;
use crate::infer::posterior::Purpose;
use crate::infer::predictive::{draws_of_run, take_choices};
use crate::math::dot;

/// The runs of the first round, and by default of the last ones.
const FIRST_RUNS: usize = 4;
const LAST_RUNS: usize = 64;
/// Unless the caller sets a budget, the filter keeps so many states for each run that it draws, within these bounds.
const STATES_PER_RUN: usize = 16;
const STATES: [usize; 2] = [128, 1000];
/// The estimate is the mean of the rounds with the most runs, up to when so many have turned back.
const LAST_TURNS: usize = 4;
const MOST_ROUNDS: usize = 300;
/// The mean log density of the runs is climbed until it gains less than this.
const LITTLE_GAIN: f64 = 1e-3;
/// The passes of the filter whose runs give the variance of the gradient, and the least runs of them all, in all and for
/// each coordinate.
const PASSES_FOR_ERRORS: usize = 8;
const RUNS_FOR_ERRORS: usize = 512;
const RUNS_PER_COORDINATE: usize = 16;

/// The mean log density of some runs, as a function of the parameters.
struct Runs<'a> {
    traced: Vec<Traced<'a>>,
    /// The filter's estimate of the log posterior where it drew them.
    log_density: f64,
}

impl<'a> Runs<'a> {
    /// So many from the posterior, given the parameters at `point`.
    fn draw(problem: &mut Problem<'a>, point: &[f64], count: usize) -> Result<Runs<'a>> {
        let sampling = problem.sampling(count);
        let answer = loop {
            let states = problem.states.filter(|_| problem.job.options.particles.is_none()).unwrap_or(DEFAULT_BUDGET);
            match problem.filter(point, Some(sampling)) {
                // The few states that were kept may all have died.
                Err(fault) if fault.kind == FaultKind::Impossible && states < DEFAULT_BUDGET => {
                    problem.states = Some(DEFAULT_BUDGET.min(4 * states));
                }
                answer => break answer?,
            }
        };
        let problem = &*problem;
        let choices = take_choices(&mut answer.draws.unwrap_or_default(), usize::MAX);
        let trace = |choices: Vec<_>| {
            Traced::new(problem, draws_of_run(problem.recording, &choices)?, Purpose::Joint)?.ok_or_else(unsuited)
        };
        let traced = problem.job.workers.map(choices, trace).into_iter().collect::<Result<_>>()?;
        Ok(Runs { traced, log_density: answer.log_evidence.unwrap_or(f64::NAN) })
    }

    fn slopes(&mut self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Vec<Slope>>> {
        problem.count_pass()?;
        problem.job.workers.map(self.traced.iter_mut().collect(), |run| run.slope(problem, point)).into_iter().collect()
    }
}

fn unsuited() -> Fault {
    Fault::new("the filter is not exact on this model, and the density of its runs has no gradient by the parameters")
        .help("draw every parameter before the hidden draws, and pass none to a sampled `infer`; or raise --particles")
}

impl<'a> Objective<'a> for Runs<'a> {
    fn at(&mut self, problem: &Problem<'a>, point: &[f64]) -> Result<Option<Slope>> {
        let Some(slopes) = self.slopes(problem, point)? else { return Ok(None) };
        let share = 1.0 / slopes.len() as f64;
        let mut mean = Slope { log_density: 0.0, gradient: vec![0.0; point.len()] };
        for Slope { log_density, gradient } in slopes {
            mean.log_density += share * log_density;
            mean.gradient.iter_mut().zip(gradient).for_each(|(mean, partial)| *mean += share * partial);
        }
        Ok(Some(mean))
    }

    fn fork(&self, problem: &Problem<'a>) -> Self {
        Runs { traced: self.traced.iter().map(|run| run.fork(problem)).collect(), ..*self }
    }
}

/// While EM makes headway, each round goes on the way that the last one went. One that turns back shows that the noise
/// of the runs now matters (Kesten 1958), and their number doubles.
pub fn climb(problem: &mut Problem, start: &[f64]) -> Result<Peak> {
    let mut peak = Peak { point: start.to_vec(), log_density: f64::NAN, iterations: 0, verdict: Verdict::Unfinished };
    match iterate(problem, &mut peak) {
        Err(fault) if fault.kind == FaultKind::Interrupted && peak.iterations > 0 => Ok(peak),
        outcome => outcome.map(|()| peak),
    }
}

/// Keeps `peak` at the last point where the filter has run.
fn iterate(problem: &mut Problem, peak: &mut Peak) -> Result<()> {
    let most_runs = problem.job.options.samples.unwrap_or(LAST_RUNS);
    let mut count = FIRST_RUNS.min(most_runs);
    let mut point = peak.point.clone();
    let mut last_step = None::<Vec<f64>>;
    let mut turns = 0;
    let mut settled: Vec<DVector<f64>> = Vec::new();
    while turns < LAST_TURNS && peak.iterations < MOST_ROUNDS {
        problem.states = problem.states.max(Some((STATES_PER_RUN * count).clamp(STATES[0], STATES[1])));
        let mut runs = Runs::draw(problem, &point, count)?;
        (peak.point, peak.log_density) = (point, runs.log_density);
        peak.iterations += 1;
        let gradient = runs.at(problem, &peak.point)?.ok_or_else(unsuited)?.gradient;
        let has_turned = last_step.is_some_and(|step| dot(&step, &gradient) < 1e-3 * LITTLE_GAIN);
        point = climb_until(problem, &mut runs, &peak.point, LITTLE_GAIN)?.point;
        last_step = Some(point.iter().zip(&peak.point).map(|(next, now)| next - now).collect());
        if count == most_runs {
            turns += usize::from(has_turned);
            settled.extend((turns > 0).then(|| DVector::from_column_slice(&point)));
        } else if has_turned {
            count = most_runs.min(2 * count);
        }
    }
    if turns == LAST_TURNS {
        let mean: Vec<f64> = (settled.iter().sum::<DVector<f64>>() / settled.len() as f64).data.into();
        peak.log_density = problem.filter(&mean, None)?.log_evidence.unwrap_or(f64::NAN);
        (peak.point, peak.verdict) = (mean, Verdict::Maximum);
    }
    Ok(())
}

/// The information of whole runs, less the variance of their gradients (Louis 1982).
pub fn information(problem: &mut Problem, point: &[f64]) -> Result<Option<Curvature>> {
    let mut runs = Runs::draw(problem, point, LAST_RUNS)?;
    let Some(Slope { gradient, .. }) = runs.at(problem, point)? else { return Ok(None) };
    let Some((complete, steps)) = differences(problem, &mut runs, point, &gradient)? else { return Ok(None) };
    drop(runs);
    let wanted = RUNS_FOR_ERRORS.max(RUNS_PER_COORDINATE * point.len()).max(problem.job.options.samples.unwrap_or(0));
    let mut gradients = Vec::new();
    for _ in 0..PASSES_FOR_ERRORS {
        let Some(slopes) = Runs::draw(problem, point, wanted.div_ceil(PASSES_FOR_ERRORS))?.slopes(problem, point)?
        else {
            return Ok(None);
        };
        gradients.extend(slopes.into_iter().map(|slope| DVector::from(slope.gradient)));
    }
    let mut gradients = DMatrix::from_columns(&gradients);
    let mean = gradients.column_mean();
    gradients.column_iter_mut().for_each(|mut gradient| gradient -= &mean);
    let missing = &gradients * gradients.transpose() / (gradients.ncols() - 1) as f64;
    Ok(Some(Curvature::of_difference(complete, &missing, steps, mean.as_slice())))
}
