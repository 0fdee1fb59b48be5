//! Marks on the values from a file, by which a misuse is refused where it happens, whatever way the value took there.
//!
//! A mark is two bits of a value's head and its extra field. Arithmetic and densities never look at either, so a marked
//! number is as quick as any other. Only tests, comparisons that fail and look-ups that find nothing go on to `misuse.rs`.

use std::sync::{LazyLock, Mutex, PoisonError};

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::{EXTRA_SHIFT, MARKED, SUSPECT, Value};
use crate::datum::Symbol;
use crate::fault::Fault;
use crate::source::Span;

const ROLE_BITS: u32 = 2;
const COLUMN_BITS: u32 = 22;

static FILES: boxcar::Vec<FileNotes> = boxcar::Vec::new();
/// By all that the notes say, so that reading one file again and again takes no more memory.
static NUMBERS: LazyLock<Mutex<FxHashMap<String, FileId>>> = LazyLock::new(Mutex::default);

/// What it takes to lead a fault back to a file. It lasts as long as the process, as the names of keywords do.
#[derive(Debug)]
pub struct FileNotes {
    /// Where the keys are named.
    pub header: Span,
    /// Whether its maps are the rows of a table, and so all have the same keys.
    pub is_table: bool,
    pub keys: IndexSet<Symbol>,
    pub columns: Vec<ColumnNotes>,
    /// The columns that are left out of the rows, since their cells could be read in two ways.
    pub unreadable: Vec<(Symbol, Fault)>,
}

/// The values under one key.
#[derive(Debug)]
pub struct ColumnNotes {
    pub key: Option<Symbol>,
    /// The first cell that says no, or the nearest place to it that is known.
    pub denial: Option<Span>,
    /// The fault of the first cell that is unlike the rest.
    pub stray: Option<Fault>,
}

/// The number of some [`FileNotes`].
#[derive(Clone, Copy, Debug)]
pub struct FileId(pub(super) usize);

/// Why a value is marked. Whatever the reason, a marked number equals any number of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A text, or a whole number that the file may have spelt with or without a point.
    Plain,
    /// It says no, but is neither false nor nil.
    Denial,
    /// A zero among other numbers, in a column with no gap that a test could be looking for.
    Zero,
    /// It is of another kind than most of its column.
    Stray,
}

impl FileNotes {
    pub fn register(mut self) -> FileId {
        let cells: String = self.spans_mut().iter().map(|span| span.text()).collect();
        let description = format!("{self:?} {cells}");
        let mut numbers = NUMBERS.lock().unwrap_or_else(PoisonError::into_inner);
        *numbers.entry(description).or_insert_with(|| {
            // The notes must not keep the file's whole text for ever.
            for spans in self.spans_mut().chunk_by_mut(|a, b| std::sync::Arc::ptr_eq(a.source(), b.source())) {
                Span::excerpt_all(spans.iter_mut().map(|span| &mut **span).collect());
            }
            FileId(FILES.push(self))
        })
    }

    /// Keeps other threads from registering notes, until this is dropped.
    pub fn hold_all() -> impl Sized {
        NUMBERS.lock()
    }

    fn spans_mut(&mut self) -> Vec<&mut Span> {
        let mut spans = vec![&mut self.header];
        for ColumnNotes { denial, stray, .. } in &mut self.columns {
            spans.extend(denial);
            spans.extend(stray.as_mut().and_then(Fault::span_mut));
        }
        spans.extend(self.unreadable.iter_mut().filter_map(|(_, fault)| fault.span_mut()));
        spans
    }

    /// The keys, in words.
    pub fn listing(keys: &IndexSet<Symbol>) -> String {
        const MOST: usize = 12;
        let shown: Vec<_> = keys.iter().take(MOST).map(|key| format!(":{key}")).collect();
        match keys.len() {
            0 => "the data has no keys".into(),
            count => format!("the data's keys are {}{}", shown.join(" "), if count > MOST { " ..." } else { "" }),
        }
    }
}

impl FileId {
    pub(super) fn notes(self) -> &'static FileNotes {
        &FILES[self.0]
    }
}

impl Value {
    /// This integer, double or string as a cell of the column with this index in `file`.
    pub fn marked(self, role: Role, file: FileId, column: usize) -> Value {
        let column = column.min((1 << COLUMN_BITS) - 1);
        let suspect = if role == Role::Plain { 0 } else { SUSPECT };
        let marked = Value { head: self.head | MARKED | suspect, ..self };
        marked.with_extra((file.0 << COLUMN_BITS | column) << ROLE_BITS | role as usize)
    }

    /// This keyword as the key of a look-up that spells it out, and so expects a file's maps to have it.
    pub fn spelt_out(self) -> Value {
        Value { head: self.head | MARKED, ..self }
    }

    #[inline(always)]
    pub fn is_marked(self) -> bool {
        self.head & MARKED != 0
    }

    /// Whether it may be a fault to take this for true or false.
    #[inline(always)]
    pub fn is_suspect(self) -> bool {
        self.head & SUSPECT != 0
    }

    #[inline(always)]
    pub fn unmarked(self) -> Value {
        let kept = if self.is_marked() { ((1 << EXTRA_SHIFT) - 1) & !(MARKED | SUSPECT) } else { u64::MAX };
        Value { head: self.head & kept, ..self }
    }

    /// This value, which passes for true as any other number or text does.
    pub fn trusted(self) -> Value {
        match self.role() {
            Some(Role::Denial | Role::Zero) => {
                Value { head: self.head & !SUSPECT, ..self }.with_extra(self.extra() >> ROLE_BITS << ROLE_BITS)
            }
            _ => self,
        }
    }

    /// An integer, or a whole number that a file has spelt as a double.
    #[inline(always)]
    pub fn as_whole(self) -> Option<i64> {
        self.as_int().or_else(|| self.as_float().filter(|_| self.is_marked()).and_then(exact_integer))
    }

    pub(super) fn role(self) -> Option<Role> {
        const ROLES: [Role; 4] = [Role::Plain, Role::Denial, Role::Zero, Role::Stray];
        self.is_marked().then(|| ROLES[self.extra() % ROLES.len()])
    }

    /// Where a marked cell came from.
    pub(super) fn source(self) -> (&'static FileNotes, &'static ColumnNotes) {
        let place = self.extra() >> ROLE_BITS;
        let file = FileId(place >> COLUMN_BITS).notes();
        (file, &file.columns[place % (1 << COLUMN_BITS)])
    }
}

/// The integer that `number` is, if no other integer rounds to it.
#[inline]
pub fn exact_integer(number: f64) -> Option<i64> {
    let whole = number as i64;
    (whole as f64 == number && whole.unsigned_abs() < 1 << 53).then_some(whole)
}
