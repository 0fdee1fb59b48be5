//! A fault in code that the compiler has moved earlier waits, as a value, for the place where that code was written.

use super::blame::named;
use super::machine::Machine;
use crate::compile::Kind;
use crate::fault::Fault;
use crate::library;
use crate::value::{Items, Tag, Value};

impl Machine<'_> {
    /// If the instruction that has faulted is in an attempt, keeps it with its `operands`, and leaves the attempt.
    pub(super) fn put_off_fault(&mut self, operands: &[Value]) -> Option<()> {
        let (pc, program) = (self.pc, &self.code.program);
        let mut earlier = (program.function_at(pc).code.start..pc).rev();
        let attempt = earlier.find_map(|start| match program.instructions[start].kind {
            Kind::Attempt(end) if end > pc => Some(start..end),
            _ => None,
        })?;
        self.abandon_stretches();
        let (kept, end) = (program.instructions[attempt.start].target?, attempt.end);
        let cells: Items = [Value::int(pc as i64)].into_iter().chain(operands.iter().copied()).collect();
        let (call, mut stack) = (self.cx.heap.alloc(Tag::List, &cells), self.memory.stack.slots());
        // What the attempt writes may be stale, and the collector is about to take it for live.
        for target in program.instructions[attempt].iter().filter_map(|instruction| instruction.target) {
            stack.set(self.base + target as usize, Value::NIL);
        }
        stack.set(self.base + kept as usize, call);
        self.pc = end;
        Some(())
    }

    /// The fault that was put off, if `kept` holds one.
    pub(super) fn fault_put_off(&mut self, kept: Value) -> Option<Fault> {
        let cells = Items::from_slice(kept.is(Tag::List).then(|| self.cx.heap.cells(kept))?);
        let pc = cells[0].as_int()? as usize;
        let Kind::Builtin(number) = self.code.program.instructions[pc].kind else { return None };
        let builtin = library::registry()[number];
        let fault = (builtin.run)(&mut self.cx, &cells[1..])
            .err()
            .unwrap_or_else(|| Fault::new("failed, but not on a second try"));
        let fault = named(fault, builtin.name);
        Some(self.code.locate(fault, [pc].into_iter().chain(self.callers().skip(1))))
    }
}
