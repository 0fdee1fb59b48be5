//! What becomes of an inner run's cells when its value outlives it.

use rustc_hash::FxHashMap;

use super::Context;
use super::state::first_cell;
use crate::value::{Heap, Holds, Identity, Items, Tag, Value};

/// The value of an inner run, with each cell that the run made replaced by a *sealed* one: a [`Tag::Node`] of its last
/// content. So a `mem` function takes its table along.
pub fn sealed(cx: &mut Context, value: Value) -> Value {
    let (cells, first) = (cx.state.cells, first_cell(cx));
    let mut holds_own = false;
    cx.heap.search(value, Holds::Cell, |part| holds_own |= part.is(Tag::Cell) && part.bits() >= first);
    if holds_own { Sealer { cells, first, known: FxHashMap::default() }.seal(&mut cx.heap, value) } else { value }
}

struct Sealer {
    cells: Value,
    /// Lesser cells belong to the runs outside.
    first: u64,
    known: FxHashMap<Identity, Value>,
}

impl Sealer {
    fn seal(&mut self, heap: &mut Heap, value: Value) -> Value {
        if !value.may_hold(Holds::Cell) {
            return value;
        }
        // A cell that leads back to itself stays as it is there, since values have no cycles.
        if let Some(&known) = self.known.get(&value.identity()) {
            return known;
        }
        if value.is(Tag::Cell) {
            self.known.insert(value.identity(), value);
        }
        let sealed = stacker::maybe_grow(64 << 10, 1 << 20, || self.rebuild(heap, value));
        self.known.insert(value.identity(), sealed);
        sealed
    }

    fn rebuild(&mut self, heap: &mut Heap, value: Value) -> Value {
        let mut parts = match value.tag() {
            Tag::Cell if value.bits() >= self.first => heap.lookup(self.cells, value).into_iter().collect(),
            _ if value.is_map() || value.is_set() => heap.entries_in_order(value),
            _ if value.is_compound() => Items::from_slice(heap.cells(value)),
            _ => Items::new(),
        };
        parts.iter_mut().for_each(|part| *part = self.seal(heap, *part));
        match value.tag() {
            _ if parts.is_empty() => value,
            Tag::Cell => heap.alloc(Tag::Node, &parts),
            _ if heap.is_sorted_map(value) => heap.sorted_map(&parts),
            _ if value.is_map() => heap.map(&parts),
            _ if value.is_set() => heap.set(&parts),
            _ => heap.rebuilt(value, &parts),
        }
    }
}
