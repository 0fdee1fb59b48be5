//! Linear dynamics with Gaussian noise, and how a program writes them.

use std::f64::consts::TAU;

use nalgebra::{DMatrix, DVector};

use crate::datum::Datum;
use crate::decide::settings::brief;
use crate::fault::{Fault, Result};
use crate::math::ln;

/// The state s moves to As + Ba plus noise.
pub struct System {
    /// A and B, side by side.
    pub dynamics: DMatrix<f64>,
    pub noise: Noise,
    /// The first state.
    pub mean: DVector<f64>,
    pub start: Noise,
}

impl System {
    /// The system in the map that `linear-agent` takes.
    pub fn read(parts: &Datum) -> Result<System> {
        check_keys(parts, &["A", "B", "noise", "mean", "cov"])?;
        let part = |key: &str| parts.get(&Datum::keyword(key)).filter(|part| !matches!(part, Datum::Nil));
        let needed = |key: &str| part(key).ok_or_else(|| Fault::new(format!("a linear agent needs :{key}")));
        let width = |matrix: &Datum| matrix.as_slice()?.first()?.as_slice().map(<[Datum]>::len);
        let (states, controls) = (width(needed("A")?).unwrap_or(1).max(1), width(needed("B")?).unwrap_or(1).max(1));
        let (a, b) = (matrix("A", needed("A")?, states, states)?, matrix("B", needed("B")?, states, controls)?);
        let mut dynamics = a.resize_horizontally(states + controls, 0.0);
        dynamics.columns_mut(states, controls).copy_from(&b);
        let mean = needed("mean")?;
        let wrong = || Fault::new(format!(":mean must be a vector of {states} numbers, but is {}", brief(mean)));
        let mean = numbers(mean, states).ok_or_else(wrong)?.into();
        let read_noise = |key: &str, covariance: Option<&Datum>| {
            let covariance =
                covariance.map_or(Ok(DMatrix::zeros(states, states)), |given| symmetric(key, given, states))?;
            Noise::of(covariance)
                .ok_or_else(|| Fault::new(format!(":{key} is no covariance: it has a negative eigenvalue")))
        };
        Ok(System {
            dynamics,
            noise: read_noise("noise", Some(needed("noise")?))?,
            mean,
            start: read_noise("cov", part("cov"))?,
        })
    }

    pub fn states(&self) -> usize {
        self.dynamics.nrows()
    }

    pub fn controls(&self) -> usize {
        self.dynamics.ncols() - self.states()
    }

    /// The keys of the weights, each with the rows that it covers when the state and the action are stacked.
    pub fn blocks(&self) -> [(&'static str, std::ops::Range<usize>); 2] {
        [("Q", 0..self.states()), ("R", self.states()..self.dynamics.ncols())]
    }

    /// The matrix that holds the weights :Q and :R of a map along its diagonal.
    pub fn utility(&self, weights: &Datum) -> Result<DMatrix<f64>> {
        let mut utility = DMatrix::zeros(self.dynamics.ncols(), self.dynamics.ncols());
        for (key, rows) in self.blocks() {
            let missing = || Fault::new(format!("the weights of a linear agent need the matrix :{key}"));
            let block = symmetric(key, weights.get(&Datum::keyword(key)).ok_or_else(missing)?, rows.len())?;
            utility.view_range_mut(rows.clone(), rows).copy_from(&block);
        }
        Ok(utility)
    }

    /// The map of :Q and :R that has `entry` of each row and column in those blocks.
    pub fn map(&self, entry: impl Fn(usize, usize) -> Datum) -> Datum {
        Datum::map(self.blocks().map(|(key, rows)| {
            let row = |row| Datum::vector(rows.clone().map(|column| entry(row, column)));
            (Datum::keyword(key), Datum::vector(rows.clone().map(row)))
        }))
    }
}

/// Checks that `map` is a map with no keys but `known`.
pub fn check_keys(map: &Datum, known: &[&str]) -> Result<()> {
    let listed = format!(":{}", known.join(", :"));
    let Datum::Map(entries) = map else {
        return Err(Fault::needs(format!("a map of {listed}, but got {}", brief(map))));
    };
    match entries.iter().find(|(key, _)| !known.iter().any(|known| Datum::keyword(known) == *key)) {
        Some((key, _)) => {
            Err(Fault::new(format!("a linear agent has no {}", brief(key))).help(format!("the keys are {listed}")))
        }
        None => Ok(()),
    }
}

fn numbers(vector: &Datum, count: usize) -> Option<Vec<f64>> {
    let items = vector.as_slice().filter(|items| items.len() == count)?;
    items.iter().map(|item| item.as_f64().filter(|number| number.is_finite())).collect()
}

fn matrix(key: &str, given: &Datum, height: usize, width: usize) -> Result<DMatrix<f64>> {
    let rows = given.as_slice().filter(|rows| rows.len() == height);
    match rows.and_then(|rows| rows.iter().map(|row| numbers(row, width)).collect::<Option<Vec<_>>>()) {
        Some(rows) => Ok(DMatrix::from_row_slice(height, width, &rows.concat())),
        None => {
            Err(Fault::new(format!(":{key} must be a {height} by {width} matrix of numbers, but is {}", brief(given))))
        }
    }
}

pub fn symmetric(key: &str, given: &Datum, size: usize) -> Result<DMatrix<f64>> {
    let matrix = matrix(key, given, size, size)?;
    if (&matrix - matrix.transpose()).amax() > 1e-9 * matrix.amax() {
        return Err(Fault::new(format!(":{key} must be symmetric, but is {}", brief(given))));
    }
    Ok(matrix.symmetric_part())
}

/// A Gaussian around zero, which may be flat in some directions or in all.
pub struct Noise {
    pub covariance: DMatrix<f64>,
    /// A column for each direction that is not flat, as long as the standard deviation along it.
    pub axes: DMatrix<f64>,
}

impl Noise {
    fn of(covariance: DMatrix<f64>) -> Option<Noise> {
        let eigen = covariance.clone().symmetric_eigen();
        let noise = 1e-13 * eigen.eigenvalues.amax();
        let kept: Vec<_> = (0..covariance.nrows()).filter(|&index| eigen.eigenvalues[index] > noise).collect();
        let lengths = DMatrix::from_diagonal(&eigen.eigenvalues.select_rows(&kept).map(f64::sqrt));
        let axes = eigen.eigenvectors.select_columns(&kept) * lengths;
        (eigen.eigenvalues.min() >= -1e4 * noise).then_some(Noise { covariance, axes })
    }

    /// The log density of `point` around `centre`, within the directions that are not flat.
    pub fn log_density(&self, centre: &DVector<f64>, point: &DVector<f64>) -> f64 {
        let (mut rest, mut log_density) = (point - centre, 0.0);
        for axis in self.axes.column_iter() {
            let deviations = axis.dot(&rest) / axis.norm_squared();
            log_density -= (deviations * deviations + ln(TAU * axis.norm_squared())) / 2.0;
            rest.axpy(-deviations, &axis, 1.0);
        }
        if rest.amax() <= 1e-9 * (1.0 + point.amax() + centre.amax()) { log_density } else { f64::NEG_INFINITY }
    }
}
