//! Values as text: `str`, and the functions that print.

use std::fmt::{self, Write};

use super::gather::Whole;
use super::{Context, builtins};
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::value::{Heap, Tag, Value};

/// The most bytes in a string, under any limit on memory.
const MAX_TEXT: usize = 1 << 28;

/// Text that refuses to outgrow the heap that it is meant for.
pub struct Text {
    pub written: String,
    room: usize,
}

impl Write for Text {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if more.len() > self.room - self.written.len() {
            return Err(fmt::Error);
        }
        self.written.write_str(more)
    }
}

/// The three ways in which Clojure writes a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// As `str` does: nil is nothing, and strings are quoted only inside collections.
    Plain,
    /// As `print` does: strings are never quoted.
    Human,
    /// As `pr` does: EDN.
    Readable,
}

impl Text {
    pub fn new(heap: &Heap) -> Text {
        Text { written: String::new(), room: (heap.room().saturating_sub(heap.top()) * 8).min(MAX_TEXT) }
    }

    pub fn add(&mut self, more: impl fmt::Display) -> Result<()> {
        write!(self, "{more}").map_err(|_| match self.room {
            MAX_TEXT => Fault::of_kind(FaultKind::Limit, "a string cannot be longer than 256 MiB"),
            _ => Fault::out_of_memory(),
        })
    }

    pub fn add_value(&mut self, heap: &Heap, value: Value, style: Style) -> Result<()> {
        if let (Some(source), Style::Plain) = (super::patterns::source(heap, value), style) {
            return self.add(source);
        }
        heap.reserve(heap.length(value).unwrap_or(0))?;
        match (heap.export(value)?, style) {
            (Datum::Nil, Style::Plain) => Ok(()),
            (Datum::Float(number), Style::Plain) if !number.is_finite() => self.add(not_finite(number)),
            (Datum::Rational(number), Style::Plain) => self.add(number),
            (datum @ (Datum::Str(_) | Datum::Char(_)), Style::Plain) | (datum, Style::Human) => self.add(Human(&datum)),
            (datum, _) => self.add(datum),
        }
    }
}

/// Java's name for a double that is not finite.
pub fn not_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

/// A datum whose strings and characters print bare.
struct Human<'a>(&'a Datum);

impl fmt::Display for Human<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (open, parts, close): (_, Vec<&Datum>, _) = match self.0 {
            Datum::Str(text) => return out.write_str(text),
            Datum::Char(letter) => return out.write_char(*letter),
            Datum::List(items) => ("(", items.iter().collect(), ")"),
            Datum::Vector(items) => ("[", items.iter().collect(), "]"),
            Datum::Set(items) => ("#{", items.iter().collect(), "}"),
            Datum::Map(entries) => ("{", entries.iter().flat_map(|(key, value)| [key, value]).collect(), "}"),
            other => return other.fmt(out),
        };
        out.write_str(open)?;
        for (index, part) in parts.into_iter().enumerate() {
            let between = if open == "{" && index % 2 == 0 { ", " } else { " " };
            out.write_str(if index == 0 { "" } else { between })?;
            Human(part).fmt(out)?;
        }
        out.write_str(close)
    }
}

fn joined(cx: &mut Context, values: &[Value], between: &str, style: Style) -> Result<String> {
    let mut text = Text::new(&cx.heap);
    for (index, &value) in values.iter().enumerate() {
        text.add(if index == 0 { "" } else { between })?;
        text.add_value(&cx.heap, value, style)?;
    }
    cx.steps += (values.len() * 4 + text.written.len() / 4) as u64;
    cx.surcharge += 8 * values.len() as u64;
    Ok(text.written)
}

/// What `str` makes of `values`.
pub fn plain_text(cx: &mut Context, values: &[Value]) -> Result<String> {
    joined(cx, values, "", Style::Plain)
}

fn print(cx: &mut Context, values: &[Value], style: Style, ending: &str) -> Result<Value> {
    let text = joined(cx, values, " ", style)? + ending;
    // Output is slow, so an endless loop that prints should meet its limit in fewer rounds.
    cx.steps += 500;
    cx.server.print(&text);
    Ok(Value::NIL)
}

builtins! {
    /// The values as one string. Nil adds nothing.
    #[example("(str \"x\" 1 nil :k)" => "\"x1:k\"")]
    Pure "str"(cx, values: &[Value]) {
        match values {
            [only] if only.is(Tag::Str) => Ok(*only),
            _ => plain_text(cx, values).map(|text| cx.heap.string(&text)),
        }
    }

    /// The items of the last argument as one string, with the first between them if there are two.
    #[example("(clojure.string/join \", \" [1 2 3])" => "\"1, 2, 3\"")]
    Pure "join"(cx, separator_or_coll: Value, coll: Option<Value>) {
        let between = coll.map_or(Ok(String::new()), |_| plain_text(cx, &[separator_or_coll]))?;
        let items = Whole::of(&mut cx.heap, coll.unwrap_or(separator_or_coll))?.items(&cx.heap)?;
        joined(cx, &items, &between, Style::Plain).map(|text| cx.heap.string(&text))
    }

    /// What `pr` would print, as a string.
    #[example("(pr-str \"q\" nil)" => "\"\\\"q\\\" nil\"")]
    Pure "pr-str"(cx, values: &[Value]) { joined(cx, values, " ", Style::Readable).map(|text| cx.heap.string(&text)) }

    /// What `print` would print, as a string.
    #[example("(print-str \"q\" [\"r\"])" => "\"q [r]\"")]
    Pure "print-str"(cx, values: &[Value]) { joined(cx, values, " ", Style::Human).map(|text| cx.heap.string(&text)) }

    /// Prints the values for people, with spaces between them.
    #[example("(print \"\")" => "nil")]
    Writes "print"(cx, values: &[Value]) { print(cx, values, Style::Human, "") }

    /// As `print`, and then ends the line.
    #[example("(println \"level\" 3)" => "nil")]
    Writes "println"(cx, values: &[Value]) { print(cx, values, Style::Human, "\n") }

    /// Prints the values as EDN, with spaces between them.
    #[example("(pr)" => "nil")]
    Writes "pr"(cx, values: &[Value]) { print(cx, values, Style::Readable, "") }

    /// As `pr`, and then ends the line.
    #[example("(prn {:level 3})" => "nil")]
    Writes "prn"(cx, values: &[Value]) { print(cx, values, Style::Readable, "\n") }
}
