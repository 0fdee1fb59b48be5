//! The page for the weights that were learnt from an agent's episodes.

use std::io::{self, Write};

use super::chart::{Chart, GREY, Mark, PALETTE};
use super::file_name;
use super::page::Page;
use crate::Source;
use crate::report::axis::Axis;
use crate::report::table::shorten;

const ROWS_IN_A_CHART: usize = 12;
const MOST_CHARTS: usize = 5;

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
    let parts = || learnt.weights.chunks(ROWS_IN_A_CHART).take(MOST_CHARTS);
    page.charts(parts().flat_map(|weights| [intervals(weights), counts(weights)]))?;
    if learnt.weights.len() > ROWS_IN_A_CHART * MOST_CHARTS {
        page.element("p", "aside", "The other weights are only in the table.")?;
    }
    page.element("h2", "", "Figures")?;
    page.element("pre", "", learnt.tables)?;
    page.close(program)
}

/// A chart with a row for each of `weights`, whose axis covers `values` and 0.
fn rows(title: &str, measure: &str, weights: &[LearntWeight], values: impl Iterator<Item = f64>) -> Chart {
    let names = Axis::named("", weights.iter().map(|weight| shorten(&weight.name, 18))).reversed();
    Chart::new(title, Axis::linear(measure, values.chain([0.0])), names)
}

fn intervals(weights: &[LearntWeight]) -> Chart {
    let ends = |weight: &LearntWeight| {
        weight.weight.map(|value| [-2.0, 2.0].map(|errors| value + errors * weight.error.unwrap_or(0.0)))
    };
    let values = weights.iter().filter_map(ends).flatten();
    let mut chart = rows("Weights", "weight, with two standard errors either side", weights, values);
    chart.marks.push(Mark::Line(vec![(0.0, -0.5), (0.0, weights.len() as f64 - 0.5)], GREY));
    for (row, weight) in weights.iter().enumerate() {
        let Some((value, [low, high])) = weight.weight.zip(ends(weight)) else { continue };
        let row = row as f64;
        chart.marks.push(Mark::Line(vec![(low, row), (high, row)], PALETTE[0]));
        chart.marks.push(Mark::Dot((value, row), if weight.error.is_some() { PALETTE[0] } else { GREY }));
    }
    if weights.iter().any(|weight| weight.error.is_none()) {
        chart.caption.push("A grey weight has no standard error.".to_owned());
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
