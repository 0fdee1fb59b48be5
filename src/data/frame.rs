//! A host's table, held in columns. Programs see a vector of maps, with the checks that the same table gets as CSV.

use std::borrow::Cow;
use std::sync::Arc;

use bincode::{Decode, Encode};
use indexmap::IndexSet;

use super::budget::{Budget, too_large};
use super::census::{Census, Kind, stray_fault};
use super::marking::{Findings, Marking};
use super::pattern::Pattern;
use super::survey::{Layout, Place, Survey};
use super::tape::{MOST_SHARED_PARTS, Tape};
use super::{Data, cell, host, key_name};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::Source;
use crate::value::{FLAT, Store, Value};

/// The rows that are built at a time. They fill whole leaves of the vector, and stay in the processor's cache.
const ROWS_AT_ONCE: usize = 32 * FLAT;

/// Named columns of one length.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Frame {
    rows: usize,
    columns: Vec<(Symbol, Arc<Column>)>,
}

/// The cells under one name.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Column {
    /// Booleans.
    Bools(Vec<bool>),
    /// Integers.
    Integers(Vec<i64>),
    /// Doubles. NaN stands for a missing cell.
    Doubles(Vec<f64>),
    /// Any values, each of which need be listed only once.
    Coded {
        /// The values.
        values: Vec<Datum>,
        /// The place among those of each cell. One with any other code is missing.
        codes: Vec<i64>,
    },
}

impl Column {
    fn length(&self) -> usize {
        match self {
            Column::Bools(cells) => cells.len(),
            Column::Integers(cells) | Column::Coded { codes: cells, .. } => cells.len(),
            Column::Doubles(cells) => cells.len(),
        }
    }

    /// The cell of one row. A missing one is nil.
    #[inline]
    pub fn cell(&self, row: usize) -> Cow<'_, Datum> {
        Cow::Owned(match self {
            Column::Bools(cells) => Datum::Bool(cells[row]),
            Column::Integers(cells) => Datum::Int(cells[row]),
            Column::Doubles(cells) if cells[row].is_nan() => Datum::Nil,
            Column::Doubles(cells) => Datum::Float(cells[row]),
            Column::Coded { values, codes } => {
                return values.get(codes[row] as usize).map(Cow::Borrowed).unwrap_or_default();
            }
        })
    }

    /// Adds the cells to the column with this `number` in `survey`. It gives their census, and the first that is missing.
    fn survey(&self, survey: &mut Survey, number: usize) -> (Census<usize>, Option<usize>) {
        let (mut census, mut gap) = (Census::default(), None);
        // Each text is looked at twice at most, which tells a survey all that more of it would.
        let mut known = match self {
            Column::Coded { values, .. } => Vec::from_iter(values.iter().map(|value| (Kind::of(value), 0))),
            _ => Vec::new(),
        };
        for row in 0..self.length() {
            let cell = self.cell(row);
            if let Column::Coded { codes, .. } = self
                && let Some((Some(kind), times)) = known.get_mut(codes[row] as usize)
            {
                census.add(*kind, || row);
                *times += 1_usize;
                if *times > 2 && matches!(*cell, Datum::Str(_)) {
                    continue;
                }
            }
            survey.add(number, &cell);
            gap = gap.or(matches!(*cell, Datum::Nil).then_some(row));
        }
        (census, gap)
    }

    /// Texts that are all values as Verger prints them, such as `:north` and `[0 1]`, stand for those values.
    fn with_printed_values(self) -> Column {
        let Column::Coded { values, codes } = self else { return self };
        let read = |value: &Datum| if let Datum::Str(text) = value { cell::printed(text) } else { Some(value.clone()) };
        Column::Coded { values: values.iter().map(read).collect::<Option<_>>().unwrap_or(values), codes }
    }
}

impl Frame {
    /// The table of so many `rows`. Each name becomes a keyword, as that of a file's column does.
    pub fn new(rows: usize, columns: Vec<(String, Column)>) -> Result<Frame> {
        let (mut frame, mut keys) = (Frame { rows, columns: Vec::new() }, IndexSet::new());
        for (name, column) in columns {
            let key = Symbol::new(&key_name(&name));
            if column.length() != rows {
                return Err(Fault::new(format!("the column :{key} has {} cells, and not {rows}", column.length())));
            }
            if key.name().is_empty() {
                continue;
            }
            if !keys.insert(key) {
                return Err(Fault::new(format!("two columns are named :{key}")).help("rename one"));
            }
            frame.columns.push((key, Arc::new(column.with_printed_values())));
        }
        Ok(frame)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Each column, with the name of its keyword.
    pub fn columns(&self) -> impl Iterator<Item = (Symbol, &Column)> {
        self.columns.iter().map(|(key, column)| (*key, &**column))
    }

    /// The same table, with what `change` makes of each value of its coded columns.
    pub fn map_values(&self, change: impl Fn(&Datum) -> Datum) -> Frame {
        let changed = |(key, column): &(Symbol, Arc<Column>)| match &**column {
            Column::Coded { values, codes } => {
                (*key, Arc::new(Column::Coded { values: values.iter().map(&change).collect(), codes: codes.clone() }))
            }
            _ => (*key, column.clone()),
        };
        Frame { rows: self.rows, columns: self.columns.iter().map(changed).collect() }
    }

    /// A copy of the value as programs see it.
    pub fn value(&self) -> Datum {
        let row = |row| self.columns().map(move |(key, column)| (Datum::Keyword(key), column.cell(row).into_owned()));
        Datum::vector((0..self.rows).map(row).map(Datum::map))
    }

    /// Builds the value among `constants`. The data has what it takes to lead a fault back to the table, called `name`.
    pub(crate) fn load(&self, name: &str, constants: &mut Store, budget: Budget) -> Result<(Value, Data)> {
        let (marking, data) = self.survey(name);
        let cells = self.rows.saturating_mul(2 * self.columns.len() + 2);
        budget.check(name, cells.saturating_mul(Value::BYTES).saturating_add(constants.bytes()))?;
        constants.try_reserve(cells).ok_or_else(|| too_large(name))?;
        // Coded values become constants first, so that equal texts are one value whether or not the rows are interned.
        let mut coded = vec![Vec::new(); self.columns.len()];
        for (number, (_, column)) in self.columns().enumerate() {
            let Column::Coded { values, .. } = column else { continue };
            constants.constants_on(&mut coded[number], true, |heap, built| {
                built.extend(values.iter().map(|value| marking.value(heap, Some(number), value)));
                0
            });
        }
        let (mut leaves, most_spans) = (Vec::new(), constants.spans() + MOST_SHARED_PARTS);
        let mut pattern =
            Pattern::new(self.columns().map(|(key, _)| Value::keyword(key)).collect(), &marking, constants);
        for first in (0..self.rows).step_by(ROWS_AT_ONCE) {
            budget.check(name, constants.bytes())?;
            constants.constants_on(&mut leaves, constants.spans() < most_spans, |heap, leaves| {
                let mut maps = Vec::with_capacity(ROWS_AT_ONCE);
                for row in first..self.rows.min(first + ROWS_AT_ONCE) {
                    for (number, (_, column)) in self.columns().enumerate() {
                        let value = match column {
                            Column::Coded { codes, .. } => coded[number].get(codes[row] as usize).copied(),
                            _ => Some(marking.value(heap, Some(number), &column.cell(row))),
                        };
                        pattern.set(number, value.unwrap_or(Value::NIL));
                    }
                    maps.push(pattern.map(heap, &marking));
                }
                leaves.extend(maps.chunks(FLAT).map(|leaf| heap.vector(leaf)));
                first / FLAT
            });
        }
        constants.constants_on(&mut leaves, false, |heap, leaves| {
            *leaves = vec![heap.vector_of_leaves(leaves)];
            0
        });
        Ok((leaves[0], data))
    }

    fn survey(&self, name: &str) -> (Marking, Data) {
        let keys: IndexSet<Symbol> = self.columns().map(|(key, _)| key).collect();
        let source = Source::new(format!("<{name}>"), Vec::from_iter(keys.iter().map(|key| key.name())).join(", "));
        let mut data = Data::new(Tape::default(), super::first_line(&source), keys);
        let mut survey = Survey::default();
        for (key, column) in self.columns() {
            let number = survey.column(Place { key: Some(key), position: None });
            let (census, gap) = column.survey(&mut survey, number);
            let place = |row: usize| host::cell(&source, &format!("{key}[{row}] = "), &column.cell(row));
            let stray = |(usual, &row)| (Some(key), stray_fault(&format!("the column :{key}"), usual, &place(row)));
            data.strays.extend(census.stray(false).map(stray));
            data.gaps.extend(gap.map(|row| (key, place(row))));
        }
        let Data { header, keys, strays, denials, .. } = &data;
        (Marking::new(&survey, &Findings { layout: Layout::Table, header, keys, strays, denials }), data)
    }
}
