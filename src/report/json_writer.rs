//! Writes what serde can serialise as compact JSON.
//!
//! `serde_json` looks at each byte of each key and string in turn, which was half the cost of a line on a stream and of
//! a large distribution. Here a whole string is checked at once, and a literal key as the program is compiled. Whatever
//! does need escapes is left to `serde_json`.

use std::fmt::Display;
use std::io::Write;

use serde::ser::{self, Impossible, Serialize, Serializer};
use serde_json::{Error, Result};

pub struct JsonWriter<W> {
    out: W,
    /// Whether each item of an outermost array starts a line, and how many arrays are open.
    breaks_lines: bool,
    depth: usize,
}

/// An array or an object that is open.
pub struct Members<'w, W> {
    writer: &'w mut JsonWriter<W>,
    is_empty: bool,
}

impl<W: Write> JsonWriter<W> {
    pub fn new(out: W, breaks_lines: bool) -> Self {
        JsonWriter { out, breaks_lines, depth: 0 }
    }

    #[inline(always)]
    fn put(&mut self, text: &str) -> Result<()> {
        self.out.write_all(text.as_bytes()).map_err(Error::io)
    }

    #[inline(always)]
    fn open(&mut self, bracket: &str) -> Result<Members<'_, W>> {
        self.put(bracket)?;
        Ok(Members { writer: self, is_empty: true })
    }

    #[inline(never)]
    fn delegate(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        serde_json::to_writer(&mut self.out, value)
    }
}

impl<W: Write> Members<'_, W> {
    #[inline(always)]
    fn separate(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_empty) { Ok(()) } else { self.writer.put(",") }
    }
}

macro_rules! delegated {
    ($($method:ident($type:ty))*) => {$(
        fn $method(self, value: $type) -> Result<()> {
            self.delegate(&value)
        }
    )*};
}

/// No report has an enum with fields.
fn unsupported<T>(name: &str) -> Result<T> {
    Err(ser::Error::custom(format!("{name} has no form in JSON")))
}

impl<'w, W: Write> Serializer for &'w mut JsonWriter<W> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Members<'w, W>;
    type SerializeTuple = Members<'w, W>;
    type SerializeMap = Members<'w, W>;
    type SerializeStruct = Members<'w, W>;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeStructVariant = Impossible<(), Error>;

    delegated! {
        serialize_bool(bool) serialize_char(char) serialize_bytes(&[u8]) serialize_f32(f32)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
    }

    fn serialize_f64(self, number: f64) -> Result<()> {
        match number {
            1.0 => self.put("1.0"),
            _ if number.is_finite() => self.put(zmij::Buffer::new().format_finite(number)),
            _ => self.serialize_none(),
        }
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<()> {
        let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        if text.bytes().fold(0, |any, byte| any | u8::from(is_special(byte))) != 0 {
            return self.delegate(text);
        }
        self.put("\"")?;
        self.put(text)?;
        self.put("\"")
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<()> {
        serde_json::Serializer::new(&mut self.out).collect_str(value)
    }

    fn serialize_none(self) -> Result<()> {
        self.put("null")
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<()> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<()> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, name: &str, _: u32, _: &str, _: &T) -> Result<()> {
        unsupported(name)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Members<'w, W>> {
        self.depth += 1;
        self.open("[")
    }

    fn serialize_tuple(self, _: usize) -> Result<Members<'w, W>> {
        self.serialize_seq(None)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Members<'w, W>> {
        self.open("{")
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Members<'w, W>> {
        self.open("{")
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Self::SerializeTupleStruct> {
        unsupported(name)
    }

    fn serialize_tuple_variant(self, name: &str, _: u32, _: &str, _: usize) -> Result<Self::SerializeTupleVariant> {
        unsupported(name)
    }

    fn serialize_struct_variant(self, name: &str, _: u32, _: &str, _: usize) -> Result<Self::SerializeStructVariant> {
        unsupported(name)
    }
}

impl<W: Write> ser::SerializeSeq for Members<'_, W> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        self.separate()?;
        if self.writer.breaks_lines && self.writer.depth == 1 {
            self.writer.put("\n ")?;
        }
        item.serialize(&mut *self.writer)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.writer.depth -= 1;
        self.writer.put("]")
    }
}

impl<W: Write> ser::SerializeTuple for Members<'_, W> {
    type Ok = ();
    type Error = Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        ser::SerializeSeq::serialize_element(self, item)
    }

    fn end(self) -> Result<()> {
        ser::SerializeSeq::end(self)
    }
}

/// Its keys must be strings.
impl<W: Write> ser::SerializeMap for Members<'_, W> {
    type Ok = ();
    type Error = Error;

    #[inline(always)]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.separate()?;
        key.serialize(&mut *self.writer)?;
        self.writer.put(":")
    }

    #[inline(always)]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        value.serialize(&mut *self.writer)
    }

    #[inline(always)]
    fn serialize_entry<K: Serialize + ?Sized, V: Serialize + ?Sized>(&mut self, key: &K, value: &V) -> Result<()> {
        self.serialize_key(key)?;
        self.serialize_value(value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.writer.put("}")
    }
}

impl<W: Write> ser::SerializeStruct for Members<'_, W> {
    type Ok = ();
    type Error = Error;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Result<()> {
        ser::SerializeMap::serialize_entry(self, key, value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        ser::SerializeMap::end(self)
    }
}
