//! Columns of results, as numpy's arrays.

use pyo3::buffer::{Element, PyBuffer};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyTuple};
use verger::{Datum, Fault, Result};

use crate::values::Writer;

/// An array of results may have this many cells, which take 4 GiB.
const MOST_CELLS: usize = 1 << 29;

pub trait Cell: Element {
    const DTYPE: &str;
}

impl Cell for f64 {
    const DTYPE: &str = "float64";
}

impl Cell for i64 {
    const DTYPE: &str = "int64";
}

/// The array of this `shape`, whose `cells` are in the order of its rows.
pub fn array<'py, T: Cell>(py: Python<'py>, shape: &[usize], cells: &[T]) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, T::DTYPE))?;
    if !cells.is_empty() {
        PyBuffer::get(&array)?.copy_from_slice(py, cells)?;
    }
    Ok(array)
}

pub fn vector<'py, T: Cell>(py: Python<'py>, cells: impl IntoIterator<Item = T>) -> PyResult<Bound<'py, PyAny>> {
    let cells = Vec::from_iter(cells);
    array(py, &[cells.len()], &cells)
}

/// The cells of an array of this `shape`, unless they would be too many.
pub fn filled(shape: &[usize], cell: f64) -> Result<Vec<f64>> {
    match shape.iter().try_fold(1_usize, |cells, &length| cells.checked_mul(length)) {
        Some(cells @ ..=MOST_CELLS) => Ok(vec![cell; cells]),
        _ => Err(Fault::new(format!("an array of the shape {shape:?} would take more than 4 GiB"))
            .help("predict less, or take fewer draws")),
    }
}

/// An array if the `cells` are all integers, or all numbers or nil; and otherwise a list.
pub fn column<'d, 'py>(
    writer: &mut Writer<'py>,
    cells: impl Iterator<Item = &'d Datum> + Clone,
) -> PyResult<Bound<'py, PyAny>> {
    let integer = |cell: &Datum| if let Datum::Int(number) = cell { Some(*number) } else { None };
    let double = |cell: &Datum| if let Datum::Nil = cell { Some(f64::NAN) } else { cell.as_f64() };
    if let Some(integers) = cells.clone().map(integer).collect::<Option<Vec<_>>>() {
        return vector(writer.py, integers);
    }
    if let Some(doubles) = cells.clone().map(double).collect::<Option<Vec<_>>>() {
        return vector(writer.py, doubles);
    }
    let objects = cells.map(|cell| writer.cell(cell)).collect::<PyResult<Vec<_>>>()?;
    Ok(PyList::new(writer.py, objects)?.into_any())
}
