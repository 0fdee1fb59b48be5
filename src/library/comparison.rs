//! Equality, Clojure's `compare`, and sorting.

use std::cmp::Ordering;

use ordered_float::OrderedFloat;

use super::arithmetic::compare_numbers;
use super::gather::{Scratch, Whole, all_forced, forced};
use super::{Context, Cost, Expansion, Operator, builtins};
use crate::fault::{Fault, Result};
use crate::value::{Heap, Tag, Ties, Value};

/// A sort of more items than this listens for a call to stop.
const LONG_SORT: usize = 1 << 18;

#[inline]
fn all_equal(cx: &mut Context, first: Value, rest: &[Value]) -> Result<bool> {
    for &next in rest {
        if !cx.heap.equal(first, next) {
            if !first.is_atom() && !next.is_atom() {
                all_forced(cx, &[first, next])?;
            }
            return cx.heap.check_unequal(first, next).map(|()| false);
        }
        if !first.same(next) && first.is_compound() {
            // Two long ranges take no walk.
            let items =
                if first.is_map() || first.is_set() { Some(first.entry_count()) } else { cx.heap.length(first) };
            cx.steps += 4 * items.unwrap_or(first.width()).min(1 << 20) as u64;
        }
    }
    Ok(rest.is_empty() || !first.as_float().is_some_and(f64::is_nan))
}

/// Nil goes first, and otherwise only values of one kind have an order.
fn compare(heap: &Heap, a: Value, b: Value) -> Result<Ordering> {
    compare_parts(heap, a, b, &mut Ties::default())
}

fn compare_parts(heap: &Heap, a: Value, b: Value, ties: &mut Ties) -> Result<Ordering> {
    if a.is_number() && b.is_number() {
        return Ok(compare_numbers(heap, a, b)?.unwrap_or(Ordering::Equal));
    }
    let scalar = matches!(a.tag(), Tag::Bool | Tag::Char | Tag::Str | Tag::Keyword | Tag::Symbol);
    if a.same(b) || a.is_nil() || b.is_nil() || scalar && a.tag() == b.tag() {
        return Ok(heap.order(a, b));
    }
    if !a.is_vector() || !b.is_vector() {
        return Err(Fault::new(format!("{} and {} have no order", heap.describe(a), heap.describe(b)))
            .about(heap.sketch(a))
            .about(heap.sketch(b))
            .help("compare numbers, strings, keywords or vectors, each with its own kind"));
    }
    let mut order = heap.vector_count(a).cmp(&heap.vector_count(b));
    let mut pairs = heap.walk(a).zip(heap.walk(b));
    while let (Ordering::Equal, Some((a, b))) = (order, pairs.next()) {
        let difference = |ties: &mut Ties| compare_parts(heap, a, b, ties).map(|order| order.is_ne().then_some(order));
        let found =
            ties.difference(a, b, |ties| stacker::maybe_grow(64 << 10, 1 << 20, || difference(ties)).transpose());
        order = found.unwrap_or(Ok(Ordering::Equal))?;
    }
    Ok(order)
}

/// A stable merge sort. The standard one cannot fail, and may panic on an order that NaN has made inconsistent.
fn merge_sort<T: Copy>(
    cx: &Context,
    items: &mut [T],
    goes_before: &impl Fn(T, T) -> Result<bool>,
    spare: &mut Vec<T>,
) -> Result<()> {
    let middle = items.len() / 2;
    if middle == 0 {
        return Ok(());
    }
    merge_sort(cx, &mut items[..middle], goes_before, spare)?;
    merge_sort(cx, &mut items[middle..], goes_before, spare)?;
    if items.len() > LONG_SORT {
        cx.check_stop()?;
    }
    spare.clear();
    spare.extend_from_slice(&items[..middle]);
    let mut right = middle;
    for (left, &waiting) in spare.iter().enumerate() {
        while right < items.len() && goes_before(items[right], waiting)? {
            items[left + right - middle] = items[right];
            right += 1;
        }
        items[left + right - middle] = waiting;
    }
    Ok(())
}

/// The comparators that Rust can stand in for.
fn native_order(comparator: Value) -> Option<Operator> {
    let operator = super::builtin_of(comparator)?.operator;
    operator.filter(|operator| matches!(operator, Operator::Compare | Operator::Less | Operator::Greater))
}

fn sort_by_keys(cx: &Context, order: Operator, pairs: &mut [(Value, Value)]) -> Result<()> {
    let (heap, falls) = (&cx.heap, order == Operator::Greater);
    if pairs.iter().all(|pair| pair.0.is(Tag::Int)) {
        return sort_in_stages(cx, pairs, |pair| pair.0.bits() as i64 ^ -i64::from(falls));
    }
    if pairs.iter().all(|pair| pair.0.is(Tag::Float)) {
        return sort_in_stages(cx, pairs, |pair| OrderedFloat(f64::from_bits(pair.0.bits() ^ u64::from(falls) << 63)));
    }
    let goes_before = |(a, _), (b, _)| match order {
        Operator::Compare => compare(heap, a, b).map(Ordering::is_lt),
        _ => Ok(compare_numbers(heap, a, b)? == Some(if falls { Ordering::Greater } else { Ordering::Less })),
    };
    merge_sort(cx, pairs, &goes_before, &mut Vec::new())
}

/// The standard sort merges the runs that it finds, so a long one can go in stages, between which a stop is heard.
fn sort_in_stages<T, K: Ord>(cx: &Context, items: &mut [T], key: impl Fn(&T) -> K + Copy) -> Result<()> {
    if items.len() > LONG_SORT {
        for part in items.chunks_mut(items.len().div_ceil(4)) {
            sort_in_stages(cx, part, key)?;
            cx.check_stop()?;
        }
    }
    items.sort_by_key(key);
    Ok(())
}

builtins! {
    /// Whether the values are equal. A vector equals a sequence of the same items, but 1 differs from 1.0, unless
    /// either is from a file.
    #[example("[(= [1 2] '(1 2)) (= 1 1.0)]" => "[true false]")]
    Pure "="(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::Equal), cost: Cost::Small, expansion: Expansion::Equality
    ] {
        all_equal(cx, x, more).map(Value::bool)
    }

    /// Whether some of the values differ.
    #[example("(not= 1 2)" => "true")]
    Pure "not="(cx, x: Value, more: &[Value]) [operator: Some(Operator::NotEqual), cost: Cost::Small] {
        all_equal(cx, x, more).map(|equal| Value::bool(!equal))
    }

    /// Whether no two of the values are equal.
    #[example("(distinct? 1 2 1)" => "false")]
    Pure "distinct?"(cx, values: &[Value]) {
        all_forced(cx, values)?;
        Ok(Value::bool(cx.heap.set(values).entry_count() == values.len()))
    }

    /// -1, 0 or 1, as `x` sorts before, with or after `y`. Nil goes first, and shorter vectors before longer.
    #[example("(compare [1 3] [1 2])" => "1")]
    Pure "compare"(cx, x: Value, y: Value) [operator: Some(Operator::Compare)] {
        compare(&cx.heap, forced(cx, x)?, forced(cx, y)?).map(|order| Value::int(order as i64))
    }

    /// Whether `%sort` takes `comparator`.
    Total "%native-order?"(_, comparator: Value) { Ok(Value::bool(native_order(comparator).is_some())) }

    /// `items` in the stable order of their `keys`.
    Pure "%sort"(cx, comparator: Value, keys: Whole, items: Whole) [
        operator: Some(Operator::Sort), expansion: Expansion::Sort
    ] {
        cx.heap.reserve(items.length.saturating_mul(3))?;
        cx.steps += items.length as u64 * u64::from((items.length + 1).ilog2());
        let mut pairs: smallvec::SmallVec<[_; 32]> = cx.heap.walk(keys.sequence).zip(cx.heap.walk(items.sequence)).collect();
        sort_by_keys(cx, native_order(comparator).unwrap_or(Operator::Compare), &mut pairs)?;
        Ok(cx.heap.list(&pairs.iter().map(|pair| pair.1).collect::<Scratch>()))
    }
}
