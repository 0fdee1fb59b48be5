//! The lines of a growing model, and where a new definition goes among them.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::datum::Symbol;
use crate::session::Evaluated;
use crate::session::effects::Analysis;
use crate::session::files::DataFiles;
use crate::session::program::{Program, Step, is_in_library};

#[derive(Clone)]
pub struct Line {
    pub step: Arc<Step>,
    /// The value of a fixed line, which is found once.
    pub value: Option<Evaluated>,
    /// The files that were read to find the value.
    pub read: Arc<DataFiles>,
}

impl Line {
    pub fn new(step: &Arc<Step>, value: Option<Evaluated>) -> Line {
        Line { step: step.clone(), value, read: Arc::default() }
    }

    pub fn name(&self) -> Option<Symbol> {
        self.step.name()
    }

    pub fn text(&self) -> &str {
        self.step.statement.span.text()
    }
}

pub fn program_of(lines: &[Line]) -> Program {
    Program::new(lines.iter().map(|line| line.step.clone()).collect())
}

/// `lines`, with the definition at their end in place of its name's earlier one.
///
/// The random lines that used the old definition move after the new, so that they use it. A fixed value stays as it was
/// found, so an old definition stays while one needs it. A definition in terms of the old one only adds to the model.
pub fn with_last_replacing(mut lines: Vec<Line>, program: &Program, analyses: &[Analysis]) -> Vec<Line> {
    let last = lines.len() - 1;
    let (new, Some(name)) = (&program.steps[last], lines[last].name()) else { return lines };
    // A line that calls the library's `beta` goes on doing so, whatever is later called `beta`.
    let is_own = |used: Symbol, time: usize| {
        !is_in_library(used) || program.before(used, if program.is_inert(time) { last } else { time }).is_some()
    };
    let follows = |time: usize, affected: &FxHashSet<Symbol>| {
        (analyses[time].is_random || program.is_inert(time))
            && program.steps[time].globals().any(|used| affected.contains(&used) && is_own(used, time))
    };
    let mut affected = FxHashSet::from_iter([name]);
    loop {
        let more: Vec<_> =
            (0..last).filter(|&time| follows(time, &affected)).filter_map(|time| lines[time].name()).collect();
        if more.into_iter().filter(|&name| affected.insert(name)).count() == 0 {
            break;
        }
    }
    let builds_on_old = new.reads.contains(&name) || new.globals().any(|used| used != name && affected.contains(&used));
    if program.is_inert(last) || !builds_on_old {
        let moves =
            |time: usize| analyses[time].is_random && lines[time].name() != Some(name) && follows(time, &affected);
        let (moved, stayed): (Vec<_>, Vec<_>) = (0..=last).partition(|&time| time != last && moves(time));
        lines = stayed.into_iter().chain(moved).map(|time| lines[time].clone()).collect();
    }
    without_superseded(lines)
}

fn without_superseded(lines: Vec<Line>) -> Vec<Line> {
    let program = program_of(&lines);
    let is_current =
        |time: usize| lines[time].name().is_none_or(|name| program.definitions_of(name).last() == Some(&time));
    let needed = program.needed_by((0..lines.len()).filter(|&time| is_current(time) && !program.is_inert(time)));
    (0..lines.len()).filter(|&time| is_current(time) || needed[time]).map(|time| lines[time].clone()).collect()
}
