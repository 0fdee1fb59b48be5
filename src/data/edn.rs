//! EDN. The reader of programs takes hundreds of bytes for each form, so a long collection goes to it in pieces.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Data;
use super::budget::Budget;
use super::tape::{Shape, Writer};
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};
use crate::syntax::{self, TokenKind, tokens};

/// A piece ends with the first item that takes it past this many bytes.
const PIECE: usize = 1 << 14;
/// What the reader takes for each token.
const BYTES_PER_TOKEN: usize = 256;

pub fn read(source: &Arc<Source>, budget: Budget) -> Result<Data> {
    let mut reader = Reader { source, writer: Writer::new(source, budget) };
    let text = source.text();
    syntax::check_nesting(&Span::new(source, 0..text.len()))?;
    match &items(text, 0..text.len()).take(2).collect::<Vec<_>>()[..] {
        [only] if reader.long_collection(only).is_some() => reader.collection(only.clone())?,
        _ => {
            reader.writer.check(tokens(text).count() * BYTES_PER_TOKEN)?;
            reader.writer.push(&syntax::read_datum(source)?)?;
        }
    }
    Ok(Data::nested(source, reader.writer))
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    writer: Writer<'a>,
}

impl Reader<'_> {
    /// The shape of an item, and the range of its parts, if it is a collection that is longer than a piece.
    fn long_collection(&self, item: &Range<usize>) -> Option<(Shape, Range<usize>)> {
        let text = Some(&self.source.text()[item.clone()]).filter(|text| text.len() > PIECE)?;
        let shapes = [("[", Shape::Vector), ("(", Shape::List), ("{", Shape::Map), ("#{", Shape::Set)];
        let (opener, shape) = shapes.into_iter().find(|(opener, _)| text.starts_with(opener))?;
        Some((shape, item.start + opener.len()..item.end - 1))
    }

    fn collection(&mut self, whole: Range<usize>) -> Result<()> {
        let (shape, inside) = self.long_collection(&whole).expect("it is a long collection");
        let span = Span::new(self.source, whole);
        let mut parts = Parts { shape, span, count: 0, keys: FxHashSet::default() };
        self.writer.open(shape);
        let mut start = inside.start;
        for item in items(self.source.text(), inside.clone()) {
            if self.long_collection(&item).is_some() {
                self.piece(start..item.start, &mut parts)?;
                stacker::maybe_grow(128 << 10, 2 << 20, || self.collection(item.clone()))?;
                parts.count += 1;
                start = item.end;
            } else if item.end - start > PIECE {
                self.piece(start..item.end, &mut parts)?;
                start = item.end;
            }
        }
        self.piece(start..inside.end, &mut parts)?;
        if shape == Shape::Map && parts.count % 2 == 1 {
            return Err(Fault::new("the last key of this map has no value").at(&parts.span));
        }
        self.writer.close()
    }

    fn piece(&mut self, range: Range<usize>, parts: &mut Parts) -> Result<()> {
        let span = Span::new(self.source, range);
        self.writer.check((tokens(span.text()).count() + parts.keys.len() / 4) * BYTES_PER_TOKEN)?;
        for value in syntax::read_data_in(&span)? {
            parts.admit(&value)?;
            self.writer.push(&value)?;
        }
        Ok(())
    }
}

/// What a long collection has held so far.
struct Parts {
    shape: Shape,
    span: Span,
    count: usize,
    keys: FxHashSet<Datum>,
}

impl Parts {
    /// Refuses a repeated key, which would silently lose an entry.
    fn admit(&mut self, part: &Datum) -> Result<()> {
        let role = match self.shape {
            Shape::Map if self.count.is_multiple_of(2) => Some("key"),
            Shape::Set => Some("member"),
            _ => None,
        };
        self.count += 1;
        match role {
            Some(role) if !self.keys.insert(part.clone()) => {
                Err(Fault::new(format!("the {role} {part} is there twice")).at(&self.span))
            }
            _ => Ok(()),
        }
    }
}

/// The ranges of the items in `range`, each with its prefixes. Its brackets must be balanced.
fn items(text: &str, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let text = &text[range.clone()];
    let mut tokens = tokens(text).filter(|token| token.kind != TokenKind::Comment);
    std::iter::from_fn(move || {
        let mut item: Option<Range<usize>> = None;
        let (mut depth, mut forms_owed) = (0, 1);
        for token in tokens.by_ref() {
            item.get_or_insert(range.start + token.range.start..0).end = range.start + token.range.end;
            match (token.kind, &text[token.range]) {
                (TokenKind::Open, _) => depth += 1,
                (TokenKind::Close, _) if depth > 1 => depth -= 1,
                (TokenKind::Close, _) => (depth, forms_owed) = (0, forms_owed - 1),
                _ if depth > 0 => {}
                (TokenKind::Prefix, "#_" | "^" | "#^") => forms_owed += 1,
                (TokenKind::Prefix, _) | (TokenKind::Word, "#" | "#inst" | "#uuid") => {}
                _ => forms_owed -= 1,
            }
            if forms_owed == 0 {
                break;
            }
        }
        item
    })
}
