//! The history of some steps taken in lockstep: a forward algorithm's table, which its backward pass overwrites.

use std::ops::Range;
use std::rc::Rc;

use super::ledger::{Entry, Slot};
use super::trellis::Node;
use crate::math::{add_product, log_add, log_row_products, row_products};
use crate::value::Value;

#[derive(Default)]
pub struct Stretch {
    /// The node of each row before the first step, and after the last.
    pub entries: Vec<Node>,
    pub exits: Range<Node>,
    /// The weights of the rows of each step in turn, each on its own scale.
    cells: Vec<f64>,
    steps: Vec<Step>,
    /// Each prediction, with its step's cells and where its values start.
    predictions: Vec<(Slot, Range<usize>, usize)>,
    /// These are all constants.
    values: Vec<Value>,
}

struct Step {
    rows: usize,
    /// Where the probabilities of its draw start, among those of the trellis.
    matrix: usize,
}

/// A prediction that each row of one step makes, with a value of its own.
pub struct Band {
    pub slot: Slot,
    /// The stretch is freed with the last of its bands.
    stretch: Rc<Stretch>,
    cells: Range<usize>,
    values: usize,
}

impl Band {
    pub fn values(&self) -> &[Value] {
        &self.stretch.values[self.values..][..self.cells.len()]
    }

    /// The posterior probability of each row.
    pub fn masses(&self) -> &[f64] {
        &self.stretch.cells[self.cells.clone()]
    }
}

impl Stretch {
    pub fn entered_from(entries: Vec<Node>) -> Stretch {
        Stretch { entries, ..Stretch::default() }
    }

    pub fn has_predictions(&self) -> bool {
        !self.predictions.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.cells[..])
            + size_of_val(&self.steps[..])
            + size_of_val(&self.predictions[..])
            + size_of_val(&self.values[..])
    }

    /// Keeps the values of some predictions, and says where they start.
    pub fn keep_values(&mut self, values: &[Value]) -> usize {
        self.values.extend_from_slice(values);
        self.values.len() - values.len()
    }

    /// Adds a prediction to the step that comes next.
    pub fn predict(&mut self, slot: Slot, rows: usize, values: usize) {
        self.predictions.push((slot, self.cells.len()..self.cells.len() + rows, values));
    }

    pub fn step(&mut self, weights: &[f64], matrix: usize) {
        self.cells.extend_from_slice(weights);
        self.steps.push(Step { rows: weights.len(), matrix });
    }

    /// As [`Stretch::smooth`], for `masses` that are logs. It gives each row of each prediction to `note`.
    pub fn smooth_logs(&self, probabilities: &[f64], masses: &mut [f64], note: &mut impl FnMut(Slot, Entry)) {
        let mut later = masses[self.exits.start as usize..self.exits.end as usize].to_vec();
        let (mut end, mut predictions) = (self.cells.len(), self.predictions.iter().rev().peekable());
        for &Step { rows, matrix } in self.steps.iter().rev() {
            let (weights, width) = (&self.cells[end - rows..end], later.len());
            let mut ratios = vec![0.0; width];
            add_product(weights, &probabilities[matrix..][..rows * width], &mut ratios);
            ratios.iter_mut().zip(&later).for_each(|(total, mass)| *total = mass - total.max(f64::MIN_POSITIVE).ln());
            let starts: Vec<usize> = (0..rows).map(|row| matrix + row * width).collect();
            later = log_row_products(probabilities, &starts, &ratios);
            later.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += weight.ln());
            while let Some(&(slot, _, values)) = predictions.next_if(|prediction| prediction.1.end == end) {
                for (&value, &weight) in self.values[values..].iter().zip(&later) {
                    note(slot, Entry { value, weight, rows: 1.0 });
                }
            }
            end -= rows;
        }
        for (&node, mass) in self.entries.iter().zip(later) {
            masses[node as usize] = log_add(masses[node as usize], mass);
        }
    }

    /// Passes the `masses` of the exits back to the entries, and gives the predictions with theirs.
    pub fn smooth(mut self, probabilities: &[f64], masses: &mut [f64]) -> impl Iterator<Item = Band> + use<> {
        let mut later = masses[self.exits.start as usize..self.exits.end as usize].to_vec();
        let (mut end, mut ratios, mut starts) = (self.cells.len(), Vec::new(), Vec::new());
        for &Step { rows, matrix } in self.steps.iter().rev() {
            let (weights, width) = (&mut self.cells[end - rows..end], later.len());
            ratios.clear();
            ratios.resize(width, 0.0);
            add_product(weights, &probabilities[matrix..][..rows * width], &mut ratios);
            // An outcome that has no weight has no mass either.
            ratios.iter_mut().zip(&later).for_each(|(total, mass)| *total = mass / total.max(f64::MIN_POSITIVE));
            starts.clear();
            starts.extend((0..rows).map(|row| matrix + row * width));
            later.resize(rows, 0.0);
            row_products(probabilities, &starts, &ratios, &mut later);
            later.iter_mut().zip(&*weights).for_each(|(sum, weight)| *sum *= weight);
            weights.copy_from_slice(&later);
            end -= rows;
        }
        self.entries.iter().zip(later).for_each(|(&node, mass)| masses[node as usize] += mass);
        let (predictions, stretch) = (std::mem::take(&mut self.predictions), Rc::new(self));
        predictions.into_iter().map(move |(slot, cells, values)| Band { slot, stretch: stretch.clone(), cells, values })
    }
}
