//! Joint draws as the CSV that pandas, ArviZ and R's posterior load.
//!
//! Their summaries refuse text, so a boolean is 0 or 1, and a category has a column of 0 and 1 for each value.

use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cells::{Names, bare, csv_error, data_cell, number_cell};
use crate::answer::indexed;
use crate::{Datum, Draw, Observation, Replicates};

/// A place with more categories than this is one column of text.
const MOST_CATEGORIES: usize = 100;
const MOST_COLUMNS: usize = 1_000_000;
/// Collections nested deeper than this count as categories.
const DEEPEST: usize = 8;

/// Writes a row for each draw. Series, vectors and maps spread into columns such as `x[2]`, counted from 1.
pub fn write_draws(out: &mut impl Write, draws: &[Draw]) -> io::Result<()> {
    write_checked_draws(out, draws, &[])
}

/// As [`write_draws`], followed by the replicates of the same answer's `observations`, as in `y_rep[2]`, and by their log
/// likelihoods, as in `log_lik[2]`.
pub fn write_checked_draws(out: &mut impl Write, draws: &[Draw], observations: &[Observation]) -> io::Result<()> {
    let mut labels: IndexMap<&Datum, Vec<Place>, FxBuildHasher> = IndexMap::default();
    for (label, index, value) in draws.iter().flat_map(|draw| indexed(&draw.predictions)) {
        let series = labels.entry(label).or_default();
        series.resize_with(series.len().max(index + 1), Place::default);
        series[index].admit(value, 0);
    }
    let mut header = Header::default();
    for name in [".chain", ".iteration", ".draw"] {
        header.add(&[name.to_owned()]);
    }
    for (label, series) in &mut labels {
        let stem = stem(label);
        let is_series = series.len() > 1;
        for (index, place) in series.iter_mut().enumerate() {
            let mut path: Vec<String> =
                stem.iter().cloned().chain(is_series.then(|| (index + 1).to_string())).collect();
            place.name_columns(&mut path, &mut header);
        }
    }
    let replicated = observations.iter().filter_map(|one| Some((one, one.replicates.as_ref()?)));
    let replicated: Vec<_> =
        replicated.map(|(one, replicates)| (Place::of_replicates(one, replicates, &mut header), replicates)).collect();
    let scored: Vec<&[f64]> =
        observations.iter().map(|one| &one.log_likelihoods[..]).filter(|all| !all.is_empty()).collect();
    let first_score = header.columns.len();
    (1..=scored.len()).for_each(|place| header.add(&["log_lik".to_owned(), place.to_string()]));
    if header.columns.len() > MOST_COLUMNS {
        return Err(io::Error::other(format!("it would have over {MOST_COLUMNS} columns; pick labels with --only")));
    }

    let mut table = csv::Writer::from_writer(out);
    table.write_record(&header.columns).map_err(csv_error)?;
    let mut row = vec![String::new(); header.columns.len()];
    let mut iterations: FxHashMap<usize, usize> = FxHashMap::default();
    for (number, draw) in draws.iter().enumerate() {
        row.iter_mut().for_each(String::clear);
        let iteration = *iterations.entry(draw.chain).and_modify(|count| *count += 1).or_insert(1);
        row[..3].clone_from_slice(&[draw.chain + 1, iteration, number + 1].map(|count| count.to_string()));
        indexed(&draw.predictions).for_each(|(label, index, value)| labels[label][index].fill(value, 0, &mut row));
        for (place, replicates) in &replicated {
            match replicates {
                Replicates::Numbers(numbers) => {
                    row[place.first_column] = number_cell(numbers.get(number).copied().filter(|x| !x.is_nan()))
                }
                Replicates::Values(values) => place.fill(values.get(number).unwrap_or(&Datum::Nil), 0, &mut row),
            }
        }
        for (cell, log_likelihoods) in row[first_score..].iter_mut().zip(&scored) {
            *cell = number_cell(log_likelihoods.get(number).copied());
        }
        table.write_record(&row).map_err(csv_error)?;
    }
    table.flush()
}

/// A column's name, and then what goes in its brackets, as far as the label gives them.
fn stem(label: &Datum) -> Vec<String> {
    match label {
        Datum::Vector(parts) if !parts.is_empty() => parts.iter().map(bare).collect(),
        _ => vec![bare(label)],
    }
}

#[derive(Default)]
struct Header {
    columns: Vec<String>,
    names: Names,
}

impl Header {
    fn add(&mut self, path: &[String]) {
        let name = if path.len() > 1 { format!("{}[{}]", path[0], path[1..].join(",")) } else { path[0].clone() };
        self.columns.push(self.names.claim(&name));
    }
}

/// All that any draw holds at one place in a prediction.
#[derive(Default)]
struct Place<'a> {
    has_numbers: bool,
    categories: IndexSet<&'a Datum, FxBuildHasher>,
    items: Vec<Place<'a>>,
    entries: IndexMap<&'a Datum, Place<'a>, FxBuildHasher>,
    /// Its own column if it has one, followed by those of its categories.
    first_column: usize,
}

impl<'a> Place<'a> {
    fn of_replicates(observation: &Observation, replicates: &'a Replicates, header: &mut Header) -> Place<'a> {
        let mut place = Place::default();
        match replicates {
            Replicates::Numbers(_) => place.has_numbers = true,
            Replicates::Values(values) => values.iter().for_each(|value| place.admit(value, 0)),
        }
        let mut path = stem(&observation.label);
        path[0] += "_rep";
        path.push((observation.index + 1).to_string());
        place.name_columns(&mut path, header);
        place
    }

    fn admit(&mut self, value: &'a Datum, depth: usize) {
        match value {
            Datum::Nil => {}
            Datum::Bool(_) | Datum::Int(_) | Datum::Rational(_) | Datum::Float(_) => self.has_numbers = true,
            Datum::List(items) | Datum::Vector(items) if depth < DEEPEST => {
                self.items.resize_with(self.items.len().max(items.len()), Place::default);
                self.items.iter_mut().zip(items.iter()).for_each(|(place, item)| place.admit(item, depth + 1));
            }
            Datum::Map(entries) if depth < DEEPEST => {
                entries.iter().for_each(|(key, part)| self.entries.entry(key).or_default().admit(part, depth + 1));
            }
            _ if self.is_text() => {}
            _ => drop(self.categories.insert(value)),
        }
    }

    fn is_text(&self) -> bool {
        self.categories.len() > MOST_CATEGORIES
    }

    fn name_columns(&mut self, path: &mut Vec<String>, header: &mut Header) {
        self.first_column = header.columns.len();
        if self.has_numbers || self.is_text() {
            header.add(path);
        }
        if !self.is_text() {
            self.categories.sort_unstable();
            for category in &self.categories {
                header.add(&[&path[..], &[bare(category)]].concat());
            }
        }
        let items = self.items.iter_mut().enumerate().map(|(index, place)| ((index + 1).to_string(), place));
        for (step, place) in items.chain(self.entries.iter_mut().map(|(key, place)| (bare(key), place))) {
            path.push(step);
            place.name_columns(path, header);
            path.pop();
        }
    }

    fn fill(&self, value: &Datum, depth: usize, row: &mut [String]) {
        if !self.is_text() {
            let cells = &mut row[self.first_column + usize::from(self.has_numbers)..];
            for (cell, &category) in cells.iter_mut().zip(&self.categories) {
                cell.push(if category == value { '1' } else { '0' });
            }
        }
        match value {
            Datum::Nil => {}
            Datum::Bool(truth) => row[self.first_column].push(if *truth { '1' } else { '0' }),
            Datum::List(items) | Datum::Vector(items) if depth < DEEPEST => {
                self.items.iter().zip(items.iter()).for_each(|(place, item)| place.fill(item, depth + 1, row));
            }
            Datum::Map(entries) if depth < DEEPEST => {
                entries.iter().for_each(|(key, part)| self.entries[key].fill(part, depth + 1, row));
            }
            _ if self.is_text() || value.as_f64().is_some() => row[self.first_column] = data_cell(value),
            _ => {}
        }
    }
}
