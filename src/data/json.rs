//! JSON and JSON Lines.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::Data;
use super::columns::{Census, stray_fault};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

pub fn read(source: &Arc<Source>) -> Result<Data> {
    Ok(with_strays(source, value_in(source, 0..source.text().len())?))
}

pub fn read_lines(source: &Arc<Source>) -> Result<Data> {
    let (mut values, mut end) = (Vec::new(), 0);
    for line in source.text().split_inclusive(['\n', '\r']) {
        let start = end;
        end += line.len();
        if !line.trim().is_empty() {
            values.push(value_in(source, start..start + line.trim_end().len())?);
        }
    }
    if values.is_empty() {
        return Err(Fault::new(format!("{} is empty", source.name())));
    }
    Ok(with_strays(source, Datum::vector(values)))
}

fn value_in(source: &Arc<Source>, range: std::ops::Range<usize>) -> Result<Datum> {
    let text = &source.text()[range.clone()];
    serde_json::from_str(text).map(|Json(value)| value).map_err(|error| {
        let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let place = text.floor_char_boundary(line_start + error.column().saturating_sub(1));
        let reason = error.to_string();
        let reason = reason.rsplit_once(" at line ").map_or(reason.as_str(), |(reason, _)| reason);
        let span = Span::new(source, range.start + place..range.start + place + 1);
        let fault = Fault::new(format!("this is not valid JSON: {reason}")).at(&span);
        match &text[place..] {
            rest if rest.starts_with("NaN") || rest.starts_with("Infinity") => {
                fault.help("JSON has no NaN or Infinity: write null for a missing number")
            }
            _ if reason == "trailing characters" => fault.help("a file with one value on each line is named .jsonl"),
            _ => fault,
        }
    })
}

/// The values under one key, wherever it is, count as a column. So do the items of an array at the top.
fn with_strays(source: &Arc<Source>, value: Datum) -> Data {
    let mut columns = IndexMap::new();
    survey(&value, None, false, &mut columns);
    let stray = |(&key, census): (&Option<Symbol>, &Census<Datum>)| {
        let (usual, stray) = census.stray(false)?;
        let written = match stray {
            Datum::Str(text) => serde_json::to_string(&**text).ok()?,
            other => other.to_string(),
        };
        let after = key.and_then(|key| source.text().find(&format!("\"{key}\""))).unwrap_or(0);
        let start = after + source.text()[after..].find(&written).unwrap_or(0);
        let subject = key.map_or("the array".into(), |key| format!("the key :{key}"));
        Some((key, stray_fault(&subject, usual, &Span::new(source, start..start + written.len()))))
    };
    Data { strays: columns.iter().filter_map(stray).collect(), ..Data::nested(source, value) }
}

fn survey(value: &Datum, key: Option<Symbol>, in_array: bool, columns: &mut IndexMap<Option<Symbol>, Census<Datum>>) {
    match value {
        Datum::Map(entries) => {
            for (key, value) in entries.iter() {
                survey(value, if let Datum::Keyword(key) = key { Some(*key) } else { None }, false, columns);
            }
        }
        Datum::Vector(items) => {
            // An array in an array is a row, whose items may differ.
            let surveyed = items.iter().filter(|item| !in_array || matches!(item, Datum::Map(_) | Datum::Vector(_)));
            surveyed.for_each(|item| survey(item, key, true, columns));
        }
        _ => columns.entry(key).or_default().count(value, || value.clone()),
    }
}

/// A datum as serde reads it from JSON.
struct Json(Datum);

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Json)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Datum;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Datum, E> {
        Ok(Datum::Nil)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Datum, E> {
        Ok(truth.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Datum, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Datum, E> {
        let large = |_| Datum::rational(num_bigint::BigInt::from(number).into());
        Ok(i64::try_from(number).map_or_else(large, Datum::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Datum, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Datum, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Datum, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = array.next_element()? {
            items.push(item);
        }
        Ok(Datum::Vector(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Datum, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, Json(value))) = object.next_entry::<String, _>()? {
            entries.push((Datum::keyword(&key), value));
        }
        let mut seen = rustc_hash::FxHashSet::default();
        match entries.iter().find(|(key, _)| !seen.insert(key)) {
            Some((key, _)) => Err(Error::custom(format!("the object that ends here has the key {key} twice"))),
            None => Ok(Datum::map(entries)),
        }
    }
}
