//! The top level of a program with no query, as the body of one.
//!
//! A name that differs from run to run becomes a local, so that it dies with its last use and runs can merge. Where a
//! function refers to a definition that comes after it, the name is kept in one of the run's cells instead.

use std::sync::Arc;

use super::form::{Build, Form, FormKind};
use super::ir::{Expr, Lambda, Variable};
use super::pattern;
use super::resolve::{Position, Resolver, sequence};
use super::scope::Binding;
use super::statement::Statement;
use crate::datum::{Symbol, symbol};
use crate::fault::Result;
use crate::source::Span;

/// One step of each run.
pub struct RunPart<'a> {
    pub statement: &'a Statement,
    /// The global that holds the statement's value, where that was found once for all runs.
    pub saved_as: Option<Symbol>,
}

/// The query that takes each of `parts` in turn, and gives the value of the last if `has_result`. The `late` names
/// are those that need cells.
pub fn one_run(parts: &[RunPart], late: &[Symbol], has_result: bool, span: &Span) -> Result<Arc<Lambda>> {
    let at = Build(span);
    let mut query = Resolver::thunk(&Arc::default(), span, |resolver| {
        resolver.scope.new_local(Symbol::new("argument"));
        let mut steps = Vec::new();
        for &name in late {
            let (cell, content) = (cell_of(name, at), resolver.fresh.name(at));
            let new_cell = resolver.resolve(&at.library("%cell", [at.nil()]), Position::Inner)?;
            steps.push((Some(resolver.scope.bind_local(pattern::name(&cell)?)), new_cell));
            let binding = at.vector([content.clone(), at.library("%cell-get", [cell])]);
            let read = at.syntax("if-let", [binding, at.library("first", [content]), at.form(FormKind::Library(name))]);
            resolver.run_names.insert(name, Binding::Alias(read));
        }
        let mut result = at.nil();
        for part in parts {
            resolver.namespace = part.statement.namespace.clone();
            let is_late = part.statement.name.is_some_and(|name| late.contains(&name));
            let value = value_of(part, is_late, resolver)?;
            result = resolver.fresh.name(at);
            let local = resolver.scope.bind_local(pattern::name(&result)?);
            steps.push((Some(local), value));
            match part.statement.name {
                // A cell that holds a map is emptied for an inner query, so the value is put in a vector.
                Some(name) if is_late => {
                    let store = at.library("%cell-set", [cell_of(name, at), at.vector([result.clone()])]);
                    steps.push((None, resolver.resolve(&store, Position::Inner)?));
                }
                Some(name) => drop(resolver.run_names.insert(name, Binding::Variable(0, Variable::Local(local)))),
                None => {}
            }
        }
        let result = resolver.resolve(&if has_result { result } else { at.nil() }, Position::Inner)?;
        Ok(sequence(steps, result, span))
    })?;
    let unshared = Arc::get_mut(&mut query).expect("nothing shares the query yet");
    (unshared.name, unshared.arities[0].required) = (symbol!("the model"), 1);
    Ok(query)
}

fn cell_of(name: Symbol, at: Build) -> Form {
    at.symbol(Symbol::new(&format!("cell of {name}")))
}

fn value_of(part: &RunPart, is_late: bool, resolver: &mut Resolver) -> Result<Expr> {
    let value = part.statement.value.as_ref().map_err(Clone::clone)?;
    let at = value.here();
    match (part.saved_as, part.statement.name, value.list()) {
        (Some(global), ..) => resolver.resolve(&at.symbol(global), Position::Inner),
        // A local function calls itself by a name of its own.
        (_, Some(name), Some([head, rest @ ..])) if !is_late && part.statement.is_plain_function() => {
            let named = [head.clone(), at.symbol(name)].into_iter().chain(rest.iter().cloned());
            resolver.resolve(&at.list(named), Position::Inner)
        }
        (_, Some(name), _) => resolver.value_of(name, value),
        (_, None, _) => resolver.resolve(value, Position::Inner),
    }
}

impl Statement {
    /// Whether the value is a `fn` with no name of its own.
    pub fn is_plain_function(&self) -> bool {
        self.value.as_ref().is_ok_and(|value| {
            matches!(self.syntax_of(value), Some("fn" | "fm"))
                && value.parts().get(1).is_some_and(|second| second.symbol().is_none())
        })
    }
}
