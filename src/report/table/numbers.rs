//! A row of figures and a histogram for each numeric posterior.

use super::layout::{Align, Columns, Look, Tone, shorten, shorten_name};
use super::marks::{bar, histogram};
use super::{Entry, doubt, elide, mass_cell};
use crate::Summary;
use crate::report::bins::Bins;
use crate::report::figures::{count, probability, rounded, significant};

const CHART_WIDTH: usize = 16;

/// With `one_scale`, the histograms can be compared with each other.
pub(super) fn block(entries: &[Entry], one_scale: bool, look: Look) -> String {
    let booleans = entries.iter().all(|entry| !entry.summary.is_numeric());
    let steps = entries.iter().all(|entry| entry.name.parse::<usize>().is_ok());
    let figures =
        ["mass", if booleans { "true" } else { "mean" }, "sd", "5%", "50%", "95%", "", "mcse", "ess", "tail", "r-hat"];
    let align = |name| match name {
        "" => Align::Left,
        "ess" | "tail" => Align::Right,
        _ => Align::Point,
    };
    let names = ("", if steps { Align::Right } else { Align::Left });
    let mut table = Columns::new([names].into_iter().chain(figures.map(|name| (name, align(name)))));
    let shared = one_scale.then(|| Bins::covering(entries.iter().map(|entry| entry.summary), CHART_WIDTH));
    elide(entries, &mut table, |table, entry| {
        let own = || Bins::covering([entry.summary].into_iter(), CHART_WIDTH);
        let heights = match &shared {
            Some(shared) => shared.as_ref().and_then(|bins| bins.heights(entry.summary)),
            None => own().and_then(|bins| bins.heights(entry.summary)),
        };
        let name = (shorten_name(&entry.name, look.width / 3), if one_scale { Tone::Faint } else { Tone::Strong });
        let cells = [name, mass_cell(entry.mass, entry.summary)].into_iter();
        table.row(cells.chain(estimates(entry.summary, heights)).chain(errors(entry.summary)));
    });
    table.render(look, &[&["tail"], &["50%"], &["mcse"], &["5%", "95%"]])
}

/// The size of the last digit that is worth showing.
pub(super) fn resolution(summary: &Summary) -> f64 {
    let sd = summary.sd.filter(|sd| sd.is_finite()).unwrap_or(0.0);
    summary.mcse.filter(|error| error.is_finite()).unwrap_or(sd / 1000.0).max(coarsest(summary))
}

/// A handful of draws says too little of its own spread to vouch for more than two digits.
fn coarsest(summary: &Summary) -> f64 {
    summary.mean.filter(|_| summary.ess.is_some_and(|ess| ess < 10.0)).map_or(0.0, |mean| mean.abs() / 10.0)
}

fn estimates(summary: &Summary, heights: Option<Vec<f64>>) -> [(String, Tone); 6] {
    let plain = |text: String| (text, Tone::Plain);
    let (Some(mean), Some(sd), true) = (summary.mean, summary.sd, summary.is_numeric()) else {
        let mut cells: [(String, Tone); 6] = Default::default();
        if let Some(chance) = summary.mean {
            (cells[0], cells[5]) = (plain(probability(chance, summary.ess)), (bar(chance, CHART_WIDTH), Tone::Chart));
        } else if let Some((value, chance)) = summary.distribution.iter().flatten().next() {
            cells[5] =
                plain(format!("{} {}", probability(chance, summary.ess), shorten(&value.to_string(), CHART_WIDTH)));
        }
        return cells;
    };
    let quantiles = [0.05, 0.5, 0.95].map(|share| summary.quantile(share).unwrap_or(f64::NAN));
    // In a heavy tail the mean is far less certain than the quantiles are.
    let fine = resolution(summary).min((quantiles[2] - quantiles[0]) / 30.0).max(coarsest(summary));
    let [low, middle, high] = quantiles.map(|quantile| match summary.distribution {
        Some(_) if quantile.fract() == 0.0 => plain(significant(quantile, 6)),
        _ => plain(rounded(quantile, fine)),
    });
    let [mean, sd] = [mean, sd].map(|moment| plain(rounded(moment, resolution(summary))));
    [mean, sd, low, middle, high, (heights.as_deref().map(histogram).unwrap_or_default(), Tone::Chart)]
}

fn errors(summary: &Summary) -> [(String, Tone); 4] {
    let size = |ess: Option<f64>| ess.filter(|ess| ess.is_finite()).map(|ess| count(ess.round() as usize));
    let mcse = summary.mcse.filter(|error| error.is_finite()).map(|error| significant(error, 2));
    let faint = |text: Option<String>| (text.unwrap_or_default(), Tone::Faint);
    [faint(mcse), faint(size(summary.ess)), faint(size(summary.fit().map(|fit| fit.ess_tail))), doubt(summary)]
}
