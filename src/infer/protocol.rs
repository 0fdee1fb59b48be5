//! Starting, pausing and resuming runs on owned values, so that a backend can be written outside the crate.
//!
//! The built-in backends use the machine itself, which spares them a copy at each pause.

use super::forward::{self, outcomes_of};
use super::job::Job;
use crate::datum::Datum;
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::random::Rng;
use crate::value::{PackedValue, Value};
use crate::vm::{Counters, Machine, Pause, Resume};

/// Starts and resumes the runs of one model. [`crate::Model::drive`] lends one.
pub struct Driver<'a> {
    job: &'a Job<'a>,
    machine: Machine<'a>,
}

/// A run that waits at a draw. It may be resumed any number of times.
///
/// Two are equal if they wait at the same distribution with the same live variables, and so have the same future.
#[derive(Clone, Debug)]
pub struct Suspended {
    /// `[run distribution]`.
    packed: PackedValue,
    counters: Counters,
}

/// What a run did between two checkpoints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Advance {
    /// The log weight of the evidence that it met.
    pub log_weight: f64,
    /// Each label that it predicted, with the value.
    pub predictions: Vec<(Datum, Datum)>,
    /// Where it is now.
    pub checkpoint: Checkpoint,
}

/// Where a run stops.
#[derive(Clone, Debug)]
pub enum Checkpoint {
    /// At a draw.
    Draw(Suspended),
    /// At its end, with the query's value.
    Done(Datum),
    /// At impossible evidence.
    Dead,
}

impl<'a> Driver<'a> {
    pub(crate) fn new(job: &'a Job<'a>) -> Driver<'a> {
        Driver { job, machine: job.lone_machine() }
    }

    /// Runs the query as far as its first checkpoint.
    pub fn start(&mut self) -> Result<Advance> {
        self.machine.clear_region();
        self.job.start(&mut self.machine)?;
        self.advance()
    }

    /// Runs on from a draw, with `value` as its result. The value's probability is no part of the log weight.
    pub fn resume(&mut self, run: &Suspended, value: &Datum) -> Result<Advance> {
        let [frozen, _] = self.unpack(run);
        self.machine.thaw(frozen, run.counters);
        let value = self.machine.cx.heap.adopt(value);
        self.machine.give(value);
        self.advance()
    }

    /// A value from the distribution that `run` waits at.
    pub fn draw(&mut self, run: &Suspended, rng: &mut Rng) -> Result<Datum> {
        let [_, dist] = self.unpack(run);
        let value = forward::draw(&mut self.machine, dist, rng);
        self.machine.cx.heap.export(value)
    }

    /// The log of the probability or density of `value` under the distribution that `run` waits at.
    pub fn log_density(&mut self, run: &Suspended, value: &Datum) -> Result<f64> {
        let [_, dist] = self.unpack(run);
        let value = self.machine.cx.heap.adopt(value);
        dist::family_of(dist).log_chance(&mut self.machine.cx.heap, dist, value)
    }

    /// Each value of the distribution that `run` waits at, with its log probability, if there are at most `most`.
    pub fn outcomes(&mut self, run: &Suspended, most: u64) -> Result<Option<Vec<(Datum, f64)>>> {
        let [_, dist] = self.unpack(run);
        let heap = &mut self.machine.cx.heap;
        if !matches!(dist::family_of(dist).support(heap, dist), Support::Finite(size) if size <= most) {
            return Ok(None);
        }
        let outcomes = outcomes_of(heap, dist, false);
        outcomes
            .iter()
            .map(|outcome| Ok((heap.export(outcome.value)?, outcome.log_probability)))
            .collect::<Result<_>>()
            .map(Some)
    }

    fn unpack(&mut self, run: &Suspended) -> [Value; 2] {
        self.machine.clear_region();
        let heap = &mut self.machine.cx.heap;
        let both = heap.unpack(&run.packed);
        [heap.cells(both)[0], heap.cells(both)[1]]
    }

    fn advance(&mut self) -> Result<Advance> {
        let machine = &mut self.machine;
        let checkpoint = match forward::advance(machine)? {
            Pause::Draw(dist) => {
                let both = [machine.freeze(Resume::Across), dist];
                let both = machine.cx.heap.vector(&both);
                Checkpoint::Draw(Suspended { packed: machine.cx.heap.pack(both), counters: machine.counters() })
            }
            Pause::Done(value) => Checkpoint::Done(machine.cx.heap.export(value)?),
            _ => Checkpoint::Dead,
        };
        let mut reported = Vec::new();
        forward::export(machine, None, &mut reported)?;
        let predictions = reported.into_iter().map(|one| (one.label, one.value)).collect();
        Ok(Advance { log_weight: machine.log_weight, predictions, checkpoint })
    }
}

impl PartialEq for Suspended {
    fn eq(&self, other: &Suspended) -> bool {
        self.packed == other.packed
    }
}

impl Eq for Suspended {}

impl std::hash::Hash for Suspended {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.packed.hash(state);
    }
}
