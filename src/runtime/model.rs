//! A compiled query.

use std::time::Instant;

use super::second_try::TakesOnce;
use super::server::{Execution, Resources};
use super::{Controls, Identity, populations, repeats};
use crate::answer::{Answer, Checks, Draw, MadeUp, Silent, Watcher};
use crate::compile::{Observing, Recipe, World};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::{self, Driver, Job, Listed, LogDensity, Report};
use crate::library::{RunState, Stream};
use crate::options::{Backend, Options, Predictive};
use crate::random;
use crate::vm::{Executable, Outcomes};

/// The runs that a simulation tries before it gives up on a `condition`.
const SIMULATION_TRIES: usize = 100_000;

/// A query with its data, compiled and ready for any backend. It can be shared between threads.
pub struct Model {
    world: World,
    recipe: Recipe,
    code: Executable,
    state: RunState,
    pub(super) resources: Resources,
    pub(crate) identity: Identity,
    pub(crate) query: Option<Symbol>,
    pub(crate) made_up: Vec<MadeUp>,
}

impl Model {
    pub(super) fn new(world: World, recipe: Recipe, code: Executable, state: RunState, resources: Resources) -> Model {
        Model { world, recipe, code, state, resources, identity: Identity::default(), query: None, made_up: Vec::new() }
    }

    /// The made-up data that it rests on, which was drawn as it was compiled.
    pub fn made_up(&self) -> &[MadeUp] {
        &self.made_up
    }

    /// Runs the backend that `options` names.
    pub fn infer(&self, options: &Options, watcher: &dyn Watcher) -> Result<Answer> {
        self.infer_given(&options.fixed, options, watcher)
    }

    /// The same, with these `values` for the first continuous draws.
    fn infer_given(&self, values: &[Datum], options: &Options, watcher: &dyn Watcher) -> Result<Answer> {
        if options.predictive.is_some() || options.loo {
            return self.infer_and_check(values, options, watcher);
        }
        self.infer_by(self.recipe(options), values, options, watcher)
    }

    /// Finds the mode of the posterior over the continuous parameters, with no Jacobian, as the best of so many searches.
    /// Discrete draws and the states of a series are summed out. The answer is the inference given that mode, with its
    /// [`Answer::estimate`] and the standard errors of its predictions.
    pub fn fit(&self, options: &Options, restarts: usize, watcher: &dyn Watcher) -> Result<Answer> {
        let started = Instant::now();
        let fitting = Options { predictive: None, loo: false, ..options.clone() };
        let quiet = Options { only: vec![infer::recorded_label()], ..fitting.clone() };
        let attempt = |keeps_order| {
            let recipe = Recipe { keeps_order, ..self.recipe(options) };
            let recording = Recipe { keeps_order, records_draws: true, ..self.recipe(&quiet) };
            self.with_job(recipe, &fitting, watcher, |job, _| {
                self.with_job(recording, &quiet, watcher, |recording, _| infer::fit(job, recording, restarts))
            })
        };
        let fitted = match attempt(self.recipe.keeps_order) {
            Err(fault) if fault.kind == FaultKind::Unordered => attempt(true),
            outcome => outcome,
        }?;
        let backend = if options.backend == Backend::Auto { Backend::Marginal } else { options.backend };
        let particles = options.particles.or(fitted.states.filter(|_| backend == Backend::Marginal));
        let given = Options { backend, particles, init: None, ..options.clone() };
        // The estimate so far is worth having even if there is no time for its predictions.
        let mut answer = match self.infer_given(&fitted.estimate.parameters, &given, watcher) {
            Err(fault) if fault.kind == FaultKind::Interrupted => {
                Answer { backend, interrupted: true, seed: options.seed, ..Answer::default() }
            }
            answer => answer?,
        };
        fitted.complete(options, &mut answer);
        answer.seconds = started.elapsed().as_secs_f64();
        Ok(answer)
    }

    fn infer_and_check(&self, values: &[Datum], options: &Options, watcher: &dyn Watcher) -> Result<Answer> {
        let started = Instant::now();
        let is_prior = options.predictive == Some(Predictive::Prior);
        if options.filtering || options.best || self.resources.stream.is_some() {
            let fault = Fault::new("--predictive and --loo need whole runs from the posterior, and make each again");
            return Err(fault.help("leave out --filtering and --best, and read the data from a file"));
        }
        if is_prior && options.loo {
            return Err(Fault::new("--loo needs the posterior, so it cannot go with --predictive prior"));
        }
        let backend = if is_prior && options.backend == Backend::Auto { Backend::Importance } else { options.backend };
        let observing = if is_prior { Observing::Nothing } else { Observing::Weighs };
        let recipe = Recipe { observing, records_draws: true, ..self.recipe(options) };
        let mut answer = self.infer_by(recipe.clone(), values, &Options { backend, ..recording(options) }, watcher)?;
        let choices = infer::take_choices(answer.draws.as_deref_mut().unwrap_or_default(), infer::most_draws(options));
        let is_kept = options.draws || options.keeps_chains && answer.backend.is_chain();
        answer.draws.take_if(|_| !is_kept);
        if watcher.cluster().is_some() && !choices.iter().flatten().all(Datum::is_portable) {
            let fault = Fault::new("a draw is a function or a distribution, so its run cannot be made again elsewhere");
            return Err(fault.help("draw a keyword that stands for it, or check the model in one process"));
        }
        let replaying = Recipe { observing: Observing::Reports, ..recipe };
        let check = |job: &Job, _: &Execution| infer::check(&job.given(values), &choices, Listed::Recorded);
        match self.with_job(replaying, options, watcher, check) {
            Err(fault) if fault.kind == FaultKind::Interrupted && !is_prior => answer.interrupted = true,
            checks => answer.checks = Some(checks?),
        }
        answer.warnings.extend(answer.checks.iter().flat_map(Checks::warnings));
        answer.seconds = started.elapsed().as_secs_f64();
        Ok(answer)
    }

    /// The checks that `options` ask for, on every draw of an `answer` that this model has given under
    /// [`Options::keeps_chains`]. There are none if its chains could not keep their runs.
    pub fn check(&self, answer: &Answer, options: &Options, watcher: &dyn Watcher) -> Result<Option<Checks>> {
        let choices = |draws: &[Draw]| draws.iter().map(|draw| draw.state.as_ref()?.choices.clone()).collect();
        let Some::<Vec<_>>(choices) = answer.draws.as_deref().and_then(choices) else { return Ok(None) };
        let values = answer.estimate.as_ref().map_or(&options.fixed, |estimate| &estimate.parameters);
        let recipe = Recipe { observing: Observing::Reports, ..self.recipe(options) };
        let check = |job: &Job, _: &Execution| infer::check(&job.given(values), &choices, Listed::Paused);
        self.with_job(recipe, options, watcher, check).map(Some)
    }

    fn infer_by(&self, recipe: Recipe, values: &[Datum], options: &Options, watcher: &dyn Watcher) -> Result<Answer> {
        if populations::are_wanted(options) && self.resources.stream.is_none() {
            let one = |options: &Options| self.infer_by(recipe.clone(), values, options, &Silent(watcher));
            return populations::infer(options, watcher, one);
        }
        let (started, watcher) = (Instant::now(), &TakesOnce::new(watcher, !self.recipe.keeps_order));
        let inner_scale = repeats::inner_scale(options);
        let attempt = |keeps_order, passes_over_beliefs| {
            let recompiled = self.recompiled(&Recipe { keeps_order, ..recipe.clone() })?;
            let run = |options: &Options, watcher: &dyn Watcher, shrink: usize, memos: &[Outcomes]| {
                let (mut execution, mut report) =
                    (self.execution(&recompiled, Controls { options, watcher }), Report::default());
                report.passes_over_beliefs = passes_over_beliefs;
                execution.inner_scale = inner_scale / shrink as f64;
                let outcome = execution.with_job(|job| infer::run(&Job { memos, ..job.given(values) }, &mut report));
                execution.exchange_notes().and(outcome)?;
                execution.complete(&mut report.answer);
                Ok::<_, Fault>((report, execution.has_sampled_inner.into_inner()))
            };
            let stream = self.resources.stream.as_deref();
            let first_row = stream.map_or(0, Stream::shown);
            let (mut report, has_sampled_inner) = run(options, watcher, 1, &[])?;
            let memos = std::mem::take(&mut report.memos);
            // A filter lets its rows go, and has replicates beside it instead.
            if stream.is_none_or(|stream| !options.filtering && options.lag.is_none() && stream.length().is_some()) {
                let repeat = |options: &Options, shrink| {
                    stream.inspect(|stream| stream.rewind(first_row));
                    Ok(run(options, &Silent(watcher), shrink, &memos)?.0.answer)
                };
                repeats::widen(&mut report.answer, options, report.doubt, has_sampled_inner, repeat);
            }
            Ok::<_, Fault>(report)
        };
        let in_any_order = |passes_over_beliefs| match attempt(self.recipe.keeps_order, passes_over_beliefs) {
            Err(fault) if fault.kind == FaultKind::Unordered => {
                watcher.start_again();
                attempt(true, passes_over_beliefs)
            }
            outcome => outcome,
        };
        let mut report = in_any_order(false)?;
        // `auto` has not seen this check, which comes after it has chosen.
        if report.has_other_samplers && repeats::have_failed_beliefs(&report.answer) {
            let is_better = |other: &Answer| other.warnings.is_empty() || other.merit() > report.answer.merit();
            match in_any_order(true) {
                Ok(other) if is_better(&other.answer) && !other.answer.interrupted => report = other,
                _ => report.answer.interrupted = watcher.should_stop(),
            }
        }
        Ok(self.answer(report, options, watcher, started))
    }

    /// Fails if some runs meet a fault, or if none is found that satisfies the evidence. Its work is bounded as `auto`'s is.
    pub(crate) fn try_out(&self, options: &Options, watcher: &dyn Watcher) -> Result<()> {
        let attempt = |keeps_order| {
            self.with_job(Recipe { keeps_order, ..self.recipe(options) }, options, watcher, |job, _| {
                infer::try_out(job)
            })
        };
        match attempt(self.recipe.keeps_order) {
            Err(fault) if fault.kind == FaultKind::Unordered => attempt(true),
            outcome => outcome,
        }
    }

    /// The answer of an inference that `started` then.
    pub(super) fn answer(
        &self,
        mut report: Report,
        options: &Options,
        watcher: &dyn Watcher,
        started: Instant,
    ) -> Answer {
        report.finish(options, watcher);
        let mut answer = report.answer;
        answer.warnings.extend(crate::answer::nan_warning(&answer.predictions));
        answer.repeat_draws_of_merged_runs();
        answer.seed = options.seed;
        answer.query = self.query;
        answer.made_up = self.made_up.clone();
        (answer.filtering, answer.best) = ((options.filtering || options.lag.is_some()) && !options.best, options.best);
        answer.lag = options.lag;
        answer.seconds = started.elapsed().as_secs_f64();
        answer
    }

    /// What a checkpoint knows it by.
    pub(super) fn digest(&self, options: &Options) -> String {
        self.identity.digest(&self.world.heap(), &self.made_up, &options.only)
    }

    /// One run from the prior, in which each `observe` draws its value. It gives each prediction's label or `observe`'s
    /// address with the value, in the order of the run.
    pub fn simulate(&self, options: &Options, watcher: &dyn Watcher) -> Result<Vec<(Datum, Datum)>> {
        let simulate = |job: &Job, execution: &Execution| {
            let (mut machine, mut rng) = (job.lone_machine(), random::stream(options.seed, &[]));
            let (mut reported, mut latest_death) = (Vec::new(), infer::LatestDeath::default());
            for _ in 0..SIMULATION_TRIES {
                machine.clear_region();
                job.start(&mut machine)?;
                match infer::finish_from_prior(&mut machine, &mut rng)? {
                    Ok(_) => {
                        execution.print_warnings();
                        return infer::export(&mut machine, None, &mut reported)
                            .map(|()| infer::as_draw(&reported, 0.0));
                    }
                    Err(_) if watcher.should_stop() => return Err(Fault::interrupted()),
                    Err(death) => latest_death.note(&machine, death),
                }
            }
            let verdict = format!("none of {SIMULATION_TRIES} runs satisfied the conditions");
            Err(latest_death.fault(&verdict, "only `observe` draws its value in a simulation"))
        };
        let recipe = Recipe { observing: Observing::Simulates, ..self.recipe(options) };
        Ok(self.with_job(recipe, options, watcher, simulate)?.predictions)
    }

    /// Lends `backend` a [`Driver`], through which it starts and resumes runs.
    pub fn drive<T>(&self, options: &Options, backend: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
        self.with_job(self.recipe(options), options, &(), |job, _| backend(&mut Driver::new(job)))
    }

    /// The log of the joint density of the run that makes `draws`, which are in its order, with the gradient there.
    pub fn log_density(&self, options: &Options, draws: &[Datum]) -> Result<LogDensity> {
        self.with_job(self.recipe(options), options, &(), |job, _| infer::log_density(job, draws))
    }

    pub(super) fn recipe(&self, options: &Options) -> Recipe {
        let recipe = super::recipe(self.recipe.function, &self.recipe.arguments, options);
        Recipe { names_variables: self.recipe.names_variables, ..recipe }
    }

    fn with_job<T>(
        &self,
        recipe: Recipe,
        options: &Options,
        watcher: &dyn Watcher,
        work: impl FnOnce(&Job, &Execution) -> Result<T>,
    ) -> Result<T> {
        let recompiled = self.recompiled(&recipe)?;
        let execution = self.execution(&recompiled, Controls { options, watcher });
        execution.with_job(|job| work(job, &execution))
    }

    /// The code of `recipe`, unless that is the model's own.
    pub(super) fn recompiled(&self, recipe: &Recipe) -> Result<Option<(World, Executable)>> {
        if recipe.compiles_as(&self.recipe) {
            return Ok(None);
        }
        let mut world = self.world.clone();
        let code = Executable::compile(&mut world, recipe)?;
        Ok(Some((world, code)))
    }

    pub(super) fn execution<'a>(
        &'a self,
        recompiled: &'a Option<(World, Executable)>,
        controls: Controls<'a>,
    ) -> Execution<'a> {
        let (world, code) = recompiled.as_ref().map_or((&self.world, &self.code), |(world, code)| (world, code));
        let mut execution = Execution::new(code, &world.constants, self.state, &self.resources, controls);
        execution.is_model = true;
        execution
    }
}

/// `options`, for an inference whose joint draws must hold what their runs have recorded.
fn recording(options: &Options) -> Options {
    let mut options = Options { draws: true, ..options.clone() };
    if !options.only.is_empty() {
        options.only.push(infer::recorded_label());
    }
    options
}
