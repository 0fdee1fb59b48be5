//! What a run's earlier belief and its predictions are, given its next belief. It is what the backward pass goes by.
//!
//! The Gaussian variables of a settled belief are standard normal. So a link is a mean, loadings on the next such variables,
//! and loadings on sources that nothing later depends on: the Rauch-Tung-Striebel smoother, with no matrix to invert.

use std::ops::Range;

use super::conjugates::{Conjugates, Scaled};
use super::loadings::Loadings;
use super::{Unknown, number_in};
use crate::math::{dot, standard_normal};
use crate::random::Rng;
use crate::value::{Heap, Tag, Value};

/// The label under which a run predicts a link. It follows the predictions whose symbolic values are its outputs.
pub const LINK: Value = Value::raw(u32::MAX as u64);

/// Whether a value that has been predicted under that label is a link.
pub fn is_link(value: Value) -> bool {
    value.is(Tag::Node)
}

/// A belief as it is being settled.
pub struct Projection<'a> {
    pub means: &'a [f64],
    pub loadings: &'a Loadings,
    /// How many of the sources stay.
    pub rank: usize,
    /// The rows of the earlier variables, after which come those of the Gaussian outputs.
    pub inherited: Range<usize>,
    pub conjugates: &'a Conjugates,
    /// How many of those the earlier belief had.
    pub inherited_conjugates: u32,
    /// For each, its number in the next belief.
    pub kept: &'a [Option<u32>],
    pub outputs: &'a [Unknown],
}

#[derive(Clone, Copy)]
pub(super) enum Output {
    /// By its row.
    Gaussian(usize),
    Conjugate(Scaled),
}

#[derive(Default)]
pub struct Link {
    pub(super) rank: usize,
    pub(super) inherited: usize,
    /// How many sources are left behind, for the earlier variables and for the outputs.
    residuals: [usize; 2],
    /// Each row is a mean, its loadings on the next variables, and those on the sources that are left behind.
    rows: Vec<f64>,
    pub(super) conjugates: Conjugates,
    pub(super) inherited_conjugates: u32,
    pub(super) kept: Vec<Option<u32>>,
    pub(super) outputs: Vec<Output>,
}

/// Values for the variables of a belief.
#[derive(Default)]
pub struct Point {
    gaussians: Vec<f64>,
    conjugates: Vec<Vec<f64>>,
}

impl Projection<'_> {
    /// The link as a value. Unless it `is_joint`, each output keeps only the variance of what is left behind.
    pub fn write(&self, heap: &mut Heap, is_joint: bool) -> Value {
        let left = self.loadings.sources() - self.rank;
        let counts = [self.rank, self.inherited.len(), left, if is_joint { left } else { 1 }];
        let start = heap.top();
        heap.extend(counts.into_iter().map(|count| Value::int(count as i64)));
        heap.push(Value::int(self.inherited_conjugates.into()));
        self.conjugates.write(heap);
        heap.extend(self.kept.iter().map(|kept| kept.map_or(Value::NIL, |number| Value::int(number.into()))));
        let write_row = |heap: &mut Heap, index: usize, is_whole: bool| {
            let row = &self.loadings.row(index)[..self.loadings.sources()];
            let (kept, rest) = row.split_at(if is_whole { row.len() } else { self.rank });
            heap.push(Value::float(self.means[index]));
            heap.extend(kept.iter().copied().map(Value::float));
            if !is_whole {
                heap.push(Value::float(dot(rest, rest).sqrt()));
            }
        };
        self.inherited.clone().for_each(|index| write_row(heap, index, true));
        let mut next = self.inherited.end;
        for output in self.outputs {
            match output {
                Unknown::Conjugate(scaled) => scaled.write(heap),
                Unknown::Gaussian(_) => {
                    write_row(heap, next, is_joint);
                    next += 1;
                }
            }
        }
        heap.finish(Tag::Node, start)
    }
}

impl Link {
    /// Becomes the link that `value` is.
    pub fn read(&mut self, heap: &Heap, value: Value) {
        let (head, cells) = heap.cells(value).split_at(5);
        let count = |place: usize| head[place].bits() as usize;
        (self.rank, self.inherited, self.residuals) = (count(0), count(1), [count(2), count(3)]);
        self.inherited_conjugates = count(4) as u32;
        let (kept, cells) = self.conjugates.read(cells).split_at(self.conjugates.count() as usize);
        self.kept.clear();
        self.kept.extend(kept.iter().map(|cell| cell.as_int().map(|number| number as u32)));
        let (inherited, mut cells) = cells.split_at(self.inherited * (1 + self.rank + self.residuals[0]));
        self.rows.clear();
        self.rows.extend(inherited.iter().copied().map(number_in));
        self.outputs.clear();
        let mut next = self.inherited;
        while let Some(first) = cells.first() {
            if first.is(Tag::Float) {
                let row;
                (row, cells) = cells.split_at(1 + self.rank + self.residuals[1]);
                self.rows.extend(row.iter().copied().map(number_in));
                self.outputs.push(Output::Gaussian(next));
                next += 1;
            } else {
                let scaled;
                (scaled, cells) = Scaled::read(cells);
                self.outputs.push(Output::Conjugate(scaled));
            }
        }
    }

    pub fn outputs(&self) -> usize {
        self.outputs.len()
    }

    /// The mean of a row, its loadings on the next variables, and its other loadings.
    #[inline]
    pub(super) fn row(&self, index: usize) -> (f64, &[f64], &[f64]) {
        let [wide, narrow] = self.residuals.map(|left| 1 + self.rank + left);
        let row = match index.checked_sub(self.inherited) {
            None => &self.rows[index * wide..][..wide],
            Some(output) => &self.rows[self.inherited * wide + output * narrow..][..narrow],
        };
        (row[0], &row[1..=self.rank], &row[1 + self.rank..])
    }

    /// Takes `point` from the next belief back to the earlier one, and gives the outputs there.
    ///
    /// What the point leaves open is drawn, which needs a joint link, or without a generator is put at its mode.
    pub fn draw(&mut self, point: &mut Point, mut rng: Option<&mut Rng>) -> Vec<f64> {
        let mut noise = || rng.as_deref_mut().map_or(0.0, standard_normal);
        point.gaussians.resize_with(self.rank, &mut noise);
        let left: Vec<f64> = (0..self.residuals[0]).map(|_| noise()).collect();
        let at = |link: &Link, index: usize| {
            let (mean, kept, rest) = link.row(index);
            mean + dot(kept, &point.gaussians) + dot(rest, &left)
        };
        let mut conjugates = Vec::with_capacity(self.kept.len());
        for (variable, kept) in (0..).zip(&self.kept) {
            let later = kept.and_then(|number| point.conjugates.get_mut(number as usize));
            conjugates.push(later.map(std::mem::take).unwrap_or_else(|| {
                self.conjugates.fix(variable, rng.as_deref_mut());
                self.conjugates.numbers(variable).to_vec()
            }));
        }
        let output = |output: &Output| match *output {
            Output::Gaussian(row) => at(self, row),
            Output::Conjugate(scaled) => scaled.at(conjugates[scaled.variable as usize][scaled.index as usize]),
        };
        let outputs = self.outputs.iter().map(output).collect();
        conjugates.truncate(self.inherited_conjugates as usize);
        *point = Point { gaussians: (0..self.inherited).map(|row| at(self, row)).collect(), conjugates };
        outputs
    }
}
