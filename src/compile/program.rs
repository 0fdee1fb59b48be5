//! A whole program, laid out as one run of instructions.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::effects::{self, Effects};
use super::instruction::{Instruction, Kind, Register};
use super::liveness::Liveness;
use super::reach::Compilation;
use super::world::World;
use crate::datum::{Datum, Symbol, symbol};
use crate::fault::Result;
use crate::shortcut::{Shortcut, Shortcuts};
use crate::syntax::ir::Lambda;
use crate::value::Value;

/// What to compile: one call, of constants.
#[derive(Clone)]
pub struct Recipe {
    pub function: Value,
    pub arguments: Vec<Value>,
    /// Those of [`Recipe::SHORTCUTS`] that are allowed.
    pub shortcuts: Shortcuts,
    /// The labels to keep, or none for all.
    pub only: Vec<Datum>,
    pub observing: Observing,
    /// Whether each draw is also predicted, under [`drawn_label`], so that its run can be made again.
    pub records_draws: bool,
    /// Whether maps remember the order of their keys. If not, a run that lists one fails: see `value/key_order.rs`.
    pub keeps_order: bool,
    /// Whether the code says where each variable is, as a filter on a stream needs for its checkpoints.
    pub names_variables: bool,
}

/// What an `observe` does, unless it is in an inner query or an agent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Observing {
    Weighs,
    /// It draws its value, and predicts that.
    Simulates,
    Nothing,
    /// It predicts `[label distribution value]` under [`observed_label`].
    Reports,
}

#[inline]
pub fn drawn_label() -> Value {
    Value::keyword(symbol!("%drawn"))
}

pub fn observed_label() -> Value {
    Value::keyword(symbol!("%observed"))
}

impl Recipe {
    /// The shortcuts that change the code.
    pub const SHORTCUTS: [Shortcut; 7] = [
        Shortcut::Inlining,
        Shortcut::Fusion,
        Shortcut::LookUps,
        Shortcut::Pluck,
        Shortcut::Constants,
        Shortcut::FastOps,
        Shortcut::Memo,
    ];

    /// Whether the two make the same code of one call.
    pub fn compiles_as(&self, other: &Recipe) -> bool {
        (self.shortcuts, self.observing, self.records_draws, self.keeps_order, &self.only)
            == (other.shortcuts, other.observing, other.records_draws, other.keeps_order, &other.only)
    }
}

/// A function of the prelude that the VM calls where an instruction cannot finish by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Helper {
    /// Takes a built-in that met a lazy sequence, and its arguments.
    Retry,
    SampleRecord,
    ObserveRecord,
}

impl Helper {
    pub(super) fn name(self) -> Symbol {
        match self {
            Helper::Retry => symbol!("%retry"),
            Helper::SampleRecord => symbol!("%sample-record"),
            Helper::ObserveRecord => symbol!("%observe-record"),
        }
    }
}

/// The recipe's call starts at instruction 0.
pub struct Program {
    pub instructions: Vec<Instruction>,
    pub functions: Vec<Function>,
    pub constants: Vec<Value>,
    /// As in the recipe.
    pub keeps_order: bool,
    /// Every lambda by its number, if the recipe names the variables.
    pub sources: Vec<Arc<Lambda>>,
    /// The shortcuts that have shaped the code.
    pub shortcuts: Shortcuts,
    /// For each lambda that can be called dynamically, its source and the function of each arity.
    lambdas: Vec<Option<(Arc<Lambda>, Vec<usize>)>>,
    helpers: Vec<(Helper, Value)>,
    function_at: Vec<u32>,
    /// The outermost loops of the first function, in order.
    loops_of_entry: Vec<Range<usize>>,
    /// The back edge of each loop, by its head.
    bottoms: FxHashMap<usize, usize>,
    /// For each instruction, the registers live before it and those live across it. Few are ever asked for.
    live: Vec<[OnceLock<Box<[Register]>>; 2]>,
}

pub struct Function {
    pub code: Range<usize>,
    pub registers: usize,
    pub effects: Effects,
    pub(super) escapes: bool,
    liveness: Liveness,
}

impl Program {
    pub fn compile(world: &mut World, recipe: &Recipe) -> Result<Program> {
        // Lazy sequences and inner queries are assumed absent until the program turns out to have them.
        let mut nests = false;
        // This is assumed until the program, with every call that may force a lazy cell, turns out not to.
        let mut forcing_acts = true;
        loop {
            let assumed = (world.lazy, nests && !recipe.only.is_empty());
            let compilation = Compilation::run(world, recipe, nests, forcing_acts)?;
            nests = compilation.nests;
            if assumed == (compilation.world.lazy, nests && !recipe.only.is_empty()) {
                let mut program = Program::link(compilation);
                super::evidence::spare_predictions(&mut program);
                if !(world.lazy && forcing_acts) || program.has_acting_closure() {
                    return Ok(program);
                }
                forcing_acts = false;
            }
        }
    }

    /// Whether any closure, and so perhaps that of a lazy cell, does more than draw.
    fn has_acting_closure(&self) -> bool {
        let acts = |effects: Effects| effects.observes || effects.predicts || effects.writes;
        self.functions.iter().any(|function| function.escapes && acts(function.effects))
    }

    fn link(compilation: Compilation) -> Program {
        let (mut instructions, mut functions, mut function_at, mut lambdas) = (vec![], vec![], vec![], vec![]);
        for (number, ((lambda, arity), function)) in compilation.functions.into_iter().enumerate() {
            let start = instructions.len();
            instructions.extend(function.instructions);
            let code = start..instructions.len();
            instructions[start..].iter_mut().for_each(|instruction| instruction.kind.redirect(|to| start + to));
            function_at.resize(code.end, number as u32);
            if function.escapes || compilation.helpers.iter().any(|helper| helper.1.extra() == lambda) {
                let source = compilation.world.lambda(lambda);
                lambdas.resize(lambdas.len().max(lambda + 1), None);
                lambdas[lambda].get_or_insert_with(|| (source.clone(), vec![0; source.arities.len()])).1[arity] =
                    number;
            }
            let liveness =
                Liveness::solve(&instructions, code.clone(), |index, live| live.step_back(&instructions[index]));
            let (registers, escapes) = (function.registers as usize, function.escapes);
            functions.push(Function { code, registers, effects: Effects::default(), escapes, liveness });
        }
        effects::mark(&mut instructions, &mut functions);
        let mut loops_of_entry = Vec::<Range<usize>>::new();
        for (pc, instruction) in instructions[functions[0].code.clone()].iter().enumerate() {
            if let Kind::Loop(head, _) = instruction.kind {
                loops_of_entry.truncate(loops_of_entry.partition_point(|inner| inner.start < head));
                loops_of_entry.push(head..pc + 1);
            }
        }
        let (keeps_order, constants) = (compilation.recipe.keeps_order, compilation.constants.iter());
        let constants: Vec<_> = constants.map(|constant| constant.value()).collect();
        let back_edge = |(pc, instruction): (usize, &Instruction)| match instruction.kind {
            Kind::Loop(head, _) => Some((head, pc)),
            _ => None,
        };
        Program {
            keeps_order,
            sources: compilation.world.lambdas().take_while(|_| compilation.recipe.names_variables).cloned().collect(),
            shortcuts: compilation.used,
            loops_of_entry,
            bottoms: instructions.iter().enumerate().filter_map(back_edge).collect(),
            live: instructions.iter().map(|_| Default::default()).collect(),
            constants: if keeps_order { constants } else { compilation.world.without_orders(&constants) },
            helpers: compilation.helpers,
            instructions,
            functions,
            lambdas,
            function_at,
        }
    }

    #[inline]
    pub fn function_at(&self, pc: usize) -> &Function {
        &self.functions[self.function_at[pc] as usize]
    }

    /// False only if one run can pass instruction `pc` at most once.
    pub fn may_repeat(&self, pc: usize) -> bool {
        self.function_at[pc] != 0
            || self
                .loops_of_entry
                .get(self.loops_of_entry.partition_point(|one| one.end <= pc))
                .is_some_and(|one| one.start <= pc)
    }

    /// The back edge of a loop that starts at instruction `head`, if one does.
    pub fn bottom_of_loop(&self, head: usize) -> Option<usize> {
        self.bottoms.get(&head).copied()
    }

    /// The source of a closure, and the function of each of its arities.
    #[inline]
    pub fn lambda(&self, closure: Value) -> Option<(&Lambda, &[usize])> {
        self.lambdas.get(closure.extra())?.as_ref().map(|(lambda, functions)| (&**lambda, functions.as_slice()))
    }

    /// Whether a closure of the lambda with this number can be called.
    pub fn escapes(&self, lambda: usize) -> bool {
        self.lambdas.get(lambda).is_some_and(Option::is_some)
    }

    pub fn helper(&self, helper: Helper) -> Option<Value> {
        self.helpers.iter().find(|known| known.0 == helper).map(|known| known.1)
    }

    /// The registers whose values instruction `pc`, or any after it, can use.
    #[inline]
    pub fn live_before(&self, pc: usize) -> &[Register] {
        self.live[pc][0].get_or_init(|| self.function_at(pc).liveness.before(&self.instructions, pc).iter().collect())
    }

    /// The registers that must keep their values while instruction `pc` waits for its result.
    #[inline]
    pub fn live_across(&self, pc: usize) -> &[Register] {
        self.live[pc][1].get_or_init(|| {
            let target = self.instructions[pc].target;
            self.live_before(pc + 1).iter().copied().filter(|&register| Some(register) != target).collect()
        })
    }
}
