//! From the weighted values of one prediction to its [`Tally`].

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::labels::{Labels, Slot};
use super::marginals::Marginals;
use crate::answer::{Ancestry, Support, Tally, Values};
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::weights::{effective_size, exponentiate};
use crate::math::any_faint;
use crate::value::{Exporter, Heap, Identity, Tag, Value};

/// A value that some runs predicted.
#[derive(Clone, Copy)]
pub struct Entry {
    pub value: Value,
    pub weight: f64,
    /// How many independent particles it is worth.
    pub ess: f64,
    pub ancestry: Option<Ancestry>,
}

impl Entry {
    /// One that has no known relatives.
    #[inline]
    pub fn new(value: Value, weight: f64, ess: f64) -> Entry {
        Entry { value, weight, ess, ancestry: None }
    }
}

pub struct Tallier<'a> {
    pub(super) heap: &'a Heap<'a>,
    labels: &'a Labels,
    /// The most that an effective sample size can be, or none if nothing was sampled or pruned.
    ess_bound: Option<f64>,
    /// Whether tallies keep the outcomes that are too improbable for a double.
    pub keeps_logs: bool,
    /// Under a lag, maps of counts: of runs that are past the predictions which have been reported, and of runs that are
    /// past those which are due. Either list may be empty, and then sets no bound.
    pub reported: &'a [Value],
    pub due: &'a [Value],
    exporter: Exporter,
    pub(super) marginals: Marginals,
    /// The values of the last dense tally, and the same as data if they are rising numbers.
    support: &'a [Value],
    numbers: Option<Support>,
}

impl<'a> Tallier<'a> {
    pub fn new(heap: &'a Heap<'a>, labels: &'a Labels, ess_bound: Option<f64>, keeps_logs: bool) -> Tallier<'a> {
        Tallier {
            heap,
            labels,
            ess_bound,
            keeps_logs,
            reported: &[],
            due: &[],
            exporter: Exporter::default(),
            marginals: Marginals::default(),
            support: &[],
            numbers: None,
        }
    }

    /// Whether the prediction of `slot` is to be tallied now.
    pub fn wants(&self, slot: Slot) -> bool {
        let are_past = |all: &[Value]| all.iter().all(|&counts| self.labels.is_past(self.heap, counts, slot));
        are_past(self.due) && (self.reported.is_empty() || !are_past(self.reported))
    }

    pub(super) fn is_exact(&self) -> bool {
        self.ess_bound.is_none()
    }

    fn export(&mut self, value: Value) -> Result<Datum> {
        self.labels.export(&mut self.exporter, self.heap, value)
    }

    /// The values of `entries` without unpacking them, if each stands for its own row of some packed data.
    fn packed(&self, entries: &[Entry], ess: Option<f64>) -> Option<Values> {
        let (data, _) = self.labels.packed_row(entries.first()?.value).filter(|_| !self.keeps_logs)?;
        let mut rows = Vec::with_capacity(entries.len());
        for entry in entries.iter().filter(|entry| entry.weight > 0.0) {
            rows.push((entry.value.is(Tag::Raw).then_some(entry.value.bits() as u32 as usize)?, entry.weight));
        }
        // The bits of positive doubles are in their order.
        rows.sort_by_key(|row| Reverse(row.1.to_bits()));
        let weights = Vec::from_iter(rows.iter().map(|row| row.1));
        Some(Values::Packed { values: data.select(rows.iter().map(|row| row.0)), weights, ess })
    }

    fn named(&self, slot: Slot, mass: Option<f64>, values: Values) -> Tally {
        Tally { label: self.labels.label(slot).clone(), index: slot.index as usize, mass, values }
    }

    pub fn tally(&mut self, slot: Slot, mass: Option<f64>, entries: &[Entry]) -> Result<Tally> {
        let ess = self.ess_bound.map(|bound| self.unrelated_size(entries).min(bound));
        if let Some(values) = self.packed(entries, ess) {
            return Ok(self.named(slot, mass, values));
        }
        let of_one_kind = match entries.first().map(|entry| entry.value.tag()) {
            Some(Tag::Int) => of_one_kind(entries, Tag::Int, |bits| Datum::Int(bits as i64)),
            Some(Tag::Float) => of_one_kind(entries, Tag::Float, |bits| Datum::Float(f64::from_bits(bits))),
            _ => None,
        };
        if of_one_kind.is_none() && entries.iter().any(|entry| self.heap.holds_symbolic(entry.value)) {
            let values = self.believed(entries, ess)?;
            return Ok(self.named(slot, mass, values));
        }
        if let Some(ess) = ess.filter(|_| self.may_be_related(slot, entries)) {
            let mut values = of_one_kind.map_or_else(|| self.exported_apart(entries), Ok)?;
            values.retain(|row| row.1 > 0.0);
            let mut ancestries = Vec::with_capacity(values.len());
            ancestries.extend(entries.iter().filter(|entry| entry.weight > 0.0).map(|entry| entry.ancestry));
            return Ok(self.named(slot, mass, Values::Particles { values, ancestries, ess }));
        }
        let mut values = of_one_kind.map_or_else(|| self.exported(entries), Ok)?;
        values.retain(|row| row.1 > 0.0);
        Ok(self.named(slot, mass, Values::Weighted { values, ess }))
    }

    /// The effective sample size that the weights of `entries` suggest.
    fn unrelated_size(&self, entries: &[Entry]) -> f64 {
        match self.labels.merges_particles {
            true => f64::INFINITY,
            false => effective_size(entries.iter().map(|entry| (entry.weight, entry.ess))),
        }
    }

    /// Whether the ancestries of `entries` bear on their error. They do not where the program gave all one value, and an
    /// outer query has no use for them.
    fn may_be_related(&self, slot: Slot, entries: &[Entry]) -> bool {
        !self.keeps_logs
            && entries.iter().any(|entry| entry.ancestry.is_some())
            && (self.labels.has_copies(slot) || entries.iter().any(|entry| !entry.value.same(entries[0].value)))
    }

    /// A row for each of `entries`. A large value is still exported once.
    fn exported_apart(&mut self, entries: &[Entry]) -> Result<Vec<(Datum, f64)>> {
        let mut values = Vec::with_capacity(entries.len());
        for copies in entries.chunk_by(|a, b| a.value.identity() == b.value.identity()) {
            if copies.iter().any(|entry| entry.weight > 0.0) {
                let value = copies[0].value;
                let datum = value.as_datum().map_or_else(|| self.export(value), Ok)?;
                values.extend(copies.iter().map(|entry| (datum.clone(), entry.weight)));
            }
        }
        Ok(values)
    }

    /// As [`Tallier::tally`], for entries whose weights are logs. It leaves them as any numbers.
    pub fn tally_logs(&mut self, slot: Slot, mass: Option<f64>, entries: &mut [Entry]) -> Result<Tally> {
        let mut weights: SmallVec<[f64; 8]> = entries.iter().map(|entry| entry.weight).collect();
        let log_weights = (self.keeps_logs && any_faint(weights.iter().copied())).then(|| weights.clone());
        exponentiate(&mut weights);
        entries.iter_mut().zip(weights).for_each(|(entry, weight)| entry.weight = weight);
        let mut tally = self.tally(slot, mass, entries)?;
        if let (Some(log_weights), &Values::Weighted { ess, .. }) = (log_weights, &tally.values)
            && !entries.iter().any(|entry| self.heap.holds_symbolic(entry.value))
        {
            let possible = entries.iter().zip(log_weights).filter(|(_, log_weight)| *log_weight > f64::NEG_INFINITY);
            let values = possible.map(|(entry, log_weight)| Ok((self.export(entry.value)?, log_weight)));
            tally.values = Values::Logs { values: values.collect::<Result<_>>()?, ess };
        }
        Ok(tally)
    }

    pub fn certain(&mut self, slot: Slot, value: Value) -> Result<Tally> {
        self.tally(slot, Some(1.0), &[Entry::new(value, 1.0, 1.0)])
    }

    /// The tally of exact `masses`, if `values` are rising numbers and each is possible. Those need no sorting or grouping.
    pub fn dense(&mut self, slot: Slot, mass: Option<f64>, values: &'a [Value], masses: &[f64]) -> Option<Tally> {
        if !std::ptr::eq(self.support, values) {
            self.numbers = values.iter().map(|value| value.as_datum()).collect::<Option<_>>().and_then(Support::of);
            self.support = values;
        }
        let is_dense = self.ess_bound.is_none() && masses.iter().fold(true, |all, &mass| all & (mass > 0.0));
        let values = self.numbers.as_ref().filter(|_| is_dense)?.weighed(masses);
        Some(self.named(slot, mass, values))
    }

    pub(super) fn exported(&mut self, entries: &[Entry]) -> Result<Vec<(Datum, f64)>> {
        let mut values = Vec::with_capacity(entries.len().min(1024));
        // A large value is exported once, however many edges carry it.
        let mut compound: IndexMap<Identity, f64, FxBuildHasher> = IndexMap::default();
        for entry in entries.iter().filter(|entry| entry.weight > 0.0) {
            match entry.value.as_datum() {
                Some(datum) => values.push((datum, entry.weight)),
                None => *compound.entry(entry.value.identity()).or_default() += entry.weight,
            }
        }
        for (value, weight) in compound {
            values.push((self.export(value.value())?, weight));
        }
        Ok(values)
    }
}

/// The rows of `entries`, if all have `tag`. These are written in place, where those of mixed kinds are built and copied.
#[inline]
fn of_one_kind(entries: &[Entry], tag: Tag, datum: impl Fn(u64) -> Datum) -> Option<Vec<(Datum, f64)>> {
    let rows = || entries.iter().map(|entry| (datum(entry.value.bits()), entry.weight)).collect();
    entries.iter().all(|entry| entry.value.is(tag)).then(rows)
}
