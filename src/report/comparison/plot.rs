//! Error against time, in letters, which need no colour to be told apart.

use crate::report::axis::Axis;
use crate::report::figures::{duration, significant};
use crate::report::table::{Look, Tone};
use crate::{Backend, Comparison};

const HEIGHT: usize = 13;
const MARGIN: usize = 9;

pub(super) fn error_against_time(comparison: &Comparison, look: Look) -> String {
    let points: Vec<(Backend, f64, f64)> =
        comparison.rows.iter().filter_map(|row| Some((row.options.backend, row.seconds?, row.mean_jsd?))).collect();
    if points.len() < 2 {
        return String::new();
    }
    let width = look.width.min(80).saturating_sub(MARGIN + 10).max(10);
    let time = Axis::logarithmic("time", points.iter().map(|point| point.1), duration);
    let error = Axis::logarithmic("mean JSD", points.iter().map(|point| point.2), |jsd| significant(jsd, 1));
    let column = |seconds| (time.share(seconds) * (width - 1) as f64).round() as usize;
    let line = |jsd| ((1.0 - error.share(jsd)) * (HEIGHT - 1) as f64).round() as usize;

    let mut canvas = vec![vec![' '; width]; HEIGHT];
    for &(backend, seconds, jsd) in &points {
        let cell = &mut canvas[line(jsd)][column(seconds)];
        *cell = if [' ', backend.letter()].contains(cell) { backend.letter() } else { '*' };
    }
    let mut text = look.paint(Tone::Faint, "  mean JSD against time") + "\n";
    for (number, cells) in canvas.iter().enumerate() {
        let tick = error.ticks.iter().find(|tick| line(tick.0) == number);
        let margin = tick.map_or(format!("{:MARGIN$}│", ""), |tick| format!("{:>1$} ┤", tick.1, MARGIN - 1));
        let marks = look.paint(Tone::Chart, String::from_iter(cells).trim_end());
        text += &format!("{}{marks}\n", look.paint(Tone::Faint, &margin));
    }
    let (mut rule, mut labels) = (vec!['─'; width], String::new());
    for (seconds, label) in &time.ticks {
        rule[column(*seconds)] = '┬';
        let start = (MARGIN + 1 + column(*seconds)).saturating_sub(label.len() / 2);
        if start > labels.len() {
            labels = format!("{labels:start$}{label}");
        }
    }
    let mut key: Vec<String> =
        comparison.largest().map(|row| format!("{} {}", row.options.backend.letter(), row.options.backend)).collect();
    key.extend(canvas.concat().contains(&'*').then(|| "* several".to_owned()));
    let key = look.wrap(key.iter().map(String::as_str), "   ", 2);
    text + &look
        .paint(Tone::Faint, &format!("{:MARGIN$}└{}\n{labels}\n  {}", "", String::from_iter(rule), key.trim_end()))
        + "\n"
}
