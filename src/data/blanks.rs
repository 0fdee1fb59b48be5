//! Blank rows, which a spreadsheet leaves as spacing and pandas writes for a step with no readings.

use super::{Row, layout};
use crate::fault::{Fault, Result};

/// Refuses a row of empty cells that has data below it, since dropping it could shift the later steps.
#[derive(Default)]
pub struct Blanks {
    pending_fault: Option<Fault>,
}

impl Blanks {
    /// Checks the next row, and says whether it holds data.
    pub fn admit(&mut self, row: &Row) -> Result<bool> {
        if !layout::is_blank(row.record) {
            self.pending_fault.take().map_or_else(|| row.check_shape(), Err)?;
            return Ok(true);
        }
        let has_cells = row.record.len() > 1 && !row.written.trim_matches(' ').is_empty();
        if has_cells && self.pending_fault.is_none() && row.check_shape().is_ok() {
            let fault = Fault::new("this row of empty cells could be a step with no readings, or just spacing")
                .at(&(row.locate)(0..row.written.len()))
                .help("write NA in a cell if it is a step, as pandas does with na_rep=\"NA\", or else delete it");
            self.pending_fault = Some(fault);
        }
        Ok(false)
    }
}
