//! Made-up data: values that were drawn once, before any run, and that an answer rests on.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::Evaluated;
use super::program::{Program, Step};
use crate::answer::MadeUp;

impl Program {
    /// The made-up data behind the steps that are `needed`. `values` has those that were evaluated once.
    pub fn made_up(&self, values: &[Option<Evaluated>], needed: &[bool]) -> Vec<MadeUp> {
        let mut found = IndexSet::new();
        let mut note = |step: &Step, seed: Option<u64>| {
            found.extend(seed.map(|seed| MadeUp { name: step.title(), seed }));
        };
        let mut pending = Vec::new();
        for (time, step) in self.steps.iter().enumerate().filter(|&(time, _)| needed[time]) {
            note(step, values[time].and_then(|value| value.drawn_with));
            let read = step.reads.iter().filter(|&&name| self.before(name, time).is_none());
            let deferred = step.defers.iter().filter(|&&name| self.in_force(name, time).is_none());
            pending.extend(read.chain(deferred).copied());
        }
        let mut seen = FxHashSet::default();
        while let Some(name) = pending.pop() {
            if let Some(earlier) = self.earlier.get(&name)
                && seen.insert(name)
            {
                note(&earlier.step, earlier.drawn_with);
                pending.extend(earlier.step.globals());
            }
        }
        found.into_iter().collect()
    }
}
