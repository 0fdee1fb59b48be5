//! The predictions of a fit: estimates with their standard errors, and then what stays uncertain given the parameters.

use super::layout::{Align, Columns, Look, Tone, shorten_name};
use super::{elide, predictions_table};
use crate::report::figures::{rounded, significant};
use crate::report::headline::inference;
use crate::report::series::{Entry, by_label};
use crate::{Answer, Prediction};

/// The predictions of any answer.
pub fn figures_table(answer: &Answer, look: Look) -> String {
    if answer.estimate.is_none() || answer.predictions.is_empty() {
        return predictions_table(&answer.predictions, look);
    }
    let mut table = Columns::new([("", Align::Left), ("estimate", Align::Point), ("std error", Align::Point)]);
    let mut uncertain: Vec<Prediction> = Vec::new();
    for series in by_label(&answer.predictions) {
        let name =
            |one: &Prediction| if series.len() > 1 { format!("{}[{}]", one.label, one.index) } else { one.name() };
        let leaves: Vec<Entry> = series.iter().flat_map(|one| Entry::new(name(one), one).leaves()).collect();
        if leaves.iter().all(|leaf| leaf.summary.certain_number().is_some() && leaf.mass.is_none_or(|mass| mass == 1.0))
        {
            elide(&leaves, &mut table, |table, leaf| table.row(row(leaf, look)));
        } else {
            uncertain.extend_from_slice(series);
        }
    }
    let mut blocks = Vec::new();
    blocks.extend((uncertain.len() < answer.predictions.len()).then(|| table.render(look, &[])));
    if !uncertain.is_empty() {
        blocks.push(look.paint(Tone::Strong, &format!("{}, given those parameters", inference(answer))) + "\n");
        blocks.push(predictions_table(&uncertain, look));
    }
    blocks.join("\n")
}

fn row(leaf: &Entry, look: Look) -> [(String, Tone); 3] {
    let number = leaf.summary.certain_number().unwrap_or(f64::NAN);
    let [estimate, error] = match leaf.summary.standard_error {
        Some(error) => [number, error].map(|figure| rounded(figure, error / 10.0)),
        None => [significant(number, 4), String::new()],
    };
    [(shorten_name(&leaf.name, look.width / 2), Tone::Strong), (estimate, Tone::Plain), (error, Tone::Plain)]
}
