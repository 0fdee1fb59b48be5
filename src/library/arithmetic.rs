//! Clojure's numeric tower: 64-bit integers that refuse to overflow, ratios of any size, and contagious doubles.

use std::cmp::Ordering;

use num_rational::BigRational;
use num_traits::{Signed, Zero};

use super::{Context, Cost, Expansion, Linearity, Operator, Order, ZeroDivisor, builtins};
use crate::fault::{Fault, FaultKind, Result};
use crate::math::{Primitive, primitive};
use crate::value::{Heap, Value};

/// The largest exact numbers, in bits. Reducing a ratio takes quadratic time, so its limit is the lower.
const MAX_INTEGER_BITS: u64 = 1 << 20;
const MAX_RATIO_BITS: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    Modulus,
}
use Operation::*;

/// What becomes of a result of two integers that needs more than 64 bits.
#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Fails,
    Grows,
}

impl Operation {
    #[inline(always)]
    fn on_integers(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Add => a.checked_add(b),
            Subtract => a.checked_sub(b),
            Multiply => a.checked_mul(b),
            Divide => (a.checked_rem(b)? == 0).then(|| a / b),
            Quotient => a.checked_div(b),
            Remainder => a.checked_rem(b),
            Modulus => a.checked_rem(b).map(|left| if left != 0 && (left < 0) != (b < 0) { left + b } else { left }),
        }
    }

    #[inline(always)]
    fn on_doubles(self, a: f64, b: f64) -> Result<f64> {
        let is_fault = b == 0.0 && matches!(self, Quotient | Remainder | Modulus);
        if is_fault { Err(division_by_zero()) } else { Ok(self.of_doubles(a, b)) }
    }

    #[inline(always)]
    fn of_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a / b,
            // Adding zero turns -0.0 into 0.0.
            Quotient => (a / b).trunc() + 0.0,
            Remainder => a % b + 0.0,
            Modulus if a % b != 0.0 && (a > 0.0) != (b > 0.0) => a % b + b,
            Modulus => a % b + 0.0,
        }
    }

    /// Denominators have 48 bits, so nothing here overflows.
    fn on_small_ratios(self, (a, over_a): (i64, i64), (b, over_b): (i64, i64)) -> Option<Value> {
        let [a, over_a, b, over_b] = [a, over_a, b, over_b].map(i128::from);
        match self {
            Add => Value::ratio(a * over_b + b * over_a, over_a * over_b),
            Subtract => Value::ratio(a * over_b - b * over_a, over_a * over_b),
            Multiply => Value::ratio(a * b, over_a * over_b),
            Divide => Value::ratio(a * over_b, over_a * b),
            Quotient | Remainder | Modulus => None,
        }
    }

    fn on_exact(self, a: BigRational, b: BigRational) -> BigRational {
        if a.is_integer() && b.is_integer() && self != Divide {
            let (a, b) = (a.numer(), b.numer());
            return BigRational::from_integer(match self {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                Quotient | Divide => a / b,
                Remainder => a % b,
                Modulus => num_integer::Integer::mod_floor(a, b),
            });
        }
        match self {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide => a / b,
            Quotient => (a / b).trunc(),
            Remainder => &a - (&a / &b).trunc() * b,
            Modulus => &a - (&a / &b).floor() * b,
        }
    }

    #[inline(always)]
    fn apply(self, cx: &mut Context, a: Value, b: Value, overflow: Overflow) -> Result<Value> {
        if let (Some(a), Some(b)) = (a.as_int(), b.as_int())
            && let Some(result) = self.on_integers(a, b)
        {
            return Ok(Value::int(result));
        }
        if a.as_float().is_some() || b.as_float().is_some() {
            return self.on_doubles(double(&cx.heap, a)?, double(&cx.heap, b)?).map(Value::float);
        }
        self.apply_exactly(cx, a, b, overflow)
    }

    #[inline(never)]
    fn apply_exactly(self, cx: &mut Context, a: Value, b: Value, overflow: Overflow) -> Result<Value> {
        let divides = !matches!(self, Add | Subtract | Multiply);
        if divides && b.as_int() == Some(0) {
            return Err(division_by_zero());
        }
        if let (Some(a), Some(b), false, Overflow::Fails) = (a.as_int(), b.as_int(), divides, overflow) {
            return Err(Fault::new(format!("the result for {a} and {b} overflows a 64-bit integer"))
                .help("use doubles, or `+'`, `-'` and `*'`, whose results grow as needed"));
        }
        if let Some(result) = a.as_ratio().zip(b.as_ratio()).and_then(|(a, b)| self.on_small_ratios(a, b)) {
            return Ok(result);
        }
        let (a, b) = (exact(&cx.heap, a)?, exact(&cx.heap, b)?);
        let [bits_a, bits_b] = [&a, &b].map(|number| number.numer().bits() + number.denom().bits());
        let whole = a.is_integer() && b.is_integer() && self != Divide;
        let most = if whole { MAX_INTEGER_BITS } else { MAX_RATIO_BITS };
        if bits_a + bits_b > most {
            let message = format!("an exact number has grown past {most} bits");
            return Err(Fault::of_kind(FaultKind::Limit, message).help("use doubles: write 0.5 for 1/2, or 2.0 for 2"));
        }
        let bits = bits_a + bits_b;
        cx.steps += 50 + if whole { bits / 8 + bits_a * bits_b / 16384 } else { bits * 4 + bits * bits / 128 };
        Ok(cx.heap.rational(&self.on_exact(a, b)))
    }

    /// Combines `numbers` from the left. A lone number is combined with `unit` instead.
    #[inline(always)]
    fn fold(self, cx: &mut Context, unit: i64, numbers: &[Value], overflow: Overflow) -> Result<Value> {
        match *numbers {
            [] => Ok(Value::int(unit)),
            [number] if self == Subtract && number.as_float().is_some() => {
                Multiply.apply(cx, Value::int(-1), number, overflow)
            }
            [number] => self.apply(cx, Value::int(unit), number, overflow),
            [first, ref rest @ ..] => rest.iter().try_fold(first, |total, &next| self.apply(cx, total, next, overflow)),
        }
        .map_err(|fault| blame(fault, numbers))
    }

    /// As [`Operation::fold`], for a built-in that needs at least one number.
    #[inline(always)]
    fn fold_from(self, cx: &mut Context, unit: i64, first: Value, rest: &[Value], overflow: Overflow) -> Result<Value> {
        let numbers: smallvec::SmallVec<[Value; 4]> = [first].into_iter().chain(rest.iter().copied()).collect();
        self.fold(cx, unit, &numbers, overflow)
    }
}

/// Points `fault` at the first argument that is no number.
#[cold]
fn blame(fault: Fault, arguments: &[Value]) -> Fault {
    match arguments.iter().position(|argument| !argument.is_number()) {
        Some(index) => fault.argument(index),
        None => fault,
    }
}

fn division_by_zero() -> Fault {
    Fault::new("division by zero")
}

#[inline(always)]
fn double(heap: &Heap, value: Value) -> Result<f64> {
    heap.number(value).ok_or_else(|| heap.wrong("a number", value))
}

/// An integer or a ratio.
pub fn exact(heap: &Heap, value: Value) -> Result<BigRational> {
    heap.exact(value).ok_or_else(|| heap.wrong("a number", value))
}

pub fn add(cx: &mut Context, a: Value, b: Value) -> Result<Value> {
    Add.apply(cx, a, b, Overflow::Fails)
}

/// The order of two numbers by size, unless one is NaN.
#[inline(always)]
pub fn compare_numbers(heap: &Heap, a: Value, b: Value) -> Result<Option<Ordering>> {
    if let (Some(a), Some(b)) = (a.as_int(), b.as_int()) {
        return Ok(Some(a.cmp(&b)));
    }
    let rounded = double(heap, a)?.partial_cmp(&double(heap, b)?);
    let tied_exact = rounded == Some(Ordering::Equal) && a.as_float().is_none() && b.as_float().is_none();
    Ok(if tied_exact { Some(heap.order(a, b)) } else { rounded })
}

/// Whether each number stands to the next as `holds` asks.
#[inline(always)]
fn chain(heap: &Heap, mut last: Value, rest: &[Value], holds: fn(Ordering) -> bool) -> Result<Value> {
    for (index, &next) in rest.iter().enumerate() {
        let order = compare_numbers(heap, last, next);
        if !order.map_err(|fault| fault.argument(index + usize::from(last.is_number())))?.is_some_and(holds) {
            return Ok(Value::FALSE);
        }
        last = next;
    }
    Ok(Value::TRUE)
}

/// The last of the numbers that nothing `beats`, or NaN if there is one.
#[inline(always)]
fn extreme(heap: &Heap, first: Value, rest: &[Value], beats: Ordering) -> Result<Value> {
    rest.iter().try_fold(first, |best, &next| {
        Ok(match compare_numbers(heap, best, next)? {
            None => Value::float(f64::NAN),
            Some(order) if order == beats => best,
            Some(_) => next,
        })
    })
}

pub static ADD: Primitive = primitive!((a, b) -> _ = a + b, derivative: [1.0, 1.0]);
pub static SUBTRACT: Primitive = primitive!((a, b) -> _ = a - b, derivative: [1.0, -1.0]);
pub static MULTIPLY: Primitive = primitive!((a, b) -> _ = a * b, derivative: [b, a]);
pub static DIVIDE: Primitive = primitive!((a, b) -> ratio = a / b, derivative: [1.0 / b, -ratio / b]);
pub static NEGATE: Primitive = primitive!((x) -> _ = -x, derivative: [-1.0]);
pub static INCREMENT: Primitive = primitive!((x) -> _ = x + 1.0, derivative: [1.0]);
pub static DECREMENT: Primitive = primitive!((x) -> _ = x - 1.0, derivative: [1.0]);
static RECIPROCAL: Primitive = primitive!((x) -> reciprocal = 1.0 / x, derivative: [-reciprocal * reciprocal]);
static QUOTIENT: Primitive = primitive!((a, b) -> _ = Quotient.of_doubles(a, b), derivative: [0.0, 0.0]);
static REMAINDER: Primitive =
    primitive!((a, b) -> left = Remainder.of_doubles(a, b), derivative: [1.0, (left - a) / b]);
static MODULUS: Primitive = primitive!((a, b) -> left = Modulus.of_doubles(a, b), derivative: [1.0, (left - a) / b]);
pub static GREATER: Primitive = primitive!((a, b) -> _ = if a > b || a.is_nan() { a } else { b }, derivative: [f64::from(a > b), f64::from(a <= b)]);
pub static LESSER: Primitive = primitive!((a, b) -> _ = if a < b || a.is_nan() { a } else { b }, derivative: [f64::from(a < b), f64::from(a >= b)]);

macro_rules! comparison {
    (($($number:ident),+) => $test:expr) => {
        Expansion::Comparison(&primitive!(($($number),+) -> _ = f64::from($test), derivative: [0.0, 0.0]))
    };
}

builtins! {
    /// The sum. One double among the numbers makes it a double, and an integer past 64 bits is an error.
    #[example("(+ 1 2 1/2)" => "7/2")]
    Pure "+"(cx, numbers: &[Value]) [
        linearity: Linearity::Joint,
        operator: Some(Operator::Add),
        cost: Cost::Small,
        expansion: Expansion::binary(&ADD, None, ZeroDivisor::Never),
        order: Order::Ignores
    ] {
        Add.fold(cx, 0, numbers, Overflow::Fails)
    }

    /// `x` less the others, or `x` negated if it is alone.
    #[example("(- 10 1 2)" => "7")]
    Pure "-"(cx, x: Value, more: &[Value]) [
        linearity: Linearity::Joint,
        operator: Some(Operator::Subtract),
        cost: Cost::Small,
        expansion: Expansion::binary(&SUBTRACT, Some(&NEGATE), ZeroDivisor::Never)
    ] {
        Subtract.fold_from(cx, 0, x, more, Overflow::Fails)
    }

    /// The product.
    #[example("(* 2 3 0.5)" => "3.0")]
    Pure "*"(cx, numbers: &[Value]) [
        linearity: Linearity::Each,
        operator: Some(Operator::Multiply),
        cost: Cost::Small,
        expansion: Expansion::binary(&MULTIPLY, None, ZeroDivisor::Never),
        order: Order::Ignores
    ] {
        Multiply.fold(cx, 1, numbers, Overflow::Fails)
    }

    /// `x` divided by the others, or its reciprocal if it is alone. Integers give an exact ratio.
    #[example("[(/ 7 2) (/ 7 2.0)]" => "[7/2 3.5]")]
    Pure "/"(cx, x: Value, more: &[Value]) [
        linearity: Linearity::Only(0),
        operator: Some(Operator::Divide),
        cost: Cost::Small,
        expansion: Expansion::binary(&DIVIDE, Some(&RECIPROCAL), ZeroDivisor::IfExact)
    ] {
        Divide.fold_from(cx, 1, x, more, Overflow::Grows)
    }

    /// As `+`, but integers grow past 64 bits.
    #[example("(+' 9223372036854775807 1)" => "9223372036854775808N")]
    Pure "+'"(cx, numbers: &[Value]) [cost: Cost::Small] { Add.fold(cx, 0, numbers, Overflow::Grows) }

    /// As `-`, but integers grow past 64 bits.
    #[example("(-' -9223372036854775807 2)" => "-9223372036854775809N")]
    Pure "-'"(cx, x: Value, more: &[Value]) [cost: Cost::Small] { Subtract.fold_from(cx, 0, x, more, Overflow::Grows) }

    /// As `*`, but integers grow past 64 bits.
    #[example("(*' 4294967296 4294967296)" => "18446744073709551616N")]
    Pure "*'"(cx, numbers: &[Value]) [cost: Cost::Small] { Multiply.fold(cx, 1, numbers, Overflow::Grows) }

    /// One more than `x`.
    #[example("(inc 1)" => "2")]
    Pure "inc"(cx, x: Value) [
        linearity: Linearity::Joint,
        operator: Some(Operator::Inc),
        cost: Cost::Small,
        expansion: Expansion::unary(&INCREMENT)
    ] {
        add(cx, x, Value::int(1))
    }

    /// One less than `x`.
    #[example("(dec 1/2)" => "-1/2")]
    Pure "dec"(cx, x: Value) [
        linearity: Linearity::Joint,
        operator: Some(Operator::Dec),
        cost: Cost::Small,
        expansion: Expansion::unary(&DECREMENT)
    ] {
        add(cx, x, Value::int(-1))
    }

    /// As `inc`, but integers grow past 64 bits.
    #[example("(inc' 9223372036854775807)" => "9223372036854775808N")]
    Pure "inc'"(cx, x: Value) [cost: Cost::Small] { Add.apply(cx, x, Value::int(1), Overflow::Grows) }

    /// As `dec`, but integers grow past 64 bits.
    #[example("(dec' 1)" => "0")]
    Pure "dec'"(cx, x: Value) [cost: Cost::Small] { Add.apply(cx, x, Value::int(-1), Overflow::Grows) }

    /// The quotient, rounded toward zero.
    #[example("(quot -7 2)" => "-3")]
    Pure "quot"(cx, x: Value, divisor: Value) [
        cost: Cost::Small,
        expansion: Expansion::binary(&QUOTIENT, None, ZeroDivisor::Always)
    ] {
        Quotient.apply(cx, x, divisor, Overflow::Grows)
    }

    /// The remainder, with the sign of `x`.
    #[example("(rem -7 3)" => "-1")]
    Pure "rem"(cx, x: Value, divisor: Value) [
        cost: Cost::Small,
        expansion: Expansion::binary(&REMAINDER, None, ZeroDivisor::Always)
    ] {
        Remainder.apply(cx, x, divisor, Overflow::Grows)
    }

    /// The remainder, with the sign of `divisor`.
    #[example("(mod -7 3)" => "2")]
    Pure "mod"(cx, x: Value, divisor: Value) [
        operator: Some(Operator::Mod),
        cost: Cost::Small,
        expansion: Expansion::binary(&MODULUS, None, ZeroDivisor::Always)
    ] {
        Modulus.apply(cx, x, divisor, Overflow::Grows)
    }

    /// The size of `x`, as the same kind of number.
    #[example("(abs -1/2)" => "1/2")]
    Pure "abs"(cx, x: Value) [
        cost: Cost::Small,
        expansion: Expansion::unary(&primitive!((x) -> _ = x.abs(), derivative: [x.signum()]))
    ] {
        match (x.as_float(), x.as_int().and_then(i64::checked_abs)) {
            (Some(number), _) => Ok(Value::float(number.abs())),
            (_, Some(size)) => Ok(Value::int(size)),
            _ => exact(&cx.heap, x).map(|number| cx.heap.rational(&number.abs())),
        }
    }

    /// Whether the numbers rise.
    #[example("(< 1 2 3)" => "true")]
    Pure "<"(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::Less), cost: Cost::Small, expansion: comparison!((a, b) => a < b)
    ] {
        chain(&cx.heap, x, more, Ordering::is_lt)
    }

    /// Whether the numbers fall.
    #[example("(> 3 3)" => "false")]
    Pure ">"(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::Greater), cost: Cost::Small, expansion: comparison!((a, b) => a > b)
    ] {
        chain(&cx.heap, x, more, Ordering::is_gt)
    }

    /// Whether the numbers never fall.
    #[example("(<= 0 0.5 1)" => "true")]
    Pure "<="(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::LessOrEqual), cost: Cost::Small, expansion: comparison!((a, b) => a <= b)
    ] {
        chain(&cx.heap, x, more, Ordering::is_le)
    }

    /// Whether the numbers never rise.
    #[example("(>= 3 3 1)" => "true")]
    Pure ">="(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::GreaterOrEqual), cost: Cost::Small, expansion: comparison!((a, b) => a >= b)
    ] {
        chain(&cx.heap, x, more, Ordering::is_ge)
    }

    /// Whether the numbers are equal in size, whatever their kinds.
    #[example("(== 1 1.0)" => "true")]
    Pure "=="(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::EqualNumbers), cost: Cost::Small, expansion: comparison!((a, b) => a == b)
    ] {
        chain(&cx.heap, x, more, Ordering::is_eq)
    }

    /// The greatest of the numbers, unconverted.
    #[example("(max 3 2.5)" => "3")]
    Pure "max"(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::Max),
        cost: Cost::Small,
        expansion: Expansion::Extreme(&GREATER),
        order: Order::Ignores
    ] {
        extreme(&cx.heap, x, more, Ordering::Greater)
    }

    /// The least of the numbers, unconverted.
    #[example("(min 1/2 0.75)" => "1/2")]
    Pure "min"(cx, x: Value, more: &[Value]) [
        operator: Some(Operator::Min),
        cost: Cost::Small,
        expansion: Expansion::Extreme(&LESSER),
        order: Order::Ignores
    ] {
        extreme(&cx.heap, x, more, Ordering::Less)
    }

    /// Whether the number `x` is zero.
    #[example("(zero? 0.0)" => "true")]
    Pure "zero?"(cx, x: Value) [
        operator: Some(Operator::IsZero), cost: Cost::Small, expansion: comparison!((x) => x == 0.0)
    ] {
        sign(&cx.heap, x).map(|sign| Value::bool(sign == 0.0))
    }

    /// Whether the number `x` is above zero.
    #[example("(pos? 0)" => "false")]
    Pure "pos?"(cx, x: Value) [
        operator: Some(Operator::IsPositive), cost: Cost::Small, expansion: comparison!((x) => x > 0.0)
    ] {
        sign(&cx.heap, x).map(|sign| Value::bool(sign > 0.0))
    }

    /// Whether the number `x` is below zero.
    #[example("(neg? -1/2)" => "true")]
    Pure "neg?"(cx, x: Value) [
        operator: Some(Operator::IsNegative), cost: Cost::Small, expansion: comparison!((x) => x < 0.0)
    ] {
        sign(&cx.heap, x).map(|sign| Value::bool(sign < 0.0))
    }
}

/// A double with the sign of `number`, even if it is a ratio so small that it would round to zero.
#[inline]
fn sign(heap: &Heap, number: Value) -> Result<f64> {
    if !number.is_compound() {
        return double(heap, number);
    }
    exact(heap, number).map(|number| if number < BigRational::zero() { -1.0 } else { 1.0 })
}
