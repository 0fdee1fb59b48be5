//! Jointly Gaussian variables, and the affine forms over them that a run computes with: a square-root Kalman filter.

use super::loadings::{Loadings, Row, length};
use crate::math::special::LN_ROOT_TAU;
use crate::math::{dot, ln};

/// Standard deviations stay between these, so that their squares are doubles.
pub const LEAST_SD: f64 = 1e-140;
pub const GREATEST_SD: f64 = 1e140;
/// After exact evidence, a form is determined if its terms have cancelled to this share of their size.
const CANCELLED: f64 = 1e-12;

/// A constant plus multiples of consecutive variables. Evidence changes the variables, and never a form.
#[derive(Clone, Copy, Default)]
pub struct Form {
    pub constant: f64,
    /// A bound on the standard deviation that its terms had, were none to cancel.
    pub size: f64,
    first: u32,
    /// Where its factors lie.
    start: u32,
    count: u32,
}

#[derive(Default)]
pub struct Gaussian {
    means: Vec<f64>,
    pub loadings: Loadings,
    /// Those of all the forms.
    pub factors: Vec<f64>,
    /// Scratch space.
    row: Vec<f64>,
}

impl Form {
    pub fn of(constant: f64) -> Form {
        Form { constant, ..Form::default() }
    }

    pub fn less(self, number: f64) -> Form {
        Form { constant: self.constant - number, ..self }
    }

    pub fn is_constant(self) -> bool {
        self.count == 0
    }

    pub fn first(self) -> usize {
        self.first as usize
    }
}

impl Gaussian {
    /// Starts again with so many independent standard normal variables.
    pub fn reset(&mut self, count: usize) {
        self.factors.clear();
        self.means.clear();
        self.means.resize(count, 0.0);
        self.loadings.reset(count, count.min(16) + 11);
        (0..count).for_each(|index| self.loadings.push_row()[index] = 1.0);
    }

    pub fn copy_from(&mut self, other: &Gaussian) {
        self.means.clone_from(&other.means);
        self.loadings.clone_from(&other.loadings);
        self.factors.clone_from(&other.factors);
    }

    pub fn variables(&self) -> usize {
        self.means.len()
    }

    pub fn variable_mean(&self, index: usize) -> f64 {
        self.means[index]
    }

    #[inline]
    pub fn factors_of(&self, form: Form) -> &[f64] {
        &self.factors[form.start as usize..][..form.count as usize]
    }

    /// The form with these factors for the standard normal variables from `first` on.
    pub fn form(&mut self, constant: f64, first: usize, factors: impl Iterator<Item = f64>) -> Form {
        let start = self.factors.len();
        // Adding zero turns -0.0 into 0.0, so that equal beliefs have equal bits.
        self.factors.extend(factors.map(|factor| factor + 0.0));
        let factors = &self.factors[start..];
        let size = dot(factors, factors).sqrt();
        Form { constant: constant + 0.0, size, first: first as u32, start: start as u32, count: factors.len() as u32 }
    }

    /// `constant` plus each factor times its form, less that form's own constant.
    #[inline]
    pub fn combine(&mut self, constant: f64, terms: &[(f64, Form)]) -> Form {
        let terms = || terms.iter().filter(|(factor, form)| *factor != 0.0 && !form.is_constant());
        let (mut first, mut end, mut size) = (u32::MAX, 0, 0.0);
        for (factor, form) in terms() {
            (first, end) = (first.min(form.first), end.max(form.first + form.count));
            size += factor.abs() * form.size;
        }
        if end == 0 {
            return Form::of(constant);
        }
        let start = self.factors.len();
        self.factors.resize(start + (end - first) as usize, 0.0);
        let (earlier, sums) = self.factors.split_at_mut(start);
        for (factor, form) in terms() {
            let own = &earlier[form.start as usize..][..form.count as usize];
            sums[(form.first - first) as usize..].iter_mut().zip(own).for_each(|(sum, own)| *sum += factor * own);
        }
        if sums.iter().all(|&sum| sum == 0.0) {
            return Form::of(constant);
        }
        Form { constant, size, first, start: start as u32, count: end - first }
    }

    #[inline]
    pub fn mean(&self, form: Form) -> f64 {
        form.constant + dot(self.factors_of(form), &self.means[form.first()..])
    }

    /// Adds the loadings of `form` to `row`.
    #[inline]
    pub fn add_loadings(&self, form: Form, row: &mut [f64]) {
        self.loadings.add_rows(form.first(), self.factors_of(form), row);
    }

    pub fn sd(&self, form: Form) -> f64 {
        let mut row = Row::from_elem(0.0, self.loadings.width());
        self.add_loadings(form, &mut row);
        length(&row)
    }

    /// Whether exact evidence has left nothing of the form's spread but rounding.
    pub fn is_determined(&self, form: Form) -> bool {
        self.sd(form) <= CANCELLED * form.size
    }

    /// A new variable: `centre` plus `noise` times the sources from `source` on, which [`Loadings::add_sources`] gave.
    #[inline]
    pub fn add_variable(&mut self, centre: Form, source: usize, noise: &[f64]) -> Form {
        self.means.push(self.mean(centre));
        let factors = &self.factors[centre.start as usize..][..centre.count as usize];
        let row = self.loadings.push_sum(centre.first(), factors);
        row[source..].iter_mut().zip(noise).for_each(|(entry, noise)| *entry = *noise);
        let size = length(row);
        self.factors.push(1.0);
        let (first, start) = (self.means.len() as u32 - 1, self.factors.len() as u32 - 1);
        Form { constant: 0.0, size, first, start, count: 1 }
    }

    /// Gives every variable the value that it has at these values of the sources.
    pub fn fix(&mut self, sources: &[f64]) {
        for (index, mean) in self.means.iter_mut().enumerate() {
            *mean += dot(self.loadings.row(index), sources);
        }
        self.loadings.reset(0, 0);
        self.means.iter().for_each(|_| _ = self.loadings.push_row());
    }

    /// Takes in that `form` plus noise with this `sd` has come out as zero, and gives the log density of that.
    ///
    /// Without noise, the form must not be determined.
    #[inline]
    pub fn condition(&mut self, form: Form, sd: f64) -> f64 {
        let mut row = std::mem::take(&mut self.row);
        row.clear();
        row.resize(self.loadings.width(), 0.0);
        self.add_loadings(form, &mut row);
        let spread = length(&row);
        let total = (spread * spread + sd * sd).sqrt();
        let surprise = -self.mean(form) / total;
        if spread > 0.0 && surprise.is_finite() {
            self.loadings.narrow((&mut row, spread), &mut self.means, surprise * (spread / total), sd / total);
        }
        self.row = row;
        -ln(total) - LN_ROOT_TAU - 0.5 * surprise * surprise
    }
}
