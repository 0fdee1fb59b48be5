//! From a datum to any Rust value that serde can deserialise.

use std::fmt::Display;

use num_traits::ToPrimitive;
use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::Datum;
use crate::fault::{Fault, Result};

impl Datum {
    /// Converts to a Rust value, as the reverse of [`Datum::from_serde`]. A keyword or a symbol reads as its name, and
    /// any number as a double.
    pub fn to_serde<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(FromDatum(self))
    }
}

impl de::Error for Fault {
    fn custom<T: Display>(message: T) -> Fault {
        Fault::new(message.to_string())
    }

    fn invalid_type(found: de::Unexpected, expected: &dyn de::Expected) -> Fault {
        let found = if found == de::Unexpected::Unit { "nil".into() } else { found.to_string() };
        Fault::new(format!("expected {expected}, but got {found}"))
    }
}

struct FromDatum<'a>(&'a Datum);

impl<'a> IntoDeserializer<'a, Fault> for FromDatum<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn entries(
    entries: &[(Datum, Datum)],
) -> MapDeserializer<'_, impl Iterator<Item = (FromDatum<'_>, FromDatum<'_>)>, Fault> {
    MapDeserializer::new(entries.iter().map(|(key, value)| (FromDatum(key), FromDatum(value))))
}

impl<'a> Deserializer<'a> for FromDatum<'a> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            Datum::Nil => visitor.visit_unit(),
            Datum::Bool(truth) => visitor.visit_bool(*truth),
            Datum::Int(number) => visitor.visit_i64(*number),
            Datum::Float(number) => visitor.visit_f64(*number),
            Datum::Rational(number) => match number.numer().to_u64().filter(|_| number.is_integer()) {
                Some(whole) => visitor.visit_u64(whole),
                None => visitor.visit_f64(number.to_f64().unwrap_or(f64::NAN)),
            },
            Datum::Char(letter) => visitor.visit_char(*letter),
            Datum::Str(text) => visitor.visit_str(text),
            Datum::Keyword(name) | Datum::Symbol(name) => visitor.visit_str(name.name()),
            Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => {
                SeqDeserializer::new(items.iter().map(FromDatum)).deserialize_any(visitor)
            }
            Datum::Map(map) => entries(map).deserialize_any(visitor),
            Datum::Opaque(opaque) => Err(de::Error::invalid_type(de::Unexpected::Other(&opaque.text), &visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if matches!(self.0, Datum::Nil) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.0 {
            Datum::Keyword(name) | Datum::Symbol(name) => visitor.visit_enum(name.name().into_deserializer()),
            Datum::Str(name) => visitor.visit_enum((**name).into_deserializer()),
            Datum::Map(map) if map.len() == 1 => visitor.visit_enum(MapAccessDeserializer::new(entries(map))),
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}
