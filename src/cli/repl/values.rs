//! A value as a terminal shows it: whole if it is short, and otherwise its start.

use unicode_width::UnicodeWidthStr;
use verger::report::figures::count;
use verger::report::{Look, shorten};
use verger::{Datum, Symbol};

/// The most items of one collection that a terminal is shown.
const SHOWN_ITEMS: usize = 30;
/// The items of a lazy sequence that are evaluated to show it.
pub const PREVIEW: usize = SHOWN_ITEMS + 1;
/// The most lines that a value fills.
const SHOWN_LINES: usize = 12;

pub fn shown(value: &Datum, look: Look) -> String {
    let text = abridged(value).to_string();
    let is_row = |item: &Datum| matches!(item, Datum::Map(_)) || item.as_slice().is_some_and(|parts| parts.len() > 2);
    match value.as_slice() {
        Some(rows) if text.width() > look.width && rows.iter().all(is_row) => {
            let lines = rows.iter().take(SHOWN_LINES).map(|row| shorten(&abridged(row).to_string(), look.width - 2));
            let rest = (rows.len() > SHOWN_LINES).then(|| ellipsis(rows.len(), SHOWN_LINES));
            format!("{}{}{}", &text[..1], Vec::from_iter(lines.chain(rest)).join("\n "), &text[text.len() - 1..])
        }
        _ => look.wrap(shorten(&text, SHOWN_LINES * look.width).split(' '), " ", 1).trim_end().into(),
    }
}

fn ellipsis(length: usize, shown: usize) -> String {
    // A lazy sequence was cut at the preview, so its length is not known.
    if length == PREVIEW { "…".into() } else { format!("…{} more", count(length - shown)) }
}

/// `value`, with an ellipsis for the later items of each long collection.
fn abridged(value: &Datum) -> Datum {
    let rest = |length| (length > SHOWN_ITEMS).then(|| Datum::Symbol(Symbol::new(&ellipsis(length, SHOWN_ITEMS))));
    let items = |items: &[Datum]| items.iter().take(SHOWN_ITEMS).map(abridged).chain(rest(items.len())).collect();
    match value {
        Datum::List(all) => Datum::List(items(all)),
        Datum::Vector(all) => Datum::Vector(items(all)),
        Datum::Set(all) => Datum::Set(items(all)),
        Datum::Map(all) => {
            let entries = all.iter().take(SHOWN_ITEMS).map(|(key, value)| (key.clone(), abridged(value)));
            Datum::Map(entries.chain(rest(all.len()).map(|rest| (rest, Datum::symbol("entries")))).collect())
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_shown_a_row_to_a_line() {
        let rows = |count| Datum::vector((0..count).map(|x| Datum::map([(Datum::keyword("x"), Datum::Int(x))])));
        let look = Look { width: 40, colour: false };
        assert_eq!(shown(&rows(2), look), "[{:x 0} {:x 1}]");
        let long = shown(&rows(200), look);
        assert!(long.starts_with("[{:x 0}\n {:x 1}\n") && long.ends_with("\n {:x 11}\n …188 more]"), "{long}");
    }
}
