//! An answer as one long CSV table: a row for each value of each prediction.

use std::io::{self, Write};

use csv::ByteRecord;

use super::cells::{csv_error, edn_cell, text_cell, with_number_cell};
use crate::{Prediction, Summary};

const HEADER: &str = "label,index,key,value,probability,mass,mean,sd,q5,q50,q95,ess,mcse,r_hat";

/// Writes the predictions as CSV. One with no distribution has one row, and elements have their path under `key`.
pub fn write_csv(out: &mut impl Write, predictions: &[Prediction]) -> io::Result<()> {
    let has_errors = predictions.iter().any(|prediction| has_standard_error(prediction));
    let (row, figures) = Default::default();
    let mut rows = Rows { table: csv::Writer::from_writer(out), has_errors, row, figures };
    rows.table.write_record(HEADER.split(',').chain(has_errors.then_some("standard_error"))).map_err(csv_error)?;
    for series in predictions.chunk_by(|a, b| a.label == b.label) {
        let label = edn_cell(&series[0].label);
        for prediction in series {
            rows.write([&label, &prediction.index.to_string()], "", prediction.mass, prediction).map_err(csv_error)?;
        }
    }
    rows.table.flush()
}

struct Rows<W: Write> {
    table: csv::Writer<W>,
    has_errors: bool,
    /// Scratch space: a row, and the last cells of all the rows of one summary.
    row: ByteRecord,
    figures: ByteRecord,
}

fn has_standard_error(summary: &Summary) -> bool {
    summary.standard_error.is_some() || summary.elements.iter().any(|element| has_standard_error(element))
}

impl<W: Write> Rows<W> {
    fn write(&mut self, name: [&str; 2], path: &str, mass: Option<f64>, summary: &Summary) -> csv::Result<()> {
        let Rows { table, row, figures, has_errors } = self;
        let key = text_cell(path.to_owned());
        let [low, middle, high] = [0.05, 0.5, 0.95].map(|share| summary.quantile(share));
        let r_hat = summary.fit().map(|fit| fit.r_hat);
        let numbers = [mass, summary.mean, summary.sd, low, middle, high, summary.ess, summary.mcse, r_hat];
        figures.clear();
        for number in numbers.into_iter().chain(has_errors.then_some(summary.standard_error)) {
            with_number_cell(number, |cell| figures.push_field(cell.as_bytes()));
        }
        let mut write = |value: &str, probability: Option<f64>| {
            row.clear();
            row.extend([name[0], name[1], &key, value]);
            with_number_cell(probability, |cell| row.push_field(cell.as_bytes()));
            row.extend(figures.iter());
            table.write_byte_record(row)
        };
        match &summary.distribution {
            // No collection starts as a formula does.
            Some(rows) if rows.is_packed() => rows.try_for_each_printed(|value, share| write(value, Some(share)))?,
            Some(rows) => rows.iter().try_for_each(|row| write(&edn_cell(row.0), Some(row.1)))?,
            None => write("", None)?,
        }
        summary.elements.iter().try_for_each(|element| {
            self.write(name, format!("{path} {}", element.key).trim_start(), Some(element.mass), element)
        })
    }
}
