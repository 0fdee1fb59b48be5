//! Learning weights, and all that a caller wants to know about them.

use super::episodes::{Demonstrations, Episodes};
use super::host::{Policy, Score};
use super::learn::{Estimate, Loss, estimate, standard_errors};
use super::planner::Planner;
use super::policy::World;
use super::settings::{Learning, Objective, brief};
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::value::{Heap, Value};

/// Weights that were learnt from episodes. Each map here has the keys and the shape of the weights.
#[derive(Clone)]
#[non_exhaustive]
pub struct Fit {
    /// A map from each feature to its weight; for a linear agent, from `:Q` and `:R` to matrices.
    pub weights: Datum,
    /// The standard errors, with nil where a weight is fixed or has none.
    pub standard_errors: Datum,
    /// The discounted features of an average episode.
    pub demonstrated_features: Datum,
    /// What the policy expects of those, from the same first `seen` and as far as the episodes go.
    pub expected_features: Datum,
    /// The policy for the weights.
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
    pub warnings: Vec<String>,
}

/// The map of weights, and the warnings.
pub fn learn_weights(
    heap: &mut Heap,
    world: &dyn World,
    episodes: &Demonstrations,
    learning: &Learning,
    watcher: &dyn Watcher,
) -> Result<(Datum, Vec<String>)> {
    let actions = episodes.actions().map_err(|fault| fault.argument(1))?;
    let mut loss = world.loss(heap, episodes, learning)?;
    let mut estimate = estimate(&mut *loss, learning, actions, watcher)?;
    if estimate.interrupted {
        return Err(Fault::interrupted());
    }
    Ok((weights_of(&*loss, &mut estimate, learning), estimate.warnings))
}

/// The map of the weights in `estimate`, with the fixed ones as they were given.
fn weights_of(loss: &dyn Loss, estimate: &mut Estimate, learning: &Learning) -> Datum {
    let learnt = loss.map(&|index| estimate.weights[index].into());
    let entries = |map: &Datum| if let Datum::Map(entries) = map { entries.to_vec() } else { Vec::new() };
    for (option, given) in [(":init", &learning.init), (":fixed", &learning.fixed)] {
        for (key, _) in entries(given).iter().filter(|(key, _)| learnt.get(key).is_none()) {
            estimate.warnings.push(format!("{option} names {}, but the agent counts no such feature", brief(key)));
        }
    }
    Datum::map(entries(&learnt).into_iter().chain(entries(&learning.fixed)))
}

impl Planner<'_> {
    /// Learns the weights of `agent`, with their standard errors.
    pub fn fit(&self, heap: &mut Heap, agent: Value, episodes: &Episodes, learning: &Learning) -> Result<Fit> {
        learning.check()?;
        let demonstrations = episodes.adopt(heap)?;
        let (count, actions) = (demonstrations.count() as f64, demonstrations.actions()?);
        let entry = self.world(heap, agent, learning.planning)?;
        let mut loss = entry.world.loss(heap, &demonstrations, learning)?;
        let mut estimate = estimate(&mut *loss, learning, actions, self.watcher)?;
        let weights = weights_of(&*loss, &mut estimate, learning);
        let errors = standard_errors(&mut *loss, learning, actions, &mut estimate, self.watcher);

        let features = loss.evaluate(&estimate.weights).and_then(|_| loss.features()).map_err(|_| loss.diverges())?;
        let [demonstrated_features, expected_features] =
            features.map(|totals| loss.map(&|index| (totals[index] / loss.weights()[index].entries / count).into()));
        let policy = self.policy(heap, agent, &weights, learning.planning)?;
        Ok(Fit {
            weights,
            standard_errors: loss.map(&|index| errors[index].map(Datum::Float).unwrap_or_default()),
            demonstrated_features,
            expected_features,
            score: policy.score(episodes)?,
            policy,
            objective: learning.objective,
            converged: estimate.converged,
            interrupted: estimate.interrupted,
            iterations: estimate.iterations,
            warnings: estimate.warnings,
        })
    }
}
