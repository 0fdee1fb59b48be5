//! A program's top level as a graph: which definitions each step needs.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::datum::Symbol;
use crate::fault::Result;
use crate::library;
use crate::syntax::ir::{Expr, ExprKind, Lambda};
use crate::syntax::{Role, Statement};

pub type Names = IndexSet<Symbol, FxBuildHasher>;

/// A statement, with its code and the names that it uses.
pub struct Step {
    pub statement: Statement,
    pub thunk: Result<Arc<Lambda>>,
    /// The same, or else what it would be if Verger had every library. It shows what a step that faults was meant to do.
    pub outline: Option<Arc<Lambda>>,
    /// The globals that it reads as it is evaluated.
    pub reads: Names,
    /// The globals that its functions read, whenever they are called.
    pub defers: Names,
    /// The names that it takes from the library, whatever the user has defined.
    pub library: Names,
    /// Those of all these names that it uses outside any inner query.
    pub exposed: Names,
}

impl Step {
    pub fn new(statement: Statement) -> Arc<Step> {
        let thunk = statement.thunk();
        let outline = thunk.clone().or_else(|_| statement.lenient_thunk()).ok();
        let (mut reads, mut defers, mut library) = (Names::default(), Names::default(), Names::default());
        let mut note = |kind: &ExprKind, globals: &mut Names| match *kind {
            ExprKind::Global(name) => drop(globals.insert(name)),
            ExprKind::Library(name) => drop(library.insert(name)),
            _ => {}
        };
        if let Some(thunk) = &outline {
            thunk.arities[0].body.descend(&mut |expr| {
                let is_function = matches!(expr.kind, ExprKind::Lambda(_));
                if is_function {
                    expr.walk(&mut |inner| note(&inner.kind, &mut defers));
                }
                note(&expr.kind, &mut reads);
                !is_function
            });
        }
        // A malformed form may be meant to use any name in it.
        if outline.is_none() && !statement.is_query() {
            if statement.name.is_some() { &mut defers } else { &mut reads }.extend(statement.symbols());
        }
        let exposed = match &outline {
            Some(thunk) => super::effects::exposed_in(&thunk.arities[0].body),
            None => reads.iter().chain(&defers).copied().collect(),
        };
        Arc::new(Step { statement, thunk, outline, reads, defers, library, exposed })
    }

    pub fn name(&self) -> Option<Symbol> {
        self.statement.name
    }

    /// What to call it in a message: its name as the user wrote it, or else its place.
    pub fn title(&self) -> String {
        // A name of a lifted `let` is followed by a number, and any other with a blank is not the user's.
        let written = self.name().and_then(|name| match name.name().split_once(' ') {
            None => Some(name.name()),
            Some((written, suffix)) => suffix.parse::<usize>().ok().map(|_| written),
        });
        written.map_or_else(|| format!("line {}", self.statement.span.line_and_column().0), String::from)
    }

    /// The function that it gives, if it evaluates nothing.
    pub fn function(&self) -> Option<&Arc<Lambda>> {
        self.thunk.as_ref().ok()?.as_function()
    }

    /// Whether it is a definition that faults, and was not plainly meant to evaluate anything.
    pub fn is_broken_definition(&self) -> bool {
        self.name().is_some()
            && self.thunk.is_err()
            && self.outline.as_ref().is_none_or(|code| code.as_function().is_some())
    }

    pub fn globals(&self) -> impl Iterator<Item = Symbol> {
        self.reads.iter().chain(&self.defers).copied()
    }

    pub fn uses(&self, name: Symbol) -> bool {
        self.reads.contains(&name) || self.defers.contains(&name)
    }

    /// Whether it calls the global `name` directly.
    pub fn calls(&self, name: Symbol) -> bool {
        let mut found = false;
        self.walk(|expr| {
            found |= matches!(&expr.kind, ExprKind::Call(callee, _) if matches!(callee.kind, ExprKind::Global(it) if it == name));
        });
        found
    }

    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        self.outline.iter().for_each(|thunk| thunk.arities[0].body.walk(&mut visit));
    }
}

/// A definition that the session had evaluated before the program came.
#[derive(Clone)]
pub struct Earlier {
    pub step: Arc<Step>,
    /// The seed, if its value was drawn.
    pub drawn_with: Option<u64>,
}

/// Steps in order. A time is the index of the step that is being evaluated.
pub struct Program {
    pub steps: Vec<Arc<Step>>,
    /// The times at which each name is defined.
    definitions: FxHashMap<Symbol, Vec<usize>>,
    pub earlier: Arc<FxHashMap<Symbol, Earlier>>,
    /// The names that have one meaning at some times and another at others.
    changing: FxHashSet<Symbol>,
    roles: FxHashSet<Role>,
    /// The names of the sources that have an `ns` form.
    namespaced: FxHashSet<String>,
}

impl Program {
    pub fn new(steps: Vec<Arc<Step>>) -> Program {
        let mut definitions: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (time, step) in steps.iter().enumerate() {
            step.name().into_iter().for_each(|name| definitions.entry(name).or_default().push(time));
        }
        let changes = |name: &Symbol| definitions[name].len() > 1 || is_in_library(*name);
        let changing = definitions.keys().copied().filter(changes).collect();
        let roles = steps.iter().map(|step| step.statement.role).collect();
        let openings = steps.iter().filter(|step| step.statement.opens_namespace);
        let namespaced = openings.map(|step| step.statement.span.source().name().to_owned()).collect();
        Program { steps, definitions, earlier: Arc::default(), changing, roles, namespaced }
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether the step's file has an `ns` form.
    pub fn has_namespace(&self, time: usize) -> bool {
        self.namespaced.contains(self.steps[time].statement.span.source().name())
    }

    pub fn definitions_of(&self, name: Symbol) -> &[usize] {
        self.definitions.get(&name).map_or(&[], Vec::as_slice)
    }

    /// The latest definition of `name` before `time`.
    pub fn before(&self, name: Symbol, time: usize) -> Option<usize> {
        let times = self.definitions_of(name);
        times[..times.partition_point(|&defined| defined < time)].last().copied()
    }

    /// Whether `name` has one meaning at some times and another at others.
    pub fn changes(&self, name: Symbol) -> bool {
        self.changing.contains(&name)
    }

    /// The definition that a function called at `time` finds. For a name that is yet to be defined, that is the one
    /// which a later call would find.
    pub fn in_force(&self, name: Symbol, time: usize) -> Option<usize> {
        self.before(name, time).or_else(|| self.definitions_of(name).first().copied().filter(|_| !is_in_library(name)))
    }

    /// For each step, whether evaluating those in `roots` needs it.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let (eras, holds_code) = (self.eras(), self.holds_code());
        let mut needed = vec![false; self.steps.len()];
        let mut seen = FxHashSet::default();
        // A step, and a time at which the functions in its value may be called.
        let mut pending: Vec<_> = roots.into_iter().map(|root| (root, root)).collect();
        while let Some((index, time)) = pending.pop() {
            let step = &self.steps[index];
            if !std::mem::replace(&mut needed[index], true) && step.function().is_none() {
                pending.extend(step.reads.iter().filter_map(|&name| Some((self.before(name, index)?, index))));
                pending.push((index, index));
            }
            if holds_code[index] && seen.insert((index, eras[time])) {
                pending.extend(step.reads.iter().filter_map(|&name| Some((self.before(name, index)?, time))));
                pending.extend(step.defers.iter().filter_map(|&name| Some((self.in_force(name, time)?, time))));
            }
        }
        needed
    }

    /// The steps that pass `test`, and all that may need one. It goes by names alone, so one pass serves every step.
    pub fn may_need(&self, test: impl Fn(&Step) -> bool) -> FxHashSet<usize> {
        let mut users: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (time, step) in self.steps.iter().enumerate() {
            step.globals().for_each(|name| users.entry(name).or_default().push(time));
        }
        let mut found = FxHashSet::default();
        let mut pending: Vec<_> = (0..self.steps.len()).filter(|&time| test(&self.steps[time])).collect();
        while let Some(time) = pending.pop() {
            found.insert(time);
            pending.extend(self.steps[time].name().and_then(|name| users.remove(&name)).unwrap_or_default());
        }
        found
    }

    /// For each time, how many names had changed their meaning before it.
    fn eras(&self) -> Vec<usize> {
        let mut era = 0;
        let eras = self.steps.iter().map(|step| {
            let before = era;
            era += usize::from(step.name().is_some_and(|name| self.changes(name)));
            before
        });
        eras.collect()
    }

    /// For each step, whether its value may hold a function that reads one of the program's definitions.
    fn holds_code(&self) -> Vec<bool> {
        let mut holds = Vec::with_capacity(self.steps.len());
        for (time, step) in self.steps.iter().enumerate() {
            let inherits = step.reads.iter().any(|&name| self.before(name, time).is_some_and(|source| holds[source]));
            holds.push(inherits || step.defers.iter().any(|name| self.definitions.contains_key(name)));
        }
        holds
    }
}

/// Whether the library has a meaning for `name`.
pub fn is_in_library(name: Symbol) -> bool {
    !matches!(library::lookup(name), Ok(None))
}
