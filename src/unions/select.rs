//! Joins the values that different runs have into one. Values of one shape are joined part by part, so unions sink to
//! the leaves, and runs that hold equal values come to hold the same case of each union.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::nodes::{Kind, Part, Parts};
use super::{Attempt, GiveUp, Mask, Unions, deeper};
use crate::value::{FLAT, Items, Tag, Value};

/// With more cases than this, equal ones are found by their hashes.
const MOST_SEARCHED: usize = 16;
/// The most pairs of spans that are compared to find two values identical.
const EFFORT: usize = 256;

/// What values must share to be joined part by part.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Any two collections of this kind can be.
    Collection(Kind),
    /// Maps that know their order need the same keys, in the same order.
    OrderedMap,
    /// Closures of one lambda, frames at one instruction, and reduced values.
    Cells(Tag, usize, usize),
    /// It stays whole, as a case of its own.
    Whole,
}

impl Unions<'_, '_> {
    /// `yes` in the runs of `mask`, and `no` in the others.
    pub(super) fn either(&mut self, mask: Mask, yes: Value, no: Value) -> Attempt<Value> {
        match mask {
            Mask::ALL => Ok(yes),
            Mask::NONE => Ok(no),
            _ => self.select(&[Part::new(mask, yes), Part::new(!mask, no)]),
        }
    }

    /// The value that is each case's in the runs of its guard, and anything in other runs. The guards are disjoint.
    #[inline]
    pub fn select(&mut self, cases: &[Part]) -> Attempt<Value> {
        match cases.split_first() {
            None => Ok(Value::NIL),
            Some((first, others)) if others.iter().all(|other| other.value.same(first.value)) => Ok(first.value),
            _ => self.select_among_several(cases),
        }
    }

    fn select_among_several(&mut self, cases: &[Part]) -> Attempt<Value> {
        self.spend(40 + 10 * cases.len())?;
        let (cases, mut flat) = (self.with_majority_joined(cases), Parts::new());
        for case in &cases {
            let whole = [Part::sure(case.value)];
            let inner = if self.nodes.is_union(case.value) { self.nodes.parts(case.value) } else { &whole };
            for inner in inner {
                let guard = self.masks.and(case.guard, inner.guard);
                if guard != Mask::NONE {
                    flat.push(Part::new(guard, inner.value));
                }
            }
        }
        let groups = self.group(&mut flat)?;
        let mut joined = Parts::new();
        let mut start = 0;
        for &(shape, end) in &groups {
            let members = &flat[std::mem::replace(&mut start, end)..end];
            let guard = match (groups.len(), joined.first()) {
                (1, _) => Mask::ALL,
                (2, Some(other)) => !other.guard,
                _ => self.any_guard(members),
            };
            joined.push(Part::new(guard, self.join_alike(shape, members)?));
        }
        // Only the machine can force a lazy sequence, and it would not find one in a union.
        if joined.len() > 1 && joined.iter().any(|case| self.is_unforced(case.value)) {
            return Err(GiveUp);
        }
        Ok(self.union(&joined))
    }

    pub(super) fn is_unforced(&self, value: Value) -> bool {
        value.is_seq() && self.heap().length(value).is_none()
    }

    /// The runs that have any of `parts`.
    pub(super) fn any_guard(&mut self, parts: &[Part]) -> Mask {
        let guards: SmallVec<[Mask; 16]> = parts.iter().map(|part| part.guard).collect();
        self.masks.any(&guards)
    }

    /// `cases`, but that if most have one value, a single case stands for those, and has all the runs of no other.
    ///
    /// Each outcome of a draw changes a few parts of a state, so this spares a union of all the others' guards at each.
    fn with_majority_joined(&mut self, cases: &[Part]) -> Parts {
        let Some(usual) = majority(cases, |case| case.value.identity()) else { return Parts::from_slice(cases) };
        let mut joined: Parts = cases.iter().filter(|case| !case.value.same(usual.value)).copied().collect();
        let guard = !self.any_guard(&joined);
        joined.insert(0, Part { guard, ..usual });
        joined
    }

    /// The runs that are in the second mask of the pair whose first they are in. The first masks are disjoint.
    pub(super) fn select_mask(&mut self, pairs: &[(Mask, Mask)]) -> Mask {
        let usual = majority(pairs, |pair| pair.1).or(pairs.first().copied()).map_or(Mask::NONE, |pair| pair.1);
        let (mut unusual, mut selected) = (SmallVec::<[Mask; 16]>::new(), SmallVec::<[Mask; 16]>::new());
        for &(guard, mask) in pairs.iter().filter(|pair| pair.1 != usual) {
            unusual.push(guard);
            if mask != Mask::NONE {
                selected.push(self.masks.and(guard, mask));
            }
        }
        if usual != Mask::NONE {
            let others = !self.masks.any(&unusual);
            selected.push(self.masks.and(others, usual));
        }
        self.masks.any(&selected)
    }

    /// Sorts `cases` into groups that become one case each, and gives the shape and the end of each.
    fn group(&mut self, cases: &mut Parts) -> Attempt<SmallVec<[(Shape, usize); 8]>> {
        let mut shapes: SmallVec<[Shape; 8]> = cases.iter().map(|case| self.shape(case.value)).collect();
        self.keep_constants_whole(cases, &mut shapes);
        // The first case of each group, and how many it has.
        let mut groups = SmallVec::<[(usize, usize); 8]>::new();
        let mut by_hash = HashTable::<(u64, usize)>::new();
        let mut searched = SmallVec::<[usize; 8]>::new();
        let is_many = cases.len() > MOST_SEARCHED;
        for number in 0..cases.len() {
            let (value, shape) = (cases[number].value, shapes[number]);
            let fits = |group: usize| {
                shapes[groups[group].0] == shape && self.are_alike(shape, cases[groups[group].0].value, value)
            };
            let group = if is_many && shape == Shape::Whole {
                let hash = self.heap().hash(value);
                let entry = by_hash.entry(hash, |known| known.0 == hash && fits(known.1), |known| known.0);
                entry.or_insert((hash, groups.len())).get().1
            } else {
                let found = searched.iter().copied().find(|&group| fits(group));
                self.spend(searched.len())?;
                if found.is_none() {
                    searched.push(groups.len());
                }
                found.unwrap_or(groups.len())
            };
            if group == groups.len() {
                groups.push((number, 0));
            }
            groups[group].1 += 1;
            cases[number].key = group as u32;
        }
        if groups.len() > 1 && groups.len() < cases.len() {
            cases.sort_by_key(|case| case.key);
        }
        let mut end = 0;
        let bounded = groups.iter().map(|&(first, size)| {
            end += size;
            (shapes[first], end)
        });
        Ok(bounded.collect())
    }

    fn shape(&self, value: Value) -> Shape {
        let heap = self.heap();
        match value.tag() {
            Tag::Symbolic => {
                self.nodes.kind(value).filter(|kind| kind.is_collection()).map_or(Shape::Whole, Shape::Collection)
            }
            _ if !value.is_compound() => Shape::Whole,
            tag @ (Tag::Closure | Tag::Frame | Tag::Node) => Shape::Cells(tag, value.extra(), value.width()),
            _ if value.is_vector() => Shape::Collection(Kind::Vector),
            _ if value.is_seq() && heap.length(value).is_some() => Shape::Collection(Kind::List),
            _ => match self.table_kind(value) {
                Some(kind) => Shape::Collection(kind),
                None if value.is_map() => Shape::OrderedMap,
                None => Shape::Whole,
            },
        }
    }

    /// A choice among the program's own data, such as one of its rules, takes fewer bits than its parts would.
    ///
    /// That is only if every case of the shape is a constant, since one of them might equal some run's value of another.
    fn keep_constants_whole(&self, cases: &[Part], shapes: &mut [Shape]) {
        // Equal constants are one value, unless they are views of others.
        let is_interned = |value: Value| {
            let is_view = value.is_seq() && !(value.is(Tag::List) && value.extra() == 0);
            value.is_compound() && value.is_constant() && !(is_view && self.heap().length(value) <= Some(FLAT))
        };
        let mut mixed = SmallVec::<[Shape; 4]>::new();
        for (case, &shape) in cases.iter().zip(&*shapes) {
            let is_collection = matches!(shape, Shape::Collection(_) | Shape::OrderedMap);
            if is_collection && !mixed.contains(&shape) && !is_interned(case.value) {
                mixed.push(shape);
            }
        }
        for shape in shapes.iter_mut().filter(|shape| matches!(shape, Shape::Collection(_) | Shape::OrderedMap)) {
            *shape = if mixed.contains(shape) { *shape } else { Shape::Whole };
        }
    }

    fn are_alike(&self, shape: Shape, a: Value, b: Value) -> bool {
        match shape {
            Shape::Whole => self.are_identical(a, b),
            Shape::OrderedMap => self.have_same_keys(a, b),
            Shape::Collection(_) | Shape::Cells(..) => true,
        }
    }

    #[inline]
    pub(super) fn are_identical(&self, a: Value, b: Value) -> bool {
        a.same(b) || !(a.is_constant() && b.is_constant()) && self.heap().identical(a, b, &mut { EFFORT })
    }

    /// Whether two ordinary maps differ in nothing but their values.
    fn have_same_keys(&self, a: Value, b: Value) -> bool {
        let heap = self.heap();
        let are_same = |ours: &[Value], theirs: &[Value]| {
            ours.iter().zip(theirs).step_by(2).all(|(&our, &their)| self.are_identical(our, their))
        };
        // A flat map's order is in its last cell, which has an even place too.
        (a.tag(), a.extra(), a.width()) == (b.tag(), b.extra(), b.width())
            && match a.tag() {
                Tag::Map => are_same(heap.cells(a), heap.cells(b)),
                _ => a.is_map() && are_same(&heap.entries_in_order(a), &heap.entries_in_order(b)),
            }
    }

    fn join_alike(&mut self, shape: Shape, cases: &[Part]) -> Attempt<Value> {
        let first = cases[0].value;
        if shape == Shape::Whole || cases.iter().all(|case| case.value.same(first)) {
            return Ok(first);
        }
        let are_all = |test: &dyn Fn(Value) -> bool| cases.iter().all(|case| test(case.value));
        let is_by_cell = match shape {
            Shape::Collection(Kind::Vector) => are_all(&|own| own.is(Tag::Vector) && own.width() == first.width()),
            Shape::Collection(Kind::Map | Kind::SortedMap) => {
                are_all(&|own| own.is(Tag::Map) && self.have_same_keys(first, own))
            }
            Shape::OrderedMap => first.is(Tag::Map),
            shape => matches!(shape, Shape::Cells(..)),
        };
        deeper(|| match shape {
            _ if is_by_cell => self.join_cells(cases),
            Shape::Collection(kind) if kind.is_sequence() => {
                let parts = self.align_sequences(kind, cases)?;
                Ok(self.collection(kind, parts))
            }
            Shape::Collection(kind) => {
                let parts = self.align_tables(kind, cases)?;
                Ok(self.collection(kind, parts))
            }
            _ => self.join_large_maps(cases),
        })
    }

    fn join_cells(&mut self, cases: &[Part]) -> Attempt<Value> {
        let first = cases[0].value;
        self.spend(2 * cases.len() * first.width())?;
        let mut cells = Items::from_slice(self.heap().cells(first));
        let mut differs = SmallVec::<[bool; 32]>::from_elem(false, cells.len());
        for case in &cases[1..] {
            let pairs = cells.iter().zip(self.heap().cells(case.value));
            differs.iter_mut().zip(pairs).for_each(|(differs, (ours, theirs))| *differs |= !ours.same(*theirs));
        }
        let mut column = Parts::from_slice(cases);
        for place in (0..cells.len()).filter(|&place| differs[place] && !(first.is_map() && place % 2 == 0)) {
            for (own, case) in column.iter_mut().zip(cases) {
                own.value = self.heap().cells(case.value)[place];
            }
            cells[place] = self.select(&column)?;
        }
        Ok(self.heap_mut().rebuilt(first, &cells))
    }

    fn join_large_maps(&mut self, cases: &[Part]) -> Attempt<Value> {
        let mut joined = cases[0].value;
        self.spend(50 * cases.len() * joined.entry_count())?;
        for &key in self.heap().entries(joined).iter().step_by(2) {
            let own = |case: &Part| Part::new(case.guard, self.heap().lookup(case.value, key).unwrap_or_default());
            let column: Parts = cases.iter().map(own).collect();
            let value = self.select(&column)?;
            if !value.same(column[0].value) {
                joined = self.heap_mut().map_insert(joined, key, value);
            }
        }
        Ok(joined)
    }
}

/// One of the `items` whose content most of them share, if there are several (Boyer and Moore 1981).
fn majority<T: Copy, C: PartialEq>(items: &[T], content: impl Fn(&T) -> C) -> Option<T> {
    let (mut candidate, mut lead) = (items.get(2)?, 0);
    for item in items {
        if lead == 0 {
            candidate = item;
        }
        lead += if content(item) == content(candidate) { 1 } else { -1 };
    }
    let votes = items.iter().filter(|item| content(item) == content(candidate)).count();
    (2 * votes > items.len()).then_some(*candidate)
}
