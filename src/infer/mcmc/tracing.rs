//! Traces a whole run on given draws. Wherever its course depends on one, the graph gets a guard.

use crate::dist::{self, Support};
use crate::fault::Result;
use crate::graph::{Graph, NodeId, Op, Type};
use crate::infer::forward::{self, unrepeatable};
use crate::infer::history::RESULT;
use crate::infer::job::Job;
use crate::library::Strictness;
use crate::tracer::{Axis, Traced, Tracer};
use crate::value::{Heap, Items, Tag, Value};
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

/// Gives the value of a draw from its number and its present distribution.
pub type Choose<'c> = &'c mut dyn FnMut(&mut Heap, usize, Value) -> Option<Value>;

struct Tracing<'m, 'a> {
    machine: &'m mut Machine<'a>,
    tracer: Tracer,
    choose: Choose<'m>,
    drawn: usize,
    held: &'m [usize],
    /// Whether each array of doubles gets a node for each entry.
    opens_arrays: bool,
}

/// The graph of the run that makes `draws`, unless it is too large.
pub fn trace_run(job: &Job, machine: &mut Machine, draws: &[Value]) -> Result<Option<TracedRun>> {
    let largest = LARGEST_GRAPH.min(job.options.limits.max_memory / BYTES_PER_PART);
    let trace = |machine: &mut Machine| {
        Tracing::new(machine, &mut |_, number, _| draws.get(number).copied(), false).run(job, largest)
    };
    machine.region_unless(trace, |traced| matches!(traced, Ok(Some(_))))
}

/// As [`trace_run`], for a gradient: each array of doubles that is drawn or computed has a node for each entry.
///
/// The draws whose numbers are in the sorted `held` never change, so the run goes on with their values.
pub fn trace_by_entries(job: &Job, machine: &mut Machine, choose: Choose, held: &[usize]) -> Result<Option<TracedRun>> {
    let largest = (job.options.limits.max_memory / BYTES_PER_PART).min(u32::MAX as usize / 4);
    let trace = |machine: &mut Machine| Tracing { held, ..Tracing::new(machine, choose, true) }.run(job, largest);
    machine.region_unless(trace, |traced| matches!(traced, Ok(Some(_))))
}

/// The graph of the run that makes `draws`, as far as its fault.
pub fn trace_to_fault(job: &Job, machine: &mut Machine, draws: &[Value]) -> Graph {
    machine.pin();
    let mut choose = |_: &mut Heap, number: usize, _| draws.get(number).copied();
    let mut tracing = Tracing::new(machine, &mut choose, true);
    match tracing.run(job, job.options.limits.max_memory / BYTES_PER_PART) {
        Ok(Some(run)) => run.graph,
        _ => tracing.tracer.graph,
    }
}

/// Whether `value` is a vector of doubles, or of such vectors.
fn is_array(heap: &Heap, value: Value) -> bool {
    let is_row =
        |row: Value| row.is_vector() && heap.walk(row).all(|item| item.is(Tag::Float)) && heap.vector_count(row) > 0;
    is_row(value) || value.is_vector() && heap.walk(value).all(is_row) && heap.vector_count(value) > 0
}

impl<'m, 'a> Tracing<'m, 'a> {
    fn new(machine: &'m mut Machine<'a>, choose: Choose<'m>, opens_arrays: bool) -> Self {
        Tracing { machine, tracer: Tracer::new(Axis::Run), choose, drawn: 0, held: &[], opens_arrays }
    }

    fn run(&mut self, job: &Job, largest: usize) -> Result<Option<TracedRun>> {
        job.start(self.machine)?;
        self.machine.mode.tracing = true;
        let traced = self.run_to_end(largest);
        self.machine.mode.tracing = false;
        traced
    }

    fn run_to_end(&mut self, largest: usize) -> Result<Option<TracedRun>> {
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
            Traced::Result(value) => {
                let opened =
                    value.as_node().filter(|&node| self.is_computed_array(node)).and_then(|node| self.open(node));
                self.machine.pin();
                self.machine.give(opened.unwrap_or(value));
            }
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
        let dist = self.tracer.operand(cx, dist)?;
        let present = self.tracer.graph.value(dist);
        let family = dist::family(present)?;
        let support = family.support(&cx.heap, present);
        let value = (self.choose)(&mut cx.heap, self.drawn, present)?;
        // A move that changes the family, or its kind of support, is never worked out on the graph.
        let ty = match support {
            Support::Interval(..) => Type::Real,
            _ if family.scalar().is_some() || family.weighs_indices() => Type::of(value),
            _ => Type::Any,
        };
        let node = self.tracer.push(Op::Draw(self.drawn as u32), ty, &[dist], value);
        let is_held = self.held.binary_search(&self.drawn).is_ok();
        self.drawn += 1;
        // The items of a short normal vector are mostly used one by one, as a regression's weights are.
        let is_opened = family.centre().is_some() && value.is(Tag::Vector)
            || self.opens_arrays && support.count().is_none() && is_array(&cx.heap, value);
        let drawn = match is_opened {
            _ if is_held => value,
            true => self.open(node)?,
            false => Value::symbolic(node),
        };
        self.machine.pin();
        self.machine.give(drawn);
        Some(())
    }

    /// Whether `node` is an array that is to be opened. One that a discrete draw picks out may have another length next time.
    fn is_computed_array(&self, node: NodeId) -> bool {
        let graph = &self.tracer.graph;
        let is_pick = |&argument: &NodeId| {
            let value = graph.value(argument);
            !matches!(graph.node(argument).op, Op::Constant) && !value.is_compound() && !value.is(Tag::Float)
        };
        self.opens_arrays
            && is_array(&self.machine.cx.heap, graph.value(node))
            && !graph.arguments(node).iter().any(is_pick)
    }

    /// The array at `node`, with a real node for each entry.
    fn open(&mut self, node: NodeId) -> Option<Value> {
        let array = self.tracer.graph.value(node);
        let length = self.machine.cx.heap.vector_count(array) as u32;
        let ty = Type::of(self.machine.cx.heap.vector_get(array, 0)?);
        let item = |index| {
            let item = self.tracer.emit(&mut self.machine.cx, Op::Item { index, length }, ty, &[node])?;
            if ty == Type::Real { Some(Value::symbolic(item)) } else { self.open(item) }
        };
        let items: Items = (0..length).map(item).collect::<Option<_>>()?;
        // Each item checks the length, which the run may look at without any of them.
        self.tracer.rely_on_type(*items.first()?);
        Some(self.machine.cx.heap.vector(&items))
    }

    fn finish(&mut self, result: Value) -> Option<TracedRun> {
        let end = self.tracer.graph.ids().end;
        let mut predictions = std::mem::take(self.machine.predictions());
        predictions.push(Predicted { label: RESULT, index: 0, value: result, log_weight: 0.0 });
        for (prediction, position) in predictions.iter_mut().zip(0..) {
            let node = self.tracer.operand(&mut self.machine.cx, prediction.value)?;
            prediction.value = self.tracer.graph.value(node);
            self.tracer.push(Op::Output(position), Type::Any, &[node], prediction.value);
        }
        Some(TracedRun { graph: std::mem::take(&mut self.tracer.graph), end, predictions })
    }
}
