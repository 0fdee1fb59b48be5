//! What the built-ins on collections share: reading counts, and gathering items without touching Rust's heap.

use smallvec::SmallVec;

use super::{Argument, Context};
use crate::fault::{Fault, Result};
use crate::value::{Heap, Holds, Tag, Value};

/// Items on the machine's stack. Few collections in a model outgrow it.
pub type Scratch = SmallVec<[Value; 64]>;

/// How many items to take or drop. As in Clojure, a fraction rounds up and a negative number is none.
pub struct Count(pub usize);

impl Argument for Count {
    #[inline]
    fn read(heap: &mut Heap, value: Value, name: &str) -> Result<Count> {
        Ok(Count(match value.as_int() {
            Some(count) => count.max(0) as usize,
            None => f64::read(heap, value, name)?.ceil() as usize,
        }))
    }
}

/// Any collection, string or nil, as a result of [`Heap::sequence`].
pub struct Sequence(pub Value);

impl Argument for Sequence {
    #[inline(always)]
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Sequence> {
        heap.sequence(value).map(Sequence)
    }
}

/// A sequence that is used whole, so it must have an end.
#[derive(Clone, Copy)]
pub struct Whole {
    pub sequence: Value,
    pub length: usize,
}

impl Argument for Whole {
    #[inline(always)]
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Whole> {
        Whole::of(heap, value)
    }
}

impl Whole {
    #[inline(always)]
    pub fn of(heap: &mut Heap, collection: Value) -> Result<Whole> {
        let sequence = heap.sequence(collection)?;
        Ok(Whole { sequence, length: heap.length(sequence).ok_or_else(|| heap.uncounted(sequence))? })
    }

    /// For a built-in with a lazy form: a sequence of no known length sends the call to the prelude's `%retry`.
    #[inline]
    pub fn or_lazily(heap: &Heap, Sequence(sequence): Sequence) -> Result<Whole> {
        Ok(Whole { sequence, length: heap.length(sequence).ok_or_else(Fault::unforced)? })
    }

    #[inline(always)]
    pub fn append_to(self, heap: &Heap, items: &mut Scratch) -> Result<()> {
        heap.reserve(items.len().saturating_add(self.length))?;
        items.reserve(self.length);
        heap.for_each_run(self.sequence, |run| match run {
            [item] => items.push(*item),
            _ => items.extend_from_slice(run),
        });
        Ok(())
    }

    pub fn items(self, heap: &Heap) -> Result<Scratch> {
        let mut items = Scratch::new();
        self.append_to(heap, &mut items)?;
        Ok(items)
    }

    /// Pushes the items on the nursery. The caller has reserved room for them.
    #[inline]
    pub fn push_on(self, heap: &mut Heap) -> Result<()> {
        let mut left = self.sequence;
        while !left.is(Tag::List) {
            let Some((first, rest)) = heap.split(left)? else { break };
            heap.push(first);
            left = rest;
        }
        heap.push_cells(left, left.extra()..left.width());
        Ok(())
    }
}

/// `sequence`, or nil if it is empty.
#[inline]
pub fn unless_empty(heap: &Heap, sequence: Value) -> Result<Value> {
    Ok(heap.split(sequence)?.map_or(Value::NIL, |_| sequence))
}

/// Whether a lazy sequence lies anywhere in the collections of `root`.
pub fn holds_lazy(heap: &Heap, root: Value) -> bool {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut pending: Scratch = smallvec::smallvec![root];
    // Sharing is tracked only once the value has proved large.
    let mut untracked = 256_usize;
    while let Some(value) = pending.pop() {
        untracked = untracked.saturating_sub(1);
        match value.tag() {
            Tag::Lazy | Tag::Stream => return true,
            Tag::Str | Tag::Rational | Tag::Closure | Tag::Dist | Tag::Record | Tag::Cycle => {}
            _ if !value.is_compound() || untracked == 0 && !seen.insert(value.identity()) => {}
            Tag::View => pending.extend(heap.walk(value)),
            tag => {
                let cells = &heap.cells(value)[if tag == Tag::List { value.extra() } else { 0 }..];
                pending.extend(
                    cells
                        .iter()
                        .copied()
                        .filter(|cell| cell.is(Tag::Stream) || cell.is_compound() && cell.may_hold(Holds::Closure)),
                );
            }
        }
    }
    false
}

/// `value`, to be compared or hashed. That goes by content, so the prelude must first force any lazy part.
#[inline(always)]
pub fn forced(cx: &Context, value: Value) -> Result<Value> {
    // Only a lazy sequence over a stream has no cell, so most runs are spared the search.
    let lazy = !value.is_atom()
        && (value.is_seq() && cx.heap.length(value).is_none() || cx.state.cells.width() > 0)
        && holds_lazy(&cx.heap, value);
    if lazy { Err(Fault::unforced()) } else { Ok(value) }
}

#[inline]
pub fn all_forced<'v>(cx: &Context, values: impl IntoIterator<Item = &'v Value>) -> Result<()> {
    values.into_iter().try_for_each(|&value| forced(cx, value).map(drop))
}
