//! The answer of a population that has run to its end, for `smc` and `marginal`, with any reasons to distrust it.

use super::history::Goal;
use super::job::{Job, Report};
use super::population::{Diagnostics, Members, Population};
use super::{DEFAULT_SAMPLES, LEAST_ESS, structure::Dependencies};
use crate::answer::Warning;
use crate::fault::Result;
use crate::random;

/// A small population is the caller's choice. So a warning also needs the effective size to fall below this share of it,
/// or the distinct particles behind one prediction below the next.
const COLLAPSED_SHARE: f64 = 0.05;
const DISTINCT_SHARE: f64 = 0.5;
/// A filter recovers from a step with poor weights, so it may have fewer effective particles there than [`LEAST_ESS`].
const LEAST_FILTERING_ESS: f64 = 25.0;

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
    let filtering = population.history.goal == Goal::Filtering || job.options.lag.is_some();
    let is_online = filtering && job.server.stream().is_some();
    // Few ancestors matter only if the run keeps an early draw, such as a fixed parameter. Finding that out takes a
    // pilot run, so it is asked last.
    let few_ancestors = ancestors.filter(|&count| {
        let bounds_ess = !filtering && job.call.is_none();
        // Any long stream leaves few ancestors, so an online filter is not judged by them.
        let is_few =
            if bounds_ess { 2 * count < size } else { is_too_few(count as f64, COLLAPSED_SHARE, size) && !is_online };
        is_few && !report.is_one_of_many && keeps_early_draw(job)
    });
    // Particles that look distinct at the end may share what they drew at the start.
    report.most_ess = few_ancestors.filter(|_| !filtering).map(|count| count as f64);
    population.report(report)?;
    warnings(job, &population.diagnostics, size, few_ancestors).for_each(|warning| report.warn(warning));
    Ok(())
}

/// The reasons to distrust a population of this `size`. It has `few_ancestors` only if that matters.
pub fn warnings(
    job: &Job,
    diagnostics: &Diagnostics,
    size: usize,
    few_ancestors: Option<usize>,
) -> impl Iterator<Item = Warning> + use<> {
    let filtering = job.options.filtering || job.options.lag.is_some();
    let of_particles = diagnostics.particles.as_ref().and_then(|particles| {
        let least_ess = if filtering { LEAST_FILTERING_ESS } else { LEAST_ESS };
        if let Some(ess) = particles.least_ess.filter(|&ess| ess < least_ess && is_too_few(ess, COLLAPSED_SHARE, size))
        {
            let is_online = filtering && job.server.stream().is_some();
            return Some(Warning::ParticlesCollapsed { particles: size, ess, is_online });
        }
        if let Some(ancestors) = few_ancestors.filter(|&count| is_too_few(count as f64, COLLAPSED_SHARE, size)) {
            return Some(Warning::FewAncestors { ancestors });
        }
        let (ess, prediction) = particles.least_distinct.as_ref()?;
        let warning = || Warning::FewDistinctParticles { prediction: prediction.clone(), ess: *ess, filtering };
        is_too_few(*ess, DISTINCT_SHARE, size).then(warning)
    });
    of_particles.into_iter().chain(diagnostics.mixes_steps.then_some(Warning::UnalignedRuns))
}

fn is_too_few(count: f64, share: f64, size: usize) -> bool {
    count < LEAST_ESS.min(share * size as f64)
}

/// Whether a run depends to its end on something that it drew early. A stream allows no pilot run, so it is taken to.
fn keeps_early_draw(job: &Job) -> bool {
    let mut rng = random::stream(job.options.seed, &[random::PILOT]);
    job.server.stream().is_some()
        || !matches!(Dependencies::find(job, &mut rng), Ok(Some(run)) if !run.keeps_early_draw())
}
