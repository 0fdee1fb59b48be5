//! Sums the finite draws out of a log density, for a gradient by the continuous ones.
//!
//! The entries of the potentials are then nodes of the graph. A small independent sum, such as that of one row of a mixture,
//! becomes a few more nodes, which a tape does as columns. All the rest is one [`Operation`], whose derivative by an entry's
//! log is that entry's posterior probability.

use std::sync::{Arc, Mutex, PoisonError};

use indexmap::IndexSet;
use petgraph::unionfind::UnionFind;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::inner::reads_predictions;
use super::kernel::Reduction;
use super::messages::{Messages, Tree};
use super::network::{Factor, Potentials, Role};
use super::plan::{Operand, Plan, Step};
use super::recording::{ABSENT, Parameters, Recording};
use super::{Effort, Solver, UNRIVALLED_COST};
use crate::answer::Elimination;
use crate::fault::Result;
use crate::graph::tape::Operation;
use crate::graph::{Graph, NodeId, Op, Type, unboxed};
use crate::infer::history::{Goal, RESULT, Slot};
use crate::infer::job::Job;
use crate::infer::mcmc::TracedRun;
use crate::library::{ADD, Context, LOG_ADD};
use crate::random::Rng;
use crate::shortcut::Shortcut;
use crate::tracer::finite::{Attempt, Obstacle, table_of};
use crate::value::{Identity, Value};
use crate::vm::{Machine, Predicted};

/// An independent sum over no more joint outcomes than this becomes nodes.
const LARGEST_SPELT_OUT: usize = 256;
/// An inner query may be one of very many that are traced in vain, so it risks less by this factor.
const INNER_THRIFT: i64 = 32;

/// For some real inputs of a graph, the operation on their arguments that gives the input and then its derivatives.
pub type Operations = FxHashMap<NodeId, Arc<dyn Operation>>;

/// A run whose graph has only the draws that are not summed out.
pub struct Summed<'a> {
    /// It holds the values of the graph.
    pub machine: Machine<'a>,
    /// Its outputs are those that [`Recovery`] reads.
    pub run: TracedRun,
    pub operations: Operations,
    /// The inputs that stand for the evidence of inner queries with continuous draws, each with the graph of that query.
    pub integrals: Vec<(NodeId, Graph)>,
    pub recovery: Recovery,
}

/// A plan, some of whose potentials are given anew for each use. Threads share it.
struct Sum {
    plan: Plan,
    functions: Vec<Box<[u32]>>,
    potentials: Potentials,
    /// Each such potential, with the place among the inputs of each of its entries.
    varying: Vec<(u32, Vec<u32>)>,
    spare: Mutex<Vec<Space>>,
}

/// The memory in which one thread works a sum.
struct Space {
    potentials: Potentials,
    messages: Messages,
    /// The log of a sum that has no varying potential, once its messages have been worked out.
    settled: Option<f64>,
}

/// Draws the summed variables given the others, and so makes the run's own predictions from the outputs of the graph.
pub struct Recovery {
    pub size: Elimination,
    /// Whether the sum makes the prior of some parameter a mixture, which may have far modes or a narrow spike.
    pub has_mixed_prior: bool,
    /// Its inputs are the first outputs.
    sum: Sum,
    predictions: Vec<Prediction>,
}

struct Prediction {
    /// Its number as a query, and its index.
    query: u32,
    index: usize,
    /// The outputs that have its label, and its value in each row.
    label: u32,
    rows: Arc<[u32]>,
}

/// Distinct values, by their places.
type Places = IndexSet<Identity, FxBuildHasher>;

fn place_of(places: &mut Places, value: Value) -> u32 {
    places.insert_full(value.identity()).0 as u32
}

/// Traces the job with its finite draws summed out, unless that cannot be done, or no evidence depends on any.
///
/// The other draws take their values from `parameters`.
pub fn sum_out<'a>(
    job: &'a Job<'a>,
    parameters: impl FnOnce(&mut Machine) -> Result<Option<Parameters>>,
) -> Result<Option<Summed<'a>>> {
    if !job.allows(Shortcut::Elimination) {
        return Ok(None);
    }
    let solver = Solver::for_gradient(job);
    let mut recording = solver.recording();
    recording.machine.mode.predicts = true;
    let Some(parameters) = parameters(&mut recording.machine)? else { return Ok(None) };
    recording.set_parameters(parameters);
    let summed = unless_obstructed(solver.sum_out(recording))?;
    Ok(summed.filter(|summed| summed.recovery.size.largest_table > 0 || !summed.integrals.is_empty()))
}

/// The same for the evidence alone, of an inner query whose call has a symbolic value for each of `doubles`. Those are the
/// first nodes of the graph.
pub fn sum_out_given<'a>(job: &'a Job<'a>, doubles: &[f64]) -> Result<Option<Summed<'a>>> {
    if !job.allows(Shortcut::Elimination) {
        return Ok(None);
    }
    let solver = Solver::for_gradient(job);
    let mut recording = solver.recording();
    recording.set_parameters(Parameters::new(job));
    (recording.machine.mode.predicts, recording.is_inner) = (false, true);
    let finite = &mut recording.finite;
    finite.tabulator.work_left /= INNER_THRIFT;
    finite.tabulator.bulk_left /= INNER_THRIFT;
    doubles.iter().for_each(|&double| _ = finite.tracer.push(Op::Input, Type::Real, &[], Value::float(double)));
    unless_obstructed(solver.sum_out(recording))
}

fn unless_obstructed(attempt: Attempt<Summed>) -> Result<Option<Summed>> {
    match attempt {
        Ok(summed) => Ok(Some(summed)),
        Err(Obstacle::Fault(fault)) => Err(fault),
        Err(_) => Ok(None),
    }
}

impl<'a> Solver<'a> {
    fn for_gradient(job: &'a Job<'a>) -> Solver<'a> {
        Solver { job, goal: Goal::Smoothing, effort: Effort::Gradient }
    }

    fn sum_out(self, mut recording: Recording<'a>) -> Attempt<Summed<'a>> {
        recording.run()?;
        recording.machine.mode.tracing = false;
        recording.sum_factors()?;
        let size = Elimination { draws: recording.draws, largest_table: recording.largest_table };
        let is_asked = |role| matches!(role, Role::Query(query) if recording.outputs[query as usize].slot.is_some());
        let asks = recording.network.factors.iter().any(|factor| is_asked(factor.role));
        let factors = recording.needed(|_, role| is_asked(role) || asks && matches!(role, Role::Weight(_)));
        let with_queries = self.plan(&recording, &factors, false)?;
        let mut outputs = Places::default();
        let sum = Sum::new(&recording, with_queries, &mut outputs);
        let has_mixed_prior = recording.parameters.as_ref().is_some_and(|parameters| parameters.has_mixed_prior);
        let recovery = Recovery { size, has_mixed_prior, sum, predictions: predictions(&mut recording, &mut outputs) };
        let Recording { mut machine, finite, terms, operations, integrals, inner_predictions, .. } = recording;
        let (mut tracer, mut predictions) = (finite.tracer, Vec::new());
        for term in terms {
            let node = tracer.real(&mut machine.cx, term).ok_or(Obstacle::Unsupported)?;
            tracer.push(Op::Weight, Type::Real, &[node], tracer.graph.value(node));
        }
        let end = tracer.graph.ids().end;
        for (output, position) in outputs.into_iter().zip(0..) {
            let node = tracer.operand(&mut machine.cx, output.value()).ok_or(Obstacle::Unsupported)?;
            let value = tracer.graph.value(node);
            tracer.push(Op::Output(position), Type::Any, &[node], value);
            predictions.push(Predicted { label: Value::NIL, index: 0, value, log_weight: 0.0 });
        }
        if reads_predictions(&tracer.graph, inner_predictions) {
            return Err(Obstacle::Unsupported);
        }
        machine.pin();
        Ok(Summed {
            machine,
            run: TracedRun { graph: tracer.graph, end, predictions },
            operations,
            integrals,
            recovery,
        })
    }
}

impl Recording<'_> {
    /// Adds the log of the sum over the variables, and all the other evidence, to the terms.
    pub(super) fn sum_factors(&mut self) -> Attempt {
        let solver = Solver::for_gradient(self.job);
        // Planning takes time for every variable so far, and there may be many inner queries.
        self.finite.tabulator.spend(self.finite.tables().sizes.len() / 4)?;
        solver.rule_out_faults(self)?;
        let factors = self.needed(|_, role| matches!(role, Role::Weight(_)));
        let (small, large) = part_by_size(&factors, &self.finite.tables().sizes);
        let (small, plan) = (solver.plan(self, &small, false)?, solver.plan(self, &large, false)?);
        if plan.cost > UNRIVALLED_COST + self.earned_cost(&large) {
            return Err(Obstacle::Unsupported);
        }
        self.largest_table = self.largest_table.max(plan.largest).max(small.largest);
        self.terms.push(Value::float(self.log_weight));
        spell_out(self, &small).ok_or(Obstacle::Unsupported)?;
        if plan.steps.is_empty() {
            return Ok(());
        }
        let mut inputs = Places::default();
        let sum = Sum::new(self, plan, &mut inputs);
        let (tracer, cx) = (&mut self.finite.tracer, &mut self.machine.cx);
        let nodes: Option<Vec<NodeId>> = inputs.iter().map(|input| tracer.real(cx, input.value())).collect();
        let nodes = nodes.ok_or(Obstacle::Unsupported)?;
        let present = |place: u32| unboxed(tracer.graph.value(nodes[place as usize]));
        let log_sum = sum.with_messages(present, |_, _, log_sum| log_sum).ok_or(Obstacle::Unsupported)?;
        let node = tracer.push(Op::Input, Type::Real, &nodes, Value::float(log_sum));
        self.operations.insert(node, Arc::new(sum));
        self.terms.push(Value::symbolic(node));
        Ok(())
    }
}

/// The factors of the independent parts that have few joint outcomes, and those of the others.
fn part_by_size<'f>(factors: &[&'f Factor], sizes: &[u32]) -> (Vec<&'f Factor>, Vec<&'f Factor>) {
    let mut parts = UnionFind::<u32>::new(sizes.len());
    factors.iter().flat_map(|factor| factor.scope.windows(2)).for_each(|pair| _ = parts.union(pair[0], pair[1]));
    let parts = parts.into_labeling();
    let mut outcomes = vec![1_usize; sizes.len()];
    for (&part, &size) in parts.iter().zip(sizes) {
        outcomes[part as usize] = outcomes[part as usize].saturating_mul(size as usize);
    }
    factors.iter().partition(|factor| outcomes[parts[factor.scope[0] as usize] as usize] <= LARGEST_SPELT_OUT)
}

/// Does `plan` on logs, with a node for each sum and product, and adds what it comes to to the terms.
fn spell_out(recording: &mut Recording, plan: &Plan) -> Option<()> {
    let (zero, impossible) = (Value::float(0.0), Value::float(f64::NEG_INFINITY));
    let mut messages: Vec<Vec<Value>> = Vec::with_capacity(plan.steps.len());
    let mut terms = Vec::new();
    for step in &plan.steps {
        let [first, second] = step.operands.map(|operand| match operand {
            Operand::One | Operand::Function(_) => vec![zero],
            Operand::Potential(potential) => recording.entries(potential),
            Operand::Message(step) => std::mem::take(&mut messages[step as usize]),
        });
        let (kernel, picks) = (plan.kernel(step), step.picks(&recording.network.functions));
        let (tracer, cx) = (&mut recording.finite.tracer, &mut recording.machine.cx);
        let mut combine = |primitive, unit: Value, a: Value, b: Value| match [a, b] {
            [one, other] | [other, one] if one.same(unit) => Some(other),
            _ => tracer.primitive(cx, primitive, Type::Real, &[a, b]),
        };
        let mut message = vec![impossible; kernel.length];
        for (entry, sum) in message.iter_mut().enumerate() {
            kernel.for_each_term(entry, picks, |[a, b]| terms.push([first[a], second[b]]));
            for [a, b] in terms.drain(..).filter(|term| !term[0].same(impossible) && !term[1].same(impossible)) {
                let product = combine(&ADD, zero, a, b)?;
                *sum = combine(&LOG_ADD, impossible, *sum, product)?;
            }
        }
        messages.push(message);
    }
    recording.terms.extend(plan.roots.iter().map(|&root| messages[root as usize][0]));
    Some(())
}

/// The predictions of the recording, whose labels and cases it adds to `outputs`.
fn predictions(recording: &mut Recording, outputs: &mut Places) -> Vec<Prediction> {
    let (mut labels, mut tables) = (FxHashMap::default(), FxHashMap::<Identity, Arc<[u32]>>::default());
    labels.insert(Slot::RESULT.label, place_of(outputs, RESULT));
    let mut predictions = Vec::new();
    for (output, query) in recording.outputs.iter().zip(0..) {
        let Some(slot) = output.slot else { continue };
        let adopted = || place_of(outputs, recording.machine.cx.heap.adopt(recording.labels.label(slot)));
        let label = *labels.entry(slot.label).or_insert_with(adopted);
        let rows = tables.entry(table_of(output.value)).or_insert_with(|| {
            let (cases, picks) = recording.finite.tables().rows(&output.value);
            picks.iter().map(|&pick| place_of(outputs, cases[pick as usize])).collect()
        });
        predictions.push(Prediction { query, index: slot.index as usize, label, rows: rows.clone() });
    }
    predictions
}

impl Sum {
    /// Adds to `inputs` the entries of the varying potentials that `plan` has.
    fn new(recording: &Recording, plan: Plan, inputs: &mut Places) -> Sum {
        let network = &recording.network;
        let mut used: Vec<u32> = plan
            .steps
            .iter()
            .flat_map(Step::potentials)
            .filter(|&potential| network.potentials.varies(potential))
            .collect();
        used.sort_unstable();
        used.dedup();
        let mut places =
            |potential| recording.entries(potential).into_iter().map(|entry| place_of(inputs, entry)).collect();
        let varying = used.into_iter().map(|potential| (potential, places(potential))).collect();
        let (functions, potentials) = (network.functions.clone(), network.potentials.clone());
        Sum { plan, functions, potentials, varying, spare: Mutex::default() }
    }

    /// Makes the upward pass for these `inputs`, and then does `work` with the log of the sum. None if an input is no log weight.
    fn with_messages<T>(
        &self,
        inputs: impl Fn(u32) -> f64,
        work: impl FnOnce(Tree, &mut Messages, f64) -> T,
    ) -> Option<T> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = spare().pop();
        let fresh = || Space { potentials: self.potentials.clone(), messages: Messages::default(), settled: None };
        let Space { mut potentials, mut messages, mut settled } = taken.unwrap_or_else(fresh);
        let mut set = |(potential, places): &(u32, Vec<u32>)| {
            potentials.set(*potential, places.iter().map(|&place| inputs(place)))
        };
        let result = self.varying.iter().all(&mut set).then(|| {
            let tree = Tree { plan: &self.plan, potentials: &potentials, functions: &self.functions };
            let log_sum = settled.or_else(|| messages.pass_up(tree, Reduction::Sum, &|| false)).unwrap_or(f64::NAN);
            settled = self.varying.is_empty().then_some(log_sum);
            work(tree, &mut messages, log_sum)
        });
        spare().push(Space { potentials, messages, settled });
        result
    }
}

/// Its first result is the log of the sum, and any others are the derivatives of that.
impl Operation for Sum {
    fn forward(&self, _: &mut Context, inputs: &[f64], results: &mut [f64]) -> Option<()> {
        results.fill(0.0);
        self.with_messages(
            |place| inputs[place as usize],
            |tree, messages, log_sum| {
                results[0] = log_sum;
                if log_sum.is_finite() && results.len() > 1 {
                    messages.pass_down(tree, |_, _| {});
                    for (potential, places) in &self.varying {
                        for (&place, count) in places.iter().zip(messages.counts(tree, *potential)) {
                            results[1 + place as usize] += count;
                        }
                    }
                }
            },
        )
    }

    fn cost(&self) -> u64 {
        3 * self.plan.cost
    }
}

impl Recovery {
    /// The predictions of one run, from those of the graph. None if the evidence is impossible there.
    pub fn predictions(&self, outputs: &[Predicted], rng: &mut Rng) -> Option<Vec<Predicted>> {
        let mut rows = FxHashMap::default();
        let draw = |tree: Tree, messages: &mut Messages, log_sum: f64| {
            log_sum
                .is_finite()
                .then(|| messages.draw(tree, 1, Some(rng), |query, drawn| _ = rows.insert(query, drawn[0])))
        };
        self.sum.with_messages(|place| outputs[place as usize].value.as_float().unwrap_or(f64::NAN), draw)??;
        let predicted = self.predictions.iter().map(|prediction| Predicted {
            label: outputs[prediction.label as usize].value,
            index: prediction.index,
            value: outputs[prediction.rows[rows.get(&prediction.query).map_or(0, |&row| row as usize)] as usize].value,
            log_weight: 0.0,
        });
        Some(predicted.filter(|predicted| !predicted.value.same(ABSENT)).collect())
    }

    /// About the nanoseconds that those take.
    pub fn cost(&self) -> u64 {
        self.sum.cost()
    }
}
