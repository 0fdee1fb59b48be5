//! The labels that a population has predicted, and the tallies of a filter.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::answer::{Tally, Values};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::job::result_label;
use crate::infer::weights::{effective_size, exponentiate};
use crate::math::any_faint;
use crate::value::{Exporter, Heap, Identity, Tag, Value};

/// A label, by number, and an index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub label: u32,
    pub index: u32,
}

impl Slot {
    pub const RESULT: Slot = Slot { label: 0, index: 0 };
}

/// A value that some rows predicted.
#[derive(Clone, Copy)]
pub struct Entry {
    pub value: Value,
    pub weight: f64,
    pub rows: f64,
}

pub struct Ledger {
    pub labels: IndexSet<Datum, FxBuildHasher>,
    /// Whether tallies keep the outcomes that are too improbable for a double.
    pub keeps_logs: bool,
    numbers: FxHashMap<Identity, u32>,
    /// A filter's tallies that are not yet final. Their weights are logs.
    pub open: BTreeMap<Slot, Vec<Entry>>,
    /// For each label, whether resampling may have left copies of one continuous draw among its values.
    has_copies: Vec<bool>,
    /// For each label, the fewest predictions of it that a finished run made.
    finished: Option<Vec<u32>>,
}

impl Default for Ledger {
    fn default() -> Ledger {
        Ledger {
            labels: IndexSet::from_iter([result_label()]),
            keeps_logs: false,
            numbers: FxHashMap::default(),
            open: BTreeMap::new(),
            has_copies: Vec::new(),
            finished: None,
        }
    }
}

impl Ledger {
    #[inline]
    pub fn slot(&mut self, heap: &Heap, label: Value, index: usize) -> Result<Slot> {
        self.slot_known_as(label, heap, label, index)
    }

    /// As [`Ledger::slot`], for a label whose `handle` in the store may not be readable yet.
    #[inline]
    pub fn slot_known_as(&mut self, handle: Value, heap: &Heap, label: Value, index: usize) -> Result<Slot> {
        if let Some(&label) = self.numbers.get(&handle.identity()) {
            return Ok(Slot { label, index: index as u32 });
        }
        let number = self.labels.insert_full(heap.export(label)?).0 as u32;
        if !handle.is_young() {
            self.numbers.insert(handle.identity(), number);
        }
        Ok(Slot { label: number, index: index as u32 })
    }

    #[inline]
    pub fn note_copies(&mut self, slot: Slot) {
        self.has_copies.resize(self.labels.len(), false);
        self.has_copies[slot.label as usize] = true;
    }

    /// To be called when the store's values have moved.
    pub fn forget_handles(&mut self) {
        self.numbers.clear();
    }

    /// For each label, the fewest predictions of it in any of `counts`, which are runs' maps of them.
    pub fn fewest(&mut self, heap: &Heap, counts: impl Iterator<Item = Value>) -> Result<Option<Vec<u32>>> {
        let (mut fewest, mut last) = (None::<Vec<u32>>, Value::NIL);
        for counts in counts.filter(|&counts| !std::mem::replace(&mut last, counts).same(counts)) {
            let mut made = Vec::new();
            for entry in heap.entries(counts).chunks(2) {
                let label = self.slot(heap, entry[0], 0)?.label as usize;
                made.resize(made.len().max(label + 1), 0);
                made[label] = entry[1].as_int().unwrap_or(0) as u32;
            }
            fewest = Some(least(fewest, made));
        }
        Ok(fewest)
    }

    pub fn note_finished(&mut self, heap: &Heap, counts: Value) -> Result<()> {
        let made = self.fewest(heap, [counts].into_iter())?.unwrap_or_default();
        self.finished = Some(least(self.finished.take(), made));
        Ok(())
    }

    /// Takes the filter's tallies that every live run is past, by index, or all if `passed` is none.
    pub fn close(&mut self, heap: &Heap, passed: Option<&[u32]>, ess_bound: Option<f64>) -> Result<Vec<Tally>> {
        let is_past =
            |counts: &[u32], slot: Slot| counts.get(slot.label as usize).is_some_and(|&count| count > slot.index);
        let mut closing: Vec<_> =
            self.open.extract_if(.., |&slot, _| passed.is_none_or(|passed| is_past(passed, slot))).collect();
        closing.sort_by_key(|(slot, _)| (slot.label == Slot::RESULT.label, slot.index));
        let mut exporter = Exporter::default();
        let close = |(slot, entries): (Slot, Vec<Entry>)| {
            let reached_by_all =
                slot == Slot::RESULT || self.finished.as_ref().is_none_or(|finished| is_past(finished, slot));
            self.tally_logs(heap, &mut exporter, slot, reached_by_all.then_some(1.0), entries, ess_bound)
        };
        closing.into_iter().map(close).collect()
    }

    /// As [`Ledger::tally`], for entries whose weights are logs.
    pub fn tally_logs(
        &self,
        heap: &Heap,
        exporter: &mut Exporter,
        slot: Slot,
        mass: Option<f64>,
        mut entries: Vec<Entry>,
        ess_bound: Option<f64>,
    ) -> Result<Tally> {
        let mut weights: Vec<f64> = entries.iter().map(|entry| entry.weight).collect();
        let logs = (self.keeps_logs && any_faint(weights.iter().copied())).then(|| entries.clone());
        exponentiate(&mut weights);
        entries.iter_mut().zip(weights).for_each(|(entry, weight)| entry.weight = weight);
        let mut tally = self.tally(heap, exporter, slot, mass, &entries, ess_bound)?;
        if let (Some(logs), &Values::Weighted { ess, .. }) = (logs, &tally.values) {
            let possible = logs.iter().filter(|entry| entry.weight > f64::NEG_INFINITY);
            let values = possible.map(|entry| Ok((exporter.export(heap, entry.value)?, entry.weight)));
            tally.values = Values::Logs { values: values.collect::<Result<_>>()?, ess };
        }
        Ok(tally)
    }

    pub fn tally(
        &self,
        heap: &Heap,
        exporter: &mut Exporter,
        slot: Slot,
        mass: Option<f64>,
        entries: &[Entry],
        ess_bound: Option<f64>,
    ) -> Result<Tally> {
        let rows = || match self.has_copies.get(slot.label as usize) {
            Some(true) => distinct_rows(heap, entries),
            _ => effective_size(entries.iter().map(|entry| (entry.weight, entry.rows))),
        };
        let ess = ess_bound.map(|bound| rows().min(bound));
        let mut values = match entries.first().map(|entry| entry.value.tag()) {
            Some(Tag::Int) => of_one_kind(entries, Tag::Int, |bits| Datum::Int(bits as i64)),
            Some(Tag::Float) => of_one_kind(entries, Tag::Float, |bits| Datum::Float(f64::from_bits(bits))),
            _ => None,
        }
        .map_or_else(|| exported(heap, exporter, entries), Ok)?;
        values.retain(|row| row.1 > 0.0);
        Ok(self.tally_of(slot, mass, Values::Weighted { values, ess }))
    }

    pub fn tally_of(&self, slot: Slot, mass: Option<f64>, values: Values) -> Tally {
        Tally { label: self.labels[slot.label as usize].clone(), index: slot.index as usize, mass, values }
    }
}

/// The rows of `entries`, if all have `tag`. These are written in place, where those of mixed kinds are built and copied.
#[inline]
fn of_one_kind(entries: &[Entry], tag: Tag, datum: impl Fn(u64) -> Datum) -> Option<Vec<(Datum, f64)>> {
    let rows = || entries.iter().map(|entry| (datum(entry.value.bits()), entry.weight)).collect();
    entries.iter().all(|entry| entry.value.is(tag)).then(rows)
}

fn exported(heap: &Heap, exporter: &mut Exporter, entries: &[Entry]) -> Result<Vec<(Datum, f64)>> {
    let mut values = Vec::with_capacity(entries.len().min(1024));
    // A large value is exported once, however many edges carry it.
    let mut compound: IndexMap<Identity, f64, FxBuildHasher> = IndexMap::default();
    for entry in entries.iter().filter(|entry| entry.weight > 0.0) {
        if let Some(datum) = entry.value.as_datum() {
            values.push((datum, entry.weight));
        } else {
            *compound.entry(entry.value.identity()).or_default() += entry.weight;
        }
    }
    for (value, weight) in compound {
        values.push((exporter.export(heap, value.value())?, weight));
    }
    Ok(values)
}

fn least(known: Option<Vec<u32>>, counts: Vec<u32>) -> Vec<u32> {
    match known {
        Some(known) => known.into_iter().zip(counts).map(|(a, b)| a.min(b)).collect(),
        None => counts,
    }
}

/// The effective sample size. Resampling leaves copies of a continuous draw side by side, and they count once.
///
/// A collection counts as its first, its middle or its last item does, whichever has the least variety.
fn distinct_rows(heap: &Heap, entries: &[Entry]) -> f64 {
    let item = |mut value: Value, half: usize| {
        for _ in 0..8 {
            if !value.is_compound() || heap.contents(value).is_empty() {
                break;
            }
            let skip = usize::from(value.is(Tag::BigVector) || value.is(Tag::View));
            value = heap.cells(value)
                [(skip + (heap.contents(value).len() - 1 - skip) * half / 2) | usize::from(value.is(Tag::Map))];
        }
        value
    };
    // A double with few digits is one of the program's own, and no draw.
    let is_drawn = |value: Value| value.as_float().is_some_and(|x| (x * 1e6).round() / 1e6 != x);
    let size = |half: usize| {
        let copies =
            entries.chunk_by(|a, b| item(a.value, half).same(item(b.value, half)) && is_drawn(item(a.value, half)));
        effective_size(copies.map(|copies| (copies.iter().map(|entry| entry.weight).sum(), copies[0].rows)))
    };
    let halves = if entries.first().is_some_and(|entry| entry.value.is_compound()) { 0..3 } else { 0..1 };
    halves.map(size).fold(f64::INFINITY, f64::min)
}
