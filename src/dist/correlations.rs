//! The prior of Lewandowski, Kurowicka and Joe (2009) on correlation matrices, and the same on their Cholesky factors.
//!
//! The cells of both are `[name, size, eta, log of the normalising constant]`.

use nalgebra::DMatrix;

use super::arrays::{cholesky_factor, is_cholesky_factor, make_definite, matrix_value, read_matrix};
use super::declare::{families, hide, number_in};
use super::domain::Domain;
use super::family::scored_matrix;
use super::multivariate::{inverse, log_volume};
use super::samplers::{self, standard_normal};
use super::{Family, Support, Variable};
use crate::fault::Result;
use crate::math::special::{LN_PI, digamma, ln_gamma_step};
use crate::math::{exp, ln};
use crate::random::Rng;
use crate::value::{Heap, Value};

families! {
    /// A `size` by `size` correlation matrix, whose density is in proportion to its determinant to the power eta - 1.
    /// With an `eta` of 1 all are alike, and a greater one favours weak correlations.
    #[example("(mean (lkj 2 4))" => "[[1.0 0.0] [0.0 1.0]]")]
    Lkj "lkj"(size, eta)

    /// The lower Cholesky factor of a draw from `(lkj size eta)`, for `mvn-cholesky`.
    #[example("(first (sample* (lkj-cholesky 3 2)))" => "[1.0 0.0 0.0]")]
    LkjCholesky "lkj-cholesky"(size, eta)
}

/// How far from 1 rounding may leave an entry of a correlation matrix's diagonal.
const TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy)]
struct Shape {
    size: usize,
    eta: f64,
    log_constant: f64,
}

impl Shape {
    fn of(heap: &Heap, dist: Value) -> Shape {
        let cells = heap.cells(dist);
        Shape { size: cells[1].bits() as usize, eta: number_in(cells[2]), log_constant: number_in(cells[3]) }
    }

    /// For each row of a factor but the first, the shapes of the beta distribution of the square of its last entry.
    fn betas(self) -> impl Iterator<Item = (f64, f64)> {
        (1..self.size).map(move |row| (self.eta + 0.5 * (self.size - 1 - row) as f64, 0.5 * row as f64))
    }

    /// The log density of the correlation matrix that has this factor.
    fn log_density(self, factor: &DMatrix<f64>) -> f64 {
        if factor.row_iter().any(|row| (row.norm_squared() - 1.0).abs() > TOLERANCE) {
            return f64::NEG_INFINITY;
        }
        self.log_constant + 2.0 * (self.eta - 1.0) * log_volume(factor)
    }

    fn partial_by_eta(self, factor: &DMatrix<f64>) -> Value {
        let of_constant: f64 = self.betas().map(|(a, b)| digamma(a + b) - digamma(a)).sum();
        Value::float(of_constant + 2.0 * log_volume(factor))
    }

    /// The power of a row's last entry in the Jacobian from a factor to its matrix.
    fn jacobian_power(self, row: usize) -> f64 {
        (self.size - 1 - row) as f64
    }

    /// By the onion method, with each row a normalised vector of Gaussians and one chi variable.
    fn draw_factor(self, rng: &mut Rng) -> DMatrix<f64> {
        let mut factor = DMatrix::identity(self.size, self.size);
        for (row, (shape, _)) in (1..).zip(self.betas()) {
            (0..row).for_each(|column| factor[(row, column)] = standard_normal(rng));
            factor[(row, row)] = samplers::gamma(shape, 0.5, rng).sqrt();
            factor.row_mut(row).normalize_mut();
        }
        factor
    }
}

fn build(family: &impl Family, heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
    let size = Domain::Count.read(heap, arguments[0], "size").map_err(|fault| fault.argument(0))? as usize;
    if size == 0 {
        return Err(heap.wrong("a size of at least 1", arguments[0]).argument(0));
    }
    let eta = Domain::Shape.read(heap, arguments[1], "eta").map_err(|fault| fault.argument(1))?;
    heap.reserve(size.saturating_mul(size))?;
    let betas = Shape { size, eta, log_constant: 0.0 }.betas();
    let log_constant = betas.map(|(a, b)| ln_gamma_step(a, b) - b * LN_PI).sum();
    Ok(family.assemble(heap, &[Value::int(size as i64), Value::float(eta), hide(log_constant)]))
}

impl Family for Lkj {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        build(&Lkj, heap, arguments)
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let factor = Shape::of(heap, dist).draw_factor(rng);
        let mut matrix = &factor * factor.transpose();
        matrix.fill_diagonal(1.0);
        make_definite(&mut matrix, |matrix, growth| {
            *matrix /= growth;
            matrix.fill_diagonal(1.0);
        });
        matrix_value(heap, &matrix)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let shape = Shape::of(heap, dist);
        let factor = cholesky_factor(&scored_matrix(self, heap, value, shape.size)?);
        Ok(factor.map_or(f64::NEG_INFINITY, |factor| shape.log_density(&factor)))
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let shape = Shape::of(heap, dist);
        let factor = cholesky_factor(&read_matrix(heap, value).ok()?)?;
        match by {
            Variable::Parameter(0) => None,
            Variable::Parameter(_) => Some(shape.partial_by_eta(&factor)),
            Variable::Point => Some(matrix_value(heap, &(inverse(factor) * (shape.eta - 1.0)))),
        }
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Correlations(Shape::of(heap, dist).size)
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let size = Shape::of(heap, dist).size;
        Some(matrix_value(heap, &DMatrix::identity(size, size)))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let Shape { size, eta, .. } = Shape::of(heap, dist);
        let mut variances = DMatrix::repeat(size, size, 1.0 / (2.0 * eta + (size - 1) as f64));
        variances.fill_diagonal(0.0);
        Some(matrix_value(heap, &variances))
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        self.mean(heap, dist).filter(|_| Shape::of(heap, dist).eta > 1.0)
    }
}

impl Family for LkjCholesky {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        build(&LkjCholesky, heap, arguments)
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let factor = Shape::of(heap, dist).draw_factor(rng);
        matrix_value(heap, &factor)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let shape = Shape::of(heap, dist);
        let factor = scored_matrix(self, heap, value, shape.size)?;
        if !is_cholesky_factor(&factor) {
            return Ok(f64::NEG_INFINITY);
        }
        let log_jacobian: f64 = (1..shape.size).map(|row| shape.jacobian_power(row) * ln(factor[(row, row)])).sum();
        Ok(shape.log_density(&factor) + log_jacobian)
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let shape = Shape::of(heap, dist);
        let factor = read_matrix(heap, value).ok()?;
        let partial = |row, _, pivot: f64| (shape.jacobian_power(row) + 2.0 * (shape.eta - 1.0)) / pivot;
        match by {
            Variable::Parameter(0) => None,
            Variable::Parameter(_) => Some(shape.partial_by_eta(&factor)),
            Variable::Point => {
                Some(matrix_value(heap, &DMatrix::from_diagonal(&factor.diagonal().map_with_location(partial))))
            }
        }
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::CorrelationFactors(Shape::of(heap, dist).size)
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let shape = Shape::of(heap, dist);
        let mut means = DMatrix::identity(shape.size, shape.size);
        for (row, (a, b)) in (1..).zip(shape.betas()) {
            means[(row, row)] = exp(ln_gamma_step(a, 0.5) - ln_gamma_step(a + b, 0.5));
        }
        Some(matrix_value(heap, &means))
    }
}
