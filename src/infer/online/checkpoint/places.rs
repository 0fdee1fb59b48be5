//! Where a run waits, and what its registers hold, by the names and places of its source.
//!
//! None of these names depends on how the program was compiled. A call is named whether or not it was inlined, and a value
//! under every variable that has it.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::compile::{Activation, Holder, Kind, Origin, Program, Register, Slot};
use crate::datum::Symbol;
use crate::library;
use crate::source::Span;
use crate::syntax::ir::Lambda;

/// The most characters of a form that name it, beside its place.
const LONGEST_EXCERPT: usize = 40;

/// A call that is under way.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    call: String,
    /// The built-in that it calls, since one form may stand for several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    of: Option<String>,
    /// Whether its caller has nothing left to do, and so may have no frame.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_last: bool,
}

/// One frame of a run that waits.
pub struct Frame<'p> {
    pub pc: usize,
    pub live: &'p [Register],
    /// Each live register is in at least one.
    pub variables: Vec<(String, Holder)>,
}

/// The instructions at which a frame can be, by their sites.
type Index = FxHashMap<Vec<Site>, Vec<usize>>;

pub struct Places<'p> {
    program: &'p Program,
    sites: FxHashMap<*const Origin, Site>,
    /// By all their sites, and by those that are not the last of their callers.
    indices: [Index; 2],
}

impl<'p> Places<'p> {
    pub fn of(program: &'p Program) -> Places<'p> {
        let mut places = Places { program, sites: FxHashMap::default(), indices: Default::default() };
        for (pc, instruction) in program.instructions.iter().enumerate() {
            let calls = matches!(instruction.kind, Kind::Call { tail: false, .. } | Kind::Invoke { .. });
            if calls || matches!(instruction.kind, Kind::Builtin(_) | Kind::Sample | Kind::Observe) {
                let sites = places.sites(&[pc]);
                places.indices[1].entry(without_tail_calls(&sites)).or_default().push(pc);
                places.indices[0].entry(sites).or_default().push(pc);
            }
        }
        places
    }

    /// The sites of a run whose frames are at these instructions, from the outermost.
    pub fn sites(&mut self, stack: &[usize]) -> Vec<Site> {
        let mut sites = Vec::new();
        for &pc in stack {
            for (origin, activation) in self.calls(pc) {
                let site = self.sites.entry(std::ptr::from_ref(origin)).or_insert_with(|| Site {
                    call: form_name(&origin.span),
                    of: None,
                    is_last: activation.ends_with(&origin.span),
                });
                sites.push(site.clone());
            }
            let Some(own) = sites.last_mut() else { continue };
            if let Kind::Builtin(number) = self.program.instructions[pc].kind {
                (own.of, own.is_last) = (Some(library::registry()[number].name.into()), false);
            }
            own.is_last &= !self.program.instructions.get(pc + 1).is_some_and(|next| matches!(next.kind, Kind::Caught));
        }
        sites
    }

    /// The instructions of the frames that have these `sites`, unless there are none or several.
    pub fn stack(&self, sites: &[Site]) -> Option<Vec<usize>> {
        segments(&self.indices[0], sites).or_else(|| segments(&self.indices[1], &without_tail_calls(sites)))
    }

    /// The frames of a run that is about to do the last instruction of `stack`, and waits for the others.
    pub fn frames(&self, stack: &[usize]) -> Vec<Frame<'p>> {
        let (program, mut taken) = (self.program, Taken::default());
        let frame = |(depth, &pc): (usize, &usize)| {
            let live = if depth + 1 == stack.len() { program.live_before(pc) } else { program.live_across(pc) };
            let mut variables = Vec::new();
            for (_, activation) in self.calls(pc) {
                let function = taken.unique(function_name(&activation.lambda));
                variables.extend(variables_of(activation).map(|(name, holder)| (format!("{function}/{name}"), holder)));
            }
            for &register in live {
                let slot = Slot::register(register);
                if variables.iter().all(|(_, holder)| holder.slot != slot) {
                    let form = form_name(self.maker(pc, register));
                    variables.push((taken.unique(format!("value of {form}")), Holder { slot, closure: None }));
                }
            }
            Frame { pc, live, variables }
        };
        stack.iter().enumerate().map(frame).collect()
    }

    /// The form whose value is in `register` at instruction `pc`, which is the outermost call if it was inlined.
    fn maker(&self, pc: usize, register: Register) -> &'p Span {
        let program = self.program;
        let code = &program.instructions[program.function_at(pc).code.clone()];
        let maker = &code.iter().find(|instruction| instruction.target == Some(register)).unwrap_or(&code[0]).origin;
        let is_over = |call: &&Origin| program.instructions[pc].origin.chain().all(|open| !std::ptr::eq(open, *call));
        &maker.chain().take_while(is_over).last().unwrap_or(maker).span
    }

    /// The call that instruction `pc` makes, after those that it was inlined into, each with the function that it is in.
    fn calls(&self, pc: usize) -> impl Iterator<Item = (&'p Origin, &'p Activation)> + use<'p> {
        let origins = self.program.instructions[pc].origin.chain();
        Vec::from_iter(origins.filter_map(|origin| Some((origin, origin.activation.as_deref()?)))).into_iter().rev()
    }
}

fn without_tail_calls(sites: &[Site]) -> Vec<Site> {
    sites.iter().filter(|site| !site.is_last).cloned().collect()
}

/// Cuts `sites` into those of instructions, with as many as can be in each.
fn segments(index: &Index, mut sites: &[Site]) -> Option<Vec<usize>> {
    let (longest, mut stack) = (index.keys().map(Vec::len).max()?, Vec::new());
    while !sites.is_empty() {
        let mut lengths = (1..=longest.min(sites.len())).rev();
        let (length, found) = lengths.find_map(|length| Some((length, index.get(&sites[..length])?)))?;
        let &[pc] = &found[..] else { return None };
        stack.push(pc);
        sites = &sites[length..];
    }
    Some(stack).filter(|stack| !stack.is_empty())
}

/// Each variable of a call with its name, but for the locals that have no value.
fn variables_of(activation: &Activation) -> impl Iterator<Item = (String, Holder)> {
    let (arity, variables) = (&activation.lambda.arities[activation.arity], activation.variables());
    let parameters = arity.required + usize::from(arity.variadic);
    let mut taken = Taken::default();
    let captures: Vec<_> = activation.lambda.capture_names.iter().map(|&name| taken.variable(name)).collect();
    let locals = arity.locals.iter().map(move |&name| taken.variable(name)).zip(&variables.locals).enumerate();
    let locals = locals.filter(move |(number, (_, holder))| *number < parameters || holder.slot != Slot::NIL);
    let this = Some(("(itself)".into(), &variables.this)).filter(|(_, this)| this.slot.as_register().is_some());
    let all = captures.into_iter().zip(&variables.captures).chain(locals.map(|(_, local)| local)).chain(this);
    all.map(|(name, holder)| (name, holder.clone()))
}

/// The name of each capture of `lambda`.
pub fn capture_names(lambda: &Lambda) -> Vec<String> {
    let mut taken = Taken::default();
    lambda.capture_names.iter().map(|&name| taken.variable(name)).collect()
}

/// The names so far, with how often each has come.
#[derive(Default)]
struct Taken(FxHashMap<String, usize>);

impl Taken {
    fn unique(&mut self, name: String) -> String {
        match self.0.entry(name) {
            Entry::Vacant(first) => first.insert_entry(1).key().clone(),
            Entry::Occupied(mut again) => {
                *again.get_mut() += 1;
                format!("{}#{}", again.key(), again.get())
            }
        }
    }

    fn variable(&mut self, name: Symbol) -> String {
        self.unique(written(name).into())
    }
}

/// A name with a blank was made by a macro, and its number may change.
fn written(name: Symbol) -> &'static str {
    if name.name().contains(' ') { "_" } else { name.name() }
}

pub fn function_name(lambda: &Lambda) -> String {
    let arity = &lambda.arities[0];
    let parameters = Vec::from_iter(arity.locals.iter().take(arity.required).map(|&name| written(name))).join(" ");
    match library::definition_around(&lambda.span) {
        Some((name, _)) if name == lambda.name.name() && lambda.captures.is_empty() => name.into(),
        Some((name, definition)) => format!("fn[{parameters}] {} in {name}", ordinal("(fn", &lambda.span, definition)),
        None => {
            let (line, column) = lambda.span.line_and_column();
            format!("{}[{parameters}]@{line}:{column}", written(lambda.name))
        }
    }
}

/// A form of the program is known by its place. The prelude's lines move, so one there is known by its definition.
fn form_name(span: &Span) -> String {
    let words = Vec::from_iter(span.text().split_whitespace().take(LONGEST_EXCERPT)).join(" ");
    let excerpt: String = words.chars().take(LONGEST_EXCERPT).collect();
    let Some((name, definition)) = library::definition_around(span) else {
        let (line, column) = span.line_and_column();
        return format!("{excerpt} at {line}:{column}");
    };
    let start = &span.text()[..span.text().floor_char_boundary(LONGEST_EXCERPT / 2)];
    match ordinal(start, span, definition) {
        1 => format!("{excerpt} in {name}"),
        ordinal => format!("{excerpt} {ordinal} in {name}"),
    }
}

/// One more than the number of times that `text` comes in `definition` before `span`.
fn ordinal(text: &str, span: &Span, definition: &Span) -> usize {
    1 + definition.text()[..span.range().start - definition.range().start].matches(text).count()
}
