//! Vectors: flat up to [`FLAT`] items, and above that a 32-way trie with a flat tail. The count alone fixes the shape.

use super::{FLAT, Heap, Tag, Value};

const DIGIT: u32 = FLAT.ilog2();
const COUNT: usize = 0;
const TRIE: usize = 1;
const TAIL: usize = 2;

/// How many of `count` items lie in the trie. The tail is never empty.
fn trie_count(count: usize) -> usize {
    (count - 1) / FLAT * FLAT
}

/// The shift of the top digit in a trie of `items` items. A lone leaf has shift 0.
fn top_shift(items: usize) -> u32 {
    if items <= FLAT * FLAT { DIGIT * u32::from(items > FLAT) } else { (items - 1).ilog2() / DIGIT * DIGIT }
}

impl Value {
    #[inline]
    pub fn is_vector(self) -> bool {
        self.is(Tag::Vector) || self.is(Tag::BigVector)
    }
}

impl Heap<'_> {
    /// The item of a vector or a flat list at an integer that is in range. That is the common case of `nth`.
    #[inline(always)]
    pub fn indexed_item(&self, of: Value, index: Value) -> Option<Value> {
        let index = usize::try_from(index.as_int()?).ok()?;
        if of.is(Tag::Vector) || of.is(Tag::List) {
            return self.cells(of).get(of.extra() + index).copied();
        }
        if of.is(Tag::BigVector) { self.big_vector_get(of, index).copied() } else { None }
    }

    #[inline]
    pub fn vector(&mut self, items: &[Value]) -> Value {
        if items.len() <= FLAT { self.alloc(Tag::Vector, items) } else { self.big_vector(items) }
    }

    fn big_vector(&mut self, items: &[Value]) -> Value {
        let leaves: Vec<Value> = items.chunks(FLAT).map(|leaf| self.alloc(Tag::Vector, leaf)).collect();
        self.vector_of_leaves(&leaves)
    }

    /// The vector of the items in some flat vectors. None is empty, and all but the last are full.
    pub fn vector_of_leaves(&mut self, leaves: &[Value]) -> Value {
        let (&tail, full) = leaves.split_last().unwrap_or((&Value::EMPTY_VECTOR, &[]));
        let mut level = std::borrow::Cow::Borrowed(full);
        while level.len() > 1 {
            level = level.chunks(FLAT).map(|children| self.alloc(Tag::Node, children)).collect();
        }
        level.first().map_or(tail, |&trie| self.assemble(full.len() * FLAT + tail.width(), trie, tail))
    }

    fn assemble(&mut self, count: usize, trie: Value, tail: Value) -> Value {
        self.alloc(Tag::BigVector, &[Value::int(count as i64), trie, tail])
    }

    /// The count of a vector, or of the vector behind a [`Tag::View`].
    #[inline]
    pub fn vector_count(&self, vector: Value) -> usize {
        if vector.is(Tag::Vector) { vector.width() } else { self.cells(vector)[COUNT].bits as usize }
    }

    #[inline]
    pub fn vector_get(&self, vector: Value, index: usize) -> Option<Value> {
        if vector.is(Tag::Vector) {
            return self.cells(vector).get(index).copied();
        }
        self.big_vector_get(vector, index).copied()
    }

    #[inline(never)]
    fn big_vector_get(&self, vector: Value, index: usize) -> Option<&Value> {
        let count = self.cells(vector)[COUNT].bits as usize;
        if index < count { self.cells(self.leaf(vector, index)).get(index % FLAT) } else { None }
    }

    /// The last item of `value`, if that is a vector with any.
    #[inline(always)]
    pub fn last_of_vector(&self, value: Value) -> Option<Value> {
        let tail = if value.is(Tag::BigVector) { self.cells(value)[TAIL] } else { value };
        if tail.is(Tag::Vector) { self.cells(tail).last().copied() } else { None }
    }

    /// The flat vector that holds item `index` of a big one.
    #[inline(always)]
    pub(super) fn leaf(&self, vector: Value, index: usize) -> Value {
        let cells = self.cells(vector);
        let in_trie = trie_count(cells[COUNT].bits as usize);
        if index >= in_trie {
            return cells[TAIL];
        }
        let (mut node, mut shift) = (cells[TRIE], top_shift(in_trie));
        while shift > 0 {
            node = self.cells(node)[(index >> shift) % FLAT];
            shift -= DIGIT;
        }
        node
    }

    /// `vector` with another item at `index`, which must be below its count.
    #[inline]
    pub fn vector_set(&mut self, vector: Value, index: usize, item: Value) -> Value {
        if vector.is(Tag::Vector) {
            return self.with_cell(vector, index, item);
        }
        let in_trie = trie_count(self.vector_count(vector));
        let (part, shift) = if index >= in_trie { (TAIL, 0) } else { (TRIE, top_shift(in_trie)) };
        let changed = self.set_below(self.cells(vector)[part], shift, index, item);
        self.with_cell(vector, part, changed)
    }

    fn set_below(&mut self, node: Value, shift: u32, index: usize, item: Value) -> Value {
        let digit = (index >> shift) % FLAT;
        let child = if shift == 0 { item } else { self.set_below(self.cells(node)[digit], shift - DIGIT, index, item) };
        self.with_cell(node, digit, child)
    }

    /// `vector` with `item` added at the end.
    #[inline]
    pub fn vector_push(&mut self, vector: Value, item: Value) -> Value {
        if vector.is(Tag::Vector) && vector.width() < FLAT {
            return self.extended(vector, item);
        }
        let count = self.vector_count(vector);
        let (trie, tail) = if vector.is(Tag::Vector) {
            (vector, Value::EMPTY_VECTOR)
        } else if count.is_multiple_of(FLAT) {
            let (trie, tail) = (self.cells(vector)[TRIE], self.cells(vector)[TAIL]);
            let trie = if top_shift(count) > top_shift(count - FLAT) { self.alloc(Tag::Node, &[trie]) } else { trie };
            (self.add_leaf(trie, top_shift(count), count - FLAT, tail), Value::EMPTY_VECTOR)
        } else {
            (self.cells(vector)[TRIE], self.cells(vector)[TAIL])
        };
        let tail = self.extended(tail, item);
        self.assemble(count + 1, trie, tail)
    }

    /// A span that ends the nursery grows in place: the shorter span is still whole.
    #[inline]
    fn extended(&mut self, flat: Value, item: Value) -> Value {
        self.check(flat);
        let start = if flat.is_young() && flat.range().end == self.top() {
            flat.offset()
        } else {
            self.push_cells(flat, 0..flat.width());
            self.top() - flat.width()
        };
        self.push(item);
        self.finish(flat.tag(), start)
    }

    fn add_leaf(&mut self, node: Value, shift: u32, index: usize, leaf: Value) -> Value {
        if shift == 0 {
            return leaf;
        }
        let digit = (index >> shift) % FLAT;
        let child = self.cells(node).get(digit).copied().unwrap_or(Value::immediate(Tag::Node, 0));
        let child = self.add_leaf(child, shift - DIGIT, index, leaf);
        self.spliced(node, digit..node.width(), &[child])
    }

    /// `vector` without its last item. It must have one.
    pub fn vector_pop(&mut self, vector: Value) -> Value {
        let count = self.vector_count(vector) - 1;
        if vector.is(Tag::Vector) {
            return self.spliced(vector, count..count + 1, &[]);
        }
        let (trie, tail) = (self.cells(vector)[TRIE], self.cells(vector)[TAIL]);
        if count == FLAT {
            trie
        } else if tail.width() > 1 {
            let tail = self.vector_pop(tail);
            self.assemble(count, trie, tail)
        } else {
            let tail = self.leaf(vector, count - 1);
            let trie = self.drop_leaf(trie, top_shift(count));
            let trie = if top_shift(count - FLAT) < top_shift(count) { self.cells(trie)[0] } else { trie };
            self.assemble(count, trie, tail)
        }
    }

    fn drop_leaf(&mut self, node: Value, shift: u32) -> Value {
        let last = node.width() - 1;
        let child = (shift > DIGIT).then(|| self.drop_leaf(self.cells(node)[last], shift - DIGIT));
        self.spliced(node, last..last + 1, child.filter(|child| child.width() > 0).as_slice())
    }
}
