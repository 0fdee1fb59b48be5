//! Names for contents.

use std::hash::{Hash, Hasher};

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
