//! Rows that are read as they arrive.

use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::Arc;
use std::task::Poll;

use csv::StringRecord;

use super::blanks::Blanks;
use super::columns::Columns;
use super::json::LineReader;
use super::lines::{Lines, MOST_BYTES};
use super::marking::{Findings, Marking};
use super::survey::{Layout, Place, Survey};
use super::tape::Owned;
use super::{Row, Table, layout};
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};
use crate::value::{Items, PackedValue};

const MOST_TITLES: usize = 8;

/// The rows of a CSV or TSV input as maps, or the values of JSON Lines. Each is given as soon as its line has arrived,
/// and none is kept. It ends at the first fault.
pub struct Rows {
    lines: Lines,
    reader: Reader,
    failed: bool,
}

enum Reader {
    /// A table whose header has yet to be read.
    Header,
    Table(Box<Body>),
    Json(Box<LineReader>),
}

struct Body {
    table: Table,
    columns: Columns,
    blanks: Blanks,
    /// It is fed a line at a time.
    parser: csv::Reader<VecDeque<u8>>,
    record: StringRecord,
    survey: Survey,
    /// For the rows so far, with the number of strays and denials that it knows of.
    marking: Option<(usize, Marking)>,
}

impl Body {
    /// Reads as far as the first row, and puts back what follows the header.
    fn open(lines: &mut Lines) -> Result<Body> {
        let (mut head, mut rows) = (String::new(), 0);
        let table = loop {
            let Poll::Ready(has_line) = lines.advance()? else { continue };
            let is_last = !has_line || head.len() > MOST_BYTES;
            let line = if has_line { format!("{}\n", lines.line) } else { String::new() };
            let is_row = !layout::is_comment(&line) && line.contains(char::is_alphanumeric);
            if rows == 0 && line.starts_with('{') && serde_json::from_str::<serde_json::Value>(&line).is_ok() {
                let fault = Fault::new("this line is JSON, but the stream is read as a table");
                return Err(fault.at(&Span::new(&lines.excerpt(), 0..lines.line.len())).help("add --stdin jsonl"));
            }
            rows += usize::from(is_row);
            head += &line;
            if is_last || is_row && rows >= 2 {
                let table = Table::new(&Source::new(&lines.name, &head));
                if is_last || rows >= MOST_TITLES || !table.as_ref().is_ok_and(Table::may_be_all_titles) {
                    break table?;
                }
            }
        };
        lines.put_back(&head[table.body..]);
        let (columns, parser) = (Columns::of(&table), layout::reader(VecDeque::new(), table.delimiter));
        Ok(Body {
            table,
            columns,
            blanks: Blanks::default(),
            parser,
            record: StringRecord::new(),
            survey: Survey::default(),
            marking: None,
        })
    }

    /// Takes in the last of `lines`, and says whether it holds data.
    fn read(&mut self, lines: &Lines) -> Result<bool> {
        let (written, locate) = (&lines.line, |part| Span::new(&lines.excerpt(), part));
        self.parser.get_mut().extend(written.as_bytes());
        self.parser.get_mut().push_back(b'\n');
        self.parser.read_record(&mut self.record).map_err(|error| Fault::new(error.to_string()))?;
        let row = Row { table: &self.table, record: &self.record, written, locate: &locate };
        row.check_quotes().map_err(|fault| fault.help("close it; in a stream, a row is one line"))?;
        let has_data = self.blanks.admit(&row)?;
        if has_data {
            self.columns.entries(&row);
        }
        Ok(has_data)
    }

    /// The last row. A stream cannot look ahead, so it is marked for what its columns have held so far.
    fn marked(&mut self) -> PackedValue {
        let entries = self.columns.last_entries();
        let keys = || self.table.keys.iter().flatten().copied();
        if self.marking.is_none() {
            keys().for_each(|key| _ = self.survey.column(Place { key: Some(key), position: None }));
        }
        entries.iter().enumerate().for_each(|(column, (_, cell))| self.survey.add(column, cell));
        let strays: Vec<_> = self.columns.strays(true).collect();
        let found = strays.len() + self.columns.denials().count();
        self.marking.take_if(|(known, _)| *known != found);
        let (_, marking) = self.marking.get_or_insert_with(|| {
            let denials: Vec<_> = self.columns.denials().map(|(key, cell)| (key, cell.clone())).collect();
            let (header, keys) = (&self.table.header, &keys().collect());
            let findings = Findings { layout: Layout::Table, header, keys, strays: &strays, denials: &denials };
            (found, Marking::new(&self.survey, &findings))
        });
        marking.update(&self.survey);
        PackedValue::of(|heap| {
            let mut cells = Items::new();
            for (column, (key, cell)) in entries.iter().enumerate() {
                cells.extend([heap.adopt(key), marking.value(heap, Some(column), cell)]);
            }
            marking.map(heap, &cells)
        })
    }
}

impl Rows {
    /// The rows of the table in `input`, which diagnostics call `name`. Nothing is read until a row is asked for.
    pub fn new(name: impl Into<String>, input: impl BufRead + Send + 'static) -> Rows {
        Rows { lines: Lines::new(name.into(), Box::new(input)), reader: Reader::Header, failed: false }
    }

    /// As [`Rows::new`], for an input with one JSON value on each line.
    pub fn of_json_lines(name: impl Into<String>, input: impl BufRead + Send + 'static) -> Rows {
        Rows { reader: Reader::Json(Box::default()), ..Rows::new(name, input) }
    }

    /// The next row as a value with its marks. A stray cell is then a fault only where a program uses it.
    ///
    /// It is pending if a read of the input was interrupted.
    pub(crate) fn next_marked(&mut self) -> Result<Poll<Option<PackedValue>>> {
        self.advance(
            |body| Ok(body.marked()),
            |reader, line| reader.read(line).map(|(tape, marking)| PackedValue::of(|heap| tape.last(marking, heap))),
        )
    }

    /// What one of the two functions makes of the next line that holds data.
    fn advance<T>(
        &mut self,
        mut of_table: impl FnMut(&mut Body) -> Result<T>,
        mut of_json: impl FnMut(&mut LineReader, &Arc<Source>) -> Result<T>,
    ) -> Result<Poll<Option<T>>> {
        if std::mem::replace(&mut self.failed, true) {
            return Ok(Poll::Ready(None));
        }
        if let Reader::Header = self.reader {
            self.reader = match Body::open(&mut self.lines) {
                Err(_) if self.lines.stopped => return Ok(Poll::Ready(None)),
                body => Reader::Table(Box::new(body?)),
            };
        }
        let row = loop {
            match self.lines.advance()? {
                Poll::Pending => break Poll::Pending,
                Poll::Ready(false) => return Ok(Poll::Ready(None)),
                Poll::Ready(true) => {}
            }
            if let Reader::Table(body) = &mut self.reader
                && !self.lines.line.is_empty()
                && body.read(&self.lines)?
            {
                break Poll::Ready(Some(of_table(body)?));
            }
            if let Reader::Json(reader) = &mut self.reader
                && !self.lines.line.trim().is_empty()
            {
                break Poll::Ready(Some(of_json(reader, &self.lines.excerpt())?));
            }
        };
        self.failed = false;
        Ok(row)
    }

    /// Has the rows end when `watcher` asks for a stop. It is asked whenever a read of the input is interrupted.
    pub(crate) fn stop_with(&mut self, watcher: Arc<dyn Watcher + Send>) {
        self.lines.watcher = watcher;
    }

    /// Adds the last row that was read to the fault of a run, which has come no further.
    pub(crate) fn explain(&self, fault: Fault) -> Fault {
        if self.failed || self.lines.line.is_empty() {
            return fault;
        }
        fault.note("the last row that was read", &Span::new(&self.lines.excerpt(), 0..self.lines.line.len()))
    }
}

impl Iterator for Rows {
    type Item = Result<Datum>;

    fn next(&mut self) -> Option<Result<Datum>> {
        let of_table = |body: &mut Body| match body.columns.strays(true).next() {
            Some((_, fault)) => Err(fault),
            None => Ok(Datum::map(body.columns.last_entries().to_vec())),
        };
        let of_json = |reader: &mut LineReader, line: &Arc<Source>| {
            let value = reader.read(line).map(|(tape, marking)| tape.last(marking, &mut Owned))?;
            reader.stray().cloned().map_or(Ok(value), Err)
        };
        loop {
            match self.advance(of_table, of_json) {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(row)) => return row.map(Ok),
                Err(fault) => return Some(Err(fault)),
            }
        }
    }
}
