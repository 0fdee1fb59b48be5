//! Looking up and changing by key, in maps and in whatever else has keys.

use super::collections::{conj, extend_table};
use super::gather::{Scratch, Whole, forced};
use super::sequences::{letter_at, out_of_range};
use super::{Context, Cost, Expansion, Operator, Order, Record, Strictness, builtins, inspects};
use crate::fault::{Fault, Result};
use crate::value::{Heap, Items, Tag, Value};

#[inline(always)]
fn index(key: Value) -> Option<usize> {
    usize::try_from(key.as_whole()?).ok()
}

/// What `collection` has for `key`. Whatever has no keys has nothing.
#[inline(always)]
pub fn get(cx: &mut Context, collection: Value, key: Value) -> Result<Option<Value>> {
    Ok(match collection.tag() {
        Tag::Map | Tag::BigMap | Tag::Set | Tag::BigSet => match cx.heap.lookup(collection, forced(cx, key)?) {
            None => cx.heap.check_absent(collection, key).map(|()| None)?,
            found => found,
        },
        Tag::Vector | Tag::BigVector => index(key).and_then(|index| cx.heap.vector_get(collection, index)),
        _ => get_from_other(cx, collection, key),
    })
}

/// As [`get`], for a program that has no default to fall back on. The key may be [`Value::spelt_out`].
#[inline(always)]
pub fn get_expected(cx: &mut Context, collection: Value, key: Value) -> Result<Value> {
    match get(cx, collection, if key.is(Tag::Keyword) { key.unmarked() } else { key })? {
        Some(value) => Ok(value),
        None => cx.heap.check_misspelt(collection, key).map(|()| Value::NIL),
    }
}

fn get_from_other(cx: &mut Context, holder: Value, key: Value) -> Option<Value> {
    match holder.tag() {
        Tag::Str => letter_at(cx, holder, index(key)?),
        Tag::Record => cx.heap.lookup(Record::of(&cx.heap, holder)?.fields, key),
        Tag::Dist if key.is(Tag::Keyword) => {
            crate::dist::family(holder)?.parameter(&mut cx.heap, holder, key.as_name()?.name())
        }
        _ => None,
    }
}

#[inline(always)]
fn assoc(cx: &mut Context, collection: Value, key: Value, value: Value) -> Result<Value> {
    match collection.tag() {
        Tag::Map | Tag::BigMap => forced(cx, key).map(|key| cx.heap.map_assoc(collection, key, value)),
        Tag::Nil => forced(cx, key).map(|key| cx.heap.map_insert(Value::EMPTY_MAP, key, value)),
        Tag::Vector | Tag::BigVector => match (index(key), cx.heap.vector_count(collection)) {
            (Some(index), count) if index < count => Ok(cx.heap.vector_set(collection, index, value)),
            (Some(index), count) if index == count => Ok(cx.heap.vector_push(collection, value)),
            _ => Err(bad_index(&cx.heap, collection, key)),
        },
        _ => Err(not_associative(&cx.heap, collection)),
    }
}

#[cold]
fn bad_index(heap: &Heap, vector: Value, key: Value) -> Fault {
    if key.is(Tag::Int) { out_of_range(heap, vector, key) } else { heap.wrong("an integer to index a vector", key) }
}

#[cold]
fn not_associative(heap: &Heap, value: Value) -> Fault {
    let fault = heap.wrong("a map or a vector", value);
    if value.is_seq() { fault.help("make the sequence a vector with `vec`") } else { fault }
}

#[inline]
pub fn get_in(cx: &mut Context, mut collection: Value, path: &[Value]) -> Result<Option<Value>> {
    for &key in path {
        let Some(inner) = get(cx, collection, key)? else { return Ok(None) };
        collection = inner;
    }
    Ok(Some(collection))
}

/// As in Clojure, an empty path stands for the one key nil.
#[inline]
pub fn assoc_in(cx: &mut Context, collection: Value, path: &[Value], value: Value) -> Result<Value> {
    let Some((_, outer)) = path.split_last() else { return assoc(cx, collection, Value::NIL, value) };
    let mut holders: Items = smallvec::smallvec![collection];
    for (depth, &key) in outer.iter().enumerate() {
        holders.push(get(cx, holders[depth], key)?.unwrap_or_default());
    }
    holders.iter().zip(path).rev().try_fold(value, |inner, (&holder, &key)| assoc(cx, holder, key, inner))
}

/// The keys and values of a map, a record or nil in turn, or of a sequence of entries.
fn entries(heap: &mut Heap, map: Value) -> Result<Items> {
    if map.is_map() {
        return heap.listed_entries(map);
    }
    let no_map = |heap: &Heap| heap.wrong("a map", map);
    let pairs = if map.is_number() { Err(no_map(heap)) } else { heap.items(map) }?;
    let is_pair = |pair: &Value| pair.is(Tag::Vector) && pair.width() == 2;
    let cells = pairs.iter().all(is_pair).then(|| pairs.iter().flat_map(|&pair| heap.cells(pair)).copied().collect());
    cells.ok_or_else(|| no_map(heap))
}

/// The keys of `map` if `side` is 0, and its values if it is 1.
fn column(heap: &mut Heap, map: Value, side: usize) -> Result<Value> {
    let cells: Scratch = entries(heap, map)?.iter().copied().skip(side).step_by(2).collect();
    heap.reserve(cells.len())?;
    Ok(if cells.is_empty() { Value::NIL } else { heap.list(&cells) })
}

fn side_of_entry(heap: &Heap, entry: Value, side: usize) -> Result<Value> {
    let is_pair = entry.is(Tag::Vector) && entry.width() == 2;
    if is_pair { Ok(heap.cells(entry)[side]) } else { Err(heap.wrong("an entry of a map", entry)) }
}

/// A map, a set or nil without `keys`.
pub fn without(cx: &mut Context, table: Value, keys: &[Value]) -> Result<Value> {
    if table.is_nil() {
        return Ok(table);
    }
    if table.is(Tag::Map) && keys.iter().all(|key| key.is(Tag::Keyword)) {
        return Ok(cx.heap.without_keys(table, keys));
    }
    keys.iter().try_fold(table, |table, &key| {
        cx.heap.reserve(0)?;
        forced(cx, key).map(|key| cx.heap.remove(table, key))
    })
}

fn invoke(cx: &mut Context, callee: Value, arguments: &[Value]) -> Result<Value> {
    let is_name = callee.is(Tag::Keyword) || callee.is(Tag::Symbol);
    let found = match *arguments {
        [holder] if callee.is(Tag::Keyword) => return get_expected(cx, holder, callee.spelt_out()),
        [key] if callee.is_map() => return get_expected(cx, callee, key),
        // A member that is found says only that it is there, whatever a file meant by it.
        [key] | [key, _] if callee.is_set() => get(cx, callee, key)?.map(Value::trusted),
        [holder] | [holder, _] if is_name => get(cx, holder, callee)?,
        [key, _] if callee.is_map() => get(cx, callee, key)?,
        [key] if callee.is_vector() => match get(cx, callee, key)? {
            None if key.is(Tag::Int) => return Err(out_of_range(&cx.heap, callee, key)),
            None => {
                let fault = Fault::new(format!("a vector takes an integer index, not {}", cx.heap.describe(key)));
                return Err(fault.about(cx.heap.sketch(key)));
            }
            item => item,
        },
        _ => return Err(not_callable(&cx.heap, callee, arguments.len(), is_name)),
    };
    Ok(found.or(arguments.get(1).copied()).unwrap_or_default())
}

#[cold]
fn not_callable(heap: &Heap, callee: Value, count: usize, is_name: bool) -> Fault {
    let shown = heap.describe(callee);
    if is_name || callee.is_map() || callee.is_set() || callee.is_vector() {
        let takes = if callee.is_vector() { "1 argument" } else { "1 or 2 arguments" };
        return Fault::new(format!("{shown} takes {takes} when it is called, but got {count}"));
    }
    let fault = Fault::new(format!("{shown} is not a function, so it cannot be called")).about(heap.sketch(callee));
    match callee.tag() {
        Tag::Dist => fault.help("that is a distribution: draw from it with `sample`"),
        _ => fault.help("the first item in round brackets is called; write data in square brackets"),
    }
}

/// A keyword looks itself up in its argument, and any other callee is the collection.
fn inspects_callee(arguments: &[Value], index: usize) -> Strictness {
    match index {
        1 if arguments[0].is(Tag::Keyword) => inspects::searched(arguments[1]),
        _ => inspects::LOOK_UP(arguments, index),
    }
}

fn inspects_assoc(_: &[Value], index: usize) -> Strictness {
    match index {
        0 => Strictness::Shallow,
        _ if index.is_multiple_of(2) => Strictness::Lazy,
        _ => Strictness::Deep,
    }
}

builtins! {
    /// The value for `key` in a map, vector, set or string, or a distribution's parameter. Otherwise `default` or nil.
    #[example("[(get {:a 1} :a) (get [5 6] 2 :none)]" => "[1 :none]")]
    Pure "get"(cx, coll: Value, key: Value, default: Option<Value>) [
        operator: Some(Operator::Get), cost: Cost::Small, inspects: inspects::LOOK_UP
    ] {
        match default {
            Some(default) => Ok(get(cx, coll, key)?.unwrap_or(default)),
            None => get_expected(cx, coll, key),
        }
    }

    /// The value at the end of a path of keys. Otherwise `default` or nil.
    #[example("(get-in {:a [5 6]} [:a 1])" => "6")]
    Pure "get-in"(cx, coll: Value, path: Items, default: Option<Value>) [
        operator: Some(Operator::GetIn), expansion: Expansion::Moves(inspects::is_concrete_path)
    ] {
        match default {
            Some(default) => Ok(get_in(cx, coll, &path)?.unwrap_or(default)),
            None => path.iter().try_fold(coll, |holder, &key| get_expected(cx, holder, key)),
        }
    }

    /// Whether `coll` has `key`. The keys of a vector are its indices.
    #[example("[(contains? #{:a} :a) (contains? [5 6] 5)]" => "[true false]")]
    Pure "contains?"(cx, coll: Value, key: Value) [
        operator: Some(Operator::Contains), cost: Cost::Small, inspects: inspects::COLLECTION_FIRST
    ] {
        if coll.is_seq() || !coll.is_compound() && !coll.is_nil() {
            let fault = cx.heap.wrong("a map, a set or a vector", coll).argument(0);
            return Err(fault.help("to search a sequence, use `(some #{x} coll)`"));
        }
        Ok(Value::bool(get(cx, coll, key)?.is_some()))
    }

    /// The `[key value]` entry for `key`, or nil.
    #[example("(find {:a 1} :a)" => "[:a 1]")]
    Pure "find"(cx, coll: Value, key: Value) [inspects: inspects::LOOK_UP] {
        Ok(get(cx, coll, key)?.map_or(Value::NIL, |value| cx.heap.vector(&[key, value])))
    }

    /// A map or vector with `value` for `key`, and so on for more of each. A vector may grow by one.
    #[example("(assoc {:a 1} :b 2)" => "{:a 1, :b 2}")]
    Pure "assoc"(cx, coll: Value, key: Value, value: Value, more: &[Value]) [
        operator: Some(Operator::Assoc),
        cost: Cost::Small,
        inspects: inspects_assoc
    ] {
        let (pairs, odd) = more.as_chunks::<2>();
        if let [key] = odd {
            return Err(Fault::needs(format!("a value for each key, but {} has none", cx.heap.describe(*key))));
        }
        pairs.iter().try_fold(assoc(cx, coll, key, value)?, |coll, &[key, value]| {
            cx.heap.reserve(0)?;
            assoc(cx, coll, key, value)
        })
    }

    /// `coll` with `value` at the end of a path of keys. Missing levels become maps.
    #[example("(assoc-in {} [:a :b] 1)" => "{:a {:b 1}}")]
    Pure "assoc-in"(cx, coll: Value, path: Items, value: Value) [
        operator: Some(Operator::AssocIn), expansion: Expansion::Moves(inspects::is_concrete_path)
    ] {
        assoc_in(cx, coll, &path, value)
    }

    /// A map without the keys.
    #[example("(dissoc {:a 1 :b 2} :a)" => "{:b 2}")]
    Pure "dissoc"(cx, map: Value, keys: &[Value]) [
        operator: Some(Operator::Dissoc), inspects: inspects::COLLECTION_FIRST
    ] {
        if map.is_map() || map.is_nil() { without(cx, map, keys) } else { Err(cx.heap.wrong("a map", map).argument(0)) }
    }

    /// The keys of a map, in the order in which they were written or added, or nil if there are none.
    #[example("(keys {:b 1 :a 2})" => "(:b :a)")]
    Pure "keys"(cx, map: Value) [operator: Some(Operator::Keys), inspects: inspects::SURFACES, order: Order::Lists] {
        column(&mut cx.heap, map, 0)
    }

    /// The values of a map, in the order of `keys`, or nil if there are none.
    #[example("(vals {:a 1 :b 2})" => "(1 2)")]
    Pure "vals"(cx, map: Value) [operator: Some(Operator::Vals), inspects: inspects::SURFACES, order: Order::Lists] {
        column(&mut cx.heap, map, 1)
    }

    /// The key of a map's entry.
    #[example("(key (first {:a 1}))" => ":a")]
    Pure "key"(cx, entry: Value) [inspects: inspects::SURFACES] { side_of_entry(&cx.heap, entry, 0) }

    /// The value of a map's entry.
    #[example("(val (first {:a 1}))" => "1")]
    Pure "val"(cx, entry: Value) [inspects: inspects::SURFACES] { side_of_entry(&cx.heap, entry, 1) }

    /// The entries of all the maps. The last value for a key wins.
    #[example("(merge {:a 1} {:a 2 :b 3})" => "{:a 2, :b 3}")]
    Pure "merge"(cx, maps: &[Value]) [inspects: inspects::SURFACES] {
        match maps.iter().position(|map| map.is_truthy()) {
            None => Ok(Value::NIL),
            Some(0) => conj(cx, maps[0], &maps[1..]),
            Some(_) => conj(cx, Value::EMPTY_MAP, maps),
        }
    }

    /// The entries of `map` for those of `keys` that it has.
    #[example("(select-keys {:a 1 :b 2} [:a :z])" => "{:a 1}")]
    Pure "select-keys"(cx, map: Value, keys: Whole) [inspects: inspects::COLLECTION_FIRST] {
        let mut cells = Scratch::new();
        for key in keys.items(&cx.heap)? {
            cells.extend(get(cx, map, key)?.into_iter().flat_map(|value| [key, value]));
        }
        extend_table(cx, Value::EMPTY_MAP, &cells)
    }

    /// `x`, but that a map which has lost its order lists its entries sorted.
    Total "%listable"(cx, x: Value) [operator: Some(Operator::Listable), inspects: inspects::SURFACES] {
        Ok(cx.heap.listable(x))
    }

    /// Calls a keyword, symbol, map, set or vector.
    Pure "%invoke"(cx, callee: Value, arguments: &[Value]) [
        operator: Some(Operator::Invoke), cost: Cost::Small, inspects: inspects_callee
    ] {
        invoke(cx, callee, arguments)
    }
}
