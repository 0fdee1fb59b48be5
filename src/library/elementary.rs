//! The elementary and special functions. Each takes any kind of number and gives a double.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_10, PI};

use super::{Cost, Expansion, builtins};
use crate::math::special::digamma;
use crate::math::{
    Elementary, Polynomial, Primitive, Standard, acos, asin, atan, atan2, cbrt, cos, cosh, exp, exp_m1, hypot,
    inv_logit, ln, ln_1p, log1p_exp, log10, pow, primitive, sin, sinh, special, tan, tanh, trigonometry,
};
use crate::value::Value;

/// Declares built-ins that are each one [`primitive`]. `with` gives a column form that is more than a formula.
macro_rules! real_functions {
    ($(
        $(#[$($attribute:tt)*])+
        $name:literal ($($argument:ident),+) -> $result:tt { $value:expr, $($properties:tt)+ }
        $(with $columns:expr;)?
    )*) => {
        builtins! {$(
            $(#[$($attribute)*])+
            Pure $name(_, $($argument: f64),+) [
                cost: Cost::Small,
                expansion: Expansion::Real(&Primitive {
                    $(columns: $columns,)?
                    ..primitive!(($($argument),+) -> $result = $value, $($properties)+)
                })
            ] { Ok(Value::float($value)) }
        )*}
    };
}

real_functions! {
    /// The square root, or NaN below zero.
    #[example("(sqrt 9)" => "3.0")]
    "sqrt"(x) -> result { x.sqrt(), derivative: [0.5 / result] }

    /// The cube root.
    #[example("(cbrt 27)" => "3.0")]
    "cbrt"(x) -> result { cbrt(x), derivative: [1.0 / (3.0 * result * result)] }

    /// e to the power `x`.
    #[example("(exp 0)" => "1.0")]
    "exp"(x) -> result { exp(x), derivative: [result], columns: Polynomial::exp(x) }

    /// `(- (exp x) 1)`, accurate near zero.
    #[example("(expm1 1e-20)" => "1.0E-20")]
    "expm1"(x) -> result { exp_m1(x), derivative: [result + 1.0] }

    /// The natural logarithm: `##-Inf` at zero, and NaN below.
    #[example("[(log 1) (log 0)]" => "[0.0 ##-Inf]")]
    "log"(x) -> _ { ln(x), derivative: [1.0 / x], columns: Polynomial::ln(x) }

    /// The logarithm to base 10.
    #[example("(log10 1000)" => "3.0")]
    "log10"(x) -> _ { log10(x), derivative: [1.0 / (x * LN_10)] }

    /// `(log (+ 1 x))`, accurate near zero.
    #[example("(log1p 1e-20)" => "1.0E-20")]
    "log1p"(x) -> _ { ln_1p(x), derivative: [1.0 / (1.0 + x)], columns: Polynomial::ln_1p(x) }

    /// The logistic function, 1 / (1 + exp(-x)): the probability that has these log odds.
    #[example("[(inv-logit 0) (inv-logit -1000)]" => "[0.5 0.0]")]
    "inv-logit"(x) -> result {
        inv_logit::<Standard>(x), derivative: [result * (1.0 - result)], columns: inv_logit::<Polynomial>(x)
    }

    /// The log odds of the probability `p`. It undoes `inv-logit`.
    #[example("[(logit 0.5) (logit 1)]" => "[0.0 ##Inf]")]
    "logit"(p) -> _ { ln(p / (1.0 - p)), derivative: [1.0 / (p * (1.0 - p))], columns: Polynomial::ln(p / (1.0 - p)) }

    /// `(log (+ 1 (exp x)))` without overflow. It is also called softplus.
    #[example("(log1p-exp 1000)" => "1000.0")]
    "log1p-exp"(x) -> _ {
        log1p_exp::<Standard>(x), derivative: [inv_logit::<Standard>(x)], columns: log1p_exp::<Polynomial>(x)
    }

    /// `x` rounded down, as a double.
    #[example("(floor -2.1)" => "-3.0")]
    "floor"(x) -> _ { x.floor(), derivative: [0.0] }

    /// `x` rounded up, as a double.
    #[example("(ceil 2.1)" => "3.0")]
    "ceil"(x) -> _ { x.ceil(), derivative: [0.0] }

    /// The nearest whole double, with halves going to the even one.
    #[example("(rint 2.5)" => "2.0")]
    "rint"(x) -> _ { x.round_ties_even(), derivative: [0.0] }

    /// -1.0, 0.0 or 1.0, by the sign of `x`.
    #[example("(signum -0.2)" => "-1.0")]
    "signum"(x) -> _ { if x == 0.0 { x } else { x.signum() }, derivative: [0.0] }

    /// The sine of `x` radians.
    #[example("(sin (/ PI 2))" => "1.0")]
    "sin"(x) -> _ { sin(x), derivative: [cos(x)] }
        with |angles, results| trigonometry::sine_each::<0>(angles[0], results, sin);

    /// The cosine of `x` radians.
    #[example("(cos PI)" => "-1.0")]
    "cos"(x) -> _ { cos(x), derivative: [-sin(x)] }
        with |angles, results| trigonometry::sine_each::<1>(angles[0], results, cos);

    /// The tangent of `x` radians.
    #[example("(tan 0)" => "0.0")]
    "tan"(x) -> result { tan(x), derivative: [1.0 + result * result] }

    /// The angle whose sine is `x`.
    #[example("(asin 1)" => "1.5707963267948966")]
    "asin"(x) -> _ { asin(x), derivative: [1.0 / (1.0 - x * x).sqrt()] }

    /// The angle whose cosine is `x`.
    #[example("(acos 1)" => "0.0")]
    "acos"(x) -> _ { acos(x), derivative: [-1.0 / (1.0 - x * x).sqrt()] }

    /// The angle whose tangent is `x`.
    #[example("(atan 1)" => "0.7853981633974483")]
    "atan"(x) -> _ { atan(x), derivative: [1.0 / (1.0 + x * x)] }

    /// The hyperbolic sine.
    #[example("(sinh 0)" => "0.0")]
    "sinh"(x) -> _ { sinh(x), derivative: [cosh(x)] }

    /// The hyperbolic cosine.
    #[example("(cosh 0)" => "1.0")]
    "cosh"(x) -> _ { cosh(x), derivative: [sinh(x)] }

    /// The hyperbolic tangent.
    #[example("(tanh 100)" => "1.0")]
    "tanh"(x) -> result { tanh(x), derivative: [1.0 - result * result], columns: trigonometry::tanh(x) }

    /// `x` degrees in radians.
    #[example("(to-radians 180)" => "3.141592653589793")]
    "to-radians"(x) -> _ { x.to_radians(), derivative: [PI / 180.0] }

    /// `x` radians in degrees.
    #[example("(to-degrees PI)" => "180.0")]
    "to-degrees"(x) -> _ { x.to_degrees(), derivative: [180.0 / PI] }

    /// `x` to the power `y`.
    #[example("(pow 2 10)" => "1024.0")]
    "pow"(x, y) -> result {
        if y == 2.0 { x * x } else { pow(x, y) },
        derivative: [y * if y == 2.0 { x } else { pow(x, y - 1.0) }, if result == 0.0 { 0.0 } else { result * ln(x) }]
    }

    /// The angle of the point (`x`, `y`), from -PI to PI.
    #[example("(atan2 0 -1)" => "3.141592653589793")]
    "atan2"(y, x) -> _ { atan2(y, x), derivative: [x / (x * x + y * y), -y / (x * x + y * y)] }

    /// The distance from the origin to the point (`x`, `y`).
    #[example("(hypot 3 4)" => "5.0")]
    "hypot"(x, y) -> result { hypot(x, y), derivative: [x / result, y / result] }

    /// The log of the gamma function, which at n + 1 is the log of n factorial.
    #[example("(log-gamma-fn 2)" => "0.0")]
    "log-gamma-fn"(x) -> _ { special::ln_gamma(x), derivative: [digamma(x)] }

    /// The derivative of `log-gamma-fn`.
    #[example("(round (* 1e6 (digamma 1)))" => "-577216")]
    "digamma"(x) -> _ { digamma(x), derivative: [special::trigamma(x)] }

    /// The error function: the probability that a draw from `(normal 0 (sqrt 1/2))` is within `x` of 0.
    #[example("(erf 0.5)" => "0.5204998778130465")]
    "erf"(x) -> _ { libm::erf(x), derivative: [FRAC_2_SQRT_PI * exp(-x * x)] }

    /// `(- 1 (erf x))`, accurate far from 0.
    #[example("(erfc 0)" => "1.0")]
    "erfc"(x) -> _ { libm::erfc(x), derivative: [-FRAC_2_SQRT_PI * exp(-x * x)] }
}
