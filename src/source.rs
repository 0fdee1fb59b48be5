//! Source texts, and places in them.

use std::fmt;
use std::sync::Arc;

/// A named text: a program, a line of the REPL, a data file or a part of the prelude.
#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
    library: bool,
    /// The number of the line on which the text starts.
    first_line: usize,
    /// The characters of that line that come before the text.
    skipped_columns: usize,
}

impl Source {
    /// A text of the user's. Diagnostics call it `name`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Source> {
        Arc::new(Source { name: name.into(), text: text.into(), library: false, first_line: 1, skipped_columns: 0 })
    }

    /// A part of the prelude, which diagnostics never point at.
    pub(crate) fn library(name: impl Into<String>, text: impl Into<String>) -> Arc<Source> {
        Arc::new(Source { name: name.into(), text: text.into(), library: true, first_line: 1, skipped_columns: 0 })
    }

    /// A part of a stream that starts at line `number`, and whose earlier lines are gone.
    pub fn excerpt(name: impl Into<String>, line: impl Into<String>, number: usize) -> Arc<Source> {
        Arc::new(Source {
            name: name.into(),
            text: line.into(),
            library: false,
            first_line: number,
            skipped_columns: 0,
        })
    }

    /// What diagnostics call this text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole text.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// A range of bytes in a [`Source`], on character boundaries. It prints as `file:line:column`.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    start: u32,
    end: u32,
}

impl Span {
    /// The bytes `range` of `source`, widened to whole characters.
    pub fn new(source: &Arc<Source>, range: std::ops::Range<usize>) -> Span {
        let start = source.text.floor_char_boundary(range.start);
        let end = source.text.ceil_char_boundary(range.end).max(start);
        Span { source: source.clone(), start: start as u32, end: end as u32 }
    }

    /// The text that this is a part of.
    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    /// The range of bytes.
    pub fn range(&self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The text covered.
    pub fn text(&self) -> &str {
        &self.source.text[self.range()]
    }

    /// The line and the column, in characters, at which this starts. Both count from 1.
    pub fn line_and_column(&self) -> (usize, usize) {
        let start = (self.source.first_line, self.source.skipped_columns + 1);
        position_after(start, &self.source.text[..self.start as usize])
    }

    /// Moves spans of one source to excerpts of it, so that they no longer keep its text in memory.
    pub(crate) fn excerpt_all(mut spans: Vec<&mut Span>) {
        const MARGIN: usize = 256;
        spans.sort_by_key(|span| span.start);
        let Some(source) = spans.first().map(|span| &span.source) else { return };
        let (mut passed, mut position) = (0, (source.first_line, source.skipped_columns + 1));
        for span in spans {
            let (range, text) = (span.range(), span.source.text());
            let start = text.floor_char_boundary(range.start.saturating_sub(MARGIN));
            let end = text.ceil_char_boundary(range.end + MARGIN);
            position = position_after(position, &text[passed..start]);
            passed = start;
            let excerpt = Source {
                name: span.source.name.clone(),
                text: text[start..end].into(),
                library: false,
                first_line: position.0,
                skipped_columns: position.1 - 1,
            };
            *span = Span::new(&Arc::new(excerpt), range.start - start..range.end - start);
        }
    }

    pub(crate) fn is_library(&self) -> bool {
        self.source.library
    }
}

/// The line and the column at the end of a `text` that starts at these.
fn position_after((line, column): (usize, usize), text: &str) -> (usize, usize) {
    match text.rsplit_once('\n') {
        Some((_, last)) => (line + text.bytes().filter(|&byte| byte == b'\n').count(), 1 + last.chars().count()),
        None => (line, column + text.chars().count()),
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (line, column) = self.line_and_column();
        write!(out, "{}:{line}:{column}", self.source.name)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
