//! Bars for the values of one posterior, and a line of the likeliest values for each step of a series.

use unicode_width::UnicodeWidthStr;

use super::layout::{Align, Columns, Look, Tone, shorten};
use super::marks::bar;
use super::{Entry, doubt, elide, mass_cell};
use crate::Summary;
use crate::report::figures::{count, counted, probability};
use crate::report::series::likeliest;

pub(super) const MOST_VALUES: usize = 12;
const BAR_WIDTH: usize = 24;
const STEP_BAR_WIDTH: usize = 10;

pub(super) fn bars(summary: &Summary, look: Look) -> String {
    let rows = summary.distribution.as_deref().unwrap_or_default();
    let shown = likeliest(rows, MOST_VALUES);
    let align = if summary.is_numeric() { Align::Point } else { Align::Left };
    let mut table = Columns::new([("", align), ("", Align::Point), ("", Align::Left)]);
    let texts: Vec<String> = shown.iter().map(|row| row.0.to_string()).collect();
    let is_wide = texts.iter().any(|text| text.width() + BAR_WIDTH + 14 > look.width);
    let bar_width = if is_wide { STEP_BAR_WIDTH } else { BAR_WIDTH };
    let greatest = shown.iter().map(|row| row.1).fold(0.0, f64::max);
    let full = if greatest < 0.5 { 2.0 * greatest } else { 1.0 };
    for (text, (_, chance)) in texts.iter().zip(shown.iter().copied()) {
        table.row([
            (shorten(text, look.width.saturating_sub(bar_width + 14)), Tone::Plain),
            (probability(*chance, summary.ess), Tone::Plain),
            (bar(chance / full, bar_width), Tone::Chart),
        ]);
    }
    if rows.len() > shown.len() {
        let rest: f64 =
            rows.iter().filter(|row| !shown.iter().any(|kept| std::ptr::eq(*kept, *row))).map(|row| row.1).sum();
        table.aside(format!(
            "… {}, {} in all",
            counted(rows.len() - shown.len(), "more value"),
            probability(rest, summary.ess)
        ));
    }
    table.render(look, &[])
}

pub(super) fn steps(entries: &[Entry], look: Look) -> String {
    use Align::*;
    let headers = [
        ("", Right),
        ("mass", Point),
        ("", Point),
        ("", Left),
        ("most probable", Left),
        ("then", Left),
        ("r-hat", Point),
    ];
    let mut table = Columns::new(headers);
    let extras = 8 * usize::from(entries.iter().any(|entry| entry.summary.fit().is_some()))
        + 9 * usize::from(entries.iter().any(|entry| !mass_cell(entry.mass, entry.summary).0.is_empty()));
    let room = look.width.saturating_sub(STEP_BAR_WIDTH + 22 + extras).max(24);
    let leader = |entry: &Entry| shorten(&entry.summary.mode().map(ToString::to_string).unwrap_or_default(), room - 11);
    let mut widest = "most probable".len();
    elide(entries, &mut Columns::new([]), |_, entry| widest = widest.max(leader(entry).width()));
    elide(entries, &mut table, |table, entry| {
        let (summary, rows) = (entry.summary, entry.summary.distribution.as_deref().unwrap_or_default());
        let mut ranked = likeliest(rows, 4);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut others: Vec<String> = Vec::new();
        for (value, chance) in ranked.iter().skip(1) {
            let text = format!("{} {value}", probability(*chance, summary.ess));
            let left = if others.len() + 2 < rows.len() { 10 } else { 0 };
            if widest + others.iter().map(|other| other.width() + 2).sum::<usize>() + text.width() + left > room {
                break;
            }
            others.push(shorten(&text, room));
        }
        if rows.len() > others.len() + 1 {
            others.push(format!("+{} more", count(rows.len() - others.len() - 1)));
        }
        let chance = ranked.first().map_or(0.0, |row| row.1);
        table.row([
            (entry.name.clone(), Tone::Faint),
            mass_cell(entry.mass, summary),
            (probability(chance, summary.ess), Tone::Plain),
            (bar(chance, STEP_BAR_WIDTH), Tone::Chart),
            (leader(entry), Tone::Plain),
            (others.join("  "), Tone::Faint),
            doubt(summary),
        ]);
    });
    table.render(look, &[])
}
