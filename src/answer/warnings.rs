//! The reasons to distrust an answer or a fit, as data. `wording.rs` puts them into words.

use bincode::{Decode, Encode};

use super::Effort;
use super::convergence::ChainFit;
use super::prediction::{Prediction, Summary};
use crate::datum::Datum;

/// A reason to distrust an answer or a fit.
///
/// It displays as a sentence with something to try, which names the options as a host sets them.
/// [`Wording`](crate::Wording) names them for the command line or for a program.
#[derive(Clone, Debug, PartialEq, PartialOrd, Encode, Decode)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence explains its fields")]
pub enum Warning {
    /// The weights of so many independent `runs` have a small effective sample size.
    RunsCollapsed { runs: usize, ess: f64 },
    /// At one `step` of the evidence, so had the weights of the particles. If the data is a stream, it `is_online`, and
    /// the step is a row. Both count from 1.
    ParticlesCollapsed { particles: usize, ess: f64, step: u64, is_online: bool },
    /// By that step, the evidence had favoured the outermost particles for so long that few recent `ancestors` were left.
    DataLost { ancestors: f64, step: u64, is_online: bool },
    /// All particles descend from a few of the first, and the run keeps something that it drew early.
    FewAncestors { ancestors: usize },
    /// A prediction rests on few distinct particles.
    FewDistinctParticles { prediction: String, ess: f64, filtering: bool },
    /// Repeats of the inference show that a prediction is worth few independent draws.
    RepeatsDisagree { prediction: String, ess: f64 },
    /// Runs that had met unequal amounts of evidence were resampled or pruned together.
    UnalignedRuns,
    /// This share of one step's probability lay in states that were pruned.
    MassPruned { share: f64 },
    /// States were pruned in the search for the most probable run.
    BestRunPruned,
    /// The posterior reaches the place where an endless support or loop was cut.
    Truncated,
    /// No run could explain so many rows of a stream, so they count as unobserved. Rows are numbered from 1.
    RowsSkipped { count: u64, last: u64 },
    /// Rejection sampling had not yet met the greatest weight.
    WeightUnbounded,
    /// No draw of the chains differs from another.
    ChainsConstant { predictions: Affected },
    /// The chains, or the halves of the only one, have an R-hat that is too great.
    ChainsDisagree { predictions: Affected, r_hat: f64, chains: usize },
    /// The chains' effective sample size is less than is `needed`.
    FewEffectiveDraws { predictions: Affected, ess: f64, needed: f64 },
    /// The chains agree about the predictions, but not about the model's draws or else about its log density.
    RunsUnsettled { r_hat: f64, is_log_density: bool },
    /// The populations of `tempering` differ so much that the log evidence has this `error`.
    PopulationsDisagree { error: f64 },
    /// Tempering finds another mean for a prediction, or another chance for its commonest value, than the answer's `own`.
    Contradicted { prediction: String, own: f64, other: f64 },
    /// The draw on this `line` has run off towards 0 or infinity, and has come to this `value`.
    Improper { value: f64, line: Option<usize> },
    /// So many of the Hamiltonian `trajectories` diverged.
    Divergences { count: usize, trajectories: usize },
    /// So many of them were cut short at the greatest tree depth.
    TreeLimit { count: usize, trajectories: usize },
    /// The energy of some chain changes too slowly from one trajectory to the next.
    SlowEnergy { e_bfmi: f64 },
    /// A prediction, or a part of it, is NaN with some probability.
    NotANumber { predictions: Affected, probability: f64, is_part: bool },
    /// Nothing was predicted under a label that was asked for. It may be a slip for `nearest`.
    NothingPredicted { label: String, nearest: Option<String> },
    /// Leaving one of these observations out changes the posterior too much for importance sampling to follow.
    LooUnreliable { observations: Affected, pareto_k: f64 },
    /// Cross-validation holds discrete draws of single rows at their values, and so may flatter the model.
    LooHoldsOwnDraws,
    /// `nuts`, with a funnel taken out of the posterior, has found another figure for this prediction.
    ContradictedByNuts { prediction: String, own: f64, other: f64 },
    /// The checks of a model have left out its evidence from `factor`.
    FactorsLeftOut,
    /// The search for the best parameters stopped short of a maximum.
    ModeNotFound { iterations: usize },
    /// The fit goes on improving as the parameters near the edge of their range, or infinity.
    ModeAtEdge { predictions: Option<Affected> },
    /// Other values of these predictions fit as well.
    Unidentified { predictions: Affected },
    /// There are more parameters than standard errors are worked out for.
    TooManyParameters { count: usize, most: usize },
    /// An inference that the program made had a warning.
    Inner { query: InnerQuery, warning: Box<Warning> },
    /// No policy can expect the features that the episodes show.
    FeaturesUnmatched,
    /// The best weights lie at the edge where the values diverge.
    FitAtEdge,
    /// The search for weights did not converge.
    FitUnconverged { iterations: usize, has_penalty: bool },
    /// These weights fit ever better as they grow.
    WeightsUnbounded { weights: Vec<String> },
    /// No demonstrated choice depends on these weights.
    WeightsUninformed { weights: Vec<String> },
    /// The data fix only a mixture of these weights.
    WeightsConfounded { weights: Vec<String> },
    /// Adding one number to all of these weights changes nothing.
    WeightsShiftable { weights: Vec<String> },
    /// These weights are in mixtures too, beyond those that have a warning of their own.
    MoreWeightsConfounded { weights: Vec<String> },
    /// A map of weights has keys that are no features of the agent.
    SpareWeights { map: WeightMap, weights: Vec<String> },
    /// Standard errors for feature matching need more episodes than weights.
    TooFewEpisodes,
    /// The covariance of so many weights, which their standard errors come from, does not fit in memory.
    TooManyWeights { weights: usize },
}

impl Warning {
    /// Whether the answer is only noisier than it should be, and is not likely to be far from where its errors say.
    pub(crate) fn is_mild(&self) -> bool {
        match self {
            Warning::ChainsDisagree { r_hat, .. } => *r_hat < 1.05,
            Warning::FewDistinctParticles { ess, .. } => *ess >= 25.0,
            Warning::FewEffectiveDraws { .. } | Warning::RunsUnsettled { .. } | Warning::ChainsConstant { .. } => true,
            Warning::Divergences { .. } | Warning::TreeLimit { .. } | Warning::SlowEnergy { .. } => true,
            Warning::UnalignedRuns | Warning::MassPruned { .. } | Warning::PopulationsDisagree { .. } => true,
            _ => false,
        }
    }
}

/// The predictions that a warning is about.
#[derive(Clone, Debug, PartialEq, PartialOrd, Encode, Decode)]
#[non_exhaustive]
pub struct Affected {
    /// The name of the worst.
    pub worst: String,
    /// How many more there are.
    pub others: usize,
}

/// The ways in which a program makes an inference of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[non_exhaustive]
pub enum InnerQuery {
    /// A call of `conditional`.
    Conditional,
    /// A call of `infer` outside any query.
    Infer,
    /// Calls of `infer` whose answers are draws of an outer run.
    InferAsDraw,
    /// The last batch of `doquery`.
    Doquery,
}

/// The maps of weights that a caller gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[non_exhaustive]
pub enum WeightMap {
    /// The weights of a policy.
    Policy,
    /// Those that a fit starts from.
    Init,
    /// Those that a fit holds.
    Fixed,
}

/// Names the prediction that is most often NaN, if any ever is.
pub(crate) fn nan_warning(predictions: &[Prediction]) -> Option<Warning> {
    fn greatest_share(summary: &Summary) -> f64 {
        summary.elements.iter().map(|element| element.mass * greatest_share(element)).fold(summary.nan_share, f64::max)
    }
    let affected: Vec<&Prediction> = predictions.iter().filter(|prediction| greatest_share(prediction) > 0.0).collect();
    let worst = affected.iter().min_by(|a, b| greatest_share(b).total_cmp(&greatest_share(a)))?;
    Some(Warning::NotANumber {
        predictions: Affected { worst: worst.name(), others: affected.len() - 1 },
        probability: greatest_share(worst),
        is_part: worst.nan_share == 0.0,
    })
}

/// At most one warning of each kind, which names the prediction that is worst.
pub(crate) fn chain_warnings(predictions: &[Prediction], chains: usize) -> Vec<Warning> {
    let judged: Vec<(&Prediction, ChainFit)> =
        predictions.iter().filter_map(|each| Some((each, each.fit()?))).collect();
    let worst = |fails: &dyn Fn(&Prediction, ChainFit) -> bool, badness: fn(ChainFit) -> f64| {
        let failing: Vec<_> = judged.iter().filter(|(prediction, fit)| fails(prediction, *fit)).collect();
        let (prediction, fit) = failing.iter().rev().max_by(|a, b| badness(a.1).total_cmp(&badness(b.1)))?;
        Some((Affected { worst: prediction.name(), others: failing.len() - 1 }, *fit))
    };
    let mut warnings = Vec::new();

    // A discrete value that stays put in several chains, while other values move, is taken to be certain.
    let nothing_moved = judged.iter().all(|(_, fit)| fit.is_constant());
    let may_be_stuck = |prediction: &Prediction, fit: ChainFit| {
        fit.is_constant() && (nothing_moved || chains == 1 || matches!(prediction.mode(), Some(Datum::Float(_))))
    };
    if let Some((predictions, _)) = worst(&may_be_stuck, |_| 0.0) {
        warnings.push(Warning::ChainsConstant { predictions });
    }
    if let Some((predictions, fit)) = worst(&|_, fit| fit.disagrees(), |fit| fit.r_hat) {
        warnings.push(Warning::ChainsDisagree { predictions, r_hat: fit.r_hat, chains });
    }
    if let Some((predictions, fit)) = worst(&|_, fit| fit.is_scant(chains) && !fit.disagrees(), |fit| -least_ess(fit)) {
        let needed = ChainFit::LEAST_ESS_PER_CHAIN * chains as f64;
        warnings.push(Warning::FewEffectiveDraws { predictions, ess: least_ess(fit), needed });
    }
    warnings
}

/// The warnings about so many Hamiltonian `trajectories`.
pub(crate) fn trajectory_warnings(effort: &Effort, trajectories: usize) -> impl Iterator<Item = Warning> {
    // A stray divergence is a long step in a tail. A region that the chains cannot enter turns many back.
    let divergences = effort.divergences.filter(|count| 1000 * count > trajectories);
    let cut_short = effort.at_tree_limit.filter(|count| 10 * count > trajectories);
    let warnings = [
        divergences.map(|count| Warning::Divergences { count, trajectories }),
        cut_short.map(|count| Warning::TreeLimit { count, trajectories }),
        effort.e_bfmi.filter(|&e_bfmi| e_bfmi < 0.2).map(|e_bfmi| Warning::SlowEnergy { e_bfmi }),
    ];
    warnings.into_iter().flatten()
}

fn least_ess(fit: ChainFit) -> f64 {
    fit.ess_bulk.min(fit.ess_tail)
}
