//! Between values and nalgebra's types. A matrix is a vector of rows, and any nested sequence is read as one.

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
