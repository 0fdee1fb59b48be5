//! The error of an answer, from how far independent repeats of its inference lie from it.

use rustc_hash::FxHashMap;

use super::prediction::{Prediction, Summary};
use super::{Answer, Warning};

pub const REPEATS: usize = 8;
/// Those of an answer that is costly for its size.
pub const FEW_REPEATS: usize = 4;
/// Those of a costly answer that they have already shown to be worth little.
pub const LEAST_REPEATS: usize = 2;
/// The repeats may together be half as large as the answer. Those that still have an ample size may be smaller again,
/// down to an eighth of it in all. None is smaller than the least size.
const MOST_SHRINK: usize = 2 * REPEATS;
const MOST_AMPLE_SHRINK: usize = 8 * REPEATS;
const AMPLE_SIZE: usize = 1500;
const LEAST_SIZE: usize = 16;
/// An estimate that is worth fewer independent draws than this gets a warning, unless the size that was asked for is small.
const LEAST_ESS: f64 = 25.0;
const LEAST_SHARE_OF_SIZE: f64 = 0.125;

/// What the repeats so far say of an answer.
pub struct Spread {
    evidence: Gaps,
    /// In the order of the answer's.
    predictions: Vec<Gaps>,
}

/// Sums over the repeats that have a figure.
#[derive(Clone, Default)]
struct Gaps {
    count: f64,
    /// Of their squared distances from the answer's figure, and of their posterior variances.
    squares: f64,
    variances: f64,
    elements: Vec<Gaps>,
}

impl Spread {
    /// How many times smaller than an inference of this `size` its repeats may be, unless it is too small to have any.
    pub fn most_shrink(size: usize) -> Option<usize> {
        (size >= LEAST_SIZE).then(|| (size / AMPLE_SIZE).clamp(MOST_SHRINK, MOST_AMPLE_SHRINK).min(size / LEAST_SIZE))
    }

    pub fn new(answer: &Answer) -> Spread {
        Spread { evidence: Gaps::default(), predictions: vec![Gaps::default(); answer.predictions.len()] }
    }

    pub fn add(&mut self, answer: &Answer, repeat: &Answer) {
        if let Some((own, other)) = answer.log_evidence.zip(repeat.log_evidence) {
            self.evidence.add_gap(other - own, 0.0);
        }
        let others: FxHashMap<_, _> = repeat.predictions.iter().map(|one| ((&one.label, one.index), one)).collect();
        for (own, gaps) in answer.predictions.iter().zip(&mut self.predictions) {
            if let Some(other) = others.get(&(&own.label, own.index)) {
                gaps.add(own, other);
            }
        }
    }

    /// Whether `answer` would get a warning even if twice as many repeats again agreed with it exactly.
    pub fn is_damning(&self, answer: &Answer, size: usize, shrink: usize) -> bool {
        let mut usual = answer.predictions.iter().zip(&self.predictions).filter(|(own, _)| is_usual(own));
        usual.any(|(own, gaps)| {
            let ess = gaps.error_and_ess(&own.summary, shrink).filter(|_| own.ess.is_some());
            ess.is_some_and(|(_, ess)| 3.0 * gaps.caution() * ess < least_ess(size))
        })
    }

    /// Raises the errors of `answer`, which has this `size`, to what repeats that were `shrink` times smaller show.
    ///
    /// Predictions that have no error are known to be exact, unless `doubts_all`.
    pub fn widen(self, answer: &mut Answer, size: usize, shrink: usize, doubts_all: bool) {
        if let Some(error) = self.evidence.error_of_log(shrink) {
            answer.log_evidence_mcse = Some(error.max(answer.log_evidence_mcse.unwrap_or(0.0)));
        }
        let mut worst = (least_ess(size), None);
        for (own, gaps) in answer.predictions.iter_mut().zip(self.predictions) {
            if own.ess.is_none() && !doubts_all {
                continue;
            }
            let ess = gaps.widen(&mut own.summary, shrink);
            if ess < worst.0 && is_usual(own) {
                worst = (ess, Some(own.name()));
            }
        }
        if let (ess, Some(prediction)) = worst {
            answer.warnings.push(Warning::RepeatsDisagree { prediction, ess });
        }
    }
}

fn least_ess(size: usize) -> f64 {
    LEAST_ESS.min(LEAST_SHARE_OF_SIZE * size as f64)
}

/// Whether most runs make it.
fn is_usual(prediction: &Prediction) -> bool {
    prediction.mass.is_none_or(|mass| mass > 0.5)
}

/// The mean of `summary` or, for categories, the probability that it gives to the mode of `own`; with the variance of a draw.
fn figure(summary: &Summary, own: &Summary) -> Option<(f64, f64)> {
    if own.mean.is_some() {
        return Some((summary.mean?, summary.sd?.powi(2)));
    }
    let probability = summary.probability(own.mode().filter(|_| own.elements.is_empty())?)?;
    Some((probability, probability * (1.0 - probability)))
}

impl Gaps {
    fn add_gap(&mut self, gap: f64, variance: f64) {
        if gap.is_finite() {
            self.count += 1.0;
            self.squares += gap * gap;
            self.variances += variance;
        }
    }

    fn add(&mut self, own: &Summary, other: &Summary) {
        if let Some(((centre, _), (found, variance))) = figure(own, own).zip(figure(other, own)) {
            let is_rounding = (found - centre).abs() <= 1e-11 * centre.abs();
            self.add_gap(if is_rounding { 0.0 } else { found - centre }, variance);
        }
        self.elements.resize(own.elements.len(), Gaps::default());
        for (element, gaps) in own.elements.iter().zip(&mut self.elements) {
            if let Ok(place) = other.elements.binary_search_by(|other| other.key.cmp(&element.key)) {
                gaps.add(element, &other.elements[place]);
            }
        }
    }

    /// A gap holds the answer's variance once, and that of a repeat, which is `shrink` times as great. It holds the bias of
    /// small sizes too, which the repeats' own spread would hide.
    fn error(&self, shrink: usize) -> Option<f64> {
        self.mean_square().map(|mean_square| (mean_square / (shrink + 1) as f64).sqrt())
    }

    /// The error of the figure of `summary`, and the effective sample size that this stands for.
    fn error_and_ess(&self, summary: &Summary, shrink: usize) -> Option<(f64, f64)> {
        let (error, (_, variance)) = self.error(shrink).zip(figure(summary, summary))?;
        Some((error, (variance.max(self.variances / self.count) / (error * error)).max(1.0)))
    }

    fn mean_square(&self) -> Option<f64> {
        (self.squares > 0.0).then(|| self.caution() * self.squares / self.count)
    }

    /// With fewer repeats than usual a variance is raised, so that two errors cover as much under Student's t.
    fn caution(&self) -> f64 {
        match self.count as usize {
            count if count <= LEAST_REPEATS => 3.5,
            count if count <= FEW_REPEATS => 1.45,
            _ => 1.0,
        }
    }

    /// The same, for the log of an unbiased estimate. With a variance of v that falls short by about v / 2 (Bérard, Del
    /// Moral and Doucet 2014), so its mean squared error is v + v² / 4, and it is v that shrinks with the size.
    fn error_of_log(&self, shrink: usize) -> Option<f64> {
        let mean_square = self.mean_square()?;
        let variance = 2.0 * mean_square / ((1.0 + mean_square).sqrt() + 1.0) / (shrink + 1) as f64;
        Some((variance + variance * variance / 4.0).sqrt())
    }

    /// Gives the least effective sample size that the repeats show, of `summary` and its usual elements.
    fn widen(self, summary: &mut Summary, shrink: usize) -> f64 {
        let mut least = f64::INFINITY;
        if let Some((error, ess)) = self.error_and_ess(summary, shrink) {
            least = ess;
            summary.mcse = Some(error.max(summary.mcse.unwrap_or(0.0)));
        }
        for (element, gaps) in summary.elements.iter_mut().zip(self.elements) {
            let ess = gaps.widen(&mut element.summary, shrink);
            least = if element.mass > 0.5 { least.min(ess) } else { least };
        }
        if least.is_finite() {
            summary.ess = Some(least.min(summary.ess.unwrap_or(least)));
        }
        least
    }
}
