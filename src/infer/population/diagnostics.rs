//! What a sweep notes about itself, to say how far its answer can be trusted.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::genealogy::Genealogy;
use super::run::Run;
use crate::answer::{Tally, Values};
use crate::infer::history::Goal;
use crate::infer::job::is_always_nil;
use crate::infer::weights::LogSum;
use crate::math::exp;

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
    pub prunings: u64,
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
    /// Whether the marginal filter has resampled them as states.
    pub hold_beliefs: bool,
    /// How often the particles have been weighed against each other after some evidence.
    pub steps: u64,
    /// The least effective sample size that the particles had, its step, and the last few.
    pub least_ess: Option<f64>,
    pub least_step: u64,
    recent_ess: VecDeque<f64>,
    /// The least effective sample size of any prediction, and its name.
    pub least_distinct: Option<(f64, String)>,
    /// The few ancestors that the particles had when they were first found to have lost the data, and that step.
    pub lost: Option<(f64, u64)>,
    pub genealogy: Genealogy,
    /// The variance of the log evidence up to the last resampling, if each step forgot those before it.
    pub variance_by_steps: f64,
    /// About the relative variance that comes of sharing out whole particles, among the cohorts that have no ancestry.
    pub untraced_noise: f64,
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
            own.least_ess.take().into_iter().for_each(|ess| worst.note_least(ess, own.least_step));
            worst.lost = worst.lost.or(own.lost.take());
            let distinct = worst.least_distinct.take().into_iter().chain(own.least_distinct.take());
            worst.least_distinct = distinct.min_by(|a, b| a.0.total_cmp(&b.0));
        }
    }

    /// Whether only repeats of the sweep can show its errors, since runs that merge have no ancestry.
    pub fn needs_repeats(&self) -> bool {
        let is_noisy = |particles: &Degeneracy| {
            // The weights alone account for as much noise as the worst step has.
            let unseen = particles.untraced_noise * particles.least_ess.unwrap_or(0.0);
            particles.hold_beliefs || particles.has_resampled && unseen > 1.0
        };
        self.states.mass_pruned.is_some() || self.particles.as_ref().is_some_and(is_noisy)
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
        if let Values::Weighted { ess: Some(ess), .. }
        | Values::Particles { ess, .. }
        | Values::Logs { ess: Some(ess), .. } = tally.values
            && let Some(Degeneracy { least_distinct, .. }) = &mut self.particles
            && tally.mass.is_some_and(|mass| mass > 0.5)
            && !is_always_nil(&tally.values)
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
            self.note_least(ess, self.steps);
        }
    }

    fn note_least(&mut self, ess: f64, step: u64) {
        if self.least_ess.is_none_or(|least| ess < least) {
            (self.least_ess, self.least_step) = (Some(ess), step);
        }
    }

    /// Has what was noted since the extremes were last moved belong to this `row` of a stream.
    pub fn place_at(&mut self, row: u64) {
        self.least_step = row;
        self.lost = self.lost.map(|(ancestors, _)| (ancestors, row));
    }

    /// The standard error of the `log_evidence` of a sweep of so many particles, which has ended.
    pub fn evidence_error(&self, log_evidence: f64, size: usize) -> f64 {
        let by_families = self.genealogy.evidence_variance(log_evidence, size);
        by_families.max(self.variance_by_steps + self.last_variance(log_evidence, size)).sqrt()
    }

    /// As [`Degeneracy::lost`], if the last steps of such a sweep have lost the data.
    pub fn lost_at_end(&self, log_evidence: f64, size: usize) -> Option<(f64, u64)> {
        let families = self.genealogy.final_loss(log_evidence, self.last_variance(log_evidence, size), size)?;
        Some((families, self.steps))
    }

    /// What the weights since the last resampling add to the variance of the log evidence.
    fn last_variance(&self, log_evidence: f64, size: usize) -> f64 {
        (exp(self.squares.log() - 2.0 * log_evidence) - 1.0 / size as f64).max(0.0)
    }
}
