//! Keys: a few bits for each union, so that two runs have equal futures if they have equal keys.
//!
//! A layout is made afresh for each merge, so the shape of a state need never settle. A key's bits are zeros under a case
//! that its run lacks, and sequences have their gaps closed, so equal values have equal keys.

use rustc_hash::FxHashMap;

use super::bitsets::transpose;
use super::nodes::{Kind, Part};
use super::{Attempt, Bits, Field, GiveUp, Mask, Unions, deeper};
use crate::value::{Heap, Holds, Identity, Roots, Value};

/// A part that a run has if its key has `code` in `field`.
pub(super) struct CodedPart {
    pub field: Field,
    pub code: usize,
    /// In a map.
    pub key: Value,
    pub value: Value,
}

/// The nodes that the symbolic values of packed values stand for.
#[derive(Default)]
pub struct Layout {
    nodes: Vec<(Kind, Vec<CodedPart>)>,
}

/// A layout in the making.
#[derive(Default)]
pub struct Packer {
    pub layout: Layout,
    /// For each bit of a key, the runs in which it is set.
    pub planes: Vec<Mask>,
    /// By a value and the runs that hold it. A part that several values share has its fields once.
    packed: FxHashMap<(Identity, Mask), Value>,
}

impl Packer {
    /// A field that has the number of each of `cases` in its runs, and 0 in all that are not `within`.
    pub fn field(&mut self, unions: &mut Unions, cases: &[Mask], within: Mask) -> Field {
        let width = cases.len().next_power_of_two().ilog2() as usize;
        if width == 0 {
            return Field::default();
        }
        if self.planes.len() % 64 + width > 64 {
            self.planes.resize(self.planes.len().next_multiple_of(64), Mask::NONE);
        }
        for bit in 0..width {
            let with_bit: Vec<Mask> =
                (0..cases.len()).filter(|code| code >> bit & 1 == 1).map(|code| cases[code]).collect();
            let plane = unions.masks.any(&with_bit);
            self.planes.push(unions.masks.and(plane, within));
        }
        Field { start: self.planes.len() - width, width }
    }

    /// `value`, which the runs `within` hold, with nodes of the layout in place of its own.
    pub fn pack(&mut self, unions: &mut Unions, value: Value, within: Mask) -> Attempt<Value> {
        if !value.may_hold(Holds::Symbolic) {
            return Ok(value);
        }
        if let Some(&known) = self.packed.get(&(value.identity(), within)) {
            return Ok(known);
        }
        unions.spend(60)?;
        let packed = deeper(|| match unions.nodes.kind(value) {
            Some(kind) => self.pack_node(unions, kind, value, within),
            None => {
                let mut cells = unions.heap().live_cells(value);
                cells.iter_mut().try_for_each(|cell| self.pack(unions, *cell, within).map(|packed| *cell = packed))?;
                Ok(unions.heap_mut().rebuilt(value, &cells))
            }
        })?;
        self.packed.insert((value.identity(), within), packed);
        Ok(packed)
    }

    fn pack_node(&mut self, unions: &mut Unions, kind: Kind, node: Value, within: Mask) -> Attempt<Value> {
        unions.path = within;
        let mut parts = unions.nodes.copy_of_parts(node);
        parts.retain(|part| unions.takes(part.guard));
        let mut coded = Vec::with_capacity(parts.len());
        match (kind, &parts[..]) {
            (Kind::Union, []) => return Ok(Value::NIL),
            (Kind::Union, [only]) => return self.pack(unions, only.value, within),
            (Kind::Union, _) => {
                let field = self.field(unions, &parts.iter().map(|case| case.guard).collect::<Vec<_>>(), within);
                for (code, case) in parts.iter().enumerate() {
                    let value = self.pack_part(unions, case, within)?;
                    coded.push(CodedPart { field, code, key: Value::NIL, value });
                }
            }
            (Kind::Choice(_), _) => {
                let value = self.pack_alternatives(unions, parts.first().ok_or(GiveUp)?.value, within)?;
                coded.push(CodedPart { field: Field::default(), code: 0, key: Value::NIL, value });
            }
            _ => {
                if kind.is_sequence() {
                    parts = unions.compact(&parts)?;
                } else {
                    unions.sort_by_key(&mut parts);
                }
                for part in &parts {
                    let value = self.pack_part(unions, part, within)?;
                    coded.push(self.optional(unions, kind, part, value, within));
                }
            }
        }
        Ok(self.add(kind, coded))
    }

    fn add(&mut self, kind: Kind, parts: Vec<CodedPart>) -> Value {
        self.layout.nodes.push((kind, parts));
        Value::symbolic(self.layout.nodes.len() as u32 - 1)
    }

    fn pack_part(&mut self, unions: &mut Unions, part: &Part, within: Mask) -> Attempt<Value> {
        unions.path = within;
        let is_narrower = part.value.may_hold(Holds::Symbolic) && unions.takes(!part.guard);
        let within = if is_narrower { unions.masks.and(within, part.guard) } else { within };
        self.pack(unions, part.value, within)
    }

    fn optional(&mut self, unions: &mut Unions, kind: Kind, part: &Part, value: Value, within: Mask) -> CodedPart {
        unions.path = within;
        let is_optional = unions.takes(!part.guard);
        let field = if is_optional { self.field(unions, &[Mask::NONE, part.guard], within) } else { Field::default() };
        let key = if kind.is_map() { unions.keys.value(part.key) } else { Value::NIL };
        CodedPart { field, code: usize::from(is_optional), key, value }
    }

    /// The alternatives of a choice are often next states, which share nearly all their unions. They keep their slots and
    /// share their fields, at the risk of a merge that waits until after the draw.
    fn pack_alternatives(&mut self, unions: &mut Unions, given: Value, within: Mask) -> Attempt<Value> {
        let Some(kind) = unions.nodes.kind(given).filter(|kind| kind.is_sequence()) else {
            return self.pack(unions, given, within);
        };
        let mut coded = Vec::new();
        for part in unions.nodes.copy_of_parts(given) {
            unions.path = within;
            if unions.takes(part.guard) {
                let value = self.pack(unions, part.value, within)?;
                coded.push(self.optional(unions, kind, &part, value, within));
            }
        }
        Ok(self.add(kind, coded))
    }
}

impl Layout {
    /// Sets the bits of `key` that a packed value depends on.
    pub fn mark_fields(&self, heap: &Heap, value: Value, key: &mut [u64]) {
        let (mut pending, mut is_seen) = (vec![value], vec![false; self.nodes.len()]);
        while let Some(value) = pending.pop() {
            heap.search(value, Holds::Symbolic, |inner| {
                let Some(node) = inner.as_node().filter(|&node| !std::mem::replace(&mut is_seen[node as usize], true))
                else {
                    return;
                };
                for CodedPart { field, value, .. } in &self.nodes[node as usize].1 {
                    key[field.start / 64] |= ((1 << field.width) - 1) << (field.start % 64);
                    pending.push(*value);
                }
            });
        }
    }

    /// How many nodes it has. Those that are added later can be dropped again.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn truncate(&mut self, size: usize) {
        self.nodes.truncate(size);
    }

    pub(super) fn node(&self, node: u32) -> (Kind, &[CodedPart]) {
        let (kind, parts) = &self.nodes[node as usize];
        (*kind, parts)
    }
}

impl Roots for Layout {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        for part in self.nodes.iter_mut().flat_map(|node| &mut node.1) {
            relocate(&mut part.key);
            relocate(&mut part.value);
        }
    }
}

/// Turns packed values back into unions over the states that have some keys.
pub struct Unpacker<'l> {
    layout: &'l Layout,
    planes: Vec<Bits>,
    unpacked: FxHashMap<Identity, Value>,
}

impl<'l> Unpacker<'l> {
    /// `keys` has so many `words` for each state.
    pub fn new(unions: &mut Unions, layout: &'l Layout, keys: &[u64], words: usize) -> Unpacker<'l> {
        let (states, width) = (keys.len() / words, unions.masks.bitsets.width());
        let mut planes = Vec::with_capacity(64 * words);
        let mut transposed = vec![0; 64 * width];
        for word in 0..words {
            for block in 0..width {
                // The last state fills the last block, so that a bit which all states share makes a uniform bitset.
                let mut square = std::array::from_fn(|row| keys[(64 * block + row).min(states - 1) * words + word]);
                transpose(&mut square);
                square.into_iter().enumerate().for_each(|(bit, own)| transposed[bit * width + block] = own);
            }
            planes.extend(
                transposed.chunks(width).map(|plane| unions.masks.bitsets.build(|own| own.copy_from_slice(plane))),
            );
        }
        Unpacker { layout, planes, unpacked: FxHashMap::default() }
    }

    /// For each code, the states that have it in `field`.
    pub fn cases(&self, unions: &mut Unions, field: Field) -> Vec<Mask> {
        let mut cases = vec![Mask::ALL];
        for &plane in &self.planes[field.start..][..field.width] {
            let with_bit: Vec<Mask> = cases.iter().map(|&case| unions.masks.and(case, Mask::of(plane))).collect();
            cases.iter_mut().for_each(|case| *case = unions.masks.and(*case, Mask::of(!plane)));
            cases.extend(with_bit);
        }
        cases
    }

    /// A case that no state has is dropped.
    pub fn unpack(&mut self, unions: &mut Unions, value: Value) -> Attempt<Value> {
        if !value.may_hold(Holds::Symbolic) {
            return Ok(value);
        }
        if let Some(&known) = self.unpacked.get(&value.identity()) {
            return Ok(known);
        }
        unions.spend(60)?;
        let unpacked = deeper(|| match value.as_node() {
            Some(node) => self.unpack_node(unions, &self.layout.nodes[node as usize]),
            None => {
                let mut cells = unions.heap().live_cells(value);
                cells.iter_mut().try_for_each(|cell| self.unpack(unions, *cell).map(|own| *cell = own))?;
                Ok(unions.heap_mut().rebuilt(value, &cells))
            }
        })?;
        self.unpacked.insert(value.identity(), unpacked);
        Ok(unpacked)
    }

    fn unpack_node(&mut self, unions: &mut Unions, (kind, coded): &(Kind, Vec<CodedPart>)) -> Attempt<Value> {
        let mut parts = Vec::with_capacity(coded.len());
        for alike in coded.chunk_by(|a, b| a.field == b.field) {
            let guards = self.cases(unions, alike[0].field);
            for part in alike.iter().filter(|part| guards[part.code] != Mask::NONE) {
                let (guard, value) = (guards[part.code], self.unpack(unions, part.value)?);
                parts.push(match kind {
                    Kind::Set => unions.entry(*kind, guard, value, value)?,
                    Kind::Map | Kind::SortedMap => unions.entry(*kind, guard, part.key, value)?,
                    _ => Part::new(guard, value),
                });
            }
        }
        parts.sort_by_key(|part| part.key);
        Ok(match kind {
            Kind::Union => unions.union(&parts),
            Kind::Choice(_) => unions.nodes.add(*kind, &parts),
            _ => unions.collection(*kind, parts),
        })
    }
}
