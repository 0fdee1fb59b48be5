//! How far one posterior lies from a reference.

use std::f64::consts::LN_2;

use rustc_hash::FxHashMap;

use crate::answer::{Element, Summary};
use crate::datum::Datum;
use crate::math::{hypot, ln};

/// Continuous values are counted in this many bins, which the reference finds equally probable.
const BINS: usize = 20;

/// A posterior, and the probability of reaching it where that is known.
pub(super) type Reached<'a> = (&'a Summary, Option<f64>);

/// The Jensen-Shannon divergence, in nats, of two distributions given as pairs of probabilities.
pub(super) fn jensen_shannon(pairs: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let term = |own: f64, other: f64| if own > 0.0 { own * ln(2.0 * own / (own + other)) } else { 0.0 };
    (pairs.into_iter().fold(0.0, |sum, (p, q)| sum + term(p, q) + term(q, p)) / 2.0).clamp(0.0, LN_2)
}

/// Not to reach a prediction counts as one more value, so that a rare prediction weighs little.
pub(super) fn divergence((truth, true_mass): Reached, estimate: Option<Reached>) -> f64 {
    let Some((estimate, mass)) = estimate else {
        let true_mass = true_mass.unwrap_or(1.0);
        return jensen_shannon([(true_mass, 0.0), ((1.0 - true_mass).max(0.0), 1.0)]);
    };
    let (true_mass, mass) = true_mass.zip(mass).unwrap_or((1.0, 1.0));
    if let Some(pairs) = paired(truth, estimate) {
        let unreached = ((1.0 - true_mass).max(0.0), (1.0 - mass).max(0.0));
        return jensen_shannon(pairs.into_iter().map(|(p, q)| (p * true_mass, q * mass)).chain([unreached]));
    }
    if truth.elements.is_empty() {
        return LN_2;
    }
    let of_element = |own: &Element| {
        let found = estimate.elements.binary_search_by(|other| other.key.cmp(&own.key)).ok();
        let other = found.map(|found| &estimate.elements[found]);
        divergence((own, Some(own.mass * true_mass)), other.map(|other| (&other.summary, Some(other.mass * mass))))
    };
    truth.elements.iter().map(of_element).sum::<f64>() / truth.elements.len() as f64
}

/// The probabilities that the two give to each value or bin.
fn paired(truth: &Summary, estimate: &Summary) -> Option<Vec<(f64, f64)>> {
    if let (Some(true_rows), Some(rows)) = (&truth.distribution, &estimate.distribution) {
        let mut others: FxHashMap<&Datum, f64> = rows.iter().collect();
        let mut pairs: Vec<_> = true_rows.iter().map(|row| (row.1, others.remove(row.0).unwrap_or(0.0))).collect();
        pairs.push((0.0, others.into_values().sum()));
        return Some(pairs);
    }
    let mut edges: Vec<f64> = (1..BINS).filter_map(|edge| truth.quantile(edge as f64 / BINS as f64)).collect();
    edges.retain(|edge| !edge.is_nan());
    edges.dedup();
    Some(truth.binned(&edges)?.into_iter().zip(estimate.binned(&edges)?).collect())
}

/// The squared error of the mean or of the likeliest value's probability, over the posterior's variance. For n independent
/// draws it is 1/n on average. A collection has the mean of its elements', and what is certain has none.
pub(super) fn squared_error(truth: &Summary, estimate: &Summary) -> Option<f64> {
    let error = if let Some((mean, sd)) = truth.mean.zip(truth.sd) {
        ((estimate.mean? - mean) / sd).powi(2)
    } else if truth.elements.is_empty() {
        let (p, q) = truth.mode().and_then(|mode| truth.probability(mode).zip(estimate.probability(mode)))?;
        (q - p).powi(2) / (p * (1.0 - p))
    } else {
        let parts = truth.elements.iter().zip(&estimate.elements).filter(|(own, other)| own.key == other.key);
        let errors: Vec<f64> = parts.filter_map(|(own, other)| squared_error(own, other)).collect();
        errors.iter().sum::<f64>() / errors.len() as f64
    };
    let is_certain = truth.distribution.as_ref().is_some_and(|rows| rows.values().len() == 1);
    (error.is_finite() && !is_certain).then_some(error)
}

/// How many standard errors, as the two reckon their own, lie between their means or their likeliest values.
/// Where the estimate claims no effective size, as a chain that never moved does not, it is taken at `size`.
pub(super) fn surprise(truth: &Summary, estimate: &Summary, size: f64) -> f64 {
    let ess = estimate.ess.unwrap_or(size);
    let errors = |gap: f64, sd: f64, claimed: Option<f64>, true_error: f64| {
        // The last term forgives rounding and truncated tails.
        gap.abs() / (hypot((sd / ess.sqrt()).max(claimed.unwrap_or(0.0)), true_error) + 1e-6 * sd)
    };
    let own = match (truth.mean.zip(truth.sd), estimate.mean.zip(estimate.sd)) {
        (Some((true_mean, true_sd)), Some((mean, sd))) => {
            errors(mean - true_mean, sd.max(true_sd), estimate.mcse, truth.mcse.unwrap_or(0.0))
        }
        _ => truth.mode().and_then(|mode| truth.probability(mode).zip(estimate.probability(mode))).map_or(
            0.0,
            |(p, q)| {
                let sd = (p * (1.0 - p)).max(q * (1.0 - q)).sqrt();
                errors(q - p, sd, None, truth.ess.map_or(0.0, |ess| sd / ess.sqrt()))
            },
        ),
    };
    let parts = truth.elements.iter().zip(&estimate.elements).filter(|(own, other)| own.key == other.key);
    parts.map(|(own, other)| surprise(own, other, size)).fold(own.max(0.0), f64::max)
}
