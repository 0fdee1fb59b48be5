//! The joint density of a run at given draws, and its gradient.

use super::forward;
use super::job::Job;
use super::posterior::{Density, Height, Posterior, Purpose};
use super::replay::packed;
use crate::datum::Datum;
use crate::dist;
use crate::fault::{Fault, Result};
use crate::graph::tape::map_numbers;
use crate::value::{Heap, Items, Value};
use crate::vm::{Machine, Pause};

/// Why a log density has no gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotDifferentiable {
    /// A draw goes where it cannot be followed, such as to a function of the host or to an inner query.
    Untraced,
    /// The log density, or a derivative, is infinite or undefined at this point.
    NotFinite,
}

/// What [`crate::Model::log_density`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogDensity {
    /// The log of the draws' prior densities times the evidence. It is minus infinity if the run is impossible.
    pub value: f64,
    /// For each draw, the derivatives of `value` by it: in its shape, or nil if it is discrete. On a simplex or a
    /// symmetric matrix, they hold only for changes that keep it one.
    pub gradient: Result<Vec<Datum>, NotDifferentiable>,
}

pub fn log_density(job: &Job, draws: &[Datum]) -> Result<LogDensity> {
    let mut machine = job.lone_machine();
    let mut draws: Vec<Value> = draws.iter().map(|draw| machine.cx.heap.adopt(draw)).collect();
    machine.pin();
    let mut continuous = Vec::new();
    let value = replay(job, &mut machine, &mut draws, &mut continuous)?;
    let lacking = |cause| Ok(LogDensity { value, gradient: Err(cause) });
    if !value.is_finite() {
        return lacking(NotDifferentiable::NotFinite);
    }
    let heap = &mut machine.cx.heap;
    let density = Density::of(job, &packed(heap, &draws), Purpose::Gradient, &[])?
        .ok_or_else(|| super::out_of_memory("the gradient needs", "try less data, or"))?;
    if density.held.iter().any(|number| continuous.binary_search(number).is_ok()) {
        return lacking(NotDifferentiable::Untraced);
    }
    let mut partials = density.start.clone();
    let height = Posterior::new(job, density.clone()).evaluate_leniently(&density.start, &mut partials)?;
    if !matches!(height, Height::Finite { .. }) {
        return lacking(NotDifferentiable::NotFinite);
    }
    let mut gradient = vec![Datum::Nil; draws.len()];
    let mut partials = partials.into_iter().map(Value::float);
    for number in continuous {
        let shaped = map_numbers(heap, draws[number], &mut |_, _| partials.next().unwrap_or_default());
        gradient[number] = heap.export(shaped.unwrap_or_default().0)?;
    }
    Ok(LogDensity { value, gradient: Ok(gradient) })
}

/// Runs the program on `draws`, and gives its log density. The `continuous` draws are listed, and become doubles.
fn replay(job: &Job, machine: &mut Machine, draws: &mut [Value], continuous: &mut Vec<usize>) -> Result<f64> {
    let count = draws.len();
    let miscounted = |made: String| Fault::new(format!("the run makes {made} draws, but was given {count}"));
    let mut log_prior = 0.0;
    let mut made = 0;
    job.start(machine)?;
    while log_prior > f64::NEG_INFINITY {
        match forward::advance(machine)? {
            Pause::Draw(dist) => {
                let draw = draws.get_mut(made).ok_or_else(|| miscounted(format!("over {made}")))?;
                let family = dist::numbered(dist.extra());
                let heap = &mut machine.cx.heap;
                log_prior += family.log_chance(heap, dist, *draw)?;
                if family.support(heap, dist).count().is_none() {
                    *draw = in_doubles(heap, *draw);
                    continuous.push(made);
                }
                made += 1;
                machine.pin();
                machine.give(*draw);
            }
            Pause::Done(_) if made < count => return Err(miscounted(made.to_string())),
            Pause::Done(_) => return Ok(log_prior + machine.log_weight),
            _ => break,
        }
    }
    Ok(f64::NEG_INFINITY)
}

fn in_doubles(heap: &mut Heap, value: Value) -> Value {
    if !value.is_sequential() {
        return heap.number(value).map_or(value, Value::float);
    }
    let items: Items = heap.walk(value).collect();
    let doubles: Items = items.iter().map(|&item| in_doubles(heap, item)).collect();
    heap.vector(&doubles)
}
