//! Loops over columns of doubles, compiled for the widest vectors that the machine has.
//!
//! Mark the closures `#[inline(always)]`: one that is called instead is not vectorised.

use multiversion::multiversion;

use super::{Elementary, Polynomial};

/// One number for all the rows of a cohort, or one for each.
#[derive(Clone, Copy)]
pub enum Column<'a> {
    Same(f64),
    Each(&'a [f64]),
}

impl Column<'_> {
    /// The number of one row, or NaN past the last.
    #[inline(always)]
    pub fn at(self, row: usize) -> f64 {
        match self {
            Column::Same(number) => number,
            Column::Each(numbers) => numbers.get(row).copied().unwrap_or(f64::NAN),
        }
    }

    /// The number that all rows share, if they do.
    #[inline(always)]
    pub fn shared(self) -> Option<f64> {
        match self {
            Column::Same(number) => Some(number),
            Column::Each(_) => None,
        }
    }
}

/// A shared number is repeated this many times, so that one loop serves every mix of columns.
const BLOCK: usize = 64;

/// Calls `visit` on each block of rows, with its range and its part of each column.
#[inline(always)]
fn for_each_block<const N: usize>(
    columns: [Column; N],
    rows: usize,
    mut visit: impl FnMut(std::ops::Range<usize>, [&[f64]; N]),
) {
    let mut repeated = [[0.0; BLOCK]; N];
    for (block, column) in repeated.iter_mut().zip(columns) {
        block.fill(column.shared().unwrap_or_default());
    }
    for start in (0..rows).step_by(BLOCK) {
        let count = BLOCK.min(rows - start);
        let mut parts: [&[f64]; N] = [&[]; N];
        for index in 0..N {
            parts[index] = match columns[index] {
                Column::Same(_) => &repeated[index][..count],
                Column::Each(numbers) => &numbers[start..][..count],
            };
        }
        visit(start..start + count, parts);
    }
}

#[inline(always)]
fn row_of<const N: usize>(parts: &[&[f64]; N], index: usize) -> [f64; N] {
    let mut row = [0.0; N];
    for (number, part) in row.iter_mut().zip(parts) {
        // A default in place of a panic leaves the loop with one exit, which the vectoriser needs.
        *number = part.get(index).copied().unwrap_or_default();
    }
    row
}

/// Replaces each entry of `results` by `update` of it and of its row of `columns`, in order.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn update_rows<const N: usize, F: FnMut(f64, [f64; N]) -> f64>(
    columns: [Column; N],
    results: &mut [f64],
    mut update: F,
) {
    for_each_block(
        columns,
        results.len(),
        #[inline(always)]
        |rows, parts| {
            for (index, result) in results[rows].iter_mut().enumerate() {
                *result = update(*result, row_of(&parts, index));
            }
        },
    );
}

/// Sets each entry of `results` to `compute` of its row of `columns`, in order.
#[inline(always)]
pub fn fill_rows<const N: usize>(columns: [Column; N], results: &mut [f64], mut compute: impl FnMut([f64; N]) -> f64) {
    update_rows(
        columns,
        results,
        #[inline(always)]
        |_, row| compute(row),
    );
}

/// Whether each of the first `rows` rows of `columns` passes `test`.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn all_rows<const N: usize, F: Fn([f64; N]) -> bool>(columns: [Column; N], rows: usize, test: F) -> bool {
    let mut passed = true;
    for_each_block(
        columns,
        rows,
        #[inline(always)]
        |rows, parts| {
            // Storing the verdicts lets the loop vectorise, however `test` branches.
            let mut failures = [0_u64; BLOCK];
            for (index, failure) in failures[..rows.len()].iter_mut().enumerate() {
                *failure = u64::from(!test(row_of(&parts, index)));
            }
            passed &= failures.iter().sum::<u64>() == 0;
        },
    );
    passed
}

/// Replaces each number by its exponential.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn exp_each(numbers: &mut [f64]) {
    for number in numbers {
        *number = Polynomial::exp(*number);
    }
}

/// As [`exp_each`] but faster, for numbers that are at most 0.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn exp_each_negative(numbers: &mut [f64]) {
    for number in numbers {
        *number = Polynomial::exp_of_negative(*number);
    }
}

/// Replaces each number by its natural logarithm.
#[multiversion(targets("x86_64+avx2+fma"))]
pub fn ln_each(numbers: &mut [f64]) {
    for number in numbers {
        *number = Polynomial::ln(*number);
    }
}
