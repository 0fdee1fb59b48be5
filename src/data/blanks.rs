//! Blank rows, which a spreadsheet leaves as spacing and pandas writes for a step with no readings.

use super::{Row, Table, layout};
use crate::fault::{Fault, Result};
use crate::source::Span;

/// Refuses a blank row that has data below it, if dropping it could shift the later steps.
#[derive(Default)]
pub struct Blanks {
    doubt: Option<Fault>,
    has_data: bool,
    /// Whether an empty line follows the header, as it follows every row of some files.
    is_spaced_out: bool,
}

impl Blanks {
    /// An empty line has the shape of a row only in a table of one column.
    pub fn note_empty_line(&mut self, table: &Table, place: impl FnOnce() -> Span) {
        self.is_spaced_out |= !self.has_data;
        if table.keys.len() == 1 && !self.is_spaced_out {
            self.doubt.get_or_insert_with(|| {
                Fault::new("this empty line could be a missing reading, or just spacing")
                    .at(&place())
                    .help("write NA in it if it is a reading, or else delete it")
            });
        }
    }

    /// Checks the next row, and says whether it holds data.
    pub fn admit(&mut self, row: &Row) -> Result<bool> {
        if !layout::is_blank(row.record) {
            self.has_data = true;
            self.doubt.take().map_or_else(|| row.check_shape(), Err)?;
            return Ok(true);
        }
        let place = || (row.locate)(0..row.written.len());
        if row.written.trim_matches(' ').is_empty() || row.record.len() == 1 {
            self.note_empty_line(row.table, place);
        } else if row.check_shape().is_ok() {
            self.doubt.get_or_insert_with(|| {
                Fault::new("this row of empty cells could be a step with no readings, or just spacing")
                    .at(&place())
                    .help("write NA in a cell if it is a step, as pandas does with na_rep=\"NA\", or else delete it")
            });
        }
        Ok(false)
    }
}
