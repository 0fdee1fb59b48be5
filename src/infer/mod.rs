//! The backends. Each reads a [`Job`] and fills a [`Report`], and sees a run only as something that pauses.

mod auto;
mod chain;
mod conclusion;
mod cross_check;
mod elimination;
mod fit;
mod forward;
mod gradient;
mod history;
mod importance;
mod improper;
mod independent;
mod initial;
mod job;
mod marginal;
mod mcmc;
mod mh;
mod nuts;
mod online;
mod pgibbs;
mod pimh;
mod population;
mod posterior;
mod predictive;
mod prefix;
mod protocol;
mod rejection;
mod replay;
mod smc;
mod start;
mod structure;
mod support;
mod tempering;
mod weights;
mod workers;

pub use auto::try_out;
pub use elimination::ask_for_exact_evidence;
pub use fit::fit;
pub use forward::{LatestDeath, as_draw, export, finish};
pub use gradient::{LogDensity, NotDifferentiable, log_density};
pub use importance::weighted_draws;
pub use job::{Doubt, Job, Report, recorded_label, result_label};
pub use marginal::{DEFAULT_BUDGET, Ending, Features, Pending, PendingId, RunId, Stepper, run_unless_sampled};
pub use online::{Online, SavedFilter, Turn};
pub use posterior::Evidence;
pub use predictive::{Listed, check, finish_from_prior, most_draws, take_choices};
pub use protocol::{Advance, Checkpoint, Driver, Suspended};
pub use smc::sweep_draws;
pub use workers::{Shares, Workers};

use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::options::{Backend, Options, Unit};

pub const DEFAULT_SAMPLES: usize = 10_000;
/// An answer that rests on fewer effective draws than this gets a warning.
const LEAST_ESS: f64 = 100.0;

/// The particles of each sweep in a chain, and the sweeps of its warm-up.
pub const CHAIN_PARTICLES: usize = 100;
pub const SWEEPS_OF_WARMUP: usize = 100;
/// A second or two of the machine's steps, after which a chain that has found no run to start from gives up.
const MOST_WORK_TO_START: u64 = 1_500_000_000;

/// Runs the backend that the job's options name.
pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    run_unchecked(job, report).map_err(|fault| support::explain(job, fault))?;
    if job.options.backend != Backend::Auto {
        cross_check::run(job, report)?;
    }
    Ok(())
}

fn run_unchecked(job: &Job, report: &mut Report) -> Result<()> {
    let Options { backend, best, filtering, draws, .. } = *job.options;
    let is_population = backend.unit() == Unit::Particles;
    if !is_population || draws {
        check_memory(job, job.options.samples.unwrap_or(0).saturating_mul(size_of::<Datum>()))?;
    }
    if Online::is_for(job)? {
        return online::run(job, report);
    }
    let whole_runs = |run: fn(&Job, &mut Report) -> Result<()>, report| {
        if filtering { prefix::run(job, report, run) } else { run(job, report) }
    };
    match backend {
        Backend::Auto | Backend::Marginal if best => marginal::best(job, report),
        _ if best => Err(Fault::new("--best needs --backend marginal")),
        _ if filtering && draws => Err(draws_of_filter()),
        Backend::Auto => return auto::run(job, report),
        Backend::Marginal => marginal::run(job, report),
        Backend::Smc => smc::run(job, report),
        Backend::Importance => importance::run(job, report),
        Backend::Rejection => whole_runs(rejection::run, report),
        Backend::Mh => whole_runs(mh::run, report),
        Backend::Nuts => whole_runs(nuts::run, report),
        Backend::Tempering => whole_runs(tempering::run, report),
        Backend::Pimh => whole_runs(pimh::run, report),
        Backend::Pgibbs => whole_runs(pgibbs::run, report),
    }?;
    report.answer.backend = if best { Backend::Marginal } else { backend };
    Ok(())
}

fn draws_of_filter() -> Fault {
    Fault::new("--draws gives whole runs, but --filtering gives each prediction a posterior of its own")
        .help("leave out one of the two, or run once with each")
}

/// The fault that starts with `what_needs`. Its help starts with `advice`, and ends with the flag.
fn out_of_memory(what_needs: &str, advice: &str) -> Fault {
    Fault::of_kind(FaultKind::Limit, format!("{what_needs} more memory than the limit allows"))
        .help(format!("{advice} raise --max-memory"))
}

fn too_many_particles() -> Fault {
    out_of_memory("so many particles need", "try fewer --particles, or")
}

/// Checks the memory that a backend's draws take.
fn check_memory(job: &Job, bytes: usize) -> Result<()> {
    if bytes <= job.options.limits.max_memory {
        return Ok(());
    }
    Err(out_of_memory("the draws need", "try fewer --samples, or --only; or"))
}
