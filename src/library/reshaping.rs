//! Sequences made from the items of others. Where an input has no known length, the prelude's `%retry` takes over.

use hashbrown::HashTable;

use super::gather::{Count, Scratch, Sequence, Whole, all_forced, forced};
use super::sequences::take;
use super::{Argument, Context, Expansion, Operator, builtins, inspects};
use crate::fault::{Fault, Result};
use crate::value::{Heap, Items, Tag, Value};

type Counts = smallvec::SmallVec<[(Value, i64); 16]>;

/// A length of one or more.
struct Stride(usize);

impl Argument for Stride {
    fn read(heap: &mut Heap, value: Value, name: &str) -> Result<Stride> {
        match Count::read(heap, value, name)? {
            Count(0) => Err(heap.wrong("a count above zero", value)),
            Count(stride) => Ok(Stride(stride)),
        }
    }
}

fn sequences(heap: &mut Heap, collections: &[Value]) -> Result<Items> {
    let sequence = |(index, &each)| heap.sequence(each).map_err(|fault| fault.argument(index));
    collections.iter().enumerate().map(sequence).collect()
}

fn concat(heap: &mut Heap, collections: &[Value]) -> Result<Value> {
    let mut parts = Items::new();
    for (index, &collection) in collections.iter().enumerate() {
        let part = heap.sequence(collection).map_err(|fault| fault.argument(index))?;
        if !part.same(Value::EMPTY_LIST) {
            parts.push(part);
        }
    }
    let Some((&last, before)) = parts.split_last() else { return Ok(Value::EMPTY_LIST) };
    let mut length = 0_usize;
    for &part in before {
        length = length.saturating_add(Whole::or_lazily(heap, Sequence(part))?.length);
    }
    // A long last part is shared, so that adding to the front again and again takes linear time.
    let copied = heap.length(last).filter(|&last| length > 0 && last <= length.saturating_mul(4).max(32));
    heap.reserve(length.saturating_add(copied.unwrap_or(length.saturating_mul(2))))?;
    let start = heap.top();
    for &part in if copied.is_some() { &parts } else { before } {
        Whole::of(heap, part)?.push_on(heap)?;
    }
    let front = heap.finish(Tag::List, start);
    match copied {
        Some(_) => Ok(front),
        None => (0..length).rev().try_fold(last, |rest, index| heap.cons(heap.cells(front)[index], rest)),
    }
}

/// The items of `collections` in turn, for as many rounds as the shortest lasts.
pub fn interleave(heap: &mut Heap, collections: &[Value], items: &mut Scratch) -> Result<()> {
    let mut parts = sequences(heap, collections)?;
    let rounds = parts.iter().filter_map(|&part| heap.length(part)).min().ok_or_else(Fault::unforced)?;
    heap.reserve(rounds.saturating_mul(parts.len()))?;
    items.reserve(rounds * parts.len());
    for _ in 0..rounds {
        for part in &mut parts {
            let (first, rest) = heap.split(*part)?.ok_or_else(Fault::unforced)?;
            items.push(first);
            *part = rest;
        }
    }
    Ok(())
}

/// Each distinct item with the number of times that it occurs, in the order of their first occurrences. `found` is
/// told the place in that order of each item.
fn tally(cx: &mut Context, items: &[Value], mut found: impl FnMut(usize)) -> Result<Counts> {
    all_forced(cx, items)?;
    cx.steps += items.len() as u64;
    let heap = &cx.heap;
    let mut counts = Counts::new();
    let mut places = HashTable::<(u64, usize)>::new();
    for (index, &item) in items.iter().enumerate() {
        if (index + 1).is_multiple_of(1 << 16) {
            cx.check_stop()?;
        }
        let place = if items.len() <= 16 {
            counts.iter().position(|seen| heap.equal(seen.0, item)).unwrap_or(counts.len())
        } else {
            let hash = heap.hash(item);
            let same = |&(other, place): &(u64, usize)| other == hash && heap.equal(counts[place].0, item);
            places.entry(hash, same, |entry| entry.0).or_insert((hash, counts.len())).get().1
        };
        found(place);
        match counts.get_mut(place) {
            Some(seen) => seen.1 += 1,
            None => counts.push((item, 1)),
        }
    }
    Ok(counts)
}

fn flatten(cx: &mut Context, root: Value) -> Result<Value> {
    let root = Whole::of(&mut cx.heap, root)?;
    cx.heap.reserve(root.length)?;
    let (mut leaves, mut pending) = (Scratch::new(), vec![root.sequence]);
    // Shared parts can make a small value hold any number of empty ones, so the visits are bounded too.
    let mut visits = 0_usize;
    while let Some(sequence) = pending.pop() {
        let Some((first, rest)) = cx.heap.split(sequence)? else { continue };
        pending.push(rest);
        if first.is_sequential() {
            let inner = Whole::of(&mut cx.heap, first)?;
            cx.heap.reserve(inner.length.saturating_add(visits))?;
            pending.push(inner.sequence);
        } else {
            leaves.push(first);
        }
        visits += 1;
    }
    cx.steps += visits as u64;
    Ok(cx.heap.list(&leaves))
}

builtins! {
    /// The items of each collection in turn.
    #[example("(concat [1] '(2) nil [3 4])" => "(1 2 3 4)")]
    Pure "concat"(cx, colls: &[Value]) [operator: Some(Operator::Concat), inspects: inspects::SURFACES] {
        concat(&mut cx.heap, colls)
    }

    /// The items of each of `colls` in turn.
    Pure "%concat-all"(cx, colls: Whole) [
        operator: Some(Operator::ConcatAll),
        fused: Some("%drawn-concat-all"),
        expansion: Expansion::Moves(|heap, arguments| inspects::all_items(heap, arguments[0], |coll| !coll.is_symbolic()))
    ] {
        let colls = colls.items(&cx.heap)?;
        concat(&mut cx.heap, &colls)
    }

    /// The first item of each collection, then the second, until the shortest ends.
    #[example("(interleave [:a :b] (range))" => "(:a 0 :b 1)")]
    Pure "interleave"(cx, colls: &[Value]) [inspects: inspects::SURFACES] {
        let mut items = Scratch::new();
        if !colls.is_empty() {
            interleave(&mut cx.heap, colls, &mut items)?;
        }
        Ok(cx.heap.list(&items))
    }

    /// The items with `separator` between them.
    #[example("(interpose :and [1 2])" => "(1 :and 2)")]
    Pure "interpose"(cx, separator: Value, coll: Sequence) [inspects: inspects::SURFACES] {
        let items = Whole::or_lazily(&cx.heap, coll)?.items(&cx.heap)?;
        cx.heap.reserve(items.len() * 2)?;
        Ok(cx.heap.list(&items.iter().flat_map(|&item| [separator, item]).skip(1).collect::<Scratch>()))
    }

    /// The first item and every `n`th after it.
    #[example("(take-nth 3 (range 10))" => "(0 3 6 9)")]
    Pure "take-nth"(cx, n: Stride, coll: Sequence) [inspects: inspects::SURFACES] {
        let items = Whole::or_lazily(&cx.heap, coll)?.items(&cx.heap)?;
        cx.steps += items.len() as u64;
        Ok(cx.heap.list(&items.iter().copied().step_by(n.0).collect::<Scratch>()))
    }

    /// Lists of `n` items that start `step` apart. `short` is what becomes of those cut off by the end: nil drops
    /// them, true keeps them, and a sequence pads the first of them.
    Pure "%partition"(cx, n: Count, step: Stride, short: Value, coll: Sequence) [inspects: inspects::SURFACES] {
        let items = Whole::or_lazily(&cx.heap, coll)?.items(&cx.heap)?;
        cx.heap.reserve((items.len() / step.0 + 1).saturating_mul(n.0.min(items.len()) + 1))?;
        let mut parts = Scratch::new();
        for start in (0..items.len()).step_by(step.0) {
            let part = cx.heap.list(&items[start..items.len().min(start.saturating_add(n.0))]);
            if part.width() == n.0 || short.same(Value::TRUE) {
                parts.push(part);
                continue;
            }
            if !short.is_nil() {
                let padding = take(&mut cx.heap, short, n.0 - part.width())?;
                parts.push(concat(&mut cx.heap, &[part, padding])?);
            }
            break;
        }
        Ok(cx.heap.list(&parts))
    }

    /// The items without repeats, in the order that each first occurs.
    #[example("(distinct [2 1 2 3 1])" => "(2 1 3)")]
    Pure "distinct"(cx, coll: Sequence) [operator: Some(Operator::Distinct)] {
        let items = Whole::or_lazily(&cx.heap, coll)?.items(&cx.heap)?;
        let distinct: Scratch = tally(cx, &items, drop)?.iter().map(|seen| seen.0).collect();
        Ok(cx.heap.list(&distinct))
    }

    /// The items without those that equal the one before.
    #[example("(dedupe [1 1 2 1 1])" => "(1 2 1)")]
    Pure "dedupe"(cx, coll: Sequence) {
        let mut items = Whole::or_lazily(&cx.heap, coll)?.items(&cx.heap)?;
        all_forced(cx, &items)?;
        cx.steps += items.len() as u64;
        items.dedup_by(|later, kept| cx.heap.equal(*later, *kept));
        Ok(cx.heap.list(&items))
    }

    /// A map from each item to the number of times that it occurs.
    #[example("(frequencies [:a :b :a])" => "{:a 2, :b 1}")]
    Pure "frequencies"(cx, coll: Whole) [operator: Some(Operator::Frequencies), fused: Some("%drawn-frequencies")] {
        let items = coll.items(&cx.heap)?;
        let counts = tally(cx, &items, drop)?;
        let cells: Scratch = counts.iter().flat_map(|&(item, count)| [item, Value::int(count)]).collect();
        cx.heap.reserve(cells.len() * 2)?;
        Ok(cx.heap.map(&cells))
    }

    /// A map from each of `keys` to a vector of the `items` that stand in its places.
    Pure "%group"(cx, keys: Whole, items: Whole) [inspects: inspects::COLLECTION_LAST] {
        let (keys, mut places) = (keys.items(&cx.heap)?, Vec::new());
        let counts = tally(cx, &keys, |place| places.push(place))?;
        cx.heap.reserve(items.length * 2 + counts.len() * 4)?;
        let mut placed: Vec<_> = places.into_iter().zip(cx.heap.walk(items.sequence)).collect();
        placed.sort_by_key(|item| item.0);
        let mut cells = Scratch::new();
        for group in placed.chunk_by(|a, b| a.0 == b.0) {
            cells.extend([counts[group[0].0].0, cx.heap.vector(&group.iter().map(|item| item.1).collect::<Scratch>())]);
        }
        Ok(cx.heap.map(&cells))
    }

    /// The items of nested vectors and sequences, as one sequence.
    #[example("(flatten [1 [2 '(3)] []])" => "(1 2 3)")]
    Pure "flatten"(cx, x: Value) [operator: Some(Operator::Flatten), expansion: Expansion::Flattening] {
        if x.is_sequential() { flatten(cx, x) } else { Ok(Value::EMPTY_LIST) }
    }

    /// The index of the first `x` in a sequence or string, or -1.
    #[example("(.indexOf [:a :b] :b)" => "1")]
    Pure ".indexOf"(cx, coll: Value, x: Value) {
        let found = if let Some(text) = cx.heap.text(coll) {
            super::text::index_of(&text, &super::printing::plain_text(cx, &[x])?)
        } else {
            let (coll, x) = (forced(cx, coll)?, forced(cx, x)?);
            let items = Whole::of(&mut cx.heap, coll)?.items(&cx.heap)?;
            cx.steps += items.len() as u64;
            items.iter().position(|&item| cx.heap.equal(item, x))
        };
        Ok(Value::int(found.map_or(-1, |index| index as i64)))
    }
}
