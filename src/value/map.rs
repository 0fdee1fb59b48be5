//! Maps and sets: a sorted flat span while small, and above that a 16-way trie on the key's hash.
//!
//! The contents alone fix the shape. A set lists its members sorted, and `key_order.rs` has the order of a map.

use std::cmp::Ordering;

use super::{FLAT, Heap, Items, REGION, Tag, Value, YOUNG};

const WAYS: usize = 16;

/// The most entries that stay flat at `depth`. Past the hash's last digit there is nothing left to split by.
fn flat_limit(depth: u32) -> usize {
    match depth {
        0 => FLAT,
        1..16 => 8,
        _ => usize::MAX,
    }
}

fn digit(hash: u64, depth: u32) -> usize {
    (hash >> (60 - 4 * depth)) as usize % WAYS
}

impl Value {
    #[inline]
    pub fn is_map(self) -> bool {
        self.is(Tag::Map) || self.is(Tag::BigMap)
    }

    #[inline]
    pub fn is_set(self) -> bool {
        self.is(Tag::Set) || self.is(Tag::BigSet)
    }

    /// The number of entries of a map or set.
    #[inline]
    pub fn entry_count(self) -> usize {
        if self.is_trie() { self.extra() } else { self.width() / self.stride() }
    }

    #[inline]
    fn is_trie(self) -> bool {
        self.is(Tag::BigMap) || self.is(Tag::BigSet)
    }

    /// The cells in an entry.
    #[inline]
    fn stride(self) -> usize {
        if self.is_map() { 2 } else { 1 }
    }
}

/// The bits of the distinct `items` in order, and their number, if they are a few plain names or whole numbers of one kind.
///
/// It is a sorting network, since the branches of any other sort would go at random.
#[inline(always)]
fn sorted_few(items: &[Value]) -> Option<([u64; 8], usize)> {
    let first = *items.first().filter(|first| items.len() <= 8 && !first.is_marked())?;
    let is_name = first.is(Tag::Keyword) || first.is(Tag::Symbol);
    if !(is_name || first.is(Tag::Int)) || items.iter().any(|item| item.head != first.head) {
        return None;
    }
    let sign = if is_name { 0 } else { 1 << 63 };
    let mut keys: [u64; 8] = std::array::from_fn(|place| items.get(place).unwrap_or(&first).bits ^ sign);
    macro_rules! order {
        ($(($low:literal, $high:literal))*) => {
            $((keys[$low], keys[$high]) = (keys[$low].min(keys[$high]), keys[$low].max(keys[$high]));)*
        };
    }
    order! { (0, 2) (1, 3) (4, 6) (5, 7) (0, 4) (1, 5) (2, 6) (3, 7) (0, 1) (2, 3) (4, 5) (6, 7) }
    order! { (2, 4) (3, 5) (1, 4) (3, 6) (1, 2) (3, 4) (5, 6) }
    let (mut members, mut count, mut is_tied) = ([keys[0] ^ sign; 8], 1, false);
    for pair in keys.windows(2) {
        members[count % 8] = pair[1] ^ sign;
        count += usize::from(pair[0] != pair[1]);
        // The bits of a name have only its first four bytes.
        is_tied |= (pair[0] != pair[1]) & (pair[0] >> 32 == pair[1] >> 32);
    }
    (!(is_name && is_tied)).then_some((members, count))
}

/// Moves the distinct `items` to the front and counts them, if they are few, and all plain atoms.
#[inline(always)]
fn gather_atoms(items: &mut [Value]) -> Option<usize> {
    // By a few bits of its hash, one more than the place of the member that had those last. So most items need no search.
    let (mut likely, mut count) = ([0_u8; 32], 0);
    for next in 0..items.len() {
        let item = items[next];
        let likely = &mut likely[(item.bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize];
        let known = match usize::from(*likely) {
            0 => None,
            place if items[place - 1].same(item) => continue,
            _ => items[..count].iter().position(|member| member.same(item)),
        };
        if known.is_none() {
            if count == FLAT || !item.is_atom() || item.is_marked() {
                return None;
            }
            items[count] = item;
            count += 1;
        }
        *likely = known.map_or(count, |at| at + 1) as u8;
    }
    Some(count)
}

impl Heap<'_> {
    /// A map of `[key, value, ...]`. The last of equal keys wins.
    pub(super) fn unordered_map(&mut self, cells: &[Value]) -> Value {
        self.table::<2>(Value::EMPTY_MAP, cells)
    }

    pub fn set(&mut self, members: &[Value]) -> Value {
        self.table::<1>(Value::EMPTY_SET, members)
    }

    /// As [`Heap::set`], for `members` of which no two are equal. It is quickest if they are sorted.
    pub fn set_of_distinct(&mut self, members: &mut [Value]) -> Value {
        members.sort_by(|&a, &b| self.order(a, b));
        self.set_of_sorted(members)
    }

    /// The same, for `members` that are in order already.
    pub fn set_of_sorted(&mut self, members: &[Value]) -> Value {
        self.arrange(Value::EMPTY_SET, members, 0)
    }

    /// The set of the items of a flat collection, if they are atoms and it is flat too.
    #[inline]
    pub fn set_of_atoms(&mut self, collection: Value) -> Option<Value> {
        let (items, start) = (self.flat_items(collection)?, self.top());
        if let Some((members, count)) = sorted_few(items) {
            let first = items[0];
            self.young.cells.extend_from_slice(&members.map(|bits| Value { bits, ..first }));
            self.young.cells.truncate(start + count);
            return Some(self.finish(Tag::Set, start));
        }
        self.push_cells(collection, collection.extra()..collection.width());
        let Some(count) = gather_atoms(&mut self.young.cells[start..]) else {
            self.young.release(start);
            return None;
        };
        self.young.cells.truncate(start + count);
        for next in start + 1..start + count {
            let (member, mut place) = (self.young.cells[next], next);
            while place > start && self.order(member, self.young.cells[place - 1]).is_lt() {
                self.young.cells[place] = self.young.cells[place - 1];
                place -= 1;
            }
            self.young.cells[place] = member;
        }
        Some(self.finish(Tag::Set, start))
    }

    /// The list of the value of `key` in each item of a flat collection, if they are flat maps that hold it in one place.
    #[inline]
    pub fn column_of_maps(&mut self, collection: Value, key: Value) -> Option<Value> {
        let first = *self.flat_items(collection)?.first().filter(|first| first.is(Tag::Map) && key.is_atom())?;
        let place = 2 * self.cells(first).as_chunks::<2>().0.iter().position(|entry| entry[0].same(key))?;
        let start = self.top();
        self.push_cells(collection, collection.extra()..collection.width());
        self.young.cells[start..].iter().for_each(|&item| self.check(item));
        let ((young, items), [constant, stored]) = (self.young.cells.split_at_mut(start), self.old);
        // The bits of the regions are adjacent, so they make an index.
        let regions = [constant, &*young, stored, &[]];
        for item in items {
            let (region, at) = (regions[((item.head & REGION) / YOUNG) as usize], item.offset() + place);
            match region.get(at..at + 2) {
                Some(&[own, value]) if item.is(Tag::Map) && place + 1 < item.width() && own.same(key) => *item = value,
                _ => {
                    self.young.release(start);
                    return None;
                }
            }
        }
        Some(self.finish(Tag::List, start))
    }

    fn table<const STRIDE: usize>(&mut self, empty: Value, cells: &[Value]) -> Value {
        let entries = cells.as_chunks::<STRIDE>().0;
        let mut sorted: smallvec::SmallVec<[[Value; STRIDE]; FLAT]> = smallvec::SmallVec::new();
        if entries.len() <= 2 * FLAT {
            for entry in entries {
                match sorted.iter_mut().find(|kept| self.equal(kept[0], entry[0])) {
                    Some(kept) => kept[1..].copy_from_slice(&entry[1..]),
                    None => sorted.push(*entry),
                }
            }
            sorted.sort_unstable_by(|a, b| self.order(a[0], b[0]));
        } else {
            sorted.extend_from_slice(entries);
            sorted.sort_by(|a, b| self.order(a[0], b[0]));
            sorted.dedup_by(|later, kept| {
                let repeated = self.equal(later[0], kept[0]);
                if repeated {
                    kept[1..].copy_from_slice(&later[1..]);
                }
                repeated
            });
        }
        self.arrange(empty, sorted.as_flattened(), 0)
    }

    /// A table of the kind of `like`, from sorted and distinct entries.
    fn arrange(&mut self, like: Value, sorted: &[Value], depth: u32) -> Value {
        let (flat, trie) = if like.is_map() { (Tag::Map, Tag::BigMap) } else { (Tag::Set, Tag::BigSet) };
        let count = sorted.len() / like.stride();
        if count <= flat_limit(depth) {
            return self.alloc(flat, sorted);
        }
        let mut parts: [Items; WAYS] = Default::default();
        for entry in sorted.chunks(like.stride()) {
            parts[digit(self.hash(entry[0]), depth)].extend_from_slice(entry);
        }
        let children = parts.map(|part| self.arrange(like, &part, depth + 1));
        self.alloc(trie, &children).with_extra(count)
    }

    /// The value of `key` in a map, or the member equal to it in a set.
    #[inline(always)]
    pub fn lookup(&self, table: Value, key: Value) -> Option<Value> {
        if table.is(Tag::Map) && key.is_atom() {
            let found = self.lookup_same(table, key);
            if found.is_some() || !self.may_be_spelt_otherwise(table, key) {
                return found;
            }
        }
        self.lookup_any(table, key)
    }

    #[inline(always)]
    pub fn has_member(&self, set: Value, member: Value) -> bool {
        let are_facts = set.is(Tag::Set) && member.is(Tag::Vector);
        match are_facts.then(|| self.position_of_constant(self.cells(set), 1, member)).flatten() {
            Some(found) => found.is_some(),
            None => self.lookup_any(set, member).is_some(),
        }
    }

    /// The value in a flat map of the key that is the same as `key`.
    #[inline(always)]
    pub fn lookup_same(&self, map: Value, key: Value) -> Option<Value> {
        self.cells(map).as_chunks::<2>().0.iter().find(|entry| entry[0].same(key)).map(|entry| entry[1])
    }

    /// Whether a key of a flat map may be, or be meant to be, equal to an atom that it is not the same as.
    #[inline(always)]
    pub(super) fn may_be_spelt_otherwise(&self, map: Value, key: Value) -> bool {
        key.is_marked() || self.cells(map).as_chunks::<2>().0.iter().any(|entry| entry[0].is_marked())
    }

    /// All the keys of a flat table, or those in one leaf of a trie.
    #[inline]
    pub(super) fn some_keys(&self, mut table: Value) -> impl Iterator<Item = Value> {
        while table.is_trie() {
            table = self.contents(table).iter().copied().find(|child| child.width() > 0).unwrap_or(Value::EMPTY_SET);
        }
        self.contents(table).iter().copied().step_by(table.stride())
    }

    fn lookup_any(&self, table: Value, key: Value) -> Option<Value> {
        self.entry(table, key)?.last().copied()
    }

    /// The key and value in a map, or the member in a set, for `key`.
    #[inline]
    pub(super) fn entry(&self, mut table: Value, key: Value) -> Option<&[Value]> {
        if table.is_trie() {
            let (hash, mut depth) = (self.hash(key), 0);
            while table.is_trie() {
                table = self.cells(table)[digit(hash, depth)];
                depth += 1;
            }
        }
        self.position(table, key).map(|found| &self.cells(table)[found..found + table.stride()])
    }

    /// The cell of `key` in a flat table.
    #[inline]
    fn position(&self, flat: Value, key: Value) -> Option<usize> {
        let cells = self.contents(flat);
        if key.is(Tag::Vector) && (cells.len() > 4 || key.is_constant()) {
            return self.position_of_tuple(cells, flat.stride(), key);
        }
        if key.is_atom() {
            // Only a double from a file can be equal to it with other bits.
            let mut may_be_equal = (0..cells.len())
                .step_by(flat.stride())
                .filter(|&cell| cells[cell].bits == key.bits || cells[cell].is(Tag::Float));
            return may_be_equal.find(|&cell| self.equal(key, cells[cell]));
        }
        self.scan_for(cells, flat.stride(), key)
    }

    /// A binary search. It may miss a file's 1.0 for a 1, since those are equal but do not tie.
    fn position_of_tuple(&self, cells: &[Value], stride: usize, key: Value) -> Option<usize> {
        if let Some(found) = self.position_of_constant(cells, stride, key) {
            return found;
        }
        let (mut low, mut high) = (0, cells.len() / stride);
        while low < high {
            let middle = (low + high) / 2;
            match self.order(cells[middle * stride], key) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return Some(middle * stride),
            }
        }
        if self.is_of_names(key) { None } else { self.scan_for(cells, stride, key) }
    }

    /// Equal constants have the same cells, so facts that the program has spelt out need not be read. None unless that
    /// settles where the tuple `key` is, or that it is absent.
    #[inline(always)]
    fn position_of_constant(&self, cells: &[Value], stride: usize, key: Value) -> Option<Option<usize>> {
        if !key.is_constant() || self.constants.has_copies {
            return None;
        }
        // An early exit would come at random, and cost more than the rest of the loop.
        let (mut found, mut heads) = (usize::MAX, 0);
        for (place, entry) in cells.chunks_exact(stride).enumerate() {
            heads |= entry[0].head;
            found = std::hint::select_unpredictable(entry[0].bits == key.bits, place * stride, found);
        }
        match cells.get(found) {
            Some(own) => own.same(key).then_some(Some(found)),
            None => (heads & REGION == 0 && self.is_of_names(key)).then_some(None),
        }
    }

    #[inline(always)]
    fn is_of_names(&self, tuple: Value) -> bool {
        self.cells(tuple).iter().all(|cell| cell.is_atom() && !cell.is_number())
    }

    #[inline]
    fn scan_for(&self, cells: &[Value], stride: usize, key: Value) -> Option<usize> {
        let mut cell = 0;
        while let Some(&candidate) = cells.get(cell) {
            if self.equal(key, candidate) {
                return Some(cell);
            }
            cell += stride;
        }
        None
    }

    /// A map with `value` for `key`. It keeps up the order that it has, but only [`Heap::map_assoc`] starts one.
    #[inline]
    pub fn map_insert(&mut self, map: Value, key: Value, value: Value) -> Value {
        self.with_value_replaced(map, key, value).unwrap_or_else(|| self.insert_any(map, key, value))
    }

    /// The common case of an insertion: a flat map has this very atom as a key.
    #[inline(always)]
    fn with_value_replaced(&mut self, map: Value, key: Value, value: Value) -> Option<Value> {
        if !map.is(Tag::Map) || !key.is_atom() {
            return None;
        }
        let found = self.cells(map).as_chunks::<2>().0.iter().position(|entry| entry[0].same(key))?;
        Some(self.with_cell(map, 2 * found + 1, value))
    }

    fn insert_any(&mut self, map: Value, key: Value, value: Value) -> Value {
        let changed = self.insert(map, &[key, value], None, 0);
        if map.has_trailer() && changed.entry_count() > map.entry_count() {
            self.note_added(changed, key)
        } else {
            changed
        }
    }

    pub fn set_insert(&mut self, set: Value, member: Value) -> Value {
        self.insert(set, &[member], None, 0)
    }

    fn insert(&mut self, table: Value, entry: &[Value], hash: Option<u64>, depth: u32) -> Value {
        if table.is_trie() {
            let hash = hash.unwrap_or_else(|| self.hash(entry[0]));
            let old = self.cells(table)[digit(hash, depth)];
            let new = self.insert(old, entry, Some(hash), depth + 1);
            let count = table.entry_count() + new.entry_count() - old.entry_count();
            return self.with_cell(table, digit(hash, depth), new).with_extra(count);
        }
        if let Some(found) = self.position(table, entry[0]) {
            return entry.get(1).map_or(table, |&value| self.with_cell(table, found + 1, value));
        }
        let keys = self.contents(table).iter().step_by(entry.len());
        let place = keys.take_while(|&&key| self.order(key, entry[0]).is_lt()).count() * entry.len();
        let grown = self.spliced(table, place..place, entry);
        if grown.entry_count() <= flat_limit(depth) {
            return grown;
        }
        self.rearranged(grown, depth)
    }

    /// `table` in the shape that its count now calls for.
    fn rearranged(&mut self, table: Value, depth: u32) -> Value {
        let sorted = self.entries(table);
        let arranged = self.arrange(table, &sorted, depth);
        self.trailer(table).map_or(arranged, |trailer| self.with_trailer(arranged, Some(trailer)))
    }

    /// A map or set without `key`.
    pub fn remove(&mut self, table: Value, key: Value) -> Value {
        let left = self.remove_below(table, key, 0);
        if left.entry_count() < table.entry_count() { self.note_removed(left) } else { left }
    }

    fn remove_below(&mut self, table: Value, key: Value, depth: u32) -> Value {
        if !table.is_trie() {
            let found = self.position(table, key);
            return found.map_or(table, |found| self.spliced(table, found..found + table.stride(), &[]));
        }
        let way = digit(self.hash(key), depth);
        let old = self.cells(table)[way];
        let new = self.remove_below(old, key, depth + 1);
        let count = table.entry_count() + new.entry_count() - old.entry_count();
        let shrunk = self.with_cell(table, way, new).with_extra(count);
        if count > flat_limit(depth) {
            return shrunk;
        }
        self.rearranged(shrunk, depth)
    }

    /// The `[key, value, ...]` of a map or the members of a set, sorted by key.
    pub fn entries(&self, table: Value) -> Items {
        let mut cells = Items::new();
        self.gather(table, &mut cells);
        if table.is(Tag::BigMap) {
            cells.as_chunks_mut::<2>().0.sort_unstable_by(|a, b| self.order(a[0], b[0]));
        } else if table.is(Tag::BigSet) {
            cells.sort_unstable_by(|&a, &b| self.order(a, b));
        }
        cells
    }

    /// The entry or member with the least key. Finding it spares listing and sorting them all.
    pub fn least_entry(&self, table: Value) -> Option<&[Value]> {
        if !table.is_trie() {
            return self.cells(table).get(..table.stride());
        }
        let entries = self.contents(table).iter().filter_map(|&child| self.least_entry(child));
        entries.min_by(|a, b| self.order(a[0], b[0]))
    }

    fn gather(&self, table: Value, cells: &mut Items) {
        if table.is_trie() {
            self.contents(table).iter().for_each(|&child| self.gather(child, cells));
        } else {
            cells.extend_from_slice(self.contents(table));
        }
    }
}
