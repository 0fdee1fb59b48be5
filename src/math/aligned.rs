//! Doubles that start on a cache line, so that no vector of them straddles two.

use std::ops::{Deref, DerefMut};

/// The doubles of a cache line.
pub const LINE: usize = 8;

#[derive(Default)]
pub struct Aligned<T = f64> {
    storage: Vec<T>,
    start: usize,
}

/// How many numbers lie between the end of `numbers` and the start of a cache line.
#[inline]
pub fn padding<T>(numbers: &[T]) -> usize {
    (numbers.as_ptr_range().end.addr() / size_of::<T>()).wrapping_neg() % LINE
}

impl Aligned {
    /// A large one touches no memory until it is used.
    pub fn zeros(count: usize) -> Aligned {
        Aligned::filled(0.0, count)
    }
}

impl<T: Copy> Aligned<T> {
    pub fn filled(number: T, count: usize) -> Aligned<T> {
        let mut storage = vec![number; count + LINE];
        let start = padding(&storage[..0]);
        storage.truncate(start + count);
        Aligned { storage, start }
    }

    pub fn of(numbers: &[T]) -> Aligned<T> {
        let mut storage: Vec<T> = Vec::with_capacity(numbers.len() + LINE);
        let start = numbers.first().map_or(0, |_| padding(&storage));
        storage.extend(numbers.iter().cycle().take(start));
        storage.extend_from_slice(numbers);
        Aligned { storage, start }
    }
}

impl<T: Copy> Clone for Aligned<T> {
    fn clone(&self) -> Aligned<T> {
        Aligned::of(self)
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.storage[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.start..]
    }
}
