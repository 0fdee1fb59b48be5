//! Leave-one-out cross-validation by Pareto smoothed importance sampling (Vehtari, Gelman and Gabry 2017; Vehtari, Simpson,
//! Gelman, Yao and Gabry 2024).

use bincode::{Decode, Encode};

use crate::math::{
    Column, Elementary, Polynomial, exp, exp_m1, fill_rows, greatest, ln, ln_1p, log_sum_exp, log10, sum,
};

/// A tail with fewer ratios than this cannot be fitted.
const LEAST_TAIL: usize = 5;

/// How well the model predicts one observation that it has not seen.
#[derive(Clone, Copy, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct PointwiseLoo {
    /// The log of its predictive density, given all the other observations.
    pub elpd: f64,
    /// The same, given this one too.
    pub lpd: f64,
    /// The shape of the tail of the importance ratios. It is NaN if they have none, since the greatest is common.
    pub pareto_k: f64,
}

/// How well the model predicts new observations.
#[derive(Clone, Copy, Debug, serde::Serialize, Encode, Decode)]
#[non_exhaustive]
pub struct Loo {
    /// The expected log predictive density, summed over the observations. Of two models, the greater is better.
    pub elpd: f64,
    /// Its standard error.
    pub standard_error: f64,
    /// The effective number of parameters.
    pub p_loo: f64,
    /// The Pareto k above which an observation's estimate is unreliable, for this number of draws.
    pub greatest_good_k: f64,
    /// How many observations are above it.
    pub unreliable: usize,
}

impl PointwiseLoo {
    /// From the observation's log likelihood under each of some draws from the posterior. There must be at least one.
    pub fn of(log_likelihoods: &[f64]) -> PointwiseLoo {
        let mut log_ratios: Vec<f64> = log_likelihoods.iter().map(|log| -log).collect();
        let scale = greatest(&log_ratios);
        log_ratios.iter_mut().for_each(|log| *log -= scale);
        let count = log_ratios.len() as f64;
        let longest = ((0.2 * count).min(3.0 * count.sqrt()).ceil() as usize).min(log_ratios.len() - 1);
        let start = log_ratios.len() - longest;
        let cutoff = log_ratios.select_nth_unstable_by(start - 1, f64::total_cmp).1.max(ln(f64::MIN_POSITIVE));
        log_ratios[start..].sort_unstable_by(f64::total_cmp);
        let start = start + log_ratios[start..].partition_point(|&log| log <= cutoff);
        let raw = log_ratios[start..].to_vec();
        let pareto_k = smooth(&mut log_ratios[start..], cutoff);
        // A ratio times its likelihood is the same for each draw, unless the ratio has been smoothed.
        let changes: f64 = log_ratios[start..].iter().zip(raw).map(|(smoothed, raw)| exp(smoothed - raw)).sum();
        let elpd = ln(start as f64 + changes) - scale - log_sum_exp(&log_ratios);
        PointwiseLoo { elpd, lpd: log_sum_exp(log_likelihoods) - ln(count), pareto_k }
    }
}

/// Replaces the rising `tail` of log ratios by the quantiles of the Pareto distribution that fits it, and gives its shape.
fn smooth(tail: &mut [f64], cutoff: f64) -> f64 {
    // The ratios of a discrete posterior take a few values, and a greatest one that recurs is a bound.
    let is_bounded = tail.len() >= LEAST_TAIL && tail[tail.len() / 2] == tail[tail.len() - 1];
    if tail.is_empty() || is_bounded {
        return f64::NAN;
    }
    if tail.len() < LEAST_TAIL {
        return f64::INFINITY;
    }
    let floor = exp(cutoff);
    let (shape, scale) = fit_pareto(&tail.iter().map(|&log| exp(log) - floor).collect::<Vec<_>>());
    if shape.is_finite() && scale > 0.0 {
        let count = tail.len() as f64;
        for (rank, log) in tail.iter_mut().enumerate() {
            let hazard = -ln_1p(-(rank as f64 + 0.5) / count);
            let quantile = if shape == 0.0 { hazard } else { exp_m1(shape * hazard) / shape };
            *log = ln(floor + scale * quantile).min(0.0);
        }
    }
    shape
}

/// The shape and scale of a generalised Pareto distribution, from rising `excesses` (Zhang and Stephens 2009).
fn fit_pareto(excesses: &[f64]) -> (f64, f64) {
    let count = excesses.len() as f64;
    let mut logs = vec![0.0; excesses.len()];
    let mut shape_at = |slope: f64| {
        fill_rows(
            [Column::Each(excesses)],
            &mut logs,
            #[inline(always)]
            |[excess]| Polynomial::ln_1p(-slope * excess),
        );
        sum(&logs) / count
    };
    let quartile = excesses[(count / 4.0 + 0.5) as usize - 1];
    let points = 30 + count.sqrt() as u32;
    let slope = |point: u32| {
        let step = 1.0 - (f64::from(points) / (f64::from(point) + 0.5)).sqrt();
        1.0 / excesses[excesses.len() - 1] + step / (3.0 * quartile)
    };
    let profile = |slope: f64| {
        let shape = shape_at(slope);
        count * (ln(-slope / shape) - shape - 1.0)
    };
    let profiles: Vec<f64> = (0..points).map(slope).map(profile).collect();
    let log_total = log_sum_exp(&profiles);
    let mean_slope: f64 = (0..points).zip(profiles).map(|(point, log)| slope(point) * exp(log - log_total)).sum();
    let shape = shape_at(mean_slope);
    // A weak prior, worth ten ratios, draws the shape towards 0.5.
    ((count * shape + 5.0) / (count + 10.0), -shape / mean_slope)
}

impl Loo {
    /// The sum over the observations, each of which was scored under so many `draws`.
    pub fn of(pointwise: &[PointwiseLoo], draws: usize) -> Loo {
        let elpd: f64 = pointwise.iter().map(|point| point.elpd).sum();
        let mean = elpd / pointwise.len() as f64;
        let greatest_good_k = (1.0 - 1.0 / log10(draws as f64)).min(0.7);
        Loo {
            elpd,
            standard_error: pointwise.iter().map(|point| (point.elpd - mean).powi(2)).sum::<f64>().sqrt(),
            p_loo: pointwise.iter().map(|point| point.lpd).sum::<f64>() - elpd,
            greatest_good_k,
            unreliable: pointwise.iter().filter(|point| point.pareto_k > greatest_good_k).count(),
        }
    }
}
