//! The resolver: from forms to the core language, expanding macros as it meets them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::deeper;
use super::form::{Form, FormKind, Fresh};
use super::forms::{Meaning, Syntax, Use, syntax_named};
use super::ir::{Arity, Expr, ExprKind, Lambda, Local};
use super::namespace::{Namespace, Target};
use super::scope::{Binding, Scope};
use crate::datum::{Datum, Symbol, symbol};
use crate::fault::Result;
use crate::source::Span;

/// Data that is written out is taken whole up to this depth. With no bound, deep forms would be searched many times over.
const DEEPEST_TABLE: usize = 4;

pub struct Resolver {
    pub namespace: Arc<Namespace>,
    pub scope: Scope,
    pub fresh: Fresh,
    /// What a `recur` would jump to.
    pub recur_target: Option<RecurTarget>,
    /// The top-level names that have a value of their own in each run.
    pub run_names: FxHashMap<Symbol, Binding>,
}

pub struct RecurTarget {
    /// The number of values that it takes.
    pub count: usize,
    pub used: bool,
    pub span: Span,
}

/// Whether a form's value is that of the innermost `loop` or `fn`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Tail,
    Inner,
}

impl Resolver {
    /// A function of no arguments, whose body `resolve` gives.
    pub fn thunk(
        namespace: &Arc<Namespace>,
        span: &Span,
        resolve: impl FnOnce(&mut Resolver) -> Result<Expr>,
    ) -> Result<Arc<Lambda>> {
        let (scope, fresh, run_names) = Default::default();
        let mut resolver = Resolver { namespace: namespace.clone(), scope, fresh, recur_target: None, run_names };
        resolver.scope.enter_function();
        let body = resolve(&mut resolver)?;
        let arities = vec![Arity { required: 0, variadic: false, locals: resolver.scope.finish_arity(), body }];
        let (name, span) = (symbol!("the top level"), span.clone());
        Ok(Arc::new(Lambda { name, span, captures: Vec::new(), capture_names: Vec::new(), arities }))
    }

    pub fn resolve(&mut self, form: &Form, position: Position) -> Result<Expr> {
        deeper(|| {
            let kind = match &form.kind {
                FormKind::Constant(datum) => ExprKind::Constant(datum.clone()),
                FormKind::Library(name) => ExprKind::Library(*name),
                FormKind::Syntax(name) => ExprKind::Library(Symbol::new(name)),
                FormKind::Symbol(name) => return self.name(*name, &form.span),
                FormKind::List(items) => return self.list(form, items, position),
                FormKind::Vector(_) if is_table(form, DEEPEST_TABLE) => ExprKind::Constant(form.to_datum()),
                FormKind::Vector(parts) => self.collection(form, parts, symbol!("vector"), Datum::vector)?,
                FormKind::Set(parts) => self.collection(form, parts, symbol!("hash-set"), Datum::set)?,
                FormKind::Map(parts) => self.collection(form, parts, symbol!("hash-map"), |parts| {
                    Datum::map(parts.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())))
                })?,
            };
            Ok(Expr { kind, span: form.span.clone() })
        })
    }

    /// The value of a binding. A function that has no name of its own takes the binding's, for messages.
    pub fn value_of(&mut self, name: Symbol, form: &Form) -> Result<Expr> {
        let mut value = self.resolve(form, Position::Inner)?;
        if !name.name().contains(' ') {
            value.name_function(name);
        }
        Ok(value)
    }

    pub fn each(&mut self, forms: &[Form]) -> Result<Vec<Expr>> {
        forms.iter().map(|form| self.resolve(form, Position::Inner)).collect()
    }

    /// `steps`, and then `forms` in turn, with the value of the last.
    pub fn body(
        &mut self,
        mut steps: Vec<(Option<Local>, Expr)>,
        forms: &[Form],
        position: Position,
        span: &Span,
    ) -> Result<Expr> {
        let value = match forms.split_last() {
            None => Expr { kind: ExprKind::Constant(Datum::Nil), span: span.clone() },
            Some((last, before)) => {
                steps.extend(self.each(before)?.into_iter().map(|step| (None, step)));
                self.resolve(last, position)?
            }
        };
        Ok(sequence(steps, value, span))
    }

    /// The special form or macro that `head` names here.
    pub fn syntax(&self, head: &Form) -> Option<&'static Syntax> {
        match head.kind {
            FormKind::Syntax(name) => syntax_named(name),
            FormKind::Symbol(name) if self.scope.get(name).is_none() => self.namespace.syntax(name),
            _ => None,
        }
    }

    fn name(&mut self, name: Symbol, span: &Span) -> Result<Expr> {
        let expr = |kind| Ok(Expr { kind, span: span.clone() });
        let binding = match self.scope.get(name) {
            Some(binding) => binding,
            None => match self.namespace.target(name).map_err(|fault| fault.at(span))? {
                Target::Library(name) => return expr(ExprKind::Library(name)),
                Target::Global(name) => match self.run_names.get(&name) {
                    Some(binding) => binding,
                    None => return expr(ExprKind::Global(name)),
                },
            },
        };
        match binding.clone() {
            Binding::Variable(depth, variable) => expr(ExprKind::Variable(self.scope.reach(name, depth, variable))),
            Binding::Alias(form) => self.resolve(&form.moved_to(span), Position::Inner),
        }
    }

    fn list(&mut self, form: &Form, items: &[Form], position: Position) -> Result<Expr> {
        let Some((head, parts)) = items.split_first() else {
            return Ok(Expr { kind: ExprKind::Constant(Datum::List(Arc::new([]))), span: form.span.clone() });
        };
        let Some(syntax) = self.syntax(head) else {
            let kind = ExprKind::Call(Box::new(self.resolve(head, Position::Inner)?), self.each(parts)?);
            return Ok(Expr { kind, span: form.span.clone() });
        };
        let used = Use { syntax, form, parts };
        match syntax.meaning {
            Meaning::Special(resolve) => resolve(self, used, position),
            Meaning::Macro(expand) => {
                let expansion = expand(used, &mut self.fresh)?;
                self.resolve(&expansion, position)
            }
            Meaning::Definition(_) => Err(head
                .fault(format!("`{}` works only at the top level", syntax.name))
                .help("name a value inside a function or a query with `let`")),
            Meaning::Unsupported => Err(used.unsupported()),
        }
    }

    fn collection(
        &mut self,
        form: &Form,
        parts: &[Form],
        constructor: Symbol,
        constant: impl FnOnce(Vec<Datum>) -> Datum,
    ) -> Result<ExprKind> {
        let parts = self.each(parts)?;
        let constants = parts.iter().map(|part| match &part.kind {
            ExprKind::Constant(datum) => Some(datum.clone()),
            _ => None,
        });
        Ok(match constants.collect() {
            Some(constants) => ExprKind::Constant(constant(constants)),
            None => {
                ExprKind::Call(Box::new(Expr { kind: ExprKind::Library(constructor), span: form.span.clone() }), parts)
            }
        })
    }
}

/// Whether `form` is constants in vectors, at most `depth` deep.
fn is_table(form: &Form, depth: usize) -> bool {
    match &form.kind {
        FormKind::Vector(parts) => depth > 0 && parts.iter().all(|part| is_table(part, depth - 1)),
        kind => matches!(kind, FormKind::Constant(_)),
    }
}

/// `steps`, and then `value`.
pub fn sequence(steps: Vec<(Option<Local>, Expr)>, value: Expr, span: &Span) -> Expr {
    if steps.is_empty() { value } else { Expr { kind: ExprKind::Let(steps, Box::new(value)), span: span.clone() } }
}
