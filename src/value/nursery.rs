//! The arena in which values are born.

use super::epoch::{Epoch, Epochs};
use super::{Tag, Value, YOUNG};

/// Young values. A [`super::Heap`] reads and makes them, and lends this out in between.
#[derive(Default)]
pub struct Nursery {
    /// Whoever frees some of them begins an epoch.
    pub(super) cells: Vec<Value>,
    pub(super) epochs: Epochs,
}

impl Nursery {
    /// The number of cells in use.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.cells.len()
    }

    /// Frees every value, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.release(0);
    }

    #[inline(always)]
    pub(super) fn release(&mut self, top: usize) {
        debug_assert!(top <= self.size(), "regions end in the reverse of the order in which they began");
        self.cells.truncate(top);
        self.epochs.begin(top, Epoch::fresh());
    }

    /// Fails on a young value that is stale, in a build with debug assertions.
    #[inline(always)]
    pub(super) fn check(&self, value: Value) {
        value.epoch.check(self.epochs.before(value.range().end));
    }

    /// The value made of the cells from `start` on.
    #[inline(always)]
    pub(super) fn finish(&self, tag: Tag, start: usize) -> Value {
        Value::span(tag, YOUNG, start, self.size() - start, self.epochs.before(self.size()))
    }

    #[inline(always)]
    pub(super) fn alloc(&mut self, tag: Tag, cells: &[Value]) -> Value {
        let start = self.size();
        self.cells.extend_from_slice(cells);
        self.finish(tag, start)
    }
}
