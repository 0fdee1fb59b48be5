//! Charts of time series, as wide as the page: bands and heat maps.

use indexmap::IndexMap;

use super::chart::{BLUE, Chart, Mark, PALETTE, Point, value_axis};
use crate::report::axis::Axis;
use crate::report::cells::bare;
use crate::report::series::likeliest;
use crate::report::table::shorten;
use crate::{Accuracy, Datum, Summary, Timeline};

const MOST_ROWS: usize = 60;
/// A longer series is thinned in a band, and averaged in a heat map.
const MOST_STEPS: usize = 500;
const ROW_HEIGHT: u32 = 20;

/// The posterior at each index.
pub(super) type Steps<'a> = [(f64, &'a Summary)];

/// The chart for one element of a series, with any true labels of it beneath its values.
pub(super) fn of_series(name: &str, steps: &Steps, timelines: &[Timeline], truth: Option<&Accuracy>) -> Option<Chart> {
    let time = time_axis(steps, timelines.iter().find(|timeline| timeline.times.len() == steps.len()));
    let is_numeric = steps.iter().all(|step| step.1.mean.is_some());
    let chart =
        if is_numeric && truth.is_none() { band(name, steps, &time) } else { heat_map(name, steps, &time, truth)? };
    Some(Chart { is_wide: true, ..chart })
}

/// The steps lie evenly, and their ticks show the data's own times if there are any.
fn time_axis(steps: &Steps, timeline: Option<&Timeline>) -> Axis {
    let mut axis = Axis::whole("step", steps.iter().flat_map(|step| [step.0 - 0.5, step.0 + 0.5]));
    if let Some(Timeline { name, times }) = timeline {
        axis.title.clone_from(name);
        for (place, text) in &mut axis.ticks {
            let time = times.get(place.round() as usize).filter(|time| **time != Datum::Nil);
            *text = time.map(|time| shorten(&bare(time), 20)).unwrap_or_default();
        }
    }
    axis
}

fn band(name: &str, steps: &Steps, time: &Axis) -> Chart {
    let steps: Vec<_> = steps.iter().step_by(steps.len().div_ceil(2 * MOST_STEPS)).collect();
    let course = |figure: &dyn Fn(&Summary) -> Option<f64>| -> Vec<Point> {
        steps.iter().filter_map(|(index, summary)| Some((*index, figure(summary)?))).collect()
    };
    let outline = |share: f64| {
        let upper = course(&|summary| summary.quantile(1.0 - share));
        [course(&|summary| summary.quantile(share)), upper.into_iter().rev().collect()].concat()
    };
    let (means, wide) = (course(&|summary| summary.mean), outline(0.05));
    if wide.is_empty() {
        let floor = [(steps[steps.len() - 1].0, 0.0), (steps[0].0, 0.0)];
        let marks = vec![Mark::Area([&means[..], &floor].concat(), BLUE, 0.2), Mark::Line(means, BLUE)];
        return Chart { marks, ..Chart::new(name, time.clone(), Axis::linear("probability of true", [0.0, 1.0])) };
    }
    let values = Axis::linear("", wide.iter().chain(&means).map(|point| point.1));
    let marks = vec![Mark::Area(wide, BLUE, 0.16), Mark::Area(outline(0.25), BLUE, 0.25), Mark::Line(means, BLUE)];
    let caption = vec!["The mean, and the central 50% and 90%.".to_owned()];
    Chart { marks, caption, ..Chart::new(name, time.clone(), values) }
}

/// The mean probability of each value over `steps`.
fn shares<'a>(steps: &Steps<'a>) -> IndexMap<&'a Datum, f64> {
    let mut shares = IndexMap::new();
    for (value, chance) in steps.iter().flat_map(|step| step.1.distribution.iter().flatten()) {
        *shares.entry(value).or_default() += chance / steps.len() as f64;
    }
    shares
}

fn heat_map<'a>(name: &str, steps: &Steps<'a>, time: &Axis, truth: Option<&'a Accuracy>) -> Option<Chart> {
    let mut rows = shares(steps);
    for class in truth.iter().flat_map(|truth| &truth.classes) {
        *rows.entry(class).or_default() += 1.0;
    }
    let shown = likeliest(rows.iter().map(|(&value, &share)| (value, share)), MOST_ROWS);
    if shown.iter().map(|row| row.1).sum::<f64>() < 0.5 {
        return (!shown.is_empty()).then(|| variety(name, steps, time));
    }
    // The true labels take the lowest third of each row.
    let foot = if truth.is_some() { 0.15 } else { 0.5 };
    let mut marks = Vec::new();
    let stride = steps.len().div_ceil(MOST_STEPS);
    for (number, column) in steps.chunks(stride).enumerate() {
        let (chances, start, end) = (shares(column), column[0].0 - 0.5, column[column.len() - 1].0 + 0.5);
        for (place, &(value, _)) in (0..).map(f64::from).zip(&shown) {
            let chance = chances.get(value).filter(|&&chance| chance > 0.005);
            marks.extend(chance.map(|&chance| Mark::Block([(start, place - 0.5), (end, place + foot)], BLUE, chance)));
            let Some(Accuracy { classes, truth, .. }) = truth else { continue };
            let labels = truth.iter().skip(number * stride).take(stride).flatten();
            let share = labels.filter(|&&class| classes[class] == *value).count() as f64 / column.len() as f64;
            let corners = [(start, place + foot), (end, place + 0.45)];
            marks.extend((share > 0.0).then_some(Mark::Block(corners, PALETTE[1], share)));
        }
    }
    let (values, mut caption) = value_axis(shown.iter().map(|row| row.0), rows.len());
    caption.insert(0, "The darker, the more probable.".to_owned());
    let key = truth.map(|_| vec![("posterior".to_owned(), BLUE), ("true".to_owned(), PALETTE[1])]).unwrap_or_default();
    let height = 120 + ROW_HEIGHT * shown.len().max(6) as u32;
    Some(Chart { marks, caption, key, height, ..Chart::new(name, time.clone(), values) })
}

/// For a series with so many values that a heat map of the likeliest would be all but blank.
fn variety(name: &str, steps: &Steps, time: &Axis) -> Chart {
    let size = |step: &(f64, &Summary)| Some((step.0, step.1.distribution.as_ref()?.shares().len() as f64));
    let sizes: Vec<Point> = steps.iter().step_by(steps.len().div_ceil(2 * MOST_STEPS)).filter_map(size).collect();
    let values = Axis::whole("distinct values", sizes.iter().map(|point| point.1).chain([0.0]));
    let caption = vec!["There are too many values to draw.".to_owned()];
    Chart { marks: vec![Mark::Line(sizes, BLUE)], caption, ..Chart::new(name, time.clone(), values) }
}
