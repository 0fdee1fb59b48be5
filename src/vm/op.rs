//! The compact form of each instruction, for the fast loop.

use crate::compile::{Instruction, Join, Kind, Program, Recipe, Register, Slot, Stretch, World, drawn_label};
use crate::datum::Symbol;
use crate::dist::ScalarFamily;
use crate::fault::Result;
use crate::library::{self, Builtin, Expansion, Operator};
use crate::shortcut::Shortcut;
use crate::value::{Tag, Value};

/// The `observe`s in loops whose visits each run counts, to say which visit failed. The last count is of all others.
pub const COUNTED_SITES: usize = 4;

/// A program that is ready to run.
pub struct Executable {
    pub program: Program,
    /// One for each instruction.
    pub(super) ops: Vec<Op>,
    /// The operands of the ops that have any number.
    pub(super) operands: Vec<Slot>,
    pub(super) builtins: &'static [&'static Builtin],
    pub(super) families: Vec<Constructor>,
    pub(super) largest_frame: usize,
    /// The first few instructions that weigh evidence and may run more than once.
    pub(super) counted_sites: Vec<usize>,
    /// Each `Recall` with its `Remember`, in order.
    stretches: Vec<(usize, usize)>,
}

/// What it takes to make a distribution of numbers.
pub struct Constructor {
    pub family: &'static dyn ScalarFamily,
    /// The family's number, and the first cell of each of its distributions.
    pub number: usize,
    pub name: Value,
    pub arity: usize,
}

/// A part of [`Executable::operands`].
#[derive(Clone, Copy)]
pub struct Operands(pub u32, pub u32);

/// Which of less, equal and greater make a comparison true, as bits in that order.
pub type Outcomes = u8;

/// A test's `otherwise` is where a false result goes, if a branch on it comes next, and [`NO_BRANCH`] if none does.
#[derive(Clone, Copy)]
pub enum Op {
    Plain,
    Move {
        to: Register,
        from: Slot,
    },
    Select {
        to: Register,
        test: Slot,
        consequent: Slot,
        alternative: Slot,
    },
    Build {
        tag: Tag,
        to: Register,
        cells: Operands,
    },
    Capture {
        to: Register,
        closure: Slot,
        index: u32,
    },
    Builtin {
        to: Register,
        number: u32,
        arguments: Operands,
    },
    /// A call of a constructor in [`Executable::families`] on one number, or on two.
    Scalar {
        family: u16,
        to: Register,
        a: Slot,
        b: Slot,
    },
    Add {
        to: Register,
        a: Slot,
        b: Slot,
    },
    AddInt {
        to: Register,
        a: Slot,
        b: i32,
    },
    Subtract {
        to: Register,
        a: Slot,
        b: Slot,
    },
    Multiply {
        to: Register,
        a: Slot,
        b: Slot,
    },
    Divide {
        to: Register,
        a: Slot,
        b: Slot,
    },
    Modulo {
        to: Register,
        a: Slot,
        b: Slot,
    },
    ModuloInt {
        to: Register,
        a: Slot,
        b: u32,
    },
    /// `min` or `max`.
    Extreme {
        greatest: bool,
        to: Register,
        a: Slot,
        b: Slot,
    },
    HasParity {
        odd: bool,
        to: Register,
        of: Slot,
        otherwise: u32,
    },
    Compare {
        outcomes: Outcomes,
        to: Register,
        a: Slot,
        b: Slot,
        otherwise: u32,
    },
    Equal {
        to: Register,
        a: Slot,
        b: Slot,
        otherwise: u32,
    },
    IsReduced {
        to: Register,
        of: Slot,
        otherwise: u32,
    },
    IsEmpty {
        to: Register,
        of: Slot,
        otherwise: u32,
    },
    /// `empty?` and its branch, and then `first` and `rest`. Unless it is empty, it goes on `then` instructions later.
    Next {
        item: Register,
        rest: Register,
        of: Slot,
        then: u16,
    },
    CompareInt {
        outcomes: Outcomes,
        to: Register,
        a: Slot,
        b: i32,
        otherwise: u32,
    },
    Predict {
        label: Slot,
        value: Slot,
    },
    /// One whose result is not used.
    Feature {
        name: Slot,
        amount: Slot,
    },
    Seq {
        to: Register,
        of: Slot,
        otherwise: u32,
    },
    Items {
        to: Register,
        of: Slot,
    },
    First {
        to: Register,
        of: Slot,
    },
    Rest {
        to: Register,
        of: Slot,
    },
    Get {
        to: Register,
        of: Slot,
        key: Slot,
        default: Slot,
    },
    /// `get` of a constant keyword.
    Field {
        to: Register,
        of: Slot,
        name: Symbol,
    },
    /// A call of what may be a vector or a map.
    Index {
        to: Register,
        of: Slot,
        index: Slot,
    },
    Nth {
        to: Register,
        of: Slot,
        index: Slot,
    },
    Peek {
        to: Register,
        of: Slot,
    },
    Assoc {
        to: Register,
        of: Slot,
        key: Slot,
        value: Slot,
    },
    Conj {
        to: Register,
        of: Slot,
        item: Slot,
    },
    Cons {
        to: Register,
        first: Slot,
        rest: Slot,
    },
    Jump {
        to: u32,
    },
    Branch {
        test: Slot,
        otherwise: u32,
    },
    /// The ends of a pure stretch, while it is not looked up.
    Recall {
        site: u32,
    },
    Remember,
    Attempt {
        fault: Slot,
    },
    Loop {
        head: u32,
        join: Join,
    },
    /// `frame` is the number of the caller's registers.
    Call {
        to: Register,
        entry: u32,
        frame: u32,
        arguments: Operands,
    },
    CallOnOne {
        to: Register,
        entry: u32,
        frame: u32,
        argument: Slot,
    },
    Return {
        value: Slot,
    },
    Sample {
        dist: Slot,
    },
    Observe {
        to: Register,
        dist: Slot,
        value: Slot,
    },
}

pub const NO_BRANCH: u32 = u32::MAX;

fn stretches(instructions: &[Instruction]) -> Vec<(usize, usize)> {
    let (mut all, mut open) = (Vec::new(), Vec::new());
    for (pc, instruction) in instructions.iter().enumerate() {
        match instruction.kind {
            Kind::Recall(_) => {
                open.push(all.len());
                all.push((pc, pc));
            }
            Kind::Remember(_) => open.pop().into_iter().for_each(|number| all[number].1 = pc),
            _ => {}
        }
    }
    all
}

impl Executable {
    pub fn compile(world: &mut World, recipe: &Recipe) -> Result<Executable> {
        let program = Program::compile(world, recipe)?;
        let weighs =
            |&pc: &usize| matches!(program.instructions[pc].kind, Kind::Observe | Kind::Factor | Kind::Condition);
        let evidence = (0..program.instructions.len()).filter(weighs);
        let mut executable = Executable {
            ops: Vec::new(),
            operands: Vec::new(),
            builtins: library::registry(),
            families: Vec::new(),
            largest_frame: program.functions.iter().map(|function| function.registers).max().unwrap_or(0),
            counted_sites: evidence.filter(|&pc| program.may_repeat(pc)).take(COUNTED_SITES - 1).collect(),
            stretches: stretches(&program.instructions),
            program,
        };
        if !recipe.shortcuts.has(Shortcut::FastOps) {
            executable.ops = vec![Op::Plain; executable.program.instructions.len()];
            return Ok(executable);
        }
        executable.program.shortcuts = executable.program.shortcuts.with(Shortcut::FastOps);
        executable.ops = (0..executable.program.instructions.len()).map(|pc| executable.lower(pc)).collect();
        (0..executable.ops.len())
            .for_each(|pc| executable.ops[pc] = executable.fused(pc).unwrap_or(executable.ops[pc]));
        Ok(executable)
    }

    /// Where the registers of the outermost call start.
    #[inline(always)]
    pub(super) fn bottom(&self) -> usize {
        self.program.constants.len()
    }

    /// The number and the end of the stretch that starts at instruction `pc`.
    pub(super) fn stretch_at(&self, pc: usize) -> (usize, usize) {
        let number = self.stretches.partition_point(|stretch| stretch.0 < pc);
        (number, self.stretches[number].1)
    }

    /// Where a call of `function` starts: after its first instruction, unless that is a join.
    pub(super) fn entry(&self, function: usize) -> usize {
        let start = self.program.functions[function].code.start;
        start + usize::from(matches!(self.program.instructions[start].kind, Kind::Enter(Join::No)))
    }

    /// Whether instruction `pc` tests the value of a keyword in a map, for which its function has no other use.
    pub(super) fn only_tests_a_field(&self, pc: usize) -> bool {
        let Some((to, name)) = pc.checked_sub(1).and_then(|before| self.field_read_by(before)) else { return false };
        let mut later = pc + 1..self.program.function_at(pc).code.end;
        let asks_again = later.any(|pc| self.field_read_by(pc).is_some_and(|(_, again)| again == name));
        let is_test = |(place, operand): (usize, &Slot)| (*operand == Slot::register(to)) == (place == 0);
        self.program.instructions[pc].operands.iter().enumerate().all(is_test)
            && !self.program.live_before(pc + 1).contains(&to)
            && !asks_again
    }

    /// The target and the keyword of instruction `pc`, if it looks up a constant keyword.
    fn field_read_by(&self, pc: usize) -> Option<(Register, Symbol)> {
        let instruction = &self.program.instructions[pc];
        let Kind::Builtin(number) = instruction.kind else { return None };
        match self.special(number, instruction.target?, &instruction.operands, NO_BRANCH)? {
            Op::Field { to, name, .. } => Some((to, name)),
            _ => None,
        }
    }

    fn lower(&mut self, pc: usize) -> Op {
        let Instruction { kind, target, operands, .. } = self.program.instructions[pc].clone();
        let to = target.unwrap_or(0);
        match (kind, operands.as_slice()) {
            (Kind::Move, &[from]) => Op::Move { to, from },
            (Kind::Select, &[test, consequent, alternative]) => Op::Select { to, test, consequent, alternative },
            (Kind::Build(tag), cells) => Op::Build { tag, to, cells: self.pool(cells) },
            (Kind::Capture(index), &[closure]) => Op::Capture { to, closure, index: index as u32 },
            (Kind::Builtin(number), arguments) => self
                .special(number, to, arguments, self.branch_on(to, pc + 1))
                .or_else(|| self.constructor(number, to, arguments))
                .unwrap_or_else(|| Op::Builtin { to, number: number as u32, arguments: self.pool(arguments) }),
            (Kind::Jump(next), _) => match self.program.instructions[next].kind {
                Kind::Loop(head, Join::No) => Op::Loop { head: head as u32, join: Join::No },
                _ => Op::Jump { to: next as u32 },
            },
            (Kind::Branch(otherwise), &[test]) => Op::Branch { test, otherwise: otherwise as u32 },
            (Kind::Recall(Stretch::Pure), _) => Op::Recall { site: self.stretch_at(pc).0 as u32 },
            (Kind::Remember(Stretch::Pure), _) => Op::Remember,
            (Kind::Attempt(_), &[fault]) => Op::Attempt { fault },
            (Kind::Loop(head, join), _) => Op::Loop { head: head as u32, join },
            (Kind::Enter(join), _) => Op::Loop { head: pc as u32 + 1, join },
            (Kind::Call { function, tail: false }, arguments) => {
                let (entry, frame) = (self.entry(function) as u32, self.program.function_at(pc).registers as u32);
                match *arguments {
                    [argument] => Op::CallOnOne { to, entry, frame, argument },
                    _ => Op::Call { to, entry, frame, arguments: self.pool(arguments) },
                }
            }
            (Kind::Predict, &[label, value]) if !self.is_constant(label, drawn_label()) => Op::Predict { label, value },
            (Kind::Invoke { spread: false, tail: false }, &[of, index]) => Op::Index { to, of, index },
            (Kind::Feature, &[name, amount]) if target.is_none() => Op::Feature { name, amount },
            (Kind::Return, &[value]) => Op::Return { value },
            (Kind::Sample, &[dist]) => Op::Sample { dist },
            (Kind::Observe, &[dist, value]) => Op::Observe { to, dist, value },
            _ => Op::Plain,
        }
    }

    fn constructor(&mut self, builtin: usize, to: Register, arguments: &[Slot]) -> Option<Op> {
        let Expansion::Constructor(family) = self.builtins[builtin].expansion else { return None };
        let (family, &([a, b] | [a @ b])) = (family.scalar()?, arguments) else { return None };
        let place = self.families.iter().position(|known| known.number == family.number()).unwrap_or_else(|| {
            let (number, name, arity) = (family.number(), family.symbol(), arguments.len());
            self.families.push(Constructor { family, number, name, arity });
            self.families.len() - 1
        });
        Some(Op::Scalar { family: place as u16, to, a, b })
    }

    fn is_constant(&self, slot: Slot, value: Value) -> bool {
        slot.as_constant().is_some_and(|index| self.program.constants[index].same(value))
    }

    fn special(&self, builtin: usize, to: Register, arguments: &[Slot], otherwise: u32) -> Option<Op> {
        let operator = self.builtins[builtin].operator?;
        let constant = |slot: Slot| slot.as_constant().map(|index| self.program.constants[index]);
        let small = |slot| i32::try_from(constant(slot)?.as_int()?).ok().filter(|&n| n != i32::MIN);
        let keyword = |slot| constant(slot).filter(|key| key.is(Tag::Keyword))?.as_name();
        let compare = |outcomes, a, b| {
            small(b).map_or(Op::Compare { outcomes, to, a, b, otherwise }, |b| Op::CompareInt {
                outcomes,
                to,
                a,
                b,
                otherwise,
            })
        };
        Some(match (operator, arguments) {
            (Operator::Inc, &[a]) => Op::AddInt { to, a, b: 1 },
            (Operator::Dec, &[a]) => Op::AddInt { to, a, b: -1 },
            (Operator::Add, &[a, b]) => small(b).map_or(Op::Add { to, a, b }, |b| Op::AddInt { to, a, b }),
            (Operator::Subtract, &[a, b]) => {
                small(b).filter(|&b| b != 0).map_or(Op::Subtract { to, a, b }, |b| Op::AddInt { to, a, b: -b })
            }
            (Operator::Multiply, &[a, b]) => Op::Multiply { to, a, b },
            (Operator::Divide, &[a, b]) => Op::Divide { to, a, b },
            (Operator::Mod, &[a, b]) => {
                small(b).filter(|&b| b > 0).map_or(Op::Modulo { to, a, b }, |b| Op::ModuloInt { to, a, b: b as u32 })
            }
            (Operator::Min | Operator::Max, &[a, b]) => Op::Extreme { greatest: operator == Operator::Max, to, a, b },
            (Operator::IsOdd | Operator::IsEven, &[of]) => {
                Op::HasParity { odd: operator == Operator::IsOdd, to, of, otherwise }
            }
            (Operator::IsNegative, &[a]) => Op::CompareInt { outcomes: 0b001, to, a, b: 0, otherwise },
            (Operator::IsZero, &[a]) => Op::CompareInt { outcomes: 0b010, to, a, b: 0, otherwise },
            (Operator::IsPositive, &[a]) => Op::CompareInt { outcomes: 0b100, to, a, b: 0, otherwise },
            (Operator::Less, &[a, b]) => compare(0b001, a, b),
            (Operator::LessOrEqual, &[a, b]) => compare(0b011, a, b),
            (Operator::EqualNumbers, &[a, b]) => compare(0b010, a, b),
            (Operator::GreaterOrEqual, &[a, b]) => compare(0b110, a, b),
            (Operator::Greater, &[a, b]) => compare(0b100, a, b),
            (Operator::Equal, &[a, b]) => Op::Equal { to, a, b, otherwise },
            (Operator::IsNil, &[a]) => Op::Equal { to, a, b: Slot::NIL, otherwise },
            (Operator::IsReduced, &[of]) => Op::IsReduced { to, of, otherwise },
            (Operator::IsEmpty, &[of]) => Op::IsEmpty { to, of, otherwise },
            (Operator::Seq, &[of]) => Op::Seq { to, of, otherwise },
            (Operator::Items, &[of]) => Op::Items { to, of },
            (Operator::First, &[of]) => Op::First { to, of },
            (Operator::Rest, &[of]) => Op::Rest { to, of },
            (Operator::Invoke, &[of, key]) if constant(of).is_some_and(|of| of.is(Tag::Map)) => {
                Op::Get { to, of, key, default: Slot::NIL }
            }
            (Operator::Invoke, &[of, index]) => Op::Index { to, of, index },
            (Operator::Peek, &[of]) => Op::Peek { to, of },
            (Operator::Get, &[of, key] | &[of, key, Slot::NIL]) => {
                keyword(key).map_or(Op::Get { to, of, key, default: Slot::NIL }, |name| Op::Field { to, of, name })
            }
            (Operator::Get, &[of, key, default]) => Op::Get { to, of, key, default },
            (Operator::Nth, &[of, index] | &[of, index, _]) => Op::Nth { to, of, index },
            (Operator::Assoc, &[of, key, value]) => Op::Assoc { to, of, key, value },
            (Operator::Conj, &[of, item]) => Op::Conj { to, of, item },
            (Operator::Cons, &[first, rest]) => Op::Cons { to, first, rest },
            _ => return None,
        })
    }

    /// The head of a loop over a sequence, as one op. The ops that it stands for stay, for the cases that it leaves.
    fn fused(&self, pc: usize) -> Option<Op> {
        let Op::IsEmpty { to: test, of, otherwise } = self.ops[pc] else { return None };
        let [Op::First { to: item, of: first_of }, Op::Rest { to: rest, of: rest_of }, ..] =
            *self.ops.get(otherwise as usize..)?
        else {
            return None;
        };
        let is_unread =
            [pc + 2, otherwise as usize].iter().all(|&next| !self.program.live_before(next).contains(&test));
        let then = u16::try_from(otherwise as usize + 2 - pc).ok()?;
        (first_of == of && rest_of == of && Slot::register(item) != of && is_unread).then_some(Op::Next {
            item,
            rest,
            of,
            then,
        })
    }

    fn branch_on(&self, test: Register, pc: usize) -> u32 {
        match &self.program.instructions[pc] {
            Instruction { kind: Kind::Branch(otherwise), operands, .. } if operands[0] == Slot::register(test) => {
                *otherwise as u32
            }
            _ => NO_BRANCH,
        }
    }

    fn pool(&mut self, slots: &[Slot]) -> Operands {
        let start = self.operands.len();
        self.operands.extend_from_slice(slots);
        Operands(start as u32, self.operands.len() as u32)
    }
}
