//! Lanes and traced values stand for numbers that the machine does not know. It may move them, but never look at one.

use super::calls::LOOK_UP;
use super::machine::Machine;
use crate::compile::Kind;
use crate::library;
use crate::value::{Heap, Holds, Items, Tag, Value};

/// How much of an operand an instruction looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    Nothing,
    /// What it is, but not the items in it.
    Surface,
    Whole,
}

impl Value {
    #[inline]
    pub fn is_unknown(self) -> bool {
        self.is(Tag::Lane) || self.is(Tag::Traced)
    }
}

impl Heap<'_> {
    pub fn holds_unknown(&self, value: Value) -> bool {
        let mut found = value.is_unknown();
        if value.is_compound() && value.may_hold(Holds::Unknown) {
            self.search(value, Holds::Unknown, |part| found |= part.is_unknown());
        }
        found
    }

    /// `value` with each unknown in it replaced by `known`. No unknown is in a key, so every table keeps its shape.
    pub fn substitute(&mut self, value: Value, known: &mut impl FnMut(Value) -> Value) -> Value {
        self.substitute_shared(value, known, &mut Default::default(), &mut 32)
    }

    fn substitute_shared(
        &mut self,
        value: Value,
        known: &mut impl FnMut(Value) -> Value,
        done: &mut rustc_hash::FxHashMap<crate::value::Identity, Value>,
        unshared: &mut usize,
    ) -> Value {
        if value.is_unknown() {
            return known(value);
        }
        if !value.is_compound() || !value.may_hold(Holds::Unknown) {
            return value;
        }
        *unshared = unshared.saturating_sub(1);
        if *unshared == 0
            && let Some(&result) = done.get(&value.identity())
        {
            return result;
        }
        let mut cells = Items::from_slice(self.cells(value));
        // The items that a list has dropped must keep no unknown alive.
        let dropped = if value.is(Tag::List) { value.extra() } else { 0 };
        cells[..dropped].fill(Value::NIL);
        stacker::maybe_grow(64 << 10, 4 << 20, || {
            cells.iter_mut().for_each(|cell| *cell = self.substitute_shared(*cell, known, done, unshared));
        });
        let unchanged = cells.iter().zip(self.cells(value)).skip(dropped).all(|(new, old)| new.same(*old));
        let result = if unchanged && dropped == 0 { value } else { self.rebuilt(value, &cells) };
        if *unshared == 0 {
            done.insert(value.identity(), result);
        }
        result
    }
}

impl Machine<'_> {
    pub(super) fn would_look_at_unknown(&self, operands: &[Value]) -> bool {
        let sees = |(index, &operand): (usize, &Value)| match self.sight(operands, index) {
            Sight::Nothing => false,
            Sight::Surface => operand.is_unknown(),
            Sight::Whole => self.cx.heap.holds_unknown(operand),
        };
        operands.iter().enumerate().any(sees)
    }

    /// The number of the built-in that the next instruction calls, and its arguments, unless an unknown hides them.
    pub fn called_builtin(&mut self, operands: &[Value]) -> Option<(usize, Items)> {
        let (number, arguments, spread) = match (&self.instruction().kind, operands) {
            (&Kind::Builtin(number), _) => (number, operands, false),
            (&Kind::Invoke { spread, .. }, [callee, arguments @ ..]) if callee.is(Tag::Builtin) => {
                (callee.extra(), arguments, spread)
            }
            (&Kind::Invoke { spread: false, .. }, [callee, ..]) if !callee.is(Tag::Closure) => {
                (*LOOK_UP, operands, false)
            }
            _ => return None,
        };
        let mut arguments = Items::from_slice(arguments);
        if let Some(more) = spread.then(|| arguments.pop()).flatten() {
            self.cx.heap.append_items(Some(more).filter(|more| more.is_sequential())?, &mut arguments).ok()?;
            // An item that a list has dropped may have been its only unknown.
            arguments.iter().any(|&argument| self.cx.heap.holds_unknown(argument)).then_some(())?;
        }
        library::registry()[number].accepts(arguments.len()).then_some((number, arguments))
    }

    /// How much of operand `index` the next instruction looks at.
    pub fn sight(&self, operands: &[Value], index: usize) -> Sight {
        match self.instruction().kind {
            Kind::Builtin(number) => builtin_sight(library::registry()[number].name, operands, index),
            // A lane is a double, and so true.
            Kind::Branch(_) | Kind::Select | Kind::Condition if index == 0 && !operands[0].is(Tag::Lane) => {
                Sight::Surface
            }
            Kind::Invoke { spread, .. } => match operands[0].tag() {
                Tag::Closure if spread && index == operands.len() - 1 => Sight::Surface,
                Tag::Closure => Sight::Nothing,
                Tag::Builtin if !spread && index > 0 => {
                    builtin_sight(library::registry()[operands[0].extra()].name, &operands[1..], index - 1)
                }
                _ if !spread => builtin_sight("%invoke", operands, index),
                _ => Sight::Whole,
            },
            Kind::Sample | Kind::Observe if operands[0].is(Tag::Record) => Sight::Nothing,
            Kind::Sample | Kind::Observe | Kind::Factor | Kind::Decide | Kind::Feature => Sight::Whole,
            Kind::Predict | Kind::Throw if index == 0 => Sight::Whole,
            Kind::Caught | Kind::Settle => Sight::Whole,
            _ => Sight::Nothing,
        }
    }
}

/// The built-ins that only move items about. Any other looks at the whole of each argument.
fn builtin_sight(name: &str, arguments: &[Value], index: usize) -> Sight {
    use Sight::{Nothing, Surface, Whole};
    let in_order = || arguments[0].is_sequential() || arguments[0].is_nil();
    let is_last = index + 1 == arguments.len();
    match (name, index) {
        ("vector" | "list" | "identity" | "reduced" | "%cell", _) | ("cons", 0) | ("%cell-set", 1) => Nothing,
        ("get" | "nth" | "%invoke", 2) => Nothing,
        ("%invoke", 0) => Surface,
        ("%invoke", 1) if arguments[0].is(Tag::Keyword) => Surface,
        ("%holds-lazy?", _) if !arguments[0].is(Tag::Traced) => Nothing,
        ("conj", 1..) if in_order() => Nothing,
        ("assoc", 2..) if index.is_multiple_of(2) => Nothing,
        ("hash-map", _) if !index.is_multiple_of(2) => Nothing,
        ("store", _) if is_last => Nothing,
        ("conj" | "into", _) if in_order() => Surface,
        ("get" | "nth" | "nthnext" | "assoc" | "dissoc" | "contains?" | "subvec" | "select-keys" | "%method", 0)
        | ("take" | "drop" | "cons" | "zipmap", 1)
        | ("concat" | "merge" | "%record", _)
        | (
            "first" | "second" | "last" | "peek" | "pop" | "rest" | "next" | "butlast" | "seq" | "empty?" | "count",
            _,
        )
        | (
            "vec" | "reverse" | "keys" | "vals" | "doall" | "%items" | "%reversed" | "%reversed-vector" | "%as-map"
            | "%endless?",
            _,
        )
        | ("nil?" | "some?" | "not" | "reduced?" | "unreduced" | "vector?" | "map?" | "sequential?" | "%record?", _) => {
            Surface
        }
        _ => Whole,
    }
}
