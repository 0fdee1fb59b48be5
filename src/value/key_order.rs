//! The order in which a map lists its entries.
//!
//! A map's entries lie as their keys dictate. One more cell, its *trailer*, may follow them: the sequence of its keys,
//! newest first, or nil in a map that is to stay sorted. In a map from a file it is a node of the keys and the file. `=`, the order of values and the hash ignore the trailer. The
//! store does not, so two runs never merge while a listing could tell them apart.
//!
//! Most models never list a map. They run on heaps that keep no order, where equal maps are one state however they
//! were built. To list a map there is [`Fault::unordered`], and the model then runs again with orders kept.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{FLAT, FileId, FileNotes, Heap, Identity, Items, Tag, Value};
use crate::fault::{Fault, Result};

/// A constant with more items than this is data, and is not worth a copy without orders.
const MOST_ITEMS_STRIPPED: usize = 1024;

impl Value {
    /// Whether a map has a trailer.
    #[inline(always)]
    pub(super) fn has_trailer(self) -> bool {
        self.width() % 2 == 1
    }

    /// A file's map of one entry has no trailer, which would make a table of one column a third larger. Its extra
    /// field is one more than its file's number.
    #[inline(always)]
    fn file_of_lone_entry(self) -> Option<FileId> {
        self.extra().checked_sub(1).filter(|_| self.is(Tag::Map)).map(FileId)
    }
}

impl Heap<'_> {
    /// The cells of a compound value, without the trailer of a map.
    #[inline(always)]
    pub fn contents(&self, value: Value) -> &[Value] {
        let cells = self.cells(value);
        if value.is_map() { cells.as_chunks::<2>().0.as_flattened() } else { cells }
    }

    #[inline]
    pub(super) fn trailer(&self, table: Value) -> Option<Value> {
        (table.is_map() && table.has_trailer()).then(|| self.cells(table)[table.width() - 1])
    }

    pub(super) fn with_trailer(&mut self, map: Value, trailer: Option<Value>) -> Value {
        let start = self.top();
        self.push_cells(map, 0..self.contents(map).len());
        self.extend(trailer.into_iter());
        self.finish(map.tag(), start).with_extra(map.extra())
    }

    /// The keys in a map's trailer, newest first. In a trie or a row of a file, some may have been removed since.
    #[inline]
    fn written_keys(&self, map: Value) -> Option<Value> {
        let trailer = self.trailer(map).filter(|trailer| !trailer.is_nil())?;
        Some(if trailer.is(Tag::Node) { self.cells(trailer)[0] } else { trailer })
    }

    /// The file that `value` was read from, if it is a map that was, or that was made from one.
    #[inline(always)]
    pub(super) fn file_of(&self, value: Value) -> Option<&'static FileNotes> {
        let node = self.trailer(value).filter(|trailer| trailer.is(Tag::Node));
        let in_trailer = node.map(|node| FileId(self.cells(node)[1].bits as usize));
        in_trailer.or(value.file_of_lone_entry()).map(FileId::notes)
    }

    /// Whether `map` knows the order of its keys, and so has to be told that of any that are added.
    pub fn has_written_order(&self, map: Value) -> bool {
        self.written_keys(map).is_some() || map.file_of_lone_entry().is_some()
    }

    pub fn is_sorted_map(&self, map: Value) -> bool {
        self.trailer(map).is_some_and(Value::is_nil)
    }

    /// `map` with `keys`, newest first, as its order, and with the file that is in `old_trailer`. One entry needs no order.
    fn with_written_keys(&mut self, map: Value, old_trailer: Option<Value>, keys: Value) -> Value {
        let trailer = self.trailer_of(map.entry_count(), old_trailer, keys);
        self.with_trailer(map, trailer)
    }

    fn trailer_of(&mut self, entries: usize, old_trailer: Option<Value>, keys: Value) -> Option<Value> {
        match old_trailer.filter(|trailer| trailer.is(Tag::Node)) {
            Some(node) => Some(self.with_cell(node, 0, keys)),
            None => (entries > 1).then_some(keys),
        }
    }

    /// A flat map without any of `keys`, in one copy.
    pub fn without_keys(&mut self, map: Value, keys: &[Value]) -> Value {
        let stays = |own: Value| !keys.iter().any(|&key| self.equal(key, own));
        let mut cells: SmallVec<[Value; 2 * FLAT]> = SmallVec::new();
        for &[key, value] in self.contents(map).as_chunks().0.iter().filter(|entry| stays(entry[0])) {
            cells.push(key);
            cells.push(value);
        }
        if cells.len() == self.contents(map).len() {
            return map;
        }
        let mut trailer = self.trailer(map);
        // The rows of a file go on sharing one trailer.
        let is_shared = trailer.is_some_and(|trailer| trailer.is(Tag::Node) && trailer.is_constant());
        if let Some(written) = self.written_keys(map).filter(|_| !is_shared) {
            let mut kept = Items::new();
            self.for_each_run(written, |run| kept.extend(run.iter().copied().filter(|&own| stays(own))));
            let kept = self.list(&kept);
            trailer = self.trailer_of(cells.len() / 2, trailer, kept);
        }
        cells.extend(trailer);
        self.alloc(Tag::Map, &cells)
    }

    /// A map of `[key, value, ...]`, in that order. A key that comes again keeps its place, and takes its last value.
    #[inline]
    pub fn map(&mut self, cells: &[Value]) -> Value {
        let map = self.unordered_map(cells);
        if !self.keeps_order || map.entry_count() < 2 {
            return map;
        }
        let keys = self.first_keys(map, cells);
        self.with_trailer(map, Some(keys))
    }

    /// As [`Heap::map`], for one in `file`. It keeps its order on any heap.
    pub fn map_in_file(&mut self, cells: &[Value], file: FileId) -> Value {
        let map = self.unordered_map(cells);
        if map.entry_count() == 1 {
            return map.with_extra(file.0 + 1);
        }
        let keys = self.first_keys(map, cells);
        let trailer = self.alloc(Tag::Node, &[keys, Value::raw(file.0 as u64)]);
        self.with_trailer(map, Some(trailer))
    }

    /// The flat map whose `cells` are those of `model`, but for their values.
    #[inline]
    pub fn map_like(&mut self, model: Value, cells: &[Value]) -> Value {
        let start = self.top();
        self.extend(cells.iter().copied());
        self.finish(Tag::Map, start).with_extra(model.extra())
    }

    /// A map of `[key, value, ...]` that lists its keys sorted, whatever is added to it.
    pub fn sorted_map(&mut self, cells: &[Value]) -> Value {
        let map = self.unordered_map(cells);
        self.as_sorted(map)
    }

    /// `value`, but that a map with no order becomes a sorted one.
    pub fn listable(&mut self, value: Value) -> Value {
        if value.is_map() && !value.has_trailer() { self.as_sorted(value) } else { value }
    }

    /// `map` as a sorted one, which can be listed whether or not its order was kept.
    pub fn as_sorted(&mut self, map: Value) -> Value {
        self.with_trailer(map, Some(Value::NIL))
    }

    /// `map` with the entries of `[key, value, ...]` added, by building it anew.
    pub fn map_extended(&mut self, map: Value, cells: &[Value]) -> Value {
        let mut all = self.entries_in_order(map);
        all.extend_from_slice(cells);
        if let Some(file) = map.file_of_lone_entry() {
            return self.map_in_file(&all, file);
        }
        let Some(trailer) = self.trailer(map) else { return self.map(&all) };
        let extended = self.unordered_map(&all);
        if trailer.is_nil() {
            return self.as_sorted(extended);
        }
        let keys = self.first_keys(extended, &all);
        self.with_written_keys(extended, Some(trailer), keys)
    }

    /// The list of the keys of `map` by their first places in the `cells` that it was built from, newest first.
    fn first_keys(&mut self, map: Value, cells: &[Value]) -> Value {
        let mut keys: Items = cells.iter().copied().step_by(2).collect();
        if keys.len() > map.entry_count() {
            self.retain_first_of_each(map, &mut keys);
        }
        keys.reverse();
        self.list(&keys)
    }

    /// Drops the `keys` that repeat an earlier one, or that `map` lacks.
    fn retain_first_of_each(&self, map: Value, keys: &mut Items) {
        let mut seen = FxHashSet::default();
        keys.retain(|key| self.entry(map, *key).is_some_and(|entry| seen.insert(entry[0].identity())));
    }

    /// A program's map with `value` for `key`, which goes last if it is new.
    #[inline(always)]
    pub fn map_assoc(&mut self, map: Value, key: Value, value: Value) -> Value {
        let changed = self.map_insert(map, key, value);
        if changed.width() != 4 || map.width() != 2 {
            return changed;
        }
        if map.file_of_lone_entry().is_some() {
            return self.map_extended(map, &[key, value]);
        }
        if !self.keeps_order {
            return changed;
        }
        let keys = self.list(&[key, self.cells(map)[0]]);
        self.with_trailer(changed, Some(keys))
    }

    /// `map`, to whose entries `key` has just been added, with that noted in its trailer.
    pub(super) fn note_added(&mut self, map: Value, key: Value) -> Value {
        match self.written_keys(map).and_then(|keys| self.cons_on_list(key, keys)) {
            Some(keys) => self.with_written_keys(map, self.trailer(map), keys),
            None => map,
        }
    }

    /// `map`, from whose entries a key has just been removed, with its trailer put right.
    pub(super) fn note_removed(&mut self, map: Value) -> Value {
        let Some(keys) = self.written_keys(map) else { return map };
        // A trie waits until half its keys are stale, so that emptying it takes linear time.
        if map.is(Tag::BigMap) && self.length(keys) < Some(2 * map.entry_count()) {
            return map;
        }
        let keys = self.live_keys(map, keys);
        let keys = self.list(&keys);
        self.with_written_keys(map, self.trailer(map), keys)
    }

    fn live_keys(&self, map: Value, written: Value) -> Items {
        let mut keys = Items::new();
        self.for_each_run(written, |run| keys.extend_from_slice(run));
        if keys.len() > map.entry_count() {
            self.retain_first_of_each(map, &mut keys);
        }
        keys
    }

    /// The `[key, value, ...]` of a map in its written order if it knows that, and otherwise sorted.
    pub fn entries_in_order(&self, map: Value) -> Items {
        let Some(keys) = self.written_keys(map) else { return self.entries(map) };
        if map.is(Tag::Map) {
            let entries = self.contents(map).as_chunks::<2>().0;
            return self.newest_places(map, keys).iter().rev().flat_map(|&place| entries[usize::from(place)]).collect();
        }
        let keys = self.live_keys(map, keys);
        let mut cells = Items::with_capacity(2 * keys.len());
        keys.iter().rev().for_each(|&key| cells.extend_from_slice(self.entry(map, key).unwrap_or_default()));
        cells
    }

    /// The places of the entries of a flat map, in the order of the keys that are `written` in its trailer.
    #[inline]
    fn newest_places(&self, map: Value, written: Value) -> SmallVec<[u8; FLAT]> {
        let (entries, mut places, mut met) = (self.contents(map).as_chunks::<2>().0, SmallVec::new(), 0_u64);
        self.for_each_run(written, |keys| {
            for &key in keys {
                // The keys are mostly the very ones that were written.
                let same = entries.iter().position(|entry| entry[0].same(key));
                let place = same.or_else(|| entries.iter().position(|entry| self.equal(entry[0], key)));
                if let Some(place) = place.filter(|place| met >> place & 1 == 0) {
                    met |= 1 << place;
                    places.push(place as u8);
                }
            }
        });
        places
    }

    /// The list of the `[key value]` entries of a map, for a program that can see their order.
    pub(super) fn list_of_entries(&mut self, map: Value) -> Result<Value> {
        self.check_order(map)?;
        self.reserve(map.entry_count() * 3)?;
        let mut pairs = SmallVec::<[Value; FLAT]>::new();
        match self.written_keys(map).filter(|_| map.is(Tag::Map)) {
            Some(keys) => {
                for &place in self.newest_places(map, keys).iter().rev() {
                    let entry = self.cells(map).as_chunks::<2>().0[usize::from(place)];
                    pairs.push(self.alloc(Tag::Vector, &entry));
                }
            }
            None => pairs.extend(self.entries_in_order(map).as_chunks::<2>().0.iter().map(|entry| self.vector(entry))),
        }
        Ok(self.list(&pairs))
    }

    /// The `[key, value, ...]` of a map, for a program that can see their order.
    pub fn listed_entries(&self, map: Value) -> Result<Items> {
        self.check_order(map).map(|()| self.entries_in_order(map))
    }

    /// The key and value that a listing of `map` starts with.
    pub fn first_entry(&self, map: Value) -> Result<Option<&[Value]>> {
        self.check_order(map)?;
        Ok(match self.written_keys(map) {
            Some(keys) if map.is(Tag::Map) => {
                self.newest_places(map, keys).last().map(|&place| &self.cells(map)[2 * usize::from(place)..][..2])
            }
            Some(keys) => self.live_keys(map, keys).last().and_then(|&key| self.entry(map, key)),
            None => self.least_entry(map),
        })
    }

    fn check_order(&self, map: Value) -> Result<()> {
        self.check_whole(map)?;
        let is_known = self.keeps_order || map.has_trailer() || map.entry_count() < 2;
        if is_known { Ok(()) } else { Err(Fault::unordered()) }
    }

    /// The constant `value` as a heap that keeps no order would have built it. `done` has the parts stripped so far.
    pub fn without_orders(&mut self, value: Value, done: &mut FxHashMap<Identity, Value>) -> Value {
        let items = if value.is_map() || value.is_set() { Some(value.entry_count()) } else { self.length(value) };
        if !value.is_compound()
            || value.is(Tag::Str)
            || self.file_of(value).is_some()
            || items > Some(MOST_ITEMS_STRIPPED)
        {
            return value;
        }
        if let Some(&known) = done.get(&value.identity()) {
            return known;
        }
        let kept = if self.has_written_order(value) { self.contents(value) } else { self.cells(value) };
        let mut cells = Items::from_slice(kept);
        stacker::maybe_grow(64 << 10, 1 << 20, || {
            cells.iter_mut().for_each(|cell| *cell = self.without_orders(*cell, done));
        });
        let is_same = cells.len() == value.width() && cells.iter().zip(self.cells(value)).all(|(a, b)| a.same(*b));
        let stripped = if is_same { value } else { self.rebuilt(value, &cells) };
        done.insert(value.identity(), stripped);
        stripped
    }
}
