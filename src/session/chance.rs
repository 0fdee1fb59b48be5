//! Which steps of a program with no query belong to each run, and which are evaluated once.

use std::ops::BitOrAssign;

use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Names, Program, Step};
use crate::datum::Symbol;
use crate::library::{self, Entry};
use crate::syntax::ir::{Expr, ExprKind, Lambda};

/// What evaluating a step may do, or depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chance {
    /// It may `sample`, or use the run's state.
    pub draws: bool,
    pub observes: bool,
    pub predicts: bool,
    /// It may make up data, with `sample*`, `rand` or their like.
    pub makes_up: bool,
    /// It uses a name whose value differs from run to run.
    pub depends: bool,
}

impl Chance {
    fn of_library(name: Symbol) -> Chance {
        let is_among = |names: &[&str]| names.contains(&name.name());
        Chance {
            draws: is_among(&["sample", "store", "retrieve", "swap!", "reset!", "deref"]),
            observes: is_among(&["observe", "factor", "condition"]),
            predicts: is_among(&["predict"]),
            makes_up: makes_up(name),
            depends: false,
        }
    }

    /// Whether the step must be evaluated anew in each run.
    pub fn is_random(self) -> bool {
        self.draws || self.observes || self.predicts || self.depends
    }
}

impl BitOrAssign for Chance {
    fn bitor_assign(&mut self, other: Chance) {
        self.draws |= other.draws;
        self.observes |= other.observes;
        self.predicts |= other.predicts;
        self.makes_up |= other.makes_up;
        self.depends |= other.depends;
    }
}

/// Whether `name` is `sample*`, or a function of the prelude that draws by it or draws a seed.
fn makes_up(name: Symbol) -> bool {
    let is_draw = |name: &Symbol| matches!(name.name(), "sample*" | "%seed-dist");
    let draws = |function: &Lambda| function.arities.iter().any(|arity| exposed_in(&arity.body).iter().any(is_draw));
    is_draw(&name) || matches!(library::lookup(name), Ok(Some(Entry::Lambda(function))) if draws(&function))
}

/// The name of a global or of the library's.
fn name_of(expr: &Expr) -> Option<Symbol> {
    if let ExprKind::Global(name) | ExprKind::Library(name) = expr.kind { Some(name) } else { None }
}

/// The names in `body`, but for those in the queries and agents that it holds, whose draws are not the run's own.
pub fn exposed_in(body: &Expr) -> Names {
    let (mut names, mut inner) = (Names::default(), FxHashSet::<*const Expr>::default());
    body.descend(&mut |expr| {
        if inner.contains(&std::ptr::from_ref(expr)) {
            return false;
        }
        names.extend(name_of(expr));
        if let ExprKind::Call(callee, arguments) = &expr.kind {
            let code = match name_of(callee).map(Symbol::name) {
                Some("conditional" | "infer" | "soft-policy" | "learn-weights") => arguments.first(),
                Some("doquery") => arguments.get(1),
                // A distribution's methods draw nothing until something samples from it.
                Some("%record") => arguments.last(),
                _ => None,
            };
            inner.extend(code.map(std::ptr::from_ref));
        }
        !matches!(&expr.kind, ExprKind::Lambda(function) if function.name.name() == "query")
    });
    names
}

impl Step {
    /// Whether it only names a function, or makes one of others as `partial` does, and so calls none of them.
    fn only_combines(&self) -> bool {
        let is_plain =
            |expr: &Expr| name_of(expr).is_some() || matches!(expr.kind, ExprKind::Constant(_) | ExprKind::Lambda(_));
        self.thunk.as_ref().is_ok_and(|thunk| match &thunk.arities[0].body.kind {
            ExprKind::Call(callee, arguments) => {
                name_of(callee).is_some_and(|name| ["partial", "comp"].contains(&name.name()))
                    && arguments.iter().all(is_plain)
            }
            _ => is_plain(&thunk.arities[0].body),
        })
    }
}

impl Program {
    /// The chance of each step. Defining a function has none; calling it has.
    pub fn chances(&self) -> Vec<Chance> {
        let mut chances = vec![Chance::default(); self.steps.len()];
        let mut of_library = FxHashMap::default();
        // A second round is for a function in a value that refers to a later random name.
        let mut stale = true;
        while std::mem::take(&mut stale) {
            for time in (0..self.steps.len()).filter(|&time| !self.is_inert(time)) {
                let chance = self.chance_at(time, &chances, &mut of_library);
                if chance.depends || !self.steps[time].only_combines() {
                    stale |= std::mem::replace(&mut chances[time], chance) != chance;
                }
            }
        }
        chances
    }

    /// Whether the step only defines a function or a query.
    pub fn is_inert(&self, index: usize) -> bool {
        let step = &self.steps[index];
        step.name().is_some() && (step.function().is_some() || step.statement.is_query())
    }

    fn chance_at(&self, time: usize, chances: &[Chance], of_library: &mut FxHashMap<Symbol, Chance>) -> Chance {
        let mut chance = Chance::default();
        // A step whose code may run, and whether that is only inside an inner query.
        let (mut pending, mut seen) = (vec![(time, false)], FxHashSet::default());
        while let Some((index, is_inner)) = pending.pop() {
            let step = &self.steps[index];
            let library = step.library.iter().map(|&name| (name, None));
            let read = step.reads.iter().map(|&name| (name, self.before(name, index)));
            let deferred = step.defers.iter().map(|&name| (name, self.in_force(name, time)));
            for (name, source) in library.chain(read).chain(deferred) {
                let is_inner = is_inner || !step.exposed.contains(&name);
                match source {
                    None if !is_inner => chance |= *of_library.entry(name).or_insert_with(|| Chance::of_library(name)),
                    Some(source) if source != time && chances[source].is_random() => {
                        chance.depends = true;
                        // A random value may be a function that observes.
                        chance.observes |= chances[source].observes && !is_inner && step.calls(name);
                    }
                    Some(source) if self.is_inert(source) || self.steps[source].only_combines() => {
                        pending.extend(seen.insert((source, is_inner)).then_some((source, is_inner)));
                    }
                    _ => {}
                }
            }
        }
        chance
    }

    /// The names that each run binds for itself: the random ones, those that change their meaning, and the functions
    /// that use either.
    pub fn run_names(&self, chances: &[Chance]) -> FxHashSet<Symbol> {
        let named = || self.steps.iter().enumerate().filter_map(|(time, step)| Some((time, step.name()?, step)));
        let mut names: FxHashSet<_> = named()
            .filter(|&(time, name, _)| chances[time].is_random() || self.changes(name))
            .map(|step| step.1)
            .collect();
        let mut stale = true;
        while std::mem::take(&mut stale) {
            for (time, name, step) in named() {
                if self.is_inert(time) && !names.contains(&name) && step.globals().any(|used| names.contains(&used)) {
                    stale = names.insert(name);
                }
            }
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_functions_that_make_up_data_are_found_in_the_prelude() {
        let mut found: Vec<_> = library::names().filter(|name| makes_up(Symbol::new(name))).collect();
        found.sort_unstable();
        assert_eq!(found.join(" "), "Math/random doquery infer rand rand-int rand-nth random-sample sample* shuffle");
    }
}
