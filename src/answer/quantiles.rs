//! A fine grid of the quantiles of weighted numbers, found without sorting them all.

use bincode::{Decode, Encode};
use ordered_float::OrderedFloat;

use super::sample::number;
use crate::datum::Datum;

const STEPS: usize = 200;

/// The quantiles at 0, 1/200, ... 1.
#[derive(Clone, Debug, Encode, Decode)]
pub(super) struct Grid(Box<[f64]>);

impl Grid {
    /// Weighs the numbers into narrow buckets, and sorts only the buckets in which a quantile falls.
    pub(super) fn of(values: &[(Datum, f64)]) -> Grid {
        let value_of = |row: &(Datum, f64)| number(&row.0).unwrap_or(f64::NAN);
        let last = (values.len() / 4).clamp(1, 8192);
        let mut pilot: Vec<f64> = values.iter().step_by(values.len() / 64 + 1).map(value_of).collect();
        pilot.sort_unstable_by_key(|&value| OrderedFloat(value));
        let (low, high) = (pilot[pilot.len() / 8], pilot[pilot.len() * 7 / 8]);
        let (start, scale) = (low - (high - low), last as f64 / (3.0 * (high - low)));
        // Any rule that keeps the order will do, so a poor pilot costs time and never accuracy.
        let (start, scale) = if start.is_finite() && scale.is_normal() { (start, scale) } else { (0.0, 1.0) };
        let bucket_of = |value: f64| ((value - start) * scale).min(last as f64) as u16;

        let mut weights = vec![0.0; last + 1];
        let weigh = |row: &(Datum, f64)| {
            let bucket = bucket_of(value_of(row));
            weights[bucket as usize] += row.1;
            bucket
        };
        let buckets: Vec<u16> = values.iter().map(weigh).collect();

        // For each quantile, its bucket and the weight to pass within that.
        let whole: f64 = weights.iter().sum();
        let last_filled = buckets.iter().max().map_or(0, |&bucket| bucket as usize);
        let mut bucket = buckets.iter().min().map_or(0, |&bucket| bucket as usize);
        let (mut below, mut wanted) = (0.0, vec![false; last + 1]);
        let locate = |step: usize| {
            let target = if step == STEPS { f64::INFINITY } else { whole * step as f64 / STEPS as f64 };
            while bucket < last_filled && below + weights[bucket] < target {
                below += weights[bucket];
                bucket += 1;
            }
            wanted[bucket] = true;
            (bucket as u16, target - below)
        };
        let targets: Vec<(u16, f64)> = (0..=STEPS).map(locate).collect();

        let kept = values.iter().zip(&buckets).filter(|(_, bucket)| wanted[**bucket as usize]);
        let mut kept: Vec<(f64, f64)> = kept.map(|(row, _)| (value_of(row), row.1)).collect();
        kept.sort_unstable_by_key(|row| OrderedFloat(row.0));
        let (mut at, mut passed) = (0, 0.0);
        let pick = |(bucket, target): (u16, f64)| {
            while bucket_of(kept[at].0) < bucket {
                (at, passed) = (at + 1, 0.0);
            }
            while passed + kept[at].1 < target && kept.get(at + 1).is_some_and(|next| bucket_of(next.0) == bucket) {
                (at, passed) = (at + 1, passed + kept[at].1);
            }
            kept[at].0
        };
        Grid(targets.into_iter().map(pick).collect())
    }

    pub(super) fn quantile(&self, share: f64) -> f64 {
        let position = share.clamp(0.0, 1.0) * STEPS as f64;
        let (low, high) = (self.0[position.floor() as usize], self.0[position.ceil() as usize]);
        if (position - position.round()).abs() < 1e-9 || !(high - low).is_finite() {
            self.0[position.round() as usize]
        } else {
            low + (high - low) * position.fract()
        }
    }

    pub(super) fn cumulative(&self, limit: f64) -> f64 {
        match self.0.partition_point(|&quantile| quantile <= limit) {
            0 => 0.0,
            reached if reached > STEPS => 1.0,
            reached => {
                let (low, high) = (self.0[reached - 1], self.0[reached]);
                let part = (limit - low) / (high - low);
                ((reached - 1) as f64 + if part.is_finite() { part } else { 0.0 }) / STEPS as f64
            }
        }
    }
}
