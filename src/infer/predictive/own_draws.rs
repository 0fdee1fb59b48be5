//! Sums an observation's own discrete draw out of its likelihood, for cross-validation (Vehtari, Mononen, Tolvanen, Sivula
//! and Winther 2016). That is a draw on which few observations depend, such as a mixture component or a hidden state.
//!
//! Leaving the observation out frees the draw to take values that the posterior never has, so no weight can show them.
//! All the draws of one place in the program take each outcome together, in one run for each. That is sound if no term of
//! the density depends on two of them, which group testing shows. Along a Markov chain it holds for every second draw.

use std::cmp::Reverse;

use indexmap::IndexMap;
use smallvec::{SmallVec, smallvec};

use super::terms::{MOST_OUTCOMES, ScoredRun, Terms};
use crate::math::log_add;

/// The other observations hold a draw in place if it has more.
const MOST_OBSERVATIONS: usize = 8;
/// Every fourth draw is far enough from the next in a chain of order three.
const MOST_HALVINGS: u32 = 2;
/// If more places than this make one draw each, they are taken for rows that have been written out.
const MOST_LONE_PLACES: usize = 16;
/// Fewer draws than this are not taken for those of rows.
const LEAST_ROWS: usize = 4;

/// What has been learnt of the runs so far. It holds for as long as they have the same draws and observations.
#[derive(Clone, Default)]
pub struct OwnDraws {
    places: Vec<Option<u64>>,
    terms: usize,
    groups: Vec<Group>,
    /// Whether some run has had a draw for about each observation that could not be summed out.
    pub has_held_any: bool,
}

/// Draws that change together.
#[derive(Clone)]
struct Group {
    /// Each is a draw, or several that one observation has, which are summed out jointly.
    members: Vec<SmallVec<[usize; 2]>>,
    /// For each term, the number of the member that it depends on, if any is known.
    owners: Vec<Option<usize>>,
    halvings: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// Some term depends on two members.
    Entangled,
    /// They change the course of the run.
    Derailed,
    /// None is an observation's own.
    Useless,
}

/// An observation's log likelihood with a member summed out. The best has the fewest observations, and then comes last.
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

    /// How often `run` is made again, once its groups are known.
    pub fn replays(&self, run: &ScoredRun) -> usize {
        self.groups.iter().map(|group| group.outcomes(run)).sum()
    }

    /// For each observation of `run`, its log likelihood with its own draws summed out, if it has any.
    pub fn likelihoods(&mut self, run: &mut ScoredRun) -> Vec<Option<f64>> {
        let places = Vec::from_iter(run.sites.iter().map(|site| site.place));
        if places != self.places || run.terms.len() != self.terms {
            (self.groups, self.places, self.terms) = (first_groups(run), places, run.terms.len());
        }
        let mut summed = vec![None; run.terms.len() - run.first_observation()];
        let mut pending = std::mem::take(&mut self.groups);
        while let Some(mut group) = pending.pop() {
            match group.sum_out(run, &mut summed) {
                Ok(()) => self.groups.push(group),
                Err(Failure::Useless) => {}
                Err(Failure::Entangled) if let Some(parts) = group.parts(run) => pending.extend(parts),
                Err(_) => {
                    let rows = group.members.len() << group.halvings;
                    self.has_held_any |= rows >= LEAST_ROWS.max(summed.len() / MOST_OBSERVATIONS);
                }
            }
        }
        summed.into_iter().map(|best| best.map(|best| best.log_likelihood)).collect()
    }
}

/// A group for each place, but one for the places whose draws bear on the same observations in turn.
fn first_groups(run: &mut ScoredRun) -> Vec<Group> {
    let mut by_place = IndexMap::<u64, Vec<usize>>::new();
    for (draw, site) in run.sites.iter().enumerate() {
        site.place.inspect(|&place| by_place.entry(place).or_default().push(draw));
    }
    let mut places = Vec::from_iter(by_place.into_values());
    if places.iter().filter(|draws| draws.len() == 1).count() > MOST_LONE_PLACES {
        let lone = places.extract_if(.., |draws| draws.len() == 1).flatten().collect();
        places.push(lone);
    }
    let mut groups: Vec<Group> = Vec::new();
    for draws in places {
        let mut group = Group::new(draws.into_iter().map(|draw| smallvec![draw]).collect(), run, 0);
        // A failure is met again when the group is summed out.
        _ = group.replays(run).and_then(|replays| group.find_owners(run, &replays, run.first_observation()));
        match groups.iter_mut().find(|other| other.is_paired_with(&group, run)) {
            Some(other) => other.absorb(group),
            None => groups.push(group),
        }
    }
    groups
}

impl Group {
    fn new(members: Vec<SmallVec<[usize; 2]>>, run: &ScoredRun, halvings: u32) -> Group {
        let mut owners = vec![None; run.terms.len()];
        for (member, draws) in members.iter().enumerate() {
            draws.iter().for_each(|&draw| owners[ScoredRun::term_of_draw(draw)] = Some(member));
        }
        Group { members, owners, halvings }
    }

    fn outcomes(&self, run: &ScoredRun) -> usize {
        self.members.iter().map(|draws| run.joint_outcomes(draws)).max().unwrap_or(0)
    }

    /// The terms of the run under each outcome of all its members.
    fn replays(&self, run: &mut ScoredRun) -> Result<Vec<Terms>, Failure> {
        let members = || self.members.iter().map(|draws| &draws[..]);
        (0..self.outcomes(run)).map(|outcome| run.with_outcome(members(), outcome).ok_or(Failure::Derailed)).collect()
    }

    fn is_paired_with(&self, other: &Group, run: &ScoredRun) -> bool {
        let mut owners = self.owners.iter().zip(&other.owners).skip(run.first_observation());
        self.members.len() == other.members.len()
            && self.outcomes(run) * other.outcomes(run) <= MOST_OUTCOMES as usize
            && owners.any(|(ours, theirs)| ours.is_some() && ours == theirs)
    }

    fn absorb(&mut self, other: Group) {
        self.members.iter_mut().zip(other.members).for_each(|(ours, theirs)| ours.extend(theirs));
        self.owners.iter_mut().zip(other.owners).for_each(|(ours, theirs)| *ours = ours.or(theirs));
    }

    /// Smaller groups, which may not be entangled: the members that own an observation, or else every second one.
    fn parts(&self, run: &ScoredRun) -> Option<Vec<Group>> {
        let mut owning = Vec::from_iter(self.owners[run.first_observation()..].iter().flatten().copied());
        owning.sort_unstable();
        owning.dedup();
        if self.halvings == 0 && (1..self.members.len()).contains(&owning.len()) {
            return Some(vec![Group::new(owning.iter().map(|&member| self.members[member].clone()).collect(), run, 0)]);
        }
        let every_second = |first| self.members.iter().skip(first).step_by(2).cloned().collect();
        let halves = (0..2).map(|first| Group::new(every_second(first), run, self.halvings + 1));
        (self.halvings < MOST_HALVINGS).then(|| halves.collect())
    }

    /// Sums its members out of their observations, where that betters what `summed` has.
    fn sum_out(&mut self, run: &mut ScoredRun, summed: &mut [Option<Summed>]) -> Result<(), Failure> {
        let (replays, first) = (self.replays(run)?, run.first_observation());
        // Those that were found before a failure cannot be trusted.
        self.find_owners(run, &replays, first).inspect_err(|_| self.owners[first..].fill(None))?;
        self.find_owners(run, &replays, 0)?;

        let mut owned = vec![Vec::new(); self.members.len()];
        for (term, owner) in self.owners.iter().enumerate() {
            owner.inspect(|&member| owned[member].push(term));
        }
        let most = (summed.len() / 2).clamp(1, MOST_OBSERVATIONS);
        let mut outcome = Err(Failure::Useless);
        for (draws, terms) in self.members.iter().zip(&owned) {
            let observations = &terms[terms.partition_point(|&term| term < first)..];
            let log_marginal_without = |left_out: Option<usize>| {
                let kept = || terms.iter().filter(move |&&term| Some(term) != left_out);
                let joints = replays.iter().take(run.joint_outcomes(draws));
                joints.map(|all| kept().map(|&term| all[term]).sum()).fold(f64::NEG_INFINITY, log_add)
            };
            for &term in observations.iter().filter(|_| observations.len() <= most) {
                let (best, merit) = (&mut summed[term - first], (Reverse(observations.len()), draws[0]));
                if best.is_none_or(|best| best.merit < merit) {
                    let log_likelihood = log_marginal_without(None) - log_marginal_without(Some(term));
                    *best = Some(Summed { log_likelihood, merit });
                }
                outcome = Ok(());
            }
        }
        outcome
    }

    /// Gives an owner to each term, from the `first` on, that changes with the outcome.
    fn find_owners(&mut self, run: &mut ScoredRun, replays: &[Terms], first: usize) -> Result<(), Failure> {
        for term in first..run.terms.len() {
            let Some(outcome) = replays.iter().position(|terms| terms[term] != run.terms[term]) else { continue };
            // Whatever the other members take, a term is as it was while its owner is.
            let is_explained = |group: &Group, run: &ScoredRun| {
                let drawn = group.owners[term].map(|member| run.joint_outcome(&group.members[member]));
                drawn.is_some_and(|drawn| replays[drawn][term] == run.terms[term])
            };
            if !is_explained(self, run) {
                self.test(run, (outcome, &replays[outcome]), first)?;
            }
            if !is_explained(self, run) {
                return Err(Failure::Entangled);
            }
        }
        Ok(())
    }

    /// Finds the owners of the terms, from the `first` on, that are `changed` when all the members take this `outcome`.
    /// Two runs give each bit of their numbers.
    fn test(&mut self, run: &mut ScoredRun, (outcome, changed): (usize, &Terms), first: usize) -> Result<(), Failure> {
        let mut members = vec![0; changed.len()];
        for bit in 0..self.members.len().next_power_of_two().ilog2() {
            let mut half = |side: usize| {
                let chosen = self.members.iter().enumerate().filter(|(member, _)| member >> bit & 1 == side);
                run.with_outcome(chosen.map(|(_, draws)| &draws[..]), outcome).ok_or(Failure::Derailed)
            };
            let (without, with) = (half(0)?, half(1)?);
            for (term, member) in members.iter_mut().enumerate().skip(first) {
                let (found, old, new) = ([without[term], with[term]], run.terms[term], changed[term]);
                if found == [old, new] {
                    *member |= 1 << bit;
                } else if found != [new, old] {
                    return Err(Failure::Entangled);
                }
            }
        }
        for term in (first..changed.len()).filter(|&term| changed[term] != run.terms[term]) {
            let member = members[term];
            if member >= self.members.len() || self.owners[term].replace(member).is_some_and(|known| known != member) {
                return Err(Failure::Entangled);
            }
        }
        Ok(())
    }
}
