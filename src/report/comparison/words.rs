//! What a comparison says, in the terminal and on the page alike.

use crate::report::figures::{count, duration, rounded, significant};
use crate::report::headline::{facts, scope};
use crate::{Comparison, Row, Wording};

pub const HEADERS: [&str; 7] = ["backend", "size", "time", "mean JSD", "± sd", "log evidence", "ESS/s"];

pub fn setting(setting: &[(String, String)]) -> String {
    setting.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

pub fn reference(comparison: &Comparison) -> Vec<String> {
    let reference = &comparison.reference;
    let kind = if reference.exact { "exact" } else { "not exact, but a long run" };
    let mut pieces = vec![format!("Reference{}: {kind}, by {}", scope(reference), reference.backend)];
    pieces.extend(facts(reference));
    pieces.extend(reference.exact.then(|| format!("seed {}", comparison.seed)));
    pieces
}

/// The cells under [`HEADERS`].
pub fn cells(row: &Row) -> [String; 7] {
    let shown = |figure: Option<f64>, show: fn(f64) -> String| figure.map(show).unwrap_or_default();
    [
        row.options.backend.to_string(),
        count(row.size),
        shown(row.seconds, duration),
        if row.exact { "exact".to_owned() } else { shown(row.mean_jsd, divergence) },
        shown(row.jsd_sd.filter(|_| !row.exact), |sd| if sd < 1e-12 { String::new() } else { significant(sd, 1) }),
        shown(row.log_evidence, |log| rounded(log, 0.01)),
        shown(row.ess_per_second, rate),
    ]
}

pub fn divergence(jsd: f64) -> String {
    significant(if jsd < 1e-12 { 0.0 } else { jsd }, 2)
}

/// To two digits.
fn rate(rate: f64) -> String {
    let unit = 10f64.powf(rate.log10().floor() - 1.0);
    if rate < 100.0 { significant(rate, 2) } else { count(((rate / unit).round() * unit) as usize) }
}

/// What is wrong with a row, if anything.
pub fn remark(row: &Row) -> Option<String> {
    row.problem
        .as_ref()
        .map(ToString::to_string)
        .or_else(|| row.warnings.first().map(|warning| Wording::CommandLine.sentence(warning)))
}

pub fn mixing_times(comparison: &Comparison) -> String {
    let (mut mixed, mut unmixed) = (Vec::new(), Vec::new());
    for (backend, _) in comparison.by_backend() {
        match comparison.mixing_time(backend) {
            Some(size) => mixed.push((size, backend)),
            None => unmixed.push(backend.name()),
        }
    }
    mixed.sort_by_key(|each| each.0);
    let mut parts: Vec<String> = mixed.iter().map(|(size, backend)| format!("{backend} {}", count(*size))).collect();
    parts.extend((!unmixed.is_empty()).then(|| format!("not reached by {}", unmixed.join(", "))));
    format!(
        "Mixing time, the least size from which the mean JSD stays within {}: {}.",
        comparison.epsilon,
        parts.join("; ")
    )
}

/// The warnings of the reference, and each backend that disagrees with it at its largest size.
pub fn warnings(comparison: &Comparison) -> Vec<String> {
    let of_reference = Wording::CommandLine.sentences(&comparison.reference.warnings);
    let of_reference = of_reference.iter().map(|warning| format!("the reference is in doubt: {warning}"));
    let of_rows = comparison.largest().filter_map(|row| {
        let disagreement = row.disagreement.as_ref()?;
        Some(format!(
            "{} at size {} disagrees with the reference about `{}`, by {} times the error that it claims",
            row.options.backend,
            count(row.size),
            disagreement.prediction,
            significant(disagreement.standard_errors, 2)
        ))
    });
    of_reference.chain(of_rows).collect()
}

/// A sentence that leads to the command of [`Comparison::recommended`].
pub fn recommendation(comparison: &Comparison) -> String {
    let Some(row) = comparison.recommended() else {
        return "No backend gave an answer; try larger --sizes or a longer --time-limit.".to_owned();
    };
    let [backend, size, time, jsd, ..] = cells(row);
    if row.exact {
        format!("Use {backend}, which is exact here, in {time}:")
    } else if comparison.rows.iter().any(|row| comparison.is_sound(row)) {
        let caveat =
            if row.warnings.is_empty() && row.disagreement.is_none() { "" } else { ", but see its note above" };
        format!("Use {backend}, the fastest of the most accurate, with a mean JSD of {jsd} in {time}{caveat}:")
    } else {
        format!(
            "No backend gave an answer to trust at these sizes. The nearest was {backend} at {size}, \
             with a mean JSD of {jsd}; start from it, and raise its size:"
        )
    }
}
