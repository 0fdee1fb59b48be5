//! Records a tape: the program runs once with a traced value for each draw, and pauses wherever it would look at one.

use rustc_hash::FxHashSet;

use super::tape::{Arithmetic, Input, Node, Operation, Tape, indices};
use super::trace::{RESULT, Site, Trace};
use crate::compile::Kind;
use crate::dist;
use crate::fault::Result;
use crate::infer::forward;
use crate::library::{self, Purity};
use crate::value::{Holds, Tag, Value};
use crate::vm::{Machine, Pause, Predicted, Sight};

/// A run with more dependencies than this is not worth a tape's memory.
const MOST_EDGES: usize = 1 << 23;

struct Recorder<'m, 'a> {
    machine: &'m mut Machine<'a>,
    sites: &'m [Site],
    tape: Tape,
    /// Each node with one that depends on it.
    edges: Vec<(u32, u32)>,
    /// The nodes that make a distribution which is scored without them.
    bypassed: FxHashSet<u32>,
    /// Each score that may go in a batch, with its family.
    scores: Vec<(u32, u32)>,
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
            scores: Vec::new(),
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
        self.tape.nodes.push(Node { operation, inputs: start..self.tape.inputs.len() as u32, dependents: 0..0 });
        self.tape.values.push(value);
        self.machine.floor = self.machine.cx.heap.top();
        Value::unknown(Tag::Traced, number)
    }

    /// Adds a node, unless it cannot be computed.
    fn compute(&mut self, operation: Operation, inputs: &[Input]) -> Option<Value> {
        let value = self.tape.compute(&mut self.machine.cx, operation, inputs).ok()?;
        Some(self.push(operation, inputs, value))
    }

    fn draw(&mut self, dist: Value) -> Result<Option<Pause>> {
        let place = self.tape.node_of_site.len();
        let site = self.sites.get(place).ok_or_else(forward::unrepeatable)?;
        let traced = self.push(Operation::Draw(place as u32), &[self.input(dist)], site.value);
        self.tape.node_of_site.push(traced.bits() as u32);
        self.machine.give(traced);
        Ok(None)
    }

    /// Records the instruction that would look at a traced value.
    fn instruction(&mut self) -> Result<Option<Pause>> {
        let mut operands = self.machine.operands();
        let inputs: Vec<Input> = operands.iter().map(|&operand| self.input(operand)).collect();
        let first =
            if operands[0].is(Tag::Traced) { self.tape.values[operands[0].bits() as usize] } else { operands[0] };
        let result = match self.machine.instruction().kind {
            Kind::Sample if first.is(Tag::Dist) => return self.draw(operands[0]),
            Kind::Builtin(number) => self.apply(number, &inputs),
            Kind::Invoke { spread: false, .. } if operands[0].is(Tag::Builtin) => {
                self.apply(first.extra(), &inputs[1..])
            }
            Kind::Select => self.compute(Operation::Select, &inputs),
            Kind::Observe => {
                self.score(&inputs).or_else(|| self.compute(Operation::Observe, &inputs)).map(|_| Value::NIL)
            }
            Kind::Factor => self.compute(Operation::Factor, &inputs).map(|_| Value::NIL),
            Kind::Condition => self.compute(Operation::Condition, &inputs).map(|_| Value::NIL),
            Kind::Branch(_) => {
                self.compute(Operation::SameTruth, &inputs);
                return self.machine.step_with(&[first]);
            }
            _ => None,
        };
        if let Some(result) = result {
            self.machine.give(result);
            return Ok(None);
        }
        // Anything else is done on the present values, which a guard then holds fast.
        for index in 0..operands.len() {
            let sight = self.machine.sight(&operands, index);
            let is_seen = sight != Sight::Nothing && operands[index].is(Tag::Traced)
                || sight == Sight::Whole && inputs[index].is_nested;
            if let Some(guard) = is_seen.then(|| self.compute(Operation::SameValue, &inputs[index..=index])).flatten() {
                operands[index] = self.tape.values[guard.bits() as usize];
            }
        }
        self.machine.step_with(&operands)
    }

    fn apply(&mut self, number: usize, inputs: &[Input]) -> Option<Value> {
        let builtin = library::registry()[number];
        (builtin.purity != Purity::Effect && builtin.accepts(inputs.len())).then_some(())?;
        match inputs {
            // Filling in a whole collection to pick one item would cost its length.
            [collection, more @ ..] if collection.is_nested && matches!(builtin.name, "nth" | "get") => {
                self.compute(Operation::Pick(builtin), &[&[Input { is_nested: false, ..*collection }], more].concat())
            }
            [_, _] if builtin.name == "+" => self.compute(Operation::Arithmetic(Arithmetic::Add, builtin), inputs),
            [_, _] if builtin.name == "-" => self.compute(Operation::Arithmetic(Arithmetic::Subtract, builtin), inputs),
            [_, _] if builtin.name == "*" => self.compute(Operation::Arithmetic(Arithmetic::Multiply, builtin), inputs),
            _ => self.compute(Operation::Apply(builtin), inputs),
        }
    }

    /// Scores an observation straight from the parameters of its distribution, where a node made that of numbers.
    fn score(&mut self, inputs: &[Input]) -> Option<Value> {
        let maker = inputs[0].value.is(Tag::Traced).then_some(inputs[0].value.bits() as usize)?;
        let (Node { operation: Operation::Apply(builtin), inputs: parameters, .. }, dist) =
            (&self.tape.nodes[maker], self.tape.values[maker])
        else {
            return None;
        };
        let family = dist::family(dist)
            .filter(|family| family.name() == builtin.name && dist.width() == 1 + parameters.len())?;
        let scored = self.compute(
            Operation::Score(family.kernel()?),
            &[&inputs[1..], &self.tape.inputs[indices(parameters)]].concat(),
        )?;
        self.bypassed.insert(maker as u32);
        self.scores.push((scored.bits() as u32, dist.extra() as u32));
        Some(scored)
    }

    fn finish(mut self, batching: bool) -> Tape {
        // A score checks the parameters too, so a distribution that nothing else uses need not be made.
        self.edges.iter().for_each(|edge| _ = self.bypassed.remove(&edge.0));
        self.edges.retain(|edge| !self.bypassed.contains(&edge.1));
        self.edges.sort_unstable();
        self.edges.dedup();
        if batching && !self.scores.is_empty() {
            self.tape.batch_scores(&self.machine.cx.heap, &self.scores, &mut self.edges);
            self.edges.sort_unstable();
        }
        for edges in self.edges.chunk_by(|a, b| a.0 == b.0) {
            let start = self.tape.dependents.len() as u32;
            self.tape.dependents.extend(edges.iter().map(|edge| edge.1));
            self.tape.nodes[edges[0].0 as usize].dependents = start..self.tape.dependents.len() as u32;
        }
        self.tape.pending = vec![0; self.tape.nodes.len().div_ceil(64)];
        self.tape
    }
}
