//! An answer as people read it in a terminal.

mod accuracy;
mod categories;
mod checks;
mod estimates;
mod layout;
mod marks;
mod numbers;

pub use accuracy::accuracy_table;
pub use checks::checks_table;
pub(super) use estimates::figures_table;
pub(super) use layout::shorten_name;
pub use layout::{Align, Columns, Look, Tone, shorten};
pub use marks::{bar, histogram};

use super::axis::extent;
use super::figures::{count, counted, probability, rounded, significant};
use super::headline::{choice, facts, verdict};
use super::series::{Entry, by_label, suits_bars};
use crate::{Answer, Prediction, Summary, Wording};

const MOST_LABELS: usize = 60;
/// A longer block shows only its two ends.
const MOST_ROWS: usize = 40;
const END_ROWS: usize = 10;

/// The whole answer: whether it is exact, the work done, the predictions, and any warnings.
pub fn table(answer: &Answer, look: Look) -> String {
    let tone = match (answer.interrupted || !answer.warnings.is_empty(), answer.exact) {
        (true, _) => Tone::Alarm,
        (_, true) => Tone::Good,
        _ => Tone::Strong,
    };
    let mut text = look.paint(tone, &verdict(answer)) + "\n";
    let reason = choice(answer).map(|reason| look.wrap(reason.split(' '), " ", 0));
    for lines in reason.into_iter().chain([look.wrap(facts(answer).iter().map(String::as_str), " · ", 0)]) {
        text.extend([&look.paint(Tone::Faint, lines.trim_end()), "\n"]);
    }
    text.extend(["\n", &figures_table(answer, look)]);
    for accuracy in &answer.accuracies {
        text.extend(["\n", &accuracy_table(accuracy, look)]);
    }
    if let Some(checks) = &answer.checks {
        text.extend(["\n", &checks_table(checks, look)]);
    }
    if !answer.warnings.is_empty() {
        text.extend(["\n", &warnings(&Wording::CommandLine.sentences(&answer.warnings), look)]);
    }
    text
}

/// A paragraph for each warning.
pub fn warnings(warnings: &[String], look: Look) -> String {
    warnings.iter().map(|warning| look.remark(Tone::Alarm, "warning:", warning)).collect()
}

/// A block for each label, but that neighbouring numbers share one.
pub fn predictions_table(predictions: &[Prediction], look: Look) -> String {
    if predictions.is_empty() {
        return "Nothing was predicted.\n".to_owned();
    }
    let labels: Vec<&[Prediction]> = by_label(predictions).collect();
    let is_row = |series: &[Prediction]| series.len() == 1 && !suits_bars(&series[0], categories::MOST_VALUES);
    let (mut blocks, mut shown) = (Vec::new(), 0);
    for group in labels.chunk_by(|a, b| is_row(a) && is_row(b)).take(MOST_LABELS) {
        shown += group.len();
        blocks.push(match group[0] {
            first if is_row(first) => {
                let entries = group.iter().flat_map(|series| Entry::new(series[0].name(), &series[0]).leaves());
                numbers::block(&entries.collect::<Vec<_>>(), false, look)
            }
            [prediction] => single(prediction, look),
            steps => series(steps, look),
        });
    }
    if shown < labels.len() {
        blocks.push(format!("… {}; pick some with --only\n", counted(labels.len() - shown, "more label")));
    }
    blocks.join("\n")
}

fn single(prediction: &Prediction, look: Look) -> String {
    let moment = |name, value: Option<f64>| {
        let varies = prediction.is_numeric() && prediction.sd != Some(0.0);
        Some(format!("{name} {}", rounded(value.filter(|_| varies)?, numbers::resolution(prediction))))
    };
    let filled = |name, text: String| (!text.is_empty()).then(|| format!("{name} {text}"));
    let notes = [
        filled("reached with probability", mass_cell(prediction.mass, prediction).0),
        moment("mean", prediction.mean),
        moment("sd", prediction.sd),
        prediction.mcse.filter(|&error| error > 0.0).map(|error| format!("mcse {}", significant(error, 2))),
        prediction.ess.map(|ess| format!("ess {}", count(ess.round() as usize))),
        match prediction.fit() {
            Some(fit) if fit.is_constant() => Some("never changed".to_owned()),
            _ => filled("r-hat", doubt(prediction).0),
        },
    ];
    let mut text = heading(&prediction.name(), notes.into_iter().flatten(), look) + &categories::bars(prediction, look);
    if !prediction.elements.is_empty() && prediction.distribution.as_ref().is_some_and(|rows| rows.shares().len() > 1) {
        text += &numbers::block(&Entry { name: String::new(), mass: None, summary: prediction }.leaves(), false, look);
    }
    text
}

fn series(steps: &[Prediction], look: Look) -> String {
    let entries: Vec<Entry> = steps.iter().map(|step| Entry::new(step.index.to_string(), step)).collect();
    let mut text = heading(&steps[0].label.to_string(), [counted(steps.len(), "step")].into_iter(), look);
    let means: Option<Vec<f64>> = steps.iter().map(|step| step.mean).collect();
    if let Some(means) = means.as_ref().filter(|means| means.len() > MOST_ROWS)
        && let Some((low, high)) = extent(means.iter().copied()).filter(|(low, high)| low < high)
    {
        let course = marks::sparkline(means, low, high, look.width.saturating_sub(34).max(10));
        let range = format!("mean, {} to {}", significant(low, 3), significant(high, 3));
        text += &format!("  {}  {}\n", look.paint(Tone::Chart, &course), look.paint(Tone::Faint, &range));
    }
    if steps.iter().all(|step| {
        step.ess.is_none()
            && step.fit().is_none()
            && step.distribution.as_ref().is_some_and(|rows| rows.shares().len() == 1)
    }) {
        text + &categories::path(&entries, look)
    } else if means.is_none() && steps.iter().all(|step| step.distribution.is_some()) {
        text + &categories::steps(&entries, look)
    } else {
        let leaves: Vec<Entry> = entries.into_iter().flat_map(Entry::leaves).collect();
        text + &numbers::block(&leaves, means.is_some(), look)
    }
}

fn heading(name: &str, notes: impl Iterator<Item = String>, look: Look) -> String {
    let (name, notes) = (shorten(name, look.width), notes.collect::<Vec<_>>().join(" · "));
    format!("{}  {}", look.paint(Tone::Strong, &name), look.paint(Tone::Faint, &notes)).trim_end().to_owned() + "\n"
}

/// Has `add` make a row of each entry, or of the first and last few if there are many.
fn elide(entries: &[Entry], table: &mut Columns, mut add: impl FnMut(&mut Columns, &Entry)) {
    let hidden = if entries.len() > MOST_ROWS { END_ROWS..entries.len() - END_ROWS } else { 0..0 };
    entries[..hidden.start].iter().for_each(|entry| add(table, entry));
    if !hidden.is_empty() {
        table.aside(format!("… {}; --format csv has them all", counted(hidden.len(), "more row")));
    }
    entries[hidden.end..].iter().for_each(|entry| add(table, entry));
}

/// The probability of reaching a prediction, unless every run does.
fn mass_cell(mass: Option<f64>, summary: &Summary) -> (String, Tone) {
    let text = mass.filter(|&mass| mass < 1.0 - 1e-9).map(|mass| probability(mass, summary.ess.map(|ess| ess / mass)));
    (text.unwrap_or_default(), Tone::Plain)
}

/// R-hat, marked if it is too high.
fn doubt(summary: &Summary) -> (String, Tone) {
    match summary.fit() {
        None => Default::default(),
        Some(fit) if fit.r_hat.is_nan() => ("-".to_owned(), Tone::Faint),
        Some(fit) if fit.r_hat > 100.0 => ("stuck!".to_owned(), Tone::Alarm),
        Some(fit) if fit.disagrees() => (format!("{:.2}!", fit.r_hat), Tone::Alarm),
        Some(fit) => (format!("{:.2}", fit.r_hat), Tone::Faint),
    }
}
