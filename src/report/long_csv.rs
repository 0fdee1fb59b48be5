//! An answer as one long CSV table: a row for each value of each prediction.

use std::io::{self, Write};

use super::cells::{csv_error, edn_cell, number_cell, text_cell};
use crate::{Prediction, Summary};

const HEADER: &str = "label,index,key,value,probability,mass,mean,sd,q5,q50,q95,ess,mcse,r_hat";

/// Writes the predictions as CSV. One with no distribution has one row, and elements have their path under `key`.
pub fn write_csv(out: &mut impl Write, predictions: &[Prediction]) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    let has_errors = predictions.iter().any(|prediction| has_standard_error(prediction));
    table.write_record(HEADER.split(',').chain(has_errors.then_some("standard_error"))).map_err(csv_error)?;
    for prediction in predictions {
        let name = [edn_cell(&prediction.label), prediction.index.to_string()];
        write_summary(&mut table, &name, "", prediction.mass, prediction, has_errors).map_err(csv_error)?;
    }
    table.flush()
}

fn has_standard_error(summary: &Summary) -> bool {
    summary.standard_error.is_some() || summary.elements.iter().any(|element| has_standard_error(element))
}

fn write_summary(
    table: &mut csv::Writer<impl Write>,
    name: &[String; 2],
    path: &str,
    mass: Option<f64>,
    summary: &Summary,
    has_errors: bool,
) -> csv::Result<()> {
    let key = text_cell(path.to_owned());
    let [low, middle, high] = [0.05, 0.5, 0.95].map(|share| summary.quantile(share));
    let r_hat = summary.fit().map(|fit| fit.r_hat);
    let figures =
        [mass, summary.mean, summary.sd, low, middle, high, summary.ess, summary.mcse, r_hat].map(number_cell);
    let error = has_errors.then(|| number_cell(summary.standard_error));
    let mut write = |value: &str, probability: Option<f64>| {
        let (probability, after) = (number_cell(probability), figures.iter().chain(&error).map(String::as_str));
        table.write_record([&name[0][..], &name[1], &key, value, &probability].into_iter().chain(after))
    };
    match &summary.distribution {
        // No collection starts as a formula does.
        Some(rows) if rows.is_packed() => rows.try_for_each_printed(|value, share| write(value, Some(share)))?,
        Some(rows) => rows.iter().try_for_each(|row| write(&edn_cell(row.0), Some(row.1)))?,
        None => write("", None)?,
    }
    summary.elements.iter().try_for_each(|element| {
        write_summary(
            table,
            name,
            format!("{path} {}", element.key).trim_start(),
            Some(element.mass),
            element,
            has_errors,
        )
    })
}
