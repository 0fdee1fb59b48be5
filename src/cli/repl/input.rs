//! Cutting input into commands and whole forms.

use std::io::{BufRead, BufReader};

use verger::{Datum, Fault, FaultKind, Source, TokenKind, read_datum, tokens};

use crate::cli::failure::Outcome;
use crate::cli::stdin::Stdin;

/// Whether more text could finish `text`, in the reader's judgement.
pub fn is_open(text: &str) -> bool {
    let is_plain_command = super::commands::name_in(text).is_some_and(|name| name != "time");
    !is_plain_command && read_datum(&Source::new("input", text)).is_err_and(|fault| fault.kind == FaultKind::Incomplete)
}

/// The head and the arguments of a short call.
pub fn call_in(text: &str) -> Option<(&'static str, Vec<Datum>)> {
    let text = Some(text).filter(|text| text.len() < 1000 && text.starts_with('('))?;
    match read_datum(&Source::new("input", text)).ok()?.as_slice()? {
        [Datum::Symbol(head), arguments @ ..] => Some((head.name().rsplit('/').next()?, arguments.to_vec())),
        _ => None,
    }
}

/// Whether `piece` starts as evidence or a random name does, or has no form at all.
pub fn may_add(piece: &str) -> bool {
    let mut words = tokens(piece).filter(|token| token.kind != TokenKind::Comment).map(|token| &piece[token.range]);
    matches!(
        (words.next(), words.next()),
        (None, _) | (Some("(" | "["), Some("assume" | "def" | "observe" | "condition" | "factor" | "doseq"))
    )
}

/// Follows a text that grows by lines, so that the reader is asked only where a form could end.
#[derive(Default)]
struct Depth {
    brackets: isize,
    /// How much of the text has been counted.
    counted: usize,
}

impl Depth {
    fn is_whole(&mut self, text: &str) -> bool {
        let start = std::mem::replace(&mut self.counted, text.len());
        for token in tokens(&text[start..]) {
            match token.kind {
                TokenKind::Open => self.brackets += 1,
                TokenKind::Close => self.brackets -= 1,
                TokenKind::OpenString => self.counted = start + token.range.start,
                _ => {}
            }
        }
        // A wrong bracket early in a form must not swallow all the input after it.
        let worth_asking = self.brackets <= 0 || text.len() < 4096;
        worth_asking && !is_open(text)
    }
}

/// The commands and the runs of whole forms in `text`.
pub fn pieces(text: &str) -> Vec<&str> {
    let (mut pieces, mut depth, mut start, mut end) = (Vec::new(), Depth::default(), 0, 0);
    for line in text.split_inclusive('\n') {
        end += line.len();
        if end == text.len() || depth.is_whole(&text[start..end]) {
            pieces.push(&text[start..end]);
            (depth, start) = (Depth::default(), end);
        }
    }
    pieces
}

/// Standard input, where it is no terminal.
pub struct Pipe(BufReader<Stdin>);

impl Pipe {
    pub fn open() -> Pipe {
        Pipe(BufReader::with_capacity(1 << 16, Stdin::open()))
    }

    /// The next piece and, while those may add to the model, any more that have arrived. A failure comes after them.
    pub fn read_ahead(&mut self) -> (Vec<String>, Outcome) {
        let mut pieces = Vec::new();
        loop {
            match self.read() {
                Ok(Some(piece)) => {
                    let goes_on = may_add(&piece) && self.0.buffer().contains(&b'\n');
                    pieces.push(piece);
                    if !goes_on {
                        return (pieces, Ok(()));
                    }
                }
                ending => return (pieces, ending.map(drop)),
            }
        }
    }

    /// The next command or whole forms, or what is left at the end.
    fn read(&mut self) -> Outcome<Option<String>> {
        let (mut text, mut depth) = (String::new(), Depth::default());
        loop {
            let mut line = Vec::new();
            match self.0.read_until(b'\n', &mut line) {
                _ if crate::cli::monitor::interrupted() => return Ok(None),
                Ok(0) => return Ok(Some(text).filter(|text| !text.is_empty())),
                Ok(_) => text += verger::data::decode("<stdin>", &line)?.text(),
                Err(error) => {
                    crate::cli::terminal::show_fault(&Fault::new(format!("cannot read standard input: {error}")));
                    return Ok(None);
                }
            }
            if depth.is_whole(&text) {
                return Ok(Some(text));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_paste_is_cut_between_forms_and_commands() {
        let text = "(def a\n  \"(\n:list\") ; (\n:seed 1\n:time (+ 1\n2)\n{:a\n:list}\n(open";
        let expected = ["(def a\n  \"(\n:list\") ; (\n", ":seed 1\n", ":time (+ 1\n2)\n", "{:a\n:list}\n", "(open"];
        assert_eq!(super::pieces(text), expected);
    }
}
