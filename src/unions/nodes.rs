//! What a symbolic value stands for: a union, or a collection with members that only some runs have.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Mask, Unions};
use crate::value::{Items, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Its parts are disjoint cases that no run can take for each other, and none is a union.
    Union,
    /// A run has the items whose guards it is in.
    List,
    Vector,
    /// The parts of these are in the order of their keys' numbers.
    Set,
    /// A map that does not know the order of its keys.
    Map,
    SortedMap,
    /// A choice among given values, which the built-in with this number would make of the one part.
    Choice(usize),
}

impl Kind {
    pub fn is_sequence(self) -> bool {
        matches!(self, Kind::List | Kind::Vector)
    }

    pub fn is_map(self) -> bool {
        matches!(self, Kind::Map | Kind::SortedMap)
    }

    pub fn is_table(self) -> bool {
        self == Kind::Set || self.is_map()
    }

    pub fn is_collection(self) -> bool {
        self.is_sequence() || self.is_table()
    }
}

/// A case, an item, a member or an entry.
#[derive(Clone, Copy)]
pub struct Part {
    pub guard: Mask,
    /// In a set or a map, the number of its key.
    pub(super) key: u32,
    pub value: Value,
}

pub type Parts = SmallVec<[Part; 8]>;

impl Part {
    #[inline]
    pub fn new(guard: Mask, value: Value) -> Part {
        Part { guard, key: 0, value }
    }

    /// One that every run has.
    #[inline]
    pub(super) fn sure(value: Value) -> Part {
        Part::new(Mask::ALL, value)
    }

    #[inline]
    pub(super) fn is_sure(&self) -> bool {
        self.guard == Mask::ALL
    }
}

struct Node {
    kind: Kind,
    parts: Range<usize>,
    /// The list of all its parts but the first, once that has been asked for.
    tail: Option<Value>,
}

#[derive(Default)]
pub struct Nodes {
    nodes: Vec<Node>,
    parts: Vec<Part>,
}

impl Nodes {
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.parts.clear();
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..]) + size_of_val(&self.parts[..])
    }

    /// The kind of `value`, if it is symbolic.
    #[inline]
    pub fn kind(&self, value: Value) -> Option<Kind> {
        value.as_node().map(|node| self.nodes[node as usize].kind)
    }

    #[inline]
    pub fn is_union(&self, value: Value) -> bool {
        self.kind(value) == Some(Kind::Union)
    }

    /// The parts of a symbolic value.
    #[inline]
    pub fn parts(&self, value: Value) -> &[Part] {
        debug_assert!(value.is_symbolic());
        &self.parts[self.nodes[value.bits() as usize].parts.clone()]
    }

    pub fn copy_of_parts(&self, value: Value) -> Vec<Part> {
        self.parts(value).to_vec()
    }

    /// The cases of a union, or else `value` alone.
    #[inline]
    pub fn cases(&self, value: Value) -> Parts {
        if self.is_union(value) { Parts::from_slice(self.parts(value)) } else { smallvec::smallvec![Part::sure(value)] }
    }

    #[inline]
    pub fn add(&mut self, kind: Kind, parts: &[Part]) -> Value {
        self.parts.extend_from_slice(parts);
        self.over(kind, self.parts.len() - parts.len()..self.parts.len())
    }

    fn over(&mut self, kind: Kind, parts: Range<usize>) -> Value {
        self.nodes.push(Node { kind, parts, tail: None });
        Value::symbolic(self.nodes.len() as u32 - 1)
    }

    /// The parts of a symbolic value, as a node of another kind.
    pub fn as_kind(&mut self, kind: Kind, value: Value) -> Value {
        let node = &self.nodes[value.bits() as usize];
        if node.kind == kind { value } else { self.over(kind, node.parts.clone()) }
    }

    /// A symbolic list without its first part. It is the same value each time, so runs that come to it apart can be joined.
    pub fn tail(&mut self, list: Value) -> Value {
        let Node { parts, tail, .. } = &self.nodes[list.bits() as usize];
        let (rest, known) = (parts.start + 1..parts.end, *tail);
        let tail =
            known.unwrap_or_else(|| if rest.is_empty() { Value::EMPTY_LIST } else { self.over(Kind::List, rest) });
        self.nodes[list.bits() as usize].tail = Some(tail);
        tail
    }
}

impl Unions<'_, '_> {
    /// The value of `cases` that are already as those of a union must be.
    #[inline]
    pub(super) fn union(&mut self, cases: &[Part]) -> Value {
        match cases {
            [] => Value::NIL,
            [only] => only.value,
            _ => self.nodes.add(Kind::Union, cases),
        }
    }

    /// True in the runs of `mask`, and false in the others.
    pub(super) fn boolean(&mut self, mask: Mask) -> Value {
        match mask {
            Mask::ALL => Value::TRUE,
            Mask::NONE => Value::FALSE,
            _ => self.union(&[Part::new(mask, Value::TRUE), Part::new(!mask, Value::FALSE)]),
        }
    }

    /// A collection of `parts`, which is an ordinary one if all runs have the same.
    pub(super) fn collection(&mut self, kind: Kind, mut parts: Vec<Part>) -> Value {
        self.work += parts.len() as u64;
        parts.retain(|part| part.guard != Mask::NONE);
        if parts.iter().all(Part::is_sure) { self.ordinary(kind, &parts) } else { self.nodes.add(kind, &parts) }
    }

    /// The collection of all of `parts`, whatever their guards.
    pub(super) fn ordinary(&mut self, kind: Kind, parts: &[Part]) -> Value {
        let mut cells: Items = match kind.is_map() {
            true => parts.iter().flat_map(|part| [self.keys.value(part.key), part.value]).collect(),
            false => parts.iter().map(|part| part.value).collect(),
        };
        kind.assemble(self.heap_mut(), &mut cells)
    }
}

impl Kind {
    /// A collection of this kind, from its items or its `[key, value, ...]`.
    pub(super) fn assemble(self, heap: &mut crate::value::Heap, cells: &mut [Value]) -> Value {
        match self {
            Kind::Vector => heap.vector(cells),
            Kind::Set => heap.set_of_distinct(cells),
            Kind::Map => heap.map(cells),
            Kind::SortedMap => heap.sorted_map(cells),
            Kind::List | Kind::Union | Kind::Choice(_) => heap.list(cells),
        }
    }
}
