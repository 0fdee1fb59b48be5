//! From a program to a model: choosing the query, finding its arguments, and evaluating only what it needs.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::effects::Analysis;
use super::program::{Program, Step, is_in_library};
use super::start::{Origin, Start, ambiguous_def};
use super::{Evaluated, Session};
use crate::datum::Symbol;
use crate::fault::{Fault, Result, nearest};
use crate::library::Role::{ChangesAtom, MakesAtom};
use crate::library::has_role;
use crate::runtime::Model;
use crate::source::{Source, Span};
use crate::syntax::{Namespace, Role, RunPart, one_run};
use crate::value::Value;

/// A program that has been read, with the files that it loads. It can be compiled again and again, with other data.
pub struct Parsed {
    source: Arc<Source>,
    steps: Vec<Arc<Step>>,
    namespace: Arc<Namespace>,
}

impl Session {
    /// Compiles the query called `query`, or else the last `defquery`, or else the whole of `source` as a query.
    ///
    /// A query's parameter takes its value from a binding of that name, else from a `def`, else from the last
    /// `doquery` or `conditional` call of the query. What the top level assumes, observes and predicts is the start of
    /// the model. Of its other forms, only those that the model needs are evaluated. The session's own definitions are
    /// in scope, and stay as they were.
    pub fn compile(&self, source: &Arc<Source>, query: Option<&str>) -> Result<Model> {
        self.compile_in(self.clone(), &self.parse(source)?, query)
    }

    /// Does the part of [`Session::compile`] that no binding bears on.
    pub fn parse(&self, source: &Arc<Source>) -> Result<Parsed> {
        let mut namespace = self.namespace.clone();
        let steps = self.read(source, &mut namespace)?;
        if steps.is_empty() {
            return Err(Fault::new("there is no program here, only blanks or comments").at(&Span::new(source, 0..0)));
        }
        Ok(Parsed { source: source.clone(), steps, namespace })
    }

    /// As [`Session::compile`], but the session's values move to the model, so that large data is not copied. The
    /// session can still [explain](Session::explain) the model's faults.
    pub fn compile_and_clear(&mut self, source: &Arc<Source>, query: Option<&str>) -> Result<Model> {
        self.compile_parsed_and_clear(&self.parse(source)?, query)
    }

    /// The same, for a program that was parsed by a session with the same definitions as this one.
    pub fn compile_parsed_and_clear(&mut self, parsed: &Parsed, query: Option<&str>) -> Result<Model> {
        let session = self.clone();
        self.runtime = crate::runtime::Runtime::new();
        self.bindings.clear();
        self.offers.clear();
        self.compile_in(session, parsed, query)
    }

    fn compile_in(&self, mut session: Session, parsed: &Parsed, query: Option<&str>) -> Result<Model> {
        let (source, steps) = (&parsed.source, parsed.steps.clone());
        session.namespace = parsed.namespace.clone();
        session.files.detach();
        session.name_program(source);
        let query = chosen_query(&self.program(steps.clone()), query)?;
        let identity = session.identity(&steps, query.as_ref().and_then(|query| query.name()));
        let mut model = match query {
            Some(query) => session.query_model(steps, &query, Origin::File)?,
            None => {
                let program = session.with_bindings(steps, &[]);
                session.unused_binding_in(&program, &[]).map_or(Ok(()), Err)?;
                session.whole_model(&program, &Span::new(source, 0..0))?
            }
        };
        model.identity = identity;
        Ok(model)
    }

    /// The model of `query`, after those of `steps` that it needs.
    pub(super) fn query_model(mut self, steps: Vec<Arc<Step>>, query: &Step, origin: Origin) -> Result<Model> {
        query.thunk.as_ref().map_err(Clone::clone)?;
        let parameters = query.statement.parameters()?;
        let names: Vec<_> = parameters.iter().map(|parameter| parameter.0).collect();
        let is_defined = |name| steps.iter().any(|step| step.name() == Some(name));
        let shadowing: Vec<_> =
            names.iter().copied().filter(|&name| !is_defined(name) && is_in_library(name)).collect();
        let mut program = self.with_bindings(steps, &names);
        self.unused_binding_in(&program, &names).map_or(Ok(()), Err)?;

        let (mut globals, mut missing) = (Vec::new(), Vec::new());
        for &name in &names {
            let own = Symbol::new(&format!("{name} given"));
            let is_known = self.runtime.global(name).is_some() || !program.definitions_of(name).is_empty();
            match self.runtime.global(name) {
                // A flag for a parameter called `mean` must not replace the library's `mean` in other functions.
                Some(value) if self.bindings.contains_key(&name) && shadowing.contains(&name) => {
                    self.runtime.forget(name);
                    self.runtime.define(own, value);
                    globals.push((name, own));
                }
                _ if is_known && query.name() != Some(name) => globals.push((name, name)),
                _ => missing.push((name, own)),
            }
        }
        if let Some(&(name, _)) = missing.first() {
            let mut callers = program.steps.iter().enumerate().rev();
            let call = callers.find_map(|(time, step)| {
                let definition_of = |name| Some(&program.steps[program.in_force(name, time)?].statement);
                Some((time, step.statement.arguments_for(&query.statement, &missing, &definition_of)?))
            });
            let Some((time, definitions)) = call else {
                let span =
                    parameters.iter().find(|parameter| parameter.0 == name).map_or(&query.statement.span, |it| &it.1);
                return Err(Fault::new(format!("the parameter `{name}` has no value"))
                    .at(span)
                    .help(format!("give it one with --arg {name}=EXPR, --data {name}=FILE or (def {name} ...)")));
            };
            program.steps.splice(time..time, definitions.into_iter().map(Step::new));
            globals.extend(missing);
        }
        // Under no name, so that it runs last and changes no other step's meaning.
        program.steps.push(Step::new(query.statement.given(&globals)));

        let mut queries = program.steps.iter().filter(|step| step.statement.is_query()).filter_map(|step| step.name());
        let has_others = queries.any(|name| Some(name) != query.name());
        let program = self.program(program.steps);
        let mut model = self.model_ending_in_query(&program, origin)?;
        model.query = query.name().filter(|_| has_others);
        Ok(model)
    }

    /// The model of a program whose last step gives the query.
    fn model_ending_in_query(mut self, program: &Program, origin: Origin) -> Result<Model> {
        let last = program.steps.len() - 1;
        let Start { mut analyses, mut roots } = self.start_of_model(program, origin);
        roots.push(last);
        let needed = needed_with_changes(program, roots);
        let times = || (0..=last).filter(|&time| needed[time]);
        times().flat_map(|time| self.faults(program, time)).next().map_or(Ok(()), Err)?;
        if let Some(time) = times().find(|&time| program.may_not_sample(time, origin) && program.calls_sample(time)) {
            return Err(ambiguous_def(&program.steps[time]));
        }
        let has_start = times().any(|time| analyses[time].is_random);
        analyses[last].is_random = has_start;

        let mut values = vec![None; program.steps.len()];
        self.with_data(|session| {
            for time in times().filter(|&time| !analyses[time].is_random) {
                let evaluated = session.perform(&program.steps[time], time)?;
                let sampled = evaluated.drawn_with.is_some() && analyses[time].reaches.samples;
                if sampled && program.may_not_sample(time, origin) {
                    return Err(ambiguous_def(&program.steps[time]));
                }
                values[time] = Some(evaluated);
            }
            Ok(())
        })?;
        if let Some(query) = values[last] {
            let mut model = self.runtime.prepare(query.value, Value::NIL, &self.options)?;
            model.made_up = program.made_up(&values, &needed);
            return Ok(model);
        }

        let entry = &program.steps[last].statement;
        let steps = times().filter(|&time| time < last).map(|time| program.steps[time].clone());
        let run = self.program(steps.chain([Step::new(entry.called())]).collect());
        let analyses: Vec<_> = times().map(|time| analyses[time]).collect();
        let values: Vec<_> = times().map(|time| values[time]).collect();
        self.run_model(&run, &analyses, &values, true, &entry.span)
    }

    fn whole_model(mut self, program: &Program, span: &Span) -> Result<Model> {
        (0..program.steps.len()).flat_map(|time| self.faults(program, time)).next().map_or(Ok(()), Err)?;
        let analyses = program.analyses();
        let last = program.steps.iter().rposition(|step| step.statement.role != Role::Directive);
        let result = last.filter(|&last| program.steps[last].name().is_none() || analyses[last].is_random);
        let values: Vec<_> = self.with_data(|session| {
            let is_fixed = |time: usize| !analyses[time].is_random && Some(time) != result;
            let steps = program.steps.iter().enumerate();
            steps.map(|(time, step)| is_fixed(time).then(|| session.perform(step, time)).transpose()).collect()
        })?;
        self.run_model(program, &analyses, &values, result.is_some(), span)
    }

    /// The model whose runs take the steps that have no value yet. With `has_result`, the last of them gives the result.
    pub(super) fn run_model(
        mut self,
        program: &Program,
        analyses: &[Analysis],
        values: &[Option<Evaluated>],
        has_result: bool,
        span: &Span,
    ) -> Result<Model> {
        let run_names = program.run_names(analyses);
        let (mut parts, mut late) = (Vec::new(), Vec::new());
        // For each name, the first step of a run that holds a function which reads it.
        let mut deferred_at = FxHashMap::default();
        for (time, step) in program.steps.iter().enumerate() {
            if values[time].is_some() && !step.name().is_some_and(|name| run_names.contains(&name)) {
                continue;
            }
            let saved_as = values[time].filter(|_| !program.is_inert(time)).map(|Evaluated { value, .. }| {
                let global = Symbol::new(&format!("step {time}"));
                self.runtime.define(global, value);
                global
            });
            // An expression's functions are gone with it.
            for &name in step.defers.iter().filter(|_| saved_as.is_none() && step.name().is_some()) {
                deferred_at.entry(name).or_insert(time);
            }
            if let Some(name) = step.name()
                && !late.contains(&name)
            {
                let calls_itself = |&first: &usize| first == time && step.statement.is_plain_function();
                let is_only = program.definitions_of(name).len() == 1;
                let is_read_early = || program.steps[..time].iter().any(|earlier| earlier.uses(name));
                if deferred_at.get(&name).is_some_and(|first| !(is_only && calls_itself(first)))
                    || (program.before(name, time).is_none()
                        && is_in_library(name)
                        && (step.reads.contains(&name) || is_read_early()))
                {
                    late.push(name);
                }
            }
            parts.push(RunPart { statement: &step.statement, saved_as });
        }
        let query = self.runtime.function(&one_run(&parts, &late, has_result, span)?);
        let mut model = self.runtime.prepare(query, Value::NIL, &self.options)?;
        let needed = needed_with_changes(program, (0..values.len()).filter(|&time| values[time].is_none()).collect());
        model.made_up = program.made_up(values, &needed);
        Ok(model)
    }
}

/// The query called `wanted`, or else the one that runs by default, if there is one.
pub(super) fn chosen_query(program: &Program, wanted: Option<&str>) -> Result<Option<Arc<Step>>> {
    let steps = &program.steps;
    let Some(wanted) = wanted else {
        return Ok(program.default_query().map(|time| steps[time].clone()));
    };
    let queries = || steps.iter().filter(|step| step.statement.is_query());
    if let Some(query) = queries().rfind(|step| step.name().is_some_and(|name| name.name() == wanted)) {
        return Ok(Some(query.clone()));
    }
    let names: indexmap::IndexSet<_> = queries().filter_map(|step| step.name()).map(Symbol::name).collect();
    Err(Fault::new(format!("there is no query called `{wanted}`")).help(match nearest(wanted, &names) {
        Some(near) => format!("did you mean `{near}`?"),
        None if names.is_empty() => "define one with `defquery`".into(),
        None => format!("the queries are {}", Vec::from_iter(names).join(", ")),
    }))
}

/// What `roots` need, and the expressions that change an atom which they need.
fn needed_with_changes(program: &Program, mut roots: Vec<usize>) -> Vec<bool> {
    let needed = program.needed_by(roots.clone());
    let atoms: Vec<_> = (0..needed.len())
        .filter(|&time| needed[time] && program.steps[time].reads.iter().any(|&name| has_role(name, MakesAtom)))
        .collect();
    if atoms.is_empty() {
        return needed;
    }
    let changes = |step: &Step| !step.statement.is_query() && step.globals().any(|name| has_role(name, ChangesAtom));
    roots.extend(program.may_need(changes).into_iter().filter(|&time| !program.is_inert(time)).filter(|&time| {
        let reached = program.needed_by([time]);
        atoms.iter().any(|&atom| reached[atom])
            && program.steps.iter().zip(reached).any(|(step, reached)| reached && changes(step))
    }));
    program.needed_by(roots)
}
