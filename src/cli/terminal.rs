//! Standard output, which holds the answer alone, and standard error, which holds the rest.

use std::io::{self, BufWriter, StdoutLock, Write};

use anstream::{AutoStream, ColorChoice};
use terminal_size::{Width, terminal_size_of};
use verger::Fault;
use verger::report::Look;

use super::failure::Outcome;

/// What standard output can show. `COLUMNS` overrides its width.
pub fn look() -> Look {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let width = asked.or_else(|| terminal_size_of(io::stdout()).map(|(Width(width), _)| usize::from(width)));
    Look { width: width.unwrap_or(100).clamp(40, 400), colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never }
}

/// Prints text for people.
pub fn print(text: &str) -> Outcome {
    let mut out = anstream::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// Streams output for programs.
pub fn write_out(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Outcome {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out)?;
    Ok(out.flush()?)
}

/// Prints to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: &str) {
    _ = anstream::stderr().write_all(text.as_bytes());
}

pub fn show_fault(fault: &Fault) {
    note(&fault.render(AutoStream::choice(&io::stderr()) != ColorChoice::Never));
}
