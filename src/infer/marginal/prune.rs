//! Pruning: keeping the states to a budget, so that each weight keeps its expected value and the evidence stays unbiased.

use rand::RngExt;

use super::state::State;
use crate::infer::history::Goal;
use crate::infer::population::{Diagnostics, Excess, Failure, Population, Run};
use crate::math::Scaled;
use crate::random::Rng;

/// Inside a step a bucket may hold this many times the budget, since most of its states are about to meet evidence.
pub const SLACK: usize = 32;

/// What becomes of states that do not fit the budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    Prune,
    GiveUp,
}

pub struct Budget {
    /// The most states between two steps.
    pub states: usize,
    /// The work after which the filter gives up, as if there were too many states.
    pub work: u64,
    pub overflow: Overflow,
    pub rng: Rng,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pruned {
    Nothing,
    /// The states that were dropped had this share of the weight.
    Share(f64),
    /// Nothing, since the filter is to give up instead.
    TooMany,
}

impl Pruned {
    pub fn note(self, diagnostics: &mut Diagnostics) {
        if let Pruned::Share(share) = self {
            let greatest = diagnostics.states.mass_pruned.get_or_insert(0.0);
            *greatest = greatest.max(share);
        }
    }
}

impl Budget {
    /// Leaves `most` of the `weights`, which are more than that, above zero.
    pub fn prune(&mut self, weights: &mut [&mut Scaled], most: usize, goal: Goal) -> Pruned {
        if self.overflow == Overflow::GiveUp {
            return Pruned::TooMany;
        }
        let mut sorted: Vec<Scaled> = weights.iter().map(|weight| **weight).collect();
        sorted.select_nth_unstable_by_key(most - 1, |weight| std::cmp::Reverse(weight.rank()));
        if goal == Goal::BestRun {
            keep_heaviest(weights, sorted[most - 1], most);
            return Pruned::Share(0.0);
        }
        Pruned::Share(thin(weights, optimal_threshold(&mut sorted, most), &mut self.rng))
    }

    /// Leaves at most `most` of the `states`.
    pub fn prune_runs(
        &mut self,
        population: &mut Population<State>,
        states: &mut Vec<Run<State>>,
        most: usize,
    ) -> Result<(), Failure> {
        if states.len() <= most {
            return Ok(());
        }
        population.diagnostics.note_misalignment(states);
        let pruned = reweigh(states, |weights, _| self.prune(weights, most, population.history.goal));
        pruned.note(&mut population.diagnostics);
        if pruned == Pruned::TooMany { Err(Failure::TooLarge(Excess::States)) } else { Ok(()) }
    }
}

pub fn log_weights(states: &[Run<State>]) -> Vec<f64> {
    states.iter().map(|state| state.log_weight).collect()
}

/// Lets `change` alter the weights of `states`, and drops those that it leaves none. It gets them with the log of their unit.
pub fn reweigh<T>(states: &mut Vec<Run<State>>, change: impl FnOnce(&mut [&mut Scaled], f64) -> T) -> T {
    let log_unit = crate::math::greatest(&log_weights(states));
    let before: Vec<Scaled> = states.iter().map(|state| Scaled::of_log(state.log_weight - log_unit)).collect();
    let mut after = before.clone();
    let result = change(&mut after.iter_mut().collect::<Vec<_>>(), log_unit);
    for ((state, before), after) in states.iter_mut().zip(before).zip(after) {
        if after != before {
            state.log_weight = after.ln() + log_unit;
        }
    }
    states.retain(|state| state.log_weight > f64::NEG_INFINITY);
    result
}

/// The weight at which [`thin`] leaves `most` states: optimal resampling (Fearnhead and Clifford 2003).
///
/// The heaviest so many of `weights` come first.
fn optimal_threshold(weights: &mut [Scaled], most: usize) -> Scaled {
    weights[..most].sort_unstable_by_key(|weight| std::cmp::Reverse(weight.rank()));
    // The threshold shares what is under it equally among the places that the heavier states leave.
    let mut light: Scaled = weights[most..].iter().copied().sum();
    let mut threshold = Scaled::ZERO;
    for kept in (0..most).rev() {
        light += weights[kept];
        threshold = light / Scaled::of((most - kept) as f64);
        if kept == 0 || weights[kept - 1] >= threshold {
            break;
        }
    }
    threshold
}

/// Raises each weight under `threshold` to it or makes it zero, systematically and without bias.
///
/// Gives the share of the total that lay in those which became zero.
pub fn thin(weights: &mut [&mut Scaled], threshold: Scaled, rng: &mut Rng) -> f64 {
    let mut owed = rng.random::<f64>();
    let (mut heavy, mut light, mut dropped) = (Scaled::ZERO, 0.0, 0.0);
    for weight in weights {
        if **weight >= threshold {
            heavy += **weight;
            continue;
        }
        let chance = (**weight / threshold).plain();
        light += chance;
        owed += chance;
        if owed < 1.0 {
            dropped += chance;
            **weight = Scaled::ZERO;
        } else {
            owed -= 1.0;
            **weight = threshold;
        }
    }
    dropped / (light + (heavy / threshold).plain()).max(f64::MIN_POSITIVE)
}

/// A beam search, for the best run. `least` is the lightest of the `most` that stay.
fn keep_heaviest(weights: &mut [&mut Scaled], least: Scaled, most: usize) {
    let mut ties = most - weights.iter().filter(|weight| ***weight > least).count();
    for weight in weights {
        let is_kept_tie = **weight == least && ties > 0;
        ties -= usize::from(is_kept_tie);
        if !is_kept_tie && **weight <= least {
            **weight = Scaled::ZERO;
        }
    }
}
