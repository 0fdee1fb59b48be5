//! Where an endless support or loop is cut: where almost no prior probability is left.
//!
//! The evidence may pull the posterior out there. So the states at the edge of a cut are marked, and if they turn out to
//! matter, the sweep is made again with deeper tails.

use super::prune::{log_weights, select, thin};
use super::state::State;
use crate::dist::{self, Outcome, Support, UNDERFLOW};
use crate::fault::Result;
use crate::infer::history::Goal;
use crate::infer::population::{NEGLIGIBLE, Population, Run};
use crate::infer::weights::LogSum;
use crate::math::{Scaled, log_sum_exp};
use crate::random::Rng;
use crate::value::{Heap, Value};

/// Each sweep goes this many times as deep as the last, in log probability, up to so many times the first.
const DEEPENING: u64 = 4;
const DEEPEST: u64 = 1 << 10;
/// The log probability at which a support is cut at first, where states are costly.
const SHALLOW: f64 = 3.0 * NEGLIGIBLE;
/// The edge of a cut matters if it has more than this log share of the posterior: about one in ten million.
const LOG_SHARE_THAT_MATTERS: f64 = -16.0;
/// With more than this log share there, about one in a hundred, an answer is plainly wrong.
const LOG_SHARE_THAT_SPOILS: f64 = -4.6;
/// A loop may be cut after this many rounds with no evidence, or this many in all.
const QUIET_ROUNDS: u64 = 64;
const ALL_ROUNDS: u64 = 10_000;
/// It is cut once its weight is [`NEGLIGIBLE`]. Its edge starts at this much more, and so many rounds earlier.
const EDGE: f64 = 7.0;
const EDGE_ROUNDS: u64 = 8;

pub struct Tails {
    /// How many times as deep the cuts are as at first.
    pub depth: u64,
    /// Whether endless supports are cut at [`SHALLOW`], since the states further out are too much for the filter.
    is_shallow: bool,
    /// Of the present sweep: whether anything has been cut, and whether that mattered at some step of a filter.
    pub has_cut: bool,
    mattered: bool,
}

/// The rounds of loops that have been gone through elsewhere than in a population's schedule, where none is ever cut.
#[derive(Default)]
pub struct Endurance {
    pub rounds: u64,
    /// Those in which some runs may have left their loop: in all, and since the last evidence.
    leaky: u64,
    quiet: u64,
}

impl Endurance {
    pub fn note_round(&mut self, ends_step: bool, is_leaky: bool) {
        self.rounds += 1;
        self.leaky += u64::from(is_leaky);
        self.quiet = if ends_step { 0 } else { self.quiet + u64::from(is_leaky) };
    }

    /// Whether a loop may be one without end, so that the schedule has to watch it.
    pub fn may_be_cut(&self) -> bool {
        self.quiet > QUIET_ROUNDS || self.leaky > ALL_ROUNDS
    }
}

impl Default for Tails {
    fn default() -> Tails {
        Tails { depth: 1, is_shallow: false, has_cut: false, mattered: false }
    }
}

impl Tails {
    /// For states that hold beliefs, which may cost far more the further out they lie.
    pub fn shallow() -> Tails {
        Tails { is_shallow: true, ..Tails::default() }
    }

    pub fn restart(&mut self) {
        (self.has_cut, self.mattered) = (false, false);
    }

    /// On a stream, each row is judged on its own.
    pub fn begin_row(&mut self) {
        self.mattered = false;
    }

    pub fn may_deepen(&self) -> bool {
        self.has_cut && self.depth < DEEPEST
    }

    /// Has the first cuts come sooner, and says whether that is new. They are deepened as usual if they matter.
    pub fn try_shallow(&mut self) -> bool {
        self.has_cut && self.depth == 1 && !std::mem::replace(&mut self.is_shallow, true)
    }

    pub fn deepen(&mut self) {
        self.depth *= DEEPENING;
    }

    /// Whether the posterior of a sweep that has ended, or that waits for a row, reaches a cut.
    pub fn matter(&self, population: &Population<State>) -> bool {
        self.has_cut && (self.mattered || log_share_of_sweep(population) > LOG_SHARE_THAT_MATTERS)
    }

    /// Whether that of the states which wait in `population` does.
    pub fn matter_so_far(&self, population: &Population<State>) -> bool {
        self.has_cut && (self.mattered || log_share_at_cut(population.schedule.runs()) > LOG_SHARE_THAT_MATTERS)
    }

    /// Whether so much of it lies there that it is plainly wrong.
    pub fn spoil(population: &Population<State>) -> bool {
        log_share_of_sweep(population) > LOG_SHARE_THAT_SPOILS
    }

    /// Whether no evidence to come can make a cut that these `states` have passed matter, since it weighs each as a whole.
    pub fn are_behind(states: &[Run<State>]) -> bool {
        states.iter().all(|state| f64::from(state.members.log_share_at_cut) <= LOG_SHARE_THAT_MATTERS)
    }

    /// The most outcomes that are followed, if the support is discrete.
    #[inline]
    pub fn count(&self, support: Support) -> Option<u64> {
        match support {
            Support::Countable(count) => Some(count.saturating_mul(self.depth)),
            _ => support.count(),
        }
    }

    /// Adds to the `outcomes` of `dist` those that lie deeper, and says whether there are more below and above them.
    #[inline]
    pub fn extend(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) -> Result<[bool; 2]> {
        let family = dist::family_of(dist);
        if !matches!(family.support(heap, dist), Support::Countable(_)) {
            return Ok([false; 2]);
        }
        if self.is_shallow && self.depth == 1 {
            let ends = [outcomes.first(), outcomes.last()].map(|end| end.map_or(0.0, |end| end.log_probability));
            outcomes.retain(|outcome| outcome.log_probability > SHALLOW);
            return Ok(ends.map(|end| end <= SHALLOW));
        }
        let mut are_cut = [false; 2];
        for (is_cut, step) in are_cut.iter_mut().zip([-1, 1]) {
            // The end that is extended comes last, and after both turns they are in their first order.
            outcomes.reverse();
            while let Some(value) =
                outcomes.last().and_then(|last| last.value.as_int()?.checked_add(step)).map(Value::int)
            {
                let log_probability = family.log_density(heap, dist, value)?;
                if log_probability <= UNDERFLOW * self.depth as f64 {
                    *is_cut = log_probability > f64::NEG_INFINITY;
                    break;
                }
                outcomes.push(Outcome { value, log_probability });
            }
        }
        Ok(are_cut)
    }

    /// Plays Russian roulette with the `states` at the join of a loop that has all but ended, which keeps it unbiased.
    pub fn cut_loop(
        &mut self,
        population: &mut Population<State>,
        bucket: usize,
        states: &mut Vec<Run<State>>,
        ends_step: bool,
        rng: &mut Rng,
    ) {
        let weight = |states: &[Run<State>]| log_sum_exp(&log_weights(states));
        if self.has_cut && ends_step && population.history.goal == Goal::Filtering {
            self.mattered |= log_share_at_cut(states.iter()) > LOG_SHARE_THAT_MATTERS;
        }
        let rounds = &mut population.schedule.buckets[bucket].rounds;
        let evidence = states.iter().map(|state| state.counters.visits()).max().unwrap_or(0);
        let is_quiet = std::mem::replace(&mut rounds.evidence, evidence) >= evidence && !ends_step;
        rounds.quiet = if is_quiet { rounds.quiet + 1 } else { 0 };
        let is_long = |early: u64| rounds.quiet + early > QUIET_ROUNDS || rounds.total + early > ALL_ROUNDS;
        // Runs may leave only to die. With no evidence inside, all the weight that the loop loses has left it.
        if rounds.quiet == EDGE_ROUNDS {
            rounds.early = weight(states);
        } else if rounds.quiet + EDGE_ROUNDS > QUIET_ROUNDS
            && rounds.left.log() == f64::NEG_INFINITY
            && weight(states) < rounds.early - 1.0
        {
            rounds.left.add(rounds.early);
        }
        let threshold = rounds.left.log() + NEGLIGIBLE * self.depth as f64;
        if threshold == f64::NEG_INFINITY || !is_long(EDGE_ROUNDS) || weight(states) >= threshold + EDGE {
            return;
        }
        states.iter_mut().for_each(|state| state.members = State::AT_CUT);
        if is_long(0) && weight(states) < threshold {
            select(states, |weights, log_unit| {
                thin(weights.iter().copied(), Scaled::of_log(threshold - log_unit), rng)
            });
            self.has_cut = true;
            population.diagnostics.is_truncated = true;
        }
    }
}

fn log_share_of_sweep(population: &Population<State>) -> f64 {
    let mut at_cut = population.diagnostics.states.at_cut;
    population.waiting().iter().for_each(|state| at_cut.add(state.members.at_cut(state.log_weight)));
    at_cut.log() - population.log_evidence_so_far()
}

fn log_share_at_cut<'s>(states: impl Iterator<Item = &'s Run<State>>) -> f64 {
    let (mut at_cut, mut total) = (LogSum::default(), LogSum::default());
    for state in states {
        at_cut.add(state.members.at_cut(state.log_weight));
        total.add(state.log_weight);
    }
    at_cut.log() - total.log()
}
