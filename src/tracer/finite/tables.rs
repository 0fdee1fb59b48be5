//! Finite values: those that depend on a few discrete variables, and have a case for each joint outcome of them.
//!
//! Such a value is a symbolic one that names a table and a scope. Tables do not name their variables, so the steps of a
//! chain share them, and what is worked out for one step is looked up in the next.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

use hashbrown::HashTable;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::value::{Heap, Identity, Tag, Value};

pub type Variable = u32;
/// Variables in rising order. In a table over them, the last varies fastest.
pub type Scope = SmallVec<[Variable; 4]>;

/// Whether `value` is a finite value. Any other symbolic value stands for a node of the graph.
#[inline(always)]
pub fn is_finite(value: Value) -> bool {
    value.is_symbolic() && value.extra() != 0
}

/// What a finite value has in common with those that differ only in their variables. Any other value is itself.
#[inline(always)]
pub fn table_of(value: Value) -> Identity {
    if is_finite(value) { value.with_extra(1) } else { value }.identity()
}

/// Whether the extra field of a finite value names a variable, and not a list of them.
#[inline(always)]
pub(super) fn is_one_variable(extra: usize) -> bool {
    extra % 2 == 1
}

/// A value by cases, apart from its variables.
#[derive(Clone, Copy)]
pub enum Shape {
    Same(Value),
    /// A table, and a bit for each place in some scope whose variable it depends on.
    Table(u32, u64),
}

struct Table {
    /// Its distinct cases, in the order of the first row that has each.
    cases: Range<usize>,
    /// For each row, the number of its case.
    picks: Range<usize>,
    /// A bit for the tag of each case.
    tags: u64,
}

#[derive(Default)]
pub struct Tables {
    /// The number of outcomes of each variable, which is at least two.
    pub sizes: Vec<u32>,
    tables: Vec<Table>,
    cases: Vec<Value>,
    picks: Vec<u32>,
    index: HashTable<(u64, u32)>,
    /// Those of more than one variable.
    scopes: IndexSet<Scope, FxBuildHasher>,
    /// One young value for each content, so that equal cases are the same.
    compounds: HashTable<(u64, Value)>,
    /// The variable that stands for each finite value which has been given one.
    stand_ins: FxHashMap<Identity, Value>,
    /// The newest such variables, each with its value, until the backend takes them.
    pub definitions: Vec<(Variable, Value)>,
}

impl Tables {
    #[inline]
    pub fn scope(&self, finite: Value) -> Scope {
        let code = finite.extra();
        match is_one_variable(code) {
            true => Scope::from_buf_and_len([(code / 2) as Variable; 4], 1),
            false => Scope::from_slice(&self.scopes[code / 2 - 1]),
        }
    }

    #[inline(always)]
    pub fn cases(&self, finite: Value) -> &[Value] {
        &self.cases[self.tables[finite.bits() as usize].cases.clone()]
    }

    #[inline(always)]
    pub fn picks(&self, finite: Value) -> &[u32] {
        &self.picks[self.tables[finite.bits() as usize].picks.clone()]
    }

    /// Whether `value` is finite, and some case of it has `tag`.
    #[inline]
    pub(super) fn may_be(&self, value: Value, tag: Tag) -> bool {
        is_finite(value) && self.tables[value.bits() as usize].tags >> tag as u8 & 1 == 1
    }

    /// The cases of any value, and the one that each row has.
    #[inline(always)]
    pub fn rows<'t>(&'t self, value: &'t Value) -> (&'t [Value], &'t [u32]) {
        if is_finite(*value) { (self.cases(*value), self.picks(*value)) } else { (std::slice::from_ref(value), &[0]) }
    }

    /// All the variables of some finite values.
    #[inline]
    pub fn union(&self, parts: &[Value]) -> Scope {
        if let [only] = *parts {
            return self.scope(only);
        }
        let mut scope: Scope = parts.iter().flat_map(|&part| self.scope(part)).collect();
        scope.sort_unstable();
        scope.dedup();
        scope
    }

    /// The number of joint outcomes of `scope`, or the greatest integer.
    #[inline]
    pub fn size(&self, scope: &[Variable]) -> usize {
        scope.iter().fold(1, |size, &variable| size.saturating_mul(self.sizes[variable as usize] as usize))
    }

    /// The value that `shape` is over `scope`.
    #[inline]
    pub fn placed(&mut self, shape: Shape, scope: &[Variable]) -> Value {
        let (table, mask) = match shape {
            Shape::Same(value) => return value,
            Shape::Table(table, mask) => (table, mask),
        };
        let code = if mask.is_power_of_two() {
            2 * scope[mask.ilog2() as usize] as usize + 1
        } else {
            let own = scope.iter().enumerate().filter(|(place, _)| mask >> place & 1 == 1).map(|placed| *placed.1);
            2 * (self.scopes.insert_full(own.collect()).0 + 1)
        };
        Value::symbolic(table).with_extra(code)
    }

    /// The shape of a variable whose outcomes are `cases`, which are distinct.
    pub fn of_outcomes(&mut self, cases: &[Value]) -> Shape {
        match *cases {
            [only] => Shape::Same(only),
            _ => Shape::Table(self.add(cases, &Vec::from_iter(0..cases.len() as u32)), 1),
        }
    }

    /// A new value that stands for a collection with no table yet. No other finite value has one case.
    pub(super) fn placeholder(&mut self) -> Value {
        let (case, pick) = (self.cases.len(), self.picks.len());
        self.cases.push(Value::EMPTY_SET);
        self.picks.push(0);
        self.tables.push(Table { cases: case..case + 1, picks: pick..pick + 1, tags: 0 });
        self.placed(Shape::Table(self.tables.len() as u32 - 1, 0), &[])
    }

    /// A new variable, for a result of [`Tables::of_outcomes`].
    #[inline]
    pub fn variable(&mut self, outcomes: Shape) -> Value {
        if let Shape::Table(table, _) = outcomes {
            self.sizes.push(self.tables[table as usize].cases.len() as u32);
        }
        self.placed(outcomes, &[self.sizes.len().wrapping_sub(1) as Variable])
    }

    /// The shape that has `picks` in the rows of `scope`, without the variables that make no difference to it.
    pub(super) fn shape(&mut self, cases: &[Value], mut picks: Vec<u32>, scope: &[Variable]) -> Shape {
        if let [only] = *cases {
            return Shape::Same(only);
        }
        let (mut mask, mut stride) = (0, 1);
        for (place, &variable) in scope.iter().enumerate().rev() {
            let span = stride * self.sizes[variable as usize] as usize;
            if picks.chunks(span).all(|block| block[stride..] == block[..span - stride]) {
                picks = picks.chunks(span).flat_map(|block| &block[..stride]).copied().collect();
            } else {
                mask |= 1 << place;
                stride = span;
            }
        }
        Shape::Table(self.add(cases, &picks), mask)
    }

    fn add(&mut self, cases: &[Value], picks: &[u32]) -> u32 {
        let mut hasher = FxHasher::default();
        cases.iter().for_each(|case| case.identity().hash(&mut hasher));
        picks.hash(&mut hasher);
        let hash = hasher.finish();
        let is_equal = |&(other_hash, table): &(u64, u32)| {
            let table = &self.tables[table as usize];
            let known = self.cases[table.cases.clone()].iter().map(|case| case.identity());
            hash == other_hash
                && self.picks[table.picks.clone()] == *picks
                && known.eq(cases.iter().map(|case| case.identity()))
        };
        if let Some(&(_, table)) = self.index.find(hash, is_equal) {
            return table;
        }
        let (first_case, first_pick, table) = (self.cases.len(), self.picks.len(), self.tables.len() as u32);
        self.cases.extend_from_slice(cases);
        self.picks.extend_from_slice(picks);
        let tags = cases.iter().fold(0, |tags, case| tags | 1 << case.tag_number());
        self.tables.push(Table { cases: first_case..self.cases.len(), picks: first_pick..self.picks.len(), tags });
        self.index.insert_unique(hash, (hash, table), |entry| entry.0);
        table
    }

    /// The case of `finite` in each row of `scope`, which holds its variables.
    pub(super) fn spread(&self, finite: Value, scope: &[Variable]) -> Vec<u32> {
        let own = self.scope(finite);
        let mut rows = Vec::with_capacity(self.size(scope));
        rows.push(0);
        let mut stride = 1;
        for &variable in scope.iter().rev() {
            let (size, block) = (self.sizes[variable as usize], rows.len());
            let step = if own.contains(&variable) { stride } else { 0 };
            for outcome in 1..size {
                rows.extend_from_within(..block);
                rows[outcome as usize * block..].iter_mut().for_each(|row| *row += outcome * step);
            }
            stride *= if step == 0 { 1 } else { size };
        }
        let picks = self.picks(finite);
        rows.iter_mut().for_each(|row| *row = picks[*row as usize]);
        rows
    }

    /// The variable that stands for `finite`, if it has one.
    pub(super) fn stand_in(&self, finite: Value) -> Option<Value> {
        self.stand_ins.get(&finite.identity()).copied()
    }

    /// `finite`, over one variable that has an outcome for each case of `source`. It must be a function of that, and have
    /// the same scope.
    pub(super) fn rebased(&mut self, finite: Value, source: Value) -> Value {
        let variable = self.stand_in(source).unwrap_or_else(|| {
            let outcomes = self.of_outcomes(&Vec::from(self.cases(source)));
            self.definitions.push((self.sizes.len() as Variable, source));
            let variable = self.variable(outcomes);
            self.stand_ins.insert(source.identity(), variable);
            variable
        });
        if finite.same(source) {
            return variable;
        }
        let mut picks = vec![0; self.cases(source).len()];
        for (&outcome, &pick) in self.picks(source).iter().zip(self.picks(finite)) {
            picks[outcome as usize] = pick;
        }
        let table = self.add(&Vec::from(self.cases(finite)), &picks);
        Value::symbolic(table).with_extra(variable.extra())
    }

    /// The first value that was seen with the content of `value`, which must be pinned, and the cells that this read.
    #[inline]
    pub(super) fn interned(&mut self, heap: &Heap, value: Value) -> (Value, usize) {
        if !value.is_young() {
            return (value, 0);
        }
        let mut left = MOST_CELLS_COMPARED;
        let hash = content_hash(heap, value, &mut left);
        let cells = MOST_CELLS_COMPARED - left;
        if left == 0 {
            return (value, cells);
        }
        let is_equal = |known: &(u64, Value)| known.0 == hash && heap.identical(known.1, value, &mut { usize::MAX });
        (self.compounds.entry(hash, is_equal, |known| known.0).or_insert((hash, value)).get().1, cells)
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.cases.len() * Value::BYTES
            + size_of_val(&self.picks[..])
            + (self.tables.len() + self.scopes.len() + self.compounds.len() + self.stand_ins.len()) * 64
    }
}

/// A larger value is taken to differ from every other.
const MOST_CELLS_COMPARED: usize = 2048;

fn content_hash(heap: &Heap, value: Value, left: &mut usize) -> u64 {
    if !value.is_young() {
        return FxBuildHasher.hash_one(value.identity());
    }
    let mut hasher = FxHasher::default();
    for &cell in heap.cells(value) {
        *left = left.saturating_sub(1);
        if *left == 0 {
            break;
        }
        hasher.write_u64(content_hash(heap, cell, left));
    }
    hasher.finish()
}
