//! The Gaussian distribution with a singular covariance, which lies on a line, a plane or the like.
//!
//! It is a family of its own because a step in any direction would leave it, so no backend may treat it as an `mvn`.

use nalgebra::{DMatrix, DVector};

use super::arrays::{Numbers, is_symmetric, vector_value};
use super::conjugacy::{Likelihood, Spread};
use super::declare::{Declared, families, hide, number_in};
use super::family::scored_numbers;
use super::multivariate::{Mvn, read_centre_and_matrix};
use super::samplers::{shifted, standard_normal};
use super::{Family, Support};
use crate::fault::Result;
use crate::math::special::LN_ROOT_TAU;
use crate::math::{PivotedCholesky, dot, ln};
use crate::random::Rng;
use crate::value::{Heap, Value};

families! {
    /// What `mvn` makes of a singular covariance.
    SingularMvn "%mvn-dist"(mean, cov)
}

/// The share of a variance that rounding may leave, for each dimension, where the other coordinates explain it all.
pub const LOST_VARIANCE: f64 = 4.0 * f64::EPSILON;
/// How far a covariance may be from semidefinite, as a correlation.
const INDEFINITE: f64 = 1e-9;
/// How far a point may lie off the support: in standard deviations, and as a share of the size of its numbers.
const OFF_SUPPORT: f64 = 1e-6;
const ROUNDING: f64 = 1e-12;

/// The cells after `[name, mean, cov, log of the normalising constant, rank]`: a row for each coordinate, with those
/// that the others depend on first.
struct Subspace<'a> {
    log_constant: f64,
    rank: usize,
    rows: &'a [Value],
}

struct Coordinate {
    index: usize,
    centre: f64,
    /// Its row of the covariance's factor.
    loadings: Numbers,
}

impl<'a> Subspace<'a> {
    fn of(heap: &'a Heap, dist: Value) -> Subspace<'a> {
        let cells = heap.cells(dist);
        Subspace { log_constant: number_in(cells[3]), rank: number_in(cells[4]) as usize, rows: &cells[5..] }
    }

    fn size(&self) -> usize {
        self.rows.len() / (2 + self.rank)
    }

    fn coordinates(&self) -> impl Iterator<Item = Coordinate> {
        self.rows.chunks(2 + self.rank).map(|row| Coordinate {
            index: number_in(row[0]) as usize,
            centre: number_in(row[1]),
            loadings: row[2..].iter().copied().map(number_in).collect(),
        })
    }

    fn point(&self, noise: &[f64]) -> Numbers {
        let mut point = Numbers::from_elem(0.0, self.size());
        for Coordinate { index, centre, loadings } in self.coordinates() {
            point[index] = shifted(centre, dot(&loadings, noise));
        }
        point
    }

    /// The density by length, area or volume within the support.
    fn log_density(&self, point: &[f64]) -> f64 {
        // The rounding of one coordinate carries over to those that depend on it. This is its reach, in deviations.
        let (mut noise, mut reach) = (Numbers::new(), 0.0_f64);
        for (place, Coordinate { index, centre, loadings }) in self.coordinates().enumerate() {
            let unexplained = point[index] - centre - dot(&loadings, &noise);
            let (sd, rounding) = (dot(&loadings, &loadings).sqrt(), ROUNDING * (point[index].abs() + centre.abs()));
            if !unexplained.is_finite() {
                return f64::NEG_INFINITY;
            } else if place < self.rank {
                noise.push(unexplained / loadings[place]);
                reach = reach.max(rounding / sd);
            } else if unexplained.abs() > rounding + sd * (OFF_SUPPORT + reach) {
                return f64::NEG_INFINITY;
            }
        }
        self.log_constant - 0.5 * dot(&noise, &noise)
    }
}

/// The factor of `covariance`, if that is symmetric and positive semidefinite.
pub fn semidefinite_factor(covariance: &DMatrix<f64>) -> Option<PivotedCholesky> {
    let variance = |index: usize| covariance[(index, index)];
    let lost = LOST_VARIANCE * covariance.nrows() as f64;
    let factor =
        is_symmetric(covariance).then(|| PivotedCholesky::of(covariance, |index| lost * variance(index).abs()))?;
    let is_explained = |i: usize, j: usize| {
        let unexplained = covariance[(i, j)] - dot(factor.row(i), factor.row(j));
        unexplained.abs() <= INDEFINITE * variance(i).sqrt() * variance(j).sqrt()
    };
    let dependents = factor.dependents();
    dependents.iter().all(|&i| dependents.iter().all(|&j| is_explained(i, j))).then_some(factor)
}

impl Family for SingularMvn {
    fn likelihood(&self) -> Option<Likelihood> {
        Some(Likelihood::Gaussian(Spread::Covariance))
    }

    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let (centre, covariance) = read_centre_and_matrix(heap, arguments)?;
        let factor = semidefinite_factor(&covariance).ok_or_else(|| {
            let fault = heap.wrong("a symmetric, positive semidefinite matrix", arguments[1]).argument(1);
            fault.help("if it is indefinite only by rounding, add a little to its diagonal")
        })?;
        let rank = factor.pivots.len();
        let axes = DMatrix::from_fn(centre.len(), rank, |row, column| factor.row(row)[column]);
        let lengths = if rank == 0 { DVector::zeros(0) } else { axes.qr().unpack_r().diagonal() };
        let log_volume: f64 = lengths.iter().map(|length| ln(length.abs())).sum();

        heap.reserve(centre.len() * (2 + rank))?;
        let start = SingularMvn.open(heap, arguments);
        heap.push(hide(0.0 - rank as f64 * LN_ROOT_TAU - log_volume));
        heap.push(hide(rank as f64));
        for &index in factor.pivots.iter().chain(&factor.dependents()) {
            [index as f64, centre[index]].iter().chain(factor.row(index)).for_each(|&number| heap.push(hide(number)));
        }
        Ok(SingularMvn.close(heap, start))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        let subspace = Subspace::of(heap, dist);
        let noise: Numbers = (0..subspace.rank).map(|_| standard_normal(rng)).collect();
        let point = subspace.point(&noise);
        vector_value(heap, &point)
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let point = scored_numbers(self, heap, value, Subspace::of(heap, dist).size())?;
        Ok(Subspace::of(heap, dist).log_density(&point))
    }

    fn support(&self, _: &Heap, _: Value) -> Support {
        Support::Other
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        let centre = Subspace::of(heap, dist).point(&[]);
        Some(vector_value(heap, &centre))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        Mvn.variance(heap, dist)
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        self.mean(heap, dist)
    }
}
