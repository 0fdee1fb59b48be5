//! Columns that are done with, kept so that the next need be neither allocated nor cleared.

const MOST_KEPT: usize = 64;

#[derive(Default)]
pub struct Pool(Vec<Vec<f64>>);

impl Pool {
    /// A column of any numbers.
    pub fn take(&mut self, rows: usize) -> Vec<f64> {
        let mut column = self.0.pop().unwrap_or_default();
        column.resize(rows, 0.0);
        column
    }

    pub fn put(&mut self, column: Vec<f64>) {
        if !column.is_empty() && self.0.len() < MOST_KEPT {
            self.0.push(column);
        }
    }
}
