//! Several vectors side by side, so that one pass over a sparse matrix serves them all.

use std::ops::{Deref, DerefMut};

use super::number::Number;
use crate::math::Aligned;

/// How many are taken together, where there are many.
pub const WIDTH: usize = 16;

/// One entry of each.
pub type Lanes = [f64; WIDTH];

/// The entries start on a cache line.
#[derive(Clone, Default)]
pub struct Vectors<T: Copy = f64, const N: usize = WIDTH>(Aligned<T>);

impl<T: Number, const N: usize> Vectors<T, N> {
    pub fn zeros(size: usize) -> Self {
        Vectors(Aligned::filled(T::ZERO, size * N))
    }

    pub fn of(entries: &[[T; N]]) -> Self {
        Vectors(Aligned::of(entries.as_flattened()))
    }
}

impl<T: Copy, const N: usize> Deref for Vectors<T, N> {
    type Target = [[T; N]];

    #[inline(always)]
    fn deref(&self) -> &[[T; N]] {
        self.0.as_chunks().0
    }
}

impl<T: Copy, const N: usize> DerefMut for Vectors<T, N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [[T; N]] {
        self.0.as_chunks_mut().0
    }
}

#[inline(always)]
pub fn add_lanes<T: Number, const N: usize>(factor: T, terms: &[T; N], sums: &mut [T; N]) {
    factor.add_times(terms, sums);
}
