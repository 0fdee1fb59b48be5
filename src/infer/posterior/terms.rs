//! The terms of a run's log density, as functions of doubles.

use super::Purpose;
use super::readings::Readings;
use super::transforms::Coordinates;
use crate::dist;
use crate::graph::tape::{Lowering, Real, State, map_numbers};
use crate::graph::{Graph, NodeId, Op, Type, unboxed};
use crate::infer::elimination::Operations;
use crate::library::Context;

/// What is to be lowered.
pub struct Task<'g> {
    pub graph: &'g Graph,
    pub operations: &'g Operations,
    pub purpose: Purpose,
    /// For each node, whether the evidence or the run's course depends on it.
    pub is_needed: Vec<bool>,
    /// The nodes that are needed only since they may fault, latest first. A readout has those, where there is one.
    checks: Vec<NodeId>,
}

pub struct Terms<'g> {
    pub coordinates: Coordinates<'g>,
    pub priors: Vec<Real>,
    pub evidence: Vec<Real>,
    /// The doubles that are to be summed out, and the draw that each comes from.
    pub states: Vec<State>,
    pub sources: Vec<NodeId>,
    /// The nodes that no gradient can follow.
    pub failures: Vec<NodeId>,
    /// Whether some draws are moved in units of the noise of their readings.
    pub has_readings: bool,
}

impl<'g> Task<'g> {
    pub fn new(graph: &'g Graph, operations: &'g Operations, purpose: Purpose) -> Task<'g> {
        let is_evidence = matches!(purpose, Purpose::Evidence { .. });
        let (mut is_needed, mut checks) = (vec![false; graph.nodes.len()], Vec::new());
        operations.keys().for_each(|&node| is_needed[node as usize] = true);
        for node in graph.ids().rev() {
            is_needed[node as usize] |= match graph.node(node).op {
                Op::Weight | Op::Guard => true,
                // The shape of an array that only the predictions read is checked when those are made.
                Op::Call(_) => graph.node(node).is_type_relied_on && !graph.value(node).is_vector(),
                Op::Draw(_) => is_evidence || matches!(purpose, Purpose::Gradient | Purpose::Joint),
                Op::Input => is_evidence && graph.node(node).ty == Type::Real,
                _ => false,
            };
            if is_evidence && !is_needed[node as usize] && !graph.node(node).is_optional {
                is_needed[node as usize] = true;
                checks.push(node);
            }
            if is_needed[node as usize] {
                graph.arguments(node).iter().for_each(|&argument| is_needed[argument as usize] = true);
            }
        }
        Task { graph, operations, purpose, is_needed, checks }
    }

    pub fn needed(&self) -> impl Iterator<Item = NodeId> {
        self.graph.ids().filter(|&node| self.is_needed[node as usize])
    }

    /// How often the density reads each node. The check of a distribution's parameters does not count.
    pub fn readers(&self) -> Vec<u32> {
        let mut readers = vec![0; self.graph.nodes.len()];
        self.needed().flat_map(|node| self.graph.arguments(node)).for_each(|&argument| readers[argument as usize] += 1);
        readers
    }

    /// The terms with no states, after it has held each draw that no gradient can follow.
    pub fn holding(&self, cx: &mut Context, is_held: &mut [bool]) -> Terms<'g> {
        let is_state = vec![false; is_held.len()];
        let is_sampling = self.purpose == Purpose::Sampling;
        let readings = if is_sampling { Readings::of(self.graph, &self.readers()) } else { Readings::default() };
        loop {
            let terms = Terms::of(cx, self, is_held, &is_state, &readings);
            if terms.failures.is_empty() {
                return terms;
            }
            hold_sources(self.graph, terms.failures, is_held);
        }
    }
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
    pub fn of(
        cx: &mut Context,
        task: &Task<'g>,
        is_held: &mut [bool],
        is_state: &[bool],
        readings: &Readings,
    ) -> Terms<'g> {
        let coordinates = Coordinates::new(Lowering::new(task.graph), task.purpose);
        let (priors, evidence, states, sources, failures) = Default::default();
        let mut terms =
            Terms { coordinates, priors, evidence, states, sources, failures, has_readings: !readings.is_empty() };
        for node in readings.order(task.graph).filter(|&node| task.is_needed[node as usize]) {
            let added = match task.graph.node(node).op {
                Op::Draw(_) if is_state[node as usize] => terms.add_states(cx, task.graph, node),
                Op::Draw(_) if matches!(task.purpose, Purpose::Evidence { .. }) => None,
                Op::Draw(_) => terms.add_draw(cx, task.graph, node, &mut is_held[node as usize], readings),
                Op::Input => terms.add_input(cx, task, node),
                Op::Weight => terms.add_weight(cx, task.graph, node),
                _ => terms.coordinates.lowering.lower(cx, node),
            };
            terms.failures.extend(added.is_none().then_some(node));
        }
        for &node in &task.checks {
            let Coordinates { lowering, kept, .. } = &mut terms.coordinates;
            let real = lowering.real(&cx.heap, lowering.shadow(node));
            kept.extend(real.filter(|&real| lowering.builder.may_fail(real)));
        }
        terms.priors.append(&mut terms.coordinates.log_jacobians);
        terms
    }

    fn add_weight(&mut self, cx: &Context, graph: &Graph, node: NodeId) -> Option<()> {
        let lowering = &mut self.coordinates.lowering;
        self.evidence.push(lowering.real(&cx.heap, lowering.shadow(graph.arguments(node)[0]))?);
        Some(())
    }

    /// Adds the result of an operation, or else a double that an inner query is given.
    fn add_input(&mut self, cx: &Context, task: &Task, node: NodeId) -> Option<()> {
        let real = match (task.operations.get(&node), task.purpose) {
            (Some(operation), _) => {
                let lowering = &mut self.coordinates.lowering;
                let real = |&argument: &NodeId| lowering.real(&cx.heap, lowering.shadow(argument));
                let inputs: Vec<Real> = task.graph.arguments(node).iter().map(real).collect::<Option<_>>()?;
                let has_slopes = inputs.iter().any(|&input| lowering.builder.is_active(input));
                lowering.builder.operation(operation.clone(), &inputs, if has_slopes { 1 + inputs.len() } else { 1 })[0]
            }
            (None, Purpose::Evidence { has_slopes }) if task.graph.node(node).ty == Type::Real => {
                let real = self.coordinates.free(unboxed(task.graph.value(node)));
                if !has_slopes {
                    self.coordinates.lowering.builder.flatten(real);
                }
                real
            }
            (None, _) => return None,
        };
        let lowering = &mut self.coordinates.lowering;
        lowering.define(node, lowering.double(real));
        Some(())
    }

    fn add_states(&mut self, cx: &mut Context, graph: &Graph, node: NodeId) -> Option<()> {
        let (lowering, dist) = (&mut self.coordinates.lowering, graph.arguments(node)[0]);
        let states = lowering.states(&mut cx.heap, lowering.shadow(dist), graph.value(dist))?;
        let mut leaves = states.iter().map(|state| lowering.double(state.real));
        let shadow = map_numbers(&mut cx.heap, graph.value(node), &mut |_, _| leaves.next().unwrap_or_default())?.0;
        lowering.define(node, shadow);
        self.states.extend(states);
        self.sources.resize(self.states.len(), node);
        Some(())
    }

    fn add_draw(
        &mut self,
        cx: &mut Context,
        graph: &Graph,
        node: NodeId,
        is_held: &mut bool,
        readings: &Readings,
    ) -> Option<()> {
        let lowering = &mut self.coordinates.lowering;
        let heap = &mut cx.heap;
        let (dist, present) = (lowering.shadow(graph.arguments(node)[0]), graph.value(graph.arguments(node)[0]));
        let family = dist::family(present)?;
        *is_held |= family.support(heap, present).count().is_some();
        let log_prior = if !*is_held {
            let stand_ins = readings.stand_ins(graph, heap, lowering, node);
            let (shadow, log_prior) = self.coordinates.add(heap, [dist, present], graph.value(node), stand_ins)?;
            self.coordinates.lowering.define(node, shadow);
            log_prior
        } else if lowering.varies(graph.arguments(node)[0]) {
            lowering.log_density(heap, dist, present, graph.value(node))?
        } else {
            lowering.builder.constant(family.log_chance(heap, present, graph.value(node)).ok()?)
        };
        // The evidence of an improper prior's run takes that density away again.
        if family.stands_for_flat() { &mut self.evidence } else { &mut self.priors }.push(log_prior);
        Some(())
    }
}
