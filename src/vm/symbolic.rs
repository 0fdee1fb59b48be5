//! A symbolic value stands for something that the machine does not know. It may move one about, but never inspect it.

use super::machine::{Machine, Pause};
use crate::compile::{Instruction, Kind};
use crate::fault::Result;
use crate::library::{Builtin, Expansion, Operator, Purity, Strictness};
use crate::value::{Heap, Holds, Items, Tag, Value};

impl Heap<'_> {
    pub fn holds_symbolic(&self, value: Value) -> bool {
        if !value.is_compound() || !value.may_hold(Holds::Symbolic) {
            return value.is_symbolic();
        }
        // Most values have no young part that could hide one.
        match self.cells(value).iter().find(|cell| cell.may_hold(Holds::Symbolic)) {
            Some(cell) if cell.is_compound() => {
                let mut found = false;
                self.search(value, Holds::Symbolic, |part| found |= part.is_symbolic());
                found
            }
            cell => cell.is_some(),
        }
    }

    /// Whether a symbolic value hides some of what is inspected of `value`.
    #[inline]
    pub fn hides(&self, value: Value, strictness: Strictness) -> bool {
        match strictness {
            Strictness::Lazy => false,
            Strictness::Shallow => value.is_symbolic(),
            Strictness::Deep => self.holds_symbolic(value),
        }
    }

    /// `value` with what is `known` of each node in it. No symbolic value is in a key, so every table keeps its shape.
    #[inline]
    pub fn substitute(&mut self, value: Value, known: &mut impl FnMut(u32) -> Value) -> Value {
        self.replace_symbolic(value, &mut |symbolic| known(symbolic.bits() as u32))
    }

    /// As [`Heap::substitute`], where `known` is given each symbolic value whole.
    #[inline]
    pub fn replace_symbolic(&mut self, value: Value, known: &mut impl FnMut(Value) -> Value) -> Value {
        self.replace_symbolic_by(value, known, Heap::rebuilt)
    }

    /// The same, with each part that changes made anew by `rebuild`, from its old self and its new cells.
    #[inline]
    pub fn replace_symbolic_by(
        &mut self,
        value: Value,
        known: &mut impl FnMut(Value) -> Value,
        rebuild: impl Fn(&mut Self, Value, &[Value]) -> Value + Copy,
    ) -> Value {
        if value.is_symbolic() {
            return known(value);
        }
        self.substitute_shared(value, known, rebuild, &mut Default::default(), &mut 32)
    }

    /// Whether a call of `builtin` would inspect a symbolic value.
    #[inline]
    pub fn is_inspected_by(&self, builtin: &Builtin, arguments: &[Value]) -> bool {
        if let Expansion::Moves(only_moves) = builtin.expansion
            && only_moves(self, arguments)
        {
            return false;
        }
        let is_hidden = |(index, &argument): (usize, &Value)| {
            argument.may_hold(Holds::Symbolic) && self.hides(argument, (builtin.inspects)(arguments, index))
        };
        arguments.iter().enumerate().any(is_hidden)
    }

    fn substitute_shared(
        &mut self,
        value: Value,
        known: &mut impl FnMut(Value) -> Value,
        rebuild: impl Fn(&mut Self, Value, &[Value]) -> Value + Copy,
        done: &mut rustc_hash::FxHashMap<crate::value::Identity, Value>,
        unshared: &mut usize,
    ) -> Value {
        if value.is_symbolic() {
            return known(value);
        }
        if !value.is_compound() || !value.may_hold(Holds::Symbolic) {
            return value;
        }
        *unshared = unshared.saturating_sub(1);
        if *unshared == 0
            && let Some(&result) = done.get(&value.identity())
        {
            return result;
        }
        let mut cells = self.live_cells(value);
        let dropped = if value.is(Tag::List) { value.extra() } else { 0 };
        stacker::maybe_grow(64 << 10, 4 << 20, || {
            cells.iter_mut().for_each(|cell| *cell = self.substitute_shared(*cell, known, rebuild, done, unshared));
        });
        let unchanged = cells.iter().zip(self.cells(value)).skip(dropped).all(|(new, old)| new.same(*old));
        let result = if unchanged && dropped == 0 { value } else { rebuild(self, value, &cells) };
        if *unshared == 0 {
            done.insert(value.identity(), result);
        }
        result
    }
}

impl Machine<'_> {
    pub(super) fn inspects_symbolic(&self, operands: &[Value]) -> bool {
        let (heap, state) = (&self.cx.heap, self.cx.state);
        match self.instruction().kind {
            Kind::Builtin(number) => {
                let builtin = self.code.builtins[number];
                // An inner query takes along the cells that its arguments lead to.
                let leads_to_cells = |(index, &operand): (usize, &Value)| {
                    operand.is_compound()
                        && operand.may_hold(Holds::Cell)
                        && (builtin.inspects)(operands, index) == Strictness::Deep
                };
                heap.is_inspected_by(builtin, operands)
                    || builtin.purity == Purity::Effect
                        && operands.iter().enumerate().any(leads_to_cells)
                        && heap.holds_symbolic(state.cells)
            }
            Kind::Predict if !heap.holds_symbolic(operands[0]) => {
                heap.lookup(state.counts, operands[0]).is_some_and(Value::is_symbolic)
            }
            _ => operands.iter().enumerate().any(|(index, &operand)| {
                operand.may_hold(Holds::Symbolic) && heap.hides(operand, self.strictness(operands, index))
            }),
        }
    }

    /// Whether the next instruction draws or observes, by a distribution that is symbolic.
    #[inline]
    pub fn is_at_symbolic_choice(&self) -> bool {
        let Instruction { kind, operands, .. } = self.instruction();
        matches!(kind, Kind::Sample | Kind::Observe)
            && self.read(operands[0]).is_symbolic()
            && self.mode.evidence.includes(kind)
    }

    /// Does the next instruction as [`Machine::run`] would.
    #[inline]
    pub fn step_and_recover(&mut self) -> Result<Option<Pause>> {
        self.step().or_else(|fault| self.recover(fault).map(|()| None))
    }

    /// The frozen frames below the running function, and the number of calls that wait above those.
    #[inline]
    pub fn call_stack(&self) -> (Value, usize) {
        (self.frozen, self.memory.calls.len())
    }

    /// Goes on in another frame, with `callers` from [`Machine::freeze_callers`] and these [`Machine::live_values`].
    pub fn switch_to(&mut self, callers: Value, pc: usize, values: &[Value]) {
        self.memory.calls.clear();
        (self.frozen, self.base) = (callers, self.code.bottom());
        self.go_to(pc, values);
    }

    /// The built-in that the next instruction calls, and its arguments, unless a symbolic value hides them.
    pub fn called_builtin(&mut self, operands: &[Value]) -> Option<(&'static Builtin, Items)> {
        let (number, arguments, spread) = match (&self.instruction().kind, operands) {
            (&Kind::Builtin(number), _) => (number, operands, false),
            (&Kind::Invoke { spread, .. }, [callee, arguments @ ..]) if callee.is(Tag::Builtin) => {
                (callee.extra(), arguments, spread)
            }
            (&Kind::Invoke { spread: false, .. }, [callee, ..]) if !callee.is(Tag::Closure) => {
                (Operator::Invoke.number(), operands, false)
            }
            _ => return None,
        };
        let mut arguments = Items::from_slice(arguments);
        if let Some(more) = spread.then(|| arguments.pop()).flatten() {
            self.cx.heap.append_items(Some(more).filter(|more| more.is_sequential())?, &mut arguments).ok()?;
            // An item that a list has dropped may have been its only symbolic value.
            arguments.iter().any(|&argument| self.cx.heap.holds_symbolic(argument)).then_some(())?;
        }
        let builtin = self.code.builtins[number];
        builtin.accepts(arguments.len()).then_some((builtin, arguments))
    }

    /// How much of operand `index` the next instruction inspects.
    pub fn strictness(&self, operands: &[Value], index: usize) -> Strictness {
        match self.instruction().kind {
            Kind::Builtin(number) => (self.code.builtins[number].inspects)(operands, index),
            Kind::Branch(_) | Kind::Select | Kind::Condition if index == 0 => Strictness::Shallow,
            Kind::Invoke { spread, .. } => match operands[0].tag() {
                Tag::Closure if spread && index == operands.len() - 1 => Strictness::Shallow,
                Tag::Closure => Strictness::Lazy,
                Tag::Builtin if !spread && index > 0 => {
                    (self.code.builtins[operands[0].extra()].inspects)(&operands[1..], index - 1)
                }
                _ if !spread => (Operator::Invoke.builtin().inspects)(operands, index),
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
