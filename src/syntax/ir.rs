//! The core language: what is left of a program once macros are expanded and names are resolved.

use std::sync::Arc;

use crate::datum::{Datum, Symbol};
use crate::source::Span;

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    /// The user's form that this came from, also where a macro made it.
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Constant(Datum),
    Variable(Variable),
    /// The user's latest definition of the name, or else the library's.
    Global(Symbol),
    /// The library's definition, whatever the user has defined. Every global in the prelude is one of these.
    Library(Symbol),
    /// A test, a consequent and an alternative.
    If(Box<[Expr; 3]>),
    /// Evaluates each expression in turn, into its local if it has one, and then the body. `do` is one of these.
    Let(Vec<(Option<Local>, Expr)>, Box<Expr>),
    /// As `Let`, and the target of each `Recur` in the tail of its body.
    Loop(Vec<(Local, Expr)>, Box<Expr>),
    /// Always in tail position of the innermost `Loop`, with a value for each of its locals.
    Recur(Vec<Expr>),
    Lambda(Arc<Lambda>),
    /// Collection literals, `sample`, `observe` and `predict` are calls too.
    Call(Box<Expr>, Vec<Expr>),
}

/// A binding of one [`Arity`], numbered from 0. The parameters come first, and no number is used twice.
pub type Local = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variable {
    Local(Local),
    /// An index into the captures of the enclosing [`Lambda`].
    Captured(usize),
    /// The enclosing [`Lambda`], by the name that it has inside itself.
    This,
}

#[derive(Debug)]
pub struct Lambda {
    /// What messages call it: its own name, the name of its binding, `fn` or `query`.
    pub name: Symbol,
    pub span: Span,
    /// The variables of the enclosing function that it uses, and no others: each one keeps runs apart.
    pub captures: Vec<Variable>,
    /// What it calls each of them.
    pub capture_names: Vec<Symbol>,
    pub arities: Vec<Arity>,
}

#[derive(Debug)]
pub struct Arity {
    /// The number of fixed parameters.
    pub required: usize,
    /// Whether local `required` takes any further arguments as a list, or nil if there are none.
    pub variadic: bool,
    /// The name of each local, parameters included.
    pub locals: Vec<Symbol>,
    pub body: Expr,
}

impl Lambda {
    /// The index of the arity that takes `count` arguments. A fixed arity goes before a variadic one.
    pub fn arity_for(&self, count: usize) -> Option<usize> {
        let fixed = self.arities.iter().position(|arity| !arity.variadic && arity.required == count);
        fixed.or_else(|| self.arities.iter().position(|arity| arity.variadic && arity.required <= count))
    }

    /// The function that this thunk gives, if it does nothing else.
    pub fn as_function(&self) -> Option<&Arc<Lambda>> {
        match &self.arities[0].body.kind {
            ExprKind::Lambda(function) => Some(function),
            _ => None,
        }
    }
}

/// A long `cond` or `->` nests deeper than the stack allows.
impl Drop for Expr {
    fn drop(&mut self) {
        let kind = std::mem::replace(&mut self.kind, ExprKind::Constant(Datum::Nil));
        super::deeper(|| drop(kind));
    }
}

impl Expr {
    /// Whether it is the function that a `query` form makes.
    pub fn is_query(&self) -> bool {
        matches!(&self.kind, ExprKind::Lambda(function) if function.name.name() == "query")
    }

    /// Gives `name` to this expression, if it is a new function that has none.
    pub(super) fn name_function(&mut self, name: Symbol) {
        if let ExprKind::Lambda(lambda) = &mut self.kind
            && let Some(lambda) = Arc::get_mut(lambda).filter(|lambda| lambda.name.name() == "fn")
        {
            lambda.name = name;
        }
    }

    /// Calls `visit` on this expression and on each inside it, those in lambdas too.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        self.descend(&mut |expr| {
            visit(expr);
            true
        });
    }

    /// As [`Expr::walk`], but it goes inside an expression only if `visit` says so.
    pub fn descend<'a>(&'a self, visit: &mut impl FnMut(&'a Expr) -> bool) {
        let mut pending = vec![self];
        while let Some(expr) = pending.pop() {
            if !visit(expr) {
                continue;
            }
            let first_child = pending.len();
            match &expr.kind {
                ExprKind::Constant(_) | ExprKind::Variable(_) | ExprKind::Global(_) | ExprKind::Library(_) => {}
                ExprKind::If(parts) => pending.extend(parts.iter()),
                ExprKind::Let(steps, body) => pending.extend(steps.iter().map(|step| &step.1).chain([&**body])),
                ExprKind::Loop(steps, body) => pending.extend(steps.iter().map(|step| &step.1).chain([&**body])),
                ExprKind::Recur(values) => pending.extend(values),
                ExprKind::Lambda(lambda) => pending.extend(lambda.arities.iter().map(|arity| &arity.body)),
                ExprKind::Call(callee, arguments) => pending.extend([&**callee].into_iter().chain(arguments)),
            }
            pending[first_child..].reverse();
        }
    }
}
