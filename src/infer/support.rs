//! Says so if evidence fails because its distribution has no such value, as with categories that are counted from 1.

use super::forward;
use super::job::Job;
use crate::fault::{Fault, FaultKind};
use crate::random;

/// The runs from the prior that must all die in the same way.
const RUNS: usize = 16;

/// `fault` with a help that names the support, if it is that of such evidence.
pub fn explain(job: &Job, fault: Fault) -> Fault {
    let is_outer = job.call.is_none() && fault.kind == FaultKind::Impossible;
    match is_outer.then(|| refusal(job)).flatten() {
        Some(refusal) if place(&refusal) == place(&fault) => fault.help(refusal.help.clone().unwrap_or_default()),
        _ => fault,
    }
}

/// The fault of observing a value outside a support, if some runs from the prior all meet the same one.
pub fn refusal(job: &Job) -> Option<Fault> {
    // A run that prints would be seen to run, and a stream is read once.
    (!job.code.program.functions[0].effects.writes && job.server.stream().is_none()).then_some(())?;
    let mut rng = random::stream(job.options.seed, &[random::PILOT]);
    let mut run = || {
        let mut machine = job.lone_machine();
        machine.mode.names_supports = true;
        job.start(&mut machine).ok()?;
        forward::finish(&mut machine, &mut rng).err().filter(|fault| fault.kind == FaultKind::Impossible)
    };
    let first = run()?;
    (1..RUNS).all(|_| run().is_some_and(|own| place(&own) == place(&first) && own.help == first.help)).then_some(first)
}

fn place(fault: &Fault) -> Option<std::ops::Range<usize>> {
    fault.span.as_ref().map(|span| span.range())
}
