//! Remembers what the stretches between a `Recall` and its `Remember` did, by their inputs.
//!
//! Any effect ends the stretches that are open, and nothing is remembered of them. A run goes on alike whether its look-up
//! hits or misses, down to the bits of its weight and its count of steps, so it does not matter which thread has it.

use super::machine::{Counters, Death, Evidence, Machine, Pause};
use super::outcomes::{End, Outcome, Outcomes};
use crate::compile::{Kind, Stretch};
use crate::fault::Result;
use crate::library::{Builtin, Operator};
use crate::shortcut::Shortcut;
use crate::value::{Identity, Value};

/// The table is emptied once it has this share of the cells that the nursery may have.
const SHARE_OF_ROOM: usize = 8;
/// A site is judged on this many look-ups, or once it has lost so many cells. If they have not paid, it rests for twice as
/// many calls as the last time.
const TRIAL: u32 = 256;
const MOST_LOSS: usize = 1 << 14;
const LONGEST_REST: u32 = 1 << 16;
/// What a look-up costs beside the cells of its key, and an entry beside its own, in cells. So many cells cost one step.
const CELLS_PER_LOOK_UP: usize = 16;
const CELLS_PER_ENTRY: usize = 64;
const CELLS_PER_STEP: usize = 4;
/// What it costs to keep one cell of a key, and to pack one of a result.
const CELLS_PER_KEPT_CELL: usize = 3;
const CELLS_PER_PACKED_CELL: usize = 10;

#[derive(Default)]
pub struct Memo {
    outcomes: Outcomes,
    cells: usize,
    /// By number.
    sites: Vec<Site>,
    /// The stretches that have had no effect so far, from the outermost, and their keys.
    open: Vec<Open>,
    keys: Vec<Identity>,
    /// The steps that hits have spared, less those that entries have cost. It wraps round.
    spared: u64,
}

#[derive(Clone, Copy, Default)]
struct Site {
    /// Of the present trial. The cost and the gain are in cells.
    tries: u32,
    hits: u32,
    cost: usize,
    gain: usize,
    /// The calls left before the next trial, and those between the last two.
    resting: u32,
    rest: u32,
}

/// The run as it was when a stretch began.
#[derive(Clone, Copy)]
struct Open {
    stretch: Stretch,
    site: usize,
    /// Its `Remember`, and the registers of its call.
    end: usize,
    base: usize,
    /// Where its key starts, if its inputs are small enough for one.
    key: Option<usize>,
    log_weight: f64,
    observed: bool,
    counters: Counters,
    unsteady_steps: u64,
}

impl Memo {
    /// Takes out all that it remembers.
    pub fn take_outcomes(&mut self) -> Outcomes {
        self.cells = 0;
        std::mem::take(&mut self.outcomes)
    }

    /// To be called at any effect but evidence. None can come inside a stretch that weighs.
    #[inline(always)]
    pub(super) fn note_effect(&mut self) {
        self.open.clear();
    }

    /// The same, for a built-in that may have an effect, and has given `result`.
    #[inline(always)]
    pub(super) fn note_effect_of(&mut self, builtin: &Builtin, result: &Result<Value>) {
        let finds_no_table =
            || builtin.operator == Some(Operator::MemoizedTable) && matches!(result, Ok(table) if table.is_nil());
        if !self.is_idle() && !finds_no_table() {
            self.note_effect();
        }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether the `Remember` at `pc` has a stretch to end, in the call whose registers start at `base`.
    #[inline(always)]
    pub(super) fn ends_at(&self, pc: usize, base: usize) -> bool {
        self.open.last().is_some_and(|open| open.end == pc && open.base == base)
    }

    /// Counts a call at a site that is not to be looked up, unless it is to be.
    #[inline(always)]
    pub(super) fn rests(&mut self, site: usize) -> bool {
        self.sites.get_mut(site).filter(|site| site.resting > 0).map(|site| site.resting -= 1).is_some()
    }

    fn judge(&mut self, site: usize) {
        let Site { tries, hits, cost, gain, rest, .. } = self.sites[site];
        if tries >= TRIAL || cost > gain.saturating_add(MOST_LOSS) {
            let rest = if hits > 0 && gain >= cost { 0 } else { (2 * rest).clamp(TRIAL, LONGEST_REST) };
            self.sites[site] = Site { resting: rest, rest, ..Site::default() };
        }
    }
}

impl Machine<'_> {
    /// Skips the stretch that starts here, if its outcome is known.
    pub(super) fn recall(&mut self, stretch: Stretch) -> Option<Pause> {
        let (site, end) = self.code.stretch_at(self.pc);
        let is_passed_over = match stretch {
            Stretch::Memoized => false,
            Stretch::Pure => self.mode.tracing || self.memory.memo.rests(site),
            Stretch::Weighing => self.mode.tracing || self.mode.agent || self.mode.evidence != Evidence::All,
        };
        if is_passed_over {
            self.pc += 1;
            return None;
        }
        let is_wanted = stretch != Stretch::Weighing || !self.memory.memo.rests(site);
        self.look_up_or_open(stretch, (site, end), is_wanted)
    }

    fn look_up_or_open(&mut self, stretch: Stretch, (site, end): (usize, usize), is_wanted: bool) -> Option<Pause> {
        let key = if is_wanted { self.spell_key(site) } else { None };
        let memo = &mut self.memory.memo;
        let Some(outcome) = key.and_then(|start| memo.outcomes.get(self.memos, &memo.keys[start..])) else {
            let Machine { base, log_weight, observed, unsteady_steps, .. } = *self;
            let counters = self.counters();
            let open = Open { stretch, site, end, base, key, log_weight, observed, counters, unsteady_steps };
            self.memory.memo.open.push(open);
            // Evidence is summed from zero, so that a hit and a miss give the same bits.
            if stretch == Stretch::Weighing {
                (self.log_weight, self.observed) = (0.0, false);
            }
            self.pc += 1;
            return None;
        };
        self.shortcuts.note(Shortcut::Memo);
        (self.log_weight, self.observed) = (self.log_weight + outcome.log_weight, self.observed | outcome.observed);
        let (distance, result) = match &outcome.end {
            End::Constant(value) => (outcome.distance, Ok(*value)),
            End::Packed(packed) => {
                memo.sites[site].cost += packed.size();
                (outcome.distance, Ok(self.cx.heap.unpack(packed)))
            }
            End::Dead(death) => (outcome.distance, Err(*death)),
        };
        memo.keys.truncate(key.unwrap_or(0));
        memo.spared = memo.spared.wrapping_add(distance.steps);
        memo.sites[site].hits += 1;
        memo.sites[site].gain = memo.sites[site].gain.saturating_add(distance.steps as usize * CELLS_PER_STEP);
        self.travel(distance);
        match result {
            Ok(value) => {
                self.skip_to_end(end, value);
                None
            }
            Err(death) => {
                self.abandon_stretches();
                Some(Pause::Dead(death))
            }
        }
    }

    /// Goes past the `Remember` at `end`, as if the stretch had given `result` with no effect.
    pub fn skip_to_end(&mut self, end: usize, result: Value) {
        self.pc = end;
        if !self.instruction().operands.is_empty() {
            self.set_operand(0, result);
        }
        self.give(Value::TRUE);
    }

    /// Adds the key of the inputs here to those of the open stretches, and gives its start, unless it is too long.
    fn spell_key(&mut self, site: usize) -> Option<usize> {
        let (inputs, memo) = (&self.code.program.instructions[self.pc].operands, &mut self.memory.memo);
        let (stack, heap) = (&self.memory.stack, &self.cx.heap);
        memo.sites.resize(memo.sites.len().max(site + 1), Site::default());
        memo.judge(site);
        if memo.open.is_empty() {
            memo.keys.clear();
        }
        let start = memo.keys.len();
        memo.keys.push(Value::raw(site as u64).identity());
        let fits = inputs.iter().all(|slot| {
            let input = stack.get(slot.position(self.code.bottom(), self.base));
            !(self.mode.tracing && heap.holds_symbolic(input)) && heap.spell(input, Value::is_constant, &mut memo.keys)
        });
        memo.sites[site].tries += 1;
        memo.sites[site].cost += CELLS_PER_LOOK_UP + memo.keys.len() - start;
        if !fits {
            memo.keys.truncate(start);
        }
        fits.then_some(start)
    }

    /// Does the `Remember` that is next, and says whether it has remembered its `result`.
    pub(super) fn remember(&mut self, result: Value) -> bool {
        self.memory.memo.ends_at(self.pc, self.base) && self.close_stretch(Some(Ok(result)))
    }

    /// Ends every open stretch. Only one that weighs is remembered, and only if the run has met this `death` in it.
    pub(super) fn leave_stretches(&mut self, death: Option<Death>) {
        if self.memory.memo.open.last().is_some_and(|open| open.stretch == Stretch::Pure) {
            // One that weighs may lie under it.
            self.memory.memo.open.retain(|open| open.stretch == Stretch::Weighing);
        }
        if self.memory.memo.open.last().is_some_and(|open| open.stretch == Stretch::Weighing) {
            self.close_stretch(death.map(Err));
        }
        self.memory.memo.note_effect();
    }

    /// To be called where a stretch turns out to do more than compute and weigh.
    #[inline]
    pub(super) fn abandon_stretches(&mut self) {
        if !self.memory.memo.is_idle() {
            self.leave_stretches(None);
        }
    }

    fn close_stretch(&mut self, end: Option<Result<Value, Death>>) -> bool {
        let Some(open) = self.memory.memo.open.pop() else { return false };
        let mut distance = self.counters().since(open.counters);
        let work = distance.steps as usize;
        // A memoized function may rely on its hits to end in good time, so those count for no steps.
        if open.stretch == Stretch::Memoized {
            self.unsteady_steps = open.unsteady_steps.wrapping_add(distance.steps);
        }
        distance.steps = distance.steps.saturating_sub(self.unsteady_steps.wrapping_sub(open.unsteady_steps));
        let (mut log_weight, mut observed) = (0.0, false);
        if open.stretch == Stretch::Weighing {
            (log_weight, observed) = (self.log_weight, self.observed);
            (self.log_weight, self.observed) = (open.log_weight + log_weight, open.observed | observed);
        }
        let Some(start) = open.key else { return false };
        let end = match end.filter(|_| open.stretch == Stretch::Weighing || distance.visits() == 0) {
            Some(Ok(value)) if value.is_constant() => Some(End::Constant(value)),
            Some(Ok(value)) => Some(End::Packed(self.cx.heap.pack_as_it_is(value))),
            Some(Err(death)) => death.value.is_constant().then_some(End::Dead(death)),
            None => None,
        };
        let (memo, is_kept) = (&mut self.memory.memo, end.is_some());
        if let Some(end) = end {
            let result_cells = if let End::Packed(packed) = &end { CELLS_PER_ENTRY / 4 + packed.size() } else { 0 };
            if memo.cells > self.cx.heap.room() / SHARE_OF_ROOM {
                memo.outcomes.clear();
                memo.cells = 0;
            }
            memo.cells += memo.keys.len() - start + CELLS_PER_LOOK_UP / 2 + result_cells;
            memo.sites[open.site].cost += CELLS_PER_ENTRY
                + (memo.keys.len() - start) * CELLS_PER_KEPT_CELL
                + result_cells * CELLS_PER_PACKED_CELL;
            memo.spared = memo.spared.wrapping_sub(result_cells as u64);
            // Beside a long computation a look-up costs little, and may well hit once the table has filled.
            memo.sites[open.site].gain += work * CELLS_PER_STEP / 16;
            memo.outcomes.insert(&memo.keys[start..], Outcome { log_weight, observed, distance, end });
        }
        memo.keys.truncate(start);
        is_kept
    }

    /// Whether the run is in a memoized function, and has had no effect there. A hit would pass any join in it.
    pub(super) fn is_in_memoized_call(&self) -> bool {
        let is_unweighed = |open: &Open| open.counters.visits == self.visits;
        self.memory.memo.open.iter().any(|open| open.stretch == Stretch::Memoized && is_unweighed(open))
    }

    /// The instruction that ends the stretch which starts here.
    pub fn end_of_stretch(&self) -> usize {
        self.code.stretch_at(self.pc).1
    }

    /// Recalls or runs the stretch that starts here, whose inputs are concrete, and gives its result and the steps that it
    /// really took. If it has an effect there is none, and the run is spoilt.
    pub fn run_stretch(&mut self) -> Result<Option<(Value, u64)>> {
        let Kind::Recall(stretch) = self.instruction().kind else { return Ok(None) };
        let place = self.code.stretch_at(self.pc);
        let result = self.code.program.instructions[place.1].operands.first().copied();
        let (base, before, spared) = (self.base, self.counters(), self.memory.memo.spared);
        let was_tracing = std::mem::replace(&mut self.mode.tracing, false);
        self.memory.memo.note_effect();
        let mut pause = Ok(self.look_up_or_open(stretch, place, true));
        let mut has_ended = self.memory.memo.is_idle();
        while matches!(pause, Ok(None)) && !self.memory.memo.is_idle() {
            pause = self.run_fast();
            if matches!(pause, Ok(None)) && !self.memory.memo.is_idle() {
                has_ended = self.memory.memo.ends_at(place.1, base) && (self.pc, self.base) == (place.1, base);
                pause = self.step_or_recover();
            }
        }
        self.mode.tracing = was_tracing;
        let distance = self.counters().since(before);
        let steps = distance.steps.saturating_add_signed(spared.wrapping_sub(self.memory.memo.spared) as i64);
        let is_pure = pause?.is_none() && has_ended && distance.visits() == 0;
        Ok(is_pure.then(|| (result.map_or(Value::NIL, |slot| self.read(slot)), steps)))
    }

    /// Puts another table in place of the machine's.
    pub fn swap_memo(&mut self, other: &mut Memo) {
        std::mem::swap(&mut self.memory.memo, other);
    }
}
