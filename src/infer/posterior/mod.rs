//! The posterior density of a run's continuous draws, as a function of unconstrained coordinates, with its gradient.
//!
//! Each draw has one of three roles. It is *moved* by the coordinates if it is continuous. It is *held* at its value if it
//! is discrete, or goes where no gradient can follow. And if no evidence depends on it, it is no part of the density, and
//! is drawn afresh for each set of predictions. Where elimination can sum out every finite draw, none is held. The
//! states of a linear Gaussian series are summed out too, and are drawn afresh given the others.

mod centring;
mod chart;
mod density;
mod evidence;
mod readings;
mod readout;
mod series;
mod terms;
mod transforms;

use std::sync::Arc;

use rand::SeedableRng;

pub use self::centring::Centring;
pub use self::chart::Chart;
pub use self::density::Density;
pub use self::evidence::Evidence;
use super::chain::Monitors;
use super::forward::{Reported, export_all};
use super::job::Job;
use super::replay::{has_overflowed, packed, replay};
use crate::dist::{self, Support};
use crate::fault::{Fault, FaultKind, Result};
use crate::graph::tape::{Input, Workspace};
use crate::math::standard_normal;
use crate::random::Rng;
use crate::value::{Heap, PackedValue, Value};
use crate::vm::{Machine, Predicted, Regions};

/// How much work passes between two looks at the watcher.
const WORK_BETWEEN_LOOKS: u64 = 1 << 22;
/// The first so many coordinates are monitored.
const MONITORED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The density is that of the coordinates.
    Sampling,
    /// It is that of the draws, with no Jacobian.
    Mode,
    /// The same, and every draw counts, whether or not the evidence depends on it.
    Joint,
    /// Every double of every continuous draw is a coordinate as it stands.
    Gradient,
    /// Every draw is summed out, and the coordinates are the doubles that the graph is given.
    Evidence { has_slopes: bool },
}

/// The density at a point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Height {
    /// The likelihood leaves the priors out.
    Finite {
        log_density: f64,
        log_likelihood: f64,
    },
    Impossible,
    /// A double has overflowed or underflowed.
    Refused,
    /// The run takes another course than the one that was traced, or a draw is too near a bound to be told from it.
    Outside,
}

/// A density, with the memory in which one thread works it.
pub struct Posterior<'a> {
    job: &'a Job<'a>,
    pub density: Arc<Density>,
    machine: Machine<'a>,
    space: Workspace,
    /// That of the density's smoother, once it has been used.
    smoothed: Option<Workspace>,
    /// What the density's readout starts from.
    sources: Vec<Value>,
    /// The work so far, in about the machine's steps.
    pub work: u64,
    look_at: u64,
    pub gradients: u64,
}

impl<'a> Posterior<'a> {
    pub fn new(job: &'a Job<'a>, density: Arc<Density>) -> Posterior<'a> {
        let mut machine = job.lone_machine();
        machine.mode.predicts = true;
        let sources = density.readout.sources(&mut machine.cx.heap);
        machine.pin();
        let space = density.tape.workspace();
        Posterior {
            job,
            density,
            machine,
            space,
            smoothed: None,
            sources,
            work: 0,
            look_at: WORK_BETWEEN_LOOKS,
            gradients: 0,
        }
    }

    fn go_to(&mut self, point: &[f64]) {
        self.space.values[self.density.tape.inputs(Input::Coordinate)].copy_from_slice(point);
    }

    /// Works out the slots that the readout reads, at the last point.
    fn read_out(&mut self, rng: &mut Rng) {
        let Some(smoother) = &self.density.smoother else {
            return self.density.tape.forward_to_kept(&mut self.machine.cx, &mut self.space);
        };
        let space = self.smoothed.get_or_insert_with(|| smoother.workspace());
        for kind in [Input::Coordinate, Input::Precision, Input::Shift] {
            space.values[smoother.inputs(kind)].copy_from_slice(&self.space.values[self.density.tape.inputs(kind)]);
        }
        space.values[smoother.inputs(Input::Noise)].fill_with(|| standard_normal(rng));
        smoother.forward_to_kept(&mut self.machine.cx, space);
        self.work += smoother.cost;
    }

    /// Fills `gradient` if the height is finite. The error is a fault that the program has at `point`.
    pub fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<Height> {
        self.gradients += 1;
        self.work += self.density.gradient_cost();
        if self.work > self.look_at {
            self.look_at = self.work + WORK_BETWEEN_LOOKS;
            if self.job.watcher.should_stop() {
                return Err(Fault::interrupted());
            }
        }
        self.go_to(point);
        let Density { tape, guards, limits, .. } = &*self.density;
        let sums = tape.forward(&mut self.machine.cx, &mut self.space);
        let keeps_course = guards.iter().all(|&(place, expected)| self.space.value(place) == expected);
        let log_likelihood = sums.map_or(f64::NAN, |[_, evidence]| evidence);
        let log_density = sums.map_or(f64::NAN, |[priors, _]| priors + log_likelihood);
        let is_within_limits = limits.iter().all(|(coordinate, range)| range.contains(&point[*coordinate]));
        if sums.is_some() && !keeps_course || log_density.is_finite() && !is_within_limits {
            return Ok(Height::Outside);
        } else if log_density == f64::NEG_INFINITY {
            return Ok(Height::Impossible);
        } else if !log_density.is_finite() {
            let has_overflowed = !is_within_limits || tape.has_overflowed(&self.space);
            return if has_overflowed { Ok(Height::Refused) } else { self.ask_program() };
        }
        gradient.copy_from_slice(tape.backward(&mut self.machine.cx, &mut self.space));
        let is_finite = gradient.iter().fold(true, |all, partial| all & partial.is_finite());
        Ok(if is_finite { Height::Finite { log_density, log_likelihood } } else { Height::Refused })
    }

    /// As [`Posterior::evaluate`], for a point that may be far from the posterior, where a fault only refuses it.
    pub fn evaluate_leniently(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<Height> {
        match self.evaluate(point, gradient) {
            Err(fault) if fault.kind == FaultKind::Program => Ok(Height::Refused),
            height => height,
        }
    }

    /// What the program does at the last point, where the tape cannot tell.
    #[cold]
    fn ask_program(&mut self) -> Result<Height> {
        self.read_out(&mut Rng::seed_from_u64(0));
        let Posterior { job, density, space, smoothed, sources, .. } = self;
        let height = self.machine.region(|machine| {
            let heap = &mut machine.cx.heap;
            let mut given = density.readout.given(heap, sources, &smoothed.as_ref().unwrap_or(space).values);
            // A bad parameter leaves every state undefined, even those before it.
            for value in given.iter_mut().filter(|_| smoothed.is_some()) {
                let is_nan = |number: Value| number.as_float().is_some_and(f64::is_nan);
                value
                    .take_if(|&mut value| if value.is_vector() { heap.walk(value).any(is_nan) } else { is_nan(value) });
            }
            let mut draws = Vec::new();
            machine.pin();
            match replay(job, machine, &mut draws, given_or_drawn(density, &given, &mut Rng::seed_from_u64(0))) {
                Ok(run) if run.log_density > f64::NEG_INFINITY => Ok(Height::Outside),
                Ok(_) => Ok(Height::Impossible),
                Err(fault) if has_overflowed(job, &packed(&mut machine.cx.heap, &draws), &fault) => Ok(Height::Refused),
                Err(fault) => Err(fault),
            }
        });
        self.work += 5 * self.machine.cx.steps;
        height
    }

    /// The vector of all the draws of a run at `point`, whose height is finite. None may be summed out.
    pub fn draws(&mut self, point: &[f64], rng: &mut Rng) -> Result<PackedValue> {
        self.with_run(point, rng, |heap, draws, _| Ok(packed(heap, draws)))
    }

    /// The same, with a value from its prior for each finite draw that is summed out.
    pub fn some_draws(&mut self, point: &[f64], rng: &mut Rng) -> Option<PackedValue> {
        self.go_to(point);
        self.read_out(rng);
        let Posterior { job, density, space, smoothed, sources, .. } = self;
        let space = smoothed.as_ref().unwrap_or(space);
        self.machine.region(|machine| {
            let (given, mut draws) = (density.readout.given(&mut machine.cx.heap, sources, &space.values), Vec::new());
            machine.pin();
            replay(job, machine, &mut draws, given_or_drawn(density, &given, rng)).ok()?;
            Some(packed(&mut machine.cx.heap, &draws))
        })
    }

    /// Notes some coordinates of a point. Those that chains centre differently, or that have two signs, are left out.
    pub fn monitor(&self, log_density: f64, point: &[f64], monitors: &mut Monitors) {
        let Density { effects, roots, .. } = &*self.density;
        monitors.note_log_density(if effects.is_empty() { log_density } else { 0.0 });
        let is_plain = |index: &usize| effects.iter().take(MONITORED).all(|effect| effect.coordinate != *index);
        for index in (0..point.len().min(MONITORED)).filter(is_plain) {
            monitors.add(index as u32, if roots.contains(&index) { point[index].abs() } else { point[index] });
        }
    }

    /// The predictions of such a run, and then its value.
    pub fn predictions(&mut self, point: &[f64], rng: &mut Rng) -> Result<Vec<Reported>> {
        self.with_run(point, rng, |heap, _, predictions| {
            let mut reported = Vec::with_capacity(predictions.len());
            export_all(heap, predictions.iter(), &mut reported).map(|()| reported)
        })
    }

    fn with_run<T>(
        &mut self,
        point: &[f64],
        rng: &mut Rng,
        read: impl FnOnce(&mut Heap, &[Value], &[Predicted]) -> Result<T>,
    ) -> Result<T> {
        self.go_to(point);
        self.read_out(rng);
        let Posterior { job, density, space, smoothed, sources, work, .. } = self;
        let space = smoothed.as_ref().unwrap_or(space);
        *work += 20 * sources.len() as u64;
        self.machine.region(|machine| {
            let (given, predictions) = density.readout.run(&mut machine.cx, sources, &space.values, rng);
            let mut draws = Vec::with_capacity(given.len());
            if let Some(recovery) = &density.recovery {
                *work += recovery.cost();
                if let Some(predictions) = predictions.and_then(|outputs| recovery.predictions(&outputs, rng)) {
                    return read(&mut machine.cx.heap, &[], &predictions);
                }
                machine.pin();
                replay(job, machine, &mut draws, given_or_drawn(density, &given, rng))?;
                let fault = Fault::new("a prediction cannot be worked out for some outcome of the discrete draws");
                return Err(fault.help("to find the place, run it with --disable elimination"));
            }
            if let Some(predictions) = predictions {
                draws.extend(given.into_iter().flatten());
                return read(&mut machine.cx.heap, &draws, &predictions);
            }
            // The program itself meets the fault, or gets past it.
            machine.pin();
            let value = replay(job, machine, &mut draws, given_or_drawn(density, &given, rng))?.result;
            let mut predictions = std::mem::take(machine.predictions());
            predictions.push(Predicted { label: super::history::RESULT, index: 0, value, log_weight: 0.0 });
            *work += machine.cx.steps;
            read(&mut machine.cx.heap, &draws, &predictions)
        })
    }
}

/// `given` has a place for each draw of the density's graph, which leaves out any that are summed out.
fn given_or_drawn(
    density: &Density,
    given: &[Option<Value>],
    rng: &mut Rng,
) -> impl FnMut(&mut Heap, usize, Value) -> Value {
    let mut given = given.iter().copied();
    move |heap, _, dist| {
        let family = dist::family_of(dist);
        let is_summed = density.recovery.is_some() && matches!(family.support(heap, dist), Support::Finite(_));
        let value = if is_summed { None } else { given.next().flatten() };
        value.unwrap_or_else(|| family.draw(heap, dist, rng))
    }
}
