//! A model that grows a form at a time, as in the REPL. Its lines always make a valid program with no query.

mod additions;
mod changes;
mod lines;
mod listing;
mod loading;
mod staleness;

use std::sync::Arc;

use super::compile::chosen_query;
use super::effects::Analysis;
use super::program::{Step, is_in_library};
use super::start::Origin;
use super::{Evaluated, Session};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::runtime::Model;
use crate::source::{Source, Span};
use crate::syntax::{Namespace, Role};
use crate::value::{Tag, Value};
use changes::define_all;
use lines::{Line, program_of};
pub use listing::{Listing, Standing};
pub use loading::Loaded;

/// The names of the last three values.
const RECENT: [&str; 3] = ["*1", "*2", "*3"];
const MOST_AWAITED: usize = 5;

/// A [`Session`] with a model that `assume` and `observe` add to.
///
/// A change that leaves the model faulty or impossible is refused, and everything stays as it was.
#[derive(Clone)]
pub struct Workbench {
    session: Session,
    /// What the session had defined before there were any lines.
    base: Vec<(Symbol, Value)>,
    lines: Vec<Line>,
    /// The lines before each change, with what that change was.
    earlier: Vec<(Vec<Line>, String)>,
    recent: Vec<Evaluated>,
    preview: Option<usize>,
}

/// One top-level form, which [`Workbench::read`] gives and [`Workbench::enter`] takes.
pub struct Entry(Arc<Step>);

impl Entry {
    /// Where it was written.
    pub fn span(&self) -> &Span {
        &self.0.statement.span
    }

    /// The name that it defines.
    pub fn name(&self) -> Option<Symbol> {
        self.0.name()
    }
}

/// What came of an [`Entry`].
pub enum Reply {
    /// The value of an expression that uses no random name.
    Value(Datum),
    /// A name was defined.
    Defined {
        /// The name.
        name: Symbol,
        /// Whether it is random or fixed.
        standing: Standing,
        /// What else there is to say of it.
        remarks: Remarks,
    },
    /// The model has one more observation, and now this many.
    Observed(usize),
    /// The model of a `predict`, or of an expression that uses a random name, ready for inference.
    Posterior(Box<Model>),
    /// There is nothing to say, as for an `ns` form.
    Done,
}

/// What a person may want to know of a new definition.
#[derive(Default)]
#[non_exhaustive]
pub struct Remarks {
    /// A fixed value, in short.
    pub value: Option<String>,
    /// Whether that value is a distribution, and so not a draw from one.
    pub is_distribution: bool,
    /// Whether the name had a definition before.
    pub replaced: bool,
    /// Whether the name meant something of the library's until now.
    pub hides_library: bool,
    /// What a call of it would fail on: each name in it that is yet to be defined.
    pub awaited: Vec<Fault>,
}

impl Workbench {
    /// An empty model, on top of what `session` has defined.
    pub fn new(session: Session) -> Workbench {
        let base = session.runtime.globals().filter_map(|name| Some((name, session.runtime.global(name)?))).collect();
        Workbench { session, base, lines: Vec::new(), earlier: Vec::new(), recent: Vec::new(), preview: None }
    }

    /// The session, for its options.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The session, to change its options or its watcher.
    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Has a [`Reply::Value`] hold only the first `items` of a lazy sequence, which may have no end.
    pub fn preview(&mut self, items: usize) {
        self.preview = Some(items);
    }

    /// The forms of `source`, to be entered in turn.
    pub fn read(&mut self, source: &Arc<Source>) -> Result<Vec<Entry>> {
        let mut namespace = self.session.namespace.clone();
        let is_defined = |name| {
            self.session.runtime.global(name).is_some() || self.lines.iter().any(|line| line.name() == Some(name))
        };
        Namespace::keep_only(&mut namespace, is_defined);
        let steps = self.session.read(source, &mut namespace)?;
        self.session.namespace = namespace;
        self.session.name_program(source);
        Ok(steps.into_iter().map(Entry).collect())
    }

    /// Adds a definition or an observation to the model, or answers an expression.
    pub fn enter(&mut self, entry: &Entry) -> Result<Reply> {
        self.change(entry.span().text(), |bench| bench.take(&entry.0, true))
    }

    /// Takes back the last change, and says what it was.
    pub fn undo(&mut self) -> Option<String> {
        let (lines, change) = self.earlier.pop()?;
        self.restore(lines);
        Some(change)
    }

    /// Removes the lines whose places in [`Workbench::listing`] are `indices`. It is refused if others need them.
    pub fn forget(&mut self, indices: &[usize]) -> Result<()> {
        self.change("forgetting", |bench| {
            bench.forget_globals();
            let mut index = 0..;
            bench.lines.retain(|_| index.next().is_some_and(|index| !indices.contains(&index)));
            define_all(&mut bench.session, &bench.lines);
            let program = program_of(&bench.lines);
            let mut unmet = (0..bench.lines.len()).filter(|&time| !program.is_inert(time));
            if let Some(fault) = unmet.find_map(|time| bench.session.faults(&program, time).next()) {
                let refusal = fault.reworded(|_| "another line of the model needs that".into());
                return Err(refusal.label("it is used here").help("forget this line first, or with it"));
            }
            bench.settle()?;
            bench.verify()
        })
    }

    /// The places of the other lines that a run could not take without those at `indices`.
    pub fn needing(&self, indices: &[usize]) -> Vec<usize> {
        let program = program_of(&self.lines);
        let needs_them = |&time: &usize| {
            let needed = program.needed_by([time]);
            indices.iter().any(|&index| needed.get(index) == Some(&true))
        };
        (0..self.lines.len())
            .filter(|time| !indices.contains(time) && !program.is_inert(*time))
            .filter(needs_them)
            .collect()
    }

    /// The model so far with every prediction made of it, or else the query called `query`.
    ///
    /// A query's parameters take their values as in [`Session::compile`].
    pub fn model(&self, query: Option<&str>) -> Result<Model> {
        let program = program_of(&self.lines);
        let analyses = program.analyses();
        if query.is_none() && analyses.iter().any(|analysis| analysis.does.predicts) {
            return self.compiled(&self.lines, false);
        }
        let Some(query) = chosen_query(&program, query)? else {
            return Err(Fault::new("there is nothing to run yet").help("(predict ...) something, or define a query"));
        };
        // Made-up data stays as it is, and the rest is evaluated afresh so that it sees any bindings.
        let (mut session, mut steps) = (self.session.clone(), Vec::new());
        session.files.detach();
        for (line, &analysis) in self.lines.iter().zip(&analyses) {
            let is_bound = line.name().is_some_and(|name| session.bindings.contains_key(&name));
            match line.value.filter(|_| is_unrepeatable(&line.step, analysis) && !is_bound) {
                Some(evaluated) => session.keep(&line.step, evaluated),
                None => steps.push(line.step.clone()),
            }
        }
        session.query_model(steps, &query, Origin::Workbench)
    }

    fn take(&mut self, step: &Arc<Step>, answers: bool) -> Result<Reply> {
        step.thunk.as_ref().map_err(Clone::clone)?;
        if step.statement.role == Role::Directive {
            if !step.statement.span.text().starts_with("(comment") {
                self.lines.push(Line::new(step, Some(Evaluated { value: Value::NIL, drawn_with: None })));
            }
            return Ok(Reply::Done);
        }
        let mut lines = self.lines.clone();
        lines.extend(self.pinned(step)?);
        define_all(&mut self.session, &lines[self.lines.len()..]);
        lines.push(Line::new(step, None));
        let (program, last) = (program_of(&lines), lines.len() - 1);
        if !program.is_inert(last) {
            self.session.faults(&program, last).next().map_or(Ok(()), Err)?;
        }
        let analyses = program.analyses();
        let analysis = analyses[last];
        if let Some(name) = step.name() {
            return self.define(name, lines::with_last_replacing(lines, &program, &analyses), answers);
        }
        // A function is shown as it is, whatever a call of it would depend on.
        let names_fixed =
            |name: &Symbol| step.statement.span.text() == name.name() && self.session.defines(name.name());
        if step.function().is_some() || step.reads.iter().any(names_fixed) {
            return self.evaluate(step, answers);
        }
        if analysis.does.observes && !analysis.does.predicts {
            self.lines = lines;
            // Evidence changes no other line, so nothing is evaluated again, and the trial run finds any fault in the data.
            if answers {
                self.verify()?
            } else {
                self.settle()?
            }
            return Ok(Reply::Observed(observations(&self.lines, &analyses)));
        }
        if !analysis.does.predicts && !analysis.depends {
            return self.evaluate(step, answers);
        }
        let is_prediction =
            |time: usize| analyses[time].does.predicts && !analyses[time].does.observes && lines[time].name().is_none();
        let alone: Vec<_> =
            (0..=last).filter(|&time| time == last || !is_prediction(time)).map(|time| lines[time].clone()).collect();
        let reply = if answers {
            Reply::Posterior(Box::new(self.compiled(&alone, !analysis.does.predicts)?))
        } else {
            Reply::Done
        };
        let is_repeat = self.lines.iter().any(|line| line.text() == step.statement.span.text());
        if analysis.does.observes || (analysis.does.predicts && !(answers && is_repeat)) {
            self.lines = lines;
            // A prediction that faults would spoil every later one.
            if answers {
                self.try_out(&alone)?;
            }
        }
        Ok(reply)
    }

    fn define(&mut self, name: Symbol, lines: Vec<Line>, verifies: bool) -> Result<Reply> {
        let replaced = self.lines.iter().any(|line| line.name() == Some(name));
        self.forget_globals();
        self.lines = lines;
        self.settle()?;
        let program = program_of(&self.lines);
        let index = program.before(name, self.lines.len()).expect("the name has just been defined");
        let line = &self.lines[index];
        if verifies && (line.value.is_none() || self.lines.iter().any(|other| other.step.uses(name))) {
            self.verify()?;
        }
        if name.name().contains(' ') {
            return Ok(Reply::Done);
        }
        let standing = Standing::of(&line.step, program.analyses()[index]);
        let value =
            line.value.filter(|_| standing == Standing::Fixed).map(|it| self.session.runtime.heap().describe(it.value));
        let is_distribution = line.value.is_some_and(|it| it.value.is(Tag::Dist));
        let mut awaited: Vec<_> = self.session.faults(&program, index).take(MOST_AWAITED).collect();
        awaited.dedup_by_key(|fault| fault.message.clone());
        let hides_library = !replaced && is_in_library(name);
        let remarks = Remarks { value, is_distribution, replaced, hides_library, awaited };
        Ok(Reply::Defined { name, standing, remarks })
    }

    fn evaluate(&mut self, step: &Arc<Step>, answers: bool) -> Result<Reply> {
        let outcome = self.session.with_data(|session| session.perform(step, 0));
        self.session.steps_done += 1;
        let evaluated = outcome?;
        let value = evaluated.value;
        if !answers {
            return Ok(Reply::Done);
        }
        let shown = match self.preview {
            Some(items) => self.applied(&format!("[x] (if (%endless? x) (doall (take {items} x)) x)"), value)?,
            None => value,
        };
        let datum = self.session.export(shown).map_err(|fault| fault.at(&step.statement.span))?;
        self.recent.insert(0, evaluated);
        self.recent.truncate(RECENT.len());
        Ok(Reply::Value(datum))
    }

    /// What a function, written in the library's terms, gives for `value`.
    fn applied(&mut self, function: &str, value: Value) -> Result<Value> {
        let function = self.session.library_closure("preview", function);
        self.session.running(0, |runtime, rng, controls| runtime.call(function, &[value], rng, controls))
    }

    /// Lines that hold the recent values which `step` uses, since those names soon mean something else.
    fn pinned(&self, step: &Step) -> Result<Vec<Line>> {
        let is_used = |name: &str| step.uses(Symbol::new(name));
        let is_own = |name: &str| self.lines.iter().any(|line| line.name() == Some(Symbol::new(name)));
        if let Some(name) = RECENT[self.recent.len()..].iter().find(|name| is_used(name) && !is_own(name)) {
            let fault = Fault::new(format!("`{name}` has no value yet")).at(&step.statement.span);
            return Err(fault.help("*1, *2 and *3 are the last values of expressions that use no random name"));
        }
        let pinned = RECENT.iter().zip(&self.recent).filter(|(name, _)| is_used(name)).map(|(name, &value)| {
            let source = Source::new("a recent value", format!("(def {name} nil)"));
            Ok(Line::new(&self.session.read(&source, &mut Arc::default())?[0], Some(value)))
        });
        pinned.collect()
    }
}

fn observations(lines: &[Line], analyses: &[Analysis]) -> usize {
    lines.iter().zip(analyses).filter(|(line, analysis)| line.name().is_none() && analysis.does.observes).count()
}

/// Whether evaluating a fixed definition again would give another value.
fn is_unrepeatable(step: &Step, analysis: Analysis) -> bool {
    step.name().is_some_and(|name| RECENT.contains(&name.name()) || (analysis.does.makes_up && !analysis.is_random))
}
