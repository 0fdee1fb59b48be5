//! Traces a run, gives each draw its role, and makes a tape of the result.

use std::ops::Range;
use std::sync::Arc;

use super::Purpose;
use super::centring::Effect;
use super::readout::Readout;
use super::transforms::Coordinates;
use crate::dist;
use crate::fault::Result;
use crate::graph::tape::{Lowering, Place, Real, Tape};
use crate::graph::{Graph, NodeId, Op, Type};
use crate::infer::elimination::{self, Operations, Parameters, Recovery, Summed};
use crate::infer::job::Job;
use crate::infer::mcmc::{TracedRun, trace_by_entries};
use crate::library::Context;
use crate::shortcut::Shortcut;
use crate::value::{PackedValue, Value};
use crate::vm::Machine;

/// It holds no value of any heap, so threads share it.
pub struct Density {
    /// The point at which the run was traced.
    pub start: Vec<f64>,
    /// The numbers of the draws that are held.
    pub held: Vec<usize>,
    /// Whether it may jump between two finite heights.
    pub may_jump: bool,
    /// The work that it took to make, in about the machine's steps.
    pub work: u64,
    pub(super) tape: Tape,
    /// The doubles that the run's course depends on, each with its value.
    pub(super) guards: Vec<(Place, f64)>,
    /// The coordinates whose draws would round to a bound beyond some range.
    pub(super) limits: Vec<(usize, Range<f64>)>,
    /// The coordinates that count only by their squares, in order.
    pub(super) roots: Vec<usize>,
    pub(super) effects: Vec<Effect<Place>>,
    pub(super) readout: Readout,
    /// If its finite draws are summed out, what draws them again. The readout then numbers only the others.
    pub recovery: Option<Recovery>,
}

/// The terms of the log density, in the making.
struct Terms<'g> {
    coordinates: Coordinates<'g>,
    operations: &'g Operations,
    priors: Vec<Real>,
    evidence: Vec<Real>,
    /// The nodes that no gradient can follow.
    failures: Vec<NodeId>,
}

impl Density {
    /// The density of the runs that take the course of the one that makes the vector of `draws`, unless that is too long
    /// to trace. The draws whose numbers are in the sorted `held` are held, whatever they are.
    pub fn of(job: &Job, draws: &PackedValue, purpose: Purpose, held: &[usize]) -> Result<Option<Arc<Density>>> {
        let mut machine = job.lone_machine();
        machine.mode.predicts = true;
        let draws = machine.cx.heap.unpack(draws);
        let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
        let traced = trace_by_entries(job, &mut machine, &mut |_, number, _| draws.get(number).copied(), held)?;
        let Some(mut run) = traced else { return Ok(None) };
        // The machine itself has weighed the evidence that depends on no draw.
        let constant = run.graph.push(Op::Constant, Type::Real, &[], Value::float(machine.log_weight));
        run.graph.push(Op::Weight, Type::Real, &[constant], run.graph.value(constant));
        Ok(Some(Arc::new(Density::of_run(job, &mut machine.cx, run, purpose, held))))
    }

    /// As [`Density::of`], but with the finite draws summed out if that leaves a density which holds for every run.
    pub fn summed_or_held(job: &Job, draws: &PackedValue, purpose: Purpose) -> Result<Option<Arc<Density>>> {
        let parameters = |machine: &mut Machine| Parameters::of(job, machine, draws, purpose == Purpose::Mode);
        if let Some(Summed { mut machine, run, operations, recovery }) = elimination::sum_out(job, parameters)? {
            let density = Density::with_operations(job, &mut machine.cx, run, &operations, purpose, &[]);
            if density.is_whole() {
                job.shortcuts.note(Shortcut::Elimination);
                return Ok(Some(Arc::new(Density { recovery: Some(recovery), ..density })));
            }
        }
        Density::of(job, draws, purpose, &[])
    }

    pub(super) fn of_run(job: &Job, cx: &mut Context, run: TracedRun, purpose: Purpose, held: &[usize]) -> Density {
        Density::with_operations(job, cx, run, &Operations::default(), purpose, held)
    }

    fn with_operations(
        job: &Job,
        cx: &mut Context,
        run: TracedRun,
        operations: &Operations,
        purpose: Purpose,
        held: &[usize],
    ) -> Density {
        let graph = &run.graph;
        let is_needed = needed(graph, operations, purpose);
        let mut is_held = vec![false; graph.nodes.len()];
        let draws: Vec<NodeId> = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Draw(_))).collect();
        held.iter().for_each(|&number| is_held[draws[number] as usize] = true);
        let terms = loop {
            let terms = Terms::of(cx, graph, operations, purpose, &is_needed, &mut is_held);
            if terms.failures.is_empty() {
                break terms;
            }
            hold_sources(graph, terms.failures, &mut is_held);
        };
        let Terms { coordinates, priors, evidence, .. } = terms;
        let Coordinates { mut lowering, start, limits, roots, effects, mut kept, .. } = coordinates;
        let readout = Readout::plan(&run, &is_needed);
        let shadows: Vec<Value> = readout.inputs().map(|node| lowering.shadow(node)).collect();
        let results = readout.inputs().filter(|node| operations.contains_key(node));
        kept.extend(results.filter_map(|node| lowering.real(&cx.heap, lowering.shadow(node))));
        let work = 100 * graph.nodes.len() as u64;
        let Lowering { builder, guards, may_jump, .. } = lowering;
        // The graph is far larger than the tape, and need not be in memory beside it.
        drop(run);
        kept.extend(guards.iter().map(|guard| guard.0));
        let (tape, places) = builder.finish(&priors, &evidence, &kept, job.allows(Shortcut::Plates));
        if tape.has_batches() {
            job.shortcuts.note(Shortcut::Plates);
        }
        let shadows: Vec<Value> = shadows.into_iter().map(|shadow| places.in_slots(&mut cx.heap, shadow)).collect();
        Density {
            start,
            held: (0..draws.len()).filter(|&number| is_held[draws[number] as usize]).collect(),
            may_jump,
            work,
            tape,
            guards: guards.into_iter().map(|(real, expected)| (places.of(real), expected)).collect(),
            limits,
            roots,
            effects: effects.into_iter().map(|effect| effect.placed(&places)).collect(),
            readout: readout.finish(&mut cx.heap, &shadows),
            recovery: None,
        }
    }

    /// Whether it covers the whole posterior, and its gradient tells of every change in it.
    pub fn is_whole(&self) -> bool {
        self.held.is_empty() && self.guards.is_empty() && !self.may_jump
    }

    /// In about the machine's steps.
    pub fn gradient_cost(&self) -> u64 {
        self.tape.cost + 10 * self.start.len() as u64
    }

    /// Equal for two densities that the same tuning fits.
    pub fn layout(&self) -> [usize; 2] {
        [self.start.len(), self.effects.len()]
    }
}

/// For each node, whether the evidence or the run's course depends on it.
fn needed(graph: &Graph, operations: &Operations, purpose: Purpose) -> Vec<bool> {
    let mut is_needed = vec![false; graph.nodes.len()];
    operations.keys().for_each(|&node| is_needed[node as usize] = true);
    for node in graph.ids().rev() {
        is_needed[node as usize] |= match graph.node(node).op {
            Op::Weight | Op::Guard => true,
            // The shape of an array that only the predictions read is checked when those are made.
            Op::Call(_) => graph.node(node).is_type_relied_on && !graph.value(node).is_vector(),
            Op::Draw(_) => matches!(purpose, Purpose::Gradient | Purpose::Joint),
            _ => false,
        };
        if is_needed[node as usize] {
            graph.arguments(node).iter().for_each(|&argument| is_needed[argument as usize] = true);
        }
    }
    is_needed
}

/// Holds the draws that `nodes` are, or are computed from.
fn hold_sources(graph: &Graph, mut nodes: Vec<NodeId>, is_held: &mut [bool]) {
    let mut is_seen = vec![false; graph.nodes.len()];
    while let Some(node) = nodes.pop() {
        match graph.node(node).op {
            _ if std::mem::replace(&mut is_seen[node as usize], true) => {}
            Op::Draw(_) => is_held[node as usize] = true,
            _ => nodes.extend(graph.arguments(node)),
        }
    }
}

impl<'g> Terms<'g> {
    fn of(
        cx: &mut Context,
        graph: &'g Graph,
        operations: &'g Operations,
        purpose: Purpose,
        is_needed: &[bool],
        is_held: &mut [bool],
    ) -> Terms<'g> {
        let coordinates = Coordinates::new(Lowering::new(graph), purpose);
        let mut terms =
            Terms { coordinates, operations, priors: Vec::new(), evidence: Vec::new(), failures: Vec::new() };
        for node in graph.ids().filter(|&node| is_needed[node as usize]) {
            if terms.add(cx, graph, node, &mut is_held[node as usize]).is_none() {
                terms.failures.push(node);
            }
        }
        terms.priors.append(&mut terms.coordinates.log_jacobians);
        terms
    }

    fn add(&mut self, cx: &mut Context, graph: &Graph, node: NodeId, is_held: &mut bool) -> Option<()> {
        let lowering = &mut self.coordinates.lowering;
        match graph.node(node).op {
            Op::Weight => self.evidence.push(lowering.real(&cx.heap, lowering.shadow(graph.arguments(node)[0]))?),
            Op::Input => {
                let real = |&argument: &NodeId| lowering.real(&cx.heap, lowering.shadow(argument));
                let inputs: Vec<Real> = graph.arguments(node).iter().map(real).collect::<Option<_>>()?;
                let results =
                    lowering.builder.operation(self.operations.get(&node)?.clone(), &inputs, 1 + inputs.len());
                let shadow = lowering.double(results[0]);
                lowering.define(node, shadow);
            }
            Op::Draw(_) => {
                let heap = &mut cx.heap;
                let (dist, present) =
                    (lowering.shadow(graph.arguments(node)[0]), graph.value(graph.arguments(node)[0]));
                let family = dist::family(present)?;
                *is_held |= family.support(heap, present).count().is_some();
                let log_prior = if !*is_held {
                    let (shadow, log_prior) = self.coordinates.add(heap, dist, present, graph.value(node))?;
                    self.coordinates.lowering.define(node, shadow);
                    log_prior
                } else if lowering.varies(graph.arguments(node)[0]) {
                    lowering.log_density(heap, dist, present, graph.value(node))?
                } else {
                    lowering.builder.constant(family.log_chance(heap, present, graph.value(node)).ok()?)
                };
                // The evidence of an improper prior's run takes that density away again.
                if family.stands_for_flat() { &mut self.evidence } else { &mut self.priors }.push(log_prior);
            }
            _ => lowering.lower(cx, node)?,
        }
        Some(())
    }
}
