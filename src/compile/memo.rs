//! Picks the stretches of code whose outcome is worth remembering.
//!
//! The emitter marks each step of an inlined function with a `Recall`, and its end with a `Remember`, and puts the same
//! around other calls. They stay on two kinds of function:
//!
//! - One that loops or calls, and has no effect of its own. Many states agree on its arguments, at many steps.
//! - One that does much and has no effect but to weigh evidence. Its stretch starts once one of its inputs has died: a sensor
//!   model boils a large state down to a little, and that little repeats far more often.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::instruction::{Instruction, Kind, Slot, Stretch};
use super::liveness::{Liveness, Registers};
use super::tidy;
use crate::library::Purity;

/// A stretch that weighs and has no loop is worth a look-up if it has this many instructions.
const LEAST_INSTRUCTIONS: usize = 32;

/// Leaves one `Recall`, with its inputs, before each `Remember` that stays, with its result.
pub fn choose(mut instructions: Vec<Instruction>) -> Vec<Instruction> {
    let is_mark = |one: &Instruction| matches!(one.kind, Kind::Recall(Stretch::Pure) | Kind::Remember(Stretch::Pure));
    let mut keep: Vec<bool> = instructions.iter().map(|instruction| !is_mark(instruction)).collect();
    if !keep.contains(&false) {
        return instructions;
    }
    let mut live_at = vec![Registers::default(); instructions.len()];
    Liveness::solve(&instructions, 0..instructions.len(), |index, live| {
        live.step_back(&instructions[index]);
        if !keep[index] {
            live_at[index] = live.clone();
        }
    });
    // Where the code starts that could be in a stretch of each kind. Those that weigh do not nest, and the inner goes first.
    let (mut pure_from, mut weighing_from) = (0, 0);
    let mut marks = FxHashMap::<_, Vec<usize>>::default();
    for end in 0..instructions.len() {
        let kind = &instructions[end].kind;
        match (kind, keep[end]) {
            (Kind::Recall(_), false) => marks.entry(Arc::as_ptr(&instructions[end].origin)).or_default().push(end),
            (Kind::Remember(_), false) => {
                let own = marks.remove(&Arc::as_ptr(&instructions[end].origin)).unwrap_or_default();
                let code = Code { instructions: &instructions, live_at: &live_at, end };
                let chosen = code.pure(&own, pure_from).or_else(|| code.weighing(&own, weighing_from));
                let Some((stretch, start)) = chosen else { continue };
                let (inputs, results) = (code.inputs(start), code.results(start));
                if results.len() <= 1 {
                    (instructions[start].kind, instructions[start].operands) = (Kind::Recall(stretch), inputs.into());
                    (instructions[end].kind, instructions[end].operands) = (Kind::Remember(stretch), results.into());
                    (keep[start], keep[end]) = (true, true);
                    weighing_from = if stretch == Stretch::Weighing { end + 1 } else { weighing_from };
                }
            }
            _ if computes(kind) => {}
            _ if weighs(kind) => pure_from = end + 1,
            _ if calls(kind) => weighing_from = end + 1,
            _ => (pure_from, weighing_from) = (end + 1, end + 1),
        }
    }
    tidy::retain(instructions, &keep)
}

/// The code up to one `Remember`.
struct Code<'a> {
    instructions: &'a [Instruction],
    live_at: &'a [Registers],
    end: usize,
}

impl Code<'_> {
    fn has(&self, start: usize, test: fn(&Kind) -> bool) -> bool {
        self.instructions[start..self.end].iter().any(|instruction| test(&instruction.kind))
    }

    /// The whole function, whose steps start at `marks`, if it lies past `from` and may take long.
    fn pure(&self, marks: &[usize], from: usize) -> Option<(Stretch, usize)> {
        let is_long = |&start: &usize| self.has(start, |kind| matches!(kind, Kind::Loop(..) | Kind::Call { .. }));
        marks.first().copied().filter(|&start| start >= from).filter(is_long).map(|start| (Stretch::Pure, start))
    }

    fn weighing(&self, marks: &[usize], from: usize) -> Option<(Stretch, usize)> {
        let is_long =
            |start| self.end - start >= LEAST_INSTRUCTIONS || self.has(start, |kind| matches!(kind, Kind::Loop(..)));
        let starts = marks.iter().copied().filter(|&start| start >= from);
        let mut starts = starts.take_while(|&start| self.has(start, weighs) && is_long(start));
        let first = starts.next()?;
        let at_first = self.inputs(first);
        let start = starts.find(|&start| !at_first.iter().all(|input| self.inputs(start).contains(input)));
        Some((Stretch::Weighing, start.unwrap_or(first)))
    }

    /// A register that only some paths write keeps its old value on the others, so that is an input too.
    fn inputs(&self, start: usize) -> Vec<Slot> {
        let is_used = |slot: &Slot| {
            let uses = |one: &Instruction| one.operands.contains(slot) || one.target == slot.as_register();
            self.instructions[start..self.end].iter().any(uses)
        };
        self.live_at[start].iter().map(Slot::register).filter(is_used).collect()
    }

    fn results(&self, start: usize) -> Vec<Slot> {
        let written = self.instructions[start..self.end].iter().filter_map(|instruction| instruction.target);
        let live = written.filter(|&target| self.live_at[self.end].contains(target));
        let mut results: Vec<Slot> = live.map(Slot::register).collect();
        results.dedup();
        results
    }
}

fn computes(kind: &Kind) -> bool {
    matches!(kind, Kind::Fail(_) | Kind::Settle)
        || kind.destination().is_some()
        || matches!(kind.purity(), Purity::Pure | Purity::Total)
}

fn weighs(kind: &Kind) -> bool {
    matches!(kind, Kind::Observe | Kind::Factor | Kind::Condition)
}

/// Whether it runs other code, of which the machine finds out whether it has an effect.
fn calls(kind: &Kind) -> bool {
    matches!(kind, Kind::Call { .. } | Kind::Invoke { .. } | Kind::Caught | Kind::Recall(_) | Kind::Remember(_))
        || matches!(kind, &Kind::Builtin(number) if number == crate::library::Operator::MemoizedTable.number())
}
