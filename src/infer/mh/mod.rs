//! Single-site Metropolis-Hastings on runs (Wingate, Stuhlmüller and Goodman 2011), right for changes of dimension,
//! support and family. The chain leaves the posterior as it is once warm-up has ended.
//!
//! A step picks a site uniformly, and the ratio counts the sites of both runs. A later draw keeps its value if its address
//! and family are unchanged, and is scored again: outside the new support, the move is refused. `proposal` says how values
//! change. `trace` works a move out by running the program, and `tape` works the same move out without.

mod batch;
mod joint;
mod proposal;
mod recorder;
mod tape;
mod trace;

use rand::RngExt;

use self::proposal::Proposer;
pub use self::recorder::Structure;
use self::tape::Tape;
use self::trace::Trace;
use super::chain::{self, Chain, Record};
use super::job::{Job, Report};
use super::particles::Particles;
use crate::fault::Result;
use crate::options::Shortcut;
use crate::random::Rng;

/// The particles of the first sweep that looks for a run to start from.
const FIRST_PARTICLES: usize = 4;
/// The tape is dropped once it has failed for this many moves and for over a tenth of all.
const TAPE_FAILURES: usize = 16;

struct Mh<'a> {
    trace: Trace<'a>,
    proposer: Proposer,
    /// While there is a tape, it has the run, and only the values of the trace's sites are kept up to date.
    tape: Option<Tape>,
    steps: usize,
    tape_failures: usize,
}

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    chain::run(job, report, |rng| {
        let mut trace = Trace::start(job, Particles::start(job, FIRST_PARTICLES, rng)?)?;
        let tape = if job.options.allows(Shortcut::Tape) {
            Tape::record(&mut trace, job.options.allows(Shortcut::Lanes))?
        } else {
            None
        };
        Ok(Mh { proposer: Proposer::new(&trace.sites), trace, tape, steps: 0, tape_failures: 0 })
    })
}

/// How the draws of one run that satisfies the evidence bear on each other, unless the run is too long to tell.
pub fn structure(job: &Job, rng: &mut Rng) -> Result<Option<Structure>> {
    let mut trace = Trace::start(job, Particles::start(job, 1, rng)?)?;
    Ok(Tape::record(&mut trace, false)?.map(|tape| tape.structure(&trace.sites)))
}

/// Whether one run that satisfies the evidence still uses, near its end, something drawn near its start.
pub fn keeps_early_draw(job: &Job, rng: &mut Rng) -> Result<Option<bool>> {
    let mut trace = Trace::start(job, Particles::start(job, 1, rng)?)?;
    Ok(Tape::record(&mut trace, false)?.map(|tape| tape.keeps_early_draw()))
}

impl Chain for Mh<'_> {
    #[inline]
    fn step(&mut self, tuning: bool, rng: &mut Rng) -> Result<bool> {
        let Mh { trace, proposer, tape, .. } = self;
        if trace.sites.is_empty() {
            return Ok(true);
        }
        self.steps += 1;
        trace.collect_if_due(|keep| tape.iter_mut().flat_map(Tape::values_mut).for_each(keep))?;
        proposer.choose(&trace.sites, rng);
        let least_log_ratio = (1.0 - rng.random::<f64>()).ln();
        let before = rng.clone();
        let accepted = match tape.as_mut().and_then(|tape| tape.try_move(trace, proposer, least_log_ratio, rng)) {
            Some(accepted) => accepted,
            None if tape.is_none() => trace.try_move(proposer, least_log_ratio, rng)?,
            None => {
                // The move changes the run's course. The trace takes the same one, from the same random numbers.
                (*rng, self.tape_failures) = (before, self.tape_failures + 1);
                trace.refresh()?;
                let accepted = trace.try_move(proposer, least_log_ratio, rng)?;
                if self.tape_failures >= TAPE_FAILURES && 10 * self.tape_failures > self.steps {
                    *tape = None;
                } else if accepted {
                    *tape = Tape::record(trace, trace.job.options.allows(Shortcut::Lanes))?;
                }
                accepted
            }
        };
        if tuning {
            proposer.tune(&trace.sites, accepted);
        }
        Ok(accepted)
    }

    #[inline]
    fn report(&mut self, record: &mut Record) -> Result<()> {
        match &mut self.tape {
            Some(tape) => tape.report(&mut self.trace, record),
            None => self.trace.report(record),
        }
    }

    fn work(&self) -> u64 {
        self.trace.work
    }

    /// Enough to visit each site many times.
    fn warmup(&self) -> usize {
        (100 * self.trace.sites.len()).clamp(1000, 50_000)
    }
}
