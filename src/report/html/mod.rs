//! Reports as single HTML pages, which need no network and run no script.

mod chart;
mod checks;
mod embedded;
mod errors;
mod page;
mod posteriors;
mod series;
mod weights;

use std::io::{self, Write};

pub use embedded::embedded;
use page::Page;
pub use weights::{LearntPage, LearntWeight, write_weights_page};

use super::comparison::{Case, words};
use super::headline::{choice, facts, verdict};
use super::series::{Entry, by_label};
use super::table::{Look, accuracy_table, checks_table, figures_table};
use crate::{Answer, Prediction, Source, Wording};

const MOST_CHARTS: usize = 60;

/// Writes the page for one run of `program`.
pub fn write_answer_page(out: &mut impl Write, answer: &Answer, program: &Source) -> io::Result<()> {
    let mut page = Page::open(out, file_name(program))?;
    page.element("p", "lead", &verdict(answer))?;
    choice(answer).iter().try_for_each(|reason| page.element("p", "aside", reason))?;
    page.element("p", "aside", &facts(answer).join(" · "))?;
    page.warnings(&Wording::CommandLine.sentences(&answer.warnings))?;
    // A parameter that was fitted or fixed has one value, which the figures give.
    let is_certain = |series: &[Prediction]| match series {
        [one] => Entry::new(String::new(), one).leaves().iter().all(|leaf| leaf.summary.certain_number().is_some()),
        _ => false,
    };
    let drawn = by_label(&answer.predictions).filter(|series| !is_certain(series));
    let mut charts = drawn.flat_map(|series| posteriors::of_label(series, answer)).peekable();
    if charts.peek().is_some() {
        page.element("h2", "", "Posteriors")?;
    }
    page.charts(charts.by_ref().take(MOST_CHARTS))?;
    if charts.next().is_some() {
        page.element("p", "aside", "The other predictions are not drawn; pick labels with --only.")?;
    }
    if !answer.accuracies.is_empty() {
        page.element("h2", "", "Accuracy")?;
    }
    for accuracy in &answer.accuracies {
        page.element("pre", "", &accuracy_table(accuracy, Look { width: 120, colour: false }))?;
    }
    if let Some(checks) = &answer.checks {
        page.element("h2", "", "Checks")?;
        page.charts(checks::of_checks(checks).take(MOST_CHARTS))?;
        page.element("pre", "", &checks_table(checks, Look { width: 120, colour: false }))?;
    }
    page.element("h2", "", "Figures")?;
    page.element("pre", "", &figures_table(answer, Look { width: 120, colour: false }))?;
    page.close(program)
}

/// Writes the page for a comparison of backends on `program`, or for a sweep of them.
pub fn write_comparison_page(out: &mut impl Write, cases: &[Case], program: &Source) -> io::Result<()> {
    let mut page = Page::open(out, &format!("Backends compared on {}", file_name(program)))?;
    page.element(
        "p",
        "aside",
        "Error is the Jensen-Shannon divergence (JSD) from the reference, averaged over predictions and repeats. \
         A size is particles for smc and marginal, particles times sweeps for pimh and pgibbs, and otherwise samples.",
    )?;
    page.charts(errors::of_sweep(cases))?;
    for case in cases {
        let comparison = &case.comparison;
        let subheading = if case.setting.is_empty() { "h2" } else { "h3" };
        if !case.setting.is_empty() {
            page.element("h2", "", &words::setting(&case.setting))?;
        }
        page.element("p", "lead", &words::recommendation(comparison))?;
        comparison.recommended().map_or(Ok(()), |row| page.element("pre", "command", &case.command_for(row)))?;
        page.element("p", "aside", &words::reference(comparison).join(" · "))?;
        page.warnings(&words::warnings(comparison))?;
        page.charts(errors::of_comparison(comparison))?;
        page.element(subheading, "", "Rows")?;
        page.element("p", "", &words::mixing_times(comparison))?;
        let cells = |row| [&words::cells(row)[..], &[words::remark(row).unwrap_or_default()]].concat();
        page.table(&[&words::HEADERS[..], &["remarks"]].concat(), comparison.rows.iter().map(cells))?;
        let overlaid = errors::overlaid(comparison);
        if !overlaid.is_empty() {
            page.element(subheading, "", "Posteriors")?;
            page.charts(overlaid)?;
        }
    }
    page.close(program)
}

fn file_name(program: &Source) -> &str {
    program.name().rsplit(std::path::is_separator).next().unwrap_or_default()
}
