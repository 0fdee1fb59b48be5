//! A growable array of values, for a machine's registers.

use super::Value;

/// The two words of each value lie in two arrays. Side by side they would be copied with one wide load, which stalls
/// when they have just been written one at a time, as a register's nearly always have.
#[derive(Default)]
pub struct Stack {
    heads: Vec<u64>,
    bits: Vec<u64>,
}

/// A [`Stack`] that cannot grow, so that a loop can keep it in the processor's registers.
pub struct Slots<'a> {
    heads: &'a mut [u64],
    bits: &'a mut [u64],
}

impl Stack {
    pub fn size(&self) -> usize {
        self.heads.len()
    }

    /// New slots hold nil.
    pub fn resize(&mut self, size: usize) {
        self.heads.resize(size, Value::NIL.head);
        self.bits.resize(size, Value::NIL.bits);
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Value {
        Value { head: self.heads[position], bits: self.bits[position] }
    }

    #[inline(always)]
    pub fn slots(&mut self) -> Slots<'_> {
        Slots { bits: &mut self.bits[..self.heads.len()], heads: &mut self.heads }
    }
}

impl Slots<'_> {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.heads.len()
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Value {
        Value { head: self.heads[position], bits: self.bits[position] }
    }

    #[inline(always)]
    pub fn set(&mut self, position: usize, value: Value) {
        (self.heads[position], self.bits[position]) = (value.head, value.bits);
    }

    /// Writes `values` from `start` on.
    #[inline]
    pub fn fill(&mut self, start: usize, values: &[Value]) {
        values.iter().zip(start..).for_each(|(&value, position)| self.set(position, value));
    }
}
