//! The special functions of statistics.

use super::builtins;
use crate::dist::arrays::{Numbers, read_numbers};
use crate::math;
use crate::value::Value;

builtins! {
    /// The log of the gamma function, which at n + 1 is the log of n factorial.
    #[example("(log-gamma-fn 2)" => "0.0")]
    Pure "log-gamma-fn"(_, x: f64) { Ok(Value::float(math::special::ln_gamma(x))) }

    /// The derivative of `log-gamma-fn`.
    #[example("(round (* 1e6 (digamma 1)))" => "-577216")]
    Pure "digamma"(_, x: f64) { Ok(Value::float(statrs::function::gamma::digamma(x))) }

    /// The error function: the probability that a draw from `(normal 0 (sqrt 1/2))` is within `x` of 0.
    #[example("(erf 0.5)" => "0.5204998778130465")]
    Pure "erf"(_, x: f64) { Ok(Value::float(libm::erf(x))) }

    /// `(- 1 (erf x))`, accurate far from 0.
    #[example("(erfc 0)" => "1.0")]
    Pure "erfc"(_, x: f64) { Ok(Value::float(libm::erfc(x))) }

    /// The log of the sum of the exponentials of some numbers, or of one sequence of them, without underflow.
    #[example("(log-sum-exp -1000 ##-Inf)" => "-1000.0")]
    Pure "log-sum-exp"(cx, logs: &[Value]) {
        let number = |(index, &log)| cx.heap.number(log).ok_or_else(|| cx.heap.wrong("a number", log).argument(index));
        let logs: Numbers = match logs {
            [all] if all.is_sequential() => read_numbers(&mut cx.heap, *all)?,
            _ => logs.iter().enumerate().map(number).collect::<Result<_, _>>()?,
        };
        Ok(Value::float(if let [a, b] = logs[..] { math::log_add(a, b) } else { math::log_sum_exp(&logs) }))
    }
}
