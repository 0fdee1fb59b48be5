//! A comparison in the terminal, row by row as it grows.

use super::{Case, plot, words};
use crate::report::figures::count;
use crate::report::table::{Align, Columns, Look, Tone, shorten, warnings};
use crate::{Comparison, Problem, Row};

/// Rows appear one at a time, so the widths cannot wait for their contents.
const WIDTHS: [usize; 7] = [10, 9, 9, 9, 7, 13, 12];

/// What is new in a comparison: its heading while it has no rows, and after that its last row.
pub fn comparison_progress(setting: &[(String, String)], comparison: &Comparison, look: Look) -> String {
    let Some(row) = comparison.rows.last() else {
        let title =
            if setting.is_empty() { String::new() } else { look.paint(Tone::Strong, &words::setting(setting)) + "\n" };
        let reference = look.wrap(words::reference(comparison).iter().map(String::as_str), " · ", 0);
        return format!("{title}{reference}\n{}\n", look.paint(Tone::Faint, &line(words::HEADERS.map(String::from))));
    };
    let figures = line(words::cells(row));
    let Some(remark) = words::remark(row) else {
        return look.paint(if row.exact { Tone::Good } else { Tone::Plain }, &figures) + "\n";
    };
    let tone = if row.problem.is_some() { Tone::Faint } else { Tone::Alarm };
    // A backend's last warning is given whole in the conclusion.
    let remark = if row.mean_jsd.is_none() || look.width >= figures.len() + 28 { remark } else { brief(row) };
    format!(
        "{figures}  {}\n",
        look.paint(tone, &shorten(&remark, look.width.saturating_sub(figures.len() + 2).max(20)))
    )
}

fn brief(row: &Row) -> String {
    match row.problem {
        Some(Problem::Failed { repeats, .. }) => format!("{repeats} of {} failed", row.repeats),
        _ => "warning".to_owned(),
    }
}

fn line(cells: [String; 7]) -> String {
    let rest = cells.iter().zip(WIDTHS).skip(1).map(|(cell, width)| format!(" {cell:>0$}", width - 1));
    format!("  {:1$}{2}", cells[0], WIDTHS[0], rest.collect::<String>()).trim_end().to_owned()
}

/// The plot of error against time, the mixing times, the warnings, and the command to use.
pub fn comparison_conclusion(case: &Case, look: Look) -> String {
    let comparison = &case.comparison;
    let paragraph = |text: &str| look.wrap(text.split(' '), " ", 0);
    let last_remark = |(backend, rows): (_, &[Row])| {
        let row = rows.iter().rfind(|row| row.repeats > 0)?;
        Some(look.remark(Tone::Strong, &format!("{backend} at {}:", count(row.size)), &words::remark(row)?))
    };
    let command =
        comparison.recommended().map(|row| format!("  {}\n", look.paint(Tone::Strong, &case.command_for(row))));
    let parts = [
        plot::error_against_time(comparison, look),
        comparison.by_backend().filter_map(last_remark).collect(),
        warnings(&words::warnings(comparison), look),
        paragraph(&words::mixing_times(comparison)),
        paragraph(&words::recommendation(comparison)) + &command.unwrap_or_default(),
    ];
    parts.iter().filter(|part| !part.is_empty()).flat_map(|part| ["\n", part]).collect()
}

/// The mixing time of each backend at each point of a sweep.
pub fn sweep_summary(cases: &[Case], look: Look) -> String {
    let Some(Case { setting, comparison, .. }) = cases.first() else { return String::new() };
    let backends: Vec<_> = comparison.by_backend().map(|(backend, _)| backend).collect();
    let swept = setting.iter().take(1).map(|(name, _)| (name.as_str(), Align::Left));
    let mut table = Columns::new(swept.chain(backends.iter().map(|backend| (backend.name(), Align::Right))));
    for case in cases {
        let swept = case.setting.iter().take(1).map(|(_, value)| (shorten(value, look.width / 3), Tone::Strong));
        let time = |&backend| (case.comparison.mixing_time(backend).map_or_else(|| "-".to_owned(), count), Tone::Plain);
        table.row(swept.chain(backends.iter().map(time)));
    }
    format!("{}\n{}", look.paint(Tone::Strong, "Mixing times"), table.render(look, &[]))
}
