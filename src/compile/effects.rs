//! What each function and loop may do, and so where runs have to wait for each other.

use std::ops::BitOrAssign;

use super::instruction::{Instruction, Join, Kind};
use super::program::Function;
use crate::library::Purity;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub draws: bool,
    pub observes: bool,
    pub predicts: bool,
    /// Whether it stores, changes an atom or prints.
    pub writes: bool,
}

impl BitOrAssign for Effects {
    fn bitor_assign(&mut self, other: Effects) {
        self.draws |= other.draws;
        self.observes |= other.observes;
        self.predicts |= other.predicts;
        self.writes |= other.writes;
    }
}

impl Effects {
    fn join(self) -> Join {
        match (self.draws, self.observes) {
            (false, _) => Join::No,
            (true, false) => Join::Quiet,
            (true, true) => Join::Step,
        }
    }
}

/// The call graph. Its last node stands for a dynamic call, which may reach any function that escapes.
struct Calls {
    callees: Vec<Vec<usize>>,
    effects: Vec<Effects>,
}

/// Sets the effects of each function, and the join of each back edge.
pub fn mark(instructions: &mut [Instruction], functions: &mut [Function]) {
    let calls = Calls::among(instructions, functions);
    for (number, function) in functions.iter_mut().enumerate() {
        function.effects = calls.effects[number];
        for index in function.code.clone() {
            match instructions[index].kind {
                Kind::Loop(head, _) => {
                    instructions[index].kind = Kind::Loop(head, calls.of_round(instructions, head, index).join());
                }
                // The prelude recurs only to force lazy values, and any of the user's code that it calls has its own joins.
                Kind::Enter(_)
                    if function.effects.draws
                        && !instructions[index].origin.span.is_library()
                        && calls.is_recursive(number) =>
                {
                    instructions[index].kind = Kind::Enter(function.effects.join());
                }
                _ => {}
            }
        }
    }
}

impl Calls {
    fn among(instructions: &[Instruction], functions: &[Function]) -> Calls {
        let mut calls = Calls { callees: Vec::new(), effects: vec![Effects::default(); functions.len() + 1] };
        for (number, function) in functions.iter().enumerate() {
            let code = &instructions[function.code.clone()];
            calls.callees.push(code.iter().filter_map(|instruction| calls.callee(instruction)).collect());
            code.iter().for_each(|instruction| calls.effects[number] |= own_effects(instruction));
        }
        calls.callees.push((0..functions.len()).filter(|&number| functions[number].escapes).collect());
        loop {
            let before = calls.effects.clone();
            for caller in (0..calls.callees.len()).rev() {
                for &callee in &calls.callees[caller] {
                    let effects = calls.effects[callee];
                    calls.effects[caller] |= effects;
                }
            }
            if calls.effects == before {
                return calls;
            }
        }
    }

    fn callee(&self, instruction: &Instruction) -> Option<usize> {
        match instruction.kind {
            Kind::Call { function, .. } => Some(function),
            Kind::Invoke { .. } => Some(self.effects.len() - 1),
            _ => None,
        }
    }

    fn is_recursive(&self, function: usize) -> bool {
        let mut seen = vec![false; self.callees.len()];
        let mut pending = self.callees[function].clone();
        while let Some(next) = pending.pop() {
            if !std::mem::replace(&mut seen[next], true) {
                pending.extend(&self.callees[next]);
            }
        }
        seen[function]
    }

    /// The effects on the paths from a loop's head to its bottom, which leaves out those of its exits.
    fn of_round(&self, instructions: &[Instruction], head: usize, bottom: usize) -> Effects {
        let mut reaches_back_edge = vec![false; bottom + 1 - head];
        reaches_back_edge[bottom - head] = true;
        let (mut effects, mut stale) = (Effects::default(), true);
        while std::mem::take(&mut stale) {
            for index in (head..bottom).rev() {
                let instruction = &instructions[index];
                let next = instruction.kind.falls_through().then_some(index + 1);
                let mut successors = next.into_iter().chain(instruction.kind.destination());
                if !reaches_back_edge[index - head]
                    && successors.any(|to| (head..=bottom).contains(&to) && reaches_back_edge[to - head])
                {
                    (reaches_back_edge[index - head], stale) = (true, true);
                    effects |= self.callee(instruction).map_or(own_effects(instruction), |callee| self.effects[callee]);
                }
            }
        }
        effects
    }
}

fn own_effects(instruction: &Instruction) -> Effects {
    Effects {
        writes: instruction.kind.purity() == Purity::Writes,
        // An agent's runs part at a decision as they do at a draw.
        draws: matches!(instruction.kind, Kind::Sample | Kind::Decide),
        observes: matches!(instruction.kind, Kind::Observe | Kind::Factor | Kind::Condition),
        predicts: matches!(instruction.kind, Kind::Predict),
    }
}
