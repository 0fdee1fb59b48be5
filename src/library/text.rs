//! Strings, names, and reading numbers from text. Indices count characters.

use std::ops::Range;

use super::printing::plain_text;
use super::{Context, builtins};
use crate::datum::Symbol;
use crate::fault::{Fault, Result};
use crate::source::Source;
use crate::value::{Tag, Value};

/// The indices from `start` to `end`, or to `length` without one, which must lie within `length`.
pub fn part(start: f64, end: Option<f64>, length: usize) -> Result<Range<usize>> {
    let (start, end) = (start.trunc(), end.map_or(length as f64, f64::trunc));
    if 0.0 <= start && start <= end && end <= length as f64 {
        return Ok(start as usize..end as usize);
    }
    Err(Fault::needs(format!("a part between 0 and {length}, but got {start} to {end}")))
}

pub fn index_of(text: &str, wanted: &str) -> Option<usize> {
    text.find(wanted).map(|byte| text[..byte].chars().count())
}

pub fn string(cx: &mut Context, text: &str) -> Result<Value> {
    cx.heap.reserve(text.len() / 8)?;
    Ok(cx.heap.string(text))
}

pub fn strings<'t>(cx: &mut Context, texts: impl Iterator<Item = &'t str>) -> Result<Value> {
    let items = texts.map(|text| string(cx, text)).collect::<Result<Vec<_>>>()?;
    Ok(cx.heap.vector(&items))
}

/// The whole name of a keyword or symbol, or the text of a string.
fn full_name(cx: &Context, value: Value) -> Result<String> {
    let name = value.as_name().filter(|_| !value.is(Tag::Builtin)).map(|name| name.name().to_owned());
    name.or_else(|| cx.heap.text(value)).ok_or_else(|| cx.heap.wrong("a keyword, a symbol or a string", value))
}

/// The namespace and the name proper.
fn split_name(name: &str) -> (Option<&str>, &str) {
    name.split_once('/')
        .filter(|(space, _)| !space.is_empty())
        .map_or((None, name), |(space, name)| (Some(space), name))
}

fn intern(cx: &mut Context, first: Value, second: Option<Value>) -> Result<Symbol> {
    let name = match second {
        Some(name) if !first.is_nil() => format!("{}/{}", full_name(cx, first)?, full_name(cx, name)?),
        _ => full_name(cx, second.unwrap_or(first))?,
    };
    Ok(symbol_called(cx, &name))
}

/// Names are never freed, so making one counts as much work as keeping it is worth.
pub(super) fn symbol_called(cx: &mut Context, name: &str) -> Symbol {
    cx.steps += 200 + name.len() as u64;
    Symbol::new(name)
}

/// Java's reading of a double. Rust's differs in the names of those that are not finite.
fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim();
    let named = matches!(text.trim_start_matches(['+', '-']), "Infinity" | "NaN");
    text.parse().ok().filter(|_| named || text.contains(|letter: char| letter.is_ascii_digit()))
}

fn unreadable(wanted: &str, text: &str) -> Fault {
    Fault::needs(format!("the text of {wanted}, but got {text:.60?}")).about(text)
}

builtins! {
    /// The part of a string from `start` up to, but without, `end`.
    #[example("(subs \"filter\" 1 3)" => "\"il\"")]
    Pure "subs"(cx, s: String, start: f64, end: Option<f64>) {
        let part = part(start, end, s.chars().count())?;
        cx.steps += s.len() as u64 / 8;
        string(cx, &s.chars().skip(part.start).take(part.len()).collect::<String>())
    }

    /// The name of a keyword or symbol, without its namespace. A string is its own name.
    #[example("(name :mu)" => "\"mu\"")]
    Pure "name"(cx, x: Value) { if x.is(Tag::Str) { Ok(x) } else { string(cx, split_name(&full_name(cx, x)?).1) } }

    /// The namespace of a keyword or symbol, or nil.
    #[example("(namespace :door/open)" => "\"door\"")]
    Pure "namespace"(cx, x: Value) { split_name(&full_name(cx, x)?).0.map_or(Ok(Value::NIL), |space| string(cx, space)) }

    /// The keyword with a name, or with a namespace and a name. Whatever has no name gives nil.
    #[example("(keyword (str \"x\" 1))" => ":x1")]
    Pure "keyword"(cx, x: Value, name: Option<Value>) {
        if name.is_none() && !matches!(x.tag(), Tag::Str | Tag::Keyword | Tag::Symbol) {
            return Ok(Value::NIL);
        }
        intern(cx, x, name).map(Value::keyword)
    }

    /// The symbol with a name, or with a namespace and a name.
    #[example("(symbol \"x\")" => "x")]
    Pure "symbol"(cx, x: Value, name: Option<Value>) { intern(cx, x, name).map(Value::symbol) }

    /// `s` in capitals.
    #[example("(clojure.string/upper-case \"ab\")" => "\"AB\"")]
    Pure "upper-case"(cx, s: String) { string(cx, &s.to_uppercase()) }

    /// `s` in small letters.
    #[example("(clojure.string/lower-case \"AB\")" => "\"ab\"")]
    Pure "lower-case"(cx, s: String) { string(cx, &s.to_lowercase()) }

    /// `s` with a capital first, and small letters after.
    #[example("(clojure.string/capitalize \"dOOR\")" => "\"Door\"")]
    Pure "capitalize"(cx, s: String) {
        let (first, rest) = s.split_at(s.ceil_char_boundary(1));
        string(cx, &(first.to_uppercase() + &rest.to_lowercase()))
    }

    /// `s` without white space at either end.
    #[example("(clojure.string/trim \" a \")" => "\"a\"")]
    Pure "trim"(cx, s: String) { string(cx, s.trim()) }

    /// `s` without white space at its start.
    #[example("(clojure.string/triml \" a \")" => "\"a \"")]
    Pure "triml"(cx, s: String) { string(cx, s.trim_start()) }

    /// `s` without white space at its end.
    #[example("(clojure.string/trimr \" a \")" => "\" a\"")]
    Pure "trimr"(cx, s: String) { string(cx, s.trim_end()) }

    /// Whether `s` is nil, empty or only white space.
    #[example("(clojure.string/blank? \" \")" => "true")]
    Pure "blank?"(cx, s: Value) {
        let blank = cx.heap.text(s).map(|text| text.trim().is_empty()).or((!s.is_truthy()).then_some(true));
        blank.map(Value::bool).ok_or_else(|| cx.heap.wrong("a string", s))
    }

    /// Whether `s` starts with `start`.
    #[example("(clojure.string/starts-with? \"door\" \"do\")" => "true")]
    Pure "starts-with?"(_, s: String, start: String) { Ok(Value::bool(s.starts_with(&start))) }

    /// Whether `s` ends with `end`.
    #[example("(clojure.string/ends-with? \"door\" \"do\")" => "false")]
    Pure "ends-with?"(_, s: String, end: String) { Ok(Value::bool(s.ends_with(&end))) }

    /// Whether `part` occurs in `s`.
    #[example("(clojure.string/includes? \"door\" \"oo\")" => "true")]
    Pure "includes?"(_, s: String, part: String) { Ok(Value::bool(s.contains(&part))) }

    /// The index at which a string or character first occurs in `s`, or nil.
    #[example("(clojure.string/index-of \"door\" \\o)" => "1")]
    Pure "index-of"(cx, s: String, part: Value) {
        Ok(index_of(&s, &plain_text(cx, &[part])?).map_or(Value::NIL, |index| Value::int(index as i64)))
    }

    /// `s` backward.
    #[example("(clojure.string/reverse \"ab\")" => "\"ba\"")]
    Pure "clojure.string/reverse"(cx, s: String) { string(cx, &s.chars().rev().collect::<String>()) }

    /// A vector of the lines of `s`.
    #[example("(clojure.string/split-lines \"a\\nb\")" => "[\"a\" \"b\"]")]
    Pure "split-lines"(cx, s: String) {
        if s.is_empty() { strings(cx, [""].into_iter()) } else { strings(cx, s.trim_end_matches(['\r', '\n']).lines()) }
    }

    /// The first value written in `s`. Nothing is evaluated.
    #[example("(read-string \"[1 :a]\")" => "[1 :a]")]
    Pure "read-string"(cx, s: String) {
        cx.heap.reserve(s.len())?;
        cx.steps += s.len() as u64 * 20;
        let read = crate::syntax::read_data(&Source::new("the string", s.as_str()));
        let data = read.map_err(|fault| unreadable("a value", &s).help(fault.message.clone()))?;
        data.first().map(|datum| cx.heap.adopt(datum)).ok_or_else(|| unreadable("a value", &s))
    }

    /// The integer written in `s`, or nil.
    #[example("[(parse-long \"42\") (parse-long \"4x\")]" => "[42 nil]")]
    Pure "parse-long"(_, s: String) { Ok(s.parse().map_or(Value::NIL, Value::int)) }

    /// The double written in `s`, or nil.
    #[example("(parse-double \"1e-2\")" => "0.01")]
    Pure "parse-double"(_, s: String) { Ok(parse_double(&s).map_or(Value::NIL, Value::float)) }

    /// The integer written in `s`, in base `radix` or 10. Any other text is an error.
    #[example("(Integer/parseInt \"101\" 2)" => "5")]
    Pure "Integer/parseInt"(_, s: String, radix: Option<i64>) {
        let radix = Some(radix.unwrap_or(10)).filter(|radix| (2..=36).contains(radix));
        let radix = radix.ok_or_else(|| Fault::needs("a radix from 2 to 36").argument(1))?;
        i64::from_str_radix(&s, radix as u32).map(Value::int).map_err(|_| unreadable("an integer", &s))
    }

    /// The double written in `s`. Any other text is an error.
    #[example("(Double/parseDouble \"2.5\")" => "2.5")]
    Pure "Double/parseDouble"(_, s: String) { parse_double(&s).map(Value::float).ok_or_else(|| unreadable("a number", &s)) }
}
