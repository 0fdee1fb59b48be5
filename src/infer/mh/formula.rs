//! Spells out one weight of a tape as a formula of numbers, which goes through each node that is its own.

use std::ops::Range;

use super::batch::{Step, number};
use super::node::Operation;
use super::tape::Tape;
use crate::dist::ScalarFamily;
use crate::infer::columns::{COLUMN_SELECT, column_function, column_test};
use crate::library::Builtin;
use crate::value::{Heap, Items, Tag, Value};

/// The most operands in a formula.
const LONGEST: usize = 384;

/// A term of one row's formula, in postfix order.
#[derive(Clone, Copy)]
pub enum Leaf {
    Constant(f64),
    Node(u32),
    /// With its name, and the number of its arguments.
    Step(&'static str, Step, usize),
}

impl Leaf {
    /// What the leaves in one place of a batch have in common.
    pub fn kind(&self) -> (&'static str, usize) {
        match *self {
            Leaf::Constant(_) => ("", 0),
            Leaf::Node(_) => ("", 1),
            Leaf::Step(name, _, count) => (name, count),
        }
    }
}

/// Those that read a node, and that a move needs.
#[derive(Clone, Copy, Default)]
pub struct Readers {
    pub count: u32,
    pub last: u32,
}

pub struct Formula<'a> {
    tape: &'a Tape,
    heap: &'a Heap<'a>,
    readers: &'a [Readers],
    /// The nodes after the weight before it, up to its own.
    row: Range<usize>,
    pub leaves: Vec<Leaf>,
    /// The nodes that it stands for.
    pub inner: Vec<u32>,
    /// The operands met so far, with those of nodes that then stayed closed. One that is read twice is met twice.
    met: usize,
}

impl<'a> Formula<'a> {
    pub fn on(tape: &'a Tape, heap: &'a Heap<'a>, readers: &'a [Readers]) -> Formula<'a> {
        Formula { tape, heap, readers, row: 0..0, leaves: Vec::new(), inner: Vec::new(), met: 0 }
    }

    /// Makes it the formula of the next weight, `node`, if that has one.
    pub fn spell_weight(&mut self, node: usize) -> Option<()> {
        self.row = self.row.end..node + 1;
        self.leaves.clear();
        self.inner.clear();
        self.met = 0;
        match self.tape.nodes[node].operation {
            Operation::Score(scalar) => self.density(scalar, &self.inputs(node)),
            Operation::Observe => self.choice(&self.inputs(node)),
            Operation::Factor => self.spell(self.inputs(node)[0]).filter(|()| !self.inner.is_empty()),
            _ => None,
        }
    }

    fn inputs(&self, node: usize) -> Items {
        self.tape.inputs_of(node).iter().map(|input| input.value).collect()
    }

    /// The node that `value` stands for, if only one reads it, or only those of this row.
    fn private(&self, value: Value) -> Option<usize> {
        let node = value.is(Tag::Traced).then_some(value.bits() as usize)?;
        let Readers { count, last } = self.readers[node];
        (count == 1 || self.row.contains(&node) && self.row.contains(&(last as usize))).then_some(node)
    }

    fn items(&self, collection: Value) -> Option<Items> {
        let is_short =
            collection.is_sequential() && self.heap.length(collection).is_some_and(|length| length < LONGEST);
        is_short.then(|| self.heap.walk(collection).collect())
    }

    fn spell(&mut self, value: Value) -> Option<()> {
        self.met += 1;
        (self.met < LONGEST).then_some(())?;
        if !value.is(Tag::Traced) {
            self.leaves.push(Leaf::Constant(self.heap.number(value)?));
            return Some(());
        }
        let (leaves, inner) = (self.leaves.len(), self.inner.len());
        if self.private(value).and_then(|node| self.go_through(node)).is_none() {
            number(self.tape.values[value.bits() as usize]).filter(|_| self.met < LONGEST)?;
            self.leaves.truncate(leaves);
            self.inner.truncate(inner);
            self.leaves.push(Leaf::Node(value.bits() as u32));
        }
        Some(())
    }

    /// A batch works in doubles, so only a node that gives one, or that picks a number, is opened.
    fn go_through(&mut self, node: usize) -> Option<()> {
        let (inputs, is_double) = (self.inputs(node), self.tape.values[node].is(Tag::Float));
        self.inner.push(node as u32);
        match self.tape.nodes[node].operation {
            Operation::Select => {
                self.test(inputs[0])?;
                self.call("if", Step::Function(COLUMN_SELECT), &inputs[1..], 3)
            }
            Operation::LogDensity(scalar) => self.density(scalar, &inputs),
            Operation::Apply(builtin) | Operation::Arithmetic(_, builtin)
                if is_double || matches!(builtin.name, "max" | "min") =>
            {
                self.builtin(builtin, &inputs)
            }
            _ => None,
        }
    }

    fn builtin(&mut self, builtin: &'static Builtin, inputs: &[Value]) -> Option<()> {
        match (builtin.name, inputs) {
            ("+", [_, _, _, ..]) => self.sum(inputs.len(), |formula, at| formula.spell(inputs[at])),
            ("dot", &[a, b]) => {
                let (a, b) = self.items(a).zip(self.items(b)).filter(|(a, b)| a.len() == b.len())?;
                self.sum(a.len(), |formula, at| formula.call("*", arithmetic("*")?, &[a[at], b[at]], 2))
            }
            ("log-sum-exp", &[logs]) => {
                let logs = self.items(logs).filter(|logs| logs.len() > 1)?;
                self.call(builtin.name, Step::Call(builtin), &logs, logs.len())
            }
            ("/", [_, _]) => self.call("/", Step::Division(column_function("/", 2)?), inputs, 2),
            (name, _) => {
                let step = column_function(name, inputs.len()).map_or(Step::Call(builtin), Step::Function);
                self.call(name, step, inputs, inputs.len())
            }
        }
    }

    /// A step on `count` columns, of which `inputs` are the last.
    fn call(&mut self, name: &'static str, step: Step, inputs: &[Value], count: usize) -> Option<()> {
        inputs.iter().try_for_each(|&input| self.spell(input))?;
        self.leaves.push(Leaf::Step(name, step, count));
        Some(())
    }

    fn sum(&mut self, count: usize, term: impl Fn(&mut Self, usize) -> Option<()>) -> Option<()> {
        (count > 0).then(|| term(self, 0))??;
        (1..count).try_for_each(|at| term(self, at).and_then(|()| self.call("+", arithmetic("+")?, &[], 2)))
    }

    fn test(&mut self, value: Value) -> Option<()> {
        let node = self.private(value)?;
        let (Operation::Apply(builtin), &[a, b]) = (self.tape.nodes[node].operation, &self.inputs(node)[..]) else {
            return None;
        };
        self.inner.push(node as u32);
        self.call(builtin.name, Step::Function(column_test(builtin.name)?), &[a, b], 2)
    }

    /// `inputs` are a call of `discrete`, and an index that is known.
    fn choice(&mut self, inputs: &[Value]) -> Option<()> {
        let maker = self.private(inputs[0])?;
        let Operation::Apply(Builtin { name: "discrete", .. }) = self.tape.nodes[maker].operation else { return None };
        let weights = self.items(self.inputs(maker)[0])?;
        self.inner.push(maker as u32);
        self.leaves.push(Leaf::Constant(inputs[1].as_int()? as f64));
        self.call("discrete", Step::Choice, &weights, 1 + weights.len())
    }

    /// `inputs` are the value and then the parameters.
    fn density(&mut self, scalar: &'static dyn ScalarFamily, inputs: &[Value]) -> Option<()> {
        if inputs[0].is(Tag::Traced) {
            scalar.takes_doubles().then(|| self.spell(inputs[0]))??;
        } else {
            self.leaves.push(Leaf::Constant(scalar.encode(inputs[0])?));
        }
        self.call(scalar.name(), Step::Density(scalar), &inputs[1..], inputs.len())
    }
}

fn arithmetic(name: &str) -> Option<Step> {
    column_function(name, 2).map(Step::Function)
}
