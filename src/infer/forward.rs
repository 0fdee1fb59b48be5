//! Running a program forward, with each draw taken from its prior.

use super::job::result_label;
use crate::answer::Draw;
use crate::compile::Join;
use crate::datum::Datum;
use crate::dist;
use crate::fault::{Fault, FaultKind, Result};
use crate::random::Rng;
use crate::value::{Exporter, Value};
use crate::vm::{Death, Machine, Pause, Resume};

/// Runs to the next pause that the machine cannot get past by itself: one that is no wait for a row.
#[inline]
pub fn advance(machine: &mut Machine) -> Result<Pause> {
    loop {
        match machine.run()? {
            Pause::Await => {
                machine.cx.server.stream().map_or(Ok(()), |stream| stream.fetch())?;
                machine.cx.steps = 0;
            }
            pause => return Ok(pause),
        }
    }
}

/// A draw from a built-in distribution.
#[inline]
pub fn draw(machine: &mut Machine, dist: Value, rng: &mut Rng) -> Value {
    dist::numbered(dist.extra()).draw(&mut machine.cx.heap, dist, rng)
}

/// Runs to the next pause that is no draw.
#[inline]
pub fn past_draws(machine: &mut Machine, rng: &mut Rng) -> Result<Pause> {
    loop {
        let pause = advance(machine)?;
        let Pause::Draw(dist) = pause else { return Ok(pause) };
        let value = draw(machine, dist, rng);
        machine.give(value);
    }
}

/// Runs to the end, and gives the run's value or where it died.
#[inline]
pub fn finish(machine: &mut Machine, rng: &mut Rng) -> Result<Result<Value, Death>> {
    loop {
        match past_draws(machine, rng)? {
            Pause::Done(value) => return Ok(Ok(value)),
            Pause::Dead(death) => return Ok(Err(death)),
            _ => {}
        }
    }
}

/// Whether the machine's run can end, or come to need a row. A limit that it meets is the fault.
///
/// A whole population would take N times too long to reach the limit on steps, so one of its runs goes ahead alone.
pub fn scout(machine: &mut Machine, rng: &mut Rng) -> Result<bool> {
    /// How often one step is tried again after the run has died in it.
    const TRIES: usize = 200;
    let (mode, bottom) = (machine.mode, machine.cx.heap.top());
    (machine.mode.joins, machine.mode.predicts, machine.floor) = (Some(Join::Step), false, bottom);
    let (mut last, mut odometer, mut tries) = (machine.freeze(Resume::Before), machine.odometer(), 0);
    let mut collect_at = bottom + (1 << 15);
    let can_end = loop {
        if machine.cx.heap.top() > collect_at {
            let (heap, importer, _) = machine.parts();
            importer.collect(heap, bottom, |keep| keep(&mut last));
            collect_at = heap.top() + 2 * (heap.top() - bottom) + (1 << 15);
            heap.reserve(heap.top() - bottom)?;
            if machine.cx.server.should_stop() {
                break true;
            }
        }
        machine.floor = machine.cx.heap.top();
        machine.thaw(last, odometer);
        let mut pause = machine.run();
        while let Ok(Pause::Draw(dist)) = pause {
            let value = draw(machine, dist, rng);
            machine.give(value);
            pause = machine.run();
        }
        match pause {
            Ok(Pause::Join { .. }) => (last, odometer, tries) = (machine.freeze(Resume::Before), machine.odometer(), 0),
            Ok(Pause::Dead(_)) if tries < TRIES => tries += 1,
            Ok(Pause::Dead(_)) => break false,
            Err(fault) if fault.kind == FaultKind::Limit => return Err(fault),
            // The population will meet any other fault itself.
            _ => break true,
        }
    };
    machine.mode = mode;
    machine.cx.heap.release(bottom);
    Ok(can_end)
}

/// The fault of a run that went another way on the same draws.
pub fn unrepeatable() -> Fault {
    Fault::new("a run did not repeat itself on the same draws")
        .help("a function of the host must depend on its arguments alone")
}

/// A prediction that owns its parts.
#[derive(Clone)]
pub struct Reported {
    pub label: Datum,
    pub index: usize,
    pub value: Datum,
    /// The run's log weight when it was made.
    pub log_weight: f64,
}

pub fn as_draw(reported: &[Reported], log_weight: f64) -> Draw {
    Draw {
        chain: 0,
        predictions: reported.iter().map(|one| (one.label.clone(), one.value.clone())).collect(),
        log_weight,
    }
}

/// Adds what a run has predicted to `reported`, and then its value if it has one.
pub fn export(machine: &mut Machine, result: Option<Value>, reported: &mut Vec<Reported>) -> Result<()> {
    let (mut exporter, log_weight) = (Exporter::default(), machine.log_weight);
    let (heap, _, predictions) = machine.parts();
    for predicted in predictions.iter() {
        let (label, value) = (exporter.export(heap, predicted.label)?, exporter.export(heap, predicted.value)?);
        reported.push(Reported { label, index: predicted.index, value, log_weight: predicted.log_weight });
    }
    if let Some(result) = result {
        reported.push(Reported { label: result_label(), index: 0, value: exporter.export(heap, result)?, log_weight });
    }
    Ok(())
}

/// The death of the run that got furthest, which is the one that says most about the evidence.
#[derive(Clone, Default)]
pub struct Furthest {
    /// How much evidence a run has to have passed, and where it has to die, to have got further.
    bar: Option<(u64, usize)>,
    obituary: Option<Fault>,
}

impl Furthest {
    #[inline]
    pub fn note(&mut self, machine: &Machine, death: Death) {
        let reached = Some((machine.odometer().visits(), death.pc));
        if reached > self.bar {
            let callers: Vec<usize> = machine.callers().skip(1).take(8).collect();
            self.obituary = Some(machine.code.obituary(&machine.cx.heap, death, machine.odometer(), &callers));
            self.bar = reached;
        }
    }

    /// One that notes only the deaths that are further than this.
    pub fn bar(&self) -> Furthest {
        Furthest { bar: self.bar, obituary: None }
    }

    pub fn merge(&mut self, other: Furthest) {
        if other.bar > self.bar {
            *self = other;
        }
    }

    /// The fault of an inference that lost every run. `verdict` says why, and is followed by where.
    pub fn fault(&self, verdict: &str, help: &str) -> Fault {
        let fault =
            self.obituary.clone().map(|place| place.reworded(|place| format!("{verdict}: the last died {place}")));
        fault.unwrap_or_else(|| Fault::of_kind(FaultKind::Impossible, verdict)).help(help)
    }
}
