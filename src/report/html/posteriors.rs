//! Charts of predictions: bars, histograms and traces.

use indexmap::IndexMap;

use super::chart::{BLUE, Chart, Colour, GREY, Mark, PALETTE, Point, value_axis};
use super::series::of_series;
use crate::report::axis::Axis;
use crate::report::bins::Bins;
use crate::report::series::{Entry, likeliest, suits_bars};
use crate::{Answer, Prediction, Summary};

const MOST_VALUES: usize = 12;
const MOST_ELEMENTS: usize = 12;
/// A density in closed form is drawn as so many straight lines.
const CURVE_STEPS: usize = 120;

/// Another estimate of a posterior, to draw over it.
pub(super) type Overlay<'a> = (String, Colour, &'a Summary);

/// The charts for the predictions of one label of `answer`.
pub(super) fn of_label(steps: &[Prediction], answer: &Answer) -> Vec<Chart> {
    let truth = answer.accuracies.iter().find(|accuracy| accuracy.label == steps[0].label);
    let label = steps[0].label.to_string();
    let mut parts: IndexMap<String, Vec<(f64, &Summary)>> = IndexMap::new();
    for step in steps {
        for leaf in Entry::new(label.clone(), step).leaves() {
            parts.entry(leaf.name).or_default().push((step.index as f64, leaf.summary));
        }
    }
    let charts = |(name, steps): (&String, &Vec<(f64, &Summary)>)| match steps[..] {
        [(_, summary)] => [posterior(name, summary, &[]), trace(name, summary)],
        _ => [of_series(name, steps, &answer.timelines, truth.filter(|_| *name == label)), None],
    };
    let mut charts: Vec<Chart> = parts.iter().take(MOST_ELEMENTS).flat_map(charts).flatten().collect();
    if let Some(last) = charts.last_mut().filter(|_| parts.len() > MOST_ELEMENTS) {
        last.caption.push(format!("{} more elements of {label} are not drawn.", parts.len() - MOST_ELEMENTS));
    }
    charts
}

/// Bars, a histogram or a density, which are grey if other estimates are drawn over them.
pub(super) fn posterior(name: &str, summary: &Summary, overlays: &[Overlay]) -> Option<Chart> {
    let colour = if overlays.is_empty() { BLUE } else { GREY };
    let histogram = (!suits_bars(summary, MOST_VALUES)).then(|| histogram(name, summary, colour, overlays));
    let mut chart = histogram.flatten().or_else(|| bars(name, summary, colour, overlays))?;
    if !overlays.is_empty() {
        chart.key.push(("reference".to_owned(), colour));
        chart.key.extend(overlays.iter().map(|(name, colour, _)| (name.clone(), *colour)));
    }
    Some(chart)
}

fn bars(name: &str, summary: &Summary, colour: Colour, overlays: &[Overlay]) -> Option<Chart> {
    let rows = summary.distribution.as_ref()?;
    let shown = likeliest(rows, MOST_VALUES);
    let mut marks = Vec::new();
    let mut greatest: f64 = 0.0;
    for (place, (value, chance)) in (0..).map(f64::from).zip(shown.iter().copied()) {
        marks.push(Mark::Block([(0.0, place - 0.38), (chance, place + 0.38)], colour, 0.55));
        greatest = greatest.max(chance);
        for (number, (_, colour, other)) in overlays.iter().enumerate() {
            let (chance, offset) =
                (other.probability(value).unwrap_or(0.0), (number as f64 + 0.5) / overlays.len() as f64);
            marks.push(Mark::Dot((chance, place + 0.7 * (offset - 0.5)), *colour));
            greatest = greatest.max(chance);
        }
    }
    let (values, caption) = value_axis(shown.iter().map(|row| row.0), rows.values().len());
    Some(Chart {
        marks,
        caption,
        ..Chart::new(name, Axis::linear("probability", [0.0, (1.05 * greatest).min(1.0)]), values)
    })
}

fn histogram(name: &str, summary: &Summary, colour: Colour, overlays: &[Overlay]) -> Option<Chart> {
    let bins = Bins::covering([summary].into_iter(), 30)?;
    let density = |summary| -> Option<Vec<Point>> {
        let point = |(edges, chance): (&[f64], f64)| (edges[0].midpoint(edges[1]), chance / (edges[1] - edges[0]));
        Some(bins.edges.windows(2).zip(bins.heights(summary)?).map(point).collect())
    };
    let own = density(summary)?;
    let (low, high) = (bins.edges[0], bins.edges[bins.edges.len() - 1]);
    let points = (0..=CURVE_STEPS).map(|step| low + (high - low) * step as f64 / CURVE_STEPS as f64);
    let curve: Option<Vec<Point>> = points.map(|x| Some((x, summary.density(x)?))).collect();
    let tallest = |points: &[Point]| points.iter().map(|point| point.1).fold(0.0, f64::max);
    // A density may have a pole, and leaves out any value that has a probability of its own.
    let curve = curve.filter(|curve| (0.9..3.0).contains(&(tallest(curve) / tallest(&own))));
    let peak = tallest(curve.as_ref().unwrap_or(&own));
    let block = |(edges, point): (&[f64], &Point)| Mark::Block([(edges[0], 0.0), (edges[1], point.1)], colour, 0.55);
    let lines = overlays.iter().filter_map(|(_, colour, other)| Some(Mark::Line(density(other)?, *colour)));
    let shapes = match curve {
        Some(curve) => {
            vec![Mark::Area([&curve[..], &[(high, 0.0), (low, 0.0)]].concat(), colour, 0.3), Mark::Line(curve, colour)]
        }
        None => bins.edges.windows(2).zip(&own).map(block).collect(),
    };
    let marks = shapes.into_iter().chain(lines).collect();
    let height = Axis::linear("density", [0.0, peak * if overlays.is_empty() { 1.05 } else { 1.4 }]);
    Some(Chart { marks, ..Chart::new(name, Axis::linear("", bins.edges.iter().copied()), height) })
}

fn trace(name: &str, summary: &Summary) -> Option<Chart> {
    let length = summary.trace.first().filter(|_| summary.is_numeric())?.len() as f64;
    let progress = Axis::linear("% of the chain", [0.0, 100.0]);
    let mut chart = Chart::new(format!("{name}, by chain"), progress, Axis::linear("", summary.trace.concat()));
    for (number, (draws, colour)) in summary.trace.iter().zip(PALETTE).enumerate() {
        let points = draws.iter().enumerate().map(|(place, &draw)| (100.0 * place as f64 / length, draw));
        chart.marks.push(Mark::Line(points.collect(), colour));
        chart.key.push((format!("chain {}", number + 1), colour));
    }
    Some(chart)
}
