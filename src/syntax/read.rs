//! The reader: from text to forms.

use std::sync::Arc;
use std::vec::Drain;

use pest::Parser;
use pest::error::InputLocation;
use pest::iterators::{Pair, Pairs};
use rustc_hash::FxHashSet;

use super::form::{Build, Form, FormKind};
use super::tokens::{MAX_NESTING, check_nesting, too_deep};
use super::{atom, deeper};
use crate::datum::{Datum, Symbol, symbol};
use crate::fault::{Fault, FaultKind, Result};
use crate::source::Span;

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/verger.pest"]
struct Grammar;

/// As in Clojure.
const MAX_SHORT_PARAMETERS: usize = 20;

/// The forms in `span`.
pub fn forms(span: &Span) -> Result<Vec<Form>> {
    let stack = (256 << 10) + check_nesting(span)? * (8 << 10);
    let mut reader = Reader { text: span, depth: 0, short_function: None, unfinished: Vec::new() };
    let pairs = stacker::maybe_grow(stack, stack, || Grammar::parse(Rule::text, span.text())).map_err(|error| {
        let (InputLocation::Pos(start) | InputLocation::Span((start, _))) = error.location;
        Fault::of_kind(FaultKind::Incomplete, "the text ends too soon").at(&reader.span(start, start + 1))
    })?;
    reader.sequence(pairs).map(Vec::from_iter)
}

struct Reader<'a> {
    text: &'a Span,
    /// The brackets and prefixes around the present form.
    depth: usize,
    /// The parameters used so far, while inside a `#(...)`.
    short_function: Option<ShortParameters>,
    /// The forms so far of each sequence that is open.
    unfinished: Vec<Form>,
}

#[derive(Default)]
struct ShortParameters {
    highest: usize,
    rest: bool,
}

impl Reader<'_> {
    fn span(&self, start: usize, end: usize) -> Span {
        let offset = self.text.range().start;
        Span::new(self.text.source(), offset + start..offset + end)
    }

    fn sequence(&mut self, mut pairs: Pairs<Rule>) -> Result<Drain<'_, Form>> {
        let start = self.unfinished.len();
        while let Some(form) = self.next(&mut pairs)? {
            self.unfinished.push(form);
        }
        Ok(self.unfinished.drain(start..))
    }

    /// The next form that is not discarded.
    fn next(&mut self, pairs: &mut Pairs<Rule>) -> Result<Option<Form>> {
        while let Some(pair) = pairs.find(|pair| !matches!(pair.as_rule(), Rule::comment | Rule::EOI)) {
            let span = self.span(pair.as_span().start(), pair.as_span().end());
            if self.depth > MAX_NESTING {
                return Err(too_deep().at(&span));
            }
            self.depth += 1;
            let form = deeper(|| match (pair.as_rule(), pair.as_str()) {
                (Rule::prefix, _) | (Rule::word, "#inst" | "#uuid") => self.prefixed(&span, pairs),
                _ => self.form(pair, Build(&span)).map(Some).map_err(|fault| fault.at(&span)),
            })?;
            self.depth -= 1;
            if form.is_some() {
                return Ok(form);
            }
        }
        Ok(None)
    }

    fn prefixed(&mut self, prefix: &Span, pairs: &mut Pairs<Rule>) -> Result<Option<Form>> {
        let mut operand = || {
            self.next(pairs)?.ok_or_else(|| {
                let at_end = super::tokens(&self.text.source().text()[prefix.range().end..self.text.range().end])
                    .all(|token| token.kind != super::TokenKind::Close);
                let kind = if at_end { FaultKind::Incomplete } else { FaultKind::Program };
                Fault::of_kind(kind, format!("a form must follow `{}`", prefix.text())).at(prefix)
            })
        };
        let form = operand()?;
        let name = match prefix.text() {
            "'" => "quote",
            "`" => "syntax-quote",
            "~" => "unquote",
            "~@" => "unquote-splicing",
            "@" => return Ok(Some(Build(prefix).library("deref", [form]))),
            "#_" => return Ok(None),
            "^" | "#^" => return operand().map(Some),
            "#?" => {
                let mut branches = form.parts().chunks_exact(2);
                let chosen = branches.find(|branch| matches!(branch[0].keyword(), Some("verger" | "clj" | "default")));
                return Ok(chosen.map(|branch| branch[1].clone()));
            }
            _ => return Ok(Some(form)),
        };
        let span = Span::new(prefix.source(), prefix.range().start..form.span.range().end);
        Ok(Some(Build(&span).syntax(name, [form])))
    }

    fn form(&mut self, pair: Pair<Rule>, at: Build) -> Result<Form> {
        let text = pair.as_str();
        Ok(match pair.as_rule() {
            Rule::list => at.list(self.sequence(pair.into_inner())?),
            Rule::vector => at.vector(self.sequence(pair.into_inner())?),
            Rule::map => {
                let parts: Arc<[Form]> = self.sequence(pair.into_inner())?.collect();
                if let [.., last] = parts.chunks_exact(2).remainder() {
                    return Err(last.fault("this key has no value").note("in this map", at.0));
                }
                check_distinct(parts.iter().step_by(2), "key")?;
                at.form(FormKind::Map(parts))
            }
            Rule::set => {
                let members: Arc<[Form]> = self.sequence(pair.into_inner())?.collect();
                check_distinct(members.iter(), "member")?;
                at.form(FormKind::Set(members))
            }
            Rule::function => self.short_function(pair, at)?,
            Rule::string => at.constant(atom::string(&text[1..text.len() - 1])?.as_str()),
            Rule::pattern => at.library("re-pattern", [at.constant(&text[2..text.len() - 1])]),
            Rule::character => at.constant(Datum::Char(atom::character(&text[1..])?)),
            _ => match self.short_parameter(text)? {
                Some(name) => at.symbol(name),
                None => at.form(atom::word(text)?),
            },
        })
    }

    fn short_function(&mut self, pair: Pair<Rule>, at: Build) -> Result<Form> {
        if self.short_function.replace(ShortParameters::default()).is_some() {
            return Err(Fault::new("one #(...) cannot be inside another").help("write one of them as (fn [x] ...)"));
        }
        let body = at.list(self.sequence(pair.into_inner())?);
        let used = self.short_function.take().unwrap_or_default();
        let mut names: Vec<_> = (1..=used.highest).map(|number| Symbol::new(&format!("%{number}"))).collect();
        if used.rest {
            names.extend([symbol!("&"), symbol!("%&")]);
        }
        Ok(at.function(names.into_iter().map(|name| at.symbol(name)), body))
    }

    /// Notes a use of `%`, `%2` or `%&` inside a `#(...)`.
    fn short_parameter(&mut self, word: &str) -> Result<Option<Symbol>> {
        let (Some(used), Some(suffix)) = (&mut self.short_function, word.strip_prefix('%')) else { return Ok(None) };
        let number = match (suffix, suffix.parse()) {
            ("&", _) => {
                used.rest = true;
                return Ok(None);
            }
            ("", _) => 1,
            (_, Ok(number @ 1..=MAX_SHORT_PARAMETERS)) => number,
            (_, Ok(_)) => return Err(Fault::new(format!("parameters run from %1 to %{MAX_SHORT_PARAMETERS}"))),
            (_, Err(_)) => return Ok(None),
        };
        used.highest = used.highest.max(number);
        Ok(Some(Symbol::new(&format!("%{number}"))))
    }
}

/// Refuses a repeated constant, which would silently lose an entry.
pub fn check_distinct<'a>(forms: impl Iterator<Item = &'a Form>, role: &str) -> Result<()> {
    let mut seen = FxHashSet::default();
    for form in forms.filter(|form| form.parts().iter().all(|part| matches!(part.kind, FormKind::Constant(_)))) {
        if !seen.insert(form.to_datum()) {
            return Err(form.fault(format!("the {role} {} is there twice", form.to_datum())));
        }
    }
    Ok(())
}
