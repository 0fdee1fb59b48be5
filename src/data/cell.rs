//! What the text of one cell means.

use num_rational::BigRational;

use crate::datum::Datum;
use crate::source::Source;

/// The mark in a number, which a file must use in one way throughout.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    None,
    Point,
    Comma,
    /// As in 1.234, which others write for 1234.
    AmbiguousPoint,
    /// As in 1,234.
    AmbiguousComma,
}

pub enum Cell {
    Missing,
    Bool(bool),
    Number(Datum, Mark),
    Text,
}

impl Cell {
    /// Reads a trimmed cell. Where commas part the cells, they are never decimal marks.
    pub fn read(text: &str, delimiter: u8) -> Cell {
        match text {
            _ if text.as_bytes().first().is_some_and(u8::is_ascii_digit) => {
                number(text, delimiter).unwrap_or(Cell::Text)
            }
            "" | "NA" | "N/A" | "n/a" | "#N/A" | "NaN" | "nan" | "NULL" | "null" => Cell::Missing,
            _ if text.eq_ignore_ascii_case("true") => Cell::Bool(true),
            _ if text.eq_ignore_ascii_case("false") => Cell::Bool(false),
            _ => match text.strip_prefix('\u{2212}') {
                Some(digits) => number(&format!("-{digits}"), delimiter),
                None => number(text, delimiter),
            }
            .unwrap_or(Cell::Text),
        }
    }

    /// Whether this could be a name in a header.
    pub fn is_wordy(&self) -> bool {
        matches!(self, Cell::Missing | Cell::Text)
    }
}

fn number(text: &str, delimiter: u8) -> Option<Cell> {
    if let Ok(whole) = text.parse() {
        return Some(Cell::Number(Datum::Int(whole), Mark::None));
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if let Ok(number) = text.parse::<f64>() {
        if is_digits(unsigned) && number.is_finite() {
            return Some(Cell::Number(Datum::rational(BigRational::from_integer(text.parse().ok()?)), Mark::None));
        }
        let mark = match unsigned.contains('.') {
            true if is_grouped(unsigned, &['.']) => Mark::AmbiguousPoint,
            true => Mark::Point,
            false => Mark::None,
        };
        return (!number.is_nan()).then_some(Cell::Number(Datum::Float(number), mark));
    }
    // Only a program that groups digits writes a space that does not break.
    const FIXED_SPACES: &[char] = &['\u{a0}', '\u{202f}'];
    if unsigned.contains(FIXED_SPACES) && is_grouped(unsigned.split('.').next()?, FIXED_SPACES) {
        return number(&text.replace(FIXED_SPACES, ""), delimiter);
    }
    const GROUPERS: &[char] = &['.', ' ', '\u{a0}', '\u{202f}'];
    let (whole, _) = unsigned.split_once(',').filter(|_| delimiter != b',')?;
    if !is_digits(whole) && !is_grouped(whole, GROUPERS) {
        return None;
    }
    let (whole, fraction) = text.split_once(',')?;
    let number = format!("{}.{fraction}", whole.replace(GROUPERS, "")).parse().ok()?;
    Some(Cell::Number(
        Datum::Float(number),
        if is_grouped(unsigned, &[',']) { Mark::AmbiguousComma } else { Mark::Comma },
    ))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` could be a whole number with its digits in threes.
fn is_grouped(text: &str, marks: &[char]) -> bool {
    let mut groups = text.split(marks);
    groups.next().is_some_and(|first| first.len() <= 3 && is_digits(first) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// Whether a text is a number dressed in a way that is not read, such as `1,200`, `(12)`, `$5`, `5%` or `<0.1`.
pub fn is_dressed_number(text: &str) -> bool {
    let bare = text.trim_matches(|letter: char| letter.is_whitespace() || "()+-\u{2212}%$€£¥<>'".contains(letter));
    let (whole, fraction) = bare.rsplit_once(['.', ',']).unwrap_or((bare, "0"));
    is_digits(fraction) && (is_digits(whole) || is_grouped(whole, &['.', ',', ' ', '\'', '’']))
}

/// The text of a field, without the spaces round it. The CSV reader leaves the quotes on one that a space precedes.
#[inline]
pub fn trimmed(field: &str) -> &str {
    if let [first, .., last] | [first @ last] = field.as_bytes()
        && first.is_ascii_graphic()
        && last.is_ascii_graphic()
    {
        return field;
    }
    let text = field.trim();
    let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    unquoted.filter(|_| field.starts_with(' ')).map_or(text, str::trim)
}

/// Whether a spreadsheet would run `text` as a formula, unless an apostrophe guards it.
pub fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r'])
}

/// `text` without the apostrophe that keeps it from being a formula.
pub fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(text)
}

/// The keyword, character, quoted string or collection that Verger prints as exactly `text`.
pub fn printed(text: &str) -> Option<Datum> {
    /// The reader takes hundreds of times the memory of its text.
    const LONGEST: usize = 1 << 20;
    if !text.starts_with([':', '\\', '"', '[', '(', '{', '#']) || text.len() > LONGEST {
        return None;
    }
    let value = crate::syntax::read_datum(&Source::new("cell", text)).ok()?;
    // Accountants write -12 as (12), and people put remarks in brackets.
    let is_remark = matches!(&value, Datum::List(items) if items.len() == 1) || has_symbol(&value);
    (!is_remark && value.to_string() == text).then_some(value)
}

fn has_symbol(value: &Datum) -> bool {
    match value {
        Datum::Symbol(_) => true,
        Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.iter().any(has_symbol),
        Datum::Map(entries) => entries.iter().any(|(key, value)| has_symbol(key) || has_symbol(value)),
        _ => false,
    }
}

/// Whether `text` is read as itself when it stands in a cell, whatever else its column holds.
pub fn is_plain_text(text: &str) -> bool {
    let is_kept = text.trim() == text && unguarded(text) == text && !text.contains(char::is_control);
    // A table of one column could take these for its delimiter or for a comment.
    let is_one_cell = !text.contains(';') && !text.starts_with('#');
    is_kept && is_one_cell && matches!(Cell::read(text, b','), Cell::Text) && printed(text).is_none()
}
