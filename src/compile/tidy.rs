//! Removes instructions that never run or do nothing.

use super::instruction::{Instruction, Kind};

/// The instructions that `keep` marks. A jump to one that goes lands on the next that stays.
pub fn retain(instructions: Vec<Instruction>, keep: &[bool]) -> Vec<Instruction> {
    let moved: Vec<usize> =
        keep.iter().scan(0, |kept, &keep| Some(std::mem::replace(kept, *kept + usize::from(keep)))).collect();
    let mut kept: Vec<Instruction> =
        instructions.into_iter().zip(keep).filter(|pair| *pair.1).map(|pair| pair.0).collect();
    kept.iter_mut().for_each(|instruction| instruction.kind.redirect(|to| moved[to]));
    kept
}

pub fn reachable(instructions: Vec<Instruction>) -> Vec<Instruction> {
    // A back edge leads only to code that has been reached already, so one pass is enough.
    let mut reached = vec![false; instructions.len() + 1];
    reached[0] = true;
    for (index, instruction) in instructions.iter().enumerate() {
        if reached[index] {
            reached[index + 1] |= instruction.kind.falls_through();
            instruction.kind.destination().into_iter().for_each(|to| reached[to] = true);
        }
    }
    retain(instructions, &reached)
}

/// Drops the moves from a register to itself, and jumps to the next instruction.
pub fn streamlined(instructions: Vec<Instruction>) -> Vec<Instruction> {
    let moves_nothing = |instruction: &Instruction| {
        matches!(instruction.kind, Kind::Move) && instruction.target == instruction.operands[0].as_register()
    };
    let keep: Vec<bool> = instructions.iter().map(|instruction| !moves_nothing(instruction)).collect();
    let instructions = retain(instructions, &keep);
    let keep: Vec<bool> = instructions
        .iter()
        .zip(1..)
        .map(|(instruction, next)| !matches!(instruction.kind, Kind::Jump(to) if to == next))
        .collect();
    retain(instructions, &keep)
}
