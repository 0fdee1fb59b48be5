//! What a sweep notes about itself, to say how far its answer can be trusted.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::cohort::Cohort;
use crate::infer::forward::Furthest;

/// The steps after which a filter is taken to have got over a loss of particles.
const RECENT_STEPS: usize = 8;

#[derive(Default)]
pub struct Log {
    /// Whether any run was drawn at random.
    pub sampled: bool,
    pub(super) resampled: bool,
    /// Whether an endless support or loop was cut short.
    pub truncated: bool,
    /// The greatest share of a bucket's weight that lay in pruned states, if any was pruned.
    pub mass_pruned: Option<f64>,
    /// The least effective sample size that the particles had.
    pub least_ess: Option<f64>,
    /// Whether runs that had met unequal amounts of evidence in one loop competed.
    pub mixes_steps: bool,
    /// The least effective sample size of any prediction, and its name.
    pub thinnest: Option<(f64, String)>,
    pub furthest: Furthest,
    /// The ancestors of the finished particles that made a continuous draw.
    pub ancestors: FxHashSet<u32>,
    recent_ess: VecDeque<f64>,
    /// The most states anywhere, and between two steps.
    peaks: [usize; 2],
}

impl Log {
    /// The log of a new sweep. `furthest` is from the sweeps before it.
    pub(super) fn starting(sampled: bool, furthest: Furthest) -> Log {
        Log { sampled, furthest, ..Log::default() }
    }

    pub fn is_exact(&self) -> bool {
        !self.sampled && !self.truncated && self.mass_pruned.is_none()
    }

    /// The most states between two steps or, in a program that has no steps, anywhere.
    pub fn peak_states(&self) -> usize {
        if self.peaks[1] > 0 { self.peaks[1] } else { self.peaks[0].max(1) }
    }

    /// The most that a prediction's effective sample size can be, if it has one: copies that resampling made add nothing.
    pub(super) fn ess_bound(&self, filtering: bool) -> Option<f64> {
        let least = if filtering { self.recent_ess.iter().copied().reduce(f64::min) } else { self.least_ess };
        (self.sampled || self.mass_pruned.is_some()).then_some(least.unwrap_or(f64::INFINITY))
    }

    pub fn ancestors(&self) -> Option<usize> {
        Some(self.ancestors.len()).filter(|&count| count > 0)
    }

    pub(super) fn note_states(&mut self, states: usize, ends_step: bool) {
        let peak = &mut self.peaks[usize::from(ends_step)];
        *peak = states.max(*peak);
    }

    /// A bucket that holds few of the particles says little about them all.
    pub(super) fn note_ess(&mut self, ess: f64, rows: usize, particles: usize) {
        if 2 * rows >= particles {
            self.recent_ess.truncate(RECENT_STEPS - 1);
            self.recent_ess.push_front(ess);
            self.least_ess = Some(ess.min(self.least_ess.unwrap_or(f64::INFINITY)));
        }
    }

    pub(super) fn note_mixture(&mut self, cohorts: &[Cohort]) {
        let visits = || cohorts.iter().map(|cohort| cohort.odometer.visits());
        let (fewest, most) = (visits().min().unwrap_or(0), visits().max().unwrap_or(0));
        self.mixes_steps |= most > 2 * fewest + 4;
    }
}
