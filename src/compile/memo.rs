//! Picks the stretches of code whose outcome is worth remembering.
//!
//! The emitter marks each step of an inlined function with a `Recall`, and its end with a `Remember`. The marks stay
//! only on a function that does much and has no effect but to weigh evidence, and then only the first at which one of its
//! inputs has died: a sensor model boils a large state down to a little, and that little repeats far more often.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::instruction::{Instruction, Kind, Slot};
use super::liveness::{Liveness, Registers};
use super::tidy;
use crate::library::Purity;

/// A stretch with no loop is worth a look-up if it has this many instructions.
const LEAST_INSTRUCTIONS: usize = 32;

/// Leaves one `Recall`, with its inputs, before each `Remember` that stays, with its result.
pub fn choose(mut instructions: Vec<Instruction>) -> Vec<Instruction> {
    let is_mark = |instruction: &Instruction| matches!(instruction.kind, Kind::Recall | Kind::Remember);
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
    // An inner function ends before the one around it, and so has the first choice.
    let mut free_from = 0;
    let mut marks = FxHashMap::<_, Vec<usize>>::default();
    for end in 0..instructions.len() {
        if matches!(instructions[end].kind, Kind::Recall) {
            marks.entry(Arc::as_ptr(&instructions[end].origin)).or_default().push(end);
        }
        if !matches!(instructions[end].kind, Kind::Remember) {
            free_from = if is_rememberable(&instructions[end]) { free_from } else { end + 1 };
            continue;
        }
        let own = marks.remove(&Arc::as_ptr(&instructions[end].origin)).unwrap_or_default();
        let starts = own.into_iter().filter(|&start| start >= free_from);
        let mut starts = starts.take_while(|&start| is_worthwhile(&instructions[start..end]));
        let inputs = |start: usize| -> Vec<Slot> {
            // A register that only some paths write keeps its old value on the others, so that is an input too.
            let is_used = |slot: &Slot| {
                let uses = |one: &Instruction| one.operands.contains(slot) || one.target == slot.as_register();
                instructions[start..end].iter().any(uses)
            };
            live_at[start].iter().map(Slot::register).filter(is_used).collect()
        };
        let Some(first) = starts.next() else { continue };
        let at_first = inputs(first);
        let start = starts.find(|&start| !at_first.iter().all(|input| inputs(start).contains(input))).unwrap_or(first);
        let written = instructions[start..end].iter().filter_map(|instruction| instruction.target);
        let mut results: Vec<Slot> =
            written.filter(|&target| live_at[end].contains(target)).map(Slot::register).collect();
        results.dedup();
        if results.len() <= 1 {
            (instructions[start].operands, instructions[end].operands) = (inputs(start).into(), results.into());
            (keep[start], keep[end], free_from) = (true, true, end + 1);
        }
    }
    tidy::retain(instructions, &keep)
}

fn is_rememberable(instruction: &Instruction) -> bool {
    use Kind::*;
    matches!(instruction.kind, Observe | Factor | Condition | Fail(_) | Settle | Recall)
        || instruction.kind.destination().is_some()
        || matches!(instruction.kind.purity(), Purity::Pure | Purity::Total)
}

fn is_worthwhile(stretch: &[Instruction]) -> bool {
    let has = |test: fn(&Kind) -> bool| stretch.iter().any(|instruction| test(&instruction.kind));
    has(|kind| matches!(kind, Kind::Observe | Kind::Factor | Kind::Condition))
        && (stretch.len() >= LEAST_INSTRUCTIONS || has(|kind| matches!(kind, Kind::Loop(..))))
}
