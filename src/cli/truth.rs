//! What an answer is shown beside, from the tables that it was given: true labels, and the times of the rows.

use indexmap::IndexMap;
use verger::data::key_name;
use verger::{Accuracy, Answer, Datum, Fault, Prediction, Result, Session, Timeline};

/// The names of a column of times, best first.
const TIME_COLUMNS: [&str; 9] = ["time", "timestamp", "datetime", "date", "seconds", "minutes", "day", "year", "t"];

/// The value of `--truth`.
#[derive(Clone, Debug)]
pub struct Truth {
    label: String,
    column: String,
}

impl Truth {
    pub fn parse(text: &str) -> Result<Truth, String> {
        let (label, column) = text.split_once('=').unwrap_or((text, text));
        if label.is_empty() || column.is_empty() {
            return Err("expected a column, or a label, then `=`, then a column".to_owned());
        }
        Ok(Truth { label: label.trim_start_matches(':').to_owned(), column: column.to_owned() })
    }

    fn is_for(&self, prediction: &Prediction) -> bool {
        key_name(prediction.label.to_string().trim_matches('"')) == key_name(&self.label)
    }
}

/// The columns that the flags ask for.
pub struct Columns {
    truths: Vec<(Truth, Vec<Datum>)>,
    timelines: Vec<Timeline>,
}

impl Columns {
    /// From the files that `session` has bound.
    pub fn of(session: &Session, truths: &[Truth], wants_times: bool) -> Result<Columns> {
        let cells_of = |truth: &Truth| {
            let mut found = session.columns(&truth.column).into_iter();
            match (found.next(), found.next()) {
                (Some((_, cells)), None) => Ok((truth.clone(), cells)),
                (Some(_), Some(_)) => Err(Fault::new(format!("several files have a column `{}`", truth.column))
                    .help("give the column of true labels a name of its own")),
                _ => Err(Fault::new(format!("no file that --data names has a column `{}`", truth.column))
                    .help("--truth takes its labels from a file, and not from a stream")),
            }
        };
        let mut timelines = IndexMap::new();
        for name in TIME_COLUMNS.into_iter().filter(|_| wants_times) {
            for (file, times) in session.columns(name) {
                timelines.entry(file).or_insert(Timeline { name: name.to_owned(), times });
            }
        }
        let truths = truths.iter().map(cells_of).collect::<Result<_>>()?;
        Ok(Columns { truths, timelines: timelines.into_values().collect() })
    }

    pub fn add_to(self, answer: &mut Answer) -> Result<()> {
        answer.timelines = self.timelines;
        for (truth, cells) in self.truths.iter().filter(|_| !answer.interrupted) {
            let series: Vec<&Prediction> = answer.predictions.iter().filter(|each| truth.is_for(each)).collect();
            if series.is_empty() {
                return Err(Fault::new(format!("nothing is predicted under the label `{}`", truth.label))
                    .help(format!("say which prediction the column is for, as in --truth LABEL={}", truth.column)));
            }
            answer.accuracies.push(Accuracy::of(&series, cells)?);
        }
        Ok(())
    }
}
