//! Predictive checks and cross-validation, as text.

use super::heading;
use super::layout::{Align, Columns, Look, Tone, shorten};
use crate::report::figures::{counted, rounded, significant};
use crate::{Checks, LabelCheck, Loo, Predictive, Statistic};

const MOST_LABELS: usize = 20;
/// A p-value this near to 0 or 1 is marked.
const EXTREME: f64 = 0.01;

/// A block for each label that has replicates, and one for cross-validation.
pub fn checks_table(checks: &Checks, look: Look) -> String {
    let mut blocks: Vec<String> = checks.labels.iter().take(MOST_LABELS).map(|one| block(checks, one, look)).collect();
    if checks.labels.len() > MOST_LABELS {
        let hidden = counted(checks.labels.len() - MOST_LABELS, "more label");
        blocks.push(format!("… {hidden}; --format json has them all\n"));
    }
    blocks.extend(checks.loo.map(|loo| cross_validation(checks, loo, look)));
    blocks.join("\n")
}

fn block(checks: &Checks, check: &LabelCheck, look: Look) -> String {
    let kind = if checks.predictive == Some(Predictive::Prior) { "Prior" } else { "Posterior" };
    let coverage = check.coverage().map(|share| format!("{:.0}% inside their 90% intervals", 100.0 * share));
    let notes = [counted(check.count, "observation")].into_iter().chain(coverage);
    let figures = ["observed", "5%", "50%", "95%", "p"].map(|name| (name, Align::Point));
    let mut table = Columns::new([("", Align::Left)].into_iter().chain(figures));
    for &(ref name, Statistic { observed, low, median, high, p_value }) in &check.statistics {
        let figure = |x: f64| if high > low { rounded(x, (high - low) / 20.0) } else { significant(x, 4) };
        let p_value = match (EXTREME..=1.0 - EXTREME).contains(&p_value) {
            true => (format!("{p_value:.2}"), Tone::Faint),
            false => (format!("{p_value:.2}!"), Tone::Alarm),
        };
        let figures = [observed, low, median, high].map(|x| (figure(x), Tone::Plain));
        table.row([(shorten(name, look.width / 3), Tone::Strong)].into_iter().chain(figures).chain([p_value]));
    }
    let body = match check.statistics.is_empty() {
        true => "  What is observed depends on the draws, so there are no data to compare.\n".to_owned(),
        false => table.render(look, &[&["50%"]]),
    };
    heading(&format!("{kind} predictive check of {}", check.label), notes, look) + &body
}

fn cross_validation(checks: &Checks, loo: Loo, look: Look) -> String {
    let notes = [counted(checks.observations.len(), "observation"), counted(checks.draws, "draw")];
    let shapes = checks.observations.iter().filter_map(|observation| Some(observation.loo?.pareto_k));
    let greatest = shapes.fold(f64::NAN, f64::max);
    let mut table = Columns::new(["elpd", "std error", "p_loo", "greatest k"].map(|name| (name, Align::Point)));
    let [elpd, error, parameters] = [loo.elpd, loo.standard_error, loo.p_loo].map(|x| (rounded(x, 0.1), Tone::Plain));
    let shape = if greatest.is_nan() { String::new() } else { rounded(greatest, 0.01) };
    table.row([elpd, error, parameters, (shape, if loo.unreliable > 0 { Tone::Alarm } else { Tone::Faint })]);
    heading("Leave-one-out cross-validation", notes.into_iter(), look) + &table.render(look, &[])
}
