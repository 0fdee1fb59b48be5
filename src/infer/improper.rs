//! Names the ways in which a program can have no posterior at all.

use bincode::{Decode, Encode};
use rustc_hash::FxHashSet;

use super::forward::{self, LatestDeath};
use super::job::Job;
use super::mcmc::trace_to_fault;
use super::replay::replay;
use crate::answer::Warning;
use crate::dist::{self, Support};
use crate::fault::Fault;
use crate::graph::{Graph, NodeId, Op, Type};
use crate::library::Expansion;
use crate::math::ln;
use crate::random;
use crate::value::{Heap, PackedValue, Value};
use crate::vm::{Machine, Pause, Regions};

/// A scale has collapsed if it is under this, where its prior has a log probability under the next.
const COLLAPSED: f64 = 1e-12;
const LOG_UNLIKELY: f64 = -20.0;
/// A draw from a flat prior has escaped if it is larger than this.
const ESCAPED: f64 = 1e8;
/// Data in odd units may have such numbers, and the chains then agree. No data have those past these.
const SURELY_COLLAPSED: f64 = 1e-100;
const SURELY_ESCAPED: f64 = 1e100;
/// The runs from the prior that must all die at an equation.
const EQUATION_RUNS: usize = 16;

/// A draw that has gone where the chain of a proper posterior hardly would.
#[derive(Clone, Copy, Encode, Decode)]
pub struct Runaway {
    value: f64,
    line: Option<usize>,
}

impl Runaway {
    /// Whether some draw of a run could be one, if it has this `value`.
    pub fn could_be(value: f64) -> bool {
        value != 0.0 && !(COLLAPSED..ESCAPED).contains(&value.abs())
    }

    /// The first in the run that makes the vector of `draws`.
    pub fn of(job: &Job, draws: &PackedValue) -> Option<Runaway> {
        let mut machine = job.lone_machine();
        machine.mode.predicts = job.cut.is_some();
        let draws = machine.cx.heap.unpack(draws);
        let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
        if !draws.iter().filter_map(|draw| draw.as_float()).any(Runaway::could_be) {
            return None;
        }
        machine.pin();
        job.start(&mut machine).ok()?;
        for value in draws {
            let Ok(Pause::Draw(dist)) = forward::advance(&mut machine) else { break };
            if let Some(value) = value.as_float().filter(|&value| has_run_away(&mut machine.cx.heap, dist, value)) {
                let line = machine.blame(Fault::new("")).span.as_ref().map(|span| span.line_and_column().0);
                return Some(Runaway { value, line });
            }
            machine.give(value);
        }
        None
    }

    /// The warning for chains that have this, which depends on whether they have `failed` their other checks.
    pub fn warning(self, failed: bool) -> Option<Warning> {
        let is_sure = !(SURELY_COLLAPSED..SURELY_ESCAPED).contains(&self.value.abs());
        (failed || is_sure).then_some(Warning::Improper { value: self.value, line: self.line })
    }
}

pub fn is_named_by(warning: &Warning) -> bool {
    matches!(warning, Warning::Improper { .. })
}

fn has_run_away(heap: &mut Heap, dist: Value, value: f64) -> bool {
    let family = dist::family_of(dist);
    if value.abs() > ESCAPED {
        return family.stands_for_flat();
    }
    let is_scale = matches!(family.support(heap, dist), Support::Interval(0.0, _));
    let log_density = family.log_chance(heap, dist, Value::float(value)).unwrap_or(f64::INFINITY);
    is_scale && value < COLLAPSED && log_density + ln(value) < LOG_UNLIKELY
}

/// The fault of a long search that has found no run which satisfies the evidence.
pub fn no_run(job: &Job, latest_death: &LatestDeath) -> Fault {
    let (mut machine, mut rng) = (job.lone_machine(), random::stream(job.options.seed, &[random::PILOT]));
    let (mut sides, mut is_continuous) = (FxHashSet::default(), false);
    for _ in 0..EQUATION_RUNS {
        sides.extend(machine.region(|machine: &mut Machine| {
            let mut draws = Vec::new();
            let draw = |heap: &mut Heap, _, dist: Value| {
                is_continuous |= dist::family_of(dist).support(heap, dist).count().is_none();
                dist::family_of(dist).draw(heap, dist, &mut rng)
            };
            replay(job, machine, &mut draws, draw).ok()?;
            equated_double(&trace_to_fault(job, machine, &draws)).map(f64::to_bits)
        }));
    }
    if is_continuous && sides.len() == EQUATION_RUNS {
        let verdict = "no posterior exists, since a continuous number equals any given one with probability zero";
        let help = "observe it with some noise, as in (observe (normal x 0.01) 2.0); \
                    a sum of normal draws needs none, with (observe (dirac x) 2.0)";
        return latest_death.fault(verdict, help);
    }
    let help = match is_continuous {
        true => "it is impossible, or very rare: check it against the data, or give a hard condition some noise",
        false => "it is impossible, or very rare: --backend marginal can tell which",
    };
    latest_death.fault("no run was found that satisfies the evidence", help)
}

/// The double, not whole and not constant, that the condition which a run dies at has compared for equality.
fn equated_double(graph: &Graph) -> Option<f64> {
    let is_fatal = |node: &NodeId| graph.value(*node).as_float() == Some(f64::NEG_INFINITY);
    let weight = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Weight)).find(is_fatal)?;
    let choice = Some(graph.arguments(weight)[0]).filter(|&node| matches!(graph.node(node).op, Op::Select))?;
    let mut test = graph.arguments(choice)[0];
    if matches!(graph.node(test).op, Op::Convert) {
        test = graph.arguments(test)[0];
    }
    let is_equation = match graph.node(test).op {
        Op::Call(builtin) => matches!(builtin.expansion, Expansion::Equality),
        Op::Primitive(primitive) => {
            [(1.0, 1.0), (0.0, 1.0), (1.0, 0.0)].map(|(x, y)| (primitive.value)(x, y)) == [1.0, 0.0, 0.0]
        }
        _ => false,
    };
    let varies =
        |node: &&NodeId| graph.node(**node).ty != Type::Boolean && !matches!(graph.node(**node).op, Op::Constant);
    let side = graph.arguments(test).iter().find(varies).filter(|_| is_equation)?;
    graph.value(*side).as_float().filter(|side| side.fract() != 0.0)
}
