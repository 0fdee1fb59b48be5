//! What the rows of a comparison add up to.

use super::{Comparison, Problem, Row};
use crate::answer::Prediction;
use crate::infer::DEFAULT_BUDGET;
use crate::options::Backend;

const MOST_SHOWN: usize = 6;
/// Divergences below this are too small to choose a backend by.
const NEGLIGIBLE: f64 = 1e-3;

impl Row {
    /// The name and the value of each size that it takes to run its backend as it did.
    pub fn sizes(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let options = &self.options;
        let chain = |size: Option<usize>| size.filter(|_| options.backend.is_chain());
        // The marginal filter's own budget is ample, unless the row needed more.
        let particles = options.particles.filter(|&size| !self.exact || size > DEFAULT_BUDGET);
        let sizes = [
            ("samples", options.samples),
            ("particles", particles),
            ("populations", options.populations.filter(|_| !options.backend.is_chain())),
            ("chains", chain(options.chains)),
            ("warmup", chain(options.warmup)),
        ];
        sizes.into_iter().filter_map(|(name, size)| Some((name, size?)))
    }
}

impl Comparison {
    /// Each backend with its rows.
    pub fn by_backend(&self) -> impl Iterator<Item = (Backend, &[Row])> {
        self.rows.chunk_by(|a, b| a.options.backend == b.options.backend).map(|rows| (rows[0].options.backend, rows))
    }

    /// The least size from which the mean divergence stays within epsilon, of the sizes that ended in time.
    pub fn mixing_time(&self, backend: Backend) -> Option<usize> {
        let in_time = |row: &&Row| !matches!(row.problem, Some(Problem::OutOfTime { .. } | Problem::Skipped));
        let falling = self.rows.iter().rev().filter(|row| row.options.backend == backend).filter(in_time);
        falling.take_while(|row| row.mean_jsd.is_some_and(|jsd| jsd <= self.epsilon)).last().map(|row| row.size)
    }

    /// The row to use: an exact one, or else the fastest of those that are about as accurate as the best.
    ///
    /// It goes by the error that was measured, so a backend loses nothing by warning of one. A row that is not sound
    /// counts only if none is, or if it is both faster and more accurate than the choice.
    pub fn recommended(&self) -> Option<&Row> {
        if let Some(exact) = self.rows.iter().find(|row| row.exact) {
            return Some(exact);
        }
        let measured = || self.rows.iter().filter(|row| row.mean_jsd.is_some() && row.seconds.is_some());
        let jsd = |row: &Row| row.mean_jsd.unwrap_or(f64::INFINITY);
        let seconds = |row: &Row| row.seconds.unwrap_or(f64::INFINITY);
        let sound = || measured().filter(|row| self.is_sound(row));
        let Some(best) = sound().map(jsd).reduce(f64::min) else {
            return measured().min_by(|a, b| jsd(a).total_cmp(&jsd(b)));
        };
        let enough = (2.0 * best).max(NEGLIGIBLE);
        let choice = sound().filter(|row| jsd(row) <= enough).min_by(|a, b| seconds(a).total_cmp(&seconds(b)))?;
        let better =
            measured().filter(|row| row.problem.is_none() && jsd(row) < jsd(choice) && seconds(row) < seconds(choice));
        better.min_by(|a, b| jsd(a).total_cmp(&jsd(b))).or(Some(choice))
    }

    /// Whether a row is within epsilon, with no problem, and with no error that its own figures hide.
    pub fn is_sound(&self, row: &Row) -> bool {
        let is_near = row.mean_jsd.is_some_and(|jsd| jsd <= self.epsilon);
        is_near && row.problem.is_none() && (row.disagreement.is_none() || !row.warnings.is_empty())
    }

    /// The largest row of each backend that gave an answer.
    pub fn largest(&self) -> impl Iterator<Item = &Row> {
        self.by_backend().filter_map(|(_, rows)| rows.iter().rfind(|row| row.mean_jsd.is_some()))
    }

    /// A few of the reference's predictions, for a picture: the last of each label that is not certain.
    pub fn shown(&self) -> Vec<&Prediction> {
        let is_open = |each: &&Prediction| {
            each.mass.is_none_or(|mass| mass > 0.1)
                && each.distribution.as_ref().is_none_or(|rows| rows.values().len() > 1)
        };
        let labels = self.reference.predictions.chunk_by(|a, b| a.label == b.label);
        labels.filter_map(|series| series.iter().rfind(is_open)).take(MOST_SHOWN).collect()
    }
}
