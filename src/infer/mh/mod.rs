//! Single-site Metropolis-Hastings on runs (Wingate, Stuhlmüller and Goodman 2011), right for changes of dimension,
//! support and family. The chain leaves the posterior as it is once warm-up has ended.
//!
//! A step picks a site uniformly, and the ratio counts the sites of both runs. A later draw keeps its value if its address
//! and family are unchanged, and is scored again: outside the new support, the move is refused. `proposal` says how values
//! change, and `matcher` what an address is. `trace` works a move out by running the program, and `tape` works the same
//! move out without.

mod batch;
mod batching;
mod circuit;
mod formula;
mod joint;
mod laplace;
mod leap;
mod matcher;
mod node;
mod proposal;
mod readout;
mod recorder;
mod scale;
mod structure;
mod tape;
mod trace;

use rand::RngExt;
use rand_distr::Exp1;

use self::proposal::{Move, Proposer};
pub use self::structure::{Structure, keeps_early_draw, structure};
use self::tape::Tape;
use self::trace::Trace;
use super::chain::{self, Chain, Record};
use super::job::{Job, Report};
use super::particles::Particles;
use crate::fault::{Fault, FaultKind, Result};
use crate::options::Shortcut;
use crate::random::Rng;

/// The particles of the first sweep that looks for a run to start from.
const FIRST_PARTICLES: usize = 4;
/// The tape is dropped once it has failed for this many moves and for over a tenth of all.
const TAPE_FAILURES: usize = 16;
/// The log ratio below which a place on a move's way holds nothing of the posterior, and the places that are tried.
const DESERTED: f64 = -20.0;
const PLACES_ON_THE_WAY: usize = 16;
const FIT_PRECISION: f64 = (1 << 20) as f64;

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
        let tape = if job.options.allows(Shortcut::Tape) { record_tape(&mut trace)? } else { None };
        Ok(Mh { proposer: Proposer::new(&trace.sites), trace, tape, steps: 0, tape_failures: 0 })
    })
}

fn record_tape(trace: &mut Trace) -> Result<Option<Tape>> {
    Tape::record(trace, trace.job.options.allows(Shortcut::Lanes))
}

impl Mh<'_> {
    /// Gives the log ratio of the chosen move, and whether the tape could not tell it. The move is made if the ratio is
    /// at least `least`.
    #[inline]
    fn try_move(&mut self, least: f64, rng: &mut Rng) -> Result<(f64, bool)> {
        let Mh { trace, proposer, tape, .. } = self;
        let before = rng.clone();
        if let Some(log_ratio) = tape.as_mut().and_then(|tape| tape.try_move(trace, proposer, least, rng)) {
            return Ok((log_ratio, false));
        }
        // The trace takes the same move, from the same random numbers.
        *rng = before;
        trace.refresh()?;
        Ok((trace.try_move(proposer, least, rng)?, tape.is_some()))
    }

    /// Whether the move that has faulted on `rng` left the posterior far behind before it came to the fault, as a long step
    /// on a log scale does when it overflows. Such a run is the proposal's doing, and not the program's.
    #[cold]
    fn has_overshot(&mut self, rng: &Rng) -> bool {
        let (mut sound, mut faulty) = (0.0_f64, 1.0);
        for _ in 0..PLACES_ON_THE_WAY {
            let fraction = sound.midpoint(faulty);
            if self.proposer.shorten(&self.trace.sites, fraction).is_none() {
                break;
            }
            match self.try_move(f64::INFINITY, &mut rng.clone()) {
                Ok((log_ratio, _)) if log_ratio < DESERTED => return true,
                Ok(_) => sound = fraction,
                Err(_) => faulty = fraction,
            }
        }
        false
    }

    /// Fits a Gaussian for leaps, if one is due. It reads the posterior off moves that are worked out and never made.
    fn fit_leap(&mut self, rng: &Rng) -> Result<()> {
        let Some(start) = self.proposer.joint.start_of_fit(&self.trace.sites) else { return Ok(()) };
        let (watcher, mut has_faulted) = (self.trace.job.watcher, false);
        self.proposer.chosen = Move::Joint;
        let fit = laplace::fit(start, |free| {
            (!has_faulted && !watcher.should_stop()).then(|| self.proposer.joint.aim_at(free))?;
            // The search may go where the chain never would, so a fault there only ends the search.
            let outcome = self.try_move(f64::INFINITY, &mut rng.clone());
            has_faulted = outcome.is_err();
            let log_density = outcome.ok()?.0;
            // Without its last digits, the tape's sum is the trace's.
            log_density.is_finite().then(|| (log_density * FIT_PRECISION).round() / FIT_PRECISION)
        });
        fit.into_iter().for_each(|fit| self.proposer.joint.adopt(fit));
        if watcher.should_stop() { Err(Fault::interrupted()) } else { Ok(()) }
    }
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
        proposer.choose(&trace.sites, tuning, rng);
        let least_log_ratio = -rng.sample::<f64, _>(Exp1);
        let before = rng.clone();
        let (log_ratio, left_the_tape) = match self.try_move(least_log_ratio, rng) {
            Err(fault) if fault.kind == FaultKind::Program && self.has_overshot(&before) => (f64::NEG_INFINITY, false),
            outcome => outcome?,
        };
        let accepted = log_ratio >= least_log_ratio;
        if left_the_tape {
            self.tape_failures += 1;
            if self.tape_failures >= TAPE_FAILURES && 10 * self.tape_failures > self.steps {
                self.tape = None;
            } else if accepted {
                self.tape = record_tape(&mut self.trace)?;
            }
        }
        if tuning {
            self.proposer.tune(&self.trace.sites, accepted);
            self.fit_leap(rng)?;
        }
        Ok(accepted)
    }

    #[inline]
    fn report(&mut self, record: &mut Record) -> Result<()> {
        let Some(tape) = &mut self.tape else { return self.trace.report(record) };
        if tape.report(&mut self.trace, record)? {
            return Ok(());
        }
        // The program itself meets the fault, or gets past it.
        self.trace.refresh()?;
        self.trace.report_anew();
        self.trace.report(record)?;
        self.tape = record_tape(&mut self.trace)?;
        Ok(())
    }

    fn work(&self) -> u64 {
        self.trace.work
    }

    /// Enough to visit each site many times.
    fn warmup(&self) -> usize {
        (100 * self.trace.sites.len()).clamp(1000, 50_000)
    }
}
