//! Numbers the labels that a population predicts.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::job::result_label;
use crate::options::Options;
use crate::value::{Heap, Identity, Roots, Tag, Value};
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
    /// Such particles have no ancestry, and on a stream no repeats either, so equal doubles may be one draw.
    pub counts_equal_doubles_once: bool,
    /// None for a label that is not asked for.
    numbers: FxHashMap<Identity, Option<u32>>,
}

impl Default for Labels {
    fn default() -> Labels {
        let all = IndexSet::from_iter([result_label()]);
        Labels {
            all,
            handles: vec![RESULT],
            has_copies: vec![false],
            merges_particles: false,
            counts_equal_doubles_once: false,
            numbers: FxHashMap::default(),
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
