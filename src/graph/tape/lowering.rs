//! Turns the nodes of a graph into functions of doubles.
//!
//! Each node that varies gets a *shadow*: its value, with a symbolic *leaf* in place of each number that varies. What only
//! moves numbers about is done once, here, on their shadows. The shadow of a distribution has just its name and its
//! constructor's arguments.

use std::f64::consts::FRAC_1_SQRT_2;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::boxed::{BoxedCall, map_numbers};
use super::gaussian::Factor;
use super::{Builder, Place, Places, Real};
use crate::dist::{self, Declared, Normal, Truncated};
use crate::graph::{Graph, NodeId, Op, Type, scalar_family};
use crate::library::{Arithmetic, Builtin, Context, DIVIDE, Expansion, Linearity, Strictness};
use crate::math::special::LN_ROOT_TAU;
use crate::math::{Elementary, Polynomial, Primitive, exp, ln, primitive, tails};
use crate::value::{Heap, Identity, Items, Tag, Value};

pub static LOG: Primitive = primitive!((x) -> _ = ln(x), derivative: [1.0 / x], columns: Polynomial::ln(x));
/// The log of the standard normal distribution function.
static LOG_PHI: Primitive = primitive!(
    (x) -> log = if x > -5.0 { ln(0.5 * libm::erfc(-x * FRAC_1_SQRT_2)) } else { tails::normal(x).below },
    derivative: [exp(-0.5 * x * x - LN_ROOT_TAU - log)]
);
/// The log weight of a point that must not be under a bound.
static AT_LEAST: Primitive =
    primitive!((x, bound) -> _ = if x >= bound { 0.0 } else { f64::NEG_INFINITY }, derivative: [0.0, 0.0]);
static WEIGHT: Primitive = primitive!((x) -> _ = if x >= 0.0 { x } else { f64::NAN }, derivative: [1.0]);

/// The most numbers of an array by which the slopes of a linear built-in are found.
const MOST_PROBED: usize = 64;

/// A symbolic value that stands for a double: a node of a builder, an input of an operation, or a slot.
#[derive(Clone, Copy)]
pub(super) struct Leaf {
    pub index: usize,
    ty: Type,
}

pub struct Lowering<'g> {
    graph: &'g Graph,
    pub builder: Builder,
    /// For each node, or nil if it does not vary.
    shadows: Vec<Value>,
    /// The doubles that the run's course depends on, each with the value that it has to keep.
    pub guards: Vec<(Real, f64)>,
    /// Whether the function may jump between two finite values, where a gradient says nothing.
    pub may_jump: bool,
    /// By the family and the matrix.
    pub(super) factors: FxHashMap<(usize, Identity), Rc<Factor>>,
    /// The log probability of each index, by the vector of weights.
    log_shares: FxHashMap<Identity, Vec<Real>>,
}

impl Leaf {
    const TYPES: [Type; 3] = [Type::Real, Type::Boolean, Type::Number];

    pub fn of(shadow: Value) -> Option<Leaf> {
        shadow.as_node().map(Leaf::numbered)
    }

    fn numbered(number: u32) -> Leaf {
        Leaf { index: number as usize / 3, ty: Leaf::TYPES[number as usize % 3] }
    }

    fn shadow(self) -> Value {
        let ty = Leaf::TYPES.iter().position(|&ty| ty == self.ty).unwrap_or(2);
        Value::symbolic((3 * self.index + ty) as u32)
    }

    pub fn boxed(self, number: f64) -> Value {
        match self.ty {
            Type::Boolean => Value::bool(number != 0.0),
            Type::Number if number as i64 as f64 == number => Value::int(number as i64),
            _ => Value::float(number),
        }
    }
}

impl Places {
    /// `shadow`, all of whose doubles were kept, with leaves that number their slots.
    pub fn in_slots(&self, heap: &mut Heap, shadow: Value) -> Value {
        heap.substitute(shadow, &mut |number| {
            let leaf = Leaf::numbered(number);
            match self.of(Real::of_node(leaf.index)) {
                Place::Slot(slot) => Leaf { index: slot as usize, ..leaf }.shadow(),
                Place::Constant(number) => leaf.boxed(number),
            }
        })
    }
}

impl<'g> Lowering<'g> {
    pub fn new(graph: &'g Graph) -> Lowering<'g> {
        Lowering {
            graph,
            builder: Builder::default(),
            shadows: vec![Value::NIL; graph.nodes.len()],
            guards: Vec::new(),
            may_jump: false,
            factors: FxHashMap::default(),
            log_shares: FxHashMap::default(),
        }
    }

    pub fn varies(&self, node: NodeId) -> bool {
        !self.shadows[node as usize].is_nil()
    }

    /// The shadow of a node that varies, and the value of any other.
    pub fn shadow(&self, node: NodeId) -> Value {
        if self.varies(node) { self.shadows[node as usize] } else { self.graph.value(node) }
    }

    /// Says what a draw is.
    pub fn define(&mut self, node: NodeId, shadow: Value) {
        self.shadows[node as usize] = shadow;
    }

    /// The shadow of a double.
    pub fn double(&self, real: Real) -> Value {
        self.leaf(real, Type::Real)
    }

    fn leaf(&self, real: Real, ty: Type) -> Value {
        let leaf = Leaf { index: real.node().unwrap_or_default(), ty };
        self.builder.known(real).map_or(leaf.shadow(), |number| leaf.boxed(number))
    }

    /// The double of a shadow that is a number or a boolean.
    pub fn real(&mut self, heap: &Heap, shadow: Value) -> Option<Real> {
        match Leaf::of(shadow) {
            Some(leaf) => Some(Real::of_node(leaf.index)),
            None => Some(self.builder.constant(heap.number(shadow).or(shadow.as_bool().map(f64::from))?)),
        }
    }

    /// The doubles of a shadow that is a sequence of numbers.
    pub fn reals(&mut self, heap: &mut Heap, shadow: Value) -> Option<Vec<Real>> {
        heap.items(shadow).ok()?.into_iter().map(|item| self.real(heap, item)).collect()
    }

    /// Lowers a node that is no draw, after its arguments. None if it varies in a way that doubles cannot follow.
    pub fn lower(&mut self, cx: &mut Context, node: NodeId) -> Option<()> {
        let graph = self.graph;
        let arguments = graph.arguments(node);
        if !arguments.iter().any(|&argument| self.varies(argument)) {
            return Some(());
        }
        let crate::graph::Node { op, ty, .. } = *graph.node(node);
        let first = self.shadow(arguments[0]);
        let shadow = match op {
            Op::Primitive(primitive) => self.apply(&cx.heap, primitive, node, ty)?,
            Op::Dot => {
                let reals = self.arguments(&cx.heap, node)?;
                let sum = self.builder.sum(reals.as_chunks().0.iter().map(|&[a, b]| (1.0, a, b)));
                self.double(sum)
            }
            Op::ScalarDensity(family) => {
                let reals = self.arguments(&cx.heap, node)?;
                let density = self.builder.density(scalar_family(family)?, reals[0], &reals[1..]);
                self.double(density)
            }
            Op::Density => {
                let (present, point) = (graph.value(arguments[0]), self.shadow(arguments[1]));
                let density = self.log_density(&mut cx.heap, first, present, point)?;
                self.double(density)
            }
            Op::Select => self.select(&cx.heap, node)?,
            Op::Convert if ty == Type::Real => self.real(&cx.heap, first).map(|real| self.double(real))?,
            Op::Convert if graph.value(arguments[0]).is(Tag::Bool) => first,
            Op::Convert => Value::NIL,
            Op::Build(..) => op.value(cx, ty, arguments, |argument| self.shadow(argument))?,
            Op::Item { index, .. } => cx.heap.vector_get(first, index as usize)?,
            Op::Call(builtin) => self.call(cx, builtin, node)?,
            Op::Guard => self.guard(&cx.heap, arguments[0]).map(|()| Value::NIL)?,
            Op::Constant | Op::Input | Op::Draw(_) | Op::Weight | Op::Output(_) => Value::NIL,
        };
        if shadow.is_symbolic() || shadow.is_compound() && !shadow.is_constant() {
            self.define(node, shadow);
        }
        Some(())
    }

    fn arguments(&mut self, heap: &Heap, node: NodeId) -> Option<SmallVec<[Real; 4]>> {
        self.graph.arguments(node).iter().map(|&argument| self.real(heap, self.shadow(argument))).collect()
    }

    fn apply(&mut self, heap: &Heap, primitive: &'static Primitive, node: NodeId, ty: Type) -> Option<Value> {
        let reals = self.arguments(heap, node)?;
        let result = self.builder.apply(primitive, &reals);
        if ty == Type::Boolean {
            self.builder.flatten(result);
        }
        Some(self.leaf(result, ty))
    }

    /// Holds a boolean or an integer to its present value. A double would never keep its own.
    fn guard(&mut self, heap: &Heap, node: NodeId) -> Option<()> {
        if !heap.holds_symbolic(self.shadow(node)) {
            return Some(());
        }
        let present = self.graph.value(node);
        let number = present.as_bool().map(f64::from).or(present.as_int().map(|whole| whole as f64))?;
        let real = self.real(heap, self.shadow(node))?;
        self.guards.push((real, number));
        Some(())
    }

    fn select(&mut self, heap: &Heap, node: NodeId) -> Option<Value> {
        let &[test, consequent, alternative] = self.graph.arguments(node) else { return None };
        let arms = [consequent, alternative].map(|arm| self.graph.value(arm));
        let are_alike = arms.iter().all(|arm| arm.is_number()) || arms.iter().all(|arm| arm.is(Tag::Bool));
        if self.varies(test) && are_alike {
            let reals = self.arguments(heap, node)?;
            let is_condition = arms.iter().any(|arm| arm.as_float() == Some(f64::NEG_INFINITY));
            self.may_jump |= !is_condition && arms[0].is_number();
            let choice = self.builder.select(reals[0], reals[1], reals[2]);
            return Some(self.leaf(choice, self.leaf_type(node)));
        }
        if self.varies(test) {
            self.guard(heap, test)?;
        }
        Some(self.shadows[if self.graph.value(test).is_truthy() { consequent } else { alternative } as usize])
    }

    /// The type of a node whose value is a number or a boolean.
    fn leaf_type(&self, node: NodeId) -> Type {
        match self.graph.node(node).ty {
            Type::Real => Type::Real,
            _ if self.graph.value(node).is(Tag::Bool) => Type::Boolean,
            _ => Type::Number,
        }
    }

    fn call(&mut self, cx: &mut Context, builtin: &'static Builtin, node: NodeId) -> Option<Value> {
        let arguments = self.graph.arguments(node);
        let shadows: Items = arguments.iter().map(|&argument| self.shadow(argument)).collect();
        // Arithmetic stays a call where its numbers may be exact.
        let primitive = match (builtin.expansion, &shadows[..]) {
            (Expansion::Constructor(family), _) => return Some(family.assemble(&mut cx.heap, &shadows)),
            (Expansion::KindTest, _) => return Some(Value::NIL),
            (Expansion::Arithmetic(Arithmetic { unary: None, .. }) | Expansion::Extreme(_), &[only]) => {
                return Some(only);
            }
            (Expansion::Arithmetic(arithmetic), [_]) => arithmetic.unary,
            (Expansion::Arithmetic(arithmetic), _) => arithmetic.binary,
            (Expansion::Extreme(primitive) | Expansion::Comparison(primitive), _) => Some(primitive),
            _ => None,
        };
        if let Some(primitive) = primitive.filter(|primitive| primitive.arity == shadows.len()) {
            return self.apply(&cx.heap, primitive, node, self.leaf_type(node));
        }
        let is_inspected = |index: usize| match (builtin.inspects)(&shadows, index) {
            _ if builtin.moves_numbers && index == 0 => false,
            Strictness::Lazy => false,
            Strictness::Shallow => shadows[index].is_symbolic(),
            Strictness::Deep => self.varies(arguments[index]) && cx.heap.holds_symbolic(shadows[index]),
        };
        if !(0..shadows.len()).any(is_inspected) {
            return (builtin.run)(cx, &shadows).ok();
        }
        let linear = self.linear_call(cx, builtin, &shadows);
        linear.or_else(|| self.boxed(&mut cx.heap, Some(builtin), &shadows, self.graph.value(node)))
    }

    /// A call as sums, if it is linear in the one short array that varies. Its slopes are found by calling it on units.
    fn linear_call(&mut self, cx: &mut Context, builtin: &Builtin, shadows: &[Value]) -> Option<Value> {
        let mut varying = (0..shadows.len()).filter(|&index| cx.heap.holds_symbolic(shadows[index]));
        let index = varying.next().filter(|_| varying.next().is_none())?;
        let is_linear = match builtin.linearity {
            Linearity::Joint | Linearity::Each => true,
            Linearity::Only(only) => only == index && shadows.len() > 1,
            Linearity::Nonlinear => false,
        };
        let mut inputs = Vec::new();
        let array = Some(shadows[index]).filter(|array| is_linear && array.is_sequential())?;
        map_numbers(&mut cx.heap, array, &mut |heap, number| {
            inputs.push(self.real(heap, number));
            number
        })?;
        let inputs: Vec<Real> = inputs.into_iter().collect::<Option<_>>()?;
        let mut call = |unit: Option<usize>| {
            let (mut arguments, mut places, mut numbers) = (Items::from_slice(shadows), 0.., Vec::new());
            let mut entry = |_: &Heap, _| Value::float(f64::from(places.next() == unit));
            arguments[index] = map_numbers(&mut cx.heap, array, &mut entry)?.0;
            let result = (builtin.run)(cx, &arguments).ok()?;
            map_numbers(&mut cx.heap, result, &mut |_, number| {
                numbers.push(number.as_float());
                number
            })?;
            Some((result, numbers.into_iter().collect::<Option<Vec<f64>>>()?))
        };
        let (shape, offsets) = (inputs.len() <= MOST_PROBED).then(|| call(None))??;
        let mut sums: Vec<_> = offsets.iter().map(|&offset| vec![(offset, Real::ONE)]).collect();
        for (place, &input) in inputs.iter().enumerate() {
            let slopes = call(Some(place))?.1.into_iter().zip(&offsets).map(|(high, low)| high - low);
            sums.iter_mut().zip(slopes).filter(|pair| pair.1 != 0.0).for_each(|(sum, slope)| sum.push((slope, input)));
        }
        let sums: Vec<Real> = sums.into_iter().map(|terms| self.builder.linear(terms)).collect();
        let mut leaves = sums.into_iter().map(|sum| self.double(sum));
        Some(map_numbers(&mut cx.heap, shape, &mut |_, _| leaves.next().unwrap_or_default())?.0)
    }

    /// The shadow of a [`BoxedCall`] whose result is `present` now.
    fn boxed(
        &mut self,
        heap: &mut Heap,
        builtin: Option<&'static Builtin>,
        shadows: &[Value],
        present: Value,
    ) -> Option<Value> {
        let mut inputs = Vec::new();
        let mut renumber = |number| {
            let leaf = Leaf::numbered(number);
            inputs.push(Real::of_node(leaf.index));
            Leaf { index: inputs.len() - 1, ..leaf }.shadow()
        };
        // Each argument is numbered apart, since its partials may be known while another's are not.
        let shadows: Items = shadows.iter().map(|&shadow| heap.substitute(shadow, &mut renumber)).collect();
        let arguments = heap.vector(&shadows);
        let mut types = Vec::new();
        let (_, skeleton) = map_numbers(heap, present, &mut |_, number| {
            types.push(Type::of(number));
            number
        })?;
        let call = BoxedCall { builtin, arguments: heap.pack(arguments), skeleton, inputs: inputs.len() };
        let results = self.builder.operation(Arc::new(call), &inputs, types.len().max(1));
        if !types.contains(&Type::Real) {
            self.may_jump = true;
            results.iter().for_each(|&result| self.builder.flatten(result));
        }
        if types.is_empty() {
            // Its skeleton has to be checked, though nothing reads a result.
            self.guards.push((results[0], 0.0));
        }
        let mut leaves = results.into_iter().zip(types).map(|(result, ty)| self.leaf(result, ty));
        Some(map_numbers(heap, present, &mut |_, _| leaves.next().unwrap_or_default())?.0)
    }

    /// The log density at the shadow `point` under the shadow `dist`, which is `present` now.
    pub fn log_density(&mut self, heap: &mut Heap, dist: Value, present: Value, point: Value) -> Option<Real> {
        if let Some(density) = self.spelt_out_density(heap, dist, present, point) {
            return Some(density);
        }
        let density = self.boxed(heap, None, &[dist, point], Value::float(0.0))?;
        self.real(heap, density)
    }

    fn spelt_out_density(&mut self, heap: &mut Heap, dist: Value, present: Value, point: Value) -> Option<Real> {
        let family = dist::family(dist)?;
        if let Some(scalar) = family.scalar() {
            let x = match Leaf::of(point) {
                Some(leaf) => Some(Real::of_node(leaf.index)).filter(|_| scalar.takes_doubles())?,
                None => self.builder.constant(scalar.encode(point)?),
            };
            let parameters = self.parameters(heap, dist)?;
            return Some(self.builder.density(scalar, x, &parameters));
        }
        if family.weighs_indices() {
            return self.log_share(heap, heap.cells(dist)[1], usize::try_from(point.as_int()?).ok()?);
        }
        if family.number() == Truncated.number() {
            return self.truncated_density(heap, dist, present, point);
        }
        let gaussian = self.gaussian(heap, dist, present)?;
        let point = self.reals(heap, point)?;
        Some(self.gaussian_density(&gaussian, &point))
    }

    /// The doubles of the shadow of a distribution whose family is scalar.
    pub fn parameters(&mut self, heap: &Heap, dist: Value) -> Option<SmallVec<[Real; 3]>> {
        heap.cells(dist)[1..].iter().map(|&cell| self.real(heap, cell)).collect()
    }

    /// The bounds that the shadow of a truncated distribution was given.
    pub fn cuts(&mut self, heap: &Heap, dist: Value) -> Option<[Real; 2]> {
        let mut bound = |cell: Value, absent| self.real(heap, if cell.is_nil() { Value::float(absent) } else { cell });
        Some([bound(heap.cells(dist)[2], f64::NEG_INFINITY)?, bound(heap.cells(dist)[3], f64::INFINITY)?])
    }

    fn log_share(&mut self, heap: &mut Heap, weights: Value, index: usize) -> Option<Real> {
        if !self.log_shares.contains_key(&weights.identity()) {
            let reals = self.reals(heap, weights)?;
            let builder = &mut self.builder;
            let checked: Vec<_> = reals.iter().map(|&weight| (1.0, builder.apply(&WEIGHT, &[weight]))).collect();
            let total = builder.linear(checked);
            let log_share = |weight| {
                let share = builder.apply(&DIVIDE, &[weight, total]);
                builder.apply(&LOG, &[share])
            };
            self.log_shares.insert(weights.identity(), reals.into_iter().map(log_share).collect());
        }
        self.log_shares[&weights.identity()].get(index).copied()
    }

    /// The density, where the probability that is kept is a constant or one tail of a normal distribution.
    fn truncated_density(&mut self, heap: &mut Heap, dist: Value, present: Value, point: Value) -> Option<Real> {
        let base = heap.cells(dist)[1];
        let family = dist::family(base)?.scalar().filter(|_| present.extra() == dist.extra())?;
        let ([low, high], parameters) = (self.cuts(heap, dist)?, self.parameters(heap, base)?);
        let x = self.real(heap, point)?;
        let builder = &mut self.builder;
        let is_open = [low, high].map(|bound| builder.known(bound).is_some_and(f64::is_infinite));
        let log_mass = match (&parameters[..], is_open) {
            _ if !heap.holds_symbolic(dist) => builder.constant(Truncated::log_mass(heap, present)),
            (&[mean, sd], [true, false] | [false, true]) if family.number() == Normal.number() => {
                let (inner, outer) = if is_open[0] { (high, mean) } else { (mean, low) };
                let margin = builder.linear([(1.0, inner), (-1.0, outer)]);
                let standard = builder.apply(&DIVIDE, &[margin, sd]);
                builder.apply(&LOG_PHI, &[standard])
            }
            _ => return None,
        };
        let mut terms = vec![(1.0, builder.density(family, x, &parameters)), (-1.0, log_mass)];
        for (pair, _) in [[x, low], [high, x]].iter().zip(is_open).filter(|side| !side.1) {
            let inside = builder.apply(&AT_LEAST, pair);
            builder.flatten(inside);
            terms.push((1.0, inside));
        }
        Some(builder.linear(terms))
    }
}
