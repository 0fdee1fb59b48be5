//! Moves on several doubles at once: a `leap`, or a walk shaped by their covariance in warm-up (Haario, Saksman and
//! Tamminen 2001).
//!
//! One site at a time crawls along a ridge, such as that of a slope and an intercept on inputs far from zero.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;
use rand_distr::StandardNormal;
use rustc_hash::FxHashMap;

use super::laplace::Gaussian;
use super::leap::{self, Leap};
use super::proposal::{Revision, Tuned};
use super::scale::Scale;
use super::trace::Site;
use crate::random::Rng;
use crate::value::Value;

const MOST_SITES: usize = 24;
/// The walk is made only once two sites have been seen to be more correlated than this.
const LEAST_CORRELATION: f64 = 0.7;
const GREATEST_WALK_CHANCE: f64 = 0.4;
/// Where there are both, the share of the moves that are leaps.
const LEAP_SHARE: f64 = 0.8;
/// The first fit for leaps comes after this many steps for each site. After a failure, the next waits four times as long.
const STEPS_BEFORE_FIT: usize = 16;
const TARGET_ACCEPTANCE: f64 = 0.25;
/// The runs in the first window. Each is a third longer than the last, and forgets it.
const FIRST_WINDOW: usize = 40;

pub struct Joint {
    /// The place in the run, and the instruction, of each site that it moves.
    sites: Vec<(usize, u32)>,
    /// The bounds that each had when it was last moved alone.
    scales: Vec<Scale>,
    /// Its sites' share of all sites.
    share: f64,
    /// The Cholesky factor of the covariance, once the walk is in use.
    shape: Option<DMatrix<f64>>,
    log_scale: Tuned,
    leap: Option<Leap>,
    fit_at: usize,
    /// The present move: its kind, the new values, and the log of its odds unless it is refused.
    is_leap: bool,
    targets: Vec<f64>,
    log_odds: Option<f64>,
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
        Joint {
            scales: vec![Scale::LINE; sites.len()],
            share: sites.len() as f64 / all as f64,
            shape: None,
            log_scale: Tuned::default(),
            leap: None,
            fit_at: STEPS_BEFORE_FIT * (all + 1),
            is_leap: false,
            targets: vec![0.0; sites.len()],
            log_odds: None,
            seen: Vec::new(),
            window: FIRST_WINDOW.max(8 * sites.len()),
            steps: 0,
            sites,
        }
    }

    /// About as often as its sites would be moved one at a time.
    #[inline]
    pub fn chance(&self) -> f64 {
        match (&self.leap, &self.shape) {
            (Some(_), _) => self.share / (self.share + 0.7),
            (None, Some(_)) => self.share.min(GREATEST_WALK_CHANCE),
            (None, None) => 0.0,
        }
    }

    /// Draws the next move.
    pub fn choose(&mut self, sites: &[Site], tuning: bool, rng: &mut Rng) {
        self.is_leap = self.leap.is_some() && (self.shape.is_none() || rng.random_bool(LEAP_SHARE));
        self.log_odds = self.take_values(sites).and_then(|()| {
            if self.is_leap {
                return self.leap.as_mut()?.propose(&mut self.targets, tuning, rng);
            }
            let scale = 2.38 / (self.sites.len() as f64).sqrt() * self.log_scale.value.exp();
            let noise = DVector::from_fn(self.sites.len(), |_, _| scale * rng.sample::<f64, _>(StandardNormal));
            self.targets.iter_mut().zip(&(self.shape.as_ref()? * noise)).for_each(|(target, shift)| *target += shift);
            Some(0.0)
        });
    }

    /// Makes the present values the targets.
    fn take_values(&mut self, sites: &[Site]) -> Option<()> {
        for (target, own) in self.targets.iter_mut().zip(&self.sites) {
            *target = sites.get(own.0)?.value.as_float()?;
        }
        Some(())
    }

    #[inline]
    pub fn note_scale(&mut self, place: usize, scale: Scale) {
        self.own(place).into_iter().for_each(|own| self.scales[own] = scale);
    }

    #[inline]
    fn own(&self, place: usize) -> Option<usize> {
        self.sites.binary_search_by_key(&place, |own| own.0).ok()
    }

    /// Where the run is on the free scales, if it is time to fit a leap.
    pub fn start_of_fit(&mut self, sites: &[Site]) -> Option<DVector<f64>> {
        (self.leap.is_none() && self.steps >= self.fit_at).then_some(())?;
        self.reach(sites).and_then(|_| self.take_values(sites))?;
        self.fit_at = 4 * self.steps;
        Some(DVector::from_fn(self.sites.len(), |own, _| self.scales[own].free(self.targets[own])))
    }

    /// Makes the next move go to `free`. Its ratio is then the log density there, but for a constant.
    pub fn aim_at(&mut self, free: &DVector<f64>) {
        self.log_odds = leap::place(&self.scales, free, &mut self.targets);
    }

    /// Makes the present move `factor` times as long on the free scales, where its ratio is then that of the densities.
    pub fn rescale(&mut self, sites: &[Site], factor: f64) -> Option<()> {
        let (mut free, mut log_jacobian) = (DVector::zeros(self.sites.len()), 0.0);
        for (own, scale) in self.scales.iter().enumerate() {
            let present = sites.get(self.sites[own].0)?.value.as_float()?;
            free[own] = scale.free(present) + factor * (scale.free(self.targets[own]) - scale.free(present));
            log_jacobian += scale.log_jacobian(present)?;
        }
        self.log_odds = leap::place(&self.scales, &free, &mut self.targets).map(|there| there - log_jacobian);
        Some(())
    }

    pub fn adopt(&mut self, fit: Gaussian) {
        self.leap = Leap::new(self.scales.clone(), fit);
    }

    /// From its first site to its last, if this run has them all.
    pub fn reach(&self, sites: &[Site]) -> Option<std::ops::Range<usize>> {
        let is_there =
            |&(place, pc): &(usize, u32)| sites.get(place).is_some_and(|site| site.pc == pc && site.is_real());
        self.sites.iter().all(is_there).then_some(self.sites.first()?.0..self.sites.last()?.0 + 1)
    }

    /// What the move does to the site at `place`. The first bears the odds of them all.
    #[inline]
    pub fn revise(&self, place: usize) -> Revision {
        match (self.log_odds, self.own(place)) {
            (None, _) => Revision::Refuse,
            (_, None) => Revision::Keep,
            (Some(log_odds), Some(own)) => {
                Revision::Set(Value::float(self.targets[own]), if own == 0 { log_odds } else { 0.0 })
            }
        }
    }

    /// Takes in the run after a step of warm-up. `accepted` is there if the step was this move.
    pub fn learn(&mut self, sites: &[Site], accepted: Option<bool>) {
        match accepted {
            Some(accepted) if self.is_leap => _ = self.leap.take_if(|leap| !leap.judge(accepted)),
            Some(accepted) => self.log_scale.nudge(f64::from(u8::from(accepted)) - TARGET_ACCEPTANCE),
            None => {}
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
