//! The backends. Each reads a [`Job`] and fills a [`Report`], and sees a run only as something that pauses.

mod forward;
mod importance;
mod job;
mod marginal;
mod population;
mod rejection;
mod smc;
mod stepper;
mod weights;

pub use forward::{Furthest, export, finish};
pub use importance::{as_draw, weighted_draws};
pub use job::{Job, Report, Workers, result_label};
pub use marginal::run_unless_sampled;
pub use smc::sweep_draws;
pub use stepper::{Ending, Pending, RunId, Stepper};

use crate::fault::{Fault, FaultKind, Result};
use crate::options::Backend;

const DEFAULT_SAMPLES: usize = 10_000;
/// An answer that rests on fewer effective draws than this gets a warning.
const LEAST_ESS: f64 = 100.0;

/// Runs the backend that the job's options name.
pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    report.answer.backend = job.options.backend;
    match job.options.backend {
        Backend::Marginal | Backend::Auto if job.options.best => marginal::best(job, report),
        _ if job.options.best => Err(Fault::new("--best needs --backend marginal")),
        Backend::Rejection => rejection::run(job, report),
        Backend::Importance => importance::run(job, report),
        Backend::Smc => smc::run(job, report),
        _ => {
            report.answer.backend = Backend::Marginal;
            marginal::run(job, report)
        }
    }
}

/// Checks the memory that a backend's draws take.
fn check_memory(job: &Job, bytes: usize) -> Result<()> {
    if bytes <= job.options.limits.max_memory {
        return Ok(());
    }
    let fault = Fault::of_kind(FaultKind::Limit, "the draws need more memory than the limit allows");
    Err(fault.help("try fewer --samples, or --only; or raise --max-memory"))
}
