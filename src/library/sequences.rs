//! Making sequences, and reading their items.

use super::arithmetic::{add, compare_numbers};
use super::gather::{Count, Scratch, Sequence, Whole, unless_empty};
use super::numbers::truncated;
use super::{Context, Cost, Expansion, Operator, Order, Strictness, builtins, inspects};
use crate::fault::{Fault, Result};
use crate::value::{FLAT, Heap, Tag, Value};

/// As [`Heap::skip`], counting the cells that it has to walk.
#[inline]
pub fn skip(cx: &mut Context, sequence: Value, count: usize) -> Result<Value> {
    if sequence.is(Tag::Cons) {
        cx.steps += count.min(sequence.extra()) as u64;
    }
    cx.heap.skip(sequence, count)
}

#[inline]
fn first(heap: &Heap, sequence: Value) -> Result<Option<Value>> {
    Ok(heap.split(sequence)?.map(|(first, _)| first))
}

#[inline]
fn rest(heap: &Heap, sequence: Value) -> Result<Value> {
    Ok(heap.split(sequence)?.map_or(Value::EMPTY_LIST, |(_, rest)| rest))
}

/// The character at `index` of a string.
pub fn letter_at(cx: &mut Context, string: Value, index: usize) -> Option<Value> {
    cx.steps += string.width() as u64;
    cx.heap.text(string)?.chars().nth(index).map(Value::char)
}

#[inline]
fn item_at(cx: &mut Context, collection: Value, index: usize) -> Result<Option<Value>> {
    match collection.tag() {
        Tag::Vector | Tag::BigVector => Ok(cx.heap.vector_get(collection, index)),
        Tag::Str => Ok(letter_at(cx, collection, index)),
        _ => skip(cx, collection, index).and_then(|left| first(&cx.heap, left)),
    }
}

#[cold]
pub fn out_of_range(heap: &Heap, collection: Value, index: Value) -> Fault {
    let (place, shown) = (heap.describe(index), heap.describe(collection));
    let fault = Fault::new(format!("index {place} is out of range for {shown}")).argument_was(&place);
    let fault = fault.about(heap.sketch(index)).about(heap.sketch(collection));
    match heap.length(collection) {
        Some(length @ 1..) => fault.help(format!("its indices run from 0 to {}", length - 1)),
        _ => fault,
    }
}

fn count(cx: &mut Context, collection: Value) -> Result<usize> {
    if collection.is_map() || collection.is_set() {
        return Ok(collection.entry_count());
    }
    if let Some(text) = cx.heap.text(collection) {
        cx.steps += collection.width() as u64;
        return Ok(text.chars().count());
    }
    Ok(Whole::of(&mut cx.heap, collection)?.length)
}

#[inline]
fn is_empty(cx: &mut Context, collection: Value) -> Result<bool> {
    if collection.is_map() || collection.is_set() {
        return Ok(collection.entry_count() == 0);
    }
    let sequence = cx.heap.sequence(collection)?;
    Ok(cx.heap.split(sequence)?.is_none())
}

/// The first `count` items of `sequence`, or all if it has fewer.
pub fn take(heap: &mut Heap, mut sequence: Value, count: usize) -> Result<Value> {
    if heap.length(sequence).is_some_and(|length| length <= count) {
        return Ok(sequence);
    }
    heap.reserve(count)?;
    let start = heap.top();
    for _ in 0..count {
        let Some((first, rest)) = heap.split(sequence)? else { break };
        heap.push(first);
        sequence = rest;
    }
    Ok(heap.finish(Tag::List, start))
}

/// Integers are a view. Other numbers step by repeated addition, as they do in Clojure.
fn range(cx: &mut Context, start: Value, end: Value, step: Value) -> Result<Value> {
    let direction = compare_numbers(&cx.heap, Value::int(0), step)?;
    let goes_on = |heap: &Heap, next| Ok(direction.is_some() && compare_numbers(heap, next, end)? == direction);
    if direction == Some(std::cmp::Ordering::Equal) && !goes_on(&cx.heap, start)? {
        return Err(cx.heap.wrong("a step other than zero", step).help("for one value without end, use `repeat`"));
    }
    if !goes_on(&cx.heap, start)? || direction == Some(std::cmp::Ordering::Equal) {
        return Ok(Value::EMPTY_LIST);
    }
    let [from, to, by] = [start, end, step].map(|number| cx.heap.number(number).unwrap_or(f64::NAN));
    if let (Some(start), Some(step)) = (start.as_int(), step.as_int()) {
        let end = end.as_int().map_or(if step > 0 { to.ceil() } else { to.floor() } as i128, i128::from);
        let count = end.abs_diff(start.into()).div_ceil(step.unsigned_abs().into());
        return Ok(cx.heap.range(start, step, i64::try_from(count).ok()));
    }
    cx.heap.reserve(((to - from) / by) as usize)?;
    let (mut items, mut next) = (Scratch::new(), start);
    while goes_on(&cx.heap, next)? {
        let last = next;
        items.push(last);
        next = add(cx, last, step)?;
        if next.same(last) {
            return Err(cx.heap.wrong("a step large enough to change its start", step));
        }
    }
    Ok(cx.heap.list(&items))
}

builtins! {
    /// A list of the items.
    #[example("(list 1 2)" => "(1 2)")]
    Total "list"(cx, items: &[Value]) [operator: Some(Operator::List), inspects: inspects::NOTHING] {
        Ok(cx.heap.list(items))
    }

    /// The items, and then those of the last argument.
    #[example("(list* 1 2 [3 4])" => "(1 2 3 4)")]
    Pure "list*"(cx, x: Value, more: &[Value]) [
        inspects: |arguments, index| if index + 1 < arguments.len() { Strictness::Lazy } else { Strictness::Shallow }
    ] {
        let Some((&last, between)) = more.split_last() else {
            return cx.heap.sequence(x).and_then(|sequence| unless_empty(&cx.heap, sequence));
        };
        between.iter().rev().chain([&x]).try_fold(last, |rest, &first| cx.heap.cons(first, rest))
    }

    /// The sequence of `x` and then the items of `coll`.
    #[example("(cons 0 [1 2])" => "(0 1 2)")]
    Pure "cons"(cx, x: Value, coll: Sequence) [
        operator: Some(Operator::Cons),
        cost: Cost::Small,
        inspects: |_, index| if index == 0 { Strictness::Lazy } else { Strictness::Shallow }
    ] {
        cx.heap.cons(x, coll.0)
    }

    /// The items of `coll` as a sequence, or nil if there are none.
    #[example("[(seq [1 2]) (seq [])]" => "[(1 2) nil]")]
    Pure "seq"(cx, coll: Sequence) [operator: Some(Operator::Seq), inspects: inspects::SURFACES] {
        unless_empty(&cx.heap, coll.0)
    }

    /// Whether `coll` has no items.
    #[example("(empty? nil)" => "true")]
    Pure "empty?"(cx, coll: Value) [
        operator: Some(Operator::IsEmpty), fused: Some("%drawn-empty?"), cost: Cost::Small, inspects: inspects::SURFACES
    ] {
        is_empty(cx, coll).map(Value::bool)
    }

    /// `coll`, or nil if it has no items.
    #[example("(not-empty [])" => "nil")]
    Pure "not-empty"(cx, coll: Value) [operator: Some(Operator::NotEmpty), inspects: inspects::SURFACES] {
        Ok(if is_empty(cx, coll)? { Value::NIL } else { coll })
    }

    /// The number of items.
    #[example("(count {:a 1})" => "1")]
    Pure "count"(cx, coll: Value) [
        operator: Some(Operator::Count),
        fused: Some("%drawn-count"),
        cost: Cost::Small,
        inspects: inspects::SURFACES,
        order: Order::Ignores
    ] {
        count(cx, coll).map(|count| Value::int(count as i64))
    }

    /// The first item, or nil.
    #[example("(first [1 2])" => "1")]
    Pure "first"(cx, coll: Value) [operator: Some(Operator::First), cost: Cost::Small, inspects: inspects::SURFACES] {
        if !coll.is_map() && !coll.is_set() {
            let sequence = cx.heap.sequence(coll).map_err(|fault| fault.argument(0))?;
            return first(&cx.heap, sequence).map(Option::unwrap_or_default);
        }
        cx.steps += coll.entry_count() as u64 / 4;
        if coll.is_set() {
            return Ok(cx.heap.least_entry(coll).map_or(Value::NIL, |entry| entry[0]));
        }
        Ok(match cx.heap.first_entry(coll)? {
            Some(&[key, value]) => cx.heap.vector(&[key, value]),
            _ => Value::NIL,
        })
    }

    /// The second item, or nil.
    #[example("(second [1 2])" => "2")]
    Pure "second"(cx, coll: Sequence) [
        operator: Some(Operator::Second), cost: Cost::Small, inspects: inspects::SURFACES
    ] {
        first(&cx.heap, rest(&cx.heap, coll.0)?).map(Option::unwrap_or_default)
    }

    /// The items after the first, as a sequence that may be empty.
    #[example("(rest [1])" => "()")]
    Pure "rest"(cx, coll: Sequence) [operator: Some(Operator::Rest), cost: Cost::Small, inspects: inspects::SURFACES] {
        rest(&cx.heap, coll.0)
    }

    /// The items after the first, or nil if there are none.
    #[example("(next [1])" => "nil")]
    Pure "next"(cx, coll: Sequence) [operator: Some(Operator::Next), cost: Cost::Small, inspects: inspects::SURFACES] {
        unless_empty(&cx.heap, rest(&cx.heap, coll.0)?)
    }

    /// The last item, or nil.
    #[example("(last [1 2 3])" => "3")]
    Pure "last"(cx, coll: Whole) [
        operator: Some(Operator::Last), fused: Some("%drawn-last"), inspects: inspects::SURFACES
    ] {
        item_at(cx, coll.sequence, coll.length.max(1) - 1).map(Option::unwrap_or_default)
    }

    /// The item at `index`, from 0. Out of range, it gives `default` or fails.
    #[example("[(nth [5 6] 1) (nth [5 6] 2 :none)]" => "[6 :none]")]
    Pure "nth"(cx, coll: Value, index: Value, default: Option<Value>) [
        operator: Some(Operator::Nth), cost: Cost::Small, inspects: inspects::LOOK_UP
    ] {
        if let Some(item) = cx.heap.indexed_item(coll, index) {
            return Ok(item);
        }
        if !index.is_number() || index.as_float().is_some_and(f64::is_nan) {
            return Err(cx.heap.wrong("a number as the index", index).argument(1));
        }
        if coll.is_nil() {
            return Ok(default.unwrap_or_default());
        }
        if !coll.is_sequential() && !coll.is(Tag::Str) {
            return Err(cx.heap.wrong("a vector, a sequence or a string", coll).argument(0));
        }
        let place = usize::try_from(truncated(&cx.heap, index)?).ok();
        let item = place.map_or(Ok(None), |place| item_at(cx, coll, place))?;
        item.or(default).ok_or_else(|| out_of_range(&cx.heap, coll, index).argument(1))
    }

    /// The items after the first `n`, or nil if there are none.
    #[example("(nthnext [1 2 3] 2)" => "(3)")]
    Pure "nthnext"(cx, coll: Sequence, n: Count) [cost: Cost::Small, inspects: inspects::COLLECTION_FIRST] {
        skip(cx, coll.0, n.0).and_then(|left| unless_empty(&cx.heap, left))
    }

    /// The first `n` items, or all if there are fewer.
    #[example("(take 2 (range))" => "(0 1)")]
    Pure "take"(cx, n: Count, coll: Sequence) [operator: Some(Operator::Take), inspects: inspects::COLLECTION_LAST] {
        if coll.0.is(Tag::Lazy) || coll.0.is(Tag::Stream) {
            return Err(Fault::unforced());
        }
        take(&mut cx.heap, coll.0, n.0)
    }

    /// The items after the first `n`.
    #[example("(drop 2 [1 2 3])" => "(3)")]
    Pure "drop"(cx, n: Count, coll: Sequence) [inspects: inspects::COLLECTION_LAST] { skip(cx, coll.0, n.0) }

    /// The last `n` items, or nil if there are none.
    #[example("(take-last 2 [1 2 3])" => "(2 3)")]
    Pure "take-last"(cx, n: Count, coll: Whole) [inspects: inspects::COLLECTION_LAST] {
        skip(cx, coll.sequence, coll.length.saturating_sub(n.0)).and_then(|left| unless_empty(&cx.heap, left))
    }

    /// The items before the last, or nil if there are none.
    #[example("(butlast [1 2 3])" => "(1 2)")]
    Pure "butlast"(cx, coll: Whole) [inspects: inspects::SURFACES] {
        take(&mut cx.heap, coll.sequence, coll.length.max(1) - 1).and_then(|kept| unless_empty(&cx.heap, kept))
    }

    /// The items before the last `n`.
    Pure "%drop-last"(cx, n: Count, coll: Whole) [inspects: inspects::COLLECTION_LAST] {
        take(&mut cx.heap, coll.sequence, coll.length.saturating_sub(n.0))
    }

    /// The items of `coll`, last first.
    #[example("(reverse [1 2 3])" => "(3 2 1)")]
    Pure "reverse"(cx, coll: Whole) [operator: Some(Operator::Reverse), inspects: inspects::SURFACES] {
        let mut items = coll.items(&cx.heap)?;
        items.reverse();
        Ok(cx.heap.list(&items))
    }

    /// Any collection as a sequence, which may be empty.
    Pure "%items"(_, coll: Sequence) [operator: Some(Operator::Items), inspects: inspects::SURFACES] { Ok(coll.0) }

    /// The list of what the prelude has collected with `cons`, oldest first.
    Total "%reversed"(cx, backward: Value) [operator: Some(Operator::Reversed), inspects: inspects::SURFACES] {
        Ok(cx.heap.reversed(backward))
    }

    /// The value of the keyword `key` in each item, as `map` would give them.
    Pure "%pluck"(cx, key: Value, coll: Whole) [
        operator: Some(Operator::Pluck),
        expansion: Expansion::Moves(|heap, arguments| inspects::all_items(heap, arguments[1], Value::is_map))
    ] {
        cx.heap.reserve(coll.length)?;
        if let Some(values) = cx.heap.column_of_maps(coll.sequence, key) {
            return Ok(values);
        }
        let mut values = Scratch::new();
        coll.append_to(&cx.heap, &mut values)?;
        for value in &mut values {
            *value = super::associative::get_expected(cx, *value, key.spelt_out())?;
        }
        Ok(cx.heap.list(&values))
    }

    /// As `%reversed`, but a vector.
    Total "%reversed-vector"(cx, backward: Value) [
        operator: Some(Operator::ReversedVector), inspects: inspects::SURFACES
    ] {
        let list = cx.heap.reversed(backward);
        if list.width() <= FLAT {
            return Ok(list.with_tag(Tag::Vector));
        }
        let items = cx.heap.items(list)?;
        Ok(cx.heap.vector(&items))
    }

    /// The numbers from `start`, by `step`, that come before `end`.
    Pure "%range"(cx, start: Value, end: Value, step: Value) { range(cx, start, end, step) }

    /// A list of `n` times `x`.
    Pure "%repeat"(cx, n: f64, x: Value) [inspects: inspects::COLLECTION_LAST] {
        cx.heap.reserve(n as usize)?;
        let start = cx.heap.top();
        (0..n as usize).for_each(|_| cx.heap.push(x));
        Ok(cx.heap.finish(Tag::List, start))
    }

    /// `n` as the number of items that `take` would take.
    Pure "%how-many"(_, n: Count) { Ok(Value::int(i64::try_from(n.0).unwrap_or(i64::MAX))) }
}
