//! Faults as people read them, with the line of source at fault.

use std::ops::Range;

use ariadne::{Color, Config, Fmt, Label, Report, ReportKind};

use crate::fault::Fault;
use crate::source::Span;

/// The characters shown before a span's start, and from it on, where its line is long.
const SHOWN_BEFORE: usize = 50;
const SHOWN_AFTER: usize = 70;
/// Further notes get a line each, without their source.
const NOTES_WITH_SOURCE: usize = 2;
/// A stream's line numbers have no bound, so later lines are drawn as this one and then renumbered.
const MOST_PADDING: usize = 100_000;
const LONGEST_MESSAGE: usize = 1000;

impl Fault {
    /// The fault as a report of several lines, with `file:line:column` and the source. It ends with a newline.
    pub fn render(&self, colour: bool) -> String {
        let paint = |text: &str, shade: Color| text.fg(colour.then_some(shade)).to_string();
        let heading = format!("{} {}\n", paint("error:", Color::Red), shortened(&self.message));
        let (shown, listed) = self.notes.split_at(self.notes.len().min(NOTES_WITH_SOURCE));
        let primary = self.span.iter().map(|span| (self.label.as_deref().unwrap_or("here"), span, Color::Red));
        let places: Vec<_> = primary.chain(shown.iter().map(|(note, span)| (&**note, span, Color::Blue))).collect();
        let notes = listed.iter().map(|(note, span)| format!("  {} ({span})\n", shortened(note)));
        let help = self.help.iter().map(|help| format!("{} {}\n", paint("help:", Color::Green), shortened(help)));
        [heading, snippets(&places, colour)].into_iter().chain(notes).chain(help).collect()
    }
}

/// Each place's line, with the words under it. ariadne would print a whole line, so it is given excerpts alone.
fn snippets(places: &[(&str, &Span, Color)], colour: bool) -> String {
    if places.is_empty() {
        return String::new();
    }
    let excerpts: Vec<_> = places.iter().map(|place| Excerpt::of(place.1)).collect();
    let name = |index: usize| format!("\0{index}");
    let labels = places.iter().zip(&excerpts).enumerate().map(|(index, (&(words, _, shade), excerpt))| {
        let label = Label::new((name(index), excerpt.marked.clone())).with_order(index as i32);
        label.with_message(shortened(words)).with_color(shade)
    });
    let report = Report::build(ReportKind::Error, (name(0), excerpts[0].marked.clone()))
        .with_config(Config::new().with_color(colour))
        .with_labels(labels)
        .finish();
    let cache = ariadne::sources(excerpts.iter().enumerate().map(|(index, excerpt)| (name(index), &excerpt.text)));
    let mut bytes = Vec::new();
    report.write(cache, &mut bytes).expect("writing to memory cannot fail");
    let written = String::from_utf8_lossy(&bytes);
    let body = written.split_once('\n').map_or("", |(_heading, body)| body);
    let trimmed: String = body.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    excerpts.iter().enumerate().fold(trimmed, |text, (index, excerpt)| {
        let in_excerpt = format!("{}:{}:{}", name(index), excerpt.line, excerpt.marked.start + 2 - excerpt.line);
        let (span, margin) = (places[index].1, format!("{} │", excerpt.line));
        let (before, after) = text.split_once(&in_excerpt).unwrap_or((&text, ""));
        format!("{before}{span}{}", after.replacen(&margin, &format!("{} │", span.line_and_column().0), 1))
    })
}

/// The part of a span's first line that is shown.
struct Excerpt {
    text: String,
    line: usize,
    /// The span, in characters of `text`.
    marked: Range<usize>,
}

impl Excerpt {
    fn of(span: &Span) -> Excerpt {
        let (before, after) = span.source().text().split_at(span.range().start);
        let in_line = |letter: &char| !matches!(letter, '\n' | '\r');
        let cut = |letters: &mut dyn Iterator<Item = char>, room: usize| {
            let mut shown: Vec<_> = letters.take_while(in_line).take(room + 1).map(printable).collect();
            if shown.len() > room {
                shown[room] = '…';
            }
            shown
        };
        let (before, after) = (cut(&mut before.chars().rev(), SHOWN_BEFORE), cut(&mut after.chars(), SHOWN_AFTER));
        let length = span.text().chars().take(after.len()).count().max(1);
        let line = span.line_and_column().0.min(MOST_PADDING);
        let start = line - 1 + before.len();
        // Empty lines give ariadne's margin its number, and the space gives the end of a line something to point at.
        let text =
            std::iter::repeat_n(&'\n', line - 1).chain(before.iter().rev()).chain(&after).chain([&' ']).collect();
        Excerpt { text, line, marked: start..start + length }
    }
}

/// Keeps a file's bytes from steering the terminal, or from starting a new line.
fn printable(letter: char) -> char {
    match letter {
        '\t' => letter,
        '\u{feff}' | '\u{2028}' | '\u{2029}' => ' ',
        _ if letter.is_control() => char::REPLACEMENT_CHARACTER,
        _ => letter,
    }
}

fn shortened(message: &str) -> String {
    let mut letters = message.chars().map(|letter| if letter == '\n' { letter } else { printable(letter) });
    let shown: String = letters.by_ref().take(LONGEST_MESSAGE).collect();
    if letters.next().is_some() { shown + "…" } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Source;

    fn span_of(text: &str, part: &str) -> Span {
        let start = text.find(part).unwrap();
        Span::new(&Source::new("model.ppl", text), start..start + part.len())
    }

    #[test]
    fn shows_the_line_the_label_the_notes_and_the_help() {
        let text = "(step 1)\r\n  (normal σ noise)\r\n";
        let fault = Fault::new("bad sd").at(&span_of(text, "noise")).label("this was -1").help("try again");
        let expected = "\
error: bad sd
   ╭─[ model.ppl:2:13 ]
   │
 2 │   (normal σ noise)
   │             ──┬──
   │               ╰──── this was -1
   │
   ├─[ model.ppl:1:1 ]
   │
 1 │ (step 1)
   │ ────┬───
   │     ╰───── called here
───╯
help: try again
";
        assert_eq!(fault.note("called here", &span_of(text, "(step 1)")).render(false), expected);
    }

    #[test]
    fn a_long_line_is_cut_and_keeps_its_column() {
        let text = format!("{}wrong{}", "é ".repeat(100_000), " 1".repeat(100_000));
        let rendered = Fault::new("no").at(&span_of(&text, "wrong")).render(false);
        assert!(rendered.len() < 1000 && rendered.contains("model.ppl:1:200001") && rendered.contains("é wrong 1"));
    }

    #[test]
    fn a_late_line_of_a_stream_keeps_its_number() {
        let row = Span::new(&Source::excerpt("<stdin>", "1,x", 4_000_000_000), 2..3);
        let rendered = Fault::new("no").at(&row).render(false);
        assert!(rendered.contains("<stdin>:4000000000:3") && rendered.contains("4000000000 │ 1,x"), "{rendered}");
    }

    #[test]
    fn points_at_the_end_of_a_text_and_into_an_empty_one() {
        for (text, place) in [("", "model.ppl:1:1"), ("a\n", "model.ppl:2:1")] {
            let end = Span::new(&Source::new("model.ppl", text), text.len()..text.len());
            assert!(Fault::new("no").at(&end).render(false).contains(place));
        }
    }

    #[test]
    fn escape_codes_appear_only_when_colour_is_asked_for() {
        let fault = Fault::new("no \u{1b}[2J").at(&span_of("a \u{1b}[2J", "a"));
        assert!(!fault.render(false).contains('\u{1b}'));
        assert!(fault.render(true).contains('\u{1b}') && fault.render(true).contains("model.ppl:1:1"));
    }
}
