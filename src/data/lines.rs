//! The lines of an input, as they arrive.

use std::io::BufRead;
use std::sync::Arc;
use std::task::Poll;

use super::text::{not_text, unreadable};
use crate::answer::Watcher;
use crate::fault::{Fault, FaultKind, Result};
use crate::source::{Source, Span};

/// The longest line.
pub const MOST_BYTES: usize = 1 << 24;

/// The lines of an input, whatever ends them.
pub struct Lines {
    pub name: String,
    input: Box<dyn BufRead + Send>,
    /// None once the input has ended.
    decoder: Option<encoding_rs::Decoder>,
    pub watcher: Arc<dyn Watcher + Send>,
    /// Whether the watcher has cut the input short.
    pub stopped: bool,
    /// Whether the text ends in the stand-in for some bytes that are no character, and where the first is in the next line.
    ends_malformed: bool,
    malformed_at: Option<usize>,
    /// What has been decoded, of which the part from `start` is still to be given.
    text: String,
    start: usize,
    /// As much of the next line as has arrived.
    partial: String,
    /// Whether the last line ended in a carriage return, so that a line feed may yet follow.
    after_return: bool,
    /// The last line given, without its end, and its number from 1.
    pub line: String,
    pub number: usize,
}

impl Lines {
    pub fn new(name: String, input: Box<dyn BufRead + Send>) -> Lines {
        Lines {
            name,
            input,
            decoder: Some(encoding_rs::UTF_8.new_decoder()),
            watcher: Arc::new(()),
            stopped: false,
            ends_malformed: false,
            malformed_at: None,
            text: String::new(),
            start: 0,
            partial: String::new(),
            after_return: false,
            line: String::new(),
            number: 0,
        }
    }

    /// Goes on to the next line, and says whether there is one. It is pending if a read of the input was interrupted.
    pub fn advance(&mut self) -> Result<Poll<bool>> {
        loop {
            let rest = &self.text[self.start..];
            if !rest.is_empty() && std::mem::take(&mut self.after_return) && rest.starts_with('\n') {
                self.start += 1;
                continue;
            }
            let end = rest.bytes().position(|byte| matches!(byte, b'\r' | b'\n'));
            self.partial += &rest[..end.unwrap_or(rest.len())];
            if let Some(end) = end {
                self.after_return = rest[end..].starts_with('\r');
                self.start += end + 1;
                break;
            }
            if std::mem::take(&mut self.ends_malformed) {
                self.malformed_at.get_or_insert(self.partial.len() - char::REPLACEMENT_CHARACTER.len_utf8());
            }
            if self.partial.len() > MOST_BYTES {
                let message = format!("line {} of {} is over 16 MiB long", self.number + 1, self.name);
                return Err(Fault::of_kind(FaultKind::Limit, message));
            }
            match self.refill()? {
                Poll::Pending => return Ok(Poll::Pending),
                Poll::Ready(true) => {}
                // Half a row must not pass for a whole one.
                Poll::Ready(false) if self.partial.is_empty() || self.stopped => return Ok(Poll::Ready(false)),
                Poll::Ready(false) => break,
            }
        }
        self.number += 1;
        self.line.clear();
        std::mem::swap(&mut self.line, &mut self.partial);
        if let Some(bad) = self.malformed_at.take() {
            let source = Source::excerpt(&self.name, self.line.replace(char::is_control, " "), self.number);
            return Err(not_text(&self.name).at(&Span::new(&source, bad..bad + 1)));
        }
        Ok(Poll::Ready(true))
    }

    /// The last line given, for a diagnostic to point at.
    pub fn excerpt(&self) -> Arc<Source> {
        Source::excerpt(&self.name, &self.line, self.number)
    }

    /// Replaces the text by what arrives next, and says whether the input had not ended yet.
    fn refill(&mut self) -> Result<Poll<bool>> {
        self.text.clear();
        self.start = 0;
        let Some(decoder) = self.decoder.as_mut().filter(|_| !self.stopped) else { return Ok(Poll::Ready(false)) };
        let bytes = match self.input.fill_buf() {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {
                self.stopped = self.watcher.should_stop();
                return Ok(if self.stopped { Poll::Ready(false) } else { Poll::Pending });
            }
            other => other.map_err(|error| unreadable(&self.name, &error))?,
        };
        let ended = bytes.is_empty();
        self.text.reserve(1 << 15);
        let (result, used) = decoder.decode_to_string_without_replacement(bytes, &mut self.text, ended);
        self.ends_malformed = matches!(result, encoding_rs::DecoderResult::Malformed(..));
        self.text.extend(self.ends_malformed.then_some(char::REPLACEMENT_CHARACTER));
        self.input.consume(used);
        if ended {
            self.decoder = None;
        }
        Ok(Poll::Ready(true))
    }

    /// Takes back the last lines given.
    pub fn put_back(&mut self, lines: &str) {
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
