//! The page for the weights that were learnt from an agent's episodes.

use std::io::{self, Write};

use super::chart::{Chart, GREY, Mark, PALETTE, Point};
use super::file_name;
use super::page::Page;
use crate::Source;
use crate::report::axis::Axis;
use crate::report::table::shorten;

const MOST_ROWS: usize = 30;
const ROW_HEIGHT: u32 = 22;

/// What a fit says of one weight.
#[derive(Clone, Debug, PartialEq)]
pub struct LearntWeight {
    /// Its feature.
    pub name: String,
    /// Its value.
    pub weight: Option<f64>,
    /// Its standard error.
    pub error: Option<f64>,
    /// The feature's count in an average episode.
    pub demonstrated: Option<f64>,
    /// What the policy expects of that.
    pub expected: Option<f64>,
}

/// What the page shows.
pub struct LearntPage<'a> {
    /// How the fit ended.
    pub verdict: &'a str,
    /// The sizes of the problem, and the held-out loss.
    pub facts: &'a [String],
    /// As sentences.
    pub warnings: &'a [String],
    /// In the order to draw them.
    pub weights: &'a [LearntWeight],
    /// The same figures as text.
    pub tables: &'a str,
}

/// Writes the page for weights that were learnt for an agent of `program`.
pub fn write_weights_page(out: &mut impl Write, learnt: &LearntPage, program: &Source) -> io::Result<()> {
    let mut page = Page::open(out, &format!("Weights learnt for {}", file_name(program)))?;
    page.element("p", "lead", learnt.verdict)?;
    page.element("p", "aside", &learnt.facts.join(" · "))?;
    page.warnings(learnt.warnings)?;
    let mut shown = learnt.weights.to_vec();
    if shown.len() > MOST_ROWS {
        // Where the data fix only the differences of the weights, none has a standard error.
        let has_errors = shown.iter().any(|weight| weight.error.is_some());
        let size = |weight: &LearntWeight| {
            let unit = if has_errors { weight.error } else { Some(1.0) };
            weight.weight.zip(unit).map_or(0.0, |(weight, unit)| weight.abs() / unit)
        };
        shown.sort_by(|a, b| size(b).total_cmp(&size(a)));
        shown.truncate(MOST_ROWS);
        page.pair([all_weights(learnt.weights, has_errors), all_counts(learnt.weights)])?;
        let distance = if has_errors { "the most standard errors" } else { "furthest" };
        page.element("h2", "", &format!("The {MOST_ROWS} weights that lie {distance} from 0"))?;
    }
    page.pair([intervals(&shown), counts(&shown)])?;
    page.element("h2", "", "Figures")?;
    page.element("pre", "", learnt.tables)?;
    page.close(program)
}

/// A chart with a row for each of `weights`, whose axis covers `values` and 0.
fn rows(title: &str, measure: &str, weights: &[LearntWeight], values: impl Iterator<Item = f64>) -> Chart {
    let names = Axis::named("", weights.iter().map(|weight| shorten(&weight.name, 18))).reversed();
    let height = 110 + ROW_HEIGHT * weights.len().max(4) as u32;
    Chart { height, ..Chart::new(title, padded(measure, values), names) }
}

/// An axis that covers `values` and 0, with room beyond them.
fn padded(title: &str, values: impl Iterator<Item = f64>) -> Axis {
    Axis::linear(title, values.map(|value| 1.05 * value).chain([0.0]))
}

fn scatter(title: &str, [x, y]: [&str; 2], points: Vec<Point>) -> Chart {
    let (x, y) = (padded(x, points.iter().map(|point| point.0)), padded(y, points.iter().map(|point| point.1)));
    Chart { marks: points.into_iter().map(|point| Mark::Dot(point, PALETTE[0])).collect(), ..Chart::new(title, x, y) }
}

fn all_weights(weights: &[LearntWeight], has_errors: bool) -> Chart {
    if !has_errors {
        let points = weights.iter().filter_map(|weight| weight.weight.zip(weight.demonstrated)).collect();
        return scatter("All weights", ["weight", "demonstrated count"], points);
    }
    let points: Vec<_> = weights.iter().filter_map(|weight| weight.weight.zip(weight.error)).collect();
    let without = weights.len() - points.len();
    let caption = (without > 0).then(|| format!("Those with no standard error are not drawn: {without}."));
    Chart { caption: caption.into_iter().collect(), ..scatter("All weights", ["weight", "standard error"], points) }
}

fn all_counts(weights: &[LearntWeight]) -> Chart {
    let points = weights.iter().filter_map(|weight| weight.demonstrated.zip(weight.expected)).collect();
    let mut chart = scatter("All features", ["demonstrated", "expected"], points);
    let (low, high) = (chart.x.low.max(chart.y.low), chart.x.high.min(chart.y.high));
    chart.marks.push(Mark::Line(vec![(low, low), (high, high)], GREY));
    chart.caption.push("The counts of an average episode. They are equal on the line.".to_owned());
    chart
}

fn intervals(weights: &[LearntWeight]) -> Chart {
    let ends = |weight: &LearntWeight| {
        weight.weight.map(|value| [-2.0, 2.0].map(|errors| value + errors * weight.error.unwrap_or(0.0)))
    };
    let values = weights.iter().filter_map(ends).flatten();
    let mut chart = rows("Weights", "weight", weights, values);
    chart.marks.push(Mark::Line(vec![(0.0, -0.5), (0.0, weights.len() as f64 - 0.5)], GREY));
    for (row, weight) in weights.iter().enumerate() {
        let Some((value, [low, high])) = weight.weight.zip(ends(weight)) else { continue };
        let row = row as f64;
        chart.marks.push(Mark::Block([(low, row - 0.12), (high, row + 0.12)], PALETTE[0], 0.4));
        chart.marks.push(Mark::Dot((value, row), if weight.error.is_some() { PALETTE[0] } else { GREY }));
    }
    chart.key.push(("± two standard errors".to_owned(), PALETTE[0]));
    if weights.iter().any(|weight| weight.error.is_none()) {
        chart.key.push(("no standard error".to_owned(), GREY));
    }
    chart
}

fn counts(weights: &[LearntWeight]) -> Chart {
    let values = weights.iter().flat_map(|weight| [weight.demonstrated, weight.expected]).flatten();
    let mut chart = rows("Features", "count in an average episode", weights, values);
    chart.key = vec![("demonstrated".to_owned(), PALETTE[0]), ("expected".to_owned(), PALETTE[1])];
    for (row, weight) in weights.iter().enumerate() {
        let row = row as f64;
        for (count, side, colour) in [(weight.demonstrated, -0.35, PALETTE[0]), (weight.expected, 0.35, PALETTE[1])] {
            let count = count.filter(|count| count.is_finite());
            chart.marks.extend(count.map(|count| Mark::Block([(0.0, row), (count, row + side)], colour, 1.0)));
        }
    }
    chart
}
