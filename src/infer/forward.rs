//! Running a program forward, with each draw taken from its prior.

use super::history::RESULT;
use super::job::{Job, result_label};
use crate::answer::Draw;
use crate::compile::Join;
use crate::datum::Datum;
use crate::dist::{self, Outcome};
use crate::fault::{Fault, FaultKind, Result};
use crate::random::{self, Rng};
use crate::value::{Exporter, Heap, Value};
use crate::vm::{Death, Machine, Pause, Predicted, Resume};

/// Runs to the next pause that the machine cannot get past by itself: one that is no wait for a row.
#[inline]
pub fn advance(machine: &mut Machine) -> Result<Pause> {
    loop {
        match machine.run()? {
            Pause::Await => {
                machine.cx.server.stream().map_or(Ok(()), |stream| stream.fetch())?;
                (machine.cx.steps, machine.cx.surcharge) = (0, 0);
            }
            pause => return Ok(pause),
        }
    }
}

/// A draw from a built-in distribution.
#[inline]
pub fn draw(machine: &mut Machine, dist: Value, rng: &mut Rng) -> Value {
    dist::family_of(dist).draw(&mut machine.cx.heap, dist, rng)
}

/// The outcomes of a discrete built-in distribution. Unless they are to be `distinct`, a value may come more than once.
#[inline]
pub fn outcomes_of(heap: &mut Heap, dist: Value, distinct: bool) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    dist::family_of(dist).outcomes(heap, dist, &mut outcomes);
    if distinct {
        dist::merge_equal(heap, &mut outcomes);
    }
    outcomes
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
pub fn probe_termination(machine: &mut Machine, retries: usize, rng: &mut Rng) -> Result<bool> {
    const LEAST_GROWTH: usize = 1 << 15;
    (machine.mode.joins, machine.mode.predicts) = (Some(Join::Step), false);
    let (mut last, mut counters) = (machine.freeze(Resume::Before), machine.counters());
    let (mut tries, mut collect_at) = (0, LEAST_GROWTH);
    loop {
        if machine.allocated() > collect_at {
            machine.collect_region(&mut last)?;
            collect_at = 3 * machine.allocated() + LEAST_GROWTH;
            if machine.cx.server.should_stop() {
                return Ok(true);
            }
        }
        machine.pin();
        machine.thaw(last, counters);
        let mut pause = machine.run();
        while let Ok(Pause::Draw(dist)) = pause {
            let value = draw(machine, dist, rng);
            machine.give(value);
            pause = machine.run();
        }
        match pause {
            Ok(Pause::Join { .. }) => (last, counters, tries) = (machine.freeze(Resume::Before), machine.counters(), 0),
            Ok(Pause::Dead(_)) if tries < retries => tries += 1,
            Ok(Pause::Dead(_)) => return Ok(false),
            Err(fault) if fault.kind == FaultKind::Limit => return Err(fault),
            // The population will meet any other fault itself.
            _ => return Ok(true),
        }
    }
}

/// Fails if a run from the prior meets a limit. None is made if the program prints or reads a stream.
pub fn probe_from_start(job: &Job) -> Result<()> {
    if job.code.program.functions[0].effects.writes || job.server.stream().is_some() {
        return Ok(());
    }
    let mut machine = job.lone_machine();
    job.start(&mut machine)?;
    probe_termination(&mut machine, 0, &mut random::stream(job.options.seed, &[random::PILOT])).map(drop)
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
        state: None,
    }
}

/// Adds what a run has predicted to `reported`, and then its value if it has one.
pub fn export(machine: &mut Machine, result: Option<Value>, reported: &mut Vec<Reported>) -> Result<()> {
    let log_weight = machine.log_weight;
    let (heap, _, predictions) = machine.parts();
    let result = result.map(|value| Predicted { label: RESULT, index: 0, value, log_weight });
    export_all(heap, predictions.iter().chain(&result), reported)
}

pub fn export_all<'p>(
    heap: &Heap,
    predictions: impl Iterator<Item = &'p Predicted>,
    reported: &mut Vec<Reported>,
) -> Result<()> {
    let mut exporter = Exporter::default();
    for &Predicted { label, index, value, log_weight } in predictions {
        let label = if label.same(RESULT) { result_label() } else { exporter.export(heap, label)? };
        reported.push(Reported { label, index, value: exporter.export(heap, value)?, log_weight });
    }
    Ok(())
}

/// The death of the run that got furthest, which is the one that says most about the evidence.
#[derive(Clone, Default)]
pub struct LatestDeath {
    /// How much evidence a run has to have passed, and where it has to die, to have got further.
    bar: Option<(u64, usize)>,
    fault: Option<Fault>,
}

impl LatestDeath {
    #[inline]
    pub fn note(&mut self, machine: &Machine, death: Death) {
        let reached = Some((machine.counters().visits(), death.pc));
        if reached > self.bar {
            let callers: Vec<usize> = machine.callers().skip(1).take(8).collect();
            self.fault = Some(machine.code.describe_death(&machine.cx.heap, death, machine.counters(), &callers));
            self.bar = reached;
        }
    }

    /// One that notes only the deaths that are further than this.
    pub fn bar(&self) -> LatestDeath {
        LatestDeath { bar: self.bar, fault: None }
    }

    pub fn merge(&mut self, other: LatestDeath) {
        if other.bar > self.bar {
            *self = other;
        }
    }

    /// The fault of an exact inference that lost every run.
    pub fn impossible(&self) -> Fault {
        self.fault("the evidence is impossible, and no run satisfies it", "check this against the data")
    }

    /// The fault of an inference that lost every run. `verdict` says why, and is followed by where.
    pub fn fault(&self, verdict: &str, help: &str) -> Fault {
        let fault = self.fault.clone().map(|place| place.reworded(|place| format!("{verdict}: the last died {place}")));
        fault.unwrap_or_else(|| Fault::of_kind(FaultKind::Impossible, verdict)).help(help)
    }
}
