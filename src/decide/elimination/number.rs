//! The numbers that an elimination works in: doubles, or numbers with a wider range.

use std::ops::{Add, DerefMut, Div, Mul};

use crate::math::{Buffer, Scaled, exp_each, ln};

/// What sums over paths are held in.
pub trait Number: Copy + Send + Sync + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    type Many: DerefMut<Target = [Self]> + Send + Sync;

    const ZERO: Self;
    const CAN_BE_NEGATIVE: bool;

    fn zeros(count: usize) -> Self::Many;

    fn of(number: f64) -> Self;

    fn of_logs(logs: &[f64]) -> Vec<Self>;

    fn plain(self) -> f64;

    fn ln(self) -> f64;

    fn is_zero(self) -> bool;

    /// Whether it is positive, and so far inside the range that no term of it that matters can have left that.
    fn is_precise(self) -> bool;

    /// Adds this times each of `terms` to its lane of `sums`.
    fn add_times<const N: usize>(self, terms: &[Self; N], sums: &mut [Self; N]);
}

impl Number for f64 {
    type Many = Buffer;

    const ZERO: f64 = 0.0;
    const CAN_BE_NEGATIVE: bool = true;

    fn zeros(count: usize) -> Buffer {
        Buffer::zeros(count)
    }

    fn of(number: f64) -> f64 {
        number
    }

    fn of_logs(logs: &[f64]) -> Vec<f64> {
        let mut numbers = logs.to_vec();
        exp_each(&mut numbers);
        numbers
    }

    fn plain(self) -> f64 {
        self
    }

    fn ln(self) -> f64 {
        ln(self)
    }

    fn is_zero(self) -> bool {
        self == 0.0
    }

    fn is_precise(self) -> bool {
        (1e-240..1e60).contains(&self)
    }

    #[inline(always)]
    fn add_times<const N: usize>(self, terms: &[f64; N], sums: &mut [f64; N]) {
        let mut added = *sums;
        for lane in 0..N {
            added[lane] += self * terms[lane];
        }
        *sums = added;
    }
}

impl Number for Scaled {
    type Many = Vec<Scaled>;

    const ZERO: Scaled = Scaled::ZERO;
    const CAN_BE_NEGATIVE: bool = false;

    fn zeros(count: usize) -> Vec<Scaled> {
        vec![Scaled::ZERO; count]
    }

    fn of(number: f64) -> Scaled {
        Scaled::of(number)
    }

    fn of_logs(logs: &[f64]) -> Vec<Scaled> {
        logs.iter().map(|&log| Scaled::of_log(log)).collect()
    }

    fn plain(self) -> f64 {
        Scaled::plain(self)
    }

    fn ln(self) -> f64 {
        Scaled::ln(self)
    }

    fn is_zero(self) -> bool {
        self.fraction == 0.0
    }

    fn is_precise(self) -> bool {
        self.is_ordinary()
    }

    #[inline(always)]
    fn add_times<const N: usize>(self, terms: &[Scaled; N], sums: &mut [Scaled; N]) {
        for (sum, &term) in sums.iter_mut().zip(terms) {
            *sum += self * term;
        }
    }
}
