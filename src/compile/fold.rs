//! Calls of built-ins that can be done, or made simpler, before the program runs.

use std::sync::Arc;

use super::call::slots;
use super::emit::{Emitter, Known, Shape};
use super::instruction::{Kind, Origin, Slot};
use crate::fault::{Fault, Result};
use crate::library::{self, Builtin, Context, Order, Purity, Request, RunState, Server};
use crate::value::{FLAT, Heap, Nursery, Store, Tag, Value};

/// A fold that would need more memory than this is left to run time.
const FOLDING_MEMORY: usize = 128 << 20;

const GET: &str = "get";

impl Emitter<'_, '_> {
    pub fn builtin(&mut self, number: usize, mut arguments: Vec<Known>, origin: &Arc<Origin>) -> Known {
        let builtin = library::registry()[number];
        if !builtin.accepts(arguments.len()) {
            let callee = self.constant(Value::builtin(crate::datum::Symbol::new(builtin.name), number));
            let operands = slots(&[&[callee], arguments.as_slice()].concat());
            return self.value(Kind::Invoke { spread: false, tail: false }, &operands, origin);
        }
        if let Some(value) = self.fold(builtin, &arguments).or_else(|| self.simplify(builtin.name, &arguments, origin))
        {
            return value;
        }
        if builtin.name == GET && arguments[2..].iter().all(|default| default.slot == Slot::NIL) {
            return self.look_up(number, &arguments, origin);
        }
        if let (Order::Ignores, [items]) = (builtin.order, arguments.as_mut_slice()) {
            *items = self.in_any_order(items.clone(), origin);
        }
        let value = self.value(Kind::Builtin(number), &slots(&arguments), origin);
        let [argument] = arguments.as_slice() else { return value };
        if builtin.order == Order::Lists {
            return value.shaped(Shape::Listing { builtin: number, map: argument.clone() });
        }
        match (builtin.name, argument.shape.as_deref()) {
            ("not", _) => value.shaped(Shape::Negation(argument.clone())),
            ("%reversed" | "%reversed-vector", Some(Shape::MadeBackward(maker)))
            | ("vec", Some(Shape::Made(maker))) => value.shaped(Shape::Made(maker.clone())),
            _ => value,
        }
    }

    /// `items`, for a use that their order is nothing to. A listing then needs no run that keeps the orders of maps.
    pub fn in_any_order(&mut self, items: Known, origin: &Arc<Origin>) -> Known {
        let shape = items.shape.as_deref().filter(|_| !self.compilation.recipe.keeps_order);
        let Some(Shape::Listing { builtin, map }) = shape else { return items };
        self.effect(Kind::Discard, &[items.slot], origin);
        let listable = self.builtin_named("%listable", vec![map.clone()], origin);
        self.value(Kind::Builtin(*builtin), &[listable.slot], origin)
    }

    /// Whether `function` is a built-in that the order of its arguments is nothing to.
    pub fn ignores_order(&self, function: &Known) -> bool {
        let builtin = self.constant_of(function).filter(|function| function.is(Tag::Builtin));
        builtin.is_some_and(|builtin| library::registry()[builtin.extra()].order == Order::Ignores)
    }

    pub fn is_get(&self, callee: &Known) -> bool {
        self.builtin_name(callee) == Some(GET)
    }

    /// A call of the built-in `get` with no default or with nil, unless the same one has just been made.
    fn look_up(&mut self, get: usize, arguments: &[Known], origin: &Arc<Origin>) -> Known {
        let spelt_out = self.constant_of(&arguments[1]).filter(|key| key.is(Tag::Keyword));
        let key = spelt_out.map_or_else(|| arguments[1].clone(), |key| self.constant(key.unmarked()));
        let asked = [arguments[0].slot, key.slot];
        self.lookups.find(asked).filter(|_| self.compilation.recipe.inlining).unwrap_or_else(|| {
            let value = self.value(Kind::Builtin(get), &slots(arguments), origin).shaped(Shape::Entry(key));
            self.lookups.add(asked, value.clone());
            value
        })
    }

    /// A call that faults is left to run time, where it may never be reached.
    fn fold(&mut self, builtin: &Builtin, arguments: &[Known]) -> Option<Known> {
        let arguments =
            self.constants_of(arguments).filter(|_| matches!(builtin.purity, Purity::Pure | Purity::Total))?;
        let value = Arc::make_mut(&mut self.compilation.world.constants).constant(|heap| {
            let small = Heap::new(heap.constants(), Store::none(), Nursery::default(), FOLDING_MEMORY);
            let mut context = Context::new(small, RunState::EMPTY, &NoServer);
            let value = (builtin.run)(&mut context, &arguments);
            *heap = context.heap;
            value
        });
        Some(self.constant(value.ok()?))
    }

    fn simplify(&mut self, name: &str, arguments: &[Known], origin: &Arc<Origin>) -> Option<Known> {
        match (name, arguments) {
            ("vector", _) if arguments.len() <= FLAT => Some(self.collection(Tag::Vector, arguments.to_vec(), origin)),
            ("list", _) => Some(self.collection(Tag::List, arguments.to_vec(), origin)),
            ("hash-map", _) => self.map_of_known_keys(arguments, origin),
            ("+" | "-" | "*" | "/", [first, more @ ..]) if more.len() > 1 => Some(
                more.iter()
                    .fold(first.clone(), |so_far, next| self.builtin_named(name, vec![so_far, next.clone()], origin)),
            ),
            ("%endless?", [list]) if list.maker().is_some() => Some(self.constant(Value::FALSE)),
            ("get-in", [collection, path, nil @ ..]) if nil.iter().all(|default| default.slot == Slot::NIL) => {
                let path = self.items_of(path)?;
                let step = |at, key| self.builtin_named(GET, [&[at, key], nil].concat(), origin);
                Some(path.into_iter().fold(collection.clone(), step))
            }
            ("assoc-in", [collection, path, value]) => {
                let path = self.items_of(path).filter(|path| !path.is_empty())?;
                Some(self.assoc_along(collection.clone(), &path, value.clone(), origin))
            }
            (_, [collection, more @ ..]) => {
                let Shape::Collection { tag, cells } = collection.shape.as_deref()? else { return None };
                self.look_inside(name, *tag, cells, &self.constants_of(more)?, origin)
            }
            _ => None,
        }
    }

    /// Reads a collection whose cells are known.
    fn look_inside(
        &mut self,
        name: &str,
        tag: Tag,
        cells: &[Known],
        more: &[Value],
        origin: &Arc<Origin>,
    ) -> Option<Known> {
        let index = more.first().and_then(|index| usize::try_from(index.as_int()?).ok());
        match (name, tag) {
            ("nil?" | "empty?", _) => Some(self.constant(Value::FALSE)),
            ("get", Tag::Map) => {
                let matches = |key: &Known| self.constant_of(key).is_some_and(|key| key.same(more[0].unmarked()));
                cells.chunks(2).find(|entry| matches(&entry[0])).map(|entry| entry[1].clone())
            }
            (_, Tag::Map) => None,
            ("count", _) => Some(self.constant(Value::int(cells.len() as i64))),
            ("first", _) => cells.first().cloned(),
            ("second", _) => cells.get(1).cloned(),
            ("nth", _) | ("get", Tag::Vector) => cells.get(index?).cloned(),
            ("next", _) if cells.len() == 1 => Some(Known::NIL),
            ("next" | "rest", _) => Some(self.collection(Tag::List, cells[1..].to_vec(), origin)),
            _ => None,
        }
    }

    fn assoc_along(&mut self, collection: Known, path: &[Known], value: Known, origin: &Arc<Origin>) -> Known {
        let key = path[0].clone();
        let value = if path.len() == 1 {
            value
        } else {
            let inner = self.builtin_named(GET, vec![collection.clone(), key.clone(), Known::NIL], origin);
            self.assoc_along(inner, &path[1..], value, origin)
        };
        self.builtin_named("assoc", vec![collection, key, value], origin)
    }

    /// A map literal whose keys are distinct constants is sorted here, once.
    fn map_of_known_keys(&mut self, arguments: &[Known], origin: &Arc<Origin>) -> Option<Known> {
        let (entries, []) = arguments.as_chunks::<2>() else { return None };
        let mut entries =
            entries.iter().map(|entry| Some((self.constant_of(&entry[0])?, entry))).collect::<Option<Vec<_>>>()?;
        let newest_first: Vec<_> = entries.iter().rev().map(|entry| entry.0).collect();
        let heap = self.compilation.world.heap();
        entries.sort_by(|a, b| heap.order(a.0, b.0));
        if entries.len() > FLAT || entries.windows(2).any(|pair| heap.equal(pair[0].0, pair[1].0)) {
            return None;
        }
        let cells: Vec<_> = entries.into_iter().flat_map(|entry| entry.1.clone()).collect();
        let mut operands = slots(&cells);
        if self.compilation.recipe.keeps_order && newest_first.len() > 1 {
            let trailer = self.compilation.world.constant(|heap| heap.list(&newest_first));
            operands.push(self.constant(trailer).slot);
        }
        Some(self.value(Kind::Build(Tag::Map), &operands, origin).shaped(Shape::Collection { tag: Tag::Map, cells }))
    }

    pub fn collection(&mut self, tag: Tag, cells: Vec<Known>, origin: &Arc<Origin>) -> Known {
        match self.constants_of(&cells) {
            Some(cells) => {
                let value = self.compilation.world.constant(|heap| heap.alloc(tag, &cells));
                self.constant(value)
            }
            None => self.value(Kind::Build(tag), &slots(&cells), origin).shaped(Shape::Collection { tag, cells }),
        }
    }

    /// The items of nil or of a short vector or list, if they are known.
    pub fn items_of(&mut self, known: &Known) -> Option<Vec<Known>> {
        if let Some(Shape::Collection { tag: Tag::Vector | Tag::List, cells }) = known.shape.as_deref() {
            return Some(cells.clone());
        }
        let constant = self.constant_of(known)?;
        let heap = self.compilation.world.heap();
        let items =
            if constant.is_nil() { &[] } else { heap.flat_items(constant).filter(|items| items.len() <= FLAT)? };
        let items = items.to_vec();
        Some(items.into_iter().map(|item| self.constant(item)).collect())
    }
}

/// Pure built-ins ask for nothing.
struct NoServer;

impl Server for NoServer {
    fn serve(&self, request: Request, _: &mut Context, _: &[Value]) -> Result<Value> {
        Err(Fault::new(format!("{request:?} is not served while compiling")))
    }

    fn print(&self, _: &str) {}
}
