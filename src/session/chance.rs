//! Which steps of a program with no query belong to each run, and which are evaluated once.

use std::ops::BitOrAssign;

use rustc_hash::FxHashSet;

use super::program::Program;
use crate::datum::Symbol;
use crate::syntax::Role;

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
            makes_up: is_among(&[
                "sample*",
                "rand",
                "rand-int",
                "rand-nth",
                "shuffle",
                "random-sample",
                "doquery",
                "infer",
            ]) || name.name() == "Math/random",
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

impl Program {
    /// The chance of each step. Defining a function has none; calling it has.
    pub fn chances(&self) -> Vec<Chance> {
        let mut chances = vec![Chance::default(); self.steps.len()];
        // A second round is for a function in a value that refers to a later random name.
        let mut stale = true;
        while std::mem::take(&mut stale) {
            for time in (0..self.steps.len()).filter(|&time| !self.is_inert(time)) {
                let chance = self.chance_at(time, &chances);
                stale |= std::mem::replace(&mut chances[time], chance) != chance;
            }
        }
        chances
    }

    /// Whether the step only defines a function or a query.
    pub fn is_inert(&self, index: usize) -> bool {
        let step = &self.steps[index];
        step.name().is_some() && (step.function().is_some() || step.statement.is_query())
    }

    fn chance_at(&self, time: usize, chances: &[Chance]) -> Chance {
        let mut chance = Chance::default();
        let (mut pending, mut seen) = (vec![(time, false)], FxHashSet::default());
        while let Some((index, sealed)) = pending.pop() {
            let step = &self.steps[index];
            // What a query or a distribution draws inside itself is not the run's until something samples from it.
            let sealed = sealed || step.statement.is_query() || step.statement.role == Role::Record;
            let mut library: Vec<_> = step.library.iter().copied().collect();
            let read = step.reads.iter().map(|&name| (name, self.before(name, time)));
            for (name, source) in read.chain(step.defers.iter().map(|&name| (name, self.in_force(name, time)))) {
                match source {
                    None => library.push(name),
                    Some(source) if source == time => {}
                    Some(source) if chances[source].is_random() => {
                        chance.depends = true;
                        // A random value may be a function that observes, as a `partial` of one is.
                        chance.observes |= chances[source].observes && step.calls(name) && !sealed;
                    }
                    Some(source) if self.is_inert(source) && seen.insert((source, sealed)) => {
                        pending.push((source, sealed))
                    }
                    Some(_) => {}
                }
            }
            library.into_iter().filter(|_| !sealed).for_each(|name| chance |= Chance::of_library(name));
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
