//! From bytes to text.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::budget::{Budget, too_large};
use crate::fault::{Fault, FaultKind, Result};
use crate::source::{Source, Span};

const MOST_BYTES: u64 = 1 << 30;
const BYTES_AT_ONCE: u64 = 1 << 22;

/// The text of the file at `path`: a program or data.
pub fn read_source(path: &Path) -> Result<Arc<Source>> {
    read_within(path, Budget::default())
}

pub(crate) fn read_within(path: &Path, budget: Budget) -> Result<Arc<Source>> {
    let name = path.display().to_string();
    let unreadable = |error| unreadable(&name, &error);
    let check = |length: u64| match length {
        ..=MOST_BYTES => budget.check(&name, length as usize),
        _ => Err(too_long(&name)),
    };
    let file = File::open(path).map_err(unreadable)?;
    let length = file.metadata().map_err(unreadable)?.len();
    check(length)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize).map_err(|_| too_large(&name))?;
    // A pipe has no length to check beforehand.
    while (&file).take(BYTES_AT_ONCE).read_to_end(&mut bytes).map_err(unreadable)? > 0 {
        check(bytes.len() as u64)?;
    }
    decode_owned(&name, bytes)
}

/// The text in `bytes`, which are UTF-8, or UTF-16 with a byte order mark. Diagnostics call it `name`.
pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Source>> {
    decode_owned(name, bytes.to_vec())
}

fn decode_owned(name: &str, mut bytes: Vec<u8>) -> Result<Arc<Source>> {
    if bytes.len() as u64 > MOST_BYTES {
        return Err(too_long(name));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let bad = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return Err(not_text(name).at(&Span::new(&Source::new(name, text), bad..bad + 1)));
    }
    let text = match text {
        Cow::Owned(text) => text,
        // The bytes are the text, so a large file need not be copied.
        Cow::Borrowed(text) => {
            bytes.drain(..bytes.len() - text.len());
            String::from_utf8(bytes).expect("the decoder has checked them")
        }
    };
    Ok(Source::new(name, text))
}

pub(super) fn not_text(name: &str) -> Fault {
    Fault::new(format!("{name} is not UTF-8 text"))
        .label("this is not a character")
        .help("save it again with the encoding UTF-8; in a spreadsheet, choose \"CSV UTF-8\"")
}

pub(super) fn unreadable(name: &str, error: &std::io::Error) -> Fault {
    let reason = error.to_string();
    Fault::new(format!("cannot read {name}: {}", reason.split(" (os error").next().unwrap_or_default().to_lowercase()))
}

fn too_long(name: &str) -> Fault {
    Fault::of_kind(FaultKind::Limit, format!("{name} is over 1 GiB, which is too long to read whole"))
        .help("a filter can read CSV of any length from standard input, with --data NAME=-")
}
