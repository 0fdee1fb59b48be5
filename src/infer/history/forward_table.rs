//! The table of the forward algorithm over some steps of a hidden Markov model.

use std::ops::Range;

use super::labels::Slot;
use super::trellis::Node;
use crate::value::Value;

#[derive(Default)]
pub struct ForwardTable {
    /// The node of each state before the first step, and after the last.
    pub entries: Vec<Node>,
    pub exits: Range<Node>,
    /// The entries of the transition matrices, row by row.
    pub probabilities: Vec<f64>,
    /// The weights of the states of each step in turn, each step on a scale of its own.
    pub(super) weights: Vec<f64>,
    pub(super) steps: Vec<Step>,
    pub(super) predictions: Vec<Prediction>,
    /// These are all constants, so no collection moves them.
    pub(super) values: Vec<Value>,
}

/// A part of [`ForwardTable::probabilities`].
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: usize,
    pub rows: usize,
    pub columns: usize,
}

pub(super) struct Step {
    /// Where its weights start, and where its predictions end.
    pub weights: usize,
    pub predictions: usize,
    pub matrix: Matrix,
}

/// A prediction that each state of one step makes, with a value of its own.
pub(super) struct Prediction {
    pub slot: Slot,
    pub step: usize,
    /// Where its values start.
    pub values: usize,
}

impl Matrix {
    #[inline]
    pub fn of(self, probabilities: &[f64]) -> &[f64] {
        &probabilities[self.start..][..self.rows * self.columns]
    }
}

impl Step {
    #[inline]
    pub fn states(&self) -> Range<usize> {
        self.weights..self.weights + self.matrix.rows
    }
}

impl ForwardTable {
    pub fn entered_from(entries: Vec<Node>) -> ForwardTable {
        ForwardTable { entries, ..ForwardTable::default() }
    }

    pub fn has_predictions(&self) -> bool {
        !self.predictions.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.probabilities[..])
            + size_of_val(&self.weights[..])
            + size_of_val(&self.steps[..])
            + size_of_val(&self.predictions[..])
            + size_of_val(&self.values[..])
    }

    /// Keeps the value that each state has for some predictions, and says where they start.
    pub fn keep_values(&mut self, values: &[Value]) -> usize {
        debug_assert!(values.iter().all(|value| value.is_constant()));
        self.values.extend_from_slice(values);
        self.values.len() - values.len()
    }

    /// Adds a prediction to the step that comes next.
    pub fn predict(&mut self, slot: Slot, values: usize) {
        self.predictions.push(Prediction { slot, step: self.steps.len(), values });
    }

    pub fn step(&mut self, weights: &[f64], matrix: Matrix) {
        debug_assert_eq!(weights.len(), matrix.rows);
        self.steps.push(Step { weights: self.weights.len(), predictions: self.predictions.len(), matrix });
        self.weights.extend_from_slice(weights);
    }
}
