//! The 128-bit keys of the cache.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use rustc_hash::FxHashMap;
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

/// Hashes the [`Content`] of many data that share their parts, as the states of a planning problem share their facts.
#[derive(Default)]
pub struct SharedParts<'a> {
    /// By the address of their items, which the data keep alive.
    digests: FxHashMap<*const Datum, Digest>,
    /// A hasher is quicker at one long write than at many short ones.
    bytes: Vec<u8>,
    data: PhantomData<&'a Datum>,
}

impl<'a> SharedParts<'a> {
    pub fn write(&mut self, datum: &'a Datum, hasher: &mut impl Hasher) {
        let (Datum::Vector(items) | Datum::Set(items)) = datum else { return Content(datum).hash(hasher) };
        (std::mem::discriminant(datum), items.len()).hash(hasher);
        self.bytes.clear();
        for item in items.iter() {
            let whole = || Digest::of(Content(item));
            let Digest([high, low]) = match item {
                Datum::Vector(parts) if Arc::strong_count(parts) == 1 => whole(),
                Datum::Vector(parts) => *self.digests.entry(parts.as_ptr()).or_insert_with(whole),
                _ => {
                    hasher.write(&self.bytes);
                    self.bytes.clear();
                    Content(item).hash(hasher);
                    continue;
                }
            };
            // No other item starts with this byte.
            self.bytes.push(u8::MAX);
            self.bytes.extend_from_slice(&(u128::from(high) << 64 | u128::from(low)).to_le_bytes());
        }
        hasher.write(&self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(data: &[Datum]) -> Digest {
        let mut parts = SharedParts::default();
        Digest::of_written(|hasher| data.iter().for_each(|datum| parts.write(datum, hasher)))
    }

    #[test]
    fn a_digest_goes_by_the_parts_and_not_by_their_sharing() {
        let fact = |place: &str| Datum::vector([Datum::keyword("at"), Datum::keyword(place)]);
        let states = |one, other| [Datum::set([Datum::Int(1), one]), Datum::set([other])];
        let shared = fact("door");
        let of_shared = digest(&states(shared.clone(), shared));
        assert_eq!(of_shared, digest(&states(fact("door"), fact("door"))));
        assert_ne!(of_shared, digest(&states(fact("door"), fact("sink"))));
    }
}
