//! Which registers have a future. A run is suspended with those alone, so they decide which runs merge.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::instruction::{Instruction, Register, Slot};

/// A set of registers.
#[derive(Clone, Default)]
pub struct Registers(SmallVec<[u64; 4]>);

impl Registers {
    pub fn contains(&self, register: Register) -> bool {
        self.0.get(register as usize / 64).is_some_and(|word| word >> (register % 64) & 1 != 0)
    }

    pub fn remove(&mut self, register: Register) {
        if let Some(word) = self.0.get_mut(register as usize / 64) {
            *word &= !(1 << (register % 64));
        }
    }

    pub fn insert(&mut self, slot: Slot) {
        if let Some(register) = slot.as_register() {
            self.0.resize(self.0.len().max(register as usize / 64 + 1), 0);
            self.0[register as usize / 64] |= 1 << (register % 64);
        }
    }

    /// Adds the registers of `other`, and says whether any was new.
    fn absorb(&mut self, other: &Registers) -> bool {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0
            .iter_mut()
            .zip(&other.0)
            .fold(false, |grew, (word, more)| grew | (std::mem::replace(word, *word | more) != *word))
    }

    pub fn iter(&self) -> impl Iterator<Item = Register> {
        self.0.iter().zip((0..).step_by(64)).flat_map(|(&word, first)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| first + rest.trailing_zeros())
        })
    }

    /// Steps back over an instruction that is kept whole.
    pub fn step_back(&mut self, instruction: &Instruction) {
        instruction.target.into_iter().for_each(|target| self.remove(target));
        instruction.operands.iter().for_each(|&operand| self.insert(operand));
    }
}

/// What is live at the start of a function and at each place that it jumps to.
#[derive(Default)]
pub struct Liveness(FxHashMap<usize, Registers>);

impl Liveness {
    /// The least solution for the function in `range`. `step_back` gets each instruction's index with the registers
    /// live after it, and leaves those live before it. Its last call for an index sees the solution.
    pub fn solve(
        instructions: &[Instruction],
        range: std::ops::Range<usize>,
        mut step_back: impl FnMut(usize, &mut Registers),
    ) -> Liveness {
        let destinations = instructions[range.clone()].iter().filter_map(|instruction| instruction.kind.destination());
        let mut liveness =
            Liveness(destinations.chain([range.start]).map(|index| (index, Registers::default())).collect());
        let mut stale = true;
        while std::mem::take(&mut stale) {
            let mut live = Registers::default();
            for index in range.clone().rev() {
                liveness.follow(&instructions[index], &mut live);
                step_back(index, &mut live);
                stale |= liveness.0.get_mut(&index).is_some_and(|known| known.absorb(&live));
            }
        }
        liveness
    }

    /// Turns what is live before the next instruction into what is live after `instruction`.
    fn follow(&self, instruction: &Instruction, live: &mut Registers) {
        if !instruction.kind.falls_through() {
            *live = Registers::default();
        }
        if let Some(destination) = instruction.kind.destination() {
            live.absorb(&self.0[&destination]);
        }
    }

    /// What is live at the start of the function, or at a place that it jumps to.
    pub fn at(&self, index: usize) -> &Registers {
        &self.0[&index]
    }

    /// What is live before any instruction, in code that has no needless ones.
    pub fn before(&self, instructions: &[Instruction], index: usize) -> Registers {
        let ends = |end: &usize| !instructions[end - 1].kind.falls_through() || self.0.contains_key(end);
        let end = (index + 1..instructions.len()).find(ends).unwrap_or(instructions.len());
        let mut live = self.0.get(&end).cloned().unwrap_or_default();
        for instruction in instructions[index..end].iter().rev() {
            self.follow(instruction, &mut live);
            live.step_back(instruction);
        }
        live
    }
}
