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

/// Some columns, to be read a block at a time.
struct Blocks<'a, const N: usize> {
    columns: [Column<'a>; N],
    repeated: [[f64; BLOCK]; N],
}

impl<'a, const N: usize> Blocks<'a, N> {
    #[inline(always)]
    fn of(columns: [Column<'a>; N]) -> Self {
        let mut repeated = [[0.0; BLOCK]; N];
        for (block, column) in repeated.iter_mut().zip(columns) {
            block.fill(column.shared().unwrap_or_default());
        }
        Blocks { columns, repeated }
    }

    /// The numbers of each column from row `start` on.
    #[inline(always)]
    fn parts(&self, start: usize) -> [&[f64]; N] {
        let mut parts: [&[f64]; N] = [&[]; N];
        for ((part, column), repeated) in parts.iter_mut().zip(self.columns).zip(&self.repeated) {
            *part = if let Column::Each(numbers) = column { &numbers[start..] } else { repeated };
        }
        parts
    }
}

/// Replaces each entry of `results` by `update` of it and of its row of `parts`.
///
/// The parts are four plain slices, some of them repeats, since only then does the compiler drop their bounds checks.
#[inline(always)]
fn update_block<const N: usize, T: Copy>(parts: [&[f64]; N], results: &mut [T], update: &impl Fn(T, [f64; N]) -> T) {
    const { assert!(N <= 4) };
    let (a, b, c, d) = (parts[0], parts[1 % N], parts[2 % N], parts[3 % N]);
    let count = results.len();
    let (a, b, c, d) = (&a[..count], &b[..count], &c[..count], &d[..count]);
    for index in 0..count {
        let mut row = [0.0; N];
        row.copy_from_slice(&[a[index], b[index], c[index], d[index]][..N]);
        results[index] = update(results[index], row);
    }
}

/// Replaces each entry of `results` by `update` of it and of its row of `columns`.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn update_rows<const N: usize, F: Fn(f64, [f64; N]) -> f64>(columns: [Column; N], results: &mut [f64], update: F) {
    let blocks = Blocks::of(columns);
    for (number, results) in results.chunks_mut(BLOCK).enumerate() {
        update_block(blocks.parts(number * BLOCK), results, &update);
    }
}

/// Sets each entry of `results` to `compute` of its row of `columns`.
#[inline(always)]
pub fn fill_rows<const N: usize>(columns: [Column; N], results: &mut [f64], compute: impl Fn([f64; N]) -> f64) {
    update_rows(
        columns,
        results,
        #[inline(always)]
        |_, row| compute(row),
    );
}

/// Whether each of the first `rows` rows of `columns` passes `test`.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn all_rows<const N: usize, F: Fn([f64; N]) -> bool>(columns: [Column; N], rows: usize, test: F) -> bool {
    if let [Column::Each(numbers)] = columns[..] {
        return numbers[..rows].iter().fold(0, |failed, &number| failed | u64::from(!test([number; N]))) == 0;
    }
    // Storing the verdicts lets the loop vectorise, however `test` branches.
    let (blocks, mut failures) = (Blocks::of(columns), [0_u64; BLOCK]);
    for start in (0..rows).step_by(BLOCK) {
        let failures = &mut failures[..BLOCK.min(rows - start)];
        update_block(blocks.parts(start), failures, &|failed, row| failed | u64::from(!test(row)));
    }
    failures.iter().sum::<u64>() == 0
}

/// Replaces each number by its exponential.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn exp_each(numbers: &mut [f64]) {
    for number in numbers {
        *number = Polynomial::exp(*number);
    }
}

/// As [`exp_each`] but faster, for numbers that are at most 0.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn exp_each_negative(numbers: &mut [f64]) {
    for number in numbers {
        *number = Polynomial::exp_of_negative(*number);
    }
}

/// Replaces each number by its natural logarithm.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn ln_each(numbers: &mut [f64]) {
    for number in numbers {
        *number = Polynomial::ln(*number);
    }
}
