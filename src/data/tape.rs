//! A file's value in postfix form, between its text and the engine's values.
//!
//! The text is dropped before the values are built, and the tape as they are built, so a large file is never held twice.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::budget::{Budget, too_large};
use super::marking::{Findings, Marking};
use super::pattern::Pattern;
use super::survey::{Place, Survey};
use crate::datum::{Datum, Symbol};
use crate::fault::Result;
use crate::source::Source;
use crate::value::{FLAT, Heap, Store, Tag, Value};

/// Enough that the allocator gives a freed chunk back to the system.
const STEPS_PER_CHUNK: usize = 1 << 14;
/// What a keyword takes in the tables of names and of columns.
const BYTES_PER_KEY: usize = 320;
/// Past this many distinct parts, rows of numbers seldom repeat, and a table of them would cost more than it saves.
pub const MOST_SHARED_PARTS: usize = 1 << 16;

/// How many kinds of map in a file get a [`Pattern`].
const MOST_PATTERNS: usize = 4;
/// The most cells that room is made for at the start.
const FIRST_CELLS: usize = 1 << 20;

/// Eight bytes with no alignment, so that a step takes nine.
type Word = [u8; 8];

#[derive(Clone, Copy, Debug)]
enum Step {
    Nil,
    Bool(bool),
    Int(Word),
    Float(Word),
    Keyword(Word),
    /// The keyword of this column as a map's key. The cells that follow are in the column.
    Key([u8; 4]),
    /// The cells that follow are in this column.
    Column([u8; 4]),
    /// What follows is a map's key, which is in no column.
    NoColumn,
    /// The next of the chunk's other values.
    Other,
    /// A collection of the last so many values.
    Collect(Shape, [u8; 4]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    List,
    Map,
    Set,
    /// Its parts are flat vectors, which hold its items.
    LongVector,
    Vector,
}

#[derive(Clone, Debug, Default)]
struct Chunk {
    steps: Vec<Step>,
    others: Vec<Datum>,
}

#[derive(Clone, Debug, Default)]
pub struct Tape {
    name: String,
    chunks: Vec<Chunk>,
    bytes: usize,
    survey: Survey,
    /// None until the whole file has been read.
    marking: Option<Marking>,
}

/// A collection that is being written.
struct Open {
    shape: Shape,
    /// Its parts since the last full leaf, if it is a vector, and otherwise all of them.
    parts: u32,
    leaves: u32,
    /// The column that it is in. It is none within a map's key.
    column: Option<usize>,
    /// In a map, the column of the value of its last key.
    value_column: Option<usize>,
}

/// Takes down a value, a part at a time.
pub struct Writer<'a> {
    tape: Tape,
    chunk: Chunk,
    open: Vec<Open>,
    /// The column that the steps so far have led to.
    column: Option<usize>,
    keys: IndexSet<Symbol, FxBuildHasher>,
    /// The column of the last key. In a table, the next key is mostly that of the next column.
    key_column: usize,
    text_bytes: usize,
    budget: Budget<'a>,
}

impl<'a> Writer<'a> {
    pub fn new(source: &Arc<Source>, budget: Budget<'a>) -> Writer<'a> {
        Writer {
            tape: Tape { name: source.name().into(), ..Tape::default() },
            chunk: Chunk::default(),
            open: Vec::new(),
            column: None,
            keys: IndexSet::default(),
            key_column: 0,
            text_bytes: source.text().len(),
            budget,
        }
    }

    /// Goes on with what an earlier part of the same file has shown.
    pub(super) fn continue_survey(&mut self, survey: Survey) {
        self.tape.survey = survey;
    }

    /// Checks that the loading may go on, and take `more` bytes for a while.
    pub fn check(&self, more: usize) -> Result<()> {
        self.budget.check(&self.tape.name, self.text_bytes + self.tape.bytes + self.keys.len() * BYTES_PER_KEY + more)
    }

    /// The column of the next part.
    fn next_column(&mut self) -> Option<usize> {
        let survey = &mut self.tape.survey;
        match &self.open[..] {
            [] => Some(survey.column(Place { key: None, position: None })),
            [.., map] if map.shape == Shape::Map => map.value_column.filter(|_| map.parts % 2 == 1),
            [.., outer, row] if outer.shape != Shape::Map => {
                let position = Some(row.leaves as usize * FLAT + row.parts as usize);
                Some(survey.column(Place { position, ..survey.place(row.column?) }))
            }
            [.., items] => items.column,
        }
    }

    /// If `key` is that of an entry in a map, gives its step.
    fn key_step(&mut self, key: Symbol) -> Option<Step> {
        let map = self.open.last_mut().filter(|open| open.shape == Shape::Map && open.parts % 2 == 0)?;
        let (holder, survey) = (map.column?, &mut self.tape.survey);
        let place = Place { key: Some(key), position: None };
        let column = Some(self.key_column + 1).filter(|&next| survey.is_at(next, place)).unwrap_or_else(|| {
            self.keys.insert(key);
            survey.column(place)
        });
        survey.add_key(holder, column);
        (map.value_column, self.column, self.key_column) = (Some(column), Some(column), column);
        Some(Step::Key((column as u32).to_ne_bytes()))
    }

    /// Adds `cell` to the survey of its column, and goes there.
    fn enter_column(&mut self, cell: &Datum) -> Result<()> {
        let column = self.next_column();
        column.inspect(|&column| self.tape.survey.add(column, cell));
        if std::mem::replace(&mut self.column, column) == column {
            return Ok(());
        }
        self.step(column.map_or(Step::NoColumn, |column| Step::Column((column as u32).to_ne_bytes())))
    }

    #[inline(always)]
    pub fn push(&mut self, value: &Datum) -> Result<()> {
        if matches!(value, Datum::Nil | Datum::Bool(_) | Datum::Str(_)) || value.as_f64().is_some() {
            self.enter_column(value)?;
        }
        let step = match value {
            Datum::Nil => Step::Nil,
            Datum::Bool(truth) => Step::Bool(*truth),
            Datum::Int(number) => Step::Int(number.to_ne_bytes()),
            Datum::Float(number) => Step::Float(number.to_ne_bytes()),
            Datum::Keyword(name) => self.key_step(*name).unwrap_or_else(|| {
                self.keys.insert(*name);
                Step::Keyword(name.0.to_ne_bytes())
            }),
            Datum::List(items) => return self.push_all(Shape::List, items.iter()),
            Datum::Vector(items) => return self.push_all(Shape::Vector, items.iter()),
            Datum::Set(members) => return self.push_all(Shape::Set, members.iter()),
            Datum::Map(entries) => {
                return self.push_all(Shape::Map, entries.in_order().flat_map(|(key, value)| [key, value]));
            }
            other => {
                let text_bytes = if let Datum::Str(text) = other { text.len() } else { 0 };
                self.tape.bytes += 2 * size_of::<Datum>() + text_bytes;
                self.chunk.others.push(other.clone());
                Step::Other
            }
        };
        self.part(step)
    }

    #[inline(never)]
    fn push_all<'d>(&mut self, shape: Shape, mut parts: impl Iterator<Item = &'d Datum>) -> Result<()> {
        self.open(shape);
        stacker::maybe_grow(64 << 10, 1 << 20, || parts.try_for_each(|part| self.push(part)))?;
        self.close()
    }

    /// Starts a collection, whose parts are all that comes before its [`Writer::close`].
    pub fn open(&mut self, shape: Shape) {
        let column = self.next_column();
        column.filter(|_| shape == Shape::Map).inspect(|&column| self.tape.survey.add_map(column));
        self.open.push(Open { shape, parts: 0, leaves: 0, column, value_column: column });
    }

    pub fn close(&mut self) -> Result<()> {
        let Open { shape, parts, leaves, .. } = self.open.pop().expect("a collection is open");
        if leaves == 0 {
            return self.part(Step::Collect(shape, parts.to_ne_bytes()));
        }
        if parts > 0 {
            self.step(Step::Collect(Shape::Vector, parts.to_ne_bytes()))?;
        }
        self.part(Step::Collect(Shape::LongVector, (leaves + u32::from(parts > 0)).to_ne_bytes()))
    }

    /// Adds the step that ends a part of the open collection.
    #[inline(always)]
    fn part(&mut self, step: Step) -> Result<()> {
        self.step(step)?;
        let Some(open) = self.open.last_mut() else { return Ok(()) };
        open.parts += 1;
        if open.parts % 2 == 0 {
            open.value_column = open.column;
        }
        if open.shape != Shape::Vector || open.parts < FLAT as u32 {
            return Ok(());
        }
        open.parts = 0;
        open.leaves += 1;
        self.step(Step::Collect(Shape::Vector, (FLAT as u32).to_ne_bytes()))
    }

    #[inline(always)]
    fn step(&mut self, step: Step) -> Result<()> {
        self.chunk.steps.push(step);
        if self.chunk.steps.len() < STEPS_PER_CHUNK { Ok(()) } else { self.end_chunk() }
    }

    fn end_chunk(&mut self) -> Result<()> {
        let fresh = Chunk { steps: Vec::with_capacity(STEPS_PER_CHUNK), others: Vec::new() };
        self.tape.chunks.push(std::mem::replace(&mut self.chunk, fresh));
        self.tape.bytes += STEPS_PER_CHUNK * size_of::<Step>();
        self.check(0)
    }

    /// The tape, and the keywords on it. The keys of an earlier survey may be left out.
    pub fn finish(mut self) -> (Tape, IndexSet<Symbol>) {
        self.tape.chunks.push(self.chunk);
        (self.tape, self.keys.into_iter().collect())
    }
}

/// What a tape can be played into.
pub(super) trait Builder {
    type Value: Default;
    fn atom(&mut self, marking: &Marking, column: Option<usize>, atom: &Datum) -> Self::Value;
    fn collect(&mut self, marking: &Marking, shape: Shape, parts: &[Self::Value]) -> Self::Value;
}

impl Builder for Heap<'_> {
    type Value = Value;

    #[inline]
    fn atom(&mut self, marking: &Marking, column: Option<usize>, atom: &Datum) -> Value {
        marking.value(self, column, atom)
    }

    fn collect(&mut self, marking: &Marking, shape: Shape, parts: &[Value]) -> Value {
        match shape {
            Shape::List => self.list(parts),
            Shape::Map => marking.map(self, parts),
            Shape::Set => self.set(parts),
            Shape::LongVector => self.vector_of_leaves(parts),
            Shape::Vector => self.vector(parts),
        }
    }
}

/// Builds maps by their patterns, where those are known.
struct Patterned<'a, 'h> {
    heap: &'a mut Heap<'h>,
    patterns: &'a mut [Pattern],
    /// The keys of the last map that had none, and could have one.
    unknown: &'a mut Vec<Value>,
}

impl Builder for Patterned<'_, '_> {
    type Value = Value;

    #[inline]
    fn atom(&mut self, marking: &Marking, column: Option<usize>, atom: &Datum) -> Value {
        self.heap.atom(marking, column, atom)
    }

    fn collect(&mut self, marking: &Marking, shape: Shape, parts: &[Value]) -> Value {
        let entries = parts.as_chunks::<2>().0;
        if shape == Shape::Map {
            if let Some(pattern) = self.patterns.iter_mut().find(|pattern| pattern.fits(entries)) {
                entries.iter().enumerate().for_each(|(number, entry)| pattern.set(number, entry[1]));
                return pattern.map(self.heap, marking);
            }
            if entries.len() <= FLAT && entries.iter().all(|entry| entry[0].is(Tag::Keyword)) {
                self.unknown.clear();
                self.unknown.extend(entries.iter().map(|entry| entry[0]));
            }
        }
        self.heap.collect(marking, shape, parts)
    }
}

pub(super) struct Owned;

impl Builder for Owned {
    type Value = Datum;

    fn atom(&mut self, marking: &Marking, column: Option<usize>, atom: &Datum) -> Datum {
        marking.datum(column, atom)
    }

    fn collect(&mut self, _: &Marking, shape: Shape, parts: &[Datum]) -> Datum {
        match shape {
            Shape::List => Datum::List(parts.into()),
            Shape::Map => Datum::map(parts.chunks(2).map(|entry| (entry[0].clone(), entry[1].clone()))),
            Shape::Set => Datum::set(parts.iter().cloned()),
            Shape::LongVector => Datum::vector(parts.iter().filter_map(Datum::as_slice).flatten().cloned()),
            Shape::Vector => Datum::Vector(parts.into()),
        }
    }
}

/// Plays the chunks of one tape in turn.
struct Player<'a> {
    marking: &'a Marking,
    column: Option<usize>,
}

impl<'a> Player<'a> {
    /// None for an empty tape, which has no marking.
    fn of(marking: &'a Option<Marking>) -> Option<Player<'a>> {
        marking.as_ref().map(|marking| Player { marking, column: None })
    }

    /// Runs the steps on `stack`, and gives the number of values at its bottom that they left alone.
    fn play<B: Builder>(&mut self, chunk: &Chunk, builder: &mut B, stack: &mut Vec<B::Value>) -> usize {
        let mut others = chunk.others.iter();
        let mut untouched = stack.len();
        for &step in &chunk.steps {
            let mut atom = |atom: &Datum| builder.atom(self.marking, self.column, atom);
            let value = match step {
                Step::Nil => atom(&Datum::Nil),
                Step::Bool(truth) => atom(&Datum::Bool(truth)),
                Step::Int(word) => atom(&Datum::Int(i64::from_ne_bytes(word))),
                Step::Float(word) => atom(&Datum::Float(f64::from_ne_bytes(word))),
                Step::Keyword(word) => atom(&Datum::Keyword(Symbol(u64::from_ne_bytes(word)))),
                Step::Other => atom(others.next().expect("each has its step")),
                Step::Key(column) => {
                    let column = u32::from_ne_bytes(column) as usize;
                    self.column = Some(column);
                    builder.atom(self.marking, None, &self.marking.key(column))
                }
                Step::Column(column) => {
                    self.column = Some(u32::from_ne_bytes(column) as usize);
                    continue;
                }
                Step::NoColumn => {
                    self.column = None;
                    continue;
                }
                Step::Collect(shape, count) => {
                    let start = stack.len() - u32::from_ne_bytes(count) as usize;
                    let collection = builder.collect(self.marking, shape, &stack[start..]);
                    stack.truncate(start);
                    untouched = untouched.min(start);
                    collection
                }
            };
            stack.push(value);
        }
        untouched
    }
}

impl Chunk {
    /// About the most cells that the steps allocate.
    fn cells(&self) -> usize {
        let collected = self.steps.iter().map(|step| match step {
            // A map has a trailer.
            Step::Collect(Shape::Map, count) => u32::from_ne_bytes(*count) as usize + 1,
            Step::Collect(_, count) => u32::from_ne_bytes(*count) as usize,
            _ => 0,
        });
        let packed = self.others.iter().map(|other| if let Datum::Str(text) = other { 2 + text.len() / 8 } else { 8 });
        collected.chain(packed).sum()
    }
}

impl Tape {
    /// Decides how each column is read, now that all of it is known.
    pub(super) fn settle(&mut self, findings: &Findings) {
        self.marking = Some(Marking::new(&std::mem::take(&mut self.survey), findings));
    }

    pub(super) fn take_survey(&mut self) -> Survey {
        std::mem::take(&mut self.survey)
    }

    pub fn to_datum(&self) -> Datum {
        self.marking.as_ref().map_or(Datum::Nil, |marking| self.last(marking, &mut Owned))
    }

    /// The last whole value on the tape.
    pub(super) fn last<B: Builder>(&self, marking: &Marking, builder: &mut B) -> B::Value {
        let (mut player, mut stack) = (Player { marking, column: None }, Vec::new());
        self.chunks.iter().for_each(|chunk| _ = player.play(chunk, builder, &mut stack));
        stack.pop().unwrap_or_default()
    }

    /// Builds the value in the nursery of `heap`.
    pub fn into_value(self, heap: &mut Heap, budget: Budget) -> Result<Value> {
        let Some(mut player) = Player::of(&self.marking) else { return Ok(Value::NIL) };
        let mut stack = Vec::new();
        for chunk in self.chunks {
            budget.check(&self.name, 0)?;
            heap.reserve(chunk.cells()).map_err(|_| too_large(&self.name))?;
            player.play(&chunk, heap, &mut stack);
        }
        Ok(stack.pop().unwrap_or_default())
    }

    /// Builds the value among `constants`, which count against `budget` with all that they hold.
    pub fn into_constant(self, constants: &mut Store, budget: Budget) -> Result<Value> {
        let Some(mut player) = Player::of(&self.marking) else { return Ok(Value::NIL) };
        // Equal texts are always one value, so that runs which hold them can merge.
        let has_texts = self.chunks.iter().any(|chunk| !chunk.others.is_empty());
        let most_spans = constants.spans() + MOST_SHARED_PARTS;
        // If the store grew by stages from nothing, the allocator would keep the memory of its first few.
        constants.try_reserve(self.chunks.iter().map(Chunk::cells).sum::<usize>().min(FIRST_CELLS));
        let (mut stack, mut patterns, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for chunk in self.chunks {
            if !unknown.is_empty() && patterns.len() < MOST_PATTERNS {
                patterns.push(Pattern::new(std::mem::take(&mut unknown), player.marking, constants));
            }
            let cells = chunk.cells();
            // A new cell lies in a nursery, which may have room for twice as many, on its way to the store.
            budget.check(&self.name, constants.bytes() + (stack.len() + 3 * cells) * Value::BYTES)?;
            constants.try_reserve(cells).ok_or_else(|| too_large(&self.name))?;
            let interning = has_texts || constants.spans() < most_spans;
            constants.constants_on(&mut stack, interning, |heap, stack| {
                player.play(&chunk, &mut Patterned { heap, patterns: &mut patterns, unknown: &mut unknown }, stack)
            });
        }
        Ok(stack.pop().unwrap_or_default())
    }
}
