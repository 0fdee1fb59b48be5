//! The mean autocovariance of some equally long series, each with a mean of zero.

use std::cell::RefCell;
use std::sync::Arc;

use rustfft::algorithm::Radix4;
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, Length};

/// A Fourier transform, which gives every lag, costs about as much as this many dot products.
const LAGS_PER_TRANSFORM: usize = 600;
/// Multiplying two jumps costs about as much as this many terms of a dot product.
const TERMS_PER_PAIR: f64 = 12.0;

/// Chains that mix need only their first lags, so each is found when it is asked for, in the cheapest of three ways.
pub(super) struct Autocovariance {
    /// An even number of series, end to end.
    draws: Vec<f32>,
    length: usize,
    /// The sums of products at the first lags.
    known: Vec<f64>,
    /// The share of draws that differ from the one before.
    busyness: Option<f64>,
}

impl Autocovariance {
    pub(super) fn new(draws: Vec<f32>, length: usize) -> Autocovariance {
        Autocovariance { draws, length, known: Vec::new(), busyness: None }
    }

    /// Lags must be asked for in order, from 0.
    pub(super) fn at(&mut self, lag: usize) -> f64 {
        if lag == self.known.len() {
            let wanted = (4 * lag).max(256).min(self.length);
            let cost_by_jumps = if lag == 0 { f64::INFINITY } else { TERMS_PER_PAIR * self.busyness().powi(2) };
            if cost_by_jumps < 1.0 && cost_by_jumps * (wanted as f64) < LAGS_PER_TRANSFORM as f64 {
                self.known = products_by_jumps(&self.draws, self.length, wanted);
            } else if lag < LAGS_PER_TRANSFORM {
                self.known.push(self.draws.chunks(self.length).map(|series| dot(series, &series[lag..])).sum());
            } else {
                self.known = products_by_spectrum(&self.draws, self.length);
            }
        }
        self.known[lag] / self.draws.len() as f64
    }

    fn busyness(&mut self) -> f64 {
        let draws = &self.draws;
        let changes = || draws.iter().zip(&draws[1..]).filter(|(draw, next)| draw != next).count();
        *self.busyness.get_or_insert_with(|| changes() as f64 / draws.len() as f64)
    }
}

/// The sums of products at the first `count` lags. Their second differences are those of the jumps, which are few.
fn products_by_jumps(draws: &[f32], length: usize, count: usize) -> Vec<f64> {
    let (mut of_jumps, mut squares, mut jumps) = (vec![0.0; count], 0.0, Vec::new());
    for series in draws.chunks(length) {
        let (mut place, mut level) = (0, 0.0);
        jumps.clear();
        for stretch in series.chunk_by(|a, b| a == b) {
            let value = f64::from(stretch[0]);
            jumps.push((place, value - level));
            squares += value * value * stretch.len() as f64;
            (place, level) = (place + stretch.len(), value);
        }
        jumps.push((place, -level));
        for (first, &(start, size)) in jumps.iter().enumerate() {
            for &(end, other) in &jumps[first..] {
                let Some(sum) = of_jumps.get_mut(end - start) else { break };
                *sum += size * other;
            }
        }
    }
    let (mut sum, mut slope) = (squares, of_jumps[0] / 2.0);
    let step = |bend: f64| {
        slope -= bend;
        let next = sum + slope;
        std::mem::replace(&mut sum, next)
    };
    of_jumps.into_iter().map(step).collect()
}

/// Over the length of `b`, which is the shorter.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn dot(a: &[f32], b: &[f32]) -> f64 {
    const LANES: usize = 32;
    let mut total = 0.0;
    // Short sums keep single precision's rounding small.
    for (a, b) in a[..b.len()].chunks(LANES * 256).zip(b.chunks(LANES * 256)) {
        let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let mut sums = [0.0f32; LANES];
        for (a, b) in a_blocks.iter().zip(b_blocks) {
            for lane in 0..LANES {
                sums[lane] += a[lane] * b[lane];
            }
        }
        let rest = a_rest.iter().zip(b_rest).map(|(a, b)| a * b);
        total += f64::from(sums.into_iter().sum::<f32>() + rest.sum::<f32>());
    }
    total
}

/// The sums of products at every lag, from the power spectrum. Two real series travel as one complex series.
fn products_by_spectrum(draws: &[f32], length: usize) -> Vec<f64> {
    let size = (2 * length).next_power_of_two();
    let transform = transform_of(size);
    let mut scratch = vec![Complex::default(); transform.get_inplace_scratch_len()];
    let mut power = vec![Complex::default(); size];
    for pair in draws.chunks(2 * length) {
        let (real, imaginary) = pair.split_at(length);
        let mut series: Vec<_> =
            real.iter().zip(imaginary).map(|(&re, &im)| Complex::new(re.into(), im.into())).collect();
        series.resize(size, Complex::default());
        transform.process_with_scratch(&mut series, &mut scratch);
        power.iter_mut().zip(&series).for_each(|(sum, wave)| *sum += wave.norm_sqr());
    }
    // The spectrum is real, so its transform and its inverse transform have the same real part.
    transform.process_with_scratch(&mut power, &mut scratch);
    // The transform's sines are the platform's, so its last bits are rounded away. Single precision's are left.
    let unit = libm::ldexp(1.0, libm::frexp(power[0].re).1 - f32::MANTISSA_DIGITS as i32);
    power[..length].iter().map(|sum| (sum.re / unit).round() * unit / size as f64).collect()
}

/// The series of one answer are equally long, so the last plan is kept. A planner would choose by the processor.
fn transform_of(size: usize) -> Arc<Radix4<f64>> {
    thread_local!(static LAST: RefCell<Option<Arc<Radix4<f64>>>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| {
        last.take_if(|transform| transform.len() != size);
        last.get_or_insert_with(|| Arc::new(Radix4::new(size, FftDirection::Forward))).clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_ways_agree() {
        let draws: Vec<f32> = (0..1400).map(|step| ((step / 3 + step / 7) * 37 % 11 - 5) as f32).collect();
        let (by_jumps, by_spectrum) = (products_by_jumps(&draws, 700, 700), products_by_spectrum(&draws, 700));
        for lag in 0..700 {
            let direct: f64 = draws.chunks(700).map(|series| dot(series, &series[lag..])).sum();
            assert_eq!(by_jumps[lag], direct, "at {lag}");
            assert!((by_spectrum[lag] - direct).abs() < 1e-8, "at {lag}");
        }
    }
}
