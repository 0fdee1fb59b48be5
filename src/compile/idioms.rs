//! Calls that are respelt as the prelude's loops and folds, so that `fusion` can join them.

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
        let names = |expr: &Expr, wanted: Symbol| match expr.kind {
            ExprKind::Global(name) => name == wanted && !self.compilation.world.globals.contains_key(&name),
            _ => false,
        };
        let [count, Expr { kind: ExprKind::Call(source, function), .. }] = arguments else { return Ok(None) };
        let take = Symbol::new(Operator::Take.builtin().name);
        let is_the_call = names(callee, take) && names(source, symbol!("repeatedly")) && function.len() == 1;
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

    pub(super) fn library(&mut self, name: Symbol) -> Result<Option<Known>> {
        Ok(self.compilation.library(name)?.map(|function| self.constant(function)))
    }
}
