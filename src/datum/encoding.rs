//! A datum as bytes. Names go as text, since each process numbers them for itself.

use std::sync::Arc;

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode, impl_borrow_decode};

use super::{Datum, Opaque, Symbol};

impl Encode for Symbol {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.name().encode(encoder)
    }
}

impl<C> Decode<C> for Symbol {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Symbol, DecodeError> {
        Ok(Symbol::new(&String::decode(decoder)?))
    }
}

impl Encode for Datum {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        match self {
            Datum::Nil => b'n'.encode(encoder),
            Datum::Bool(truth) => (b'b', truth).encode(encoder),
            Datum::Int(number) => (b'i', number).encode(encoder),
            Datum::Rational(number) => (b'r', number.to_string()).encode(encoder),
            Datum::Float(number) => (b'f', number).encode(encoder),
            Datum::Char(letter) => (b'c', letter).encode(encoder),
            Datum::Str(text) => (b'"', text).encode(encoder),
            Datum::Keyword(name) => (b':', name).encode(encoder),
            Datum::Symbol(name) => (b's', name).encode(encoder),
            Datum::List(items) => deeper(|| (b'(', items).encode(encoder)),
            Datum::Vector(items) => deeper(|| (b'[', items).encode(encoder)),
            Datum::Map(entries) => deeper(|| (b'{', Vec::from_iter(entries.in_order())).encode(encoder)),
            Datum::Set(members) => deeper(|| (b'#', members).encode(encoder)),
            Datum::Opaque(opaque) => deeper(|| (b'o', &opaque.text, &opaque.parts).encode(encoder)),
        }
    }
}

impl<C> Decode<C> for Datum {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Datum, DecodeError> {
        let not_one = || DecodeError::Other("this is not a value");
        Ok(match u8::decode(decoder)? {
            b'n' => Datum::Nil,
            b'b' => Datum::Bool(Decode::decode(decoder)?),
            b'i' => Datum::Int(Decode::decode(decoder)?),
            b'r' => Datum::rational(String::decode(decoder)?.parse().map_err(|_| not_one())?),
            b'f' => Datum::Float(Decode::decode(decoder)?),
            b'c' => Datum::Char(Decode::decode(decoder)?),
            b'"' => Datum::Str(Decode::decode(decoder)?),
            b':' => Datum::Keyword(Decode::decode(decoder)?),
            b's' => Datum::Symbol(Decode::decode(decoder)?),
            b'(' => Datum::List(deeper(|| Decode::decode(decoder))?),
            b'[' => Datum::Vector(deeper(|| Decode::decode(decoder))?),
            b'{' => Datum::map(deeper(|| Vec::decode(decoder))?),
            b'#' => Datum::set(deeper(|| Vec::decode(decoder))?),
            // It can still be shown and summarised, but no program can use it.
            b'o' => {
                let (text, parts) = deeper(|| Decode::decode(decoder))?;
                Datum::Opaque(Arc::new(Opaque { text, words: Box::default(), parts }))
            }
            _ => return Err(not_one()),
        })
    }
}

impl_borrow_decode!(Symbol);
impl_borrow_decode!(Datum);

fn deeper<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, work)
}

impl Datum {
    /// Whether it means the same in any process, as all but functions, distributions and the like do.
    pub(crate) fn is_portable(&self) -> bool {
        match self {
            Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.iter().all(Datum::is_portable),
            Datum::Map(entries) => entries.iter().all(|(key, value)| key.is_portable() && value.is_portable()),
            other => !matches!(other, Datum::Opaque(_)),
        }
    }
}
