//! JSON and JSON Lines.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::budget::Budget;
use super::census::{Census, Kind, stray_fault};
use super::marking::{Findings, Marking};
use super::survey::{Layout, Survey};
use super::tape::{Shape, Tape, Writer};
use super::{Data, first_line};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

/// The notes behind a marking last for ever. So the lines of a stream that keeps bringing new keys go unmarked after this
/// many have.
const MOST_MARKINGS: usize = 256;

pub fn read(source: &Arc<Source>, budget: Budget) -> Result<Data> {
    let mut reader = Reader::new(source, budget);
    reader.value_in(0..source.text().len(), 0)?;
    Ok(reader.finish())
}

pub fn read_lines(source: &Arc<Source>, budget: Budget) -> Result<Data> {
    if source.text().trim().is_empty() {
        return Err(Fault::new(format!("{} is empty", source.name())));
    }
    let (mut reader, mut end) = (Reader::new(source, budget), 0);
    reader.writer.open(Shape::Vector);
    for line in source.text().split_inclusive(['\n', '\r']) {
        let start = end;
        end += line.len();
        if !line.trim().is_empty() {
            reader.value_in(start..start + line.trim_end().len(), 1)?;
        }
    }
    reader.writer.close()?;
    Ok(reader.finish())
}

type Censuses = IndexMap<Option<Symbol>, Census<Datum>, FxBuildHasher>;

/// Reads the lines of a stream, and marks each for what the lines so far have held.
#[derive(Default)]
pub struct LineReader {
    survey: Survey,
    columns: Censuses,
    keys: IndexSet<Symbol>,
    strays: Vec<(Option<Symbol>, Fault)>,
    /// With the number of columns, strays and denials that it knows of.
    marking: Option<(usize, Marking)>,
    markings: usize,
}

impl LineReader {
    /// The value on the line that is all of `source`, and how to build it.
    pub fn read(&mut self, source: &Arc<Source>) -> Result<(Tape, &Marking)> {
        self.read_by(source, |reader| reader.value_in(0..source.text().len(), 1))
    }

    /// The same, for a value that `fill` takes down, and that `source` shows.
    pub(super) fn read_by(
        &mut self,
        source: &Arc<Source>,
        fill: impl FnOnce(&mut Reader) -> Result<()>,
    ) -> Result<(Tape, &Marking)> {
        let mut reader = Reader::new(source, Budget::default());
        reader.columns = take(&mut self.columns);
        reader.writer.continue_survey(take(&mut self.survey));
        reader.writer.open(Shape::Vector);
        fill(&mut reader)?;
        let (mut tape, keys) = reader.writer.finish();
        let survey = tape.take_survey();
        if self.markings == MOST_MARKINGS {
            return Ok((tape, &self.marking.insert((0, Marking::plain(&survey, Layout::Json))).1));
        }
        self.keys.extend(keys);
        let is_new = |key: &Option<Symbol>| self.strays.iter().all(|known| known.0 != *key);
        let strays: Vec<_> = reader.columns.iter().filter(|column| is_new(column.0)).collect();
        self.strays.extend(strays.into_iter().filter_map(|(&key, census)| stray(source, key, census, true)));
        let columns = survey.places().count();
        let found = columns + self.strays.len() + (0..columns).filter(|&column| survey.has_denial(column)).count();
        self.marking.take_if(|(known, _)| *known != found);
        let (_, marking) = self.marking.get_or_insert_with(|| {
            self.markings += 1;
            let header = &first_line(source);
            let findings =
                Findings { layout: Layout::Json, header, keys: &self.keys, strays: &self.strays, denials: &[] };
            (found, Marking::new(&survey, &findings))
        });
        marking.update(&survey);
        if self.markings < MOST_MARKINGS {
            (self.survey, self.columns) = (survey, reader.columns);
        }
        Ok((tape, marking))
    }

    /// The first value so far that is unlike the others under its key.
    pub fn stray(&self) -> Option<&Fault> {
        self.strays.first().map(|stray| &stray.1)
    }
}

pub(super) struct Reader<'a> {
    source: &'a Arc<Source>,
    pub writer: Writer<'a>,
    /// The values under one key, wherever it is, count as a column. So do the items of an array at the top.
    pub columns: Censuses,
    /// The keys of the objects that are open.
    open_keys: Vec<Symbol>,
    /// Why the writer stopped, which serde's errors cannot carry.
    stop: Option<Fault>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Arc<Source>, budget: Budget<'a>) -> Reader<'a> {
        let writer = Writer::new(source, budget);
        Reader { source, writer, columns: IndexMap::default(), open_keys: Vec::new(), stop: None }
    }

    fn value_in(&mut self, range: Range<usize>, arrays: usize) -> Result<()> {
        let source = self.source;
        let mut parser = serde_json::Deserializer::from_str(&source.text()[range.clone()]);
        let parsed = Place { reader: self, key: None, arrays }.deserialize(&mut parser);
        parsed.map_err(|error| self.stop.take().unwrap_or_else(|| invalid(source, range.clone(), &error)))?;
        let help = match arrays {
            0 => "a file with one value on each line is named .jsonl",
            _ => "in JSON Lines, each line is one whole value",
        };
        parser.end().map_err(|error| invalid(source, range, &error).help(help))
    }

    fn write<E: Error>(&mut self, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<(), E> {
        write(&mut self.writer).map_err(|fault| E::custom(self.stop.insert(fault)))
    }

    fn finish(self) -> Data {
        let strays = self.columns.iter().filter_map(|(&key, census)| stray(self.source, key, census, false)).collect();
        Data { strays, ..Data::nested(self.source, self.writer) }
    }
}

/// The fault of the first value under `key` that is unlike the rest, if there is one.
fn stray(
    source: &Arc<Source>,
    key: Option<Symbol>,
    census: &Census<Datum>,
    strict: bool,
) -> Option<(Option<Symbol>, Fault)> {
    let (usual, stray) = census.stray(strict)?;
    let written = match stray {
        Datum::Str(text) => serde_json::to_string(&**text).ok()?,
        other => other.to_string(),
    };
    let text = source.text();
    let after = key.and_then(|key| text.find(&format!("\"{key}\""))).unwrap_or(0);
    let start = after + text[after..].find(&written).unwrap_or(0);
    let subject = key.map_or("the array".into(), |key| format!("the key :{key}"));
    Some((key, stray_fault(&subject, usual, &Span::new(source, start..start + written.len()))))
}

fn invalid(source: &Arc<Source>, range: Range<usize>, error: &serde_json::Error) -> Fault {
    let text = &source.text()[range.clone()];
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let place = text.floor_char_boundary(line_start + error.column().saturating_sub(1));
    let reason = error.to_string();
    let reason = reason.rsplit_once(" at line ").map_or(reason.as_str(), |(reason, _)| reason);
    let span = Span::new(source, range.start + place..range.start + place + 1);
    let fault = Fault::new(format!("this is not valid JSON: {reason}")).at(&span);
    match &text[place..] {
        rest if rest.starts_with("NaN") || rest.starts_with("Infinity") => {
            fault.help("JSON has no NaN or Infinity: write null for a missing number")
        }
        _ => fault,
    }
}

/// Where the next value stands.
struct Place<'r, 'a> {
    reader: &'r mut Reader<'a>,
    key: Option<Symbol>,
    /// The arrays that are open under that key.
    arrays: usize,
}

impl Place<'_, '_> {
    fn atom<E: Error>(self, value: Datum, kind: Kind) -> Result<(), E> {
        // An array in an array is a row, whose items may differ.
        if self.arrays < 2 {
            self.reader.columns.entry(self.key).or_default().add(kind, || value.clone());
        }
        self.reader.write(|writer| writer.push(&value))
    }
}

impl<'de> DeserializeSeed<'de> for Place<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.reader.write(|writer| writer.push(&Datum::Nil))
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<(), E> {
        self.atom(truth.into(), Kind::Bool)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.atom(number.into(), Kind::Number)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        let large = |_| Datum::rational(num_bigint::BigInt::from(number).into());
        self.atom(i64::try_from(number).map_or_else(large, Datum::Int), Kind::Number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.atom(number.into(), Kind::Number)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.atom(text.into(), Kind::of_text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let Place { reader, key, arrays } = self;
        reader.writer.open(Shape::Vector);
        while array.next_element_seed(Place { reader, key, arrays: arrays + 1 })?.is_some() {}
        reader.write(|writer| writer.close())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let reader = self.reader;
        let start = reader.open_keys.len();
        reader.writer.open(Shape::Map);
        while let Some(key) = object.next_key::<String>()? {
            let key = Symbol::new(&key);
            reader.open_keys.push(key);
            reader.write(|writer| writer.push(&Datum::Keyword(key)))?;
            object.next_value_seed(Place { reader, key: Some(key), arrays: 0 })?;
        }
        let keys = &mut reader.open_keys[start..];
        keys.sort_unstable_by_key(|key| key.0);
        if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::custom(format!("the object that ends here has the key :{} twice", pair[0])));
        }
        reader.open_keys.truncate(start);
        reader.write(|writer| writer.close())
    }
}
