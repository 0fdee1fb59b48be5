//! Sets and maps whose keys only some runs have. A key is never symbolic: a set of unions has a guard for each value
//! that they can take. Keys are numbered, so that two tables are gone through in step.

use hashbrown::HashTable;
use rustc_hash::FxHashMap;

use super::nodes::{Kind, Part};
use super::{Attempt, GiveUp, Mask, Unions};
use crate::value::{Identity, Tag, Value};

#[derive(Default)]
pub struct Keys {
    /// The first value that had each number. Equal values have one number.
    values: Vec<Value>,
    by_identity: FxHashMap<Identity, u32>,
    by_content: HashTable<(u64, u32)>,
    /// Whether any is from a file, so that a miss may be a fault.
    has_marked: bool,
    /// The node that stands for an ordinary table, or for a union of them.
    nodes: FxHashMap<Identity, Value>,
}

impl Keys {
    pub fn clear(&mut self) {
        self.values.clear();
        self.by_identity.clear();
        self.by_content.clear();
        self.has_marked = false;
        self.nodes.clear();
    }

    pub fn value(&self, number: u32) -> Value {
        self.values[number as usize]
    }
}

impl Unions<'_, '_> {
    /// The number of a concrete value.
    pub(super) fn key_number(&mut self, key: Value) -> Attempt<u32> {
        if let Some(&number) = self.keys.by_identity.get(&key.identity()) {
            return Ok(number);
        }
        if self.is_unforced(key) {
            return Err(GiveUp);
        }
        self.spend(60)?;
        let (heap, keys) = (&self.machine.cx.heap, &mut self.keys);
        let hash = heap.hash(key);
        let is_equal = |known: &(u64, u32)| known.0 == hash && heap.equal(keys.values[known.1 as usize], key);
        let entry = keys.by_content.entry(hash, is_equal, |known| known.0);
        let number = entry.or_insert((hash, keys.values.len() as u32)).get().1;
        keys.values.extend((number as usize == keys.values.len()).then_some(key));
        keys.has_marked |= key.is_marked();
        keys.by_identity.insert(key.identity(), number);
        Ok(number)
    }

    /// Fails unless one of two equal keys can stand for the other, as `[1]` cannot for `(1)`.
    fn check_interchangeable(&self, a: Value, b: Value) -> Attempt<()> {
        let is_alike = || a.is(Tag::Float) == b.is(Tag::Float) && self.heap().interchangeable(a, b);
        if a.same(b) || is_alike() { Ok(()) } else { Err(GiveUp) }
    }

    /// A part of a table of this kind. A set's value is its key.
    pub(super) fn entry(&mut self, kind: Kind, guard: Mask, key: Value, value: Value) -> Attempt<Part> {
        let number = self.key_number(key)?;
        if kind != Kind::Set {
            self.check_interchangeable(self.keys.value(number), key)?;
        }
        Ok(Part { guard, key: number, value })
    }

    /// The kind of a set or a map, or of a union of them, unless it knows its order.
    pub(super) fn table_kind(&self, table: Value) -> Option<Kind> {
        let heap = self.heap();
        match self.nodes.kind(table) {
            Some(Kind::Union) => {
                let mut kinds = self.nodes.parts(table).iter().map(|case| self.table_kind(case.value));
                kinds.next()?.filter(|&first| kinds.all(|kind| kind == Some(first)))
            }
            Some(kind) => Some(kind).filter(|kind| kind.is_table()),
            None if table.is_set() => Some(Kind::Set),
            None if !table.is_map() => None,
            None if heap.is_sorted_map(table) => Some(Kind::SortedMap),
            None => (!heap.keeps_order && !heap.has_written_order(table)).then_some(Kind::Map),
        }
    }

    /// A node of `kind` for a table that has that kind, or for any map if it is only to be read.
    pub(super) fn table(&mut self, kind: Kind, table: Value) -> Attempt<Value> {
        if self.nodes.kind(table).is_some_and(Kind::is_table) {
            return Ok(table);
        }
        if let Some(&node) = self.keys.nodes.get(&table.identity()) {
            return Ok(node);
        }
        let entries = if table.is_symbolic() {
            self.align_tables(kind, &self.nodes.cases(table))?
        } else {
            self.spend(20 * table.entry_count())?;
            let cells = self.heap().entries(table);
            let entries = cells.chunks(if kind == Kind::Set { 1 } else { 2 });
            let entries = entries.map(|own| self.entry(kind, Mask::ALL, own[0], own[own.len() - 1]));
            let mut entries = entries.collect::<Attempt<Vec<_>>>()?;
            entries.sort_unstable_by_key(|entry| entry.key);
            entries
        };
        let node = self.nodes.add(kind, &entries);
        self.keys.nodes.insert(table.identity(), node);
        Ok(node)
    }

    /// Calls `visit` on each key that any of `tables` has, with the entry of each.
    pub(super) fn for_each_key(
        &mut self,
        kind: Kind,
        tables: impl Iterator<Item = Value>,
        mut visit: impl FnMut(&mut Self, u32, &[Option<Part>]) -> Attempt<()>,
    ) -> Attempt<()> {
        // Each table, and how many of its entries have been visited.
        let mut cursors: Vec<(Value, usize)> =
            tables.map(|table| Ok((self.table(kind, table)?, 0))).collect::<Attempt<_>>()?;
        let mut slots = Vec::with_capacity(cursors.len());
        loop {
            slots.clear();
            slots.extend(cursors.iter().map(|&(table, visited)| self.nodes.parts(table).get(visited).copied()));
            let Some(key) = slots.iter().flatten().map(|entry| entry.key).min() else { return Ok(()) };
            for (slot, (_, visited)) in slots.iter_mut().zip(&mut cursors) {
                slot.take_if(|entry| entry.key != key);
                *visited += usize::from(slot.is_some());
            }
            self.spend(8 * slots.len())?;
            visit(self, key, &slots)?;
        }
    }

    /// The entries that are those of each case in its runs.
    pub(super) fn align_tables(&mut self, kind: Kind, cases: &[Part]) -> Attempt<Vec<Part>> {
        let mut aligned = Vec::new();
        self.for_each_key(kind, cases.iter().map(|case| case.value), |unions, key, slots| {
            let joined = match kind {
                Kind::Set => Part::new(unions.join_guards(cases, slots), unions.one_member(slots.iter().flatten())?),
                _ => unions.join_slots(cases, slots)?,
            };
            aligned.push(Part { key, ..joined });
            Ok(())
        })?;
        Ok(aligned)
    }

    /// The value that stands for `members` that are equal.
    fn one_member<'p>(&self, mut members: impl Iterator<Item = &'p Part>) -> Attempt<Value> {
        let first = members.next().ok_or(GiveUp)?.value;
        members.try_for_each(|other| self.check_interchangeable(first, other.value)).map(|()| first)
    }

    /// The set of what `keep` makes of being in either set.
    pub(super) fn combine_sets(&mut self, sets: [Value; 2], keep: fn(&mut Self, Mask, Mask) -> Mask) -> Attempt<Value> {
        let mut members = Vec::new();
        self.for_each_key(Kind::Set, sets.into_iter(), |unions, key, slots| {
            let [ours, theirs] = [slots[0], slots[1]].map(|slot| slot.map_or(Mask::NONE, |member| member.guard));
            let guard = keep(unions, ours, theirs);
            if guard != Mask::NONE {
                members.push(Part { guard, key, value: unions.one_member(slots.iter().flatten())? });
            }
            Ok(())
        })?;
        Ok(self.collection(Kind::Set, members))
    }

    /// The runs in which `part` is a subset of `whole`.
    pub(super) fn subset(&mut self, part: Value, whole: Value) -> Attempt<Mask> {
        let (part, whole) = (self.table(Kind::Set, part)?, self.table(Kind::Set, whole)?);
        let mut holds = Mask::ALL;
        for place in 0..self.nodes.parts(part).len() {
            let member = self.nodes.parts(part)[place];
            let inside = self.numbered_entry(whole, member.key).map_or(Mask::NONE, |entry| entry.guard);
            let is_covered = self.masks.or(!member.guard, inside);
            holds = self.masks.and(holds, is_covered);
            if holds == Mask::NONE {
                break;
            }
        }
        Ok(holds)
    }

    fn numbered_entry(&self, table: Value, key: u32) -> Option<Part> {
        let entries = self.nodes.parts(table);
        entries.binary_search_by_key(&key, |entry| entry.key).ok().map(|place| entries[place])
    }

    /// The entry of a table's node for a concrete key. Where there is none, no run is in its guard.
    pub(super) fn look_up(&mut self, table: Value, key: Value) -> Attempt<Part> {
        // The mark of a keyword is about the maps of files, and this is none.
        let key = if key.is(Tag::Keyword) { key.unmarked() } else { key };
        let number = self.key_number(key)?;
        let entry = self.numbered_entry(table, number).unwrap_or(Part::new(Mask::NONE, Value::NIL));
        if self.keys.has_marked && !entry.is_sure() {
            let mut others = self.nodes.parts(table).iter().filter(|other| other.key != number);
            others.try_for_each(|other| self.heap().check_unequal(self.keys.value(other.key), key))?;
        }
        Ok(entry)
    }

    /// A map's node with `value` for a concrete key.
    pub(super) fn insert(&mut self, kind: Kind, map: Value, key: Value, value: Value) -> Attempt<Value> {
        let entry = self.entry(kind, Mask::ALL, key, value)?;
        let mut entries = self.nodes.copy_of_parts(map);
        match entries.binary_search_by_key(&entry.key, |own| own.key) {
            Err(place) => entries.insert(place, entry),
            Ok(place) => entries[place] = entry,
        }
        Ok(self.collection(kind, entries))
    }

    /// A table without the members of the set `keys`.
    pub(super) fn without(&mut self, kind: Kind, table: Value, keys: Value) -> Attempt<Value> {
        let (table, keys) = (self.table(kind, table)?, self.table(Kind::Set, keys)?);
        let mut entries = self.nodes.copy_of_parts(table);
        for place in 0..self.nodes.parts(keys).len() {
            let removed = self.nodes.parts(keys)[place];
            if let Ok(place) = entries.binary_search_by_key(&removed.key, |entry| entry.key) {
                entries[place].guard = self.masks.and(entries[place].guard, !removed.guard);
            }
        }
        Ok(self.collection(kind, entries))
    }

    /// For each value that any of `items` can be, the runs in which each item is that.
    pub(super) fn occurrences(&mut self, items: &[Part]) -> Attempt<Vec<Vec<Part>>> {
        let mut all = Vec::new();
        for item in items {
            for case in self.within(item.guard, |unions| unions.concrete_cases(item.value))?.unwrap_or_default() {
                let guard = self.masks.and(item.guard, case.guard);
                all.push(self.entry(Kind::Set, guard, case.value, case.value)?);
            }
        }
        self.spend(20 * all.len())?;
        all.sort_by_key(|member| member.key);
        let alike = all.chunk_by(|a, b| a.key == b.key);
        alike.map(|own| self.one_member(own.iter()).map(|_| own.to_vec())).collect()
    }

    pub(super) fn set_of(&mut self, items: &[Part]) -> Attempt<Value> {
        let members =
            self.occurrences(items)?.iter().map(|own| Part { guard: self.any_guard(own), ..own[0] }).collect();
        Ok(self.collection(Kind::Set, members))
    }

    /// The heap must keep no order.
    pub(super) fn frequencies(&mut self, items: &[Part]) -> Attempt<Value> {
        let mut entries = Vec::new();
        for own in self.occurrences(items)? {
            let (guard, count) = (self.any_guard(&own), self.count(&own)?);
            entries.push(self.entry(Kind::Map, guard, own[0].value, count)?);
        }
        Ok(self.collection(Kind::Map, entries))
    }

    /// Puts the `entries` of a table in the order that an ordinary one has.
    pub(super) fn sort_by_key(&mut self, entries: &mut [Part]) {
        self.work += 50 * entries.len() as u64;
        entries.sort_by(|a, b| self.heap().order(self.keys.value(a.key), self.keys.value(b.key)));
    }

    /// The members or the `[key value]` pairs of a table's node, sorted by key.
    pub(super) fn listing(&mut self, table: Value) -> Vec<Part> {
        let mut entries = self.nodes.copy_of_parts(table);
        self.sort_by_key(&mut entries);
        if self.nodes.kind(table) != Some(Kind::Set) {
            for entry in &mut entries {
                let pair = [self.keys.value(entry.key), entry.value];
                entry.value = self.heap_mut().vector(&pair);
            }
        }
        entries
    }
}
