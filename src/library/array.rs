//! Numbers, vectors, matrices and deeper arrays as one type, for arithmetic by element.

use nalgebra::DMatrix;
use smallvec::SmallVec;

use super::Argument;
use crate::dist::arrays::{Numbers, vector_value};
use crate::fault::{Fault, Result};
use crate::value::{Heap, Items, Value};

pub const MOST_DIMENSIONS: usize = 32;

pub type Shape = SmallVec<[usize; 4]>;

/// Numbers in row-major order. A plain number has an empty shape.
#[derive(Clone)]
pub struct Array {
    pub shape: Shape,
    pub numbers: Numbers,
}

impl Argument for Array {
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Array> {
        Array::of(heap, value, false)
    }
}

/// The number of elements in `shape`, if there is room for them.
pub fn room_for(heap: &Heap, shape: &[usize]) -> Result<usize> {
    // An empty row still takes a cell.
    heap.reserve(shape.iter().fold(1_usize, |cells, &length| cells.saturating_mul(length.max(1))))?;
    Ok(shape.iter().product())
}

impl Array {
    /// Reads nested sequences of numbers. With `truths`, false and true count as 0 and 1.
    pub fn of(heap: &mut Heap, value: Value, truths: bool) -> Result<Array> {
        let (mut shape, mut first) = (Shape::new(), value);
        while first.is_sequential() && shape.len() < MOST_DIMENSIONS {
            shape.push(heap.length(first).ok_or_else(|| heap.uncounted(first))?);
            first = heap.walk(first).next().unwrap_or_default();
        }
        let mut numbers = Numbers::with_capacity(room_for(heap, &shape)?);
        flatten(heap, value, &shape, truths, &mut numbers)?;
        Ok(Array { shape, numbers })
    }

    pub fn new(shape: &[usize], numbers: impl IntoIterator<Item = f64>) -> Array {
        Array { shape: shape.into(), numbers: numbers.into_iter().collect() }
    }

    pub fn from_matrix(matrix: &DMatrix<f64>) -> Array {
        Array::new(&[matrix.nrows(), matrix.ncols()], matrix.transpose().iter().copied())
    }

    pub fn to_matrix(&self, rows: usize, columns: usize) -> DMatrix<f64> {
        DMatrix::from_row_slice(rows, columns, &self.numbers)
    }

    pub fn value(&self, heap: &mut Heap) -> Result<Value> {
        room_for(heap, &self.shape)?;
        Ok(nest(heap, &self.shape, &self.numbers))
    }

    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Array {
        self.numbers.iter_mut().for_each(|number| *number = change(*number));
        self
    }

    /// `operation` by element. A number or a row is repeated to match the other side.
    pub fn combine(self, other: Array, operation: impl Fn(f64, f64) -> f64) -> Result<Array> {
        let (larger, smaller) = if self.shape.len() < other.shape.len() { (&other, &self) } else { (&self, &other) };
        if !larger.shape.ends_with(&smaller.shape) {
            return Err(self.mismatch(&other));
        }
        let pairs = self.numbers.iter().cycle().zip(other.numbers.iter().cycle()).take(larger.numbers.len());
        Ok(Array::new(&larger.shape, pairs.map(|(&a, &b)| operation(a, b))))
    }

    #[cold]
    pub fn mismatch(&self, other: &Array) -> Fault {
        Fault::needs(format!("shapes that fit, but got {} and {}", self.describe(), other.describe()))
    }

    pub fn describe(&self) -> String {
        match self.shape[..] {
            [] => "a number".into(),
            [length] => format!("a vector of {length}"),
            [rows, columns] => format!("a {rows} by {columns} matrix"),
            _ => format!("an array of shape {:?}", self.shape),
        }
    }
}

fn flatten(heap: &Heap, value: Value, shape: &[usize], truths: bool, numbers: &mut Numbers) -> Result<()> {
    let Some((&length, inner)) = shape.split_first() else {
        let number = heap.number(value).or_else(|| value.as_bool().filter(|_| truths).map(f64::from));
        numbers.push(number.ok_or_else(|| heap.wrong("numbers", value))?);
        return Ok(());
    };
    match heap.length(value) {
        Some(found) if found == length => {
            heap.walk(value).try_for_each(|part| flatten(heap, part, inner, truths, numbers))
        }
        None if value.is_seq() => Err(heap.uncounted(value)),
        _ => Err(heap.wrong(&format!("rows that all have {length} items"), value)),
    }
}

fn nest(heap: &mut Heap, shape: &[usize], numbers: &[f64]) -> Value {
    match shape {
        [] => Value::float(numbers[0]),
        [_] => vector_value(heap, numbers),
        [length, inner @ ..] => {
            let size: usize = inner.iter().product();
            let parts: Items = (0..*length).map(|index| nest(heap, inner, &numbers[index * size..][..size])).collect();
            heap.vector(&parts)
        }
    }
}
