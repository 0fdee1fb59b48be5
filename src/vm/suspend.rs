//! A paused run as a value: a list of frames that hold their live registers and nothing else.
//!
//! Callers thaw only when they are returned to, so freezing and thawing cost the top frame, at any depth.

use super::machine::{Counters, Machine};
use super::op::Executable;
use crate::compile::Register;
use crate::library::{self, RunState};
use crate::value::{Heap, Items, Tag, Value};

/// Whether a frozen run is about to do an instruction, or waits for its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resume {
    Before,
    Across,
}

impl Resume {
    /// That of a run which waits for a value of `dist`, if there is one.
    #[inline]
    pub fn at(dist: Option<Value>) -> Resume {
        if dist.is_some() { Resume::Across } else { Resume::Before }
    }
}

/// The top frame holds the run's state after its registers.
const STATE_CELLS: usize = 3;

impl Value {
    /// The instruction that a frame is at.
    #[inline]
    pub fn frame_pc(self) -> usize {
        self.extra() / 2
    }
}

impl Heap<'_> {
    /// The frame below `frame`, or nil.
    #[inline]
    pub fn caller(&self, frame: Value) -> Value {
        self.cells(frame)[0]
    }

    /// The map from each label to how often a frozen run has predicted it.
    #[inline]
    pub fn counts_of(&self, run: Value) -> Value {
        self.state_of(run).counts
    }

    #[inline]
    pub fn state_of(&self, run: Value) -> RunState {
        let state = &self.cells(run)[run.width() - STATE_CELLS..];
        RunState { store: state[0], cells: state[1], counts: state[2] }
    }

    /// The values of a frame's live registers, in their order. In the top frame, the run's state follows them.
    pub fn registers(&self, frame: Value) -> &[Value] {
        &self.cells(frame)[1..]
    }

    /// A frame that waits for the call at `pc`. With a `state`, it is the top one of a run that is about to do `pc`.
    pub fn frame(&mut self, caller: Value, pc: usize, registers: &[Value], state: Option<RunState>) -> Value {
        let start = self.top();
        self.push(caller);
        self.extend(registers.iter().copied());
        self.extend(state.into_iter().flat_map(|state| [state.store, state.cells, state.counts]));
        let resume = if state.is_some() { Resume::Before } else { Resume::Across };
        self.finish(Tag::Frame, start).with_extra(2 * pc + resume as usize)
    }

    /// A frozen run with another store.
    pub fn with_store(&mut self, run: Value, store: Value) -> Value {
        self.with_cell(run, run.width() - STATE_CELLS, store)
    }
}

impl Executable {
    #[inline]
    fn live(&self, pc: usize, resume: Resume) -> &[Register] {
        match resume {
            Resume::Before => self.program.live_before(pc),
            Resume::Across => self.program.live_across(pc),
        }
    }
}

impl Machine<'_> {
    /// The run as a value. The machine can go on with it, too.
    #[inline(always)]
    pub fn freeze(&mut self, resume: Resume) -> Value {
        self.freeze_callers();
        if self.has_made_cells() {
            self.drop_unreachable_cells(resume);
        }
        let RunState { store, cells, counts } = self.cx.state;
        self.frame(self.pc, resume, self.base, &[store, cells, counts])
    }

    /// Whether the run has cells that it did not start with.
    #[inline]
    pub fn has_made_cells(&self) -> bool {
        self.cx.state.cells.width() > 0 && self.cx.state.cells.entry_count() > self.initial.cells.entry_count()
    }

    /// The frames below the running function's, as a list.
    #[inline(always)]
    pub fn freeze_callers(&mut self) -> Value {
        if !self.memory.calls.is_empty() {
            self.freeze_calls();
        }
        self.frozen
    }

    #[inline(never)]
    fn freeze_calls(&mut self) {
        for call in 0..self.memory.calls.len() {
            let call = self.memory.calls[call];
            self.frozen = self.frame(call.pc as usize, Resume::Across, call.base, &[]);
        }
        self.memory.calls.clear();
    }

    #[inline(always)]
    fn frame(&mut self, pc: usize, resume: Resume, base: usize, state: &[Value]) -> Value {
        let (heap, stack) = (&mut self.cx.heap, self.memory.stack.slots());
        let start = heap.top();
        heap.push(self.frozen);
        heap.extend(self.code.live(pc, resume).iter().map(|&register| stack.get(base + register as usize)));
        heap.extend(state.iter().copied());
        heap.finish(Tag::Frame, start).with_extra(2 * pc + resume as usize)
    }

    /// The table of a `mem` function that no longer exists must not keep runs apart.
    #[inline(never)]
    fn drop_unreachable_cells(&mut self, resume: Resume) {
        let registers = self
            .code
            .live(self.pc, resume)
            .iter()
            .map(|&register| self.memory.stack.get(self.base + register as usize));
        let roots = [self.cx.state.store, self.frozen].into_iter().chain(registers).collect();
        self.cx.state.cells =
            library::reachable_cells(&mut self.cx.heap, self.cx.state.cells, self.initial.cells, roots);
    }

    /// Takes up a result of [`Machine::freeze`]. If it was frozen [`Resume::Across`], [`Machine::give`] comes next.
    #[inline]
    pub fn thaw(&mut self, run: Value, counters: Counters) {
        self.reset(counters);
        self.take_up(run);
    }

    /// Goes on with `run` in place of the machine's own, which has just been frozen. Its evidence and predictions stay.
    #[inline]
    pub fn take_up(&mut self, run: Value) {
        self.thaw_frame(run);
        self.cx.state = self.cx.heap.state_of(run);
    }

    #[inline]
    pub(super) fn thaw_frame(&mut self, frame: Value) {
        let cells = self.cx.heap.cells(frame);
        (self.pc, self.base, self.frozen) = (frame.frame_pc(), self.code.bottom(), cells[0]);
        let resume = if frame.extra() % 2 == Resume::Before as usize { Resume::Before } else { Resume::Across };
        let mut stack = self.memory.stack.slots();
        for (&register, &value) in self.code.live(self.pc, resume).iter().zip(&cells[1..]) {
            stack.set(self.base + register as usize, value);
        }
    }

    /// The values of the running function that the next instruction, or any after it, can use.
    pub fn live_values(&self) -> Items {
        let live = self.code.program.live_before(self.pc);
        live.iter().map(|&register| self.memory.stack.get(self.base + register as usize)).collect()
    }

    /// Goes to another instruction of the running function, with these as its [`Machine::live_values`].
    pub fn go_to(&mut self, pc: usize, values: &[Value]) {
        let mut stack = self.memory.stack.slots();
        for (&register, &value) in self.code.program.live_before(pc).iter().zip(values) {
            stack.set(self.base + register as usize, value);
        }
        self.pc = pc;
    }

    /// The instruction that is next, and then each call that waits, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = usize> {
        let frozen =
            std::iter::successors(Some(self.frozen), |&frame| (!frame.is_nil()).then(|| self.cx.heap.caller(frame)));
        let frozen = frozen.take_while(|frame| !frame.is_nil()).map(Value::frame_pc);
        [self.pc].into_iter().chain(self.memory.calls.iter().rev().map(|call| call.pc as usize)).chain(frozen)
    }
}
