//! The cells of a run, on which the prelude builds `mem`, atoms and lazy sequences.

use super::properties::Inspects;
use super::{Context, Operator, Strictness, builtins, inspects};
use crate::fault::{Fault, Result};
use crate::value::{Heap, Holds, Items, Tag, Value};

/// `cells` without those that neither `roots` nor the cells in `lasting` lead to.
pub fn reachable_cells(heap: &mut Heap, cells: Value, lasting: Value, mut roots: Items) -> Value {
    let all = heap.entries(cells);
    let (lasting, made): (Vec<_>, Vec<_>) = all.chunks(2).partition(|cell| heap.lookup(lasting, cell[0]).is_some());
    let mut unseen: rustc_hash::FxHashMap<u64, Value> = made.iter().map(|cell| (cell[0].bits(), cell[1])).collect();
    roots.insert_many(0, lasting.iter().map(|cell| cell[1]));
    while let Some(root) = roots.pop().filter(|_| !unseen.is_empty()) {
        heap.search(root, Holds::Cell, |part| {
            if part.is(Tag::Cell) {
                roots.extend(unseen.remove(&part.bits()));
            }
        });
    }
    let dead = made.iter().filter(|cell| unseen.contains_key(&cell[0].bits()));
    dead.fold(cells, |cells, cell| heap.remove(cells, cell[0]))
}

/// `cells` as a query starts with them: every `mem` table is empty, and what was forced stays so.
pub fn with_empty_tables(heap: &mut Heap, cells: Value) -> Value {
    let tables = heap.entries(cells);
    let tables = tables.chunks(2).filter(|cell| cell[1].is_map());
    tables.fold(cells, |cells, cell| heap.map_insert(cells, cell[0], Value::NIL))
}

/// What a change to a cell counts for. It copies a path in a map of all the run's cells.
const STEPS_PER_CHANGE: u64 = 30;
/// A change to a large map misses the cache. It counts for a step more for every so many entries, up to a limit.
const ENTRIES_PER_STEP: usize = 1 << 12;
const MOST_SURCHARGE: usize = 250;

/// An inner query has numbers of its own, so that its cells are never taken for those of the runs outside.
pub(super) fn first_cell(cx: &Context) -> u64 {
    (cx.server.depth() as u64) << 48
}

fn set(cx: &mut Context, cell: Value, content: Value) {
    cx.steps += STEPS_PER_CHANGE;
    let entries = cx.state.cells.entry_count() + if content.is_map() { content.entry_count() } else { 0 };
    cx.surcharge += (entries / ENTRIES_PER_STEP).min(MOST_SURCHARGE) as u64;
    cx.state.cells = cx.heap.map_insert(cx.state.cells, cell, content);
}

fn content(cx: &Context, cell: Value) -> Result<Value> {
    if cell.is(Tag::Node) {
        return Ok(cx.heap.cells(cell)[0]);
    }
    cx.heap.lookup(cx.state.cells, cell).ok_or_else(|| {
        Fault::new("this uses a `mem` function, an atom or a lazy sequence of an inner query's run, which has ended")
            .help("return it as the query's value, or predict the values themselves")
    })
}

fn replace(cx: &mut Context, cell: Value, content: Value) -> Result<Value> {
    if cell.is(Tag::Node) {
        let fault = Fault::new("an inner query made this `mem` function, atom or lazy sequence, and its run has ended");
        return Err(fault.help("it holds only what that run put in it: have the query work out all that is needed"));
    }
    set(cx, cell, content);
    Ok(content)
}

const CELL_ONLY: Inspects = |_, index| if index == 0 { Strictness::Deep } else { Strictness::Lazy };

builtins! {
    /// A cell that nothing in this run uses, holding `content`.
    Effect "%cell"(cx, content: Value) [inspects: inspects::NOTHING] {
        // Equal runs pick equal numbers. The strides grow, since a collection may leave many in use above the count.
        let first = first_cell(cx) | cx.state.cells.entry_count() as u64;
        let free = (0_u64..).map(|tries| Value::cell(first + tries.pow(3)));
        let cell = free.into_iter().find(|&cell| cx.heap.lookup(cx.state.cells, cell).is_none()).unwrap_or_default();
        set(cx, cell, content);
        Ok(cell)
    }

    /// What stands for a list of arguments in a table: a lone atom for itself, which is quicker to find. Nil is no arguments.
    Total "%mem-key"(cx, arguments: Value) [operator: Some(Operator::MemKey)] {
        Ok(match cx.heap.flat_items(arguments) {
            Some(&[only]) if only.is_atom() && !only.is_nil() => only,
            _ => arguments,
        })
    }

    /// `x`, which must have come from `atom`.
    Pure "%an-atom"(cx, x: Value) {
        if x.is(Tag::Cell) || x.is(Tag::Node) { Ok(x) } else { Err(cx.heap.wrong("an atom", x)) }
    }

    /// The content of `cell`.
    Effect "%cell-get"(cx, cell: Value) { content(cx, cell) }

    /// The same, of the table of a memoized function. While that is nil, to read it is no effect.
    Effect "%memoized-table"(cx, cell: Value) [operator: Some(Operator::MemoizedTable)] { content(cx, cell) }

    /// Puts `content` in the cell of a `mem` function or a lazy sequence, and gives it.
    Effect "%cell-set"(cx, cell: Value, content: Value) [inspects: CELL_ONLY] { replace(cx, cell, content) }

    /// The same for the cell of an atom.
    Writes "%atom-set"(cx, cell: Value, content: Value) [inspects: CELL_ONLY] { replace(cx, cell, content) }
}
