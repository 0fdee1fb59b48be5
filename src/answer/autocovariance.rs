//! The mean autocovariance of some equally long series, each with a mean of zero.

use std::f64::consts::TAU;

use nalgebra::Complex;

/// Chains that mix need only their first lags, which dot products give sooner than a Fourier transform gives all.
const DIRECT_LAGS: usize = 600;

pub(super) struct Autocovariance {
    /// An even number of series, end to end.
    draws: Vec<f32>,
    length: usize,
    all_lags: Option<Vec<f64>>,
}

impl Autocovariance {
    pub(super) fn new(draws: Vec<f32>, length: usize) -> Autocovariance {
        Autocovariance { draws, length, all_lags: None }
    }

    pub(super) fn at(&mut self, lag: usize) -> f64 {
        let sum = if lag < DIRECT_LAGS {
            self.draws.chunks(self.length).map(|series| dot(series, &series[lag..])).sum()
        } else {
            self.all_lags.get_or_insert_with(|| lagged_products(&self.draws, self.length))[lag]
        };
        sum / self.draws.len() as f64
    }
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
fn lagged_products(draws: &[f32], length: usize) -> Vec<f64> {
    let size = (2 * length).next_power_of_two();
    let turns: Vec<_> = (0..size / 2).map(|step| Complex::cis(-TAU * step as f64 / size as f64)).collect();
    let mut power = vec![Complex::default(); size];
    for pair in draws.chunks(2 * length) {
        let (real, imaginary) = pair.split_at(length);
        let mut series: Vec<_> =
            real.iter().zip(imaginary).map(|(&re, &im)| Complex::new(re.into(), im.into())).collect();
        series.resize(size, Complex::default());
        fourier(&mut series, &turns);
        power.iter_mut().zip(&series).for_each(|(sum, wave)| *sum += wave.norm_sqr());
    }
    // The spectrum is real, so its transform and its inverse transform have the same real part.
    fourier(&mut power, &turns);
    power[..length].iter().map(|sum| sum.re / size as f64).collect()
}

/// Cooley and Tukey's transform, in place, of a series whose length is a power of two.
fn fourier(series: &mut [Complex<f64>], turns: &[Complex<f64>]) {
    let bits = series.len().trailing_zeros();
    for index in 0..series.len() {
        let mirrored = index.reverse_bits() >> (usize::BITS - bits);
        if index < mirrored {
            series.swap(index, mirrored);
        }
    }
    for half in (0..bits).map(|level| 1 << level) {
        for block in series.chunks_mut(2 * half) {
            let (evens, odds) = block.split_at_mut(half);
            for ((even, odd), turn) in evens.iter_mut().zip(odds).zip(turns.iter().step_by(turns.len() / half)) {
                let turned = *odd * turn;
                (*even, *odd) = (*even + turned, *even - turned);
            }
        }
    }
}
