//! Traces arithmetic as functions of doubles, wherever that gives what the built-in would.

use smallvec::SmallVec;

use super::{Axis, Tracer};
use crate::graph::{NodeId, Op, Type};
use crate::library::{Arithmetic, Builtin, Context, Expansion, ZeroDivisor};
use crate::math::Primitive;
use crate::value::{Tag, Value};

/// A longer sequence is folded more quickly by the built-in.
const LONGEST_FOLD: usize = 64;
/// The most choices and sums, one inside another, that are redone in doubles at once.
const DEEPEST_REDOING: usize = 8;

impl Tracer {
    /// A real node for any number.
    pub fn real(&mut self, cx: &mut Context, value: Value) -> Option<NodeId> {
        match value.as_node() {
            Some(node) => self.real_of_node(cx, node, DEEPEST_REDOING),
            None => Some(self.constant_like(Value::float(cx.heap.number(value)?), value)),
        }
    }

    fn real_of_node(&mut self, cx: &mut Context, node: NodeId, depth: usize) -> Option<NodeId> {
        if self.graph.node(node).ty == Type::Real {
            return Some(node);
        }
        if self.is_constant(node) {
            let number = Value::float(cx.heap.number(self.graph.value(node))?);
            return Some(if self.sharing.are_shared(&[node]) { self.literal(number) } else { self.constant(number) });
        }
        let real = self.redone_in_doubles(cx, node, depth);
        real.or_else(|| self.emit(cx, Op::Convert, Type::Real, &[node]))
    }

    /// The double of a number such as `(max 0 x)` or `(if test 0 x)`, as the same operation on the doubles of its
    /// arguments. That has a column form and a derivative, which a conversion of its result would not.
    fn redone_in_doubles(&mut self, cx: &mut Context, node: NodeId, depth: usize) -> Option<NodeId> {
        if self.axis != Axis::Run || depth == 0 || self.graph.node(node).ty != Type::Number {
            return None;
        }
        if let Some(&real) = self.reals.get(&node) {
            return Some(real);
        }
        let mut arguments = SmallVec::<[NodeId; 3]>::from_slice(self.graph.arguments(node));
        let (op, numbers) = match self.graph.node(node).op {
            Op::Select => (Op::Select, &mut arguments[1..]),
            Op::Call(builtin) => {
                let primitive = match builtin.expansion {
                    Expansion::Extreme(primitive) => primitive,
                    Expansion::Arithmetic(Arithmetic { unary, binary, zero_divisor: ZeroDivisor::Never }) => {
                        if arguments.len() == 1 {
                            unary?
                        } else {
                            binary?
                        }
                    }
                    _ => return None,
                };
                // Arithmetic on integers alone may overflow, which has to stay a fault.
                let mut is_mixed = false;
                for &argument in &arguments {
                    is_mixed |= self.graph.node(argument).ty == Type::Real;
                    is_mixed |= self.redone_in_doubles(cx, argument, depth - 1).is_some();
                }
                (
                    Some(Op::Primitive(primitive)).filter(|_| is_mixed && arguments.len() == primitive.arity)?,
                    &mut arguments[..],
                )
            }
            _ => return None,
        };
        for number in numbers {
            *number = self.real_of_node(cx, *number, depth - 1)?;
        }
        let real = self.emit(cx, op, Type::Real, &arguments)?;
        self.graph.nodes[node as usize].is_optional = true;
        self.reals.insert(node, real);
        Some(real)
    }

    pub fn primitive(
        &mut self,
        cx: &mut Context,
        primitive: &'static Primitive,
        ty: Type,
        arguments: &[Value],
    ) -> Option<Value> {
        let node = match *arguments {
            [x] if primitive.arity == 1 => {
                let x = self.real(cx, x)?;
                self.emit(cx, Op::Primitive(primitive), ty, &[x])?
            }
            [x, y] if primitive.arity == 2 => {
                let reals = [self.real(cx, x)?, self.real(cx, y)?];
                self.emit(cx, Op::Primitive(primitive), ty, &reals)?
            }
            _ => return None,
        };
        Some(self.value_of(node))
    }

    pub(super) fn arithmetic(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        arithmetic: Arithmetic,
        arguments: &[Value],
    ) -> Option<Value> {
        if let [x] = *arguments {
            let unary = arithmetic.unary.filter(|_| self.type_of(x) == Type::Real)?;
            return self.primitive(cx, unary, Type::Real, &[x]);
        }
        self.in_pairs(cx, builtin, arithmetic.binary?, arguments, |tracer, cx, [a, b]| {
            let may_fault =
                arithmetic.zero_divisor == ZeroDivisor::Always && cx.heap.number(b).is_none_or(|b| b == 0.0);
            !may_fault && (tracer.type_of(a) == Type::Real || tracer.type_of(b) == Type::Real)
        })
    }

    pub(super) fn extreme(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        primitive: &'static Primitive,
        arguments: &[Value],
    ) -> Option<Value> {
        self.in_pairs(cx, builtin, primitive, arguments, |tracer, _, pair| {
            pair.iter().all(|&number| tracer.type_of(number) == Type::Real)
        })
    }

    /// Folds `arguments` from the left: by `primitive` for each pair that `is_real`, and otherwise by the built-in.
    fn in_pairs(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        primitive: &'static Primitive,
        arguments: &[Value],
        is_real: impl Fn(&Tracer, &Context, [Value; 2]) -> bool,
    ) -> Option<Value> {
        let (&first, rest) = arguments.split_first().filter(|split| !split.1.is_empty())?;
        rest.iter().try_fold(first, |total, &next| {
            if is_real(self, cx, [total, next]) {
                self.primitive(cx, primitive, Type::Real, &[total, next])
            } else {
                self.opaque_call(cx, builtin, &[total, next]).map(|node| self.value_of(node))
            }
        })
    }

    /// Exact numbers compare as their doubles do with a double, and with an integer that a double holds.
    pub(super) fn comparison(
        &mut self,
        cx: &mut Context,
        primitive: &'static Primitive,
        arguments: &[Value],
    ) -> Option<Value> {
        if primitive.arity == 1 {
            return self.primitive(cx, primitive, Type::Boolean, arguments);
        }
        let mut holds = None;
        for pair in arguments.windows(2) {
            let is_small = |number: Value| number.is(Tag::Int) && (number.bits() as i64).unsigned_abs() < 1 << 52;
            if !pair.iter().any(|&number| self.type_of(number) == Type::Real || is_small(number)) {
                return None;
            }
            let next = self.primitive(cx, primitive, Type::Boolean, pair)?;
            holds = Some(match holds {
                None => next,
                Some(earlier) => {
                    let earlier = self.boolean(cx, earlier)?;
                    self.select(cx, earlier, next, Value::FALSE)?
                }
            });
        }
        holds
    }

    pub(super) fn fold(
        &mut self,
        cx: &mut Context,
        primitive: &'static Primitive,
        arguments: &[Value],
    ) -> Option<Value> {
        let numbers = if let [all] = *arguments { Tracer::items(cx, all, LONGEST_FOLD)? } else { arguments.into() };
        let (&first, rest) = numbers.split_first().filter(|split| !split.1.is_empty())?;
        rest.iter().try_fold(first, |total, &next| self.primitive(cx, primitive, Type::Real, &[total, next]))
    }
}
