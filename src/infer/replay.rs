//! Runs on draws that the caller chooses, and whether such a run's fault is only a double that has left its range.

use super::forward;
use super::job::Job;
use super::mcmc::trace_to_fault;
use crate::datum::Datum;
use crate::dist;
use crate::fault::{Fault, FaultKind, Result};
use crate::graph::{Graph, NodeId, Op};
use crate::value::{Heap, PackedValue, Value};
use crate::vm::{Machine, Pause};

/// Past these sizes, the product of two doubles overflows or underflows.
const HUGE: f64 = 1e150;
const TINY: f64 = 1e-150;
/// Past this size, an exponential does.
const LARGE_POWER: f64 = 700.0;

/// A run that has ended or died.
pub struct Replayed {
    /// The log of its priors times its evidence. It is minus infinity if the run has died.
    pub log_density: f64,
    pub result: Value,
}

/// Runs the program. `choose` gives the value of each draw from its number and its distribution, and that is added to
/// `draws`. The machine keeps them, and the run's predictions, until its region ends.
pub fn replay(
    job: &Job,
    machine: &mut Machine,
    draws: &mut Vec<Value>,
    mut choose: impl FnMut(&mut Heap, usize, Value) -> Value,
) -> Result<Replayed> {
    let mut log_prior = 0.0;
    job.start(machine)?;
    while log_prior > f64::NEG_INFINITY {
        match forward::advance(machine)? {
            Pause::Draw(dist) => {
                let heap = &mut machine.cx.heap;
                let value = choose(heap, draws.len(), dist);
                log_prior += dist::family_of(dist).log_chance(heap, dist, value).unwrap_or(f64::NEG_INFINITY);
                draws.push(value);
                machine.pin();
                machine.give(value);
            }
            Pause::Done(result) => return Ok(Replayed { log_density: log_prior + machine.log_weight, result }),
            _ => break,
        }
    }
    Ok(Replayed { log_density: f64::NEG_INFINITY, result: Value::NIL })
}

/// The vector of `draws`, as chains and densities take it.
pub fn packed(heap: &mut Heap, draws: &[Value]) -> PackedValue {
    let draws = heap.vector(draws);
    heap.pack(draws)
}

/// Whether `fault` is about a double that overflow or underflow could have made.
pub fn may_be_overflow(fault: &Fault) -> bool {
    fn is_extreme(value: &Datum) -> bool {
        match value {
            Datum::Float(number) => !(TINY..HUGE).contains(&number.abs()),
            _ => value.as_slice().is_some_and(|items| items.iter().any(is_extreme)),
        }
    }
    fault.kind == FaultKind::Program && fault.values.iter().any(is_extreme)
}

/// Whether the run that makes `draws` and then meets `fault` does so on a value that comes of overflow or underflow.
#[cold]
pub fn has_overflowed(job: &Job, draws: &PackedValue, fault: &Fault) -> bool {
    if fault.kind != FaultKind::Program {
        return false;
    }
    let mut machine = job.lone_machine();
    let draws = machine.cx.heap.unpack(draws);
    let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
    let graph = trace_to_fault(job, &mut machine, &draws);
    // The operands of the instruction that faults are guarded just before. A weight is never checked in a trace.
    let is_undefined =
        |node: &NodeId| graph.value(*node).as_float().is_some_and(|weight| weight.is_nan() || weight == f64::INFINITY);
    let weight = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Weight)).find(is_undefined);
    let is_operand = |node: &NodeId| matches!(graph.node(*node).op, Op::Guard | Op::Build(..) | Op::Constant);
    let mut is_cause = vec![false; graph.nodes.len()];
    match weight {
        Some(weight) => is_cause[weight as usize] = true,
        None => graph.ids().rev().take_while(is_operand).for_each(|node| is_cause[node as usize] = true),
    }
    for node in graph.ids().rev() {
        if is_cause[node as usize] {
            if leaves_range(&graph, node) {
                return true;
            }
            graph.arguments(node).iter().for_each(|&argument| is_cause[argument as usize] = true);
        }
    }
    false
}

/// Whether `node` is a double that is too large or too small, and not one that is infinite or zero exactly, as a log
/// of zero or a product with zero is.
fn leaves_range(graph: &Graph, node: NodeId) -> bool {
    let size = |node: NodeId| graph.value(node).as_float().map(f64::abs);
    let is_computed = matches!(graph.node(node).op, Op::Draw(_) | Op::Primitive(_) | Op::Dot | Op::Call(_));
    let Some(own) = size(node).filter(|_| is_computed) else { return false };
    let mut arguments = graph.arguments(node).iter().filter_map(|&argument| size(argument));
    if own == 0.0 || own == f64::INFINITY {
        let is_large = arguments.clone().any(|size| size > LARGE_POWER);
        (is_large || own > 0.0) && arguments.all(|size| size > 0.0 && size < f64::INFINITY)
    } else {
        !own.is_nan() && !(TINY..=HUGE).contains(&own)
    }
}
