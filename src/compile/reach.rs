//! Finds what a program needs, starting from its effects, its tests and its result.
//!
//! Need flows back through operands, parameters and results of direct calls. So a history that feeds only itself is
//! never built. Code whose value nothing reads at all stays, for its faults.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::emit::{Emitter, Goal};
use super::instruction::{Instruction, Kind, Origin, Register, Slot};
use super::liveness::{Liveness, Registers};
use super::program::{Helper, Recipe};
use super::tidy;
use super::world::World;
use crate::datum::{Datum, Symbol, symbol};
use crate::fault::Result;
use crate::library::{Operator, Purity};
use crate::shortcut::{Shortcut, Shortcuts};
use crate::source::{Source, Span};
use crate::value::{Holds, Identity, Tag, Value};

/// The function that makes the recipe's call. It has no lambda.
pub const ENTRY: usize = 0;

pub struct Compilation<'w> {
    pub world: &'w mut World,
    pub recipe: &'w Recipe,
    pub constants: IndexSet<Identity, FxBuildHasher>,
    /// By lambda and arity.
    pub functions: IndexMap<(usize, usize), Function, FxBuildHasher>,
    pub helpers: Vec<(Helper, Value)>,
    /// Whether the program runs inner queries, whose predictions are all needed.
    pub nests: bool,
    /// Whether a built-in may have effects by forcing a lazy cell, so that it stays though nothing needs its result.
    pub forcing_acts: bool,
    pub used: Shortcuts,
    library: FxHashMap<Symbol, Option<Value>>,
    searched: FxHashSet<Slot>,
    stale: Vec<usize>,
    found_recursion: bool,
}

#[derive(Default)]
pub struct Function {
    /// Empty unless something calls the function without inlining it.
    pub instructions: Vec<Instruction>,
    pub registers: Register,
    /// Whether a closure of it exists, so that a dynamic call may reach it.
    pub escapes: bool,
    size: usize,
    recursive: bool,
    /// For each instruction, whether it stays whatever becomes of its result.
    rooted: Vec<bool>,
    needed: Vec<bool>,
    needed_parameters: Registers,
    result_needed: bool,
    callers: FxHashSet<usize>,
}

impl<'w> Compilation<'w> {
    pub fn run(world: &'w mut World, recipe: &'w Recipe, nests: bool, forcing_acts: bool) -> Result<Compilation<'w>> {
        let entry = Function { result_needed: true, ..Function::default() };
        let mut compilation = Compilation {
            forcing_acts: forcing_acts && world.lazy,
            world,
            recipe,
            constants: IndexSet::from_iter([Value::NIL.identity()]),
            functions: IndexMap::from_iter([((usize::MAX, 0), entry)]),
            helpers: Vec::new(),
            nests,
            used: Shortcuts::default(),
            library: FxHashMap::default(),
            searched: FxHashSet::default(),
            stale: vec![ENTRY],
            found_recursion: false,
        };
        if compilation.world.lazy {
            compilation.need_helper(Helper::Retry)?;
        }
        while let Some(function) = compilation.stale.pop() {
            compilation.analyse(function)?;
        }
        (0..compilation.functions.len()).for_each(|function| compilation.strip(function));
        Ok(compilation)
    }

    pub fn library(&mut self, name: Symbol) -> Result<Option<Value>> {
        if let Some(&value) = self.library.get(&name) {
            return Ok(value);
        }
        self.nests |= ["infer", "doquery"].contains(&name.name().rsplit('/').next().unwrap_or_default());
        let value = self.world.library(name)?;
        self.library.insert(name, value);
        Ok(value)
    }

    pub fn allows(&self, shortcut: Shortcut) -> bool {
        self.recipe.shortcuts.has(shortcut)
    }

    pub fn note(&mut self, shortcut: Shortcut) {
        self.used = self.used.with(shortcut);
    }

    pub fn reports(&self, label: &Datum) -> bool {
        self.nests || crate::options::reports(&self.recipe.only, label)
    }

    /// The number of one arity of a lambda.
    pub fn function(&mut self, lambda: usize, arity: usize) -> usize {
        let entry = self.functions.entry((lambda, arity));
        let number = entry.index();
        entry.or_insert_with(|| {
            let mut size = 0;
            self.world.lambda(lambda).arities[arity].body.walk(&mut |_| size += 1);
            Function { size, ..Function::default() }
        });
        number
    }

    /// The lambda and the arity of a function.
    pub fn source(&self, function: usize) -> (usize, usize) {
        *self.functions.get_index(function).expect("functions are numbered by this table").0
    }

    pub fn is_library(&self, function: usize) -> bool {
        self.world.lambda(self.source(function).0).span.is_library()
    }

    pub fn size(&self, function: usize) -> usize {
        self.functions[function].size
    }

    pub fn may_inline(&self, function: usize) -> bool {
        self.allows(Shortcut::Inlining) && !self.functions[function].recursive
    }

    pub fn mark_recursive(&mut self, function: usize) {
        self.found_recursion |= !std::mem::replace(&mut self.functions[function].recursive, true);
    }

    /// Emits `function`, and again if that inlined the first round of a recursion.
    fn emit(&mut self, function: usize) -> Result<()> {
        let mut emitter = Emitter::new(self);
        if function == ENTRY { emit_entry(&mut emitter) } else { emitter.function(function) }?;
        let (registers, instructions) = (emitter.registers, tidy::reachable(emitter.finish()));
        if std::mem::take(&mut self.found_recursion) {
            return self.emit(function);
        }
        let mut rooted = vec![false; instructions.len()];
        Liveness::solve(&instructions, 0..instructions.len(), |index, live| {
            let instruction = &instructions[index];
            let read = instruction.target.is_some_and(|target| live.contains(target));
            let purity = instruction.kind.purity();
            rooted[index] = purity.has_effect() || purity != Purity::Total && (!read || self.forcing_acts);
            if read || rooted[index] {
                live.step_back(instruction);
            }
            rooted[index] &= !matches!(instruction.kind, Kind::Discard);
        });
        let function = &mut self.functions[function];
        (function.instructions, function.registers, function.rooted) = (instructions, registers, rooted);
        Ok(())
    }

    /// The operands of an instruction of `caller` that its callee, or the caller's callers, can use.
    fn uses(&self, caller: usize, instruction: &Instruction, position: usize) -> bool {
        match instruction.kind {
            Kind::Call { function, .. } => self.functions[function].needed_parameters.contains(position as Register),
            Kind::Return => self.functions[caller].result_needed,
            _ => true,
        }
    }

    fn analyse(&mut self, number: usize) -> Result<()> {
        if self.functions[number].instructions.is_empty() {
            self.emit(number)?;
        }
        let function = &self.functions[number];
        let count = function.instructions.len();
        let (mut needed, mut read) = (vec![false; count], vec![false; count]);
        let liveness = Liveness::solve(&function.instructions, 0..count, |index, live| {
            let instruction = &function.instructions[index];
            read[index] = instruction.target.is_some_and(|target| live.contains(target));
            needed[index] = read[index] || function.rooted[index];
            if needed[index] {
                instruction.target.into_iter().for_each(|target| live.remove(target));
                let used =
                    instruction.operands.iter().enumerate().filter(|used| self.uses(number, instruction, used.0));
                used.for_each(|(_, &operand)| live.insert(operand));
            }
        });
        for index in (0..count).filter(|&index| needed[index]) {
            let instruction = self.functions[number].instructions[index].clone();
            self.follow(number, &instruction, read[index])?;
        }
        // Only now is a function that calls itself among its own callers.
        let function = &mut self.functions[number];
        if !liveness.at(0).iter().eq(function.needed_parameters.iter()) {
            function.needed_parameters = liveness.at(0).clone();
            self.stale.extend(&function.callers);
        }
        function.needed = needed;
        Ok(())
    }

    /// Notes the functions that a needed instruction calls or makes a value of.
    fn follow(&mut self, caller: usize, instruction: &Instruction, read: bool) -> Result<()> {
        match instruction.kind {
            Kind::Call { function, tail } => {
                self.functions[function].callers.insert(caller);
                self.need(function, read || tail && self.functions[caller].result_needed);
            }
            Kind::Closure(lambda) => self.escape(lambda),
            Kind::Builtin(number) if number == Operator::Record.number() => self.need_record_helpers()?,
            _ => {}
        }
        for (position, &operand) in instruction.operands.iter().enumerate() {
            let Some(constant) = operand.as_constant().map(|index| self.constants[index].value()) else { continue };
            if constant.may_hold(Holds::Closure)
                && self.uses(caller, instruction, position)
                && self.searched.insert(operand)
            {
                self.escape_within(constant)?;
            }
        }
        Ok(())
    }

    fn escape_within(&mut self, constant: Value) -> Result<()> {
        let mut found = Vec::new();
        self.world.heap().search(constant, Holds::Closure, |part| found.push(part));
        found.iter().filter(|part| part.is(Tag::Closure)).for_each(|closure| self.escape(closure.extra()));
        if found.iter().any(|part| part.is(Tag::Record)) { self.need_record_helpers() } else { Ok(()) }
    }

    fn escape(&mut self, lambda: usize) {
        for arity in 0..self.world.lambda(lambda).arities.len() {
            let function = self.function(lambda, arity);
            self.functions[function].escapes = true;
            self.need(function, true);
        }
    }

    fn need(&mut self, number: usize, result_needed: bool) {
        let function = &mut self.functions[number];
        if function.instructions.is_empty() || result_needed && !function.result_needed {
            function.result_needed |= result_needed;
            self.stale.push(number);
        }
    }

    fn need_record_helpers(&mut self) -> Result<()> {
        self.need_helper(Helper::SampleRecord).and_then(|()| self.need_helper(Helper::ObserveRecord))
    }

    /// Only the VM calls a helper, so it does not escape.
    fn need_helper(&mut self, helper: Helper) -> Result<()> {
        if self.helpers.iter().all(|known| known.0 != helper) {
            let closure = self.library(helper.name())?.expect("the prelude defines each helper");
            self.helpers.push((helper, closure));
            let function = self.function(closure.extra(), 0);
            self.need(function, true);
        }
        Ok(())
    }

    /// Drops the instructions and operands that nothing needs.
    fn strip(&mut self, number: usize) {
        let mut instructions = std::mem::take(&mut self.functions[number].instructions);
        for instruction in &mut instructions {
            if let Kind::MoveAfter = instruction.kind {
                instruction.kind = Kind::Move;
                instruction.operands.truncate(1);
            }
            let unused: Vec<usize> =
                (0..instruction.operands.len()).filter(|&at| !self.uses(number, instruction, at)).collect();
            for position in unused.into_iter().rev() {
                instruction.operands[position] = Slot::NIL;
                if position + 1 == instruction.operands.len() && matches!(instruction.kind, Kind::Call { .. }) {
                    instruction.operands.pop();
                }
            }
        }
        let function = &mut self.functions[number];
        let mut instructions = tidy::retain(instructions, &function.needed);
        // A register that several variables share would have no one name.
        if !self.recipe.names_variables {
            super::coalesce::coalesce(&mut instructions);
        }
        function.instructions = super::memo::choose(tidy::streamlined(instructions));
    }
}

fn emit_entry(emitter: &mut Emitter) -> Result<()> {
    let span = Span::new(&Source::library("entry", ""), 0..0);
    let origin = Origin::around(span, symbol!("fn"));
    let recipe = emitter.compilation.recipe;
    let callee = emitter.constant(recipe.function);
    let arguments = recipe.arguments.iter().map(|&argument| emitter.constant(argument)).collect();
    emitter.call(callee, arguments, &origin, Goal::Return).map(drop)
}
