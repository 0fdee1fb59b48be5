//! A host's values, with the checks that the same data get as JSON.

use std::sync::Arc;

use super::Data;
use super::budget::Budget;
use super::census::{Census, Kind, stray_fault};
use super::json::{LineReader, Reader};
use super::survey::Layout;
use crate::datum::{Datum, Symbol};
use crate::fault::Result;
use crate::source::{Source, Span};
use crate::value::PackedValue;

impl Data {
    /// A host's `value`, which diagnostics call `name`.
    pub(crate) fn of_host(name: &str, value: &Datum, budget: Budget) -> Result<Data> {
        // The notes on a file last for ever, so they quote no value that may differ from call to call.
        let source = Source::new(format!("<{name}>"), name);
        let mut reader = Reader::new(&source, budget);
        reader.take_down(value, 0)?;
        let stray = |(&key, census): (&Option<Symbol>, &Census<Datum>)| {
            let (usual, stray) = census.stray(false)?;
            let subject = key.map_or_else(|| name.into(), |key| format!("the key :{key}"));
            Some((key, stray_fault(&subject, usual, &cell(&source, "", stray))))
        };
        let strays = reader.columns.iter().filter_map(stray).collect();
        let mut data = Data { strays, ..Data::nested(&source, reader.writer) };
        data.settle(Layout::Json);
        Ok(data)
    }
}

/// The span of a host's `value`, on a line that starts with its `place`.
pub(super) fn cell(data: &Arc<Source>, place: &str, value: &Datum) -> Span {
    let line = format!("{place}{value}");
    Span::new(&Source::new(data.name(), &line), place.len()..line.len())
}

impl Reader<'_> {
    /// Takes down `value`, which lies in so many `arrays`.
    fn take_down(&mut self, value: &Datum, arrays: usize) -> Result<()> {
        self.count(value, None, arrays);
        self.writer.push(value)
    }

    fn count(&mut self, value: &Datum, key: Option<Symbol>, arrays: usize) {
        match value {
            Datum::List(items) | Datum::Vector(items) => {
                items.iter().for_each(|item| self.count(item, key, arrays + 1));
            }
            Datum::Map(entries) => {
                for entry in entries.iter() {
                    match entry.0 {
                        Datum::Keyword(name) => self.count(&entry.1, Some(name), 0),
                        _ => self.count(&entry.1, key, arrays + 1),
                    }
                }
            }
            // An array in an array is a row, whose items may differ.
            _ => {
                if let Some(kind) = Kind::of(value).filter(|_| arrays < 2) {
                    self.columns.entry(key).or_default().add(kind, || value.clone());
                }
            }
        }
    }
}

impl Kind {
    pub(super) fn of(value: &Datum) -> Option<Kind> {
        match value {
            Datum::Bool(_) => Some(Kind::Bool),
            Datum::Str(text) => Some(Kind::of_text(text)),
            Datum::Keyword(_) => Some(Kind::Text),
            _ => value.as_f64().map(|_| Kind::Number),
        }
    }
}

/// Marks the rows that a host gives a filter, for what the rows so far have held.
#[derive(Default)]
pub struct CheckedRows(LineReader);

impl CheckedRows {
    /// The value of `row`, which has this `number`.
    pub fn value(&mut self, row: &Datum, number: u64) -> Result<PackedValue> {
        let source = Source::excerpt("<rows>", row.to_string(), number as usize);
        let (tape, marking) = self.0.read_by(&source, |reader| reader.take_down(row, 1))?;
        Ok(PackedValue::of(|heap| tape.last(marking, heap)))
    }
}
