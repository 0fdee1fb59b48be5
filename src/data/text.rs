//! From bytes to text.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::fault::{Fault, FaultKind, Result};
use crate::source::{Source, Span};

const MOST_BYTES: u64 = 1 << 30;

/// The text of the file at `path`: a program or data.
pub fn read_source(path: &Path) -> Result<Arc<Source>> {
    let name = path.display().to_string();
    let unreadable = |error| unreadable(&name, &error);
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > MOST_BYTES {
        return Err(too_long(&name));
    }
    let mut bytes = Vec::new();
    file.take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    decode(&name, &bytes)
}

/// The text in `bytes`, which are UTF-8, or UTF-16 with a byte order mark. Diagnostics call it `name`.
pub fn decode(name: &str, bytes: &[u8]) -> Result<Arc<Source>> {
    if bytes.len() as u64 > MOST_BYTES {
        return Err(too_long(name));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let Some(bad) = text.find('\0').or_else(|| text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed)) else {
        return Ok(Source::new(name, text));
    };
    // What follows may not be text at all, and should not reach a terminal.
    let shown = text[..bad].replace(|letter: char| letter.is_control() && !letter.is_whitespace(), " ");
    let source = Source::new(name, format!("{shown}{}", char::REPLACEMENT_CHARACTER));
    Err(not_text(name).at(&Span::new(&source, shown.len()..shown.len() + 1)))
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
