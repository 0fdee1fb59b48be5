//! Traces the making of a distribution, and its density.
//!
//! A distribution of numbers stays a concrete value with symbolic parameters, and so does one of vectors whose centre
//! alone is symbolic. Any other is one opaque node.

use smallvec::SmallVec;

use super::{Axis, Tracer};
use crate::dist::{self, Centre, Family, ScalarFamily};
use crate::graph::{NodeId, Op, Type};
use crate::library::{ADD, Builtin, Context, Expansion, SUBTRACT};
use crate::math::{Column, Elementary, Polynomial, Primitive, Standard, log_ratio, primitive};
use crate::value::{FLAT, Heap, Items, Tag, Value};

/// With more weights than this, one shared table of them is quicker to score under.
pub(super) const MOST_WEIGHTS: usize = 16;

/// These give NaN where `discrete` would fault.
static WEIGHT: Primitive = primitive!((x) -> _ = if x >= 0.0 { x } else { f64::NAN }, derivative: [1.0]);
static LOG_SHARE: Primitive = primitive!(
    (weight, total) -> _ = log_share::<Standard>(weight, total),
    derivative: [1.0 / weight, -1.0 / total],
    columns: log_share::<Polynomial>(weight, total)
);

#[inline(always)]
fn log_share<M: Elementary>(weight: f64, total: f64) -> f64 {
    if total < f64::INFINITY { log_ratio::<M>(weight, total) } else { f64::NAN }
}

/// `dist` with its centre at zero, and the doubles and real nodes of the centre that it had, if it has a short one.
pub(super) fn centred(heap: &mut Heap, dist: Value) -> Option<(Value, Items)> {
    let Centre { argument, cell } = dist::family(dist)?.centre()?;
    let length = heap.length(heap.cells(dist)[1 + argument]).filter(|&length| length <= FLAT)?;
    let mut cells = Items::from_slice(heap.cells(dist));
    // The constructor keeps its doubles as raw words.
    let number = |&cell: &Value| if cell.is(Tag::Raw) { Value::float(f64::from_bits(cell.bits())) } else { cell };
    let centre = cells[cell..][..length].iter().map(number).collect();
    cells[cell..][..length].fill(Value::float(0.0));
    cells[1 + argument] = heap.vector(&cells[cell..][..length]);
    Some((heap.rebuilt(dist, &cells), centre))
}

impl Tracer {
    pub(super) fn construct(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        family: &dyn Family,
        arguments: &[Value],
    ) -> Option<Value> {
        match family.scalar() {
            Some(scalar) => self.construct_scalar(cx, builtin, scalar, arguments),
            None if family.composite().is_some() => self.construct_composite(cx, builtin, family, arguments),
            None => self.construct_centred(cx, builtin, family.centre()?, arguments),
        }
    }

    fn construct_scalar(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        family: &dyn ScalarFamily,
        arguments: &[Value],
    ) -> Option<Value> {
        let reals = arguments.iter().map(|&argument| self.real(cx, argument));
        let reals: SmallVec<[NodeId; 3]> = reals.collect::<Option<_>>()?;
        let parameters: SmallVec<[Value; 3]> = reals.iter().map(|&node| self.value_of(node)).collect();
        let dist = family.assemble(&mut cx.heap, &parameters);
        if self.axis == Axis::Run {
            // The call checks the parameters each time that they change.
            let call = self.opaque_call(cx, builtin, arguments)?;
            self.built.insert(dist.identity(), Some(call));
            return Some(dist);
        }
        let columns: SmallVec<[Column; 3]> = reals.iter().map(|&node| self.table.column(&self.graph, node)).collect();
        family.accepts_each(&columns, self.table.rows).then_some(dist)
    }

    /// Factorises the matrix once, whatever the centre becomes.
    fn construct_centred(
        &mut self,
        cx: &mut Context,
        builtin: &Builtin,
        Centre { argument, cell }: Centre,
        arguments: &[Value],
    ) -> Option<Value> {
        let centre = Tracer::items(cx, arguments[argument], FLAT)?;
        let mut at_zero = Items::from_slice(arguments);
        at_zero[argument] = cx.heap.vector(&[Value::float(0.0); FLAT][..centre.len()]);
        if at_zero.iter().any(|&argument| cx.heap.holds_symbolic(argument)) {
            return None;
        }
        let at_zero = (builtin.run)(cx, &at_zero).ok()?;
        // A singular matrix gives another family.
        dist::family(at_zero)?.centre()?;
        let mut cells = Items::from_slice(cx.heap.cells(at_zero));
        cells[1 + argument] = arguments[argument];
        for (cell, &item) in cells[cell..].iter_mut().zip(&centre) {
            let real = self.real(cx, item)?;
            if !self.holds_in_each_row(real, f64::is_finite) {
                return None;
            }
            *cell = self.value_of(real);
        }
        Some(cx.heap.rebuilt(at_zero, &cells))
    }

    /// A real node for the log density of `value` under `dist`.
    pub fn log_density(&mut self, cx: &mut Context, dist: Value, value: Value) -> Option<NodeId> {
        let spelt_out = self.scalar_density(cx, dist, value).or_else(|| self.composite_density(cx, dist, value));
        let spelt_out = spelt_out.or_else(|| self.truncated_density(cx, dist, value));
        spelt_out.or_else(|| self.centred_density(cx, dist, value)).or_else(|| {
            let arguments = [self.operand(cx, dist)?, self.operand(cx, value)?];
            self.emit(cx, Op::Density, Type::Real, &arguments)
        })
    }

    fn scalar_density(&mut self, cx: &mut Context, dist: Value, value: Value) -> Option<NodeId> {
        let family = dist::family(dist)?.scalar()?;
        let mut arguments = SmallVec::<[NodeId; 4]>::new();
        arguments.push(match value.as_node() {
            None => self.constant_like(Value::float(family.encode(value)?), value),
            Some(_) if family.takes_doubles() => self.real(cx, value)?,
            Some(node) => Some(node).filter(|_| self.type_of(value) == Type::Boolean)?,
        });
        for cell in 1..dist.width() {
            arguments.push(self.real(cx, cx.heap.cells(dist)[cell])?);
        }
        let density = self.emit(cx, Op::ScalarDensity(family.number() as u16), Type::Real, &arguments)?;
        self.note_parameters_checked(dist);
        Some(density)
    }

    /// Takes in that a node fails wherever the constructor of `dist` would, which therefore need not be called.
    pub(super) fn note_parameters_checked(&mut self, dist: Value) {
        if let Some(&Some(call)) = self.built.get(&dist.identity()) {
            self.graph.nodes[call as usize].is_optional = true;
        }
    }

    /// Scores the offset from the centre, so that no row needs a distribution of its own.
    fn centred_density(&mut self, cx: &mut Context, dist: Value, value: Value) -> Option<NodeId> {
        let (at_zero, centre) = centred(&mut cx.heap, dist)?;
        let point = Tracer::items(cx, value, FLAT).filter(|point| point.len() == centre.len())?;
        let offsets =
            point.iter().zip(centre).map(|(&x, centre)| self.primitive(cx, &SUBTRACT, Type::Real, &[x, centre]));
        let offsets: Items = offsets.collect::<Option<_>>()?;
        let offsets = cx.heap.vector(&offsets);
        let arguments = [self.operand(cx, at_zero)?, self.operand(cx, offsets)?];
        self.emit(cx, Op::Density, Type::Real, &arguments)
    }

    /// The log weight of a known index under a few symbolic weights, as arithmetic that a plate can do.
    pub(super) fn log_share(&mut self, cx: &mut Context, dist: Value, index: Value) -> Option<NodeId> {
        let call = dist.as_node().filter(|_| self.axis == Axis::Run)?;
        let Op::Call(Builtin { expansion: Expansion::Constructor(family), .. }) = self.graph.node(call).op else {
            return None;
        };
        let list = self.graph.arguments(call).first().copied().filter(|_| family.weighs_indices())?;
        let Op::Build(Tag::Vector | Tag::List, dropped) = self.graph.node(list).op else { return None };
        let items: Items = self.graph.arguments(list)[dropped..].iter().map(|&item| self.value_of(item)).collect();
        let index = usize::try_from(index.as_int()?).ok().filter(|&index| index < items.len())?;
        if items.len() > MOST_WEIGHTS {
            return None;
        }
        let total = self.total_weight(cx, &items)?;
        let share = self.log_share_of(cx, items[index], total)?;
        self.graph.nodes[call as usize].is_optional = true;
        share.as_node()
    }

    pub(super) fn total_weight(&mut self, cx: &mut Context, weights: &[Value]) -> Option<Value> {
        let (&first, rest) = weights.split_first()?;
        let mut total = self.primitive(cx, &WEIGHT, Type::Real, &[first])?;
        for &next in rest {
            let weight = self.primitive(cx, &WEIGHT, Type::Real, &[next])?;
            total = self.primitive(cx, &ADD, Type::Real, &[total, weight])?;
        }
        Some(total)
    }

    pub(super) fn log_share_of(&mut self, cx: &mut Context, weight: Value, total: Value) -> Option<Value> {
        self.primitive(cx, &LOG_SHARE, Type::Real, &[weight, total])
    }
}
