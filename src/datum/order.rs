//! One total order on data, whose ties are exactly the language's `=`, but that NaN equals itself.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use num_rational::BigRational;
use ordered_float::OrderedFloat;

use super::Datum;

/// The classes of values, in the order in which they sort. Values of different classes are never equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rank {
    Nil,
    Bool,
    Number,
    Char,
    Str,
    Keyword,
    Symbol,
    Sequence,
    Map,
    Set,
    Opaque,
}

/// Orders two numbers by size. Where they round to one double, the exact come first, in their exact order.
pub(crate) fn order_numbers(rounded: [f64; 2], exact: impl FnOnce() -> [Option<BigRational>; 2]) -> Ordering {
    OrderedFloat(rounded[0]).cmp(&OrderedFloat(rounded[1])).then_with(|| match exact() {
        [Some(a), Some(b)] => a.cmp(&b),
        [a, b] => a.is_none().cmp(&b.is_none()),
    })
}

impl Datum {
    pub(super) fn rank(&self) -> Rank {
        match self {
            Datum::Nil => Rank::Nil,
            Datum::Bool(_) => Rank::Bool,
            Datum::Int(_) | Datum::Rational(_) | Datum::Float(_) => Rank::Number,
            Datum::Char(_) => Rank::Char,
            Datum::Str(_) => Rank::Str,
            Datum::Keyword(_) => Rank::Keyword,
            Datum::Symbol(_) => Rank::Symbol,
            Datum::List(_) | Datum::Vector(_) => Rank::Sequence,
            Datum::Map(_) => Rank::Map,
            Datum::Set(_) => Rank::Set,
            Datum::Opaque(_) => Rank::Opaque,
        }
    }

    fn exact(&self) -> Option<BigRational> {
        match self {
            Datum::Int(number) => Some(BigRational::from_integer((*number).into())),
            Datum::Rational(number) => Some(BigRational::clone(number)),
            _ => None,
        }
    }
}

/// Shorter first, as Clojure sorts vectors.
fn order_parts<T: Ord>(a: &[T], b: &[T]) -> Ordering {
    if std::ptr::eq(a, b) { Ordering::Equal } else { a.len().cmp(&b.len()).then_with(|| a.cmp(b)) }
}

impl Ord for Datum {
    fn cmp(&self, other: &Datum) -> Ordering {
        use Datum::*;
        match (self, other) {
            (Bool(a), Bool(b)) => a.cmp(b),
            (Int(a), Int(b)) => a.cmp(b),
            (Float(a), Float(b)) => OrderedFloat(*a).cmp(&OrderedFloat(*b)),
            (Char(a), Char(b)) => a.cmp(b),
            (Str(a), Str(b)) => a.cmp(b),
            (Keyword(a), Keyword(b)) | (Symbol(a), Symbol(b)) => a.cmp(b),
            (List(a) | Vector(a), List(b) | Vector(b)) | (Set(a), Set(b)) => order_parts(a, b),
            (Map(a), Map(b)) => order_parts(a, b),
            (Opaque(a), Opaque(b)) => a.cmp(b),
            _ => match (self.as_f64(), other.as_f64()) {
                (Some(a), Some(b)) => order_numbers([a, b], || [self.exact(), other.exact()]),
                _ => self.rank().cmp(&other.rank()),
            },
        }
    }
}

impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Datum) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum {
    #[inline]
    fn eq(&self, other: &Datum) -> bool {
        // Labels are compared for each prediction, and are mostly names.
        match (self, other) {
            (Datum::Keyword(a), Datum::Keyword(b)) | (Datum::Symbol(a), Datum::Symbol(b)) => a == b,
            (Datum::Keyword(_), Datum::Symbol(_)) => false,
            (Datum::Bool(a), Datum::Bool(b)) => a == b,
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.rank().hash(state);
        match self {
            Datum::Nil => {}
            Datum::Bool(truth) => truth.hash(state),
            Datum::Int(number) => number.hash(state),
            Datum::Rational(number) => number.hash(state),
            Datum::Float(number) => OrderedFloat(*number).hash(state),
            Datum::Char(letter) => letter.hash(state),
            Datum::Str(text) => text.hash(state),
            Datum::Keyword(name) | Datum::Symbol(name) => name.hash(state),
            Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.hash(state),
            Datum::Map(entries) => entries.hash(state),
            Datum::Opaque(opaque) => opaque.hash(state),
        }
    }
}
