//! Finds each `infer` of whose answer the program reads no prediction, so that none need be worked out.

use rustc_hash::FxHashSet;

use super::instruction::{Instruction, Kind, Register, Slot};
use super::program::Program;
use crate::datum::symbol;
use crate::library::Operator;
use crate::value::Tag;

/// What an instruction does with an answer that it reads.
enum Use {
    /// It reads only whether there is one, or another entry than the predictions.
    Glances,
    /// Its result may be the answer.
    Passes,
    Returns,
    Other,
}

/// Makes each such call one for the evidence alone.
pub fn spare_predictions(program: &mut Program) {
    for pc in 0..program.instructions.len() {
        if matches!(program.instructions[pc].kind, Kind::Builtin(number) if number == Operator::Infer.number())
            && !may_read_predictions(program, pc)
        {
            program.instructions[pc].kind = Kind::Builtin(Operator::Evidence.number());
        }
    }
}

/// Follows the result of the instruction at `start` through every register that may come to hold it.
fn may_read_predictions(program: &Program, start: usize) -> bool {
    let result = |pc: usize| program.instructions[pc].target.map(|target| (pc + 1, target));
    let mut pending: Vec<(usize, Register)> = Vec::from_iter(result(start));
    let mut seen = FxHashSet::default();
    while let Some((pc, register)) = pending.pop() {
        if !seen.insert((pc, register)) {
            continue;
        }
        let instruction = &program.instructions[pc];
        if instruction.operands.contains(&Slot::register(register)) {
            match use_of(program, instruction, Slot::register(register)) {
                Use::Glances => {}
                Use::Passes => pending.extend(result(pc)),
                Use::Returns => match callers(program, pc) {
                    Some(callers) => pending.extend(callers.into_iter().filter_map(result)),
                    None => return true,
                },
                Use::Other => return true,
            }
        }
        let kind = &instruction.kind;
        let next = (kind.falls_through() && instruction.target != Some(register)).then_some(pc + 1);
        pending.extend(next.into_iter().chain(kind.destination()).map(|pc| (pc, register)));
    }
    false
}

fn use_of(program: &Program, instruction: &Instruction, answer: Slot) -> Use {
    let is_other_key = |key: Slot| {
        let key = key.as_constant().map(|index| program.constants[index]);
        key.is_some_and(|key| key.is(Tag::Keyword) && key.as_name() != Some(symbol!("predictions")))
    };
    let is = |operator: Operator| matches!(instruction.kind, Kind::Builtin(number) if number == operator.number());
    match (&instruction.kind, &instruction.operands[..]) {
        (Kind::Move | Kind::Select, _) => Use::Passes,
        (Kind::Branch(_) | Kind::Discard | Kind::Recall(_), _) => Use::Glances,
        (Kind::Return, _) => Use::Returns,
        _ if is(Operator::AsMap) => Use::Passes,
        (_, &[_, key, ref default @ ..]) if is(Operator::Get) && is_other_key(key) && default != [answer] => {
            Use::Glances
        }
        (_, &[a, b]) if is(Operator::Invoke) && (is_other_key(a) || is_other_key(b)) => Use::Glances,
        _ => Use::Other,
    }
}

/// The calls that get the result of the function around `pc`, if they are all known.
fn callers(program: &Program, pc: usize) -> Option<Vec<usize>> {
    let (mut pending, mut seen, mut callers) = (vec![pc], FxHashSet::default(), Vec::new());
    while let Some(pc) = pending.pop() {
        let callee = program.function_at(pc);
        if callee.escapes || callee.code.start == 0 {
            return None;
        }
        for (pc, instruction) in program.instructions.iter().enumerate() {
            if let Kind::Call { function, tail } = instruction.kind
                && program.functions[function].code == callee.code
                && seen.insert(pc)
            {
                if tail { &mut pending } else { &mut callers }.push(pc);
            }
        }
    }
    Some(callers)
}
