//! What any move leaves true of a node's value. A test of that needs no node and no guard.

use super::super::node::{Input, Operation};
use super::Recorder;
use crate::infer::columns::column_function;
use crate::value::{Tag, Value};

/// Each says more than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sort {
    Anything,
    Number,
    Double,
}

impl Recorder<'_, '_> {
    /// That of a node, or of a constant.
    pub(super) fn sort(&self, value: Value) -> Sort {
        match value.tag() {
            Tag::Traced => self.sorts[value.bits() as usize],
            Tag::Float => Sort::Double,
            _ if value.is_number() => Sort::Number,
            _ => Sort::Anything,
        }
    }

    pub(super) fn is_number(&self, value: Value) -> bool {
        self.sort(value) >= Sort::Number
    }

    /// That of a new node, whose value is `value` in this run.
    pub(super) fn sort_of_new(&self, operation: Operation, inputs: &[Input], value: Value) -> Sort {
        let is_number = match operation {
            Operation::Draw(place) if self.sites[place as usize].is_real() => return Sort::Double,
            // A move that changes a draw's family leaves the tape.
            Operation::Draw(place) => {
                let family = self.sites[place as usize].kind.family();
                value.is_number() && (family.scalar().is_some() || family.name() == "discrete")
            }
            Operation::Select => return self.sort(inputs[1].value).min(self.sort(inputs[2].value)),
            Operation::Arithmetic(..) | Operation::LogDensity(_) => true,
            Operation::Apply(builtin) => {
                column_function(builtin.name, inputs.len()).is_some()
                    || matches!((builtin.name, inputs.len()), ("max" | "min" | "mod", 2))
            }
            _ => false,
        };
        if is_number { Sort::Number } else { Sort::Anything }
    }
}
