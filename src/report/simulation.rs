//! One simulated run as a CSV table that `--data` reads back.

use std::io::{self, Write};

use indexmap::IndexMap;

use super::cells::{Names, bare, csv_error, data_cell};
use crate::Datum;
use crate::answer::indexed;

/// Writes a row for each index and a column for each label. A map spreads into a column for each key, which is named
/// `label.key` if the key alone is taken.
pub fn write_simulation(out: &mut impl Write, run: &[(Datum, Datum)]) -> io::Result<()> {
    let mut columns: IndexMap<(&Datum, Option<&Datum>), Vec<String>> = IndexMap::new();
    for (label, index, value) in indexed(run) {
        let mut set = |key, value| {
            let cells = columns.entry((label, key)).or_default();
            cells.resize(index, String::new());
            cells.push(data_cell(value));
        };
        match value {
            Datum::Map(entries) => entries.iter().for_each(|(key, part)| set(Some(key), part)),
            _ => set(None, value),
        }
    }
    if columns.is_empty() {
        return Ok(());
    }

    let mut names = Names::default();
    let whole: Vec<_> = columns.keys().map(|(label, key)| key.is_none().then(|| names.claim(&bare(label)))).collect();
    let header = whole.into_iter().zip(columns.keys()).map(|(name, (label, key))| {
        name.unwrap_or_else(|| {
            let key = key.map(bare).unwrap_or_default();
            names.claim(&if names.is_taken(&key) { format!("{}.{key}", bare(label)) } else { key })
        })
    });
    let mut table = csv::Writer::from_writer(out);
    table.write_record(header).map_err(csv_error)?;
    for index in 0..columns.values().map(Vec::len).max().unwrap_or(0) {
        let row = columns.values().map(|cells| cells.get(index).map_or("", String::as_str));
        table.write_record(row).map_err(csv_error)?;
    }
    table.flush()
}
