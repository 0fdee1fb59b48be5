//! Distributions on vectors and matrices that are shaped by a positive definite matrix.
//!
//! After the parameters, the cells of each hold the log of the normalising constant, the centre if there is one, and
//! the rows of the matrix's lower Cholesky factor.

use std::f64::consts::LN_2;

use nalgebra::{Cholesky, DMatrix, DVector};

use super::arrays::{
    Numbers, cholesky_factor, is_cholesky_factor, make_definite, matrix_value, read_matrix, read_numbers, vector_value,
};
use super::conjugacy::{Likelihood, Spread};
use super::continuous::{student_constant, student_log_term, student_partial_by_nu, student_variance};
use super::declare::{Declared, families, hide, number_in};
use super::domain::Domain;
use super::family::{Centre, scored_matrix, scored_numbers};
use super::samplers::{self, half, shifted, standard_normal, student_factor};
use super::singular::{LOST_VARIANCE, SingularMvn};
use super::{Family, Support, Variable};
use crate::fault::{Fault, Result};
use crate::math::special::{LN_PI, LN_ROOT_TAU, digamma, ln_gamma};
use crate::math::{Standard, hypot, ln};
use crate::random::Rng;
use crate::value::{Heap, Value};

families! {
    /// The Gaussian distribution of a vector, with a covariance matrix. If that is singular, the draws lie on a line or a
    /// plane, and the density is by length or area there.
    #[example("(mean (mvn [1 2] [[2 0.6] [0.6 1]]))" => "[1.0 2.0]")]
    Mvn "mvn"(mean, cov)

    /// As `mvn`, given the lower Cholesky factor L of the covariance L L'.
    #[example("(variance (mvn-cholesky [0 0] [[2 0] [3 4]]))" => "[4.0 25.0]")]
    MvnCholesky "mvn-cholesky"(mean, factor)

    /// Student's t for a vector, with `nu` degrees of freedom, centre `mu` and scale matrix `sigma`.
    #[example("(mean (multivariate-t 4 [0 1] [[2 0.5] [0.5 1]]))" => "[0.0 1.0]")]
    MultivariateStudent "multivariate-t"(nu, mu, sigma)

    /// A positive definite matrix, with `n` degrees of freedom and scale matrix `V`. Its mean is n V.
    #[example("(mean (wishart 3 [[1 0] [0 2]]))" => "[[3.0 0.0] [0.0 6.0]]")]
    Wishart "wishart"(n, V)
}

pub fn mvn(heap: &mut Heap, mean: &DVector<f64>, covariance: &DMatrix<f64>) -> Result<Value> {
    let arguments = [vector_value(heap, mean), matrix_value(heap, covariance)];
    Mvn::build(heap, &arguments)
}

/// The Cholesky factor of `matrix`, which is argument `index`.
fn factor_of(heap: &Heap, matrix: &DMatrix<f64>, arguments: &[Value], index: usize) -> Result<DMatrix<f64>> {
    cholesky_factor(matrix).filter(|factor| !factor.is_empty()).ok_or_else(|| {
        let fault = heap.wrong("a symmetric, positive definite matrix", arguments[index]).argument(index);
        fault.help("if it is singular only by rounding, add a little to its diagonal")
    })
}

/// Half the log of the determinant of the matrix that has this factor.
pub(super) fn log_volume(factor: &DMatrix<f64>) -> f64 {
    factor.diagonal().iter().map(|&pivot| ln(pivot)).sum()
}

/// The last two arguments: a vector, and a matrix of its size.
pub fn read_centre_and_matrix(heap: &mut Heap, arguments: &[Value]) -> Result<(Numbers, DMatrix<f64>)> {
    let index = arguments.len() - 2;
    let centre = read_numbers(heap, arguments[index]).map_err(|fault| fault.argument(index))?;
    if centre.is_empty() || !centre.iter().all(|number| number.is_finite()) {
        return Err(heap.wrong("a vector of finite numbers", arguments[index]).argument(index));
    }
    let matrix = read_matrix(heap, arguments[index + 1]).map_err(|fault| fault.argument(index + 1))?;
    let size = centre.len();
    if matrix.shape() != (size, size) {
        let wanted = format!("a {size} by {size} matrix, to match the vector");
        return Err(heap.wrong(&wanted, arguments[index + 1]).argument(index + 1));
    }
    Ok((centre, matrix))
}

/// Builds a distribution from its matrix's factor and its centre. `log_at_mode` is the log density there, were the
/// matrix the identity.
fn build_elliptical(
    family: &impl Family,
    heap: &mut Heap,
    arguments: &[Value],
    centre: &[f64],
    factor: &DMatrix<f64>,
    log_at_mode: f64,
) -> Value {
    let start = family.open(heap, arguments);
    heap.push(hide(log_at_mode - log_volume(factor)));
    centre.iter().for_each(|&number| heap.push(hide(number)));
    push_factor(heap, factor);
    family.close(heap, start)
}

fn push_factor(heap: &mut Heap, factor: &DMatrix<f64>) {
    for row in 0..factor.nrows() {
        (0..=row).for_each(|column| heap.push(hide(factor[(row, column)])));
    }
}

/// The factor that [`push_factor`] has put at the start of `cells`.
fn read_factor(cells: &[Value], size: usize) -> DMatrix<f64> {
    let entry = |row: usize, column| if column > row { 0.0 } else { number_in(cells[row * (row + 1) / 2 + column]) };
    DMatrix::from_fn(size, size, entry)
}

/// The inverse of the matrix that has this factor.
pub(super) fn inverse(factor: DMatrix<f64>) -> DMatrix<f64> {
    Cholesky::pack_dirty(factor).inverse()
}

/// The derived cells of a distribution that [`build_elliptical`] made.
struct Ellipse<'a> {
    log_constant: f64,
    centre: &'a [Value],
    factor: &'a [Value],
}

impl<'a> Ellipse<'a> {
    fn centre(parameters: usize) -> Centre {
        Centre { argument: parameters - 2, cell: parameters + 2 }
    }

    fn of(heap: &'a Heap, dist: Value, parameters: usize) -> Ellipse<'a> {
        let (cells, Centre { argument, cell }) = (heap.cells(dist), Ellipse::centre(parameters));
        let (centre, factor) = cells[cell..].split_at(heap.length(cells[1 + argument]).unwrap_or(0));
        Ellipse { log_constant: number_in(cells[parameters + 1]), centre, factor }
    }

    /// Row `index` of the factor, times as much of `vector` as there is.
    fn row_times(&self, index: usize, vector: &[f64]) -> f64 {
        let row = &self.factor[index * (index + 1) / 2..][..=index];
        row.iter().zip(vector).map(|(&entry, number)| number_in(entry) * number).sum()
    }

    fn draw(&self, stretch: f64, rng: &mut Rng) -> Numbers {
        let noise: Numbers = self.centre.iter().map(|_| standard_normal(rng)).collect();
        let coordinate = |(index, &centre)| shifted(number_in(centre), stretch * self.row_times(index, &noise));
        self.centre.iter().enumerate().map(coordinate).collect()
    }

    /// The Mahalanobis distance of `point` from the centre.
    fn distance(&self, point: &[f64]) -> f64 {
        let mut whitened = Numbers::new();
        for (index, (x, &centre)) in point.iter().zip(self.centre).enumerate() {
            let pivot = number_in(self.factor[index * (index + 3) / 2]);
            whitened.push((x - number_in(centre) - self.row_times(index, &whitened)) / pivot);
        }
        match whitened.iter().map(|x| x * x).sum::<f64>() {
            square @ ..f64::INFINITY => square.sqrt(),
            _ if whitened.iter().all(|x| x.is_finite()) => whitened.iter().copied().fold(0.0, hypot),
            _ => f64::INFINITY,
        }
    }

    fn mean(&self) -> Numbers {
        self.centre.iter().copied().map(number_in).collect()
    }
}

/// The partials by the centre, the matrix or the point, where the log density falls by `steepness` for each half unit of
/// the squared distance.
fn elliptical_partials(
    heap: &mut Heap,
    dist: Value,
    parameters: usize,
    point: &[f64],
    steepness: f64,
    by: Variable,
) -> Value {
    let ellipse = Ellipse::of(heap, dist, parameters);
    let cholesky = Cholesky::pack_dirty(read_factor(ellipse.factor, point.len()));
    let offset = DVector::from_column_slice(point) - DVector::from_column_slice(&ellipse.mean());
    let direction = cholesky.solve(&offset);
    match by {
        Variable::Point => vector_value(heap, &(direction * -steepness)),
        Variable::Parameter(index) if index == Ellipse::centre(parameters).argument => {
            vector_value(heap, &(direction * steepness))
        }
        Variable::Parameter(_) => {
            matrix_value(heap, &((&direction * direction.transpose() * steepness - cholesky.inverse()) * 0.5))
        }
    }
}

/// The diagonal of the matrix that is parameter number `parameter`, from 1, times `factor`.
fn scaled_diagonal(heap: &mut Heap, dist: Value, parameter: usize, factor: f64) -> Option<Value> {
    let diagonal = read_matrix(heap, heap.cells(dist)[parameter]).ok()?.diagonal() * factor;
    Some(vector_value(heap, &diagonal))
}

fn gaussian_log_density(family: &dyn Family, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
    let point = scored_numbers(family, heap, value, Ellipse::of(heap, dist, 2).centre.len())?;
    let ellipse = Ellipse::of(heap, dist, 2);
    Ok(ellipse.log_constant - 0.5 * ellipse.distance(&point).powi(2))
}

impl Family for Mvn {
    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Gaussian(Spread::Covariance))
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let (centre, covariance) = read_centre_and_matrix(heap, arguments)?;
        let dimensions = centre.len() as f64;
        let is_regular = |factor: &DMatrix<f64>| {
            (0..centre.len()).all(|i| factor[(i, i)].powi(2) > LOST_VARIANCE * dimensions * covariance[(i, i)])
        };
        match cholesky_factor(&covariance).filter(is_regular) {
            Some(factor) => Ok(build_elliptical(&Mvn, heap, arguments, &centre, &factor, -dimensions * LN_ROOT_TAU)),
            None => SingularMvn::build(heap, arguments),
        }
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let point = Ellipse::of(heap, dist, 2).draw(1.0, rng);
        vector_value(heap, &point)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        gaussian_log_density(self, heap, dist, value)
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let point = read_numbers(heap, value).ok()?;
        Some(elliptical_partials(heap, dist, 2, &point, 1.0, by))
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Vectors
    }

    fn centre(&self) -> Option<Centre> {
        Some(Ellipse::centre(2))
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let mean = Ellipse::of(heap, dist, 2).mean();
        Some(vector_value(heap, &mean))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        scaled_diagonal(heap, dist, 2, 1.0)
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        self.mean(heap, dist)
    }
}

/// Its derived cells are those of an `mvn`.
impl Family for MvnCholesky {
    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Gaussian(Spread::Factor))
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let (centre, factor) = read_centre_and_matrix(heap, arguments)?;
        if !is_cholesky_factor(&factor) {
            let fault = heap.wrong("a lower triangular matrix with a positive diagonal", arguments[1]).argument(1);
            return Err(fault.help("for a covariance matrix, use `mvn`"));
        }
        Ok(build_elliptical(&MvnCholesky, heap, arguments, &centre, &factor, -(centre.len() as f64) * LN_ROOT_TAU))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        Mvn.draw(heap, dist, rng)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        gaussian_log_density(self, heap, dist, value)
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        if by != Variable::Parameter(1) {
            return Mvn.partials(heap, dist, value, by);
        }
        let point = read_numbers(heap, value).ok()?;
        let ellipse = Ellipse::of(heap, dist, 2);
        let factor = read_factor(ellipse.factor, point.len());
        let offset = DVector::from_column_slice(&point) - DVector::from_column_slice(&ellipse.mean());
        let whitened = factor.solve_lower_triangular_unchecked(&offset);
        let of_distance = factor.tr_solve_lower_triangular_unchecked(&whitened) * whitened.transpose();
        let of_volume = DMatrix::from_diagonal(&factor.diagonal().map(f64::recip));
        Some(matrix_value(heap, &(of_distance.lower_triangle() - of_volume)))
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Vectors
    }

    fn centre(&self) -> Option<Centre> {
        Mvn.centre()
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        Mvn.mean(heap, dist)
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let factor = read_matrix(heap, heap.cells(dist)[2]).ok()?;
        Some(vector_value(heap, &factor.component_mul(&factor).column_sum()))
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        Mvn.mean(heap, dist)
    }
}

/// The degrees of freedom, which are the first parameter.
fn freedom(heap: &Heap, dist: Value) -> f64 {
    heap.number(heap.cells(dist)[1]).unwrap_or_default()
}

impl Family for MultivariateStudent {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let nu = Domain::Shape.read(heap, arguments[0], "nu").map_err(|fault| fault.argument(0))?;
        let (centre, scale) = read_centre_and_matrix(heap, arguments)?;
        let factor = factor_of(heap, &scale, arguments, 2)?;
        let log_at_mode = student_constant(nu, centre.len() as f64);
        Ok(build_elliptical(&MultivariateStudent, heap, arguments, &centre, &factor, log_at_mode))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let stretch = student_factor(freedom(heap, dist), rng).min(1e150);
        let point = Ellipse::of(heap, dist, 3).draw(stretch, rng);
        vector_value(heap, &point)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let point = scored_numbers(self, heap, value, Ellipse::of(heap, dist, 3).centre.len())?;
        let (nu, ellipse) = (freedom(heap, dist), Ellipse::of(heap, dist, 3));
        let log_term = student_log_term::<Standard>(nu, ellipse.distance(&point), 1.0);
        Ok(ellipse.log_constant - 0.5 * (nu + point.len() as f64) * log_term)
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let point = read_numbers(heap, value).ok()?;
        let nu = freedom(heap, dist);
        let dimensions = point.len() as f64;
        let distance = Ellipse::of(heap, dist, 3).distance(&point);
        if by == Variable::Parameter(0) {
            return Some(Value::float(student_partial_by_nu(nu, dimensions, distance)));
        }
        Some(elliptical_partials(heap, dist, 3, &point, (nu + dimensions) / (nu + distance * distance), by))
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Vectors
    }

    fn centre(&self) -> Option<Centre> {
        Some(Ellipse::centre(3))
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        self.mode(heap, dist).filter(|_| freedom(heap, dist) > 1.0)
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let nu = Some(freedom(heap, dist)).filter(|&nu| nu > 1.0)?;
        scaled_diagonal(heap, dist, 3, student_variance(nu))
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let centre = Ellipse::of(heap, dist, 3).mean();
        Some(vector_value(heap, &centre))
    }
}

fn wishart_factor(heap: &Heap, dist: Value) -> DMatrix<f64> {
    let cells = heap.cells(dist);
    read_factor(&cells[4..], heap.length(cells[2]).unwrap_or(0))
}

impl Family for Wishart {
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let n = Domain::Shape.read(heap, arguments[0], "n").map_err(|fault| fault.argument(0))?;
        let scale = read_matrix(heap, arguments[1]).map_err(|fault| fault.argument(1))?;
        let factor = factor_of(heap, &scale, arguments, 1)?;
        let size = factor.nrows() as f64;
        if n <= size - 1.0 {
            let wanted = format!("n above {}, for a {size} by {size} matrix", size - 1.0);
            return Err(heap.wrong(&wanted, arguments[0]).argument(0));
        }
        if !(1e3 * n.max(1.0) * factor.norm_squared()).is_finite() {
            return Err(Fault::needs("n times V to be well within the range of a double"));
        }
        let gammas: f64 = (0..factor.nrows()).map(|index| ln_gamma(half(n - index as f64))).sum();
        let log_normaliser = n * (0.5 * size * LN_2 + log_volume(&factor)) + 0.25 * size * (size - 1.0) * LN_PI;
        let start = Wishart.open(heap, arguments);
        heap.push(hide(-log_normaliser - gammas));
        push_factor(heap, &factor);
        Ok(Wishart.close(heap, start))
    }

    /// By Bartlett's decomposition.
    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let (n, factor) = (freedom(heap, dist), wishart_factor(heap, dist));
        let bartlett = DMatrix::from_fn(factor.nrows(), factor.nrows(), |row, column| match row.cmp(&column) {
            std::cmp::Ordering::Less => 0.0,
            std::cmp::Ordering::Equal => samplers::gamma(half(n - row as f64), 0.5, rng).sqrt(),
            std::cmp::Ordering::Greater => standard_normal(rng),
        });
        let root = factor * bartlett;
        let mut matrix = &root * root.transpose();
        // With few degrees of freedom, rounding can leave the draw singular.
        make_definite(&mut matrix, |matrix, growth| {
            matrix.set_diagonal(&matrix.diagonal().map(|entry| entry * growth + f64::MIN_POSITIVE));
        });
        matrix_value(heap, &matrix)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let factor = wishart_factor(heap, dist);
        let size = factor.nrows();
        let matrix = scored_matrix(self, heap, value, size)?;
        let Some(root) = cholesky_factor(&matrix) else { return Ok(f64::NEG_INFINITY) };
        let trace = factor.solve_lower_triangular_unchecked(&root).norm_squared();
        let log_power = (freedom(heap, dist) - size as f64 - 1.0) * log_volume(&root);
        Ok(if trace.is_finite() { number_in(heap.cells(dist)[3]) + log_power - 0.5 * trace } else { f64::NEG_INFINITY })
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        let n = freedom(heap, dist);
        let factor = wishart_factor(heap, dist);
        let size = factor.nrows() as f64;
        let matrix = read_matrix(heap, value).ok()?;
        let root = cholesky_factor(&matrix)?;
        let partials = match by {
            Variable::Parameter(0) => {
                let digammas: f64 = (0..factor.nrows()).map(|index| digamma(half(n - index as f64))).sum();
                return Some(Value::float(log_volume(&root) - log_volume(&factor) - 0.5 * (size * LN_2 + digammas)));
            }
            Variable::Parameter(_) => {
                let precision = inverse(factor);
                &precision * matrix * &precision - &precision * n
            }
            Variable::Point => inverse(root) * (n - size - 1.0) - inverse(factor),
        };
        Some(matrix_value(heap, &(partials * 0.5)))
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        Support::Covariances(heap.length(heap.cells(dist)[2]).unwrap_or(0))
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let mean = read_matrix(heap, heap.cells(dist)[2]).ok()? * freedom(heap, dist);
        Some(matrix_value(heap, &mean))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let scale = read_matrix(heap, heap.cells(dist)[2]).ok()?;
        let variance = scale.component_mul(&scale) + scale.diagonal() * scale.diagonal().transpose();
        Some(matrix_value(heap, &(variance * freedom(heap, dist))))
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let scale = read_matrix(heap, heap.cells(dist)[2]).ok()?;
        let factor = freedom(heap, dist) - scale.nrows() as f64 - 1.0;
        (factor >= 0.0).then(|| matrix_value(heap, &(scale * factor)))
    }
}
