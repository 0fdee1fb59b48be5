//! Calls that are respelt in the prelude's terms: as loops and folds that `fusion` can join, or as a discrete draw.

use std::sync::Arc;

use super::emit::{Emitter, Goal, Known, Scope};
use super::instruction::Origin;
use crate::datum::{Symbol, symbol};
use crate::fault::Result;
use crate::library::Operator;
use crate::shortcut::Shortcut;
use crate::syntax::ir::{Expr, ExprKind};
use crate::value::Value;

impl Emitter<'_, '_> {
    /// The function to call in place of a built-in on one drawn list, if it declares one.
    pub fn fold_for_builtin(&mut self, callee: &Known, arguments: &[Known]) -> Result<Option<Known>> {
        // A count needs no list at all. Where random tests filter one, it also has far fewer values than the list.
        let counts = matches!(self.operator_of(callee), Some(Operator::Count | Operator::IsEmpty));
        let is_fused = |list: &Known| list.is_drawn() || counts && list.maker().is_some();
        let builtin = self.builtin_of(callee).filter(|_| matches!(arguments, [list] if is_fused(list)));
        let Some(name) = builtin.and_then(|builtin| builtin.fused) else { return Ok(None) };
        self.library(Symbol::new(name))
    }

    /// The same for `apply`, of a built-in that takes its arguments two at a time.
    pub fn fold_for_apply(&mut self, arguments: &[Known]) -> Result<Option<Known>> {
        use Operator::{Add, Max, Min, Multiply};
        match arguments {
            [callee, list]
                if list.is_drawn() && matches!(self.operator_of(callee), Some(Add | Multiply | Max | Min)) =>
            {
                self.library(symbol!("%drawn-apply"))
            }
            _ => Ok(None),
        }
    }

    /// `(take n (repeatedly f))`, if that is the call, as `(repeatedly n f)`. Nothing else can see the lazy sequence.
    pub fn taken_repeatedly(
        &mut self,
        callee: &Expr,
        arguments: &[Expr],
        scope: &mut Scope,
        origin: &Arc<Origin>,
    ) -> Result<Option<Known>> {
        let [count, Expr { kind: ExprKind::Call(source, function), .. }] = arguments else { return Ok(None) };
        let take = Symbol::new(Operator::Take.builtin().name);
        let is_the_call = self.names(callee, take) && self.names(source, symbol!("repeatedly")) && function.len() == 1;
        if !is_the_call || !self.compilation.allows(Shortcut::Fusion) {
            return Ok(None);
        }
        self.compilation.note(Shortcut::Fusion);
        let count = self.expression(count, scope, Goal::Use)?;
        let (repeatedly, function) = (self.expression(source, scope, Goal::Use)?, self.expressions(function, scope)?);
        // It is for `take` to refuse a bad count.
        let nothing = self.constant(Value::EMPTY_LIST);
        self.operate(Operator::Take, vec![count.clone(), nothing], origin);
        self.call(repeatedly, [vec![count], function].concat(), origin, Goal::Use).map(Some)
    }

    /// `(< (rand) p)` or the like, if that is the call, as a `flip`. Nothing else can see the uniform draw.
    pub fn compared_rand(
        &mut self,
        callee: &Expr,
        arguments: &[Expr],
        scope: &mut Scope,
        origin: &Arc<Origin>,
    ) -> Result<Option<Known>> {
        let is_rand = |expr: &Expr| match &expr.kind {
            ExprKind::Call(callee, arguments) => arguments.is_empty() && self.names(callee, symbol!("rand")),
            _ => false,
        };
        let (bar, is_rand_first) = match arguments {
            [first, bar] if is_rand(first) => (bar, true),
            [bar, second] if is_rand(second) => (bar, false),
            _ => return Ok(None),
        };
        let is_one_of = |names: [Symbol; 2]| names.into_iter().any(|name| self.names(callee, name));
        let (is_less, is_greater) =
            (is_one_of([symbol!("<"), symbol!("<=")]), is_one_of([symbol!(">"), symbol!(">=")]));
        if !is_less && !is_greater {
            return Ok(None);
        }
        let name = if is_less == is_rand_first { symbol!("%rand-below") } else { symbol!("%rand-above") };
        let Some(function) = self.library(name)? else { return Ok(None) };
        let bar = self.expression(bar, scope, Goal::Use)?;
        self.call(function, vec![bar], origin, Goal::Use).map(Some)
    }

    /// Whether `expr` is the library's function `wanted`, by its name.
    fn names(&self, expr: &Expr, wanted: Symbol) -> bool {
        matches!(expr.kind, ExprKind::Global(name) if name == wanted)
            && !self.compilation.world.globals.contains_key(&wanted)
    }

    pub(super) fn library(&mut self, name: Symbol) -> Result<Option<Known>> {
        Ok(self.compilation.library(name)?.map(|function| self.constant(function)))
    }
}
