//! What the first lines of a table say about it: what parts its cells, and which row is its header.

use csv::StringRecord;
use rustc_hash::FxHashSet;

use super::cell::{Cell, trimmed};
use crate::datum::Datum;

/// A reader of rows of any length, since titles are shorter than the rest.
pub fn reader<R: std::io::Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// A lone pair of quotes is not blank: it is how a table of one column writes a missing value.
pub fn is_blank(record: &StringRecord) -> bool {
    record.iter().all(|field| field.trim().is_empty()) && (record.len() > 1 || !record.as_slice().is_empty())
}

pub fn is_comment(text: &str) -> bool {
    // Excel takes such a line to name the delimiter.
    let is_hint = text.trim_end().strip_prefix("sep=").is_some_and(|delimiter| delimiter.len() <= 1);
    is_hint
        || text
            .strip_prefix('#')
            .is_some_and(|rest| rest.starts_with([' ', '#']) || rest.starts_with(char::is_alphabetic))
}

/// The first rows of a text that are not blank, under one delimiter.
pub struct Head<'a> {
    text: &'a str,
    pub delimiter: u8,
    pub rows: Vec<StringRecord>,
}

/// Where the names of the columns are.
pub struct Header {
    /// Its place among the rows of the [`Head`].
    pub index: usize,
    /// Whether each row starts with a name of its own, for which the header has no cell.
    pub row_names: bool,
}

impl<'a> Head<'a> {
    /// The head of `text` under the delimiter that suits it best.
    pub fn of(text: &'a str, may_be_spaced: bool) -> Head<'a> {
        // A comma loses ties, as it may be a decimal mark.
        let heads = [b',', b';', b'\t'].map(|delimiter| Head::with(text, delimiter));
        let agreed = heads.into_iter().filter_map(|head| Some((head.agreement()?, head))).max_by_key(|pair| pair.0);
        let spaced = Head::with(text, b' ');
        match agreed {
            _ if spaced.is_quoted_and_spaced() => spaced,
            Some((_, head)) => head,
            None if may_be_spaced && spaced.is_spaced() => spaced,
            None => Head::with(text, b','),
        }
    }

    pub fn with(text: &'a str, delimiter: u8) -> Head<'a> {
        /// A title is at most this long.
        const ROWS: usize = 40;
        let records = reader(text.as_bytes(), delimiter).into_records().map_while(Result::ok);
        Head { text, delimiter, rows: records.filter(|record| !is_blank(record)).take(ROWS).collect() }
    }

    /// The number of rows that the delimiter parts into one number of cells.
    fn agreement(&self) -> Option<usize> {
        let rows = self.rows.iter().filter(|row| !self.is_comment(row));
        let widths: Vec<_> = rows.map(StringRecord::len).collect();
        let votes = |&width: &usize| (widths.iter().filter(|&&other| other == width).count(), width);
        // Under long titles, the last row speaks for the table.
        let last = widths.last().filter(|&&width| width > 1).map(votes).filter(|&(votes, _)| votes > 1);
        last.or(widths.iter().map(votes).max().filter(|&(_, width)| width > 1)).map(|(votes, _)| votes)
    }

    /// Whether this is as R's `write.table` writes by default: quoted names with a space between them, over rows that fit.
    fn is_quoted_and_spaced(&self) -> bool {
        let [names, first, ..] = &self.rows[self.comments()..] else { return false };
        let quoted: Vec<_> = names.iter().map(|name| format!("\"{name}\"")).collect();
        let fits = first.len() == names.len() + 1 && self.is_quoted(first) || first.len() == names.len();
        self.line(names).trim_end() == quoted.join(" ") && first.len() > 1 && fits
    }

    /// Whether spaces part the cells, and are not just in the texts of one column. Only numbers can show that.
    fn is_spaced(&self) -> bool {
        let [names, rows @ ..] = &self.rows[self.comments()..] else { return false };
        let fits = |row: &StringRecord| row.len() == rows[0].len() && !self.is_wordy(row);
        let is_as_wide = |row: &StringRecord| (names.len()..=names.len() + 1).contains(&row.len());
        filled(names) > 1 && rows.first().is_some_and(is_as_wide) && rows.iter().all(fits)
    }

    /// The text from the start of `row` on, with any empty lines before it.
    fn from(&self, row: &StringRecord) -> &'a str {
        &self.text[row.position().map_or(0, |position| position.byte() as usize)..]
    }

    fn line(&self, row: &StringRecord) -> &'a str {
        self.from(row).trim_start_matches(['\r', '\n']).split(['\r', '\n']).next().unwrap_or_default()
    }

    pub fn follows_empty_line(&self, row: &StringRecord) -> bool {
        let start = self.text.len() - self.from(row).trim_start().len();
        self.text[self.text[..start].trim_end().len()..start].matches('\n').count() > 1
    }

    fn is_quoted(&self, row: &StringRecord) -> bool {
        self.line(row).starts_with('"')
    }

    fn is_comment(&self, row: &StringRecord) -> bool {
        is_comment(if self.delimiter == b' ' { self.line(row) } else { &row[0] })
    }

    fn comments(&self) -> usize {
        self.rows.iter().take_while(|row| self.is_comment(row)).count()
    }

    fn cells(&self, row: &StringRecord) -> impl Iterator<Item = Cell> {
        row.iter().map(|field| Cell::read(trimmed(field), self.delimiter))
    }

    fn is_wordy(&self, row: &StringRecord) -> bool {
        self.cells(row).all(|cell| cell.is_wordy())
    }

    /// Whether `row` could be a header: its cells are words, or words and a run of years.
    pub fn has_names(&self, row: &StringRecord) -> bool {
        let year = |cell| if let Cell::Number(Datum::Int(year @ 1800..2200), _) = cell { Some(year) } else { None };
        let years: Option<Vec<_>> = self.cells(row).filter(|cell| !cell.is_wordy()).map(year).collect();
        years.is_some_and(|years| years.len() != 1 && years.len() < row.len() && years.is_sorted_by(|a, b| a < b))
    }

    /// Whether the last comment names the columns of the rows from `first` on, as NumPy writes its header.
    fn is_headed_by_comment(&self, first: usize) -> bool {
        let comment = &self.rows[first - 1];
        let Some(row) = self.rows.get(first) else { return true };
        if !self.cells(row).any(|cell| matches!(cell, Cell::Text)) {
            return true;
        }
        let is_prose = |row: &StringRecord| row.iter().skip(1).any(|field| field.starts_with(' '));
        let is_over_number = |(cell, below)| matches!((cell, below), (Cell::Text, Cell::Number(..)));
        let heads_numbers = |next| self.cells(row).zip(self.cells(next)).any(is_over_number);
        let is_header = self.has_names(row) || self.rows.get(first + 1).is_some_and(heads_numbers);
        comment.len() == row.len() && self.is_wordy(comment) && is_prose(comment) == is_prose(row) && !is_header
    }

    /// Whether the rows under `index` each have one more cell than it has, and that cell is a name, as R writes them.
    fn has_row_names(&self, index: usize) -> bool {
        let [names, rows @ ..] = &self.rows[index..] else { return false };
        let Some(first) = rows.first() else { return false };
        let mut seen = FxHashSet::default();
        let is_named = |row| StringRecord::len(row) == names.len() + 1 && seen.insert(&row[0]);
        if !rows.iter().all(is_named) || rows.iter().all(|row| row[names.len()].trim().is_empty()) {
            return false;
        }
        let is_title = self.follows_empty_line(first)
            || self.has_names(first) && rows[1..].iter().any(|row| !self.is_wordy(row))
            || names.len() == 1 && self.is_wordy(first) && &first[0] != "1";
        let is_counted = rows.iter().zip(1..).all(|(row, number)| row[0].parse() == Ok(number));
        let is_worded = rows.iter().all(|row| Cell::read(&row[0], self.delimiter).is_wordy());
        // An unquoted comma may be a part of a number or of a text.
        let is_plain = self.delimiter != b',' && names.len() > 1 && (is_counted || is_worded);
        !is_title && (is_plain || self.is_quoted(names) && rows.iter().all(|row| self.is_quoted(row)))
    }

    /// The header, past any titles and comments.
    pub fn header(&self) -> Header {
        let comments = self.comments();
        if comments > 0 && self.is_headed_by_comment(comments) {
            return Header { index: comments - 1, row_names: false };
        }
        let index = if self.has_row_names(comments) { comments } else { self.past_titles(comments) };
        Header { index, row_names: self.has_row_names(index) }
    }

    fn past_titles(&self, comments: usize) -> usize {
        let rows = &self.rows;
        let reach = |row: &StringRecord| (0..row.len()).rfind(|&index| !row[index].trim().is_empty());
        let is_title_of = |title, header| filled(title) < filled(header) && reach(title) < reach(header);
        let heads_table = |&index: &usize| {
            self.has_names(&rows[index])
                && rows[comments..index].iter().all(|title| is_title_of(title, &rows[index]) || self.is_comment(title))
                && rows.get(index + 1).map_or(index == comments + 1 && filled(&rows[comments]) == 1, |next| {
                    next.len() >= filled(&rows[index])
                })
        };
        // Over a single column, a title is as wide as the header. Only an empty line after it tells them apart.
        let heads_column = |&index: &usize| {
            rows[comments..=index].iter().all(|row| row.len() == 1 && self.is_wordy(row))
                && filled(&rows[index]) == 1
                && (self.follows_empty_line(&rows[index]) || filled(&rows[index - 1]) == 0)
                && rows.get(index + 1).is_some_and(|first| !self.is_wordy(first))
        };
        let below = || comments + 1..rows.len();
        below().find(heads_table).or_else(|| below().find(heads_column)).unwrap_or(comments)
    }
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|field| !field.trim().is_empty()).count()
}

/// A header's name as a keyword's: in lower case, with a hyphen for what a keyword cannot hold.
pub fn key_name(field: &str) -> String {
    let name = trimmed(field).trim_start_matches(['#', ':', '\'']).to_lowercase();
    let parts = name.split(|letter: char| letter.is_whitespace() || "()[]{}\",;@^`~\\（）".contains(letter));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}
