//! The elementary functions. Each takes any kind of number and gives a double.

use super::builtins;
use crate::value::Value;

builtins! {
    /// The square root, or NaN below zero.
    #[example("(sqrt 9)" => "3.0")]
    Pure "sqrt"(_, x: f64) { Ok(Value::float(x.sqrt())) }

    /// The cube root.
    #[example("(cbrt 27)" => "3.0")]
    Pure "cbrt"(_, x: f64) { Ok(Value::float(x.cbrt())) }

    /// e to the power `x`.
    #[example("(exp 0)" => "1.0")]
    Pure "exp"(_, x: f64) { Ok(Value::float(x.exp())) }

    /// `(- (exp x) 1)`, accurate near zero.
    #[example("(expm1 1e-20)" => "1.0E-20")]
    Pure "expm1"(_, x: f64) { Ok(Value::float(x.exp_m1())) }

    /// The natural logarithm: `##-Inf` at zero, and NaN below.
    #[example("[(log 1) (log 0)]" => "[0.0 ##-Inf]")]
    Pure "log"(_, x: f64) { Ok(Value::float(x.ln())) }

    /// The logarithm to base 10.
    #[example("(log10 1000)" => "3.0")]
    Pure "log10"(_, x: f64) { Ok(Value::float(x.log10())) }

    /// `(log (+ 1 x))`, accurate near zero.
    #[example("(log1p 1e-20)" => "1.0E-20")]
    Pure "log1p"(_, x: f64) { Ok(Value::float(x.ln_1p())) }

    /// `x` rounded down, as a double.
    #[example("(floor -2.1)" => "-3.0")]
    Pure "floor"(_, x: f64) { Ok(Value::float(x.floor())) }

    /// `x` rounded up, as a double.
    #[example("(ceil 2.1)" => "3.0")]
    Pure "ceil"(_, x: f64) { Ok(Value::float(x.ceil())) }

    /// The nearest whole double, with halves going to the even one.
    #[example("(rint 2.5)" => "2.0")]
    Pure "rint"(_, x: f64) { Ok(Value::float(x.round_ties_even())) }

    /// -1.0, 0.0 or 1.0, by the sign of `x`.
    #[example("(signum -0.2)" => "-1.0")]
    Pure "signum"(_, x: f64) { Ok(Value::float(if x == 0.0 { x } else { x.signum() })) }

    /// The sine of `x` radians.
    #[example("(sin (/ PI 2))" => "1.0")]
    Pure "sin"(_, x: f64) { Ok(Value::float(x.sin())) }

    /// The cosine of `x` radians.
    #[example("(cos PI)" => "-1.0")]
    Pure "cos"(_, x: f64) { Ok(Value::float(x.cos())) }

    /// The tangent of `x` radians.
    #[example("(tan 0)" => "0.0")]
    Pure "tan"(_, x: f64) { Ok(Value::float(x.tan())) }

    /// The angle whose sine is `x`.
    #[example("(asin 1)" => "1.5707963267948966")]
    Pure "asin"(_, x: f64) { Ok(Value::float(x.asin())) }

    /// The angle whose cosine is `x`.
    #[example("(acos 1)" => "0.0")]
    Pure "acos"(_, x: f64) { Ok(Value::float(x.acos())) }

    /// The angle whose tangent is `x`.
    #[example("(atan 1)" => "0.7853981633974483")]
    Pure "atan"(_, x: f64) { Ok(Value::float(x.atan())) }

    /// The hyperbolic sine.
    #[example("(sinh 0)" => "0.0")]
    Pure "sinh"(_, x: f64) { Ok(Value::float(x.sinh())) }

    /// The hyperbolic cosine.
    #[example("(cosh 0)" => "1.0")]
    Pure "cosh"(_, x: f64) { Ok(Value::float(x.cosh())) }

    /// The hyperbolic tangent.
    #[example("(tanh 100)" => "1.0")]
    Pure "tanh"(_, x: f64) { Ok(Value::float(x.tanh())) }

    /// `x` degrees in radians.
    #[example("(to-radians 180)" => "3.141592653589793")]
    Pure "to-radians"(_, x: f64) { Ok(Value::float(x.to_radians())) }

    /// `x` radians in degrees.
    #[example("(to-degrees PI)" => "180.0")]
    Pure "to-degrees"(_, x: f64) { Ok(Value::float(x.to_degrees())) }

    /// `x` to the power `y`.
    #[example("(pow 2 10)" => "1024.0")]
    Pure "pow"(_, x: f64, y: f64) { Ok(Value::float(x.powf(y))) }

    /// The angle of the point (`x`, `y`), from -PI to PI.
    #[example("(atan2 0 -1)" => "3.141592653589793")]
    Pure "atan2"(_, y: f64, x: f64) { Ok(Value::float(y.atan2(x))) }

    /// The distance from the origin to the point (`x`, `y`).
    #[example("(hypot 3 4)" => "5.0")]
    Pure "hypot"(_, x: f64, y: f64) { Ok(Value::float(x.hypot(y))) }
}
