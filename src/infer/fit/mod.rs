//! The mode of the posterior over a model's parameters, with all else summed out, and its standard errors.
//!
//! There are three ways to the density. Where elimination and a Kalman filter sum out every other draw, the tape gives its
//! gradient. Where the marginal filter does so exactly and the parameters are few, differences of its evidence do. Otherwise the filter
//! draws whole runs, for Monte Carlo EM.

mod ascent;
mod curvature;
mod em;
mod errors;
mod objectives;
mod problem;
mod roles;
mod scan;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexSet;

use self::ascent::{Peak, Verdict, climb, polish};
use self::errors::Errors;
use self::objectives::{Differences, Traced};
use self::problem::Problem;
use self::scan::climb_over_steps;
use super::forward::Reported;
use super::job::Job;
use super::posterior::Purpose;
use crate::answer::{Answer, Estimate, Method, Prediction, Tally, Values, Warning, free_cluster};
use crate::cluster::Cluster;
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::options::Options;
use crate::random;

/// With more parameters than this, their differences cost more passes of the filter than EM does.
const MOST_DIFFERENCED: usize = 12;
/// So do they with more states than this, which EM can prune.
const MOST_DIFFERENCED_STATES: usize = 10_000;
/// Standard errors take a pass for each parameter, and the square of their number in memory.
const MOST_PARAMETERS: usize = 3000;

/// The best parameters, before the inference that takes them as given.
pub struct Fitted {
    pub estimate: Estimate,
    pub interrupted: bool,
    /// The filter's budget, if the search has chosen one.
    pub states: Option<usize>,
    warning: Option<Warning>,
    errors: Errors,
    /// The predictions that follow from the parameters alone.
    reported: Vec<Reported>,
}

/// One search from one start.
struct Search<'a> {
    problem: Problem<'a>,
    /// The density, if it has been traced whole.
    traced: Option<Traced<'a>>,
    method: Method,
    peak: Peak,
}

/// The best of so many searches. `recording` is the same job on code that records its draws, and predicts nothing else.
pub fn fit(job: &Job, recording: &Job, restarts: usize) -> Result<Fitted> {
    if job.server.stream().is_some() {
        return Err(Fault::new("a fit reads its data many times, so they cannot be a stream").help("give it a file"));
    }
    let at_random = Options { init: None, ..job.options.clone() };
    let at_random = &Job { options: &at_random, ..*job };
    let job_of = |number: usize| if number == 0 { job } else { at_random };
    if let Some(cluster) = free_cluster(job.watcher).filter(|_| restarts > 1) {
        return fit_on(cluster, job_of, recording, restarts);
    }
    let evaluations = &AtomicUsize::new(0);
    let search = |number: usize| Search::numbered(number, job_of(number), recording, evaluations);
    let (mut best, mut heights) = (None::<Search>, Vec::new());
    let threads = job.workers.threads();
    for first in (0..restarts.max(1)).step_by(threads) {
        for found in job.workers.map((first..restarts.max(1).min(first + threads)).collect(), search) {
            let found = match found {
                Err(fault) if fault.kind == FaultKind::Interrupted && best.is_some() => continue,
                found => found?,
            };
            heights.push(found.peak.log_density);
            if best.as_ref().is_none_or(|best| found.peak.log_density > best.peak.log_density) {
                best = Some(found);
            }
        }
        if job.watcher.should_stop() {
            break;
        }
    }
    let mut fitted = best.ok_or_else(Fault::interrupted)?.conclude()?;
    fitted.estimate.restarts = heights;
    fitted.estimate.evaluations = evaluations.load(Relaxed);
    Ok(fitted)
}

/// As [`fit`], with each search on a worker. A search cannot leave its process, so the best is then made again here.
fn fit_on<'a>(
    cluster: &Cluster,
    job_of: impl Fn(usize) -> &'a Job<'a>,
    recording: &Job,
    restarts: usize,
) -> Result<Fitted> {
    let ends = cluster.map(restarts, |number| {
        let evaluations = AtomicUsize::new(0);
        let height = Search::numbered(number, job_of(number), recording, &evaluations)?.peak.log_density;
        Ok((number, height, evaluations.into_inner()))
    })?;
    let ends = Vec::from_iter(ends.into_iter().flatten());
    let best = ends.iter().reduce(|best, end| if end.1 > best.1 { end } else { best });
    let &(best, ..) = best.ok_or_else(Fault::interrupted)?;
    let evaluations = AtomicUsize::new(ends.iter().filter(|end| end.0 != best).map(|end| end.2).sum());
    let mut fitted = Search::numbered(best, job_of(best), recording, &evaluations)?.conclude()?;
    fitted.estimate.restarts = ends.iter().map(|end| end.1).collect();
    fitted.estimate.evaluations = evaluations.into_inner();
    Ok(fitted)
}

impl<'a> Search<'a> {
    fn numbered(number: usize, job: &'a Job, recording: &'a Job, evaluations: &'a AtomicUsize) -> Result<Search<'a>> {
        let rng = random::stream(job.options.seed, &[number as u64]);
        Search::run(Problem::new(job, recording, evaluations, rng)?)
    }

    fn run(mut problem: Problem<'a>) -> Result<Search<'a>> {
        let start = problem.chart.start.clone();
        let draws = problem.first_draws.clone();
        if let Some(mut traced) = Traced::new(&problem, draws.clone(), Purpose::Mode)? {
            let mut peak = climb(&problem, &mut traced, &start)?;
            if traced.may_jump() {
                peak = climb_over_steps(&problem, &mut traced, peak)?;
            }
            return Ok(Search { problem, traced: Some(traced), method: Method::Gradient, peak });
        }
        let is_few = start.len() <= MOST_DIFFERENCED;
        let is_exact = |states| problem.exact_log_evidence(&start, states).map(|found| found.is_some());
        if is_few && is_exact(Some(MOST_DIFFERENCED_STATES))?
            || Traced::new(&problem, draws, Purpose::Joint)?.is_none() && is_exact(None)?
        {
            let peak = climb(&problem, &mut Differences, &start)?;
            return Ok(Search { problem, traced: None, method: Method::Differences, peak });
        }
        let peak = em::climb(&mut problem, &start)?;
        Ok(Search { problem, traced: None, method: Method::MonteCarloEm, peak })
    }

    fn conclude(self) -> Result<Fitted> {
        let Search { mut problem, traced, method, mut peak } = self;
        let count = peak.point.len();
        let mut warning = None;
        let polished = match (traced, method) {
            _ if count > MOST_PARAMETERS => {
                warning = Some(Warning::TooManyParameters { count, most: MOST_PARAMETERS });
                Ok(None)
            }
            _ if problem.job.watcher.should_stop() => Err(Fault::interrupted()),
            (Some(mut traced), _) => polish(&problem, &mut traced, &mut peak),
            (None, Method::Differences) => polish(&problem, &mut Differences, &mut peak),
            (None, _) => em::information(&mut problem, &peak.point),
        };
        let interrupted = polished.as_ref().is_err_and(|fault| fault.kind == FaultKind::Interrupted);
        let curvature = if interrupted { None } else { polished? };
        let edge = if let Verdict::AtEdge(step) = &peak.verdict { Some(&step[..]) } else { None };
        let curvature = curvature.filter(|_| peak.verdict != Verdict::Unfinished);
        let errors = curvature.map(|curvature| Errors::of(&problem, &peak.point, &curvature, edge)).unwrap_or_default();
        let converged = match edge {
            Some(step) => !problem.moves_far(&peak.point, step)?,
            None => peak.verdict == Verdict::Maximum,
        };
        if peak.verdict == Verdict::Unfinished && !interrupted {
            warning = Some(Warning::ModeNotFound { iterations: peak.iterations });
        }
        let estimate = Estimate {
            parameters: with_fixed(problem.job.fixed.values, problem.values_at(&peak.point)?),
            converged: converged && !interrupted,
            log_likelihood: peak.log_density - problem.chart.log_prior(problem.job, &peak.point),
            log_posterior: peak.log_density,
            method,
            iterations: peak.iterations,
            evaluations: 0,
            restarts: Vec::new(),
        };
        let reported = problem.chart.reader(problem.job).read(&peak.point)?.1;
        Ok(Fitted { estimate, interrupted, states: problem.states, warning, errors, reported })
    }
}

/// The values that the caller has `fixed`, with `found` in their gaps and after them.
fn with_fixed(fixed: &[Datum], found: Vec<Datum>) -> Vec<Datum> {
    let mut found = found.into_iter();
    let filled = |value: &Datum| if *value == Datum::Nil { found.next().unwrap_or(Datum::Nil) } else { value.clone() };
    let mut values: Vec<Datum> = fixed.iter().map(filled).collect();
    values.extend(found);
    values
}

impl Fitted {
    /// Makes `answer`, which takes these parameters as given, that of the fit.
    pub fn complete(self, options: &Options, answer: &mut Answer) {
        if answer.interrupted && answer.predictions.is_empty() {
            let certain = |Reported { label, index, value, .. }| {
                let values = Values::Weighted { values: vec![(value, 1.0)], ess: None };
                Prediction::summarise(Tally { label, index, mass: Some(1.0), values }, true)
            };
            let wanted = self.reported.into_iter().filter(|one| one.value != Datum::Nil && options.reports(&one.label));
            let mut labels = IndexSet::new();
            answer.predictions = wanted.map(certain).collect();
            answer.predictions.sort_by_cached_key(|one| labels.insert_full(one.label.clone()).0);
        }
        let of_errors = self.errors.attach(&mut answer.predictions);
        answer.warnings.splice(0..0, self.warning.into_iter().chain(of_errors));
        answer.interrupted |= self.interrupted;
        (answer.log_evidence, answer.log_evidence_mcse) = (None, None);
        answer.estimate = Some(self.estimate);
    }
}
