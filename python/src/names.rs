//! Which of Python's strings are keywords.
//!
//! Python has one kind of name where programs have two. So a name takes the kind that the program spells it in, and is a
//! keyword too if it is the key of a dict. It then has one kind throughout the data, and equals what it is compared with.

use rustc_hash::FxHashSet;
use verger::{Datum, Source, TokenKind, read_datum, tokens};

/// After these a keyword names a column or a prediction, and is no value that data could be compared with.
const BEFORE_LABELS: [&str; 3] = ["(", "predict", "observe"];

#[derive(Clone, Default, bincode::Encode, bincode::Decode)]
pub struct Spellings {
    pub keywords: FxHashSet<String>,
    pub strings: FxHashSet<String>,
    /// A program's keywords of that other sort.
    labels: FxHashSet<String>,
}

impl Spellings {
    pub fn add_program(&mut self, text: &str) {
        let mut previous = "";
        for token in tokens(text) {
            let word = &text[token.range];
            match (token.kind, word.strip_prefix(':')) {
                (TokenKind::Word, Some(name)) if BEFORE_LABELS.contains(&previous) => {
                    self.labels.insert(name.into());
                }
                (TokenKind::Word, Some(name)) => _ = self.keywords.insert(name.into()),
                (TokenKind::String, _) => {
                    if let Ok(Datum::Str(text)) = read_datum(&Source::new("string", word)) {
                        self.strings.insert(text.to_string());
                    }
                }
                _ => {}
            }
            previous = word;
        }
    }

    pub fn add(&mut self, other: &Spellings) {
        self.keywords.extend(other.keywords.iter().cloned());
        self.strings.extend(other.strings.iter().cloned());
    }

    /// Whether a dict's key of this name stays a string in this program.
    pub fn has_only_string(&self, name: &str) -> bool {
        self.strings.contains(name) && !self.keywords.contains(name) && !self.labels.contains(name)
    }
}

/// The spellings of a program, and of all the data that meet in one call.
#[derive(Clone, Copy)]
pub struct Names<'a>(pub &'a [&'a Spellings]);

impl Names<'_> {
    fn is_keyword(self, text: &str) -> bool {
        self.0.iter().any(|known| known.keywords.contains(text))
            && !self.0.iter().any(|known| known.strings.contains(text))
    }

    /// `value`, with a keyword for each string that stands for one.
    pub fn resolved(self, value: &Datum) -> Datum {
        self.changed(value).unwrap_or_else(|| value.clone())
    }

    fn changed(self, value: &Datum) -> Option<Datum> {
        match value {
            Datum::Str(text) => self.is_keyword(text).then(|| Datum::keyword(text)),
            Datum::Vector(items) => self.changed_items(items.iter()).map(Datum::vector),
            Datum::Set(members) => self.changed_items(members.iter()).map(Datum::set),
            Datum::Map(entries) => {
                let cells = self.changed_items(entries.in_order().flat_map(|(key, value)| [key, value]))?;
                Some(Datum::map(cells.chunks(2).map(|entry| (entry[0].clone(), entry[1].clone()))))
            }
            _ => None,
        }
    }

    fn changed_items<'d>(self, items: impl Iterator<Item = &'d Datum>) -> Option<Vec<Datum>> {
        let (mut kept, mut changed) = (Vec::new(), Vec::new());
        for (place, item) in items.enumerate() {
            kept.push(item);
            changed.extend(self.changed(item).map(|new| (place, new)));
        }
        if changed.is_empty() {
            return None;
        }
        let mut all = Vec::from_iter(kept.into_iter().cloned());
        changed.into_iter().for_each(|(place, new)| all[place] = new);
        Some(all)
    }
}
