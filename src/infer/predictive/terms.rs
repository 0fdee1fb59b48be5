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

const MOST_OUTCOMES: u64 = 64;
/// The calls that tell one place of a draw from another.
const CALLERS: usize = 4;

/// A draw of the run.
pub struct Site {
    value: Value,
    /// It has none unless they are few.
    pub outcomes: Vec<Value>,
    /// The number of its value among them.
    pub drawn: usize,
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
}

impl<'r, 'a> ScoredRun<'r, 'a> {
    /// The run that makes `draws`.
    pub fn new(job: &'a Job<'a>, machine: &'r mut Machine<'a>, rng: &'r mut Rng, draws: &[Datum]) -> Option<Self> {
        let mut sites = Vec::with_capacity(draws.len());
        let terms = score(job, machine, rng, |machine, dist| {
            let site = Site::new(machine, dist, draws.get(sites.len())?);
            Some(sites.push_mut(site).value)
        })?;
        Some(ScoredRun { job, machine, rng, sites, terms })
    }

    pub fn term_of_draw(draw: usize) -> usize {
        2 * draw + 1
    }

    pub fn first_observation(&self) -> usize {
        2 * self.sites.len() + 1
    }

    /// The terms if each of the rising `draws` takes the `outcome` with this number, where it has one. There are none if
    /// the run then faults, or has other draws or observations.
    pub fn with_outcome(&mut self, draws: impl Iterator<Item = usize>, outcome: usize) -> Option<Terms> {
        let (mut sites, mut changed) = (self.sites.iter().enumerate(), draws.peekable());
        let choose = |_: &mut Machine, _| {
            let (draw, site) = sites.next()?;
            Some(*changed.next_if_eq(&draw).and(site.outcomes.get(outcome)).unwrap_or(&site.value))
        };
        let terms = self.machine.region(|machine| score(self.job, machine, self.rng, choose))?;
        (sites.len() == 0 && terms.len() == self.terms.len()).then_some(terms)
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
    for observed in Observed::all(machine) {
        terms.push(observed.log_likelihood(job, machine, rng).ok()?);
    }
    Some(terms)
}
