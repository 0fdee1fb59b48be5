//! One simulated run as a CSV table that `--data` reads back.

use std::io::{self, Write};

use indexmap::IndexMap;

use super::cells::{Names, bare, csv_error, data_cell};
use crate::Datum;
use crate::answer::indexed;
use crate::data::{is_plain_text, key_name};

/// A column for each label, with a cell for each index. A map spreads into a column for each key, which is named
/// `label.key` if the key alone is taken.
pub fn simulated_columns(run: &[(Datum, Datum)]) -> Vec<(String, Vec<&Datum>)> {
    let mut columns: IndexMap<(&Datum, Option<&Datum>), Vec<&Datum>> = IndexMap::new();
    for (label, index, value) in indexed(run) {
        let mut set = |key, value| {
            let cells = columns.entry((label, key)).or_default();
            cells.resize(index, &Datum::Nil);
            cells.push(value);
        };
        match value {
            Datum::Map(entries) => entries.iter().for_each(|(key, part)| set(Some(key), part)),
            _ => set(None, value),
        }
    }
    let rows = columns.values().map(Vec::len).max().unwrap_or(0);
    columns.values_mut().for_each(|cells| cells.resize(rows, &Datum::Nil));

    let mut names = Names::told_apart_by(key_name);
    let whole: Vec<_> = columns.keys().map(|(label, key)| key.is_none().then(|| names.claim(&bare(label)))).collect();
    let header = whole.into_iter().zip(columns.keys()).map(|(name, (label, key))| {
        name.unwrap_or_else(|| {
            let key = key.map(bare).unwrap_or_default();
            names.claim(&if names.is_taken(&key) { format!("{}.{key}", bare(label)) } else { key })
        })
    });
    Vec::from_iter(header).into_iter().zip(columns.into_values()).collect()
}

/// Writes the [`simulated_columns`] of `run`.
pub fn write_simulation(out: &mut impl Write, run: &[(Datum, Datum)]) -> io::Result<()> {
    let (header, columns): (Vec<_>, Vec<_>) = simulated_columns(run).into_iter().unzip();
    let Some(rows) = columns.first().map(Vec::len) else { return Ok(()) };
    let mut table = csv::Writer::from_writer(out);
    table.write_record(header).map_err(csv_error)?;
    let are_bare: Vec<_> = columns.iter().map(|cells| cells.iter().copied().all(suits_bare_strings)).collect();
    for index in 0..rows {
        let values = columns.iter().map(|cells| cells[index]);
        let mut row: Vec<_> = values.zip(&are_bare).map(|(value, &is_bare)| cell(value, is_bare)).collect();
        // A row of empty cells could be mere spacing.
        if row.iter().all(String::is_empty) {
            row.fill("NA".to_owned());
        }
        table.write_record(row).map_err(csv_error)?;
    }
    table.flush()
}

/// A column with any other value has its strings in quotes, since a column of bare text is all text.
fn suits_bare_strings(value: &Datum) -> bool {
    match value {
        Datum::Str(text) => is_plain_text(text),
        other => matches!(other, Datum::Nil),
    }
}

fn cell(value: &Datum, is_bare: bool) -> String {
    match value {
        Datum::Str(_) if !is_bare => value.to_string(),
        Datum::List(items) => Datum::Vector(items.clone()).to_string(),
        _ => data_cell(value),
    }
}
