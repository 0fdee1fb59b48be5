//! Between values and nalgebra's types. A matrix is a vector of rows, and any nested sequence is read as one.

use std::cmp::Ordering;

use nalgebra::{DMatrix, DVector};
use smallvec::SmallVec;

use crate::fault::Result;
use crate::value::{Heap, Items, Value};

/// The numbers of a short vector stay off the Rust heap.
pub type Numbers = SmallVec<[f64; 16]>;

/// The items of a vector or a finite sequence. Any other value is a fault that says what was `wanted`.
pub fn read_sequence(heap: &mut Heap, value: Value, wanted: &str) -> Result<Items> {
    if value.is_sequential() { heap.items(value) } else { Err(heap.wrong(wanted, value)) }
}

pub fn read_numbers(heap: &mut Heap, value: Value) -> Result<Numbers> {
    let items = read_sequence(heap, value, "a vector of numbers")?;
    items.iter().map(|&item| heap.number(item).ok_or_else(|| heap.wrong("a vector of numbers", value))).collect()
}

pub fn read_vector(heap: &mut Heap, value: Value) -> Result<DVector<f64>> {
    Ok(DVector::from_column_slice(&read_numbers(heap, value)?))
}

pub fn read_matrix(heap: &mut Heap, value: Value) -> Result<DMatrix<f64>> {
    let rows = read_sequence(heap, value, "a matrix")?;
    let (mut numbers, mut width) = (Vec::new(), None);
    for &row in &rows {
        if !row.is_sequential() {
            return Err(heap.wrong("a matrix, which is a vector of rows", value));
        }
        let row = read_numbers(heap, row)?;
        if *width.get_or_insert(row.len()) != row.len() {
            return Err(heap.wrong("a matrix whose rows have one length", value));
        }
        heap.reserve(rows.len().saturating_mul(row.len()))?;
        numbers.extend(row);
    }
    Ok(DMatrix::from_row_slice(rows.len(), width.unwrap_or(0), &numbers))
}

pub fn vector_value<'a>(heap: &mut Heap, numbers: impl IntoIterator<Item = &'a f64>) -> Value {
    let items: Items = numbers.into_iter().copied().map(Value::float).collect();
    heap.vector(&items)
}

pub fn matrix_value(heap: &mut Heap, matrix: &DMatrix<f64>) -> Value {
    let rows: Items = matrix.row_iter().map(|row| vector_value(heap, row.iter())).collect();
    heap.vector(&rows)
}

/// Whether `matrix` is square and finite, and equal to its transpose but for rounding.
pub fn is_symmetric(matrix: &DMatrix<f64>) -> bool {
    let agrees = |i: usize, j: usize| {
        let size = matrix[(i, i)].abs().sqrt() * matrix[(j, j)].abs().sqrt();
        (matrix[(i, j)] - matrix[(j, i)]).abs() <= 1e-6 * size
    };
    matrix.is_square() && (0..matrix.nrows()).all(|i| (0..=i).all(|j| agrees(i, j)))
}

/// The lower triangular `L` for which `L L'` is `matrix`, if that is symmetric and positive definite.
pub fn cholesky_factor(matrix: &DMatrix<f64>) -> Option<DMatrix<f64>> {
    let factor = is_symmetric(matrix).then(|| matrix.clone().cholesky())??.unpack();
    factor.diagonal().iter().all(|&pivot| pivot > 0.0 && pivot.is_finite()).then_some(factor)
}

/// Whether a square `matrix` is finite and lower triangular, with a positive diagonal.
pub fn is_cholesky_factor(matrix: &DMatrix<f64>) -> bool {
    let fits = |row: usize, column: usize| match row.cmp(&column) {
        Ordering::Less => matrix[(row, column)] == 0.0,
        Ordering::Equal => matrix[(row, column)] > 0.0,
        Ordering::Greater => true,
    };
    matrix.iter().all(|entry| entry.is_finite())
        && (0..matrix.nrows()).all(|row| (0..matrix.ncols()).all(|column| fits(row, column)))
}

/// Mends a drawn `matrix` that is symmetric and positive definite but for rounding. `strengthen` makes its diagonal
/// weigh more, by a factor just above 1.
pub fn make_definite(matrix: &mut DMatrix<f64>, strengthen: impl Fn(&mut DMatrix<f64>, f64)) {
    matrix.fill_upper_triangle_with_lower_triangle();
    for doublings in 0..f64::MANTISSA_DIGITS {
        if cholesky_factor(matrix).is_some() {
            return;
        }
        strengthen(matrix, 1.0 + f64::EPSILON * (1_u64 << doublings) as f64);
    }
}
