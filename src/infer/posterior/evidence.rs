//! The exact log evidence of an inner query, as a function of the doubles that it is given.
//!
//! An outer run asks for that at many points, so the query is traced once, and its draws are summed out on a tape.

use std::sync::{Arc, Mutex, PoisonError};

use super::Purpose;
use super::readings::Readings;
use super::series::{self, Summing};
use super::terms::{Task, Terms};
use crate::fault::Result;
use crate::graph::tape::{Input, Operation, Tape, Workspace};
use crate::graph::{Graph, NodeId, Op};
use crate::infer::elimination::{self, Operations, Summed};
use crate::infer::job::Job;
use crate::library::Context;
use crate::shortcut::Shortcut;

/// The nanoseconds that a tape may take, and those for each node and each draw. The filter may do better with more.
const MOST_COST: u64 = 1 << 18;
const COST_PER_NODE: u64 = 100;
const COST_PER_DRAW: u64 = 4000;

pub struct Evidence {
    tape: Tape,
    spare: Mutex<Vec<Workspace>>,
}

impl Evidence {
    /// That of the job, whose call has a symbolic value in place of each of these `doubles`, if it can all be summed out.
    pub fn trace(job: &Job, doubles: &[f64]) -> Result<Option<Evidence>> {
        let Some(Summed { mut machine, run, mut operations, integrals, recovery }) =
            elimination::sum_out_given(job, doubles)?
        else {
            return Ok(None);
        };
        let cx = &mut machine.cx;
        let most =
            MOST_COST + COST_PER_NODE * run.graph.nodes.len() as u64 + COST_PER_DRAW * recovery.size.draws as u64;
        let evidence = add_integrals(job, cx, integrals, &mut operations)
            .and_then(|()| Evidence::of(job, cx, &run.graph, &operations, Purpose::Evidence { has_slopes: false }))
            .filter(|evidence| recovery.size.draws == 0 || evidence.tape.cost <= most);
        if evidence.is_some() {
            job.shortcuts.note(Shortcut::Tape);
            (recovery.size.draws > 0).then(|| job.shortcuts.note(Shortcut::Elimination));
        }
        Ok(evidence)
    }

    /// That of `graph`, as a function of its inputs, unless that holds only near their present values.
    fn of(job: &Job, cx: &mut Context, graph: &Graph, operations: &Operations, purpose: Purpose) -> Option<Evidence> {
        let task = Task::new(graph, operations, purpose);
        let (terms, filter) = if graph.ids().any(|node| matches!(graph.node(node).op, Op::Draw(_))) {
            let summed = series::sum_out(job, cx, &task, Summing::AllBut(&[]))?;
            (summed.terms, Some(summed.filter))
        } else {
            let nowhere = vec![false; graph.nodes.len()];
            (Terms::of(cx, &task, &mut nowhere.clone(), &nowhere, &Readings::default()), None)
        };
        let lowering = terms.coordinates.lowering;
        if !terms.failures.is_empty() || !lowering.guards.is_empty() || lowering.may_jump {
            return None;
        }
        let builder = filter.unwrap_or(lowering.builder);
        let (tape, _) = builder.finish(&[], &terms.evidence, &terms.coordinates.kept, job.allows(Shortcut::Plates));
        Some(Evidence { tape, spare: Mutex::default() })
    }

    /// None unless it is finite. The query itself then tells a fault from impossible evidence.
    pub fn at(&self, cx: &mut Context, doubles: &[f64]) -> Option<f64> {
        let mut result = [0.0];
        self.forward(cx, doubles, &mut result)?;
        Some(result[0]).filter(|log_evidence| log_evidence.is_finite())
    }

    /// About the bytes that it holds.
    pub fn bytes(&self) -> usize {
        8 * self.tape.cost as usize
    }
}

/// Adds to `operations` the evidence of each inner query that has continuous draws, unless one cannot be summed out.
pub fn add_integrals(
    job: &Job,
    cx: &mut Context,
    integrals: Vec<(NodeId, Graph)>,
    operations: &mut Operations,
) -> Option<()> {
    for (node, graph) in integrals {
        let evidence = Evidence::of(job, cx, &graph, &Operations::default(), Purpose::Evidence { has_slopes: true })?;
        operations.insert(node, Arc::new(evidence));
    }
    Some(())
}

/// Its first result is the log evidence, and any others are the derivatives of that.
impl Operation for Evidence {
    fn forward(&self, cx: &mut Context, inputs: &[f64], results: &mut [f64]) -> Option<()> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = spare().pop();
        let mut space = taken.unwrap_or_else(|| self.tape.workspace());
        space.values[self.tape.inputs(Input::Coordinate)].copy_from_slice(inputs);
        let outcome = self.tape.forward(cx, &mut space).map(|[_, log_evidence]| {
            results[0] = log_evidence;
            if results.len() > 1 {
                results[1..].copy_from_slice(self.tape.backward(cx, &mut space));
            }
        });
        spare().push(space);
        outcome
    }

    fn cost(&self) -> u64 {
        self.tape.cost
    }
}
