//! The nodes of a tape, and the edges between them.

use std::ops::Range;

use crate::dist::ScalarFamily;
use crate::library::Builtin;
use crate::value::Value;

/// What a node computes from its inputs.
#[derive(Clone, Copy)]
pub enum Operation {
    /// The value of this site, from its distribution.
    Draw(u32),
    Apply(&'static Builtin),
    /// A built-in that picks an item out of a collection which holds traced values.
    Pick(&'static Builtin),
    /// `+`, `-` or `*` on two operands, done in place when they are doubles.
    Arithmetic(Arithmetic, &'static Builtin),
    Select,
    /// `observe*`, with the inputs of a `Score`.
    LogDensity(&'static dyn ScalarFamily),
    /// The log weight of the batch with this number.
    Batch(u32),
    /// The log weight of one row of a batch. The rows that a move changes are scored together, at its end.
    Row {
        batch: u32,
        row: u32,
    },
    /// A node of the circuit. Only the first is ever pending, and it runs the whole.
    Wired,
    /// An `observe` that takes the value and then the parameters, and makes no distribution.
    Score(&'static dyn ScalarFamily),
    Observe,
    Factor,
    Condition,
    /// Guards that the input is as true as it was, or is just what it was.
    SameTruth,
    SameValue,
    /// Notes that the prediction with this number has changed.
    Predict(u32),
}

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
}

impl Arithmetic {
    #[inline(always)]
    pub fn on(self, a: f64, b: f64) -> f64 {
        match self {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
        }
    }
}

pub struct Node {
    pub operation: Operation,
    pub inputs: Range<u32>,
    pub dependents: Range<u32>,
    /// Where those of its dependents start that can wait for a report. Each part is in the order of the run.
    pub first_deferred: u32,
}

impl Node {
    pub fn new(operation: Operation, inputs: Range<u32>) -> Node {
        Node { operation, inputs, dependents: 0..0, first_deferred: 0 }
    }
}

impl Operation {
    /// Whether it is the log weight of some evidence.
    pub fn is_weight(self) -> bool {
        use Operation::*;
        matches!(self, Batch(_) | Row { .. } | Score(_) | Observe | Factor | Condition)
    }

    /// Whether a move needs it for its own sake, and not only for what depends on it.
    pub fn decides_moves(self) -> bool {
        use Operation::*;
        !matches!(self, Apply(_) | Pick(_) | Arithmetic(..) | Select | LogDensity(_) | Predict(_))
    }
}

/// An operand, which may be traced itself or hold traced values that are to be filled in.
#[derive(Clone, Copy)]
pub struct Input {
    pub value: Value,
    pub is_nested: bool,
}

#[inline(always)]
pub fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

/// Drops the `edges`, which are in order, into each spare node that only such nodes read.
pub fn drop_spare_nodes(edges: &mut Vec<(u32, u32)>, mut is_spare: Vec<bool>) {
    edges.iter().rev().for_each(|&(node, reader)| is_spare[node as usize] &= is_spare[reader as usize]);
    edges.retain(|edge| !is_spare[edge.1 as usize]);
}
