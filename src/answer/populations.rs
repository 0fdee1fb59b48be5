//! One answer from those of independent populations, each of which counts in proportion to its estimate of the evidence.
//!
//! That is importance sampling whose draws are whole populations (Vergé, Dubarry, Del Moral and Moulines 2015), so the
//! pooled evidence is unbiased, and the posterior converges as populations are added.

use indexmap::IndexMap;
use rand::RngExt;
use rustc_hash::FxBuildHasher;

use super::prediction::{Element, Prediction, Shape, Summary};
use super::sample::{MOST_LISTED, describe};
use super::{Answer, Draw, grouping, mixture};
use crate::datum::Datum;
use crate::math::{exp, ln, log_sum_exp};
use crate::random::Rng;

/// Numbers that are not listed take part in the pooled quantiles as so many evenly spaced quantiles of their own.
const POINTS: usize = 400;

/// Summaries, with weights that sum to 1.
type Shares<'a> = [(f64, &'a Summary)];

impl Answer {
    /// Pools the `survivors` of so many populations, unless there are none.
    pub(crate) fn pooled(mut survivors: Vec<Answer>, count: usize, rng: &mut Rng) -> Option<Answer> {
        if survivors.iter().all(|answer| answer.exact) {
            return survivors.pop();
        }
        let logs = Vec::from_iter(survivors.iter().map(|answer| answer.log_evidence.unwrap_or(0.0)));
        let log_total = log_sum_exp(&logs);
        let shares = Vec::from_iter(logs.iter().map(|log| exp(log - log_total)));
        let squares: f64 = shares.iter().map(|share| share * share).sum();
        let between = (count as f64 * squares - 1.0) / (count as f64 - 1.0);
        let errors = survivors.iter().zip(&shares).filter_map(|(one, share)| Some(one.log_evidence_mcse? * share));
        let within: f64 = errors.map(|error| error * error).sum();

        // A filter's prediction must not be weighed by the evidence that comes after it.
        let equal = vec![1.0 / survivors.len() as f64; survivors.len()];
        let predictions = predictions(&survivors, if survivors[0].filtering { &equal } else { &shares });
        let draws = draws(&survivors, &shares, rng);
        let heaviest = (0..shares.len()).max_by(|&a, &b| shares[a].total_cmp(&shares[b]))?;
        let mut answer = Answer { predictions, draws, exact: false, ..survivors.swap_remove(heaviest) };
        answer.log_evidence = Some(log_total - ln(count as f64));
        answer.log_evidence_mcse = Some(between.max(within).sqrt());
        answer.effort.populations = Some(count);
        Some(answer)
    }
}

fn predictions(answers: &[Answer], shares: &[f64]) -> Vec<Prediction> {
    let mut labels: IndexMap<&Datum, Vec<Vec<(f64, &Prediction)>>, FxBuildHasher> = IndexMap::default();
    for (answer, &share) in answers.iter().zip(shares).filter(|(_, share)| **share > 0.0) {
        for prediction in &answer.predictions {
            let series = labels.entry(&prediction.label).or_default();
            series.resize_with(series.len().max(prediction.index + 1), Vec::new);
            series[prediction.index].push((share, prediction));
        }
    }
    let pool = |versions: Vec<(f64, &Prediction)>| {
        let (_, Prediction { label, index, .. }) = *versions.first()?;
        let (mass, summary) =
            reached(versions.iter().map(|(share, one)| (share * one.mass.unwrap_or(1.0), &one.summary)));
        let mass = versions.iter().all(|(_, one)| one.mass.is_some()).then_some(mass);
        Some(Prediction { label: label.clone(), index: *index, mass, summary })
    };
    labels.into_values().flatten().filter_map(pool).collect()
}

/// The probability of all the `versions` together, and the summary given that one of them holds.
fn reached<'a>(versions: impl Iterator<Item = (f64, &'a Summary)> + Clone) -> (f64, Summary) {
    let mass: f64 = versions.clone().map(|version| version.0).sum();
    let shares = Vec::from_iter(versions.map(|(weight, summary)| (weight / mass, summary)));
    let mut summary = mixed(&shares);
    add_errors(&mut summary, &shares);
    let mut parts: IndexMap<&Datum, Vec<(f64, &Summary)>, FxBuildHasher> = IndexMap::default();
    for (share, version) in &shares {
        for element in &version.elements {
            parts.entry(&element.key).or_default().push((share * element.mass, element));
        }
    }
    parts.sort_keys();
    for (key, versions) in parts {
        let (mass, part) = reached(versions.into_iter());
        summary.elements.push(Element { key: key.clone(), mass, summary: part });
    }
    (if mass > 1.0 - 1e-10 { 1.0 } else { mass }, summary)
}

/// The mixture of some distributions.
fn mixed(shares: &Shares) -> Summary {
    if let Some(all) = shares.iter().map(|(share, one)| Some((*share, one.components()?))).collect::<Option<Vec<_>>>() {
        let components = all.iter().flat_map(|(share, components)| components.iter().map(|one| one.weighed(*share)));
        let components: Box<[_]> = components.collect();
        let moments = mixture::moments(&components);
        let (mean, sd) = (Some(moments.mean), Some(moments.variance.sqrt()));
        return Summary { mean, sd, shape: Some(Shape::Mixture(components)), ..Summary::default() };
    }
    let mut rows = Vec::new();
    for &(share, version) in shares {
        match &version.distribution {
            Some(listed) => rows.extend(listed.iter().map(|(value, chance)| (value.clone(), share * chance))),
            None if version.mean.is_none() => return Summary::default(),
            None => {
                let points = (0..POINTS).filter_map(|point| version.quantile((point as f64 + 0.5) / POINTS as f64));
                let weight = share * (1.0 - version.nan_share) / POINTS as f64;
                rows.extend(points.map(|point| (Datum::Float(point), weight)));
                rows.push((Datum::Float(f64::NAN), share * version.nan_share));
            }
        }
    }
    rows.retain(|row| row.1 > 0.0);
    if shares.iter().all(|(_, version)| version.distribution.is_some()) {
        return describe(grouping::distribution(&rows, Some(MOST_LISTED)), &rows);
    }
    let mean: Option<f64> = shares.iter().map(|(share, one)| Some(share * one.mean?)).sum();
    let moment = |(share, one): &(f64, &Summary)| Some(share * (one.sd?.powi(2) + (one.mean? - mean?).powi(2)));
    let variance: Option<f64> = shares.iter().map(moment).sum();
    Summary { mean, sd: variance.map(f64::sqrt), ..describe(None, &rows) }
}

/// The error is the greater of what the populations say of themselves, and what their scatter shows.
fn add_errors(pooled: &mut Summary, shares: &Shares) {
    let weighed = |variance: &dyn Fn(&Summary) -> Option<f64>| {
        shares.iter().filter_map(|(share, one)| Some(share * share * variance(one)?)).reduce(|sum, term| sum + term)
    };
    // For categories, it is that of the commonest one's probability.
    let figure = |one: &Summary| one.mean.or_else(|| one.probability(pooled.mode()?));
    let scatter = weighed(&|one| Some((figure(one)? - figure(pooled)?).powi(2)));
    let freedom = 1.0 - weighed(&|_| Some(1.0)).unwrap_or(1.0);
    let between = scatter.filter(|&scatter| scatter > 0.0 && freedom > 0.0).map(|scatter| scatter / freedom);
    let within = weighed(&|one| Some(one.mcse?.powi(2)));
    let of_draw = pooled.sd.map(|sd| sd * sd).or_else(|| figure(pooled).map(|chance| chance * (1.0 - chance)));
    let by_scatter = of_draw.zip(between).map(|(of_draw, between)| (of_draw / between).max(1.0));
    let own_size = weighed(&|one| Some(one.ess?.recip())).map(f64::recip);
    pooled.ess = own_size.map(|size| size.min(by_scatter.unwrap_or(size)));
    pooled.mcse = own_size.and(within.into_iter().chain(between).reduce(f64::max)).map(f64::sqrt);
}

/// As many draws as one population has, by systematic resampling, so that relatives stay side by side.
fn draws(answers: &[Answer], shares: &[f64], rng: &mut Rng) -> Option<Vec<Draw>> {
    let all: Vec<&Vec<Draw>> = answers.iter().map(|answer| answer.draws.as_ref()).collect::<Option<_>>()?;
    let (count, offset) = (all[0].len(), rng.random::<f64>());
    let (mut population, mut passed) = (0, 0.0);
    let pick = |number: usize| {
        let point = (number as f64 + offset) / count as f64;
        while population + 1 < all.len() && passed + shares[population] <= point {
            passed += shares[population];
            population += 1;
        }
        let place = (point - passed) / shares[population] * all[population].len() as f64;
        all[population].get(place as usize).or(all[population].last()).cloned()
    };
    (0..count).map(pick).collect()
}
