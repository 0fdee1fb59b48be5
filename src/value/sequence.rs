//! Sequences: lists, and views of other collections. `first` and `rest` take constant time on each.

use super::{FLAT, Heap, Items, Tag, Value};
use crate::fault::{Fault, FaultKind, Result};

impl Value {
    /// Whether this is a list or a view, as `seq?` asks.
    #[inline]
    pub fn is_seq(self) -> bool {
        (Tag::List as u8..=Tag::Lazy as u8).contains(&self.tag_number()) || self.is(Tag::Stream)
    }

    /// Whether this is a sequence or a vector.
    #[inline]
    pub fn is_sequential(self) -> bool {
        self.is_seq() || self.is_vector()
    }

    /// A [`Tag::List`] that is not empty, without its first item.
    #[inline(always)]
    pub fn list_rest(self) -> Value {
        let skipped = self.extra() + 1;
        if skipped < self.width() { self.with_extra(skipped) } else { Value::EMPTY_LIST }
    }
}

impl Heap<'_> {
    #[inline]
    pub fn list(&mut self, items: &[Value]) -> Value {
        self.alloc(Tag::List, items)
    }

    /// `count` integers from `start`, or no end of them.
    pub fn range(&mut self, start: i64, step: i64, count: Option<i64>) -> Value {
        match count {
            Some(..=0) => Value::EMPTY_LIST,
            _ => self.alloc(Tag::Range, &[Value::int(start), Value::int(step), count.map_or(Value::NIL, Value::int)]),
        }
    }

    /// The sequence of `first` and then the items of `rest`.
    #[inline]
    pub fn cons(&mut self, first: Value, rest: Value) -> Result<Value> {
        let rest = self.sequence(rest)?;
        let count = self.length(rest).filter(|&count| count < 1 << 47).map_or(0, |count| count + 1);
        Ok(self.alloc(Tag::Cons, &[first, rest]).with_extra(count))
    }

    /// [`Heap::cons`], where `rest` is a list or a finite cons.
    #[inline(always)]
    pub fn cons_on_list(&mut self, first: Value, rest: Value) -> Option<Value> {
        let count = if rest.is(Tag::Cons) && rest.extra() > 0 {
            rest.extra()
        } else {
            rest.is(Tag::List).then(|| rest.width() - rest.extra())?
        };
        Some(self.alloc(Tag::Cons, &[first, rest]).with_extra(count + 1))
    }

    /// The items of a chain of conses on a list, as a list in the other order.
    #[inline]
    pub fn reversed(&mut self, mut backward: Value) -> Value {
        let start = self.top();
        while backward.is(Tag::Cons)
            && let [item, rest] = *self.cells(backward)
        {
            self.push(item);
            backward = rest;
        }
        if backward.width() > 0 {
            self.push_cells(backward, backward.extra()..backward.width());
        }
        self.young.cells[start..].reverse();
        self.finish(Tag::List, start)
    }

    /// Any collection, a string or nil as a sequence. The only empty one is [`Value::EMPTY_LIST`].
    #[inline]
    pub fn sequence(&mut self, collection: Value) -> Result<Value> {
        match collection.tag() {
            Tag::Vector | Tag::Set => Ok(collection.with_tag(Tag::List)),
            Tag::BigVector => Ok(collection.with_tag(Tag::View)),
            Tag::Nil => Ok(Value::EMPTY_LIST),
            _ if collection.is_seq() => Ok(collection),
            _ => self.listing(collection),
        }
    }

    fn listing(&mut self, collection: Value) -> Result<Value> {
        let items: Items = if collection.is_map() {
            return self.list_of_entries(collection);
        } else if collection.is_set() {
            self.entries(collection)
        } else if let Some(text) = self.text(collection) {
            self.reserve(text.len())?;
            text.chars().map(Value::char).collect()
        } else if collection.is(Tag::Record) {
            return self.sequence(self.cells(collection)[2]);
        } else {
            return Err(self.wrong("a collection", collection));
        };
        Ok(self.list(&items))
    }

    /// The first item and the rest of a result of [`Heap::sequence`], unless it is empty.
    #[inline(always)]
    pub fn split(&self, sequence: Value) -> Result<Option<(Value, Value)>> {
        let skipped = sequence.extra();
        let rest_of = |count| if skipped + 1 < count { sequence.with_extra(skipped + 1) } else { Value::EMPTY_LIST };
        Ok(match sequence.tag() {
            Tag::List => self.cells(sequence).get(skipped).map(|&first| (first, sequence.list_rest())),
            Tag::Cons => Some((self.cells(sequence)[0], self.cells(sequence)[1])),
            Tag::View => self.vector_get(sequence, skipped).map(|first| (first, rest_of(self.vector_count(sequence)))),
            Tag::Range => {
                let count = self.cells(sequence)[2].as_int().map_or(usize::MAX, |count| count as usize);
                Some((self.range_item(sequence, skipped), rest_of(count)))
            }
            Tag::Cycle => Some((self.cells(sequence)[skipped], sequence.with_extra((skipped + 1) % sequence.width()))),
            _ => return Err(Fault::unforced()),
        })
    }

    #[inline]
    fn range_item(&self, range: Value, index: usize) -> Value {
        let cells = self.cells(range);
        Value::int(cells[0].bits.wrapping_add(cells[1].bits.wrapping_mul(index as u64)) as i64)
    }

    /// The count of a vector or a sequence, unless it is lazy or endless.
    #[inline]
    pub fn length(&self, sequential: Value) -> Option<usize> {
        match sequential.tag() {
            Tag::List => Some(sequential.width() - sequential.extra()),
            Tag::Vector | Tag::BigVector | Tag::View => Some(self.vector_count(sequential) - sequential.extra()),
            Tag::Cons => Some(sequential.extra()).filter(|&count| count > 0),
            Tag::Range => self.cells(sequential)[2].as_int().map(|count| count as usize - sequential.extra()),
            _ => None,
        }
    }

    /// A result of [`Heap::sequence`] without its first `count` items.
    pub fn skip(&mut self, mut sequence: Value, mut count: usize) -> Result<Value> {
        while count > 0 && sequence.is(Tag::Cons) {
            (sequence, count) = (self.cells(sequence)[1], count - 1);
        }
        let skipped = sequence.extra().saturating_add(count);
        match (sequence.tag(), self.length(sequence)) {
            _ if count == 0 => Ok(sequence),
            (_, Some(length)) if count >= length => Ok(Value::EMPTY_LIST),
            (Tag::List | Tag::View, _) => Ok(sequence.with_extra(skipped)),
            (Tag::Cycle, _) => Ok(sequence.with_extra(skipped % sequence.width())),
            (Tag::Range, length) => {
                let (start, step) = (self.range_item(sequence, skipped), self.cells(sequence)[1]);
                Ok(self.range(start.bits as i64, step.bits as i64, length.map(|length| (length - count) as i64)))
            }
            _ => Err(Fault::unforced()),
        }
    }

    /// The items of a flat vector, list or set, without a copy.
    #[inline]
    pub fn flat_items(&self, value: Value) -> Option<&[Value]> {
        matches!(value.tag(), Tag::Vector | Tag::List | Tag::Set).then(|| &self.cells(value)[value.extra()..])
    }

    /// The items of any finite collection, string or nil.
    #[inline]
    pub fn items(&mut self, collection: Value) -> Result<Items> {
        let mut items = Items::new();
        self.append_items(collection, &mut items)?;
        Ok(items)
    }

    /// Adds the items of any finite collection, string or nil to `items`.
    #[inline]
    pub fn append_items(&mut self, collection: Value, items: &mut Items) -> Result<()> {
        let sequence = self.sequence(collection)?;
        let count = self.length(sequence).ok_or_else(|| self.uncounted(sequence))?;
        self.reserve(items.len().saturating_add(count))?;
        items.reserve(count);
        self.for_each_run(sequence, |run| items.extend_from_slice(run));
        Ok(())
    }

    /// Calls `visit` on the items of a sequence or vector that has a [`Heap::length`], a few at a time and in order.
    #[inline]
    pub fn for_each_run(&self, mut sequential: Value, mut visit: impl FnMut(&[Value])) {
        while sequential.is(Tag::Cons) {
            let cells = self.cells(sequential);
            visit(&cells[..1]);
            sequential = cells[1];
        }
        if let Some(items) = self.flat_items(sequential) {
            return visit(items);
        }
        let mut index = sequential.extra();
        let end = index + self.length(sequential).unwrap_or(0);
        while index < end {
            if sequential.is(Tag::Range) {
                visit(&[self.range_item(sequential, index)]);
                index += 1;
            } else {
                visit(&self.cells(self.leaf(sequential, index))[index % FLAT..]);
                index = (index / FLAT + 1) * FLAT;
            }
        }
    }

    /// Why a sequence has no [`Heap::length`]: it has no end, or the prelude has to force it.
    #[cold]
    pub fn uncounted(&self, mut sequence: Value) -> Fault {
        while sequence.is(Tag::Cons) {
            sequence = self.cells(sequence)[1];
        }
        if sequence.is(Tag::Lazy) || sequence.is(Tag::Stream) {
            return Fault::unforced();
        }
        Fault::of_kind(FaultKind::Limit, format!("{} has no end, so it cannot be used whole", self.describe(sequence)))
            .help("cut it first, with `take` or `take-while`")
    }
}
