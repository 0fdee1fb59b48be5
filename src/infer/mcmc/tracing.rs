//! Traces a whole run on given draws. Wherever its course depends on one, the graph gets a guard.

use crate::dist::{self, Support};
use crate::fault::Result;
use crate::graph::{Graph, NodeId, Op, Type};
use crate::infer::forward::{self, unrepeatable};
use crate::infer::history::RESULT;
use crate::infer::job::Job;
use crate::library::Strictness;
use crate::tracer::{Axis, Traced, Tracer};
use crate::value::{Items, Tag, Value};
use crate::vm::{Machine, Pause, Predicted, Regions};

/// A run with more nodes and edges than this is not worth a graph's memory.
const LARGEST_GRAPH: usize = 1 << 25;
/// What a node or an edge takes, with the copies that are made to arrange it.
const BYTES_PER_PART: usize = 64;

pub struct TracedRun {
    pub graph: Graph,
    /// The nodes from this one on serve only to make the outputs.
    pub end: NodeId,
    /// One for each output, with its present value. The run's own value comes last.
    pub predictions: Vec<Predicted>,
}

struct Tracing<'m, 'a> {
    machine: &'m mut Machine<'a>,
    tracer: Tracer,
    draws: &'m [Value],
    drawn: usize,
}

/// The graph of the run that makes `draws`, unless it is too large.
pub fn trace_run(job: &Job, machine: &mut Machine, draws: &[Value]) -> Result<Option<TracedRun>> {
    let largest = LARGEST_GRAPH.min(job.options.limits.max_memory / BYTES_PER_PART);
    let trace = |machine: &mut Machine| {
        job.start(machine)?;
        machine.mode.tracing = true;
        let traced = Tracing { machine, tracer: Tracer::new(Axis::Run), draws, drawn: 0 }.run(largest);
        machine.mode.tracing = false;
        traced
    };
    machine.region_unless(trace, |traced| matches!(traced, Ok(Some(_))))
}

impl Tracing<'_, '_> {
    fn run(mut self, largest: usize) -> Result<Option<TracedRun>> {
        let mut pause = None;
        // What the graph has seen is pinned, garbage included.
        while self.tracer.graph.size() < largest && self.machine.pinned() < self.machine.cx.heap.room() / 8 {
            pause = match pause.map_or_else(|| forward::advance(self.machine), Ok)? {
                Pause::Draw(dist) => self.draw(dist).map(|()| None).ok_or_else(unrepeatable)?,
                Pause::Symbolic => self.instruction()?,
                Pause::Done(value) => return self.finish(value).map(Some).ok_or_else(unrepeatable),
                _ => return Err(unrepeatable()),
            };
        }
        Ok(None)
    }

    fn instruction(&mut self) -> Result<Option<Pause>> {
        match self.tracer.instruction(self.machine) {
            Traced::Passed => {}
            Traced::Result(value) => self.machine.give(value),
            Traced::Draw(dist) => self.draw(dist).ok_or_else(unrepeatable)?,
            Traced::Weight(node) => {
                self.tracer.push(Op::Weight, Type::Real, &[node], self.tracer.graph.value(node));
                self.machine.give(Value::NIL);
            }
            Traced::Branch(test) => {
                let truth = self.guard(test);
                return self.machine.step_with(&[truth]);
            }
            Traced::Opaque => return self.do_on_present_values(),
        }
        Ok(None)
    }

    /// Holds `node` to its present value, and gives that.
    fn guard(&mut self, node: NodeId) -> Value {
        let value = self.tracer.graph.value(node);
        self.tracer.push(Op::Guard, Type::Any, &[node], value);
        value
    }

    fn do_on_present_values(&mut self) -> Result<Option<Pause>> {
        let mut operands = self.machine.operands();
        for index in 0..operands.len() {
            let is_inspected = match self.machine.strictness(&operands, index) {
                Strictness::Lazy => false,
                Strictness::Shallow => operands[index].is_symbolic(),
                Strictness::Deep => self.machine.cx.heap.holds_symbolic(operands[index]),
            };
            if is_inspected {
                let node = self.tracer.operand(&mut self.machine.cx, operands[index]).ok_or_else(unrepeatable)?;
                operands[index] = self.guard(node);
            }
        }
        self.machine.pin();
        self.machine.step_with(&operands)
    }

    fn draw(&mut self, dist: Value) -> Option<()> {
        let cx = &mut self.machine.cx;
        let value = *self.draws.get(self.drawn)?;
        let dist = self.tracer.operand(cx, dist)?;
        let present = self.tracer.graph.value(dist);
        let family = dist::family(present)?;
        // A move that changes the family, or its kind of support, is never worked out on the graph.
        let ty = match family.support(&cx.heap, present) {
            Support::Interval(..) => Type::Real,
            _ if family.scalar().is_some() || family.weighs_indices() => Type::of(value),
            _ => Type::Any,
        };
        let node = self.tracer.push(Op::Draw(self.drawn as u32), ty, &[dist], value);
        self.drawn += 1;
        // The items of a short normal vector are mostly used one by one, as a regression's weights are.
        let is_opened = family.centre().is_some() && value.is(Tag::Vector);
        let drawn = if is_opened { self.open(node)? } else { Value::symbolic(node) };
        self.machine.pin();
        self.machine.give(drawn);
        Some(())
    }

    /// A vector with a real node for each item of the vector of doubles at `node`.
    fn open(&mut self, node: NodeId) -> Option<Value> {
        let length = self.tracer.graph.value(node).width();
        let item = |index: usize| {
            self.tracer.emit(
                &mut self.machine.cx,
                Op::Item { index: index as u32, length: length as u32 },
                Type::Real,
                &[node],
            )
        };
        let items: Items = (0..length).map(item).map(|item| item.map(Value::symbolic)).collect::<Option<_>>()?;
        // Each item checks the length, which the run may look at without any of them.
        self.tracer.rely_on_type(*items.first()?);
        Some(self.machine.cx.heap.vector(&items))
    }

    fn finish(mut self, result: Value) -> Option<TracedRun> {
        let end = self.tracer.graph.ids().end;
        let mut predictions = std::mem::take(self.machine.predictions());
        predictions.push(Predicted { label: RESULT, index: 0, value: result, log_weight: 0.0 });
        for (prediction, position) in predictions.iter_mut().zip(0..) {
            let node = self.tracer.operand(&mut self.machine.cx, prediction.value)?;
            prediction.value = self.tracer.graph.value(node);
            self.tracer.push(Op::Output(position), Type::Any, &[node], prediction.value);
        }
        Some(TracedRun { graph: self.tracer.graph, end, predictions })
    }
}
