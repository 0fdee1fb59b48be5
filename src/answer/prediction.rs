//! The posterior of one prediction, summarised. It holds no raw draws.

use std::borrow::Cow;
use std::ops::Deref;

use bincode::{Decode, Encode};

use super::convergence::ChainFit;
use super::mixture::{self, Component};
use super::probabilities::Probabilities;
use super::quantiles::Grid;
use super::sample::{number, summarise};
use super::tally::Tally;
use crate::datum::Datum;
use crate::math::ln;

/// The posterior of one label at one index. It dereferences to its [`Summary`].
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Prediction {
    /// The label. The query's own value has the symbol `result`.
    pub label: Datum,
    /// How many times a run had predicted this label before.
    pub index: usize,
    /// The probability of reaching the prediction, where that is known.
    pub mass: Option<f64>,
    /// The posterior, given that the prediction is reached.
    pub summary: Summary,
}

/// One part of a prediction whose values are vectors, maps or distributions. It dereferences to its [`Summary`].
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Element {
    /// The position or key. Values of mixed kinds are parted under the symbols `number`, `vector`, `map`,
    /// `distribution` and `other`.
    pub key: Datum,
    /// The probability that the whole has this part.
    pub mass: f64,
    /// The posterior, given that it has.
    pub summary: Summary,
}

/// A posterior distribution. Booleans count as 0 and 1.
#[derive(Clone, Debug, Default, Encode, Decode)]
#[non_exhaustive]
pub struct Summary {
    /// Each value with its probability. It is missing where more than 100 sampled values differ and hold doubles, and
    /// where a continuous number was summed out.
    pub distribution: Option<Probabilities>,
    /// The mean of numbers or booleans.
    pub mean: Option<f64>,
    /// Their standard deviation.
    pub sd: Option<f64>,
    /// The probability of NaN, among numbers. Any makes the mean NaN, but the quantiles are of the other values.
    pub nan_share: f64,
    /// The parts of vectors and maps of numbers, and of any values that have no `distribution`.
    pub elements: Vec<Element>,
    /// The effective sample size of a sampled answer; for chains, that of the bulk or, where sweeps are pooled, the least of
    /// the mean and the commonest values.
    pub ess: Option<f64>,
    /// The Monte Carlo standard error of the mean or, without a mean, the greatest of any probability.
    pub mcse: Option<f64>,
    /// In a fit, the standard error of a number that follows from the parameters alone, if it has one.
    pub standard_error: Option<f64>,
    /// For each chain of numbers, some evenly spaced draws. NaN stands where a run made no prediction.
    pub trace: Vec<Vec<f64>>,
    pub(super) fit: Option<ChainFit>,
    pub(super) has_rough_error: bool,
    /// About the share of the variance of its mean that chains may have missed, for making too few excursions.
    pub(super) roughness: f32,
    pub(super) shape: Option<Shape>,
    /// The values whose probabilities are too small for doubles, with their logs.
    pub(super) faint: Box<[(Datum, f64)]>,
}

/// How numbers that are not listed are spread.
#[derive(Clone, Debug, Encode, Decode)]
pub(super) enum Shape {
    Grid(Grid),
    /// With the summary's mean and sd.
    Normal,
    Mixture(Box<[Component]>),
}

impl Prediction {
    #[inline(always)]
    pub(crate) fn summarise(tally: Tally, exact: bool) -> Prediction {
        let Tally { label, index, mass, values } = tally;
        Prediction { label, index, mass, summary: summarise(values, exact) }
    }

    /// Saves memory if `earlier` has the same values.
    pub(crate) fn share_values(&mut self, earlier: &Prediction) {
        if let (Some(own), Some(other)) = (&mut self.summary.distribution, &earlier.distribution) {
            own.share_values(other);
        }
    }

    /// Whether `other` has the same label and index.
    pub(crate) fn is_at(&self, other: &Prediction) -> bool {
        self.index == other.index && self.label == other.label
    }

    /// The label, followed by any index but the first.
    pub fn name(&self) -> String {
        if self.index == 0 { self.label.to_string() } else { format!("{}[{}]", self.label, self.index) }
    }
}

impl Summary {
    /// How well the chains mixed, at the worst of the elements and categories. Other backends have none.
    pub fn fit(&self) -> Option<ChainFit> {
        self.fit
    }

    /// Whether the variance of chains rests on a few excursions, so that longer ones would give it a truer error.
    pub(crate) fn has_rough_error(&self) -> bool {
        self.has_rough_error || self.elements.iter().any(|element| element.mass > 0.5 && element.has_rough_error())
    }

    /// Raises the errors of chains that have stopped by their own checks. Those that have made fewer excursions than their
    /// due pass the checks soonest, err most, and understate their error too.
    pub(crate) fn allow_for_excursions(&mut self) {
        const MOST_ROUGHNESS: f64 = 1.5;
        self.mcse = self.mcse.map(|mcse| mcse * (1.0 + f64::from(self.roughness).min(MOST_ROUGHNESS)).sqrt());
        self.elements.iter_mut().for_each(|element| element.summary.allow_for_excursions());
    }

    /// Multiplies its error, and those of its elements.
    pub(crate) fn widen(&mut self, factor: f64) {
        self.mcse = self.mcse.map(|mcse| factor * mcse);
        self.elements.iter_mut().for_each(|element| element.summary.widen(factor));
    }

    /// The least effective sample size of itself and its usual elements, of those that have more than one value.
    pub(crate) fn least_ess(&self) -> Option<f64> {
        if self.elements.is_empty() {
            return self.ess.filter(|_| self.distribution.as_ref().is_none_or(|rows| rows.shares().len() > 1));
        }
        let usual = self.elements.iter().filter(|element| element.mass > 0.5);
        usual.filter_map(|element| element.least_ess()).reduce(f64::min)
    }

    /// Whether every value is a number.
    pub fn is_numeric(&self) -> bool {
        // Values that have a mean are all booleans if the first is.
        let first = || self.distribution.as_ref().and_then(|rows| rows.values().first());
        self.mean.is_some() && !matches!(first(), Some(Datum::Bool(_)))
    }

    /// The number, if it has only one value.
    pub fn certain_number(&self) -> Option<f64> {
        let [value] = self.distribution.as_ref().filter(|rows| rows.shares().len() == 1)?.values() else { return None };
        value.as_f64()
    }

    /// The probability of exactly `value`, if there is a distribution.
    pub fn probability(&self, value: &Datum) -> Option<f64> {
        Some(self.distribution.as_ref()?.probability(value))
    }

    /// The log of [`Summary::probability`]. It is right where that has underflowed, if the backend kept the log.
    pub fn log_probability(&self, value: &Datum) -> Option<f64> {
        let faint = self.faint.iter().find(|row| row.0 == *value);
        faint.map(|row| row.1).or_else(|| Some(ln(self.probability(value)?)))
    }

    /// The most probable value, if there is a distribution.
    pub fn mode(&self) -> Option<&Datum> {
        self.distribution.as_ref()?.mode()
    }

    /// The terms of the posterior's mixture, if it is that of a number which was summed out.
    pub fn components(&self) -> Option<Cow<'_, [Component]>> {
        match self.shape.as_ref()? {
            Shape::Grid(_) => None,
            Shape::Normal => Some(vec![Component::normal(self.mean?, self.sd?)].into()),
            Shape::Mixture(components) => Some(components[..].into()),
        }
    }

    /// The density at `x`, if there are [`Summary::components`]. A value that is certain in some runs adds none.
    pub fn density(&self, x: f64) -> Option<f64> {
        Some(mixture::density(&self.components()?, x))
    }

    /// The least number with at least `share` of the probability at or below it, given that the value is not NaN.
    ///
    /// Of sampled doubles it is exact at each multiple of 0.005, and interpolated between them.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        match &self.shape {
            Some(Shape::Grid(grid)) => return Some(grid.quantile(share)),
            Some(Shape::Normal) => return Some(mixture::quantile(&[Component::normal(self.mean?, self.sd?)], share)),
            Some(Shape::Mixture(components)) => return Some(mixture::quantile(components, share)),
            None => {}
        }
        let rows = self.numbers()?.iter().filter(|row| !number(row.0).is_some_and(f64::is_nan));
        let whole = if self.nan_share > 0.0 { rows.clone().map(|row| row.1).sum() } else { 1.0 };
        let mut below = 0.0;
        let reached = rows.clone().find(|row| {
            below += row.1;
            below >= (share - 1e-12) * whole
        });
        reached.or(rows.clone().next_back()).map_or(Some(f64::NAN), |row| number(row.0))
    }

    /// The probability of a number no greater than `limit`. Of sampled doubles it is within 0.005.
    pub fn cumulative(&self, limit: f64) -> Option<f64> {
        match &self.shape {
            Some(Shape::Grid(grid)) => return Some((1.0 - self.nan_share) * grid.cumulative(limit)),
            Some(_) => return Some(mixture::cumulative(&self.components()?, limit)),
            None => {}
        }
        let within = self.numbers()?.iter().take_while(|row| number(row.0).is_some_and(|value| value <= limit));
        Some(within.fold(0.0, |total, row| total + row.1))
    }

    /// The probabilities of the intervals that rising `edges` cut the numbers into: one more than there are edges.
    /// Each interval holds its upper edge.
    pub fn binned(&self, edges: &[f64]) -> Option<Vec<f64>> {
        if !self.is_numeric() {
            return None;
        }
        let mut bins = vec![0.0; edges.len() + 1];
        if let Some(rows) = &self.distribution {
            for (value, probability) in rows {
                let value = number(value)?;
                bins[edges.partition_point(|&edge| edge < value || value.is_nan())] += probability;
            }
        } else {
            let mut below = 0.0;
            for (bin, &edge) in bins.iter_mut().zip(edges) {
                *bin = (self.cumulative(edge)? - below).max(0.0);
                below += *bin;
            }
            bins[edges.len()] = (1.0 - below).max(0.0);
        }
        Some(bins)
    }

    fn numbers(&self) -> Option<&Probabilities> {
        self.distribution.as_ref().filter(|_| self.is_numeric())
    }
}

impl Deref for Prediction {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Deref for Element {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}
