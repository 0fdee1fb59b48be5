//! Calls of built-ins that can be done, or made simpler, before the program runs.

use std::sync::Arc;

use super::call::slots;
use super::emit::{Emitter, Known, Shape};
use super::instruction::{Kind, Origin, Slot};
use crate::fault::{Fault, Result};
use crate::library::{self, Builtin, Context, Operator, Order, Purity, Request, RunState, Server};
use crate::shortcut::Shortcut;
use crate::value::{FLAT, Heap, Nursery, Store, Tag, Value};

/// A fold that would need more memory than this is left to run time.
const FOLDING_MEMORY: usize = 128 << 20;

impl Emitter<'_, '_> {
    pub fn builtin(&mut self, number: usize, mut arguments: Vec<Known>, origin: &Arc<Origin>) -> Known {
        let builtin = library::registry()[number];
        if !builtin.accepts(arguments.len()) {
            let callee = self.constant(Value::builtin(crate::datum::Symbol::new(builtin.name), number));
            let operands = slots(&[&[callee], arguments.as_slice()].concat());
            return self.value(Kind::Invoke { spread: false, tail: false }, &operands, origin);
        }
        if let Some(value) =
            self.fold(builtin, &arguments).or_else(|| self.simplify(builtin.operator?, &arguments, origin))
        {
            return value;
        }
        if builtin.operator == Some(Operator::Get) && arguments[2..].iter().all(|default| default.slot == Slot::NIL) {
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
        match (builtin.operator, argument.shape.as_deref()) {
            (Some(Operator::Not), _) => value.shaped(Shape::Negation(argument.clone())),
            (Some(Operator::Reversed | Operator::ReversedVector), Some(Shape::MadeBackward(maker)))
            | (Some(Operator::Vec), Some(Shape::Made(maker))) => value.shaped(Shape::Made(maker.clone())),
            _ => value,
        }
    }

    /// `items`, for a use that their order is nothing to. A listing then needs no run that keeps the orders of maps.
    pub fn in_any_order(&mut self, items: Known, origin: &Arc<Origin>) -> Known {
        let shape = items.shape.as_deref().filter(|_| !self.compilation.recipe.keeps_order);
        let Some(Shape::Listing { builtin, map }) = shape else { return items };
        self.effect(Kind::Discard, &[items.slot], origin);
        let listable = self.operate(Operator::Listable, vec![map.clone()], origin);
        self.value(Kind::Builtin(*builtin), &[listable.slot], origin)
    }

    /// Whether `function` is a built-in that the order of its arguments is nothing to.
    pub fn ignores_order(&self, function: &Known) -> bool {
        self.builtin_of(function).is_some_and(|builtin| builtin.order == Order::Ignores)
    }

    pub fn builtin_of(&self, callee: &Known) -> Option<&'static Builtin> {
        library::builtin_of(self.constant_of(callee)?)
    }

    pub fn operator_of(&self, callee: &Known) -> Option<Operator> {
        self.builtin_of(callee)?.operator
    }

    /// A call of the built-in `get` with no default or with nil, unless the same one has just been made.
    fn look_up(&mut self, get: usize, arguments: &[Known], origin: &Arc<Origin>) -> Known {
        let spelt_out = self.constant_of(&arguments[1]).filter(|key| key.is(Tag::Keyword));
        let key = spelt_out.map_or_else(|| arguments[1].clone(), |key| self.constant(key.unmarked()));
        let asked = [arguments[0].slot, key.slot];
        if let Some(known) = self.lookups.find(asked).filter(|_| self.compilation.allows(Shortcut::LookUps)) {
            self.compilation.note(Shortcut::LookUps);
            return known;
        }
        let value = self.value(Kind::Builtin(get), &slots(arguments), origin).shaped(Shape::Entry(key));
        self.lookups.add(asked, value.clone());
        value
    }

    /// A call that faults is left to run time, where it may never be reached.
    fn fold(&mut self, builtin: &Builtin, arguments: &[Known]) -> Option<Known> {
        if !self.compilation.allows(Shortcut::Constants) || !matches!(builtin.purity, Purity::Pure | Purity::Total) {
            return None;
        }
        let arguments = self.constants_of(arguments)?;
        let value = Arc::make_mut(&mut self.compilation.world.constants).constant(|heap| {
            let small = Heap::new(heap.constants(), Store::none(), Nursery::default(), FOLDING_MEMORY);
            let mut context = Context::new(small, RunState::EMPTY, &NoServer);
            let value = (builtin.run)(&mut context, &arguments);
            *heap = context.heap;
            value
        });
        let value = value.ok()?;
        self.compilation.note(Shortcut::Constants);
        Some(self.constant(value))
    }

    fn simplify(&mut self, operator: Operator, arguments: &[Known], origin: &Arc<Origin>) -> Option<Known> {
        match (operator, arguments) {
            (Operator::Vector, _) if arguments.len() <= FLAT => {
                Some(self.collection(Tag::Vector, arguments.to_vec(), origin))
            }
            (Operator::List, _) => Some(self.collection(Tag::List, arguments.to_vec(), origin)),
            (Operator::HashMap, _) => self.map_of_known_keys(arguments, origin),
            (Operator::Add | Operator::Subtract | Operator::Multiply | Operator::Divide, [first, more @ ..])
                if more.len() > 1 =>
            {
                Some(
                    more.iter()
                        .fold(first.clone(), |so_far, next| self.operate(operator, vec![so_far, next.clone()], origin)),
                )
            }
            (Operator::IsEndless, [list]) if list.maker().is_some() => Some(self.constant(Value::FALSE)),
            (Operator::GetIn, [collection, path, nil @ ..]) if nil.iter().all(|default| default.slot == Slot::NIL) => {
                let path = self.items_of(path)?;
                let step = |at, key| self.operate(Operator::Get, [&[at, key], nil].concat(), origin);
                Some(path.into_iter().fold(collection.clone(), step))
            }
            (Operator::AssocIn, [collection, path, value]) => {
                let path = self.items_of(path).filter(|path| !path.is_empty())?;
                Some(self.assoc_along(collection.clone(), &path, value.clone(), origin))
            }
            (_, [collection, more @ ..]) => {
                let Shape::Collection { tag, cells } = collection.shape.as_deref()? else { return None };
                self.look_inside(operator, *tag, cells, &self.constants_of(more)?, origin)
            }
            _ => None,
        }
    }

    /// Reads a collection whose cells are known.
    fn look_inside(
        &mut self,
        operator: Operator,
        tag: Tag,
        cells: &[Known],
        more: &[Value],
        origin: &Arc<Origin>,
    ) -> Option<Known> {
        let index = more.first().and_then(|index| usize::try_from(index.as_int()?).ok());
        match (operator, tag) {
            (Operator::IsNil | Operator::IsEmpty, _) => Some(self.constant(Value::FALSE)),
            (Operator::Get, Tag::Map) => {
                let matches = |key: &Known| self.constant_of(key).is_some_and(|key| key.same(more[0].unmarked()));
                cells.chunks(2).find(|entry| matches(&entry[0])).map(|entry| entry[1].clone())
            }
            (_, Tag::Map) => None,
            (Operator::Count, _) => Some(self.constant(Value::int(cells.len() as i64))),
            (Operator::First, _) => cells.first().cloned(),
            (Operator::Second, _) => cells.get(1).cloned(),
            (Operator::Nth, _) | (Operator::Get, Tag::Vector) => cells.get(index?).cloned(),
            (Operator::Next, _) if cells.len() == 1 => Some(Known::NIL),
            (Operator::Next | Operator::Rest, _) => Some(self.collection(Tag::List, cells[1..].to_vec(), origin)),
            _ => None,
        }
    }

    fn assoc_along(&mut self, collection: Known, path: &[Known], value: Known, origin: &Arc<Origin>) -> Known {
        let key = path[0].clone();
        let value = if path.len() == 1 {
            value
        } else {
            let inner = self.operate(Operator::Get, vec![collection.clone(), key.clone(), Known::NIL], origin);
            self.assoc_along(inner, &path[1..], value, origin)
        };
        self.operate(Operator::Assoc, vec![collection, key, value], origin)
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
