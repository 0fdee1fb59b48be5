//! Spells out `cdf`, `log-cdf` and `log-ccdf` as functions of doubles, for the families that have a [`TailForm`].
//!
//! Each is a function of one standardised point, which is NaN where the constructor would fault. A truncated density is
//! spelt out by them too.

use std::f64::consts::FRAC_1_SQRT_2;

use super::{Axis, Tracer};
use crate::dist::{self, Declared, TailForm, Truncated};
use crate::graph::{NodeId, Op, Type};
use crate::library::{ADD, Builtin, Context, Expansion, MULTIPLY, Operator, SUBTRACT, Tail};
use crate::math::special::LN_ROOT_TAU;
use crate::math::tails::{self, Tails};
use crate::math::{Elementary, Polynomial, Primitive, exp, exp_m1, ln, log_complement, primitive};
use crate::value::{Items, Tag, Value};

/// The functions of one standard distribution.
struct Law {
    below: Primitive,
    log_below: Primitive,
    log_above: Primitive,
}

static NORMAL: Law = Law {
    below: primitive!(
        (z) -> _ = 0.5 * libm::erfc(-z * FRAC_1_SQRT_2),
        derivative: [Polynomial::exp(log_normal_density(z))]
    ),
    log_below: primitive!(
        (z) -> log = tails::normal(z).below,
        derivative: [Polynomial::exp(log_normal_density(z) - log)]
    ),
    log_above: primitive!(
        (z) -> log = tails::normal(z).above,
        derivative: [-Polynomial::exp(log_normal_density(z) - log)]
    ),
};

/// That of the log of a cumulative hazard, which is Gumbel's for minima.
static EXTREME_VALUE: Law = Law {
    below: primitive!((z) -> _ = -exp_m1(-exp(z)), derivative: [exp(z - exp(z))]),
    log_below: primitive!((z) -> log = Tails::of_hazard(exp(z), z).below, derivative: [exp(z - exp(z) - log)]),
    log_above: primitive!((z) -> log = -exp(z), derivative: [log], columns: -Polynomial::exp(z)),
};

static POSITIVE: Primitive = primitive!((x) -> _ = if_positive(x), derivative: [1.0]);
static INVERSE: Primitive = primitive!((x) -> inverse = 1.0 / if_positive(x), derivative: [-inverse * inverse]);
static LOG: Primitive =
    primitive!((x) -> _ = ln(if_positive(x)), derivative: [1.0 / x], columns: Polynomial::ln(if_positive(x)));

/// The log of a difference, from the logs of its terms.
static LOG_SUBTRACT: Primitive = primitive!(
    (greater, lesser) -> _ = greater + log_complement(lesser - greater),
    derivative: [-1.0 / exp_m1(lesser - greater), -1.0 / exp_m1(greater - lesser)]
);

#[inline(always)]
fn if_positive(x: f64) -> f64 {
    if x > 0.0 && x < f64::INFINITY { x } else { f64::NAN }
}

#[inline(always)]
fn log_normal_density(z: f64) -> f64 {
    -0.5 * z * z - LN_ROOT_TAU
}

impl Tracer {
    pub(super) fn tail(&mut self, cx: &mut Context, tail: Tail, dist: Value, x: Value) -> Option<Value> {
        let (law, point) = self.standardise(cx, dist, x)?;
        let function = match tail {
            Tail::Below => &law.below,
            Tail::LogBelow => &law.log_below,
            Tail::LogAbove => &law.log_above,
        };
        let result = self.primitive(cx, function, Type::Real, &[point])?;
        self.note_parameters_checked(dist);
        Some(result)
    }

    /// The log density of a known `value` under a truncation with known bounds: its base's, less the log of what is kept.
    pub(super) fn truncated_density(&mut self, cx: &mut Context, dist: Value, value: Value) -> Option<NodeId> {
        let call = dist.as_node().filter(|_| self.axis == Axis::Run)?;
        let (_, arguments) = self.constructor_call(call).filter(|call| is_truncation(call.0))?;
        let &[base, least, greatest] = &arguments[..] else { return None };
        let (constructor, parameters) = self.constructor_call(base.as_node()?)?;
        let bound = |bound: Value, absent| if bound.is_nil() { Some(absent) } else { cx.heap.number(bound) };
        let (least, greatest) = (bound(least, f64::NEG_INFINITY)?, bound(greatest, f64::INFINITY)?);
        cx.heap.number(value).filter(|x| (least..=greatest).contains(x) && least < greatest)?;

        let base = self.call(cx, constructor, &parameters)?;
        let is_whole = !dist::family(base)?.scalar()?.decode(0.0).is(Tag::Float);
        let ends = [if is_whole { least.ceil() - 1.0 } else { least }, greatest];
        let (log_kept, density) = (self.log_between(cx, base, ends)?, self.log_density(cx, base, value)?);
        let density = self.primitive(cx, &SUBTRACT, Type::Real, &[self.value_of(density), log_kept])?;
        self.graph.nodes[call as usize].is_optional = true;
        density.as_node()
    }

    /// The constructor that `node` calls, with its arguments.
    fn constructor_call(&self, node: NodeId) -> Option<(&'static Builtin, Items)> {
        let Op::Call(builtin @ Builtin { expansion: Expansion::Constructor(_), .. }) = self.graph.node(node).op else {
            return None;
        };
        Some((builtin, self.graph.arguments(node).iter().map(|&argument| self.value_of(argument)).collect()))
    }

    /// The log of the probability above `low`, up to and with `high`.
    fn log_between(&mut self, cx: &mut Context, dist: Value, [low, high]: [f64; 2]) -> Option<Value> {
        if high == f64::INFINITY {
            return self.log_tail(cx, Tail::LogAbove, dist, low);
        }
        if low == f64::NEG_INFINITY {
            return self.log_tail(cx, Tail::LogBelow, dist, high);
        }
        // F(high) - F(low) is F(high) S(low) - F(low) S(high), which keeps its digits far out on either side.
        let mut log_product = |below: f64, above: f64| {
            let logs =
                [self.log_tail(cx, Tail::LogBelow, dist, below)?, self.log_tail(cx, Tail::LogAbove, dist, above)?];
            self.primitive(cx, &ADD, Type::Real, &logs)
        };
        let terms = [log_product(high, low)?, log_product(low, high)?];
        self.primitive(cx, &LOG_SUBTRACT, Type::Real, &terms)
    }

    /// None if that side of the `bound` has no probability, since its log then has no derivative.
    fn log_tail(&mut self, cx: &mut Context, tail: Tail, dist: Value, bound: f64) -> Option<Value> {
        let log = self.tail(cx, tail, dist, Value::float(bound)).or_else(|| {
            let operator = if matches!(tail, Tail::LogAbove) { Operator::LogCcdf } else { Operator::LogCdf };
            // As a literal, the bound lets all the rows with one distribution share the call.
            let arguments = [self.operand(cx, dist)?, self.literal(Value::float(bound))];
            self.emit(cx, Op::Call(operator.builtin()), Type::Any, &arguments).map(|node| self.value_of(node))
        })?;
        self.present(log).as_float().is_some_and(f64::is_finite).then_some(log)
    }

    fn standardise(&mut self, cx: &mut Context, dist: Value, x: Value) -> Option<(&'static Law, Value)> {
        let form = dist::family(dist)?.scalar()?.tail_form()?;
        let cells = cx.heap.cells(dist);
        let (first, last) = (cells[1], cells[cells.len() - 1]);
        // A lifetime that is not known here might be 0 or less, and have no log.
        let known = x.as_node().is_none().then(|| cx.heap.number(x)).flatten();
        let log_x = known.filter(|&x| if_positive(x) == x).map(|x| Value::float(ln(x)));
        let mut apply = |function, arguments: &[Value]| self.primitive(cx, function, Type::Real, arguments);
        match form {
            TailForm::Normal | TailForm::LogNormal => {
                let point = if form == TailForm::Normal { x } else { log_x? };
                let factors = [apply(&SUBTRACT, &[point, first])?, apply(&INVERSE, &[last])?];
                Some((&NORMAL, apply(&MULTIPLY, &factors)?))
            }
            TailForm::Exponential => {
                let terms = [log_x?, apply(&LOG, &[first])?];
                Some((&EXTREME_VALUE, apply(&ADD, &terms)?))
            }
            TailForm::Weibull => {
                let terms = [log_x?, apply(&LOG, &[last])?];
                let factors = [apply(&SUBTRACT, &terms)?, apply(&POSITIVE, &[first])?];
                Some((&EXTREME_VALUE, apply(&MULTIPLY, &factors)?))
            }
        }
    }
}

fn is_truncation(constructor: &Builtin) -> bool {
    matches!(constructor.expansion, Expansion::Constructor(family) if family.number() == Truncated.number())
}
