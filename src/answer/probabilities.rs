//! The values of a posterior, with their probabilities.

use std::iter::{Copied, Zip};
use std::slice::Iter;
use std::sync::Arc;

use bincode::{Decode, Encode};

use crate::datum::Datum;

/// Distinct values, each with its probability. Numbers come in their order, and other values from the most probable.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Probabilities {
    /// The steps of a long series mostly have the same values, and then share them.
    values: Arc<[Datum]>,
    probabilities: Box<[f64]>,
}

impl Probabilities {
    /// `weights` are on any scale.
    pub(crate) fn new(values: Arc<[Datum]>, weights: impl Into<Box<[f64]>>) -> Probabilities {
        let mut probabilities = weights.into();
        let whole: f64 = probabilities.iter().sum();
        probabilities.iter_mut().for_each(|weight| *weight /= whole);
        Probabilities { values, probabilities }
    }

    pub(super) fn of_rows(rows: Vec<(Datum, f64)>) -> Probabilities {
        let weights: Box<[f64]> = rows.iter().map(|row| row.1).collect();
        Probabilities::new(rows.into_iter().map(|row| row.0).collect(), weights)
    }

    /// Takes the values of `other` in place of its own, if they are the same atoms.
    pub(super) fn share_values(&mut self, other: &Probabilities) {
        // Collections that are equal may yet print differently, as may zeros.
        let is_same =
            |(a, b): (&Datum, &Datum)| matches!(a, Datum::Int(_) | Datum::Bool(_) | Datum::Keyword(_)) && a == b;
        let may_share = !Arc::ptr_eq(&self.values, &other.values) && self.values.len() == other.values.len();
        if may_share && self.values.iter().zip(other.values()).all(is_same) {
            self.values = other.values.clone();
        }
    }

    /// The values.
    pub fn values(&self) -> &[Datum] {
        &self.values
    }

    /// Each value with its probability.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    /// The same, as owned pairs.
    pub fn to_vec(&self) -> Vec<(Datum, f64)> {
        self.iter().map(|(value, probability)| (value.clone(), probability)).collect()
    }
}

impl<'a> IntoIterator for &'a Probabilities {
    type Item = (&'a Datum, f64);
    type IntoIter = Zip<Iter<'a, Datum>, Copied<Iter<'a, f64>>>;

    fn into_iter(self) -> Self::IntoIter {
        self.values.iter().zip(self.probabilities.iter().copied())
    }
}
