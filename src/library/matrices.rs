//! The functions of `clojure.core.matrix`. A matrix is a vector of row vectors of doubles.

use nalgebra::{DMatrix, DVector, Dyn, LU};

use super::arithmetic::{ADD, DIVIDE, MULTIPLY, SUBTRACT};
use super::array::{Array, MOST_DIMENSIONS, Shape, room_for};
use super::{Argument, Context, Cost, Expansion, Linearity, builtins, pull_backs};
use crate::datum::symbol;
use crate::dist::arrays::{cholesky_factor, matrix_value, read_matrix, read_numbers, read_sequence, vector_value};
use crate::dist::is_whole;
use crate::fault::{Fault, Result};
use crate::math::hypot;
use crate::value::{Heap, Items, Value};

/// So many operations take long enough that a call to stop should be heard meanwhile.
const LONG_WORK: usize = 1 << 26;

/// A length or an index.
struct Size(usize);

impl Argument for Size {
    fn read(heap: &mut Heap, value: Value, name: &str) -> Result<Size> {
        let size = heap.number(value).filter(|&size| size >= 0.0 && is_whole(size));
        size.map(|size| Size(size as usize)).ok_or_else(|| heap.wrong(&format!("an integer from 0 for {name}"), value))
    }
}

struct Square(DMatrix<f64>);

impl Argument for Square {
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Square> {
        let matrix = read_matrix(heap, value)?;
        if matrix.is_square() && !matrix.is_empty() {
            Ok(Square(matrix))
        } else {
            Err(heap.wrong("a square matrix", value))
        }
    }
}

impl Square {
    /// Does cubic `work` on the matrix, which is counted against the run.
    fn factorised<T: Send + 'static>(
        self,
        cx: &mut Context,
        work: impl FnOnce(DMatrix<f64>) -> T + Send + 'static,
    ) -> Result<T> {
        let operations = self.0.len() * self.0.nrows();
        cx.steps += (operations / 64) as u64;
        if operations < LONG_WORK { Ok(work(self.0)) } else { cx.abandonable(move || work(self.0)) }
    }
}

/// The factors of `matrix`, unless it is singular as far as doubles can tell.
fn regular_factors(matrix: &DMatrix<f64>) -> Option<LU<f64, Dyn, Dyn>> {
    let factors = matrix.clone().lu();
    // Only a small pivot is worth the price of an inverse.
    let is_suspect = factors.u().diagonal().amin() <= 1e-6 * matrix.amax() && matrix.iter().all(|x| x.is_finite());
    (!is_suspect || condition(matrix.clone())? * matrix.nrows() as f64 * f64::EPSILON < 1.0).then_some(factors)
}

/// Bauer's condition number, the spectral radius of |M⁻¹| |M|, which no scaling of the rows or columns changes. A relative
/// change in the entries of about its inverse can make the matrix singular.
fn condition(mut matrix: DMatrix<f64>) -> Option<f64> {
    // Pivoting is misled by rows of unlike sizes.
    for mut row in matrix.row_iter_mut() {
        row /= row.amax().max(f64::MIN_POSITIVE);
    }
    let (mut direction, mut radius) = (DVector::repeat(matrix.nrows(), 1.0), 0.0);
    let (sizes, inverse_sizes) = (matrix.abs(), matrix.lu().try_inverse()?.abs());
    for _ in 0..8 {
        direction = &inverse_sizes * (&sizes * direction);
        radius = direction.amax();
        direction /= radius;
    }
    Some(radius)
}

/// Combines `first` with each of `more` in turn.
fn fold(
    cx: &mut Context,
    first: Array,
    more: &[Value],
    combine: impl Fn(&mut Context, Array, Array) -> Result<Array>,
) -> Result<Value> {
    let mut result = first;
    for (index, &next) in more.iter().enumerate() {
        let next = Array::of(&mut cx.heap, next, false).map_err(|fault| fault.argument(index + 1))?;
        result = combine(cx, result, next)?;
    }
    result.value(&mut cx.heap)
}

fn by_element(cx: &mut Context, first: Array, more: &[Value], operation: impl Fn(f64, f64) -> f64) -> Result<Value> {
    fold(cx, first, more, |_, a, b| a.combine(b, &operation))
}

/// Sums over the last axis of `a` and the first of `b`.
fn product(cx: &mut Context, a: Array, b: Array) -> Result<Array> {
    let (Some((&inner, outer_a)), Some((&inner_b, outer_b))) = (a.shape.split_last(), b.shape.split_first()) else {
        return a.combine(b, |a, b| a * b);
    };
    if inner != inner_b {
        return Err(a.mismatch(&b));
    }
    let shape = joined(outer_a, outer_b)?;
    let (size, columns) = (room_for(&cx.heap, &shape)?, outer_b.iter().product::<usize>());
    cx.steps += (size * inner / 64) as u64;
    let mut result = Array::new(&shape, std::iter::repeat_n(0.0, size));
    // nalgebra's product would use fused multiply-adds where a machine has them, and so change the bits.
    for (row, sums) in a.numbers.chunks(inner.max(1)).zip(result.numbers.chunks_mut(columns.max(1))) {
        if size * inner >= LONG_WORK {
            cx.check_stop()?;
        }
        for (factor, terms) in row.iter().zip(b.numbers.chunks(columns)) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
    }
    Ok(result)
}

fn joined(first: &[usize], second: &[usize]) -> Result<Shape> {
    match first.len() + second.len() {
        ..=MOST_DIMENSIONS => Ok(first.iter().chain(second).copied().collect()),
        count => Err(Fault::needs(format!("at most {MOST_DIMENSIONS} dimensions, but got {count}"))),
    }
}

fn build(heap: &mut Heap, rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Value> {
    let size = room_for(heap, &[rows, columns])?;
    Array::new(&[rows, columns], (0..size).map(|index| entry(index / columns, index % columns))).value(heap)
}

/// The item at `index` along the first axis, as it is.
fn slice(heap: &mut Heap, array: Value, index: usize) -> Result<Value> {
    if !array.is_sequential() {
        return Err(heap.wrong("a vector or a matrix", array));
    }
    let items = heap.sequence(array)?;
    let rest = heap.skip(items, index)?;
    let outside = || Fault::new(format!("index {index} is outside {}", heap.describe(array)));
    heap.split(rest)?.map(|(item, _)| item).ok_or_else(outside)
}

fn length(heap: &Heap, array: Value) -> Result<Value> {
    match heap.length(array) {
        Some(length) => Ok(Value::int(length as i64)),
        None if array.is_seq() => Err(heap.uncounted(array)),
        None => Err(heap.wrong("a vector or a matrix", array)),
    }
}

builtins! {
    /// Nested sequences of numbers, as nested vectors of doubles.
    #[example("(matrix '((1 2) (3 4)))" => "[[1.0 2.0] [3.0 4.0]]")]
    Pure "matrix"(cx, a: Array) [linearity: Linearity::Joint, expansion: Expansion::Rearrangement] {
        a.value(&mut cx.heap)
    }

    /// The elements of `a` in one vector, row after row.
    #[example("(to-vector [[1 2] [3 4]])" => "[1.0 2.0 3.0 4.0]")]
    Pure "to-vector"(cx, a: Array) [linearity: Linearity::Joint, expansion: Expansion::Rearrangement] {
        Ok(vector_value(&mut cx.heap, &a.numbers))
    }

    /// The first elements of `a`, laid out in `shape`.
    #[example("(reshape [1 2 3 4] [2 2])" => "[[1.0 2.0] [3.0 4.0]]")]
    Pure "reshape"(cx, a: Array, shape: Items) [linearity: Linearity::Only(0), pull_back: Some(pull_backs::reshape)] {
        let lengths = shape.iter().map(|&length| Ok(Size::read(&mut cx.heap, length, "a length")?.0));
        let shape = joined(&lengths.collect::<Result<Shape>>().map_err(|fault| fault.argument(1))?, &[])?;
        let size = room_for(&cx.heap, &shape)?;
        if size > a.numbers.len() {
            return Err(Fault::needs(format!("{size} elements for that shape, but got {}", a.numbers.len())));
        }
        Array::new(&shape, a.numbers.into_iter().take(size)).value(&mut cx.heap)
    }

    /// A vector of `n` zeros.
    #[example("(zero-vector 2)" => "[0.0 0.0]")]
    Pure "zero-vector"(cx, n: Size) {
        Array::new(&[n.0], std::iter::repeat_n(0.0, room_for(&cx.heap, &[n.0])?)).value(&mut cx.heap)
    }

    /// A matrix of zeros.
    #[example("(zero-matrix 1 2)" => "[[0.0 0.0]]")]
    Pure "zero-matrix"(cx, rows: Size, columns: Size) { build(&mut cx.heap, rows.0, columns.0, |_, _| 0.0) }

    /// The `n` by `n` matrix with ones on its diagonal. Of two arguments the second is the size, since core.matrix takes
    /// the first for an implementation.
    #[example("(identity-matrix 2)" => "[[1.0 0.0] [0.0 1.0]]")]
    Pure "identity-matrix"(cx, n: Value, size: Option<Size>) {
        let Size(n) = size.map_or_else(|| Size::read(&mut cx.heap, n, "n").map_err(|fault| fault.argument(0)), Ok)?;
        build(&mut cx.heap, n, n, |row, column| f64::from(row == column))
    }

    /// The matrix with the vector `v` on its diagonal, and zeros elsewhere.
    #[example("(diagonal-matrix [2 3])" => "[[2.0 0.0] [0.0 3.0]]")]
    Pure "diagonal-matrix"(cx, v: Value) [linearity: Linearity::Joint, pull_back: Some(pull_backs::diagonal_matrix)] {
        let v = read_numbers(&mut cx.heap, v)?;
        build(&mut cx.heap, v.len(), v.len(), |row, column| if row == column { v[row] } else { 0.0 })
    }

    /// The length of each axis, or nil for a number.
    #[example("(shape [[1 2 3] [4 5 6]])" => "[2 3]")]
    Pure "shape"(cx, a: Array) [linearity: Linearity::Joint] {
        let lengths: Items = a.shape.iter().map(|&length| Value::int(length as i64)).collect();
        Ok(if lengths.is_empty() { Value::NIL } else { cx.heap.vector(&lengths) })
    }

    /// The number of rows.
    #[example("(row-count [[1 2]])" => "1")]
    Pure "row-count"(cx, m: Value) [moves_numbers: true] { length(&cx.heap, m) }

    /// The number of columns.
    #[example("(column-count [[1 2]])" => "2")]
    Pure "column-count"(cx, m: Value) [moves_numbers: true] {
        let row = slice(&mut cx.heap, m, 0)?;
        if row.is_sequential() { length(&cx.heap, row) } else { Err(cx.heap.wrong("a matrix", m)) }
    }

    /// The number of elements.
    #[example("(ecount [[1 2] [3 4]])" => "4")]
    Pure "ecount"(_, a: Array) [linearity: Linearity::Joint] { Ok(Value::int(a.numbers.len() as i64)) }

    /// The element at the indices, one for each axis.
    #[example("(mget [[1 2] [3 4]] 1 0)" => "3")]
    Pure "mget"(cx, a: Value, indices: &[Value]) [moves_numbers: true] {
        indices.iter().enumerate().try_fold(a, |part, (place, &index)| {
            let index = Size::read(&mut cx.heap, index, "an index").map_err(|fault| fault.argument(place + 1))?;
            slice(&mut cx.heap, part, index.0)
        })
    }

    /// Row `i`, from 0.
    #[example("(get-row [[1 2] [3 4]] 1)" => "[3 4]")]
    Pure "get-row"(cx, m: Value, i: Size) [moves_numbers: true] { slice(&mut cx.heap, m, i.0) }

    /// Column `j`, from 0.
    #[example("(get-column [[1 2] [3 4]] 1)" => "[2 4]")]
    Pure "get-column"(cx, m: Value, j: Size) [moves_numbers: true] {
        let rows = read_sequence(&mut cx.heap, m, "a matrix")?;
        let column = rows.iter().map(|&row| slice(&mut cx.heap, row, j.0)).collect::<Result<Items>>()?;
        Ok(cx.heap.vector(&column))
    }

    /// The vector on the main diagonal.
    #[example("(diagonal [[1 2] [3 4]])" => "[1.0 4.0]")]
    Pure "diagonal"(cx, m: Value) [linearity: Linearity::Joint, pull_back: Some(pull_backs::diagonal)] {
        let m = read_matrix(&mut cx.heap, m)?;
        Ok(vector_value(&mut cx.heap, (0..m.nrows().min(m.ncols())).map(|index| &m[(index, index)])))
    }

    /// The matrix whose rows are the columns of `a`. A vector stays as it is.
    #[example("(transpose [[1 2]])" => "[[1.0] [2.0]]")]
    Pure "transpose"(cx, a: Array) [linearity: Linearity::Joint, expansion: Expansion::Rearrangement] {
        match a.shape[..] {
            [] | [_] => a.value(&mut cx.heap),
            [rows, columns] => build(&mut cx.heap, columns, rows, |column, row| a.numbers[row * columns + column]),
            _ => Err(Fault::needs(format!("a vector or a matrix, but got {}", a.describe()))),
        }
    }

    /// The sum by element. A number or a row is repeated to fit.
    #[example("(add [[1 2] [3 4]] [10 20])" => "[[11.0 22.0] [13.0 24.0]]")]
    Pure "add"(cx, a: Array, more: &[Value]) [
        linearity: Linearity::Joint, cost: Cost::Small, expansion: Expansion::Elementwise(&ADD)
    ] {
        by_element(cx, a, more, |a, b| a + b)
    }

    /// The difference by element, or with one argument its negative.
    #[example("(sub [1 2] 1)" => "[0.0 1.0]")]
    Pure "sub"(cx, a: Array, more: &[Value]) [
        linearity: Linearity::Joint, expansion: Expansion::Elementwise(&SUBTRACT)
    ] {
        by_element(cx, if more.is_empty() { a.map(|x| -x) } else { a }, more, |a, b| a - b)
    }

    /// The product by element. `mmul` is the matrix product.
    #[example("(mul [1 2] [3 4])" => "[3.0 8.0]")]
    Pure "mul"(cx, a: Array, more: &[Value]) [
        linearity: Linearity::Each, expansion: Expansion::Elementwise(&MULTIPLY)
    ] {
        by_element(cx, a, more, |a, b| a * b)
    }

    /// The quotient by element, or with one argument one over each.
    #[example("(div [1 2] 4)" => "[0.25 0.5]")]
    Pure "div"(cx, a: Array, more: &[Value]) [
        linearity: Linearity::Only(0), expansion: Expansion::Elementwise(&DIVIDE)
    ] {
        by_element(cx, if more.is_empty() { a.map(f64::recip) } else { a }, more, |a, b| a / b)
    }

    /// The matrix product of numbers, vectors and matrices. Two vectors give their dot product.
    #[example("(mmul [[1 2] [3 4]] [1 -1])" => "[-1.0 -1.0]")]
    Pure "mmul"(cx, a: Array, more: &[Value]) [
        linearity: Linearity::Each, pull_back: Some(pull_backs::product), expansion: Expansion::Product
    ] {
        fold(cx, a, more, product)
    }

    /// The dot product.
    #[example("(dot [1 2 3] [4 5 6])" => "32.0")]
    Pure "dot"(cx, a: Array, b: Array) [linearity: Linearity::Each, cost: Cost::Small, expansion: Expansion::Product] {
        product(cx, a, b)?.value(&mut cx.heap)
    }

    /// The table of each element of `a` times each of `b`.
    #[example("(outer-product [1 2] [3 4])" => "[[3.0 4.0] [6.0 8.0]]")]
    Pure "outer-product"(cx, a: Array, b: Array) [
        linearity: Linearity::Each, pull_back: Some(pull_backs::outer_product)
    ] {
        let shape = joined(&a.shape, &b.shape)?;
        room_for(&cx.heap, &shape)?;
        Array::new(&shape, a.numbers.iter().flat_map(|x| b.numbers.iter().map(move |y| x * y))).value(&mut cx.heap)
    }

    /// The sum of all the elements.
    #[example("(esum [[1 2] [3 4]])" => "10.0")]
    Pure "esum"(_, a: Array) [linearity: Linearity::Joint, pull_back: Some(pull_backs::sum)] {
        Ok(Value::float(a.numbers.iter().fold(0.0, |sum, x| sum + x)))
    }

    /// The length of a vector, or the Frobenius norm of a matrix.
    #[example("(norm [3 4])" => "5.0")]
    Pure "norm"(_, a: Array) [pull_back: Some(pull_backs::norm)] { Ok(Value::float(a.numbers.into_iter().fold(0.0, hypot))) }

    /// The sum of the diagonal.
    #[example("(trace [[1 2] [3 4]])" => "5.0")]
    Pure "trace"(_, m: Square) [linearity: Linearity::Joint, pull_back: Some(pull_backs::diagonal)] {
        Ok(Value::float(m.0.trace()))
    }

    /// The determinant.
    #[example("(det [[1 2] [3 4]])" => "-2.0")]
    Pure "det"(cx, m: Square) [pull_back: Some(pull_backs::determinant)] { m.factorised(cx, |m| m.determinant()).map(Value::float) }

    /// The inverse, or nil if `m` is singular, or within rounding of that. `solve` is quicker and more accurate than
    /// multiplying by it.
    #[example("(inverse [[2 0] [0 4]])" => "[[0.5 0.0] [0.0 0.25]]")]
    Pure "inverse"(cx, m: Square) [pull_back: Some(pull_backs::inverse)] {
        let inverse = m.factorised(cx, |m| regular_factors(&m)?.try_inverse())?;
        Ok(inverse.map_or(Value::NIL, |inverse| matrix_value(&mut cx.heap, &inverse.add_scalar(0.0))))
    }

    /// The vector or matrix x for which `(mmul m x)` is `b`, or nil if `m` is singular.
    #[example("(solve [[2 0] [0 4]] [1 1])" => "[0.5 0.25]")]
    Pure "solve"(cx, m: Square, b: Array) [linearity: Linearity::Only(1), pull_back: Some(pull_backs::solve)] {
        let rows = m.0.nrows();
        if b.shape.first() != Some(&rows) {
            return Err(Array::from_matrix(&m.0).mismatch(&b));
        }
        let sides = b.to_matrix(rows, b.numbers.len() / rows);
        let Some(solution) = m.factorised(cx, move |m| regular_factors(&m)?.solve(&sides))? else { return Ok(Value::NIL) };
        Array { shape: b.shape, ..Array::from_matrix(&solution) }.value(&mut cx.heap)
    }

    /// A map of the lower triangular `:L` and its transpose `:L*`, whose product is `m`. It is nil unless `m` is
    /// symmetric and positive definite.
    #[example("(:L (cholesky [[4 2] [2 2]]))" => "[[2.0 0.0] [1.0 1.0]]")]
    Pure "cholesky"(cx, m: Square) [pull_back: Some(pull_backs::cholesky)] {
        let Some(lower) = m.factorised(cx, |m| cholesky_factor(&m))? else { return Ok(Value::NIL) };
        let [upper, lower] = [lower.transpose(), lower].map(|factor| matrix_value(&mut cx.heap, &factor));
        Ok(cx.heap.map(&[Value::keyword(symbol!("L")), lower, Value::keyword(symbol!("L*")), upper]))
    }

    /// The x for which L x is `b`, given the `rows` of a lower triangular L, each as far as the diagonal.
    Pure "%forward-solve"(cx, rows: Items, b: Value) {
        let mut solution = read_numbers(&mut cx.heap, b)?;
        for (index, &row) in rows.iter().enumerate().take(solution.len()) {
            let row = read_numbers(&mut cx.heap, row)?;
            let known: f64 = row.iter().zip(&solution[..index]).map(|(entry, x)| entry * x).sum();
            solution[index] = (solution[index] - known) / row.get(index).unwrap_or(&f64::NAN);
        }
        Ok(vector_value(&mut cx.heap, &solution))
    }
}
