//! How many values of each kind a column has, and which of them do not belong.

use super::cell::is_dressed_number;
use crate::fault::Fault;
use crate::source::Span;

/// The kinds of value that a column should not mix.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Number,
    Bool,
    Text,
    /// Text that is no label: a sign for a gap, such as `?`, or a dressed number. Beside numbers it is a stray, however
    /// common it is.
    Sign,
}

impl Kind {
    pub fn of_text(text: &str) -> Kind {
        if text.contains(char::is_alphanumeric) && !is_dressed_number(text) { Kind::Text } else { Kind::Sign }
    }
}

/// How many of a column's values are of each kind, with the first of each. `T` says where it is.
pub struct Census<T> {
    counts: [usize; 4],
    firsts: [Option<T>; 4],
}

impl<T> Default for Census<T> {
    fn default() -> Self {
        Census { counts: [0; 4], firsts: [None, None, None, None] }
    }
}

impl<T> Census<T> {
    pub fn add(&mut self, kind: Kind, place: impl FnOnce() -> T) {
        self.counts[kind as usize] += 1;
        self.firsts[kind as usize].get_or_insert_with(place);
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.counts[kind as usize]
    }

    /// What most values are, if that is numbers or booleans. A tie is no majority, unless `strict`.
    pub fn majority(&self, strict: bool) -> Option<Kind> {
        let total = self.count(Kind::Number) + self.count(Kind::Bool) + self.count(Kind::Text);
        let prevails = |&kind: &Kind| self.count(kind) > 0 && 2 * self.count(kind) + usize::from(strict) > total;
        [Kind::Number, Kind::Bool].into_iter().find(prevails)
    }

    /// The [`Census::majority`] in words, and the first value of another kind.
    pub fn stray(&self, strict: bool) -> Option<(&'static str, &T)> {
        let usual = self.majority(strict)?;
        let others = [Kind::Text, Kind::Sign, Kind::Bool, Kind::Number].into_iter().filter(|&kind| kind != usual);
        let stray = others.filter_map(|kind| self.firsts[kind as usize].as_ref()).next()?;
        Some((if usual == Kind::Number { "numbers" } else { "true or false" }, stray))
    }
}

/// The fault of a value that is unlike the rest of `subject`, which holds `usual`.
pub fn stray_fault(subject: &str, usual: &str, cell: &Span) -> Fault {
    let shown: String = cell.text().trim().chars().take(40).collect();
    Fault::new(format!("{subject} holds {usual}, but this is {shown}"))
        .at(cell)
        .label("unlike the rest")
        .help("mend it, or leave it empty if it is missing; if it is meant, pass it over with `number?` or `boolean?`")
}
