//! Cells and column names for every CSV file that Verger writes.

use std::io;

use rustc_hash::FxHashSet;

use crate::Datum;
use crate::data::is_formula;

/// Text that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn text_cell(mut text: String) -> String {
    if is_formula(&text) {
        text.insert(0, '\'');
    }
    text
}

/// A value as EDN.
pub fn edn_cell(value: &Datum) -> String {
    if value.as_f64().is_some() { value.to_string() } else { text_cell(value.to_string()) }
}

/// A number as pandas, R and spreadsheets read it. A missing one is empty.
pub fn number_cell(number: Option<f64>) -> String {
    with_number_cell(number, str::to_owned)
}

/// Lends `take` the same text.
#[inline]
pub(super) fn with_number_cell<T>(number: Option<f64>, take: impl FnOnce(&str) -> T) -> T {
    match number {
        None => take(""),
        Some(0.0) if number.is_some_and(f64::is_sign_positive) => take("0.0"),
        Some(1.0) => take("1.0"),
        Some(f64::INFINITY) => take("Inf"),
        Some(f64::NEG_INFINITY) => take("-Inf"),
        // It gives the same digits sooner, but writes exponents in its own way.
        Some(number) if (1e-4..1e15).contains(&number.abs()) => take(zmij::Buffer::new().format_finite(number)),
        Some(number) => take(&format!("{number:?}")),
    }
}

/// A value as `--data` reads it: strings are bare unless they hold control characters, ratios are doubles, and nil is empty.
pub(super) fn data_cell(value: &Datum) -> String {
    match value {
        Datum::Nil => String::new(),
        Datum::Str(text) if !text.contains(char::is_control) => text_cell(text.to_string()),
        Datum::Rational(number) if number.is_integer() => number.to_string(),
        Datum::Float(_) | Datum::Rational(_) => number_cell(value.as_f64()),
        _ => edn_cell(value),
    }
}

/// A label or key without its colon or quotes.
pub(super) fn bare(name: &Datum) -> String {
    match name {
        Datum::Keyword(name) => Datum::Symbol(*name).to_string(),
        Datum::Str(text) if !text.contains(char::is_control) => text.to_string(),
        _ => name.to_string(),
    }
}

/// Hands out column names, numbering any that is taken.
pub(super) struct Names {
    taken: FxHashSet<String>,
    /// What the file's reader makes of a name.
    as_read: fn(&str) -> String,
}

impl Default for Names {
    fn default() -> Names {
        Names::told_apart_by(str::to_owned)
    }
}

impl Names {
    pub(super) fn told_apart_by(as_read: fn(&str) -> String) -> Names {
        Names { taken: FxHashSet::default(), as_read }
    }

    pub(super) fn is_taken(&self, name: &str) -> bool {
        self.taken.contains(&(self.as_read)(name))
    }

    pub(super) fn claim(&mut self, wanted: &str) -> String {
        let (mut name, mut number) = (wanted.to_owned(), 1);
        while !self.taken.insert((self.as_read)(&name)) {
            number += 1;
            name = format!("{wanted}.{number}");
        }
        text_cell(name)
    }
}

/// Keeps the kind of an I/O error, which the `csv` crate's own conversion hides.
pub fn csv_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
