//! A run as a graph of what depends on its draws, on which a move recomputes only what it changes.
//!
//! Wherever the run's course hangs on a draw there is a guard. A move that fails one, or that faults, is left to the trace.
//! What bears on no weight and no guard waits for `readout`, so a fault there shows only in a draw that is kept.

use std::ops::Range;

use super::batch::{Batch, TILE_ROWS, Tile};
use super::circuit::Circuit;
use super::node::{Input, Node, Operation, indices};
use super::proposal::{Proposer, Revision};
use super::readout::Backlog;
use super::trace::{self, Kind, Site, Trace};
use crate::dist;
use crate::library::{Builtin, Context};
use crate::random::Rng;
use crate::value::{Heap, Items, Tag, Value};
use crate::vm::Predicted;

#[derive(Default)]
pub struct Tape {
    /// In the order of the run.
    pub(super) nodes: Vec<Node>,
    pub(super) values: Vec<Value>,
    pub(super) inputs: Vec<Input>,
    pub(super) dependents: Vec<u32>,
    pub(super) node_of_site: Vec<u32>,
    pub(super) predictions: Vec<Predicted>,
    pub(super) batches: Vec<Batch>,
    pub(super) circuit: Circuit,
    pub(super) tiles: Vec<f64>,
    /// A bit for each node that the present move has yet to recompute.
    pub(super) pending: Vec<u64>,
    /// The batches that have rows due.
    due: Vec<u32>,
    old_values: Vec<(u32, Value)>,
    new_sites: Vec<(u32, Site)>,
    pub(super) backlog: Backlog,
}

/// Why a move has stopped short.
pub enum Halt {
    Impossible,
    /// The tape cannot tell what the run would do.
    Unknown,
}

impl Tape {
    pub(super) fn inputs_of(&self, node: usize) -> &[Input] {
        &self.inputs[indices(&self.nodes[node].inputs)]
    }

    /// `value` with the present value of each node in it.
    #[inline]
    pub(super) fn fill(&self, heap: &mut Heap, value: Value) -> Value {
        heap.substitute(value, &mut |traced| self.values[traced.bits() as usize])
    }

    #[inline(always)]
    fn read(&self, heap: &mut Heap, input: Input) -> Value {
        if input.value.is(Tag::Traced) {
            self.values[input.value.bits() as usize]
        } else if input.is_nested {
            self.fill(heap, input.value)
        } else {
            input.value
        }
    }

    #[inline(always)]
    fn apply<const N: usize>(&self, cx: &mut Context, builtin: &Builtin, inputs: [Input; N]) -> Result<Value, Halt> {
        let mut arguments = [Value::NIL; N];
        arguments.iter_mut().zip(inputs).for_each(|(argument, input)| *argument = self.read(&mut cx.heap, input));
        (builtin.run)(cx, &arguments).map_err(|_| Halt::Unknown)
    }

    /// The value of a node that is no draw. That of a guard is what it saw.
    #[inline(always)]
    pub(super) fn compute(&self, cx: &mut Context, operation: Operation, inputs: &[Input]) -> Result<Value, Halt> {
        let heap = &mut cx.heap;
        let log_weight = match (operation, inputs) {
            (Operation::Arithmetic(arithmetic, builtin), &[a, b]) => {
                let (a, b) = (self.read(heap, a), self.read(heap, b));
                return match a.as_float().zip(b.as_float()) {
                    Some((a, b)) => Ok(Value::float(arithmetic.on(a, b))),
                    None => (builtin.run)(cx, &[a, b]).map_err(|_| Halt::Unknown),
                };
            }
            (Operation::Score(scalar) | Operation::LogDensity(scalar), [value, parameters @ ..]) => {
                let mut numbers = [0.0; 3];
                for (number, &parameter) in numbers.iter_mut().zip(parameters) {
                    let parameter = self.read(heap, parameter);
                    *number = heap.number(parameter).ok_or(Halt::Unknown)?;
                }
                let log_density = scalar.score(&numbers, self.read(heap, *value));
                if let Operation::LogDensity(_) = operation {
                    return log_density.filter(|number| !number.is_nan()).map(Value::float).ok_or(Halt::Unknown);
                }
                log_density
            }
            (Operation::Pick(builtin), &[collection, key]) => {
                let (collection, key) = (collection.value, self.read(heap, key));
                let item = key
                    .as_int()
                    .filter(|_| collection.is_vector())
                    .and_then(|index| heap.vector_get(collection, index as usize));
                let item = item.map_or_else(|| (builtin.run)(cx, &[collection, key]), Ok).map_err(|_| Halt::Unknown)?;
                return Ok(self.read(&mut cx.heap, Input { value: item, is_nested: item.is_compound() }));
            }
            (Operation::Apply(builtin) | Operation::Pick(builtin), _) => {
                let result = match *inputs {
                    [a] => self.apply(cx, builtin, [a]),
                    [a, b] => self.apply(cx, builtin, [a, b]),
                    _ => {
                        let arguments: Items = inputs.iter().map(|&input| self.read(heap, input)).collect();
                        (builtin.run)(cx, &arguments).map_err(|_| Halt::Unknown)
                    }
                }?;
                return Ok(if matches!(operation, Operation::Pick(_)) {
                    self.fill(&mut cx.heap, result)
                } else {
                    result
                });
            }
            (Operation::Select, &[test, consequent, alternative]) => {
                let chosen = if self.read(heap, test).is_truthy() { consequent } else { alternative };
                return Ok(self.read(heap, chosen));
            }
            (Operation::SameTruth, &[test]) => return Ok(Value::bool(self.read(heap, test).is_truthy())),
            (Operation::SameValue, &[input]) => return Ok(self.read(heap, input)),
            (Operation::Observe, &[dist, value]) => {
                let (dist, value) = (self.read(heap, dist), self.read(heap, value));
                dist::family(dist).and_then(|family| family.log_density(heap, dist, value).ok())
            }
            (Operation::Factor, &[log_weight]) => {
                let log_weight = self.read(heap, log_weight);
                heap.number(log_weight)
            }
            (Operation::Condition, &[test]) => {
                Some(if self.read(heap, test).is_truthy() { 0.0 } else { f64::NEG_INFINITY })
            }
            _ => return Ok(Value::NIL),
        };
        weighed(log_weight)
    }

    /// As [`Trace::try_move`], unless the move changes the run's course.
    #[inline]
    pub fn try_move(&mut self, trace: &mut Trace, proposer: &mut Proposer, least: f64, rng: &mut Rng) -> Option<f64> {
        let Some(reach) = proposer.reach(&trace.sites) else { return Some(f64::NEG_INFINITY) };
        let top = trace.machine.cx.heap.top();
        let revised = &self.node_of_site[reach.start..reach.end.min(self.node_of_site.len())];
        revised.iter().for_each(|&node| self.pending[node as usize / 64] |= 1 << (node % 64));
        let words = revised[0] as usize / 64..revised[revised.len() - 1] as usize / 64 + 1;
        let mut outcome = self.propagate(trace, proposer, reach, words, rng);
        while let Some(batch) = self.due.pop() {
            outcome = outcome.and_then(|log_ratio| Ok(log_ratio + self.score_due(batch as usize, trace)?));
            self.batches[batch as usize].due.clear();
        }
        trace.work += 150 + 20 * self.old_values.len() as u64 + 60 * self.new_sites.len() as u64;
        let accepted = matches!(outcome, Ok(log_ratio) if log_ratio >= least);
        if accepted {
            self.new_sites.drain(..).for_each(|(place, site)| trace.sites[place as usize] = site);
            for (node, _) in self.old_values.drain(..) {
                self.backlog.add_dependents(&self.nodes[node as usize], &self.dependents);
            }
            trace.mark_stale();
        } else {
            self.old_values.drain(..).for_each(|(node, value)| self.values[node as usize] = value);
            self.new_sites.clear();
            trace.machine.cx.heap.release(top);
        }
        match outcome {
            Ok(log_ratio) => Some(log_ratio),
            Err(Halt::Impossible) => Some(f64::NEG_INFINITY),
            Err(Halt::Unknown) => None,
        }
    }

    /// Recomputes the pending nodes, which lie in `words`, and all that they change. Gives the log ratio.
    #[inline]
    fn propagate(
        &mut self,
        trace: &mut Trace,
        proposer: &mut Proposer,
        reach: Range<usize>,
        words: Range<usize>,
        rng: &mut Rng,
    ) -> Result<f64, Halt> {
        let (mut word, mut end, mut log_ratio) = (words.start, words.end, 0.0);
        while word < end {
            let bits = self.pending[word];
            if bits == 0 {
                word += 1;
                continue;
            }
            self.pending[word] = bits & (bits - 1);
            let number = 64 * word + bits.trailing_zeros() as usize;
            let changed = match self.nodes[number].operation {
                Operation::Wired => self.run_circuit(trace),
                _ => self
                    .recompute(number, trace, proposer, &reach, &mut log_ratio, rng)
                    .map(|new| self.set(number, new)),
            };
            match changed {
                Ok(reached) => end = end.max(reached),
                Err(halt) => {
                    self.pending[word..end].fill(0);
                    return Err(halt);
                }
            }
        }
        Ok(log_ratio)
    }

    /// Gives a node its value. If that is new, its dependents are pending, and this is where their words end.
    #[inline(always)]
    fn set(&mut self, number: usize, value: Value) -> usize {
        let old = self.values[number];
        if old.same(value) {
            return 0;
        }
        self.values[number] = value;
        self.old_values.push((number as u32, old));
        let node = &self.nodes[number];
        let dependents = &self.dependents[indices(&(node.dependents.start..node.first_deferred))];
        dependents.iter().for_each(|&node| self.pending[node as usize / 64] |= 1 << (node % 64));
        dependents.last().map_or(0, |&last| last as usize / 64 + 1)
    }

    /// As [`Tape::set`], for each output of the circuit.
    #[inline(never)]
    fn run_circuit(&mut self, trace: &mut Trace) -> Result<usize, Halt> {
        trace.work += self.circuit.work();
        self.circuit.run(&mut trace.machine.cx, &self.values).ok_or(Halt::Unknown)?;
        Ok((0..self.circuit.outputs.len()).fold(0, |end, output| {
            let (node, wire) = self.circuit.outputs[output];
            end.max(self.set(node as usize, self.circuit.wire(wire)))
        }))
    }

    #[inline(always)]
    fn recompute(
        &mut self,
        number: usize,
        trace: &mut Trace,
        proposer: &mut Proposer,
        reach: &Range<usize>,
        log_ratio: &mut f64,
        rng: &mut Rng,
    ) -> Result<Value, Halt> {
        let (Node { operation, inputs, .. }, old) = (&self.nodes[number], self.values[number]);
        let (inputs, cx) = (&self.inputs[indices(inputs)], &mut trace.machine.cx);
        if let Operation::Draw(place) = *operation {
            let (dist, site) = (self.read(&mut cx.heap, inputs[0]), &trace.sites[place as usize]);
            if inputs[0].value.is(Tag::Traced) && (!dist.is(Tag::Dist) || Kind::of(&cx.heap, dist) != site.kind) {
                return Err(Halt::Unknown);
            }
            let is_revised = reach.contains(&(place as usize));
            let revision = if is_revised {
                proposer.revise(&mut cx.heap, place as usize, site, dist, rng)
            } else {
                Revision::Keep
            };
            let site = trace::revised(&mut cx.heap, site, dist, revision, log_ratio, rng).ok_or(Halt::Impossible)?;
            self.new_sites.push((place, site));
            return Ok(site.value);
        }
        let value = match *operation {
            Operation::Batch(batch) => {
                let batch = &self.batches[batch as usize];
                trace.work += batch.work(batch.scores.len());
                weighed(batch.log_weight(cx, &self.values, &mut self.tiles))?
            }
            Operation::Row { batch, row } => {
                let due = &mut self.batches[batch as usize].due;
                self.due.extend(due.is_empty().then_some(batch));
                due.push(row);
                old
            }
            operation => self.compute(cx, operation, inputs)?,
        };
        match *operation {
            Operation::Batch(_) | Operation::Score(_) | Operation::Observe | Operation::Factor => {
                *log_ratio += value.as_float().unwrap_or(0.0) - old.as_float().unwrap_or(0.0)
            }
            Operation::SameTruth | Operation::SameValue => {
                return cx.heap.identical(value, old, &mut 256).then_some(old).ok_or(Halt::Unknown);
            }
            _ => {}
        }
        Ok(value)
    }

    /// Scores the rows of a batch that are due, and gives the change in their log weight.
    fn score_due(&mut self, batch: usize, trace: &mut Trace) -> Result<f64, Halt> {
        let (batch, mut change) = (&self.batches[batch], 0.0);
        trace.work += batch.work(batch.due.len());
        for rows in batch.due.chunks(TILE_ROWS) {
            let scores = batch.log_weights(Tile::Chosen(rows), &mut trace.machine.cx, &self.values, &mut self.tiles);
            for (&row, &score) in rows.iter().zip(scores.ok_or(Halt::Unknown)?) {
                let node = batch.scores[row as usize];
                let old = std::mem::replace(&mut self.values[node as usize], weighed(Some(score))?);
                self.old_values.push((node, old));
                change += score - old.as_float().unwrap_or(0.0);
            }
        }
        Ok(change)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let predicted = self.predictions.iter_mut().flat_map(|predicted| [&mut predicted.label, &mut predicted.value]);
        self.values.iter_mut().chain(self.inputs.iter_mut().map(|input| &mut input.value)).chain(predicted)
    }
}

#[inline(always)]
fn weighed(log_weight: Option<f64>) -> Result<Value, Halt> {
    match log_weight {
        Some(log_weight) if log_weight.is_finite() => Ok(Value::float(log_weight)),
        Some(f64::NEG_INFINITY) => Err(Halt::Impossible),
        _ => Err(Halt::Unknown),
    }
}
