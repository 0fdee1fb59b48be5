//! Sines and hyperbolic tangents with no branch or call, for loops over columns. Each is good to a few units in the last
//! place.

use std::f64::consts::FRAC_2_PI;

use super::{Column, Elementary, Polynomial, all_rows, fill_rows};

/// Half of pi in three parts, each of which is what the ones before it leave.
const HALF_PI: [f64; 3] = [std::f64::consts::FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
/// Past this many radians, those parts are too few to find the place in a turn.
const LARGEST_ANGLE: f64 = 1e9;
/// Adding this rounds a small double to an integer, which is left in the low bits of the sum.
const ROUNDER: f64 = (3_u64 << 51) as f64;

/// The sum over `k` of `square^k / (2k + first)!`, as far as it counts for a square of at most 1 in size.
#[inline(always)]
fn factorial_series<const FIRST: u32>(square: f64) -> f64 {
    let coefficients = const {
        let mut coefficients = [1.0; 10];
        let mut term = 1;
        while term < coefficients.len() {
            let order = (2 * term as u32 + FIRST) as f64;
            coefficients[term] = coefficients[term - 1] / (order * (order - 1.0));
            term += 1;
        }
        coefficients
    };
    let mut sum = 0.0_f64;
    for term in (0..coefficients.len()).rev() {
        sum = sum.mul_add(square, coefficients[term]);
    }
    sum
}

/// The sine of `x` plus some quarter turns, by Cody and Waite's reduction.
#[inline(always)]
fn shifted_sine(x: f64, quarter_turns: u64) -> f64 {
    let rounded = x.mul_add(FRAC_2_PI, ROUNDER);
    let turns = ROUNDER - rounded;
    let reduced = turns.mul_add(HALF_PI[2], turns.mul_add(HALF_PI[1], turns.mul_add(HALF_PI[0], x)));
    let quadrant = rounded.to_bits().wrapping_add(quarter_turns);
    let sine = reduced * factorial_series::<1>(-reduced * reduced);
    let cosine = factorial_series::<0>(-reduced * reduced);
    let size = if quadrant & 1 == 0 { sine } else { cosine };
    if quadrant & 2 == 0 { size } else { -size }
}

/// Fills `results` with the sine of each angle plus `QUARTER_TURNS`, or with `exact` of each if one is too large.
pub fn sine_each<const QUARTER_TURNS: u64>(angles: Column, results: &mut [f64], exact: fn(f64) -> f64) {
    if all_rows([angles], results.len(), |[x]| x.abs() < LARGEST_ANGLE) {
        fill_rows(
            [angles],
            results,
            #[inline(always)]
            |[x]| shifted_sine(x, QUARTER_TURNS),
        );
    } else {
        results.iter_mut().enumerate().for_each(|(row, result)| *result = exact(angles.at(row)));
    }
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    // Near 0 the exponential would cancel against 1, so the ratio of the two series serves there.
    let growth = Polynomial::exp(2.0 * x.abs().min(20.0));
    let is_far = x.abs() > 0.5;
    let above = if is_far { (growth - 1.0).copysign(x) } else { x * factorial_series::<1>(x * x) };
    let below = if is_far { growth + 1.0 } else { factorial_series::<0>(x * x) };
    above / below
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    fn assert_close(x: f64, got: f64, wanted: f64) {
        let close = got.to_bits().abs_diff(wanted.to_bits()) <= 4;
        assert!(close || got == wanted || got.is_nan() && wanted.is_nan(), "{x:e}: {got:e} for {wanted:e}");
    }

    #[test]
    fn columns_agree_with_the_scalar_functions() {
        let mut rng = crate::random::stream(1, &[]);
        let near_turns: Vec<f64> = (0..500).map(|turn| f64::from(turn) * HALF_PI[0]).collect();
        let extreme = vec![0.0, 1e-300, 0.3, 1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        let random = [1e-3, 2.0, 30.0, 1e8].map(|size| (0..20_000).map(|_| rng.random_range(-size..size)).collect());
        for points in random.into_iter().chain([near_turns, extreme]) {
            let (mut sines, mut cosines) = (points.clone(), points.clone());
            sine_each::<0>(Column::Each(&points), &mut sines, libm::sin);
            sine_each::<1>(Column::Each(&points), &mut cosines, libm::cos);
            for (row, &x) in points.iter().enumerate() {
                assert_close(x, sines[row], libm::sin(x));
                assert_close(x, cosines[row], libm::cos(x));
                assert_close(x, tanh(x), libm::tanh(x));
            }
        }
    }
}
