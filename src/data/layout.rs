//! What the first lines of a table say about it: what parts its cells, and which row is its header.

use csv::StringRecord;

use super::cell::{Cell, trimmed};

/// A reader of rows of any length, since titles are shorter than the rest.
pub fn reader<R: std::io::Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// A lone pair of quotes is not blank: it is how a table of one column writes a missing value.
pub fn is_blank(record: &StringRecord) -> bool {
    record.iter().all(|field| field.trim().is_empty()) && (record.len() > 1 || !record.as_slice().is_empty())
}

pub fn is_comment(text: &str) -> bool {
    text.strip_prefix('#').is_some_and(|rest| rest.starts_with([' ', '#']) || rest.starts_with(char::is_alphabetic))
}

/// The first rows of `text` that are not blank. A title is at most this long.
pub fn first_rows(text: &str, delimiter: u8) -> Vec<StringRecord> {
    let records = reader(text.as_bytes(), delimiter).into_records().map_while(Result::ok);
    records.filter(|record| !is_blank(record)).take(40).collect()
}

/// The delimiter that parts the most rows into one number of cells. A comma loses ties, as it may be a decimal mark.
pub fn delimiter(text: &str) -> u8 {
    let agreement = |delimiter| {
        let rows = first_rows(text, delimiter);
        let widths: Vec<_> = rows.iter().filter(|row| !is_comment(&row[0])).map(StringRecord::len).collect();
        let votes = |&width: &usize| (widths.iter().filter(|&&other| other == width).count(), width);
        // Under long titles, the last row speaks for the table.
        let last = widths.last().filter(|&&width| width > 1).map(votes).filter(|&(votes, _)| votes > 1);
        last.or(widths.iter().map(votes).max().filter(|&(_, width)| width > 1)).map(|(votes, _)| votes)
    };
    let votes = [b',', b';', b'\t'].into_iter().filter_map(|delimiter| Some((agreement(delimiter)?, delimiter)));
    votes.max_by_key(|&(votes, _)| votes).map_or(b',', |(_, delimiter)| delimiter)
}

/// The index of the header among the [`first_rows`] of `text`, past any titles and comments.
pub fn header(text: &str, rows: &[StringRecord], delimiter: u8) -> usize {
    let is_wordy = |row: &StringRecord| row.iter().all(|field| Cell::read(trimmed(field), delimiter).is_wordy());
    let filled = |row: &StringRecord| row.iter().filter(|field| !field.trim().is_empty()).count();
    let comments = rows.iter().take_while(|row| is_comment(&row[0])).count();
    if comments > 0 && !rows.get(comments).is_some_and(is_wordy) {
        // NumPy writes its header as a comment.
        return comments - 1;
    }
    let reach = |row: &StringRecord| (0..row.len()).rfind(|&index| !row[index].trim().is_empty());
    let is_title_of =
        |title: &StringRecord, header: &StringRecord| filled(title) < filled(header) && reach(title) < reach(header);
    let heads_table = |&index: &usize| {
        is_wordy(&rows[index])
            && rows[comments..index].iter().all(|title| is_title_of(title, &rows[index]) || is_comment(&title[0]))
            && rows.get(index + 1).map_or(index == comments + 1 && filled(&rows[comments]) == 1, |next| {
                next.len() >= filled(&rows[index])
            })
    };
    // Over a single column, a title is as wide as the header. Only an empty line after it tells them apart.
    let over_one_column = || match &rows[comments..] {
        [title, name, first, ..] if title.len() == 1 && name.len() == 1 && is_wordy(name) && !is_wordy(first) => {
            let end = first.position()?.byte() as usize;
            let lines = text.get(..end)?.trim().lines().rev();
            (filled(name) == 1 && lines.take(2).any(|line| line.trim().is_empty())).then_some(comments + 1)
        }
        _ => None,
    };
    (comments + 1..rows.len()).find(heads_table).or_else(over_one_column).unwrap_or(comments)
}

/// A header's name as a keyword's: in lower case, with a hyphen for what a keyword cannot hold.
pub fn key_name(field: &str) -> String {
    let name = trimmed(field).trim_start_matches(['#', ':', '\'']).to_lowercase();
    let parts = name.split(|letter: char| letter.is_whitespace() || "()[]{}\",;@^`~\\（）".contains(letter));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}
