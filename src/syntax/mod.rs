//! From text to the core language: the reader makes forms, and the resolver expands their macros and finds their names.

mod atom;
mod form;
mod forms;
pub mod ir;
mod namespace;
mod pattern;
mod query;
mod read;
mod resolve;
mod rests;
mod run;
mod scope;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

pub use forms::all_syntax;
pub use namespace::Namespace;
pub use run::{RunPart, one_run};
pub use statement::{Loader, Role, Statement, statements};
pub use tokens::{Token, TokenKind, check_nesting, tokens};

use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

/// Every EDN value in `source`.
pub fn read_data(source: &Arc<Source>) -> Result<Vec<Datum>> {
    read_data_in(&whole(source)?)
}

/// Every EDN value in `span`.
pub fn read_data_in(span: &Span) -> Result<Vec<Datum>> {
    Ok(read::forms(span)?.iter().map(form::Form::to_datum).collect())
}

/// The one EDN value in `source`.
pub fn read_datum(source: &Arc<Source>) -> Result<Datum> {
    let text = whole(source)?;
    match &read::forms(&text)?[..] {
        [] => Err(Fault::new("expected a value, but there is none").at(&text)),
        [form] => Ok(form.to_datum()),
        [_, second, ..] => Err(Fault::new("expected one value, but there are more")
            .at(&second.span)
            .help("put several values in a vector, as in [1 2 3]")),
    }
}

/// The function that the `defn`, `defdist` or `defproc` in a span of the prelude defines.
pub fn library_function(span: &Span) -> Result<Arc<ir::Lambda>> {
    let found = statement::in_span(span, &mut Arc::new(Namespace::library()), None)?;
    let thunk = found.first().map(Statement::thunk).transpose()?;
    thunk.and_then(|thunk| thunk.as_function().cloned()).ok_or_else(|| Fault::new("expected a function").at(span))
}

fn whole(source: &Arc<Source>) -> Result<Span> {
    if source.text().len() > 1 << 30 {
        return Err(Fault::new(format!("{} is over 1 GiB, which is too long to read", source.name())));
    }
    Ok(Span::new(source, 0..source.text().len()))
}

/// Runs one level of a recursion whose depth the user's text decides.
fn deeper<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 2 << 20, work)
}
