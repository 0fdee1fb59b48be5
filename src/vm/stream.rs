//! The built-ins that read a stream. A run whose row has not arrived waits before the call, and then makes it again.

use std::task::Poll;

use super::machine::{Machine, Pause};
use crate::fault::Result;
use crate::library::{Context, Operator, Stream};
use crate::value::Value;

/// The first of `rows` and the rest, or none at their end, if that has been shown.
#[inline(never)]
pub(super) fn split_stream(cx: &mut Context, rows: Value) -> Option<Option<(Value, Value)>> {
    let (heap, rest) = (&mut cx.heap, Value::stream(rows.bits() + 1));
    let split = cx.server.stream()?.with_row(rows.bits(), |row| Some((heap.unpack(row?), rest)));
    if let Ok(Poll::Ready(split)) = split { Some(split) } else { None }
}

impl<'a> Machine<'a> {
    /// The stream, if the machine can make this call of a built-in on it. The prelude makes any other call.
    #[inline]
    pub(super) fn stream_for(&self, builtin: usize) -> Option<(&'a Stream, Operator)> {
        let operator = self.code.builtins[builtin].operator?;
        let reads = matches!(operator, Operator::IsEmpty | Operator::Seq | Operator::First | Operator::Rest);
        self.cx.server.stream().filter(|_| reads).map(|stream| (stream, operator))
    }

    /// Calls `operator` on the `rows` of `stream` that the run has yet to read.
    pub(super) fn read_stream(&mut self, stream: &Stream, operator: Operator, rows: Value) -> Result<Option<Pause>> {
        // Whether a run waits here does not follow from its values.
        self.abandon_stretches();
        let heap = &mut self.cx.heap;
        let result = stream.with_row(rows.bits(), |row| match (operator, row) {
            (Operator::IsEmpty, row) => Value::bool(row.is_none()),
            (Operator::First, Some(row)) => heap.unpack(row),
            (Operator::Rest, Some(_)) => Value::stream(rows.bits() + 1),
            (Operator::Rest, None) => Value::EMPTY_LIST,
            (_, Some(_)) => rows,
            (_, None) => Value::NIL,
        });
        let Poll::Ready(value) = result? else { return Ok(Some(Pause::Await)) };
        self.give(value);
        Ok(None)
    }
}
