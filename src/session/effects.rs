//! Which steps of a program belong to each run, and which are evaluated once.

use std::ops::BitOrAssign;

use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Names, Program, Step};
use crate::datum::Symbol;
use crate::library::{self, Entry, Operator, Role as Does, has_role, is_operator};
use crate::syntax::Role;
use crate::syntax::ir::{Expr, ExprKind, Lambda};

/// What code may do when it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub samples: bool,
    /// It may make up data, with `sample*`, `rand` or their like.
    pub makes_up: bool,
    /// It may use the store or an atom's content.
    pub has_state: bool,
    pub observes: bool,
    pub predicts: bool,
}

impl Effects {
    fn of_library(name: Symbol) -> Effects {
        Effects {
            samples: has_role(name, Does::Samples),
            makes_up: makes_up(name),
            has_state: has_role(name, Does::HasState),
            observes: has_role(name, Does::Observes),
            predicts: has_role(name, Does::Predicts),
        }
    }

    pub fn draws(self) -> bool {
        self.samples || self.makes_up
    }

    /// Whether it tells inference of evidence or of a prediction.
    pub fn reports(self) -> bool {
        self.observes || self.predicts
    }
}

impl BitOrAssign for Effects {
    fn bitor_assign(&mut self, other: Effects) {
        self.samples |= other.samples;
        self.makes_up |= other.makes_up;
        self.has_state |= other.has_state;
        self.observes |= other.observes;
        self.predicts |= other.predicts;
    }
}

/// What evaluating a step may do, or depend on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Analysis {
    /// The effects of its own code, and of the functions that it names.
    pub does: Effects,
    /// Those, and the effects of the code behind each value that it uses, since a value may hold a function.
    pub reaches: Effects,
    /// It uses a name whose value differs from run to run.
    pub depends: bool,
    /// It is evaluated anew in each run.
    pub is_random: bool,
}

/// Whether `name` is declared to make up data, or is a function of the prelude that calls one which is.
fn makes_up(name: Symbol) -> bool {
    let is_draw = |name: &Symbol| has_role(*name, Does::MakesUp);
    let draws = |function: &Lambda| function.arities.iter().any(|arity| exposed_in(&arity.body).iter().any(is_draw));
    is_draw(&name) || matches!(library::lookup(name), Ok(Some(Entry::Lambda(function))) if draws(&function))
}

/// The name of a global or of the library's.
pub fn name_of(expr: &Expr) -> Option<Symbol> {
    if let ExprKind::Global(name) | ExprKind::Library(name) = expr.kind { Some(name) } else { None }
}

/// Whether `expr` names a function that the library declares with `role`.
fn names_role(expr: &Expr, role: Does) -> bool {
    name_of(expr).is_some_and(|name| has_role(name, role))
}

fn names_operator(expr: &Expr, operator: Operator) -> bool {
    name_of(expr).is_some_and(|name| is_operator(name, operator))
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
            inner.extend(inner_code(callee, arguments).into_iter().map(std::ptr::from_ref));
        }
        !expr.is_query()
    });
    names
}

/// The parts of a call that only an inner query, an agent or a distribution runs.
fn inner_code<'a>(callee: &Expr, arguments: &'a [Expr]) -> Vec<&'a Expr> {
    let code = match &callee.kind {
        _ if names_role(callee, Does::NestsFirst) => arguments.first(),
        _ if names_role(callee, Does::NestsSecond) => arguments.get(1),
        // A distribution's methods draw nothing until something samples from it.
        _ if names_operator(callee, Operator::Record) => return Vec::from_iter(arguments.last()),
        ExprKind::Call(maker, _) if names_role(maker, Does::Conditions) => None,
        _ => return Vec::new(),
    };
    // A function that is handed to the query is called only there.
    let handed = arguments.iter().flat_map(|argument| match &argument.kind {
        ExprKind::Call(maker, items) if names_operator(maker, Operator::Vector) => &items[..],
        _ => std::slice::from_ref(argument),
    });
    code.into_iter().chain(handed.filter(|expr| is_plain(expr))).collect()
}

/// Whether evaluating it calls nothing.
fn is_plain(expr: &Expr) -> bool {
    name_of(expr).is_some() || matches!(expr.kind, ExprKind::Constant(_) | ExprKind::Lambda(_))
}

impl Step {
    /// Whether it only names a function, or makes one of others as `partial` does, and so calls none of them.
    fn only_combines(&self) -> bool {
        self.thunk.as_ref().is_ok_and(|thunk| match &thunk.arities[0].body.kind {
            ExprKind::Call(callee, arguments) => names_role(callee, Does::Combines) && arguments.iter().all(is_plain),
            _ => is_plain(&thunk.arities[0].body),
        })
    }
}

impl Program {
    /// The analysis of each step, where the whole program is the model.
    pub fn analyses(&self) -> Vec<Analysis> {
        self.analyses_by(|time, Analysis { does, reaches, depends, .. }| {
            let is_assumed = self.steps[time].statement.role == Role::Assumption;
            depends || does.samples || does.has_state || does.reports() || (is_assumed && reaches.draws())
        })
    }

    /// The analysis of each step, with a rule for which are random. Defining a function has no effects; calling it has.
    pub fn analyses_by(&self, is_random: impl Fn(usize, Analysis) -> bool) -> Vec<Analysis> {
        let mut analyses = vec![Analysis::default(); self.steps.len()];
        let mut of_library = FxHashMap::default();
        // Iterates to a fixed point, since a value may hold a function that uses a random name defined later.
        let mut stale = true;
        while std::mem::take(&mut stale) {
            for time in (0..self.steps.len()).filter(|&time| !self.is_inert(time)) {
                let mut analysis = self.analysis_at(time, &analyses, &mut of_library);
                analysis.is_random = is_random(time, analysis);
                if analysis.depends || !self.steps[time].only_combines() {
                    stale |= std::mem::replace(&mut analyses[time], analysis) != analysis;
                }
            }
        }
        analyses
    }

    /// Whether the step only defines a function or a query.
    pub fn is_inert(&self, index: usize) -> bool {
        let step = &self.steps[index];
        step.name().is_some() && (step.function().is_some() || step.statement.is_query() || step.is_broken_definition())
    }

    fn analysis_at(&self, time: usize, analyses: &[Analysis], of_library: &mut FxHashMap<Symbol, Effects>) -> Analysis {
        let mut analysis = Analysis::default();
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
                    None if is_inner => {}
                    None if self.earlier.contains_key(&name) => self.add_earlier(name, &mut analysis),
                    None => analysis.does |= *of_library.entry(name).or_insert_with(|| Effects::of_library(name)),
                    Some(source) if source != time && analyses[source].is_random => {
                        analysis.depends = true;
                        // A random value may be a function that observes.
                        analysis.does.observes |= analyses[source].does.observes && !is_inner && step.calls(name);
                    }
                    Some(source) if self.is_inert(source) || self.steps[source].only_combines() => {
                        pending.extend(seen.insert((source, is_inner)).then_some((source, is_inner)));
                    }
                    Some(_) => {}
                }
                if let Some(source) = source.filter(|_| !is_inner) {
                    analysis.reaches |= analyses[source].reaches;
                }
            }
        }
        analysis.reaches |= analysis.does;
        analysis
    }

    /// Adds the effects of using a definition that the session had before this program.
    fn add_earlier(&self, name: Symbol, analysis: &mut Analysis) {
        // A name, and whether only functions lead to it.
        let (mut pending, mut seen) = (vec![(name, true)], FxHashSet::default());
        while let Some((name, is_called)) = pending.pop() {
            match self.earlier.get(&name) {
                _ if !seen.insert((name, is_called)) => {}
                Some(earlier) => {
                    let is_called = is_called && earlier.step.only_combines();
                    pending.extend(earlier.step.exposed.iter().map(|&used| (used, is_called)));
                }
                None if is_called => analysis.does |= Effects::of_library(name),
                None => analysis.reaches |= Effects::of_library(name),
            }
        }
    }

    /// Whether evaluating the step calls `sample`, itself or in a function that it calls by name.
    pub fn calls_sample(&self, time: usize) -> bool {
        let (mut pending, mut seen) = (Vec::from_iter(self.steps[time].thunk.iter()), FxHashSet::default());
        let mut found = false;
        while let Some(function) = pending.pop() {
            let mut visit = |expr: &Expr| {
                if let ExprKind::Call(callee, _) = &expr.kind
                    && let Some(name) = name_of(callee)
                {
                    match self.before(name, time).filter(|_| matches!(callee.kind, ExprKind::Global(_))) {
                        Some(source) => pending.extend(self.steps[source].function().filter(|_| seen.insert(source))),
                        None => found |= Effects::of_library(name).samples,
                    }
                }
                // A branch may not be taken, and a function may not be called.
                !matches!(expr.kind, ExprKind::Lambda(_) | ExprKind::If(_))
            };
            if let [only] = &function.arities[..] {
                only.body.descend(&mut visit);
            }
        }
        found
    }

    /// The names that each run binds for itself: the random ones, those that change their meaning, and the functions
    /// that use either.
    pub fn run_names(&self, analyses: &[Analysis]) -> FxHashSet<Symbol> {
        let named = || self.steps.iter().enumerate().filter_map(|(time, step)| Some((time, step.name()?, step)));
        let mut names: FxHashSet<_> = named()
            .filter(|&(time, name, _)| analyses[time].is_random || self.changes(name))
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
