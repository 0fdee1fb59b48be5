//! Small values spelt out as keys, which outlast the cells that they were read from.

use super::{Heap, Identity, Value};

/// The most cells that are spelt out for one value.
const LONGEST: usize = 2048;

impl Heap<'_> {
    /// Adds `value` to `key`, and says whether it fitted. A part that `lasts` stands for itself, as every constant must,
    /// and any other goes by its cells.
    #[inline(always)]
    pub fn spell(&self, value: Value, lasts: impl Fn(Value) -> bool + Copy, key: &mut Vec<Identity>) -> bool {
        self.spell_within(value, lasts, key, key.len() + LONGEST)
    }

    #[inline(always)]
    fn spell_within(
        &self,
        value: Value,
        lasts: impl Fn(Value) -> bool + Copy,
        key: &mut Vec<Identity>,
        most: usize,
    ) -> bool {
        key.push(if lasts(value) { value.identity() } else { value.shape() });
        lasts(value) || key.len() + value.width() <= most && self.spell_cells(value, lasts, key, most)
    }

    fn spell_cells(
        &self,
        value: Value,
        lasts: impl Fn(Value) -> bool + Copy,
        key: &mut Vec<Identity>,
        most: usize,
    ) -> bool {
        let cells = self.cells(value);
        let lasting = cells.iter().position(|&cell| !lasts(cell)).unwrap_or(cells.len());
        key.extend(cells[..lasting].iter().map(|cell| cell.identity()));
        cells[lasting..].iter().all(|&cell| self.spell_within(cell, lasts, key, most))
    }
}
