//! The answer of a population that has run to its end, for `smc` and `marginal`, with any reasons to distrust it.

use super::history::Goal;
use super::job::{Doubt, Job, Report};
use super::population::{Diagnostics, Members, Population};
use super::{DEFAULT_SAMPLES, LEAST_ESS, structure::Dependencies};
use crate::answer::Warning;
use crate::fault::Result;
use crate::random;
use crate::vm::Outcomes;

/// A small population is the caller's choice. So a warning also needs the effective size to fall below this share of it,
/// or the distinct particles behind one prediction below the next.
const COLLAPSED_SHARE: f64 = 0.05;
const DISTINCT_SHARE: f64 = 0.5;
/// A filter recovers from a step with poor weights, so it may have fewer effective particles there than [`LEAST_ESS`].
const LEAST_FILTERING_ESS: f64 = 25.0;
/// About the nanoseconds that a state takes in a step of the marginal filter, whichever way that is taken.
const WORK_PER_STATE: u64 = 500;

/// Reports a sweep that has survivors.
pub fn conclude<M: Members>(mut population: Population<M>, size: usize, report: &mut Report) -> Result<()> {
    note_loss_at_end(&mut population, size);
    let (job, diagnostics) = (population.job, &population.diagnostics);
    let particles = diagnostics.particles.as_ref();
    let weights_ess = particles.and_then(|particles| particles.least_ess);
    let ancestors = particles.map(|particles| particles.ancestors.len()).filter(|&count| count > 0);
    (report.answer.effort.weights_ess, report.answer.effort.ancestors) = (weights_ess, ancestors);
    (report.answer.exact, report.answer.log_evidence) = (diagnostics.is_exact(), Some(population.log_evidence()));
    let error = particles
        .filter(|_| population.history.is_traced)
        .map(|particles| particles.evidence_error(population.log_evidence(), size));
    report.answer.log_evidence_mcse = error.filter(|error| error.is_finite());
    let least_work = (diagnostics.states.prunings * WORK_PER_STATE).saturating_mul(size as u64);
    let work = least_work.max(population.progress.steady_work + population.progress.work_on_unions);
    report.doubt = diagnostics.needs_repeats().then_some(Doubt { size, work });
    if report.doubt.is_some() {
        report.memos.resize_with(1, Outcomes::default);
        report.memos.push(population.memory.take_outcomes());
    }
    if job.options.draws {
        let count = job.options.samples.unwrap_or(DEFAULT_SAMPLES);
        report.answer.draws = Some(population.draws(count, &mut random::stream(job.options.seed, &[random::DRAWS]))?);
    }
    let filtering = population.history.goal == Goal::Filtering || job.options.lag.is_some();
    let is_online = filtering && job.server.stream().is_some();
    // Few ancestors matter only if the run keeps an early draw, such as a fixed parameter. Finding that out takes a
    // pilot run, so it is asked last.
    let few_ancestors = ancestors.filter(|&count| {
        // Any long stream leaves few ancestors, so an online filter is not judged by them.
        is_too_few(count as f64, COLLAPSED_SHARE, size) && !is_online && !report.is_one_of_many && keeps_early_draw(job)
    });
    population.report(report)?;
    let thinnest = report.thinnest.take();
    warnings(job, &population.diagnostics, size, few_ancestors, thinnest).for_each(|warning| report.warn(warning));
    Ok(())
}

/// Step after step favours the same families too where the particles learn a fixed parameter, and that is no loss.
fn note_loss_at_end<M: Members>(population: &mut Population<M>, size: usize) {
    let (job, log_evidence) = (population.job, population.log_evidence());
    if let Some(particles) = &mut population.diagnostics.particles
        && population.history.is_traced
        && particles.lost.is_none()
    {
        particles.lost = particles.lost_at_end(log_evidence, size).filter(|_| !keeps_early_draw(job));
    }
}

/// The reasons to distrust a population of this `size`. It has `few_ancestors` only if that matters.
/// The `thinnest` prediction is the one that its ancestry shows to be worth least.
pub fn warnings(
    job: &Job,
    diagnostics: &Diagnostics,
    size: usize,
    few_ancestors: Option<usize>,
    thinnest: Option<(f64, String)>,
) -> impl Iterator<Item = Warning> + use<> {
    let filtering = job.options.filtering || job.options.lag.is_some();
    let is_online = filtering && job.server.stream().is_some();
    let of_particles = diagnostics.particles.as_ref().and_then(|particles| {
        let least_ess = if filtering { LEAST_FILTERING_ESS } else { LEAST_ESS };
        if let Some(ess) = particles.least_ess.filter(|&ess| ess < least_ess && is_too_few(ess, COLLAPSED_SHARE, size))
        {
            return Some(Warning::ParticlesCollapsed {
                particles: size,
                ess,
                step: particles.least_step.max(1),
                is_online,
            });
        }
        if let Some(ancestors) = few_ancestors {
            return Some(Warning::FewAncestors { ancestors });
        }
        if let Some((ancestors, step)) = particles.lost {
            return Some(Warning::DataLost { ancestors, step, is_online });
        }
        // An estimate from ancestry is noisy, and the least of many is too low, so it has further to fall.
        let by_ancestry = thinnest.filter(|(ess, _)| is_too_few(*ess, COLLAPSED_SHARE, size));
        let by_weights = || particles.least_distinct.clone().filter(|(ess, _)| is_too_few(*ess, DISTINCT_SHARE, size));
        let (ess, prediction) = by_ancestry.or_else(by_weights)?;
        Some(Warning::FewDistinctParticles { prediction, ess, filtering })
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
