//! A file's value in postfix form, between its text and the engine's values.
//!
//! The text is dropped before the values are built, and the tape as they are built, so a large file is never held twice.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::budget::{Budget, too_large};
use crate::datum::{Datum, Symbol};
use crate::fault::Result;
use crate::source::Source;
use crate::value::{FLAT, Heap, Store, Value};

/// Enough that the allocator gives a freed chunk back to the system.
const STEPS_PER_CHUNK: usize = 1 << 14;
/// What a keyword takes in the tables of names and of columns.
const BYTES_PER_KEY: usize = 320;
/// Past this many distinct parts, rows of numbers seldom repeat, and a table of them would cost more than it saves.
const MOST_SHARED_PARTS: usize = 1 << 16;

/// Eight bytes with no alignment, so that a step takes nine.
type Word = [u8; 8];

#[derive(Clone, Copy, Debug)]
enum Step {
    Nil,
    Bool(bool),
    Int(Word),
    Float(Word),
    Keyword(Word),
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
}

/// A collection that is being written.
struct Open {
    shape: Shape,
    /// Its parts since the last full leaf, if it is a vector, and otherwise all of them.
    parts: u32,
    leaves: u32,
}

/// Takes down a value, a part at a time.
pub struct Writer<'a> {
    tape: Tape,
    chunk: Chunk,
    open: Vec<Open>,
    keys: IndexSet<Symbol, FxBuildHasher>,
    text_bytes: usize,
    budget: Budget<'a>,
}

impl<'a> Writer<'a> {
    pub fn new(source: &Arc<Source>, budget: Budget<'a>) -> Writer<'a> {
        Writer {
            tape: Tape { name: source.name().into(), ..Tape::default() },
            chunk: Chunk::default(),
            open: Vec::new(),
            keys: IndexSet::default(),
            text_bytes: source.text().len(),
            budget,
        }
    }

    /// Checks that the loading may go on, and take `more` bytes for a while.
    pub fn check(&self, more: usize) -> Result<()> {
        self.budget.check(&self.tape.name, self.text_bytes + self.tape.bytes + self.keys.len() * BYTES_PER_KEY + more)
    }

    pub fn push(&mut self, value: &Datum) -> Result<()> {
        let step = match value {
            Datum::Nil => Step::Nil,
            Datum::Bool(truth) => Step::Bool(*truth),
            Datum::Int(number) => Step::Int(number.to_ne_bytes()),
            Datum::Float(number) => Step::Float(number.to_ne_bytes()),
            Datum::Keyword(name) => {
                self.keys.insert(*name);
                Step::Keyword(name.0.to_ne_bytes())
            }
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

    fn push_all<'d>(&mut self, shape: Shape, mut parts: impl Iterator<Item = &'d Datum>) -> Result<()> {
        self.open(shape);
        stacker::maybe_grow(64 << 10, 1 << 20, || parts.try_for_each(|part| self.push(part)))?;
        self.close()
    }

    /// Starts a collection, whose parts are all that comes before its [`Writer::close`].
    pub fn open(&mut self, shape: Shape) {
        self.open.push(Open { shape, parts: 0, leaves: 0 });
    }

    pub fn close(&mut self) -> Result<()> {
        let Open { shape, parts, leaves } = self.open.pop().expect("a collection is open");
        if leaves == 0 {
            return self.part(Step::Collect(shape, parts.to_ne_bytes()));
        }
        if parts > 0 {
            self.step(Step::Collect(Shape::Vector, parts.to_ne_bytes()))?;
        }
        self.part(Step::Collect(Shape::LongVector, (leaves + u32::from(parts > 0)).to_ne_bytes()))
    }

    /// Adds the step that ends a part of the open collection.
    fn part(&mut self, step: Step) -> Result<()> {
        self.step(step)?;
        let Some(open) = self.open.last_mut() else { return Ok(()) };
        open.parts += 1;
        if open.shape != Shape::Vector || open.parts < FLAT as u32 {
            return Ok(());
        }
        open.parts = 0;
        open.leaves += 1;
        self.step(Step::Collect(Shape::Vector, (FLAT as u32).to_ne_bytes()))
    }

    fn step(&mut self, step: Step) -> Result<()> {
        self.chunk.steps.push(step);
        if self.chunk.steps.len() < STEPS_PER_CHUNK {
            return Ok(());
        }
        let fresh = Chunk { steps: Vec::with_capacity(STEPS_PER_CHUNK), others: Vec::new() };
        self.tape.chunks.push(std::mem::replace(&mut self.chunk, fresh));
        self.tape.bytes += STEPS_PER_CHUNK * size_of::<Step>();
        self.check(0)
    }

    /// The tape, and every keyword on it.
    pub fn finish(mut self) -> (Tape, IndexSet<Symbol>) {
        self.tape.chunks.push(self.chunk);
        (self.tape, self.keys.into_iter().collect())
    }
}

/// What a tape can be played into.
trait Builder {
    type Value;
    fn atom(&mut self, atom: &Datum) -> Self::Value;
    fn collect(&mut self, shape: Shape, parts: &[Self::Value]) -> Self::Value;
}

impl Builder for Heap<'_> {
    type Value = Value;

    fn atom(&mut self, atom: &Datum) -> Value {
        self.adopt(atom)
    }

    fn collect(&mut self, shape: Shape, parts: &[Value]) -> Value {
        match shape {
            Shape::List => self.list(parts),
            Shape::Map => self.map(parts),
            Shape::Set => self.set(parts),
            Shape::LongVector => self.vector_of_leaves(parts),
            Shape::Vector => self.vector(parts),
        }
    }
}

struct Owned;

impl Builder for Owned {
    type Value = Datum;

    fn atom(&mut self, atom: &Datum) -> Datum {
        atom.clone()
    }

    fn collect(&mut self, shape: Shape, parts: &[Datum]) -> Datum {
        match shape {
            Shape::List => Datum::List(parts.into()),
            Shape::Map => Datum::map(parts.chunks(2).map(|entry| (entry[0].clone(), entry[1].clone()))),
            Shape::Set => Datum::set(parts.iter().cloned()),
            Shape::LongVector => Datum::vector(parts.iter().filter_map(Datum::as_slice).flatten().cloned()),
            Shape::Vector => Datum::Vector(parts.into()),
        }
    }
}

impl Chunk {
    /// Runs the steps on `stack`, and gives the number of values at its bottom that they left alone.
    fn play<B: Builder>(&self, builder: &mut B, stack: &mut Vec<B::Value>) -> usize {
        let mut others = self.others.iter();
        let mut untouched = stack.len();
        for &step in &self.steps {
            let value = match step {
                Step::Nil => builder.atom(&Datum::Nil),
                Step::Bool(truth) => builder.atom(&Datum::Bool(truth)),
                Step::Int(word) => builder.atom(&Datum::Int(i64::from_ne_bytes(word))),
                Step::Float(word) => builder.atom(&Datum::Float(f64::from_ne_bytes(word))),
                Step::Keyword(word) => builder.atom(&Datum::Keyword(Symbol(u64::from_ne_bytes(word)))),
                Step::Other => builder.atom(others.next().expect("each has its step")),
                Step::Collect(shape, count) => {
                    let start = stack.len() - u32::from_ne_bytes(count) as usize;
                    let collection = builder.collect(shape, &stack[start..]);
                    stack.truncate(start);
                    untouched = untouched.min(start);
                    collection
                }
            };
            stack.push(value);
        }
        untouched
    }

    /// About the most cells that the steps allocate.
    fn cells(&self) -> usize {
        let collected = self.steps.iter().map(|step| match step {
            Step::Collect(_, count) => u32::from_ne_bytes(*count) as usize,
            _ => 0,
        });
        let packed = self.others.iter().map(|other| if let Datum::Str(text) = other { 2 + text.len() / 8 } else { 8 });
        collected.chain(packed).sum()
    }
}

impl Tape {
    pub fn to_datum(&self) -> Datum {
        let mut stack = Vec::new();
        self.chunks.iter().for_each(|chunk| _ = chunk.play(&mut Owned, &mut stack));
        stack.pop().unwrap_or_default()
    }

    /// Builds the value in the nursery of `heap`.
    pub fn into_value(self, heap: &mut Heap, budget: Budget) -> Result<Value> {
        let mut stack = Vec::new();
        for chunk in self.chunks {
            budget.check(&self.name, 0)?;
            heap.reserve(chunk.cells()).map_err(|_| too_large(&self.name))?;
            chunk.play(heap, &mut stack);
        }
        Ok(stack.pop().unwrap_or_default())
    }

    /// Builds the value among `constants`, which count against `budget` with all that they hold.
    pub fn into_constant(self, constants: &mut Store, budget: Budget) -> Result<Value> {
        // Equal texts are always one value, so that runs which hold them can merge.
        let has_texts = self.chunks.iter().any(|chunk| !chunk.others.is_empty());
        let most_spans = constants.spans() + MOST_SHARED_PARTS;
        let mut stack = Vec::new();
        for chunk in self.chunks {
            let cells = chunk.cells();
            // A new cell is copied twice on its way to the store.
            budget.check(&self.name, constants.bytes() + (stack.len() + 3 * cells) * size_of::<Value>())?;
            constants.try_reserve(cells).ok_or_else(|| too_large(&self.name))?;
            let interning = has_texts || constants.spans() < most_spans;
            constants.constants_on(&mut stack, interning, |heap, stack| chunk.play(heap, stack));
        }
        Ok(stack.pop().unwrap_or_default())
    }
}
