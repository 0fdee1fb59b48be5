//! Reads CSV, TSV, JSON, JSON Lines, EDN, BIF and PDDL, as people and spreadsheets save them.
//!
//! ```
//! use verger::Source;
//! use verger::data::{Data, Format};
//!
//! let source = Source::new("rain.csv", "Day;Rain Fall\n1;0,5\n2;NA\n");
//! let data = Data::parse(&source, Format::Table)?;
//! assert_eq!(data.value().to_string(), "[{:day 1, :rain-fall 0.5} {:day 2, :rain-fall nil}]");
//! # Ok::<(), verger::Fault>(())
//! ```

mod bif;
mod blanks;
mod budget;
mod cell;
mod census;
mod column;
mod columns;
mod edn;
mod frame;
mod host;
mod json;
mod layout;
mod lines;
mod marking;
mod pattern;
mod pddl;
mod stream;
mod survey;
mod table;
mod tape;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

pub(crate) use budget::Budget;
pub(crate) use cell::{is_formula, is_plain_text};
pub use frame::{Column, Frame};
pub(crate) use host::CheckedRows;
pub use layout::key_name;
pub use stream::Rows;
pub use table::{Row, Table};
pub(crate) use tape::Tape;
pub(crate) use text::read_within;
pub use text::{decode, read_source};

use self::marking::Findings;
use self::survey::Layout;
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, FaultKind, Result};
use crate::source::{Source, Span};
use crate::value::FileNotes;

/// A longer text is dropped once it has been read, but for the lines that diagnostics may show.
const LONGEST_KEPT_TEXT: usize = 1 << 20;

/// The kinds of file that hold data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// CSV or TSV: a vector of maps, keyed by the header's names as lower-case keywords.
    Table,
    /// One JSON value, whose keys become keywords.
    Json,
    /// A vector of the JSON values on the lines.
    JsonLines,
    /// One EDN value.
    Edn,
    /// A Bayesian network: a vector of `{:name :values :parents :table}`, each node after its parents.
    Bif,
    /// A planning domain or problem: its one list, with names in lower case.
    Pddl,
}

impl Format {
    /// The format that the extension of `path` stands for. With none, as on a pipe, it is a table.
    pub fn of(path: &Path) -> Result<Format> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" | "tsv" | "tab" | "txt" | "" => Ok(Format::Table),
            "json" => Ok(Format::Json),
            "jsonl" | "ndjson" => Ok(Format::JsonLines),
            "edn" => Ok(Format::Edn),
            "bif" => Ok(Format::Bif),
            "pddl" => Ok(Format::Pddl),
            other => Err(Fault::new(format!("cannot read {}: .{other} is not a format of data", path.display()))
                .help("save it as .csv, .tsv, .json, .jsonl, .edn, .bif or .pddl")),
        }
    }
}

/// The value in a file, with what it takes to lead a fault back to the file.
#[derive(Clone, Debug)]
pub struct Data {
    tape: Tape,
    /// Where the keys are named.
    header: Span,
    /// Every keyword in the value.
    keys: IndexSet<Symbol>,
    /// The first cell under each key that does not belong there. It is a fault only for a program that uses it.
    strays: Vec<(Option<Symbol>, Fault)>,
    /// The first missing cell of each column that has one.
    gaps: Vec<(Symbol, Span)>,
    /// The first cell of each column that says no without being false, such as 0.
    denials: Vec<(Symbol, Span)>,
}

impl Data {
    /// Reads the file at `path`, in the [`Format`] of its extension and under the default limit on memory.
    pub fn read(path: &Path) -> Result<Data> {
        Data::read_within(path, Budget::default())
    }

    /// Reads a text in `format`.
    pub fn parse(source: &Arc<Source>, format: Format) -> Result<Data> {
        Data::parse_within(source, format, Budget::default())
    }

    pub(crate) fn read_within(path: &Path, budget: Budget) -> Result<Data> {
        let format = Format::of(path)?;
        Data::parse_within(&text::read_within(path, budget)?, format, budget)
    }

    fn parse_within(source: &Arc<Source>, format: Format, budget: Budget) -> Result<Data> {
        let mut data = match format {
            Format::Table => columns::read(&Table::new(source)?, budget),
            Format::Json => json::read(source, budget),
            Format::JsonLines => json::read_lines(source, budget),
            Format::Edn => edn::read(source, budget),
            Format::Bif => bif::read(source, budget),
            Format::Pddl => pddl::read(source, budget),
        }?;
        let layout = match format {
            Format::Table => Layout::Table,
            Format::Json | Format::JsonLines => Layout::Json,
            Format::Edn | Format::Bif | Format::Pddl => Layout::Edn,
        };
        data.settle(layout);
        if source.text().len() > LONGEST_KEPT_TEXT {
            Span::excerpt_all(data.spans_mut());
        }
        Ok(data)
    }

    fn settle(&mut self, layout: Layout) {
        let Data { tape, header, keys, strays, denials, .. } = self;
        tape.settle(&Findings { layout, header, keys, strays, denials });
    }

    /// Every place in the file that is remembered. One that is left out would keep all the text in memory.
    fn spans_mut(&mut self) -> Vec<&mut Span> {
        let cells = self.gaps.iter_mut().chain(&mut self.denials).map(|(_, cell)| cell);
        let strays = self.strays.iter_mut().filter_map(|(_, fault)| fault.span_mut());
        cells.chain(strays).chain([&mut self.header]).collect()
    }

    /// A copy of the value as programs see it.
    pub fn value(&self) -> Datum {
        self.tape.to_datum()
    }

    /// Takes out the value, and leaves what is known about it.
    pub(crate) fn take_tape(&mut self) -> Tape {
        std::mem::take(&mut self.tape)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Symbol> {
        self.keys.iter().copied()
    }

    /// Data whose keys are spread through it, so that its first line stands for a header.
    fn nested(source: &Arc<Source>, writer: tape::Writer) -> Data {
        let (tape, keys) = writer.finish();
        Data::new(tape, first_line(source), keys)
    }

    fn new(tape: Tape, header: Span, keys: IndexSet<Symbol>) -> Data {
        Data { tape, header, keys, strays: Vec::new(), gaps: Vec::new(), denials: Vec::new() }
    }

    /// Adds to a fault of a run the place in this file that may have caused it: a missing cell, a text or the header.
    pub fn explain(&self, fault: Fault) -> Fault {
        let source = self.header.source();
        let is_ours = |span: &Span| span.source().name() == source.name();
        if fault.span.iter().chain(fault.notes.iter().map(|note| &note.1)).any(is_ours) {
            return fault;
        }
        let mut atoms = Vec::new();
        fault.values.iter().for_each(|value| gather_atoms(value, &mut atoms));
        let cell = atoms.iter().find_map(|atom| match atom {
            Datum::Str(text) if !text.is_empty() => self.cell_with(text),
            _ => None,
        });
        if let Some(cell) = cell {
            return fault.note("that text is in the data here", &cell);
        }
        let has_nil = atoms.iter().any(|atom| matches!(atom, Datum::Nil));
        let names_gap = |code: &str| self.gaps.iter().find(|gap| mentions(code, gap.0));
        let gap = fault.span.as_ref().and_then(|span| names_gap(span.text()).or(names_gap(span.source().text())));
        // Evidence that has fitted some rows does not fail for want of a key.
        let never_fitted = fault.visit.is_none_or(|visit| visit == 1);
        match gap.or(self.gaps.first()).filter(|_| has_nil) {
            Some((key, cell)) => fault.note(format!("this :{key} is missing, so it is nil"), cell),
            None if has_nil || fault.kind == FaultKind::Impossible && never_fitted => {
                fault.note(FileNotes::listing(&self.keys), &self.header)
            }
            None => fault,
        }
    }

    /// The first place where `text` stands alone.
    fn cell_with(&self, text: &str) -> Option<Span> {
        let source = self.header.source();
        let is_edge =
            |letter: Option<char>| letter.is_none_or(|letter| letter.is_whitespace() || ",;\"".contains(letter));
        let mut matches = source.text().match_indices(text).map(|(start, _)| start..start + text.len());
        let alone = |range: &std::ops::Range<usize>| {
            is_edge(source.text()[..range.start].chars().next_back())
                && is_edge(source.text()[range.end..].chars().next())
        };
        matches.find(alone).map(|range| Span::new(source, range))
    }
}

fn first_line(source: &Arc<Source>) -> Span {
    Span::new(source, 0..source.text().lines().next().map_or(0, |line| line.len().min(80)))
}

/// Adds the items and the map values within `value` that are no collections themselves.
fn gather_atoms<'a>(value: &'a Datum, atoms: &mut Vec<&'a Datum>) {
    match (value, value.as_slice()) {
        (Datum::Map(entries), _) => entries.iter().for_each(|entry| gather_atoms(&entry.1, atoms)),
        (_, Some(items)) => items.iter().for_each(|item| gather_atoms(item, atoms)),
        _ => atoms.push(value),
    }
}

/// Whether `code` has `key` as a keyword or a name.
fn mentions(code: &str, key: Symbol) -> bool {
    code.split(|letter: char| letter.is_whitespace() || "()[]{}:,".contains(letter)).any(|word| word == key.name())
}
