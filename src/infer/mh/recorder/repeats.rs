//! Finds a node that a tape has already, so that what a loop does alike for every row is recomputed once.
//!
//! A node is *common* if it comes from draws, collections of them and the program's constants alone. One that reads a
//! row's data is not shared, since rows that chanced to have equal data would then have formulas unlike the others.

use rustc_hash::FxHashMap;

use super::super::node::{Input, Operation};
use crate::value::{Heap, Identity, Tag, Value};
use crate::vm::Machine;

#[derive(Default)]
pub struct Repeats {
    /// For each node.
    is_common: Vec<bool>,
    /// The instruction in hand, if the nodes that it makes are common.
    instruction: Option<usize>,
    known: FxHashMap<Box<[Identity]>, Value>,
    /// That of the node in hand, or nothing if it cannot be shared.
    key: Vec<Identity>,
}

impl Repeats {
    pub fn begin_draw(&mut self, machine: &Machine) {
        self.instruction = Some(machine.pc());
    }

    pub fn begin_instruction(&mut self, machine: &Machine, inputs: &[Input]) {
        let is_common = |input: &Input| {
            input.is_nested || input.value.is(Tag::Traced) && self.is_common[input.value.bits() as usize]
        };
        let mut operands = machine.instruction().operands.iter().zip(inputs);
        let all_common = operands.all(|(slot, input)| slot.as_constant().is_some() || is_common(input));
        self.instruction = all_common.then(|| machine.pc());
    }

    /// The next nodes each belong to one row, whatever instruction makes them.
    pub fn begin_rows(&mut self) {
        self.instruction = None;
    }

    /// To be called for each new node.
    pub fn note_node(&mut self) {
        self.is_common.push(self.instruction.is_some());
    }

    /// The node that the instruction in hand has made of the same `inputs` before. Every weight counts anew.
    pub fn find(&mut self, heap: &Heap, operation: Operation, inputs: &[Input]) -> Option<Value> {
        self.key.clear();
        let pc = self.instruction.filter(|_| !operation.is_weight())?;
        // One instruction may score several families, and may make a guard where its result has failed.
        let variant = match operation {
            Operation::LogDensity(scalar) => 2 + scalar.number(),
            _ => usize::from(operation.decides_moves()),
        };
        self.key.push(Value::raw(pc as u64).with_extra(variant).identity());
        if !inputs.iter().all(|input| heap.spell(input.value, Value::is_constant, &mut self.key)) {
            self.key.clear();
        }
        self.known.get(&self.key[..]).copied()
    }

    /// Keeps `node` as the answer to the last [`Repeats::find`].
    pub fn keep(&mut self, node: Value) {
        if !self.key.is_empty() {
            self.known.insert(self.key[..].into(), node);
        }
    }
}
