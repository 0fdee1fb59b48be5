//! Says in plain words why an answer cannot be trusted, and what to try.

use super::convergence::ChainFit;
use super::prediction::{Prediction, Summary};
use crate::datum::Datum;

const OTHER_BACKENDS: &str = "`verger compare` shows whether another --backend, such as smc or marginal, does better";

/// Names the prediction that is most often NaN, if any ever is.
pub(crate) fn nan_warning(predictions: &[Prediction]) -> Option<String> {
    fn greatest_share(summary: &Summary) -> f64 {
        summary.elements.iter().map(|element| element.mass * greatest_share(element)).fold(summary.nan_share, f64::max)
    }
    let affected: Vec<&Prediction> = predictions.iter().filter(|prediction| greatest_share(prediction) > 0.0).collect();
    let worst = affected.iter().min_by(|a, b| greatest_share(b).total_cmp(&greatest_share(a)))?;
    let percent = 100.0 * greatest_share(worst);
    let percent = if percent < 0.1 { format!("{percent:.1e}") } else { format!("{percent:.1}") };
    let part = if worst.nan_share > 0.0 { "" } else { "a part of " };
    let others =
        if affected.len() > 1 { format!(", and {} can be too", others(affected.len() - 1)) } else { String::new() };
    Some(format!(
        "{part}`{}` is NaN with probability {percent}%{others}; the quantiles leave NaN out. Look for the root or log of \
         a negative number, or for 0.0 / 0.0",
        worst.name()
    ))
}

fn others(count: usize) -> String {
    format!("{count} other prediction{}", if count == 1 { "" } else { "s" })
}

/// At most one warning of each kind, which names the prediction that is worst.
pub(crate) fn chain_warnings(predictions: &[Prediction], chains: usize) -> Vec<String> {
    let judged: Vec<(&Prediction, ChainFit)> =
        predictions.iter().filter_map(|each| Some((each, each.fit()?))).collect();
    let worst = |fails: &dyn Fn(&Prediction, ChainFit) -> bool, badness: fn(ChainFit) -> f64| {
        let failing: Vec<_> = judged.iter().filter(|(prediction, fit)| fails(prediction, *fit)).collect();
        let (prediction, fit) = failing.iter().rev().max_by(|a, b| badness(a.1).total_cmp(&badness(b.1)))?;
        let others = match failing.len() - 1 {
            0 => String::new(),
            count => format!(" and {}", others(count)),
        };
        Some((format!("`{}`{others}", prediction.name()), *fit))
    };
    let mut warnings = Vec::new();

    // Independent chains that agree on one discrete value, while others move, have good grounds for it.
    let nothing_moved = judged.iter().all(|(_, fit)| fit.is_constant());
    let frozen = |prediction: &Prediction, fit: ChainFit| {
        fit.is_constant() && (nothing_moved || chains == 1 || matches!(prediction.mode(), Some(Datum::Float(_))))
    };
    if let Some((names, _)) = worst(&frozen, |_| 0.0) {
        warnings.push(format!(
            "{names} never changed in any draw: either that is certain, or the chains are stuck; {OTHER_BACKENDS}"
        ));
    }
    let disagreement = worst(&|_, fit| fit.disagrees(), |fit| fit.r_hat);
    if let Some((names, ChainFit { r_hat, .. })) = &disagreement {
        let who = if chains == 1 { "the halves of the chain" } else { "the chains" };
        warnings.push(if *r_hat > 100.0 {
            format!("{who} are stuck at different values of {names}, so this answer is not the posterior; {OTHER_BACKENDS}")
        } else if *r_hat > 1.2 {
            format!(
                "{who} disagree widely about {names} (R-hat {r_hat:.2}, where 1.01 is the most to trust); \
                 raise --warmup and --samples, but they may be caught in different modes; {OTHER_BACKENDS}"
            )
        } else {
let r_hat = (r_hat * 1000.0).ceil() / 1000.0;
            format!("{who} do not yet agree about {names} (R-hat {r_hat:.3}, where 1.01 is the most to trust); raise --samples")
        });
    }
    let least_ess = |fit: ChainFit| fit.ess_bulk.min(fit.ess_tail);
    let scant = worst(&|_, fit| fit.is_scant(chains) && !fit.disagrees(), |fit| -fit.ess_bulk.min(fit.ess_tail));
    if let Some((names, fit)) = scant {
        let (ess, wanted) = (least_ess(fit), ChainFit::LEAST_ESS_PER_CHAIN * chains as f64);
        warnings.push(format!(
            "the draws of {names} are worth as few as {:.0} independent ones, where {wanted} are needed; \
             raise --samples about {:.0}-fold",
            ess.floor(),
            (1.5 * wanted / ess).ceil()
        ));
    }
    warnings
}
