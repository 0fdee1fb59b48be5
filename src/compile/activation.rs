//! Where the variables of the source are in the compiled code, so that a run can be saved in the source's terms.

use std::sync::{Arc, OnceLock};

use super::call::FUSED;
use super::emit::{Known, Scope, Shape};
use super::instruction::Slot;
use crate::source::Span;
use crate::syntax::ir::{Expr, ExprKind, Lambda};

/// Closures inside closures are followed this far, since they may share their captures many times over.
const DEEPEST_CLOSURE: usize = 4;

/// One call of a lambda, whether it is inlined or not.
#[derive(Debug)]
pub struct Activation {
    pub lambda: Arc<Lambda>,
    pub arity: usize,
    /// They are known once its body has been emitted.
    variables: OnceLock<Variables>,
}

#[derive(Debug)]
pub struct Variables {
    pub locals: Vec<Holder>,
    pub captures: Vec<Holder>,
    pub this: Holder,
}

/// Where a variable's value is. A closure whose calls are all inlined is never made, and only its captures are anywhere.
#[derive(Clone, Debug)]
pub struct Holder {
    pub slot: Slot,
    /// The number of its lambda, and its captures.
    pub closure: Option<(usize, Vec<Holder>)>,
}

impl Holder {
    fn of(known: &Known, depth: usize) -> Holder {
        let closure = match known.shape.as_deref() {
            Some(Shape::Closure { lambda, captures }) if depth < DEEPEST_CLOSURE => {
                Some((*lambda, captures.iter().map(|capture| Holder::of(capture, depth + 1)).collect()))
            }
            _ => None,
        };
        Holder { slot: known.slot, closure }
    }
}

impl Activation {
    pub(super) fn new(lambda: Arc<Lambda>, arity: usize) -> Activation {
        Activation { lambda, arity, variables: OnceLock::new() }
    }

    pub(super) fn finish(&self, scope: &Scope) {
        let holders = |all: &[Known]| all.iter().map(|known| Holder::of(known, 0)).collect();
        let (locals, captures) = (holders(&scope.locals), holders(&scope.captures));
        _ = self.variables.set(Variables { locals, captures, this: Holder::of(&scope.this, 0) });
    }

    pub fn variables(&self) -> &Variables {
        self.variables.get().expect("its body has been emitted")
    }

    /// Whether the call at `span` is the last thing that it does.
    pub fn ends_with(&self, span: &Span) -> bool {
        let mut tails: Vec<&Expr> = vec![&self.lambda.arities[self.arity].body];
        while let Some(expr) = tails.pop() {
            match &expr.kind {
                ExprKind::If(parts) => tails.extend(&parts[1..]),
                ExprKind::Let(_, body) | ExprKind::Loop(_, body) => tails.push(body),
                ExprKind::Call(callee, arguments) => match callee.kind {
                    ExprKind::Library(name) if name.name() == FUSED => tails.extend(arguments.last()),
                    _ if expr.span.range() == span.range() => return true,
                    _ => {}
                },
                _ => {}
            }
        }
        false
    }
}
