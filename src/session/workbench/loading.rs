//! Loading a file into a growing model.

use std::sync::Arc;

use super::changes::define_all;
use super::lines::Line;
use super::{Entry, Workbench};
use crate::fault::{Fault, FaultKind, Result};
use crate::source::{Source, Span};

/// What came of [`Workbench::load`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Loaded {
    /// The faults of the forms that were skipped.
    pub faults: Vec<Fault>,
    /// The form at which the watcher stopped it. The forms before that stay.
    pub stopped_at: Option<Span>,
}

impl Workbench {
    /// Enters the forms of `source` in place of those that an earlier source of its name left. It answers no
    /// predictions, but keeps them, and goes on past a faulty form.
    ///
    /// A first load that is stopped keeps the work done. A later one is undone, since half a file cannot stand in for
    /// the whole of the old one.
    pub fn load(&mut self, source: &Arc<Source>) -> Result<Loaded> {
        let steps = self.read(source)?.into_iter().map(|entry| entry.0).collect();
        let entries: Vec<_> = self.session.with_bindings(steps, &[]).steps.into_iter().map(Entry).collect();
        let mut names: Vec<_> = entries.iter().map(|entry| entry.span().source().name()).collect();
        names.push(source.name());
        names.dedup();
        self.change(&format!("loading {}", source.name()), |bench| {
            // What was typed since may use the file's definitions, so it comes after them.
            let is_loaded = |line: &Line| names.contains(&line.step.statement.span.source().name());
            let first = bench.lines.iter().position(is_loaded);
            bench.forget_globals();
            let mut later = bench.lines.split_off(first.unwrap_or(bench.lines.len()));
            later.retain(|line| !is_loaded(line));
            define_all(&mut bench.session, &bench.lines);
            let loaded = bench.take_all(&entries);
            match loaded.stopped_at {
                Some(_) if first.is_some() => Err(Fault::interrupted()),
                Some(_) => Ok(loaded),
                None => {
                    bench.lines.extend(later);
                    bench.settle()?;
                    bench.verify().map(|()| loaded)
                }
            }
        })
    }

    fn take_all(&mut self, mut entries: &[Entry]) -> Loaded {
        let mut loaded = Loaded::default();
        while let [entry, ..] = entries {
            let taken = self.take_some(entries);
            entries = &entries[*taken.as_ref().unwrap_or(&1)..];
            match taken {
                Err(fault) if fault.kind == FaultKind::Interrupted => {
                    return Loaded { stopped_at: Some(entry.span().clone()), ..loaded };
                }
                taken => loaded.faults.extend(taken.err()),
            }
        }
        loaded
    }

    /// Enters at least the first of `entries`, and says how many.
    fn take_some(&mut self, entries: &[Entry]) -> Result<usize> {
        if self.session.watcher.should_stop() {
            return Err(Fault::interrupted());
        }
        match self.add_together(entries, false)? {
            0 => self.attempt(|bench| bench.take(&entries[0].0, false)).map(|_| 1),
            taken => Ok(taken),
        }
    }
}
