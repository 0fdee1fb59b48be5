//! Learning weights, and all that a caller wants to know about them.

use super::episodes::{Demonstrations, Episodes};
use super::host::{Policy, Score};
use super::learn::{Estimate, Loss, Problem, Uncertainty, estimate, uncertainty};
use super::planner::Planner;
use super::policy::World;
use super::settings::{Learning, Objective, spare_weights};
use crate::answer::{Warning, WeightMap};
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::value::{Heap, Value};

/// Weights that were learnt from episodes. Each map here has the keys and the shape of the weights.
#[derive(Clone)]
#[non_exhaustive]
pub struct Fit {
    /// A map from each feature to its weight; for a linear agent, from `:Q` and `:R` to matrices.
    pub weights: Datum,
    /// The standard errors, with nil where a weight is fixed, or is undetermined and has no `l2` as its prior.
    pub standard_errors: Datum,
    /// The covariance of the weights that have a standard error. There is none if more than 300 are learnt.
    pub covariance: Option<Covariance>,
    /// The names of the weights that the data leave open, so that the penalty decides them. The warnings say why.
    pub undetermined: Vec<String>,
    /// The discounted features of an average episode.
    pub demonstrated_features: Datum,
    /// What the policy expects of those, from the same first `seen` and as far as the episodes go.
    pub expected_features: Datum,
    /// The policy for the weights, and for the first of any goals.
    pub policy: Policy,
    /// How well it predicts the episodes.
    pub score: Score,
    /// What was minimised.
    pub objective: Objective,
    /// Whether the weights are those of a minimum.
    pub converged: bool,
    /// Whether the watcher stopped the work, so that these are the weights so far.
    pub interrupted: bool,
    /// The optimiser's steps.
    pub iterations: usize,
    /// Reasons to distrust the weights, each with something to try.
    pub warnings: Vec<Warning>,
}

/// How the errors of some weights vary together.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Covariance {
    /// The name of the weight of each row and column.
    pub names: Vec<String>,
    /// The matrix.
    pub rows: Vec<Vec<f64>>,
}

fn entries(map: &Datum) -> &[(Datum, Datum)] {
    if let Datum::Map(entries) = map { entries } else { &[] }
}

/// The map of the weights in `estimate`, with the fixed ones as they were given.
fn weights_of(loss: &dyn Loss, estimate: &Estimate, learning: &Learning) -> Datum {
    let learnt = loss.map(&|index| estimate.weights[index].into());
    Datum::map(entries(&learnt).iter().chain(entries(&learning.fixed)).cloned())
}

fn errors_of(loss: &dyn Loss, uncertainty: &Uncertainty) -> Datum {
    loss.map(&|index| uncertainty.standard_errors[index].map(Datum::Float).unwrap_or_default())
}

fn covariance_of(loss: &dyn Loss, uncertainty: &Uncertainty) -> Option<Covariance> {
    let known = loss.weights().iter().zip(&uncertainty.standard_errors).filter(|(_, error)| error.is_some());
    let names = known.map(|(weight, _)| weight.name.clone()).collect();
    Some(Covariance { names, rows: uncertainty.covariance.clone()? })
}

fn warnings_of(
    world: &dyn World,
    loss: &dyn Loss,
    estimate: &Estimate,
    uncertainty: Option<&Uncertainty>,
    learning: &Learning,
) -> Vec<Warning> {
    let (mut warnings, features) = (estimate.warnings(learning), world.features());
    warnings.extend(spare_weights(WeightMap::Init, &learning.init, &features));
    warnings.extend(spare_weights(WeightMap::Fixed, &learning.fixed, &features));
    warnings.extend(uncertainty.into_iter().flat_map(|found| found.undetermined.warnings(loss.weights())));
    warnings
}

impl Planner<'_> {
    /// What `learn-weights` gives, and its warnings.
    pub(super) fn weights(
        &self,
        heap: &mut Heap,
        agent: Value,
        episodes: &Demonstrations,
        learning: &Learning,
        with_errors: bool,
    ) -> Result<(Datum, Vec<Warning>)> {
        let entry = self.world(heap, agent, learning.planning, episodes.first_goal().is_some())?;
        let actions = episodes.actions().map_err(|fault| fault.argument(1))?;
        let mut loss = entry.world.loss(heap, episodes, learning, self.capacity())?;
        let problem = Problem { learning, actions, max_memory: self.max_memory, watcher: self.watcher };
        let mut estimate = estimate(&mut *loss, problem)?;
        // A penalty that was asked for is meant to decide the undetermined weights, so they are not searched for.
        let uncertainty =
            (with_errors || learning.l2.is_none()).then(|| uncertainty(&mut *loss, problem, &mut estimate));
        if estimate.interrupted {
            return Err(Fault::interrupted());
        }
        let mut warnings = warnings_of(&*entry.world, &*loss, &estimate, uncertainty.as_ref(), learning);
        let weights = weights_of(&*loss, &estimate, learning);
        let Some(uncertainty) = uncertainty.filter(|_| with_errors) else { return Ok((weights, warnings)) };
        warnings.extend(uncertainty.lack.clone());
        let errors = errors_of(&*loss, &uncertainty);
        Ok((Datum::map([(Datum::keyword("weights"), weights), (Datum::keyword("standard-errors"), errors)]), warnings))
    }

    /// Learns the weights of `agent`, with their standard errors.
    pub fn fit(&self, heap: &mut Heap, agent: Value, episodes: &Episodes, learning: &Learning) -> Result<Fit> {
        learning.check()?;
        let demonstrations = episodes.adopt(heap)?;
        let (count, actions) = (demonstrations.count() as f64, demonstrations.actions()?);
        let goal = demonstrations.first_goal();
        let entry = self.world(heap, agent, learning.planning, goal.is_some())?;
        let mut loss = entry.world.loss(heap, &demonstrations, learning, self.capacity())?;
        let problem = Problem { learning, actions, max_memory: self.max_memory, watcher: self.watcher };
        let mut estimate = estimate(&mut *loss, problem)?;
        let uncertainty = uncertainty(&mut *loss, problem, &mut estimate);
        let weights = weights_of(&*loss, &estimate, learning);
        let mut warnings = warnings_of(&*entry.world, &*loss, &estimate, Some(&uncertainty), learning);
        warnings.extend(uncertainty.lack.clone());

        let features = loss.evaluate(&estimate.weights).and_then(|_| loss.features()).map_err(|_| loss.diverges())?;
        let [demonstrated_features, expected_features] =
            features.map(|totals| loss.map(&|index| (totals[index] / loss.weights()[index].entries / count).into()));
        let policy = self.policy(heap, agent, &weights, learning.planning, goal)?;
        Ok(Fit {
            weights,
            standard_errors: errors_of(&*loss, &uncertainty),
            covariance: covariance_of(&*loss, &uncertainty),
            undetermined: uncertainty
                .undetermined
                .all()
                .iter()
                .map(|&index| loss.weights()[index].name.clone())
                .collect(),
            demonstrated_features,
            expected_features,
            score: policy.score(episodes)?,
            policy,
            objective: learning.objective,
            converged: estimate.converged,
            interrupted: estimate.interrupted,
            iterations: estimate.iterations,
            warnings,
        })
    }
}
