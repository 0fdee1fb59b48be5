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
}

impl Source {
    /// A text of the user's. Diagnostics call it `name`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Source> {
        Arc::new(Source { name: name.into(), text: text.into(), library: false, first_line: 1 })
    }

    /// A part of the prelude, which diagnostics never point at.
    pub(crate) fn library(name: impl Into<String>, text: impl Into<String>) -> Arc<Source> {
        Arc::new(Source { name: name.into(), text: text.into(), library: true, first_line: 1 })
    }

    /// A part of a stream that starts at line `number`, and whose earlier lines are gone.
    pub fn excerpt(name: impl Into<String>, line: impl Into<String>, number: usize) -> Arc<Source> {
        Arc::new(Source { name: name.into(), text: line.into(), library: false, first_line: number })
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
        let before = &self.source.text[..self.start as usize];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        (before.matches('\n').count() + self.source.first_line, before[line_start..].chars().count() + 1)
    }

    pub(crate) fn is_library(&self) -> bool {
        self.source.library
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
