//! Functions of doubles, put together one operation at a time. What is constant is worked out at once.

use std::ops::Range;
use std::sync::Arc;

use super::Operation;
use crate::dist::ScalarFamily;
use crate::graph::indices;
use crate::library::{ADD, DECREMENT, DIVIDE, INCREMENT, MULTIPLY, NEGATE, SUBTRACT};
use crate::math::Primitive;

/// A double of a function in the making: a node, or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Real(u32);

/// The bit of a [`Real`] that says that the rest is a place among the constants.
const CONSTANT: u32 = 1 << 31;

/// The kinds of input. Those of one kind lie together, in the order in which they were added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// One that the gradient is by.
    Coordinate,
    /// Settings that the caller tunes, of two sorts.
    Precision,
    Shift,
    /// A standard normal draw.
    Noise,
    /// A double that is to be summed out, and so has no slot.
    State,
}

/// Each variant's comment starts with its operands.
#[derive(Clone, Copy)]
pub(super) enum Formula {
    Input(Input),
    /// `offset c a b c a b ...`: the offset plus each product. The offset and each `c` are constants, and `b` may be one.
    Sum,
    /// `x` or `x y`.
    Primitive(&'static Primitive),
    /// `test consequent alternative`.
    Select,
    /// `x parameters...`: the log density.
    Density(&'static dyn ScalarFamily),
    /// `inputs...`: the operation with this number. Its results are the nodes that follow.
    Operation(u32),
    /// `operation`: one of its results.
    Result,
}

#[derive(Clone)]
pub(super) struct Node {
    pub formula: Formula,
    /// Whether it has a derivative by some coordinate.
    pub is_active: bool,
    pub operands: Range<u32>,
}

#[derive(Clone)]
pub struct Builder {
    pub(super) nodes: Vec<Node>,
    pub(super) operands: Vec<Real>,
    constants: Vec<f64>,
    /// Each with the number of its results.
    pub(super) operations: Vec<(Arc<dyn Operation>, usize)>,
}

impl Real {
    pub const ZERO: Real = Real(CONSTANT);
    pub const ONE: Real = Real(CONSTANT + 1);
    const MINUS_ONE: Real = Real(CONSTANT + 2);

    pub(super) fn of_node(node: usize) -> Real {
        Real(node as u32)
    }

    pub(super) fn node(self) -> Option<usize> {
        (self.0 < CONSTANT).then_some(self.0 as usize)
    }
}

impl Default for Builder {
    fn default() -> Builder {
        Builder { nodes: Vec::new(), operands: Vec::new(), constants: vec![0.0, 1.0, -1.0], operations: Vec::new() }
    }
}

impl Builder {
    pub fn constant(&mut self, number: f64) -> Real {
        let known = self.constants[..3].iter().position(|known| known.to_bits() == number.to_bits());
        let place = known.unwrap_or_else(|| {
            self.constants.push(number);
            self.constants.len() - 1
        });
        Real(CONSTANT + place as u32)
    }

    /// The value of `real`, if it is a constant.
    pub fn known(&self, real: Real) -> Option<f64> {
        real.0.checked_sub(CONSTANT).map(|place| self.constants[place as usize])
    }

    pub fn is_active(&self, real: Real) -> bool {
        real.node().is_some_and(|node| self.nodes[node].is_active)
    }

    /// Whether working `real` out can show that the function has no value.
    pub fn may_fail(&self, real: Real) -> bool {
        real.node().is_some_and(|node| matches!(self.nodes[node].formula, Formula::Density(_) | Formula::Result))
    }

    pub(super) fn operands_of(&self, node: usize) -> &[Real] {
        &self.operands[indices(&self.nodes[node].operands)]
    }

    fn push(&mut self, formula: Formula, operands: &[Real]) -> Real {
        let start = self.operands.len();
        self.operands.extend_from_slice(operands);
        self.close(formula, start)
    }

    /// Adds a node whose operands are those from `start` on.
    fn close(&mut self, formula: Formula, start: usize) -> Real {
        let is_active = matches!(formula, Formula::Input(Input::Coordinate))
            || self.operands[start..].iter().any(|&operand| self.is_active(operand));
        self.nodes.push(Node { formula, is_active, operands: start as u32..self.operands.len() as u32 });
        Real::of_node(self.nodes.len() - 1)
    }

    pub fn input(&mut self, kind: Input) -> Real {
        self.push(Formula::Input(kind), &[])
    }

    /// Says that `real`, which has just been added, is constant between its jumps.
    pub fn flatten(&mut self, real: Real) {
        if let Some(node) = real.node() {
            self.nodes[node].is_active = false;
            if let (Formula::Result, &[operation]) = (self.nodes[node].formula, self.operands_of(node)) {
                self.flatten(operation);
            }
        }
    }

    /// The sum of each coefficient times its two factors.
    pub fn sum(&mut self, terms: impl IntoIterator<Item = (f64, Real, Real)>) -> Real {
        let start = self.operands.len();
        self.operands.push(Real::ZERO);
        let mut offset = 0.0;
        for (coefficient, a, b) in terms {
            let ((scale_a, a), (scale_b, b)) = (self.unscaled(a), self.unscaled(b));
            let coefficient = coefficient * scale_a * scale_b;
            match [a, b] {
                [Real::ONE, Real::ONE] => offset += coefficient,
                [Real::ONE, first] | [first, Real::ONE] => self.push_term(coefficient, first, Real::ONE),
                _ => self.push_term(coefficient, a, b),
            }
        }
        let offset = self.constant(offset);
        if self.operands.len() == start + 1 {
            self.operands.pop();
            return offset;
        }
        self.operands[start] = offset;
        self.close(Formula::Sum, start)
    }

    pub(super) fn push_term(&mut self, coefficient: f64, a: Real, b: Real) {
        let coefficient = self.constant(coefficient);
        self.operands.extend([coefficient, a, b]);
    }

    /// `real` as a constant times a node, or times one.
    fn unscaled(&self, real: Real) -> (f64, Real) {
        let Some(node) = real.node() else { return (self.known(real).unwrap_or_default(), Real::ONE) };
        match (self.nodes[node].formula, self.operands_of(node)) {
            (Formula::Sum, &[Real::ZERO, coefficient, a, Real::ONE]) => (self.unscaled(coefficient).0, a),
            _ => (1.0, real),
        }
    }

    /// The sum of each coefficient times its double.
    pub fn linear(&mut self, terms: impl IntoIterator<Item = (f64, Real)>) -> Real {
        self.sum(terms.into_iter().map(|(coefficient, real)| (coefficient, real, Real::ONE)))
    }

    pub fn product(&mut self, a: Real, b: Real) -> Real {
        self.sum([(1.0, a, b)])
    }

    /// `base + a b`.
    pub fn add_product(&mut self, base: Real, a: Real, b: Real) -> Real {
        self.sum([(1.0, base, Real::ONE), (1.0, a, b)])
    }

    pub fn apply(&mut self, primitive: &'static Primitive, operands: &[Real]) -> Real {
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        let is = |other: &Primitive| std::ptr::eq(primitive, other);
        match (self.known(x), self.known(y)) {
            (Some(x), Some(y)) => self.constant((primitive.value)(x, y)),
            _ if is(&ADD) => self.linear([(1.0, x), (1.0, y)]),
            _ if is(&SUBTRACT) => self.linear([(1.0, x), (-1.0, y)]),
            _ if is(&INCREMENT) => self.linear([(1.0, x), (1.0, Real::ONE)]),
            _ if is(&DECREMENT) => self.linear([(1.0, x), (-1.0, Real::ONE)]),
            _ if is(&MULTIPLY) => self.product(x, y),
            _ if is(&NEGATE) => self.product(Real::MINUS_ONE, x),
            (_, Some(divisor)) if is(&DIVIDE) && divisor.recip().is_normal() => self.linear([(divisor.recip(), x)]),
            _ => self.push(Formula::Primitive(primitive), operands),
        }
    }

    pub(super) fn select(&mut self, test: Real, consequent: Real, alternative: Real) -> Real {
        self.push(Formula::Select, &[test, consequent, alternative])
    }

    /// The log density at `x`. The function has no value where the family refuses the parameters.
    pub fn density(&mut self, family: &'static dyn ScalarFamily, x: Real, parameters: &[Real]) -> Real {
        let start = self.operands.len();
        self.operands.push(x);
        self.operands.extend_from_slice(parameters);
        self.close(Formula::Density(family), start)
    }

    /// The `count` results of `operation`.
    pub fn operation(&mut self, operation: Arc<dyn Operation>, inputs: &[Real], count: usize) -> Vec<Real> {
        let node = self.push(Formula::Operation(self.operations.len() as u32), inputs);
        self.operations.push((operation, count));
        (0..count).map(|_| self.push(Formula::Result, &[node])).collect()
    }
}
