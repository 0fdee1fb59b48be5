//! The stopping rule: what is wrong with the chains so far, and how much work it is worth to lengthen them.

use super::monitors::Monitors;
use super::{MOST_WORK, Walker};
use crate::answer::{Prediction, Warning, chain_warnings, trajectory_warnings};
use crate::infer::job::Report;

/// Once their predictions agree, the chains go on for less: while their draws or log density do not, or an error is rough.
pub const MOST_WORK_TO_REFINE: u64 = 1_000_000_000;
/// Chains that each keep a value of their own are given up once they are this many times their first length.
const GROWTH_WHILE_STUCK: usize = 4;

pub(super) struct Verdict {
    pub warnings: Vec<Warning>,
    /// The total work up to which they should go on. It is 0 if longer chains are needless or hopeless.
    pub most_work: u64,
}

/// Judges chains whose summaries are in `report`. Each has `drawn` draws, with `thinning` steps between two.
pub(super) fn judge<C>(walkers: &[Walker<C>], report: &Report, drawn: usize, thinning: usize) -> Verdict {
    let (chains, summaries) = (walkers.len(), report.summaries());
    let predictions: &[Prediction] = summaries.as_ref().unwrap_or(&report.answer.predictions);
    let fits = || predictions.iter().filter_map(|prediction| prediction.fit());
    let is_stuck = fits().any(|fit| fit.r_hat == f64::INFINITY);
    let is_hopeless = is_stuck && thinning >= GROWTH_WHILE_STUCK;
    let predictions_agree = fits().all(|fit| !fit.disagrees() && !fit.is_scant(chains));
    // A prediction may look well mixed while the draws behind it are not.
    let unmixed_draws = Monitors::warning(&Vec::from_iter(walkers.iter().map(|walker| &walker.record.monitors)));
    let has_rough_error = predictions.iter().any(|prediction| prediction.has_rough_error());

    let most_work = match unmixed_draws {
        _ if !predictions_agree && !is_hopeless => report.most_work.unwrap_or(MOST_WORK),
        Some(_) if !is_hopeless => MOST_WORK_TO_REFINE,
        None if has_rough_error => MOST_WORK_TO_REFINE,
        _ => 0,
    };
    let mut warnings = chain_warnings(predictions, chains);
    warnings.extend(trajectory_warnings(&report.answer.effort, drawn * chains * thinning));
    warnings.extend(unmixed_draws.filter(|_| predictions_agree && !is_stuck));
    // A posterior that does not exist explains every other warning.
    match walkers.iter().find_map(|walker| walker.record.runaway?.warning(!warnings.is_empty())) {
        Some(improper) => Verdict { warnings: vec![improper], most_work: 0 },
        None => Verdict { warnings, most_work },
    }
}
