//! A walk on several doubles at once, shaped by their covariance in warm-up (Haario, Saksman and Tamminen 2001).
//!
//! One site at a time crawls along a ridge, such as that of a slope and an intercept on inputs far from zero.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;
use rand_distr::StandardNormal;
use rustc_hash::FxHashMap;

use super::proposal::Tuned;
use super::trace::Site;
use crate::random::Rng;
use crate::value::Value;

const MOST_SITES: usize = 24;
/// The move is made only once two sites have been seen to be more correlated than this.
const LEAST_CORRELATION: f64 = 0.7;
const GREATEST_CHANCE: f64 = 0.4;
const TARGET_ACCEPTANCE: f64 = 0.25;
/// The runs in the first window. Each is a third longer than the last, and forgets it.
const FIRST_WINDOW: usize = 40;

pub struct Joint {
    /// The place in the run, and the instruction, of each site that it moves.
    sites: Vec<(usize, u32)>,
    /// The Cholesky factor of the covariance, once the move is in use.
    shape: Option<DMatrix<f64>>,
    /// About as often as its sites would be moved one at a time.
    chance: f64,
    log_scale: Tuned,
    shifts: DVector<f64>,
    /// The values of the sites in each run of this window.
    seen: Vec<f64>,
    window: usize,
    steps: usize,
}

impl Joint {
    /// The move on the first few doubles of a run.
    pub fn over(sites: &[Site]) -> Joint {
        let all = sites.len();
        let mut draws = FxHashMap::<u32, usize>::default();
        sites.iter().for_each(|site| *draws.entry(site.pc).or_default() += 1);
        // A long series is correlated too, but moving a few of its states at once gains little and costs much.
        let doubles = sites.iter().enumerate().filter(|(_, site)| site.is_real() && draws[&site.pc] <= MOST_SITES);
        let sites: Vec<_> = doubles.map(|(place, site)| (place, site.pc)).take(MOST_SITES).collect();
        let (shifts, window) = (DVector::zeros(sites.len()), FIRST_WINDOW.max(8 * sites.len()));
        let chance = (sites.len() as f64 / all as f64).min(GREATEST_CHANCE);
        Joint { sites, chance, shape: None, log_scale: Tuned::default(), shifts, seen: Vec::new(), window, steps: 0 }
    }

    #[inline]
    pub fn chance(&self) -> f64 {
        if self.shape.is_some() { self.chance } else { 0.0 }
    }

    pub fn draw_shifts(&mut self, rng: &mut Rng) {
        let scale = 2.38 / (self.sites.len() as f64).sqrt() * self.log_scale.value.exp();
        if let Some(shape) = &self.shape {
            self.shifts =
                shape * DVector::from_fn(self.sites.len(), |_, _| scale * rng.sample::<f64, _>(StandardNormal));
        }
    }

    /// From its first site to its last, if this run has them all.
    pub fn reach(&self, sites: &[Site]) -> Option<std::ops::Range<usize>> {
        let is_there =
            |&(place, pc): &(usize, u32)| sites.get(place).is_some_and(|site| site.pc == pc && site.is_real());
        self.sites.iter().all(is_there).then_some(self.sites.first()?.0..self.sites.last()?.0 + 1)
    }

    pub fn shifted(&self, place: usize, site: &Site) -> Option<Value> {
        let own = self.sites.binary_search_by_key(&place, |own| own.0).ok()?;
        Some(Value::float(site.value.as_float()? + self.shifts[own]))
    }

    /// Takes in the run after a step of warm-up. `accepted` is there if the step was this move.
    pub fn learn(&mut self, sites: &[Site], accepted: Option<bool>) {
        if let Some(accepted) = accepted {
            self.log_scale.nudge(f64::from(u8::from(accepted)) - TARGET_ACCEPTANCE);
        }
        self.steps += 1;
        let count = self.sites.len();
        if count < 2 || !self.steps.is_multiple_of(sites.len()) || self.reach(sites).is_none() {
            return;
        }
        self.seen.extend(self.sites.iter().filter_map(|own| sites[own.0].value.as_float()));
        if self.seen.len() < count * self.window {
            return;
        }
        let mut runs = DMatrix::from_vec(count, self.window, std::mem::take(&mut self.seen));
        let mean = runs.column_mean();
        runs.column_iter_mut().for_each(|mut run| run -= &mean);
        let mut covariance = &runs * runs.transpose() / self.window as f64;
        self.window = (self.window * 4 / 3).min(1 << 14);
        let is_tight = |(a, b): (usize, usize)| {
            covariance[(a, b)].powi(2) > LEAST_CORRELATION.powi(2) * covariance[(a, a)] * covariance[(b, b)]
        };
        let has_ridge = (0..count).flat_map(|a| (0..a).map(move |b| (a, b))).any(is_tight);
        covariance.set_diagonal(&(covariance.diagonal() * (1.0 + 1e-9)));
        self.shape = covariance.cholesky().filter(|_| has_ridge).map(|factor| factor.unpack());
        self.log_scale = Tuned::default();
    }
}
