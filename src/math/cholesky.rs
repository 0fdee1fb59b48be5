//! Cholesky's factorisation with pivoting, which reveals the rank of a semidefinite matrix (Higham 1990).

use nalgebra::DMatrix;

use super::{Aligned, add_product, add_scaled, row_products};

/// So many columns are found, and then taken from the rest of the matrix together, which keeps the work in the cache.
const PANEL: usize = 64;
/// The entries that one product of a row and a block gives.
const STRIP: usize = 32;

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
        let diagonal: Vec<f64> = (0..size).map(|index| matrix[(index, index)]).collect();
        let mut remainders = diagonal.clone();
        let mut rest = Schur::of(matrix);
        // Their places in `rest`.
        let mut waiting: Vec<usize> = (0..size).collect();
        let mut panel_start = 0;
        loop {
            if pivots.len() == panel_start + PANEL {
                rest.shrink(&waiting, |index| &rows[index * size..][panel_start..pivots.len()]);
                waiting = (0..waiting.len()).collect();
                panel_start = pivots.len();
            }
            // Judging each row by its own scale makes the order independent of units.
            let candidates = waiting.iter().map(|&place| (place, rest.indices[place]));
            let candidates = candidates.filter(|&(_, index)| remainders[index] > negligible(index));
            let shares = candidates.map(|(place, index)| (place, remainders[index] / diagonal[index]));
            let Some((chosen, _)) = shares.min_by(|a, b| b.1.total_cmp(&a.1)) else { break };
            waiting.retain(|&place| place != chosen);
            let pivot = rest.indices[chosen];
            let (column, root) = (pivots.len(), std::mem::take(&mut remainders[pivot]).sqrt());
            let starts: Vec<usize> = waiting.iter().map(|&place| rest.indices[place] * size + panel_start).collect();
            let mut explained = vec![0.0; waiting.len()];
            row_products(&rows, &starts, &rows[pivot * size..][panel_start..column], &mut explained);
            for (&place, explained) in waiting.iter().zip(explained) {
                let (index, entry) = (rest.indices[place], (rest.entry(place, chosen) - explained) / root);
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
        self.substitute_back(self.substitute_forward(side))
    }

    /// The diagonal of the inverse that [`PivotedCholesky::solve`] applies.
    pub fn inverse_diagonal(&self) -> Vec<f64> {
        let mut diagonal = vec![0.0; self.size];
        // Some columns of the triangle's inverse, side by side, from the first row in which they are not 0.
        let mut columns: Vec<[f64; STRIP]> = Vec::new();
        for (first, own) in (0..).step_by(STRIP).zip(self.pivots.chunks(STRIP)) {
            let mut squares = [0.0; STRIP];
            columns.clear();
            for (place, &pivot) in self.pivots.iter().enumerate().skip(first) {
                let mut known: [f64; STRIP] = std::array::from_fn(|lane| -f64::from(first + lane == place));
                add_product(&self.row(pivot)[first..place], columns.as_flattened(), &mut known);
                let found = known.map(|known: f64| -known / self.row(pivot)[place]);
                squares.iter_mut().zip(found).for_each(|(square, entry)| *square += entry * entry);
                columns.push(found);
            }
            own.iter().zip(squares).for_each(|(&pivot, square)| diagonal[pivot] = square);
        }
        diagonal
    }

    /// The direction that the matrix takes to zero, which is 1 in the row `dependent` and 0 in the other such rows.
    pub fn null_vector(&self, dependent: usize) -> Vec<f64> {
        let mut direction = self.substitute_back(self.row(dependent).iter().map(|entry| -entry).collect());
        direction[dependent] = 1.0;
        direction
    }

    /// Solves the triangle, for a side in the matrix's own order.
    pub fn substitute_forward(&self, side: &[f64]) -> Vec<f64> {
        let mut solution = Vec::new();
        for (place, &pivot) in self.pivots.iter().enumerate() {
            let mut known = [0.0];
            row_products(self.row(pivot), &[0], &solution, &mut known);
            solution.push((side[pivot] - known[0]) / self.row(pivot)[place]);
        }
        solution
    }

    /// Solves the triangle's transpose, and gives the solution in the matrix's own order.
    pub fn substitute_back(&self, mut side: Vec<f64>) -> Vec<f64> {
        let mut solution = vec![0.0; self.size];
        for (place, &pivot) in self.pivots.iter().enumerate().rev() {
            solution[pivot] = side[place] / self.row(pivot)[place];
            add_scaled(-solution[pivot], &self.row(pivot)[..=place], &mut side[..=place]);
        }
        solution
    }
}

/// What the finished panels leave of a symmetric matrix: their Schur complement.
struct Schur {
    /// Its rows, by their indices in the matrix.
    indices: Vec<usize>,
    /// The lower triangle, by rows.
    entries: Vec<f64>,
}

fn row_start(place: usize) -> usize {
    place * (place + 1) / 2
}

impl Schur {
    fn of(matrix: &DMatrix<f64>) -> Schur {
        let size = matrix.nrows();
        let mut entries = Vec::with_capacity(row_start(size));
        (0..size).for_each(|index| entries.extend_from_slice(&matrix.as_slice()[index * size..][..=index]));
        Schur { indices: (0..size).collect(), entries }
    }

    fn entry(&self, one: usize, other: usize) -> f64 {
        self.entries[row_start(one.max(other)) + one.min(other)]
    }

    /// Keeps the rows at the places `kept`, less the products of their rows in a `panel`.
    fn shrink<'a>(&mut self, kept: &[usize], panel: impl Fn(usize) -> &'a [f64]) {
        for (row, &old_row) in kept.iter().enumerate() {
            self.indices[row] = self.indices[old_row];
            let mut to = row_start(row);
            for run in kept[..=row].chunk_by(|a, b| a + 1 == *b) {
                let from = row_start(old_row) + run[0];
                self.entries.copy_within(from..from + run.len(), to);
                to += run.len();
            }
        }
        self.indices.truncate(kept.len());
        let rows: Vec<f64> = self.indices.iter().flat_map(|&index| panel(index)).copied().collect();
        let rows = rows.as_chunks::<PANEL>().0;
        // Each strip of the panel's transpose, as a block.
        let mut blocks = Aligned::filled(0.0, rows.len().next_multiple_of(STRIP) * PANEL);
        for (place, row) in rows.iter().enumerate() {
            let block = &mut blocks[place / STRIP * STRIP * PANEL + place % STRIP..];
            block.iter_mut().step_by(STRIP).zip(row).for_each(|(entry, own)| *entry = -own);
        }
        for (top, band) in (0..).step_by(STRIP).zip(rows.chunks(STRIP)) {
            for (first, block) in (0..=top).step_by(STRIP).zip(blocks.chunks(STRIP * PANEL)) {
                for (place, row) in (top..).zip(band) {
                    let entries = &mut self.entries[row_start(place) + first..row_start(place + 1)];
                    if let Some(strip) = entries.first_chunk_mut::<STRIP>() {
                        add_product(row, block, strip);
                        continue;
                    }
                    let mut sums = [0.0; STRIP];
                    add_product(row, block, &mut sums);
                    add_scaled(1.0, &sums, entries);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::derive;

    #[test]
    fn a_matrix_of_several_panels_has_its_rank_and_its_inverse() {
        let entry = |row: usize, column: usize| derive(3, &[row as u64, column as u64]) as f64 / u64::MAX as f64 - 0.5;
        let square_of =
            |rank: usize| DMatrix::from_fn(170, rank, entry) * DMatrix::from_fn(170, rank, entry).transpose();

        let singular = square_of(140);
        let factor = PivotedCholesky::of(&singular, |_| 1e-9);
        assert_eq!(factor.pivots.len(), 140);
        let lower = DMatrix::from_fn(170, 140, |row, column| factor.row(row)[column]);
        assert!((&lower * lower.transpose() - singular).amax() < 1e-11);

        let regular = square_of(250);
        let found = PivotedCholesky::of(&regular, |_| 0.0).inverse_diagonal();
        let expected = regular.cholesky().unwrap().inverse().diagonal();
        assert!(found.iter().zip(&expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-11));
    }
}
