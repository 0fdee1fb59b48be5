//! Doubles that start on a cache line, so that no vector of them straddles two.

use std::ops::{Deref, DerefMut};

/// The doubles of a cache line.
pub const LINE: usize = 8;

#[derive(Default)]
pub struct Aligned {
    storage: Vec<f64>,
    start: usize,
}

/// How many doubles lie between the end of `numbers` and the start of a cache line.
#[inline]
pub fn padding(numbers: &[f64]) -> usize {
    (numbers.as_ptr_range().end.addr() / size_of::<f64>()).wrapping_neg() % LINE
}

impl Aligned {
    /// A large one touches no memory until it is used.
    pub fn zeros(count: usize) -> Aligned {
        let mut storage = vec![0.0; count + LINE];
        let start = padding(&storage[..0]);
        storage.truncate(start + count);
        Aligned { storage, start }
    }

    pub fn of(numbers: &[f64]) -> Aligned {
        let mut storage: Vec<f64> = Vec::with_capacity(numbers.len() + LINE);
        let start = padding(&storage);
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
