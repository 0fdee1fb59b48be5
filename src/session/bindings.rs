//! Values that a host or a flag gives to names. Each replaces every top-level `def` of its name.

use std::sync::Arc;

use serde::Serialize;

use super::Session;
use super::program::{Program, Step};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result, nearest};
use crate::source::{Source, Span};
use crate::value::{PackedValue, Value};

#[derive(Clone)]
pub struct Binding {
    /// An expression that uses the program's own definitions, and so waits for the program.
    waiting: Option<Arc<Step>>,
    /// Whether any program has had a use for it.
    used: bool,
}

impl Session {
    /// Gives `name` any value that serde can serialise, as [`Datum::from_serde`] converts it.
    pub fn bind(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.bind_datum(name, Datum::from_serde(value)?);
        Ok(())
    }

    /// Gives `name` a value. It serves a query's parameter, and replaces every top-level `def` of the name.
    pub fn bind_datum(&mut self, name: &str, datum: Datum) {
        let value = self.runtime.adopt(&datum);
        self.bind_value(name, value);
    }

    /// Gives `name` the value of an expression, which may use the definitions of the program that is to come.
    pub fn bind_expression(&mut self, name: &str, expression: &Arc<Source>) -> Result<()> {
        let program = Program::new(self.read(expression, &mut self.namespace.clone())?);
        let [step] = &program.steps[..] else {
            return Err(Fault::new(format!("the value of `{name}` must be one expression"))
                .at(&Span::new(expression, 0..expression.text().len()))
                .help("write a vector as [1 2 3], and a string in double quotes"));
        };
        let definition = Step::new(step.statement.defining(Symbol::new(name)));
        if step.thunk.is_ok() && self.faults(&program, 0).next().is_some() {
            let waiting = Some(definition);
            self.bindings.insert(Symbol::new(name), Binding { waiting, used: false });
        } else {
            let evaluated = self.with_data(|session| session.perform(step, 0))?;
            self.steps_done += 1;
            self.bind_value(name, evaluated.value);
            self.keep(&definition, evaluated);
        }
        Ok(())
    }

    /// Gives `name` a sequence whose rows are read as the program asks for them, forward only.
    pub fn bind_stream(&mut self, name: &str, rows: impl Iterator<Item = Result<Datum>> + Send + 'static) {
        let rows = rows.map(|row| row.map(|row| PackedValue::of(|heap| heap.adopt(&row))));
        let value = self.runtime.open_stream(Box::new(rows));
        self.bind_value(name, value);
    }

    pub(super) fn bind_value(&mut self, name: &str, value: Value) {
        self.runtime.define(Symbol::new(name), value);
        Arc::make_mut(&mut self.earlier).remove(&Symbol::new(name));
        self.bindings.insert(Symbol::new(name), Binding { waiting: None, used: false });
    }

    /// The fault for a binding that nothing evaluated so far has had a use for, which is most likely a slip.
    pub fn unused_binding(&self) -> Option<Fault> {
        self.unused_binding_in(&Program::new(Vec::new()), &[])
    }

    pub(super) fn unused_binding_in(&self, program: &Program, parameters: &[Symbol]) -> Option<Fault> {
        let (name, _) = self.bindings.iter().find(|(_, binding)| !binding.used)?;
        let defined = program.steps.iter().filter_map(|step| step.name()).chain(self.runtime.globals());
        let mentioned = program.steps.iter().flat_map(|step| step.globals());
        let candidates = parameters.iter().copied().chain(defined).chain(mentioned).filter(|other| other != name);
        let parameters: Vec<_> = parameters.iter().map(|parameter| parameter.name()).collect();
        let fault = Fault::new(format!("a value is given for `{name}`, but the program has no use for that name"));
        Some(match nearest(name.name(), candidates.map(Symbol::name)) {
            Some(near) => fault.help(format!("did you mean `{near}`?")),
            None if parameters.is_empty() => fault,
            None => fault.help(format!("the query's parameters are {}", parameters.join(", "))),
        })
    }

    /// The program that `steps` make once the bindings have replaced their definitions.
    pub(super) fn with_bindings(&mut self, mut steps: Vec<Arc<Step>>, parameters: &[Symbol]) -> Program {
        for (&name, binding) in &mut self.bindings {
            let defines = |step: &Arc<Step>| step.name() == Some(name);
            let first_use = steps.iter().position(|step| step.uses(name));
            let place = steps.iter().position(defines).or(first_use);
            // A step that calls the library's `beta` does not count as using a binding called `beta`.
            let is_read =
                steps.iter().any(|step| step.uses(name) && !(super::program::is_in_library(name) && step.calls(name)));
            binding.used |= is_read || steps.iter().any(defines) || parameters.contains(&name);
            steps.retain(|step| !defines(step));
            if let Some(waiting) = binding.waiting.take_if(|_| binding.used) {
                let ready = steps.iter().position(|step| step.name().is_some_and(|defined| waiting.uses(defined)));
                let place = place.unwrap_or(steps.len()).max(ready.map_or(0, |ready| ready + 1));
                steps.insert(place, waiting);
            }
        }
        self.program(steps)
    }

    /// The program of `steps`, after the definitions that this session has.
    pub(super) fn program(&self, steps: Vec<Arc<Step>>) -> Program {
        let mut program = Program::new(steps);
        program.earlier = self.earlier.clone();
        program
    }
}
