//! Gives two registers one number where one is only moved to the other, so that the move can go (Chaitin 1982).

use rustc_hash::{FxHashMap, FxHashSet};

use super::instruction::{Instruction, Kind, Register, Slot};
use super::liveness::Liveness;

/// Checking a group of registers that moves connect costs the square of its size.
const LARGEST_GROUP: usize = 32;

/// Sets of registers, each named by its least member. A parameter thus keeps its number.
#[derive(Default)]
struct Sets {
    names: FxHashMap<Register, Register>,
    members: FxHashMap<Register, Vec<Register>>,
}

impl Sets {
    fn name(&self, register: Register) -> Register {
        self.names.get(&register).copied().unwrap_or(register)
    }

    fn members(&self, register: Register) -> Vec<Register> {
        self.members.get(&self.name(register)).cloned().unwrap_or_else(|| vec![register])
    }

    /// Makes one set of those of `a` and `b`, if they are two and `may_join` their members.
    fn join(&mut self, a: Register, b: Register, may_join: impl Fn(&[Register], &[Register]) -> bool) {
        let (first, second) = (self.members(a), self.members(b));
        if self.name(a) != self.name(b) && may_join(&first, &second) {
            let (name, all) = (self.name(a).min(self.name(b)), [first, second].concat());
            self.names.extend(all.iter().map(|&member| (member, name)));
            self.members.insert(name, all);
        }
    }
}

/// The target and the source of a move between registers.
fn moved(instruction: &Instruction) -> Option<(Register, Register)> {
    matches!(instruction.kind, Kind::Move)
        .then(|| instruction.target.zip(instruction.operands[0].as_register()))
        .flatten()
}

/// Renames registers in a function with no needless instruction. Moves from a register to itself are left.
pub fn coalesce(instructions: &mut [Instruction]) {
    let moves: Vec<_> = instructions.iter().filter_map(moved).collect();
    if moves.is_empty() {
        return;
    }
    let mut groups = Sets::default();
    moves.iter().for_each(|&(to, from)| groups.join(to, from, |a, b| a.len() + b.len() <= LARGEST_GROUP));

    // Two registers clash if one is written while the other holds something else that is needed.
    let mut clashes = FxHashSet::default();
    let liveness = Liveness::solve(instructions, 0..instructions.len(), |index, live| {
        let instruction = &instructions[index];
        if let Some(target) = instruction.target {
            let group = groups.members.get(&groups.name(target)).into_iter().flatten();
            let others = group.filter(|&&other| live.contains(other) && moved(instruction) != Some((target, other)));
            clashes.extend(others.map(|&other| (target.min(other), target.max(other))));
        }
        live.step_back(instruction);
    });
    let clash = |a: Register, b: Register| {
        clashes.contains(&(a.min(b), a.max(b))) || liveness.at(0).contains(a) && liveness.at(0).contains(b)
    };
    let mut merged = Sets::default();
    for &(to, from) in moves.iter().rev().filter(|pair| groups.name(pair.0) == groups.name(pair.1)) {
        merged.join(to, from, |a, b| {
            let keeps_parameters = a
                .iter()
                .chain(b)
                .all(|&one| !liveness.at(0).contains(one) || a.iter().chain(b).all(|&other| one <= other));
            keeps_parameters && a.iter().all(|&a| b.iter().all(|&b| !clash(a, b)))
        });
    }
    for instruction in instructions {
        instruction.target = instruction.target.map(|target| merged.name(target));
        for operand in &mut instruction.operands {
            *operand = operand.as_register().map_or(*operand, |register| Slot::register(merged.name(register)));
        }
    }
}
