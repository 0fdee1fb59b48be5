//! What each column of a file holds, and the marks that its cells get for that. `value/misuse.rs` acts on them.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::datum::{Datum, Symbol};
use crate::value::{FileId, Heap, Role, Value, exact_integer};

/// The items of an inner array past this many count as one column.
const MOST_POSITIONS: usize = 32;

/// The values under one key, wherever it is. In an array of arrays, those at each position are a column of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub key: Option<Symbol>,
    pub position: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    columns: IndexMap<Place, Contents, FxBuildHasher>,
}

#[derive(Clone, Debug, Default)]
struct Contents {
    integers: usize,
    doubles: usize,
    booleans: usize,
    texts: usize,
    maps: usize,
    has_nil: bool,
    has_fraction: bool,
    has_denial: bool,
    /// Whether some number is neither 0 nor 1, or some text says neither yes nor no.
    has_third_value: bool,
    /// The column of the maps that have this key, and how many of them do.
    holders: Option<(usize, usize)>,
}

/// Whether a text says no, or that there is no value.
pub fn says_no(text: &str) -> bool {
    const WORDS: [&str; 16] =
        ["0", "no", "n", "f", "false", "off", "none", "nil", "null", "na", "n/a", "nan", "", "-", "?", "."];
    WORDS.iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

fn says_yes(text: &str) -> bool {
    ["1", "yes", "y", "t", "true", "on"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
}

impl Survey {
    /// The number of the column at `place`.
    pub fn column(&mut self, place: Place) -> usize {
        let entry = self.columns.entry(Place { position: place.position.map(|at| at.min(MOST_POSITIONS)), ..place });
        let number = entry.index();
        entry.or_default();
        number
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.columns.keys().copied()
    }

    pub fn place(&self, column: usize) -> Place {
        *self.columns.get_index(column).expect("columns are numbered by this table").0
    }

    pub fn add_map(&mut self, column: usize) {
        self.columns[column].maps += 1;
    }

    #[inline]
    pub fn is_at(&self, column: usize, place: Place) -> bool {
        self.columns.get_index(column).is_some_and(|(own, _)| *own == place)
    }

    /// Notes that a map in the column `holder` has the key of `column`.
    #[inline]
    pub fn add_key(&mut self, holder: usize, column: usize) {
        self.columns[column].holders.get_or_insert((holder, 0)).1 += 1;
    }

    #[inline]
    pub fn add(&mut self, column: usize, cell: &Datum) {
        let contents = &mut self.columns[column];
        match cell {
            Datum::Nil => contents.has_nil = true,
            Datum::Bool(_) => contents.booleans += 1,
            Datum::Int(_) | Datum::Rational(_) => contents.integers += 1,
            Datum::Float(number) => {
                contents.doubles += 1;
                contents.has_fraction |= exact_integer(*number).is_none();
            }
            Datum::Str(text) => {
                contents.texts += 1;
                contents.has_denial |= says_no(text);
                contents.has_third_value = contents.has_third_value || !says_no(text) && !says_yes(text);
            }
            _ => {}
        }
        if let Some(number) = cell.as_f64() {
            contents.has_denial |= number == 0.0;
            contents.has_third_value |= number != 0.0 && number != 1.0;
        }
    }

    pub fn has_denial(&self, column: usize) -> bool {
        self.columns[column].has_denial
    }

    /// How to read a column, given whether some cell of it has a fault.
    pub fn rule(&self, column: usize, layout: Layout, is_faulty: bool) -> Rule {
        let contents = &self.columns[column];
        let Contents { integers, doubles, booleans, texts, .. } = *contents;
        let numbers = integers + doubles;
        let is_absent = contents.holders.is_some_and(|(holder, count)| count < self.columns[holder].maps);
        let has_gap = contents.has_nil || is_absent;
        // One 0 in a file of settings is not yet a column of flags.
        let is_flags = !contents.has_third_value && (layout == Layout::Table || numbers + texts > 1);
        let is_mixed = [numbers, booleans, texts].iter().filter(|&&count| count > 0).count() > 1;
        Rule {
            // This is how pandas writes integers with a gap among them.
            makes_integers: layout != Layout::Edn && has_gap && integers == 0 && !contents.has_fraction,
            marks_whole_numbers: doubles > 0,
            zero: if is_flags { Some(Role::Denial) } else { (!has_gap).then_some(Role::Zero) },
            soundness: match (is_faulty, is_mixed) {
                (false, _) => Soundness::Sound,
                (true, false) => Soundness::Unreadable,
                (true, true) if numbers >= booleans => Soundness::MostlyNumbers,
                (true, true) => Soundness::MostlyBooleans,
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Table,
    Json,
    /// It spells every type as a program would.
    Edn,
}

/// How the cells of one column become values.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    makes_integers: bool,
    marks_whole_numbers: bool,
    /// The role of a 0, and of a letter such as N, which may say no or be one value among others.
    zero: Option<Role>,
    soundness: Soundness,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Soundness {
    Sound,
    MostlyNumbers,
    MostlyBooleans,
    /// Its cells are of one kind, but could be read in two ways.
    Unreadable,
}

impl Rule {
    pub fn is_unreadable(self) -> bool {
        self.soundness == Soundness::Unreadable
    }

    /// A cell as programs see it.
    pub fn read(self, cell: &Datum) -> Datum {
        self.reread(cell).unwrap_or_else(|| cell.clone())
    }

    /// The same, if that is not as it is written.
    #[inline(always)]
    fn reread(self, cell: &Datum) -> Option<Datum> {
        match *cell {
            Datum::Float(number) if self.makes_integers => Some(Datum::Int(number as i64)),
            // A boolean cannot carry a mark.
            Datum::Bool(truth) if self.soundness == Soundness::MostlyNumbers => Some(truth.to_string().as_str().into()),
            _ => None,
        }
    }

    /// A cell as a value, with its mark if it needs one.
    #[inline(always)]
    pub fn value(self, heap: &mut Heap, cell: &Datum, file: FileId, column: usize) -> Value {
        let reread = self.reread(cell);
        let cell = reread.as_ref().unwrap_or(cell);
        let value = heap.adopt(cell);
        self.role(cell).map_or(value, |role| value.marked(role, file, column))
    }

    #[inline(always)]
    fn role(self, cell: &Datum) -> Option<Role> {
        let whole = match *cell {
            Datum::Str(ref text) => return Some(self.role_of_text(text)),
            Datum::Int(whole) => Some(whole),
            Datum::Float(number) => exact_integer(number),
            _ => return None,
        };
        if self.soundness == Soundness::MostlyBooleans {
            return Some(Role::Stray);
        }
        let plain = self.marks_whole_numbers.then_some(Role::Plain);
        if whole? == 0 { self.zero.or(plain) } else { plain }
    }

    fn role_of_text(self, text: &str) -> Role {
        match self.soundness {
            Soundness::MostlyNumbers | Soundness::MostlyBooleans => Role::Stray,
            _ if !says_no(text) => Role::Plain,
            _ if text.len() == 1 && text.starts_with(char::is_alphanumeric) => self.zero.unwrap_or(Role::Plain),
            _ => Role::Denial,
        }
    }
}
