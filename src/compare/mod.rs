//! Which backend suits a program: each is run at rising sizes, one at a time, and scored against a reference.
//!
//! The measures are those of Lüdtke, Popko and Kirste (2019): the mean Jensen-Shannon divergence, and the mixing time.

mod divergence;
#[cfg(test)]
mod tests;
mod trial;
mod verdict;

use std::fmt;

use bincode::{Decode, Encode};
use indexmap::IndexSet;
use trial::{Deadline, Infer, measure, sized};

use crate::answer::{Answer, Prediction, Warning, Watcher, free_cluster};
use crate::cluster::{Ask, Cluster};
use crate::fault::{Fault, Result};
use crate::options::{Backend, Options, Unit};
use crate::runtime::Model;

const USUAL_SIZES: [usize; 4] = [100, 1000, 10_000, 100_000];
/// A reference that is not exact grows fourfold until it would pass this size, or take this long.
const LONGEST_REFERENCE: (usize, f64) = (3_000_000, 6.0);

/// What to compare.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Plan {
    /// The backends, in the order in which to run them.
    pub backends: Vec<Backend>,
    /// Particles for `smc` and `marginal`, particles times sweeps for `pimh` and `pgibbs`, and otherwise samples.
    /// By default the powers of ten from 100 to 100,000.
    pub sizes: Option<Vec<usize>>,
    /// The most runs for each row, each with a seed of its own.
    pub repeats: usize,
    /// The seconds for each row. By default 2, or 20 where sizes are given.
    pub time_limit: Option<f64>,
    /// The mean divergence that counts as mixed.
    pub epsilon: f64,
}

impl Default for Plan {
    fn default() -> Plan {
        Plan { backends: Backend::ALL.into(), sizes: None, repeats: 5, time_limit: None, epsilon: 0.1 }
    }
}

/// What a comparison found.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Comparison {
    /// The exact answer where there is one, and otherwise a long run.
    pub reference: Answer,
    /// By backend, and then by rising size.
    pub rows: Vec<Row>,
    /// The mean divergence that counts as mixed.
    pub epsilon: f64,
    /// The seed that repeats the rows.
    pub seed: u64,
    /// Whether the caller stopped the work, so that rows are missing.
    pub interrupted: bool,
}

/// One backend at one size. The figures are missing if no repeat gave an answer.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[non_exhaustive]
pub struct Row {
    /// The backend, and the settings that the size stands for.
    pub options: Options,
    /// See [`Plan::sizes`].
    pub size: usize,
    /// The runs that ended in time.
    pub repeats: usize,
    /// Whether every run was exact.
    pub exact: bool,
    /// The median time of one run.
    pub seconds: Option<f64>,
    /// The divergence from the reference in nats, averaged over predictions and repeats. A failed repeat counts ln 2.
    pub mean_jsd: Option<f64>,
    /// Its standard deviation over the repeats.
    pub jsd_sd: Option<f64>,
    /// The mean divergence at each index of the time series.
    pub jsd_by_step: Vec<f64>,
    /// The mean of the repeats' log evidence.
    pub log_evidence: Option<f64>,
    /// The independent draws that would be as near to the reference, for each second. There is no figure for a row that is
    /// far nearer than its size in such draws would be.
    pub ess_per_second: Option<f64>,
    /// The warnings of the first repeat that had any.
    pub warnings: Vec<Warning>,
    /// Why some or all repeats gave no answer.
    pub problem: Option<Problem>,
    /// Where most repeats lie further from the reference than their own errors explain.
    pub disagreement: Option<Disagreement>,
    /// One repeat's versions of [`Comparison::shown`].
    pub shown: Vec<Prediction>,
}

/// Why a [`Row`] lacks answers.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Problem {
    /// Some repeats ended in a fault.
    Failed {
        /// How many.
        repeats: usize,
        /// What the first said.
        message: String,
    },
    /// The first repeat did not end within the time limit.
    OutOfTime {
        /// How far it got, such as `3 of 100 draws`, if the backend said.
        progress: Option<String>,
    },
    /// It was not tried, since the smaller sizes showed that it would not end in time.
    Skipped,
}

/// An error that chance does not explain.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Disagreement {
    /// The name of the prediction that is furthest off.
    pub prediction: String,
    /// How far, in the standard errors that the backend and the reference claim.
    pub standard_errors: f64,
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Problem::Failed { repeats: 1, message } => write!(out, "1 run failed: {message}"),
            Problem::Failed { repeats, message } => write!(out, "{repeats} runs failed: {message}"),
            Problem::OutOfTime { progress: None } => out.write_str("no answer within the time limit"),
            Problem::OutOfTime { progress: Some(progress) } => write!(out, "only {progress} within the time limit"),
            Problem::Skipped => out.write_str("skipped: it would not end within the time limit"),
        }
    }
}

impl Model {
    /// Compares backends on this model. `progress` sees the comparison once it has a reference, and after each row.
    pub fn compare(
        &self,
        options: &Options,
        plan: &Plan,
        watcher: &dyn Watcher,
        progress: &mut dyn FnMut(&Comparison),
    ) -> Result<Comparison> {
        compare(&|options, watcher| self.infer(options, watcher), options, plan, watcher, progress)
    }
}

fn compare(
    infer: Infer,
    options: &Options,
    plan: &Plan,
    watcher: &dyn Watcher,
    progress: &mut dyn FnMut(&Comparison),
) -> Result<Comparison> {
    let time_limit = plan.time_limit.unwrap_or(if plan.sizes.is_some() { 20.0 } else { 2.0 });
    let mut sizes = plan.sizes.clone().unwrap_or_else(|| USUAL_SIZES.into());
    sizes.sort_unstable();
    sizes.dedup();
    let cluster = free_cluster(watcher);
    let reference = match cluster {
        // How long a reference is depends on the clock, so the workers are told it.
        Some(cluster) => cluster.stage(|()| Ok(()), |_| reference(infer, options, watcher))?,
        None => reference(infer, options, watcher)?,
    };
    if reference.predictions.is_empty() {
        return Err(Fault::new("there is nothing to compare, since nothing is predicted")
            .help("have the query return a value or use `predict`, and check any --only"));
    }
    let (epsilon, seed) = (plan.epsilon, options.seed);
    let mut comparison = Comparison { reference, rows: Vec::new(), epsilon, seed, interrupted: false };
    progress(&comparison);
    let backends: IndexSet<Backend> = plan.backends.iter().copied().collect();
    let blank = |backend, size| Row { options: sized(options, backend, size), size, ..Row::default() };
    let measured = |mut row: Row, comparison: &Comparison| {
        measure(&mut row, comparison, infer, plan.repeats, &Deadline::after(time_limit, watcher));
        if watcher.should_stop() { Err(Fault::interrupted()) } else { Ok(row) }
    };
    if let Some(cluster) = cluster {
        let rows = backends.iter().flat_map(|&backend| sizes.iter().map(move |&size| blank(backend, size)));
        comparison.rows = rows_on(cluster, rows.collect(), |row| measured(row, &comparison))?;
        comparison.interrupted = comparison.rows.len() < backends.len() * sizes.len();
        return Ok(comparison);
    }
    for &backend in &backends {
        let first = comparison.rows.len();
        for &size in &sizes {
            let row = match is_hopeless(&comparison.rows[first..], size, time_limit) {
                true => Ok(Row { problem: Some(Problem::Skipped), ..blank(backend, size) }),
                false => measured(blank(backend, size), &comparison),
            };
            let Ok(row) = row else { return Ok(Comparison { interrupted: true, ..comparison }) };
            comparison.rows.push(row);
            progress(&comparison);
            watcher.advance(1, Some((backends.len() * sizes.len()) as u64), "rows");
        }
    }
    Ok(comparison)
}

/// Has the workers measure all the `rows` at once, so none is skipped for what a smaller one has shown.
fn rows_on(cluster: &Cluster, rows: Vec<Row>, measured: impl Fn(Row) -> Result<Row>) -> Result<Vec<Row>> {
    cluster.stage(measured, |ask: Ask<Row, Row>| Ok(ask(rows)?.into_iter().flatten().collect()))
}

/// What `options` give if that is exact, and otherwise the longest run of the same backend that time allows.
fn reference(infer: Infer, options: &Options, watcher: &dyn Watcher) -> Result<Answer> {
    let first = Options { draws: false, particles: None, ..options.clone() };
    let mut best = Deadline::after(f64::INFINITY, watcher).run(infer, &first).ok_or_else(Fault::interrupted)??;
    let (largest, seconds) = LONGEST_REFERENCE;
    while !best.exact && 4.0 * best.seconds < seconds {
        let (samples, particles) = (best.effort.samples, best.effort.particles);
        let size = match best.backend.unit() {
            Unit::Runs | Unit::Steps => samples,
            Unit::Sweeps => samples.zip(particles).map(|(sweeps, particles)| sweeps * particles),
            Unit::Particles => particles,
        };
        let Some(size) = size.map(|size| 4 * size).filter(|&size| size <= largest) else { break };
        match Deadline::after(seconds, watcher).run(infer, &sized(&first, best.backend, size)) {
            Some(Ok(longer)) => best = longer,
            _ => break,
        }
    }
    Ok(best)
}

/// Whether a backend's `smaller` rows show that `size` would take too long.
fn is_hopeless(smaller: &[Row], size: usize, time_limit: f64) -> bool {
    match smaller {
        [.., Row { problem: Some(Problem::OutOfTime { .. } | Problem::Skipped), .. }] => true,
        [.., Row { seconds: Some(before), size: lesser, .. }, Row { seconds: Some(last), size: greater, exact: false, options, .. }]
            // The marginal filter stops growing once its budget holds every state.
            if options.backend != Backend::Marginal =>
        {
            let slope = (last - before) / (greater - lesser) as f64;
            last + slope * (size - greater) as f64 > 2.0 * time_limit
        }
        _ => false,
    }
}
