//! The forward algorithm (Rabiner 1989), for as long as the outcomes of one draw are all the states and take one course.
//!
//! Each step is traced once, with the outcomes as the rows of its table, and its next draw is a product with a matrix. A
//! step that does anything else changes nothing, and is left to be expanded.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::state::State;
use super::sum_product::LEAST_LOG_FACTOR;
use crate::compile::Kind;
use crate::dist::{self, Support};
use crate::graph::NodeId;
use crate::infer::forward::outcomes_of;
use crate::infer::history::{Entry, ForwardTable, Goal, History, Matrix, NO_HISTORY, Slot};
use crate::infer::job::Job;
use crate::infer::population::{Next, Population, Run};
use crate::math::{add_product, exp, exp_each, greatest, ln_each, max_product};
use crate::shortcut::Shortcut;
use crate::tracer::{Axis, Traced, Tracer};
use crate::value::{Identity, Nursery, Value};
use crate::vm::{Counters, Machine, Pause, Resume};

/// The population gets back control, to collect and to report, after this many steps or this many cells.
const MOST_STEPS: u64 = 1024;
const MOST_CELLS: usize = 1 << 20;
/// Fewer steps than this do not pay for setting out.
const LEAST_STEPS: u64 = 4;
/// The most probabilities in a matrix, and the most of them for each that is not zero.
const LARGEST_MATRIX: usize = 1 << 21;
const GREATEST_SPARSITY: usize = 16;

#[derive(Default)]
pub struct ForwardAlgorithm {
    /// The bucket from which it is worth trying. Where it does not pay, it is tried at doubling intervals.
    due_at: u64,
}

/// The states between two steps: a run frozen at a draw, and that draw's outcomes.
struct Frontier {
    frozen: Value,
    counters: Counters,
    outcomes: Value,
    log_weights: Vec<f64>,
}

/// An instruction, and its operands.
type Key = (usize, [Identity; 3]);

/// What is known of the nodes of the graph. Each step of a filter does much the same to the same outcomes.
#[derive(Default)]
struct Known {
    results: FxHashMap<Key, Value>,
    /// These two go by a node and the number of rows. A matrix comes with its outcomes.
    matrices: FxHashMap<(NodeId, usize), Option<(Matrix, Value)>>,
    predicted: FxHashMap<(NodeId, usize), usize>,
    supports: FxHashMap<Box<[Identity]>, Value>,
}

struct Pass<'a, 'p> {
    job: &'a Job<'a>,
    machine: Machine<'a>,
    tracer: Tracer,
    history: &'p mut History,
    known: Known,
    frontier: Frontier,
    forward: ForwardTable,
    peak_states: usize,
    /// Of the step in hand: its log weights so far, and each prediction with the node of its value.
    weighed: Vec<f64>,
    predictions: Vec<(Slot, NodeId)>,
    /// For a filter, the log weights at each of those predictions.
    filtered: Vec<f64>,
}

impl ForwardAlgorithm {
    /// Advances `states` by some steps, if they are the outcomes of one draw and nothing else is alive.
    pub fn advance(&mut self, population: &mut Population<State>, states: &mut Vec<Run<State>>, budget: usize) {
        let job = population.job;
        // A stream is answered row by row.
        let is_wanted =
            job.allows(Shortcut::ForwardAlgorithm) && !population.mode.agent && job.server.stream().is_none();
        let is_due = population.progress.advances >= self.due_at && population.schedule.waiting().is_empty();
        if !is_wanted || !is_due || !(2..=budget).contains(&states.len()) {
            return;
        }
        let outcome = |state: &Run<State>| match state.next {
            Next::Give(value) if state.frozen.same(states[0].frozen) => Some(value),
            _ => None,
        };
        let Some(outcomes) = states.iter().map(outcome).collect() else { return };
        let mut machine = job.machine(&population.memory.store, Default::default());
        machine.mode = population.mode;
        let mut pass = Pass::new(job, machine, &mut population.history, states, outcomes);
        let steps = (0..MOST_STEPS).take_while(|_| pass.step(budget).is_some()).count() as u64;
        self.due_at = if steps < LEAST_STEPS { 2 * population.progress.advances + 8 } else { 0 };
        if steps == 0 {
            return;
        }
        job.shortcuts.note(Shortcut::ForwardAlgorithm);
        job.watcher.advance(steps, None, "steps");
        let counts = &mut population.diagnostics.states;
        counts.between_steps = counts.between_steps.max(pass.peak_states);
        let mut posted = Nursery::default();
        let frozen = pass.finish(states, &mut posted);
        let mut frozen = frozen;
        population.memory.intern(posted, &mut frozen);
        states.iter_mut().for_each(|state| state.frozen = frozen);
    }
}

impl<'a, 'p> Pass<'a, 'p> {
    fn new(
        job: &'a Job<'a>,
        mut machine: Machine<'a>,
        history: &'p mut History,
        states: &[Run<State>],
        outcomes: Vec<Value>,
    ) -> Self {
        machine.mode.tracing = true;
        let (mut tracer, mut known) = (Tracer::new(Axis::Outcomes), Known::default());
        let frontier = Frontier {
            frozen: states[0].frozen,
            counters: states[0].counters,
            outcomes: known.support(&mut tracer, outcomes),
            log_weights: states.iter().map(|state| state.log_weight).collect(),
        };
        let forward = ForwardTable::entered_from(states.iter().map(|state| state.node).collect());
        let (weighed, predictions, filtered) = Default::default();
        Pass { job, machine, tracer, history, known, frontier, forward, peak_states: 0, weighed, predictions, filtered }
    }

    /// Replaces `states` by the frontier's, and gives their frozen run, whose young parts go to `posted`.
    fn finish(mut self, states: &mut Vec<Run<State>>, posted: &mut Nursery) -> Value {
        let Frontier { frozen, counters, outcomes, log_weights } = self.frontier;
        let matters = self.forward.has_predictions() || self.forward.entries.iter().any(|&node| node != NO_HISTORY);
        let first_node = matters.then(|| self.history.trellis.add_forward_table(self.forward, log_weights.len()));
        let members = states.iter().fold(State::default(), |members, state| members.or(state.members));
        let shared = Run { counters, ..states[0].with(members, 0.0) };
        states.clear();
        for (row, &log_weight) in log_weights.iter().enumerate().filter(|row| *row.1 > f64::NEG_INFINITY) {
            let next = Next::Give(self.tracer.in_row(&mut self.machine.cx, outcomes, row));
            let node = first_node.map_or(NO_HISTORY, |first| first + row as u32);
            states.push(Run { next, node, ..shared.with(members, log_weight) });
        }
        let (heap, importer, _) = self.machine.parts();
        importer.post(heap, posted, frozen, true)
    }

    /// Goes on to the next draw, unless the states part on the way.
    fn step(&mut self, budget: usize) -> Option<()> {
        let rows = self.frontier.log_weights.len();
        if self.tracer.graph.nodes.len() * rows / 2 + self.forward.probabilities.len() / 2 + self.machine.allocated()
            > MOST_CELLS
        {
            return None;
        }
        self.tracer.table.rows = rows;
        self.weighed.clone_from(&self.frontier.log_weights);
        self.predictions.clear();
        self.filtered.clear();
        self.machine.pin();
        self.machine.thaw(self.frontier.frozen, self.frontier.counters);
        self.machine.give(self.frontier.outcomes);
        loop {
            let pause = self.machine.run().ok()?;
            self.machine.pin();
            self.take_predictions()?;
            match pause {
                Pause::Draw(dist) => return self.draw(dist, budget),
                Pause::Symbolic => {}
                _ => return None,
            }
            let key = self.key();
            if let Some(&result) = key.as_ref().and_then(|key| self.known.results.get(key)) {
                self.machine.give(result);
                continue;
            }
            match self.tracer.instruction(&mut self.machine) {
                Traced::Passed => {}
                Traced::Result(result) => {
                    self.known.results.extend(key.map(|key| (key, result)));
                    self.machine.give(result);
                }
                Traced::Weight(node) => {
                    let added = self.tracer.table.column(&self.tracer.graph, node);
                    self.weighed.iter_mut().enumerate().for_each(|(row, log_weight)| *log_weight += added.at(row));
                    self.machine.weigh(0.0, Value::NIL).ok()?;
                }
                Traced::Draw(dist) => return self.draw(dist, budget),
                Traced::Branch(_) | Traced::Opaque => return None,
            }
        }
    }

    /// What the result of the next instruction is remembered by, unless it is evidence or has many operands.
    #[inline]
    fn key(&self) -> Option<Key> {
        let instruction = self.machine.instruction();
        let mut operands = [Value::NIL.identity(); 3];
        operands.iter_mut().zip(self.machine.each_operand()).for_each(|(own, operand)| *own = operand.identity());
        let is_remembered = instruction.operands.len() <= operands.len() && !matches!(instruction.kind, Kind::Observe);
        is_remembered.then_some((self.machine.pc(), operands))
    }

    fn take_predictions(&mut self) -> Option<()> {
        for number in 0..self.machine.predictions().len() {
            let predicted = self.machine.predictions()[number];
            let (label, cx) = (Some(predicted.label).filter(|label| label.is_constant())?, &mut self.machine.cx);
            let Some(slot) =
                self.history.labels.slot(self.job.options, label, &cx.heap, label, predicted.index).ok()?
            else {
                continue;
            };
            let node = self.tracer.operand(cx, predicted.value)?;
            if !self.known.predicted.contains_key(&(node, self.weighed.len())) {
                let values: Vec<Value> = self.tracer.rows_of(node).collect();
                let start =
                    values.iter().all(|value| value.is_constant()).then(|| self.forward.keep_values(&values))?;
                self.known.predicted.insert((node, values.len()), start);
            }
            self.predictions.push((slot, node));
            if self.history.goal == Goal::Filtering {
                self.filtered.extend(self.weighed.iter().map(|log_weight| log_weight + predicted.log_weight));
            }
        }
        self.machine.predictions().clear();
        Some(())
    }

    /// Ends the step at a draw from `dist`, if the states differ in nothing else.
    fn draw(&mut self, dist: Value, budget: usize) -> Option<()> {
        let frozen = self.machine.freeze(Resume::Across);
        if self.machine.cx.heap.holds_symbolic(frozen) {
            return None;
        }
        let node = self.tracer.operand(&mut self.machine.cx, dist)?;
        let (matrix, outcomes) = self.matrix(node)?;
        let scale = greatest(&self.weighed);
        let is_held = |&log_weight: &f64| log_weight - scale > LEAST_LOG_FACTOR || log_weight == f64::NEG_INFINITY;
        if !scale.is_finite() || matrix.columns > budget || !self.weighed.iter().all(is_held) {
            return None;
        }

        // Nothing can fail from here on.
        self.record_predictions();
        self.weighed.iter_mut().for_each(|log_weight| *log_weight -= scale);
        exp_each(&mut self.weighed);
        let log_weights = &mut self.frontier.log_weights;
        log_weights.clear();
        log_weights.resize(matrix.columns, 0.0);
        let product = if self.history.goal == Goal::BestRun { max_product } else { add_product };
        product(&self.weighed, matrix.of(&self.forward.probabilities), log_weights);
        ln_each(log_weights);
        log_weights.iter_mut().for_each(|log_weight| *log_weight += scale + self.machine.log_weight);
        if self.tracer.value_of(node).is_symbolic() {
            self.peak_states = self.peak_states.max(self.weighed.iter().filter(|&&weight| weight > 0.0).count());
        }
        if self.history.goal != Goal::Filtering {
            self.forward.step(&self.weighed, matrix);
        }
        self.frontier.frozen = frozen;
        self.frontier.counters = self.machine.counters();
        self.frontier.outcomes = outcomes;
        Some(())
    }

    fn record_predictions(&mut self) {
        let rows = self.weighed.len();
        for (number, &(slot, node)) in self.predictions.iter().enumerate() {
            if self.history.goal == Goal::Filtering {
                let weighed = self.tracer.rows_of(node).zip(&self.filtered[number * rows..]);
                self.history.open.entries(slot).extend(weighed.map(|(value, &weight)| Entry {
                    value,
                    weight,
                    ess: 1.0,
                }));
            } else {
                self.forward.predict(slot, self.known.predicted[&(node, rows)]);
            }
        }
    }

    /// The matrix of the distributions at `node`, and their outcomes, if they are finite and it is small and dense enough.
    fn matrix(&mut self, node: NodeId) -> Option<(Matrix, Value)> {
        let key = (node, self.weighed.len());
        self.known.matrices.get(&key).copied().unwrap_or_else(|| {
            let matrix = self.tabulate(node);
            self.known.matrices.insert(key, matrix);
            matrix
        })
    }

    fn tabulate(&mut self, node: NodeId) -> Option<(Matrix, Value)> {
        let (heap, rows) = (&mut self.machine.cx.heap, self.weighed.len());
        let mut support = IndexSet::<_, FxBuildHasher>::default();
        let mut entries = Vec::new();
        for (row, dist) in self.tracer.rows_of(node).enumerate() {
            if !matches!(dist::family(dist)?.support(heap, dist), Support::Finite(size) if size <= (LARGEST_MATRIX / rows) as u64)
            {
                return None;
            }
            for outcome in outcomes_of(heap, dist, false) {
                // Equal young values are not the same value, and would not merge.
                if outcome.value.is_young() || outcome.log_probability < LEAST_LOG_FACTOR {
                    return None;
                }
                entries.push((row, support.insert_full(outcome.value.identity()).0, exp(outcome.log_probability)));
            }
        }
        let matrix = Matrix { start: self.forward.probabilities.len(), rows, columns: support.len() };
        if rows * matrix.columns > LARGEST_MATRIX.min(GREATEST_SPARSITY * entries.len()) {
            return None;
        }
        self.forward.probabilities.resize(matrix.start + rows * matrix.columns, 0.0);
        for (row, column, probability) in entries {
            self.forward.probabilities[matrix.start + row * matrix.columns + column] += probability;
        }
        Some((matrix, self.known.support(&mut self.tracer, support.iter().map(|value| value.value()).collect())))
    }
}

impl Known {
    /// The one input whose rows are `outcomes`.
    fn support(&mut self, tracer: &mut Tracer, outcomes: Vec<Value>) -> Value {
        *self.supports.entry(outcomes.iter().map(|value| value.identity()).collect()).or_insert_with(|| {
            // The step in hand still needs its own number of rows.
            let rows = std::mem::replace(&mut tracer.table.rows, outcomes.len());
            let (cells, ty) = tracer.table.cells_of(outcomes);
            tracer.table.rows = rows;
            tracer.input(cells, ty)
        })
    }
}
