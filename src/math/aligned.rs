//! Doubles that start on a cache line, so that no vector of them straddles two.

use std::ops::{Deref, DerefMut};

/// The doubles of a cache line.
pub const LINE: usize = 8;

pub struct Aligned {
    storage: Vec<f64>,
    start: usize,
}

impl Aligned {
    pub fn of(numbers: &[f64]) -> Aligned {
        let mut storage: Vec<f64> = Vec::with_capacity(numbers.len() + LINE);
        let start = (storage.as_ptr().addr() / size_of::<f64>()).wrapping_neg() % LINE;
        storage.resize(start, 0.0);
        storage.extend_from_slice(numbers);
        Aligned { storage, start }
    }
}

impl Deref for Aligned {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.start..]
    }
}
