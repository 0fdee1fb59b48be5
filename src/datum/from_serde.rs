//! From any Rust value that serde can serialise to a datum.

use std::fmt::Display;

use num_rational::BigRational;
use serde::ser::{self, Serialize, Serializer};

use super::Datum;
use crate::fault::{Fault, Result};

impl Datum {
    /// Converts a Rust value.
    ///
    /// Sequences and tuples become vectors. Structs and maps become maps, and their text keys become keywords, as in
    /// JSON data. `None` and `()` are nil. An enum's plain variant is a keyword, and any other is a map of one entry.
    pub fn from_serde(value: &(impl Serialize + ?Sized)) -> Result<Datum> {
        value.serialize(ToDatum)
    }
}

impl ser::Error for Fault {
    fn custom<T: Display>(message: T) -> Fault {
        Fault::new(message.to_string())
    }
}

struct ToDatum;

/// The parts of a collection so far: items, or keys and values in turn.
struct Parts {
    parts: Vec<Datum>,
    is_map: bool,
    variant: Option<&'static str>,
}

impl Parts {
    fn start(is_map: bool, variant: Option<&'static str>) -> Result<Parts> {
        Ok(Parts { parts: Vec::new(), is_map, variant })
    }

    fn add(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let is_key = self.is_map && self.parts.len().is_multiple_of(2);
        self.parts.push(match Datum::from_serde(value)? {
            Datum::Str(text) if is_key => Datum::keyword(&text),
            datum => datum,
        });
        Ok(())
    }

    fn finish(self) -> Result<Datum> {
        let whole = match self.is_map {
            true => Datum::map(self.parts.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone()))),
            false => Datum::vector(self.parts),
        };
        Ok(self.variant.into_iter().fold(whole, |whole, variant| Datum::map([(Datum::keyword(variant), whole)])))
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) => $convert:expr;)*) => {$(
        fn $method(self, value: $type) -> Result<Datum> {
            Ok($convert(value.into()))
        }
    )*};
}

fn whole_number(number: num_bigint::BigInt) -> Datum {
    Datum::rational(BigRational::from_integer(number))
}

impl Serializer for ToDatum {
    type Ok = Datum;
    type Error = Fault;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars! {
        serialize_bool(bool) => Datum::Bool;
        serialize_i8(i8) => Datum::Int;
        serialize_i16(i16) => Datum::Int;
        serialize_i32(i32) => Datum::Int;
        serialize_i64(i64) => Datum::Int;
        serialize_i128(i128) => whole_number;
        serialize_u8(u8) => Datum::Int;
        serialize_u16(u16) => Datum::Int;
        serialize_u32(u32) => Datum::Int;
        serialize_u64(u64) => whole_number;
        serialize_u128(u128) => whole_number;
        serialize_f32(f32) => Datum::Float;
        serialize_f64(f64) => Datum::Float;
        serialize_char(char) => Datum::Char;
        serialize_str(&str) => Datum::Str;
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Datum> {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Result<Datum> {
        Ok(Datum::Nil)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Datum> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<Datum> {
        Ok(Datum::Nil)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<Datum> {
        Ok(Datum::Nil)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Datum> {
        Ok(Datum::keyword(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<Datum> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<Datum> {
        Ok(Datum::map([(Datum::keyword(variant), value.serialize(self)?)]))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts> {
        Parts::start(false, None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts> {
        Parts::start(false, None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts> {
        Parts::start(false, None)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Parts> {
        Parts::start(false, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts> {
        Parts::start(true, None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts> {
        Parts::start(true, None)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Parts> {
        Parts::start(true, Some(variant))
    }
}

/// Each of serde's collections adds its parts in the same way.
macro_rules! collections {
    ($($collection:ident { $($method:ident($($key:ident)?))+ })*) => {$(
        impl ser::$collection for Parts {
            type Ok = Datum;
            type Error = Fault;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<()> {
                $(self.add($key)?;)?
                self.add(value)
            })+

            fn end(self) -> Result<Datum> {
                self.finish()
            }
        }
    )*};
}

collections! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}
