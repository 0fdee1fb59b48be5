//! The Gaussian distribution of a vector, by the Cholesky factor of its covariance.
//!
//! The factor is one operation, which all the uses of a matrix share. The rest is sums, which are batched like any others.

use std::rc::Rc;
use std::sync::Arc;

use super::lowering::{LOG, Lowering};
use super::{Input, Operation, Real, State};
use crate::dist::{self, Declared, Mvn, MvnCholesky, Normal};
use crate::library::{Context, DIVIDE};
use crate::math::special::LN_ROOT_TAU;
use crate::math::{factorise_packed, packed_row, pull_back_packed};
use crate::value::{Heap, Value};

pub struct Gaussian {
    pub mean: Vec<Real>,
    pub factor: Rc<Factor>,
}

/// A lower triangular matrix.
pub struct Factor {
    /// Each row in turn, as far as the diagonal.
    entries: Vec<Real>,
    inverse_diagonal: Vec<Real>,
    /// The log of its determinant.
    pub log_volume: Real,
}

/// From the lower triangle of a matrix of this size to that of its factor.
struct Cholesky(usize);

impl Operation for Cholesky {
    fn forward(&self, _: &mut Context, inputs: &[f64], results: &mut [f64]) -> Option<()> {
        results.copy_from_slice(inputs);
        factorise_packed(results, self.0).then_some(())
    }

    fn backward(
        &self,
        _: &mut Context,
        _: &[f64],
        factor: &[f64],
        adjoints: &mut [f64],
        partials: &mut [f64],
    ) -> Option<()> {
        pull_back_packed(factor, adjoints, self.0);
        partials.copy_from_slice(adjoints);
        Some(())
    }

    fn cost(&self) -> u64 {
        (self.0 * self.0 * (100 + self.0) / 10) as u64
    }
}

impl Factor {
    pub fn row(&self, index: usize) -> &[Real] {
        &self.entries[packed_row(index)]
    }
}

impl Lowering<'_> {
    /// `dist`, which is a shadow, if it is a Gaussian. At present it is `present`, which may be a singular one.
    pub fn gaussian(&mut self, heap: &mut Heap, dist: Value, present: Value) -> Option<Gaussian> {
        let family = dist::family(present)?.number();
        if family != Mvn.number() && family != MvnCholesky.number() {
            return None;
        }
        let &[_, mean, matrix, ..] = heap.cells(dist) else { return None };
        let mean = self.reals(heap, mean)?;
        let key = (family, matrix.identity());
        if !self.factors.contains_key(&key) {
            let factor = self.factor(heap, matrix, family == Mvn.number())?;
            self.factors.insert(key, Rc::new(factor));
        }
        Some(Gaussian { mean, factor: self.factors[&key].clone() })
    }

    fn factor(&mut self, heap: &mut Heap, matrix: Value, is_covariance: bool) -> Option<Factor> {
        let rows = heap.items(matrix).ok()?;
        let mut entries = Vec::new();
        for (index, &row) in rows.iter().enumerate() {
            entries.extend(self.reals(heap, row)?.get(..=index)?);
        }
        let builder = &mut self.builder;
        if is_covariance {
            entries = match entries.iter().map(|&entry| builder.known(entry)).collect::<Option<Vec<f64>>>() {
                Some(mut numbers) => {
                    factorise_packed(&mut numbers, rows.len()).then_some(())?;
                    numbers.into_iter().map(|number| builder.constant(number)).collect()
                }
                None => builder.operation(Arc::new(Cholesky(rows.len())), &entries, entries.len()),
            };
        }
        let diagonal = (0..rows.len()).map(|index| entries[packed_row(index).end - 1]);
        let inverse_diagonal = diagonal.clone().map(|pivot| builder.apply(&DIVIDE, &[Real::ONE, pivot])).collect();
        let logs: Vec<_> = diagonal.map(|pivot| (1.0, builder.apply(&LOG, &[pivot]))).collect();
        Some(Factor { log_volume: builder.linear(logs), inverse_diagonal, entries })
    }

    /// The independent standard normal draws that give `point`.
    pub fn whiten(&mut self, Gaussian { mean, factor }: &Gaussian, point: &[Real]) -> Vec<Real> {
        let mut whitened: Vec<Real> = Vec::new();
        for (index, (&x, &mean)) in point.iter().zip(mean).enumerate() {
            let explained = factor.row(index).iter().zip(&whitened).filter(|pair| *pair.0 != Real::ZERO);
            let terms = [(1.0, x, Real::ONE), (-1.0, mean, Real::ONE)];
            let rest = self.builder.sum(terms.into_iter().chain(explained.map(|(&entry, &z)| (-1.0, entry, z))));
            whitened.push(self.builder.product(rest, factor.inverse_diagonal[index]));
        }
        whitened
    }

    /// The doubles of a draw from the shadow `dist`, as states, if it is normal or a Gaussian that is not singular.
    pub fn states(&mut self, heap: &mut Heap, dist: Value, present: Value) -> Option<Vec<State>> {
        if dist::family(dist)?.number() == Normal.number() {
            let &[mean, sd] = self.parameters(heap, dist)?.as_slice() else { return None };
            return Some(vec![State { real: self.builder.input(Input::State), mean, sd, has_sibling: false }]);
        }
        let Gaussian { mean: means, factor } = self.gaussian(heap, dist, present)?;
        let (mut states, mut whitened) = (Vec::new(), Vec::new());
        for (index, &mean) in means.iter().enumerate() {
            let explained = factor.row(index).iter().zip(&whitened).filter(|pair| *pair.0 != Real::ZERO);
            let mean = self.builder.sum(explained.map(|(&entry, &z)| (1.0, entry, z)).chain([(1.0, mean, Real::ONE)]));
            let real = self.builder.input(Input::State);
            let rest = self.builder.linear([(1.0, real), (-1.0, mean)]);
            whitened.push(self.builder.product(rest, factor.inverse_diagonal[index]));
            states.push(State { real, mean, sd: factor.row(index)[index], has_sibling: index + 1 < means.len() });
        }
        Some(states)
    }

    pub fn gaussian_density(&mut self, gaussian: &Gaussian, point: &[Real]) -> Real {
        let whitened = self.whiten(gaussian, point);
        let standard = self.standard_gaussian_density(&whitened);
        self.builder.linear([(1.0, standard), (-1.0, gaussian.factor.log_volume)])
    }

    /// The log density of independent standard normal draws.
    pub fn standard_gaussian_density(&mut self, point: &[Real]) -> Real {
        let constant = (-LN_ROOT_TAU * point.len() as f64, Real::ONE, Real::ONE);
        self.builder.sum(point.iter().map(|&z| (-0.5, z, z)).chain([constant]))
    }
}
