//! The Planning Domain Definition Language. A file is one list, which programs take apart themselves.
//!
//! Case does not matter in PDDL, so names come in lower case. They are symbols, or keywords after a colon.

use std::ops::Range;
use std::sync::Arc;

use super::Data;
use super::budget::Budget;
use super::tape::{Shape, Writer};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

const DEEPEST: usize = 200;

pub fn read(source: &Arc<Source>, budget: Budget) -> Result<Data> {
    let fault = |message: &str, range: Range<usize>| Fault::new(message).at(&Span::new(source, range));
    let mut writer = Writer::new(source, budget);
    let mut open: Vec<Range<usize>> = Vec::new();
    let mut has_begun = false;
    for range in tokens(source.text()) {
        match &source.text()[range.clone()] {
            ")" if open.is_empty() => return Err(fault("this bracket closes nothing", range)),
            _ if open.is_empty() && has_begun => {
                let help = "a file holds one `define`: put the domain and the problem in a file each";
                return Err(fault("there is more after the end of the definition", range).help(help));
            }
            "(" if open.len() == DEEPEST => return Err(fault("these lists are nested too deeply", range)),
            "(" => {
                writer.open(Shape::List);
                open.push(range);
            }
            ")" => {
                open.pop();
                writer.close()?;
            }
            _ if open.is_empty() => return Err(fault("PDDL starts with `(define`", range)),
            word => writer.push(&value_of(word))?,
        }
        has_begun = true;
    }
    match open.pop() {
        Some(range) => Err(fault("this bracket is never closed", range)),
        None if has_begun => Ok(Data::nested(source, writer)),
        None => Err(Fault::new(format!("{} is empty", source.name())).help("PDDL starts with `(define`")),
    }
}

fn value_of(word: &str) -> Datum {
    let is_numeral = word.trim_start_matches('-').starts_with(|letter: char| letter.is_ascii_digit());
    let number = word.parse().map(Datum::Int).or_else(|_| word.parse().map(Datum::Float)).ok().filter(|_| is_numeral);
    number.unwrap_or_else(|| match word.strip_prefix(':') {
        Some(name) => Datum::keyword(&name.to_lowercase()),
        None => Datum::Symbol(Symbol::new(&word.to_lowercase())),
    })
}

/// The brackets and words of `text`. A name starts with a letter, so the dash of `?x -block` is a word too.
fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let mut rest = text[end..].trim_start();
        while rest.starts_with(';') {
            rest = rest.trim_start_matches(|letter| !matches!(letter, '\n' | '\r')).trim_start();
        }
        let mut letters = rest.chars();
        let length = match (letters.next()?, letters.next()) {
            ('(' | ')', _) => 1,
            ('-', Some(second)) if second.is_alphabetic() => 1,
            _ => rest.find(|letter: char| letter.is_whitespace() || "();".contains(letter)).unwrap_or(rest.len()),
        };
        let start = text.len() - rest.len();
        end = start + length;
        Some(start..end)
    })
}
