//! Traces a run, gives each draw its role, and makes a tape of the result.

use std::ops::Range;
use std::sync::Arc;

use super::Purpose;
use super::centring::Effect;
use super::evidence::add_integrals;
use super::readout::Readout;
use super::series::{self, Summing};
use super::terms::Task;
use super::transforms::Coordinates;
use crate::fault::Result;
use crate::graph::tape::{Lowering, Place, Tape};
use crate::graph::{NodeId, Op, Type};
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
    /// Whether some draws are moved in units of the noise of their readings, which takes a funnel out.
    pub has_readings: bool,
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
    /// If the states of a series are summed out, the tape that draws them again. The readout then reads its slots.
    pub(super) smoother: Option<Tape>,
    /// If its finite draws are summed out, what draws them again. The readout then numbers only the others.
    pub recovery: Option<Recovery>,
}

/// What is wanted of a density.
#[derive(Clone, Copy)]
struct Request<'r> {
    purpose: Purpose,
    held: &'r [usize],
    summing: Summing<'r>,
}

impl Density {
    /// The density of the runs that take the course of the one that makes the vector of `draws`, unless that is too long
    /// to trace. The draws whose numbers are in the sorted `held` are held, whatever they are.
    pub fn of(job: &Job, draws: &PackedValue, purpose: Purpose, held: &[usize]) -> Result<Option<Arc<Density>>> {
        Density::of_course(job, draws, Request { purpose, held, summing: Summing::Nothing })
    }

    fn of_course(job: &Job, draws: &PackedValue, request: Request) -> Result<Option<Arc<Density>>> {
        let mut machine = job.lone_machine();
        machine.mode.predicts = true;
        let draws = machine.cx.heap.unpack(draws);
        let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
        let traced = trace_by_entries(job, &mut machine, &mut |_, number, _| draws.get(number).copied(), request.held)?;
        let Some(mut run) = traced else { return Ok(None) };
        // The machine itself has weighed the evidence that depends on no draw.
        let constant = run.graph.push(Op::Constant, Type::Real, &[], Value::float(machine.log_weight));
        run.graph.push(Op::Weight, Type::Real, &[constant], run.graph.value(constant));
        Ok(Some(Arc::new(Density::lowered(job, &mut machine.cx, run, &Operations::default(), request))))
    }

    /// As [`Density::of`], but with the finite draws and the states of any linear Gaussian series summed out, if that
    /// leaves a density which holds for every run.
    pub fn summed_or_held(job: &Job, draws: &PackedValue, purpose: Purpose) -> Result<Option<Arc<Density>>> {
        Density::summed(job, draws, Request { purpose, held: &[], summing: Summing::AnySeries })
    }

    /// The same for a mode, of the continuous draws whose numbers among those are in the sorted `parameters`.
    pub fn of_parameters(job: &Job, draws: &PackedValue, parameters: &[usize]) -> Result<Option<Arc<Density>>> {
        Density::summed(job, draws, Request { purpose: Purpose::Mode, held: &[], summing: Summing::AllBut(parameters) })
    }

    fn summed(job: &Job, draws: &PackedValue, request: Request) -> Result<Option<Arc<Density>>> {
        let parameters = |machine: &mut Machine| Parameters::of(job, machine, draws, request.purpose == Purpose::Mode);
        if let Some(Summed { mut machine, run, mut operations, integrals, recovery }) =
            elimination::sum_out(job, parameters)?
            && add_integrals(job, &mut machine.cx, integrals, &mut operations).is_some()
        {
            let density = Density::lowered(job, &mut machine.cx, run, &operations, request);
            if density.is_whole() {
                job.shortcuts.note(Shortcut::Elimination);
                return Ok(Some(Arc::new(Density { recovery: Some(recovery), ..density })));
            }
        }
        Density::of_course(job, draws, request)
    }

    pub(super) fn of_run(job: &Job, cx: &mut Context, run: TracedRun, purpose: Purpose) -> Density {
        Density::lowered(
            job,
            cx,
            run,
            &Operations::default(),
            Request { purpose, held: &[], summing: Summing::Nothing },
        )
    }

    fn lowered(job: &Job, cx: &mut Context, run: TracedRun, operations: &Operations, request: Request) -> Density {
        let graph = &run.graph;
        let task = Task::new(graph, operations, request.purpose);
        let mut is_held = vec![false; graph.nodes.len()];
        let draws: Vec<NodeId> = graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Draw(_))).collect();
        request.held.iter().for_each(|&number| is_held[draws[number] as usize] = true);
        let (terms, series) = match series::sum_out(job, cx, &task, request.summing) {
            Some(summed) => (summed.terms, Some((summed.filter, summed.draws))),
            None => (task.holding(cx, &mut is_held), None),
        };
        let (priors, evidence, has_readings) = (terms.priors, terms.evidence, terms.has_readings);
        let Coordinates { mut lowering, start, limits, roots, effects, mut kept, .. } = terms.coordinates;
        let readout = Readout::plan(&run, &task.is_needed);
        let shadows: Vec<Value> = readout.inputs().map(|node| lowering.shadow(node)).collect();
        let results = readout.inputs().filter(|node| operations.contains_key(node));
        kept.extend(results.filter_map(|node| lowering.real(&cx.heap, lowering.shadow(node))));
        let work = 100 * graph.nodes.len() as u64;
        let Lowering { builder, guards, may_jump, .. } = lowering;
        // The graph is far larger than the tape, and need not be in memory beside it.
        drop(run);
        kept.extend(guards.iter().map(|guard| guard.0));
        let may_batch = job.allows(Shortcut::Plates);
        let (builder, smoother) = match series {
            Some((filter, states)) => {
                (filter, Some(builder.finish(&[], &[], &[&kept[..], &states].concat(), may_batch)))
            }
            None => (builder, None),
        };
        let (tape, places) = builder.finish(&priors, &evidence, &kept, may_batch);
        if tape.has_batches() {
            job.shortcuts.note(Shortcut::Plates);
        }
        let (smoother, smoothed) = smoother.unzip();
        let read = smoothed.as_ref().unwrap_or(&places);
        let shadows: Vec<Value> = shadows.into_iter().map(|shadow| read.in_slots(&mut cx.heap, shadow)).collect();
        Density {
            start,
            held: (0..draws.len()).filter(|&number| is_held[draws[number] as usize]).collect(),
            may_jump,
            has_readings,
            work,
            tape,
            guards: guards.into_iter().map(|(real, expected)| (places.of(real), expected)).collect(),
            limits,
            roots,
            effects: effects.into_iter().map(|effect| effect.placed(&places)).collect(),
            readout: readout.finish(&mut cx.heap, &shadows),
            smoother,
            recovery: None,
        }
    }

    /// Whether it covers the whole posterior, and its gradient tells of every change in it.
    pub fn is_whole(&self) -> bool {
        self.held.is_empty() && self.is_smooth()
    }

    pub fn is_smooth(&self) -> bool {
        self.guards.is_empty() && !self.may_jump
    }

    /// In about the machine's steps.
    pub fn gradient_cost(&self) -> u64 {
        self.tape.cost + 10 * self.start.len() as u64
    }

    /// Whether it sums the states of a series out.
    pub fn has_beliefs(&self) -> bool {
        self.smoother.is_some()
    }

    /// Equal for two densities that the same tuning fits.
    pub fn layout(&self) -> [usize; 2] {
        [self.start.len(), self.effects.len()]
    }
}
