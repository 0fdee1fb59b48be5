//! Bars for the values of one posterior, and a line of the likeliest values for each step of a series.

use unicode_width::UnicodeWidthStr;

use super::layout::{Align, Columns, Look, Tone, shorten};
use super::marks::{bar, sparkline};
use super::{Entry, doubt, elide, mass_cell};
use crate::Summary;
use crate::report::axis::extent;
use crate::report::figures::{count, counted, probability};
use crate::report::series::likeliest;

pub(super) const MOST_VALUES: usize = 12;
const BAR_WIDTH: usize = 24;
const STEP_BAR_WIDTH: usize = 10;

pub(super) fn bars(summary: &Summary, look: Look) -> String {
    let Some(rows) = &summary.distribution else { return String::new() };
    let shown = likeliest(rows.leading(MOST_VALUES), MOST_VALUES);
    let align = if summary.is_numeric() { Align::Point } else { Align::Left };
    let mut table = Columns::new([("", align), ("", Align::Point), ("", Align::Left)]);
    let mut texts: Vec<String> = shown.iter().map(|row| row.0.to_string()).collect();
    let is_wide = texts.iter().any(|text| text.width() + BAR_WIDTH + 14 > look.width);
    let bar_width = if is_wide { STEP_BAR_WIDTH } else { BAR_WIDTH };
    let room = look.width.saturating_sub(bar_width + 14);
    if texts.len() > 1 && texts.iter().any(|text| text.width() > room) {
        drop_shared_start(&mut texts, room / 2);
    }
    let greatest = shown.iter().map(|row| row.1).fold(0.0, f64::max);
    let full = if greatest < 0.5 { 2.0 * greatest } else { 1.0 };
    for (text, (_, chance)) in texts.iter().zip(shown.iter().copied()) {
        table.row([
            (shorten(text, room), Tone::Plain),
            (probability(chance, summary.ess), Tone::Plain),
            (bar(chance / full, bar_width), Tone::Chart),
        ]);
    }
    if rows.shares().len() > shown.len() {
        let mut shares = rows.shares().to_vec();
        shares.select_nth_unstable_by(shown.len(), |a, b| b.total_cmp(a));
        let rest: f64 = shares[shown.len()..].iter().sum();
        table.aside(format!(
            "… {}, {} in all",
            counted(rows.shares().len() - shown.len(), "more value"),
            probability(rest, summary.ess)
        ));
    }
    table.render(look, &[])
}

/// Long values that start alike would all be cut to the same text. A start under `least` bytes is kept.
fn drop_shared_start(texts: &mut [String], least: usize) {
    let shared = |text: &String| text.bytes().zip(texts[0].bytes()).take_while(|(own, first)| own == first).count();
    let start = &texts[0].as_bytes()[..texts.iter().map(shared).min().unwrap_or(0)];
    // The word before the first difference is often the key that it belongs to.
    let spaces = start.iter().enumerate().filter(|each| *each.1 == b' ').map(|each| each.0);
    if let Some(cut) = spaces.rev().nth(1).filter(|&cut| cut >= least) {
        texts.iter_mut().for_each(|text| text.replace_range(..cut, "…"));
    }
}

/// For a series whose values are too long to tell apart in a row: how many each step has, and the last step's best.
fn outline(entries: &[Entry], look: Look) -> Option<String> {
    let sizes: Vec<f64> =
        entries.iter().filter_map(|entry| Some(entry.summary.distribution.as_ref()?.shares().len() as f64)).collect();
    let (last, most) = (entries.last()?, extent(sizes.iter().copied())?.1);
    let (value, chance) = likeliest(last.summary.distribution.as_ref()?.leading(1), 1).pop()?;
    let course = look.paint(Tone::Chart, &sparkline(&sizes, 0.0, most, look.width.saturating_sub(40).max(10)));
    let range = look.paint(Tone::Faint, &format!("up to {} in a step", counted(most as usize, "value")));
    let lead = format!("the most probable at step {}, with {}:", last.name, probability(chance, last.summary.ess));
    let value = look.wrap(shorten(&value.to_string(), 6 * look.width).split(' '), " ", 4);
    let rest = look.paint(Tone::Faint, "… the values are too long to list; --format csv has them all");
    Some(format!("  {course}  {range}\n  {lead}\n    {value}  {rest}\n"))
}

/// For a series in which every step is certain, such as the most probable run.
pub(super) fn path(entries: &[Entry], look: Look) -> String {
    let mut table = Columns::new([("", Align::Right), ("mass", Align::Point), ("", Align::Left)]);
    elide(entries, &mut table, |table, entry| {
        let value = shorten(&mode_text(entry), look.width.saturating_sub(18));
        table.row([(entry.name.clone(), Tone::Faint), mass_cell(entry.mass, entry.summary), (value, Tone::Plain)]);
    });
    table.render(look, &[])
}

fn mode_text(entry: &Entry) -> String {
    entry.summary.mode().map(ToString::to_string).unwrap_or_default()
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
    let room = look.width.saturating_sub(STEP_BAR_WIDTH + 19 + extras).max(24);
    if entries.iter().all(|entry| mode_text(entry).width() > 2 * room)
        && let Some(outline) = outline(entries, look)
    {
        return outline;
    }
    let leader = |entry: &Entry| shorten(&mode_text(entry), room - 11);
    let mut widest = "most probable".len();
    elide(entries, &mut Columns::new([]), |_, entry| widest = widest.max(leader(entry).width()));
    elide(entries, &mut table, |table, entry| {
        let (summary, rows) = (entry.summary, entry.summary.distribution.as_ref());
        let values = rows.map_or(0, |rows| rows.shares().len());
        let mut ranked = likeliest(rows.into_iter().flat_map(|rows| rows.leading(4)), 4);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut others: Vec<String> = Vec::new();
        for (value, chance) in ranked.iter().skip(1) {
            let text = format!("{} {value}", probability(*chance, summary.ess));
            let left = if others.len() + 2 < values { 9 } else { 0 };
            if widest + others.iter().map(|other| other.width() + 2).sum::<usize>() + text.width() + left > room {
                break;
            }
            others.push(shorten(&text, room));
        }
        if values > others.len() + 1 {
            others.push(format!("+{} more", count(values - others.len() - 1)));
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
