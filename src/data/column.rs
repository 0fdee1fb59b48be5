//! The type of one column of a table, as its cells show it.

use rustc_hash::FxHashMap;

use super::cell::{self, Cell, Mark};
use super::census::{Census, Kind, stray_fault};
use crate::datum::{Datum, Symbol};
use crate::fault::Fault;
use crate::source::Span;

/// How many of a column's quoted numbers are compared with later ones.
const MOST_SPELLINGS: usize = 4096;

/// How the cells of a column become values.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// Numbers or booleans. A text among them is a stray.
    Readings,
    /// Strings, whatever they look like.
    Labels,
    /// Values as Verger prints them, such as keywords.
    Printed,
}

/// What the numbers of a whole table say about how it was written.
#[derive(Default)]
pub struct Conventions {
    pub delimiter: u8,
    /// Whether some number surely has a decimal point, and whether some surely has a decimal comma.
    pub points: bool,
    pub commas: bool,
    /// Whether some number has no quotes, so that quotes mark text, as in R's files.
    pub bare_numbers: bool,
}

/// What is known of the cells that have been seen.
#[derive(Default)]
pub struct Evidence {
    pub gap: Option<Span>,
    pub denial: Option<Span>,
    census: Census<Span>,
    /// The texts that are values as Verger prints them.
    printed: usize,
    has_bare_numbers: bool,
    has_integers: bool,
    ambiguous_point: AmbiguousMarks,
    ambiguous_comma: AmbiguousMarks,
    /// The first whole number with a leading zero and its length, and the least length of any.
    padded: Option<(Span, usize)>,
    fewest_digits: Option<usize>,
    spellings: FxHashMap<u64, Box<str>>,
    /// Whether one quoted number was spelt in two ways.
    respelt: bool,
}

/// The numbers whose mark may stand between thousands.
#[derive(Default)]
struct AmbiguousMarks {
    first: Option<Span>,
    /// Whether one ends in 0. A program that writes 950 with no decimals would not write 1.2 as 1.200, so that point parts
    /// thousands.
    ends_in_zero: bool,
}

impl AmbiguousMarks {
    fn note(&mut self, text: &str, place: impl FnOnce() -> Span) {
        self.first.get_or_insert_with(place);
        self.ends_in_zero |= text.ends_with('0');
    }
}

/// One cell, as it is written.
pub struct Written<'a> {
    pub text: &'a str,
    pub quoted: bool,
    pub place: &'a dyn Fn() -> Span,
}

impl Evidence {
    pub fn add(&mut self, cell: &Cell, written: &Written, conventions: &mut Conventions) {
        let Written { text, place, .. } = *written;
        match cell {
            Cell::Missing => _ = self.gap.get_or_insert_with(place),
            Cell::Bool(_) => self.census.add(Kind::Bool, place),
            Cell::Number(number, mark) => self.add_number(number, *mark, written, conventions),
            Cell::Text => {
                // After one text that is not printed, the rest need not be tried.
                if self.printed == self.texts() && cell::printed(text).is_some() {
                    self.printed += 1;
                }
                self.census.add(Kind::of_text(text), place);
            }
        }
        if self.denial.is_none() && says_no(cell, text) {
            self.denial.get_or_insert_with(place);
        }
    }

    fn add_number(&mut self, number: &Datum, mark: Mark, written: &Written, conventions: &mut Conventions) {
        let Written { text, quoted, place } = *written;
        self.census.add(Kind::Number, place);
        match mark {
            Mark::None => self.has_integers |= matches!(number, Datum::Int(_)),
            Mark::Point => conventions.points = true,
            Mark::Comma => conventions.commas = true,
            Mark::AmbiguousPoint => self.ambiguous_point.note(text, place),
            Mark::AmbiguousComma => self.ambiguous_comma.note(text, place),
        }
        if mark == Mark::None && cell::is_digits(text) && text != "0" {
            self.fewest_digits = Some(self.fewest_digits.map_or(text.len(), |fewest| fewest.min(text.len())));
            if text.starts_with('0') {
                self.padded.get_or_insert_with(|| (place(), text.len()));
            }
        }
        if !quoted {
            self.has_bare_numbers = true;
            conventions.bare_numbers = true;
        } else if let Some(bits) = number.as_f64().map(f64::to_bits) {
            match self.spellings.get(&bits) {
                Some(spelling) => self.respelt |= **spelling != *text,
                None if self.spellings.len() < MOST_SPELLINGS => _ = self.spellings.insert(bits, text.into()),
                None => {}
            }
        }
    }

    fn texts(&self) -> usize {
        self.census.count(Kind::Text) + self.census.count(Kind::Sign)
    }

    /// A number whose leading zeros cannot be padding to a fixed width, since another number has fewer digits.
    fn unevenly_padded(&self) -> Option<&Span> {
        let (cell, length) = self.padded.as_ref()?;
        (self.fewest_digits? < *length).then_some(cell)
    }

    /// Whether the numbers are labels, however many of them there are.
    fn has_numerals_for_labels(&self, conventions: &Conventions) -> bool {
        let has_words = self.census.count(Kind::Text) > 0;
        let is_quoted_as_text = conventions.bare_numbers && !self.has_bare_numbers;
        let is_uneven = self.unevenly_padded().is_some();
        let is_numeric = self.census.count(Kind::Number) > 0;
        is_numeric && is_quoted_as_text && (has_words || is_uneven || self.respelt)
            || has_words && (is_uneven || self.respelt)
    }

    /// None while every cell is missing.
    pub fn column_type(&self, conventions: &Conventions) -> Option<Type> {
        let readings = self.census.count(Kind::Number) + self.census.count(Kind::Bool);
        if self.printed > 0 && self.printed == self.texts() {
            Some(Type::Printed)
        } else if self.has_numerals_for_labels(conventions) {
            Some(Type::Labels)
        } else if self.census.majority(false).is_some() || readings > 0 && self.texts() == 0 {
            Some(Type::Readings)
        } else {
            (self.texts() > 0).then_some(Type::Labels)
        }
    }

    /// Whether cells that were read as `used` have the values that `wanted` gives them.
    pub fn reads_alike(&self, used: Type, wanted: Type) -> bool {
        let is_all_text = self.census.count(Kind::Number) + self.census.count(Kind::Bool) == 0;
        used == wanted || is_all_text && used != Type::Printed && wanted != Type::Printed
    }

    /// The first cell that does not fit the type `used`, or that could be read in two ways. In a stream, which cannot
    /// go back, it is `strict`.
    pub fn stray(&self, key: Symbol, used: Type, conventions: &Conventions, strict: bool) -> Option<Fault> {
        let subject = || format!("the column :{key}");
        let unlike = |strict| self.census.stray(strict).map(|(usual, cell)| stray_fault(&subject(), usual, cell));
        match used {
            Type::Labels if self.has_numerals_for_labels(conventions) => None,
            Type::Labels => unlike(false),
            Type::Printed => self.ambiguous_number(conventions).map(two_numbers),
            Type::Readings => unlike(strict)
                .or_else(|| self.ambiguous_number(conventions).map(two_numbers))
                .or_else(|| self.unevenly_padded().map(number_or_label)),
        }
    }

    fn ambiguous_number(&self, conventions: &Conventions) -> Option<&Span> {
        let Conventions { delimiter, points, commas, .. } = *conventions;
        let (point, comma) = (&self.ambiguous_point, &self.ambiguous_comma);
        let looks_grouped = |marks: &AmbiguousMarks| marks.ends_in_zero && self.has_integers;
        // Semicolons are the sign of a decimal comma. Tabs say nothing.
        let point_is_unsure = commas || comma.first.is_some() || !points && (delimiter == b';' || looks_grouped(point));
        let comma_is_unsure = points || !commas && (delimiter != b';' || looks_grouped(comma));
        point.first.as_ref().filter(|_| point_is_unsure).or(comma.first.as_ref().filter(|_| comma_is_unsure))
    }
}

fn says_no(cell: &Cell, text: &str) -> bool {
    match cell {
        Cell::Number(number, _) => number.as_f64() == Some(0.0),
        Cell::Text => super::survey::says_no(text),
        Cell::Missing | Cell::Bool(_) => false,
    }
}

fn unquoted(cell: &Span) -> &str {
    cell.text().trim().trim_matches('"')
}

fn two_numbers(cell: &Span) -> Fault {
    let text = unquoted(cell);
    let (fraction, thousands) = (text.replace(',', "."), text.replace([',', '.'], ""));
    Fault::new(format!("{text} could be the decimal {fraction} or the whole number {thousands}"))
        .at(cell)
        .help("save the file with commas between cells, a decimal point, and no mark between thousands")
}

fn number_or_label(cell: &Span) -> Fault {
    Fault::new(format!("{} could be a number or a label, since others in its column are shorter", unquoted(cell)))
        .at(cell)
        .help("leave out the leading zeros of numbers, or start each label with a letter")
}
