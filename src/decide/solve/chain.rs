//! The linear systems of a Markov chain that leaks: (I - P) x = b for values, and its transpose for visits.
//!
//! The diagonal is always computed as the sum of what leaves a state, never as 1 - P(i, i), so a chain that almost never
//! leaks keeps its precision (Grassmann, Taksar and Heyman 1985). A narrow system is eliminated within its envelope. A
//! wide one is left to BiCGSTAB (van der Vorst 1992), preconditioned by symmetric Gauss-Seidel.

use crate::math::dot;
use std::ops::Range;

use multiversion::multiversion;

use crate::decide::rows::Rows;
use crate::random::derive;

/// Iterating is not tried if eliminating costs no more than this many iterations.
const FEWEST_ITERATIONS: usize = 10;
/// The most entries to eliminate in when iterating has failed.
const LARGEST_ENVELOPE: usize = 1 << 26;
const MOST_ITERATIONS: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// x(i) = b(i) + Σ P(i, j) x(j)
    Values,
    /// x(j) = b(j) + Σ x(i) P(i, j)
    Visits,
}

/// The transitions between different states, built a state at a time.
#[derive(Default)]
pub struct Chain {
    /// To earlier states, and to later ones.
    lower: Rows<(u32, f64)>,
    upper: Rows<(u32, f64)>,
    leaks: Vec<f64>,
    /// The factors of an elimination.
    envelope: Vec<f64>,
}

impl Chain {
    pub fn clear(&mut self) {
        self.lower.clear();
        self.upper.clear();
        self.leaks.clear();
    }

    /// Adds a transition from the state being built.
    #[inline]
    pub fn add(&mut self, to: usize, probability: f64) {
        match to.cmp(&self.leaks.len()) {
            std::cmp::Ordering::Less => self.lower.add((to as u32, probability)),
            std::cmp::Ordering::Greater => self.upper.add((to as u32, probability)),
            std::cmp::Ordering::Equal => {}
        }
    }

    /// Ends the state being built, from which the chain leaks with a probability that must be positive.
    pub fn close(&mut self, leak: f64) {
        self.lower.close();
        self.upper.close();
        self.leaks.push(leak);
    }

    /// Replaces b with x, with a residual of at most `tolerance` times b. False if it could not be found.
    pub fn solve(&mut self, side: Side, vector: &mut [f64], tolerance: f64) -> bool {
        if let [leak] = self.leaks[..] {
            vector[0] /= leak;
            return true;
        }
        let spans = self.spans();
        // The work of using each row to eliminate, summed over the rows before each.
        let mut before = vec![0];
        spans.iter().enumerate().for_each(|(row, span)| before.push(before[row] + span.end - row));
        let work: usize = spans.iter().enumerate().map(|(row, span)| before[row] - before[span.start]).sum();
        let iteration = 8 * (self.lower.items().len() + self.upper.items().len()) + 60 * spans.len();
        let fits = spans.iter().map(Range::len).sum::<usize>() <= LARGEST_ENVELOPE;
        // Iterating goes on for as long as eliminating would take, so the wrong choice at most doubles the time.
        let iterations = if fits { MOST_ITERATIONS.min(work / iteration) } else { MOST_ITERATIONS };
        if iterations > FEWEST_ITERATIONS && self.iterate(side, vector, tolerance, iterations) {
            return true;
        }
        if fits {
            self.eliminate(&spans, side, vector);
        }
        fits
    }

    /// The columns that each row can come to fill.
    fn spans(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let span = |row: usize| {
            end = self.upper[row].iter().map(|entry| entry.0 as usize + 1).fold(end.max(row + 1), usize::max);
            self.lower[row].iter().map(|entry| entry.0 as usize).fold(row, usize::min)..end
        };
        (0..self.leaks.len()).map(span).collect()
    }

    fn eliminate(&mut self, spans: &[Range<usize>], side: Side, vector: &mut [f64]) {
        self.envelope.clear();
        self.envelope.resize(spans.iter().map(Range::len).sum(), 0.0);
        let mut rest = &mut self.envelope[..];
        // For each finished row: its multipliers, its pivot, and its transitions to later states.
        let mut rows: Vec<(&[f64], f64, &[f64])> = Vec::with_capacity(spans.len());
        let mut leaks = self.leaks.clone();
        for (index, span) in spans.iter().enumerate() {
            let row;
            (row, rest) = rest.split_at_mut(span.len());
            for &(column, probability) in self.lower[index].iter().chain(&self.upper[index]) {
                row[column as usize - span.start] += probability;
            }
            leaks[index] += reduce(row, &rows[span.start..], &leaks[span.start..]);
            let (multipliers, later) = (&row[..index - span.start], &row[index - span.start + 1..]);
            rows.push((multipliers, leaks[index] + later.iter().sum::<f64>(), later));
        }

        let before = |index: usize| spans[index].start..index;
        let after = |index: usize| index + 1..spans[index].end;
        for (index, &(multipliers, pivot, later)) in rows.iter().enumerate() {
            if side == Side::Values {
                vector[index] += dot(multipliers, &vector[before(index)]);
            } else {
                vector[index] /= pivot;
                add_scaled(vector[index], later, &mut vector[after(index)]);
            }
        }
        for (index, &(multipliers, pivot, later)) in rows.iter().enumerate().rev() {
            if side == Side::Values {
                vector[index] = (vector[index] + dot(later, &vector[after(index)])) / pivot;
            } else {
                add_scaled(vector[index], multipliers, &mut vector[before(index)]);
            }
        }
    }

    /// With A = D - L - U, solves D (D - L)⁻¹ A (D - U)⁻¹ y = D (D - L)⁻¹ b, whose product costs no more than one with
    /// A (Eisenstat 1981). It leaves `vector` alone if it fails.
    fn iterate(&self, side: Side, vector: &mut [f64], tolerance: f64, iterations: usize) -> bool {
        let leaving = |row: usize| self.lower[row].iter().chain(&self.upper[row]).map(|entry| entry.1).sum::<f64>();
        let diagonal: Vec<f64> = self.leaks.iter().enumerate().map(|(row, leak)| leak + leaving(row)).collect();
        let inverse: Vec<f64> = diagonal.iter().map(|entry| entry.recip()).collect();
        let (first, second) =
            if side == Side::Values { (&self.lower, &self.upper) } else { (&self.upper, &self.lower) };
        let forwards = |vector: &mut [f64]| substitute(first, &inverse, side, 0..inverse.len(), vector);
        let backwards = |vector: &mut [f64]| substitute(second, &inverse, side, (0..inverse.len()).rev(), vector);
        let scale = |vector: &mut [f64]| vector.iter_mut().zip(&diagonal).for_each(|(entry, by)| *entry *= by);

        let mut right = vector.to_vec();
        forwards(&mut right);
        scale(&mut right);
        let mut half = right.clone();
        let product = |of: &[f64], result: &mut [f64]| {
            half.copy_from_slice(of);
            backwards(&mut half);
            (0..of.len()).for_each(|row| result[row] = of[row] - diagonal[row] * half[row]);
            forwards(result);
            add_scaled(1.0, &half, result);
            scale(result);
        };
        let Some(solution) = bicgstab(product, right, tolerance, iterations) else { return false };
        vector.copy_from_slice(&solution);
        backwards(vector);
        true
    }
}

/// Eliminates the start of `row` by the finished rows of those columns, and gives the leak that it takes from them.
#[multiversion(targets("x86_64+avx2"))]
fn reduce(row: &mut [f64], finished: &[(&[f64], f64, &[f64])], leaks: &[f64]) -> f64 {
    let mut leak = 0.0;
    for (column, &(_, pivot, later)) in finished.iter().enumerate() {
        if row[column] != 0.0 {
            row[column] /= pivot;
            leak += row[column] * leaks[column];
            add_scaled(row[column], later, &mut row[column + 1..]);
        }
    }
    leak
}

/// Solves a triangular system in place, taking its rows in `order`.
fn substitute(
    rows: &Rows<(u32, f64)>,
    inverse: &[f64],
    side: Side,
    order: impl Iterator<Item = usize>,
    vector: &mut [f64],
) {
    for row in order {
        if side == Side::Values {
            let known: f64 = rows[row].iter().map(|&(column, probability)| probability * vector[column as usize]).sum();
            vector[row] = (vector[row] + known) * inverse[row];
        } else {
            let found = vector[row] * inverse[row];
            vector[row] = found;
            rows[row].iter().for_each(|&(column, probability)| vector[column as usize] += probability * found);
        }
    }
}

fn bicgstab(
    mut product: impl FnMut(&[f64], &mut [f64]),
    mut residual: Vec<f64>,
    tolerance: f64,
    iterations: usize,
) -> Option<Vec<f64>> {
    let size = residual.len();
    let goal = tolerance * tolerance * dot(&residual, &residual);
    // The usual shadow, the first residual, breaks down at once when that is a single source.
    let shadow: Vec<f64> = (0..size as u64).map(|row| derive(row, &[]) as f64 / u64::MAX as f64 - 0.5).collect();
    let [mut solution, mut along, mut correction] = [(); 3].map(|()| vec![0.0; size]);
    let mut direction = residual.clone();
    let mut alignment = dot(&shadow, &residual);
    for _ in 0..iterations {
        match dot(&residual, &residual) {
            left if left <= goal => return Some(solution),
            left if !left.is_finite() => return None,
            _ => {}
        }
        product(&direction, &mut along);
        let step = alignment / dot(&shadow, &along);
        add_scaled(step, &direction, &mut solution);
        add_scaled(-step, &along, &mut residual);
        if dot(&residual, &residual) <= goal {
            return Some(solution);
        }
        product(&residual, &mut correction);
        let smoothing = dot(&correction, &residual) / dot(&correction, &correction);
        add_scaled(smoothing, &residual, &mut solution);
        add_scaled(-smoothing, &correction, &mut residual);
        let previous = std::mem::replace(&mut alignment, dot(&shadow, &residual));
        let momentum = alignment / previous * step / smoothing;
        (0..size).for_each(|row| direction[row] = residual[row] + momentum * (direction[row] - smoothing * along[row]));
    }
    None
}

#[inline(always)]
fn add_scaled(factor: f64, terms: &[f64], sums: &mut [f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

#[cfg(test)]
mod tests {
    use nalgebra::{DMatrix, DVector};

    use super::*;

    #[test]
    fn both_methods_agree_with_a_dense_solver_on_both_sides() {
        const SIZE: usize = 60;
        let (mut chain, mut dense) = (Chain::default(), DMatrix::identity(SIZE, SIZE));
        for row in 0..SIZE {
            for (draw, probability) in [0.5, 0.3, 0.199].into_iter().enumerate() {
                let column = derive(7, &[row as u64, draw as u64]) as usize % SIZE;
                chain.add(column, probability);
                dense[(row, column)] -= probability;
            }
            chain.close(0.001);
        }
        let right = DVector::from_fn(SIZE, |row, _| (row as f64).sin());
        for (side, matrix) in [(Side::Values, dense.clone()), (Side::Visits, dense.transpose())] {
            let expected = matrix.lu().solve(&right).unwrap();
            let (mut eliminated, mut iterated) = (right.clone(), right.clone());
            chain.eliminate(&chain.spans(), side, eliminated.as_mut_slice());
            assert!(chain.iterate(side, iterated.as_mut_slice(), 1e-13, MOST_ITERATIONS));
            assert!((eliminated - &expected).amax() < 1e-9);
            assert!((iterated - &expected).amax() < 1e-9);
        }
    }
}
