//! Spells out `cdf`, `log-cdf` and `log-ccdf` as functions of doubles, for the families that have a [`TailForm`].
//!
//! Each is a function of one standardised point, which is NaN where the constructor would fault.

use std::f64::consts::FRAC_1_SQRT_2;

use super::Tracer;
use crate::dist::{self, TailForm};
use crate::graph::Type;
use crate::library::{ADD, Context, MULTIPLY, SUBTRACT, Tail};
use crate::math::special::LN_ROOT_TAU;
use crate::math::tails::{self, Tails};
use crate::math::{Elementary, Polynomial, Primitive, exp, exp_m1, ln, primitive};
use crate::value::Value;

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
