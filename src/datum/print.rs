//! Data as EDN.

use std::fmt::{self, Display, Formatter, Write};

use super::Datum;

impl Display for Datum {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Datum::Nil => out.write_str("nil"),
            Datum::Bool(truth) => write!(out, "{truth}"),
            Datum::Int(number) => write!(out, "{number}"),
            Datum::Rational(number) if number.is_integer() => write!(out, "{number}N"),
            Datum::Rational(number) => write!(out, "{number}"),
            Datum::Float(number) => write_float(out, *number),
            Datum::Char(letter) => write_char(out, *letter),
            Datum::Str(text) => write_string(out, text),
            Datum::Keyword(name) => out.write_char(':').and_then(|()| write_name(out, name.name())),
            Datum::Symbol(name) => write_name(out, name.name()),
            Datum::List(items) => write_parts(out, ["(", " ", ")"], items, Datum::fmt),
            Datum::Vector(items) => write_parts(out, ["[", " ", "]"], items, Datum::fmt),
            Datum::Set(items) => write_parts(out, ["#{", " ", "}"], items, Datum::fmt),
            Datum::Map(entries) => write_parts(out, ["{", ", ", "}"], entries, |(key, value), out| {
                key.fmt(out)?;
                out.write_char(' ')?;
                value.fmt(out)
            }),
            Datum::Opaque(opaque) => out.write_str(&opaque.text),
        }
    }
}

impl fmt::Debug for Datum {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        Display::fmt(self, out)
    }
}

fn write_parts<T>(
    out: &mut Formatter,
    [open, between, close]: [&str; 3],
    parts: &[T],
    write: impl Fn(&T, &mut Formatter) -> fmt::Result,
) -> fmt::Result {
    out.write_str(open)?;
    for (index, part) in parts.iter().enumerate() {
        if index > 0 {
            out.write_str(between)?;
        }
        write(part, out)?;
    }
    out.write_str(close)
}

/// The shortest digits that read back as `number`, with an exponent where Clojure would use one.
fn write_float(out: &mut Formatter, number: f64) -> fmt::Result {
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

fn write_char(out: &mut Formatter, letter: char) -> fmt::Result {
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
fn write_name(out: &mut Formatter, name: &str) -> fmt::Result {
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return out.write_str(name);
    }
    name.chars().try_for_each(|letter| match letter.is_control() {
        true => write!(out, "\\u{:04x}", letter as u32),
        false => out.write_char(letter),
    })
}

fn write_string(out: &mut Formatter, text: &str) -> fmt::Result {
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
