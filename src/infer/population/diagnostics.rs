//! What a sweep notes about itself, to say how far its answer can be trusted.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::run::Run;
use crate::answer::{Tally, Values};
use crate::infer::history::Goal;
use crate::infer::weights::LogSum;

/// The steps after which a filter is taken to have got over a loss of particles.
const RECENT_STEPS: usize = 8;

#[derive(Clone, Default)]
pub struct Diagnostics {
    pub states: StateCounts,
    /// None unless runs have been drawn at random.
    pub particles: Option<Degeneracy>,
    /// Whether an endless support or loop was cut, or the sweep was stopped.
    pub is_truncated: bool,
    /// Whether runs that had met unequal amounts of evidence in one loop competed.
    pub mixes_steps: bool,
}

#[derive(Clone, Default)]
pub struct StateCounts {
    /// The greatest share of a bucket's weight that lay in pruned states, if any was pruned.
    pub mass_pruned: Option<f64>,
    /// The most states between two steps, and the most anywhere else.
    pub between_steps: usize,
    pub elsewhere: usize,
    pub ended: usize,
    /// The weight of the finished runs that came by the edge of a cut.
    pub at_cut: LogSum,
}

#[derive(Clone, Default)]
pub struct Degeneracy {
    pub has_resampled: bool,
    /// The least effective sample size that the particles had, and the last few.
    pub least_ess: Option<f64>,
    recent_ess: VecDeque<f64>,
    /// The least effective sample size of any prediction, and its name.
    pub least_distinct: Option<(f64, String)>,
    /// Of the finished particles: their number, the sum of their squared weights, and their first ancestors.
    pub ended: u64,
    pub squares: LogSum,
    pub ancestors: FxHashSet<u32>,
}

impl Diagnostics {
    pub fn is_exact(&self) -> bool {
        self.particles.is_none() && !self.is_truncated && self.states.mass_pruned.is_none()
    }

    /// Moves the worst figures so far to `other`, where they are worse than its own, and starts to gather them anew.
    pub fn move_extremes(&mut self, other: &mut Diagnostics) {
        if let Some(pruned) = &mut self.states.mass_pruned {
            let worst = other.states.mass_pruned.get_or_insert(0.0);
            *worst = worst.max(std::mem::take(pruned));
        }
        if let Some(own) = &mut self.particles {
            let worst = other.particles.get_or_insert_default();
            worst.least_ess = own.least_ess.take().into_iter().chain(worst.least_ess).reduce(f64::min);
            let distinct = worst.least_distinct.take().into_iter().chain(own.least_distinct.take());
            worst.least_distinct = distinct.min_by(|a, b| a.0.total_cmp(&b.0));
        }
    }

    /// The most that a prediction's effective sample size can be, if it has one: copies that resampling made add nothing.
    pub fn ess_bound(&self, goal: Goal) -> Option<f64> {
        let least = match (&self.particles, goal) {
            (_, Goal::BestRun) => return None,
            (None, _) => return self.states.mass_pruned.map(|_| f64::INFINITY),
            (Some(particles), Goal::Filtering) => particles.recent_ess.iter().copied().reduce(f64::min),
            (Some(particles), Goal::Smoothing) => particles.least_ess,
        };
        Some(least.unwrap_or(f64::INFINITY))
    }

    /// To be called with the runs that are about to be pruned or resampled together.
    pub fn note_misalignment<M>(&mut self, runs: &[Run<M>]) {
        let visits = || runs.iter().map(|run| run.counters.visits());
        self.mixes_steps |= visits().max().unwrap_or(0) > 2 * visits().min().unwrap_or(0) + 4;
    }

    /// Keeps the prediction with the least effective sample size, of those that most runs make.
    pub fn note_tally(&mut self, tally: &Tally) {
        if let Values::Weighted { ess: Some(ess), .. } | Values::Logs { ess: Some(ess), .. } = tally.values
            && let Some(Degeneracy { least_distinct, .. }) = &mut self.particles
            && tally.mass.is_some_and(|mass| mass > 0.5)
            && least_distinct.as_ref().is_none_or(|least_distinct| ess < least_distinct.0)
        {
            *least_distinct = Some((ess, format!("{}[{}]", tally.label, tally.index)));
        }
    }
}

impl StateCounts {
    /// Takes in so many `states` at one place.
    pub fn note(&mut self, states: usize, ends_step: bool) {
        let most = if ends_step { &mut self.between_steps } else { &mut self.elsewhere };
        *most = states.max(*most);
    }

    /// The most states between two steps or, in a program that has no steps, anywhere.
    pub fn peak(&self) -> usize {
        if self.between_steps > 0 { self.between_steps } else { self.elsewhere.max(self.ended).max(1) }
    }
}

impl Degeneracy {
    /// Takes in the effective sample size of so many `particles`. Fewer than half of `all` say little about them all.
    pub fn note_ess(&mut self, ess: f64, particles: u64, all: usize) {
        if 2 * particles >= all as u64 {
            self.recent_ess.truncate(RECENT_STEPS - 1);
            self.recent_ess.push_front(ess);
            self.least_ess = Some(ess.min(self.least_ess.unwrap_or(f64::INFINITY)));
        }
    }
}
