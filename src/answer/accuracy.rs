//! How often the most probable value of a time series is the true one.

use bincode::{Decode, Encode};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::Prediction;
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::math::ln;

/// A confusion matrix has the square of this many entries.
const MOST_CLASSES: usize = 1000;

/// A series of predictions, scored against its true labels.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[non_exhaustive]
pub struct Accuracy {
    /// The label of the series.
    pub label: Datum,
    /// The values that are true or most probable at some labelled step, in order.
    pub classes: Vec<Datum>,
    /// The place among those of each step's true value, if it has one.
    pub truth: Vec<Option<usize>>,
    /// For each true class, the number of steps at which each class is the most probable.
    pub confusion: Vec<Vec<usize>>,
    /// The mean of minus the log probability of the true value.
    pub log_loss: f64,
}

/// The times of the rows of a table, which a series with as many steps is drawn against.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Timeline {
    /// The column's name.
    pub name: String,
    /// Its cells.
    pub times: Vec<Datum>,
}

/// What a file's cell and a program's value share if they mean the same, as `Wash up` and `:wash-up` do, or 1 and true.
fn spelling(value: &Datum) -> String {
    let name = match value {
        Datum::Keyword(name) | Datum::Symbol(name) => name.name(),
        Datum::Str(text) => text.trim_start_matches(':'),
        Datum::Bool(truth) => return u8::from(*truth).to_string(),
        _ => return value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string()),
    };
    name.to_owned()
}

fn loosely(spelling: &str) -> String {
    spelling.to_lowercase().replace([' ', '_'], "-")
}

impl Accuracy {
    /// Scores the steps of one label against `cells`, one for each. A step whose cell is nil does not count.
    pub fn of(series: &[&Prediction], cells: &[Datum]) -> Result<Accuracy> {
        let label = series.first().map(|first| first.label.clone()).unwrap_or_default();
        if series.len() != cells.len() {
            return Err(Fault::new(format!(
                "{label} has {} steps, but there are {} labels",
                series.len(),
                cells.len()
            ))
            .help("predict it once for each row"));
        }
        let mut values = IndexSet::new();
        for step in series {
            let unlisted =
                || Fault::new(format!("{label} has too many values for one of them to be the most probable"));
            values.extend(step.distribution.as_ref().ok_or_else(unlisted)?.values());
        }
        let exact: FxHashMap<String, &Datum> = values.iter().map(|&value| (spelling(value), value)).collect();
        let loose: FxHashMap<String, &Datum> = values.iter().map(|&value| (loosely(&spelling(value)), value)).collect();
        let named = |cell: &Datum| exact.get(&spelling(cell)).or_else(|| loose.get(&loosely(&spelling(cell)))).copied();
        if !cells.iter().any(|cell| *cell != Datum::Nil && named(cell).is_some()) {
            let examples: Vec<String> = values.iter().take(3).map(ToString::to_string).collect();
            return Err(Fault::new(format!("none of the true labels is a value of {label}"))
                .help(format!("its values are such as {}", examples.join(", "))));
        }

        let true_values: Vec<Option<&Datum>> =
            cells.iter().map(|cell| (*cell != Datum::Nil).then(|| named(cell).unwrap_or(cell))).collect();
        let (mut pairs, mut loss) = (Vec::new(), 0.0);
        for (step, truth) in series.iter().zip(&true_values) {
            let Some((truth, guess)) = truth.zip(step.mode()) else { continue };
            pairs.push([truth, guess]);
            loss -= step.log_probability(truth).unwrap_or_else(|| ln(0.0));
        }
        let mut classes: IndexSet<&Datum> = pairs.iter().flatten().copied().collect();
        if classes.len() > MOST_CLASSES {
            return Err(Fault::new(format!("{label} and its labels take more than {MOST_CLASSES} values")));
        }
        classes.sort();
        let mut confusion = vec![vec![0; classes.len()]; classes.len()];
        for pair in &pairs {
            let [row, column] = pair.map(|value| classes.get_index_of(value).unwrap_or_default());
            confusion[row][column] += 1;
        }
        let truth = true_values.iter().map(|value| classes.get_index_of((*value)?)).collect();
        let classes = classes.into_iter().cloned().collect();
        Ok(Accuracy { label, classes, truth, confusion, log_loss: loss / pairs.len() as f64 })
    }

    /// The number of steps that have a true label.
    pub fn steps(&self) -> usize {
        self.confusion.iter().flatten().sum()
    }

    /// The share of those at which it is the most probable value.
    pub fn share(&self) -> f64 {
        self.confusion.iter().enumerate().map(|(class, row)| row[class]).sum::<usize>() as f64 / self.steps() as f64
    }
}
