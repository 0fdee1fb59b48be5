//! Rows as maps, with one type for each column.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::budget::Budget;
use super::cell::{self, Cell};
use super::column::{Conventions, Evidence, Type, Written};
use super::tape::{Shape, Tape, Writer};
use super::{Data, Row, Table};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::Span;

struct Column {
    key: Symbol,
    index: usize,
    /// How its cells are being read. The first value decides that, unless an earlier pass has.
    used: Option<Type>,
    evidence: Evidence,
    sum: f64,
}

/// Turns the rows of one table into maps.
pub struct Columns {
    columns: Vec<Column>,
    conventions: Conventions,
    /// Texts that rows share, since most are a few labels. It stops growing, for the sake of streams.
    labels: FxHashSet<Arc<str>>,
    /// The entries of the last row.
    entries: Vec<(Datum, Datum)>,
}

impl Columns {
    pub fn of(table: &Table) -> Columns {
        let column = |(index, key): (usize, &Option<Symbol>)| {
            Some(Column { key: (*key)?, index, used: None, evidence: Evidence::default(), sum: 0.0 })
        };
        Columns {
            columns: table.keys.iter().enumerate().filter_map(column).collect(),
            conventions: Conventions { delimiter: table.delimiter, ..Conventions::default() },
            labels: FxHashSet::default(),
            entries: Vec::new(),
        }
    }

    /// The entries of `row`, in the order of the header.
    pub fn entries(&mut self, row: &Row) -> &[(Datum, Datum)] {
        let quoted = row.quoted_cells();
        self.entries.clear();
        for column in &mut self.columns {
            let (index, text) = (column.index, row.text(column.index));
            let cell = Cell::read(text, self.conventions.delimiter);
            let written = Written { text, quoted: quoted.get(index) == Some(&true), place: &|| row.span(index) };
            column.evidence.add(&cell, &written, &mut self.conventions);
            column.used = column.used.or_else(|| column.evidence.column_type(&self.conventions));
            let mut string = || Datum::Str(shared(&mut self.labels, cell::unguarded(text)));
            let value = match (cell, column.used) {
                (Cell::Missing, _) => Datum::Nil,
                (_, Some(Type::Labels)) => string(),
                (Cell::Bool(truth), _) => Datum::Bool(truth),
                (Cell::Number(number, _), _) => number,
                (Cell::Text, Some(Type::Printed)) => cell::printed(text).unwrap_or_else(string),
                (Cell::Text, _) => string(),
            };
            column.sum += value.as_f64().unwrap_or(0.0);
            self.entries.push((Datum::Keyword(column.key), value));
        }
        &self.entries
    }

    /// What [`Columns::entries`] last gave.
    pub fn last_entries(&self) -> &[(Datum, Datum)] {
        &self.entries
    }

    /// The first cell of each column so far that says no without being false.
    pub fn denials(&self) -> impl Iterator<Item = (Symbol, &Span)> {
        self.columns.iter().filter_map(|column| Some((column.key, column.evidence.denial.as_ref()?)))
    }

    /// The first cell of each column so far that is unlike the rest, or that could be read in two ways.
    pub fn strays(&self, strict: bool) -> impl Iterator<Item = (Option<Symbol>, Fault)> {
        self.columns.iter().filter_map(move |column| {
            let fault = column.evidence.stray(column.key, column.used?, &self.conventions, strict)?;
            Some((Some(column.key), fault))
        })
    }

    /// Gives each column the type that all its cells show, and says whether that changes any value.
    fn settle(&mut self) -> bool {
        let mut changed = false;
        for column in &mut self.columns {
            let wanted = column.evidence.column_type(&self.conventions);
            changed |= column.used.zip(wanted).is_some_and(|(used, wanted)| !column.evidence.reads_alike(used, wanted));
            column.used = wanted;
        }
        changed
    }

    /// Whether some number in the last row is the sum of those above it, but for rounding.
    fn ends_in_a_sum(&self) -> bool {
        self.columns.iter().zip(&self.entries).any(|(column, (_, last))| {
            last.as_f64().is_some_and(|total| (2.0 * total - column.sum).abs() < 0.01 * total.abs())
        })
    }

    /// Takes down all the rows of `table`.
    fn record(&mut self, table: &Table, budget: Budget) -> Result<Tape> {
        let mut writer = Writer::new(&table.source, budget);
        let mut total = None;
        writer.open(Shape::Vector);
        table.for_each_step(|row| {
            writer.open(Shape::Map);
            for (key, value) in self.entries(row) {
                writer.push(key)?;
                writer.push(value)?;
            }
            let is_total =
                ["total", "totals", "sum", "grand total"].iter().any(|word| row.text(0).eq_ignore_ascii_case(word));
            total = is_total.then(|| row.span(0));
            writer.close()
        })?;
        writer.close()?;
        match total.filter(|_| self.ends_in_a_sum()) {
            Some(total) => Err(Fault::new("the last row is a total of the others, and would count as data")
                .at(&total)
                .help("delete it")),
            None => Ok(writer.finish().0),
        }
    }
}

fn shared(labels: &mut FxHashSet<Arc<str>>, text: &str) -> Arc<str> {
    labels.get(text).cloned().unwrap_or_else(|| {
        let label: Arc<str> = text.into();
        if labels.len() < 4096 && text.len() < 64 {
            labels.insert(label.clone());
        }
        label
    })
}

impl Data {
    /// The keys and header of `table`, with no rows.
    pub(super) fn headed(table: &Table) -> Data {
        Data::new(Tape::default(), table.header.clone(), table.keys.iter().flatten().copied().collect())
    }
}

pub fn read(table: &Table, budget: Budget) -> Result<Data> {
    let mut columns = Columns::of(table);
    let mut tape = columns.record(table, budget)?;
    // Nearly always the first value of a column shows its type, and one pass is enough.
    if columns.settle() {
        drop(tape);
        let mut again = Columns::of(table);
        again.columns.iter_mut().zip(&columns.columns).for_each(|(column, settled)| column.used = settled.used);
        tape = again.record(table, budget)?;
    }
    let strays = columns.strays(false).collect();
    let denials = columns.denials().map(|(key, cell)| (key, cell.clone())).collect();
    let gaps = columns.columns.into_iter().filter_map(|column| Some((column.key, column.evidence.gap?))).collect();
    Ok(Data { tape, strays, gaps, denials, ..Data::headed(table) })
}
