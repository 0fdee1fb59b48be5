//! One worker's view of memory: the old regions to read, and a nursery to allocate in.

use smallvec::SmallVec;

use super::{Holds, Nursery, STORED, Store, Tag, Value};
use crate::fault::{Fault, Result};

/// The items of a collection, copied out of the heap so that it can grow meanwhile.
pub type Items = SmallVec<[Value; 16]>;

/// Allocation only appends, so a built-in never sees a value move. The VM collects between its ops.
pub struct Heap<'a> {
    pub(super) young: Nursery,
    /// The cells of the constants and of the store.
    pub(super) old: [&'a [Value]; 2],
    pub(super) constants: &'a Store,
    pub(super) store: &'a Store,
    /// The most cells that the nursery may hold.
    room: usize,
    /// Whether the maps that are built here remember the order of their keys.
    pub keeps_order: bool,
}

impl<'a> Heap<'a> {
    /// A heap whose nursery starts as `young`, which lends its memory too.
    pub fn new(constants: &'a Store, store: &'a Store, young: Nursery, max_memory: usize) -> Heap<'a> {
        // Collecting a nursery takes a copy of it and a table that may be twice as large. Offsets have 32 bits.
        let room = (max_memory / Value::BYTES / 4).min(u32::MAX as usize / 2);
        Heap { young, old: [&constants.cells, &store.cells], constants, store, room, keeps_order: true }
    }

    /// A heap with an empty nursery and no limit on it, for reading old values and for small jobs.
    pub fn over(constants: &'a Store, store: &'a Store) -> Heap<'a> {
        Heap::new(constants, store, Nursery::default(), usize::MAX)
    }

    pub fn constants(&self) -> &'a Store {
        self.constants
    }

    pub fn into_nursery(self) -> Nursery {
        self.young
    }

    /// The cells of a compound value.
    #[inline(always)]
    pub fn cells(&self, value: Value) -> &[Value] {
        self.check(value);
        let region = if value.is_young() { &self.young.cells } else { self.old[usize::from(value.head & STORED != 0)] };
        &region[value.range()]
    }

    /// Fails on a stale value, in a build with debug assertions.
    #[inline(always)]
    pub(super) fn check(&self, value: Value) {
        if value.is_young() {
            self.young.check(value);
        } else if !value.is_constant() {
            value.epoch.check(self.store.epoch);
        }
    }

    /// The number of cells in the nursery, which is where the next value will start.
    #[inline(always)]
    pub fn top(&self) -> usize {
        self.young.size()
    }

    /// Does `work`, and then frees every value that it has made.
    #[inline(always)]
    pub fn region<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let top = self.top();
        let result = work(self);
        self.young.release(top);
        result
    }

    /// Frees every value made since [`Heap::top`] gave `top`.
    ///
    /// It is for `vm/regions.rs` alone, as `clippy.toml` sees to. Any other code uses a region.
    #[inline]
    pub fn release(&mut self, top: usize) {
        self.young.release(top);
    }

    /// The most cells that the nursery may hold.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Checks the memory limit. Call it before building anything whose size a program chooses.
    #[inline]
    pub fn reserve(&self, cells: usize) -> Result<()> {
        if cells <= self.room.saturating_sub(self.young.size()) { Ok(()) } else { Err(Fault::out_of_memory()) }
    }

    #[inline(always)]
    pub fn push(&mut self, cell: Value) {
        self.young.cells.push(cell);
    }

    #[inline(always)]
    pub fn extend(&mut self, cells: impl Iterator<Item = Value>) {
        self.young.cells.extend(cells);
    }

    #[inline(always)]
    pub fn push_pair(&mut self, first: Value, second: Value) {
        self.young.cells.extend_from_slice(&[first, second]);
    }

    /// Pushes the cells of `value` in `part`.
    #[inline(always)]
    pub fn push_cells(&mut self, value: Value, part: std::ops::Range<usize>) {
        self.check(value);
        let part = value.offset() + part.start..value.offset() + part.end;
        if value.is_young() {
            self.young.cells.extend_from_within(part);
        } else {
            self.young.cells.extend_from_slice(&self.old[usize::from(value.head & STORED != 0)][part]);
        }
    }

    /// The value made of the cells pushed since [`Heap::top`] gave `start`.
    #[inline(always)]
    pub fn finish(&self, tag: Tag, start: usize) -> Value {
        self.young.finish(tag, start)
    }

    #[inline(always)]
    pub fn alloc(&mut self, tag: Tag, cells: &[Value]) -> Value {
        self.young.alloc(tag, cells)
    }

    /// The closure made of the name and the captures pushed since [`Heap::top`] gave `start`.
    #[inline]
    pub fn finish_closure(&self, lambda: usize, start: usize) -> Value {
        self.finish(Tag::Closure, start).with_extra(lambda).holding(Holds::Closure)
    }

    /// A copy of `value` with one cell replaced.
    #[inline(always)]
    pub fn with_cell(&mut self, value: Value, index: usize, cell: Value) -> Value {
        let start = self.top();
        self.push_cells(value, 0..value.width());
        self.young.cells[start + index] = cell;
        self.finish(value.tag(), start).with_extra(value.extra())
    }

    /// A value of the same kind as `value`, with other cells.
    pub fn rebuilt(&mut self, value: Value, cells: &[Value]) -> Value {
        let start = self.top();
        self.young.cells.extend_from_slice(cells);
        self.finish_with(value.tag(), value.extra(), start)
    }

    /// As [`Heap::finish`], for a value of any kind, with its extra field.
    #[inline(always)]
    pub fn finish_with(&self, tag: Tag, extra: usize, start: usize) -> Value {
        if tag == Tag::Closure { self.finish_closure(extra, start) } else { self.finish(tag, start).with_extra(extra) }
    }

    /// The cells of a compound value, with nil for each item that a list has dropped.
    #[inline]
    pub fn live_cells(&self, value: Value) -> Items {
        let mut cells = Items::from_slice(self.cells(value));
        if value.is(Tag::List) {
            cells[..value.extra()].fill(Value::NIL);
        }
        cells
    }

    /// A copy of `value` with the cells in `removed` replaced by `added`.
    #[inline]
    pub(super) fn spliced(&mut self, value: Value, removed: std::ops::Range<usize>, added: &[Value]) -> Value {
        let start = self.top();
        self.push_cells(value, 0..removed.start);
        self.young.cells.extend_from_slice(added);
        self.push_cells(value, removed.end..value.width());
        self.finish(value.tag(), start)
    }

    /// Calls `visit` on `root` and on every part of it that may hold `thing`, once for each shared part.
    pub fn search(&self, root: Value, thing: Holds, mut visit: impl FnMut(Value)) {
        let mut seen = rustc_hash::FxHashSet::default();
        let mut pending: Items = smallvec::smallvec![root];
        let mut unshared = 64_usize;
        while let Some(value) = pending.pop() {
            unshared = unshared.saturating_sub(1);
            if value.may_hold(thing) && (unshared > 0 || seen.insert(value.identity())) {
                visit(value);
                if value.is_compound() {
                    pending.extend(self.cells(value).iter().copied().filter(|cell| cell.may_hold(thing)));
                }
            }
        }
    }
}
