//! Calls, returns and throws. The stack is the machine's own, so a recursion may go as deep as memory allows.

use super::machine::{Machine, Pause, SURCHARGE_PER_BUILTIN, Waiting};
use crate::compile::{Helper, Kind};
use crate::datum::Symbol;
use crate::fault::{Fault, FaultKind, Result};
use crate::library::{self, Builtin, Operator};
use crate::value::{Items, Tag, Value};

impl Machine<'_> {
    /// Starts `function`, whose registers begin with `arguments`.
    pub(super) fn enter(&mut self, function: usize, arguments: &[Value], tail: bool) -> Result<()> {
        let base = if tail { self.base } else { self.base + self.code.program.function_at(self.pc).registers };
        let needed = base + self.code.largest_frame;
        if needed > self.memory.stack.size() {
            // Each waiting call takes one more cell's worth in `calls`.
            self.cx.heap.reserve(needed + self.memory.calls.len())?;
            self.memory.stack.resize(needed + needed / 2);
        }
        if !tail {
            let target = self.instruction().target.unwrap_or_default();
            self.memory.calls.push(Waiting { pc: self.pc as u32, target, base: self.base });
        }
        self.memory.stack.slots().fill(base, arguments);
        self.cx.steps += 1;
        (self.pc, self.base) = (self.code.entry(function), base);
        Ok(())
    }

    pub(super) fn invoke(&mut self, operands: &[Value], spread: bool, tail: bool) -> Result<()> {
        let mut spread_out = Items::new();
        let operands = match operands.split_last().filter(|_| spread) {
            Some((&more, before)) => {
                spread_out.extend_from_slice(before);
                self.cx.heap.append_items(more, &mut spread_out)?;
                self.cx.steps += spread_out.len() as u64;
                &spread_out
            }
            None => operands,
        };
        let callee = operands[0];
        let (builtin, arguments) = match callee.tag() {
            Tag::Closure => return self.call_closure(callee, &operands[1..], tail),
            Tag::Builtin => (callee.extra(), &operands[1..]),
            _ => (Operator::Invoke.number(), operands),
        };
        let declared = library::registry()[builtin];
        if !declared.accepts(arguments.len()) {
            let (fewest, most) = declared.arity();
            let counts = (fewest..=most.unwrap_or(fewest)).map(|count| (count, most.is_none()));
            return Err(Fault::wrong_count(declared.name, counts, arguments.len()));
        }
        match self.call_builtin(declared, arguments) {
            Ok(value) => self.give(value),
            Err(fault) if fault.kind == FaultKind::Unforced => return self.retry(builtin, arguments, fault),
            Err(fault) => return Err(super::blame::named(fault, declared.name).without_argument()),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn call_builtin(&mut self, builtin: &Builtin, arguments: &[Value]) -> Result<Value> {
        // The plain path costs as much again, and more.
        self.cx.surcharge += 3 * SURCHARGE_PER_BUILTIN;
        let result = (builtin.run)(&mut self.cx, arguments);
        if builtin.purity.has_effect() {
            self.memory.memo.note_effect_of(builtin, &result);
        }
        result
    }

    pub(super) fn call_closure(&mut self, closure: Value, arguments: &[Value], tail: bool) -> Result<()> {
        let (function, registers, library) = self.bind(closure, arguments)?;
        // The user's frame stays under the prelude's, so that a fault there has a place to point at.
        self.enter(function, &registers, tail && !library)
    }

    pub(super) fn replace_frame(&mut self, closure: Value, arguments: &[Value]) -> Result<()> {
        let (function, registers, _) = self.bind(closure, arguments)?;
        self.enter(function, &registers, true)
    }

    /// The function that takes `arguments`, its first registers, and whether it is the prelude's.
    fn bind(&mut self, closure: Value, arguments: &[Value]) -> Result<(usize, Items, bool)> {
        let Some((lambda, functions)) = self.code.program.lambda(closure) else {
            return Err(Fault::new(format!("{} belongs to another program", self.cx.heap.describe(closure))));
        };
        let Some(arity) = lambda.arity_for(arguments.len()) else {
            let counts = lambda.arities.iter().map(|arity| (arity.required, arity.variadic));
            let fault = Fault::wrong_count(lambda.name.name(), counts, arguments.len());
            return Err(if lambda.span.is_library() { fault } else { fault.note("defined here", &lambda.span) });
        };
        let (fixed, more) = arguments.split_at(lambda.arities[arity].required);
        let mut registers = Items::from_slice(fixed);
        if lambda.arities[arity].variadic {
            registers.push(if more.is_empty() { Value::NIL } else { self.cx.heap.list(more) });
        }
        registers.push(closure);
        Ok((functions[arity], registers, lambda.span.is_library()))
    }

    /// Has the prelude force what a built-in met, and call it again.
    pub(super) fn retry(&mut self, builtin: usize, arguments: &[Value], fault: Fault) -> Result<()> {
        let helper = self.code.program.helper(Helper::Retry).ok_or(fault)?;
        self.abandon_stretches();
        let builtin = Value::builtin(Symbol::new(library::registry()[builtin].name), builtin);
        let arguments = self.cx.heap.list(arguments);
        self.call_closure(helper, &[builtin, arguments], false)
    }

    pub(super) fn leave(&mut self, value: Value) -> Option<Pause> {
        if !self.pop_frame() {
            let outlives_cells = !self.cx.state.cells.same(self.initial.cells) && self.cx.server.depth() > 0;
            return Some(Pause::Done(if outlives_cells { library::sealed(&mut self.cx, value) } else { value }));
        }
        self.give(value);
        None
    }

    /// Goes back to the instruction that called the running function, unless none did.
    fn pop_frame(&mut self) -> bool {
        match self.memory.calls.pop() {
            Some(caller) => (self.pc, self.base) = (caller.pc as usize, caller.base),
            None if self.frozen.is_nil() => return false,
            None => self.thaw_frame(self.frozen),
        }
        true
    }

    pub(super) fn throw(&mut self, tag: Value, value: Value) -> Result<()> {
        let nearest: Vec<usize> = self.callers().take(4).collect();
        while self.pop_frame() {
            let next = &self.code.program.instructions[self.pc + 1];
            if matches!(next.kind, Kind::Caught) && self.cx.heap.equal(self.read(next.operands[0]), tag) {
                self.give(value);
                return Ok(());
            }
        }
        let fault = Fault::new(format!("nothing catches the tag {}", self.cx.heap.describe(tag)));
        Err(self.code.locate(fault, nearest))
    }
}
