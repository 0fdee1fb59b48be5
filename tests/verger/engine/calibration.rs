//! Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018), and the bias of the evidence.
//!
//! Where the truth is drawn from the prior and the data from the truth, the truth's rank among posterior draws is uniform.

use verger::rand::rngs::StdRng;
use verger::rand::{RngExt, SeedableRng};
use verger::{Backend, Datum, Options};

use super::{SAMPLERS, compile, infer, mean_and_error, on, on_the_filter};

const TRIALS: usize = 240;
/// The draws that the truth is ranked among.
pub const RIVALS: usize = 7;
/// A chi-square with 7 degrees of freedom passes this once in 10,000 times.
pub const CHI_SQUARE_LIMIT: f64 = 29.9;

/// The number of draws, their supports and the number of observations all vary from run to run.
const MODEL: &str = "
(defquery regimes []
  (let [rate (sample (uniform-continuous 0.1 0.9))
        shifts (repeatedly (sample (uniform-discrete 1 4)) #(sample (normal 0 1)))
        level (reduce (fn [level y]
                        (let [level (if (sample (flip rate)) (nth shifts (sample (uniform-discrete 0 (count shifts)))) level)]
                          (observe (normal level 0.7) y)
                          (when (< level 0) (factor 0))
                          level))
                      0.0 readings)]
    (predict :rate rate)
    (predict :count (count shifts))
    (predict :first (first shifts))
    (predict :level level)
    (predict :misfit (abs (- level (last readings))))))";

pub fn normal(rng: &mut StdRng) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * rng.random::<f64>()).cos()
}

/// The true value of each prediction, and the readings.
fn simulate(rng: &mut StdRng) -> ([f64; 5], [f64; 3]) {
    let rate = rng.random_range(0.1..0.9);
    let shifts: Vec<f64> = (0..rng.random_range(1..4)).map(|_| normal(rng)).collect();
    let mut level = 0.0;
    let readings = [(); 3].map(|()| {
        level = if rng.random_bool(rate) { shifts[rng.random_range(0..shifts.len())] } else { level };
        level + 0.7 * normal(rng)
    });
    ([rate, shifts.len() as f64, shifts[0], level, (level - readings[2]).abs()], readings)
}

#[test]
fn the_truth_has_a_uniform_rank_on_every_sampler() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut ranks = [[[0_usize; RIVALS + 1]; 5]; SAMPLERS.len()];
    for seed in 0..TRIALS as u64 {
        let (truths, readings) = simulate(&mut rng);
        let model = compile(&format!("(def readings {readings:?}) {MODEL}"));
        for (backend, ranks) in SAMPLERS.into_iter().zip(&mut ranks) {
            let (samples, particles, warmup) = match backend {
                Backend::Rejection => (RIVALS, 0, 0),
                Backend::Mh => (300 * RIVALS, 0, 500),
                Backend::Tempering => (20 * RIVALS, 0, 0),
                Backend::Nuts => (20 * RIVALS, 0, 60),
                Backend::Pimh | Backend::Pgibbs => (20 * RIVALS, 8, 30),
                _ => (1400, 1400, 0),
            };
            let sizes =
                Options { samples: Some(samples), particles: Some(particles), warmup: Some(warmup), ..on(backend) };
            let draws = infer(&model, &Options { seed, chains: Some(1), draws: true, ..sizes }).draws.unwrap();
            for (quantity, (truth, ranks)) in truths.iter().zip(ranks).enumerate() {
                let rivals =
                    draws.iter().step_by(samples / RIVALS).map(|draw| draw.predictions[quantity].1.as_f64().unwrap());
                let (under, tied) = rivals.fold((0, 0), |(under, tied), rival| {
                    (under + usize::from(rival < *truth), tied + usize::from(rival == *truth))
                });
                ranks[under + rng.random_range(0..=tied)] += 1;
            }
        }
    }
    let expected = TRIALS as f64 / (RIVALS + 1) as f64;
    for (backend, ranks) in SAMPLERS.into_iter().zip(ranks) {
        for (quantity, ranks) in ranks.iter().enumerate() {
            let chi_square: f64 = ranks.iter().map(|&count| (count as f64 - expected).powi(2) / expected).sum();
            assert!(chi_square < CHI_SQUARE_LIMIT, "{backend}, prediction {quantity}: {ranks:?}");
        }
    }
}

/// Runs observe unequally often, leave early and die, and the light ones are those that the end favours.
const UNEVEN: &str = "
(defquery uneven []
  (loop [total 0, step 0]
    (let [throw (sample (discrete [8 3 1])), total (+ total throw)]
      (condition (not= total 5))
      (when (odd? total) (observe (flip 0.4) true))
      (observe (flip (if (= throw 2) 0.3 0.8)) true)
      (if (or (= step 4) (and (= throw 1) (= step 2)))
        (do (factor (* 0.8 total)) (> total 3))
        (recur total (inc step))))))";

/// The evidence from here on, and its part in which the result is true.
fn uneven(total: usize, step: usize) -> [f64; 2] {
    let mut sums = [0.0; 2];
    for (throw, prior) in [8.0 / 12.0, 3.0 / 12.0, 1.0 / 12.0].into_iter().enumerate() {
        let total = total + throw;
        let weight = prior * f64::from(total != 5) * [1.0, 0.4][total % 2] * [0.8, 0.8, 0.3][throw];
        let last = (0.8 * total as f64).exp();
        let ends = step == 4 || (throw, step) == (1, 2);
        let rest = if ends { [last, last * f64::from(total > 3)] } else { uneven(total, step + 1) };
        sums = [0, 1].map(|part| sums[part] + weight * rest[part]);
    }
    sums
}

#[test]
fn pruning_and_resampling_leave_the_evidence_unbiased() {
    let (model, truths) = (compile(UNEVEN), uneven(0, 0));
    for (backend, particles) in
        [(Backend::Marginal, 1), (Backend::Marginal, 2), (Backend::Marginal, 4), (Backend::Smc, 2), (Backend::Smc, 7)]
    {
        let sizes = Options { backend, particles: Some(particles), ..on_the_filter() };
        let estimate = |seed| match model.infer(&Options { seed, ..sizes.clone() }, &()) {
            Ok(answer) => {
                assert!(!answer.exact, "{backend} with {particles}");
                let evidence = answer.log_evidence.unwrap().exp();
                [evidence, evidence * answer.predictions[0].probability(&Datum::Bool(true)).unwrap()]
            }
            Err(_) => [0.0; 2],
        };
        let estimates: Vec<_> = (0..10_000).map(estimate).collect();
        for (part, truth) in truths.into_iter().enumerate() {
            let (mean, error) = mean_and_error(estimates.iter().map(|estimate| estimate[part]));
            assert!(
                (mean - truth).abs() < 4.0 * error && error < 0.1 * truth,
                "{backend} with {particles}: {mean} ± {error} for {truth}"
            );
        }
    }
}
