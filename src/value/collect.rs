//! Collects a nursery by Cheney's algorithm, which needs no stack however deep the data.

use super::{Epoch, Heap, Nursery, Value};

/// Scratch space for collecting.
#[derive(Default)]
pub struct Collector {
    /// Where each span that has been copied was, and where it is.
    moves: Vec<[u64; 2]>,
    /// By a span's old last cell, its place in `moves`. An entry counts only if that move agrees, so none is ever cleared.
    move_at: Vec<u32>,
    /// It is kept since a large one would be paged in anew each time.
    survivors: Vec<Value>,
    /// That of the survivors.
    epoch: Epoch,
}

impl Collector {
    pub fn collect(&mut self, heap: &mut Heap, floor: usize, roots: impl FnOnce(&mut dyn FnMut(&mut Value))) {
        debug_assert!(floor <= heap.top(), "what is pinned has not been freed");
        self.epoch = Epoch::fresh();
        self.moves.clear();
        self.move_at.resize(self.move_at.len().max(heap.top() - floor), 0);
        let mut survivors = std::mem::take(&mut self.survivors);
        roots(&mut |root| *root = self.moved(*root, &heap.young, floor, &mut survivors));
        let mut scanned = 0;
        while let Some(&cell) = survivors.get(scanned) {
            survivors[scanned] = self.moved(cell, &heap.young, floor, &mut survivors);
            scanned += 1;
        }
        heap.young.cells.truncate(floor);
        heap.young.epochs.begin(floor, self.epoch);
        heap.young.cells.append(&mut survivors);
        self.survivors = survivors;
    }

    /// `value` as it will be once `survivors` lie at `floor`. The cells that this adds to them have yet to be moved.
    #[inline(always)]
    fn moved(&mut self, value: Value, young: &Nursery, floor: usize, survivors: &mut Vec<Value>) -> Value {
        if !value.is_young() {
            return value;
        }
        young.check(value);
        // A vector that has grown in place may start below the floor, and end above it.
        if value.range().end <= floor {
            return value;
        }
        let place = &mut self.move_at[value.range().end - 1 - floor];
        if let Some(&[from, to]) = self.moves.get(*place as usize)
            && from == value.bits
        {
            return Value { bits: to, epoch: self.epoch, ..value };
        }
        let moved = value.at_offset(floor + survivors.len(), self.epoch);
        survivors.extend_from_slice(&young.cells[value.range()]);
        *place = self.moves.len() as u32;
        self.moves.push([value.bits, moved.bits]);
        moved
    }
}
