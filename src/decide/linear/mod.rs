//! Linear-quadratic agents, whose values stay quadratic and whose policies are Gaussian.
//!
//! With V(s) = s'Ds + c at the next step, Q is a quadratic form C in the state and the action. Integrating the action
//! out of exp Q gives the gain K = -Caa⁻¹ Cas, the covariance -Caa⁻¹ / 2, and D = Css + Cas'K. The recursion printed in
//! Ziebart, Bagnell and Dey (2010) leaves R out of Caa; this one agrees with quadrature of their Equation 8.

mod loss;
mod system;

pub use loss::LinearLoss;
use nalgebra::{Cholesky, DMatrix, DVector, Dyn};
pub use system::{Noise, System};

use super::settings::{Backup, Planning};
use super::solve::Dynamics;
use crate::fault::{Fault, FaultKind, Result};
use crate::math::ln;
use crate::math::special::LN_PI;

/// The policy of a linear agent for some weights.
#[derive(Default)]
pub struct Regulator {
    pub stages: Vec<Stage>,
    discount: f64,
}

/// One decision.
pub struct Stage {
    /// V, as a function of the state.
    pub value: Quadratic,
    /// Q, as a function of the state with the action below it.
    pub action_value: Quadratic,
    pub gain: DMatrix<f64>,
    /// The noise in the action. The optimal backup has none.
    pub softness: Option<Softness>,
    /// The dynamics and the noise that the latent CRF takes the world to have.
    tilted: Option<[DMatrix<f64>; 2]>,
}

pub struct Softness {
    pub covariance: DMatrix<f64>,
    /// The action's log density is minus this, at its distance from the mean.
    surprise: Quadratic,
}

/// x'Mx + c
#[derive(Clone)]
pub struct Quadratic {
    matrix: DMatrix<f64>,
    constant: f64,
}

impl Quadratic {
    pub fn at(&self, point: &DVector<f64>) -> f64 {
        point.dot(&(&self.matrix * point)) + self.constant
    }

    /// The sum over the points that have these `moments`.
    pub fn over(&self, moments: &Moments) -> f64 {
        self.matrix.dot(&moments.second) + self.constant * moments.mass
    }
}

/// The number of some runs, and the sum over them of xx'.
#[derive(Clone)]
pub struct Moments {
    pub mass: f64,
    pub second: DMatrix<f64>,
}

impl Moments {
    pub fn none(size: usize) -> Moments {
        Moments { mass: 0.0, second: DMatrix::zeros(size, size) }
    }

    pub fn add_point(&mut self, point: &DVector<f64>, runs: f64) {
        self.mass += runs;
        self.second.ger(runs, point, point, 1.0);
    }

    fn add(&mut self, other: &Moments, times: f64) {
        self.mass += times * other.mass;
        self.second += times * &other.second;
    }

    /// The moments of the first `size` entries.
    fn top(&self, size: usize) -> Moments {
        Moments { mass: self.mass, second: self.second.view_range(..size, ..size).into() }
    }
}

/// The state with the action below it.
pub fn stacked(state: &DVector<f64>, action: &DVector<f64>) -> DVector<f64> {
    DVector::from_iterator(state.len() + action.len(), state.iter().chain(action).copied())
}

impl Stage {
    /// The log density of the action in a stacked `step`; without noise, its log probability.
    pub fn log_probability(&self, step: &DVector<f64>) -> f64 {
        let (controls, states) = self.gain.shape();
        let deviation = step.rows(states, controls) - &self.gain * step.rows(0, states);
        match &self.softness {
            Some(softness) => -softness.surprise.at(&deviation),
            None if deviation.amax() <= 1e-9 * (1.0 + step.amax()) => 0.0,
            None => f64::NEG_INFINITY,
        }
    }
}

/// The horizon that a linear agent needs, if a policy for it fits in memory.
pub fn horizon_of(system: &System, planning: Planning, max_memory: usize) -> Result<usize> {
    let horizon = planning.horizon.ok_or_else(|| Fault::new("a linear agent needs a :horizon"))?;
    if horizon.saturating_mul(Regulator::stage_bytes(system)) > max_memory / 4 {
        return Err(Fault::of_kind(FaultKind::Limit, format!("a :horizon of {horizon} needs too much memory"))
            .help("shorten it, or raise --max-memory"));
    }
    Ok(horizon)
}

impl Regulator {
    /// The policy for the stacked weights `utility`. The error is the step, from 1, whose value has no bound.
    pub fn solve(
        system: &System,
        utility: &DMatrix<f64>,
        horizon: usize,
        planning: Planning,
    ) -> Result<Regulator, usize> {
        let (states, controls, discount) = (system.states(), system.controls(), planning.discount);
        let mut stages: Vec<Stage> = Vec::with_capacity(horizon);
        let end = Quadratic { matrix: DMatrix::zeros(states, states), constant: 0.0 };
        for step in (1..=horizon).rev() {
            let later = stages.last().map_or(&end, |stage| &stage.value);
            let (mut ahead, mut constant, mut tilted) = (discount * &later.matrix, discount * later.constant, None);
            if planning.backup == Backup::LatentCrf {
                // The log of the expected exponential, which narrows the noise and draws it towards high values.
                let axes = &system.noise.axes;
                let narrowing = DMatrix::identity(axes.ncols(), axes.ncols()) - 2.0 * axes.tr_mul(&ahead) * axes;
                let narrowing = narrowing.cholesky().ok_or(step)?;
                let noise = axes * narrowing.solve(&axes.transpose());
                let pull = DMatrix::identity(states, states) + 2.0 * &noise * &ahead;
                (ahead, constant) = (ahead * &pull, constant - ln_determinant(&narrowing) / 2.0);
                tilted = Some([pull * &system.dynamics, noise]);
            } else {
                constant += ahead.dot(&system.noise.covariance);
            }
            let joint = (utility + system.dynamics.tr_mul(&ahead) * &system.dynamics).symmetric_part();
            let (cost, coupling) = (-joint.view_range(states.., states..), joint.view_range(states.., ..states));
            let factor = cost.clone().cholesky().filter(|_| joint.iter().all(|entry| entry.is_finite())).ok_or(step)?;
            let gain = factor.solve(&coupling);
            let softness = (planning.backup != Backup::Optimal).then(|| {
                let constant = (controls as f64 * LN_PI - ln_determinant(&factor)) / 2.0;
                Softness { covariance: factor.inverse() / 2.0, surprise: Quadratic { matrix: cost, constant } }
            });
            let value = Quadratic {
                matrix: joint.view_range(..states, ..states) + coupling.tr_mul(&gain),
                constant: constant + softness.as_ref().map_or(0.0, |softness| softness.surprise.constant),
            };
            stages.push(Stage { value, action_value: Quadratic { matrix: joint, constant }, gain, softness, tilted });
        }
        stages.reverse();
        Ok(Regulator { stages, discount })
    }

    /// The discounted moments of all stacked steps from decision `first` on, and the entropy.
    ///
    /// For each decision, `enter` may add runs to the states that reach it, and `leave` to the steps that are taken.
    pub fn flow(
        &self,
        system: &System,
        first: usize,
        dynamics: Dynamics,
        enter: impl Fn(usize, &mut Moments),
        leave: impl Fn(usize, &mut Moments),
    ) -> (DMatrix<f64>, f64) {
        let (states, size) = (system.states(), system.dynamics.ncols());
        let (mut visits, mut total, mut entropy) = (Moments::none(states), DMatrix::zeros(size, size), 0.0);
        let mut policy = DMatrix::identity(size, states);
        for (decision, stage) in self.stages.iter().enumerate().skip(first) {
            enter(decision, &mut visits);
            policy.view_range_mut(states.., ..).copy_from(&stage.gain);
            let mut steps = Moments { mass: visits.mass, second: &policy * &visits.second * policy.transpose() };
            if let Some(softness) = &stage.softness {
                let mut actions = steps.second.view_range_mut(states.., states..);
                actions += visits.mass * &softness.covariance;
                entropy += visits.mass * (softness.surprise.constant + system.controls() as f64 / 2.0);
            }
            leave(decision, &mut steps);
            total += &steps.second;
            let [motion, noise] = match &stage.tilted {
                Some(tilted) if dynamics == Dynamics::Assumed => tilted.each_ref(),
                _ => [&system.dynamics, &system.noise.covariance],
            };
            let second = motion * &steps.second * motion.transpose() + steps.mass * noise;
            visits = Moments { mass: self.discount * steps.mass, second: self.discount * second };
        }
        (total.symmetric_part(), entropy)
    }

    pub fn stage_bytes(system: &System) -> usize {
        size_of::<Stage>() + 4 * system.dynamics.ncols().pow(2) * size_of::<f64>()
    }
}

fn ln_determinant(factor: &Cholesky<f64, Dyn>) -> f64 {
    factor.l_dirty().diagonal().iter().map(|&pivot| 2.0 * ln(pivot)).sum()
}

/// The fault for weights under which `step` has no best action.
pub fn unbounded(step: usize) -> Fault {
    Fault::new(format!("with these weights the utility of step {step} has no maximum"))
        .help("costs are negative: make :R negative definite and :Q no more than zero, or shorten the :horizon")
}
