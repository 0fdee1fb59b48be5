//! Values that differ between the outcomes of one draw, and what built-ins make of them.
//!
//! A traced value names a column. Each step of a filter does much the same to the same outcomes, so a column is kept
//! under the instruction and the operands that made it.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::super::fans::LEAST_LOG_FACTOR;
use super::super::trellis::Trellis;
use super::super::worker::outcomes_of;
use crate::dist::{self, ScalarFamily, Support};
use crate::math;
use crate::value::{Heap, Identity, Items, Tag, Value};
use crate::vm::Machine;

/// The most probabilities in a matrix, and the most of them for each that is not zero.
const LARGEST_MATRIX: usize = 1 << 21;
const GREATEST_SPARSITY: usize = 16;

/// For distributions of one scalar family, that family and the numbers for each parameter.
type Parameters = (&'static dyn ScalarFamily, Vec<Vec<f64>>);

#[derive(Default)]
pub struct Column {
    pub values: Vec<Value>,
    /// The boolean that all the values are, if they are.
    truth: Option<bool>,
    /// Where the history has the values, once they have been predicted.
    pub predicted: Option<usize>,
    /// These two are worked out when they are first needed, and not every column has them.
    parameters: Option<Option<Parameters>>,
    matrix: Option<Option<Matrix>>,
}

/// The probability of each outcome of each distribution in a column.
#[derive(Clone, Copy)]
pub struct Matrix {
    /// The column of the outcomes.
    pub outcomes: usize,
    /// Where the rows start among the trellis's probabilities.
    pub start: usize,
}

#[derive(Default)]
pub struct Columns {
    pub all: Vec<Column>,
    by_origin: FxHashMap<(usize, usize, SmallVec<[Identity; 4]>), usize>,
    by_values: FxHashMap<Box<[Identity]>, usize>,
    scores: Vec<f64>,
    /// The cells of all columns.
    pub size: usize,
}

impl Columns {
    fn add(&mut self, values: Vec<Value>) -> usize {
        self.size += values.len();
        let truth =
            values.first().and_then(|first| first.as_bool().filter(|_| values.iter().all(|one| one.same(*first))));
        self.all.push(Column { values, truth, ..Column::default() });
        self.all.len() - 1
    }

    /// What stands for a column: its value if that is one truth in every row, so that the run can branch on it.
    #[inline]
    pub fn value(&self, column: usize) -> Value {
        self.all[column].truth.map_or(Value::unknown(Tag::Traced, column), Value::bool)
    }

    /// The one column that has these values.
    pub fn of_values(&mut self, values: impl Iterator<Item = Value>) -> usize {
        let key: Box<[Identity]> = values.map(Value::identity).collect();
        self.by_values.get(&key).copied().unwrap_or_else(|| {
            let column = self.add(key.iter().map(|value| value.value()).collect());
            self.by_values.insert(key, column);
            column
        })
    }

    /// The column of `compute` on each of `rows` rows of `operands`, for the instruction that the machine is at.
    pub fn derive(
        &mut self,
        machine: &mut Machine,
        rows: usize,
        operands: &[Value],
        compute: impl Fn(&mut Machine, &[Value]) -> Option<Value>,
    ) -> Option<usize> {
        let key = (machine.pc(), rows, operands.iter().map(|operand| operand.identity()).collect());
        if let Some(&column) = self.by_origin.get(&key) {
            return Some(column);
        }
        let in_row = |row: usize| {
            let mut known = |traced: Value| self.all[traced.bits() as usize].values[row];
            let own: Items = operands.iter().map(|&operand| machine.cx.heap.substitute(operand, &mut known)).collect();
            compute(machine, &own)
        };
        let values = (0..rows).map(in_row).collect::<Option<_>>()?;
        let column = self.add(values);
        self.by_origin.insert(key, column);
        Some(column)
    }

    /// The column of an operand, which may be traced, hold traced values, or be the same in each row.
    pub fn of_operand(&mut self, machine: &mut Machine, rows: usize, operand: Value) -> Option<usize> {
        match operand.is(Tag::Traced) {
            true => Some(operand.bits() as usize),
            // No instruction has this mark among its operands, so the two kinds of key never meet.
            false => self.derive(machine, rows, &[operand, Value::raw(0)], |_, own| Some(own[0])),
        }
    }

    /// Adds each row's log density of `value`, which all share, under the distributions in column `dists`.
    pub fn add_log_densities(
        &mut self,
        heap: &mut Heap,
        dists: usize,
        value: Value,
        log_weights: &mut [f64],
    ) -> Option<()> {
        let Column { values, parameters, .. } = &mut self.all[dists];
        if let Some((scalar, parameters)) = parameters.get_or_insert_with(|| parameters_of(heap, values))
            && let Some(x) = scalar.encode(value)
        {
            let columns: SmallVec<[math::Column; 3]> = parameters.iter().map(|numbers| as_column(numbers)).collect();
            self.scores.resize(log_weights.len(), 0.0);
            scalar.score_each(&columns, math::Column::Same(x), &mut self.scores);
            log_weights.iter_mut().zip(&self.scores).for_each(|(log_weight, score)| *log_weight += score);
            return Some(());
        }
        for (log_weight, &dist) in log_weights.iter_mut().zip(values.iter()) {
            *log_weight += dist::family(dist)?.log_density(heap, dist, value).ok()?;
        }
        Some(())
    }

    /// The matrix of the distributions in column `dists`, if they are finite and it is small and dense enough.
    pub fn matrix(&mut self, heap: &mut Heap, trellis: &mut Trellis, dists: usize) -> Option<Matrix> {
        if self.all[dists].matrix.is_none() {
            self.all[dists].matrix = Some(self.tabulate(heap, trellis, dists));
        }
        self.all[dists].matrix.flatten()
    }

    fn tabulate(&mut self, heap: &mut Heap, trellis: &mut Trellis, dists: usize) -> Option<Matrix> {
        let (rows, mut support, mut entries) =
            (self.all[dists].values.len(), IndexSet::<_, FxBuildHasher>::default(), Vec::new());
        for (row, &dist) in self.all[dists].values.iter().enumerate() {
            let is_narrow = matches!(dist::family(dist)?.support(heap, dist), Support::Finite(size) if size <= (LARGEST_MATRIX / rows) as u64);
            is_narrow.then_some(())?;
            for outcome in outcomes_of(heap, dist, false) {
                // Equal young values are not the same value, and would not merge.
                (!outcome.value.is_young() && outcome.log_probability > LEAST_LOG_FACTOR).then_some(())?;
                entries.push((row, support.insert_full(outcome.value.identity()).0, outcome.log_probability.exp()));
            }
        }
        let (start, size) = (trellis.probabilities.len(), rows * support.len());
        (size <= LARGEST_MATRIX && size <= GREATEST_SPARSITY * entries.len()).then_some(())?;
        trellis.probabilities.resize(start + size, 0.0);
        entries.iter().for_each(|&(row, outcome, probability)| {
            trellis.probabilities[start + row * support.len() + outcome] += probability
        });
        self.size += size / 2;
        Some(Matrix { outcomes: self.of_values(support.iter().map(|value| value.value())), start })
    }
}

/// One number stands for all rows.
fn as_column(numbers: &[f64]) -> math::Column<'_> {
    if let [shared] = *numbers { math::Column::Same(shared) } else { math::Column::Each(numbers) }
}

fn parameters_of(heap: &Heap, dists: &[Value]) -> Option<Parameters> {
    let scalar = dist::family(dists[0])?.scalar()?;
    dists.iter().all(|dist| dist.is(Tag::Dist) && dist.extra() == dists[0].extra()).then_some(())?;
    let parameter = |cell: usize| {
        let numbers: Vec<f64> = dists.iter().map(|&dist| heap.cells(dist)[cell].as_float()).collect::<Option<_>>()?;
        Some(if numbers.iter().all(|&number| number == numbers[0]) { vec![numbers[0]] } else { numbers })
    };
    Some((scalar, (1..dists[0].width()).map(parameter).collect::<Option<_>>()?))
}
