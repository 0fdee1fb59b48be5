//! The derivatives of the functions of whole arrays (Giles 2008). Each is a [`PullBack`](super::properties::PullBack).

use nalgebra::DMatrix;

use super::Context;
use super::array::Array;
use crate::dist::arrays::{cholesky_factor, matrix_value, read_matrix};
use crate::math::{self, add_product, exp, long_dot, packed_row, pull_back_packed};
use crate::value::Value;

/// An array in the shape of `argument`, with `partial` of each place and the number there.
fn by_entry(cx: &mut Context, argument: Value, partial: impl Fn(&Array, usize) -> f64) -> Option<Value> {
    let array = Array::of(&mut cx.heap, argument, false).ok()?;
    Array::new(&array.shape, (0..array.numbers.len()).map(|place| partial(&array, place))).value(&mut cx.heap).ok()
}

pub fn reshape(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    by_entry(cx, arguments[0], |_, place| adjoints.get(place).copied().unwrap_or(0.0))
}

pub fn diagonal_matrix(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    by_entry(cx, arguments[0], |vector, place| adjoints[place * (vector.numbers.len() + 1)])
}

/// For the diagonal, or for its sum.
pub fn diagonal(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    by_entry(cx, arguments[0], |matrix, place| {
        let (row, column) = (place / matrix.shape[1], place % matrix.shape[1]);
        if row == column { adjoints[row % adjoints.len()] } else { 0.0 }
    })
}

pub fn sum(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    by_entry(cx, arguments[0], |_, _| adjoints[0])
}

pub fn mean(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    by_entry(cx, arguments[0], |array, place| adjoints[place % adjoints.len()] / array.shape[0] as f64)
}

pub fn norm(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    let norm = Array::of(&mut cx.heap, arguments[0], false).ok()?.numbers.into_iter().fold(0.0, math::hypot);
    by_entry(cx, arguments[0], |array, place| adjoints[0] * array.numbers[place] / norm)
}

pub fn log_sum_exp(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    let &[logs] = arguments else { return None };
    let total = math::log_sum_exp(&Array::of(&mut cx.heap, logs, false).ok()?.numbers);
    by_entry(cx, logs, |logs, place| adjoints[0] * exp(logs.numbers[place] - total))
}

pub fn product(cx: &mut Context, arguments: &[Value], adjoints: &[f64], by: usize) -> Option<Value> {
    let [a, b] = two_arrays(cx, arguments)?;
    let inner = *a.shape.last().filter(|_| !b.shape.is_empty())?;
    of_product(cx, [a, b], inner, adjoints, by)
}

pub fn outer_product(cx: &mut Context, arguments: &[Value], adjoints: &[f64], by: usize) -> Option<Value> {
    let arrays = two_arrays(cx, arguments)?;
    of_product(cx, arrays, 1, adjoints, by)
}

fn two_arrays(cx: &mut Context, arguments: &[Value]) -> Option<[Array; 2]> {
    let &[a, b] = arguments else { return None };
    let arrays = [Array::of(&mut cx.heap, a, false).ok()?, Array::of(&mut cx.heap, b, false).ok()?];
    arrays.iter().all(|array| !array.numbers.is_empty()).then_some(arrays)
}

/// For the product of a matrix with so many `inner` columns and one with so many rows.
fn of_product(cx: &mut Context, [a, b]: [Array; 2], inner: usize, adjoints: &[f64], by: usize) -> Option<Value> {
    let columns = b.numbers.len() / inner;
    let partials = if by == 0 {
        let rows =
            adjoints.chunks(columns).flat_map(|row| b.numbers.chunks(columns).map(move |other| long_dot(row, other)));
        Array::new(&a.shape, rows)
    } else {
        let mut partials = b.map(|_| 0.0);
        for (column, sums) in partials.numbers.chunks_mut(columns).enumerate() {
            let weights: Vec<f64> = a.numbers[column..].iter().step_by(inner).copied().collect();
            add_product(&weights, adjoints, sums);
        }
        partials
    };
    partials.value(&mut cx.heap).ok()
}

pub fn determinant(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    let factors = read_matrix(&mut cx.heap, arguments[0]).ok()?.transpose().lu();
    Some(matrix_value(&mut cx.heap, &(factors.try_inverse()? * (adjoints[0] * factors.determinant()))))
}

pub fn inverse(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    let transposed = read_matrix(&mut cx.heap, arguments[0]).ok()?.transpose().lu().try_inverse()?;
    let adjoints = DMatrix::from_row_slice(transposed.nrows(), transposed.ncols(), adjoints);
    Some(matrix_value(&mut cx.heap, &-(&transposed * adjoints * &transposed)))
}

pub fn solve(cx: &mut Context, arguments: &[Value], adjoints: &[f64], by: usize) -> Option<Value> {
    let [matrix, sides] = two_arrays(cx, arguments)?;
    let (rows, columns) = (matrix.shape[0], adjoints.len() / matrix.shape[0]);
    let matrix = matrix.to_matrix(rows, rows);
    let by_sides = matrix.transpose().lu().solve(&DMatrix::from_row_slice(rows, columns, adjoints))?;
    if by == 1 {
        return Array { shape: sides.shape, ..Array::from_matrix(&by_sides) }.value(&mut cx.heap).ok();
    }
    let solution = matrix.lu().solve(&sides.to_matrix(rows, columns))?;
    Some(matrix_value(&mut cx.heap, &-(by_sides * solution.transpose())))
}

/// The factor reads only the lower triangle. The result has it first, and then its transpose.
pub fn cholesky(cx: &mut Context, arguments: &[Value], adjoints: &[f64], _: usize) -> Option<Value> {
    let factor = cholesky_factor(&read_matrix(&mut cx.heap, arguments[0]).ok()?)?;
    let size = factor.nrows();
    let (lower, upper) = adjoints.split_at(size * size);
    let places = (0..size).flat_map(|row| (0..=row).map(move |column| (row, column)));
    let factor: Vec<f64> = places.clone().map(|place| factor[place]).collect();
    let mut partials: Vec<f64> =
        places.map(|(row, column)| lower[row * size + column] + upper[column * size + row]).collect();
    pull_back_packed(&factor, &mut partials, size);
    by_entry(cx, arguments[0], |_, place| partials[packed_row(place / size)].get(place % size).copied().unwrap_or(0.0))
}
