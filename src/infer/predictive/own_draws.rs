//! Sums an observation's own discrete draw out of its likelihood, for cross-validation (Vehtari, Mononen, Tolvanen, Sivula
//! and Winther 2016). That is a draw on which few observations depend, such as a mixture component or a hidden state.
//!
//! Leaving the observation out frees the draw to take values that the posterior never has, so no weight can show them.
//! All the draws of one place in the program take each outcome together, in one run for each. That is sound if no term of
//! the density depends on two of them, which group testing shows. Along a Markov chain it holds for every second draw.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::terms::{ScoredRun, Terms};
use crate::math::log_add;

/// The other observations hold a draw in place if it has more.
const MOST_OBSERVATIONS: usize = 8;
/// Every fourth draw is far enough from the next in a chain of order three.
const MOST_HALVINGS: u32 = 2;

/// What has been learnt of the runs so far. It holds for as long as they have the same draws and observations.
#[derive(Default)]
pub struct OwnDraws {
    places: Vec<Option<u64>>,
    terms: usize,
    groups: Vec<Group>,
}

/// Draws that change together.
struct Group {
    draws: Vec<usize>,
    /// For each term, the place in `draws` of the one that it depends on, if any is known.
    owners: Vec<Option<usize>>,
    halvings: u32,
}

enum Failure {
    /// Some term depends on two draws of the group.
    Entangled,
    /// They change the course of the run, or none is an observation's own.
    Useless,
}

/// An observation's log likelihood with a draw summed out. The best draw has the fewest observations, and then comes last.
#[derive(Clone, Copy)]
struct Summed {
    log_likelihood: f64,
    merit: (Reverse<usize>, usize),
}

impl OwnDraws {
    /// Whether it has been through a run, and found none.
    pub fn are_ruled_out(&self) -> bool {
        self.terms > 0 && self.groups.is_empty()
    }

    /// For each observation of `run`, its log likelihood with its own draw summed out, if it has one.
    pub fn likelihoods(&mut self, run: &mut ScoredRun) -> Vec<Option<f64>> {
        let places = Vec::from_iter(run.sites.iter().map(|site| site.place));
        if places != self.places || run.terms.len() != self.terms {
            let mut by_place = IndexMap::<u64, Vec<usize>>::new();
            for (draw, place) in places.iter().enumerate() {
                place.inspect(|&place| by_place.entry(place).or_default().push(draw));
            }
            let groups = by_place.into_values().map(|draws| Group::new(draws, run, 0)).collect();
            *self = OwnDraws { places, terms: run.terms.len(), groups };
        }
        let mut summed = vec![None; run.terms.len() - run.first_observation()];
        let mut pending = std::mem::take(&mut self.groups);
        while let Some(mut group) = pending.pop() {
            match group.sum_out(run, &mut summed) {
                Ok(()) => self.groups.push(group),
                Err(Failure::Entangled) if group.halvings < MOST_HALVINGS => pending.extend(group.halves(run)),
                Err(_) => {}
            }
        }
        summed.into_iter().map(|best| best.map(|best| best.log_likelihood)).collect()
    }
}

impl Group {
    fn new(draws: Vec<usize>, run: &ScoredRun, halvings: u32) -> Group {
        let mut owners = vec![None; run.terms.len()];
        draws.iter().enumerate().for_each(|(member, &draw)| owners[ScoredRun::term_of_draw(draw)] = Some(member));
        Group { draws, owners, halvings }
    }

    fn halves(&self, run: &ScoredRun) -> [Group; 2] {
        let every_second = |first| self.draws.iter().copied().skip(first).step_by(2).collect();
        [0, 1].map(|first| Group::new(every_second(first), run, self.halvings + 1))
    }

    /// Sums its draws out of their observations, where that betters what `summed` has.
    fn sum_out(&mut self, run: &mut ScoredRun, summed: &mut [Option<Summed>]) -> Result<(), Failure> {
        let most_outcomes = self.draws.iter().map(|&draw| run.sites[draw].outcomes.len()).max().unwrap_or(0);
        let by_outcome = (0..most_outcomes).map(|outcome| run.with_outcome(self.draws.iter().copied(), outcome));
        let by_outcome: Vec<Terms> = by_outcome.collect::<Option<_>>().ok_or(Failure::Useless)?;
        self.find_owners(run, &by_outcome)?;

        let mut owned = vec![Vec::new(); self.draws.len()];
        for (term, owner) in self.owners.iter().enumerate() {
            owner.inspect(|&member| owned[member].push(term));
        }
        let (first, most) = (run.first_observation(), (summed.len() / 2).clamp(1, MOST_OBSERVATIONS));
        let mut outcome = Err(Failure::Useless);
        for (&draw, terms) in self.draws.iter().zip(&owned) {
            let observations = &terms[terms.partition_point(|&term| term < first)..];
            let log_marginal_without = |left_out: Option<usize>| {
                let kept = || terms.iter().filter(move |&&term| Some(term) != left_out);
                let joints = by_outcome.iter().take(run.sites[draw].outcomes.len());
                joints.map(|all| kept().map(|&term| all[term]).sum()).fold(f64::NEG_INFINITY, log_add)
            };
            for &term in observations.iter().filter(|_| observations.len() <= most) {
                let (best, merit) = (&mut summed[term - first], (Reverse(observations.len()), draw));
                if best.is_none_or(|best| best.merit < merit) {
                    let log_likelihood = log_marginal_without(None) - log_marginal_without(Some(term));
                    *best = Some(Summed { log_likelihood, merit });
                }
                outcome = Ok(());
            }
        }
        outcome
    }

    /// Gives an owner to each term that changes with the outcome.
    fn find_owners(&mut self, run: &mut ScoredRun, by_outcome: &[Terms]) -> Result<(), Failure> {
        for term in 0..run.terms.len() {
            let Some(outcome) = by_outcome.iter().position(|terms| terms[term] != run.terms[term]) else { continue };
            // Whatever the other draws take, a term is as it was while its owner is.
            let is_explained = |group: &Group, run: &ScoredRun| {
                let owner = group.owners[term].map(|member| &run.sites[group.draws[member]]);
                owner.is_some_and(|owner| by_outcome[owner.drawn][term] == run.terms[term])
            };
            if !is_explained(self, run) {
                self.test(run, outcome, &by_outcome[outcome])?;
            }
            if !is_explained(self, run) {
                return Err(Failure::Entangled);
            }
        }
        Ok(())
    }

    /// Finds the owners of the terms that are `changed` when all the draws take this `outcome`, a bit of their numbers at a time.
    fn test(&mut self, run: &mut ScoredRun, outcome: usize, changed: &Terms) -> Result<(), Failure> {
        let mut members = vec![0; changed.len()];
        for bit in 0..self.draws.len().next_power_of_two().ilog2() {
            let mut half = |side: usize| {
                let draws = self.draws.iter().enumerate().filter(|(member, _)| member >> bit & 1 == side);
                run.with_outcome(draws.map(|(_, &draw)| draw), outcome).ok_or(Failure::Useless)
            };
            let (without, with) = (half(0)?, half(1)?);
            for (term, member) in members.iter_mut().enumerate() {
                let (old, new) = (run.terms[term], changed[term]);
                if [without[term], with[term]] == [old, new] {
                    *member |= 1 << bit;
                } else if [without[term], with[term]] != [new, old] {
                    return Err(Failure::Entangled);
                }
            }
        }
        for term in (0..changed.len()).filter(|&term| changed[term] != run.terms[term]) {
            let member = members[term];
            if member >= self.draws.len() || self.owners[term].replace(member).is_some_and(|known| known != member) {
                return Err(Failure::Entangled);
            }
        }
        Ok(())
    }
}
