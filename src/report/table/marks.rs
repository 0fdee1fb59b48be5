//! Bars and one-line charts of block characters.

/// A bar that fills `share` of `width` columns, to an eighth of a column.
pub fn bar(share: f64, width: usize) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share.clamp(0.0, 1.0) * 8.0 * width as f64).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}

/// A column for each height, scaled to the greatest. What is all but zero is blank.
pub fn histogram(heights: &[f64]) -> String {
    let greatest = heights.iter().copied().fold(0.0, f64::max);
    heights.iter().map(|height| height / greatest).map(|share| if share >= 0.02 { level(share) } else { ' ' }).collect()
}

/// The course of a series between `low` and `high`, averaged into at most `width` columns.
pub(super) fn sparkline(series: &[f64], low: f64, high: f64, width: usize) -> String {
    let column = |steps: &[f64]| level((steps.iter().sum::<f64>() / steps.len() as f64 - low) / (high - low));
    series.chunks(series.len().div_ceil(width)).map(column).collect()
}

fn level(share: f64) -> char {
    ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((share * 8.0) as usize).min(7)]
}
