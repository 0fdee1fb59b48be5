//! The log joint density of a run as a list of terms, and what they become when some finite draws take other outcomes.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::observations::Observed;
use crate::datum::Datum;
use crate::dist::{self, Support};
use crate::infer::forward;
use crate::infer::job::Job;
use crate::random::Rng;
use crate::value::Value;
use crate::vm::{Machine, Pause, Regions};

pub const MOST_OUTCOMES: u64 = 64;
/// The calls that tell one place of a draw from another.
const CALLERS: usize = 4;
/// Past a failed condition a run may never end. So it may take only this many times the steps that it did, and a few more.
const MOST_SLOWDOWN: u64 = 16;
const SPARE_STEPS: u64 = 1 << 16;

/// A draw of the run.
pub struct Site {
    value: Value,
    /// It has none unless they are few.
    outcomes: Vec<Value>,
    /// The number of its value among them.
    drawn: usize,
    /// A hash of where the program makes it, if it has outcomes.
    pub place: Option<u64>,
}

/// For each draw, the log weight of the factors before it, and its own log density. Then come the last factors, and the
/// log likelihood of each observation.
pub type Terms = Vec<f64>;

pub struct ScoredRun<'r, 'a> {
    job: &'a Job<'a>,
    machine: &'r mut Machine<'a>,
    rng: &'r mut Rng,
    pub sites: Vec<Site>,
    pub terms: Terms,
    most_steps: u64,
}

impl<'r, 'a> ScoredRun<'r, 'a> {
    /// The run that makes `draws`.
    pub fn new(job: &'a Job<'a>, machine: &'r mut Machine<'a>, rng: &'r mut Rng, draws: &[Datum]) -> Option<Self> {
        let mut sites = Vec::with_capacity(draws.len());
        let terms = score(job, machine, rng, |machine, dist| {
            let site = Site::new(machine, dist, draws.get(sites.len())?);
            Some(sites.push_mut(site).value)
        })?;
        let most_steps = MOST_SLOWDOWN * (machine.cx.steps + machine.cx.surcharge) + SPARE_STEPS;
        Some(ScoredRun { job, machine, rng, sites, terms, most_steps })
    }

    pub fn term_of_draw(draw: usize) -> usize {
        2 * draw + 1
    }

    pub fn first_observation(&self) -> usize {
        2 * self.sites.len() + 1
    }

    /// The number of joint outcomes of some `draws`.
    pub fn joint_outcomes(&self, draws: &[usize]) -> usize {
        draws.iter().map(|&draw| self.sites[draw].outcomes.len()).product()
    }

    /// The number of the one that they have. The first draw's is its last digit.
    pub fn joint_outcome(&self, draws: &[usize]) -> usize {
        let sites = draws.iter().rev().map(|&draw| &self.sites[draw]);
        sites.fold(0, |number, site| number * site.outcomes.len() + site.drawn)
    }

    /// The terms if the draws of each of `tuples` take the joint `outcome` with this number, where they have one. There
    /// are none if the run then faults, takes far longer, or has other draws or observations.
    pub fn with_outcome<'t>(&mut self, tuples: impl Iterator<Item = &'t [usize]>, outcome: usize) -> Option<Terms> {
        let mut values = Vec::from_iter(self.sites.iter().map(|site| site.value));
        for draws in tuples.filter(|draws| outcome < self.joint_outcomes(draws)) {
            let mut digits = outcome;
            for &draw in draws {
                let outcomes = &self.sites[draw].outcomes;
                (values[draw], digits) = (outcomes[digits % outcomes.len()], digits / outcomes.len());
            }
        }
        let mut values = values.into_iter();
        let replay = |machine: &mut Machine| score(self.job, machine, self.rng, |_, _| values.next());
        let terms = self.machine.within_steps(self.most_steps, |machine| machine.region(replay))?;
        (values.len() == 0 && terms.len() == self.terms.len()).then_some(terms)
    }
}

impl Site {
    fn new(machine: &mut Machine, dist: Value, value: &Datum) -> Site {
        let heap = &mut machine.cx.heap;
        let has_few = matches!(dist::family_of(dist).support(heap, dist), Support::Finite(..=MOST_OUTCOMES));
        let outcomes = if has_few { forward::outcomes_of(heap, dist, true) } else { Vec::new() };
        let (value, outcomes) = (heap.adopt(value), Vec::from_iter(outcomes.iter().map(|outcome| outcome.value)));
        let drawn = outcomes.iter().position(|&outcome| heap.equal(outcome, value));
        let place = drawn.map(|_| {
            let mut hasher = FxHasher::default();
            machine.callers().take(CALLERS).for_each(|pc| pc.hash(&mut hasher));
            hasher.finish()
        });
        machine.pin();
        Site { value, outcomes, drawn: drawn.unwrap_or(0), place }
    }
}

/// The terms of the run whose draws `choose` gives. It goes on past a failed condition, which is a term like any other.
fn score(
    job: &Job,
    machine: &mut Machine,
    rng: &mut Rng,
    mut choose: impl FnMut(&mut Machine, Value) -> Option<Value>,
) -> Option<Terms> {
    let mut terms = Terms::new();
    job.start(machine).ok()?;
    loop {
        match forward::advance(machine).ok()? {
            Pause::Draw(dist) => {
                let value = choose(machine, dist)?;
                terms.push(std::mem::take(&mut machine.log_weight));
                terms.push(dist::family_of(dist).log_chance(&mut machine.cx.heap, dist, value).ok()?);
                machine.give(value);
            }
            Pause::Done(_) => break,
            _ => {}
        }
    }
    terms.push(machine.log_weight);
    let spent = (machine.cx.steps, machine.cx.surcharge);
    for observed in Observed::all(machine) {
        terms.push(observed.log_likelihood(job, machine, rng).ok()?);
    }
    // The method of a `defdist` is a run of its own.
    (machine.cx.steps, machine.cx.surcharge) = spent;
    Some(terms)
}
