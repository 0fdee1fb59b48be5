//! From a program to a model: choosing the query, finding its arguments, and evaluating only what it needs.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Session;
use super::chance::Chance;
use super::program::{Program, Step, is_in_library};
use crate::datum::{Symbol, symbol};
use crate::fault::{Fault, Result, nearest};
use crate::runtime::Model;
use crate::source::{Source, Span};
use crate::syntax::{Role, RunPart, one_run};
use crate::value::Value;

impl Session {
    /// Compiles the query called `query`, or else the last `defquery`, or else the whole of `source` as a query.
    ///
    /// A query's parameter takes its value from a binding of that name, else from a `def`, else from the last
    /// `doquery` or `conditional` call of the query. Only the top-level forms that the query needs are evaluated. The
    /// session's own definitions are in scope, and stay as they were.
    pub fn compile(&self, source: &Arc<Source>, query: Option<&str>) -> Result<Model> {
        self.compile_in(self.clone(), source, query)
    }

    /// As [`Session::compile`], but the session's values move to the model, so that large data is not copied. The
    /// session can still [explain](Session::explain) the model's faults.
    pub fn compile_and_clear(&mut self, source: &Arc<Source>, query: Option<&str>) -> Result<Model> {
        let session = self.clone();
        self.runtime = crate::runtime::Runtime::new();
        self.bindings.clear();
        self.compile_in(session, source, query)
    }

    fn compile_in(&self, mut session: Session, source: &Arc<Source>, query: Option<&str>) -> Result<Model> {
        let steps = self.read(source, &mut session.namespace)?;
        if steps.is_empty() {
            return Err(Fault::new("there is no program here, only blanks or comments").at(&Span::new(source, 0..0)));
        }
        session.files.detach();
        session.name_program(source);
        let Some(query) = chosen_query(&steps, query)? else {
            let program = session.with_bindings(steps, &[]);
            session.unused_binding_in(&program, &[]).map_or(Ok(()), Err)?;
            return session.whole_model(&program, &Span::new(source, 0..0));
        };
        session.query_model(steps, &query)
    }

    /// The model of `query`, after those of `steps` that it needs.
    pub(super) fn query_model(mut self, steps: Vec<Arc<Step>>, query: &Step) -> Result<Model> {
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
            let call = callers
                .find_map(|(time, step)| Some((time, step.statement.arguments_for(&query.statement, &missing)?)));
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
        let mut entry = query.statement.given(&globals);
        (entry.role, entry.name) = (Role::Expression, None);
        program.steps.push(Step::new(entry));

        let program = Program::new(program.steps);
        let needed = needed_with_changes(&program);
        let times = || (0..program.steps.len()).filter(|&time| needed[time]);
        times().flat_map(|time| self.faults(&program, time)).next().map_or(Ok(()), Err)?;
        let function = self.with_data_checked(times().map(|time| &program.steps[time]), |session| {
            times().try_fold(Value::NIL, |_, time| session.perform(&program.steps[time], time))
        })?;
        self.runtime.prepare(function, Value::NIL, &self.options)
    }

    fn whole_model(mut self, program: &Program, span: &Span) -> Result<Model> {
        (0..program.steps.len()).flat_map(|time| self.faults(program, time)).next().map_or(Ok(()), Err)?;
        let chances = program.chances();
        let last = program.steps.iter().rposition(|step| step.statement.role != Role::Directive);
        let result = last.filter(|&last| program.steps[last].name().is_none() || chances[last].is_random());
        let values: Vec<_> = self.with_data_checked(&program.steps, |session| {
            let is_fixed = |time: usize| !chances[time].is_random() && Some(time) != result;
            let steps = program.steps.iter().enumerate();
            steps.map(|(time, step)| is_fixed(time).then(|| session.perform(step, time)).transpose()).collect()
        })?;
        self.run_model(program, &chances, &values, result.is_some(), span)
    }

    /// The model whose runs take the steps that have no value yet. With `has_result`, the last of them gives the result.
    pub(super) fn run_model(
        mut self,
        program: &Program,
        chances: &[Chance],
        values: &[Option<Value>],
        has_result: bool,
        span: &Span,
    ) -> Result<Model> {
        let run_names = program.run_names(chances);
        let (mut parts, mut late) = (Vec::new(), Vec::new());
        // For each name, the first step of a run that holds a function which reads it.
        let mut deferred_at = FxHashMap::default();
        for (time, step) in program.steps.iter().enumerate() {
            if values[time].is_some() && !step.name().is_some_and(|name| run_names.contains(&name)) {
                continue;
            }
            let saved_as = values[time].filter(|_| !program.is_inert(time)).map(|value| {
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
        self.runtime.prepare(query, Value::NIL, &self.options)
    }
}

/// The query called `wanted`, or else the last `defquery` if there is one.
pub(super) fn chosen_query(steps: &[Arc<Step>], wanted: Option<&str>) -> Result<Option<Arc<Step>>> {
    let Some(wanted) = wanted else {
        return Ok(steps.iter().rfind(|step| step.statement.role == Role::Query).cloned());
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

/// What the last step needs, and the expressions that change an atom which it needs.
fn needed_with_changes(program: &Program) -> Vec<bool> {
    let mut roots = vec![program.steps.len() - 1];
    let needed = program.needed_by(roots.clone());
    let atoms: Vec<_> = (0..needed.len())
        .filter(|&time| needed[time] && program.steps[time].reads.contains(&symbol!("atom")))
        .collect();
    if atoms.is_empty() {
        return needed;
    }
    let changes =
        |step: &Step| !step.statement.is_query() && (step.uses(symbol!("swap!")) || step.uses(symbol!("reset!")));
    roots.extend(program.may_need(changes).into_iter().filter(|&time| !program.is_inert(time)).filter(|&time| {
        let reached = program.needed_by([time]);
        atoms.iter().any(|&atom| reached[atom])
            && program.steps.iter().zip(reached).any(|(step, reached)| reached && changes(step))
    }));
    program.needed_by(roots)
}
