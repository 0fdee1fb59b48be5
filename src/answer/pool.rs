//! Sharpens the summary of chains of sweeps with all their particles (Andrieu, Doucet and Holenstein 2010, section 4.6).
//!
//! A chain's run is picked from its sweep by weight, so the sweep's weighted estimate has the same expectation and less
//! noise. What is not pooled, such as the quantiles of doubles, still rests on the runs.

use std::ops::Range;

use bincode::{Decode, Encode};

use super::convergence::{ChainFit, Series};
use super::grouping;
use super::prediction::{Prediction, Summary};
use super::probabilities::Probabilities;
use super::sample::{self, CATEGORIES_JUDGED, DEEPEST_ELEMENT, MOST_LISTED, describe, moments, number, total};
use crate::bytes::OrderedMap;
use crate::datum::Datum;

/// With more distinct values than this in a chain, their probabilities are left to the runs.
const MOST_CATEGORIES: usize = 1024;
/// The first so many categories keep their weight in each sweep, from which their errors are found.
const CATEGORIES_FOLLOWED: usize = 16;
/// A mass this close to 1, and estimates within so many sds of each other, differ only by rounding.
const ROUNDING_OF_MASS: f64 = 1e-10;
const ROUNDING_OF_ESTIMATES: f64 = 1e-6;

/// What the sweeps of one chain say of a prediction, or of a part of one. It keeps no particles.
#[derive(Default, Encode, Decode)]
pub(crate) struct Pool {
    estimates: Vec<Estimate>,
    /// The kind of the first value, and whether any other has been met.
    kind: Option<String>,
    is_mixed: bool,
    lacks_mean: bool,
    nan_weight: f64,
    categories: OrderedMap<Datum, Category>,
    has_too_many_categories: bool,
    parts: OrderedMap<Datum, Pool>,
    has_too_many_parts: bool,
    /// The number of values so far, and of their parts.
    rows: usize,
    entries: usize,
}

/// What one sweep says.
#[derive(Encode, Decode)]
struct Estimate {
    /// The draws for which the chain holds the sweep.
    draws: Range<u32>,
    mass: f64,
    mean: f64,
    sd: f64,
}

#[derive(Default, Encode, Decode)]
struct Category {
    weight: f64,
    /// Its share of each estimate that has it, by the estimate's number.
    shares: Vec<(u32, f32)>,
}

impl Estimate {
    fn weight(&self) -> f64 {
        self.mass * self.draws.len() as f64
    }
}

impl Pool {
    /// Takes in the `values` of a sweep, each with its probability, and gives about how many bytes that has added.
    pub fn add(&mut self, values: &[(Datum, f64)], draws: Range<u32>) -> usize {
        self.add_at(values, draws, 0)
    }

    fn add_at(&mut self, values: &[(Datum, f64)], draws: Range<u32>, depth: usize) -> usize {
        let Some(first) = values.first() else { return 0 };
        let (mass, repeats) = (total(values), draws.len() as f64);
        let kind = self.kind.get_or_insert_with(|| sample::kind(&first.0).into());
        self.is_mixed |= values.iter().any(|row| sample::kind(&row.0) != kind);
        let moments = moments(values.iter().map(|row| (&row.0, row.1 / mass)));
        self.lacks_mean |= moments.is_none();
        let (mean, sd) = moments.unwrap_or_default();
        if mean.is_nan() {
            let nans = values.iter().filter(|row| number(&row.0).is_some_and(f64::is_nan));
            self.nan_weight += repeats * nans.map(|row| row.1).sum::<f64>();
        }
        let mut bytes = size_of::<Estimate>() + self.add_categories(values, mass, repeats);
        if self.lacks_mean && !self.is_mixed && !self.has_too_many_parts && depth < DEEPEST_ELEMENT {
            bytes += self.add_parts(values, &draws, depth);
        }
        self.estimates.push(Estimate { draws, mass: if mass > 1.0 - ROUNDING_OF_MASS { 1.0 } else { mass }, mean, sd });
        bytes
    }

    fn add_categories(&mut self, values: &[(Datum, f64)], mass: f64, repeats: f64) -> usize {
        if self.has_too_many_categories {
            return 0;
        }
        let (estimate, mut bytes) = (self.estimates.len() as u32, 0);
        for (value, weight) in values {
            let place = self.categories.get_index_of(value).unwrap_or_else(|| {
                bytes += size_of::<(Datum, Category)>();
                self.categories.insert_full(value.clone(), Category::default()).0
            });
            if place >= if matches!(value, Datum::Float(_)) { MOST_LISTED } else { MOST_CATEGORIES } {
                self.categories = OrderedMap::default();
                self.has_too_many_categories = true;
                return 0;
            }
            let category = &mut self.categories[place];
            category.weight += weight * repeats;
            if place < CATEGORIES_FOLLOWED {
                let share = (weight / mass) as f32;
                if let Some(last) = category.shares.last_mut().filter(|last| last.0 == estimate) {
                    last.1 += share;
                } else {
                    category.shares.push((estimate, share));
                    bytes += size_of::<(u32, f32)>();
                }
            }
        }
        bytes
    }

    fn add_parts(&mut self, values: &[(Datum, f64)], draws: &Range<u32>, depth: usize) -> usize {
        let mut columns: Vec<Vec<(Datum, f64)>> = Vec::new();
        for (value, weight) in values {
            sample::for_each_part(value, |position, key, part| {
                let is_expected = self.parts.get_index(position).is_some_and(|(known, _)| known == key);
                let place = if is_expected { Some(position) } else { self.parts.get_index_of(key) };
                let place = place.unwrap_or_else(|| self.parts.insert_full(key.clone(), Pool::default()).0);
                columns.resize_with(self.parts.len(), Vec::new);
                columns[place].push((part.clone(), *weight));
                self.entries += 1;
            });
        }
        self.rows += values.len();
        if sample::hardly_recur(self.parts.len(), self.rows, self.entries) {
            self.parts = OrderedMap::default();
            self.has_too_many_parts = true;
        }
        self.parts.values_mut().zip(columns).map(|(part, column)| part.add_at(&column, draws.clone(), depth + 1)).sum()
    }
}

/// The pools of one prediction, by chain.
pub(crate) struct Pools<'a> {
    pub chains: Vec<Option<&'a Pool>>,
    /// The draws of all chains together.
    pub draws: usize,
    /// The draws that every chain has. Errors are found from those, since chains that were stopped differ in length.
    pub length: usize,
}

/// The Monte Carlo error of one figure.
struct Error {
    mcse: f64,
    ess: f64,
    fit: ChainFit,
}

impl<'a> Pools<'a> {
    /// Replaces what `prediction` has from the chains' runs by what their sweeps say.
    pub fn sharpen(&self, prediction: &mut Prediction) {
        prediction.mass = Some(self.weight() / self.draws as f64);
        self.sharpen_summary(&mut prediction.summary);
    }

    fn sharpen_summary(&self, summary: &mut Summary) {
        let kind = self.pools().find_map(|pool| pool.kind.as_ref());
        let is_mixed = self.pools().any(|pool| pool.is_mixed || pool.kind.as_ref() != kind);
        let has_mean = !is_mixed && !self.pools().any(|pool| pool.lacks_mean);
        let distribution = self.distribution();
        // Discrete values that were too many to pool keep the probabilities of the runs, and so their effective size.
        let lists_runs = distribution.is_none() && summary.mode().is_some_and(|mode| !matches!(mode, Datum::Float(_)));
        let mut of_probabilities = Vec::new();
        if let Some(distribution) = distribution {
            of_probabilities = self.errors_of_commonest(&distribution).unwrap_or_default();
            let Summary { distribution, mean, sd, nan_share, .. } = describe(Some(distribution), &[]);
            *summary = Summary { distribution, mean, sd, nan_share, ..std::mem::take(summary) };
        } else if has_mean {
            (summary.mean, summary.sd) = self.moments().unzip();
            summary.nan_share = self.pools().map(|pool| pool.nan_weight).sum::<f64>() / self.weight();
        }
        let means = |pool: &Pool| pool.estimates.iter().map(|one| one.mean).collect();
        let moments = summary.mean.zip(summary.sd).filter(|_| has_mean);
        let of_mean = moments.and_then(|(mean, sd)| self.error(mean, sd, means));
        let errors = if has_mean { of_mean.as_slice() } else { &of_probabilities };
        if !is_mixed && !self.pools().any(|pool| pool.has_too_many_parts) {
            for element in &mut summary.elements {
                let chains = self.chains.iter().map(|&pool| pool?.parts.get(&element.key)).collect();
                let part = Pools { chains, ..*self };
                element.mass = part.weight() / self.weight();
                part.sharpen_summary(&mut element.summary);
            }
        }
        summary.mcse = errors.iter().map(|error| error.mcse).reduce(f64::max).or(summary.mcse);
        // The runs are judged too: particles that come and go around one that is stuck make the estimates look lively.
        if let Some(fit) = summary.fit.filter(|fit| !fit.is_constant()) {
            let of_parts = summary.elements.iter().filter_map(|element| element.fit);
            summary.fit = Some(errors.iter().map(|error| error.fit).chain(of_parts).fold(fit, ChainFit::worst));
            if !lists_runs {
                let sizes = of_mean.iter().chain(&of_probabilities).map(|error| error.ess);
                summary.ess = sizes.reduce(f64::min).or(summary.ess);
            }
        }
    }

    fn pools(&self) -> impl Iterator<Item = &'a Pool> + Clone {
        self.chains.iter().flatten().copied()
    }

    fn estimates(&self) -> impl Iterator<Item = &'a Estimate> {
        self.pools().flat_map(|pool| &pool.estimates)
    }

    fn weight(&self) -> f64 {
        self.estimates().map(Estimate::weight).sum()
    }

    fn distribution(&self) -> Option<Probabilities> {
        if self.pools().any(|pool| pool.has_too_many_categories) {
            return None;
        }
        let categories = self.pools().flat_map(|pool| pool.categories.iter());
        let rows = Vec::from_iter(categories.map(|(value, category)| (value.clone(), category.weight)));
        grouping::distribution(&rows, Some(MOST_LISTED))
    }

    /// The mean and sd. The variance is that between the sweeps plus that within them.
    fn moments(&self) -> Option<(f64, f64)> {
        let whole = self.weight();
        let moments_of = |figure: fn(&Estimate) -> f64| {
            let rows = Vec::from_iter(self.estimates().map(|one| (Datum::Float(figure(one)), one.weight() / whole)));
            moments(rows.iter().map(|row| (&row.0, row.1)))
        };
        let (mean, between) = moments_of(|one| one.mean)?;
        let (mean_sd, sd_of_sds) = moments_of(|one| one.sd)?;
        let mut sd = 0.0;
        let largest = between.max(mean_sd).max(sd_of_sds);
        if largest != 0.0 {
            sd =
                largest * [between, mean_sd, sd_of_sds].iter().map(|part| (part / largest).powi(2)).sum::<f64>().sqrt();
        }
        Some((mean, sd))
    }

    /// There are none unless every chain has followed those categories.
    fn errors_of_commonest(&self, distribution: &Probabilities) -> Option<Vec<Error>> {
        let mut errors = Vec::new();
        let mut rows = Vec::from_iter(distribution);
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (value, probability) in rows.into_iter().take(CATEGORIES_JUDGED) {
            let mut places = self.pools().filter_map(|pool| pool.categories.get_index_of(value));
            if !places.all(|place| place < CATEGORIES_FOLLOWED) {
                return None;
            }
            let shares = |pool: &Pool| {
                let mut shares = vec![0.0; pool.estimates.len()];
                for &(estimate, share) in pool.categories.get(value).iter().flat_map(|category| &category.shares) {
                    shares[estimate as usize] = share.into();
                }
                shares
            };
            errors.extend(self.error(probability, (probability * (1.0 - probability)).sqrt(), shares));
        }
        Some(errors)
    }

    /// The error of `mean`, of which `figures` gives each sweep's estimate. It has none if those are too few or all alike.
    fn error(&self, mean: f64, sd: f64, figures: impl Fn(&Pool) -> Vec<f64>) -> Option<Error> {
        // The mean is a ratio, which a sweep moves in proportion to its mass.
        let reach = self.weight() / self.draws as f64;
        let mut deviations = vec![0.0; self.chains.len() * self.length];
        for (pool, deviations) in self.chains.iter().zip(deviations.chunks_mut(self.length)) {
            let Some(pool) = pool else { continue };
            for (Estimate { draws, mass, .. }, figure) in pool.estimates.iter().zip(figures(pool)) {
                let held = deviations.iter_mut().take(draws.end as usize).skip(draws.start as usize);
                held.for_each(|deviation| *deviation = mass / reach * (figure - mean) / sd);
            }
        }
        let are_alike = deviations.iter().all(|deviation| (deviation - deviations[0]).abs() < ROUNDING_OF_ESTIMATES);
        if are_alike || !deviations.iter().all(|deviation| deviation.is_finite()) {
            return None;
        }
        let series = Series::new(deviations, self.length);
        let error = series.standard_error();
        (error > 0.0).then(|| Error { mcse: error * sd, ess: error.powi(-2), fit: series.plain_fit() })
    }
}
