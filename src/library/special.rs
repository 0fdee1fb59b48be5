//! Sums of numbers that are given by their logs.

use super::{Cost, Expansion, builtins};
use crate::dist::arrays::{Numbers, read_numbers};
use crate::math::{self, Elementary, Polynomial, Primitive, primitive};
use crate::value::Value;

pub static LOG_ADD: Primitive = primitive!(
    (a, b) -> total = math::log_add(a, b),
    derivative: [Polynomial::exp(a - total), Polynomial::exp(b - total)],
    columns: {
        // Equal infinities have no difference.
        let gap = if a == b { 0.0 } else { -(a - b).abs() };
        a.max(b) + Polynomial::ln_1p(Polynomial::exp(gap))
    }
);

builtins! {
    /// The log of the sum of the exponentials of some numbers, or of one sequence of them, without underflow.
    #[example("(log-sum-exp -1000 ##-Inf)" => "-1000.0")]
    Pure "log-sum-exp"(cx, logs: &[Value]) [pull_back: Some(super::pull_backs::log_sum_exp), cost: Cost::Small, expansion: Expansion::Fold(&LOG_ADD)] {
        let number = |(index, &log)| cx.heap.number(log).ok_or_else(|| cx.heap.wrong("a number", log).argument(index));
        let logs: Numbers = match logs {
            [all] if all.is_sequential() => read_numbers(&mut cx.heap, *all)?,
            _ => logs.iter().enumerate().map(number).collect::<Result<_, _>>()?,
        };
        Ok(Value::float(if let [a, b] = logs[..] { math::log_add(a, b) } else { math::log_sum_exp(&logs) }))
    }
}
