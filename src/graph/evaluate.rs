//! What each operation means, for one row and for a column of rows.
//!
//! An evaluation gives nothing where the program would fault. The machine then meets that fault itself, and words it.

use std::ops::Range;

use super::{Graph, NodeId, Op, Type, indices, scalar_family, unboxed};
use crate::dist;
use crate::library::{ADD, Context, MULTIPLY, Operator};
use crate::math::{Column, all_rows, fill_rows, update_rows};
use crate::value::{Items, Value};

impl Graph {
    /// The value of `node`, from the present values of its arguments.
    #[inline(always)]
    pub fn evaluate(&self, cx: &mut Context, node: NodeId) -> Option<Value> {
        self.node(node).op.value(cx, self.node(node).ty, self.arguments(node), |argument| self.value(argument))
    }

    /// Evaluates `nodes` in order up to the first that is no real primitive, and gives that one.
    #[inline(always)]
    pub fn evaluate_reals(&mut self, nodes: Range<NodeId>) -> NodeId {
        let (values, arguments) = (&mut self.values[..], &self.arguments[..]);
        for (node, id) in self.nodes[indices(&nodes)].iter().zip(nodes.start..) {
            let (Op::Primitive(primitive), Type::Real) = (node.op, node.ty) else { return id };
            // A lone argument is the last too.
            let [x, y] = [node.arguments.start, node.arguments.end - 1]
                .map(|place| f64::from_bits(values[arguments[place as usize] as usize].bits()));
            // A call would take longer than the commonest operations do.
            values[id as usize] = Value::float(match primitive {
                _ if std::ptr::eq(primitive, &ADD) => x + y,
                _ if std::ptr::eq(primitive, &MULTIPLY) => x * y,
                _ => (primitive.value)(x, y),
            });
        }
        nodes.end
    }
}

impl Op {
    /// Its value, of type `ty`, where `read` gives that of each argument. A constant, an input or a draw has none.
    #[inline(always)]
    pub fn value(
        self,
        cx: &mut Context,
        ty: Type,
        arguments: &[NodeId],
        read: impl Fn(NodeId) -> Value,
    ) -> Option<Value> {
        // The types of the arguments were checked when they were evaluated.
        let real = |argument: NodeId| f64::from_bits(read(argument).bits());
        match (self, arguments) {
            (Op::Primitive(primitive), &[x, y]) => Some(ty.boxed((primitive.value)(real(x), real(y)))),
            (Op::Primitive(primitive), &[x]) => Some(ty.boxed((primitive.value)(real(x), 0.0))),
            (Op::Dot, _) => {
                let products = arguments.as_chunks().0.iter().map(|&[a, b]| real(a) * real(b));
                Some(Value::float(products.fold(0.0, |sum, product| sum + product)))
            }
            (Op::Select, &[test, consequent, alternative]) => {
                Some(read(if read(test).is_truthy() { consequent } else { alternative }))
            }
            (Op::Convert, &[value]) if ty == Type::Real => cx.heap.number(read(value)).map(Value::float),
            (Op::Convert, &[value]) => (!read(value).is_suspect()).then(|| Value::bool(read(value).is_truthy())),
            (Op::ScalarDensity(family), [x, parameters @ ..]) => {
                let mut numbers = [0.0; 3];
                for (number, &parameter) in numbers.iter_mut().zip(parameters) {
                    *number = real(parameter);
                }
                let family = scalar_family(family).filter(|family| family.accepts(&numbers))?;
                let log_density = family.log_density(&numbers, unboxed(read(*x)));
                (!log_density.is_nan()).then_some(Value::float(log_density))
            }
            (Op::Density, &[dist, value]) => {
                let log_density = dist::family(read(dist))?.log_density(&mut cx.heap, read(dist), read(value));
                log_density.ok().map(Value::float)
            }
            (Op::Build(tag, extra), cells) => {
                let start = cx.heap.top();
                cx.heap.extend(cells.iter().map(|&cell| read(cell)));
                Some(cx.heap.finish_with(tag, extra, start))
            }
            (Op::Item { index, length }, &[vector]) => {
                let vector = Some(read(vector)).filter(|vector| vector.is_vector())?;
                let item = cx.heap.vector_get(vector, index as usize).filter(|&item| Type::of(item) == ty);
                item.filter(|_| cx.heap.vector_count(vector) == length as usize)
            }
            (Op::Call(builtin), _) => {
                let result = match *arguments {
                    [a] => (builtin.run)(cx, &[read(a)]),
                    [a, b]
                        if builtin.operator == Some(Operator::Nth)
                            && let Some(item) = cx.heap.indexed_item(read(a), read(b)) =>
                    {
                        Ok(item)
                    }
                    [a, b] => (builtin.run)(cx, &[read(a), read(b)]),
                    _ => (builtin.run)(cx, &arguments.iter().map(|&argument| read(argument)).collect::<Items>()),
                };
                result.ok().filter(|&result| ty.or(Type::of(result)) == ty)
            }
            (Op::Weight | Op::Guard | Op::Output(_), &[value]) => Some(read(value)),
            _ => None,
        }
    }

    /// Whether a node of type `ty` has [`Op::column`]. Its arguments are then unboxed too.
    #[inline]
    pub fn has_column_form(self, ty: Type) -> bool {
        matches!(self, Op::Primitive(_) | Op::Dot | Op::ScalarDensity(_))
            || matches!(self, Op::Select) && ty.is_unboxed()
    }

    /// Fills `results` with its value in each row.
    #[inline]
    pub fn column(self, arguments: &[Column], results: &mut [f64]) -> Option<()> {
        match (self, arguments) {
            (Op::Primitive(primitive), _) => (primitive.columns)(arguments, results),
            (Op::Dot, _) => {
                results.fill(0.0);
                for &pair in arguments.as_chunks::<2>().0 {
                    update_rows(pair, results, |sum, [a, b]| sum + a * b);
                }
            }
            (Op::Select, &[test, consequent, alternative]) => {
                fill_rows(
                    [test, consequent, alternative],
                    results,
                    |[test, yes, no]| if test != 0.0 { yes } else { no },
                );
            }
            (Op::ScalarDensity(family), &[x, ref parameters @ ..]) => {
                let rows = results.len();
                let is_number = x.shared().map_or_else(|| all_rows([x], rows, |[x]| !x.is_nan()), |x| !x.is_nan());
                let family =
                    scalar_family(family).filter(|family| is_number && family.accepts_each(parameters, rows))?;
                family.score_each(parameters, x, results);
            }
            _ => return None,
        }
        Some(())
    }
}
