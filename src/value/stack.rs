//! A growable array of values, for a machine's registers.

use super::{Epoch, Value};

/// The two words of a value lie apart. Side by side they would be copied with one wide load, which stalls when they
/// have just been written one at a time, as a register's nearly always have.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Register {
    head: u64,
    _gap: u64,
    bits: u64,
    epoch: Epoch,
}

#[derive(Default)]
pub struct Stack(Vec<Register>);

/// A [`Stack`] that cannot grow, so that a loop can keep it in the processor's registers.
pub struct Slots<'a>(&'a mut [Register]);

impl Register {
    #[inline(always)]
    fn value(&self) -> Value {
        Value { head: self.head, bits: self.bits, epoch: self.epoch }
    }
}

impl Stack {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// New slots hold nil.
    pub fn resize(&mut self, size: usize) {
        self.0.resize(size, Register::default());
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Value {
        self.0[position].value()
    }

    #[inline(always)]
    pub fn slots(&mut self) -> Slots<'_> {
        Slots(&mut self.0)
    }
}

impl Slots<'_> {
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn get(&self, position: usize) -> Value {
        self.0[position].value()
    }

    #[inline(always)]
    pub fn set(&mut self, position: usize, value: Value) {
        let register = &mut self.0[position];
        (register.head, register.bits) = (value.head, value.bits);
        register.epoch = value.epoch;
    }

    /// Writes `values` from `start` on.
    #[inline]
    pub fn fill(&mut self, start: usize, values: &[Value]) {
        values.iter().zip(start..).for_each(|(&value, position)| self.set(position, value));
    }
}
