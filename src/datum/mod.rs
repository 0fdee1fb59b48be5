//! Owned values: what programs are given and what answers hold.

mod encoding;
mod entries;
mod from_serde;
mod order;
mod print;
mod symbol;
mod template;
mod to_serde;

use std::sync::Arc;

use num_rational::BigRational;
use num_traits::ToPrimitive;

pub use entries::Entries;
pub(crate) use order::{Rank, order_numbers};
pub(crate) use print::Printer;
pub use symbol::Symbol;
pub(crate) use symbol::symbol;
pub(crate) use template::{Collection, Field, Member, PackedData, Template};

/// A value of the language that owns its parts. Cloning is cheap.
///
/// It compares, sorts and hashes as the language's `=` does, so a list equals a vector with the same items, and 1
/// differs from 1.0. It prints as EDN.
#[derive(Clone, Default)]
pub enum Datum {
    /// `nil`.
    #[default]
    Nil,
    /// `true` or `false`.
    Bool(bool),
    /// An integer that fits 64 bits.
    Int(i64),
    /// A ratio, or an integer past 64 bits.
    Rational(Arc<BigRational>),
    /// A double.
    Float(f64),
    /// A character.
    Char(char),
    /// A string.
    Str(Arc<str>),
    /// A keyword.
    Keyword(Symbol),
    /// A symbol.
    Symbol(Symbol),
    /// A list or any other sequence.
    List(Arc<[Datum]>),
    /// A vector.
    Vector(Arc<[Datum]>),
    /// A map. [`Datum::map`] builds one.
    Map(Entries),
    /// A set, sorted and distinct. [`Datum::set`] builds one.
    Set(Arc<[Datum]>),
    /// A function, distribution, process or policy.
    Opaque(Arc<Opaque>),
}

/// A value that has a meaning only in the session that made it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Opaque {
    pub(crate) text: String,
    pub(crate) words: Box<[u64]>,
    /// The call that made a built-in distribution, as a list; or the map of fields of a `defdist` or `defproc`. Else nil.
    pub(crate) parts: Datum,
}

impl Datum {
    /// The keyword `:name`.
    pub fn keyword(name: &str) -> Datum {
        Datum::Keyword(Symbol::new(name))
    }

    /// The symbol `name`.
    pub fn symbol(name: &str) -> Datum {
        Datum::Symbol(Symbol::new(name))
    }

    /// A vector of `items`.
    pub fn vector(items: impl IntoIterator<Item = Datum>) -> Datum {
        Datum::Vector(items.into_iter().collect())
    }

    /// A map of `entries`, which a program lists in this order. The last of equal keys wins.
    pub fn map(entries: impl IntoIterator<Item = (Datum, Datum)>) -> Datum {
        Datum::Map(entries.into_iter().collect())
    }

    /// A set of `members`.
    pub fn set(members: impl IntoIterator<Item = Datum>) -> Datum {
        let mut members: Vec<_> = members.into_iter().collect();
        if !members.is_sorted_by(|a, b| a < b) {
            members.sort();
            members.dedup();
        }
        Datum::Set(members.into())
    }

    /// An exact number in its simplest form.
    pub fn rational(number: BigRational) -> Datum {
        match number.numer().to_i64() {
            Some(whole) if number.is_integer() => Datum::Int(whole),
            _ => Datum::Rational(Arc::new(number)),
        }
    }

    /// Any number as a double.
    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Datum::Int(number) => Some(*number as f64),
            Datum::Float(number) => Some(*number),
            Datum::Rational(number) => number.to_f64(),
            _ => None,
        }
    }

    /// The items of a list or vector.
    pub fn as_slice(&self) -> Option<&[Datum]> {
        match self {
            Datum::List(items) | Datum::Vector(items) => Some(items),
            _ => None,
        }
    }

    /// The number of values in it, itself among them.
    pub(crate) fn size(&self) -> usize {
        1 + match self {
            Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.iter().map(Datum::size).sum(),
            Datum::Map(entries) => entries.iter().map(|(key, value)| key.size() + value.size()).sum(),
            _ => 0,
        }
    }

    /// The value of `key` in a map.
    pub fn get(&self, key: &Datum) -> Option<&Datum> {
        let Datum::Map(entries) = self else { return None };
        entries.binary_search_by(|entry| entry.0.cmp(key)).ok().map(|found| &entries[found].1)
    }
}

impl From<bool> for Datum {
    fn from(truth: bool) -> Datum {
        Datum::Bool(truth)
    }
}

impl From<i64> for Datum {
    fn from(number: i64) -> Datum {
        Datum::Int(number)
    }
}

impl From<f64> for Datum {
    fn from(number: f64) -> Datum {
        Datum::Float(number)
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Datum {
        Datum::Str(text.into())
    }
}
