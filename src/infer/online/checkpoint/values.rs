//! Values as JSON, and back.
//!
//! Nil, booleans, numbers, strings and vectors are themselves, and a keyword is a string that starts with a colon. Anything
//! else is an object whose one key says what it is.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::SavedFilter;
use super::places::{capture_names, function_name};
use crate::belief::PlainBelief;
use crate::compile::Program;
use crate::datum::{Datum, Symbol};
use crate::dist::{self, DECLARATIONS, Declaration};
use crate::fault::{Fault, FaultKind, Result};
use crate::graph::{Type, unboxed};
use crate::infer::smc::Block;
use crate::library::{self, Entry, GENSYM_COUNT};
use crate::value::{ColumnNotes, FileId, FileNotes, Heap, Role, Tag, Value};

/// A value takes up to three levels of JSON, of which a parser takes 128.
const DEEPEST: usize = 38;

pub struct Writer<'a> {
    pub heap: Heap<'a>,
    program: &'a Program,
    /// The particles that symbolic values range over.
    pub block: Option<&'a Block>,
    /// How many more values it may write.
    pub room: usize,
    depth: usize,
    functions: FxHashMap<usize, String>,
}

impl<'a> Writer<'a> {
    pub fn new(heap: Heap<'a>, program: &'a Program, room: usize) -> Writer<'a> {
        Writer { heap, program, block: None, room, depth: 0, functions: FxHashMap::default() }
    }

    /// Its fault says what the value holds.
    pub fn write(&mut self, value: Value) -> Result<Json> {
        let too_large = |how: &str| Fault::of_kind(FaultKind::Limit, how);
        self.room = self.room.checked_sub(1).ok_or_else(|| too_large("more than the limit on memory allows"))?;
        if self.depth == DEEPEST {
            return Err(too_large(&format!("a value that is nested more than {DEEPEST} deep")));
        }
        self.depth += 1;
        let json = self.by_kind(value);
        self.depth -= 1;
        json
    }

    fn all(&mut self, values: impl IntoIterator<Item = Value>) -> Result<Json> {
        values.into_iter().map(|value| self.write(value)).collect()
    }

    fn cells(&mut self, value: Value) -> Result<Json> {
        self.all(self.heap.cells(value).to_vec())
    }

    fn by_kind(&mut self, value: Value) -> Result<Json> {
        let heap = &mut self.heap;
        Ok(match value.tag() {
            // A number from a file equals any number of its size.
            Tag::Int | Tag::Float if value.is_marked() => json!({ "from_data": self.write(value.unmarked())? }),
            Tag::Nil => Json::Null,
            Tag::Bool => value.is_truthy().into(),
            Tag::Int => (value.bits() as i64).into(),
            Tag::Float => match f64::from_bits(value.bits()) {
                number if number.is_finite() => number.into(),
                number => json!({ "double": number.to_string() }),
            },
            Tag::Ratio | Tag::Rational => json!({ "ratio": heap.exact(value).unwrap_or_default().to_string() }),
            Tag::Char => json!({ "character": value.as_char() }),
            Tag::Keyword => format!(":{}", Symbol(value.bits()).name()).into(),
            Tag::Symbol => json!({ "symbol": Symbol(value.bits()).name() }),
            Tag::Builtin => json!({ "built_in": Symbol(value.bits()).name() }),
            Tag::Str => match heap.text(value).unwrap_or_default() {
                text if text.starts_with(':') => json!({ "string": text }),
                text => text.into(),
            },
            Tag::Stream => json!({ "rows_after": value.bits() }),
            Tag::Cell => json!({ "cell": value.bits() }),
            Tag::Raw if value.same(GENSYM_COUNT) => json!({ "gensym_count": null }),
            Tag::Symbolic if let Some(block) = self.block => {
                let (ty, column) = &block.columns[value.bits() as usize];
                json!({ "each_particle": self.all(column.iter().map(|&number| ty.boxed(number)))? })
            }
            Tag::Symbolic => json!({ "believed": value.bits() }),
            Tag::Node if let Some((store, belief)) = PlainBelief::beside(heap, value) => {
                json!({ "with_belief": [self.write(store)?, belief] })
            }
            Tag::Range => {
                let first = heap.split(value)?.unwrap_or_default().0;
                let count = heap.length(value);
                json!({ "range": [first.as_int(), heap.cells(value)[1].as_int(), count] })
            }
            Tag::Cycle => {
                let (later, first) = heap.cells(value).split_at(value.extra());
                let items = [first, later].concat();
                json!({ "cycle": self.all(items)? })
            }
            _ if heap.length(value).is_some() => {
                let items = heap.items(value)?;
                if value.is_vector() { self.all(items)? } else { json!({ "list": self.all(items)? }) }
            }
            Tag::Cons => json!({ "cons": self.cells(value)? }),
            Tag::Lazy => json!({ "lazy": self.cells(value)? }),
            Tag::Set | Tag::BigSet => {
                let members = heap.entries(value);
                json!({ "set": self.all(members)? })
            }
            Tag::Map | Tag::BigMap => {
                let kind = match heap.is_sorted_map(value) {
                    true => "sorted_map",
                    false if heap.has_written_order(value) || value.entry_count() < 2 => "map",
                    false => "unordered_map",
                };
                let entries = heap.entries_in_order(value);
                let entries = entries.chunks(2).map(|entry| self.all(entry.iter().copied()));
                json!({ kind: entries.collect::<Result<Json>>()? })
            }
            Tag::Closure => {
                let captures = heap.cells(value)[1..].to_vec();
                let captures = captures.into_iter().map(|capture| self.write(capture)).collect::<Result<_>>()?;
                self.function(value.extra(), captures)
            }
            Tag::Dist => {
                let declared = &DECLARATIONS[value.extra()];
                let arguments = Vec::from_iter(heap.cells(value)[1..].iter().copied().take(declared.parameters.len()));
                if construct(heap, declared, &arguments).is_none() {
                    return Err(Fault::new(heap.describe(value)));
                }
                json!({ "distribution": [declared.name, self.all(arguments)?] })
            }
            Tag::Record => {
                let shown = heap.describe(value);
                let cells = self.cells(value).map_err(|fault| match fault.kind {
                    FaultKind::Limit => fault,
                    _ => Fault::new(shown),
                })?;
                json!({ "record": cells })
            }
            Tag::Node if value.width() == 1 => json!({ "reduced": self.cells(value)?[0] }),
            _ => return Err(Fault::new(heap.describe(value))),
        })
    }

    /// The program's constant with this `index`.
    pub fn constant(&mut self, index: usize) -> Result<Json> {
        self.write(self.program.constants[index])
    }

    /// A closure of the lambda with this `number`.
    pub fn function(&mut self, number: usize, captures: Vec<Json>) -> Json {
        let lambda = &self.program.sources[number];
        let name = self.functions.entry(number).or_insert_with(|| function_name(lambda));
        json!({ "function": [name, Map::from_iter(capture_names(lambda).into_iter().zip(captures))] })
    }
}

/// The distribution with these arguments, if it takes them. It waits to be constructed while any is believed in.
fn construct(heap: &mut Heap, declared: &Declaration, arguments: &[Value]) -> Option<Value> {
    if declared.family.likelihood().is_none() || !arguments.iter().any(|&argument| heap.holds_symbolic(argument)) {
        return (declared.build)(heap, arguments).ok();
    }
    let typical =
        Vec::from_iter(arguments.iter().map(|&argument| heap.substitute(argument, &mut |_| Value::float(0.5))));
    (declared.build)(heap, &typical).ok()?;
    Some(declared.family.assemble(heap, arguments))
}

/// A reference to the variable called `name`.
pub fn reference(name: &str) -> Json {
    json!({ "variable": name })
}

/// The variables of one state, and those that it shares with the others at its place.
#[derive(Clone, Copy, Default)]
pub struct Variables<'j> {
    pub own: Option<&'j Map<String, Json>>,
    pub shared: Option<&'j Map<String, Json>>,
}

impl<'j> Variables<'j> {
    pub fn get(self, name: &str) -> Option<&'j Json> {
        self.own.and_then(|own| own.get(name)).or_else(|| self.shared?.get(name))
    }

    /// What `json` refers to, or else `json` itself.
    pub fn resolve(self, json: &'j Json) -> &'j Json {
        json.get("variable").and_then(|name| self.get(name.as_str()?)).unwrap_or(json)
    }
}

pub struct Reader<'a> {
    pub heap: Heap<'a>,
    program: &'a Program,
    /// The columns of the particles of the state that is being read.
    pub columns: Vec<(Type, Vec<f64>)>,
    /// The rows that had arrived.
    rows: u64,
    has_lag: bool,
    file: FileId,
    depth: usize,
    functions: FxHashMap<String, Vec<usize>>,
}

pub fn malformed(json: &Json) -> Fault {
    Fault::new(format!("it has {} for a value", String::from_iter(json.to_string().chars().take(80))))
}

impl<'a> Reader<'a> {
    /// A misuse of a number from the data will point at the start of `saved`.
    pub fn new(heap: Heap<'a>, program: &'a Program, saved: &SavedFilter) -> Reader<'a> {
        let mut functions: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (number, lambda) in program.sources.iter().enumerate() {
            functions.entry(function_name(lambda)).or_default().push(number);
        }
        let columns = vec![ColumnNotes { key: None, denial: None, stray: None }];
        let notes = FileNotes {
            header: saved.start(),
            is_table: false,
            keys: Default::default(),
            columns,
            unreadable: Vec::new(),
        };
        let (rows, has_lag) = (saved.rows(), saved.header.lag.is_some());
        Reader { heap, program, columns: Vec::new(), rows, has_lag, file: notes.register(), depth: 0, functions }
    }

    pub fn read(&mut self, json: &Json, variables: Variables) -> Result<Value> {
        // References could go round for ever.
        self.depth += 1;
        let value = (self.depth <= 2 * DEEPEST).then(|| self.by_kind(variables.resolve(json), variables));
        self.depth -= 1;
        self.heap.reserve(0)?;
        value.transpose()?.flatten().ok_or_else(|| malformed(json))
    }

    fn all(&mut self, json: &Json, variables: Variables) -> Result<Vec<Value>> {
        json.as_array().ok_or_else(|| malformed(json))?.iter().map(|item| self.read(item, variables)).collect()
    }

    /// None if it is malformed.
    fn by_kind(&mut self, json: &Json, variables: Variables) -> Result<Option<Value>> {
        Ok(match json {
            Json::Null => Some(Value::NIL),
            Json::Bool(truth) => Some(Value::bool(*truth)),
            Json::Number(number) if number.is_f64() => number.as_f64().map(Value::float),
            Json::Number(number) => number.as_i64().map(Value::int),
            Json::String(text) => Some(match text.strip_prefix(':') {
                Some(name) => Value::keyword(Symbol::new(name)),
                None => self.heap.string(text),
            }),
            Json::Array(_) => {
                let items = self.all(json, variables)?;
                Some(self.heap.vector(&items))
            }
            Json::Object(object) => match Vec::from_iter(object)[..] {
                [(kind, Json::String(text))] if kind != "reduced" => self.of_text(kind, text),
                [(kind, content)] => self.tagged(kind, content, variables)?,
                _ => None,
            },
        })
    }

    fn of_text(&mut self, kind: &str, text: &str) -> Option<Value> {
        Some(match kind {
            "double" => Value::float(text.parse().ok()?),
            "ratio" => self.heap.adopt(&Datum::rational(text.parse().ok()?)),
            "character" => Value::char(text.parse().ok()?),
            "symbol" => Value::symbol(Symbol::new(text)),
            "string" => self.heap.string(text),
            "built_in" => match library::lookup(Symbol::new(text)).ok()?? {
                Entry::Builtin(number) => Value::builtin(Symbol::new(library::registry()[number].name), number),
                _ => return None,
            },
            _ => return None,
        })
    }

    fn tagged(&mut self, kind: &str, content: &Json, variables: Variables) -> Result<Option<Value>> {
        Ok(match kind {
            "rows_after" => content.as_u64().filter(|&row| row <= self.rows).map(Value::stream),
            "cell" => content.as_u64().map(Value::cell),
            "believed" => content.as_u64().and_then(|number| u32::try_from(number).ok()).map(Value::symbolic),
            "with_belief" => {
                let store = self.read(&content[0], variables)?;
                PlainBelief::deserialize(&content[1])
                    .ok()
                    .and_then(|belief| belief.attach(&mut self.heap, store, self.has_lag))
            }
            "gensym_count" => Some(GENSYM_COUNT),
            "from_data" => {
                let number =
                    Some(self.read(content, variables)?).filter(|value| value.is(Tag::Int) || value.is(Tag::Float));
                number.map(|number| number.marked(Role::Plain, self.file, 0))
            }
            "reduced" => {
                let value = self.read(content, variables)?;
                Some(self.heap.alloc(Tag::Node, &[value]))
            }
            "function" => self.function(content, variables)?,
            "distribution" => {
                let arguments = self.all(&content[1], variables)?;
                let declared = content[0].as_str().and_then(dist::number_of).map(|number| &DECLARATIONS[number]);
                let declared = declared.filter(|declared| declared.parameters.len() == arguments.len());
                declared.and_then(|declared| construct(&mut self.heap, declared, &arguments))
            }
            "map" | "sorted_map" | "unordered_map" => {
                let mut cells = Vec::new();
                for entry in content.as_array().ok_or_else(|| malformed(content))? {
                    cells.extend(<[Value; 2]>::try_from(self.all(entry, variables)?).map_err(|_| malformed(entry))?);
                }
                let heap = &mut self.heap;
                Some(match kind {
                    "map" => heap.map(&cells),
                    "sorted_map" => heap.sorted_map(&cells),
                    _ => cells.chunks(2).fold(Value::EMPTY_MAP, |map, entry| heap.map_insert(map, entry[0], entry[1])),
                })
            }
            _ => {
                let items = self.all(content, variables)?;
                self.of_items(kind, &items)
            }
        })
    }

    fn of_items(&mut self, kind: &str, items: &[Value]) -> Option<Value> {
        let heap = &mut self.heap;
        Some(match (kind, items) {
            ("list", _) => heap.list(items),
            ("set", _) => heap.set(items),
            ("cycle", [_, ..]) => heap.alloc(Tag::Cycle, items),
            ("range", &[first, step, count]) => heap.range(first.as_int()?, step.as_int()?, count.as_int()),
            ("cons", &[first, rest]) => heap.cons(first, rest).ok()?,
            ("lazy", [_, _, _]) => heap.alloc(Tag::Lazy, items),
            ("record", [_, _, fields, methods]) if fields.is_map() && methods.is_map() => {
                heap.alloc(Tag::Record, items)
            }
            ("each_particle", &[first, ..]) => {
                let ty = Type::of(first);
                let is_alike = ty.is_unboxed() && items.iter().all(|&item| Type::of(item) == ty);
                self.columns.push((ty, is_alike.then(|| items.iter().copied().map(unboxed).collect())?));
                Value::symbolic(self.columns.len() as u32 - 1)
            }
            _ => return None,
        })
    }

    fn function(&mut self, content: &Json, variables: Variables) -> Result<Option<Value>> {
        let numbers = content[0].as_str().and_then(|name| self.functions.get(name));
        let has_captures = |number: &&usize| {
            let names = capture_names(&self.program.sources[**number]);
            content[1].as_object().is_some_and(|captures| {
                captures.len() == names.len() && names.iter().all(|name| captures.contains_key(name))
            })
        };
        // One form may have been read twice, and only one of those is compiled to be called.
        let candidates = numbers.into_iter().flatten().filter(has_captures);
        let Some(&number) = candidates.max_by_key(|&&number| self.program.escapes(number)) else {
            return Ok(None);
        };
        let mut cells = vec![Value::symbol(self.program.sources[number].name)];
        for name in capture_names(&self.program.sources[number]) {
            cells.push(self.read(&content[1][name], variables)?);
        }
        let start = self.heap.top();
        self.heap.extend(cells.into_iter());
        Ok(Some(self.heap.finish_closure(number, start)))
    }
}
