//! Cholesky's factorisation with pivoting, which reveals the rank of a semidefinite matrix (Higham 1990).

use nalgebra::DMatrix;

use super::row_products;

/// A matrix L with as many columns as the rank, for which L L' is the given matrix but for what was negligible.
pub struct PivotedCholesky {
    /// Each row of L in turn, padded with zeros to the size of the matrix.
    rows: Vec<f64>,
    size: usize,
    /// The rows of L that make a lower triangle, in its order. The others depend on these.
    pub pivots: Vec<usize>,
    /// What L L' leaves of each diagonal entry. It is below zero where the matrix is not semidefinite.
    pub remainders: Vec<f64>,
}

impl PivotedCholesky {
    /// A row depends on the others once they leave no more than `negligible` of its index on the diagonal.
    pub fn of(matrix: &DMatrix<f64>, negligible: impl Fn(usize) -> f64) -> PivotedCholesky {
        let size = matrix.nrows();
        let (mut rows, mut pivots) = (vec![0.0; size * size], Vec::new());
        let mut remainders: Vec<f64> = (0..size).map(|index| matrix[(index, index)]).collect();
        let mut waiting: Vec<usize> = (0..size).collect();
        loop {
            // Judging each row by its own scale makes the order independent of units.
            let share = |index: usize| remainders[index] / matrix[(index, index)];
            let candidates = waiting.iter().copied().filter(|&index| remainders[index] > negligible(index));
            let Some(pivot) = candidates.min_by(|&a, &b| share(b).total_cmp(&share(a))) else { break };
            waiting.retain(|&index| index != pivot);
            let (column, root) = (pivots.len(), std::mem::take(&mut remainders[pivot]).sqrt());
            let starts: Vec<usize> = waiting.iter().map(|index| index * size).collect();
            let mut explained = vec![0.0; waiting.len()];
            row_products(&rows, &starts, &rows[pivot * size..][..column], &mut explained);
            for (&index, explained) in waiting.iter().zip(explained) {
                let entry = (matrix[(index, pivot)] - explained) / root;
                rows[index * size + column] = entry;
                remainders[index] -= entry * entry;
            }
            rows[pivot * size + column] = root;
            pivots.push(pivot);
        }
        PivotedCholesky { rows, size, pivots, remainders }
    }

    pub fn row(&self, index: usize) -> &[f64] {
        &self.rows[index * self.size..][..self.pivots.len()]
    }

    /// The rows that are not pivots.
    pub fn dependents(&self) -> Vec<usize> {
        (0..self.size).filter(|index| !self.pivots.contains(index)).collect()
    }
}
