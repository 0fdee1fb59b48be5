//! Regular expressions, as Java has them. Matching never backtracks, so no pattern takes exponential time.

mod classes;
mod matcher;
mod parse;
mod replacement;

use std::cell::RefCell;
use std::rc::Rc;

use matcher::{Extent, Match, Matcher};
use replacement::Piece;

use super::printing::{Text, plain_text};
use super::text::{string, strings};
use super::{Argument, Context, Record, builtins};
use crate::datum::symbol;
use crate::fault::Result;
use crate::value::{Heap, Tag, Value};

/// The most patterns that a thread keeps compiled.
const KEPT: usize = 16;

thread_local! {
    static COMPILED: RefCell<Vec<Rc<Matcher>>> = const { RefCell::new(Vec::new()) };
}

/// The text of a pattern that `re-pattern` made.
pub fn source(heap: &Heap, value: Value) -> Option<String> {
    let pattern = Record::of(heap, value).filter(|record| record.is(symbol!("pattern")))?;
    heap.text(heap.lookup(pattern.fields, Value::keyword(symbol!("source")))?)
}

fn compile(source: &str, extent: Extent) -> Result<Rc<Matcher>> {
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(known) = compiled.iter().find(|known| known.source == source && known.extent == extent) {
            return Ok(known.clone());
        }
        let matcher = Rc::new(Matcher::new(source, extent)?);
        compiled.truncate(KEPT - 1);
        compiled.insert(0, matcher.clone());
        Ok(matcher)
    })
}

/// A pattern, or a string that holds one.
struct Pattern(Rc<Matcher>);

impl Argument for Pattern {
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Pattern> {
        let text = source(heap, value).or_else(|| heap.text(value)).ok_or_else(|| heap.wrong("a pattern", value))?;
        compile(&text, Extent::Part).map(Pattern)
    }
}

fn search<'a>(cx: &mut Context, matcher: &'a Matcher, text: &'a str) -> Result<impl Iterator<Item = Match> + use<'a>> {
    cx.steps += (text.len() * (1 + matcher.source.len())) as u64;
    matcher.matches(text)
}

/// The matched text, or a vector of it and its groups if the pattern has any.
fn groups(cx: &mut Context, text: &str, found: Match) -> Result<Value> {
    let places = [Some(found.whole)].into_iter().chain(found.groups);
    let texts = places.map(|place| place.map_or(Ok(Value::NIL), |place| string(cx, &text[place])));
    let texts = texts.collect::<Result<Vec<_>>>()?;
    Ok(if let [whole] = texts[..] { whole } else { cx.heap.vector(&texts) })
}

fn first_match(cx: &mut Context, matcher: &Matcher, text: &str) -> Result<Value> {
    search(cx, matcher, text)?.next().map_or(Ok(Value::NIL), |found| groups(cx, text, found))
}

/// `text` with the first `most` matches replaced.
fn replace(cx: &mut Context, text: &str, wanted: Value, replacement: Value, most: usize) -> Result<Value> {
    if !replacement.is(Tag::Str) && !replacement.is(Tag::Char) {
        return Err(cx.heap.wrong("a string or a character to put in", replacement).argument(2));
    }
    let replacement = plain_text(cx, &[replacement])?;
    let Some(source) = source(&cx.heap, wanted) else {
        let wanted = plain_text(cx, &[wanted])?;
        cx.steps += text.len() as u64;
        let matches =
            text.match_indices(&wanted).map(|(at, _)| Match { whole: at..at + wanted.len(), groups: Vec::new() });
        return substitute(cx, text, matches.take(most), &[Piece::Text(replacement)]);
    };
    let matcher = compile(&source, Extent::Part)?;
    let mut matches = search(cx, &matcher, text)?.take(most).peekable();
    // Java reads the replacement only once something has matched.
    let pieces = if matches.peek().is_some() { replacement::pieces(&replacement, &matcher.names)? } else { Vec::new() };
    substitute(cx, text, matches, &pieces)
}

fn substitute(cx: &mut Context, text: &str, matches: impl Iterator<Item = Match>, pieces: &[Piece]) -> Result<Value> {
    let (mut result, mut copied) = (Text::new(&cx.heap), 0);
    for found in matches {
        result.add(&text[copied..found.whole.start])?;
        pieces.iter().try_for_each(|piece| result.add(piece.text(text, &found)))?;
        cx.steps += pieces.len() as u64;
        copied = found.whole.end;
    }
    result.add(&text[copied..])?;
    string(cx, &result.written)
}

builtins! {
    /// The pattern written in `s`, as `#"..."` gives it. It matches as Java's does, or is a fault: there are no
    /// back-references, look-around, atomic groups, nested or Unicode classes, or repeats of what may be empty.
    #[example("(re-find (re-pattern \"b+\") \"abbc\")" => "\"bb\"")]
    Pure "re-pattern"(cx, s: Pattern) {
        let source = string(cx, &s.0.source)?;
        let fields = cx.heap.map(&[Value::keyword(symbol!("source")), source]);
        Ok(Record::new(symbol!("pattern"), symbol!("pattern"), fields).value(&mut cx.heap))
    }

    /// The first match in `s`, or nil. A pattern with groups gives a vector of the match and each group.
    #[example("(re-find #\"(\\d+)-(\\d+)\" \"at 10-12\")" => "[\"10-12\" \"10\" \"12\"]")]
    Pure "re-find"(cx, pattern: Pattern, s: String) {
        first_match(cx, &pattern.0, &s)
    }

    /// As `re-find`, but the whole of `s` must match.
    #[example("(re-matches #\"\\d+\" \"12a\")" => "nil")]
    Pure "re-matches"(cx, pattern: Pattern, s: String) {
        first_match(cx, &*compile(&pattern.0.source, Extent::Whole)?, &s)
    }

    /// Every match in `s`, or nil if there is none.
    #[example("(re-seq #\"\\d+\" \"1 and 23\")" => "(\"1\" \"23\")")]
    Pure "re-seq"(cx, pattern: Pattern, s: String) {
        let matches = search(cx, &pattern.0, &s)?.map(|found| groups(cx, &s, found)).collect::<Result<Vec<_>>>()?;
        Ok(if matches.is_empty() { Value::NIL } else { cx.heap.list(&matches) })
    }

    /// A vector of the parts of `s` between matches, at most `limit` of them. With no limit, empty last parts go.
    #[example("(clojure.string/split \"a,b,,\" #\",\")" => "[\"a\" \"b\"]")]
    Pure "split"(cx, s: String, pattern: Pattern, limit: Option<i64>) {
        let cuts = limit.filter(|&limit| limit > 0).map_or(usize::MAX, |limit| limit as usize - 1);
        let (mut parts, mut start) = (Vec::new(), 0);
        for found in search(cx, &pattern.0, &s)?.map(|found| found.whole).filter(|found| found.end > 0).take(cuts) {
            parts.push(&s[start..found.start]);
            start = found.end;
        }
        parts.push(&s[start..]);
        while limit.unwrap_or(0) == 0 && start > 0 && parts.pop_if(|part| part.is_empty()).is_some() {}
        strings(cx, parts.into_iter())
    }

    /// `s` with every match of a string, character or pattern replaced. After a pattern, `$1` is its first group,
    /// `${name}` a named one, and a backslash takes the next character as it is.
    #[example("(clojure.string/replace \"a.b\" \".\" \"-\")" => "\"a-b\"")]
    Pure "clojure.string/replace"(cx, s: String, wanted: Value, replacement: Value) {
        replace(cx, &s, wanted, replacement, usize::MAX)
    }

    /// As `clojure.string/replace`, for the first match only.
    #[example("(clojure.string/replace-first \"a1b2\" #\"(\\d)\" \"<$1>\")" => "\"a<1>b2\"")]
    Pure "replace-first"(cx, s: String, wanted: Value, replacement: Value) { replace(cx, &s, wanted, replacement, 1) }
}
