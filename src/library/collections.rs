//! Building vectors, sets and maps, and adding to any collection.

use super::gather::{Scratch, Whole, all_forced, forced};
use super::reshaping::interleave;
use super::{Context, Cost, Expansion, Operator, Order, Strictness, builtins, inspects};
use crate::fault::{Fault, Result};
use crate::value::{FLAT, Heap, Tag, Value};

/// About the cells that one insertion into a large trie copies. Past that many for each entry, rebuilding is cheaper.
const INSERTION_COST: usize = 16;

/// `vector` with `items` added. They fill its tail a leaf at a time.
fn extend_vector(heap: &mut Heap, mut vector: Value, mut items: &[Value]) -> Value {
    while let Some((&first, rest)) = items.split_first() {
        let tail = if vector.is(Tag::Vector) { vector } else { heap.cells(vector)[2] };
        if tail.width() == FLAT {
            (vector, items) = (heap.vector_push(vector, first), rest);
            continue;
        }
        let (now, later) = items.split_at(items.len().min(FLAT - tail.width()));
        let start = heap.top();
        heap.push_cells(tail, 0..tail.width());
        now.iter().for_each(|&item| heap.push(item));
        let tail = heap.finish(Tag::Vector, start);
        let count = Value::int((heap.vector_count(vector) + now.len()) as i64);
        vector = if vector.is(Tag::Vector) {
            tail
        } else {
            heap.alloc(Tag::BigVector, &[count, heap.cells(vector)[1], tail])
        };
        items = later;
    }
    vector
}

/// A map or set with `cells` added: members, or keys and values in turn.
pub fn extend_table(cx: &mut Context, table: Value, cells: &[Value]) -> Result<Value> {
    let stride = if table.is_map() { 2 } else { 1 };
    all_forced(cx, cells.iter().step_by(stride))?;
    let (heap, added, kept) = (&mut cx.heap, cells.len() / stride, table.entry_count());
    if added <= 2 || added * INSERTION_COST < kept {
        heap.reserve(added * INSERTION_COST * 4)?;
        return Ok(cells.chunks(stride).fold(table, |table, entry| match *entry {
            [key, value] => heap.map_assoc(table, key, value),
            _ => heap.set_insert(table, entry[0]),
        }));
    }
    heap.reserve((added + kept) * stride * 2)?;
    cx.steps += ((added + kept) * (added + kept).ilog2() as usize) as u64;
    if table.is_map() {
        return Ok(heap.map_extended(table, cells));
    }
    if kept == 0 {
        return Ok(heap.set(cells));
    }
    let mut all = heap.entries(table);
    all.extend_from_slice(cells);
    Ok(heap.set(&all))
}

/// Adds the keys and values of what `map` can `conj`: a pair, a map, a sequence of pairs, or nil.
fn append_entries(heap: &mut Heap, map: Value, item: Value, cells: &mut Scratch) -> Result<()> {
    let is_pair = |pair: Value| pair.is(Tag::Vector) && pair.width() == 2;
    let no_pair = |heap: &Heap| heap.wrong("a [key value] vector to add to a map", item);
    if is_pair(item) {
        cells.extend_from_slice(heap.cells(item));
    } else if item.is_map() {
        heap.reserve(cells.len() + item.entry_count() * 2)?;
        heap.check_whole(item)?;
        let added = if heap.has_written_order(map) { heap.listed_entries(item)? } else { heap.entries_in_order(item) };
        cells.extend_from_slice(&added);
    } else if item.is_seq() {
        for pair in Whole::of(heap, item)?.items(heap)? {
            cells.extend_from_slice(if is_pair(pair) { heap.cells(pair) } else { return Err(no_pair(heap)) });
        }
    } else if !item.is_nil() {
        return Err(no_pair(heap));
    }
    Ok(())
}

#[inline]
pub fn conj(cx: &mut Context, collection: Value, items: &[Value]) -> Result<Value> {
    match (collection.tag(), items) {
        (_, []) => Ok(collection),
        (Tag::Vector | Tag::BigVector, &[item]) => Ok(cx.heap.vector_push(collection, item)),
        (Tag::Vector | Tag::BigVector, _) if collection.width() == 0 => Ok(cx.heap.vector(items)),
        (Tag::Vector | Tag::BigVector, _) => Ok(extend_vector(&mut cx.heap, collection, items)),
        (Tag::Set | Tag::BigSet, _) => extend_table(cx, collection, items),
        (Tag::Map | Tag::BigMap, _) => {
            let mut cells = Scratch::new();
            items.iter().try_for_each(|&item| append_entries(&mut cx.heap, collection, item, &mut cells))?;
            extend_table(cx, collection, &cells)
        }
        _ if collection.is_seq() || collection.is_nil() => {
            cx.heap.reserve(items.len() * 2)?;
            items.iter().try_fold(collection, |rest, &first| cx.heap.cons(first, rest))
        }
        _ => Err(cx.heap.wrong("a collection to add to", collection).argument(0)),
    }
}

#[inline]
fn into(cx: &mut Context, collection: Value, from: Whole) -> Result<Value> {
    let mut items = Scratch::new();
    from.append_to(&cx.heap, &mut items)?;
    conj(cx, collection, &items)
}

/// The map of keys and values in turn.
pub fn map_of(cx: &mut Context, cells: &[Value]) -> Result<Value> {
    check_entries(cx, cells).map(|()| cx.heap.map(cells))
}

fn check_entries(cx: &Context, cells: &[Value]) -> Result<()> {
    if !cells.len().is_multiple_of(2) {
        let key = cx.heap.describe(cells[cells.len() - 1]);
        return Err(Fault::needs(format!("a value for each key, but {key} has none")));
    }
    all_forced(cx, cells.iter().step_by(2))?;
    cx.heap.reserve(cells.len() * 2)
}

fn inspects_conj(arguments: &[Value], index: usize) -> Strictness {
    match index {
        _ if !inspects::keeps_order(arguments[0]) => Strictness::Deep,
        0 => Strictness::Shallow,
        _ => Strictness::Lazy,
    }
}

fn inspects_entries(_: &[Value], index: usize) -> Strictness {
    if index.is_multiple_of(2) { Strictness::Deep } else { Strictness::Lazy }
}

builtins! {
    /// A vector of the items.
    #[example("(vector 1 2)" => "[1 2]")]
    Total "vector"(cx, items: &[Value]) [operator: Some(Operator::Vector), inspects: inspects::NOTHING] {
        Ok(cx.heap.vector(items))
    }

    /// A vector of the items of `coll`.
    #[example("(vec (range 3))" => "[0 1 2]")]
    Pure "vec"(cx, coll: Whole) [operator: Some(Operator::Vec), inspects: inspects::SURFACES] {
        match (coll.sequence.tag(), coll.sequence.extra()) {
            (Tag::List, 0) if coll.length <= FLAT => Ok(coll.sequence.with_tag(Tag::Vector)),
            (Tag::View, 0) => Ok(coll.sequence.with_tag(Tag::BigVector)),
            _ => into(cx, Value::EMPTY_VECTOR, coll),
        }
    }

    /// The part of a vector from `start` up to, but without, `end`.
    #[example("(subvec [0 1 2 3] 1 3)" => "[1 2]")]
    Pure "subvec"(cx, v: Value, start: f64, end: Option<f64>) [inspects: inspects::COLLECTION_FIRST] {
        if !v.is_vector() {
            return Err(cx.heap.wrong("a vector", v).argument(0));
        }
        let part = super::text::part(start, end, cx.heap.vector_count(v))?;
        let items: Scratch = part.filter_map(|index| cx.heap.vector_get(v, index)).collect();
        cx.heap.reserve(items.len())?;
        Ok(cx.heap.vector(&items))
    }

    /// A set of the items.
    #[example("(hash-set 2 1 2)" => "#{1 2}")]
    Pure "hash-set"(cx, items: &[Value]) [operator: Some(Operator::HashSet)] {
        extend_table(cx, Value::EMPTY_SET, items)
    }

    /// A set of the items of `coll`. Every set lists its members in sorted order.
    #[example("(set [2 1 2])" => "#{1 2}")]
    Pure "set"(cx, coll: Value) [operator: Some(Operator::Set), fused: Some("%drawn-set"), order: Order::Ignores] {
        if coll.is_set() {
            return Ok(coll);
        }
        if let Some(set) = cx.heap.set_of_atoms(coll) {
            return Ok(set);
        }
        Whole::of(&mut cx.heap, coll).and_then(|members| into(cx, Value::EMPTY_SET, members))
    }

    /// A map of keys and values, given in turn. It lists its entries in that order, but prints them sorted.
    #[example("(let [m (hash-map :b 2 :a 1)] [m (vals m)])" => "[{:a 1, :b 2} (2 1)]")]
    Pure "hash-map"(cx, keys_and_values: &[Value]) [
        operator: Some(Operator::HashMap), cost: Cost::Small, inspects: inspects_entries
    ] {
        map_of(cx, keys_and_values)
    }

    /// A map that lists its entries in the sorted order of their keys, whatever is added to it.
    #[example("(keys (assoc (sorted-map :c 3 :b 2) :a 1))" => "(:a :b :c)")]
    Pure "sorted-map"(cx, keys_and_values: &[Value]) [cost: Cost::Small, inspects: inspects_entries] {
        check_entries(cx, keys_and_values).map(|()| cx.heap.sorted_map(keys_and_values))
    }

    /// A map from each key to the value in the same place, as far as both last.
    #[example("(zipmap [:a :b] (range))" => "{:a 0, :b 1}")]
    Pure "zipmap"(cx, keys: Value, values: Value) [inspects: inspects::COLLECTION_LAST] {
        let mut cells = Scratch::new();
        interleave(&mut cx.heap, &[keys, values], &mut cells)?;
        map_of(cx, &cells)
    }

    /// `coll` with the items added: at the end of a vector, and at the front of a list, a sequence or nil.
    #[example("[(conj [1 2] 3) (conj '(1 2) 3)]" => "[[1 2 3] (3 1 2)]")]
    Pure "conj"(cx, coll: Option<Value>, items: &[Value]) [
        operator: Some(Operator::Conj),
        cost: Cost::Small,
        inspects: inspects_conj,
        expansion: Expansion::Moves(|heap, arguments| {
            matches!(arguments, [map, items @ ..] if inspects::are_entries(heap, *map, items.iter().copied()))
        })
    ] {
        conj(cx, coll.unwrap_or(Value::EMPTY_VECTOR), items)
    }

    /// `to` with each item of `from` added by `conj`.
    #[example("(into {} [[:a 1] [:b 2]])" => "{:a 1, :b 2}")]
    Pure "into"(cx, to: Value, from: Option<Whole>) [
        operator: Some(Operator::Into),
        inspects: |arguments, _| if inspects::keeps_order(arguments[0]) { Strictness::Shallow } else { Strictness::Deep },
        expansion: Expansion::Moves(|heap, arguments| match *arguments {
            [map, from] if map.is_map() && from.is_map() => true,
            [map, from] => inspects::all_items(heap, from, |item| inspects::are_entries(heap, map, [item].into_iter())),
            _ => true,
        })
    ] {
        from.map_or(Ok(to), |from| into(cx, to, from))
    }

    /// The item that `conj` added last: the last of a vector, or the first of a list. Nil if there is none.
    #[example("[(peek [1 2]) (peek '(1 2))]" => "[2 1]")]
    Pure "peek"(cx, coll: Value) [operator: Some(Operator::Peek), cost: Cost::Small, inspects: inspects::SURFACES] {
        let item = match coll.tag() {
            Tag::Nil => None,
            Tag::Vector | Tag::BigVector => cx.heap.vector_get(coll, cx.heap.vector_count(coll).wrapping_sub(1)),
            _ if coll.is_seq() => cx.heap.split(coll)?.map(|(first, _)| first),
            _ => return Err(cx.heap.wrong("a vector or a list", coll)),
        };
        Ok(item.unwrap_or_default())
    }

    /// A vector or list without the item that `peek` gives.
    #[example("[(pop [1 2]) (pop '(1 2))]" => "[[1] (2)]")]
    Pure "pop"(cx, coll: Value) [inspects: inspects::SURFACES] {
        let left = match coll.tag() {
            Tag::Nil => Some(coll),
            Tag::Vector | Tag::BigVector => (coll.width() > 0).then(|| cx.heap.vector_pop(coll)),
            _ if coll.is_seq() => cx.heap.split(coll)?.map(|(_, rest)| rest),
            _ => None,
        };
        left.ok_or_else(|| cx.heap.wrong("a vector or a list with something in it", coll))
    }

    /// An empty collection of the kind of `coll`, or nil if it is no collection.
    #[example("(empty [1 2])" => "[]")]
    Total "empty"(cx, coll: Value) [inspects: inspects::SURFACES] {
        Ok(match coll.tag() {
            Tag::Vector | Tag::BigVector => Value::EMPTY_VECTOR,
            Tag::Map | Tag::BigMap if cx.heap.is_sorted_map(coll) => cx.heap.sorted_map(&[]),
            Tag::Map | Tag::BigMap => Value::EMPTY_MAP,
            Tag::Set | Tag::BigSet => Value::EMPTY_SET,
            _ if coll.is_seq() => Value::EMPTY_LIST,
            _ => Value::NIL,
        })
    }

    /// What a map pattern destructures: a sequence is read as keys and values in turn, or as the one map in it.
    Pure "%as-map"(cx, x: Value) [operator: Some(Operator::AsMap), cost: Cost::Small, inspects: inspects::SURFACES] {
        if !x.is_seq() {
            return Ok(x);
        }
        let cells = Whole::of(&mut cx.heap, x)?.items(&cx.heap)?;
        match cells.split_last() {
            Some((&only, [])) => forced(cx, only),
            Some((&last, pairs)) if last.is_map() && pairs.len().is_multiple_of(2) => {
                map_of(cx, pairs).and_then(|map| conj(cx, map, &[last]))
            }
            _ => map_of(cx, &cells),
        }
    }
}
