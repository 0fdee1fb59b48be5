//! What a run has reported of its observations, on code in which an `observe` weighs nothing.

use crate::compile::{Helper, observed_label};
use crate::datum::Datum;
use crate::dist;
use crate::fault::Result;
use crate::infer::forward;
use crate::infer::job::Job;
use crate::random::Rng;
use crate::value::Value;
use crate::vm::{Machine, Regions};

#[derive(Clone, Copy)]
pub struct Observed {
    pub label: Value,
    pub dist: Value,
    pub value: Value,
}

impl Observed {
    /// Those of the machine's run, which has ended. They are pinned.
    pub fn all(machine: &mut Machine) -> Vec<Observed> {
        machine.pin();
        let (heap, _, predictions) = machine.parts();
        let reports = predictions.iter().filter(|one| one.label.same(observed_label()));
        let parts = reports.map(|one| heap.cells(one.value));
        parts.map(|parts| Observed { label: parts[0], dist: parts[1], value: parts[2] }).collect()
    }

    pub fn log_likelihood(self, job: &Job, machine: &mut Machine, rng: &mut Rng) -> Result<f64> {
        match dist::family(self.dist) {
            Some(family) => family.log_density(&mut machine.cx.heap, self.dist, self.value),
            None => Ok(ask_record(job, machine, rng, Helper::ObserveRecord, &[self.dist, self.value])?.0),
        }
    }

    /// A new draw from its distribution.
    pub fn replicate(self, job: &Job, machine: &mut Machine, rng: &mut Rng) -> Result<Datum> {
        if dist::family(self.dist).is_none() {
            return Ok(ask_record(job, machine, rng, Helper::SampleRecord, &[self.dist])?.1);
        }
        let replicate = forward::draw(machine, self.dist, rng);
        machine.cx.heap.export(replicate)
    }
}

/// Runs a method of a `defdist`, and gives its log weight and its value.
fn ask_record(
    job: &Job,
    machine: &mut Machine,
    rng: &mut Rng,
    helper: Helper,
    arguments: &[Value],
) -> Result<(f64, Datum)> {
    let heap = &machine.cx.heap;
    let not_one = || heap.wrong("a distribution", arguments[0]).reworded(|needs| format!("`observe` {needs}"));
    let method = job.code.program.helper(helper).ok_or_else(not_one)?;
    machine.pin();
    let cells = machine.cx.state.cells;
    machine.region(|machine| {
        machine.start_call(method, arguments, cells)?;
        let value = forward::finish(machine, rng)?.unwrap_or_default();
        machine.cx.state.cells = cells;
        Ok((machine.log_weight, machine.cx.heap.export(value)?))
    })
}
