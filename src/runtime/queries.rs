//! Inference from inside the language: `infer`, `conditional` and `doquery`.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::evidence::Taped;
use super::lineage::{Lineage, told_apart};
use super::requested::Requested;
use super::server::RequestServer;
use crate::answer::{Draw, InnerQuery, Values};
use crate::datum::{Datum, symbol};
use crate::dist::{self, Outcome};
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::{self, DEFAULT_SAMPLES, Job, Report, result_label};
use crate::library::{self, Context, Server};
use crate::options::{Backend, Options};
use crate::random;
use crate::shortcut::Shortcut;
use crate::value::{Heap, Items, PackedValue, Value};

/// The most cells of calls and answers that are remembered.
const REMEMBERED_CELLS: usize = 1 << 23;
/// The draws in the first batch of `doquery`, and the most in any. Each batch is twice the last.
const BATCH_SIZES: (usize, usize) = (32, 1 << 15);
/// The most draws that `doquery` tries in a row without one that satisfies the evidence.
const MOST_DEAD_DRAWS: usize = 1 << 20;
/// A smaller batch is too short to judge.
const LEAST_JUDGED_BATCH: usize = 1 << 10;

/// The answers to requests that need no seed from the run. They depend on the request alone, so forgetting is safe.
#[derive(Default)]
pub struct Remembered(Mutex<Answers>);

#[derive(Default)]
struct Answers {
    /// By the call and the options.
    by_request: FxHashMap<(PackedValue, Datum), Known>,
    cells: usize,
}

enum Known {
    Everywhere(Arc<PackedValue>),
    /// The query calls `gensym`, so it has an answer for each suffix of its symbols.
    BySuffix(FxHashMap<String, Arc<PackedValue>>),
}

impl Remembered {
    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_or(
        &self,
        cx: &mut Context,
        request: (PackedValue, Datum),
        lineage: &Lineage,
        answer: impl FnOnce(&mut Context, &PackedValue) -> Result<Value>,
    ) -> Result<Value> {
        let known = self.answers().by_request.get(&request).and_then(|known| match known {
            Known::Everywhere(packed) => Some(packed.clone()),
            Known::BySuffix(answers) => {
                lineage.note_use();
                answers.get(&lineage.suffix()).cloned()
            }
        });
        // An answer is unpacked even when it is new, so that what a run allocates does not depend on other runs.
        let packed = match known {
            Some(packed) => packed,
            None => {
                let packed = cx.region(|cx| answer(cx, &request.0).map(|value| Arc::new(cx.heap.pack(value))))?;
                let mut answers = self.answers();
                if answers.cells > REMEMBERED_CELLS {
                    *answers = Default::default();
                }
                answers.cells += request.0.size() + packed.size();
                let known = answers.by_request.entry(request).or_insert_with(|| match lineage.is_used() {
                    true => Known::BySuffix(FxHashMap::default()),
                    false => Known::Everywhere(packed.clone()),
                });
                if let Known::BySuffix(answers) = known {
                    answers.insert(lineage.suffix(), packed.clone());
                }
                packed
            }
        };
        Ok(cx.heap.unpack(&packed))
    }
}

impl RequestServer<'_> {
    /// Does an inner query's `work`. If that makes any symbol, it counts as a `gensym` of the run that asked.
    pub fn as_child(
        &self,
        context: &mut Context,
        work: impl FnOnce(&mut Context, &Lineage) -> Result<Value>,
    ) -> Result<Value> {
        let lineage = self.lineage.child(library::next_gensym(context));
        let answer = work(context, &lineage)?;
        if lineage.is_used() {
            self.lineage.note_use();
            library::count_gensym(context);
        }
        Ok(answer)
    }

    pub fn infer(
        &self,
        context: &mut Context,
        lineage: &Lineage,
        [query, argument, options, seed]: [Value; 4],
        predicts: bool,
    ) -> Result<Value> {
        let may_tape = !predicts && self.is_in_query() && infer::ask_for_exact_evidence(&context.heap, options);
        let (call, asked) =
            (self.pack_call(&mut context.heap, context.state.cells, query, &[argument]), context.heap.export(options)?);
        let Requested { mut options, seed: fixed, .. } =
            Requested::read(&asked, self.execution.inner_options(), false)?;
        if seed.is_nil() && !matches!(options.backend, Backend::Auto | Backend::Marginal) && !options.best {
            return Ok(Value::NIL);
        }
        let mut report = Report::of_tallies();
        if !seed.is_nil() || options.best {
            options.seed = fixed.unwrap_or(seed.bits());
            report.is_one_of_many = self.is_in_query();
            self.with_inner_job(&call, lineage, &options, |job| {
                self.or_no_evidence(infer::run(&Job { predicts, ..*job }, &mut report), &mut report)
            })?;
            if !self.is_in_query() {
                self.execution.warnings.note(InnerQuery::Infer, &report.answer.warnings);
            } else if report.has_values() {
                // Evidence alone is unbiased, however noisy, and the outer backend's own checks see that noise.
                self.execution.warnings.note_drawn(&report.answer.warnings);
            }
            return as_map(&mut context.heap, report, &options);
        }
        let request = (call, Datum::vector([asked, predicts.into()]));
        self.execution.remembered.get_or(context, request, lineage, |cx, call| {
            let may_tape = may_tape && options.allows(Shortcut::Tape);
            let taped = if may_tape { self.taped(cx, call, lineage, &options)? } else { Taped::Nothing };
            if let Taped::Evidence(log_evidence) = taped {
                (report.answer.exact, report.answer.log_evidence) = (true, Some(log_evidence));
                return as_map(&mut cx.heap, report, &options);
            }
            let sampled = self.with_inner_job(call, lineage, &options, |job| {
                self.or_no_evidence(infer::run_unless_sampled(&Job { predicts, ..*job }, &mut report), &mut report)
            })?;
            if let Taped::Untraced(shape) = taped
                && report.answer.log_evidence != Some(f64::NEG_INFINITY)
            {
                self.give_up_tape(shape, &options);
            }
            if sampled.is_none() && !report.answer.exact {
                self.execution.note_approximation();
            }
            if sampled.is_some() { Ok(Value::NIL) } else { as_map(&mut cx.heap, report, &options) }
        })
    }

    fn is_in_query(&self) -> bool {
        self.execution.is_model || self.depth > 0
    }

    /// Inside a query, an inner one that loses every run has an evidence of zero, which the outer run may weigh.
    fn or_no_evidence<T: Default>(&self, outcome: Result<T>, report: &mut Report) -> Result<T> {
        match outcome {
            Err(fault) if fault.kind == FaultKind::Impossible && self.is_in_query() => {
                (report.tallies, report.answer.log_evidence) = (None, Some(f64::NEG_INFINITY));
                Ok(T::default())
            }
            outcome => outcome,
        }
    }

    pub fn conditional(
        &self,
        context: &mut Context,
        lineage: &Lineage,
        query: Value,
        argument: Value,
        options: Value,
    ) -> Result<Value> {
        let (call, asked) =
            (self.pack_call(&mut context.heap, context.state.cells, query, &[argument]), context.heap.export(options)?);
        self.execution.remembered.get_or(context, (call, asked.clone()), lineage, |cx, call| {
            let heap = &mut cx.heap;
            let (mut report, exact) = (Report::of_tallies(), self.execution.inner_options());
            let mut options = Requested::read(&asked, exact.clone(), true)?.options;
            if self.with_inner_job(call, lineage, &exact, |job| infer::run_unless_sampled(job, &mut report))?.is_some()
            {
                report = Report::of_tallies();
                options.seed =
                    random::derive(self.execution.seed(), &[FxBuildHasher.hash_one(heap.describe(argument))]);
                self.scale_to_outer(&mut options);
                self.with_inner_job(call, lineage, &options, |job| infer::run(job, &mut report))?;
                self.execution.has_sampled_inner.fetch_or(!report.answer.exact, Ordering::Relaxed);
            }
            if !report.answer.exact {
                self.execution.note_approximation();
            }
            self.execution.warnings.note(InnerQuery::Conditional, &report.answer.warnings);
            let result = report.tallies.into_iter().flatten().find(|tally| tally.label == result_label());
            as_distribution(heap, result.ok_or_else(Fault::interrupted)?.values)
        })
    }

    fn scale_to_outer(&self, inner: &mut Options) {
        let factor = self.execution.inner_scale;
        if factor == 1.0 {
            return;
        }
        let scaled = |size: Option<usize>, usual| Some((size.unwrap_or(usual) as f64 * factor).ceil() as usize);
        inner.samples = scaled(inner.samples, DEFAULT_SAMPLES);
        match inner.backend {
            Backend::Marginal => inner.particles = scaled(inner.particles, infer::DEFAULT_BUDGET),
            Backend::Smc | Backend::Auto => inner.particles = scaled(inner.particles, DEFAULT_SAMPLES),
            _ => {}
        }
    }

    /// Each batch of a chain is a chain of its own, warmed up, so that a batch depends on its seed and number alone.
    pub fn draws(
        &self,
        context: &mut Context,
        lineage: &Lineage,
        query: Value,
        argument: Value,
        options: Value,
        [seed, number]: [u64; 2],
    ) -> Result<Value> {
        let (call, asked) =
            (self.pack_call(&mut context.heap, context.state.cells, query, &[argument]), context.heap.export(options)?);
        let Requested { options, seed: fixed, substitution } =
            Requested::read(&asked, self.execution.inner_options(), true)?;
        if options.filtering {
            let fault =
                Fault::new("`doquery` gives whole runs, but :filtering gives each prediction a posterior of its own");
            return Err(fault.help("leave out :filtering, or give it to `infer`"));
        }
        substitution.filter(|_| number == 0).inspect(|note| self.print(note));
        let mut size = (BATCH_SIZES.0 << number.min(16)).min(BATCH_SIZES.1);
        let (asked_size, mut report) = (size, Report::of_tallies());
        let draws = self.with_inner_job(&call, lineage, &options, |job| {
            loop {
                let seed = random::derive(fixed.unwrap_or(seed), &[number, size as u64]);
                match batch(job, size, seed, &mut report) {
                    Err(fault)
                        if fault.kind == FaultKind::Impossible
                            && size < MOST_DEAD_DRAWS
                            && is_weighted(options.backend) =>
                    {
                        size *= 8
                    }
                    outcome => return outcome,
                }
            }
        })?;
        if asked_size >= LEAST_JUDGED_BATCH {
            self.execution.warnings.note_batch(asked_size, &report.answer.warnings);
        }
        context.heap.reserve(draws.iter().map(|draw| 8 + 3 * draw.predictions.len()).sum())?;
        let suffix = lineage.is_used().then(|| lineage.suffix());
        let adopt = |(place, draw)| {
            let draw =
                context.heap.adopt(&suffix.as_ref().map(|suffix| told_apart(&draw, suffix, place)).unwrap_or(draw));
            // A list of its keys would double the size of each draw.
            context.heap.as_sorted(draw)
        };
        let draws: Items = draws.into_iter().map(as_anglican).enumerate().map(adopt).collect();
        Ok(context.heap.list(&draws))
    }
}

fn is_weighted(backend: Backend) -> bool {
    matches!(backend, Backend::Importance | Backend::Smc)
}

/// About `size` draws, with the log weights that Anglican gives them.
fn batch(job: &Job, size: usize, seed: u64, report: &mut Report) -> Result<Vec<Draw>> {
    let mut options = Options { samples: Some(size), chains: Some(1), draws: true, seed, ..job.options.clone() };
    let particles = options.particles.unwrap_or(1);
    if options.backend == Backend::Importance || options.backend == Backend::Smc && particles == 1 {
        return infer::weighted_draws(&Job { options: &options, ..*job }, report);
    }
    if options.backend == Backend::Smc {
        return infer::sweep_draws(&Job { options: &options, ..*job }, particles, size.div_ceil(particles), report);
    }
    options.particles = options.particles.map(|particles| particles.max(2));
    infer::run(&Job { options: &options, ..*job }, report)?;
    Ok(report.answer.draws.take().unwrap_or_default())
}

fn as_anglican(mut draw: Draw) -> Datum {
    let result = draw.predictions.pop_if(|last| last.0 == result_label()).map(|last| last.1).unwrap_or_default();
    let predicts = Datum::vector(draw.predictions.into_iter().map(|(label, value)| Datum::vector([label, value])));
    let entries =
        [(symbol!("log-weight"), draw.log_weight.into()), (symbol!("predicts"), predicts), (symbol!("result"), result)];
    Datum::map(entries.map(|(key, value)| (Datum::Keyword(key), value)))
}

/// The answer of `infer`.
fn as_map(heap: &mut Heap, report: Report, options: &Options) -> Result<Value> {
    if report.answer.interrupted {
        return Err(Fault::interrupted());
    }
    let mut series: IndexMap<Datum, Vec<Value>, FxBuildHasher> = IndexMap::default();
    for tally in report.tallies.into_iter().flatten() {
        let label = if tally.label == result_label() { Datum::keyword("result") } else { tally.label };
        if crate::options::reports(&options.only, &label) {
            let series = series.entry(label).or_default();
            series.resize(series.len().max(tally.index + 1), Value::NIL);
            series[tally.index] = as_distribution(heap, tally.values)?;
        }
    }
    let predictions: Items =
        series.iter().flat_map(|(label, series)| [heap.adopt(label), heap.vector(series)]).collect();
    let entries = [
        (symbol!("exact"), Value::bool(report.answer.exact)),
        (symbol!("log-evidence"), report.answer.log_evidence.map_or(Value::NIL, Value::float)),
        (symbol!("predictions"), heap.map(&predictions)),
    ];
    Ok(heap.map(entries.map(|(key, value)| [Value::keyword(key), value]).as_flattened()))
}

fn as_distribution(heap: &mut Heap, values: Values) -> Result<Value> {
    if let Some(dist) = values.closed_form(heap) {
        return Ok(dist);
    }
    let rows = values.log_probabilities();
    heap.reserve(4 * rows.len())?;
    let outcome = |(value, log_probability): (Datum, f64)| Outcome { value: heap.adopt(&value), log_probability };
    let outcomes: Vec<Outcome> = rows.into_iter().map(outcome).collect();
    dist::choice_among(heap, &outcomes)
}
