//! `=`, and an order and a hash that agree with it. All three go by content, never by where a value lies.

use std::cmp::Ordering;

use ordered_float::OrderedFloat;

use super::{Heap, MARKED, Tag, Ties, Value, exact_integer};
use crate::datum::{Rank, Symbol, order_numbers};

/// The most parts of a value that go into its hash.
const LONG: usize = 1 << 20;

/// Runs `descend` with enough of the machine's stack, since data may nest to any depth.
#[inline]
fn deeper<T>(depth: usize, descend: impl FnOnce(usize) -> T) -> T {
    if depth % 32 == 31 { stacker::maybe_grow(256 << 10, 8 << 20, || descend(depth + 1)) } else { descend(depth + 1) }
}

fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// The order of the commonest pairs.
#[inline(always)]
fn order_at_once(a: Value, b: Value) -> Option<Ordering> {
    if a.is(Tag::Keyword) && b.is(Tag::Keyword) || a.is(Tag::Symbol) && b.is(Tag::Symbol) {
        Some(Symbol(a.bits).cmp(&Symbol(b.bits)))
    } else if let (Some(a), Some(b)) = (a.as_int(), b.as_int()) {
        Some(a.cmp(&b))
    } else {
        a.same(b).then_some(Ordering::Equal)
    }
}

fn is_one_integer(a: Value, b: Value) -> bool {
    let integer = |number: Value| number.as_int().or_else(|| exact_integer(number.as_float()?));
    integer(a).is_some() && integer(a) == integer(b)
}

/// Whether two values that are not the same are surely unequal.
#[inline(always)]
fn differ_at_once(a: Value, b: Value) -> bool {
    (a.is_atom() || b.is_atom()) && (a.head | b.head) & MARKED == 0
}

impl Heap<'_> {
    /// Lazy and endless sequences are opaque here. The built-in `=` forces them first.
    fn rank(&self, value: Value) -> Rank {
        match value.tag() {
            Tag::Nil => Rank::Nil,
            Tag::Bool => Rank::Bool,
            Tag::Char => Rank::Char,
            Tag::Str => Rank::Str,
            Tag::Keyword => Rank::Keyword,
            Tag::Symbol => Rank::Symbol,
            Tag::Map | Tag::BigMap => Rank::Map,
            Tag::Set | Tag::BigSet => Rank::Set,
            _ if value.is_number() => Rank::Number,
            _ if self.length(value).is_some() => Rank::Sequence,
            _ => Rank::Opaque,
        }
    }

    /// The language's `=`, but that NaN equals itself, as a key must. A file's 1.0 equals 1.
    #[inline(always)]
    pub fn equal(&self, a: Value, b: Value) -> bool {
        a.same(b) || !differ_at_once(a, b) && self.equal_parts(a, b)
    }

    fn equal_parts(&self, a: Value, b: Value) -> bool {
        if a.is_atom() && b.is_atom() {
            return a.bits == b.bits && a.unmarked().same(b.unmarked());
        }
        if a.is(Tag::Str) && b.is(Tag::Str) {
            // The first word is the length.
            return self.cells(a).iter().zip(self.cells(b)).all(|(x, y)| x.bits == y.bits);
        }
        if a.tag() == b.tag() && matches!(a.tag(), Tag::Vector | Tag::Map | Tag::Set) {
            // Flat values of one kind are equal cell by cell, and most differ in an atom.
            let (ours, theirs) = (self.contents(a), self.contents(b));
            let mut others = ours.iter().zip(theirs).filter(|(x, y)| !x.same(**y)).peekable();
            if ours.len() == theirs.len() && others.peek().is_none() {
                return true;
            }
            if ours.len() != theirs.len() || others.any(|(&x, &y)| differ_at_once(x, y) || self.tuples_differ(x, y)) {
                return false;
            }
        }
        self.order_below(a, b, 0, &mut Ties::lenient()).is_eq()
    }

    /// Whether both are flat vectors, and an atom shows them to be unequal.
    #[inline]
    fn tuples_differ(&self, a: Value, b: Value) -> bool {
        let pairs = || self.cells(a).iter().zip(self.cells(b));
        a.is(Tag::Vector) && b.is(Tag::Vector) && pairs().any(|(x, y)| !x.same(*y) && differ_at_once(*x, *y))
    }

    /// A total order whose ties are [`Heap::equal`], but that it ignores marks.
    #[inline(always)]
    pub fn order(&self, a: Value, b: Value) -> Ordering {
        order_at_once(a, b).unwrap_or_else(|| self.order_others(a, b))
    }

    fn order_others(&self, a: Value, b: Value) -> Ordering {
        self.order_of_tuples(a, b).unwrap_or_else(|| self.order_below(a, b, 0, &mut Ties::default()))
    }

    /// Tuples of names and integers, such as facts, are the commonest keys after those themselves.
    #[inline(always)]
    fn order_of_tuples(&self, a: Value, b: Value) -> Option<Ordering> {
        let of_tuples = || {
            let (ours, theirs) = (self.cells(a), self.cells(b));
            let mut orders = ours.iter().zip(theirs).map(|(&our, &their)| order_at_once(our, their));
            match ours.len().cmp(&theirs.len()) {
                Ordering::Equal => {
                    orders.find(|&order| order != Some(Ordering::Equal)).unwrap_or(Some(Ordering::Equal))
                }
                by_length => Some(by_length),
            }
        };
        (a.is(Tag::Vector) && b.is(Tag::Vector)).then(of_tuples).flatten()
    }

    fn order_below(&self, a: Value, b: Value, depth: usize, ties: &mut Ties) -> Ordering {
        let rank = self.rank(a);
        rank.cmp(&self.rank(b)).then_with(|| match rank {
            Rank::Nil | Rank::Bool | Rank::Char => a.bits.cmp(&b.bits),
            Rank::Keyword | Rank::Symbol => Symbol(a.bits).cmp(&Symbol(b.bits)),
            Rank::Number if ties.is_lenient && (a.is_marked() || b.is_marked()) && is_one_integer(a, b) => {
                Ordering::Equal
            }
            Rank::Number => {
                let rounded = [a, b].map(|number| self.number(number).unwrap_or(f64::NAN));
                order_numbers(rounded, || [self.exact(a), self.exact(b)])
            }
            Rank::Str => {
                let words = |text| self.cells(text)[1..].iter().chain(&self.cells(text)[..1]).map(|word| word.bits);
                let whole = |text: Value| words(text).take(text.width() - 1);
                whole(a).cmp(whole(b)).then_with(|| words(a).cmp(words(b)))
            }
            Rank::Sequence => self.length(a).cmp(&self.length(b)).then_with(|| self.order_items(a, b, depth, ties)),
            Rank::Map | Rank::Set => a.entry_count().cmp(&b.entry_count()).then_with(|| match a.tag() {
                Tag::Map | Tag::Set => self.order_cells(self.contents(a), self.contents(b), depth, ties),
                _ => self.order_cells(&self.entries(a), &self.entries(b), depth, ties),
            }),
            Rank::Opaque => (a.tag(), a.extra()).cmp(&(b.tag(), b.extra())).then_with(|| match a.is_compound() {
                true => {
                    a.width().cmp(&b.width()).then_with(|| self.order_cells(self.cells(a), self.cells(b), depth, ties))
                }
                false => a.bits.cmp(&b.bits),
            }),
        })
    }

    fn order_cells(&self, a: &[Value], b: &[Value], depth: usize, ties: &mut Ties) -> Ordering {
        self.first_difference(a.iter().copied().zip(b.iter().copied()), depth, ties)
    }

    fn order_items(&self, a: Value, b: Value, depth: usize, ties: &mut Ties) -> Ordering {
        match (self.flat_items(a), self.flat_items(b)) {
            (Some(a), Some(b)) => self.order_cells(a, b, depth, ties),
            _ => {
                let telling = self.telling_items(a).max(self.telling_items(b));
                self.first_difference(self.walk(a).zip(self.walk(b)).take(telling), depth, ties)
            }
        }
    }

    /// How many first items fix the rest of a sequence. A range may be too long to walk, but two items fix it.
    fn telling_items(&self, mut sequential: Value) -> usize {
        if self.length(sequential) <= Some(LONG) {
            return usize::MAX;
        }
        let mut conses = 0;
        while sequential.is(Tag::Cons) {
            (sequential, conses) = (self.cells(sequential)[1], conses + 1);
        }
        if sequential.is(Tag::Range) { conses + 2 } else { usize::MAX }
    }

    fn first_difference(
        &self,
        mut pairs: impl Iterator<Item = (Value, Value)>,
        depth: usize,
        ties: &mut Ties,
    ) -> Ordering {
        let difference = |a: Value, b: Value, depth: usize, ties: &mut Ties| match order_at_once(a, b)
            .or_else(|| self.order_of_tuples(a, b))
        {
            Some(order) => order.is_ne().then_some(order),
            None => {
                ties.difference(a, b, |ties| Some(self.order_below(a, b, depth, ties)).filter(|order| order.is_ne()))
            }
        };
        deeper(depth, |depth| pairs.find_map(|(a, b)| difference(a, b, depth, ties)).unwrap_or(Ordering::Equal))
    }

    /// The items of a vector or sequence, as far as they are forced.
    pub fn walk(&self, sequential: Value) -> impl Iterator<Item = Value> {
        let mut left = match sequential.tag() {
            Tag::Vector => sequential.with_tag(Tag::List),
            Tag::BigVector => sequential.with_tag(Tag::View),
            _ => sequential,
        };
        std::iter::from_fn(move || {
            let first;
            (first, left) = self.split(left).ok()??;
            Some(first)
        })
    }

    /// A hash that [`Heap::equal`] values share, within one process.
    #[inline]
    pub fn hash(&self, value: Value) -> u64 {
        self.hash_at(value, 0, &mut { LONG })
    }

    #[inline(always)]
    fn hash_at(&self, value: Value, depth: usize, left: &mut usize) -> u64 {
        let of_atom = |atom: &Value| mix(atom.unmarked().head, atom.bits);
        if value.is_atom() {
            of_atom(&value)
        } else if value.is(Tag::Vector)
            && let cells = self.cells(value)
            && cells.len() <= *left
            && cells.iter().all(|cell| cell.is_atom())
        {
            *left -= cells.len();
            cells.iter().map(of_atom).fold(Rank::Sequence as u64, mix)
        } else {
            deeper(depth, |depth| self.hash_parts(value, depth, left))
        }
    }

    fn hash_parts(&self, value: Value, depth: usize, left: &mut usize) -> u64 {
        let rank = self.rank(value);
        let hash_of = |part| {
            *left = left.checked_sub(1)?;
            Some(self.hash_at(part, depth, left))
        };
        match value.as_float() {
            // A file's 1.0 equals 1.
            Some(number) if let Some(whole) = exact_integer(number) => self.hash(Value::int(whole)),
            Some(number) => std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, OrderedFloat(number)),
            None if rank == Rank::Sequence => self.walk(value).map_while(hash_of).fold(rank as u64, mix),
            // Equal maps and sets have one shape, so their cells are equal in turn.
            None if value.is_compound() => {
                self.contents(value).iter().copied().map_while(hash_of).fold(rank as u64, mix)
            }
            None => mix(value.head, value.bits),
        }
    }

    /// Whether `a` and `b` are equal and behave alike, which `[1]` and `(1)` do not, nor 0.0 and -0.0.
    #[inline]
    pub fn interchangeable(&self, a: Value, b: Value) -> bool {
        a.same(b) || self.equal(a, b) && self.same_kinds(a, b, 0, &mut Ties::default())
    }

    fn same_kinds(&self, a: Value, b: Value, depth: usize, ties: &mut Ties) -> bool {
        let mut all = |pairs: &mut dyn Iterator<Item = (Value, Value)>| {
            let mut differ =
                |a, b, depth| ties.difference(a, b, |ties| (!self.same_kinds(a, b, depth, ties)).then_some(()));
            deeper(depth, |depth| pairs.filter(|(a, b)| !a.same(*b)).all(|(a, b)| differ(a, b, depth).is_none()))
        };
        match self.rank(a) {
            Rank::Number => a.as_float() != Some(0.0) || a.bits == b.bits,
            Rank::Sequence if a.is_vector() != b.is_vector() => false,
            Rank::Sequence => all(&mut self.walk(a).zip(self.walk(b)).take(self.telling_items(a))),
            // Where orders are kept, a listing tells equal maps apart.
            Rank::Map if self.keeps_order => {
                let (ours, theirs) = (self.entries_in_order(a), self.entries_in_order(b));
                let pairs = || ours.iter().copied().zip(theirs.iter().copied());
                pairs().step_by(2).all(|(a, b)| self.equal(a, b)) && all(&mut pairs())
            }
            _ => !a.is_compound() || all(&mut self.contents(a).iter().copied().zip(self.contents(b).iter().copied())),
        }
    }

    /// Identity by content: whether no program can tell `a` from `b`, wherever they lie. It gives up, with false,
    /// after comparing `effort` pairs of spans.
    pub fn identical(&self, a: Value, b: Value, effort: &mut usize) -> bool {
        if a.same(b) {
            return true;
        }
        if !a.is_compound() || (a.tag(), a.extra(), a.width()) != (b.tag(), b.extra(), b.width()) || *effort == 0 {
            return false;
        }
        *effort -= 1;
        self.cells(a).iter().zip(self.cells(b)).all(|(&a, &b)| self.identical(a, b, effort))
    }
}
