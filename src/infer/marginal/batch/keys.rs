//! Distinct keys of any one length, numbered as they are first met.

use std::hash::Hasher;

use hashbrown::HashTable;
use rustc_hash::FxHasher;

pub struct KeySet {
    /// So many `words` for each.
    keys: Vec<u64>,
    pub words: usize,
    numbers: HashTable<u32>,
}

impl KeySet {
    pub fn new(words: usize) -> KeySet {
        KeySet { keys: Vec::new(), words, numbers: HashTable::new() }
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.words
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u64]> {
        self.keys.chunks_exact(self.words)
    }

    pub fn flattened(&self) -> &[u64] {
        &self.keys
    }

    pub fn reserve(&mut self, count: usize) {
        self.numbers.reserve(count, |&number| hash(&self.keys[number as usize * self.words..][..self.words]));
    }

    /// The number of the key with these words, which it has from now on.
    #[inline]
    pub fn number(&mut self, words: impl Iterator<Item = u64>) -> u32 {
        let (start, count) = (self.keys.len(), self.numbers.len() as u32);
        self.keys.extend(words);
        let key = |number: u32| &self.keys[number as usize * self.words..][..self.words];
        let is_equal = |&number: &u32| key(number).iter().zip(key(count)).all(|(a, b)| a == b);
        let number = *self.numbers.entry(hash(key(count)), is_equal, |&own| hash(key(own))).or_insert(count).get();
        if number != count {
            self.keys.truncate(start);
        }
        number
    }

    /// Those with these `numbers`, in that order. No more can be added to them.
    pub fn select(&self, numbers: &[usize]) -> KeySet {
        let keys = numbers.iter().flat_map(|number| &self.keys[number * self.words..][..self.words]);
        KeySet { keys: keys.copied().collect(), ..KeySet::new(self.words) }
    }
}

#[inline]
fn hash(key: &[u64]) -> u64 {
    let mut hasher = FxHasher::default();
    // The hasher carries nothing down from the high bits of a word.
    key.iter().for_each(|&word| hasher.write_u64(word ^ word >> 32));
    hasher.finish()
}
