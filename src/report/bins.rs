//! Equal bins for drawing numeric posteriors on one scale.

use crate::{Datum, Summary};

pub(super) struct Bins {
    /// Rising, and one more than there are bins.
    pub(super) edges: Vec<f64>,
}

impl Bins {
    /// At most `most` bins over all but the far tails of `summaries`. Each bin holds equally many integers.
    pub(super) fn covering<'a>(summaries: impl Iterator<Item = &'a Summary>, most: usize) -> Option<Bins> {
        let (mut low, mut high, mut integers) = (f64::INFINITY, f64::NEG_INFINITY, true);
        for summary in summaries.filter(|summary| summary.is_numeric()) {
            let finite =
                |shares: [f64; 3]| shares.iter().filter_map(|&share| summary.quantile(share)).find(|q| q.is_finite());
            let [Some(start), Some(lower), Some(upper), Some(end)] =
                [[0.005, 0.05, 0.5], [0.1, 0.25, 0.5], [0.9, 0.75, 0.5], [0.995, 0.95, 0.5]].map(finite)
            else {
                continue;
            };
            // A heavy tail would squeeze everything else into one bin.
            let reach = if upper > lower { 1.5 * (upper - lower) } else { f64::INFINITY };
            (low, high) = (low.min(start.max(lower - reach)), high.max(end.min(upper + reach)));
            integers &=
                summary.distribution.as_ref().is_some_and(|rows| rows.iter().all(|row| matches!(row.0, Datum::Int(_))));
        }
        if !(high > low && (high - low).is_finite()) {
            return None;
        }
        let (start, step, count) = if integers {
            let span = high.floor() - low.ceil() + 1.0;
            let step = (span / most as f64).ceil();
            (low.ceil() - 0.5, step, (span / step).ceil() as usize)
        } else {
            let margin = (high - low) * 1e-6;
            (low - margin, (high - low + 2.0 * margin) / most as f64, most)
        };
        Some(Bins { edges: (0..=count).map(|edge| start + step * edge as f64).collect() })
    }

    /// The probability in each bin.
    pub(super) fn heights(&self, summary: &Summary) -> Option<Vec<f64>> {
        Some(summary.binned(&self.edges)?[1..self.edges.len()].to_vec())
    }
}
