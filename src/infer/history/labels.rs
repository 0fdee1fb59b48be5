//! Numbers the labels that a population predicts, and keeps the values that are predicted in packed form.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::datum::{Datum, PackedData};
use crate::fault::Result;
use crate::infer::job::result_label;
use crate::options::Options;
use crate::value::{Exporter, Heap, Identity, Roots, Tag, Value};
pub use crate::vm::RESULT;

/// The label of a run's draws where they are kept, or of their links where they are delayed. Like [`RESULT`], it is the
/// number of its slot's label.
pub const DRAW: Value = crate::belief::LINK;

/// A label, by number, and an index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub label: u32,
    pub index: u32,
}

impl Slot {
    pub const RESULT: Slot = Slot { label: 0, index: 0 };
    pub const DRAW: Slot = Slot { label: u32::MAX, index: 0 };
}

pub struct Labels {
    /// In the order in which they were first met.
    pub all: IndexSet<Datum, FxBuildHasher>,
    /// For each, the value that a run counts its predictions under.
    handles: Vec<Value>,
    /// For each, whether resampling may have left copies of one continuous draw among its values.
    has_copies: Vec<bool>,
    /// Whether particles may have merged, so that an entry says nothing of how many it stands for.
    pub merges_particles: bool,
    /// None for a label that is not asked for.
    numbers: FxHashMap<Identity, Option<u32>>,
    /// A raw value stands for a row of one of these. It has the slot and the row in place of any cells.
    packed: BTreeMap<Slot, PackedData>,
    packed_bytes: usize,
}

impl Default for Labels {
    fn default() -> Labels {
        let all = IndexSet::from_iter([result_label()]);
        Labels {
            all,
            handles: vec![RESULT],
            has_copies: vec![false],
            merges_particles: false,
            numbers: FxHashMap::default(),
            packed: BTreeMap::new(),
            packed_bytes: 0,
        }
    }
}

impl Labels {
    /// The slot of a prediction, unless `options` leave it out.
    ///
    /// `label` is read from `heap`. `handle` is the same value in the store, where it may not be readable yet.
    #[inline(always)]
    pub fn slot(
        &mut self,
        options: &Options,
        handle: Value,
        heap: &Heap,
        label: Value,
        index: usize,
    ) -> Result<Option<Slot>> {
        debug_assert!(!handle.is_young());
        self.slot_of_pinned(options, handle, heap, label, index)
    }

    /// As [`Labels::slot`], for a `handle` that may be young if it never moves.
    #[inline(always)]
    pub fn slot_of_pinned(
        &mut self,
        options: &Options,
        handle: Value,
        heap: &Heap,
        label: Value,
        index: usize,
    ) -> Result<Option<Slot>> {
        if handle.is(Tag::Raw) {
            return Ok(Some(Slot { label: handle.bits() as u32, index: index as u32 }));
        }
        let number = match self.numbers.get(&handle.identity()) {
            Some(&number) => number,
            None => self.add(options, handle, heap.export(label)?),
        };
        Ok(number.map(|label| Slot { label, index: index as u32 }))
    }

    #[cold]
    fn add(&mut self, options: &Options, handle: Value, label: Datum) -> Option<u32> {
        let number = options.reports(&label).then(|| self.all.insert_full(label).0 as u32);
        self.handles.resize(self.all.len(), handle);
        self.has_copies.resize(self.all.len(), false);
        self.numbers.insert(handle.identity(), number);
        number
    }

    pub fn label(&self, slot: Slot) -> &Datum {
        &self.all[slot.label as usize]
    }

    /// The label of `slot`, as a value of the store.
    pub fn handle(&self, slot: Slot) -> Value {
        self.handles[slot.label as usize]
    }

    /// Keeps the values of the prediction in `slot`, and gives what stands for each.
    pub fn add_packed(&mut self, slot: Slot, data: PackedData) -> impl Iterator<Item = Value> + use<> {
        let rows = 0..data.len() as u64;
        self.drop_packed(slot);
        self.packed_bytes += data.bytes();
        self.packed.insert(slot, data);
        rows.map(move |row| Value::raw(u64::from(slot.index) << 32 | row).with_extra(slot.label as usize))
    }

    pub fn drop_packed(&mut self, slot: Slot) {
        self.packed_bytes -= self.packed.remove(&slot).map_or(0, |data| data.bytes());
    }

    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes
    }

    /// The packed data and the row that a predicted `value` stands for, if it does.
    #[inline]
    pub fn packed_row(&self, value: Value) -> Option<(&PackedData, usize)> {
        let slot = Slot { label: value.extra() as u32, index: (value.bits() >> 32) as u32 };
        if value.is(Tag::Raw) { Some((self.packed.get(&slot)?, value.bits() as u32 as usize)) } else { None }
    }

    /// A predicted value as a datum.
    #[inline]
    pub fn export(&self, exporter: &mut Exporter, heap: &Heap, value: Value) -> Result<Datum> {
        self.packed_row(value).map_or_else(|| exporter.export(heap, value), |(data, row)| Ok(data.datum(row)))
    }

    /// Whether a run whose map of predictions is `counts` has made the one of `slot`.
    pub fn is_past(&self, heap: &Heap, counts: Value, slot: Slot) -> bool {
        let count = heap.lookup(counts, self.handle(slot)).and_then(Value::as_int);
        count.is_some_and(|count| count > i64::from(slot.index))
    }

    #[inline]
    pub fn note_copies(&mut self, slot: Slot) {
        if let Some(has_copies) = self.has_copies.get_mut(slot.label as usize) {
            *has_copies = true;
        }
    }

    pub fn has_copies(&self, slot: Slot) -> bool {
        self.has_copies[slot.label as usize]
    }
}

impl Roots for Labels {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.handles.visit(relocate);
        self.numbers.clear();
    }
}
