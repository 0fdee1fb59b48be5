//! Kinds of number, conversions between them, and the bits of integers.

use num_bigint::BigInt;
use num_integer::Integer;
use num_rational::BigRational;
use num_traits::{FromPrimitive, ToPrimitive};

use super::arithmetic::exact;
use super::{Cost, Expansion, Linearity, Operator, builtins, inspects};
use crate::fault::Result;
use crate::math::primitive;
use crate::value::{Heap, Tag, Value};

fn is_integer(heap: &Heap, value: Value) -> bool {
    value.is(Tag::Int) || value.is(Tag::Rational) && heap.exact(value).is_some_and(|number| number.is_integer())
}

#[inline]
fn is_even(heap: &Heap, value: Value) -> Result<bool> {
    let big = || Some(heap.exact(value).filter(BigRational::is_integer)?.numer().is_even());
    value.as_whole().map(|whole| whole % 2 == 0).or_else(big).ok_or_else(|| heap.wrong("an integer", value))
}

/// A number rounded toward zero, or a character's code. Java's casts make NaN zero.
pub fn truncated(heap: &Heap, value: Value) -> Result<i64> {
    let whole = match (value.as_float(), value.tag()) {
        (Some(number), _) if number.is_nan() => Some(0),
        (Some(number), _) => number.to_i64(),
        (_, Tag::Int | Tag::Char) => Some(value.bits() as i64),
        _ => exact(heap, value)?.to_integer().to_i64(),
    };
    whole.ok_or_else(|| heap.wrong("a number that fits 64 bits", value))
}

fn part_of_ratio(heap: &mut Heap, ratio: Value, part: fn(&BigRational) -> &BigInt) -> Result<Value> {
    let number = heap.exact(ratio).ok_or_else(|| heap.wrong("a ratio", ratio))?;
    Ok(heap.rational(&part(&number).clone().into()))
}

fn fold_bits(heap: &Heap, first: i64, rest: &[Value], combine: fn(i64, i64) -> i64) -> Result<Value> {
    let bits = |&value: &Value| value.as_int().ok_or_else(|| heap.wrong("an integer", value));
    rest.iter().map(bits).try_fold(first, |total, next| Ok(combine(total, next?))).map(Value::int)
}

builtins! {
    /// Whether `x` is a number of any kind.
    #[example("(number? 1/2)" => "true")]
    Total "number?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_number()))
    }

    /// Whether `x` is an integer of any size.
    #[example("(integer? 2.0)" => "false")]
    Total "integer?"(cx, x: Value) { Ok(Value::bool(is_integer(&cx.heap, x))) }

    /// Whether `x` is an integer that fits 64 bits.
    #[example("(int? 2)" => "true")]
    Total "int?"(_, x: Value) { Ok(Value::bool(x.is(Tag::Int))) }

    /// Whether `x` is an integer above zero.
    #[example("(pos-int? 0)" => "false")]
    Total "pos-int?"(_, x: Value) { Ok(Value::bool(x.as_int().is_some_and(|whole| whole > 0))) }

    /// Whether `x` is an integer from zero up.
    #[example("(nat-int? 0)" => "true")]
    Total "nat-int?"(_, x: Value) { Ok(Value::bool(x.as_int().is_some_and(|whole| whole >= 0))) }

    /// Whether `x` is a double.
    #[example("(float? 2.0)" => "true")]
    Total "float?"(_, x: Value) { Ok(Value::bool(x.is(Tag::Float))) }

    /// Whether `x` is a ratio that is no integer.
    #[example("[(ratio? 1/2) (ratio? 4/2)]" => "[true false]")]
    Total "ratio?"(cx, x: Value) { Ok(Value::bool(x.is_number() && !x.is(Tag::Float) && !is_integer(&cx.heap, x))) }

    /// Whether `x` is an integer or a ratio.
    #[example("(rational? 0.5)" => "false")]
    Total "rational?"(_, x: Value) { Ok(Value::bool(x.is_number() && !x.is(Tag::Float))) }

    /// Whether the integer `n` is even.
    #[example("(even? 4)" => "true")]
    Pure "even?"(cx, n: Value) [operator: Some(Operator::IsEven), cost: Cost::Small] {
        is_even(&cx.heap, n).map(Value::bool)
    }

    /// Whether the integer `n` is odd.
    #[example("(odd? -3)" => "true")]
    Pure "odd?"(cx, n: Value) [operator: Some(Operator::IsOdd), cost: Cost::Small] {
        is_even(&cx.heap, n).map(|even| Value::bool(!even))
    }

    /// Whether the number `x` is neither infinite nor NaN.
    #[example("(finite? ##Inf)" => "false")]
    Pure "finite?"(_, x: f64) [cost: Cost::Small] { Ok(Value::bool(x.is_finite())) }

    /// Whether the number `x` is infinite.
    #[example("(infinite? (log 0))" => "true")]
    Pure "infinite?"(_, x: f64) [cost: Cost::Small] { Ok(Value::bool(x.is_infinite())) }

    /// Whether the number `x` is NaN.
    #[example("(NaN? (sqrt -1))" => "true")]
    Pure "NaN?"(_, x: f64) [cost: Cost::Small] { Ok(Value::bool(x.is_nan())) }

    /// `x` as a double.
    #[example("(double 1/4)" => "0.25")]
    Pure "double"(_, x: f64) [
        linearity: Linearity::Joint,
        cost: Cost::Small,
        expansion: Expansion::Real(&primitive!((x) -> _ = x, derivative: [1.0]))
    ] {
        Ok(Value::float(x))
    }

    /// A number rounded toward zero, or a character's code. It must fit 32 bits.
    #[example("[(int -3.9) (int \\a)]" => "[-3 97]")]
    Pure "int"(cx, x: Value) [cost: Cost::Small] {
        let whole = i32::try_from(truncated(&cx.heap, x)?);
        let too_large = |_| cx.heap.wrong("a number that fits 32 bits", x).help("use `long`");
        whole.map(|whole| Value::int(whole.into())).map_err(too_large)
    }

    /// As `int`, up to 64 bits.
    #[example("(long 3e10)" => "30000000000")]
    Pure "long"(cx, x: Value) [cost: Cost::Small] { truncated(&cx.heap, x).map(Value::int) }

    /// A number of any size rounded toward zero.
    #[example("(bigint 1e20)" => "100000000000000000000N")]
    Pure "bigint"(cx, x: Value) [cost: Cost::Small] {
        let whole = match x.as_float() {
            Some(number) => BigInt::from_f64(number).ok_or_else(|| cx.heap.wrong("a finite number", x))?,
            None => exact(&cx.heap, x)?.to_integer(),
        };
        Ok(cx.heap.rational(&whole.into()))
    }

    /// The character with a code.
    #[example("(char 97)" => "\\a")]
    Pure "char"(cx, code: Value) [cost: Cost::Small] {
        let letter = u32::try_from(truncated(&cx.heap, code)?).ok().and_then(char::from_u32);
        letter.map(Value::char).ok_or_else(|| cx.heap.wrong("the code of a character", code))
    }

    /// The top of a ratio in its lowest terms.
    #[example("(numerator 6/8)" => "3")]
    Pure "numerator"(cx, ratio: Value) [cost: Cost::Small] { part_of_ratio(&mut cx.heap, ratio, BigRational::numer) }

    /// The bottom of a ratio in its lowest terms.
    #[example("(denominator 6/8)" => "4")]
    Pure "denominator"(cx, ratio: Value) [cost: Cost::Small] { part_of_ratio(&mut cx.heap, ratio, BigRational::denom) }

    /// The nearest integer, with halves going up.
    #[example("[(round 2.5) (round -2.5)]" => "[3 -2]")]
    Pure "round"(cx, x: Value) [cost: Cost::Small] {
        match x.as_float() {
            Some(number) => Ok(Value::int(number.floor() as i64 + i64::from(number - number.floor() >= 0.5))),
            None if x.is(Tag::Int) => Ok(x),
            None => {
                let number = exact(&cx.heap, x)?;
                let nearest = (number.numer() * 2_u8 + number.denom()).div_floor(&(number.denom() * 2_u8));
                Ok(cx.heap.rational(&nearest.into()))
            }
        }
    }

    /// The bits that are set in every integer.
    #[example("(bit-and 12 10)" => "8")]
    Pure "bit-and"(cx, x: i64, more: &[Value]) [cost: Cost::Small] { fold_bits(&cx.heap, x, more, |a, b| a & b) }

    /// The bits that are set in any integer.
    #[example("(bit-or 12 10)" => "14")]
    Pure "bit-or"(cx, x: i64, more: &[Value]) [cost: Cost::Small] { fold_bits(&cx.heap, x, more, |a, b| a | b) }

    /// The bits that are set in an odd number of the integers.
    #[example("(bit-xor 12 10)" => "6")]
    Pure "bit-xor"(cx, x: i64, more: &[Value]) [cost: Cost::Small] { fold_bits(&cx.heap, x, more, |a, b| a ^ b) }

    /// `x` with every bit flipped.
    #[example("(bit-not 0)" => "-1")]
    Pure "bit-not"(_, x: i64) [cost: Cost::Small] { Ok(Value::int(!x)) }

    /// `x` with its bits moved `n` places up.
    #[example("(bit-shift-left 1 10)" => "1024")]
    Pure "bit-shift-left"(_, x: i64, n: i64) [cost: Cost::Small] { Ok(Value::int(x.wrapping_shl(n as u32))) }

    /// `x` with its bits moved `n` places down, keeping its sign.
    #[example("(bit-shift-right -8 1)" => "-4")]
    Pure "bit-shift-right"(_, x: i64, n: i64) [cost: Cost::Small] { Ok(Value::int(x.wrapping_shr(n as u32))) }

    /// Whether bit `n` of `x` is set.
    #[example("(bit-test 5 2)" => "true")]
    Pure "bit-test"(_, x: i64, n: i64) [cost: Cost::Small] { Ok(Value::bool(x.wrapping_shr(n as u32) & 1 == 1)) }
}
