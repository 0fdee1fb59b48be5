//! What one search knows of its model: the parameters, their coordinates, and how to run the filter at a point.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rand::RngExt;

use super::roles::{Roles, Site};
use super::with_fixed;
use crate::answer::{Answer, Silent, Warning};
use crate::datum::Datum;
use crate::dist;
use crate::fault::{Fault, Result};
use crate::infer::forward::{self, unrepeatable};
use crate::infer::job::{Job, Report};
use crate::infer::mcmc::trace_by_entries;
use crate::infer::posterior::Chart;
use crate::infer::{self, out_of_memory, start};
use crate::options::{Backend, Options};
use crate::random::Rng;
use crate::value::Value;
use crate::vm::{Machine, Pause};

/// A parameter that changes by more than this in one step is on its way to infinity, and not to a bound.
const FAR: f64 = 1e-3;

pub struct Problem<'a> {
    pub job: &'a Job<'a>,
    /// The same job, on code that records its draws.
    pub recording: &'a Job<'a>,
    pub roles: Roles,
    pub chart: Chart,
    /// All the draws of the run that the search starts from.
    pub first_draws: Vec<Datum>,
    /// The filter's budget, unless the caller has set one.
    pub states: Option<usize>,
    evaluations: &'a AtomicUsize,
    rng: Rng,
}

/// How many runs the filter is to draw, and under what seed.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub runs: usize,
    seed: u64,
}

impl<'a> Problem<'a> {
    pub fn new(
        job: &'a Job<'a>,
        recording: &'a Job<'a>,
        evaluations: &'a AtomicUsize,
        mut rng: Rng,
    ) -> Result<Problem<'a>> {
        let mut machine = job.lone_machine();
        let draws = machine.cx.heap.unpack(&start::first_run(job, &mut rng)?);
        let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
        machine.pin();
        let sites = sites(job, &mut machine, &draws)?;
        let run = trace_by_entries(job, &mut machine, &mut |_, number, _| draws.get(number).copied(), &[])?;
        let run = run.ok_or_else(|| out_of_memory("the fit needs", "try less data, or"))?;
        let roles = Roles::of(&run.graph, &sites);
        if roles.parameters.is_empty() {
            let fault = Fault::new("there is nothing to fit: the evidence depends on no continuous parameter");
            return Err(fault.help("draw each unknown from a prior, such as (flat); for discrete draws, use --best"));
        }
        let chart = Chart::of(job, &mut machine.cx, run, &roles.parameters).ok_or_else(|| {
            Fault::new("the range of a parameter depends on the others in a way that a fit cannot follow")
        })?;
        let first_draws = draws.iter().map(|&draw| machine.cx.heap.export(draw)).collect::<Result<_>>()?;
        Ok(Problem { job, recording, roles, chart, first_draws, states: None, evaluations, rng })
    }

    /// Counts a pass over the data, unless the work is to stop.
    pub fn count_pass(&self) -> Result<()> {
        self.evaluations.fetch_add(1, Relaxed);
        self.job.watcher.advance(1, None, "evaluations");
        if self.job.watcher.should_stop() { Err(Fault::interrupted()) } else { Ok(()) }
    }

    /// The value of each parameter.
    pub fn parameters_at(&self, point: &[f64]) -> Result<Vec<Datum>> {
        Ok(self.chart.reader(self.job).read(point)?.0)
    }

    /// A value for each continuous draw up to the last parameter, or nil if it is none.
    pub fn values_at(&self, point: &[f64]) -> Result<Vec<Datum>> {
        let mut values = Vec::new();
        for (&place, value) in self.roles.places.iter().zip(self.parameters_at(point)?) {
            values.resize(place, Datum::Nil);
            values.push(value);
        }
        Ok(values)
    }

    /// Whether `step` takes some parameter much further.
    pub fn moves_far(&self, point: &[f64], step: &[f64]) -> Result<bool> {
        fn are_far(a: &Datum, b: &Datum) -> bool {
            match (a.as_slice(), b.as_slice()) {
                (Some(a), Some(b)) => a.iter().zip(b).any(|(a, b)| are_far(a, b)),
                _ => a.as_f64().zip(b.as_f64()).is_none_or(|(a, b)| (a - b).abs() > FAR),
            }
        }
        let moved: Vec<f64> = point.iter().zip(step).map(|(x, step)| x + step).collect();
        Ok(are_far(&Datum::vector(self.parameters_at(point)?), &Datum::vector(self.parameters_at(&moved)?)))
    }

    pub fn sampling(&mut self, runs: usize) -> Sampling {
        Sampling { runs, seed: self.rng.random() }
    }

    /// The marginal filter's answer given the parameters at `point`, whose priors count in its evidence.
    pub fn filter(&self, point: &[f64], sampling: Option<Sampling>) -> Result<Answer> {
        self.pass(point, sampling, self.states, infer::run)
    }

    /// Its log evidence, if that is exact within a budget of `states`, but for the negligible tail of an infinite support.
    pub fn exact_log_evidence(&self, point: &[f64], states: Option<usize>) -> Result<Option<f64>> {
        let attempt = |job: &Job, report: &mut Report| {
            let excess = infer::run_unless_sampled(job, report)?;
            report.answer.log_evidence.take_if(|_| excess.is_some());
            Ok(())
        };
        let answer = self.pass(point, None, states, attempt)?;
        Ok(answer.log_evidence.filter(|_| !answer.warnings.contains(&Warning::Truncated)))
    }

    fn pass(
        &self,
        point: &[f64],
        sampling: Option<Sampling>,
        states: Option<usize>,
        run: impl FnOnce(&Job, &mut Report) -> Result<()>,
    ) -> Result<Answer> {
        self.count_pass()?;
        let values = &with_fixed(self.job.fixed.values, self.values_at(point)?);
        let job = if sampling.is_some() { self.recording } else { self.job };
        let options = &Options {
            backend: Backend::Marginal,
            draws: sampling.is_some(),
            samples: sampling.map(|sampling| sampling.runs),
            seed: sampling.map_or(job.options.seed, |sampling| sampling.seed),
            particles: job.options.particles.or(states),
            filtering: false,
            best: false,
            init: None,
            ..job.options.clone()
        };
        let watcher = &Silent(job.watcher);
        let mut report = Report::default();
        report.is_one_of_many = true;
        run(&Job { options, watcher, predicts: sampling.is_some(), ..job.given(values) }, &mut report)?;
        if report.answer.interrupted { Err(Fault::interrupted()) } else { Ok(report.answer) }
    }
}

/// Runs the program on `draws`, and says where each is made.
fn sites(job: &Job, machine: &mut Machine, draws: &[Value]) -> Result<Vec<Site>> {
    let mut sites = Vec::with_capacity(draws.len());
    job.start(machine)?;
    for &value in draws {
        let Pause::Draw(dist) = forward::advance(machine)? else { return Err(unrepeatable()) };
        let place = [machine.pc(), machine.callers().nth(1).unwrap_or(0)];
        sites.push(Site { place, support: dist::family_of(dist).support(&machine.cx.heap, dist) });
        machine.give(value);
    }
    Ok(sites)
}
