//! The observed information: the second derivatives of the negative log density, by differences of its gradient.

use nalgebra::{DMatrix, DVector};

use super::objectives::Objective;
use super::problem::Problem;
use crate::fault::Result;
use crate::math::{PivotedCholesky, dot};

/// Up to this many coordinates, the differences are central.
const MOST_CENTRAL: usize = 64;
/// A step is meant to be this share of its coordinate's standard deviation given the others, and may be this many times off.
const STEP: f64 = 1e-4;
const LEEWAY: f64 = 100.0;
/// The first step that is tried, and the longest, as shares of the coordinate's size.
const FIRST_STEP: f64 = 1e-6;
const LONGEST_STEP: f64 = 1e-3;
/// A share has vanished if its root is below the first, and it costs the log density less than the second.
const VANISHED_ROOT: f64 = 1e-4;
const VANISHED_COST: f64 = 1e-5;
/// Sampled runs cannot tell a greater share of missing information than this from all of it.
const MOST_MISSING: f64 = 0.9;
/// A combination of the coordinates is fixed if no flat direction makes up more of it than this.
const INVOLVED: f64 = 1e-2;

/// It is kept on scales that make its diagonal 1, so that units do not matter.
pub struct Curvature {
    /// For each coordinate, its standard deviation given the others, and a step that is small beside that.
    pub scales: Vec<f64>,
    pub steps: Vec<f64>,
    factor: PivotedCholesky,
    /// The curvature that counts as none.
    noise: f64,
    /// The directions that have no more, each of length 1.
    flat: Vec<Vec<f64>>,
    /// The directions in which it is only known to be small, each as long as its standard deviation at least is.
    vague: Vec<DVector<f64>>,
}

impl Curvature {
    /// None if the density ends too near to `point`. It has `gradient` there.
    pub fn at<'a>(
        problem: &Problem<'a>,
        objective: &mut impl Objective<'a>,
        point: &[f64],
        gradient: &[f64],
    ) -> Result<Option<Curvature>> {
        Ok(differences(problem, objective, point, gradient)?
            .map(|(matrix, steps)| Curvature::of(matrix, steps, gradient)))
    }

    /// From a `matrix` of second derivatives that were found by these `steps`.
    pub fn of(mut matrix: DMatrix<f64>, steps: Vec<f64>, gradient: &[f64]) -> Curvature {
        let scale = |entry: &f64| if entry.is_normal() { entry.abs().sqrt().recip() } else { 1.0 };
        let scales: Vec<f64> = matrix.diagonal().iter().map(scale).collect();
        matrix = matrix.map_with_location(|row, column, entry| entry * scales[row] * scales[column]);
        // The differences err by about as much as they are asymmetric. A ridge is flat only where the gradient is 0.
        let steepest = gradient.iter().zip(&scales).map(|(partial, scale)| (partial * scale).abs()).fold(0.0, f64::max);
        let noise = (3.0 * (&matrix - matrix.transpose()).amax()).min(1e-3) + steepest.min(1e-7) + 1e-10;
        let factor = PivotedCholesky::of(&matrix.symmetric_part(), |_| noise);
        let direction = |dependent| DVector::from(factor.null_vector(dependent)).normalize().data.into();
        let flat = factor.dependents().into_iter().map(direction).collect();
        Curvature { scales, steps, factor, noise, flat, vague: Vec::new() }
    }

    /// The `complete` information of whole runs, less what is `missing` with their hidden draws, which has been sampled.
    pub fn of_difference(
        complete: DMatrix<f64>,
        missing: &DMatrix<f64>,
        steps: Vec<f64>,
        gradient: &[f64],
    ) -> Curvature {
        let whole = Curvature::of(complete.clone(), steps, gradient);
        let scales = DMatrix::from_diagonal(&whole.scales.clone().into());
        let parts = (&scales * complete.symmetric_part() * &scales).symmetric_eigen();
        let lengths = parts.eigenvalues.map(|value| if value > whole.noise { value.sqrt().recip() } else { 0.0 });
        // Along these axes the complete information is 1.
        let axes = scales * parts.eigenvectors * DMatrix::from_diagonal(&lengths);
        let shares = (axes.transpose() * missing * &axes).symmetric_eigen();
        let mut observed = &complete - missing;
        let mut vague = Vec::new();
        for (&share, direction) in shares.eigenvalues.iter().zip(shares.eigenvectors.column_iter()) {
            if share > MOST_MISSING {
                let direction = &axes * direction;
                let slopes = &complete * &direction;
                observed += &slopes * slopes.transpose() * (share - MOST_MISSING);
                vague.push(direction / (1.0 - MOST_MISSING).sqrt());
            }
        }
        Curvature { vague, ..Curvature::of(observed, whole.steps, gradient) }
    }

    fn scaled(&self, vector: &[f64]) -> Vec<f64> {
        vector.iter().zip(&self.scales).map(|(entry, scale)| entry * scale).collect()
    }

    /// Its inverse times `slopes`, in the directions in which it has one.
    pub fn solve(&self, slopes: &[f64]) -> Vec<f64> {
        self.scaled(&self.factor.solve(&self.scaled(slopes)))
    }

    /// Whether the density curves upward in no direction.
    pub fn is_of_maximum(&self) -> bool {
        self.factor.remainders.iter().all(|&remainder| remainder > -0.01_f64.max(100.0 * self.noise))
    }

    /// Whether a density with this `gradient` still rises along some flat direction.
    pub fn leaves_slope(&self, gradient: &[f64]) -> bool {
        let gradient = self.scaled(gradient);
        self.flat.iter().any(|direction| dot(direction, &gradient).abs() > 0.01)
    }

    /// Whether a function that has these `slopes` stays the same along every flat direction, and owes less than half of
    /// its `variance` to the vague ones.
    pub fn fixes(&self, slopes: &[f64], variance: f64) -> bool {
        if self.vague.iter().map(|direction| dot(direction.as_slice(), slopes).powi(2)).sum::<f64>() > 0.5 * variance {
            return false;
        }
        let slopes = self.scaled(slopes);
        let length = dot(&slopes, &slopes).sqrt();
        self.flat.iter().all(|direction| dot(direction, &slopes).abs() <= INVOLVED * length)
    }
}

/// The second derivatives of the negative of `objective`, and the step that gave each column.
pub fn differences<'a>(
    problem: &Problem<'a>,
    objective: &mut impl Objective<'a>,
    point: &[f64],
    gradient: &[f64],
) -> Result<Option<(DMatrix<f64>, Vec<f64>)>> {
    let indices: Vec<usize> = (0..point.len()).collect();
    let shares = indices.chunks(point.len().div_ceil(problem.job.workers.threads()));
    let shares = shares.map(|share| (share, objective.fork(problem))).collect();
    let columns = problem.job.workers.map(shares, |(share, mut objective)| {
        share.iter().map(|&index| column(problem, &mut objective, point, gradient, index)).collect::<Vec<_>>()
    });
    let columns: Option<Vec<_>> = columns.into_iter().flatten().collect::<Result<_>>()?;
    let Some((columns, steps)) = columns.map(|columns| columns.into_iter().unzip::<_, _, Vec<_>, _>()) else {
        return Ok(None);
    };
    let mut matrix = DMatrix::from_columns(&columns);
    for index in (0..point.len()).filter(|&index| has_vanished(problem, point, gradient, index)) {
        let own = matrix[(index, index)];
        matrix.row_mut(index).fill(0.0);
        matrix[(index, index)] = own;
    }
    Ok(Some((matrix, steps)))
}

/// Whether a coordinate is the root of a share that has all but reached 0. The density is even in it, so its gradient
/// gives its curvature, and it is independent of the others.
fn has_vanished(problem: &Problem, point: &[f64], gradient: &[f64], index: usize) -> bool {
    let is_falling = (f64::MIN_POSITIVE..VANISHED_COST).contains(&(-gradient[index] * point[index]));
    problem.chart.is_root(index) && point[index].abs() < VANISHED_ROOT && is_falling
}

fn column<'a>(
    problem: &Problem<'a>,
    objective: &mut impl Objective<'a>,
    point: &[f64],
    gradient: &[f64],
    index: usize,
) -> Result<Option<(DVector<f64>, f64)>> {
    if has_vanished(problem, point, gradient, index) {
        let mut column = DVector::zeros(point.len());
        column[index] = -gradient[index] / point[index];
        return Ok(Some((column, FIRST_STEP)));
    }
    let mut beside = |step: f64| -> Result<Option<DVector<f64>>> {
        let mut moved = point.to_vec();
        moved[index] += step;
        let Some(slope) = objective.at(problem, &moved)? else { return Ok(None) };
        Ok(Some((DVector::from_column_slice(gradient) - DVector::from(slope.gradient)) / (moved[index] - point[index])))
    };
    let size = point[index].abs().max(1.0);
    let mut step = FIRST_STEP * size;
    let Some(mut column) = beside(step)? else { return Ok(None) };
    let fitting = (STEP / column[index].abs().sqrt()).clamp(1e-13 * size, LONGEST_STEP * size);
    if fitting > LEEWAY * step || step > LEEWAY * fitting {
        step = fitting;
        let Some(again) = beside(step)? else { return Ok(None) };
        column = again;
    }
    if point.len() <= MOST_CENTRAL {
        let Some(other) = beside(-step)? else { return Ok(None) };
        column = (column + other) * 0.5;
    }
    Ok(Some((column, fitting)))
}
