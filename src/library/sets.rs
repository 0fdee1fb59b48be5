//! `disj` and `clojure.set`.

use super::associative::without;
use super::collections::extend_table;
use super::gather::Scratch;
use super::{Argument, Context, Operator, builtins};
use crate::fault::Result;
use crate::value::{Heap, Value};

/// A set. Nil is the empty one.
#[derive(Clone, Copy)]
struct Set(Value);

impl Argument for Set {
    #[inline]
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Set> {
        match value.is_nil() {
            true => Ok(Set(Value::EMPTY_SET)),
            false if value.is_set() => Ok(Set(value)),
            false => Err(heap.wrong("a set", value).help("make one with `set`")),
        }
    }
}

/// The members of `of` that are in `other`, or those that are not, in order.
fn members(cx: &mut Context, of: Value, other: Value, inside: bool) -> Scratch {
    cx.steps += of.entry_count() as u64;
    let (heap, mut found) = (&cx.heap, Scratch::with_capacity(of.entry_count()));
    let mut add = |members: &[Value]| {
        members.iter().filter(|&&own| heap.has_member(other, own) == inside).for_each(|&own| found.push(own));
    };
    match heap.flat_items(of) {
        Some(members) => add(members),
        None => add(&heap.entries(of)),
    }
    found
}

/// The set of `members`, which are distinct and in order.
fn set_of(cx: &mut Context, members: Scratch) -> Result<Value> {
    cx.heap.reserve(2 * members.len())?;
    Ok(cx.heap.set_of_sorted(&members))
}

/// The members of both, in order. Each list is in order, and they have none in common.
fn merged(heap: &Heap, mut many: &[Value], few: &[Value]) -> Scratch {
    let mut all = Scratch::with_capacity(many.len() + few.len());
    for &member in few {
        let before;
        (before, many) = many.split_at(many.partition_point(|&own| heap.order(own, member).is_lt()));
        all.extend_from_slice(before);
        all.push(member);
    }
    all.extend_from_slice(many);
    all
}

/// Combines sets from the left. `combine` is also given the smaller and the larger of the two.
fn fold_sets(
    cx: &mut Context,
    Set(first): Set,
    rest: &[Value],
    combine: fn(&mut Context, [Value; 2], [Value; 2]) -> Result<Value>,
) -> Result<Value> {
    rest.iter().try_fold(first, |left, &right| {
        let Set(right) = Set::read(&mut cx.heap, right, "set")?;
        combine(cx, [left, right], if left.entry_count() < right.entry_count() { [left, right] } else { [right, left] })
    })
}

fn is_subset(cx: &mut Context, Set(part): Set, Set(whole): Set) -> Value {
    cx.steps += part.entry_count() as u64;
    if part.entry_count() > whole.entry_count() {
        return Value::FALSE;
    }
    let listed;
    let members = match cx.heap.flat_items(part) {
        Some(members) => members,
        None => {
            listed = cx.heap.entries(part);
            &listed
        }
    };
    for &member in members {
        if !cx.heap.has_member(whole, member) {
            return Value::FALSE;
        }
    }
    Value::TRUE
}

builtins! {
    /// A set without the members.
    #[example("(disj #{1 2} 1)" => "#{2}")]
    Pure "disj"(cx, set: Value, members: &[Value]) [operator: Some(Operator::Disj)] {
        Set::read(&mut cx.heap, set, "set").map_err(|fault| fault.argument(0))?;
        without(cx, set, members)
    }

    /// The members of any of the sets.
    #[example("(clojure.set/union #{1} #{2})" => "#{1 2}")]
    Pure "union"(cx, set: Option<Set>, more: &[Value]) [operator: Some(Operator::Union)] {
        fold_sets(cx, set.unwrap_or(Set(Value::EMPTY_SET)), more, |cx, _, [smaller, larger]| {
            let added = members(cx, smaller, larger, false);
            match cx.heap.flat_items(larger) {
                Some(own) if !added.is_empty() => set_of(cx, merged(&cx.heap, own, &added)),
                _ => extend_table(cx, larger, &added),
            }
        })
    }

    /// The members of all of the sets.
    #[example("(clojure.set/intersection #{1 2} #{2 3})" => "#{2}")]
    Pure "intersection"(cx, set: Set, more: &[Value]) [operator: Some(Operator::Intersection)] {
        fold_sets(cx, set, more, |cx, _, [smaller, larger]| {
            let shared = members(cx, smaller, larger, true);
            set_of(cx, shared)
        })
    }

    /// The members of the first set that are in none of the others.
    #[example("(clojure.set/difference #{1 2} #{2})" => "#{1}")]
    Pure "difference"(cx, set: Set, more: &[Value]) [operator: Some(Operator::Difference)] {
        fold_sets(cx, set, more, |cx, [left, right], _| {
            if right.entry_count() * 16 < left.entry_count() {
                return without(cx, left, &cx.heap.entries(right));
            }
            let kept = members(cx, left, right, false);
            set_of(cx, kept)
        })
    }

    /// Whether every member of `part` is in `whole`.
    #[example("(clojure.set/subset? #{1} #{1 2})" => "true")]
    Pure "subset?"(cx, part: Set, whole: Set) [operator: Some(Operator::Subset)] { Ok(is_subset(cx, part, whole)) }

    /// Whether `whole` has every member of `part`.
    #[example("(clojure.set/superset? #{1} #{1 2})" => "false")]
    Pure "superset?"(cx, whole: Set, part: Set) [operator: Some(Operator::Superset)] { Ok(is_subset(cx, part, whole)) }
}
