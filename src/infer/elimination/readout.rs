//! From the posteriors and the draws of the queries to those of the predictions.

use std::collections::BTreeMap;

use super::kernel::Weights;
use super::messages::{Messages, Tree};
use super::network::Network;
use super::plan::Plan;
use super::recording::{ABSENT, Output, Recording};
use crate::answer::{Draw, Tally};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::history::{Entry, Goal, Slot, Tallier, reach};
use crate::infer::job::{Job, Report};
use crate::math::{exp, log_sum_exp};
use crate::random::Rng;
use crate::tracer::finite::{Tables, is_finite};
use crate::value::{Exporter, Value};

struct Tallies<'r> {
    tables: &'r Tables,
    tallier: Tallier<'r>,
    /// The log probabilities of the predictions that only some runs make, which may each be made in several places.
    guarded: BTreeMap<Slot, Vec<Entry>>,
    entries: Vec<Entry>,
}

/// Reports each prediction, after an upward pass of `messages` that suits `goal`.
pub fn report_predictions(
    job: &Job,
    recording: &Recording,
    (plan, network, messages): (&Plan, Network, &mut Messages),
    goal: Goal,
    report: &mut Report,
) -> Result<()> {
    let (heap, labels) = (&recording.machine.cx.heap, &recording.labels);
    report.labels.extend(labels.all.iter().cloned());
    if report.tallies.is_none() {
        report.answer.predictions.reserve_exact(recording.outputs.len());
    }
    let mut tallier = Tallier::new(heap, labels, None, report.keeps_logs());
    if goal == Goal::BestRun {
        let rows = drawn_rows(recording, network.tree(plan), messages, 1, None);
        for (slot, value) in predictions_of(recording, &rows, 0) {
            report.add(job, tallier.certain(slot, value)?);
        }
        return Ok(());
    }
    let mut tallies =
        Tallies { tables: recording.finite.tables(), tallier, guarded: BTreeMap::new(), entries: Vec::new() };
    let mut outcome = Ok(());
    let mut take = |output: usize, posterior: Weights| match tallies.tally(&recording.outputs[output], posterior) {
        Ok(tally) => tally.into_iter().for_each(|tally| report.add(job, tally)),
        Err(fault) => outcome = Err(fault),
    };
    let certain = (0..recording.outputs.len()).filter(|&output| !is_finite(recording.outputs[output].value));
    certain.for_each(|output| take(output, Weights::ONE));
    let take_query = |query: u32, posterior: Weights| take(query as usize, posterior);
    if goal == Goal::Filtering {
        messages.read_upward(network.tree(plan), take_query)
    } else {
        messages.pass_down_once(plan, network, take_query)
    }
    outcome?;
    for (slot, mut entries) in tallies.guarded.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        let mass = reach(entries.iter().map(|entry| exp(entry.weight)).sum());
        report.add(job, tallies.tallier.tally_logs(slot, mass, &mut entries)?);
    }
    if let Some(tallies) = &mut report.tallies {
        tallies.sort_by_cached_key(|tally| (tally.index, labels.all.get_index_of(&tally.label)));
    }
    Ok(())
}

impl<'r> Tallies<'r> {
    /// The tally of `output`, unless that has to wait for others.
    #[inline]
    fn tally(&mut self, output: &'r Output, posterior: Weights) -> Result<Option<Tally>> {
        let Some(slot) = output.slot else { return Ok(None) };
        let (cases, picks) = self.tables.rows(&output.value);
        let rows = picks.iter().zip(posterior.numbers);
        let entries = rows.map(|(&pick, &weight)| Entry::new(cases[pick as usize], weight, 1.0));
        if output.is_guarded {
            let logs = Vec::from_iter((0..picks.len()).map(|row| posterior.log(row)));
            let log_total = log_sum_exp(&logs);
            let shares = entries.zip(logs).map(|(entry, log)| Entry { weight: log - log_total, ..entry });
            let made = shares.filter(|entry| entry.weight > f64::NEG_INFINITY && !entry.value.same(ABSENT));
            self.guarded.entry(slot).or_default().extend(made);
            return Ok(None);
        }
        // Cases are numbered as the rows meet them, so with as many of each they are the same.
        if cases.len() == picks.len()
            && !posterior.are_logs
            && let Some(tally) = self.tallier.dense(slot, Some(1.0), cases, posterior.numbers)
        {
            return Ok(Some(tally));
        }
        self.entries.clear();
        self.entries.extend(entries);
        if posterior.are_logs {
            return self.tallier.tally_logs(slot, Some(1.0), &mut self.entries).map(Some);
        }
        self.tallier.tally(slot, Some(1.0), &self.entries).map(Some)
    }
}

/// For each output that is a query, its row in each of `count` draws.
fn drawn_rows(
    recording: &Recording,
    tree: Tree,
    messages: &Messages,
    count: usize,
    rng: Option<&mut Rng>,
) -> Vec<Vec<u32>> {
    let mut rows = vec![Vec::new(); recording.outputs.len()];
    messages.draw(tree, count, rng, |query, drawn| rows[query as usize] = drawn);
    rows
}

/// What one of those draws predicts, in order.
fn predictions_of(recording: &Recording, rows: &[Vec<u32>], draw: usize) -> impl Iterator<Item = (Slot, Value)> {
    let predicted = recording.outputs.iter().zip(rows).filter_map(move |(output, rows)| {
        let (cases, picks) = recording.finite.tables().rows(&output.value);
        Some((output.slot?, cases[picks[rows.get(draw).map_or(0, |&row| row as usize)] as usize]))
    });
    predicted.filter(|(_, value)| !value.same(ABSENT))
}

/// Runs from the posterior, or with no `rng` the best run each time.
pub fn draws(
    job: &Job,
    recording: &Recording,
    (tree, messages): (Tree, &Messages),
    rng: Option<&mut Rng>,
) -> Result<Vec<Draw>> {
    let count = job.options.samples.unwrap_or(crate::infer::DEFAULT_SAMPLES);
    let bytes_per_draw = recording.outputs.len() * (size_of::<u32>() + 2 * size_of::<Datum>());
    crate::infer::check_memory(job, count.saturating_mul(bytes_per_draw))?;
    let rows = drawn_rows(recording, tree, messages, count, rng);
    let (heap, mut exporter) = (&recording.machine.cx.heap, Exporter::default());
    let draw = |draw: usize| {
        let mut predictions = Vec::with_capacity(recording.outputs.len());
        for (slot, value) in predictions_of(recording, &rows, draw) {
            predictions.push((recording.labels.label(slot).clone(), exporter.export(heap, value)?));
        }
        Ok(Draw { predictions, ..Draw::default() })
    };
    (0..count).map(draw).collect()
}
