//! The parameters of a query, and the values that a program's own calls give them.

use rustc_hash::FxHashSet;

use super::form::{Form, FormKind, Fresh};
use super::forms::{Meaning, Use, query_parts, syntax_named};
use super::statement::{Role, Statement};
use super::{deeper, pattern};
use crate::datum::Symbol;
use crate::fault::Result;
use crate::source::Span;

/// How many names are followed, each to the next, in the search for a call of a query.
const MOST_ALIASES: usize = 8;

impl Statement {
    /// The pattern of the parameters and the body, if the value is a query.
    pub(super) fn query(&self) -> Option<(Option<&Form>, &[Form])> {
        let mut value = self.value.as_ref().ok()?;
        while let (Some("with-primitive-procedures"), [_, _, inner]) = (self.syntax_of(value), value.parts()) {
            value = inner;
        }
        (self.syntax_of(value)? == "query").then(|| query_parts(&value.parts()[1..]))
    }

    pub fn is_query(&self) -> bool {
        self.role == Role::Query || self.query().is_some()
    }

    /// The names that this query's parameters bind, each with its place.
    pub fn parameters(&self) -> Result<Vec<(Symbol, Span)>> {
        let Some((Some(parameters), _)) = self.query() else { return Ok(Vec::new()) };
        let place = |name| parameters.parts().iter().find(|part| part.symbol() == Some(name)).unwrap_or(parameters);
        Ok(pattern::names(parameters)?.into_iter().map(|name| (name, place(name).span.clone())).collect())
    }

    /// This query as an expression, with each parameter bound to a global and its own argument ignored.
    pub fn given(&self, globals: &[(Symbol, Symbol)]) -> Statement {
        let value = self.value.clone().map(|value| {
            let (at, body) = (value.here(), self.query().map_or(&[][..], |query| query.1));
            let bindings = globals.iter().flat_map(|&(parameter, global)| [at.symbol(parameter), at.symbol(global)]);
            let ignored = at.symbol(Symbol::new("hidden argument"));
            rewrapped(self, &value, at.function([ignored], at.bind(bindings, at.body(body))))
        });
        Statement { role: Role::Expression, name: None, value, ..self.clone() }
    }

    /// A call of the query that [`Statement::given`] gave.
    pub fn called(&self) -> Statement {
        let value = self.value.clone().map(|query| query.here().list([query.clone(), query.here().nil()]));
        Statement { value, ..self.clone() }
    }

    /// Definitions of the `globals` of some of `query`'s parameters, from this statement's last call of that query.
    /// A call counts only if those values can be found outside any function or loop around it.
    pub fn arguments_for<'a>(
        &'a self,
        query: &'a Statement,
        globals: &[(Symbol, Symbol)],
        definition_of: &'a dyn Fn(Symbol) -> Option<&'a Statement>,
    ) -> Option<Vec<Statement>> {
        let (name, parameters) = (query.name?, query.query()?.0?);
        let wanted: Vec<_> = globals.iter().map(|global| global.0).collect();
        let value_of = |name| definition_of(name)?.value.as_ref().ok().cloned();
        let (around, found) = Default::default();
        let mut search = Search { caller: self, name, parameters, wanted: &wanted, value_of: &value_of, around, found };
        search.visit(self.value.as_ref().ok()?);
        let (all, found) = (Symbol::new("hidden arguments"), search.found?);
        let at = found.here();
        let picks = globals
            .iter()
            .enumerate()
            .map(|(index, global)| (global.1, at.library("nth", [at.symbol(all), at.constant(index as i64)])));
        let definition = |(name, value)| Statement { value: Ok(value), ..self.defining(name) };
        Some([(all, found.clone())].into_iter().chain(picks).map(definition).collect())
    }

    /// The special form or macro that `form` uses, where no local name is in the way.
    pub(super) fn syntax_of(&self, form: &Form) -> Option<&'static str> {
        match form.list()?.first()?.kind {
            FormKind::Syntax(name) => Some(name),
            FormKind::Symbol(name) => self.namespace.syntax(name).map(|syntax| syntax.name),
            _ => None,
        }
    }
}

/// `inner` inside each `with-primitive-procedures` that is around the query `value`.
fn rewrapped(query: &Statement, value: &Form, inner: Form) -> Form {
    match (query.syntax_of(value), value.parts()) {
        (Some("with-primitive-procedures"), [head, names, wrapped]) => {
            value.here().list([head.clone(), names.clone(), deeper(|| rewrapped(query, wrapped, inner))])
        }
        _ => inner,
    }
}

struct Search<'a> {
    caller: &'a Statement,
    name: Symbol,
    parameters: &'a Form,
    wanted: &'a [Symbol],
    /// The form of a top-level definition.
    value_of: &'a dyn Fn(Symbol) -> Option<Form>,
    /// The bindings around the present form: a pattern, with its value if a `let` gives it one.
    around: Vec<(&'a Form, Option<&'a Form>)>,
    /// The code for a vector of the wanted values.
    found: Option<Form>,
}

impl<'a> Search<'a> {
    fn visit(&mut self, form: &'a Form) {
        let (outer, mut inside) = (self.around.len(), form.parts());
        match (self.caller.syntax_of(form), form.parts()) {
            (Some("quote" | "comment"), _) => return,
            (Some(name @ ("->" | "->>")), [_, parts @ ..]) => return self.visit_threaded(name, form, parts),
            (Some("let"), [_, bindings, body @ ..]) => {
                for [pattern, value] in bindings.parts().as_chunks().0 {
                    deeper(|| self.visit(value));
                    self.around.push((pattern, Some(value)));
                }
                inside = body;
            }
            (Some("fn" | "fm" | "lambda" | "query" | "as->"), [_, parts @ ..]) => {
                let arities =
                    parts.iter().filter_map(|part| part.list()?.first().filter(|first| first.vector().is_some()));
                let plain = parts.iter().take(2).filter(|part| part.list().is_none());
                self.around.extend(plain.chain(arities).map(|pattern| (pattern, None)));
            }
            (Some("letfn"), [_, functions, ..]) => self.around.push((functions, None)),
            (
                Some("for" | "doseq" | "dotimes" | "loop" | "if-let" | "when-let" | "if-some" | "when-some"),
                [_, bindings, ..],
            ) => {
                let patterns = bindings.parts().as_chunks().0.iter();
                let patterns = patterns.map(|[left, right]| if left.keyword() == Some("let") { right } else { left });
                self.around.extend(patterns.map(|pattern| (pattern, None)));
            }
            _ => {}
        }
        if let Some(code) = self.argument_of(form).and_then(|argument| self.code_for(argument)) {
            self.found = Some(code);
        }
        inside.iter().for_each(|part| deeper(|| self.visit(part)));
        self.around.truncate(outer);
    }

    fn visit_threaded(&mut self, name: &str, form: &Form, parts: &[Form]) {
        let Some(syntax) = syntax_named(name) else { return };
        if let Meaning::Macro(expand) = syntax.meaning
            && let Ok(expansion) = expand(Use { syntax, form, parts }, &mut Fresh::default())
        {
            let mut inner = Search { around: self.around.clone(), found: self.found.take(), ..*self };
            deeper(|| inner.visit(&expansion));
            self.found = inner.found;
        }
    }

    /// The value that `form` gives the query, if it is a call of it.
    fn argument_of(&self, form: &Form) -> Option<Form> {
        let is =
            |head: &Form, function| head.symbol().is_some_and(|head| head.name().rsplit('/').next() == Some(function));
        let is_query = |form: &Form| self.meaning(form).symbol() == Some(self.name);
        let (mut call, at) = (form.list()?.to_vec(), form.here());
        let is_applied = call.len() > 2 && is(&call[0], "apply");
        if is_applied {
            call.remove(0);
        }
        let mut callee = self.meaning(call.first()?);
        let mut values = call.split_off(1);
        if let Some([head, function, given @ ..]) = callee.clone().list()
            && is(head, "partial")
        {
            callee = self.meaning(function);
            values.splice(..0, given.iter().cloned());
        }
        if matches!(callee.list(), Some([head, query, ..]) if is(head, "conditional") && is_query(query)) {
            return Some(if is_applied { at.library("list*", values) } else { at.vector(values) });
        }
        // The last argument of `apply` holds the options.
        values.truncate(values.len() - usize::from(is_applied));
        let takes_algorithm = is(&callee, "doquery") || is(&callee, "infer");
        match &values[..] {
            [_, query, value, ..] if takes_algorithm && is_query(query) && value.keyword().is_none() => {
                Some(value.clone())
            }
            [query, value, ..] if is(&callee, "infer") && is_query(query) => Some(value.clone()),
            _ => None,
        }
    }

    /// What `form` stands for, if it is a name that a `let` or a `def` has given to another form.
    fn meaning(&self, form: &Form) -> Form {
        let mut form = form.clone();
        for _ in 0..MOST_ALIASES {
            let Some(name) = form.symbol().filter(|&name| name != self.name) else { break };
            let value = match self.around.iter().rfind(|bound| bound.0.symbols().any(|symbol| symbol == name)) {
                Some(&(pattern, value)) => value.filter(|_| pattern.symbol().is_some()).cloned(),
                None => (self.value_of)(name),
            };
            let Some(value) = value else { break };
            form = value;
        }
        form
    }

    fn code_for(&self, argument: Form) -> Option<Form> {
        let at = argument.here();
        let binds = |pattern: &Form, name: &dyn Fn(&Symbol) -> bool| pattern.symbols().any(|symbol| name(&symbol));
        // An argument that a flag replaces is left out, since it may be one that Verger cannot evaluate.
        let (pattern, value) = match (self.parameters.vector(), argument.vector()) {
            (Some(patterns), Some(values))
                if patterns.iter().all(|each| each.keyword().is_none() && !each.is_symbol("&")) =>
            {
                let pairs = patterns.iter().zip(values.iter().cloned().chain(std::iter::repeat(at.nil())));
                let (patterns, values): (Vec<_>, Vec<_>) =
                    pairs.filter(|pair| binds(pair.0, &|name| self.wanted.contains(name))).unzip();
                (at.vector(patterns.into_iter().cloned()), at.vector(values))
            }
            _ => (self.parameters.clone(), argument.clone()),
        };
        let mut needed: FxHashSet<_> = value.symbols().collect();
        let mut bindings = vec![[pattern, value]];
        for &(pattern, value) in self.around.iter().rev() {
            if binds(pattern, &|name| needed.contains(name)) {
                for name in pattern::names(pattern).unwrap_or_default() {
                    needed.remove(&name);
                }
                needed.extend(value?.symbols());
                bindings.push([pattern.clone(), value?.clone()]);
            }
        }
        Some(at.bind(bindings.into_iter().rev().flatten(), at.vector(self.wanted.iter().map(|&name| at.symbol(name)))))
    }
}
