//! The state of one run, and how a backend drives it.

use smallvec::SmallVec;

use super::fixed::Fixed;
use super::memo::Memo;
use super::op::{COUNTED_SITES, Executable};
use super::outcomes::Outcomes;
use crate::compile::{Instruction, Join, Kind, Register, Slot};
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::library::{Context, RunState};
use crate::shortcut::ShortcutsUsed;
use crate::value::{Importer, Nursery, Roots, Stack, Tag, Value};

/// What a draw or an observation counts for. A backend may keep a record of each, so they cost more than a call.
pub(super) const STEPS_PER_CHOICE: u64 = 50;
/// What a built-in counts for against the limit, unless an op does its work.
pub(super) const SURCHARGE_PER_BUILTIN: u64 = 4;
const STEPS_BETWEEN_CHECKS: u64 = 1 << 16;

/// Why a run has stopped.
#[derive(Clone, Copy, Debug)]
pub enum Pause {
    /// It needs a value from this built-in distribution: [`Machine::give`] it.
    Draw(Value),
    /// It needs one of `options`.
    Decide {
        seen: Value,
        options: Value,
    },
    /// It has come round a loop, where it may meet other runs. Joins with a lesser place are to be passed first.
    Join {
        join: Join,
        place: usize,
    },
    /// It needs the next row of the stream.
    Await,
    /// The next instruction would inspect a symbolic value. Only a machine that is tracing stops for that.
    Symbolic,
    /// It has met impossible evidence.
    Dead(Death),
    Done(Value),
}

/// Where a run died.
#[derive(Clone, Copy, Debug)]
pub struct Death {
    pub pc: usize,
    /// What was observed.
    pub value: Value,
}

/// What a backend wants of a run.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    /// The least kind of join to pause at, if any.
    pub joins: Option<Join>,
    pub predicts: bool,
    /// Whether `decide` and `feature` have a meaning.
    pub agent: bool,
    /// Whether features with plain names go to [`Machine::features`]. The rest are counted in the run's state.
    pub lists_features: bool,
    /// The `decide` that an agent's run has passed, after which evidence is a fault.
    pub decided: Option<usize>,
    /// Whether the run may hold symbolic values.
    pub tracing: bool,
    /// Whether such a run's predictions need no step of their own.
    pub passes_predictions: bool,
    pub evidence: Evidence,
    /// Whether to observe a number outside a support is a fault whose help names that, and not a death.
    pub names_supports: bool,
}

/// The evidence that weighs a run. It passes over the rest.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Evidence {
    #[default]
    All,
    Conditions,
    None,
}

impl Evidence {
    /// False only for an instruction that is evidence, and is to be passed over.
    #[inline]
    pub fn includes(self, kind: &Kind) -> bool {
        match self {
            Evidence::All => true,
            Evidence::Conditions => !matches!(kind, Kind::Observe | Kind::Factor),
            Evidence::None => !matches!(kind, Kind::Observe | Kind::Factor | Kind::Condition),
        }
    }
}

/// The label of a run's own value. No program can write it.
pub const RESULT: Value = Value::raw(0);

#[derive(Clone, Copy, Debug)]
pub struct Predicted {
    pub label: Value,
    /// How many times the run had predicted the label before.
    pub index: usize,
    pub value: Value,
    /// [`Machine::log_weight`] at the time.
    pub log_weight: f64,
}

/// How far a run has come. It rides beside a frozen run, and is no part of its identity.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub steps: u64,
    pub(super) visits: [u32; COUNTED_SITES],
}

impl Counters {
    pub(super) fn since(self, earlier: Counters) -> Counters {
        Counters {
            steps: self.steps - earlier.steps,
            visits: std::array::from_fn(|site| self.visits[site] - earlier.visits[site]),
        }
    }

    /// With the count of steps started anew.
    pub fn renewed(self) -> Counters {
        Counters { steps: 0, ..self }
    }

    /// How many times the run has met evidence.
    pub fn visits(self) -> u64 {
        self.visits.iter().copied().map(u64::from).sum()
    }
}

/// A call that waits for its callee.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub pc: u32,
    pub target: Register,
    pub base: usize,
}

/// The memory of a machine, to lend to the next machine for the same program.
#[derive(Default)]
pub struct Scratch {
    pub nursery: Nursery,
    pub importer: Importer,
    /// The program's constants backwards, and then the registers of each call.
    pub(super) stack: Stack,
    pub memo: Memo,
    pub(super) calls: Vec<Waiting>,
    pub(super) arguments: Vec<Value>,
    pub(super) predictions: Vec<Predicted>,
    pub(super) features: ListedFeatures,
}

/// Names, each with the amount that one `feature` has counted. None has cells, so they are no roots.
#[derive(Default)]
pub struct ListedFeatures(pub Vec<(Value, f64)>);

impl ListedFeatures {
    /// A loop that counts without end must not fill the memory.
    const MOST: usize = 256;

    /// Adds a finite amount under a keyword or an integer, if there is room.
    #[inline]
    pub(super) fn add(&mut self, name: Value, amount: Value) -> Option<()> {
        let amount = amount.as_float().or(amount.as_int().map(|whole| whole as f64))?;
        let is_plain = (name.is(Tag::Keyword) || name.is(Tag::Int)) && !name.is_suspect();
        (is_plain && amount.is_finite() && self.0.len() < Self::MOST).then(|| self.0.push((name, amount)))
    }
}

pub struct Machine<'a> {
    pub code: &'a Executable,
    pub cx: Context<'a>,
    pub mode: Mode,
    pub(super) shortcuts: &'a ShortcutsUsed,
    /// The label and index of a prediction at which every run is to end.
    pub cut: Option<&'a (Datum, usize)>,
    pub fixed: Fixed<'a>,
    /// What earlier inferences on the same code have remembered.
    pub memos: &'a [Outcomes],
    /// The evidence met since the run was started or thawed.
    pub log_weight: f64,
    /// Whether there was any.
    pub observed: bool,
    /// The rounds of loops and recursions that may draw, since the same time or since a backend took them.
    pub rounds: u32,
    /// The steps so far that depend on what the machine happens to remember, and so on the number of threads.
    pub unsteady_steps: u64,
    /// The values below this place in the nursery are the backend's, and collection leaves them where they are.
    pub(super) floor: usize,
    /// Where the innermost region starts.
    pub(super) region: usize,
    pub(super) pc: usize,
    pub(super) base: usize,
    pub(super) memory: Scratch,
    /// The frames below those on the stack, as a list. Each thaws when it is returned to.
    pub(super) frozen: Value,
    pub(super) visits: [u32; COUNTED_SITES],
    /// The cells that every run starts with, which it never drops.
    pub(super) initial: RunState,
    pub(super) check_at: u64,
    pub(super) collect_at: usize,
    max_steps: u64,
    nursery_size: usize,
}

impl<'a> Machine<'a> {
    /// Each run starts in the state that `cx` has now. The nursery is collected when it has grown by `nursery_size`.
    pub fn new(
        code: &'a Executable,
        mut cx: Context<'a>,
        mut memory: Scratch,
        max_steps: u64,
        nursery_size: usize,
        shortcuts: &'a ShortcutsUsed,
    ) -> Self {
        if memory.stack.size() == 0 {
            memory.stack.resize(code.bottom() + 2 * code.largest_frame);
            let mut slots = memory.stack.slots();
            code.program.constants.iter().rev().enumerate().for_each(|(position, &value)| slots.set(position, value));
        }
        cx.heap.keeps_order = code.program.keeps_order;
        let top = cx.heap.top();
        let mut machine = Machine {
            code,
            initial: cx.state,
            cx,
            mode: Mode::default(),
            shortcuts,
            cut: None,
            fixed: Fixed::default(),
            memos: &[],
            log_weight: 0.0,
            observed: false,
            rounds: 0,
            unsteady_steps: 0,
            floor: top,
            region: 0,
            pc: 0,
            base: 0,
            memory,
            frozen: Value::NIL,
            visits: Default::default(),
            check_at: 0,
            collect_at: 0,
            max_steps,
            nursery_size,
        };
        machine.start();
        machine
    }

    pub fn into_scratch(self) -> Scratch {
        Scratch { nursery: self.cx.heap.into_nursery(), ..self.memory }
    }

    /// Begins a new run.
    pub fn start(&mut self) {
        self.reset(Counters::default());
        (self.pc, self.frozen, self.cx.state) = (0, Value::NIL, self.initial);
    }

    /// Begins a new run that calls a closure of the program, with `cells` in place of the initial ones.
    pub fn start_call(&mut self, closure: Value, arguments: &[Value], cells: Value) -> Result<()> {
        self.start();
        self.cx.state.cells = cells;
        self.replace_frame(closure, arguments)
    }

    #[inline]
    pub(super) fn reset(&mut self, counters: Counters) {
        self.memory.calls.clear();
        self.memory.predictions.clear();
        self.memory.memo.note_effect();
        self.base = self.code.bottom();
        (self.log_weight, self.observed, self.rounds) = (0.0, false, 0);
        (self.cx.steps, self.cx.surcharge, self.visits) = (counters.steps, 0, counters.visits);
        self.check_at = self.max_steps.min(self.cx.steps + STEPS_BETWEEN_CHECKS);
        self.collect_at = self.cx.heap.top() + self.nursery_size;
    }

    /// Runs until the next pause.
    #[inline(always)]
    pub fn run(&mut self) -> Result<Pause> {
        // The commonest pauses are read a field at a time, as they were written. To copy one whole would stall.
        match self.run_fast() {
            Ok(Some(Pause::Draw(dist))) => Ok(Pause::Draw(dist)),
            Ok(Some(Pause::Join { join, place })) => Ok(Pause::Join { join, place }),
            stopped => self.run_on(stopped),
        }
    }

    fn run_on(&mut self, mut stopped: Result<Option<Pause>>) -> Result<Pause> {
        loop {
            if let Ok(None) = stopped {
                stopped = self.step();
            }
            match stopped {
                Ok(Some(pause)) => return Ok(pause),
                Ok(None) => {}
                Err(fault) => self.recover(fault)?,
            }
            stopped = self.run_fast();
        }
    }

    /// Runs until the next pause, or as far as an instruction that is left for [`Machine::step`].
    #[inline]
    pub fn run_to_step(&mut self) -> Result<Option<Pause>> {
        self.mode.passes_predictions = true;
        let pause = self.run_fast();
        self.mode.passes_predictions = false;
        pause.or_else(|fault| self.recover(fault).map(|()| None))
    }

    /// Does one instruction of what [`Machine::run`] would.
    #[inline]
    pub fn step_or_recover(&mut self) -> Result<Option<Pause>> {
        self.step().or_else(|fault| self.recover(fault).map(|()| None))
    }

    /// Goes to another instruction of the running function, whose live registers have their values.
    #[inline]
    pub fn jump(&mut self, pc: usize) {
        self.pc = pc;
    }

    /// Puts `value` in the register that is operand `index` of the next instruction.
    pub fn set_operand(&mut self, index: usize, value: Value) {
        if let Some(register) = self.instruction().operands[index].as_register() {
            self.memory.stack.slots().set(self.base + register as usize, value);
        }
    }

    /// Copies what is young in the values that `roots` holds to `outbox`, as [`Importer::post`] does for a merge.
    pub fn post(&mut self, outbox: &mut Nursery, mut roots: impl Roots) {
        roots.visit(&mut |value| *value = self.memory.importer.post(&self.cx.heap, outbox, *value, true));
    }

    /// Finishes the instruction that the run has paused at, with `value` as its result.
    #[inline]
    pub fn give(&mut self, value: Value) {
        if let Some(target) = self.instruction().target {
            self.memory.stack.slots().set(self.base + target as usize, value);
        }
        self.pc += 1;
    }

    /// Finishes the branch that the run has paused at, as if its test were `truth`.
    #[inline]
    pub fn take_branch(&mut self, truth: bool) {
        self.pc = self.instruction().kind.destination().filter(|_| !truth).unwrap_or(self.pc + 1);
    }

    /// The instruction that is next, or that waits for its result.
    #[inline]
    pub fn instruction(&self) -> &'a Instruction {
        &self.code.program.instructions[self.pc]
    }

    pub fn pc(&self) -> usize {
        self.pc
    }

    /// The values of the operands of [`Machine::instruction`].
    #[inline]
    pub fn operands(&self) -> SmallVec<[Value; 4]> {
        let slots = &self.instruction().operands[..];
        if slots.len() > 4 {
            return self.each_operand().collect();
        }
        let few = std::array::from_fn(|at| slots.get(at).map_or(Value::NIL, |&slot| self.read(slot)));
        SmallVec::from_buf_and_len(few, slots.len())
    }

    #[inline(always)]
    pub fn each_operand(&self) -> impl Iterator<Item = Value> {
        self.instruction().operands.iter().map(|&slot| self.read(slot))
    }

    #[inline(always)]
    pub(super) fn read(&self, slot: Slot) -> Value {
        self.memory.stack.get(slot.position(self.code.bottom(), self.base))
    }

    /// What the run has predicted since it was started or thawed.
    #[inline]
    pub fn predictions(&mut self) -> &mut Vec<Predicted> {
        &mut self.memory.predictions
    }

    /// What has been listed since this was last emptied.
    #[inline]
    pub fn features(&mut self) -> &mut Vec<(Value, f64)> {
        &mut self.memory.features.0
    }

    /// The heap, with what copies out of it, and the predictions.
    #[inline]
    pub fn parts(&mut self) -> (&mut crate::value::Heap<'a>, &mut Importer, &mut Vec<Predicted>) {
        (&mut self.cx.heap, &mut self.memory.importer, &mut self.memory.predictions)
    }

    #[inline]
    pub fn counters(&self) -> Counters {
        Counters { steps: self.cx.steps, visits: self.visits }
    }

    #[inline]
    pub(super) fn travel(&mut self, distance: Counters) {
        self.cx.steps = self.cx.steps.saturating_add(distance.steps);
        self.visits = std::array::from_fn(|site| self.visits[site].saturating_add(distance.visits[site]));
    }

    /// Does `work`, in which a run may take no more than so many `steps`.
    pub fn within_steps<T>(&mut self, steps: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let usual = self.max_steps;
        self.max_steps = usual.min(steps);
        let result = work(self);
        self.max_steps = usual;
        result
    }

    /// Checks the limits, and collects the nursery if it is due. No instruction may be under way.
    pub(super) fn keep_house(&mut self) -> Result<()> {
        if self.cx.heap.top() > self.collect_at {
            self.collect()?;
        }
        if self.cx.steps.saturating_add(self.cx.surcharge) >= self.max_steps {
            let message = format!("one run has taken {} steps, and may never end", self.max_steps);
            let help = "check that each loop and recursion moves towards its end, or raise --max-steps";
            return Err(Fault::of_kind(FaultKind::Limit, message).help(help));
        }
        if self.cx.steps >= self.check_at {
            self.check_at = self.max_steps.min(self.cx.steps + STEPS_BETWEEN_CHECKS);
            if self.cx.server.should_stop() {
                return Err(Fault::interrupted());
            }
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        let Machine { code, cx, memory, frozen, .. } = self;
        let allocated = cx.heap.top() - self.floor;
        let running = (code.program.live_before(self.pc), self.base);
        let waiting = memory.calls.iter().map(|call| (code.program.live_across(call.pc as usize), call.base));
        memory.importer.collect(&mut cx.heap, self.floor, |keep| {
            for (registers, base) in waiting.chain([running]) {
                for position in registers.iter().map(|&register| base + register as usize) {
                    let mut value = memory.stack.get(position);
                    keep(&mut value);
                    memory.stack.slots().set(position, value);
                }
            }
            let predicted =
                memory.predictions.iter_mut().flat_map(|predicted| [&mut predicted.label, &mut predicted.value]);
            predicted.chain([frozen, &mut cx.state.store, &mut cx.state.cells, &mut cx.state.counts]).for_each(keep);
        });
        let live = cx.heap.top() - self.floor;
        cx.steps += allocated as u64 / 8;
        cx.surcharge += 2 * live as u64;
        self.unsteady_steps = self.unsteady_steps.wrapping_add(allocated as u64 / 8);
        // Without room to double, nearly all the time would go to collecting.
        cx.heap.reserve(live + self.base)?;
        let due = self.nursery_size.max(2 * (live + memory.calls.len() + memory.predictions.len()));
        self.collect_at = (cx.heap.top() + due).min(cx.heap.room());
        Ok(())
    }
}
