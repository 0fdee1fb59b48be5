//! Charts of predictions: bars, histograms, traces, bands and heat maps.

use indexmap::IndexMap;

use super::chart::{Chart, Colour, GREY, Mark, PALETTE, Point};
use crate::report::axis::Axis;
use crate::report::bins::Bins;
use crate::report::series::{Entry, likeliest, suits_bars};
use crate::report::table::shorten;
use crate::{Datum, Prediction, Summary};

const BLUE: Colour = PALETTE[0];
const MOST_VALUES: usize = 12;
const MOST_ELEMENTS: usize = 12;
/// A longer series is thinned in a band, and averaged in a heat map.
const MOST_STEPS: usize = 200;
/// A density in closed form is drawn as so many straight lines.
const CURVE_STEPS: usize = 120;
const WIDEST_LABEL: usize = 24;

/// Another estimate of a posterior, to draw over it.
pub(super) type Overlay<'a> = (String, Colour, &'a Summary);

/// The charts for the predictions of one label.
pub(super) fn of_label(steps: &[Prediction]) -> Vec<Chart> {
    let label = steps[0].label.to_string();
    let mut parts: IndexMap<String, Vec<(f64, &Summary)>> = IndexMap::new();
    for step in steps {
        for leaf in Entry::new(label.clone(), step).leaves() {
            parts.entry(leaf.name).or_default().push((step.index as f64, leaf.summary));
        }
    }
    let charts = |(name, steps): (&String, &Vec<(f64, &Summary)>)| match steps[..] {
        [(_, summary)] => [posterior(name, summary, &[]), trace(name, summary)],
        _ if steps.iter().all(|step| step.1.mean.is_some()) => [Some(band(name, steps)), None],
        _ => [heat_map(name, steps), None],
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

fn band(name: &str, steps: &[(f64, &Summary)]) -> Chart {
    let steps: Vec<_> = steps.iter().step_by(steps.len().div_ceil(2 * MOST_STEPS)).collect();
    let course = |figure: &dyn Fn(&Summary) -> Option<f64>| -> Vec<Point> {
        steps.iter().filter_map(|(index, summary)| Some((*index, figure(summary)?))).collect()
    };
    let outline = |share: f64| {
        let upper = course(&|summary| summary.quantile(1.0 - share));
        [course(&|summary| summary.quantile(share)), upper.into_iter().rev().collect()].concat()
    };
    let (means, wide) = (course(&|summary| summary.mean), outline(0.05));
    let time = Axis::whole("step", steps.iter().map(|step| step.0));
    if wide.is_empty() {
        let floor = [(time.high, 0.0), (time.low, 0.0)];
        let marks = vec![Mark::Area([&means[..], &floor].concat(), BLUE, 0.2), Mark::Line(means, BLUE)];
        return Chart { marks, ..Chart::new(name, time, Axis::linear("probability of true", [0.0, 1.0])) };
    }
    let values = Axis::linear("", wide.iter().chain(&means).map(|point| point.1));
    let marks = vec![Mark::Area(wide, BLUE, 0.16), Mark::Area(outline(0.25), BLUE, 0.25), Mark::Line(means, BLUE)];
    let caption = vec!["The mean, and the central 50% and 90%.".to_owned()];
    Chart { marks, caption, ..Chart::new(name, time, values) }
}

fn heat_map(name: &str, steps: &[(f64, &Summary)]) -> Option<Chart> {
    fn totals<'a>(steps: &[(f64, &'a Summary)]) -> IndexMap<&'a Datum, f64> {
        let mut totals = IndexMap::new();
        for (value, chance) in steps.iter().flat_map(|step| step.1.distribution.iter().flatten()) {
            *totals.entry(value).or_default() += chance / steps.len() as f64;
        }
        totals
    }
    let rows: Vec<_> = totals(steps).into_iter().collect();
    let shown = Some(likeliest(rows.iter().copied(), MOST_VALUES)).filter(|shown| !shown.is_empty())?;
    if shown.iter().map(|row| row.1).sum::<f64>() < 0.5 {
        return Some(variety(name, steps));
    }
    let mut marks = Vec::new();
    for column in steps.chunks(steps.len().div_ceil(MOST_STEPS)) {
        let (chances, start, end) = (totals(column), column[0].0 - 0.5, column[column.len() - 1].0 + 0.5);
        for (place, row) in (0..).map(f64::from).zip(&shown) {
            let chance = chances.get(&row.0).filter(|&&chance| chance > 0.005);
            marks.extend(chance.map(|&chance| Mark::Block([(start, place - 0.5), (end, place + 0.5)], BLUE, chance)));
        }
    }
    let (values, mut caption) = value_axis(shown.iter().map(|row| row.0), rows.len());
    caption.insert(0, "The darker, the more probable.".to_owned());
    let time = Axis::whole("step", steps.iter().flat_map(|step| [step.0 - 0.5, step.0 + 0.5]));
    Some(Chart { marks, caption, ..Chart::new(name, time, values) })
}

/// For a series with so many values that a heat map of the likeliest would be all but blank.
fn variety(name: &str, steps: &[(f64, &Summary)]) -> Chart {
    let size = |step: &(f64, &Summary)| Some((step.0, step.1.distribution.as_ref()?.values().len() as f64));
    let sizes: Vec<Point> = steps.iter().step_by(steps.len().div_ceil(2 * MOST_STEPS)).filter_map(size).collect();
    let time = Axis::whole("step", sizes.iter().map(|point| point.0));
    let values = Axis::whole("distinct values", sizes.iter().map(|point| point.1).chain([0.0]));
    let caption = vec!["There are too many values to draw.".to_owned()];
    Chart { marks: vec![Mark::Line(sizes, BLUE)], caption, ..Chart::new(name, time, values) }
}

/// An axis of values from the top down. Long ones are numbered, and spelt out in the caption that comes with it.
fn value_axis<'a>(values: impl Iterator<Item = &'a Datum>, total: usize) -> (Axis, Vec<String>) {
    let mut names: Vec<String> = values.map(Datum::to_string).collect();
    let mut caption = Vec::new();
    if total > names.len() {
        caption.push(format!("The {} most probable of {total} values.", names.len()));
    }
    if names.iter().any(|name| name.chars().count() > WIDEST_LABEL) {
        for (number, name) in names.iter_mut().enumerate() {
            caption.push(format!("#{}: {}", number + 1, shorten(name, 1000)));
            *name = format!("#{}", number + 1);
        }
    }
    (Axis::named("", names).reversed(), caption)
}
