//! The linear systems of a Markov chain that leaks: (I - P) x = b for values, and its transpose for visits.
//!
//! The diagonal is always computed as the sum of what leaves a state, never as 1 - P(i, i), so a chain that almost never
//! leaks keeps its precision. A system that stays sparse, as on a map, is eliminated. Any other is left to BiCGSTAB
//! (van der Vorst 1992), preconditioned by symmetric Gauss-Seidel.

use crate::decide::elimination::{Factors, Pattern, Side, Vectors};
use crate::decide::graph::Component;
use crate::decide::rows::Rows;
use crate::math::{add_scaled, striped_dot as dot};
use crate::random::derive;

/// The iterations that are tried at first, and at last. Eliminating is preferred as soon as it costs less.
const FEWEST_ITERATIONS: usize = 40;
const MOST_ITERATIONS: usize = 4000;
/// For more states than this, even finding the order of elimination is put off until iterating has failed.
const FEW_STATES: usize = 2000;
const MOST_ENTRIES: usize = 1 << 25;

/// The transitions between different states, built a state at a time.
#[derive(Default)]
pub struct Chain {
    /// To earlier states, and to later ones.
    lower: Rows<(u32, f64)>,
    upper: Rows<(u32, f64)>,
    leaks: Vec<f64>,
    /// Whether the transitions are the outcomes of the latent CRF.
    is_tilted: bool,
    /// The most iterations that have been too few.
    pub in_vain: usize,
}

/// A chain that is ready for any number of solves.
pub struct Eliminated<'a> {
    pattern: &'a Pattern,
    factors: Factors<f64>,
}

impl Eliminated<'_> {
    /// Replaces b with x, in each lane.
    pub fn solve<const N: usize>(&self, side: Side, vectors: &mut [[f64; N]]) {
        let mut placed = Vectors::zeros(vectors.len());
        vectors.iter().enumerate().for_each(|(state, lanes)| placed[self.pattern.place(state)] = *lanes);
        self.factors.solve(self.pattern, side, &mut placed);
        vectors.iter_mut().enumerate().for_each(|(state, lanes)| *lanes = placed[self.pattern.place(state)]);
    }
}

impl Chain {
    /// One for which so many iterations are known to be too few.
    pub fn new(in_vain: usize) -> Chain {
        Chain { in_vain, ..Chain::default() }
    }

    pub fn clear(&mut self, is_tilted: bool) {
        self.is_tilted = is_tilted;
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
    ///
    /// The chain is that of a policy on `component`.
    pub fn solve(&mut self, component: &Component, side: Side, vector: &mut [f64], tolerance: f64) -> bool {
        if let [leak] = self.leaks[..] {
            vector[0] /= leak;
            return true;
        }
        loop {
            let iterations = FEWEST_ITERATIONS.max(10 * self.in_vain);
            let is_last = iterations > MOST_ITERATIONS;
            if let Some(eliminated) = self.eliminated(component, if is_last { usize::MAX } else { iterations }) {
                eliminated.solve::<1>(side, vector.as_chunks_mut().0);
                return true;
            }
            if self.iterate(side, vector, tolerance, iterations.min(MOST_ITERATIONS)) {
                return true;
            }
            if is_last {
                return false;
            }
            self.in_vain = iterations;
        }
    }

    /// None unless eliminating costs less than so many `iterations`, or than those that a solve would try first.
    pub fn eliminated<'a>(&self, component: &'a Component, iterations: usize) -> Option<Eliminated<'a>> {
        let (states, iterations) = (self.leaks.len(), iterations.max(10 * self.in_vain).max(FEWEST_ITERATIONS));
        if states > FEW_STATES && iterations == FEWEST_ITERATIONS {
            return None;
        }
        let pattern = component.patterns[usize::from(self.is_tilted)].get_or_init(|| {
            let rows = [&self.lower, &self.upper].into_iter().flat_map(|rows| rows.each(0..states).zip(0..));
            let moves: Vec<_> = rows.flat_map(|(row, from)| row.iter().map(move |entry| [from, entry.0])).collect();
            Pattern::of(states, &moves, MOST_ENTRIES).map(Box::new)
        });
        // Both costs are in multiplications of a dense block.
        let iteration = 20 * (self.lower.items().len() + self.upper.items().len()) + 40 * states;
        let is_cheap =
            |pattern: &&Pattern| (pattern.products + 30 * pattern.later.items().len()) / iteration < iterations;
        let pattern = pattern.as_deref().filter(is_cheap)?;
        let mut leaks = vec![0.0; states];
        self.leaks.iter().enumerate().for_each(|(state, &leak)| leaks[pattern.place(state)] = leak);
        let probabilities = self.lower.items().iter().chain(self.upper.items()).map(|entry| entry.1);
        Some(Eliminated { pattern, factors: Factors::of(pattern, probabilities, Some(leaks)) })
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
            let component = Component { nodes: 0..SIZE, cyclic: true, closed: false, patterns: Default::default() };
            let factors = chain.eliminated(&component, usize::MAX).unwrap();
            factors.solve::<1>(side, eliminated.as_mut_slice().as_chunks_mut().0);
            assert!(chain.iterate(side, iterated.as_mut_slice(), 1e-13, MOST_ITERATIONS));
            assert!((eliminated - &expected).amax() < 1e-9);
            assert!((iterated - &expected).amax() < 1e-9);
        }
    }
}
