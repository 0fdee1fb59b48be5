//! A table as rows of text, each of which knows its place in the file.

use std::sync::Arc;

use csv::StringRecord;
use indexmap::IndexSet;

use super::blanks::Blanks;
use super::cell::{Cell, trimmed};
use super::layout::{self, Head, Header};
use super::text::not_text;
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

/// A CSV or TSV text whose delimiter and header have been found.
#[derive(Debug)]
pub struct Table {
    pub(super) source: Arc<Source>,
    pub(super) delimiter: u8,
    pub(super) header: Span,
    /// The key of each column. One with no name has none.
    pub(super) keys: Vec<Option<Symbol>>,
    /// Where the rows start.
    pub(super) body: usize,
}

/// A row of a [`Table`].
pub struct Row<'a> {
    pub(super) table: &'a Table,
    pub(super) record: &'a StringRecord,
    /// The row as it is written.
    pub(super) written: &'a str,
    /// The span of a range of that.
    pub(super) locate: &'a dyn Fn(std::ops::Range<usize>) -> Span,
}

impl Table {
    /// Finds the header of the table in `source`, below any title.
    pub fn new(source: &Arc<Source>) -> Result<Table> {
        let mut source = source.clone();
        if !source.text().contains('\n') && source.text().contains('\r') {
            // Spans count lines by their line feeds.
            source = Source::new(source.name(), source.text().replace('\r', "\n"));
        }
        let text = source.text();
        let head = Head::of(text, !source.name().to_lowercase().ends_with(".csv"));
        let (Header { index, row_names }, delimiter) = (head.header(), head.delimiter);
        let Some(names) = head.rows.get(index) else {
            return Err(Fault::new(format!("{} is empty", source.name())).help("a table starts with a row of names"));
        };
        let start = names.position().map_or(0, |position| position.byte() as usize);
        let mut reader = layout::reader(&text.as_bytes()[start..], delimiter);
        reader.records().next();
        let body = start + reader.position().byte() as usize;
        let header = Span::new(&source, without_line_ends(text, start..body));
        let mut table = Table { source: source.clone(), delimiter, header: header.clone(), keys: Vec::new(), body };
        let locate = |part: std::ops::Range<usize>| Span::new(&source, shifted(part, header.range().start));
        table.keys = Row { table: &table, record: names, written: header.text(), locate: &locate }.as_keys()?;
        if row_names {
            table.keys.insert(0, None);
        }
        Ok(table)
    }

    /// The index of the column whose name gives the same keyword as `name`.
    pub fn column(&self, name: &str) -> Result<usize> {
        let wanted = layout::key_name(name);
        self.keys.iter().position(|key| key.is_some_and(|key| key.name() == wanted)).ok_or_else(|| {
            Fault::new(format!("{} has no column named `{name}`", self.source.name()))
                .at(&self.header)
                .label("this is its header")
        })
    }

    /// Whether the text so far, which ends in a row of words, could be titles with the header still to come.
    pub(super) fn may_be_all_titles(&self) -> bool {
        let head = Head::with(self.source.text(), self.delimiter);
        let [.., above, last] = &head.rows[..] else { return false };
        let widths_differ = above.len() != last.len();
        // In one column, only the row after the next shows whether a gap followed a title or the header.
        let follows_gap = last.len() == 1 && (above[0].is_empty() || head.follows_empty_line(last));
        head.has_names(last) && (widths_differ || follows_gap || self.source.text()[self.body..].trim().is_empty())
    }

    /// Calls `visit` on each row that is not blank, up to the first fault.
    pub fn for_each_row(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.for_each_record(|row| match layout::is_blank(row.record) {
            true => Ok(()),
            false => row.check_shape().and_then(|()| visit(row)),
        })
    }

    /// As [`Table::for_each_row`], where a blank row could be a step with no readings.
    pub(super) fn for_each_step(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut blanks = Blanks::default();
        self.for_each_record(|row| if blanks.admit(row)? { visit(row) } else { Ok(()) })
    }

    fn for_each_record(&self, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let text = self.source.text();
        let mut reader = layout::reader(&text.as_bytes()[self.body..], self.delimiter);
        let (mut record, mut end) = (StringRecord::new(), self.body);
        while reader.read_record(&mut record).map_err(|error| Fault::new(error.to_string()))? {
            let start = std::mem::replace(&mut end, self.body + reader.position().byte() as usize);
            let range = without_line_ends(text, start..end);
            let locate = |part| Span::new(&self.source, shifted(part, range.start));
            let row = Row { table: self, record: &record, written: &text[range.clone()], locate: &locate };
            visit(&row)?;
        }
        Ok(())
    }
}

fn shifted(range: std::ops::Range<usize>, offset: usize) -> std::ops::Range<usize> {
    range.start + offset..range.end + offset
}

fn without_line_ends(text: &str, range: std::ops::Range<usize>) -> std::ops::Range<usize> {
    let line = text[range.clone()].trim_start_matches(['\r', '\n']);
    let start = range.end - line.len();
    start..start + line.trim_end_matches(['\r', '\n']).len()
}

impl Row<'_> {
    /// The text of a cell, without quotes or spaces round it.
    pub fn text(&self, column: usize) -> &str {
        trimmed(self.record.get(column).unwrap_or_default())
    }

    /// A cell as an EDN value. Numbers and booleans may also be as a spreadsheet writes them.
    pub fn edn(&self, column: usize) -> Result<Datum> {
        match Cell::read(self.text(column), self.table.delimiter) {
            Cell::Bool(truth) => Ok(Datum::Bool(truth)),
            Cell::Number(number, _) => Ok(number),
            Cell::Missing => {
                Err(Fault::new("this cell has no value").at(&self.span(column)).help("if that is meant, write nil"))
            }
            Cell::Text => crate::syntax::read_datum(&Source::new("cell", self.text(column))).map_err(|fault| {
                Fault::new(format!("this cell is not one EDN value: {}", fault.message)).at(&self.span(column))
            }),
        }
    }

    /// Where a cell is.
    pub fn span(&self, column: usize) -> Span {
        let (cells, _) = self.scan();
        (self.locate)(cells.get(column).cloned().unwrap_or(0..self.written.len()))
    }

    /// Whether each cell has quotes. It is empty if none has.
    pub(super) fn quoted_cells(&self) -> Vec<bool> {
        if !self.written.contains('"') {
            return Vec::new();
        }
        self.scan().0.into_iter().map(|cell| self.written[cell].trim_start().starts_with('"')).collect()
    }

    /// The range of each cell as it is written, and whether the last ends inside its quotes.
    fn scan(&self) -> (Vec<std::ops::Range<usize>>, bool) {
        let (mut cells, mut start, mut quoted) = (Vec::new(), 0, false);
        let bytes = self.written.as_bytes();
        for (index, &byte) in bytes.iter().enumerate() {
            if byte == b'"' && bytes[start] == b'"' && (quoted || index == start || bytes[index - 1] == b'"') {
                quoted = !quoted;
            } else if byte == self.table.delimiter && !quoted {
                cells.push(start..index);
                start = index + 1;
            }
        }
        cells.push(start..bytes.len());
        (cells, quoted)
    }

    /// The CSV reader takes all that follows an open quote for one cell, so rows would go missing.
    pub(super) fn check_quotes(&self) -> Result<()> {
        let last = self.record.iter().next_back().unwrap_or_default();
        if !last.bytes().any(|byte| matches!(byte, b'\n' | b'\r')) || !self.scan().1 {
            return Ok(());
        }
        let quote = self.scan().0.pop().unwrap_or_default().start;
        Err(Fault::new("a quote opens this cell, and nothing closes it")
            .at(&(self.locate)(quote..quote + 1))
            .help("close it; a quote inside a quoted cell is written twice"))
    }

    pub(super) fn check_shape(&self) -> Result<()> {
        self.check_quotes()?;
        let keys = &self.table.keys;
        let (count, named) = (self.record.len(), keys.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        let extra = (named..count).find(|&column| !self.text(column).is_empty());
        if count >= named && extra.is_none() {
            return Ok(());
        }
        let cells = if count == 1 { "cell" } else { "cells" };
        let fault = Fault::new(format!("this row has {count} {cells}, but the header has {named}"));
        Err(match extra {
            Some(column) => {
                fault.at(&self.span(column)).label("this cell has no column").help(match self.table.delimiter {
                    b',' => "put quotes round text that holds a comma, and write decimals with a point",
                    _ => "name the column in the header, or put quotes round text that holds the delimiter",
                })
            }
            None => fault.at(&self.span(count)).help("give a missing value an empty cell, or delete the row"),
        })
    }

    fn as_keys(&self) -> Result<Vec<Option<Symbol>>> {
        self.check_quotes()?;
        let cells = || (0..self.record.len()).map(|column| Cell::read(self.text(column), self.table.delimiter));
        if !cells().any(|cell| matches!(cell, Cell::Text)) {
            return Err(Fault::new(format!("{} has no header", self.table.source.name()))
                .at(&self.table.header)
                .label("this row has no names")
                .help("add a first row that names the columns"));
        }
        if self.written.contains('\0') {
            return Err(not_text(self.table.source.name()).at(&self.table.header));
        }
        let mut seen = IndexSet::new();
        let key = |(column, field)| match layout::key_name(field) {
            name if name.is_empty() => Ok(None),
            name if seen.insert(name.clone()) => Ok(Some(Symbol::new(&name))),
            name => Err(Fault::new(format!("two columns are named :{name}")).at(&self.span(column)).help("rename one")),
        };
        self.record.iter().enumerate().map(key).collect()
    }
}
