//! Entering a run of observations and random names with one trial, where each alone would try the whole model again.
//!
//! More evidence only removes runs, so if the model survives all of them it survives each on the way.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::lines::{Line, program_of};
use super::{Entry, RECENT, Reply, Standing, Workbench, observations};
use crate::fault::{FaultKind, Result};
use crate::session::program::{Program, Step, is_in_library};
use crate::syntax::Role;

impl Workbench {
    /// Enters as many of the first `entries` as only add evidence or new random names, with the replies and the steps
    /// to undo that [`Workbench::enter`] would give. It stops short of one that would be refused, and may enter none.
    pub fn enter_together(&mut self, entries: &[Entry]) -> Result<Vec<Reply>> {
        let before = self.lines.len();
        let added = self.add_together(entries, true)?;
        if added == 0 {
            return Ok(Vec::new());
        }
        self.remember_each_since(before);
        let mut total = observations(&self.lines[..before], &program_of(&self.lines).analyses());
        let reply = |line: &Line| match line.name() {
            Some(name) => Reply::Defined { name, standing: Standing::Random, remarks: Default::default() },
            None => {
                total += 1;
                Reply::Observed(total)
            }
        };
        Ok(self.lines[before..].iter().map(reply).collect())
    }

    /// Adds the first of `entries`, and says how many. A lone one is left to be entered as usual.
    pub(super) fn add_together(&mut self, entries: &[Entry], verifies: bool) -> Result<usize> {
        let mut steps = self.additions(entries);
        while steps.len() > 1 {
            let outcome = self.attempt(|bench| {
                bench.lines.extend(steps.iter().map(|step| Line::new(step, None)));
                bench.settle()?;
                if verifies { bench.verify() } else { Ok(()) }
            });
            match outcome {
                Ok(()) => return Ok(steps.len()),
                Err(fault) if fault.kind == FaultKind::Interrupted => return Err(fault),
                Err(_) => steps.truncate(steps.len() / 2),
            }
        }
        Ok(0)
    }

    /// The first of `entries`, as long as each would go at the end of the model and change no other line's meaning.
    fn additions(&self, entries: &[Entry]) -> Vec<Arc<Step>> {
        if entries.len() < 2 {
            return Vec::new();
        }
        let mut steps: Vec<_> = self.lines.iter().map(|line| line.step.clone()).collect();
        let mut known: FxHashSet<_> = steps.iter().flat_map(|step| step.globals().chain(step.name())).collect();
        for Entry(step) in entries {
            let is_new = step.name().is_none_or(|name| {
                !name.name().contains(' ')
                    && !is_in_library(name)
                    && !self.session.defines(name.name())
                    && known.insert(name)
            });
            let is_call = step.statement.span.text().starts_with(['(', '[']) && step.function().is_none();
            let uses_recent = step.globals().any(|name| RECENT.contains(&name.name()));
            if !is_new || !is_call || uses_recent || step.statement.role == Role::Directive {
                break;
            }
            known.extend(step.globals());
            steps.push(step.clone());
        }
        let program = Program::new(steps);
        let analyses = program.analyses();
        let adds = |&time: &usize| {
            let (is_named, analysis) = (program.steps[time].name().is_some(), analyses[time]);
            (if is_named { analysis.is_random } else { analysis.does.observes && !analysis.does.predicts })
                && self.session.faults(&program, time).next().is_none()
        };
        (self.lines.len()..program.steps.len()).take_while(adds).map(|time| program.steps[time].clone()).collect()
    }
}
