//! Lanes and traced values stand for numbers that the machine does not know. It may move them, but never look at one.

use super::calls::LOOK_UP;
use super::machine::Machine;
use crate::compile::Kind;
use crate::library::{self, Strictness};
use crate::value::{Heap, Holds, Items, Tag, Value};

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
            Strictness::Lazy => false,
            Strictness::Shallow => operand.is_unknown(),
            Strictness::Deep => self.cx.heap.holds_unknown(operand),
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
    pub fn sight(&self, operands: &[Value], index: usize) -> Strictness {
        match self.instruction().kind {
            Kind::Builtin(number) => (library::registry()[number].inspects)(operands, index),
            // A lane is a double, and so true.
            Kind::Branch(_) | Kind::Select | Kind::Condition if index == 0 && !operands[0].is(Tag::Lane) => {
                Strictness::Shallow
            }
            Kind::Invoke { spread, .. } => match operands[0].tag() {
                Tag::Closure if spread && index == operands.len() - 1 => Strictness::Shallow,
                Tag::Closure => Strictness::Lazy,
                Tag::Builtin if !spread && index > 0 => {
                    (library::registry()[operands[0].extra()].inspects)(&operands[1..], index - 1)
                }
                _ if !spread => (library::registry()[*LOOK_UP].inspects)(operands, index),
                _ => Strictness::Deep,
            },
            Kind::Sample | Kind::Observe if operands[0].is(Tag::Record) => Strictness::Lazy,
            Kind::Sample | Kind::Observe | Kind::Factor | Kind::Decide | Kind::Feature => Strictness::Deep,
            Kind::Predict | Kind::Throw if index == 0 => Strictness::Deep,
            Kind::Caught | Kind::Settle => Strictness::Deep,
            _ => Strictness::Lazy,
        }
    }
}
