//! Small values spelt out as keys, which outlast the cells that they were read from.

use super::{Heap, Identity, Value};

/// The most cells in a key.
const LONGEST: usize = 96;

impl Heap<'_> {
    /// Adds `value` to `key`, and says whether it fitted. A part that `lasts` stands for itself, as every constant must,
    /// and any other goes by its cells.
    #[inline(always)]
    pub fn spell(&self, value: Value, lasts: impl Fn(Value) -> bool + Copy, key: &mut Vec<Identity>) -> bool {
        key.push(if lasts(value) { value.identity() } else { value.shape() });
        lasts(value) || key.len() + value.width() <= LONGEST && self.spell_cells(value, lasts, key)
    }

    fn spell_cells(&self, value: Value, lasts: impl Fn(Value) -> bool + Copy, key: &mut Vec<Identity>) -> bool {
        for &cell in self.cells(value) {
            if !self.spell(cell, lasts, key) {
                return false;
            }
        }
        true
    }
}
