//! Values as the engine holds them: two words, whose parts lie in arenas.
//!
//! There are three regions. *Constants* belong to the session and never move. The *store* belongs to one inference and
//! holds interned values, so that comparing two of them is comparing their words. The *nursery* belongs to one worker,
//! and is where every value is born. A value points only at its own region or an older one.

mod collect;
mod convert;
mod epoch;
mod heap;
mod import;
mod key_order;
mod map;
mod marks;
mod misuse;
mod nursery;
mod order;
mod roots;
mod scalar;
mod sequence;
mod spell;
mod stack;
mod store;
#[cfg(test)]
mod tests;
mod ties;
mod vector;

use std::hash::{Hash, Hasher};

pub use convert::Exporter;
pub use heap::{Heap, Items};
pub use import::{Importer, PackedValue};
pub use marks::{ColumnNotes, FileId, FileNotes, Role, exact_integer};
pub use nursery::Nursery;
pub use roots::Roots;
pub use stack::Stack;
pub use store::{Store, widen};
pub use ties::Ties;

use crate::datum::Symbol;
use epoch::Epoch;

/// Collections of up to this many entries are one flat span. Larger ones are tries.
pub const FLAT: usize = 32;

macro_rules! tags {
    ($($(#[$doc:meta])* $tag:ident,)*) => {
        /// What a [`Value`] is, and how its words and cells are laid out.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum Tag { $($(#[$doc])* $tag,)* }

        const TAGS: [Tag; 256] = {
            let mut tags = [Tag::Nil; 256];
            $(tags[Tag::$tag as usize] = Tag::$tag;)*
            tags
        };
    };
}

tags! {
    Nil,
    Bool,
    Int,
    Char,
    Keyword,
    Symbol,
    /// A ratio whose numerator is the bits and whose denominator is the extra field.
    Ratio,
    /// The bits are its name and the extra field is its place in the registry.
    Builtin,
    /// A mutable slot of a run, by number: a `mem` table or a lazy sequence's value.
    Cell,
    /// A word that only its owner can read.
    Raw,
    Float,
    /// A value that the machine does not know, by its node in the graph of a tracer.
    Symbolic,
    /// The unread part of a stream, by row.
    Stream,
    /// `[length, eight bytes, ...]`.
    Str,
    /// An integer past 64 bits, or a ratio too large for [`Tag::Ratio`].
    Rational,
    /// Up to [`FLAT`] items.
    Vector,
    /// `[count, trie, tail]`.
    BigVector,
    /// Any number of items, of which the extra field skips the first few.
    List,
    /// The cells of a [`Tag::BigVector`] as a sequence, of which the extra field skips the first few.
    View,
    /// `[start, step, count or nil]` over integers, of which the extra field skips the first few.
    Range,
    /// `[first, rest]`. The extra field is the count, or 0 if the sequence is lazy or endless.
    Cons,
    /// Items repeated for ever, starting at the extra field.
    Cycle,
    /// A sequence that only the prelude can force. It owns the cells.
    Lazy,
    /// `[key, value, ...]`, sorted by key, and perhaps the trailer that `key_order.rs` describes.
    Map,
    /// Sixteen maps, by a digit of the key's hash, and perhaps a trailer. The extra field is the count.
    BigMap,
    /// Sorted members.
    Set,
    /// Sixteen sets, as in [`Tag::BigMap`].
    BigSet,
    /// `[name, captures...]`. The extra field is the lambda's number.
    Closure,
    /// `[name, parameters..., derived data...]`, where derived data starts with a [`Tag::Raw`]. The extra field is the
    /// family's number.
    Dist,
    /// `[name, kind, fields, methods]`: a value of `defdist` or `defproc`, a policy or the like.
    Record,
    /// `[caller, live registers...]`. The extra field is where it resumes.
    Frame,
    /// An inner node of some other value.
    Node,
}

const YOUNG: u64 = 1 << 8;
const STORED: u64 = 1 << 9;
const REGION: u64 = YOUNG | STORED;
/// The bits that `marks.rs` sets on a value from a file.
const MARKED: u64 = 1 << 13;
const SUSPECT: u64 = 1 << 14;
const EXTRA_SHIFT: u32 = 16;
const TRAITS: u64 = Holds::Closure as u64 | Holds::Cell as u64 | Holds::Symbolic as u64;

/// Things that are searched for inside values. Outside the nursery, a value knows whether it holds each.
#[derive(Clone, Copy)]
pub enum Holds {
    Closure = 1 << 10,
    /// A [`Tag::Cell`] or a [`Tag::Stream`]: what keeps something outside the value alive.
    Cell = 1 << 11,
    Symbolic = 1 << 12,
}

/// A value of the language.
///
/// It has no `==` on purpose. [`Value::same`] is identity, which merging needs, and [`Heap::equal`] is `=`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Value {
    /// The tag, the region, what it [`Holds`], its marks and a 48-bit extra field.
    head: u64,
    /// The content, or the offset and length of its cells.
    bits: u64,
    epoch: Epoch,
}

impl Value {
    /// What a cell counts for against the memory limit. It leaves out the [`Epoch`], so the same data fit in any build.
    pub const BYTES: usize = size_of::<Value>() - size_of::<Epoch>();

    pub const NIL: Value = Value::immediate(Tag::Nil, 0);
    pub const TRUE: Value = Value::bool(true);
    pub const FALSE: Value = Value::bool(false);
    pub const EMPTY_LIST: Value = Value::immediate(Tag::List, 0);
    pub const EMPTY_VECTOR: Value = Value::immediate(Tag::Vector, 0);
    pub const EMPTY_MAP: Value = Value::immediate(Tag::Map, 0);
    pub const EMPTY_SET: Value = Value::immediate(Tag::Set, 0);

    #[inline(always)]
    const fn immediate(tag: Tag, bits: u64) -> Value {
        Value { head: tag as u64, bits, epoch: Epoch::FOR_EVER }
    }

    #[inline(always)]
    pub const fn bool(truth: bool) -> Value {
        Value::immediate(Tag::Bool, truth as u64)
    }

    #[inline(always)]
    pub const fn int(number: i64) -> Value {
        Value::immediate(Tag::Int, number as u64)
    }

    #[inline(always)]
    pub const fn float(number: f64) -> Value {
        Value::immediate(Tag::Float, number.to_bits())
    }

    pub const fn char(letter: char) -> Value {
        Value::immediate(Tag::Char, letter as u64)
    }

    #[inline]
    pub const fn keyword(name: Symbol) -> Value {
        Value::immediate(Tag::Keyword, name.0)
    }

    #[inline]
    pub const fn symbol(name: Symbol) -> Value {
        Value::immediate(Tag::Symbol, name.0)
    }

    #[inline]
    pub const fn raw(word: u64) -> Value {
        Value::immediate(Tag::Raw, word)
    }

    pub const fn builtin(name: Symbol, number: usize) -> Value {
        Value::immediate(Tag::Builtin, name.0).with_extra(number)
    }

    pub const fn cell(number: u64) -> Value {
        Value::immediate(Tag::Cell, number).holding(Holds::Cell)
    }

    #[inline]
    pub const fn symbolic(node: u32) -> Value {
        Value::immediate(Tag::Symbolic, node as u64).holding(Holds::Symbolic)
    }

    pub const fn stream(row: u64) -> Value {
        Value::immediate(Tag::Stream, row).holding(Holds::Cell)
    }

    #[inline(always)]
    pub fn tag(self) -> Tag {
        TAGS[self.head as u8 as usize]
    }

    /// The [`Tag`] as a number, to test for a range of tags at once.
    #[inline(always)]
    pub fn tag_number(self) -> u8 {
        self.head as u8
    }

    #[inline(always)]
    pub fn is(self, tag: Tag) -> bool {
        self.head as u8 == tag as u8
    }

    #[inline(always)]
    pub fn is_nil(self) -> bool {
        self.is(Tag::Nil)
    }

    /// Only nil and false are false. A test in a program goes through [`Heap::truth`], which may refuse it.
    #[inline(always)]
    pub fn is_truthy(self) -> bool {
        self.head > Tag::Bool as u64 || self.bits != 0
    }

    /// Whether the value has cells.
    #[inline(always)]
    pub fn is_compound(self) -> bool {
        self.head as u8 >= Tag::Str as u8
    }

    /// Whether `=` on this value is identity, unless either side is marked.
    #[inline(always)]
    pub fn is_atom(self) -> bool {
        (self.head as u8) < Tag::Float as u8
    }

    #[inline(always)]
    pub fn is_young(self) -> bool {
        self.head & YOUNG != 0
    }

    /// Whether this is an immediate or a constant, and so has a meaning in every heap of the session.
    #[inline(always)]
    pub fn is_constant(self) -> bool {
        self.head & REGION == 0
    }

    /// False only if the value surely holds no such thing.
    #[inline(always)]
    pub fn may_hold(self, thing: Holds) -> bool {
        self.head & (YOUNG | thing as u64) != 0
    }

    /// Identity. Interned values are the same exactly when no program can tell them apart.
    #[inline(always)]
    pub fn same(self, other: Value) -> bool {
        let is_same = self.bits == other.bits && self.head == other.head;
        if is_same {
            self.epoch.check(other.epoch);
        }
        is_same
    }

    /// The words that [`Value::same`] compares, as a key for tables.
    #[inline(always)]
    pub fn identity(self) -> Identity {
        Identity(self.head, self.bits, self.epoch)
    }

    /// All of a compound value that is not its cells or where they lie. Only a young value has such words.
    #[inline]
    fn shape(self) -> Identity {
        Identity::of_words(self.head & !(REGION | TRAITS) | YOUNG, self.width() as u64)
    }

    #[inline(always)]
    pub fn as_bool(self) -> Option<bool> {
        self.is(Tag::Bool).then_some(self.bits != 0)
    }

    #[inline(always)]
    pub fn as_int(self) -> Option<i64> {
        self.is(Tag::Int).then_some(self.bits as i64)
    }

    /// A double, and no other kind of number. [`Heap::number`] takes any.
    #[inline(always)]
    pub fn as_float(self) -> Option<f64> {
        self.is(Tag::Float).then_some(f64::from_bits(self.bits))
    }

    /// The node that a symbolic value stands for.
    #[inline(always)]
    pub fn as_node(self) -> Option<u32> {
        self.is_symbolic().then_some(self.bits as u32)
    }

    #[inline(always)]
    pub fn is_symbolic(self) -> bool {
        self.is(Tag::Symbolic)
    }

    pub fn as_char(self) -> Option<char> {
        char::from_u32(self.bits as u32).filter(|_| self.is(Tag::Char))
    }

    /// The name of a keyword, a symbol or a built-in.
    #[inline]
    pub fn as_name(self) -> Option<Symbol> {
        matches!(self.tag(), Tag::Keyword | Tag::Symbol | Tag::Builtin).then_some(Symbol(self.bits))
    }

    /// The content of an immediate.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// A number whose meaning the [`Tag`] gives.
    #[inline(always)]
    pub fn extra(self) -> usize {
        (self.head >> EXTRA_SHIFT) as usize
    }

    #[inline(always)]
    pub const fn with_extra(self, extra: usize) -> Value {
        Value { head: self.head & ((1 << EXTRA_SHIFT) - 1) | (extra as u64) << EXTRA_SHIFT, ..self }
    }

    /// The same cells, seen as another kind of value.
    #[inline(always)]
    pub const fn with_tag(self, tag: Tag) -> Value {
        Value { head: self.head & !0xff | tag as u64, ..self }
    }

    #[inline(always)]
    const fn holding(self, thing: Holds) -> Value {
        Value { head: self.head | thing as u64, ..self }
    }

    /// The number of cells of a compound value.
    #[inline(always)]
    pub fn width(self) -> usize {
        (self.bits >> 32) as usize
    }

    #[inline(always)]
    fn offset(self) -> usize {
        self.bits as u32 as usize
    }

    #[inline(always)]
    fn range(self) -> std::ops::Range<usize> {
        self.offset()..self.offset() + self.width()
    }

    /// `place` holds the bits for the region and for what the cells hold. Every empty span is the same constant.
    #[inline(always)]
    fn span(tag: Tag, place: u64, offset: usize, width: usize, epoch: Epoch) -> Value {
        if width == 0 {
            return Value::immediate(tag, 0);
        }
        Value { head: tag as u64 | place, bits: offset as u64 | (width as u64) << 32, epoch }
    }

    #[inline(always)]
    fn at_offset(self, offset: usize, epoch: Epoch) -> Value {
        Value { bits: offset as u64 | (self.width() as u64) << 32, epoch, ..self }
    }

    /// This value, with its cells where those of `place` are.
    #[inline(always)]
    fn moved_to(self, place: Value) -> Value {
        Value { head: self.head & !REGION | place.head & (REGION | TRAITS), ..place }
    }
}

const _: () = assert!(cfg!(debug_assertions) || size_of::<Value>() == 2 * size_of::<u64>());

/// A [`Value`] as a key that compares by [`Value::same`].
#[derive(Clone, Copy, Debug)]
pub struct Identity(u64, u64, Epoch);

impl PartialEq for Identity {
    #[inline(always)]
    fn eq(&self, other: &Identity) -> bool {
        self.value().same(other.value())
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    /// A hasher takes one word after another, so the two are mixed before they reach it.
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(self.1));
    }
}

impl Identity {
    /// Words that point into no arena.
    #[inline(always)]
    fn of_words(head: u64, bits: u64) -> Identity {
        Identity(head, bits, Epoch::FOR_EVER)
    }

    /// A quick hash, in which no product waits for another.
    #[inline]
    pub fn hash_of_all(all: &[Identity]) -> u32 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let add = |hash: u64, one: &Identity| {
            hash.rotate_left(27).wrapping_add((one.1 ^ one.1 >> 32 ^ one.0.rotate_left(19)).wrapping_mul(ODD))
        };
        let hash = all.iter().fold(0, add);
        ((hash ^ hash >> 32).wrapping_mul(ODD) >> 32) as u32
    }

    /// Whether two lists are equal. It is for lists that most likely are, and so has no early exit.
    #[inline]
    pub fn are_all_same(a: &[Identity], b: &[Identity]) -> bool {
        a.len() == b.len() && a.iter().zip(b).fold(0, |odd, (a, b)| odd | a.0 ^ b.0 | a.1 ^ b.1) == 0
    }

    #[inline(always)]
    pub fn value(self) -> Value {
        Value { head: self.0, bits: self.1, epoch: self.2 }
    }
}
