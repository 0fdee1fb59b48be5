//! Translates calls: inlined where the callee is known and small, direct where it is known, and dynamic otherwise.

use std::sync::Arc;

use super::emit::{Emitter, Goal, Known, Scope, Shape};
use super::instruction::{Kind, Origin, Slot, Stretch};
use super::program::{Observing, drawn_label};
use crate::datum::{Datum, symbol};
use crate::fault::Result;
use crate::library::Operator;
use crate::shortcut::Shortcut;
use crate::source::Span;
use crate::syntax::ir::{Arity, Expr, ExprKind, Variable};
use crate::value::{Tag, Value};

/// Each pair is a size of callee, in expressions, and the size of caller up to which such a callee is inlined.
const INLINING_LIMITS: [(usize, usize); 2] = [(60, 200_000), (600, 12_000)];
const MAX_INLINING_DEPTH: usize = 48;
/// The form of the prelude that folds a list in the loop that makes it, or else is its last argument.
pub const FUSED: &str = "%fused";

impl Emitter<'_, '_> {
    pub fn call_expression(
        &mut self,
        callee: &Expr,
        arguments: &[Expr],
        span: &Span,
        scope: &mut Scope,
        goal: Goal,
    ) -> Result<Known> {
        let origin = scope.origin(span, arguments);
        let name = if let ExprKind::Library(name) = callee.kind { name.name() } else { "" };
        match (name, arguments) {
            ("%gathered", [rounds]) => {
                let list = self.gathered(rounds, scope)?;
                return Ok(self.deliver(list, goal, &origin));
            }
            (FUSED, [list, fold @ .., otherwise]) => {
                return match self.fused(list, fold, scope, &origin)? {
                    Some(total) => Ok(self.deliver(total, goal, &origin)),
                    None => self.expression(otherwise, scope, goal),
                };
            }
            _ => {}
        }
        if let Some(intrinsic) = Intrinsic::named(name, self.compilation.world.lazy) {
            let arguments = self.expressions(arguments, scope)?;
            return self.intrinsic(intrinsic, arguments, &origin, goal);
        }
        if let Some(list) = self.taken_repeatedly(callee, arguments, scope, &origin)? {
            return Ok(self.deliver(list, goal, &origin));
        }
        if let Some(outcome) = self.compared_rand(callee, arguments, scope, &origin)? {
            return Ok(self.deliver(outcome, goal, &origin));
        }
        let callee = self.expression(callee, scope, Goal::Use)?;
        let ends_in_keyword = matches!(arguments, [_, Expr { kind: ExprKind::Constant(Datum::Keyword(_)), .. }]);
        let mut arguments = self.expressions(arguments, scope)?;
        // `(get m :k)` is `(:k m)`.
        if ends_in_keyword && self.operator_of(&callee) == Some(Operator::Get) {
            let keyword = arguments.remove(1);
            return self.call(keyword, arguments, &origin, goal);
        }
        self.call(callee, arguments, &origin, goal)
    }

    pub fn call(
        &mut self,
        callee: Known,
        mut arguments: Vec<Known>,
        origin: &Arc<Origin>,
        goal: Goal,
    ) -> Result<Known> {
        let callee = self.fold_for_builtin(&callee, &arguments)?.unwrap_or(callee);
        if let Some((lambda, captures)) = self.closure_of(&callee) {
            return self.call_lambda(lambda, callee, captures, arguments, origin, goal);
        }
        let value = match self.constant_of(&callee) {
            Some(builtin) if builtin.is(Tag::Builtin) => self.builtin(builtin.extra(), arguments, origin),
            Some(keyword) if keyword.is(Tag::Keyword) && matches!(arguments.len(), 1 | 2) => {
                let key = if arguments.len() == 1 { self.constant(keyword.spelt_out()) } else { callee };
                arguments.insert(1, key);
                self.operate(Operator::Get, arguments, origin)
            }
            Some(_) => {
                arguments.insert(0, callee);
                self.operate(Operator::Invoke, arguments, origin)
            }
            None => return Ok(self.invoke(callee, &arguments, false, origin, goal)),
        };
        Ok(self.deliver(value, goal, origin))
    }

    fn closure_of(&mut self, known: &Known) -> Option<(usize, Vec<Known>)> {
        if let Some(Shape::Closure { lambda, captures }) = known.shape.as_deref() {
            return Some((*lambda, captures.clone()));
        }
        let closure = self.constant_of(known).filter(|value| value.is(Tag::Closure))?;
        let captures = self.compilation.world.heap().cells(closure)[1..].to_vec();
        Some((closure.extra(), captures.into_iter().map(|capture| self.constant(capture)).collect()))
    }

    fn call_lambda(
        &mut self,
        number: usize,
        callee: Known,
        captures: Vec<Known>,
        mut arguments: Vec<Known>,
        origin: &Arc<Origin>,
        goal: Goal,
    ) -> Result<Known> {
        let lambda = self.compilation.world.lambda(number).clone();
        let Some(arity) = lambda.arity_for(arguments.len()) else {
            return Ok(self.invoke(callee, &arguments, false, origin, goal));
        };
        if let ("map", [function, collection]) = (lambda.name.name(), arguments.as_slice())
            && lambda.span.is_library()
            && !collection.is_drawn()
            && let Some(key) = self.key_picked_by(function)
        {
            self.compilation.note(Shortcut::Pluck);
            let value = self.operate(Operator::Pluck, vec![key, collection.clone()], origin);
            return Ok(self.deliver(value, goal, origin));
        }
        if lambda.arities[arity].variadic {
            let more = arguments.split_off(lambda.arities[arity].required);
            arguments.push(if more.is_empty() { Known::NIL } else { self.collection(Tag::List, more, origin) });
        }
        let function = self.compilation.function(number, arity);
        if self.should_inline(function) {
            self.compilation.note(Shortcut::Inlining);
            return self.body(function, callee, captures, arguments, Some(origin.clone()), goal);
        }
        arguments.push(callee);
        // The user's frame stays under the prelude's, so that a fault there has a place to point at.
        let tail = matches!(goal, Goal::Return) && (origin.span.is_library() || !lambda.span.is_library());
        if let Some((_, own)) = self.own.clone().filter(|own| tail && own.0 == function) {
            self.go_round(&own, &arguments, origin);
            return Ok(Known::NIL);
        }
        let is_new = !lambda.span.is_library() && !self.open.contains(&function);
        if !tail && is_new && self.compilation.allows(Shortcut::Memo) {
            self.effect(Kind::Recall(Stretch::Pure), &[], origin);
            let value = self.value(Kind::Call { function, tail }, &slots(&arguments), origin);
            self.effect(Kind::Remember(Stretch::Pure), &[], origin);
            return Ok(self.deliver(value, goal, origin));
        }
        Ok(self.transfer(Kind::Call { function, tail }, &slots(&arguments), origin, goal))
    }

    /// The keyword that `function` is, or that is all that it calls on its argument. Mapping one needs no loop in the VM.
    fn key_picked_by(&mut self, function: &Known) -> Option<Known> {
        let function = self
            .constant_of(function)
            .filter(|_| self.compilation.allows(Shortcut::Pluck) && !self.compilation.world.lazy)?;
        if !function.is(Tag::Closure) {
            return function.is(Tag::Keyword).then(|| self.constant(function));
        }
        let [Arity { required: 1, variadic: false, body, .. }] =
            self.compilation.world.lambda(function.extra()).arities.as_slice()
        else {
            return None;
        };
        let ExprKind::Call(callee, arguments) = &body.kind else { return None };
        match (&callee.kind, arguments.as_slice()) {
            (&ExprKind::Constant(Datum::Keyword(key)), [Expr { kind: ExprKind::Variable(Variable::Local(0)), .. }]) => {
                Some(self.constant(Value::keyword(key)))
            }
            _ => None,
        }
    }

    fn should_inline(&mut self, function: usize) -> bool {
        // The prelude's `map` inside a user's lambda inside `map` is no recursion.
        let library = self.compilation.is_library(function);
        let mut enclosing = self.open.iter().rev().take_while(|&&open| !library || self.compilation.is_library(open));
        if enclosing.any(|&open| open == function) {
            self.compilation.mark_recursive(function);
        }
        let fits = |&(callee, caller)| self.compilation.size(function) <= callee && self.work <= caller;
        self.compilation.may_inline(function)
            && self.open.len() < MAX_INLINING_DEPTH
            && INLINING_LIMITS.iter().any(fits)
    }

    fn invoke(&mut self, callee: Known, arguments: &[Known], spread: bool, origin: &Arc<Origin>, goal: Goal) -> Known {
        let operands: Vec<Slot> = [&callee].into_iter().chain(arguments).map(|known| known.slot).collect();
        self.transfer(Kind::Invoke { spread, tail: matches!(goal, Goal::Return) }, &operands, origin, goal)
    }

    /// Emits a call. A dynamic tail call keeps its target and its return, for a callee that is no closure.
    fn transfer(&mut self, call: Kind, operands: &[Slot], origin: &Arc<Origin>, goal: Goal) -> Known {
        if let Kind::Call { tail: true, .. } = call {
            return self.effect(call, operands, origin);
        }
        let value = self.value(call, operands, origin);
        self.deliver(value, goal, origin)
    }

    fn intrinsic(
        &mut self,
        which: Intrinsic,
        mut arguments: Vec<Known>,
        origin: &Arc<Origin>,
        goal: Goal,
    ) -> Result<Known> {
        let operands = slots(&arguments);
        let value = match which {
            Intrinsic::Value(kind) => self.value(kind, &operands, origin),
            Intrinsic::Effect(kind) => self.effect(kind, &operands, origin),
            Intrinsic::Identity => arguments.swap_remove(0),
            Intrinsic::AnyOrder => match arguments.as_slice() {
                [items, function] if !self.ignores_order(function) => items.clone(),
                _ => self.in_any_order(arguments.swap_remove(0), origin),
            },
            Intrinsic::False => self.constant(Value::FALSE),
            Intrinsic::Gather => self.gather(arguments, origin),
            Intrinsic::Sample => self.sample(&operands, origin),
            Intrinsic::Observe => return self.observe(arguments, origin, goal),
            Intrinsic::Predict => {
                let label =
                    self.constant_of(&arguments[0]).and_then(|label| self.compilation.world.heap().export(label).ok());
                let wanted = label.is_none_or(|label| self.compilation.reports(&label));
                self.effect(if wanted { Kind::Predict } else { Kind::Discard }, &operands, origin)
            }
            Intrinsic::Catch => {
                let value = self.invoke(arguments[1].clone(), &[], false, origin, Goal::Use);
                self.effect(Kind::Caught, &operands[..1], origin);
                value
            }
            Intrinsic::Memoized => self.memoized(&arguments, origin),
            Intrinsic::Apply => {
                if let Some(fold) = self.fold_for_apply(&arguments)? {
                    return self.call(fold, arguments, origin, goal);
                }
                let callee = arguments.remove(0);
                let Some(more) = arguments.last().cloned().and_then(|last| self.items_of(&last)) else {
                    return Ok(self.invoke(callee, &arguments, true, origin, goal));
                };
                arguments.splice(arguments.len() - 1.., more);
                return self.call(callee, arguments, origin, goal);
            }
        };
        Ok(self.deliver(value, goal, origin))
    }

    fn sample(&mut self, operands: &[Slot], origin: &Arc<Origin>) -> Known {
        let drawn = self.value(Kind::Sample, operands, origin);
        if self.compilation.recipe.records_draws {
            let label = self.constant(drawn_label());
            self.effect(Kind::Predict, &[label.slot, drawn.slot], origin);
        }
        drawn
    }

    /// Takes a distribution, a value, an address or nil, and the value as it was before it was forced.
    ///
    /// An observation's label is its address, or else the key that its value was looked up by.
    fn observe(&mut self, mut arguments: Vec<Known>, origin: &Arc<Origin>, goal: Goal) -> Result<Known> {
        let stand_in = match self.compilation.recipe.observing {
            Observing::Weighs => None,
            Observing::Simulates => self.library(symbol!("%observe-by-drawing"))?,
            Observing::Nothing => self.library(symbol!("%observe-nothing"))?,
            Observing::Reports => self.library(symbol!("%observe-by-reporting"))?,
        };
        let Some(stand_in) = stand_in else {
            let value = self.value(Kind::Observe, &slots(&arguments[..2]), origin);
            return Ok(self.deliver(value, goal, origin));
        };
        let label =
            match (Some(&arguments[2]).filter(|address| address.slot != Slot::NIL), arguments[3].shape.as_deref()) {
                (Some(address), _) | (None, Some(Shape::Entry(address))) => address.clone(),
                _ => self.constant(Value::keyword(symbol!("observed"))),
            };
        arguments.splice(2.., [label]);
        self.call(stand_in, arguments, origin, goal)
    }

    /// Takes a function and a list of arguments. Gives the result of the call, and whether all runs will have that again.
    fn memoized(&mut self, arguments: &[Known], origin: &Arc<Origin>) -> Known {
        let is_allowed = self.compilation.allows(Shortcut::Memo);
        if is_allowed {
            self.effect(Kind::Recall(Stretch::Memoized), &slots(arguments), origin);
        }
        let value = self.invoke(arguments[0].clone(), &arguments[1..], true, origin, Goal::Use);
        let is_shared = match is_allowed {
            true => self.value(Kind::Remember(Stretch::Memoized), &[value.slot], origin),
            false => self.constant(Value::FALSE),
        };
        self.collection(Tag::Vector, vec![value, is_shared], origin)
    }

    /// A call of the built-in that is `operator`.
    pub fn operate(&mut self, operator: Operator, arguments: Vec<Known>, origin: &Arc<Origin>) -> Known {
        self.builtin(operator.number(), arguments, origin)
    }
}

pub fn slots(knowns: &[Known]) -> Vec<Slot> {
    knowns.iter().map(|known| known.slot).collect()
}

/// What the prelude calls but the compiler implements.
enum Intrinsic {
    Value(Kind),
    Effect(Kind),
    Sample,
    Observe,
    Predict,
    Catch,
    Memoized,
    Apply,
    Gather,
    Identity,
    /// Takes items whose order means nothing, or means nothing to the function that follows them.
    AnyOrder,
    False,
}

impl Intrinsic {
    fn named(name: &str, lazy: bool) -> Option<Intrinsic> {
        Some(match name {
            "%sample" => Intrinsic::Sample,
            "%weigh" => Intrinsic::Value(Kind::Observe),
            "%report" => Intrinsic::Effect(Kind::Predict),
            "%decide" => Intrinsic::Value(Kind::Decide),
            "%factor" => Intrinsic::Effect(Kind::Factor),
            "%condition" => Intrinsic::Effect(Kind::Condition),
            "%feature" => Intrinsic::Effect(Kind::Feature),
            "%throw" => Intrinsic::Effect(Kind::Throw),
            "%observe" => Intrinsic::Observe,
            "%predict" => Intrinsic::Predict,
            "%catch" => Intrinsic::Catch,
            "%memoized" => Intrinsic::Memoized,
            "%apply" => Intrinsic::Apply,
            "%any-order" => Intrinsic::AnyOrder,
            "%gather" => Intrinsic::Gather,
            "%realize" if !lazy => Intrinsic::Identity,
            _ if !lazy && name == Operator::IsEndless.builtin().name => Intrinsic::False,
            _ => return None,
        })
    }
}
