//! Independent runs from the prior, made on all threads and tallied. `importance` and `rejection` are built on them.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::forward::{LatestDeath, Reported, export, finish};
use super::job::{Job, Report};
use super::weights::{LogSum, effective_size, exponentiate};
use super::workers::Shares;
use crate::answer::{Ancestry, Tally, Values};
use crate::datum::Datum;
use crate::fault::{FaultKind, Result};
use crate::math::{any_faint, exp, log_sum_exp};
use crate::random::{self, Rng};

/// Runs from the prior, as one thread makes them.
#[derive(Default)]
pub struct Batch {
    /// For each run, its log weight and where its predictions end in `reported`.
    pub runs: Vec<(f64, usize)>,
    pub reported: Vec<Reported>,
    pub latest_death: LatestDeath,
    /// The work done, in the machine's steps.
    pub steps: u64,
}

impl Batch {
    pub const RUNS: usize = 250;

    /// Makes `runs` runs. With `keep_dead`, a run that dies still reports what it had predicted.
    pub fn run(job: &Job, runs: usize, keep_dead: bool, rng: &mut Rng) -> Result<Batch> {
        let (mut batch, mut machine) = (Batch::default(), job.lone_machine());
        for _ in 0..runs {
            machine.clear_region();
            job.start(&mut machine)?;
            let ending = finish(&mut machine, rng)?;
            if let Err(death) = ending {
                batch.latest_death.note(&machine, death);
            }
            if ending.is_ok() || keep_dead {
                export(&mut machine, ending.ok(), &mut batch.reported)?;
            }
            batch.runs.push((machine.log_weight, batch.reported.len()));
            batch.steps += machine.cx.steps + machine.allocated() as u64 / 4;
            if job.watcher.should_stop() {
                break;
            }
        }
        Ok(batch)
    }

    /// Each run's log weight and predictions.
    pub fn iter(&self) -> impl Iterator<Item = (f64, &[Reported])> {
        let starts = [0].into_iter().chain(self.runs.iter().map(|run| run.1));
        self.runs.iter().zip(starts).map(|(&(log_weight, end), start)| (log_weight, &self.reported[start..end]))
    }
}

/// Makes batches of runs on all threads, and hands them to `take` in order for as long as it gives true.
///
/// `runs` bounds their number. The result says whether the watcher stopped them.
pub fn batches(job: &Job, runs: usize, keep_dead: bool, mut take: impl FnMut(Batch) -> Result<bool>) -> Result<bool> {
    let count = runs.div_ceil(Batch::RUNS);
    let mut next = 0;
    while next < count {
        // The first batch goes alone, since most faults show in it.
        let wave = next..count.min(next + if next == 0 { 1 } else { 16 * job.workers.threads() });
        next = wave.end;
        let run = |number: usize| {
            let size = Batch::RUNS.min(runs - number * Batch::RUNS);
            Batch::run(job, size, keep_dead, &mut random::stream(job.options.seed, &[number as u64]))
        };
        let ended = job.workers.stream(wave.collect(), Shares::InTurn, run, |batch| match batch {
            Err(fault) if fault.kind == FaultKind::Interrupted => Err(Ok(true)),
            batch => batch.and_then(&mut take).map_err(Err)?.then_some(()).ok_or(Ok(false)),
        });
        if let Err(ended) = ended {
            return ended;
        }
        if job.watcher.should_stop() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The predictions of runs, by label and index.
#[derive(Default)]
pub struct Tallies {
    slots: IndexMap<(Datum, usize), Slot, FxBuildHasher>,
    /// The runs that satisfied the evidence, and their weight.
    survivors: usize,
    total: LogSum,
}

#[derive(Default)]
struct Slot {
    /// With their log weights.
    values: Vec<(Datum, f64)>,
    survivors: usize,
}

impl Tallies {
    pub fn add(&mut self, job: &Job, log_weight: f64, reported: &[Reported]) {
        let survived = usize::from(log_weight > f64::NEG_INFINITY);
        self.survivors += survived;
        self.total.add(log_weight);
        for (place, one) in reported.iter().enumerate() {
            // Most runs predict in one order.
            let slot = match self.slots.get_index_mut(place) {
                Some(((label, index), slot)) if *index == one.index && *label == one.label => slot,
                _ => self.slots.entry((one.label.clone(), one.index)).or_default(),
            };
            slot.values.push((one.value.clone(), if job.options.filtering { one.log_weight } else { log_weight }));
            slot.survivors += survived;
        }
    }

    pub fn report(self, job: &Job, report: &mut Report) {
        for ((label, index), Slot { mut values, survivors }) in self.slots {
            let mut weights: Vec<f64> = values.iter().map(|value| value.1).collect();
            let mass = match survivors == self.survivors {
                true => Some(1.0),
                false => (!job.options.filtering).then(|| exp(log_sum_exp(&weights) - self.total.log())),
            };
            let keeps_logs = report.keeps_logs() && any_faint(weights.iter().copied());
            exponentiate(&mut weights);
            let ess = effective_size(weights.iter().map(|&weight| (weight, 1.0)));
            if keeps_logs {
                values.retain(|value| value.1 > f64::NEG_INFINITY);
                report.add(job, Tally { label, index, mass, values: Values::Logs { values, ess: Some(ess) } });
                continue;
            }
            values.iter_mut().zip(weights).for_each(|(value, weight)| value.1 = weight);
            values.retain(|value| value.1 > 0.0);
            report.add(job, Tally { label, index, mass, values: of_independent_runs(values, ess) });
        }
    }
}

/// Unequal weights may be great just where the values are extreme, so the error is then found from both together.
fn of_independent_runs(values: Vec<(Datum, f64)>, ess: f64) -> Values {
    if values.iter().all(|value| value.1 == values[0].1) {
        return Values::Weighted { values, ess: Some(ess) };
    }
    let ancestries = (0..values.len()).map(|run| Some(Ancestry::of_independent_run(run))).collect();
    Values::Particles { values, ancestries, ess }
}
