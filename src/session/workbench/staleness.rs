//! Fixed values that were found from a definition which has since been replaced.

use super::lines::program_of;
use super::{RECENT, Workbench};
use crate::datum::Symbol;
use crate::fault::Result;

impl Workbench {
    /// The fixed names whose values come from an earlier definition of `cause`, or else of any name.
    pub fn stale(&self, cause: Option<Symbol>) -> Vec<Symbol> {
        let names = self.stale_lines(cause).into_iter().filter_map(|time| self.lines[time].name());
        names.filter(|name| !name.name().contains(' ')).collect()
    }

    /// Enters the definition of each stale name again, and gives those names.
    pub fn refresh(&mut self) -> Result<Vec<Symbol>> {
        self.change("refreshing", |bench| {
            let mut done = Vec::new();
            let is_due = |bench: &Workbench, time: usize, done: &[Symbol]| {
                bench.lines[time].name().is_some_and(|name| !done.contains(&name))
            };
            while let Some(time) = bench.stale_lines(None).into_iter().find(|&time| is_due(bench, time, &done)) {
                let step = bench.lines[time].step.clone();
                done.extend(step.name());
                bench.take(&step, false)?;
            }
            done.retain(|name| !name.name().contains(' '));
            bench.verify().map(|()| done)
        })
    }

    fn stale_lines(&self, cause: Option<Symbol>) -> Vec<usize> {
        let program = program_of(&self.lines);
        let latest = |time: usize| program.definitions_of(program.steps[time].name()?).last().copied();
        let is_cause = |name: Symbol| cause.is_none_or(|cause| cause == name) && !RECENT.contains(&name.name());
        // Each old definition and its replacement, with all that the replacement was found from.
        let replaced: Vec<_> = (0..self.lines.len())
            .filter(|&old| program.steps[old].name().is_some_and(is_cause))
            .filter_map(|old| latest(old).filter(|&new| new > old).map(|new| (old, new, program.needed_by([new]))))
            .collect();
        // Entering `(def n (inc n))` again would count twice, and `*1` has moved on.
        let can_repeat = |time: usize| {
            let step = &program.steps[time];
            !step.reads.iter().any(|&name| Some(name) == step.name() || RECENT.contains(&name.name()))
        };
        let is_stale = |&time: &usize| {
            let is_fixed = self.lines[time].value.is_some() && !program.is_inert(time);
            !replaced.is_empty() && is_fixed && latest(time) == Some(time) && can_repeat(time) && {
                let needed = program.needed_by([time]);
                replaced.iter().any(|(old, new, sources)| needed[*old] && *new > time && !sources[time])
            }
        };
        (0..self.lines.len()).filter(is_stale).collect()
    }
}
