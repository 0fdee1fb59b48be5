//! One observation, with its replicate and its log likelihood under each joint draw.

use bincode::{Decode, Encode};

use super::loo::PointwiseLoo;
use super::sample::number;
use crate::datum::Datum;

/// One visit of an `observe`.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Observation {
    /// The `observe`'s address, or else the key that its value was looked up under, or else `:observed`.
    pub label: Datum,
    /// How many times a run had observed under this label before.
    pub index: usize,
    /// What was observed, or nil if that depends on the draws.
    pub value: Datum,
    /// A new draw from its distribution for each joint draw, if those were asked for.
    pub replicates: Option<Replicates>,
    /// Its log likelihood under each joint draw, if those were asked for. It is 0 where a run did not make it.
    pub log_likelihoods: Vec<f64>,
    /// What cross-validation makes of those.
    pub loo: Option<PointwiseLoo>,
}

/// A value for each joint draw.
#[derive(Clone, Debug, Encode, Decode)]
pub enum Replicates {
    /// Those of a number or a boolean, which counts as 0 or 1. NaN stands where a run did not make the observation.
    Numbers(Vec<f64>),
    /// Any others. Nil stands where a run did not make it.
    Values(Vec<Datum>),
}

impl Replicates {
    /// None yet, of the kind of `value`.
    pub(crate) fn like(value: &Datum) -> Replicates {
        if number(value).is_some() { Replicates::Numbers(Vec::new()) } else { Replicates::Values(Vec::new()) }
    }

    /// Adds that of a `draw` which is later than all so far.
    pub(crate) fn set(&mut self, draw: usize, replicate: Datum) {
        self.resize(draw);
        match (&mut *self, number(&replicate)) {
            (Replicates::Numbers(numbers), Some(number)) => numbers.push(number),
            _ => self.values().push(replicate),
        }
    }

    /// Makes them values of any kind.
    fn values(&mut self) -> &mut Vec<Datum> {
        match self {
            Replicates::Values(values) => values,
            Replicates::Numbers(numbers) => {
                let value = |&number: &f64| if number.is_nan() { Datum::Nil } else { Datum::Float(number) };
                *self = Replicates::Values(numbers.iter().map(value).collect());
                self.values()
            }
        }
    }

    fn resize(&mut self, draws: usize) {
        match self {
            Replicates::Numbers(numbers) => numbers.resize(draws, f64::NAN),
            Replicates::Values(values) => values.resize(draws, Datum::Nil),
        }
    }
}

impl Observation {
    /// The label, followed by the index.
    pub fn name(&self) -> String {
        format!("{}[{}]", self.label, self.index)
    }

    pub(crate) fn new(label: Datum, index: usize, value: Datum) -> Observation {
        Observation { label, index, value, replicates: None, log_likelihoods: Vec::new(), loo: None }
    }

    /// The same with no draws.
    pub(crate) fn blank(&self) -> Observation {
        Observation::new(self.label.clone(), self.index, self.value.clone())
    }

    /// Takes in what one run has observed.
    pub(crate) fn note_value(&mut self, value: &Datum) {
        if self.value != *value {
            self.value = Datum::Nil;
        }
    }

    /// Adds the draws of `later`, which follow the first `start`.
    pub(crate) fn append(&mut self, later: Observation, start: usize) {
        self.note_value(&later.value);
        if !later.log_likelihoods.is_empty() {
            self.log_likelihoods.resize(start, 0.0);
            self.log_likelihoods.extend(later.log_likelihoods);
        }
        let Some(mut later) = later.replicates else { return };
        let own = self.replicates.get_or_insert(Replicates::Numbers(Vec::new()));
        own.resize(start);
        match (&mut *own, &mut later) {
            (Replicates::Numbers(own), Replicates::Numbers(later)) => own.append(later),
            _ => own.values().append(later.values()),
        }
    }

    pub(crate) fn bytes_per_draw(&self) -> usize {
        let of_replicate = match self.replicates {
            None => 0,
            Some(Replicates::Numbers(_)) => size_of::<f64>(),
            Some(Replicates::Values(_)) => size_of::<Datum>() * (2 + self.value.as_slice().map_or(0, <[Datum]>::len)),
        };
        of_replicate + if self.log_likelihoods.is_empty() { 0 } else { size_of::<f64>() }
    }

    /// With an entry for each of so many `draws`, and cross-validated if it was scored.
    pub(crate) fn concluded(mut self, draws: usize) -> Observation {
        self.replicates.iter_mut().for_each(|replicates| replicates.resize(draws));
        if !self.log_likelihoods.is_empty() {
            self.log_likelihoods.resize(draws, 0.0);
            self.loo = Some(PointwiseLoo::of(&self.log_likelihoods));
        }
        self
    }
}
