//! The cells of a run, on which the prelude builds `mem` and lazy sequences.

use super::builtins;
use crate::value::Value;

builtins! {
    /// A cell that nothing in this run uses, holding `content`.
    Effect "%cell"(cx, content: Value) {
        // Starting from the count finds a free number at once, and equal runs pick equal numbers.
        let free = (cx.state.cells.entry_count() as u64..).map(Value::cell);
        let cell = free.into_iter().find(|&cell| cx.heap.lookup(cx.state.cells, cell).is_none()).unwrap_or_default();
        cx.state.cells = cx.heap.map_insert(cx.state.cells, cell, content);
        Ok(cell)
    }

    /// The content of `cell`, or nil if this run has put nothing in it.
    Effect "%cell-get"(cx, cell: Value) {
        Ok(cx.heap.lookup(cx.state.cells, cell).unwrap_or_default())
    }

    /// Puts `content` in `cell`, and gives it.
    Effect "%cell-set"(cx, cell: Value, content: Value) {
        cx.state.cells = cx.heap.map_insert(cx.state.cells, cell, content);
        Ok(content)
    }
}
