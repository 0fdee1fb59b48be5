//! Finds what Java's `Matcher` would, with `regex_lite`. A text on which the two could differ is refused.

use std::ops::Range;

use regex_lite::{Regex, RegexBuilder};

use super::classes::LINE_ENDS;
use super::parse::{Alternatives, Anchor, Node, parse};
use crate::fault::{Fault, Result};

/// The most bytes in a compiled pattern.
const MAX_SIZE: usize = 1 << 16;

/// How much of a text a pattern must match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Part,
    Whole,
}

pub struct Matcher {
    pub source: String,
    pub extent: Extent,
    /// The name of each group, from the first.
    pub names: Vec<Option<String>>,
    regex: Regex,
    layout: Layout,
}

/// The place in the text of the whole match, and then of each group that took part.
pub struct Match {
    pub whole: Range<usize>,
    pub groups: Vec<Option<Range<usize>>>,
}

/// How the translated pattern stands to the user's.
#[derive(Default)]
struct Layout {
    /// The number in the translation of each of the user's groups.
    groups: Vec<usize>,
    /// The groups that take a final line break for `$`, which only looks at it. A match ends where one of them starts.
    final_breaks: Vec<usize>,
    /// The pattern begins with a `^` of lines, which in Java never matches at the end of the text.
    starts_at_line: bool,
    /// It has a `$` or a `^` that is right only where the text does not end in a line break.
    minds_final_break: bool,
    /// It has a `^` that is wrong for an empty text.
    minds_empty_text: bool,
    has_line_anchor: bool,
    has_word_anchor: bool,
}

impl Matcher {
    pub fn new(source: &str, extent: Extent) -> Result<Matcher> {
        let unusable = |why: String| Fault::new(format!("{source:.60?} is not a usable pattern: it {why}"));
        let (mut pattern, names) = parse(source).map_err(unusable)?;
        let mut translator = Translator { written: String::new(), layout: Layout::default(), extent };
        if let [only] = &mut pattern[..]
            && let Some(Node::Anchor(Anchor::LineStart)) = only.first()
        {
            only.remove(0);
            translator.written += "(?mR:^)";
            (translator.layout.starts_at_line, translator.layout.has_line_anchor) = (true, true);
        }
        translator.alternatives(&pattern, true);
        let Translator { written, layout, .. } = translator;
        let written = if extent == Extent::Whole { format!(r"\A(?:{written})\z") } else { written };
        let regex = RegexBuilder::new(&written).size_limit(MAX_SIZE).nest_limit(200).build();
        let regex = regex.map_err(|why| unusable(format!("cannot be compiled ({why})")))?;
        Ok(Matcher { source: source.into(), extent, names, regex, layout })
    }

    /// The matches in `text`. As in Java, an empty one may come straight after one that is not.
    pub fn matches<'a>(&'a self, text: &'a str) -> Result<impl Iterator<Item = Match> + 'a> {
        if let Some(why) = self.layout.objection(text) {
            let pattern = &self.source;
            return Err(Fault::new(format!("the pattern {pattern:.60?} may not match as Java's would, since {why}")));
        }
        let mut from = Some(0);
        Ok(std::iter::from_fn(move || {
            let found = self.find(text, from.take()?)?;
            let Range { start, end } = found.whole;
            from = if start < end { Some(end) } else { text[end..].chars().next().map(|next| end + next.len_utf8()) };
            Some(found)
        }))
    }

    fn find(&self, text: &str, from: usize) -> Option<Match> {
        let found = self.regex.captures_at(text, from)?;
        let whole = found.get(0).filter(|whole| !(self.layout.starts_at_line && whole.start() == text.len()))?;
        let final_break = self.layout.final_breaks.iter().find_map(|&group| found.get(group));
        let end = final_break.map_or(whole.end(), |taken| taken.start());
        let place = |&group: &usize| found.get(group).map(|taken| taken.start()..taken.end().min(end));
        Some(Match { whole: whole.start()..end, groups: self.layout.groups.iter().map(place).collect() })
    }
}

impl Layout {
    fn objection(&self, text: &str) -> Option<&'static str> {
        let is_rare_break = |letter: char| !letter.is_ascii() && LINE_ENDS.contains(&letter);
        // Versions of Java disagree on whether other letters, and the marks on letters, are parts of words.
        let may_be_in_word = |letter: char| {
            let is_punctuation = matches!(letter, '\u{80}'..='\u{bf}' | '\u{2000}'..='\u{206f}' | '€');
            !letter.is_ascii() && (letter.is_alphanumeric() || !is_punctuation)
        };
        if self.has_line_anchor && text.contains(is_rare_break) {
            Some("it has `^` or `$`, and the text has a line break beyond ASCII")
        } else if self.has_word_anchor && text.contains(may_be_in_word) {
            Some(r"it has `\b` or `\B`, and the text has characters beyond ASCII")
        } else if self.minds_final_break && text.ends_with(LINE_ENDS) {
            Some("it has `^` or `$` in its middle, and the text ends in a line break")
        } else if self.minds_empty_text && text.is_empty() {
            Some("it has a `^` of lines in its middle, and the text is empty")
        } else {
            None
        }
    }
}

struct Translator {
    written: String,
    layout: Layout,
    extent: Extent,
}

impl Translator {
    /// With `is_last`, no part of the pattern can follow them.
    fn alternatives(&mut self, alternatives: &Alternatives, is_last: bool) {
        for (number, sequence) in alternatives.iter().enumerate() {
            self.written += if number > 0 { "|" } else { "" };
            let last_filled = sequence.iter().rposition(|node| !node.may_be_empty());
            for (place, node) in sequence.iter().enumerate() {
                let may_end_text = last_filled.is_none_or(|filled| filled < place);
                self.node(node, is_last && place + 1 == sequence.len(), may_end_text);
            }
        }
    }

    fn node(&mut self, node: &Node, is_last: bool, may_end_text: bool) {
        match node {
            Node::Class(class) => self.written += &class.to_string(),
            Node::Anchor(anchor) => self.anchor(*anchor, is_last, may_end_text),
            Node::Group { captures, body } => {
                self.written += if *captures { "(" } else { "(?:" };
                if *captures {
                    self.layout.groups.push(self.next_group());
                }
                self.alternatives(body, is_last);
                self.written += ")";
            }
            Node::Repeat { body, least, most, is_lazy } => {
                self.written += "(?:";
                self.node(body, is_last && *most == Some(1), true);
                let most = most.map(|most| most.to_string()).unwrap_or_default();
                self.written += &format!("){{{least},{most}}}{}", if *is_lazy { "?" } else { "" });
            }
        }
    }

    fn anchor(&mut self, anchor: Anchor, is_last: bool, may_end_text: bool) {
        let next_group = self.next_group();
        let layout = &mut self.layout;
        layout.has_line_anchor |= matches!(anchor, Anchor::LastLineEnd | Anchor::LineStart | Anchor::LineEnd);
        layout.has_word_anchor |= matches!(anchor, Anchor::WordEdge | Anchor::NoWordEdge);
        self.written += match anchor {
            Anchor::Start => r"\A",
            Anchor::End => r"\z",
            Anchor::LastLineEnd if is_last && self.extent == Extent::Part => {
                layout.final_breaks.push(next_group);
                r"(?mR:$)(\r?\n?)\z"
            }
            Anchor::LastLineEnd => {
                layout.minds_final_break |= !is_last;
                r"\z"
            }
            Anchor::LineStart => {
                layout.minds_final_break |= may_end_text;
                layout.minds_empty_text |= may_end_text;
                "(?mR:^)"
            }
            Anchor::LineEnd => "(?mR:$)",
            Anchor::WordEdge => r"\b",
            Anchor::NoWordEdge => r"\B",
        };
    }

    fn next_group(&self) -> usize {
        self.layout.groups.len() + self.layout.final_breaks.len() + 1
    }
}
