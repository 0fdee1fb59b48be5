//! Traces a call of a built-in, by the expansion that it declares.

use smallvec::SmallVec;

use super::{Axis, Tracer};
use crate::graph::{NodeId, Op, Type};
use crate::library::{Builtin, Context, Expansion, Strictness};
use crate::value::{FLAT, Tag, Value};

impl Tracer {
    /// The result of a call, unless it has an effect or would fault.
    pub(super) fn call(&mut self, cx: &mut Context, builtin: &'static Builtin, arguments: &[Value]) -> Option<Value> {
        if builtin.purity.has_effect() {
            return None;
        }
        let expanded = match (builtin.expansion, arguments) {
            (Expansion::Real(primitive), _) => self.primitive(cx, primitive, Type::Real, arguments),
            (Expansion::Arithmetic(arithmetic), _) => self.arithmetic(cx, builtin, arithmetic, arguments),
            (Expansion::Extreme(primitive), _) => self.extreme(cx, builtin, primitive, arguments),
            (Expansion::Comparison(primitive), _) => self.comparison(cx, primitive, arguments),
            (Expansion::Fold(primitive), _) => self.fold(cx, primitive, arguments),
            (Expansion::Elementwise(primitive), _) => self.elementwise(cx, primitive, arguments),
            (Expansion::Product, _) => self.product(cx, arguments),
            (Expansion::Rearrangement, &[array]) => self.rearrangement(cx, builtin, array),
            (Expansion::Flattening, &[nested]) => self.flattening(cx, builtin, nested),
            (Expansion::Sort, &[comparator, keys, items]) => self.sort(cx, builtin, comparator, keys, items),
            (Expansion::KindTest, &[value]) if self.type_of(value) != Type::Any => {
                self.rely_on_type(value);
                (builtin.run)(cx, &[self.present(value)]).ok()
            }
            (Expansion::Equality, &[a, b]) if self.is_of_other_kind(a, b) || self.is_of_other_kind(b, a) => {
                self.rely_on_type(if a.is_symbolic() { a } else { b });
                Some(Value::FALSE)
            }
            (Expansion::Constructor(family), _) => self.construct(cx, builtin, family, arguments),
            (Expansion::LogDensity, &[dist, value]) => {
                self.log_density(cx, dist, value).map(|node| self.value_of(node))
            }
            (Expansion::Tail(tail), &[dist, x]) => self.tail(cx, tail, dist, x),
            _ => None,
        };
        expanded.or_else(|| self.opaque_call(cx, builtin, arguments).map(|node| self.value_of(node)))
    }

    /// One node for the call, whatever the built-in does.
    pub(super) fn opaque_call(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        arguments: &[Value],
    ) -> Option<NodeId> {
        let nodes = arguments.iter().map(|&argument| self.operand(cx, argument));
        let nodes: SmallVec<[NodeId; 4]> = nodes.collect::<Option<_>>()?;
        self.emit(cx, Op::Call(builtin), Type::Any, &nodes)
    }

    /// Whether no value of `symbolic` can equal the concrete `atom`. That is how `mem` asks whether it has a result.
    fn is_of_other_kind(&self, symbolic: Value, atom: Value) -> bool {
        let ty = self.type_of(symbolic);
        atom.is_atom() && ty.or(Type::of(atom)) == Type::Any && ty != Type::Any
    }

    /// Notes that the trace holds only while `value` keeps its type, and so while each guess behind that is right.
    pub fn rely_on_type(&mut self, value: Value) {
        let mut pending: SmallVec<[NodeId; 8]> =
            value.as_node().filter(|_| self.axis == Axis::Run).into_iter().collect();
        while let Some(id) = pending.pop() {
            let node = &mut self.graph.nodes[id as usize];
            let is_certain = match node.op {
                Op::Call(builtin) => matches!(
                    builtin.expansion,
                    Expansion::Arithmetic(_) | Expansion::Extreme(_) | Expansion::Constructor(_)
                ),
                op => !matches!(op, Op::Primitive(_) | Op::Select | Op::Item { .. }),
            };
            if !is_certain && !std::mem::replace(&mut node.is_type_relied_on, true) && !matches!(node.op, Op::Call(_)) {
                pending.extend_from_slice(self.graph.arguments(id));
            }
        }
    }

    /// The type that a call will most likely keep as the draws change, given its `result` now.
    ///
    /// Where the guess is wrong its evaluation fails, and the move is worked out by running the program.
    pub(super) fn type_of_call(&self, cx: &Context, builtin: &Builtin, arguments: &[NodeId], result: Value) -> Type {
        let values: SmallVec<[Value; 4]> = arguments.iter().map(|&argument| self.graph.value(argument)).collect();
        let mut ty = Type::of(result);
        if matches!(builtin.expansion, Expansion::Arithmetic(_) | Expansion::Extreme(_)) {
            return ty.or(Type::Number);
        }
        // The result may be any item that the built-in does not inspect.
        for (index, &value) in values.iter().enumerate() {
            ty = match (builtin.inspects)(&values, index) {
                _ if matches!(builtin.expansion, Expansion::KindTest) => ty,
                Strictness::Deep => ty,
                Strictness::Lazy => ty.or(self.graph.node(arguments[index]).ty),
                Strictness::Shallow if value.is_sequential() && cx.heap.length(value).is_some() => self
                    .declared_items(arguments[index])
                    .unwrap_or_else(|| cx.heap.walk(value).take(FLAT).fold(ty, |ty, item| ty.or(Type::of(item))))
                    .or(ty),
                Strictness::Shallow => Type::Any,
            };
        }
        ty
    }

    /// The type of all the items of `node`, if it builds a flat sequence of them.
    fn declared_items(&self, node: NodeId) -> Option<Type> {
        let Op::Build(Tag::Vector | Tag::List, dropped) = self.graph.node(node).op else {
            return None;
        };
        self.graph.arguments(node)[dropped..].iter().take(FLAT).map(|&item| self.graph.node(item).ty).reduce(Type::or)
    }
}
