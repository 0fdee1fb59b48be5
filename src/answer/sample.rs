//! From weighted values to their summary. A chain is weighted values too: one for each stretch of repeats.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::ancestry::{Ancestry, Families};
use super::convergence::{ChainFit, Series};
use super::grouping::{self, Groups};
use super::mixture::{self, Component, Conjugate};
use super::prediction::{Element, Shape, Summary};
use super::probabilities::Probabilities;
use super::quantiles::Grid;
use super::tally::Values;
use crate::datum::{Datum, Opaque};
use crate::dist::DECLARATIONS;
use crate::math::{FAINT, exp};
use crate::random::derive;

/// Sampled values that hold doubles are listed only up to this many.
pub(super) const MOST_LISTED: usize = 100;
/// The mixing of this many of the commonest categories is judged one by one.
pub(super) const CATEGORIES_JUDGED: usize = 4;
/// With so many effective draws for each unit of kurtosis, an error is known to about a sixteenth.
const ESS_PER_KURTOSIS: f64 = 64.0;
/// A greater kurtosis is taken to come from excursions.
const USUAL_KURTOSIS: f64 = 5.0;
const TRACE_LENGTH: usize = 200;
/// Collections nested deeper than this are not taken apart.
pub const DEEPEST_ELEMENT: usize = 4;

struct Sample {
    values: Vec<(Datum, f64)>,
    origin: Origin,
}

enum Origin {
    Weighted { ess: Option<f64> },
    Particles { ancestries: Vec<Option<Ancestry>>, ess: f64 },
    Chains(Stretches),
}

/// Where each value lies in the chains, laid end to end. Its weight is the number of draws that repeat it.
struct Stretches {
    starts: Vec<usize>,
    chains: usize,
    length: usize,
}

pub(super) fn summarise(values: Values, exact: bool) -> Summary {
    match values {
        Values::Weighted { values, ess } => Sample { values, origin: Origin::Weighted { ess } }.summarise_at(exact, 0),
        Values::Particles { values, ancestries, ess } => {
            Sample { values, origin: Origin::Particles { ancestries, ess } }.summarise_at(exact, 0)
        }
        Values::Logs { ess, .. } => {
            let mut logs = values.log_probabilities();
            let weighted = logs.iter().map(|(value, log)| (value.clone(), exp(*log))).filter(|row| row.1 > 0.0);
            let summary = summarise(Values::Weighted { values: weighted.collect(), ess }, exact);
            logs.retain(|row| row.1 < FAINT && summary.distribution.is_some());
            Summary { faint: logs.into(), ..summary }
        }
        Values::Packed { values, weights, ess } => {
            // Numbers inside them are summarised one by one, and sampled doubles are not listed.
            if values.len() == 0 || numbers_only(&values.datum(0), 0) || !exact && values.holds_double() {
                return summarise(Values::Weighted { values: values.data().zip(weights).collect(), ess }, exact);
            }
            let (distribution, ess) = (Some(Probabilities::of_packed(values, weights)), ess.filter(|_| !exact));
            let summary = Summary { distribution, ess, ..Summary::default() };
            Summary { mcse: standard_error(&summary).filter(|_| ess >= Some(2.0)), ..summary }
        }
        Values::Numbers { distribution, mean, sd } => {
            Summary { distribution: Some(distribution), mean: Some(mean), sd: Some(sd), ..Summary::default() }
        }
        Values::Mixture { components, ess, .. } => {
            let (mean, sd, shape) = match components[..] {
                [Component { family: Conjugate::Normal, shift, scale, .. }] => (shift, scale, Shape::Normal),
                _ => {
                    let moments = mixture::moments(&components);
                    (moments.mean, moments.variance.sqrt(), Shape::Mixture(components.into_boxed_slice()))
                }
            };
            let ess = ess.filter(|_| !exact);
            let mcse = ess.filter(|&ess| ess >= 2.0).map(|ess| sd / ess.sqrt());
            Summary { mean: Some(mean), sd: Some(sd), shape: Some(shape), ess, mcse, ..Summary::default() }
        }
        Values::Parts { parts, ess, .. } => {
            let element = |(key, mass, values)| Element { key, mass, summary: summarise(values, exact) };
            let elements = parts.into_iter().map(element).collect();
            Summary { elements, ess: ess.filter(|_| !exact), ..Summary::default() }
        }
        Values::Chains(chains) => Sample::of_chains(chains).summarise_at(exact, 0),
    }
}

impl Sample {
    fn of_chains(chains: Vec<Vec<(Option<Datum>, usize)>>) -> Sample {
        let (count, stretches) = (chains.len(), chains.iter().map(Vec::len).sum());
        let (mut values, mut starts, mut position) = (Vec::with_capacity(stretches), Vec::with_capacity(stretches), 0);
        for (value, draws) in chains.into_iter().flatten() {
            if let Some(value) = value {
                values.push((value, draws as f64));
                starts.push(position);
            }
            position += draws;
        }
        Sample { values, origin: Origin::Chains(Stretches { starts, chains: count, length: position / count.max(1) }) }
    }

    fn summarise_at(self, exact: bool, depth: usize) -> Summary {
        let mut summary = match self.origin {
            Origin::Weighted { ess } => summarise_weighted(self.values, ess.filter(|_| !exact), exact, depth),
            Origin::Particles { ref ancestries, ess } => self.summarise_particles(ancestries, ess, depth),
            Origin::Chains(ref stretches) => self.summarise_chains(stretches, depth),
        };
        // One draw has no spread, which does not make it certain.
        summary.mcse.take_if(|_| summary.ess.is_some_and(|ess| ess < 2.0));
        summary
    }

    /// `unrelated` is the effective sample size that the weights alone suggest.
    fn summarise_particles(&self, ancestries: &[Option<Ancestry>], unrelated: f64, depth: usize) -> Summary {
        let mut summary = describe(grouping::distribution(&self.values, Some(MOST_LISTED)), &self.values);
        if summary.mean.is_none() && depth < DEEPEST_ELEMENT && summary.distribution.as_ref().is_none_or(hold_numbers) {
            summary.elements = self.elements(false, depth);
        }
        let scale = total(&self.values).recip();
        let families = |deviation: &dyn Fn(&Datum) -> f64| {
            let rows = self.values.iter().zip(ancestries);
            Families::of(rows.map(|((value, weight), &ancestry)| (ancestry, weight * scale, deviation(value))))
        };
        let worth = |standardised: &dyn Fn(&Datum) -> f64| families(standardised).variance(unrelated.recip()).recip();
        let ess = match (summary.distribution.as_ref().map(Probabilities::values), summary.mean.zip(summary.sd)) {
            // Nothing tells a double that is certain from one draw that every particle has inherited.
            (Some([Datum::Float(_)]), _) => families(&|_| 0.0).few_first_ancestors(),
            (Some([_]), _) => None,
            (_, Some((mean, sd))) => Some(worth(&|value| (number(value).unwrap_or(mean) - mean) / sd)),
            _ if !summary.elements.is_empty() => {
                let usual = summary.elements.iter().filter(|element| element.mass > 0.5);
                usual.filter_map(|element| element.ess).reduce(f64::min)
            }
            _ => {
                let categories = summary.distribution.iter().flatten().take(CATEGORIES_JUDGED);
                let of_category = |(category, chance): (&Datum, f64)| {
                    worth(&|value| (f64::from(value == category) - chance) / (chance * (1.0 - chance)).sqrt())
                };
                categories.map(of_category).reduce(f64::min)
            }
        };
        summary.ess = Some(ess.map_or(unrelated, |ess| ess.max(1.0).min(unrelated)));
        summary.mcse = standard_error(&summary);
        summary
    }

    fn summarise_chains(&self, stretches: &Stretches, depth: usize) -> Summary {
        let groups = Groups::of(&self.values, Some(MOST_LISTED));
        let mut summary = describe(groups.as_ref().map(|groups| groups.distribution(&self.values)), &self.values);
        let has_rows = summary.distribution.as_ref();
        if depth < DEEPEST_ELEMENT && has_rows.is_none_or(hold_numbers) && summary.mean.is_none() {
            summary.elements = self.elements(false, depth);
        }
        let series = |absent: f64, value: &dyn Fn(usize) -> f64| stretches.series(&self.values, absent, value);
        let reach = total(&self.values) / (stretches.chains * stretches.length) as f64;
        let mut fit = if reach < 1.0 { series(0.0, &|_| 1.0).plain_fit() } else { ChainFit::CONSTANT };
        if let Some(mean) = summary.mean {
            let value = |row: usize| number(&self.values[row].0).unwrap_or(mean);
            // An absent draw moves the conditional mean no more than a draw of that mean does.
            let filled = series(mean, &value);
            fit = fit.worst(if summary.is_numeric() { filled.fit() } else { filled.plain_fit() });
            summary.mcse = Some(filled.standard_error() / reach);
            if let Some((ess, kurtosis)) = self.ess_and_kurtosis(&summary) {
                // The relative variance of an estimated variance is about the kurtosis over the effective sample size.
                summary.has_rough_error = ess < ESS_PER_KURTOSIS * kurtosis;
                summary.roughness = (ESS_PER_KURTOSIS * (kurtosis - USUAL_KURTOSIS).max(0.0) / ess) as f32;
            }
            summary.trace = if reach < 1.0 { series(f64::NAN, &value) } else { filled }.thinned(TRACE_LENGTH);
        } else if !summary.elements.is_empty() {
            fit = summary.elements.iter().filter_map(|element| element.fit).fold(fit, ChainFit::worst);
        } else if let Some(groups) = groups.or_else(|| Groups::of(&self.values, None)) {
            let judged = if groups.len() == 2 { 1 } else { CATEGORIES_JUDGED };
            for category in groups.commonest(judged) {
                fit = fit.worst(series(0.0, &|row| f64::from(groups.of_row(row) == category)).plain_fit());
            }
            if groups.len() > CATEGORIES_JUDGED {
                // Half of the categories, picked blindly: chains that keep to different rare values differ in it.
                let picked = |row| (derive(0, &[groups.of_row(row) as u64]) & 1) as f64;
                fit = fit.worst(series(0.0, &picked).plain_fit());
            }
        }
        summary.fit = Some(fit);
        summary.ess = Some(fit.ess_bulk * reach).filter(|ess| ess.is_finite());
        summary.mcse = summary.mcse.or_else(|| standard_error(&summary));
        summary
    }

    /// Those behind the mean, if the draws are strongly correlated.
    fn ess_and_kurtosis(&self, summary: &Summary) -> Option<(f64, f64)> {
        let (mean, sd, draws) = (summary.mean?, summary.sd?, total(&self.values));
        let ess = (sd / summary.mcse?).powi(2);
        let fourth = |(value, weight): &(Datum, f64)| weight * ((number(value).unwrap_or(mean) - mean) / sd).powi(4);
        (3.0 * ess < draws).then(|| (ess, self.values.iter().map(fourth).sum::<f64>() / draws))
    }

    /// Summarises each position or key. Where the values are not all of one kind, it summarises each kind.
    fn elements(&self, exact: bool, depth: usize) -> Vec<Element> {
        let mixed = self.values.windows(2).any(|pair| kind(&pair[0].0) != kind(&pair[1].0));
        let mut parts: IndexMap<Datum, Sample, FxBuildHasher> = IndexMap::default();
        let mut entries = 0;
        for (row, (value, weight)) in self.values.iter().enumerate() {
            let mut add = |position: usize, key: &Datum, part: &Datum| {
                let expected = parts.get_index(position).is_some_and(|(known, _)| known == key);
                let sample = if expected {
                    &mut parts[position]
                } else {
                    parts.entry(key.clone()).or_insert_with(|| self.empty())
                };
                sample.values.push((part.clone(), *weight));
                match (&mut sample.origin, &self.origin) {
                    (Origin::Chains(own), Origin::Chains(whole)) => own.starts.push(whole.starts[row]),
                    (Origin::Particles { ancestries: own, .. }, Origin::Particles { ancestries, .. }) => {
                        own.push(ancestries[row]);
                    }
                    _ => {}
                }
                entries += 1;
            };
            if mixed { add(0, &Datum::symbol(kind(value)), value) } else { for_each_part(value, add) }
        }
        if hardly_recur(parts.len(), self.values.len(), entries) {
            return Vec::new();
        }
        parts.sort_unstable_keys();
        let whole = total(&self.values);
        let summarise = |(key, mut part): (Datum, Sample)| {
            let mass = total(&part.values) / whole;
            if let Origin::Weighted { ess: Some(ess) } | Origin::Particles { ess, .. } = &mut part.origin {
                *ess *= mass;
            }
            Element { key, mass, summary: part.summarise_at(exact, depth + 1) }
        };
        parts.into_iter().map(summarise).collect()
    }

    fn empty(&self) -> Sample {
        let origin = match self.origin {
            Origin::Weighted { ess } => Origin::Weighted { ess },
            Origin::Particles { ess, .. } => Origin::Particles { ancestries: Vec::new(), ess },
            Origin::Chains(Stretches { chains, length, .. }) => {
                Origin::Chains(Stretches { starts: Vec::new(), chains, length })
            }
        };
        Sample { values: Vec::new(), origin }
    }
}

impl Stretches {
    /// A number for every draw: `value` of its row, or else `absent`.
    fn series(&self, rows: &[(Datum, f64)], absent: f64, value: &dyn Fn(usize) -> f64) -> Series {
        let mut draws = vec![absent; self.chains * self.length];
        for (row, (&start, (_, repeats))) in self.starts.iter().zip(rows).enumerate() {
            draws[start..start + *repeats as usize].fill(value(row));
        }
        Series::new(draws, self.length)
    }
}

/// Calls `take` with the position, the key and the value of each part of a collection or a distribution.
pub(super) fn for_each_part(value: &Datum, mut take: impl FnMut(usize, &Datum, &Datum)) {
    match value {
        Datum::Map(pairs) => pairs.iter().enumerate().for_each(|(at, (key, part))| take(at, key, part)),
        Datum::Opaque(opaque) => {
            parameters(opaque).iter().enumerate().for_each(|(at, (key, part))| take(at, key, part))
        }
        Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => {
            items.iter().enumerate().for_each(|(at, item)| take(at, &Datum::Int(at as i64), item));
        }
        _ => {}
    }
}

/// Keys that hardly ever recur, such as doubles, name nothing that could be summarised.
pub(super) fn hardly_recur(keys: usize, values: usize, entries: usize) -> bool {
    keys > MOST_LISTED && keys * values > MOST_LISTED * entries
}

fn summarise_weighted(values: Vec<(Datum, f64)>, ess: Option<f64>, exact: bool, depth: usize) -> Summary {
    let mut summary = describe(grouping::distribution(&values, (!exact).then_some(MOST_LISTED)), &values);
    if summary.mean.is_none() && depth < DEEPEST_ELEMENT && summary.distribution.as_ref().is_none_or(hold_numbers) {
        let values = summary.distribution.as_ref().map_or(values, Probabilities::to_vec);
        summary.elements = Sample { values, origin: Origin::Weighted { ess } }.elements(exact, depth);
    }
    summary.ess = ess;
    summary.mcse = standard_error(&summary);
    summary
}

/// The moments and quantiles of `distribution` if there is one, and otherwise of `values`.
pub(super) fn describe(distribution: Option<Probabilities>, values: &[(Datum, f64)]) -> Summary {
    let (mean, sd) = match &distribution {
        Some(distribution) => moments(distribution.iter()),
        None => {
            let share = total(values).recip();
            moments(values.iter().map(|row| (&row.0, row.1 * share)))
        }
    }
    .unzip();
    let is_nan = |value: &Datum| matches!(value, Datum::Float(number) if number.is_nan());
    let nan_share = match &distribution {
        _ if !mean.is_some_and(f64::is_nan) => 0.0,
        Some(rows) => rows.iter().filter(|row| is_nan(row.0)).fold(0.0, |share, row| share + row.1),
        None => values.iter().filter(|row| is_nan(&row.0)).fold(0.0, |weight, row| weight + row.1) / total(values),
    };
    let grid = (distribution.is_none() && mean.is_some()).then(|| match nan_share {
        0.0 => Grid::of(values),
        _ => Grid::of(&values.iter().filter(|row| !is_nan(&row.0)).cloned().collect::<Vec<_>>()),
    });
    Summary { distribution, mean, sd, nan_share, shape: grid.map(Shape::Grid), ..Summary::default() }
}

/// The mean and standard deviation of values with their probabilities, if they are all numbers or all booleans.
pub(super) fn moments<'a>(rows: impl Iterator<Item = (&'a Datum, f64)> + Clone) -> Option<(f64, f64)> {
    let booleans = matches!(rows.clone().next()?.0, Datum::Bool(_));
    let (mut mean, mut largest) = (0.0, f64::MIN_POSITIVE);
    for (value, share) in rows.clone() {
        let number = number(value).filter(|_| matches!(value, Datum::Bool(_)) == booleans)?;
        largest = if number.abs() > largest { number.abs() } else { largest };
        mean += number * share;
    }
    // Squares of very large or very small numbers leave the range of a double.
    let scale = if (1e-100..1e100).contains(&largest) { 1.0 } else { largest };
    let shrink = scale.recip();
    let variance: f64 =
        rows.map(|(value, share)| (number(value).unwrap_or(0.0) * shrink - mean * shrink).powi(2) * share).sum();
    Some((mean, variance.sqrt() * scale))
}

fn standard_error(summary: &Summary) -> Option<f64> {
    let ess = summary.ess?;
    let greatest_sd = |rows: &Probabilities| rows.shares().iter().map(|p| p * (1.0 - p)).fold(0.0, f64::max).sqrt();
    let error = summary.sd.or_else(|| summary.distribution.as_ref().map(greatest_sd))? / ess.sqrt();
    // Draws that all agree leave this much doubt about a probability, under Jeffreys's prior.
    let is_category =
        |value: &Datum| matches!(value, Datum::Bool(_) | Datum::Keyword(_) | Datum::Symbol(_) | Datum::Str(_));
    let has_categories =
        summary.distribution.as_ref().is_some_and(|rows| rows.iter().next().is_some_and(|row| is_category(row.0)));
    Some(if has_categories { error.max((0.75 / ((ess + 1.0) * (ess + 2.0))).sqrt()) } else { error })
}

/// A number, or a boolean as 0 or 1.
#[inline]
pub(super) fn number(value: &Datum) -> Option<f64> {
    match *value {
        Datum::Float(number) => Some(number),
        Datum::Int(number) => Some(number as f64),
        Datum::Bool(truth) => Some(f64::from(truth)),
        _ => value.as_f64(),
    }
}

pub(super) fn total(values: &[(Datum, f64)]) -> f64 {
    values.iter().map(|row| row.1).sum()
}

pub(super) fn kind(value: &Datum) -> &'static str {
    match value {
        Datum::Int(_) | Datum::Float(_) | Datum::Rational(_) => "number",
        Datum::List(_) | Datum::Vector(_) | Datum::Set(_) => "vector",
        Datum::Map(_) => "map",
        Datum::Opaque(opaque) if !matches!(opaque.parts, Datum::Nil) => "distribution",
        _ => "other",
    }
}

/// The parameters of a distribution or a process, each under the keyword by which a program reads it.
fn parameters(value: &Opaque) -> Vec<(Datum, Datum)> {
    match (&value.parts, value.parts.as_slice()) {
        (Datum::Map(fields), _) => fields.to_vec(),
        (_, Some([Datum::Symbol(name), arguments @ ..])) => {
            let declared = DECLARATIONS.iter().find(|declared| declared.name == name.name());
            let names = declared.into_iter().flat_map(|declared| declared.parameters);
            names.map(|name| Datum::keyword(name)).zip(arguments.iter().cloned()).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether the values are all vectors, all maps or all distributions, with nothing but numbers and booleans inside.
fn hold_numbers(rows: &Probabilities) -> bool {
    rows.values().iter().all(|value| numbers_only(value, 0) && kind(value) == kind(&rows.values()[0]))
}

fn numbers_only(value: &Datum, depth: usize) -> bool {
    match value {
        _ if depth > DEEPEST_ELEMENT => false,
        Datum::List(items) | Datum::Vector(items) => items.iter().all(|item| numbers_only(item, depth + 1)),
        Datum::Map(pairs) => pairs.iter().all(|pair| numbers_only(&pair.1, depth + 1)),
        Datum::Opaque(opaque) => {
            let parameters = parameters(opaque);
            !parameters.is_empty() && parameters.iter().all(|pair| numbers_only(&pair.1, depth + 1))
        }
        _ => depth > 0 && number(value).is_some(),
    }
}
