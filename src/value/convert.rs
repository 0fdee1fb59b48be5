//! Between values and owned data.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Heap, Identity, Items, PackedValue, Tag, Value};
use crate::datum::{Datum, Opaque, Symbol};
use crate::fault::{Fault, FaultKind, Result};

/// The deepest nesting, and the most parts, of a value that is printed or reported.
const MAX_DEPTH: usize = 1000;
const MAX_PARTS: usize = 1 << 27;

/// Turns values into data. Parts that values share stay shared, so use one for as long as no value moves.
#[derive(Default)]
pub struct Exporter {
    /// Each datum with the number of parts that it would print.
    known: FxHashMap<Identity, (Datum, usize)>,
    parts: usize,
    /// A stray cell may be shown in its row, but is not a value to report.
    is_in_row: bool,
}

impl Exporter {
    #[inline]
    pub fn export(&mut self, heap: &Heap, value: Value) -> Result<Datum> {
        self.parts = 0;
        self.is_in_row = false;
        self.part(heap, value, 0)
    }

    #[inline]
    fn part(&mut self, heap: &Heap, value: Value, depth: usize) -> Result<Datum> {
        self.parts += 1;
        if value.is_suspect()
            && !self.is_in_row
            && let Some(fault) = value.stray_fault()
        {
            return Err(fault);
        }
        value.as_datum().map_or_else(|| self.compound(heap, value, depth), Ok)
    }

    fn compound(&mut self, heap: &Heap, value: Value, depth: usize) -> Result<Datum> {
        if depth > MAX_DEPTH {
            return Err(too_large(format!("nested more than {MAX_DEPTH} deep")));
        }
        if let Some((datum, parts)) = self.known.get(&value.identity()) {
            self.parts += parts;
            return if self.parts > MAX_PARTS { Err(too_many_parts()) } else { Ok(datum.clone()) };
        }
        if value.is_sequential() && heap.length(value).ok_or_else(|| heap.uncounted(value))? > MAX_PARTS {
            return Err(too_many_parts());
        }
        heap.check_whole(value)?;
        let (before, was_in_row) = (self.parts, self.is_in_row);
        self.is_in_row |= heap.file_of(value).is_some();
        let part = |part| self.part(heap, part, depth + 1);
        let datum = match stacker::maybe_grow(64 << 10, 1 << 20, || heap.shallow_datum(value, usize::MAX, part))? {
            Some(datum) => datum,
            None => {
                let words = heap.pack_whole(value).cells.iter().flat_map(|cell| [cell.0, cell.1]).collect();
                let parts = stacker::maybe_grow(64 << 10, 1 << 20, || self.parts_of_opaque(heap, value, depth + 1));
                Datum::Opaque(Arc::new(Opaque { text: heap.describe(value), words, parts: parts.unwrap_or_default() }))
            }
        };
        self.is_in_row = was_in_row;
        self.known.insert(value.identity(), (datum.clone(), self.parts - before));
        Ok(datum)
    }

    /// What a summary can take apart, if it can be exported.
    fn parts_of_opaque(&mut self, heap: &Heap, value: Value, depth: usize) -> Option<Datum> {
        let counted = self.parts;
        let parts = match value.tag() {
            Tag::Dist => {
                let call = heap.cells(value).iter().take_while(|cell| !cell.is(Tag::Raw));
                call.map(|&cell| self.part(heap, cell, depth).ok()).collect::<Option<_>>().map(Datum::List)
            }
            Tag::Record => match *heap.cells(value) {
                [_, _, fields, methods] if methods.entry_count() > 0 => self.part(heap, fields, depth).ok(),
                _ => None,
            },
            _ => None,
        };
        // They are never printed.
        self.parts = counted;
        parts
    }
}

fn too_large(how: String) -> Fault {
    Fault::of_kind(FaultKind::Limit, format!("a value that is {how} cannot be printed or reported"))
}

fn too_many_parts() -> Fault {
    too_large(format!("made of more than {MAX_PARTS} parts"))
}

impl Value {
    /// An immediate that is plain data, as a datum.
    #[inline(always)]
    pub fn as_datum(self) -> Option<Datum> {
        Some(match self.tag() {
            Tag::Nil => Datum::Nil,
            Tag::Bool => Datum::Bool(self.bits != 0),
            Tag::Int => Datum::Int(self.bits as i64),
            Tag::Float => Datum::Float(f64::from_bits(self.bits)),
            Tag::Char => Datum::Char(self.as_char()?),
            Tag::Keyword => Datum::Keyword(Symbol(self.bits)),
            Tag::Symbol => Datum::Symbol(Symbol(self.bits)),
            _ => return None,
        })
    }
}

impl Heap<'_> {
    /// `value` as owned data.
    pub fn export(&self, value: Value) -> Result<Datum> {
        Exporter::default().export(self, value)
    }

    /// A string, exact number or collection as a datum, with at most `most` entries, each converted by `part`.
    fn shallow_datum(
        &self,
        value: Value,
        most: usize,
        mut part: impl FnMut(Value) -> Result<Datum>,
    ) -> Result<Option<Datum>> {
        let more = || Datum::symbol("...");
        Ok(Some(if value.is_sequential() {
            let mut items = Vec::with_capacity(self.flat_items(value).map_or(0, <[Value]>::len));
            for item in self.walk(value).take(most) {
                items.push(part(item)?);
            }
            if self.length(value) != Some(items.len()) {
                items.push(more());
            }
            if value.is_vector() { Datum::Vector(items.into()) } else { Datum::List(items.into()) }
        } else if value.is_set() {
            let mut members = Vec::with_capacity(value.entry_count().min(most) + 1);
            for &member in self.entries(value).iter().take(most) {
                members.push(part(member)?);
            }
            members.extend((value.entry_count() > most).then(more));
            Datum::set(members)
        } else if value.is_map() {
            let cells = self.entries_in_order(value);
            let mut entries = Vec::with_capacity(value.entry_count().min(most));
            for &[key, value] in cells.as_chunks().0.iter().take(most) {
                entries.push((part(key)?, part(value)?));
            }
            entries.extend((value.entry_count() > most).then(|| (more(), more())));
            Datum::map(entries)
        } else if let Some(text) = self.text(value) {
            Datum::Str(text.into())
        } else {
            return Ok(self.exact(value).map(Datum::rational));
        }))
    }

    /// `value` in a line or so, for a message. It forces nothing and cannot fail.
    pub fn describe(&self, value: Value) -> String {
        const LONGEST: usize = 160;
        let text = self.sketch(value).to_string();
        if text.len() <= LONGEST { text } else { format!("{}...", &text[..text.floor_char_boundary(LONGEST)]) }
    }

    /// `value` with its long or deep parts cut short.
    pub fn sketch(&self, value: Value) -> Datum {
        self.sketch_at(value, 0)
    }

    fn sketch_at(&self, value: Value, depth: usize) -> Datum {
        const ENTRIES: usize = 8;
        let words = |text: String| Datum::Opaque(Arc::new(Opaque { text, words: Box::default(), parts: Datum::Nil }));
        if let Some(datum) = value.as_datum() {
            return datum;
        }
        if depth > 3 {
            return words("...".into());
        }
        let part = |part| self.sketch_at(part, depth + 1);
        match value.tag() {
            Tag::Builtin => words(format!("#<{}>", Symbol(value.bits))),
            Tag::Closure => words(format!("#<{}>", part(self.cells(value)[0]))),
            Tag::Record => words(format!("#{}{}", part(self.cells(value)[0]), part(self.cells(value)[2]))),
            Tag::Dist => {
                let shown = self.cells(value).iter().take_while(|cell| !cell.is(Tag::Raw));
                Datum::List(shown.take(ENTRIES).map(|&cell| part(cell)).collect())
            }
            tag => (self.shallow_datum(value, ENTRIES, |cell| Ok(part(cell))).ok().flatten())
                .unwrap_or_else(|| words(format!("#<{tag:?}>").to_lowercase())),
        }
    }

    /// The fault of a built-in that needs `wanted`, as in "a number", and got `value`. The VM adds the built-in's name.
    #[cold]
    pub fn wrong(&self, wanted: &str, value: Value) -> Fault {
        if value.is(Tag::Lazy) || value.is(Tag::Stream) {
            return Fault::unforced();
        }
        if let Some(fault) = value.stray_fault() {
            return fault;
        }
        let shown = self.describe(value);
        let fault = Fault::needs(format!("{wanted}, but got {shown}")).argument_was(&shown).about(self.sketch(value));
        if value.is(Tag::Dist) { fault.help("that is a distribution: draw from it with `sample`") } else { fault }
    }

    /// Allocates `datum`. An opaque one must come from this session.
    #[inline]
    pub fn adopt(&mut self, datum: &Datum) -> Value {
        match *datum {
            Datum::Int(number) => Value::int(number),
            Datum::Float(number) => Value::float(number),
            Datum::Keyword(name) => Value::keyword(name),
            _ => self.adopt_any(datum),
        }
    }

    fn adopt_any(&mut self, datum: &Datum) -> Value {
        match datum {
            Datum::Nil => Value::NIL,
            Datum::Bool(truth) => Value::bool(*truth),
            Datum::Int(number) => Value::int(*number),
            Datum::Rational(number) => self.rational(number),
            Datum::Float(number) => Value::float(*number),
            Datum::Char(letter) => Value::char(*letter),
            Datum::Str(text) => self.string(text),
            Datum::Keyword(name) => Value::keyword(*name),
            Datum::Symbol(name) => Value::symbol(*name),
            Datum::List(items) => self.adopt_all(items.iter(), Heap::list),
            Datum::Vector(items) => self.adopt_all(items.iter(), Heap::vector),
            Datum::Set(members) => self.adopt_all(members.iter(), Heap::set),
            Datum::Map(entries) => self.adopt_all(entries.in_order().flat_map(|(key, value)| [key, value]), Heap::map),
            Datum::Opaque(opaque) => self.unpack(&PackedValue {
                cells: opaque.words.chunks(2).map(|cell| Identity::of_words(cell[0], cell[1])).collect(),
            }),
        }
    }

    fn adopt_all<'d>(
        &mut self,
        parts: impl Iterator<Item = &'d Datum>,
        build: fn(&mut Self, &[Value]) -> Value,
    ) -> Value {
        let cells: Items = stacker::maybe_grow(64 << 10, 1 << 20, || parts.map(|part| self.adopt(part)).collect());
        build(self, &cells)
    }
}
