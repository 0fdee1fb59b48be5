//! Which registers have a future. A run is suspended with those alone, so they decide which runs merge.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::instruction::{Instruction, Register, Slot};

/// Liveness is kept at least this often, so that finding it anywhere else takes a bounded walk.
const INSTRUCTIONS_BETWEEN_RECORDS: usize = 64;

/// A set of registers, as the words of a bit set that are not zero, each after its number. A long function has many
/// registers, and few are live at once.
#[derive(Clone, Default)]
pub struct Registers(SmallVec<[(u32, u64); 3]>);

impl Registers {
    fn find(&self, number: u32) -> Result<usize, usize> {
        self.0.binary_search_by_key(&number, |word| word.0)
    }

    pub fn contains(&self, register: Register) -> bool {
        self.find(register / 64).is_ok_and(|at| self.0[at].1 >> (register % 64) & 1 != 0)
    }

    pub fn remove(&mut self, register: Register) {
        if let Ok(at) = self.find(register / 64) {
            self.0[at].1 &= !(1 << (register % 64));
            if self.0[at].1 == 0 {
                self.0.remove(at);
            }
        }
    }

    pub fn insert(&mut self, slot: Slot) {
        if let Some(register) = slot.as_register() {
            self.add_word(register / 64, 1 << (register % 64));
        }
    }

    /// Says whether any of the bits was new.
    fn add_word(&mut self, number: u32, bits: u64) -> bool {
        let at = self.find(number).unwrap_or_else(|at| {
            self.0.insert(at, (number, 0));
            at
        });
        let old = self.0[at].1;
        self.0[at].1 |= bits;
        self.0[at].1 != old
    }

    /// Adds the registers of `other`, and says whether any was new.
    fn absorb(&mut self, other: &Registers) -> bool {
        other.0.iter().fold(false, |grew, &(number, bits)| self.add_word(number, bits) | grew)
    }

    pub fn iter(&self) -> impl Iterator<Item = Register> {
        self.0.iter().flat_map(|&(number, bits)| {
            let rests = std::iter::successors(Some(bits), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| 64 * number + rest.trailing_zeros())
        })
    }

    /// Steps back over an instruction that is kept whole.
    pub fn step_back(&mut self, instruction: &Instruction) {
        instruction.target.into_iter().for_each(|target| self.remove(target));
        instruction.operands.iter().for_each(|&operand| self.insert(operand));
    }
}

/// What is live at the start of a function, at each place that it jumps to, and at some places between.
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
        let mut liveness = Liveness(
            destinations
                .chain([range.start])
                .chain(range.clone().step_by(INSTRUCTIONS_BETWEEN_RECORDS))
                .map(|index| (index, Registers::default()))
                .collect(),
        );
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
