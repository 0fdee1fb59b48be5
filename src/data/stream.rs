//! Rows that are read as they arrive.

use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::Arc;

use csv::StringRecord;

use super::blanks::Blanks;
use super::columns::Columns;
use super::marking::{Findings, Marking};
use super::survey::{Layout, Place, Survey};
use super::text::{not_text, unreadable};
use super::{Row, Table, layout};
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::source::{Source, Span};
use crate::value::{Items, PackedValue};

/// The longest line, and the longest text above the first row.
const MOST_BYTES: usize = 1 << 24;
const MOST_TITLES: usize = 8;

/// The rows of a CSV or TSV input, as maps. Each is given as soon as its line has arrived, and none is kept. It ends at
/// the first fault.
pub struct Rows {
    lines: Lines,
    /// What is known once the header has been read.
    body: Option<Body>,
    failed: bool,
    /// The line of the last row given.
    last: String,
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
    /// A stream cannot look ahead, so a row is marked for what its columns have held so far.
    fn marked(&mut self, entries: &[(Datum, Datum)]) -> PackedValue {
        let keys = || self.table.keys.iter().flatten().copied();
        for (key, (_, cell)) in keys().zip(entries) {
            let column = self.survey.column(Place { key: Some(key), position: None });
            self.survey.add(column, cell);
        }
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
    /// The rows of `input`, which diagnostics call `name`. Nothing is read until a row is asked for.
    pub fn new(name: impl Into<String>, input: impl BufRead + Send + 'static) -> Rows {
        let (name, input, decoder) = (name.into(), Box::new(input), Some(encoding_rs::UTF_8.new_decoder()));
        let lines = Lines {
            name,
            input,
            decoder,
            malformed: false,
            watcher: Arc::new(()),
            stopped: false,
            text: String::new(),
            start: 0,
            after_return: false,
            number: 0,
        };
        Rows { lines, body: None, failed: false, last: String::new() }
    }

    /// The next row as a value with its marks. A stray cell is then a fault only where a program uses it.
    pub(crate) fn next_marked(&mut self) -> Option<Result<PackedValue>> {
        self.advance(|body, entries| Ok(body.marked(&entries)))
    }

    fn advance<T>(&mut self, convert: impl FnOnce(&mut Body, Vec<(Datum, Datum)>) -> Result<T>) -> Option<Result<T>> {
        let entries = if self.failed { None } else { self.read().transpose() };
        let row = entries.map(|entries| {
            let entries = entries?;
            convert(self.body.as_mut().expect("a row follows the header"), entries)
        });
        self.failed = !matches!(row, Some(Ok(_)));
        row
    }

    /// Has the rows end when `watcher` asks for a stop. It is asked whenever a read of the input is interrupted.
    pub(crate) fn stop_with(&mut self, watcher: Arc<dyn Watcher + Send>) {
        self.lines.watcher = watcher;
    }

    /// Adds the last row that was read to the fault of a run, which has come no further.
    pub(crate) fn explain(&self, fault: Fault) -> Fault {
        let written = self.last.trim_end_matches('\n');
        if self.failed || written.is_empty() {
            return fault;
        }
        let row = Source::excerpt(&self.lines.name, written, self.lines.number);
        fault.note("the last row that was read", &Span::new(&row, 0..written.len()))
    }

    /// Reads as far as the first row, and puts back what follows the header.
    fn open(&mut self) -> Result<Body> {
        let (mut head, mut rows) = (String::new(), 0);
        let table = loop {
            let line = self.lines.next()?;
            let is_last = line.is_none() || head.len() > MOST_BYTES;
            let line = line.unwrap_or_default();
            let is_row = !layout::is_comment(&line) && line.contains(char::is_alphanumeric);
            rows += usize::from(is_row);
            head += &line;
            if is_last || is_row && rows >= 2 {
                let table = Table::new(&Source::new(&self.lines.name, &head));
                if is_last || rows >= MOST_TITLES || !table.as_ref().is_ok_and(Table::may_be_all_titles) {
                    break table?;
                }
            }
        };
        self.lines.put_back(&head[table.body..]);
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

    fn read(&mut self) -> Result<Option<Vec<(Datum, Datum)>>> {
        let body = match &mut self.body {
            Some(body) => body,
            None => match self.open() {
                Err(_) if self.lines.stopped => return Ok(None),
                body => self.body.insert(body?),
            },
        };
        while let Some(line) = self.lines.next()? {
            let written = line.trim_end_matches('\n');
            let locate = |part| Span::new(&Source::excerpt(&self.lines.name, written, self.lines.number), part);
            if written.is_empty() {
                continue;
            }
            body.parser.get_mut().extend(line.as_bytes());
            body.parser.read_record(&mut body.record).map_err(|error| Fault::new(error.to_string()))?;
            let row = Row { table: &body.table, record: &body.record, written, locate: &locate };
            row.check_quotes().map_err(|fault| fault.help("close it; in a stream, a row is one line"))?;
            if !body.blanks.admit(&row)? {
                continue;
            }
            let entries = body.columns.entries(&row).to_vec();
            self.last = line;
            return Ok(Some(entries));
        }
        Ok(None)
    }
}

impl Iterator for Rows {
    type Item = Result<Datum>;

    fn next(&mut self) -> Option<Result<Datum>> {
        self.advance(|body, entries| match body.columns.strays(true).next() {
            Some((_, fault)) => Err(fault),
            None => Ok(Datum::map(entries)),
        })
    }
}

/// The lines of an input, whatever ends them.
struct Lines {
    name: String,
    input: Box<dyn BufRead + Send>,
    /// None once the input has ended.
    decoder: Option<encoding_rs::Decoder>,
    watcher: Arc<dyn Watcher + Send>,
    /// Whether the watcher has cut the input short.
    stopped: bool,
    /// Whether the decoder has replaced any bytes.
    malformed: bool,
    /// What has been decoded, of which the part from `start` is still to be given.
    text: String,
    start: usize,
    /// Whether the last line ended in a carriage return, so that a line feed may yet follow.
    after_return: bool,
    /// The number of the last line given, from 1.
    number: usize,
}

impl Lines {
    /// The next line, ending in one line feed.
    fn next(&mut self) -> Result<Option<String>> {
        let mut line = String::new();
        loop {
            let rest = &self.text[self.start..];
            if !rest.is_empty() && std::mem::take(&mut self.after_return) && rest.starts_with('\n') {
                self.start += 1;
                continue;
            }
            let end = rest.find(['\r', '\n']);
            line += &rest[..end.unwrap_or(rest.len())];
            if let Some(end) = end {
                self.after_return = rest[end..].starts_with('\r');
                self.start += end + 1;
                break;
            }
            if line.len() > MOST_BYTES {
                let message = format!("line {} of {} is over 16 MiB long", self.number + 1, self.name);
                return Err(Fault::of_kind(FaultKind::Limit, message));
            }
            if !self.refill()? {
                // Half a row must not pass for a whole one.
                if line.is_empty() || self.stopped {
                    return Ok(None);
                }
                break;
            }
        }
        self.number += 1;
        match line.find(char::REPLACEMENT_CHARACTER).filter(|_| self.malformed) {
            Some(bad) => {
                let source = Source::excerpt(&self.name, line.replace(char::is_control, " "), self.number);
                Err(not_text(&self.name).at(&Span::new(&source, bad..bad + 1)))
            }
            None => Ok(Some(line + "\n")),
        }
    }

    /// Replaces the text by what arrives next, unless the input has ended.
    fn refill(&mut self) -> Result<bool> {
        self.text.clear();
        self.start = 0;
        let Some(decoder) = self.decoder.as_mut().filter(|_| !self.stopped) else { return Ok(false) };
        let bytes = match self.input.fill_buf() {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {
                self.stopped = self.watcher.should_stop();
                return Ok(!self.stopped);
            }
            other => other.map_err(|error| unreadable(&self.name, &error))?,
        };
        let ended = bytes.is_empty();
        self.text.reserve(1 << 15);
        let (_, used, malformed) = decoder.decode_to_string(bytes, &mut self.text, ended);
        self.malformed |= malformed;
        self.input.consume(used);
        if ended {
            self.decoder = None;
        }
        Ok(true)
    }

    /// Takes back the last lines given.
    fn put_back(&mut self, lines: &str) {
        let rest = &self.text[self.start..];
        // The pending line feed, if one comes, belongs after the last of these lines.
        let lines = match lines.strip_suffix('\n') {
            Some(lines) if std::mem::take(&mut self.after_return) => format!("{lines}\r"),
            _ => lines.into(),
        };
        self.number -= lines.matches(['\r', '\n']).count();
        (self.text, self.start) = (lines + rest, 0);
    }
}
