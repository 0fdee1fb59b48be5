//! Standard normal draws by the ziggurat method (Marsaglia and Tsang 2000).
//!
//! `rand_distr` has the same method, but in one function that is too large to inline. Here the usual case stands apart,
//! which takes a third off the time of a column of draws.

use std::sync::LazyLock;

use rand::RngExt;

use super::{exp, ln};
use crate::random::Rng;

const LAYERS: usize = 1024;

/// Where the tail starts, and the area that this gives each layer.
const TAIL: f64 = 4.038_849_846_109_504;
const AREA: f64 = 0.001_226_324_646_353_088;

/// The half width of each layer from the lowest, and then 0. The lowest is widened to stand for the tail too.
static WIDTHS: LazyLock<[f64; LAYERS + 1]> = LazyLock::new(|| {
    let (mut widths, mut height) = ([0.0; LAYERS + 1], bell(TAIL));
    (widths[0], widths[1]) = (AREA / height, TAIL);
    for layer in 2..LAYERS {
        height += AREA / widths[layer - 1];
        widths[layer] = (-2.0 * ln(height)).sqrt();
    }
    widths
});

fn bell(x: f64) -> f64 {
    exp(-0.5 * x * x)
}

#[inline(always)]
pub fn standard_normal(rng: &mut Rng) -> f64 {
    let widths = &*WIDTHS;
    let bits: u64 = rng.random();
    let layer = bits as usize % LAYERS;
    let x = (bits as i64 >> 11) as f64 * f64::EPSILON * widths[layer];
    if x.abs() < widths[layer + 1] {
        return x;
    }
    // Lending the generator itself would keep it in memory in the usual case too.
    let mut lent = rng.clone();
    let x = at_the_edge(layer, x, &mut lent);
    *rng = lent;
    x
}

#[cold]
#[inline(never)]
fn at_the_edge(layer: usize, x: f64, rng: &mut Rng) -> f64 {
    if layer == 0 {
        loop {
            let [excess, bar] = [(); 2].map(|()| -ln(1.0 - rng.random::<f64>()));
            if (excess / TAIL).powi(2) < 2.0 * bar {
                return (TAIL + excess / TAIL).copysign(x);
            }
        }
    }
    let height = bell(WIDTHS[layer]) + AREA / WIDTHS[layer] * rng.random::<f64>();
    if height < bell(x) { x } else { standard_normal(rng) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layer_has_one_area() {
        let tail = (std::f64::consts::PI / 2.0).sqrt() * libm::erfc(TAIL / 2_f64.sqrt());
        let top = WIDTHS[LAYERS - 1];
        for area in [TAIL * bell(TAIL) + tail, top * (1.0 - bell(top))] {
            assert!((area / AREA - 1.0).abs() < 1e-10, "{area}");
        }
    }

    #[test]
    fn draws_fill_the_centre_the_edges_and_the_tails() {
        const DRAWS: f64 = 2e7;
        let (mut rng, mut counts) = (crate::random::stream(1, &[]), [0.0; 80]);
        for _ in 0..DRAWS as usize {
            counts[((standard_normal(&mut rng) * 8.0 + 40.0) as usize).min(79)] += 1.0;
        }
        let below = |bin: usize| 0.5 * libm::erfc((40.0 - bin as f64) / 8.0 / 2_f64.sqrt());
        for (bin, count) in counts.iter().enumerate().take(79).skip(1) {
            let expected = DRAWS * (below(bin + 1) - below(bin));
            assert!((count - expected).abs() < 4.5 * expected.sqrt(), "bin {bin}: {count} for {expected}");
        }
    }
}
