//! The 128-bit keys of the cache.

use std::hash::{Hash, Hasher};

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::datum::Datum;

/// A hash wide enough to stand for what was hashed. It is the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u64; 2]);

impl Digest {
    pub fn of(content: impl Hash) -> Digest {
        Digest::of_written(|hasher| content.hash(hasher))
    }

    pub fn of_written(write: impl FnOnce(&mut SipHasher13)) -> Digest {
        let mut hasher = SipHasher13::new();
        write(&mut hasher);
        let hash = hasher.finish128();
        Digest([hash.h1, hash.h2])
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
