//! Checks a sampler's answer against tempering, since no diagnostic of its own can see a mode that none of its runs found.
//!
//! A cheap pilot run comes first. Only if that looks different is the posterior tempered in earnest. An answer of
//! `mh` or of tempering itself is also checked against `nuts`, where that can take a funnel out.

use rustc_hash::FxHashMap;

use super::job::{Job, Report};
use super::nuts;
use super::tempering::{self, Setup};
use crate::answer::{Prediction, Silent, Summary, Warning};
use crate::fault::{FaultKind, Result};
use crate::options::{Backend, Options};

/// The pilot run may do this much work, or half of the answer's. Whoever sets a size wants the time that goes with it, so
/// then it may do only one part in so many of that.
const FREE_WORK: u64 = 400_000_000;
const WORK_PER_SIZED_CHECK: u64 = 16;
/// The most that tempering in earnest does.
const MOST_WORK: u64 = 8_000_000_000;
/// The draws of a check by `nuts`, which are enough for its errors to be the smaller.
const NUTS_SAMPLES: usize = 8000;
/// Two means look different if they are this many of the greater sd apart, or if one sd is so many times the other.
const SUSPECT_GAP: f64 = 0.35;
const SUSPECT_RATIO: f64 = 2.0;
/// They are different if they are so many of their errors apart, and this many sds.
const SURE_ERRORS: f64 = 5.0;
const SURE_GAP: f64 = 0.05;
/// They are also different if tempering has this share of its draws beyond all the answer's, by this share of their range.
const MISSED_SHARE: f64 = 0.005;
const MISSED_DISTANCE: f64 = 0.25;

/// A log evidence that is lower than another by this is that of a negligible part of the posterior.
const NEGLIGIBLE: f64 = 15.0;

/// Chains with this effective sample size have passed between their modes often enough to show that each has weight.
const LEAST_ESS_TO_OBJECT: f64 = 30.0;

/// A number, or the chance of the commonest category, by two answers.
struct Pair {
    means: [f64; 2],
    sds: [f64; 2],
    errors: [f64; 2],
    /// Whether the second has a minor mode that the first lacks.
    has_other_mode: bool,
}

/// Warns if a second method contradicts the answer of `report`. If that is tempering, it gives its report.
pub fn run(job: &Job, report: &mut Report) -> Result<Option<Report>> {
    let answer = &report.answer;
    let is_outer = job.call.is_none() && report.tallies.is_none() && job.server.stream().is_none();
    // A run that prints would be seen to run.
    let prints = job.code.program.functions[0].effects.writes;
    // The marginal filter misses nothing, and climbs have looked for the modes of a density that covers every run.
    let has_looked = answer.backend == Backend::Marginal || answer.effort.has_climbed;
    if !is_outer
        || prints
        || has_looked
        || job.options.filtering
        || answer.interrupted
        || !answer.warnings.is_empty()
        || answer.predictions.is_empty()
    {
        return Ok(None);
    }
    let is_sized = if answer.backend == Backend::Smc { job.options.particles } else { job.options.samples }.is_some();
    let work = if is_sized { answer.effort.work / WORK_PER_SIZED_CHECK } else { FREE_WORK.max(answer.effort.work / 2) };
    if work < tempering::LEAST_WORK {
        return Ok(None);
    }
    let backend = answer.backend;
    if !is_sized && matches!(backend, Backend::Mh | Backend::Tempering) {
        // It may meet a fault where the answer has no probability.
        contradiction_by_nuts(job, work, report).ok().flatten().into_iter().for_each(|warning| report.warn(warning));
    }
    if backend == Backend::Tempering || !report.answer.warnings.is_empty() {
        return Ok(None);
    }
    let options =
        Options { backend: Backend::Tempering, samples: None, chains: None, init: None, ..job.options.clone() };
    let job = &Job { options: &options, watcher: &Silent(job.watcher), ..*job };
    match contradiction(job, work, report) {
        Ok(Some((warning, tempered))) => {
            report.warn(warning);
            Ok(Some(tempered))
        }
        Err(fault) if fault.kind == FaultKind::Interrupted => {
            report.answer.interrupted = true;
            Ok(None)
        }
        // It may meet a fault where the answer has no probability.
        Ok(None) | Err(_) => Ok(None),
    }
}

/// The check in the other direction: whether `chains` that have failed only for being too short are far from `tempered`.
/// Tempering loses a mode that has no weight until the last temperatures.
pub fn chains_object(chains: &Report, tempered: &Report) -> bool {
    let answer = &chains.answer;
    let is_short =
        |warning: &Warning| matches!(warning, Warning::ChainsDisagree { .. } | Warning::FewEffectiveDraws { .. });
    answer.warnings.iter().any(is_short)
        && answer.predictions.iter().all(|own| own.least_ess().is_none_or(|ess| ess >= LEAST_ESS_TO_OBJECT))
        && first_pair(chains, tempered, |pair| pair.is_far() && pair.gap() > SUSPECT_GAP).is_some()
}

/// The kernels of `mh` do not go down the neck of a funnel, so tempering misses it too. `nuts` removes it, by summing
/// the draws out or by moving them in units of their readings' noise.
fn contradiction_by_nuts(job: &Job, work: u64, report: &Report) -> Result<Option<Warning>> {
    let options = Options {
        backend: Backend::Nuts,
        samples: Some(NUTS_SAMPLES),
        chains: None,
        warmup: None,
        init: None,
        ..job.options.clone()
    };
    let job = &Job { options: &options, watcher: &Silent(job.watcher), ..*job };
    let density = nuts::suited_density(job)?;
    let lacks_funnel = density.as_ref().filter(|density| density.has_beliefs() || density.has_readings);
    if lacks_funnel.is_none_or(|density| nuts::cost(density, NUTS_SAMPLES) > work) {
        return Ok(None);
    }
    let mut summed = report.blank();
    nuts::sample(job, &mut summed, density)?;
    let is_sound = summed.answer.warnings.is_empty() && !summed.answer.interrupted;
    let found = first_pair(report, &summed, Pair::is_far).filter(|_| is_sound);
    Ok(found.map(|(prediction, Pair { means: [own, other], .. })| Warning::ContradictedByNuts {
        prediction,
        own,
        other,
    }))
}

fn contradiction(job: &Job, work: u64, report: &Report) -> Result<Option<(Warning, Report)>> {
    let setup = Setup::of(job)?;
    // Runs from the prior show any other trouble in their weights.
    let walks = matches!(report.answer.backend, Backend::Mh | Backend::Nuts | Backend::Pgibbs);
    if !walks && setup.reference.is_prior() || tempering::cost_of_pilot(&setup) > work {
        return Ok(None);
    }
    let mut tempered = report.blank();
    tempering::pilot(job, &setup, work, &mut tempered)?;
    if is_outweighed(&tempered, report) || first_pair(report, &tempered, Pair::looks_different).is_none() {
        return Ok(None);
    }
    tempering::run_within(job, &setup, MOST_WORK.min(32 * work), &mut tempered)?;
    if is_outweighed(&tempered, report) {
        return Ok(None);
    }
    tempered.answer.backend = Backend::Tempering;
    let warning = |(prediction, Pair { means: [own, other], .. })| Warning::Contradicted { prediction, own, other };
    Ok(first_pair(report, &tempered, Pair::is_different).map(|found| (warning(found), tempered)))
}

/// Whether all that tempering has found is as nothing beside what the answer of `report` has. Then it is tempering that is lost.
fn is_outweighed(tempered: &Report, report: &Report) -> bool {
    tempered.answer.log_evidence.zip(report.least_log_evidence).is_some_and(|(found, least)| found < least - NEGLIGIBLE)
}

/// The first figure of the two answers that passes `test`, with its name.
fn first_pair(one: &Report, other: &Report, test: fn(&Pair) -> bool) -> Option<(String, Pair)> {
    fn within(one: &Summary, other: &Summary, test: fn(&Pair) -> bool) -> Option<Pair> {
        let usual = one.elements.iter().filter(|element| element.mass > 0.5);
        let mut of_elements = usual.filter_map(|element| {
            let place = other.elements.binary_search_by(|other| other.key.cmp(&element.key)).ok()?;
            within(element, &other.elements[place], test)
        });
        Pair::of(one, other).filter(test).or_else(|| of_elements.next())
    }
    let others: FxHashMap<_, &Prediction> =
        other.answer.predictions.iter().map(|own| ((&own.label, own.index), own)).collect();
    let mut usual = one.answer.predictions.iter().filter(|own| own.mass.is_none_or(|mass| mass > 0.1));
    usual.find_map(|own| Some((own.name(), within(own, others.get(&(&own.label, own.index))?, test)?)))
}

impl Pair {
    fn of(one: &Summary, other: &Summary) -> Option<Pair> {
        let figures = |summary: &Summary| match summary.mean.zip(summary.sd) {
            Some(moments) => Some(moments),
            None => {
                let chance = summary.probability(one.mode().filter(|_| one.elements.is_empty())?)?;
                Some((chance, (chance * (1.0 - chance)).max(0.0).sqrt()))
            }
        };
        let ((mean, sd), (other_mean, other_sd)) = figures(one).zip(figures(other))?;
        let errors = [one, other].map(|summary| summary.mcse.unwrap_or(0.0));
        let range = |summary: &Summary, share: f64| summary.quantile(share).zip(summary.quantile(1.0 - share));
        let has_other_mode =
            range(one, 0.0).zip(range(other, MISSED_SHARE)).is_some_and(|((low, high), (lower, higher))| {
                (low - lower).max(higher - high) > MISSED_DISTANCE * (high - low) + 1e-9 * mean.abs()
            });
        Some(Pair { means: [mean, other_mean], sds: [sd, other_sd], errors, has_other_mode })
    }

    /// In the greater sd. Rounding is no gap.
    fn gap(&self) -> f64 {
        (self.means[0] - self.means[1]).abs() / self.sds[0].max(self.sds[1]).max(1e-9 * self.means[0].abs())
    }

    fn looks_different(&self) -> bool {
        self.has_other_mode
            || self.gap() > SUSPECT_GAP
            || self.gap() > SURE_GAP && self.sds[1] > SUSPECT_RATIO * self.sds[0]
    }

    fn is_far(&self) -> bool {
        let variance = self.errors[0].powi(2) + self.errors[1].powi(2);
        self.gap() > SURE_GAP && (self.means[0] - self.means[1]).powi(2) > SURE_ERRORS.powi(2) * variance
    }

    fn is_different(&self) -> bool {
        self.is_far() || self.has_other_mode
    }
}
