//! Cholesky's factorisation with pivoting, which reveals the rank of a semidefinite matrix (Higham 1990).

use nalgebra::DMatrix;

use super::{add_product, dot, row_products};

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

    /// An x for which the matrix times x is `side`, if there is one. It is 0 in the dependent rows.
    pub fn solve(&self, side: &[f64]) -> Vec<f64> {
        self.substitute_back(self.substitute_forward(0, |pivot| side[pivot]))
    }

    /// The diagonal of the inverse that [`PivotedCholesky::solve`] applies.
    pub fn inverse_diagonal(&self) -> Vec<f64> {
        let mut diagonal = vec![0.0; self.size];
        for (place, &pivot) in self.pivots.iter().enumerate() {
            let column = self.substitute_forward(place, |other| f64::from(other == pivot));
            diagonal[pivot] = dot(&column, &column);
        }
        diagonal
    }

    /// The direction that the matrix takes to zero, which is 1 in the row `dependent` and 0 in the other such rows.
    pub fn null_vector(&self, dependent: usize) -> Vec<f64> {
        let mut direction = self.substitute_back(self.row(dependent).iter().map(|entry| -entry).collect());
        direction[dependent] = 1.0;
        direction
    }

    /// Solves the triangle from its row `first` on, for a side that is 0 before that.
    fn substitute_forward(&self, first: usize, side: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut solution = Vec::new();
        for (place, &pivot) in self.pivots.iter().enumerate().skip(first) {
            let mut known = [0.0];
            row_products(self.row(pivot), &[first], &solution, &mut known);
            solution.push((side(pivot) - known[0]) / self.row(pivot)[place]);
        }
        solution
    }

    /// Solves the triangle's transpose, and gives the solution in the matrix's own order.
    fn substitute_back(&self, mut side: Vec<f64>) -> Vec<f64> {
        let mut solution = vec![0.0; self.size];
        for (place, &pivot) in self.pivots.iter().enumerate().rev() {
            solution[pivot] = side[place] / self.row(pivot)[place];
            add_product(&[-solution[pivot]], &self.row(pivot)[..=place], &mut side[..=place]);
        }
        solution
    }
}
