//! The numbers that a parameter may be.

use crate::fault::{Fault, Result};
use crate::math::{Column, all_rows};
use crate::value::{Heap, Value};

/// Below this, every integer is a double.
pub const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

/// The greatest shape, and the greatest draw of a positive number. It leaves room to multiply by a log.
pub const LARGEST: f64 = 1e300;

#[derive(Clone, Copy, PartialEq)]
pub enum Domain {
    Finite,
    Positive,
    NonNegative,
    /// Positive, and at most [`LARGEST`].
    Shape,
    Probability,
    /// A probability above 0.
    Chance,
    Integer,
    /// An integer from 0.
    Count,
}

/// Whether `x` is a finite whole number.
#[inline(always)]
pub fn is_whole(x: f64) -> bool {
    x.abs() < f64::INFINITY && (x.abs() >= EXACT_INTEGERS || x as i64 as f64 == x)
}

impl Domain {
    #[inline(always)]
    pub fn holds(self, x: f64) -> bool {
        // Two plain comparisons vectorise, where a test for infinity does not.
        match self {
            Domain::Finite => (f64::MIN..=f64::MAX).contains(&x),
            Domain::Positive => (x > 0.0) & (x <= f64::MAX),
            Domain::NonNegative => (0.0..=f64::MAX).contains(&x),
            Domain::Shape => (x > 0.0) & (x <= LARGEST),
            Domain::Probability => (0.0..=1.0).contains(&x),
            Domain::Chance => (x > 0.0) & (x <= 1.0),
            Domain::Integer => is_whole(x) && x.abs() < EXACT_INTEGERS,
            Domain::Count => is_whole(x) && (0.0..EXACT_INTEGERS).contains(&x),
        }
    }

    /// Whether it holds for each of the first `rows` rows.
    pub fn holds_each(self, column: Column, rows: usize) -> bool {
        // The commonest have loops of their own, in which the domain is a constant.
        match (self, column) {
            (_, Column::Same(x)) => self.holds(x),
            (Domain::Finite, _) => all_rows([column], rows, |[x]| Domain::Finite.holds(x)),
            (Domain::Positive, _) => all_rows([column], rows, |[x]| Domain::Positive.holds(x)),
            (Domain::Probability, _) => all_rows([column], rows, |[x]| Domain::Probability.holds(x)),
            _ => all_rows([column], rows, |[x]| self.holds(x)),
        }
    }

    /// `value` as the parameter called `name`.
    #[inline(always)]
    pub fn read(self, heap: &Heap, value: Value, name: &str) -> Result<f64> {
        heap.number(value).filter(|&x| self.holds(x)).ok_or_else(|| self.refusal(heap, value, name))
    }

    #[cold]
    #[inline(never)]
    fn refusal(self, heap: &Heap, value: Value, name: &str) -> Fault {
        let Some(x) = heap.number(value) else { return heap.wrong(&format!("a number for {name}"), value) };
        let wanted = match self {
            Domain::Probability => format!("a probability {name} from 0 to 1"),
            Domain::Chance => format!("a probability {name} above 0 and at most 1"),
            _ if !x.is_finite() => format!("a finite {name}"),
            Domain::Shape if x > 0.0 => format!("{name} to be at most {LARGEST:e}"),
            Domain::Integer | Domain::Count if x.abs() >= EXACT_INTEGERS => format!("{name} to be within 2^53 of 0"),
            Domain::Integer => format!("an integer for {name}"),
            Domain::Count => format!("an integer from 0 for {name}"),
            Domain::NonNegative => format!("a non-negative {name}"),
            Domain::Finite | Domain::Positive | Domain::Shape => format!("a positive {name}"),
        };
        let fault = heap.wrong(&wanted, value);
        match self {
            _ if x.is_infinite() => fault.help("if a draw has made it overflow, give that draw a narrower prior"),
            Domain::Positive | Domain::Shape if x < 0.0 => {
                fault.help(format!("if the {name} is drawn, give it a prior on positive numbers, such as (gamma 2 1)"))
            }
            Domain::Probability if x > 1.0 => fault.help("to weigh a run by any amount, use (factor log-weight)"),
            _ => fault,
        }
    }
}
