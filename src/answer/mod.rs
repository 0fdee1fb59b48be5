//! The answer of an inference, as data.

mod accuracy;
mod ancestry;
mod autocovariance;
mod checks;
mod convergence;
mod estimate;
mod grouping;
mod loo;
mod mixture;
mod observation;
mod pool;
mod populations;
mod prediction;
mod probabilities;
mod quantiles;
mod sample;
mod spread;
mod tally;
#[cfg(test)]
mod tests;
mod warnings;
mod wording;

use bincode::{Decode, Encode};
use rustc_hash::FxHashMap;

pub use accuracy::{Accuracy, Timeline};
pub(crate) use ancestry::{Ancestry, FAMILIES, GENERATIONS};
#[cfg(feature = "cli")]
pub(crate) use checks::replicated_numbers;
pub use checks::{Checks, LabelCheck, Statistic};
pub use convergence::ChainFit;
pub use estimate::{Estimate, Method};
pub use loo::{Loo, PointwiseLoo};
pub use mixture::{Component, Conjugate};
pub(crate) use mixture::{Joint, Neighbourhood, group, merge_components};
pub use observation::{Observation, Replicates};
pub(crate) use pool::{Pool, Pools};
pub use prediction::{Element, Prediction, Summary};
pub use probabilities::Probabilities;
pub(crate) use sample::DEEPEST_ELEMENT;
pub(crate) use spread::{FEW_REPEATS, LEAST_REPEATS, REPEATS, Spread};
pub(crate) use tally::Support;
pub use tally::{Tally, Values};
pub use warnings::{Affected, InnerQuery, Warning, WeightMap};
pub(crate) use warnings::{chain_warnings, nan_warning, trajectory_warnings};
pub(crate) use wording::MOST_NAMED;
pub use wording::Wording;

use crate::cluster::Cluster;
use crate::datum::{Datum, Symbol};
use crate::options::{Backend, Unit};
use crate::shortcut::Shortcut;

/// What an inference found.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[non_exhaustive]
pub struct Answer {
    /// The query's name, where the program has several.
    pub query: Option<Symbol>,
    /// The values that were drawn once, before any run, and that the answer takes as given.
    pub made_up: Vec<MadeUp>,
    /// The backend that ran, which is never [`Backend::Auto`].
    pub backend: Backend,
    /// Why `auto` chose that backend, in a line.
    pub reason: Option<String>,
    /// Whether nothing was sampled, truncated or pruned.
    pub exact: bool,
    /// Whether each prediction is conditioned only on the observations before it.
    pub filtering: bool,
    /// The later rows of a stream that a filter's predictions are conditioned on too.
    pub lag: Option<usize>,
    /// Whether the predictions are those of the single most probable run.
    pub best: bool,
    /// Whether the caller stopped the work, so that this is the answer so far.
    pub interrupted: bool,
    /// The seed that repeats this answer.
    pub seed: u64,
    /// The time taken.
    pub seconds: f64,
    /// The log of the probability of the observations. Chains may have none.
    pub log_evidence: Option<f64>,
    /// Its Monte Carlo standard error, unless it is exact.
    pub log_evidence_mcse: Option<f64>,
    /// How much was done, and how well it went.
    pub effort: Effort,
    /// The shortcuts that did some work.
    pub shortcuts: Vec<Shortcut>,
    /// Reasons to distrust the answer, each with something to try.
    pub warnings: Vec<Warning>,
    /// By label, in the order in which the labels were first predicted with `result` last, and then by index.
    pub predictions: Vec<Prediction>,
    /// Equally weighted joint draws, if they were asked for.
    pub draws: Option<Vec<Draw>>,
    /// Replicates of the observations, or their cross-validation, if those were asked for.
    pub checks: Option<Checks>,
    /// The parameters that a fit has found, and that the predictions take as given.
    pub estimate: Option<Estimate>,
    /// Scores against true labels, which the caller may add for a report to show.
    pub accuracies: Vec<Accuracy>,
    /// The times of the data's rows, which the caller may add likewise.
    pub timelines: Vec<Timeline>,
}

impl Answer {
    /// Of two answers with warnings, the better is one that is only noisy, and then the one that is less so.
    pub(crate) fn merit(&self) -> (bool, u64) {
        let ess = self.predictions.iter().filter_map(|prediction| prediction.least_ess()).reduce(f64::min);
        (self.warnings.iter().all(Warning::is_mild), ess.unwrap_or(0.0) as u64)
    }

    /// Draws from runs that have merged share their errors, but have no ancestry by which to stand side by side. So that a
    /// tool which takes them for a chain finds what they are worth, only that many are kept, and each is repeated.
    pub(crate) fn repeat_draws_of_merged_runs(&mut self) {
        let is_merged = self.backend.unit() == Unit::Particles && self.effort.ancestors.is_none();
        let Some(draws) = self.draws.as_mut().filter(|_| is_merged) else { return };
        let usual = self.predictions.iter().filter(|prediction| prediction.mass.is_none_or(|mass| mass > 0.5));
        let ess = usual.filter_map(|prediction| prediction.least_ess()).fold(f64::INFINITY, f64::min);
        let copies = (draws.len() as f64 / ess.max(1.0)) as usize;
        for alike in draws.chunks_mut(copies.max(1)) {
            let (first, others) = alike.split_at_mut(1);
            others.fill(first[0].clone());
        }
    }
}

/// How far a filter on a stream has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The rows that it has answered, those before its checkpoint among them.
    pub rows: u64,
    /// Whether nothing has been sampled, truncated or pruned so far.
    pub exact: bool,
    /// The log of the probability of the observations so far.
    pub log_evidence: f64,
    /// The warnings that the last row has caused.
    pub warnings: Vec<Warning>,
}

/// A top-level value that was drawn once, as by `sample*` or `rand` in a `def`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, Encode, Decode)]
#[non_exhaustive]
pub struct MadeUp {
    /// Its name, or the line of a form that has none.
    pub name: String,
    /// The seed under which it was drawn.
    pub seed: u64,
}

/// Figures about the work of a backend. Each is there only where it has a meaning.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[non_exhaustive]
pub struct Effort {
    /// Draws kept, over all chains.
    pub samples: Option<usize>,
    /// The number of chains.
    pub chains: Option<usize>,
    /// The population, or the budget of states.
    pub particles: Option<usize>,
    /// The independent populations that were pooled, each of that size.
    pub populations: Option<usize>,
    /// The share of proposals or runs that were accepted.
    pub acceptance: Option<f64>,
    /// The runs that a chain proposed and refused, since a double in them overflowed or underflowed.
    pub refused: usize,
    /// The gradients that were worked out, those of warm-up included.
    pub gradients: Option<u64>,
    /// The trajectories after warm-up that diverged.
    pub divergences: Option<usize>,
    /// The most times that such a trajectory doubled.
    pub tree_depth: Option<usize>,
    /// The trajectories that were cut short by the limit on doubling.
    pub at_tree_limit: Option<usize>,
    /// The estimated Bayesian fraction of missing information, in the chain where it is least.
    pub e_bfmi: Option<f64>,
    /// The most temperatures that a population of `tempering` went through.
    pub temperatures: Option<usize>,
    /// The least effective sample size that the weights had.
    pub weights_ess: Option<f64>,
    /// How many particles of the first step still had descendants at the end.
    pub ancestors: Option<usize>,
    /// The most states that the marginal filter held between steps.
    pub peak_states: Option<usize>,
    /// The greatest share of one step's probability that lay in states which were pruned.
    pub mass_pruned: Option<f64>,
    /// The families whose draws were kept as beliefs, and so were summed out unless something else looked at them.
    pub beliefs: Vec<Conjugate>,
    /// What variable elimination summed out.
    pub elimination: Option<Elimination>,
    /// The work of chains, in about nanoseconds.
    pub(crate) work: u64,
    /// Whether the modes of the posterior were looked for by its gradient.
    pub(crate) has_climbed: bool,
}

impl Effort {
    /// Adds the figures that one chain keeps of its own steps.
    pub(crate) fn add_chain(&mut self, chain: &Effort) {
        fn joined<T: Copy>(own: &mut Option<T>, other: Option<T>, join: fn(T, T) -> T) {
            *own = own.iter().copied().chain(other).reduce(join);
        }
        self.temperatures = self.temperatures.max(chain.temperatures);
        self.refused += chain.refused;
        joined(&mut self.gradients, chain.gradients, u64::saturating_add);
        joined(&mut self.divergences, chain.divergences, usize::saturating_add);
        joined(&mut self.at_tree_limit, chain.at_tree_limit, usize::saturating_add);
        joined(&mut self.tree_depth, chain.tree_depth, usize::max);
        joined(&mut self.e_bfmi, chain.e_bfmi, f64::min);
    }
}

/// The size of a variable elimination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Encode, Decode)]
#[non_exhaustive]
pub struct Elimination {
    /// The discrete draws that it summed out.
    pub draws: usize,
    /// The entries of the largest table that it made.
    pub largest_table: usize,
}

/// One run's predictions.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Draw {
    /// The chain, from 0.
    pub chain: usize,
    /// Each label with its value, in the order of the run. The query's value comes last, as `result`.
    pub predictions: Vec<(Datum, Datum)>,
    /// The log weight that `doquery` reports.
    pub log_weight: f64,
    /// What its chain knew of it, under [`Options::keeps_chains`](crate::Options::keeps_chains).
    pub state: Option<Box<ChainState>>,
}

/// A chain at one of its draws.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct ChainState {
    /// The Hamiltonian trajectory that led to it, if one did.
    pub trajectory: Option<Trajectory>,
    /// The value of each of the run's draws in order, by which it can be made again.
    pub(crate) choices: Option<Vec<Datum>>,
}

/// The statistics of a trajectory of `nuts`.
#[derive(Clone, Copy, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Trajectory {
    /// Whether it diverged, or any did since the last draw that was kept.
    pub has_diverged: bool,
    /// How many times it doubled.
    pub depth: usize,
    /// Its leapfrog steps.
    pub steps: u64,
    /// Their size.
    pub step_size: f64,
    /// The mean probability with which a plain Hamiltonian move would have accepted each.
    pub acceptance: f64,
    /// The energy of the point that was picked.
    pub energy: f64,
    /// The log density of that point, on the sampler's own coordinates.
    pub log_density: f64,
}

/// Each label and value of a run, with its index: the number of times that the label came before.
pub(crate) fn indexed(run: &[(Datum, Datum)]) -> impl Iterator<Item = (&Datum, usize, &Datum)> {
    let mut counts: FxHashMap<&Datum, usize> = FxHashMap::default();
    run.iter()
        .map(move |(label, value)| (label, *counts.entry(label).and_modify(|count| *count += 1).or_default(), value))
}

/// How a caller follows an inference, and stops it. It is called from any thread.
pub trait Watcher: Sync {
    /// Whether to stop now and give the answer so far. It is asked many times a second.
    fn should_stop(&self) -> bool {
        false
    }

    /// Reports that `done` more units are finished, of `total` in all if that is known. `unit` is a plural noun.
    fn advance(&self, _done: u64, _total: Option<u64>, _unit: &'static str) {}

    /// Offers a prediction that is final. Give it back to have it in the answer.
    fn take(&self, prediction: Prediction) -> Option<Prediction> {
        Some(prediction)
    }

    /// Whether [`Watcher::take`] may keep any. If not, it is spared the offers.
    fn may_take(&self) -> bool {
        true
    }

    /// Hands on what the program prints, and notes such as the substitution of an algorithm.
    fn print(&self, _text: &str) {}

    /// Hands on a warning of the top level's, where there is no answer to carry it.
    fn warn(&self, warning: &Warning) {
        self.print(&Wording::Program.line(warning));
    }

    /// The processes among which chains, populations, restarts and the rows of a comparison are shared, if there are any.
    fn cluster(&self) -> Option<&Cluster> {
        None
    }
}

/// The cluster of `watcher`, unless the work at hand is already a part of what it shares out.
pub(crate) fn free_cluster(watcher: &dyn Watcher) -> Option<&Cluster> {
    watcher.cluster().filter(|cluster| cluster.is_free())
}

/// Watches nothing.
impl Watcher for () {}

/// Passes on a call to stop, and nothing about the work.
pub(crate) struct Silent<'a>(pub &'a dyn Watcher);

impl Watcher for Silent<'_> {
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }
}
