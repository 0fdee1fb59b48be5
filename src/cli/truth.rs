//! What an answer is shown beside, from the tables that it was given: true labels, and the times of the rows.

use std::path::Path;

use verger::data::{Data, Format, key_name};
use verger::{Accuracy, Answer, Datum, Fault, Prediction, Result, Timeline};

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

/// The cells under `name`, if `table` is rows that have it.
fn column(table: &Datum, name: &str) -> Option<Vec<Datum>> {
    let (rows, key) = (table.as_slice()?, Datum::keyword(&key_name(name)));
    let cells = || rows.iter().map(|row| row.get(&key));
    cells().any(|cell| cell.is_some()).then(|| cells().map(|cell| cell.cloned().unwrap_or_default()).collect())
}

impl Columns {
    /// Reads `files` again, but for pipes, which give their text once.
    pub fn read<'a>(files: impl Iterator<Item = &'a Path>, truths: &[Truth], wants_times: bool) -> Result<Columns> {
        let is_read = |path: &&Path| match Format::of(path) {
            Ok(Format::Table | Format::JsonLines) => wants_times || !truths.is_empty(),
            _ => !truths.is_empty(),
        };
        let files = files.filter(|path| path.is_file()).filter(is_read);
        let tables = files.map(|path| Ok(Data::read(path)?.value())).collect::<Result<Vec<_>>>()?;
        let cells_of = |truth: &Truth| {
            let mut found = tables.iter().filter_map(|table| column(table, &truth.column));
            match (found.next(), found.next()) {
                (Some(cells), None) => Ok((truth.clone(), cells)),
                (Some(_), Some(_)) => Err(Fault::new(format!("several files have a column `{}`", truth.column))
                    .help("give the column of true labels a name of its own")),
                _ => Err(Fault::new(format!("no file that --data names has a column `{}`", truth.column))
                    .help("--truth takes its labels from a file, and not from a pipe")),
            }
        };
        let timeline = |table: &Datum| {
            TIME_COLUMNS.iter().find_map(|&name| Some(Timeline { name: name.to_owned(), times: column(table, name)? }))
        };
        let truths = truths.iter().map(cells_of).collect::<Result<_>>()?;
        Ok(Columns { truths, timelines: tables.iter().filter_map(timeline).collect() })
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
