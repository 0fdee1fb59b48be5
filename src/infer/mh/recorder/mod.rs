//! Records a tape: the program runs once with a traced value for each draw, and pauses wherever it would look at one.

mod arrays;
mod forks;
mod repeats;
mod sorts;

use rustc_hash::{FxHashMap, FxHashSet};

use self::repeats::Repeats;
use self::sorts::Sort;
use super::node::{Arithmetic, Input, Node, Operation, drop_spare_nodes};
use super::readout::Backlog;
use super::tape::Tape;
use super::trace::{RESULT, Site, Trace};
use crate::compile::Kind;
use crate::dist::{self, Family, ScalarFamily};
use crate::fault::Result;
use crate::infer::columns::TESTS_OF_KIND;
use crate::infer::forward;
use crate::library::Strictness;
use crate::library::{self, Purity};
use crate::value::{Holds, Tag, Value};
use crate::vm::{Machine, Pause, Predicted};

/// A run with more dependencies than this is not worth a tape's memory.
const MOST_EDGES: usize = 1 << 23;

struct Recorder<'m, 'a> {
    machine: &'m mut Machine<'a>,
    sites: &'m [Site],
    tape: Tape,
    /// Each node with one that depends on it.
    edges: Vec<(u32, u32)>,
    /// The nodes whose work others do: a distribution that is scored from its parameters, or a vector taken apart.
    bypassed: FxHashSet<u32>,
    /// For each node.
    sorts: Vec<Sort>,
    /// For each node that the run has looked inside, the vector of its rows if it has one.
    rows: FxHashMap<u32, Option<Value>>,
    /// The branches whose arms could not both be recorded.
    guarded_forks: FxHashSet<usize>,
    repeats: Repeats,
}

impl Tape {
    /// The tape of the trace's run, unless it is too large.
    pub fn record(trace: &mut Trace, batching: bool) -> Result<Option<Tape>> {
        let (top, machine) = (trace.machine.cx.heap.top(), &mut trace.machine);
        (machine.floor, machine.mode.wary) = (top, true);
        trace.job.start(machine)?;
        let mut recorder = Recorder {
            machine,
            sites: &trace.sites,
            tape: Tape::default(),
            edges: Vec::new(),
            bypassed: FxHashSet::default(),
            sorts: Vec::new(),
            rows: FxHashMap::default(),
            guarded_forks: FxHashSet::default(),
            repeats: Repeats::default(),
        };
        let tape = recorder.run()?.then(|| recorder.finish(batching));
        trace.machine.mode.wary = false;
        trace.work += 4 * trace.machine.cx.steps;
        if tape.is_none() {
            trace.machine.cx.heap.release(top);
        }
        Ok(tape)
    }
}

impl Recorder<'_, '_> {
    /// Says whether the tape is whole.
    fn run(&mut self) -> Result<bool> {
        let mut pause = None;
        while self.edges.len() < MOST_EDGES && self.machine.floor < self.machine.cx.heap.room() / 8 {
            pause = match pause.map_or_else(|| forward::advance(self.machine), Ok)? {
                Pause::Draw(dist) => self.draw(dist)?,
                Pause::Unknown => self.instruction()?,
                Pause::Done(value) => {
                    self.tape.predictions = std::mem::take(self.machine.predictions());
                    self.tape.predictions.push(Predicted { label: RESULT, index: 0, value, log_weight: 0.0 });
                    for prediction in 0..self.tape.predictions.len() {
                        let input = self.input(self.tape.predictions[prediction].value);
                        self.push(Operation::Predict(prediction as u32), &[input], Value::NIL);
                    }
                    return Ok(true);
                }
                _ => return Err(forward::unrepeatable()),
            };
        }
        Ok(false)
    }

    fn input(&self, value: Value) -> Input {
        Input { value, is_nested: value.is_compound() && self.machine.cx.heap.holds_unknown(value) }
    }

    /// Adds a node, and gives the value that stands for it.
    fn push(&mut self, operation: Operation, inputs: &[Input], value: Value) -> Value {
        let (number, start) = (self.tape.nodes.len(), self.tape.inputs.len() as u32);
        for input in inputs {
            self.machine.cx.heap.search(input.value, Holds::Unknown, |part| {
                self.edges.extend(part.is(Tag::Traced).then_some((part.bits() as u32, number as u32)));
            });
        }
        self.tape.inputs.extend_from_slice(inputs);
        self.tape.nodes.push(Node::new(operation, start..self.tape.inputs.len() as u32));
        self.tape.values.push(value);
        self.sorts.push(self.sort_of_new(operation, inputs, value));
        self.repeats.note_node();
        self.machine.floor = self.machine.cx.heap.top();
        Value::unknown(Tag::Traced, number)
    }

    /// Finds or adds a node, unless it cannot be computed.
    fn compute(&mut self, operation: Operation, inputs: &[Input]) -> Option<Value> {
        self.repeats.find(&self.machine.cx.heap, operation, inputs).or_else(|| {
            let value = self.tape.compute(&mut self.machine.cx, operation, inputs).ok()?;
            let node = self.push(operation, inputs, value);
            self.repeats.keep(node);
            Some(node)
        })
    }

    fn draw(&mut self, dist: Value) -> Result<Option<Pause>> {
        let place = self.tape.node_of_site.len();
        let site = self.sites.get(place).ok_or_else(forward::unrepeatable)?;
        self.repeats.begin_draw(self.machine);
        let traced = self.push(Operation::Draw(place as u32), &[self.input(dist)], site.value);
        self.tape.node_of_site.push(traced.bits() as u32);
        // The items of a short normal vector are mostly used one by one, as a regression's weights are.
        let is_opened = site.kind.family().centre().is_some() && site.value.is(Tag::Vector);
        let value = is_opened.then(|| self.open(traced, site.value.width())).flatten().unwrap_or(traced);
        self.machine.give(value);
        Ok(None)
    }

    /// What `value` is in this run, if it stands for a node.
    fn present(&self, value: Value) -> Value {
        if value.is(Tag::Traced) { self.tape.values[value.bits() as usize] } else { value }
    }

    fn begin_instruction(&mut self, operands: &[Value]) -> Vec<Input> {
        let inputs: Vec<Input> = operands.iter().map(|&operand| self.input(operand)).collect();
        self.repeats.begin_instruction(self.machine, &inputs);
        inputs
    }

    /// The node for the result of the next instruction, if that only computes.
    fn result(&mut self, operands: &[Value], inputs: &[Input]) -> Option<Value> {
        match self.machine.instruction().kind {
            Kind::Select => self.compute(Operation::Select, inputs),
            _ => self.machine.called_builtin(operands).and_then(|(number, arguments)| self.apply(number, &arguments)),
        }
    }

    /// Records the instruction that would look at a traced value.
    fn instruction(&mut self) -> Result<Option<Pause>> {
        let mut operands = self.machine.operands();
        let first = self.present(operands[0]);
        let is_branch = matches!(self.machine.instruction().kind, Kind::Branch(_));
        if (if is_branch { self.pass_fork(operands[0]) } else { self.take_apart(&operands) }).is_some() {
            return Ok(None);
        }
        let inputs = self.begin_instruction(&operands);
        let result = match self.machine.instruction().kind {
            Kind::Sample if first.is(Tag::Dist) => return self.draw(operands[0]),
            Kind::Observe => self
                .score(Operation::Score, &inputs)
                .or_else(|| self.compute(Operation::Observe, &inputs))
                .map(|_| Value::NIL),
            Kind::Factor => self.compute(Operation::Factor, &inputs).map(|_| Value::NIL),
            Kind::Condition => self.compute(Operation::Condition, &inputs).map(|_| Value::NIL),
            Kind::Branch(_) => {
                self.compute(Operation::SameTruth, &inputs);
                return self.machine.step_with(&[first]);
            }
            _ => self.result(&operands, &inputs),
        };
        if let Some(result) = result {
            self.machine.give(result);
            return Ok(None);
        }
        // Anything else is done on the present values, which a guard then holds fast.
        for index in 0..operands.len() {
            let sight = self.machine.sight(&operands, index);
            let is_seen = sight != Strictness::Lazy && operands[index].is(Tag::Traced)
                || sight == Strictness::Deep && inputs[index].is_nested;
            if let Some(guard) = is_seen.then(|| self.compute(Operation::SameValue, &inputs[index..=index])).flatten() {
                operands[index] = self.tape.values[guard.bits() as usize];
            }
        }
        self.machine.step_with(&operands)
    }

    fn apply(&mut self, number: usize, arguments: &[Value]) -> Option<Value> {
        let builtin = Some(library::registry()[number]).filter(|builtin| builtin.purity != Purity::Effect)?;
        let inputs = &arguments.iter().map(|&argument| self.input(argument)).collect::<Vec<_>>()[..];
        match inputs {
            // Filling in a whole collection to pick one item would cost its length.
            [collection, more @ ..] if collection.is_nested && matches!(builtin.name, "nth" | "get" | "%invoke") => {
                self.compute(Operation::Pick(builtin), &[&[Input { is_nested: false, ..*collection }], more].concat())
            }
            [one] if TESTS_OF_KIND.contains(&builtin.name) && self.keeps_its_kind(one.value) => {
                self.tape.compute(&mut self.machine.cx, Operation::Apply(builtin), inputs).ok()
            }
            // This is how `mem` asks whether it has no result yet.
            [known, none] if builtin.name == "=" && none.value.is(Tag::Cell) && self.keeps_its_kind(known.value) => {
                Some(Value::FALSE)
            }
            [_, _] if builtin.name == "%log-density" => {
                self.score(Operation::LogDensity, inputs).or_else(|| self.compute(Operation::Apply(builtin), inputs))
            }
            [_, _] if builtin.name == "+" => self.compute(Operation::Arithmetic(Arithmetic::Add, builtin), inputs),
            [_, _] if builtin.name == "-" => self.compute(Operation::Arithmetic(Arithmetic::Subtract, builtin), inputs),
            [_, _] if builtin.name == "*" => self.compute(Operation::Arithmetic(Arithmetic::Multiply, builtin), inputs),
            _ => self.compute(Operation::Apply(builtin), inputs),
        }
    }

    /// The node that `value` stands for, if it is a call of a constructor, with the family that it makes.
    fn maker(&self, value: Value) -> Option<(usize, &'static dyn Family)> {
        let node = value.is(Tag::Traced).then_some(value.bits() as usize)?;
        let Operation::Apply(builtin) = self.tape.nodes[node].operation else { return None };
        Some((node, dist::family(self.tape.values[node]).filter(|family| family.name() == builtin.name)?))
    }

    /// Whether `value` is a node that any move leaves a number, or a distribution of one family.
    fn keeps_its_kind(&self, value: Value) -> bool {
        self.is_number(value) || self.maker(value).is_some()
    }

    /// Scores a value straight from the parameters of its distribution, where a node made that of numbers.
    fn score(&mut self, operation: fn(&'static dyn ScalarFamily) -> Operation, inputs: &[Input]) -> Option<Value> {
        let (maker, family) = self.maker(inputs[0].value)?;
        let parameters = self.tape.inputs_of(maker);
        let scalar = family.scalar().filter(|_| self.tape.values[maker].width() == 1 + parameters.len())?;
        let scored = self.compute(operation(scalar), &[&inputs[1..], parameters].concat())?;
        self.bypassed.insert(maker as u32);
        Some(scored)
    }

    /// For each node, whether a move needs it. The edges must be in order.
    fn urgency(&self) -> Vec<bool> {
        let mut is_urgent: Vec<bool> = self.tape.nodes.iter().map(|node| node.operation.decides_moves()).collect();
        self.edges.iter().rev().for_each(|edge| is_urgent[edge.0 as usize] |= is_urgent[edge.1 as usize]);
        is_urgent
    }

    fn finish(mut self, batching: bool) -> Tape {
        self.edges.sort_unstable();
        self.edges.dedup();
        // A score checks the parameters too, so a distribution that nothing else uses need not be made.
        let mut is_spare = vec![false; self.tape.nodes.len()];
        self.bypassed.iter().for_each(|&node| is_spare[node as usize] = true);
        drop_spare_nodes(&mut self.edges, is_spare);
        if batching {
            let is_urgent = self.urgency();
            self.tape.wire_circuit(&self.machine.cx.heap, &is_urgent, &mut self.edges);
            self.tape.batch_scores(&mut self.machine.cx, &is_urgent, &mut self.edges);
            self.edges.sort_unstable();
        }
        let is_urgent = self.urgency();
        for edges in self.edges.chunk_by(|a, b| a.0 == b.0) {
            let (dependents, node) = (&mut self.tape.dependents, &mut self.tape.nodes[edges[0].0 as usize]);
            let mut add = |urgent: bool| {
                let start = dependents.len() as u32;
                dependents.extend(edges.iter().map(|edge| edge.1).filter(|&next| is_urgent[next as usize] == urgent));
                start..dependents.len() as u32
            };
            let (urgent, deferred) = (add(true), add(false));
            (node.dependents, node.first_deferred) = (urgent.start..deferred.end, deferred.start);
        }
        self.tape.backlog = Backlog::among(self.tape.nodes.len());
        self.tape.pending = vec![0; self.tape.nodes.len().div_ceil(64)];
        self.tape
    }
}
