//! Reverse-mode differentiation of a run's log density by its continuous draws (Griewank and Walther 2008).
//!
//! A node is *active* if it varies with such a draw. A forward pass gives each active node a *shadow*: its value, with a
//! symbolic value in place of each active double. That names the double's *adjoint*, the derivative of the log density
//! by it. So what only moves doubles about needs no derivative: it moves their shadows alike. The reverse pass then
//! applies the chain rule at each node that computes.

use smallvec::SmallVec;

use super::{Graph, Incremental, NodeId, Op, Type, scalar_family};
use crate::dist::{self, DECLARATIONS, Variable};
use crate::library::{Builtin, Context, Expansion, Strictness};
use crate::math::Column;
use crate::value::{Heap, Items, Tag, Value};

/// Why a log density has no gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotDifferentiable {
    /// It depends on a draw through this built-in, which has no derivative.
    Builtin(&'static str),
    /// It depends on a draw through an argument of this distribution by which that has no derivative.
    Distribution(&'static str),
    /// A draw goes where it cannot be followed, such as to a function of the host or to an inner query.
    Untraced,
    /// The log density, or a derivative, is infinite or undefined at this point.
    NotFinite,
}

type Outcome<T = ()> = Result<T, NotDifferentiable>;

struct Pass<'g> {
    graph: &'g Graph,
    /// For each node so far, if it is active.
    shadows: Vec<Option<Value>>,
    /// One for each node, and then one for each double of a drawn array.
    adjoints: Vec<f64>,
}

impl Incremental {
    /// For each draw, the derivatives by it of the log of the priors and the evidence: in its shape, or nil if it is
    /// discrete. The log density must be finite.
    pub fn gradient(&self, cx: &mut Context) -> Outcome<Vec<Value>> {
        let graph = &self.graph;
        let mut pass =
            Pass { graph, shadows: vec![None; self.density.start as usize], adjoints: vec![0.0; graph.nodes.len()] };
        for node in self.density.clone() {
            let shadow = pass.shadow(cx, node)?;
            pass.shadows.push(shadow);
        }
        for plate in &self.plates {
            let is_active = |node| pass.shadows[node as usize].is_some();
            let add = |node, amount| add_to(&mut pass.adjoints, pass.shadows[node as usize], amount);
            plate.pull_back(&graph.values, is_active, add).ok_or(NotDifferentiable::NotFinite)?;
        }
        for node in self.density.clone().rev() {
            pass.pull_back(&mut cx.heap, node)?;
        }
        let of_draw = |&node: &NodeId| {
            pass.shadows[node as usize].map_or(Ok(Value::NIL), |shadow| pass.read(&mut cx.heap, shadow))
        };
        self.draws.iter().map(of_draw).collect()
    }
}

/// Adds to the adjoint of the double that has `shadow`, if it is active.
fn add_to(adjoints: &mut [f64], shadow: Option<Value>, amount: f64) {
    if let Some(place) = shadow.and_then(Value::as_node) {
        adjoints[place as usize] += amount;
    }
}

impl Pass<'_> {
    fn shadow_or_value(&self, node: NodeId) -> Value {
        self.shadows[node as usize].unwrap_or(self.graph.value(node))
    }

    fn shadow(&mut self, cx: &mut Context, node: NodeId) -> Outcome<Option<Value>> {
        let &super::Node { op, ty, .. } = self.graph.node(node);
        let arguments = self.graph.arguments(node);
        let value = self.graph.value(node);
        if let Op::Draw(_) = op {
            let dist = self.graph.value(arguments[0]);
            let is_continuous = dist::numbered(dist.extra()).support(&cx.heap, dist).count().is_none();
            return Ok(is_continuous
                .then(|| self.new_shadow(&mut cx.heap, value))
                .filter(|&shadow| cx.heap.holds_symbolic(shadow)));
        }
        // A boolean or an integer is constant between its jumps.
        if value.is(Tag::Bool)
            || value.is(Tag::Int)
            || arguments.iter().all(|&argument| self.shadows[argument as usize].is_none())
        {
            return Ok(None);
        }
        let moved = match op {
            // From here on, the graph has the guarded value as a constant.
            Op::Guard => return Err(NotDifferentiable::Untraced),
            Op::Build(..) => return Ok(op.value(cx, ty, arguments, |argument| self.shadow_or_value(argument))),
            Op::Select => op.value(cx, ty, arguments, |argument| self.shadow_or_value(argument)),
            Op::Convert => self.shadows[arguments[0] as usize],
            Op::Item { index, .. } => {
                cx.heap.flat_items(self.shadow_or_value(arguments[0])).map(|items| items[index as usize])
            }
            Op::Call(Builtin { expansion: Expansion::Constructor(_), .. }) => {
                self.shadow_of_distribution(&mut cx.heap, node)
            }
            Op::Call(builtin) => self.call_on_shadows(cx, builtin, arguments),
            _ => None,
        };
        Ok(Some(moved.unwrap_or(Value::symbolic(node))).filter(|&shadow| cx.heap.holds_symbolic(shadow)))
    }

    /// The shadow of a drawn double, vector or matrix.
    fn new_shadow(&mut self, heap: &mut Heap, value: Value) -> Value {
        if value.is_sequential() {
            let items: Items = heap.walk(value).collect();
            let shadows: Items = items.iter().map(|&item| self.new_shadow(heap, item)).collect();
            return heap.vector(&shadows);
        }
        if Type::of(value) != Type::Real {
            return value;
        }
        self.adjoints.push(0.0);
        Value::symbolic((self.adjoints.len() - 1) as NodeId)
    }

    /// The distribution with the shadows of its active arguments as its parameters, if it has kept those as they were.
    fn shadow_of_distribution(&self, heap: &mut Heap, node: NodeId) -> Option<Value> {
        let dist = self.graph.value(node);
        let mut cells = Items::from_slice(heap.cells(dist));
        for (index, &argument) in self.graph.arguments(node).iter().enumerate() {
            if let Some(shadow) = self.shadows[argument as usize] {
                let given = self.graph.value(argument);
                *cells.get_mut(1 + index).filter(|kept| kept.same(given) || heap.equal(**kept, given))? = shadow;
            }
        }
        Some(heap.rebuilt(dist, &cells))
    }

    /// The shadow of a call that inspects no active double, as `nth` does not.
    fn call_on_shadows(&self, cx: &mut Context, builtin: &Builtin, arguments: &[NodeId]) -> Option<Value> {
        let shadows: Items = arguments.iter().map(|&argument| self.shadow_or_value(argument)).collect();
        let is_inspected = |index: usize| match (builtin.inspects)(&shadows, index) {
            Strictness::Lazy => false,
            Strictness::Shallow => shadows[index].is_symbolic(),
            Strictness::Deep => self.shadows[arguments[index] as usize].is_some(),
        };
        if (0..shadows.len()).any(is_inspected) {
            return None;
        }
        (builtin.run)(cx, &shadows).ok()
    }

    /// Passes the adjoint of `node` on to its arguments. A weight and a draw's prior are terms of the log density.
    fn pull_back(&mut self, heap: &mut Heap, node: NodeId) -> Outcome {
        let graph = self.graph;
        let arguments = graph.arguments(node);
        let adjoint = self.adjoints[node as usize];
        match graph.node(node).op {
            Op::Weight => add_to(&mut self.adjoints, self.shadows[arguments[0] as usize], 1.0),
            Op::Draw(_) => self.pull_back_density(heap, arguments[0], node, 1.0)?,
            // An arm that is not taken may have no derivative.
            _ if adjoint == 0.0 => {}
            Op::Density => self.pull_back_density(heap, arguments[0], arguments[1], adjoint)?,
            op => {
                let column = |&node: &NodeId| {
                    let value = graph.value(node);
                    heap.number(value).or(value.as_bool().map(f64::from)).map(Column::Same)
                };
                let columns: Option<SmallVec<[Column; 4]>> = arguments.iter().map(column).collect();
                let (columns, result) = columns.zip(column(&node)).ok_or(self.blame(node))?;
                for (by, &argument) in arguments.iter().enumerate() {
                    let shadow @ Some(_) = self.shadows[argument as usize] else { continue };
                    let mut partial = [0.0];
                    op.partials(&columns, result, by, &mut partial).ok_or(self.blame(node))?;
                    add_to(&mut self.adjoints, shadow, adjoint * partial[0]);
                }
            }
        }
        Ok(())
    }

    fn pull_back_density(&mut self, heap: &mut Heap, dist: NodeId, point: NodeId, adjoint: f64) -> Outcome {
        let shadow = self.shadow_or_value(dist);
        if let Some(opaque) = shadow.as_node() {
            return Err(self.blame(opaque));
        }
        let declaration = &DECLARATIONS[shadow.extra()];
        for by in (0..declaration.parameters.len()).map(Variable::Parameter).chain([Variable::Point]) {
            let part = match by {
                Variable::Parameter(index) => heap.cells(shadow)[1 + index],
                Variable::Point => self.shadow_or_value(point),
            };
            if heap.holds_symbolic(part) {
                let partials = declaration.family.partials(heap, self.graph.value(dist), self.graph.value(point), by);
                let lack = NotDifferentiable::Distribution(declaration.family.name());
                self.scatter(heap, part, partials.ok_or(lack)?, adjoint, lack)?;
            }
        }
        Ok(())
    }

    /// Adds `adjoint` times each of `partials` to the adjoint in the same place of `shadow`. The error is `lack` if an
    /// active double has no partial.
    fn scatter(
        &mut self,
        heap: &mut Heap,
        shadow: Value,
        partials: Value,
        adjoint: f64,
        lack: NotDifferentiable,
    ) -> Outcome {
        if let Some(place) = shadow.as_node() {
            let cause = if partials.is_sequential() { self.blame(place) } else { lack };
            self.adjoints[place as usize] += adjoint * partials.as_float().ok_or(cause)?;
        } else if heap.holds_symbolic(shadow) {
            let shadow = if shadow.is_map() { heap.as_sorted(shadow) } else { shadow };
            let shadows = heap.items(shadow).map_err(|_| lack)?;
            let partials = heap.items(partials).ok().filter(|partials| partials.len() == shadows.len()).ok_or(lack)?;
            for (shadow, partials) in shadows.into_iter().zip(partials) {
                self.scatter(heap, shadow, partials, adjoint, lack)?;
            }
        }
        Ok(())
    }

    /// The error for a node that has no derivative. It names the first call whose result could not be followed.
    fn blame(&self, mut node: NodeId) -> NotDifferentiable {
        let opaque = |&argument: &NodeId| {
            self.shadows[argument as usize]?.as_node().filter(|_| !self.graph.value(argument).is_number())
        };
        while self.graph.ids().contains(&node)
            && let Some(earlier) = self.graph.arguments(node).iter().find_map(opaque)
        {
            node = earlier;
        }
        match self.graph.nodes.get(node as usize).map(|node| node.op) {
            Some(Op::Call(builtin)) => NotDifferentiable::Builtin(builtin.name),
            _ => NotDifferentiable::Untraced,
        }
    }

    /// The adjoints of a draw, in its shape.
    fn read(&self, heap: &mut Heap, shadow: Value) -> Outcome<Value> {
        if let Some(place) = shadow.as_node() {
            let adjoint = self.adjoints[place as usize];
            return if adjoint.is_finite() { Ok(Value::float(adjoint)) } else { Err(NotDifferentiable::NotFinite) };
        }
        let shadows: Items = heap.walk(shadow).collect();
        let adjoints: Items = shadows.iter().map(|&shadow| self.read(heap, shadow)).collect::<Outcome<_>>()?;
        Ok(heap.vector(&adjoints))
    }
}

impl Op {
    /// Fills `partials` with its derivative in each row by the argument with index `by`, if it has one.
    pub(super) fn partials(self, arguments: &[Column], results: Column, by: usize, partials: &mut [f64]) -> Option<()> {
        let rows = partials.iter_mut().enumerate();
        match (self, arguments) {
            (Op::Primitive(primitive), [x, ..]) if arguments.len() == primitive.arity => {
                let y = arguments[primitive.arity - 1];
                rows.for_each(|(row, partial)| {
                    *partial = (primitive.derivative)(x.at(row), y.at(row), results.at(row))[by]
                });
            }
            // Each factor's derivative is the other factor of its pair.
            (Op::Dot, _) => rows.for_each(|(row, partial)| *partial = arguments[by ^ 1].at(row)),
            (Op::Select, [test, ..]) => {
                rows.for_each(|(row, partial)| *partial = f64::from((test.at(row) != 0.0) == (by == 1)))
            }
            (Op::ScalarDensity(family), [x, parameters @ ..]) => {
                let by = by.checked_sub(1).map_or(Variable::Point, Variable::Parameter);
                scalar_family(family)?.partial_each(parameters, *x, by, partials);
            }
            // Arithmetic stays a call where its numbers may be exact.
            (Op::Call(builtin), _) => {
                let primitive = match (builtin.expansion, arguments.len()) {
                    (Expansion::Arithmetic(arithmetic), 1) => arithmetic.unary,
                    (Expansion::Arithmetic(arithmetic), _) => arithmetic.binary,
                    (Expansion::Extreme(primitive), count) => Some(primitive).filter(|_| count > 1),
                    _ => return None,
                };
                match primitive {
                    Some(primitive) => Op::Primitive(primitive).partials(arguments, results, by, partials)?,
                    // As in `(+ x)`.
                    None if arguments.len() == 1 => partials.fill(1.0),
                    None => return None,
                }
            }
            _ => return None,
        }
        Some(())
    }
}
