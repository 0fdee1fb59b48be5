//! Values that a host or a flag gives to names. Each replaces every top-level `def` of its name.

use std::sync::Arc;
use std::task::Poll;

use indexmap::IndexMap;
use serde::Serialize;

use super::Session;
use super::program::{Program, Step, is_in_library};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result, nearest};
use crate::library::registry;
use crate::runtime::Identity;
use crate::source::{Source, Span};
use crate::syntax::Role;
use crate::value::{FileNotes, PackedValue, Value};

#[derive(Clone)]
pub struct Binding {
    /// An expression that uses the program's own definitions, and so waits for the program.
    waiting: Option<Arc<Step>>,
    /// Whether any program has had a use for it.
    used: bool,
}

/// The entries of a map, each of which is bound only if a program wants its key.
#[derive(Clone)]
pub struct Offer {
    /// What to call the map in a message.
    title: String,
    entries: IndexMap<Symbol, Value>,
    /// Whether any has been bound.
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

    /// Binds each keyword of `map` that names a query's parameter, a top-level `def` of a value, or what a program uses
    /// and nothing defines. The other keys are left alone, and a binding of one name comes first.
    pub fn bind_keys(&mut self, map: &Datum) -> Result<()> {
        let map = self.runtime.adopt(map);
        self.offer_keys("the data", map)
    }

    pub(super) fn offer_keys(&mut self, title: &str, map: Value) -> Result<()> {
        if !map.is_map() {
            let fault = Fault::new(format!("{title} is not one object with keys, so it needs a name"));
            return Err(fault.help("write --data NAME=FILE"));
        }
        let cells = self.runtime.heap().entries(map);
        let entries = cells.chunks(2).filter_map(|entry| Some((entry[0].as_name()?, entry[1]))).collect();
        self.offers.push(Offer { title: title.to_owned(), entries, used: false });
        Ok(())
    }

    /// Binds what the offers have for `steps`. Of two offers, the later comes first.
    fn accept_offers(&mut self, steps: &[Arc<Step>], parameters: &[Symbol]) {
        let is_wanted = |name: Symbol| match steps.iter().find(|step| step.name() == Some(name)) {
            _ if parameters.contains(&name) => true,
            Some(step) => step.statement.role == Role::Definition && step.function().is_none(),
            None => !is_in_library(name) && steps.iter().any(|step| step.uses(name)),
        };
        let mut offers = std::mem::take(&mut self.offers);
        for offer in offers.iter_mut().rev() {
            for (&name, &value) in offer.entries.iter().filter(|entry| is_wanted(*entry.0)) {
                offer.used = true;
                if !self.bindings.contains_key(&name) {
                    self.bind_value(name.name(), value);
                }
            }
        }
        self.offers = offers;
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
        let mut rows = rows.map(|row| row.map(|row| PackedValue::of(|heap| heap.adopt(&row))));
        let value = self.runtime.open_stream(Some(Box::new(move || rows.next().transpose().map(Poll::Ready))));
        self.bind_value(name, value);
    }

    pub(super) fn bind_value(&mut self, name: &str, value: Value) {
        self.runtime.define(Symbol::new(name), value);
        Arc::make_mut(&mut self.earlier).remove(&Symbol::new(name));
        self.bindings.insert(Symbol::new(name), Binding { waiting: None, used: false });
    }

    /// What a checkpoint knows the model of these `steps` by.
    pub(super) fn identity(&self, steps: &[Arc<Step>], query: Option<Symbol>) -> Identity {
        let waiting = self.bindings.values().filter_map(|binding| binding.waiting.as_ref());
        let earlier = self.earlier.iter().filter(|(name, _)| !self.bindings.contains_key(*name));
        let forms = steps.iter().chain(waiting).chain(earlier.map(|(_, earlier)| &earlier.step));
        let inputs = self.bindings.keys().filter_map(|&name| Some((name, self.runtime.global(name)?)));
        Identity { forms: forms.map(|step| step.statement.span.clone()).collect(), query, inputs: inputs.collect() }
    }

    /// The fault for a binding that nothing evaluated so far has had a use for, which is most likely a slip.
    pub fn unused_binding(&self) -> Option<Fault> {
        self.unused_binding_in(&Program::new(Vec::new()), &[])
    }

    pub(super) fn unused_binding_in(&self, program: &Program, parameters: &[Symbol]) -> Option<Fault> {
        if let Some(Offer { title, entries, .. }) = self.offers.iter().find(|offer| !offer.used) {
            let keys = FileNotes::listing(&entries.keys().copied().collect());
            let help = format!("{keys}; to give the whole object to one parameter, write --data NAME=FILE");
            return Some(Fault::new(format!("the program has no use for any key of {title}")).help(help));
        }
        let (name, _) = self.bindings.iter().find(|(_, binding)| !binding.used)?;
        let defined = program.steps.iter().filter_map(|step| step.name()).chain(self.runtime.globals());
        let mentioned = program.steps.iter().flat_map(|step| step.globals());
        let candidates = parameters.iter().copied().chain(defined).chain(mentioned).filter(|other| other != name);
        let parameters: Vec<_> = parameters.iter().map(|parameter| parameter.name()).collect();
        let fault = Fault::new(format!("a value is given for `{name}`, but the program has no use for that name"));
        Some(match nearest(name.name(), candidates.map(Symbol::name)) {
            Some(near) => fault.help(format!("did you mean `{near}`?")),
            None if parameters.is_empty() && registry().iter().any(|builtin| builtin.name == name.name()) => {
                fault.help(format!("`{name}` is built in, so give the value another name"))
            }
            None if parameters.is_empty() => fault,
            None => fault.help(format!("the query's parameters are {}", parameters.join(", "))),
        })
    }

    /// The program that `steps` make once the bindings have replaced their definitions.
    pub(super) fn with_bindings(&mut self, mut steps: Vec<Arc<Step>>, parameters: &[Symbol]) -> Program {
        self.accept_offers(&steps, parameters);
        for (&name, binding) in &mut self.bindings {
            let defines = |step: &Arc<Step>| step.name() == Some(name);
            let first_use = steps.iter().position(|step| step.uses(name));
            let place = steps.iter().position(defines).or(first_use);
            // A step that calls the library's `beta` does not count as using a binding called `beta`.
            let is_read = steps.iter().any(|step| step.uses(name) && !(is_in_library(name) && step.calls(name)));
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
