//! What takes the place of a match, as Java's `Matcher.appendReplacement` reads it.

use super::matcher::Match;
use crate::fault::{Fault, Result};

pub enum Piece {
    Text(String),
    /// Group 0 is the whole match.
    Group(usize),
}

impl Piece {
    pub fn text<'a>(&'a self, searched: &'a str, found: &Match) -> &'a str {
        match *self {
            Piece::Text(ref text) => text,
            Piece::Group(0) => &searched[found.whole.clone()],
            Piece::Group(number) => &searched[found.groups[number - 1].clone().unwrap_or_default()],
        }
    }
}

/// The pieces of `replacement`, for a pattern whose groups have `names`.
pub fn pieces(replacement: &str, names: &[Option<String>]) -> Result<Vec<Piece>> {
    let (mut pieces, mut rest) = (Vec::new(), replacement);
    let unusable = |why: &str| Fault::new(format!("{replacement:.60?} is not a usable replacement: {why}")).argument(2);
    while let Some(special) = rest.find(['\\', '$']) {
        let (plain, after) = (&rest[..special], &rest[special + 1..]);
        let (piece, length) = if rest[special..].starts_with('\\') {
            let escaped = after.chars().next().ok_or_else(|| unusable("it ends in a backslash"))?;
            (Piece::Text(escaped.into()), escaped.len_utf8())
        } else {
            let fault = || unusable("a `$` names no group of the pattern").help(r#"a dollar sign is written "\\$""#);
            group(after, names).map(|(number, length)| (Piece::Group(number), length)).ok_or_else(fault)?
        };
        pieces.extend([Piece::Text(plain.into()), piece]);
        rest = &after[length..];
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}

/// The group that the start of `text` names, and the length of that start.
fn group(text: &str, names: &[Option<String>]) -> Option<(usize, usize)> {
    if let Some(braced) = text.strip_prefix('{') {
        let (name, _) = braced.split_once('}')?;
        let place = names.iter().position(|other| other.as_deref() == Some(name))?;
        return Some((place + 1, name.len() + 2));
    }
    // The number takes as many digits as still name a group.
    let numbers = text.chars().map_while(|digit| digit.to_digit(10)).scan(0, |number, digit| {
        *number = 10 * *number + digit as usize;
        (*number <= names.len()).then_some(*number)
    });
    numbers.zip(1..).last()
}
