//! Choices between values, by a finite test. Collections of one shape are merged item by item, and so stay concrete.

use super::tabulation::holds_finite;
use super::{Attempt, FiniteTracer, Function, Obstacle, is_finite, refused};
use crate::fault::Result;
use crate::library::{Context, RunState};
use crate::tracer::Tracer;
use crate::value::{Items, Tag, Value};

/// What a cell of a collection is.
#[derive(Clone, Copy)]
enum Part {
    /// Any value, which may be symbolic.
    Item,
    /// A key, a count or an order, on which both collections must agree.
    Fixed,
    /// More of the collection.
    Structure,
}

/// What the cell at `place` of `whole` is, if such values can be merged. `whole` may be a part of a collection.
fn part_of(whole: Value, place: usize, is_inner: bool) -> Option<Part> {
    let is_trailer = whole.width() % 2 == 1 && place + 1 == whole.width();
    Some(match whole.tag() {
        Tag::Node if is_inner => Part::Structure,
        Tag::Vector | Tag::List | Tag::Closure | Tag::Node => Part::Item,
        Tag::Cons if place == 0 => Part::Item,
        Tag::Map | Tag::BigMap if is_trailer => Part::Fixed,
        Tag::Map if place % 2 == 1 => Part::Item,
        Tag::Map => Part::Fixed,
        Tag::Cons | Tag::BigVector | Tag::View | Tag::BigMap => Part::Structure,
        _ => return None,
    })
}

/// The choice in one row, whose test is a boolean or a boolean node.
pub(super) fn choose(tracer: &mut Tracer, cx: &mut Context, test: Value, yes: Value, no: Value) -> Result<Value> {
    match test.as_node() {
        None => Ok(if test.is_truthy() { yes } else { no }),
        Some(test) => tracer.select(cx, test, yes, no).ok_or_else(refused),
    }
}

impl FiniteTracer {
    /// `test` as a boolean.
    pub(super) fn truth(&mut self, cx: &mut Context, test: Value) -> Attempt<Value> {
        if is_finite(test) && matches!(self.tables().cases(test), [a, b] if a.is(Tag::Bool) && b.is(Tag::Bool)) {
            return Ok(test);
        }
        if self.is_surely_there(test) {
            return Ok(Value::TRUE);
        }
        self.map(cx, Function::Truth, &[test], |tracer, cx, row| match row[0] {
            test if test.is_symbolic() => {
                tracer.boolean(cx, test).map(|node| tracer.value_of(node)).ok_or_else(refused)
            }
            test if test.is_suspect() => Err(refused()),
            test => Ok(Value::bool(test.is_truthy())),
        })
    }

    /// Whether `finite` has `case`.
    pub fn is_case(&mut self, cx: &mut Context, finite: Value, case: Value) -> Attempt<Value> {
        let compute = |_: &mut Context, row: &[Value]| Ok(Value::bool(row[0].same(row[1])));
        Ok(self.tabulator.tabulate(cx, Function::IsSame.name(), &[finite, case], |index| index == 0, compute)?.value)
    }

    pub(super) fn not(&mut self, cx: &mut Context, test: Value) -> Attempt<Value> {
        self.select(cx, test, Value::FALSE, Value::TRUE)
    }

    pub fn and(&mut self, cx: &mut Context, a: Value, b: Value) -> Attempt<Value> {
        self.select(cx, a, b, Value::FALSE)
    }

    /// `yes` where the boolean `test` holds, and `no` elsewhere.
    pub fn select(&mut self, cx: &mut Context, test: Value, yes: Value, no: Value) -> Attempt<Value> {
        if !test.is_symbolic() || yes.same(no) {
            return Ok(if test.is_truthy() { yes } else { no });
        }
        if yes.same(Value::TRUE) && no.same(Value::FALSE) {
            return Ok(test);
        }
        // Constants are few, and may be large.
        if yes.is_young() || no.is_young() {
            let (yes, no) = (self.opened(cx, yes, no)?, self.opened(cx, no, yes)?);
            if let Some(merged) = self.by_parts(cx, test, yes, no, false)? {
                return Ok(merged);
            }
        }
        if (yes.is_young() || no.is_young() || !self.pending.is_empty())
            && let Some(pending) = self.select_by_log(cx, test, [yes, no])?
        {
            return Ok(pending);
        }
        self.select_whole(cx, test, yes, no)
    }

    /// As [`FiniteTracer::select`], but it gives one table.
    pub fn select_whole(&mut self, cx: &mut Context, test: Value, yes: Value, no: Value) -> Attempt<Value> {
        if !test.is_symbolic() {
            return Ok(if test.is_truthy() { yes } else { no });
        }
        self.map(cx, Function::Select, &[test, yes, no], |tracer, cx, row| choose(tracer, cx, row[0], row[1], row[2]))
    }

    /// The choice between two collections of one shape, if they are that.
    fn by_parts(
        &mut self,
        cx: &mut Context,
        test: Value,
        yes: Value,
        no: Value,
        is_inner: bool,
    ) -> Attempt<Option<Value>> {
        if yes.same(no) {
            return Ok(Some(yes));
        }
        if !yes.is_compound() || !are_alike(yes, no) || part_of(yes, 0, is_inner).is_none() {
            return Ok(None);
        }
        self.tabulator.spend(2 + yes.width() / 4)?;
        let (mut cells, others) = (cx.heap.live_cells(yes), cx.heap.live_cells(no));
        for (place, (cell, other)) in cells.iter_mut().zip(others).enumerate().filter(|(_, (a, b))| !a.same(*b)) {
            let merged = stacker::maybe_grow(64 << 10, 4 << 20, || match part_of(yes, place, is_inner) {
                Some(Part::Item) => self.select(cx, test, *cell, other).map(Some),
                Some(Part::Structure) => self.by_parts(cx, test, *cell, other, true),
                _ => Ok(cx.heap.identical(*cell, other, &mut 256).then_some(other)),
            });
            let Some(merged) = merged? else { return Ok(None) };
            *cell = merged;
        }
        Ok(Some(cx.heap.rebuilt(yes, &cells)))
    }

    /// `value` as a collection of finite values, if each of its cases has the shape of `other`, which is such a collection.
    fn opened(&mut self, cx: &mut Context, value: Value, other: Value) -> Attempt<Value> {
        let is_flat = matches!(other.tag(), Tag::Vector | Tag::Map);
        if !is_finite(value) || !is_flat || !self.tables().cases(value).iter().all(|&case| are_alike(case, other)) {
            return Ok(value);
        }
        if !holds_finite(&cx.heap, other) {
            return Ok(value);
        }
        let mut cells = Items::new();
        for place in 0..other.width() {
            let operands = [value, Value::int(place as i64)];
            let cell = self.map(cx, Function::Cell, &operands, |_, cx, row| Ok(cx.heap.cells(row[0])[place]))?;
            if is_finite(cell) && !matches!(part_of(other, place, false), Some(Part::Item)) {
                return Ok(value);
            }
            cells.push(cell);
        }
        Ok(cx.heap.rebuilt(other, &cells))
    }

    /// The choice between the states of two paths. The machine reads their maps itself, so those must stay concrete.
    pub(super) fn select_state(
        &mut self,
        cx: &mut Context,
        test: Value,
        yes: RunState,
        no: RunState,
    ) -> Attempt<RunState> {
        let store = self.by_parts(cx, test, yes.store, no.store, false)?.ok_or(Obstacle::Wide)?;
        let counts = self.select_entries(cx, test, yes.counts, no.counts, Value::int(0))?;
        let mut cells = no.cells;
        let entries = if yes.cells.same(cells) { Items::new() } else { cx.heap.entries(yes.cells) };
        self.tabulator.spend(entries.len())?;
        for &[cell, content] in entries.as_chunks().0 {
            let merged = match cx.heap.lookup(no.cells, cell) {
                None => content,
                Some(other) if other.same(content) => continue,
                // `mem` takes its own cell for the lack of an entry.
                Some(other) if other.is_map() || content.is_map() => {
                    self.select_entries(cx, test, content, other, cell)?
                }
                Some(other) => {
                    // A lazy sequence that only some runs have forced will be forced on one arm of a later branch.
                    self.paths.shares_memory &= !content.is_nil() && !other.is_nil();
                    self.select(cx, test, content, other)?
                }
            };
            cells = cx.heap.map_insert(cells, cell, merged);
        }
        Ok(RunState { store, cells, counts })
    }

    /// The choice between two maps, key by key. Either may be nil, and has `absent` for a key that it lacks.
    fn select_entries(
        &mut self,
        cx: &mut Context,
        test: Value,
        yes: Value,
        no: Value,
        absent: Value,
    ) -> Attempt<Value> {
        if let Some(merged) = self.by_parts(cx, test, yes, no, false)? {
            return Ok(merged);
        }
        let mut merged = if yes.is_nil() { no } else { yes };
        let maps = [yes, no].map(|map| if map.is_nil() { Value::EMPTY_MAP } else { map });
        let only_in_second = cx.heap.entries(maps[1]).into_iter().step_by(2);
        let mut keys: Items = only_in_second.filter(|&key| cx.heap.lookup(maps[0], key).is_none()).collect();
        keys.extend(cx.heap.entries(maps[0]).into_iter().step_by(2));
        self.tabulator.spend(4 * keys.len())?;
        for key in keys {
            let [one, other] = maps.map(|map| cx.heap.lookup(map, key).unwrap_or(absent));
            if !one.same(other) {
                let entry = self.select(cx, test, one, other)?;
                merged = cx.heap.map_assoc(merged, key, entry);
            }
        }
        Ok(merged)
    }
}

fn are_alike(a: Value, b: Value) -> bool {
    (a.tag(), a.extra(), a.width()) == (b.tag(), b.extra(), b.width())
}
