//! A whole population would take N times too long to reach the limit on steps, so one run goes ahead alone.

use super::Population;
use super::cohort::Cohort;
use super::lanes::in_row;
use crate::compile::Join;
use crate::fault::{FaultKind, Result};
use crate::infer::forward;
use crate::random;
use crate::vm::{Pause, Resume, Scratch};

/// How often the scout tries one step again after dying in it.
const TRIES: usize = 200;

impl Population<'_> {
    /// Whether a copy of `cohort`, which is at a join, ends or comes to need a row. A limit that it meets is the fault.
    pub(super) fn scout(&self, cohort: &Cohort) -> Result<bool> {
        let mut machine = self.job.machine(&self.store, Scratch::default());
        (machine.mode, machine.mode.joins, machine.mode.predicts) = (self.mode, Some(Join::Step), false);
        let mut rng = random::stream(self.seed, &[self.barriers, u64::MAX]);
        let mut last =
            cohort.block.as_ref().map_or(cohort.run, |block| in_row(&mut machine.cx.heap, block, 0, cohort.run));
        let (mut odometer, mut tries, mut collect_at) = (cohort.odometer, 0, 0);
        while tries < TRIES {
            if machine.cx.heap.top() > collect_at {
                let (heap, importer, _) = machine.parts();
                importer.collect(heap, 0, |keep| keep(&mut last));
                collect_at = 3 * heap.top() + (1 << 15);
                heap.reserve(heap.top())?;
            }
            machine.floor = machine.cx.heap.top();
            machine.thaw(last, odometer);
            let pause = loop {
                match machine.run() {
                    Ok(Pause::Draw(dist)) => {
                        let value = forward::draw(&mut machine, dist, &mut rng);
                        machine.give(value);
                    }
                    Ok(pause) => break pause,
                    Err(fault) if matches!(fault.kind, FaultKind::Limit | FaultKind::Interrupted) => return Err(fault),
                    // The population will meet that fault itself, if it matters.
                    Err(_) => return Ok(true),
                }
            };
            match pause {
                Pause::Join { .. } if self.job.watcher.should_stop() => return Ok(true),
                Pause::Join { .. } => (last, odometer, tries) = (machine.freeze(Resume::Before), machine.odometer(), 0),
                Pause::Dead(_) => tries += 1,
                _ => return Ok(true),
            }
        }
        Ok(false)
    }
}
