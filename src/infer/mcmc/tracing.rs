//! Traces a whole run on given draws. Wherever its course depends on one, the graph gets a guard.

use crate::dist;
use crate::fault::Result;
use crate::graph::{Graph, NodeId, Op, Type};
use crate::infer::forward::{self, unrepeatable};
use crate::infer::history::RESULT;
use crate::infer::job::Job;
use crate::library::Strictness;
use crate::tracer::{Axis, Traced, Tracer};
use crate::value::{Heap, Value};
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
                let value = if self.opens_arrays { self.tracer.by_entries(&mut self.machine.cx, value) } else { value };
                self.machine.pin();
                self.machine.give(value);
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
        let present = self.tracer.operand(cx, dist).map(|node| self.tracer.graph.value(node))?;
        dist::family(present)?;
        let value = (self.choose)(&mut cx.heap, self.drawn, present)?;
        let drawn = match self.held.binary_search(&self.drawn) {
            Ok(_) => self.tracer.draw_node(cx, self.drawn as u32, dist, value).map(|_| value)?,
            Err(_) => self.tracer.draw(cx, self.drawn as u32, dist, value, self.opens_arrays)?,
        };
        self.drawn += 1;
        self.machine.pin();
        self.machine.give(drawn);
        Some(())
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
