//! Data as EDN.

use std::fmt::{self, Display, Formatter, Write};
use std::marker::PhantomData;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Datum;

/// The longest text of a part that is kept. A longer one is mostly made of parts that are.
const LONGEST_SHARED: usize = 256;

/// What opens each kind of collection, stands between its members, and closes it.
pub(super) const LIST: [&str; 3] = ["(", " ", ")"];
pub(super) const VECTOR: [&str; 3] = ["[", " ", "]"];
pub(super) const SET: [&str; 3] = ["#{", " ", "}"];
pub(super) const MAP: [&str; 3] = ["{", ", ", "}"];

impl Display for Datum {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write_whole(out, self)
    }
}

pub(super) fn write_whole<W: Write>(out: &mut W, datum: &Datum) -> fmt::Result {
    write_datum(out, datum, &mut write_whole)
}

/// Prints many data that share most of their parts, as the states of a filter do. It prints each of those once.
#[derive(Default)]
pub struct Printer<'d> {
    /// By the address of its items, and whether it is a vector.
    shared: FxHashMap<(*const (), bool), String>,
    /// No address is used again while the data last.
    data: PhantomData<&'d Datum>,
}

impl<'d> Printer<'d> {
    pub fn print(&mut self, datum: &'d Datum, text: &mut String) -> fmt::Result {
        write_datum(text, datum, &mut |text, part| self.print_part(part, text))
    }

    fn print_part(&mut self, part: &'d Datum, text: &mut String) -> fmt::Result {
        let address = match part {
            Datum::List(items) | Datum::Vector(items) if Arc::strong_count(items) > 2 => items.as_ptr().cast(),
            Datum::Map(entries) if entries.is_shared() => entries.as_ptr().cast(),
            _ => return self.print(part, text),
        };
        let (key, start) = ((address, matches!(part, Datum::Vector(_))), text.len());
        if let Some(known) = self.shared.get(&key) {
            return text.write_str(known);
        }
        self.print(part, text)?;
        self.shared.extend((text.len() - start <= LONGEST_SHARED).then(|| (key, text[start..].to_owned())));
        Ok(())
    }
}

/// `write_part` writes each item, key and value of a collection.
fn write_datum<'d, W: Write>(
    out: &mut W,
    datum: &'d Datum,
    write_part: &mut dyn FnMut(&mut W, &'d Datum) -> fmt::Result,
) -> fmt::Result {
    match datum {
        Datum::Nil => out.write_str("nil"),
        Datum::Bool(truth) => out.write_str(if *truth { "true" } else { "false" }),
        Datum::Int(number) => write!(out, "{number}"),
        Datum::Rational(number) if number.is_integer() => write!(out, "{number}N"),
        Datum::Rational(number) => write!(out, "{number}"),
        Datum::Float(number) => write_float(out, *number),
        Datum::Char(letter) => write_char(out, *letter),
        Datum::Str(text) => write_string(out, text),
        Datum::Keyword(name) => out.write_char(':').and_then(|()| write_name(out, name.name())),
        Datum::Symbol(name) => write_name(out, name.name()),
        Datum::List(items) => write_parts(out, LIST, items, write_part),
        Datum::Vector(items) => write_parts(out, VECTOR, items, write_part),
        Datum::Set(items) => write_parts(out, SET, items, write_part),
        Datum::Map(entries) => write_parts(out, MAP, entries, |out, (key, value)| {
            write_part(out, key)?;
            out.write_char(' ')?;
            write_part(out, value)
        }),
        Datum::Opaque(opaque) => out.write_str(&opaque.text),
    }
}

impl fmt::Debug for Datum {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        Display::fmt(self, out)
    }
}

fn write_parts<'d, W: Write, T>(
    out: &mut W,
    [open, between, close]: [&str; 3],
    parts: &'d [T],
    mut write: impl FnMut(&mut W, &'d T) -> fmt::Result,
) -> fmt::Result {
    out.write_str(open)?;
    for (index, part) in parts.iter().enumerate() {
        if index > 0 {
            out.write_str(between)?;
        }
        write(out, part)?;
    }
    out.write_str(close)
}

/// The shortest digits that read back as `number`, with an exponent where Clojure would use one.
fn write_float(out: &mut impl Write, number: f64) -> fmt::Result {
    if number.is_nan() {
        out.write_str("##NaN")
    } else if number.is_infinite() {
        out.write_str(if number > 0.0 { "##Inf" } else { "##-Inf" })
    } else if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        write!(out, "{number:?}")
    } else {
        let text = format!("{number:E}");
        out.write_str(&if text.contains('.') { text } else { text.replace('E', ".0E") })
    }
}

fn write_char(out: &mut impl Write, letter: char) -> fmt::Result {
    match letter {
        ' ' => out.write_str("\\space"),
        '\n' => out.write_str("\\newline"),
        '\t' => out.write_str("\\tab"),
        '\r' => out.write_str("\\return"),
        _ if letter.is_control() => write!(out, "\\u{:04x}", letter as u32),
        _ => write!(out, "\\{letter}"),
    }
}

/// A name may be made from any text, which must not steer a terminal or start a line.
fn write_name(out: &mut impl Write, name: &str) -> fmt::Result {
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return out.write_str(name);
    }
    name.chars().try_for_each(|letter| match letter.is_control() {
        true => write!(out, "\\u{:04x}", letter as u32),
        false => out.write_char(letter),
    })
}

fn write_string(out: &mut impl Write, text: &str) -> fmt::Result {
    out.write_char('"')?;
    for letter in text.chars() {
        match letter {
            '"' | '\\' => write!(out, "\\{letter}")?,
            '\n' => out.write_str("\\n")?,
            '\t' => out.write_str("\\t")?,
            '\r' => out.write_str("\\r")?,
            _ if letter.is_control() => write!(out, "\\u{:04x}", letter as u32)?,
            _ => out.write_char(letter)?,
        }
    }
    out.write_char('"')
}
