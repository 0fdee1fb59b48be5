//! The start of the model: what a top level assumes, observes and predicts before the query that stands beside it.

use rustc_hash::FxHashSet;

use super::Session;
use super::effects::Analysis;
use super::program::{Program, Step};
use crate::fault::Fault;
use crate::syntax::Role;

/// Where a program comes from, which decides what a `def` that draws by `sample` means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    File,
    Workbench,
}

/// What a `def` that draws by `sample` is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampledDef {
    /// A draw of the model, as in the REPL and in a file with no `defquery`.
    Draw,
    /// Data that is drawn once, as in Anglican.
    MadeUp,
    /// A fault, since its author may have meant either.
    Ambiguous,
}

/// How the steps of a program with a query divide between the top level and the runs.
pub struct Start {
    pub analyses: Vec<Analysis>,
    /// The steps that each run takes, whether or not the query uses them.
    pub roots: Vec<usize>,
}

impl Session {
    pub(super) fn start_of_model(&self, program: &Program, origin: Origin) -> Start {
        let times = || 0..program.steps.len();
        let is_drawn = |time: usize, analysis: Analysis| match program.steps[time].statement.role {
            _ if analysis.depends => true,
            Role::Assumption => analysis.reaches.draws() || analysis.reaches.reports(),
            Role::Definition => analysis.does.samples && program.sampled_def(time, origin) == SampledDef::Draw,
            _ => false,
        };
        let mut analyses = program.analyses_by(is_drawn);
        let reporting: FxHashSet<_> = times()
            .filter(|&time| !analyses[time].is_random && analyses[time].reaches.reports())
            .filter(|&time| self.reports(program, time))
            .collect();
        // Once a run has touched the store or an atom, each later step that does so must see that run's changes.
        let touches_state =
            |&time: &usize| analyses[time].does.has_state && (analyses[time].is_random || reporting.contains(&time));
        let first_touch = times().find(touches_state);
        if !reporting.is_empty() || first_touch.is_some() {
            analyses = program.analyses_by(|time, analysis| {
                let follows_touch = analysis.does.has_state && first_touch.is_some_and(|first| first < time);
                is_drawn(time, analysis) || reporting.contains(&time) || follows_touch
            });
        }
        let is_root = |&time: &usize| {
            let analysis = analyses[time];
            analysis.is_random && (analysis.reaches.reports() || analysis.does.has_state)
        };
        Start { roots: times().filter(is_root).collect(), analyses }
    }

    /// Whether a step observes or predicts, given that its code could and that it uses no random name.
    ///
    /// A definition often only builds a function that would, and an old worksheet calls `observe` for a density to
    /// plot. So these are tried. One that faults belongs to the model, where its fault is met, unless it is such a plot.
    fn reports(&self, program: &Program, time: usize) -> bool {
        let is_named = program.steps[time].name().is_some();
        match program.is_worksheet(time) {
            true => !is_named && self.trial(program, time).unwrap_or_else(|| !self.passes_over_plot(program, time)),
            // A trial would use up the rows of a stream.
            false => !is_named || self.runtime.stream().is_some() || self.trial(program, time).unwrap_or(true),
        }
    }

    /// Whether the step observes or predicts in one evaluation, if that meets no fault.
    pub(super) fn trial(&self, program: &Program, time: usize) -> Option<bool> {
        let needed = program.needed_by([time]);
        let times = || (0..program.steps.len()).filter(|&time| needed[time]);
        if times().any(|time| self.faults(program, time).next().is_some()) {
            return None;
        }
        let mut session = self.clone();
        session.watcher = self.quiet_watcher();
        session.files.detach();
        let thunk = program.steps[time].thunk.as_ref().ok()?;
        let outcome = session.with_data(|session| {
            for earlier in times().filter(|&earlier| earlier < time) {
                session.perform(&program.steps[earlier], earlier)?;
            }
            session.running(time, |runtime, rng, controls| runtime.reports(thunk, rng, controls))
        });
        outcome.ok()
    }
}

impl Program {
    pub fn sampled_def(&self, time: usize, origin: Origin) -> SampledDef {
        if self.has_namespace(time) {
            SampledDef::MadeUp
        } else if origin == Origin::File && self.has_role(Role::Query) {
            SampledDef::Ambiguous
        } else {
            SampledDef::Draw
        }
    }

    /// Whether the step would be a fault if it drew by `sample`.
    pub fn may_not_sample(&self, time: usize, origin: Origin) -> bool {
        self.steps[time].statement.role == Role::Definition && self.sampled_def(time, origin) == SampledDef::Ambiguous
    }

    /// Whether the step is in a file that was written for Anglican, whose top level holds no model.
    fn is_worksheet(&self, time: usize) -> bool {
        self.has_namespace(time) && !self.has_role(Role::Assumption)
    }

    /// The steps that make the top level's own model, as far as that shows without running any.
    fn starts(&self) -> impl Iterator<Item = usize> {
        let analyses = self.analyses();
        (0..self.steps.len()).filter(move |&time| match self.steps[time].statement.role {
            Role::Assumption => !self.is_inert(time),
            Role::Expression => analyses[time].reaches.reports() && !self.is_worksheet(time),
            _ => false,
        })
    }

    /// For each step, whether the default query or the start of its model needs it.
    pub fn needed_by_model(&self) -> Vec<bool> {
        let Some(query) = self.default_query() else { return vec![false; self.steps.len()] };
        let parameters = self.steps[query].statement.parameters().unwrap_or_default();
        let arguments = parameters.iter().filter_map(|parameter| self.before(parameter.0, self.steps.len()));
        self.needed_by(self.starts().chain([query]).chain(arguments))
    }

    /// The last `defquery`, passing over those that the top level's own model has as inner queries.
    pub fn default_query(&self) -> Option<usize> {
        let mut queries = (0..self.steps.len()).rev().filter(|&time| self.steps[time].statement.role == Role::Query);
        let last = queries.next()?;
        let needed = self.needed_by(self.starts());
        let is_inner = |name| self.definitions_of(name).iter().any(|&time| needed[time]);
        std::iter::once(last).chain(queries).find(|&time| !self.steps[time].name().is_some_and(is_inner))
    }
}

/// The fault of a `def` that draws by `sample` for a model that has a `defquery`.
pub fn ambiguous_def(step: &Step) -> Fault {
    let name = step.title();
    Fault::new(format!("`{name}` is drawn by `sample` in a `def`, outside the query"))
        .at(&step.statement.span)
        .label("is this a part of the model, or made-up data?")
        .help("write `assume` for `def` to draw it in each run, or `sample*` for `sample` to make up data once")
}
