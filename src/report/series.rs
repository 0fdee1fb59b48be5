//! Picks out what the table and the page show of an answer.

use crate::{Datum, Prediction, Summary};

/// The predictions of each label.
pub(super) fn by_label(predictions: &[Prediction]) -> impl Iterator<Item = &[Prediction]> {
    predictions.chunk_by(|a, b| a.label == b.label)
}

/// A summary with a name.
pub(super) struct Entry<'a> {
    pub(super) name: String,
    pub(super) mass: Option<f64>,
    pub(super) summary: &'a Summary,
}

impl<'a> Entry<'a> {
    pub(super) fn new(name: String, prediction: &'a Prediction) -> Entry<'a> {
        Entry { name, mass: prediction.mass, summary: prediction }
    }

    /// Its innermost elements, each named by its path; or itself, if it has none.
    pub(super) fn leaves(self) -> Vec<Entry<'a>> {
        if self.summary.elements.is_empty() {
            return vec![self];
        }
        let part = |element: &'a crate::Element| {
            let mass = Some(self.mass.unwrap_or(1.0) * element.mass);
            Entry { name: format!("{}[{}]", self.name, element.key), mass, summary: element }.leaves()
        };
        self.summary.elements.iter().flat_map(part).collect()
    }
}

/// The `count` most probable rows, in the order that they had.
pub(super) fn likeliest<'a>(rows: impl IntoIterator<Item = (&'a Datum, f64)>, count: usize) -> Vec<(&'a Datum, f64)> {
    let mut rows: Vec<_> = rows.into_iter().enumerate().collect();
    if rows.len() > count {
        rows.select_nth_unstable_by(count, |(first, a), (second, b)| b.1.total_cmp(&a.1).then(first.cmp(second)));
        rows.truncate(count);
        rows.sort_unstable_by_key(|row| row.0);
    }
    rows.into_iter().map(|row| row.1).collect()
}

/// Whether `count` bars would show a posterior better than its moments do.
pub(super) fn suits_bars(summary: &Summary, count: usize) -> bool {
    let Some(rows) = &summary.distribution else { return false };
    let is_sampled = summary.ess.is_some() || summary.fit().is_some();
    if summary.is_numeric() {
        let is_continuous =
            is_sampled && rows.values().len() > count && rows.iter().any(|row| matches!(row.0, Datum::Float(_)));
        !is_continuous && likeliest(rows, count).iter().map(|row| row.1).sum::<f64>() > 0.95
    } else {
        true
    }
}
