//! Predictive checks (Gelman, Meng and Stern 1996): how the data compare with the data that the model would make.

use std::borrow::Cow;

use bincode::{Decode, Encode};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::loo::{Loo, PointwiseLoo};
use super::observation::{Observation, Replicates};
use super::sample::number;
use super::warnings::{Affected, Warning};
use crate::datum::Datum;
use crate::options::Predictive;

/// The commonest categories, whose shares are checked.
const MOST_CATEGORIES: usize = 8;

/// What an answer says about its observations.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Checks {
    /// What the replicates are drawn from, if there are any.
    pub predictive: Option<Predictive>,
    /// The number of joint draws. If the answer has its draws, these are the same, in the same order.
    pub draws: usize,
    /// By label, in the order in which the labels were first observed, and then by index.
    pub observations: Vec<Observation>,
    /// Cross-validation, if it was asked for.
    pub loo: Option<Loo>,
    /// For each label, how its observations compare with their replicates.
    pub labels: Vec<LabelCheck>,
    /// Whether the model has evidence from `factor` too, which is neither replicated nor cross-validated.
    pub has_factors: bool,
    /// Whether rows have discrete draws of their own that could not be summed out of their log likelihoods.
    pub holds_own_draws: bool,
}

/// The predictive check of all the observations that have one label.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct LabelCheck {
    /// The label.
    pub label: Datum,
    /// How many observations have it.
    pub count: usize,
    /// For each observed number, or each number of an observed vector: the number and its replicates' interval.
    pub intervals: Vec<Statistic>,
    /// Those of the numbers together, or else the share of each of the commonest categories.
    pub statistics: Vec<(String, Statistic)>,
}

/// A number that was observed or worked out from the data, beside its replicates.
#[derive(Clone, Copy, Debug, serde::Serialize, Encode, Decode)]
#[non_exhaustive]
pub struct Statistic {
    /// Its value in the data.
    pub observed: f64,
    /// The 5% quantile of the replicates.
    pub low: f64,
    /// Their median.
    pub median: f64,
    /// Their 95% quantile.
    pub high: f64,
    /// The share of the replicates that are greater, with ties counted as half. Near 0 or 1, the model misses the data.
    pub p_value: f64,
}

/// An observed number, with its replicate in each draw.
pub(crate) type Replicated<'a> = (f64, Cow<'a, [f64]>);

impl Checks {
    pub(crate) fn new(predictive: Option<Predictive>, draws: usize, observations: Vec<Observation>) -> Checks {
        let pointwise: Option<Vec<PointwiseLoo>> = observations.iter().map(|observation| observation.loo).collect();
        let loo = pointwise.map(|pointwise| Loo::of(&pointwise, draws));
        let mut checks = Checks {
            predictive,
            draws,
            observations,
            loo,
            labels: Vec::new(),
            has_factors: false,
            holds_own_draws: false,
        };
        if predictive.is_some() {
            checks.labels = checks.by_label().map(|series| LabelCheck::of(series, draws)).collect();
        }
        checks
    }

    /// The observations of each label.
    pub fn by_label(&self) -> impl Iterator<Item = &[Observation]> {
        self.observations.chunk_by(|a, b| a.label == b.label)
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = Warning> {
        let others = [(self.holds_own_draws, Warning::LooHoldsOwnDraws), (self.has_factors, Warning::FactorsLeftOut)];
        self.loo_warning()
            .into_iter()
            .chain(others.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)))
    }

    fn loo_warning(&self) -> Option<Warning> {
        let loo = self.loo.filter(|loo| loo.unreliable > 0)?;
        let shapes = self.observations.iter().filter_map(|one| Some((one, one.loo?.pareto_k)));
        let (worst, pareto_k) = shapes.filter(|one| !one.1.is_nan()).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let observations = Affected { worst: worst.name(), others: loo.unreliable - 1 };
        Some(Warning::LooUnreliable { observations, pareto_k })
    }
}

/// The numbers of the observations in `series` that are numbers, booleans or vectors of those.
pub(crate) fn replicated_numbers(series: &[Observation]) -> Vec<Replicated<'_>> {
    let mut all = Vec::new();
    for observation in series {
        match &observation.replicates {
            Some(Replicates::Numbers(numbers)) => all.extend(number(&observation.value).map(|x| (x, numbers.into()))),
            Some(Replicates::Values(values)) => {
                for (place, item) in observation.value.as_slice().unwrap_or_default().iter().enumerate() {
                    let part = |value: &Datum| number(value.as_slice()?.get(place)?);
                    let parts = values.iter().map(|value| part(value).unwrap_or(f64::NAN));
                    all.extend(number(item).map(|x| (x, parts.collect())));
                }
            }
            None => {}
        }
    }
    all
}

impl LabelCheck {
    fn of(series: &[Observation], draws: usize) -> LabelCheck {
        let numbers = replicated_numbers(series);
        let intervals = numbers.iter().map(|(observed, replicates)| Statistic::of(*observed, replicates)).collect();
        let statistics = if numbers.is_empty() { shares(series, draws) } else { moments(&numbers, draws) };
        LabelCheck { label: series[0].label.clone(), count: series.len(), intervals, statistics }
    }

    /// The share of the observed numbers that lie in their central 90% intervals, if there are any.
    pub fn coverage(&self) -> Option<f64> {
        let covered = self.intervals.iter().filter(|one| (one.low..=one.high).contains(&one.observed)).count();
        (!self.intervals.is_empty()).then(|| covered as f64 / self.intervals.len() as f64)
    }
}

impl Statistic {
    fn of(observed: f64, replicates: &[f64]) -> Statistic {
        let mut known: Vec<f64> = replicates.iter().copied().filter(|replicate| !replicate.is_nan()).collect();
        let halves: usize = known.iter().map(|&x| usize::from(x > observed) + usize::from(x >= observed)).sum();
        let count = known.len();
        // Each quantile is looked for below the one before.
        let mut end = count;
        let [high, median, low] = [0.95, 0.5, 0.05].map(|share: f64| {
            let rank = ((share * count as f64).ceil() as usize).saturating_sub(1);
            let candidates = &mut known[..end];
            end = count.min(rank + 1);
            if count == 0 { f64::NAN } else { *candidates.select_nth_unstable_by(rank, f64::total_cmp).1 }
        });
        Statistic { observed, low, median, high, p_value: halves as f64 / (2 * count) as f64 }
    }
}

/// Sums over the numbers of one data set, which are taken from the first so that nothing large cancels.
#[derive(Clone, Copy)]
struct Sums {
    count: f64,
    origin: f64,
    sum: f64,
    squares: f64,
    least: f64,
    greatest: f64,
}

impl Sums {
    const NONE: Sums = Sums { count: 0.0, origin: 0.0, sum: 0.0, squares: 0.0, least: f64::NAN, greatest: f64::NAN };

    fn add(&mut self, x: f64) {
        if x.is_nan() {
            return;
        }
        self.origin = if self.count == 0.0 { x } else { self.origin };
        self.count += 1.0;
        self.sum += x - self.origin;
        self.squares += (x - self.origin).powi(2);
        self.least = self.least.min(x);
        self.greatest = self.greatest.max(x);
    }

    /// The mean, the standard deviation, the least and the greatest.
    fn statistics(self) -> [f64; 4] {
        let variance = (self.squares - self.sum * self.sum / self.count) / (self.count - 1.0);
        [(self.origin * self.count + self.sum) / self.count, variance.abs().sqrt(), self.least, self.greatest]
    }
}

fn moments(numbers: &[Replicated], draws: usize) -> Vec<(String, Statistic)> {
    let mut observed = Sums::NONE;
    let mut replicated = vec![Sums::NONE; draws];
    for (value, replicates) in numbers {
        observed.add(*value);
        replicated.iter_mut().zip(replicates.iter()).for_each(|(sums, &replicate)| sums.add(replicate));
    }
    let is_bit = |x: f64| x == 0.0 || x == 1.0;
    let are_bits = numbers.iter().all(|(value, replicates)| is_bit(*value) && replicates.iter().all(|&x| is_bit(x)));
    // Of one number, or of bits, the mean says all.
    let names = &["mean", "sd", "min", "max"][..if are_bits || numbers.len() == 1 { 1 } else { 4 }];
    let statistic = |(place, &name): (usize, &&str)| {
        let replicates: Vec<f64> = replicated.iter().map(|sums| sums.statistics()[place]).collect();
        (name.to_owned(), Statistic::of(observed.statistics()[place], &replicates))
    };
    names.iter().enumerate().map(statistic).collect()
}

fn shares(series: &[Observation], draws: usize) -> Vec<(String, Statistic)> {
    let mut counts: IndexMap<&Datum, usize, FxBuildHasher> = IndexMap::default();
    series.iter().filter(|one| one.value != Datum::Nil).for_each(|one| *counts.entry(&one.value).or_default() += 1);
    counts.sort_by(|_, a, _, b| b.cmp(a));
    counts.truncate(MOST_CATEGORIES);
    let mut replicated = vec![vec![0_usize; draws]; counts.len()];
    for observation in series {
        let Some(Replicates::Values(values)) = &observation.replicates else { continue };
        for (draw, value) in values.iter().enumerate() {
            counts.get_index_of(value).into_iter().for_each(|category| replicated[category][draw] += 1);
        }
    }
    let share = |count: usize| count as f64 / series.len() as f64;
    let statistic = |((value, count), replicates): ((&Datum, usize), Vec<usize>)| {
        let replicates: Vec<f64> = replicates.into_iter().map(share).collect();
        (format!("share of {value}"), Statistic::of(share(count), &replicates))
    };
    counts.into_iter().zip(replicated).map(statistic).collect()
}
