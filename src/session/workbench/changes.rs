//! Changing a growing model whole or not at all, and trying out what a change leaves.

use std::sync::Arc;

use super::Workbench;
use super::lines::{Line, program_of};
use crate::fault::Result;
use crate::infer::DEFAULT_BUDGET;
use crate::options::{Backend, Options};
use crate::runtime::Model;
use crate::session::Session;
use crate::source::{Source, Span};

const UNDO_DEPTH: usize = 100;

impl Workbench {
    /// Does `work`, and notes any change to the lines for [`Workbench::undo`].
    pub(super) fn change<T>(&mut self, change: &str, work: impl FnOnce(&mut Workbench) -> Result<T>) -> Result<T> {
        let before = self.lines.clone();
        let outcome = self.attempt(work)?;
        if !before.iter().map(|line| Arc::as_ptr(&line.step)).eq(self.lines.iter().map(|line| Arc::as_ptr(&line.step)))
        {
            self.remember(before, change.into());
        }
        Ok(outcome)
    }

    /// Notes each line from `first` on as a change of its own.
    pub(super) fn remember_each_since(&mut self, first: usize) {
        for index in first.max(self.lines.len().saturating_sub(UNDO_DEPTH))..self.lines.len() {
            self.remember(self.lines[..index].to_vec(), self.lines[index].text().into());
        }
    }

    fn remember(&mut self, before: Vec<Line>, change: String) {
        self.earlier.push((before, change));
        self.earlier.drain(..self.earlier.len().saturating_sub(UNDO_DEPTH));
    }

    /// Does `work`, and puts the lines back if it fails.
    pub(super) fn attempt<T>(&mut self, work: impl FnOnce(&mut Workbench) -> Result<T>) -> Result<T> {
        let before = self.lines.clone();
        let outcome = work(self);
        if outcome.is_err() {
            self.restore(before);
        }
        outcome
    }

    pub(super) fn restore(&mut self, lines: Vec<Line>) {
        self.forget_globals();
        self.lines = lines;
        define_all(&mut self.session, &self.lines);
        self.recall_data();
    }

    /// Leaves the session with only the data files of these lines, so that no fault is blamed on one that has gone.
    fn recall_data(&mut self) {
        self.session.files.detach();
        self.session.files.take_read();
        self.lines.iter().for_each(|line| self.session.files.add_read(&line.read));
    }

    /// Leaves the session with the definitions that it came with.
    pub(super) fn forget_globals(&mut self) {
        self.lines.iter().rev().filter_map(Line::name).for_each(|name| self.session.runtime.forget(name));
        self.base.iter().for_each(|&(name, value)| self.session.runtime.define(name, value));
    }

    /// Gives each fixed line a value, and takes it from each random one.
    pub(super) fn settle(&mut self) -> Result<()> {
        let program = program_of(&self.lines);
        self.forget_globals();
        self.recall_data();
        let lines = &mut self.lines;
        self.session.with_data(|session| {
            for (line, analysis) in lines.iter_mut().zip(program.analyses()) {
                line.value = match line.value {
                    _ if analysis.is_random => None,
                    Some(value) => Some(value),
                    None => {
                        session.steps_done += 1;
                        let earlier = session.files.take_read();
                        let value = session.perform(&line.step, 0);
                        line.read = Arc::new(session.files.take_read());
                        [&earlier, &line.read].into_iter().for_each(|read| session.files.add_read(read));
                        Some(value?)
                    }
                };
                define_all(session, std::slice::from_ref(line));
            }
            Ok(())
        })
    }

    pub(super) fn compiled(&self, lines: &[Line], has_result: bool) -> Result<Model> {
        let mut session = self.session.clone();
        let program = session.program(lines.iter().map(|line| line.step.clone()).collect());
        define_all(&mut session, lines);
        let values: Vec<_> = lines.iter().map(|line| line.value).collect();
        let span = Span::new(&Source::library("model", ""), 0..0);
        session.run_model(&program, &program.analyses(), &values, has_result, &span)
    }

    pub(super) fn verify(&self) -> Result<()> {
        if self.lines.iter().all(|line| line.value.is_some()) { Ok(()) } else { self.try_out(&self.lines) }
    }

    /// Fails if the runs of `lines` meet a fault, or if none survives.
    pub(super) fn try_out(&self, lines: &[Line]) -> Result<()> {
        let (model, usual) = (self.compiled(lines, false)?, self.session.options());
        let (seed, threads, limits) = (usual.seed, usual.threads, usual.limits);
        let particles = usual.particles.filter(|&particles| particles > DEFAULT_BUDGET);
        let options = Options { backend: Backend::Marginal, particles, seed, threads, limits, ..Options::default() };
        model.try_out(&options, &*self.session.quiet_watcher()).map_err(|fault| self.session.explain(fault))
    }
}

pub fn define_all(session: &mut Session, lines: &[Line]) {
    for line in lines {
        match (line.name(), line.value) {
            (Some(name), Some(evaluated)) => session.runtime.define(name, evaluated.value),
            (Some(name), None) => session.runtime.forget(name),
            (None, _) => {}
        }
    }
}
