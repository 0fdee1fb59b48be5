//! A long recurrence on a few parameters, as in an ODE or a GARCH model, worked out as a whole on bare doubles.
//!
//! Any move changes nearly all of it, so finding out what has changed would cost more than the arithmetic.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::node::{Arithmetic, Input, Node, Operation};
use super::tape::Tape;
use crate::library::{Builtin, Context};
use crate::value::{Heap, Tag, Value};

/// A chain of this many nodes is a recurrence, and no formula of one row.
const LEAST_DEPTH: u32 = 128;
const MOST_SOURCES: usize = 24;

#[derive(Clone, Copy)]
enum Gate {
    Arithmetic(Arithmetic, [u32; 2]),
    Unary(&'static Builtin, u32),
    Binary(&'static Builtin, [u32; 2]),
}

#[derive(Default)]
pub struct Circuit {
    /// The result of each gate, and then the sources and the constants. Gates name their inputs by a place here.
    wires: Vec<f64>,
    gates: Vec<Gate>,
    sources: Vec<u32>,
    /// Each node that something outside reads, with its wire.
    pub outputs: Vec<(u32, u32)>,
}

impl Circuit {
    /// Works every wire out, unless one would be no double or would fault.
    pub fn run(&mut self, cx: &mut Context, values: &[Value]) -> Option<()> {
        let wires = &mut self.wires[..];
        for (wire, &source) in wires[self.gates.len()..].iter_mut().zip(&self.sources) {
            *wire = values[source as usize].as_float()?;
        }
        for (at, gate) in self.gates.iter().enumerate() {
            let value = |wire: u32| Value::float(wires[wire as usize]);
            wires[at] = match *gate {
                Gate::Arithmetic(arithmetic, [a, b]) => arithmetic.on(wires[a as usize], wires[b as usize]),
                Gate::Unary(builtin, a) => (builtin.run)(cx, &[value(a)]).ok()?.as_float()?,
                Gate::Binary(builtin, [a, b]) => (builtin.run)(cx, &[value(a), value(b)]).ok()?.as_float()?,
            };
        }
        Some(())
    }

    pub fn wire(&self, wire: u32) -> Value {
        Value::float(self.wires[wire as usize])
    }

    /// The cost of a run, in about the machine's steps.
    pub fn work(&self) -> u64 {
        2 * self.gates.len() as u64
    }
}

fn node_of(input: &Input) -> Option<usize> {
    input.value.is(Tag::Traced).then_some(input.value.bits() as usize)
}

impl Tape {
    /// Whether `node` makes a double of doubles, or of constants that it would take as doubles.
    fn can_be_gate(&self, node: usize) -> bool {
        let takes_integers = match self.nodes[node].operation {
            Operation::Arithmetic(..) => true,
            Operation::Apply(builtin) if self.inputs_of(node).len() <= 2 => matches!(builtin.name, "/" | "pow"),
            _ => return false,
        };
        let is_double = |input: &Input| match node_of(input) {
            Some(node) => self.values[node].is(Tag::Float),
            None => input.value.is(Tag::Float) || takes_integers && input.value.is_number(),
        };
        self.values[node].is(Tag::Float) && self.inputs_of(node).iter().all(is_double)
    }

    /// The urgent nodes at the end of a long chain of gates, and the gates that they need, in order.
    fn recurrence(&self, is_urgent: &[bool]) -> Vec<usize> {
        let mut depths = vec![0; self.nodes.len()];
        for node in (0..self.nodes.len()).filter(|&node| is_urgent[node] && self.can_be_gate(node)) {
            depths[node] =
                1 + self.inputs_of(node).iter().filter_map(node_of).map(|input| depths[input]).max().unwrap_or(0);
        }
        let mut is_member: Vec<bool> = depths.iter().map(|&depth| depth >= LEAST_DEPTH).collect();
        for node in (0..self.nodes.len()).rev() {
            for input in self.inputs_of(node).iter().filter_map(node_of) {
                is_member[input] |= is_member[node] && depths[input] > 0;
            }
        }
        (0..self.nodes.len()).filter(|&node| is_member[node]).collect()
    }

    /// Puts a circuit in place of the tape's recurrences, if they have a few sources that all come first, and mends `edges`.
    pub(super) fn wire_circuit(&mut self, heap: &Heap, is_urgent: &[bool], edges: &mut Vec<(u32, u32)>) -> Option<()> {
        let members = self.recurrence(is_urgent);
        let inputs = members.iter().flat_map(|&node| self.inputs_of(node)).filter_map(node_of);
        let last_draw = inputs.filter(|input| members.binary_search(input).is_err()).max()?;
        // A gate among the sources, such as one that rescales a parameter, counts as a source itself.
        let members = &members[members.partition_point(|&node| node < last_draw)..];
        let inputs = members.iter().flat_map(|&node| self.inputs_of(node)).filter_map(node_of);
        let sources: IndexSet<usize, FxBuildHasher> = inputs.filter(|&input| input <= last_draw).collect();
        let first =
            *members.first().filter(|_| sources.len() <= MOST_SOURCES && members.len() >= LEAST_DEPTH as usize)?;

        let mut wires = vec![0.0; members.len() + sources.len()];
        let mut wire = |input: &Input| match node_of(input) {
            Some(node) => {
                members.binary_search(&node).ok().or_else(|| Some(members.len() + sources.get_index_of(&node)?))
            }
            None => heap.number(input.value).map(|constant| wires.push(constant)).map(|()| wires.len() - 1),
        };
        let mut wire = |input| wire(input).map(|wire| wire as u32);
        let gate = |&node: &usize| match (self.nodes[node].operation, self.inputs_of(node)) {
            (Operation::Arithmetic(arithmetic, _), [a, b]) => Some(Gate::Arithmetic(arithmetic, [wire(a)?, wire(b)?])),
            (Operation::Apply(builtin), [a]) => Some(Gate::Unary(builtin, wire(a)?)),
            (Operation::Apply(builtin), [a, b]) => Some(Gate::Binary(builtin, [wire(a)?, wire(b)?])),
            _ => None,
        };
        let gates = members.iter().map(gate).collect::<Option<_>>()?;

        let place = |node: u32| members.binary_search(&(node as usize)).ok();
        edges.retain(|edge| place(edge.1).is_none());
        let mut outputs: Vec<_> = edges.iter().filter_map(|edge| Some((edge.0, place(edge.0)? as u32))).collect();
        outputs.dedup();
        edges.extend(sources.iter().map(|&source| (source as u32, first as u32)));
        edges.sort_unstable();
        members.iter().for_each(|&node| self.nodes[node] = Node::new(Operation::Wired, 0..0));
        self.circuit =
            Circuit { wires, gates, sources: sources.iter().map(|&source| source as u32).collect(), outputs };
        Some(())
    }
}
