//! Charts of the errors and times in a comparison, and across a sweep.

use super::chart::{Chart, Colour, Mark, PALETTE, Point, VIOLET};
use super::posteriors::{Overlay, posterior};
use crate::report::axis::Axis;
use crate::report::comparison::Case;
use crate::report::figures::{count, duration, significant};
use crate::report::series::Entry;
use crate::{Backend, Comparison, Row};

type Curve = (String, Colour, Vec<Point>);
/// Makes an axis that covers some values.
type Scale<'a> = &'a dyn Fn(&[f64]) -> Axis;

/// The size at which a sweep's points are set side by side, or else the nearest to it.
const USUAL_SIZE: usize = 10_000;

pub(super) fn of_comparison(comparison: &Comparison) -> Vec<Chart> {
    let against = |measure: fn(&Row) -> Option<f64>| {
        comparison
            .by_backend()
            .map(move |(backend, rows)| (backend.to_string(), colour(backend), errors(rows, measure)))
    };
    let by_step = comparison.largest().map(|row| {
        let points = row.jsd_by_step.iter().enumerate().map(|(step, &jsd)| (step as f64, jsd));
        (sized_name(row), colour(row.options.backend), points.collect())
    });
    let steps: Scale = &|steps| Axis::whole("step", steps.iter().copied());
    let charts = [
        curves("Error against size", against(|row| Some(row.size as f64)), &sizes, &divergences),
        curves("Error against time", against(|row| row.seconds), &times, &divergences),
        curves("Error by time step", by_step, steps, &divergences),
    ];
    charts.into_iter().flatten().collect()
}

/// A few of the reference's posteriors, under those of each backend at its largest size.
pub(super) fn overlaid<'a>(comparison: &'a Comparison) -> Vec<Chart> {
    let mut charts = Vec::new();
    for truth in comparison.shown() {
        for leaf in Entry::new(truth.name(), truth).leaves().iter().take(2) {
            let overlay = |row: &'a Row| -> Option<Overlay<'a>> {
                let own = row.shown.iter().find(|own| own.is_at(truth))?;
                let own = Entry::new(truth.name(), own).leaves().into_iter().find(|own| own.name == leaf.name)?;
                Some((sized_name(row), colour(row.options.backend), own.summary))
            };
            let overlays: Vec<Overlay> = comparison.largest().filter_map(overlay).collect();
            charts.extend(posterior(&leaf.name, leaf.summary, &overlays));
        }
    }
    charts
}

pub(super) fn of_sweep(cases: &[Case]) -> Vec<Chart> {
    let settings: Vec<&(String, String)> = cases.iter().filter_map(|case| case.setting.first()).collect();
    let (Some((name, _)), Some(Case { comparison: first, .. })) = (settings.first(), cases.first()) else {
        return Vec::new();
    };
    let numbers: Option<Vec<f64>> = settings.iter().map(|setting| setting.1.parse().ok()).collect();
    let places = numbers.clone().unwrap_or_else(|| (0..cases.len()).map(|place| place as f64).collect());
    let swept: Scale = &|_| match &numbers {
        Some(numbers) if numbers.iter().all(|number| number.fract() == 0.0) => Axis::whole(name, numbers.clone()),
        Some(numbers) => Axis::linear(name, numbers.clone()),
        None => Axis::named(name, settings.iter().map(|setting| tail(&setting.1, 54 / cases.len()))),
    };
    let across = |measure: &dyn Fn(&Comparison, Backend) -> Option<f64>| -> Vec<Curve> {
        let point = |backend, (case, place): (&Case, &f64)| Some((*place, measure(&case.comparison, backend)?));
        let points = |backend| cases.iter().zip(&places).filter_map(|each| point(backend, each)).collect();
        first.by_backend().map(|(backend, _)| (backend.to_string(), colour(backend), points(backend))).collect()
    };
    let size = first.rows.iter().map(|row| row.size).min_by_key(|size| size.abs_diff(USUAL_SIZE)).unwrap_or(USUAL_SIZE);
    let at_size = |measure: fn(&Row) -> Option<f64>| {
        across(&|comparison, backend| measure(rows_of(comparison, backend).iter().find(|row| row.size == size)?))
    };
    let has_ladder = first.rows.iter().any(|row| row.size != size);
    let mixing = across(&|comparison, backend| Some(comparison.mixing_time(backend)? as f64));
    let mut charts = vec![
        curves(&format!("Error at size {}", count(size)), at_size(|row| row.mean_jsd), swept, &divergences),
        curves(&format!("Time at size {}", count(size)), at_size(|row| row.seconds), swept, &times),
        curves(&format!("Mixing time for a mean JSD of {}", first.epsilon), mixing, swept, &sizes)
            .filter(|_| has_ladder),
    ];
    for (backend, _) in first.by_backend() {
        let curve = |((case, setting), colour): ((&Case, &&(String, String)), Colour)| {
            let points = errors(rows_of(&case.comparison, backend), |row| Some(row.size as f64));
            (format!("{name} = {}", tail(&setting.1, 16)), colour, points)
        };
        let by_setting = cases.iter().zip(&settings).zip(PALETTE.into_iter().cycle()).map(curve);
        charts.push(curves(&format!("Error of {backend} against size"), by_setting, &sizes, &divergences));
    }
    charts.into_iter().flatten().collect()
}

fn curves(title: &str, curves: impl IntoIterator<Item = Curve>, x: Scale, y: Scale) -> Option<Chart> {
    let curves: Vec<Curve> = curves.into_iter().filter(|curve| !curve.2.is_empty()).collect();
    let (xs, ys): (Vec<f64>, Vec<f64>) = curves.iter().flat_map(|curve| curve.2.iter().copied()).unzip();
    let mut chart = xs.iter().any(|x| *x != xs[0]).then(|| Chart::new(title, x(&xs), y(&ys)))?;
    for (name, colour, points) in curves {
        chart.key.push((name, colour));
        let thinned = || points.iter().step_by(points.len().div_ceil(400)).copied().collect();
        chart.marks.push(if points.len() > 20 { Mark::Line(thinned(), colour) } else { Mark::Curve(points, colour) });
    }
    Some(chart)
}

fn errors(rows: &[Row], against: fn(&Row) -> Option<f64>) -> Vec<Point> {
    rows.iter().filter_map(|row| against(row).zip(row.mean_jsd)).collect()
}

fn rows_of(comparison: &Comparison, backend: Backend) -> &[Row] {
    comparison.by_backend().find(|each| each.0 == backend).map_or(&[], |each| each.1)
}

fn sizes(values: &[f64]) -> Axis {
    Axis::logarithmic("size", values.iter().copied(), |size| count(size.round() as usize))
}

fn times(values: &[f64]) -> Axis {
    Axis::logarithmic("time", values.iter().copied(), duration)
}

fn divergences(values: &[f64]) -> Axis {
    Axis::logarithmic("mean JSD, nats", values.iter().copied(), |jsd| significant(jsd, 1))
}

fn sized_name(row: &Row) -> String {
    format!("{} {}", row.options.backend, count(row.size))
}

/// The end of `text`, which is where the names of data files differ.
fn tail(text: &str, length: usize) -> String {
    let cut = text.chars().count().saturating_sub(length);
    "…".chars().take(cut).chain(text.chars().skip(cut)).collect()
}

/// Each backend keeps its colour in every chart.
fn colour(backend: Backend) -> Colour {
    use Backend::*;
    let order = [Marginal, Smc, Pimh, Pgibbs, Mh, Importance, Rejection, Nuts];
    order.iter().position(|&each| each == backend).map_or(VIOLET, |place| PALETTE[place])
}
