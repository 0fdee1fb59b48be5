//! The part of the library that is written in the language. A function is parsed when it is first needed.

use std::sync::{Arc, LazyLock, OnceLock};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Role;
use crate::fault::Result;
use crate::source::{Source, Span};
use crate::syntax::ir::Lambda;

/// Every file, under the heading that the reference gives it. Each top-level form starts a line, and no other does.
const FILES: &[(&str, &str)] = &[
    ("Models and queries", include_str!("control.ppl")),
    ("Functions", include_str!("functions.ppl")),
    ("Sequences", include_str!("sequences.ppl")),
    ("Sequences", include_str!("reductions.ppl")),
    ("Sequences", include_str!("folds.ppl")),
    ("Sequences", include_str!("lazy.ppl")),
    ("Collections", include_str!("collections.ppl")),
    ("Randomness and state", include_str!("random.ppl")),
    ("Distributions", include_str!("distributions.ppl")),
    ("Processes", include_str!("processes.ppl")),
    ("Statistics", include_str!("statistics.ppl")),
    ("Matrices", include_str!("matrices.ppl")),
    ("Decisions", include_str!("decisions.ppl")),
];

/// One `defn`, `defdist` or `defproc`.
pub struct Definition {
    pub group: &'static str,
    pub span: Span,
    parsed: OnceLock<Result<Arc<Lambda>>>,
}

impl Definition {
    pub fn lambda(&self) -> Result<Arc<Lambda>> {
        self.parsed.get_or_init(|| crate::syntax::library_function(&self.span)).clone()
    }

    pub fn has_role(&self, role: Role) -> bool {
        let words = self.span.text().split_ascii_whitespace().skip(1);
        words.take_while(|word| is_metadata(word)).any(|word| word == role.metadata())
    }
}

/// Every definition by its name, in the order of the files.
pub fn definitions() -> &'static IndexMap<&'static str, Definition, FxBuildHasher> {
    static ALL: LazyLock<IndexMap<&str, Definition, FxBuildHasher>> =
        LazyLock::new(|| FILES.iter().flat_map(|&(group, text)| scan(group, text)).collect());
    &ALL
}

/// The name and the text of the definition that `span` lies in.
pub fn definition_around(span: &Span) -> Option<(&'static str, &'static Span)> {
    let holds =
        |outer: &Span| Arc::ptr_eq(outer.source(), span.source()) && outer.range().contains(&span.range().start);
    definitions().iter().map(|(&name, definition)| (name, &definition.span)).find(|(_, outer)| holds(outer))
}

fn scan(group: &'static str, text: &'static str) -> impl Iterator<Item = (&'static str, Definition)> {
    let source = Source::library("prelude", text);
    let mut starts = text.match_indices('\n').map(|(newline, _)| newline + 1).filter(|&at| text[at..].starts_with('('));
    let mut next = if text.starts_with('(') { Some(0) } else { starts.next() };
    std::iter::from_fn(move || {
        let start = std::mem::replace(&mut next, starts.next())?;
        let span = Span::new(&source, start..next.unwrap_or(text.len()));
        let name = text[start..].split_ascii_whitespace().skip(1).find(|word| !is_metadata(word))?;
        Some((name, Definition { group, span, parsed: OnceLock::new() }))
    })
}

fn is_metadata(word: &str) -> bool {
    word.starts_with('^')
}
