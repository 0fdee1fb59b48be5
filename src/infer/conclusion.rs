//! The answer of a population that has run to its end, for `smc` and `marginal`, with any reasons to distrust it.

use super::history::Goal;
use super::job::{Job, Report};
use super::population::{Diagnostics, Members, Population};
use super::{DEFAULT_SAMPLES, LEAST_ESS, structure::Dependencies};
use crate::answer::Warning;
use crate::fault::Result;
use crate::random;

/// Reports a sweep that has survivors.
pub fn conclude<M: Members>(mut population: Population<M>, size: usize, report: &mut Report) -> Result<()> {
    let (job, diagnostics) = (population.job, &population.diagnostics);
    let particles = diagnostics.particles.as_ref();
    let weights_ess = particles.and_then(|particles| particles.least_ess);
    let ancestors = particles.map(|particles| particles.ancestors.len()).filter(|&count| count > 0);
    (report.answer.effort.weights_ess, report.answer.effort.ancestors) = (weights_ess, ancestors);
    (report.answer.exact, report.answer.log_evidence) = (diagnostics.is_exact(), Some(population.log_evidence()));
    if job.options.draws {
        let count = job.options.samples.unwrap_or(DEFAULT_SAMPLES);
        report.answer.draws = Some(population.draws(count, &mut random::stream(job.options.seed, &[random::DRAWS]))?);
    }
    // A small population is the caller's choice, and only a loss within it gets a warning.
    let is_scant = |ess: f64, share: f64| ess < LEAST_ESS.min(share * size as f64);
    let filtering = population.history.goal == Goal::Filtering;
    let is_online = filtering && job.server.stream().is_some();
    // Few ancestors do no harm to a state that forgets its past. Only a run of the program can tell that it does.
    let founders = ancestors.map(|count| count as f64).filter(|&count| {
        // A stream cannot be run again to find out, and any long one leaves few ancestors.
        let bounds_ess = !filtering && job.call.is_none();
        let matters = if bounds_ess { 2.0 * count < size as f64 } else { is_scant(count, 0.05) && !is_online };
        matters && !report.is_one_of_many && keeps_early_draw(job)
    });
    // Particles that look distinct at the end may share what they drew at the start.
    report.most_ess = founders.filter(|_| !filtering);
    population.report(report)?;
    let Diagnostics { particles, mixes_steps, .. } = population.diagnostics;
    let least_distinct = particles.and_then(|particles| particles.least_distinct);

    if let Some(ess) = weights_ess.filter(|&ess| if filtering { is_scant(4.0 * ess, 0.2) } else { is_scant(ess, 0.05) })
    {
        report.warn(Warning::ParticlesCollapsed { particles: size, ess, is_online });
    } else if let Some(founders) = founders.filter(|&count| is_scant(count, 0.05)) {
        report.warn(Warning::FewAncestors { ancestors: founders as usize });
    } else if let Some((ess, prediction)) = least_distinct.filter(|least_distinct| is_scant(least_distinct.0, 0.5)) {
        report.warn(Warning::FewDistinctParticles { prediction, ess, filtering });
    }
    if mixes_steps {
        report.warn(Warning::UnalignedRuns);
    }
    Ok(())
}

/// Where that cannot be found out, as of a stream, it is taken to be so.
fn keeps_early_draw(job: &Job) -> bool {
    let mut rng = random::stream(job.options.seed, &[random::PILOT]);
    job.server.stream().is_some()
        || !matches!(Dependencies::find(job, &mut rng), Ok(Some(run)) if !run.keeps_early_draw())
}
