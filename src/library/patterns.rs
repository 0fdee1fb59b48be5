//! Regular expressions. Matching never backtracks, so no pattern takes exponential time.

use std::cell::RefCell;
use std::rc::Rc;

use regex_lite::{Captures, Regex, RegexBuilder};

use super::printing::{Text, plain_text};
use super::text::{string, strings};
use super::{Argument, Context, Record, builtins};
use crate::datum::symbol;
use crate::fault::{Fault, Result};
use crate::value::{Heap, Tag, Value};

/// The most bytes in a compiled pattern, and the most patterns that a thread keeps compiled.
const MAX_SIZE: usize = 1 << 16;
const KEPT: usize = 16;

thread_local! {
    static COMPILED: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) };
}

/// The text of a pattern that `re-pattern` made.
pub fn source(heap: &Heap, value: Value) -> Option<String> {
    let pattern = Record::of(heap, value).filter(|record| record.is(symbol!("pattern")))?;
    heap.text(heap.lookup(pattern.fields, Value::keyword(symbol!("source")))?)
}

fn compile(source: &str) -> Result<Rc<Regex>> {
    COMPILED.with_borrow_mut(|compiled| {
        if let Some(known) = compiled.iter().find(|known| known.as_str() == source) {
            return Ok(known.clone());
        }
        let built = RegexBuilder::new(source).size_limit(MAX_SIZE).build();
        let regex = Rc::new(built.map_err(|why| Fault::new(format!("{source:.60?} is not a usable pattern: {why}")))?);
        compiled.truncate(KEPT - 1);
        compiled.insert(0, regex.clone());
        Ok(regex)
    })
}

/// A pattern, or a string that holds one.
struct Pattern(Rc<Regex>);

impl Argument for Pattern {
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Pattern> {
        let text = source(heap, value).or_else(|| heap.text(value)).ok_or_else(|| heap.wrong("a pattern", value))?;
        compile(&text).map(Pattern)
    }
}

fn count_search(cx: &mut Context, regex: &Regex, text: &str) {
    cx.steps += (text.len() * (1 + regex.as_str().len())) as u64;
}

/// The matched text, or a vector of it and its groups if the pattern has any.
fn groups(cx: &mut Context, found: Option<Captures>) -> Result<Value> {
    let Some(found) = found else { return Ok(Value::NIL) };
    let texts = found.iter().map(|group| group.map_or(Ok(Value::NIL), |group| string(cx, group.as_str())));
    let texts = texts.collect::<Result<Vec<_>>>()?;
    Ok(if let [whole] = texts[..] { whole } else { cx.heap.vector(&texts) })
}

/// `text` with the first `most` matches replaced.
fn replace(cx: &mut Context, text: &str, wanted: Value, replacement: Value, most: usize) -> Result<Value> {
    if !replacement.is(Tag::Str) && !replacement.is(Tag::Char) {
        return Err(cx.heap.wrong("a string or a character to put in", replacement).argument(2));
    }
    let mut replacement = plain_text(cx, &[replacement])?;
    let regex = match source(&cx.heap, wanted) {
        // Java ends a group's number at the first letter, where this library would read on.
        Some(source) => {
            replacement = compile(r"\$(\d+)")?.replace_all(&replacement, "$${$1}").replace("\\$", "$$");
            compile(&source)?
        }
        None => {
            replacement = replacement.replace('$', "$$");
            compile(&regex_lite::escape(&plain_text(cx, &[wanted])?))?
        }
    };
    count_search(cx, &regex, text);
    let (mut result, mut copied) = (Text::new(&cx.heap), 0);
    for found in regex.captures_iter(text).take(most) {
        let Some(whole) = found.get(0) else { continue };
        cx.heap.reserve(whole.len().saturating_mul(replacement.matches('$').count()) / 8)?;
        let mut expanded = text[copied..whole.start()].to_owned();
        found.expand(&replacement, &mut expanded);
        result.add(expanded)?;
        copied = whole.end();
    }
    result.add(&text[copied..])?;
    string(cx, &result.written)
}

builtins! {
    /// The pattern written in `s`, as `#"..."` gives it. There is no look-around and there are no back-references.
    #[example("(re-find (re-pattern \"b+\") \"abbc\")" => "\"bb\"")]
    Pure "re-pattern"(cx, s: Pattern) {
        let source = string(cx, s.0.as_str())?;
        let fields = cx.heap.map(&[Value::keyword(symbol!("source")), source]);
        Ok(Record::new(symbol!("pattern"), symbol!("pattern"), fields).value(&mut cx.heap))
    }

    /// The first match in `s`, or nil. A pattern with groups gives a vector of the match and each group.
    #[example("(re-find #\"(\\d+)-(\\d+)\" \"at 10-12\")" => "[\"10-12\" \"10\" \"12\"]")]
    Pure "re-find"(cx, pattern: Pattern, s: String) {
        count_search(cx, &pattern.0, &s);
        groups(cx, pattern.0.captures(&s))
    }

    /// As `re-find`, but the whole of `s` must match.
    #[example("(re-matches #\"\\d+\" \"12a\")" => "nil")]
    Pure "re-matches"(cx, pattern: Pattern, s: String) {
        count_search(cx, &pattern.0, &s);
        groups(cx, compile(&format!(r"\A(?:{})\z", pattern.0.as_str()))?.captures(&s))
    }

    /// Every match in `s`, or nil if there is none.
    #[example("(re-seq #\"\\d+\" \"1 and 23\")" => "(\"1\" \"23\")")]
    Pure "re-seq"(cx, pattern: Pattern, s: String) {
        count_search(cx, &pattern.0, &s);
        let matches = pattern.0.captures_iter(&s).map(|found| groups(cx, Some(found))).collect::<Result<Vec<_>>>()?;
        Ok(if matches.is_empty() { Value::NIL } else { cx.heap.list(&matches) })
    }

    /// A vector of the parts of `s` between matches, at most `limit` of them. With no limit, empty last parts go.
    #[example("(clojure.string/split \"a,b,,\" #\",\")" => "[\"a\" \"b\"]")]
    Pure "split"(cx, s: String, pattern: Pattern, limit: Option<i64>) {
        count_search(cx, &pattern.0, &s);
        let cuts = limit.filter(|&limit| limit > 0).map_or(usize::MAX, |limit| limit as usize - 1);
        let (mut parts, mut start) = (Vec::new(), 0);
        for found in pattern.0.find_iter(&s).filter(|found| found.end() > 0).take(cuts) {
            parts.push(&s[start..found.start()]);
            start = found.end();
        }
        parts.push(&s[start..]);
        while limit.unwrap_or(0) == 0 && start > 0 && parts.pop_if(|part| part.is_empty()).is_some() {}
        strings(cx, parts.into_iter())
    }

    /// `s` with every match of a string, character or pattern replaced. After a pattern, `$1` is its first group.
    #[example("(clojure.string/replace \"a.b\" \".\" \"-\")" => "\"a-b\"")]
    Pure "clojure.string/replace"(cx, s: String, wanted: Value, replacement: Value) {
        replace(cx, &s, wanted, replacement, usize::MAX)
    }

    /// As `clojure.string/replace`, for the first match only.
    #[example("(clojure.string/replace-first \"a1b2\" #\"(\\d)\" \"<$1>\")" => "\"a<1>b2\"")]
    Pure "replace-first"(cx, s: String, wanted: Value, replacement: Value) { replace(cx, &s, wanted, replacement, 1) }
}
