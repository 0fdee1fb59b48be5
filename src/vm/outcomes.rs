//! The table of what stretches of code have done, by their inputs.
//!
//! It may have hundreds of thousands of long keys. They lie end to end, so that none is allocated, freed or hashed again.

use std::ops::Range;

use hashbrown::HashTable;

use super::machine::{Counters, Death};
use crate::value::{Identity, PackedValue, Value, widen};

#[derive(Default)]
pub struct Outcomes {
    /// The hash of each key, with the place of its entry.
    places: HashTable<(u32, u32)>,
    entries: Vec<(Range<usize>, Outcome)>,
    keys: Vec<Identity>,
}

pub(super) struct Outcome {
    pub log_weight: f64,
    pub observed: bool,
    /// How far it moves the counters.
    pub distance: Counters,
    pub end: End,
}

pub(super) enum End {
    Constant(Value),
    Packed(PackedValue),
    Dead(Death),
}

impl Outcomes {
    /// The outcome of `key`, here or in one of the `earlier` tables.
    #[inline]
    pub(super) fn get<'t>(&'t self, earlier: &'t [Outcomes], key: &[Identity]) -> Option<&'t Outcome> {
        let hash = Identity::hash_of_all(key);
        self.find(hash, key).or_else(|| earlier.iter().find_map(|table| table.find(hash, key)))
    }

    #[inline(always)]
    fn find(&self, hash: u32, key: &[Identity]) -> Option<&Outcome> {
        for &(other, place) in self.places.iter_hash(widen(hash)) {
            let (range, outcome) = &self.entries[place as usize];
            if other == hash && Identity::are_all_same(&self.keys[range.clone()], key) {
                return Some(outcome);
            }
        }
        None
    }

    pub(super) fn insert(&mut self, key: &[Identity], outcome: Outcome) {
        let hash = Identity::hash_of_all(key);
        self.places.insert_unique(widen(hash), (hash, self.entries.len() as u32), |own| widen(own.0));
        self.entries.push((self.keys.len()..self.keys.len() + key.len(), outcome));
        self.keys.extend_from_slice(key);
    }

    pub(super) fn clear(&mut self) {
        self.places.clear();
        self.entries.clear();
        self.keys.clear();
    }
}
