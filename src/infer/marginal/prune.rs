//! Pruning: keeping the states to a budget, so that each weight keeps its expected value and the evidence stays unbiased.

use rand::RngExt;

use super::filter::Overflow;
use super::state::State;
use crate::infer::history::Goal;
use crate::infer::population::{Excess, Failure, Population, Run};
use crate::infer::weights::LogSum;
use crate::math::{exp, ln, log_sum_exp};
use crate::random::Rng;

/// Inside a step a bucket may hold this many times the budget, since most of its states are about to meet evidence.
pub const SLACK: usize = 32;

/// Leaves at most `budget` of the `states`.
pub fn prune(
    population: &mut Population<State>,
    states: &mut Vec<Run<State>>,
    budget: usize,
    overflow: Overflow,
    rng: &mut Rng,
) -> Result<(), Failure> {
    if states.len() <= budget {
        return Ok(());
    }
    if overflow == Overflow::GiveUp {
        return Err(Failure::TooLarge(Excess::States));
    }
    population.diagnostics.note_misalignment(states);
    let mut pruned = 0.0;
    if population.history.goal == Goal::BestRun {
        keep_heaviest(states, budget);
    } else {
        pruned = thin(states, optimal_threshold(states, budget), rng);
    }
    let greatest = population.diagnostics.states.mass_pruned.get_or_insert(0.0);
    *greatest = greatest.max(pruned);
    Ok(())
}

pub fn log_weights(states: &[Run<State>]) -> Vec<f64> {
    states.iter().map(|state| state.log_weight).collect()
}

/// The log weight at which [`thin`] leaves `budget` states: optimal resampling (Fearnhead and Clifford 2003).
fn optimal_threshold(states: &[Run<State>], budget: usize) -> f64 {
    let mut sorted = log_weights(states);
    sorted.select_nth_unstable_by(budget - 1, |a, b| b.total_cmp(a));
    sorted[..budget].sort_unstable_by(|a, b| b.total_cmp(a));
    // The threshold shares what is under it equally among the places that the heavier states leave.
    let mut light = LogSum::of(log_sum_exp(&sorted[budget..]));
    let mut threshold = f64::INFINITY;
    for kept in (0..budget).rev() {
        light.add(sorted[kept]);
        threshold = light.log() - ln((budget - kept) as f64);
        if kept == 0 || sorted[kept - 1] >= threshold {
            break;
        }
    }
    threshold
}

/// Raises each log weight under `threshold` to it or drops its state, systematically and without bias.
///
/// Gives the share of the total weight that lay in the states which were dropped.
pub fn thin(states: &mut Vec<Run<State>>, threshold: f64, rng: &mut Rng) -> f64 {
    let total = log_sum_exp(&log_weights(states));
    let mut owed = rng.random::<f64>();
    let mut dropped = 0.0;
    states.retain_mut(|state| {
        if state.log_weight >= threshold {
            return true;
        }
        let chance = exp(state.log_weight - threshold);
        owed += chance;
        if owed < 1.0 {
            dropped += chance;
            return false;
        }
        owed -= 1.0;
        state.log_weight = threshold;
        true
    });
    exp(ln(dropped) + threshold - total)
}

/// A beam search, for the best run.
fn keep_heaviest(states: &mut Vec<Run<State>>, budget: usize) {
    let least = *log_weights(states).select_nth_unstable_by(budget - 1, |a, b| b.total_cmp(a)).1;
    let mut ties = budget - states.iter().filter(|state| state.log_weight > least).count();
    states.retain(|state| {
        let is_kept_tie = state.log_weight == least && ties > 0;
        ties -= usize::from(is_kept_tie);
        is_kept_tie || state.log_weight > least
    });
}
