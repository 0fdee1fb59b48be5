//! A flat view of a text, which never fails. It serves to check brackets before parsing, and to colour source.

use std::ops::Range;

use crate::fault::{Fault, FaultKind, Result};
use crate::source::Span;

/// How deeply forms may nest.
pub const MAX_NESTING: usize = 1000;

/// A piece of source text other than blanks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// What sort of piece it is.
    pub kind: TokenKind,
    /// Its bytes.
    pub range: Range<usize>,
}

/// The sorts of [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// `(`, `[` or `{`.
    Open,
    /// `)`, `]` or `}`.
    Close,
    /// A string with both its quotes.
    String,
    /// A string that runs to the end of the text.
    OpenString,
    /// A character, such as `\a`.
    Character,
    /// From `;` to the end of the line.
    Comment,
    /// A mark that changes the next form, such as `'`.
    Prefix,
    /// A number, keyword or symbol.
    Word,
}

/// The tokens of any text, however unfinished.
pub fn tokens(text: &str) -> impl Iterator<Item = Token> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let start = position + text[position..].find(|letter| !is_blank(letter))?;
        let (kind, length) = first_token(&text[start..])?;
        position = start + length;
        Some(Token { kind, range: start..position })
    })
}

fn first_token(text: &str) -> Option<(TokenKind, usize)> {
    let word_end = |from: usize| text[from..].find(ends_word).map_or(text.len(), |length| from + length);
    let comment = || (TokenKind::Comment, text.find(['\n', '\r']).unwrap_or(text.len()));
    Some(match text.chars().next()? {
        '(' | '[' | '{' => (TokenKind::Open, 1),
        ')' | ']' | '}' => (TokenKind::Close, 1),
        ';' => comment(),
        '#' if text.starts_with("#!") => comment(),
        '#' if text[1..].starts_with(['_', '\'', '^', '?']) => (TokenKind::Prefix, 2),
        '\'' | '`' | '~' | '^' | '@' => (TokenKind::Prefix, 1),
        '\\' => (TokenKind::Character, word_end(text.ceil_char_boundary(2))),
        '"' => {
            let mut escaped = false;
            let closes = |byte| {
                let plain = !escaped;
                escaped = plain && byte == b'\\';
                plain && byte == b'"'
            };
            match text.bytes().skip(1).position(closes) {
                Some(length) => (TokenKind::String, length + 2),
                None => (TokenKind::OpenString, text.len()),
            }
        }
        _ => (TokenKind::Word, word_end(0)),
    })
}

fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || letter == ',' || letter == '\u{feff}'
}

fn ends_word(letter: char) -> bool {
    is_blank(letter) || matches!(letter, '(' | ')' | '[' | ']' | '{' | '}' | '"' | ';' | '\\' | '`' | '~' | '^' | '@')
}

/// Checks that every bracket and string in `span` is closed, and gives the greatest depth.
pub fn check_nesting(span: &Span) -> Result<usize> {
    let text = span.text();
    let at = |offset: usize| Span::new(span.source(), span.range().start + offset..span.range().start + offset + 1);
    let closer = |offset: usize| match text.as_bytes()[offset] {
        b'(' => ")",
        b'[' => "]",
        _ => "}",
    };
    let mut open: Vec<usize> = Vec::new();
    let mut deepest = 0;
    // Clues to where a bracket or a quote was forgotten, which is seldom where its lack shows.
    let (mut swallowed_form, mut long_string) = (None, None);
    for Token { kind, range } in tokens(text) {
        let (start, found) = (range.start, &text[range]);
        match kind {
            TokenKind::Open if open.len() == MAX_NESTING => return Err(too_deep().at(&at(start))),
            TokenKind::Open => {
                if open.is_empty() {
                    (swallowed_form, long_string) = (None, None);
                } else if found == "(" && text[..start].ends_with('\n') {
                    swallowed_form.get_or_insert(start);
                }
                open.push(start);
                deepest = deepest.max(open.len());
            }
            TokenKind::Close => match open.pop() {
                None => return Err(Fault::new(format!("this `{found}` closes nothing")).at(&at(start))),
                Some(opener) if closer(opener) != found => {
                    return Err(Fault::new(format!("expected `{}`, but found `{found}`", closer(opener)))
                        .at(&at(start))
                        .note(format!("the `{}` opens here", at(opener).text()), &at(opener)));
                }
                Some(_) => {}
            },
            TokenKind::String if found.contains('\n') => long_string = long_string.or(Some(start)),
            TokenKind::OpenString => {
                let fault = Fault::of_kind(FaultKind::Incomplete, "this string is never closed").at(&at(start));
                return Err(match long_string {
                    Some(earlier) => fault.note("this earlier one spans lines, and may lack its quote", &at(earlier)),
                    None => fault.help("end it with \""),
                });
            }
            _ => {}
        }
    }
    let Some(&opener) = open.last() else { return Ok(deepest) };
    let missing: String = open.iter().rev().take(20).map(|&opener| closer(opener)).collect();
    let fault = Fault::of_kind(FaultKind::Incomplete, format!("this `{}` is never closed", at(opener).text()));
    let fault = fault.at(&at(opener)).help(format!("`{missing}` is missing"));
    Err(match swallowed_form {
        Some(start) => fault.note("a new form seems to start here", &at(start)),
        None => fault,
    })
}

pub fn too_deep() -> Fault {
    Fault::of_kind(FaultKind::Limit, format!("forms are nested more than {MAX_NESTING} deep here"))
}
