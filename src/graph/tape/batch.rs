//! The steps of a tape that work one formula on columns of doubles.

use super::builder::Formula;
use super::lone::variable;
use crate::math::{Column, add_scaled, fill_rows, long_dot, sum, update_rows};

pub struct Batch {
    pub formula: Formula,
    /// Each with whether it has a derivative.
    pub operands: Vec<(Operand, bool)>,
    /// The slot of its first row.
    pub first: usize,
    pub rows: usize,
}

pub enum Operand {
    Constant(f64),
    /// The place of the first row's among the tape's constants. Each other row has the next.
    Constants(usize),
    /// The slot that all rows read.
    Slot(usize),
    /// The slot that the first row reads. Each other row reads the next.
    Slots(usize),
}

/// What the operands of a batch are read from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub values: &'a [f64],
    pub constants: &'a [f64],
}

impl Batch {
    #[inline(always)]
    fn column<'a>(&self, index: usize, Sources { values, constants }: Sources<'a>) -> Column<'a> {
        match self.operands.get(index).map(|operand| &operand.0) {
            None => Column::Same(0.0),
            Some(Operand::Constant(number)) => Column::Same(*number),
            Some(Operand::Constants(first)) => Column::Each(&constants[*first..][..self.rows]),
            Some(Operand::Slot(slot)) => Column::Same(values[*slot]),
            Some(Operand::Slots(first)) => Column::Each(&values[*first..][..self.rows]),
        }
    }

    /// The columns of the operands from `start` on.
    #[inline(always)]
    fn columns<'a, const N: usize>(&self, start: usize, sources: Sources<'a>) -> [Column<'a>; N] {
        std::array::from_fn(|index| self.column(start + index, sources))
    }

    /// Says whether it has succeeded.
    pub fn forward(&self, values: &mut [f64], constants: &[f64]) -> bool {
        let (values, own) = values.split_at_mut(self.first);
        let (sources, results) = (Sources { values, constants }, &mut own[..self.rows]);
        match self.formula {
            Formula::Sum => {
                match self.column(0, sources) {
                    Column::Same(offset) => results.fill(offset),
                    Column::Each(offsets) => results.copy_from_slice(offsets),
                }
                for term in (1..self.operands.len()).step_by(3) {
                    add_products(self.columns(term, sources), results);
                }
            }
            Formula::Primitive(primitive) => {
                (primitive.columns)(&self.columns::<2>(0, sources)[..primitive.arity], results);
            }
            Formula::Select => {
                fill_rows(self.columns(0, sources), results, |[test, yes, no]| if test != 0.0 { yes } else { no });
            }
            Formula::Density(family) => {
                let [x, parameters @ ..] = self.columns::<4>(0, sources);
                if !family.accepts_each(&parameters, self.rows) {
                    results.fill(f64::NAN);
                    return false;
                }
                family.score_each(&parameters, x, results);
            }
            Formula::Input(_) | Formula::Operation(_) | Formula::Result => {}
        }
        true
    }

    pub fn backward(&self, sources: Sources, adjoints: &mut [f64], scratch: &mut [f64]) {
        let (earlier, own) = adjoints.split_at_mut(self.first);
        let (own, scratch) = (&own[..self.rows], &mut scratch[..self.rows]);
        for (index, (operand, _)) in self.operands.iter().enumerate().filter(|(_, operand)| operand.1) {
            match self.formula {
                Formula::Sum => {
                    let term = index - (index - 1) % 3;
                    let other = if index == term + 1 { term + 2 } else { term + 1 };
                    let factors = [self.column(term, sources), self.column(other, sources)];
                    if pull_back_linear(operand, own, factors, earlier).is_some() {
                        continue;
                    }
                    fill_rows(factors, scratch, |[a, b]| a * b);
                }
                Formula::Primitive(primitive) => {
                    let [x, y] = self.columns(0, sources);
                    (primitive.partials)(
                        [x, y, Column::Each(&sources.values[self.first..][..self.rows])],
                        index,
                        scratch,
                    );
                }
                Formula::Select => {
                    fill_rows(self.columns(0, sources), scratch, |[test]| f64::from((test != 0.0) == (index == 1)));
                }
                Formula::Density(family) => {
                    let [x, parameters @ ..] = self.columns::<4>(0, sources);
                    family.partial_each(&parameters, x, variable(index), scratch);
                }
                Formula::Input(_) | Formula::Operation(_) | Formula::Result => {}
            }
            pull_back(operand, own, scratch, earlier);
        }
    }
}

/// Adds the product of each row of `factors` to its entry of `sums`.
#[inline(always)]
fn add_products(factors: [Column; 3], sums: &mut [f64]) {
    use Column::{Each, Same};
    match factors {
        [Each(column), Same(a), Same(b)] | [Same(a), Each(column), Same(b)] | [Same(a), Same(b), Each(column)] => {
            add_scaled(a * b, column, sums);
        }
        _ => update_rows(factors, sums, |sum, [a, b, c]| sum + a * b * c),
    }
}

/// As [`pull_back`], if the partials are the products of two `factors` and that takes only one pass.
#[inline(always)]
fn pull_back_linear(operand: &Operand, own: &[f64], factors: [Column; 2], adjoints: &mut [f64]) -> Option<()> {
    let scale = factors[1].shared().filter(|scale| scale.is_finite())?;
    match (operand, factors[0]) {
        (&Operand::Slot(slot), Column::Same(coefficient)) => adjoints[slot] += scale * coefficient * sum(own),
        (&Operand::Slot(slot), Column::Each(coefficients)) => adjoints[slot] += scale * long_dot(coefficients, own),
        (&Operand::Slots(first), coefficients) => {
            add_products([coefficients, Column::Each(own), factors[1]], &mut adjoints[first..][..own.len()]);
        }
        _ => {}
    }
    Some(())
}

/// Adds each of the rows' `own` adjoints, times its partial, to the adjoint of what the row reads.
#[inline(always)]
fn pull_back(operand: &Operand, own: &[f64], partials: &[f64], adjoints: &mut [f64]) {
    // An arm that a row does not take may have no derivative there.
    let chain = |adjoint: f64, partial: f64| if adjoint == 0.0 { 0.0 } else { adjoint * partial };
    match *operand {
        Operand::Slots(first) => update_rows(
            [Column::Each(own), Column::Each(partials)],
            &mut adjoints[first..][..own.len()],
            #[inline(always)]
            |sum, [adjoint, partial]| sum + chain(adjoint, partial),
        ),
        Operand::Slot(slot) => {
            adjoints[slot] += match long_dot(own, partials) {
                total if total.is_nan() => own.iter().zip(partials).map(|(&own, &partial)| chain(own, partial)).sum(),
                total => total,
            };
        }
        Operand::Constant(_) | Operand::Constants(_) => {}
    }
}
