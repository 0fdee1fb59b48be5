//! Keeps the symbols that `gensym` gives in one inner query apart from those of every other.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::datum::{Datum, Symbol};

/// Which inference a run belongs to. An inner one is numbered as the next `gensym` of the run that asks for it.
#[derive(Default)]
pub struct Lineage<'a> {
    parent: Option<(&'a Lineage<'a>, i64)>,
    is_used: AtomicBool,
}

impl Lineage<'_> {
    pub fn child(&self, number: i64) -> Lineage<'_> {
        Lineage { parent: Some((self, number)), is_used: AtomicBool::new(false) }
    }

    /// What ends each symbol that the inference makes.
    pub fn suffix(&self) -> String {
        self.parent.map(|(parent, number)| format!("{}'{number}", parent.suffix())).unwrap_or_default()
    }

    pub fn note_use(&self) {
        self.is_used.store(true, Ordering::Relaxed);
    }

    /// Whether any run has made a symbol, so that the answer may hold the suffix.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }
}

/// `value`, with `place` added to each name that has `suffix`. The draws of one batch share that suffix, so two of them
/// would otherwise hold equal symbols from `gensym`.
pub fn told_apart(value: &Datum, suffix: &str, place: usize) -> Datum {
    let part = |part: &Datum| told_apart(part, suffix, place);
    let renamed = |name: &str| {
        let is_made =
            name.contains('#') && name.split_once(suffix).is_some_and(|(_, rest)| !rest.starts_with(char::is_numeric));
        if is_made { format!("{name}-{place}") } else { name.to_owned() }
    };
    stacker::maybe_grow(64 << 10, 1 << 20, || match value {
        Datum::Symbol(name) => Datum::Symbol(Symbol::new(&renamed(name.name()))),
        Datum::Keyword(name) => Datum::Keyword(Symbol::new(&renamed(name.name()))),
        Datum::Str(text) => Datum::Str(renamed(text).into()),
        Datum::List(items) => Datum::List(items.iter().map(part).collect()),
        Datum::Vector(items) => Datum::vector(items.iter().map(part)),
        Datum::Set(members) => Datum::set(members.iter().map(part)),
        Datum::Map(entries) => Datum::map(entries.iter().map(|(key, value)| (part(key), part(value)))),
        _ => value.clone(),
    })
}
