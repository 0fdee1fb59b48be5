//! Builds a file's values with the marks that its survey calls for.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::survey::{Layout, Place, Rule, Survey};
use crate::datum::{Datum, Symbol};
use crate::fault::Fault;
use crate::source::Span;
use crate::value::{ColumnNotes, FileId, FileNotes, Heap, Items, Value};

/// How many columns are searched for in the text, so that a file of many keys takes linear time.
const MOST_SEARCHES: usize = 64;

/// What a reader has found out about a file, besides its values.
pub struct Findings<'a> {
    pub layout: Layout,
    pub header: &'a Span,
    pub keys: &'a IndexSet<Symbol>,
    pub strays: &'a [(Option<Symbol>, Fault)],
    pub denials: &'a [(Symbol, Span)],
}

#[derive(Clone, Debug)]
pub struct Marking {
    /// None if nothing is marked.
    file: Option<FileId>,
    layout: Layout,
    columns: Vec<Column>,
    unreadable: Vec<Value>,
}

#[derive(Clone, Debug)]
struct Column {
    key: Option<Symbol>,
    is_faulty: bool,
    rule: Rule,
}

impl Marking {
    pub fn new(survey: &Survey, findings: &Findings) -> Marking {
        let Findings { layout, header, .. } = *findings;
        let strays: FxHashMap<_, _> = findings.strays.iter().map(|(key, fault)| (*key, fault)).collect();
        let denials: FxHashMap<_, _> = findings.denials.iter().map(|(key, cell)| (*key, cell)).collect();
        let (mut columns, mut notes, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        let mut searches = 0;
        for (number, Place { key, position }) in survey.places().enumerate() {
            let stray = strays.get(&key).filter(|_| position.is_none()).map(|&fault| fault.clone());
            let rule = survey.rule(number, layout, stray.is_some());
            let mut denial = key.and_then(|key| denials.get(&key)).map(|&cell| cell.clone());
            if layout != Layout::Table && survey.has_denial(number) && searches < MOST_SEARCHES {
                searches += 1;
                denial = key.and_then(|key| first_mention(header, key, layout));
            }
            unreadable.extend(key.zip(stray.clone()).filter(|_| rule.is_unreadable()));
            columns.push(Column { key, is_faulty: stray.is_some(), rule });
            notes.push(ColumnNotes { key, denial, stray });
        }
        let dropped = unreadable.iter().map(|(key, _)| Value::keyword(*key)).collect();
        let is_table = layout == Layout::Table;
        let notes =
            FileNotes { header: header.clone(), is_table, keys: findings.keys.clone(), columns: notes, unreadable };
        Marking { file: Some(notes.register()), layout, columns, unreadable: dropped }
    }

    /// One that marks nothing, and so leaves no notes behind.
    pub fn plain(survey: &Survey, layout: Layout) -> Marking {
        let column =
            |(number, Place { key, .. })| Column { key, is_faulty: false, rule: survey.rule(number, layout, false) };
        Marking {
            file: None,
            layout,
            columns: survey.places().enumerate().map(column).collect(),
            unreadable: Vec::new(),
        }
    }

    /// Takes in the cells that have been surveyed since, none of which has brought a new finding.
    pub fn update(&mut self, survey: &Survey) {
        for (number, column) in self.columns.iter_mut().enumerate() {
            column.rule = survey.rule(number, self.layout, column.is_faulty);
        }
    }

    #[inline]
    pub fn key(&self, column: usize) -> Datum {
        self.columns[column].key.map_or(Datum::Nil, Datum::Keyword)
    }

    /// A cell as programs see it. A map's key is in no column.
    pub fn datum(&self, column: Option<usize>, cell: &Datum) -> Datum {
        column.map_or_else(|| cell.clone(), |column| self.columns[column].rule.read(cell))
    }

    #[inline(always)]
    pub fn value(&self, heap: &mut Heap, column: Option<usize>, cell: &Datum) -> Value {
        match column.zip(self.file) {
            Some((column, file)) => self.columns[column].rule.value(heap, cell, file, column),
            None => heap.adopt(cell),
        }
    }

    /// The map of `[key, value, ...]`, without the cells that could be read in two ways.
    pub fn map(&self, heap: &mut Heap, cells: &[Value]) -> Value {
        let Some(file) = self.file else { return heap.map(cells) };
        if self.unreadable.is_empty() {
            return heap.map_in_file(cells, file);
        }
        let is_readable = |entry: &&[Value]| !self.unreadable.iter().any(|key| key.same(entry[0]));
        let readable: Items = cells.chunks(2).filter(is_readable).flatten().copied().collect();
        heap.map_in_file(&readable, file)
    }
}

/// Where `key` is first written in the text that `header` starts.
fn first_mention(header: &Span, key: Symbol, layout: Layout) -> Option<Span> {
    let written = if layout == Layout::Json { format!("\"{key}\"") } else { format!(":{key} ") };
    let start = header.source().text().find(&written)?;
    Some(Span::new(header.source(), start..start + written.trim_end().len()))
}
