//! Remembers the decision that each outcome of an agent's draw leads to.
//!
//! The options of a state are tried one after another, and often change only the probabilities of a draw. What follows
//! each outcome then runs for the first of them alone.

use std::mem::take;

use super::cohort::Cohort;
use super::worker::{Arrival, End, Leave, Worker};
use crate::fault::Result;
use crate::value::{Identity, Value};
use crate::vm::Resume;

/// An outcome is searched for among these, one by one.
const MOST_KEPT: usize = 32;

#[derive(Default)]
pub struct Sequels {
    /// The run that drew last, spelt out, and scratch space for the next.
    run: Vec<Identity>,
    spelling: Vec<Identity>,
    /// Outcomes of its draw, each with the run at the next decision. None of these values is young.
    known: Vec<(Value, Value, End)>,
}

impl Worker<'_> {
    /// As [`Worker::branch`], for an agent that has decided, and so meets no evidence.
    pub fn branch_with_sequels(&mut self, parts: impl Iterator<Item = (Cohort, Value)>, leave: Leave) -> Result<()> {
        // A draw that follows this one has sequels of its own.
        let (run, mut sequels) = (self.machine.freeze(Resume::Across), take(self.sequels));
        sequels.spelling.clear();
        let is_spelt = self.machine.cx.heap.spell(run, |part| !part.is_young(), &mut sequels.spelling);
        if !is_spelt || sequels.spelling != sequels.run {
            std::mem::swap(&mut sequels.spelling, &mut sequels.run);
            sequels.known.clear();
        }
        self.for_each_branch(parts, |worker, (part, outcome), earlier| {
            if let Some(&(_, run, end)) = sequels.known.iter().find(|known| known.0.same(outcome)) {
                worker.outbox.arrivals.push(Arrival { cohort: Cohort { run, ..part }, end, notes: 0 });
                return Ok(());
            }
            let before = worker.outbox.arrivals.len();
            worker.follow_from(run, outcome, earlier, part, leave)?;
            if let [Arrival { ref cohort, end: end @ End::Decided { choice, counts }, .. }] =
                worker.outbox.arrivals[before..]
                && ![outcome, cohort.run, choice[0], choice[1], counts].iter().any(|value| value.is_young())
                && is_spelt
                && sequels.known.len() < MOST_KEPT
            {
                sequels.known.push((outcome, cohort.run, end));
            }
            Ok(())
        })?;
        *self.sequels = sequels;
        Ok(())
    }
}
