//! Sequences of no known length, as far as Rust knows them. `prelude/lazy.ppl` forces them.
//!
//! A [`Tag::Lazy`] is `[extent, cell, thunk]`. The cell keeps what the thunk gave, so that it draws once in a run. Over
//! a stream there is no cell: the thunk has no effects, and a cell would keep rows that the run has passed.

use super::gather::{Sequence, Whole, holds_lazy};
use super::{Expansion, Operator, builtins, inspects};
use crate::datum::symbol;
use crate::value::{Heap, Tag, Value};

/// `:finite`, `:endless`, `:stream`, or `:unknown` for what a user's `lazy-seq` gives.
fn extent(heap: &Heap, mut sequence: Value) -> Value {
    if heap.length(sequence).is_some() {
        return Value::keyword(symbol!("finite"));
    }
    while sequence.is(Tag::Cons) {
        sequence = heap.cells(sequence)[1];
    }
    match sequence.tag() {
        Tag::Lazy => heap.cells(sequence)[0],
        Tag::Stream => Value::keyword(symbol!("stream")),
        _ => Value::keyword(symbol!("endless")),
    }
}

builtins! {
    /// Whether `x` is a sequence of no known length: endless, lazy or a stream.
    Total "%endless?"(cx, x: Value) [
        operator: Some(Operator::IsEndless), inspects: inspects::SURFACES, expansion: Expansion::KindTest
    ] {
        Ok(Value::bool(x.is_seq() && cx.heap.length(x).is_none()))
    }

    /// What is known of where `coll` ends.
    Pure "%extent"(cx, coll: Sequence) [inspects: inspects::SURFACES] { Ok(extent(&cx.heap, coll.0)) }

    /// The sequence that `thunk` will give.
    Endless "%lazy"(cx, extent: Value, cell: Value, thunk: Value) [inspects: inspects::SURFACES] {
        Ok(cx.heap.alloc(Tag::Lazy, &[extent, cell, thunk]))
    }

    /// The `[extent cell thunk]` of a lazy sequence, or else nil.
    Total "%lazy-parts"(cx, x: Value) [inspects: inspects::SURFACES] {
        // Each item that is forced comes by here, and by several other built-ins that count for nothing.
        cx.steps += 6;
        Ok(if x.is(Tag::Lazy) { x.with_tag(Tag::Vector) } else { Value::NIL })
    }

    /// Whether `x` is the unread part of a stream.
    Total "%stream?"(_, x: Value) [inspects: inspects::SURFACES] { Ok(Value::bool(x.is(Tag::Stream))) }

    /// Whether `x` is an item put before another sequence.
    Total "%cons?"(_, x: Value) [inspects: inspects::SURFACES] { Ok(Value::bool(x.is(Tag::Cons))) }

    /// Whether a lazy sequence or a stream lies anywhere in the collections of `x`.
    Total "%holds-lazy?"(cx, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(!x.is_atom() && holds_lazy(&cx.heap, x)))
    }

    /// Fails because `sequence` has no end.
    Pure "%no-end"(cx, sequence: Value) {
        let naturals = cx.heap.range(0, 1, None);
        let shown = cx.heap.describe(sequence);
        Err(cx.heap.uncounted(naturals).reworded(|_| format!("{shown} has no end, so it cannot be used whole")))
    }

    /// The name of a built-in, as a symbol.
    Total "%builtin-name"(_, builtin: Value) { Ok(builtin.as_name().map_or(Value::NIL, Value::symbol)) }

    /// 0, 1, 2 and so on.
    Endless "%naturals"(cx) { Ok(cx.heap.range(0, 1, None)) }

    /// The items of `coll` again and again, without end.
    #[example("(take 5 (cycle [1 2]))" => "(1 2 1 2 1)")]
    Endless "cycle"(cx, coll: Sequence) {
        if extent(&cx.heap, coll.0).same(Value::keyword(symbol!("endless"))) {
            return Ok(coll.0);
        }
        let items = Whole::of(&mut cx.heap, coll.0)?.items(&cx.heap)?;
        Ok(cx.heap.alloc(if items.is_empty() { Tag::List } else { Tag::Cycle }, &items))
    }

    /// Wraps `x` so that `reduce` stops and gives it.
    #[example("(reduce (fn [sum x] (if (> sum 5) (reduced sum) (+ sum x))) (range))" => "6")]
    Total "reduced"(cx, x: Value) [inspects: inspects::NOTHING] { Ok(cx.heap.alloc(Tag::Node, &[x])) }

    /// Whether `x` came from `reduced`.
    #[example("(reduced? (reduced 1))" => "true")]
    Total "reduced?"(_, x: Value) [
        operator: Some(Operator::IsReduced), inspects: inspects::SURFACES, expansion: Expansion::KindTest
    ] {
        Ok(Value::bool(x.is(Tag::Node)))
    }

    /// What `reduced` wrapped, or else `x` itself.
    #[example("(unreduced (reduced 1))" => "1")]
    Total "unreduced"(cx, x: Value) [inspects: inspects::SURFACES] {
        Ok(if x.is(Tag::Node) { cx.heap.cells(x)[0] } else { x })
    }
}
