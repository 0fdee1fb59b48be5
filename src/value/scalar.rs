//! Strings and exact numbers.

use num_bigint::BigInt;
use num_integer::Integer;
use num_rational::BigRational;
use num_traits::ToPrimitive;

use super::{EXTRA_SHIFT, Heap, Tag, Value};

impl Value {
    /// `numerator / denominator` in its simplest form, if that is an immediate. The denominator must not be 0.
    pub fn ratio(numerator: i128, denominator: i128) -> Option<Value> {
        let divisor = numerator.gcd(&denominator) * denominator.signum();
        let (numerator, denominator) = (i64::try_from(numerator / divisor).ok()?, denominator / divisor);
        match denominator {
            1 => Some(Value::int(numerator)),
            _ if denominator >> (64 - EXTRA_SHIFT) != 0 => None,
            _ => Some(Value::immediate(Tag::Ratio, numerator as u64).with_extra(denominator as usize)),
        }
    }

    /// The numerator and denominator of an integer or ratio that is an immediate.
    #[inline]
    pub fn as_ratio(self) -> Option<(i64, i64)> {
        match self.tag() {
            Tag::Int => Some((self.bits as i64, 1)),
            Tag::Ratio => Some((self.bits as i64, self.extra() as i64)),
            _ => None,
        }
    }

    #[inline]
    pub fn is_number(self) -> bool {
        matches!(self.tag(), Tag::Int | Tag::Float | Tag::Ratio | Tag::Rational)
    }
}

impl Heap<'_> {
    /// Any number as a double.
    #[inline(always)]
    pub fn number(&self, value: Value) -> Option<f64> {
        value.as_float().or_else(|| value.as_int().map(|whole| whole as f64)).or_else(|| self.rounded_ratio(value))
    }

    #[inline(never)]
    fn rounded_ratio(&self, value: Value) -> Option<f64> {
        match value.as_ratio() {
            Some((numerator, denominator)) if numerator.unsigned_abs() < 1 << 53 => {
                Some(numerator as f64 / denominator as f64)
            }
            _ => self.exact(value)?.to_f64(),
        }
    }

    /// An integer or ratio of any size.
    pub fn exact(&self, value: Value) -> Option<BigRational> {
        if value.is(Tag::Rational) {
            let part = |index| BigInt::from_signed_bytes_be(&self.bytes(self.cells(value)[index]));
            return Some(BigRational::new_raw(part(0), part(1)));
        }
        value.as_ratio().map(|(numerator, denominator)| BigRational::new_raw(numerator.into(), denominator.into()))
    }

    /// The value of `number`, in its simplest form.
    pub fn rational(&mut self, number: &BigRational) -> Value {
        let small = number.numer().to_i64().zip(number.denom().to_i64());
        small.and_then(|(numerator, denominator)| Value::ratio(numerator.into(), denominator.into())).unwrap_or_else(
            || {
                let parts =
                    [number.numer(), number.denom()].map(|part| self.packed(Tag::Node, &part.to_signed_bytes_be()));
                self.alloc(Tag::Rational, &parts)
            },
        )
    }

    pub fn string(&mut self, text: &str) -> Value {
        self.packed(Tag::Str, text.as_bytes())
    }

    /// The text of a string.
    pub fn text(&self, value: Value) -> Option<String> {
        value.is(Tag::Str).then(|| String::from_utf8(self.bytes(value)).ok()).flatten()
    }

    /// Bytes are packed big-endian, so that the words sort as the bytes do.
    fn packed(&mut self, tag: Tag, bytes: &[u8]) -> Value {
        let start = self.top();
        self.push(Value::raw(bytes.len() as u64));
        for chunk in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.push(Value::raw(u64::from_be_bytes(word)));
        }
        self.finish(tag, start)
    }

    fn bytes(&self, packed: Value) -> Vec<u8> {
        let cells = self.cells(packed);
        let mut bytes: Vec<u8> = cells[1..].iter().flat_map(|word| word.bits.to_be_bytes()).collect();
        bytes.truncate(cells[0].bits as usize);
        bytes
    }
}
