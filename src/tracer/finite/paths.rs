//! The paths into which finite tests part a run.
//!
//! The path that is furthest behind runs, and the others wait, so paths meet wherever they can: after an `if`, at the
//! bottom or the exit of a loop, and on the return from a call. They merge there, as in Rosette (Torlak and Bodik 2014).
//!
//! The waiting paths are a decision list. A run takes the first whose condition holds, and the running path if none does.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Attempt, FiniteTracer, Obstacle, is_finite};
use crate::compile::{Kind, Program};
use crate::library::{Context, Purity, RunState};
use crate::value::{Heap, Items, Value};
use crate::vm::Machine;

/// The most times that paths may fail to merge. One of the two then goes through the rest of the program alone.
const MOST_ROUNDS: u32 = 64;
/// How many of the latest conditions are asked whether a test can hold.
const CONDITIONS_ASKED: usize = 8;
const WORK_PER_STEP: usize = 3;
const WORK_PER_SWITCH: usize = 16;

/// Paths run in this order. Those of one round and depth have the same callers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    round: u32,
    depth: Reverse<isize>,
    /// Twice the instruction. It is odd for a path that is to wait until that instruction has been passed.
    rank: usize,
}

const END: Place = Place { round: u32::MAX, depth: Reverse(0), rank: 0 };

struct Path {
    condition: Value,
    place: Place,
    pc: usize,
    callers: Value,
    registers: Items,
    state: RunState,
    /// [`Paths::effects`] when it began to wait.
    effects: u64,
    cases: Option<Cases>,
}

/// A run that waits for an inner query.
pub struct Suspended(Path);

/// The cases of an operand that have yet to be run.
#[derive(Clone, Copy)]
struct Cases {
    of: Value,
    next: usize,
}

#[derive(Default)]
pub(super) struct Paths {
    /// The next to run is the last.
    waiting: Vec<Path>,
    /// For each of the first few, that neither its condition nor an earlier one holds.
    guards: Vec<Value>,
    /// Of the running path: its round, its frozen callers with their depth, and the cases that it was resumed for.
    round: u32,
    callers: Value,
    depth: isize,
    cases: Option<Cases>,
    rounds: u32,
    pub shares_memory: bool,
    /// Whether the next branch decides if an entry is made, which then holds for one arm only.
    is_memory_in_doubt: bool,
    /// It counts whatever may have made an entry of `mem` right for one path only. While it stands still, paths share them.
    pub effects: u64,
    /// The number of cells, and that of the variables when the last of them was made.
    cells: usize,
    variables_before_cells: usize,
}

impl Paths {
    pub fn new(shares_memory: bool) -> Paths {
        Paths { shares_memory, ..Paths::default() }
    }

    pub fn doubt_memory(&mut self) {
        self.is_memory_in_doubt = true;
        self.effects += 1;
    }

    #[inline]
    fn place(&mut self, machine: &Machine) -> Place {
        let (frozen, calls) = machine.call_stack();
        while !self.callers.same(frozen) {
            self.callers = machine.cx.heap.caller(self.callers);
            self.depth -= 1;
        }
        // A tail call is a back edge, which waits for the rest of its function.
        let start = if let Kind::Enter(_) = machine.instruction().kind { usize::MAX / 4 } else { 0 };
        Place { round: self.round, depth: Reverse(self.depth + calls as isize), rank: 2 * (start + machine.pc()) }
    }

    /// The running path, as one that waits.
    fn suspended(&mut self, machine: &mut Machine, condition: Value) -> Path {
        let place = self.place(machine);
        (self.callers, self.depth) = (machine.freeze_callers(), place.depth.0);
        machine.pin();
        let (pc, registers, state) = (machine.pc(), machine.live_values(), machine.cx.state);
        Path { condition, place, pc, callers: self.callers, registers, state, effects: self.effects, cases: None }
    }

    fn resume(&mut self, machine: &mut Machine, path: Path) {
        (self.round, self.callers, self.depth) = (path.place.round, path.callers, path.place.depth.0);
        self.cases = path.cases;
        machine.switch_to(path.callers, path.pc, &path.registers);
        machine.cx.state = path.state;
    }

    fn pop(&mut self) -> Option<Path> {
        self.guards.truncate(self.waiting.len().saturating_sub(1));
        self.waiting.pop()
    }

    /// Gives `path` what `mem` and lazy sequences have made since it began to wait, if that holds for it too.
    fn catch_up(&mut self, heap: &mut Heap, path: &mut Path, now: RunState) {
        if self.shares_memory && path.effects == self.effects && path.state.store.same(now.store) {
            path.state.cells = now.cells;
            return;
        }
        self.effects += 1;
        // No two paths may give one number to different cells.
        if path.state.cells.entry_count() < now.cells.entry_count() {
            for &[cell, content] in heap.entries(now.cells).as_chunks().0 {
                if heap.lookup(path.state.cells, cell).is_none() {
                    path.state.cells = heap.map_insert(path.state.cells, cell, content);
                }
            }
        }
    }
}

impl FiniteTracer {
    /// Whether the running path is that of every run.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.paths.waiting.is_empty()
    }

    /// Whether the running path may come to one that waits, and so has to go an instruction at a time.
    #[inline]
    pub fn may_meet(&self) -> bool {
        self.paths.waiting.last().is_some_and(|next| next.place.round == self.paths.round)
    }

    /// Whether it has come to one that waits, or passed it. If not, the machine is about to do its next instruction.
    #[inline]
    pub fn has_met(&mut self, machine: &Machine) -> Attempt<bool> {
        self.tabulator.spend(WORK_PER_STEP)?;
        let (place, kind) = (self.paths.place(machine), &machine.instruction().kind);
        if self.paths.waiting.last().is_some_and(|next| next.place <= place) {
            return Ok(true);
        }
        self.paths.effects += u64::from(matches!(kind, Kind::Throw) || kind.purity() == Purity::Writes);
        Ok(false)
    }

    /// Sets the running path aside, which must be alone, so that the machine can run an inner query.
    pub fn suspend(&mut self, machine: &mut Machine) -> Suspended {
        Suspended(self.paths.suspended(machine, Value::TRUE))
    }

    pub fn resume(&mut self, machine: &mut Machine, Suspended(path): Suspended) {
        self.paths.resume(machine, path);
    }

    /// Notes that the running path has weighed or predicted.
    #[inline]
    pub fn note_effect(&mut self) {
        self.paths.effects += 1;
    }

    /// It must be called before a variable is made, if the machine has run since the last call.
    #[inline]
    pub fn note_cells(&mut self, state: RunState) {
        if self.paths.cells != state.cells.entry_count() {
            self.paths.cells = state.cells.entry_count();
            self.paths.variables_before_cells = self.tabulator.tables.sizes.len();
        }
    }

    /// Whether a run takes the running path, as a boolean.
    #[inline]
    pub fn guard(&mut self, cx: &mut Context) -> Attempt<Value> {
        while let Some(condition) = self.paths.waiting.get(self.paths.guards.len()).map(|path| path.condition) {
            let so_far = self.paths.guards.last().copied().unwrap_or(Value::TRUE);
            let guard = self.select(cx, condition, Value::FALSE, so_far)?;
            self.paths.guards.push(guard);
        }
        Ok(self.paths.guards.last().copied().unwrap_or(Value::TRUE))
    }

    /// Whether `test` plainly cannot hold on the running path.
    fn excludes(&mut self, cx: &mut Context, mut test: Value) -> Attempt<bool> {
        for place in (0..self.paths.waiting.len()).rev().take(CONDITIONS_ASKED) {
            let condition = self.paths.waiting[place].condition;
            if is_finite(test) && is_finite(condition) {
                let (own, other) = (self.tables().scope(test), self.tables().scope(condition));
                if own.iter().any(|variable| other.contains(variable)) && self.tabulator.are_narrow(&[test, condition])
                {
                    test = self.select(cx, condition, Value::FALSE, test)?;
                }
            }
        }
        Ok(test.same(Value::FALSE))
    }

    /// Notes that the runs on the running path fault where `test` holds.
    #[inline]
    pub fn fault_if(&mut self, cx: &mut Context, test: Value) -> Attempt {
        if test.same(Value::FALSE) {
            return Ok(());
        }
        self.note_effect();
        if !self.excludes(cx, test)? {
            let guard = self.guard(cx)?;
            let faults = self.and(cx, guard, test)?;
            if faults.same(Value::TRUE) {
                return Err(Obstacle::Unsupported);
            }
            self.faults.push(faults);
        }
        Ok(())
    }

    pub(super) fn branch(&mut self, machine: &mut Machine, test: Value) -> Attempt {
        let is_in_doubt = std::mem::take(&mut self.paths.is_memory_in_doubt);
        let test = self.truth(&mut machine.cx, test)?;
        if !test.is_symbolic() {
            machine.take_branch(test.is_truthy());
            return Ok(());
        }
        let fails = self.not(&mut machine.cx, test)?;
        for (impossible, truth) in [(test, false), (fails, true)] {
            if self.excludes(&mut machine.cx, impossible)? {
                self.note_effect();
                machine.take_branch(truth);
                return Ok(());
            }
        }
        let pc = machine.pc();
        machine.take_branch(false);
        let alternative = self.paths.suspended(machine, fails);
        machine.jump(pc + 1);
        self.park(machine, alternative)?;
        self.paths.effects += u64::from(is_in_doubt);
        Ok(())
    }

    /// Runs the next instruction on one case of an operand, and leaves a path to wait for the others.
    ///
    /// With `is_key`, the operand is the arguments of a `mem` function, and the cases stay apart until that returns.
    pub(super) fn split(&mut self, machine: &mut Machine, is_key: bool) -> Attempt {
        let operands = machine.operands();
        let is_inspected =
            |&index: &usize| machine.cx.heap.hides(operands[index], machine.strictness(&operands, index));
        let operand = operands[(0..operands.len()).find(is_inspected).ok_or(Obstacle::Unsupported)?];
        let Cases { of, next } = match self.paths.cases.take() {
            Some(cases) => cases,
            None => Cases { of: self.flattened(&mut machine.cx, operand)?, next: 0 },
        };
        let cases = self.tables().rows(&of).0;
        let (case, is_last) = (cases[next], next + 1 == cases.len());
        if machine.cx.heap.holds_symbolic(case) {
            return Err(Obstacle::Unsupported);
        }
        if !is_last {
            let is_case = self.is_case(&mut machine.cx, of, case)?;
            let is_other = self.not(&mut machine.cx, is_case)?;
            let mut others = self.paths.suspended(machine, is_other);
            let last = if is_key { last_of_call(&machine.code.program, machine.pc()) } else { machine.pc() };
            others.place.rank = 2 * last + 1;
            others.cases = Some(Cases { of, next: next + 1 });
            self.park(machine, others)?;
        }

        let mut replacements = vec![[operand, case]];
        if is_key {
            // The function may be inlined, and take its arguments from registers of their own.
            pair_parts(&machine.cx.heap, &mut replacements);
            // Such a register may also be a capture of the function, unless its value is newer than the function.
            let parts = self.tabulator.parts(&machine.cx.heap, operand)?;
            let newest = |&part: &Value| self.tables().scope(part).last().map_or(0, |&variable| variable as usize);
            if parts.iter().map(newest).any(|variable| variable < self.paths.variables_before_cells) {
                self.note_effect();
            }
        }
        let mut registers = machine.live_values();
        for register in &mut registers {
            *register = replacements.iter().find(|pair| pair[0].same(*register)).map_or(*register, |pair| pair[1]);
        }
        machine.go_to(machine.pc(), &registers);
        Ok(())
    }

    /// Merges the running path with the one that it has met, or lets that run instead.
    pub fn switch(&mut self, machine: &mut Machine) -> Attempt {
        let Some(mut next) = self.paths.pop() else { return Ok(()) };
        let mut running = self.paths.suspended(machine, Value::TRUE);
        self.paths.catch_up(&mut machine.cx.heap, &mut next, running.state);
        if next.place == running.place {
            if !self.merge(&mut machine.cx, &mut next, &mut running)? {
                self.park(machine, next)?;
            }
            self.paths.resume(machine, running);
        } else {
            running.condition = self.not(&mut machine.cx, next.condition)?;
            self.park(machine, running)?;
            self.paths.resume(machine, next);
        }
        machine.pin();
        Ok(())
    }

    /// Ends the running path, and resumes the next if any has yet to end. One that `is_dead` needs no place in the list.
    pub fn end_path(&mut self, machine: &mut Machine, is_dead: bool) -> Attempt<bool> {
        let Some(mut next) = self.paths.pop().filter(|next| next.place != END) else { return Ok(false) };
        self.note_effect();
        self.paths.catch_up(&mut machine.cx.heap, &mut next, machine.cx.state);
        if !is_dead {
            let condition = self.not(&mut machine.cx, next.condition)?;
            let (registers, state) = (Items::new(), RunState::EMPTY);
            let callers = Value::NIL;
            self.park(
                machine,
                Path { condition, place: END, pc: 0, callers, registers, state, effects: 0, cases: None },
            )?;
        }
        self.paths.resume(machine, next);
        machine.pin();
        Ok(true)
    }

    /// Puts `path` in the list, as if it came last, and then moves it to its place or merges it.
    fn park(&mut self, machine: &mut Machine, mut path: Path) -> Attempt {
        self.tabulator.spend(WORK_PER_SWITCH)?;
        let cx = &mut machine.cx;
        let mut passed = Vec::new();
        let may_merge = |other: &Path, path: &Path| other.place == path.place && path.cases.is_none();
        while self.paths.waiting.last().is_some_and(|other| other.place < path.place || may_merge(other, &path)) {
            let Some(mut other) = self.paths.pop() else { break };
            if other.place < path.place {
                path.condition = self.select(cx, other.condition, Value::FALSE, path.condition)?;
                passed.push(other);
                continue;
            }
            if other.place != END {
                self.paths.catch_up(&mut cx.heap, &mut other, path.state);
            }
            if !self.merge(cx, &mut other, &mut path)? {
                // It is `other` that has been put off, and that moves on.
                passed.push(std::mem::replace(&mut path, other));
            }
        }
        self.paths.waiting.push(path);
        self.paths.waiting.extend(passed.into_iter().rev());
        machine.pin();
        Ok(())
    }

    /// Merges `first` into `second`, which comes next in the list. Where it cannot, it puts `first` off to a later round.
    fn merge(&mut self, cx: &mut Context, first: &mut Path, second: &mut Path) -> Attempt<bool> {
        let test = first.condition;
        let merged = self.select_state(cx, test, first.state, second.state).and_then(|state| {
            let pairs = first.registers.iter().zip(&second.registers);
            Ok((state, pairs.map(|(&yes, &no)| self.select(cx, test, yes, no)).collect::<Attempt<Items>>()?))
        });
        match merged {
            Ok((state, registers)) => (second.state, second.registers) = (state, registers),
            Err(Obstacle::Wide) if self.paths.rounds < MOST_ROUNDS => {
                self.note_effect();
                self.paths.rounds += 1;
                first.place.round = self.paths.rounds;
                return Ok(false);
            }
            Err(obstacle) => return Err(obstacle),
        }
        second.condition = self.select(cx, test, Value::TRUE, second.condition)?;
        Ok(true)
    }
}

/// The last instruction of the call, inlined or not, that the one at `pc` is in.
fn last_of_call(program: &Program, pc: usize) -> usize {
    let end = program.function_at(pc).code.end;
    let Some(call) = &program.instructions[pc].origin.caller else { return end };
    let is_inside = |&other: &usize| {
        let mut callers = program.instructions[other].origin.chain().filter_map(|origin| origin.caller.as_ref());
        callers.any(|caller| Arc::ptr_eq(caller, call))
    };
    (pc..end).rfind(is_inside).unwrap_or(pc)
}

/// Adds, for each pair of a value and one case of it, the pairs of their parts that differ.
fn pair_parts(heap: &Heap, pairs: &mut Vec<[Value; 2]>) {
    let mut done = 0;
    while let Some(&[whole, case]) = pairs.get(done) {
        if whole.is_compound() && heap.holds_symbolic(whole) {
            let parts = heap.live_cells(whole).into_iter().zip(heap.live_cells(case));
            pairs.extend(parts.filter(|&(part, _)| heap.holds_symbolic(part)).map(<[Value; 2]>::from));
        }
        done += 1;
    }
}
