//! Rows that arrive while a program runs.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::builtins;
use crate::fault::{Fault, Result};
use crate::value::{PackedValue, Value};

/// A source of rows, read forward only and as late as can be, with the rows that runs may still ask for.
pub struct Stream(Mutex<Window>);

struct Window {
    source: Box<dyn Iterator<Item = Result<PackedValue>> + Send>,
    rows: VecDeque<PackedValue>,
    /// The number of the first row that is kept.
    first: u64,
    /// One more than the last row that a run has asked for.
    wanted: u64,
    ended: bool,
}

impl Stream {
    pub fn new(source: Box<dyn Iterator<Item = Result<PackedValue>> + Send>) -> Stream {
        Stream(Mutex::new(Window { source, rows: VecDeque::new(), first: 0, wanted: 0, ended: false }))
    }

    fn window(&self) -> MutexGuard<'_, Window> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads the rows that runs are waiting for. It blocks until they have arrived.
    pub fn fetch(&self) -> Result<()> {
        let mut window = self.window();
        while !window.ended && window.first + (window.rows.len() as u64) < window.wanted {
            match window.source.next() {
                Some(row) => window.rows.push_back(row?),
                None => window.ended = true,
            }
        }
        Ok(())
    }

    /// Drops the rows before `row`.
    pub fn forget_before(&self, row: u64) {
        let mut window = self.window();
        let dropped = row.saturating_sub(window.first).min(window.rows.len() as u64);
        window.rows.drain(..dropped as usize);
        window.first += dropped;
    }
}

builtins! {
    /// A cons of the stream's next row and the rest of it, nil at its end, or false if the row is not read yet.
    Effect "%stream-row"(cx, stream: Value) {
        let Some(mut window) = cx.server.stream().map(Stream::window) else { return Ok(Value::NIL) };
        let Some(offset) = stream.bits().checked_sub(window.first) else {
            let fault = Fault::new(format!("row {} of the stream is gone: a stream is read forward only", stream.bits() + 1));
            return Err(fault.help("keep the rows that you need in a variable, or pass the data as a file"));
        };
        window.wanted = window.wanted.max(stream.bits() + 1);
        match window.rows.get(offset as usize) {
            Some(row) => {
                let row = cx.heap.unpack(row);
                cx.heap.cons(row, Value::stream(stream.bits() + 1))
            }
            None => Ok(if window.ended { Value::NIL } else { Value::FALSE }),
        }
    }
}
