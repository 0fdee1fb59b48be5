//! Rows as maps, and a watch on each column for cells that do not belong in it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::cell::{Cell, Mark};
use super::{Data, Row, Table};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::Span;

/// How many of a column's values are of each kind, with the first of each. `T` says where it is.
pub struct Census<T> {
    /// Numbers, booleans and texts.
    kinds: [(usize, Option<T>); 3],
}

impl<T> Default for Census<T> {
    fn default() -> Self {
        Census { kinds: [(0, None), (0, None), (0, None)] }
    }
}

impl<T> Census<T> {
    pub fn count(&mut self, value: &Datum, place: impl FnOnce() -> T) {
        let (count, first) = match value {
            Datum::Int(_) | Datum::Float(_) | Datum::Rational(_) => &mut self.kinds[0],
            Datum::Bool(_) => &mut self.kinds[1],
            Datum::Str(_) => &mut self.kinds[2],
            _ => return,
        };
        *count += 1;
        first.get_or_insert_with(place);
    }

    /// What most values are, if that is numbers or booleans, and the first of another kind. On a tie the values count
    /// as mixed on purpose, unless `strict`.
    pub fn stray(&self, strict: bool) -> Option<(&'static str, &T)> {
        let total: usize = self.kinds.iter().map(|kind| kind.0).sum();
        let usual = (0..2).find(|&kind| 2 * self.kinds[kind].0 + usize::from(strict) > total)?;
        let stray = (0..3).rev().filter(|&kind| kind != usual).find_map(|kind| self.kinds[kind].1.as_ref())?;
        Some((["numbers", "true or false"][usual], stray))
    }
}

/// The fault of a value that is unlike the rest of `subject`, which holds `usual`.
pub fn stray_fault(subject: &str, usual: &str, cell: &Span) -> Fault {
    let shown: String = cell.text().trim().chars().take(40).collect();
    Fault::new(format!("{subject} holds {usual}, but this is {shown}")).at(cell).label("unlike the rest").help(
        "mend it, or leave it empty if it is missing; a program that sorts values out with `number?` or `string?` may \
         read a mixed column",
    )
}

struct Column {
    key: Symbol,
    index: usize,
    census: Census<Span>,
    gap: Option<Span>,
    denial: Option<Span>,
    doubtful_point: Option<Span>,
    doubtful_comma: Option<Span>,
}

/// Turns the rows of one table into maps.
pub struct Columns {
    columns: Vec<Column>,
    delimiter: u8,
    /// Whether some number surely has a decimal point, and whether some surely has a decimal comma.
    points: bool,
    commas: bool,
    /// Texts that rows share, since most are a few labels. It stops growing, for the sake of streams.
    labels: FxHashSet<Arc<str>>,
}

impl Columns {
    pub fn of(table: &Table) -> Columns {
        let column = |(index, key): (usize, &Option<Symbol>)| {
            let (census, gap, denial, doubtful_point, doubtful_comma) = Default::default();
            Some(Column { key: (*key)?, index, census, gap, denial, doubtful_point, doubtful_comma })
        };
        let columns = table.keys.iter().enumerate().filter_map(column).collect();
        Columns { columns, delimiter: table.delimiter, points: false, commas: false, labels: FxHashSet::default() }
    }

    pub fn map(&mut self, row: &Row) -> Datum {
        let entry = |column: &mut Column| {
            let (text, index) = (row.text(column.index), column.index);
            let note = |first: &mut Option<Span>| _ = first.get_or_insert_with(|| row.span(index));
            let value = match Cell::read(text, self.delimiter) {
                Cell::Missing => {
                    note(&mut column.gap);
                    Datum::Nil
                }
                Cell::Bool(truth) => Datum::Bool(truth),
                Cell::Number(number, mark) => {
                    match mark {
                        Mark::None => {}
                        Mark::Point => self.points = true,
                        Mark::Comma => self.commas = true,
                        Mark::DoubtfulPoint => note(&mut column.doubtful_point),
                        Mark::DoubtfulComma => note(&mut column.doubtful_comma),
                    }
                    number
                }
                Cell::Text => Datum::Str(shared(&mut self.labels, text)),
            };
            if text.len() <= 3 && ["0", "0.0", "no", "n", "f", "off"].iter().any(|no| text.eq_ignore_ascii_case(no)) {
                note(&mut column.denial);
            }
            column.census.count(&value, || row.span(index));
            (Datum::Keyword(column.key), value)
        };
        Datum::Map(self.columns.iter_mut().map(entry).collect())
    }

    /// The first cell of each column so far that says no without being false.
    pub fn denials(&self) -> impl Iterator<Item = (Symbol, &Span)> {
        self.columns.iter().filter_map(|column| Some((column.key, column.denial.as_ref()?)))
    }

    /// The first cell of each column so far that is unlike the rest, or that could be either of two numbers.
    pub fn strays(&self, strict: bool) -> impl Iterator<Item = (Option<Symbol>, Fault)> {
        // Semicolons are the sign of a decimal comma. Tabs say nothing.
        let comma_is_unsure = self.points || self.delimiter != b';' && !self.commas;
        self.columns.iter().filter_map(move |column| {
            let point = column.doubtful_point.as_ref().filter(|_| self.commas || column.doubtful_comma.is_some());
            let doubtful = point.or(column.doubtful_comma.as_ref().filter(|_| comma_is_unsure));
            let stray = column.census.stray(strict);
            let stray = stray.map(|(usual, cell)| stray_fault(&format!("the column :{}", column.key), usual, cell));
            Some((Some(column.key), stray.or(doubtful.map(ambiguous))?))
        })
    }
}

fn ambiguous(cell: &Span) -> Fault {
    let text = cell.text().trim().trim_matches('"');
    let (fraction, thousands) = (text.replace(',', "."), text.replace([',', '.'], ""));
    Fault::new(format!("{text} could be the decimal {fraction} or the whole number {thousands}"))
        .at(cell)
        .help("save the file with one decimal mark throughout, and no mark between thousands")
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
        Data::new(Datum::Nil, table.header.clone(), table.keys.iter().flatten().copied().collect())
    }
}

pub fn read(table: &Table) -> Result<Data> {
    let (mut columns, mut rows) = (Columns::of(table), Vec::new());
    let mut total = None;
    table.for_each_row(|row| {
        rows.push(columns.map(row));
        let is_total =
            ["total", "totals", "sum", "grand total"].iter().any(|word| row.text(0).eq_ignore_ascii_case(word));
        total = is_total.then(|| row.span(0));
        Ok(())
    })?;
    if let Some(total) = total.filter(|_| ends_in_a_sum(&rows)) {
        return Err(Fault::new("the last row is a total of the others, and would count as data")
            .at(&total)
            .help("delete it"));
    }
    let strays = columns.strays(false).collect();
    let denials = columns.denials().map(|(key, cell)| (key, cell.clone())).collect();
    let gaps = columns.columns.into_iter().filter_map(|column| Some((column.key, column.gap?))).collect();
    Ok(Data { value: Datum::Vector(rows.into()), strays, gaps, denials, ..Data::headed(table) })
}

/// Whether some number in the last row is the sum of those above it, but for rounding.
fn ends_in_a_sum(rows: &[Datum]) -> bool {
    let [above @ .., Datum::Map(last)] = rows else { return false };
    last.iter().any(|(key, total)| {
        let sum: f64 = above.iter().filter_map(|row| row.get(key)?.as_f64()).sum();
        total.as_f64().is_some_and(|total| (total - sum).abs() < 0.01 * total.abs())
    })
}
