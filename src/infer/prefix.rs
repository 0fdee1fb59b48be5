//! Filtering on a backend that sees only whole runs: one inference for each prediction, on the program cut off there.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::independent::Batch;
use super::job::{Job, Report, result_label};
use crate::datum::Datum;
use crate::fault::{FaultKind, Result};
use crate::options::{Options, reports};
use crate::random;

pub fn run(job: &Job, report: &mut Report, backend: fn(&Job, &mut Report) -> Result<()>) -> Result<()> {
    let smoothing = Options { filtering: false, ..job.options.clone() };
    let whole = Job { options: &smoothing, ..*job };
    backend(&whole, report)?;
    // Each prediction, and whether all runs make it. Some are made only by runs that die later.
    let mut cuts: IndexMap<(Datum, usize), bool, FxBuildHasher> =
        report.retain_result().into_iter().map(|(label, index, mass)| ((label, index), mass == Some(1.0))).collect();
    for one in Batch::run(job, Batch::RUNS, true, &mut random::stream(job.options.seed, &[random::PILOT]))?.reported {
        if one.label != result_label() && reports(&job.options.only, &one.label) {
            cuts.entry((one.label, one.index)).or_insert(false);
        }
    }
    for (number, (cut, is_certain)) in cuts.iter().enumerate() {
        let options =
            Options { seed: random::derive(job.options.seed, &[number as u64]), draws: false, ..smoothing.clone() };
        let mut part = report.blank();
        match backend(&Job { options: &options, cut: Some(cut), ..whole }, &mut part) {
            Err(fault) if fault.kind == FaultKind::Interrupted => part.answer.interrupted = true,
            outcome => outcome?,
        }
        report.answer.interrupted |= part.answer.interrupted;
        part.answer.warnings.drain(..).for_each(|warning| report.warn(warning));
        report.take_predictions(part, is_certain.then_some(1.0));
        if report.answer.interrupted {
            break;
        }
    }
    Ok(())
}
