//! Sums the finite draws out of a log density, for a gradient by the continuous ones.
//!
//! The entries of the potentials are then nodes of the graph. A small independent sum, such as that of one row of a mixture,
//! becomes a few more nodes, which a tape does as columns. All the rest is one [`Operation`], whose derivative by an entry's
//! log is that entry's posterior probability.

use std::sync::Arc;

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::inner::reads_predictions;
use super::network::{Factor, Role};
use super::plan::{Operand, Plan};
use super::recording::{Parameters, Recording};
use super::recovery::Recovery;
use super::sum::{Places, Sum};
use super::{Effort, Solver, UNRIVALLED_COST};
use crate::fault::Result;
use crate::graph::tape::Operation;
use crate::graph::{Graph, NodeId, Op, Type, unboxed};
use crate::infer::history::Goal;
use crate::infer::job::Job;
use crate::infer::mcmc::TracedRun;
use crate::library::{ADD, LOG_ADD};
use crate::shortcut::Shortcut;
use crate::tracer::finite::{Attempt, Obstacle};
use crate::value::Value;
use crate::vm::{Machine, Predicted};

/// An independent sum over no more joint outcomes than this becomes nodes. So does one with no more entries in all its
/// tables, such as a short chain, if there are enough such sums to make columns.
const LARGEST_SPELT_OUT: usize = 256;
const LEAST_FOR_COLUMNS: usize = 16;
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
        let mut outputs = Places::default();
        let recovery = Recovery::new(self, &mut recording, &mut outputs)?;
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
        let sum = Sum::new(self, plan, &[], &mut inputs);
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

/// The factors of the small independent parts, and those of the others.
fn part_by_size<'f>(factors: &[&'f Factor], sizes: &[u32]) -> (Vec<&'f Factor>, Vec<&'f Factor>) {
    let mut parts = UnionFind::<u32>::new(sizes.len());
    factors.iter().flat_map(|factor| factor.scope.windows(2)).for_each(|pair| _ = parts.union(pair[0], pair[1]));
    let parts = parts.into_labeling();
    let part_of = |factor: &Factor| parts[factor.scope[0] as usize] as usize;
    let (mut outcomes, mut entries) = (vec![1_usize; sizes.len()], vec![0_usize; sizes.len()]);
    for (&part, &size) in parts.iter().zip(sizes) {
        outcomes[part as usize] = outcomes[part as usize].saturating_mul(size as usize);
    }
    for factor in factors {
        entries[part_of(factor)] +=
            factor.scope.iter().map(|&variable| sizes[variable as usize] as usize).product::<usize>();
    }
    let has_small_tables = |part: usize| (1..=LARGEST_SPELT_OUT).contains(&entries[part]);
    let are_many = (0..sizes.len()).filter(|&part| has_small_tables(part)).count() >= LEAST_FOR_COLUMNS;
    let is_small = |part: usize| outcomes[part] <= LARGEST_SPELT_OUT || are_many && has_small_tables(part);
    factors.iter().partition(|factor| is_small(part_of(factor)))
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
