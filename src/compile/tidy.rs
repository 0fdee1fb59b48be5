//! Removes instructions that never run or do nothing.

use super::instruction::{Instruction, Kind, Register, Slot};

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

/// Writes results straight to where they would be moved, and drops jumps to the next instruction.
pub fn streamlined(mut instructions: Vec<Instruction>, registers: Register) -> Vec<Instruction> {
    let mut mentions = vec![0_u32; registers as usize];
    let mut starts_block = vec![false; instructions.len()];
    for instruction in &instructions {
        let read = instruction.operands.iter().filter_map(|operand| operand.as_register());
        read.chain(instruction.target).for_each(|register| mentions[register as usize] += 1);
        instruction.kind.destination().into_iter().for_each(|to| starts_block[to] = true);
    }
    let mut keep = vec![true; instructions.len()];
    for index in 0..instructions.len() {
        match (&instructions[index].kind, instructions[index].target) {
            (&Kind::Jump(to), _) => keep[index] = to != index + 1,
            (Kind::Move, Some(target)) => {
                let source =
                    instructions[index].operands[0].as_register().filter(|&source| mentions[source as usize] == 2);
                if let Some(maker) =
                    source.and_then(|source| maker(&instructions, &starts_block, index, source, target))
                {
                    instructions[maker].target = Some(target);
                    keep[index] = false;
                }
            }
            _ => {}
        }
    }
    retain(instructions, &keep)
}

/// The instruction that makes `source` shortly before `index`, in the same block, if it can write `target` instead.
fn maker(
    instructions: &[Instruction],
    starts_block: &[bool],
    index: usize,
    source: Register,
    target: Register,
) -> Option<usize> {
    const REACH: usize = 16;
    for earlier in (index.saturating_sub(REACH)..index).rev() {
        let instruction = &instructions[earlier];
        if starts_block[earlier + 1] || instruction.kind.destination().is_some() {
            return None;
        }
        if instruction.target == Some(source) {
            return Some(earlier);
        }
        if instruction.target == Some(target) || instruction.operands.contains(&Slot::register(target)) {
            return None;
        }
    }
    None
}
