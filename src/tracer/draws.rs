//! The draws of one run as nodes, and arrays of doubles as a node for each entry.

use super::Tracer;
use crate::dist::{self, Support};
use crate::graph::{NodeId, Op, Type};
use crate::library::Context;
use crate::value::{Heap, Items, Tag, Value};

/// Whether `value` is a vector of doubles, or of such vectors.
fn is_array(heap: &Heap, value: Value) -> bool {
    let is_row =
        |row: Value| row.is_vector() && heap.walk(row).all(|item| item.is(Tag::Float)) && heap.vector_count(row) > 0;
    is_row(value) || value.is_vector() && heap.walk(value).all(is_row) && heap.vector_count(value) > 0
}

impl Tracer {
    /// The node of the draw with this `number`, which has given `value`.
    pub fn draw_node(&mut self, cx: &mut Context, number: u32, dist: Value, value: Value) -> Option<NodeId> {
        let dist = self.operand(cx, dist)?;
        let present = self.graph.value(dist);
        let family = dist::family(present)?;
        // A move that changes the family, or its kind of support, is never worked out on the graph.
        let ty = match family.support(&cx.heap, present) {
            Support::Interval(..) => Type::Real,
            _ if family.scalar().is_some() || family.weighs_indices() => Type::of(value),
            _ => Type::Any,
        };
        Some(self.push(Op::Draw(number), ty, &[dist], value))
    }

    /// What the run goes on with after that draw. With `opens_arrays`, an array of doubles has a node for each entry.
    pub fn draw(
        &mut self,
        cx: &mut Context,
        number: u32,
        dist: Value,
        value: Value,
        opens_arrays: bool,
    ) -> Option<Value> {
        let node = self.draw_node(cx, number, dist, value)?;
        let present = self.graph.value(self.graph.arguments(node)[0]);
        let family = dist::family_of(present);
        // The items of a short normal vector are mostly used one by one, as a regression's weights are.
        let is_opened = family.centre().is_some() && value.is(Tag::Vector)
            || opens_arrays && family.support(&cx.heap, present).count().is_none() && is_array(&cx.heap, value);
        if is_opened { self.open(cx, node) } else { Some(Value::symbolic(node)) }
    }

    /// The `result` of a call, with a node for each entry if it is an array of doubles.
    pub fn by_entries(&mut self, cx: &mut Context, result: Value) -> Value {
        let Some(node) = result.as_node() else { return result };
        // An array that a discrete draw picks out may have another length next time.
        let is_pick = |&argument: &NodeId| {
            let value = self.graph.value(argument);
            !self.is_constant(argument) && !value.is_compound() && !value.is(Tag::Float)
        };
        if !is_array(&cx.heap, self.graph.value(node)) || self.graph.arguments(node).iter().any(is_pick) {
            return result;
        }
        self.open(cx, node).unwrap_or(result)
    }

    /// The array at `node`, with a real node for each entry.
    fn open(&mut self, cx: &mut Context, node: NodeId) -> Option<Value> {
        let array = self.graph.value(node);
        let length = cx.heap.vector_count(array) as u32;
        let ty = Type::of(cx.heap.vector_get(array, 0)?);
        let item = |index| {
            let item = self.emit(cx, Op::Item { index, length }, ty, &[node])?;
            if ty == Type::Real { Some(Value::symbolic(item)) } else { self.open(cx, item) }
        };
        let items: Items = (0..length).map(item).collect::<Option<_>>()?;
        // Each item checks the length, which the run may look at without any of them.
        self.rely_on_type(*items.first()?);
        Some(cx.heap.vector(&items))
    }
}
