//! Pruning: keeping the states to a budget, so that each weight keeps its expected value and the evidence stays unbiased.

use std::cmp::Reverse;

use rand::RngExt;

use super::allowance::Allowance;
use super::state::State;
use crate::infer::history::Goal;
use crate::infer::population::{Diagnostics, Excess, Failure, Population, Run};
use crate::math::{Scaled, greatest};
use crate::random::Rng;

/// Inside a step a bucket may hold this many times the budget, since most of its states are about to meet evidence.
pub const SLACK: usize = 32;

/// Work counts against the allowance only after this many advances, so that one long computation is not done twice.
const LEAST_ADVANCES: u64 = 2;

/// What becomes of states that do not fit the budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    Prune,
    GiveUp,
}

pub struct Budget {
    /// The most states between two steps.
    pub states: usize,
    /// The filter gives up once this is spent.
    pub allowance: Allowance,
    /// The work that its population's progress does not show: that of unions, and of earlier sweeps.
    pub other_work: u64,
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
            diagnostics.states.prunings += 1;
        }
    }
}

/// The places of the weights that stay, each with its new weight.
pub type Survivors = Vec<(u32, Scaled)>;

impl Budget {
    pub fn work_left(&self, population: &Population<State>) -> u64 {
        self.allowance.left(population.progress.steady_work + self.other_work, || population.bytes())
    }

    /// Fails if the allowance is spent.
    pub fn check_work(&self, population: &Population<State>) -> Result<(), Failure> {
        let is_spent = population.progress.advances > LEAST_ADVANCES && self.work_left(population) == 0;
        if is_spent { Err(Failure::TooLarge(Excess::Work)) } else { Ok(()) }
    }

    /// Picks `most` of the `weights`, which are more than that.
    pub fn prune(
        &mut self,
        weights: impl Iterator<Item = Scaled> + Clone,
        most: usize,
        goal: Goal,
    ) -> (Survivors, Pruned) {
        if self.overflow == Overflow::GiveUp {
            return (Vec::new(), Pruned::TooMany);
        }
        let (heaviest, others) = heaviest(weights.clone(), most);
        if goal == Goal::BestRun {
            return (keep_heaviest(weights, &heaviest), Pruned::Share(0.0));
        }
        let (survivors, dropped) = thin(weights, optimal_threshold(&heaviest, others), &mut self.rng);
        (survivors, Pruned::Share(dropped))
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
        if self.overflow == Overflow::GiveUp {
            return Err(Failure::TooLarge(Excess::States));
        }
        population.diagnostics.note_misalignment(states);
        let goal = population.history.goal;
        select(states, |weights, _| self.prune(weights.iter().copied(), most, goal)).note(&mut population.diagnostics);
        Ok(())
    }
}

pub fn log_weights(states: &[Run<State>]) -> Vec<f64> {
    states.iter().map(|state| state.log_weight).collect()
}

/// Keeps the `states` that `pick` does. It gets their weights, and the log of their unit.
pub fn select<T>(states: &mut Vec<Run<State>>, pick: impl FnOnce(&[Scaled], f64) -> (Survivors, T)) -> T {
    let log_unit = greatest(&log_weights(states));
    let weights: Vec<Scaled> = states.iter().map(|state| Scaled::of_log(state.log_weight - log_unit)).collect();
    let (survivors, result) = pick(&weights, log_unit);
    for (kept, &(place, weight)) in survivors.iter().enumerate() {
        states.swap(kept, place as usize);
        if weight != weights[place as usize] {
            states[kept].log_weight = weight.ln() + log_unit;
        }
    }
    states.truncate(survivors.len());
    result
}

/// The `most` greatest of `weights`, falling, and the sum of the others.
fn heaviest(weights: impl Iterator<Item = Scaled>, most: usize) -> (Vec<Scaled>, Scaled) {
    let (mut candidates, mut others) = (Vec::with_capacity(2 * most), Scaled::ZERO);
    // Gives the least that stays.
    let halve = |candidates: &mut Vec<Scaled>, others: &mut Scaled| {
        candidates.select_nth_unstable_by_key(most - 1, |weight| Reverse(weight.rank()));
        *others += candidates.drain(most..).sum();
        candidates[most - 1]
    };
    let mut least = Scaled::ZERO;
    weights.for_each(|weight| {
        if weight <= least {
            others += weight;
            return;
        }
        candidates.push(weight);
        if candidates.len() == 2 * most {
            least = halve(&mut candidates, &mut others);
        }
    });
    halve(&mut candidates, &mut others);
    candidates.sort_unstable_by_key(|weight| Reverse(weight.rank()));
    (candidates, others)
}

/// The weight at which [`thin`] leaves as many states as are `heaviest`: optimal resampling (Fearnhead and Clifford 2003).
fn optimal_threshold(heaviest: &[Scaled], mut light: Scaled) -> Scaled {
    // The threshold shares what is under it equally among the places that the heavier states leave.
    let mut threshold = Scaled::ZERO;
    for kept in (0..heaviest.len()).rev() {
        light += heaviest[kept];
        threshold = light / Scaled::of((heaviest.len() - kept) as f64);
        if kept == 0 || heaviest[kept - 1] >= threshold {
            break;
        }
    }
    threshold
}

/// Raises each weight under `threshold` to it or drops it, systematically and without bias.
///
/// Gives the share of the total that was dropped, too.
pub fn thin(weights: impl Iterator<Item = Scaled>, threshold: Scaled, rng: &mut Rng) -> (Survivors, f64) {
    let (mut owed, unit) = (rng.random::<f64>(), Scaled::ONE / threshold);
    let (mut survivors, mut total, mut dropped) = (Vec::new(), 0.0, 0.0);
    weights.enumerate().for_each(|(place, weight)| {
        let chance = (weight * unit).plain();
        total += chance;
        if weight >= threshold {
            survivors.push((place as u32, weight));
        } else if owed + chance >= 1.0 {
            owed += chance - 1.0;
            survivors.push((place as u32, threshold));
        } else {
            owed += chance;
            dropped += chance;
        }
    });
    (survivors, dropped / total.max(f64::MIN_POSITIVE))
}

/// A beam search, for the best run.
fn keep_heaviest(weights: impl Iterator<Item = Scaled>, heaviest: &[Scaled]) -> Survivors {
    let least = heaviest[heaviest.len() - 1];
    let mut ties = heaviest.iter().filter(|&&weight| weight == least).count();
    let stays = |&(_, weight): &(u32, Scaled)| {
        let is_kept_tie = weight == least && ties > 0;
        ties -= usize::from(is_kept_tie);
        is_kept_tie || weight > least
    };
    (0..).zip(weights).filter(stays).collect()
}
