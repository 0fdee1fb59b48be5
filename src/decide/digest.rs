//! Names for contents.

use std::hash::{Hash, Hasher};

use crate::datum::Datum;
use crate::random::derive;

/// A hash wide enough to stand for what was hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u64; 2]);

impl Digest {
    pub fn of(content: impl Hash) -> Digest {
        let mut digest = Digest([1, 2]);
        content.hash(&mut digest);
        digest
    }
}

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            self.write_u64(chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = self.0.map(|half| derive(half ^ word, &[]));
    }

    fn finish(&self) -> u64 {
        self.0[0]
    }
}

/// Hashes a datum by its names, and not by their numbers, which depend on the order in which threads first met them.
pub struct Content<'a>(pub &'a Datum);

impl Hash for Content<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self.0).hash(state);
        match self.0 {
            Datum::Keyword(name) | Datum::Symbol(name) => name.name().hash(state),
            Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => {
                items.len().hash(state);
                items.iter().for_each(|item| Content(item).hash(state));
            }
            Datum::Map(entries) => {
                entries.len().hash(state);
                entries.iter().for_each(|(key, value)| (Content(key), Content(value)).hash(state));
            }
            other => other.hash(state),
        }
    }
}
