//! Applies a function to finite values, case by case, and keeps their tables small.
//!
//! A value with few cases and many rows, such as a count, gets a variable of its own before its table would grow again.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::tables::{Shape, Tables, is_finite};
use super::{Attempt, Function, Obstacle};
use crate::fault::{FaultKind, Result};
use crate::library::Context;
use crate::value::{Heap, Holds, Identity, Items, Tag, Value};

/// Past this many rows a value may get a variable even at the price of its tie to the value that it was made from.
const LARGE: usize = 256;
const MOST_REMEMBERED: usize = 1 << 16;
/// The most cells that spell the operands of a call. A concrete part with more than the next goes by its address.
const LONGEST_KEY: usize = 1 << 14;
const LONGEST_SPELLING: usize = 16;
/// The work of finding a result, and that of computing one case. A unit takes about ten nanoseconds.
const WORK_PER_CALL: usize = 8;
const WORK_PER_CASE: usize = 6;
/// The case of a row that has faulted.
const FAULTED: u32 = u32::MAX;

type Parts = SmallVec<[Value; 4]>;

/// What a function gives.
#[derive(Clone, Copy)]
pub struct Tabulated<T = Value> {
    /// In a row that faults, it has any of its cases.
    pub value: T,
    /// Whether the function faults.
    pub faults: T,
    /// Whether the cases hold finite values in their turn, which no value of a run may.
    pub is_nested: bool,
}

#[derive(Default)]
pub struct Tabulator {
    pub tables: Tables,
    /// The work that may yet be done on instructions and collections, and on the rows of tables.
    pub work_left: i64,
    pub bulk_left: i64,
    /// The rows up to which a table is left to grow, and the most that it may have.
    pub few_rows: usize,
    pub most_rows: usize,
    /// Whether it has come to hold young values, which the machine must pin.
    pub has_new_values: bool,
    known: FxHashMap<Box<[Identity]>, Tabulated<Shape>>,
    key: Vec<Identity>,
    /// Large young values that hold no finite one.
    concrete: FxHashSet<Identity>,
    /// For a value of several variables that is a function of one other value of them, that one.
    sources: FxHashMap<Identity, Value>,
}

impl Tabulator {
    /// Counts some work on instructions or collections.
    #[inline]
    pub fn spend(&mut self, work: usize) -> Attempt {
        self.work_left -= work as i64;
        if self.work_left < 0 { Err(Obstacle::Laborious) } else { Ok(()) }
    }

    /// Counts some work on rows, which is about to be done.
    #[inline]
    pub fn spend_in_bulk(&mut self, work: usize) -> Attempt {
        self.bulk_left -= work as i64;
        if self.bulk_left < 0 { Err(Obstacle::Bulky) } else { Ok(()) }
    }

    /// The first value that was seen with the content of `value`.
    #[inline]
    pub fn interned(&mut self, heap: &Heap, value: Value) -> Value {
        self.has_new_values |= value.is_young();
        let (interned, cells) = self.tables.interned(heap, value);
        self.bulk_left -= cells as i64 / 4;
        interned
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.tables.bytes() + (self.sources.len() + self.concrete.len()) * 48 + self.known.len() * 160
    }

    /// What `compute` gives for `operands`, with the cases put in for the finite values of each that `is_read`.
    ///
    /// Calls with one `name` must compute alike.
    pub fn tabulate(
        &mut self,
        cx: &mut Context,
        name: Value,
        operands: &[Value],
        is_read: impl Fn(usize) -> bool,
        mut compute: impl FnMut(&mut Context, &[Value]) -> Result<Value>,
    ) -> Attempt<Tabulated> {
        self.spend(WORK_PER_CALL)?;
        let (mut parts, mut varying) = (Parts::new(), SmallVec::<[usize; 4]>::new());
        self.key.clear();
        self.key.push(name.identity());
        for (index, &operand) in operands.iter().enumerate() {
            if !is_read(index) {
                self.key.push(operand.identity());
            } else if self.spell(&cx.heap, operand, &mut parts)? {
                varying.push(index);
            }
        }
        let mut narrowed = parts.clone();
        self.narrow(&mut narrowed);
        let scope = self.tables.union(&narrowed);
        if self.tables.size(&scope) > self.most_rows {
            self.has_new_values = true;
            return Err(Obstacle::Wide);
        }
        for &part in &narrowed {
            let place = |variable| scope.partition_point(|&other| other < variable);
            let mask = self.tables.scope(part).into_iter().fold(0, |mask, variable| mask | 1 << place(variable));
            self.key.push(part.with_extra(mask).identity());
        }
        let sizes = scope.iter().map(|&variable| Value::raw(self.tables.sizes[variable as usize].into()).identity());
        self.key.extend(sizes);

        let shapes = match self.known.get(self.key.as_slice()) {
            Some(&known) => known,
            None => {
                self.has_new_values = true;
                let mut row = Items::from_slice(operands);
                let shapes =
                    self.compute_rows(cx, &narrowed, &scope, name.same(Function::Insert.name()), |cx, cases| {
                        let case =
                            |symbolic: Value| parts.iter().position(|part| part.same(symbolic)).map(|at| cases[at]);
                        for &index in &varying {
                            row[index] = cx.heap.replace_symbolic(operands[index], &mut |one| case(one).unwrap_or(one));
                        }
                        compute(cx, &row)
                    })?;
                if self.known.len() >= MOST_REMEMBERED {
                    self.known.clear();
                }
                self.known.insert(self.key.as_slice().into(), shapes);
                shapes
            }
        };
        let value = self.tables.placed(shapes.value, &scope);
        if scope.len() > 1 && matches!(shapes.value, Shape::Table(..)) {
            self.note_source(value, &narrowed);
        }
        Ok(Tabulated { value, faults: self.tables.placed(shapes.faults, &scope), is_nested: shapes.is_nested })
    }

    /// Adds `value` to the key, and its finite values to `parts`. Gives whether it has any.
    #[inline]
    fn spell(&mut self, heap: &Heap, value: Value, parts: &mut Parts) -> Attempt<bool> {
        if is_finite(value) {
            if self.tables.cases(value).len() == 1 {
                return Err(Obstacle::Unsupported);
            }
            let place = parts.iter().position(|part| part.same(value)).unwrap_or_else(|| {
                parts.push(value);
                parts.len() - 1
            });
            self.work_left -= parts.len() as i64 / 8;
            self.key.push(Value::symbolic(place as u32).with_extra(1).identity());
            return Ok(true);
        }
        if !value.is_young() || self.concrete.contains(&value.identity()) {
            self.key.push(value.identity());
            return Ok(false);
        }
        stacker::maybe_grow(64 << 10, 4 << 20, || self.spell_cells(heap, value, parts))
    }

    fn spell_cells(&mut self, heap: &Heap, value: Value, parts: &mut Parts) -> Attempt<bool> {
        let (start, mut varies) = (self.key.len(), false);
        let head = Value::raw((value.width() as u64) << 8 | u64::from(value.tag_number()));
        self.key.push(head.with_extra(value.extra() + 1).identity());
        let dropped = if value.is(Tag::List) { value.extra() } else { 0 };
        for &cell in &heap.cells(value)[dropped..] {
            varies |= self.spell(heap, cell, parts)?;
            if varies && self.key.len() > LONGEST_KEY {
                return Err(Obstacle::Wide);
            }
        }
        self.work_left -= (value.width() - dropped) as i64 / 4;
        if !varies && self.key.len() - start > LONGEST_SPELLING {
            self.key.truncate(start);
            self.key.push(value.identity());
            self.concrete.insert(value.identity());
            self.has_new_values = true;
        }
        Ok(varies)
    }

    /// The finite values in `value`.
    pub fn parts(&mut self, heap: &Heap, value: Value) -> Attempt<Parts> {
        let mut parts = Parts::new();
        self.key.clear();
        self.spell(heap, value, &mut parts)?;
        Ok(parts)
    }

    /// Computes once for each combination of the cases of `parts` that some row of `scope` has.
    fn compute_rows(
        &mut self,
        cx: &mut Context,
        parts: &[Value],
        scope: &[u32],
        is_bulk: bool,
        mut compute: impl FnMut(&mut Context, &[Value]) -> Result<Value>,
    ) -> Attempt<Tabulated<Shape>> {
        let rows = self.tables.size(scope);
        let counts: SmallVec<[usize; 4]> = parts.iter().map(|&part| self.tables.cases(part).len()).collect();
        let combinations = counts.iter().fold(1, |product: usize, &count| product.saturating_mul(count));
        self.spend(4 * WORK_PER_CALL)?;
        self.spend_in_bulk(rows * (1 + parts.len()) / 4 + WORK_PER_CASE * rows.min(combinations))?;
        cx.heap.reserve(rows * (2 + parts.len()) / 4).map_err(|_| Obstacle::Wide)?;
        let columns: SmallVec<[Vec<u32>; 4]> = parts.iter().map(|&part| self.tables.spread(part, scope)).collect();
        let mut done = vec![None; if combinations <= 4 * rows { combinations } else { 0 }];
        let mut results = IndexSet::<Identity, FxBuildHasher>::default();
        let (mut picks, mut cases) = (Vec::with_capacity(rows), Items::from_slice(parts));
        for row in 0..rows {
            let digits = columns.iter().zip(&counts);
            let combination = digits.fold(0, |number: usize, (column, &count)| {
                number.wrapping_mul(count).wrapping_add(column[row] as usize)
            });
            if let Some(&Some(pick)) = done.get(combination) {
                picks.push(pick);
                continue;
            }
            for ((case, &part), column) in cases.iter_mut().zip(parts).zip(&columns) {
                *case = self.tables.cases(part)[column[row] as usize];
            }
            let (top, steps) = (cx.heap.top(), cx.steps);
            let result = compute(cx, &cases);
            let work = (cx.heap.top() - top) / 2 + (std::mem::replace(&mut cx.steps, steps) - steps) as usize / 4;
            // Many collections are the states of a filter, which the filter itself would prune by the evidence.
            match result {
                Ok(result) if result.is_young() && !result.is(Tag::Dist) && !is_bulk => {
                    self.spend(4 * WORK_PER_CASE + work)?
                }
                Ok(_) => self.spend_in_bulk(work)?,
                Err(_) => self.spend_in_bulk(10 * WORK_PER_CASE + work)?,
            }
            let pick = match result {
                Ok(result) => results.insert_full(self.interned(&cx.heap, result).identity()).0 as u32,
                Err(fault) if fault.kind == FaultKind::Program => FAULTED,
                Err(fault) => return Err(fault.into()),
            };
            cx.heap.reserve(0).map_err(|_| Obstacle::Wide)?;
            done.get_mut(combination).into_iter().for_each(|known| *known = Some(pick));
            picks.push(pick);
        }

        let results: Items = results.iter().map(|result| result.value()).collect();
        if results.is_empty() {
            return Ok(Tabulated {
                value: Shape::Same(Value::NIL),
                faults: Shape::Same(Value::TRUE),
                is_nested: false,
            });
        }
        let mut faults = Shape::Same(Value::FALSE);
        if picks.contains(&FAULTED) {
            let first = picks[0] == FAULTED;
            let marks = picks.iter().map(|&pick| u32::from((pick == FAULTED) != first)).collect();
            faults = self.tables.shape(&[Value::bool(first), Value::bool(!first)], marks, scope);
            picks.iter_mut().filter(|pick| **pick == FAULTED).for_each(|pick| *pick = 0);
        }
        let is_nested = results.len() > 1 && results.iter().any(|&result| holds_finite(&cx.heap, result));
        Ok(Tabulated { value: self.tables.shape(&results, picks, scope), faults, is_nested })
    }

    fn source(&self, finite: Value) -> Value {
        self.sources.get(&finite.identity()).copied().unwrap_or(finite)
    }

    fn note_source(&mut self, value: Value, parts: &[Value]) {
        let source = self.source(parts[0]);
        let has_one_source = parts[1..].iter().all(|&part| self.source(part).same(source));
        if has_one_source && value.extra() == source.extra() && !value.same(source) {
            self.sources.entry(value.identity()).or_insert(source);
        }
    }

    /// Whether a table over the variables of all `parts` is small, or no larger than that of one of them.
    #[inline]
    pub fn are_narrow(&self, parts: &[Value]) -> bool {
        parts.len() < 2 || self.fit(parts, self.few_rows)
    }

    fn fit(&self, parts: &[Value], small: usize) -> bool {
        let rows = self.tables.size(&self.tables.union(parts));
        rows <= small || parts.iter().any(|&part| self.tables.picks(part).len() == rows)
    }

    /// Whether a variable for `finite` has much fewer outcomes than its table has rows.
    fn is_worth_a_variable(&self, finite: Value) -> bool {
        3 * self.tables.cases(finite).len() <= 2 * self.tables.picks(finite).len()
    }

    /// Restates `parts` over fewer rows. What is made of one source goes by its variable, and so stays consistent.
    #[inline]
    fn narrow(&mut self, parts: &mut [Value]) {
        if self.are_narrow(parts) {
            return;
        }
        let of_several = |&part: &Value| (self.tables.scope(part).len() > 1).then(|| self.source(part));
        let sources: SmallVec<[Option<Value>; 4]> = parts.iter().map(of_several).collect();
        self.rebase(parts, &sources);
        if !self.fit(parts, LARGE) {
            let sources: SmallVec<[Option<Value>; 4]> = parts.iter().copied().map(Some).collect();
            self.rebase(parts, &sources);
        }
    }

    /// Gives variables to those of the `sources` of `parts` for which that leaves fewer rows.
    fn rebase(&mut self, parts: &mut [Value], sources: &[Option<Value>]) {
        let mut chosen = Parts::new();
        for &source in sources.iter().flatten().filter(|&&source| self.is_worth_a_variable(source)) {
            if chosen.len() > usize::BITS as usize {
                return;
            }
            if !chosen.iter().any(|known| known.same(source)) {
                chosen.push(source);
            }
        }
        let is_among = |chosen: &[Value], source: Value| chosen.iter().any(|known| known.same(source));
        let rows = |chosen: &[Value]| {
            let stays = |(_, source): &(_, &Option<Value>)| source.is_none_or(|source| !is_among(chosen, source));
            let mut old: Parts = parts.iter().copied().zip(sources).filter(stays).map(|staying| staying.0).collect();
            old.extend(chosen.iter().filter_map(|&source| self.tables.stand_in(source)));
            let new = chosen.iter().filter(|&&source| self.tables.stand_in(source).is_none());
            let old_rows = self.tables.size(&self.tables.union(&old));
            new.fold(old_rows, |rows, &source| rows.saturating_mul(self.tables.cases(source).len()))
        };
        let mut least = rows(&chosen);
        for place in (0..chosen.len()).rev() {
            let source = chosen.remove(place);
            match rows(&chosen) {
                without if without <= least => least = without,
                _ => chosen.insert(place, source),
            }
        }
        if least >= rows(&[]) {
            return;
        }
        for (part, source) in parts.iter_mut().zip(sources) {
            if let Some(source) = source.filter(|&source| is_among(&chosen, source)) {
                self.bulk_left -= self.tables.picks(*part).len() as i64 / 8;
                *part = self.tables.rebased(*part, source);
            }
        }
    }

    /// `value`, over the variable of its source if that is much smaller. A factor is made of it next.
    #[inline]
    pub fn settled(&mut self, value: Value) -> Value {
        if !is_finite(value) || self.tables.picks(value).len() <= self.few_rows || self.tables.scope(value).len() == 1 {
            return value;
        }
        let source = self.source(value);
        // A weight with few cases is no smaller for a variable that nothing else uses.
        if self.is_worth_a_variable(source) && (!source.same(value) || self.tables.stand_in(source).is_some()) {
            self.bulk_left -= self.tables.picks(value).len() as i64 / 8;
            return self.tables.rebased(value, source);
        }
        value
    }
}

pub fn holds_finite(heap: &Heap, value: Value) -> bool {
    let mut found = is_finite(value);
    if value.is_young() {
        heap.search(value, Holds::Symbolic, |part| found |= is_finite(part));
    }
    found
}
