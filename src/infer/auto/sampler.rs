//! Runs the samplers of a ladder in turn, within one cap on their work, and keeps the best answer.

use std::sync::Arc;

use crate::answer::{Warning, Watcher};
use crate::cluster::Cluster;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::job::{Job, Report};
use crate::infer::posterior::Density;
use crate::infer::tempering::{self, Setup};
use crate::infer::{self, CHAIN_PARTICLES, DEFAULT_SAMPLES, LEAST_ESS, chain, cross_check, improper, nuts};
use crate::options::{Backend, Options};

/// The particles of a filter that each run of an outer query makes anew.
const INNER_PARTICLES: usize = 500;
/// Chains that tempering could stand in for stop lengthening after this much work.
const WORK_BEFORE_TEMPERING: u64 = 1_000_000_000;
/// More particles are enough for so many times the least effective sample size, but no more than so many times as many.
const AMPLE: f64 = 3.0;
const MOST_GROWTH: f64 = 16.0;
/// The draws of a chain whose steps are dear, or which runs once for each prediction of a filter.
const FEW_SAMPLES: usize = 2400;
/// Runs from the prior are fewer than usual, down to that number, if they would take more of the machine's steps than this.
pub const STEPS_OF_ALL_RUNS: u64 = 1_000_000_000;
/// What a particle costs, and what the chains of `mh` do, as multiples of the machine's steps in one run.
const PARTICLE_COST: u64 = 3;
const CHAINS_COST: u64 = 25_000;

#[derive(Clone)]
pub enum Sampler {
    /// For runs that may take so many steps.
    Importance(u64),
    Rejection,
    Smc,
    /// `smc` again, with as many as its warning calls for.
    MoreParticles,
    /// With so many states, or the usual budget.
    Marginal(Option<usize>),
    /// With its density, if that has been made.
    Nuts(Option<Arc<Density>>),
    Mh,
    Pgibbs,
    Tempering,
}

pub struct Climb<'a> {
    job: &'a Job<'a>,
    reason: String,
    setup: Option<Setup>,
    work_left: u64,
    /// The best answer so far, and the backends that have failed.
    best: Option<Report>,
    failed: Vec<Backend>,
    /// What the last `smc` was worth, if more particles would mend that.
    particles_ess: Option<f64>,
    /// An answer that a cross-check has made already.
    tempered: Option<Report>,
}

impl<'a> Climb<'a> {
    pub fn new(job: &'a Job<'a>, reason: String) -> Climb<'a> {
        Climb {
            job,
            reason,
            setup: None,
            work_left: chain::MOST_WORK,
            best: None,
            failed: Vec::new(),
            particles_ess: None,
            tempered: None,
        }
    }

    pub fn run(mut self, samplers: &[Sampler], report: &mut Report) -> Result<()> {
        let job = self.job;
        if let [only] = samplers {
            self.sample(job, only, report)?;
            self.tempered.take().into_iter().for_each(|tempered| *report = tempered);
            report.answer.reason = Some(self.reason);
            return Ok(());
        }
        let job = &Job { watcher: &Withholding(job.watcher), ..*job };
        let mut first_fault = None;
        let mut waiting = Vec::from_iter(samplers.iter().enumerate().rev());
        while let Some((rung, sampler)) = waiting.pop() {
            let mut own = report.blank();
            if rung == 0 && matches!(samplers[1], Sampler::Tempering) && self.may_temper()? {
                own.most_work = Some(WORK_BEFORE_TEMPERING);
            }
            match self.sample(job, sampler, &mut own) {
                Ok(false) => {}
                Ok(true) if self.has_objection_to(&own) => {
                    self.failed.push(Backend::Tempering);
                    // The first chains were cut short in its favour, so now they get the work that is left.
                    waiting.extend((rung == 1).then_some((rung, &samplers[0])));
                }
                Ok(true) if self.take(own) => break,
                Ok(true) => {}
                Err(fault) if fault.kind == FaultKind::Interrupted => {
                    self.best.as_mut().ok_or(fault)?.answer.interrupted = true;
                    break;
                }
                Err(fault)
                    if rung == 0 && fault.kind != FaultKind::Impossible || fault.kind == FaultKind::Unordered =>
                {
                    return Err(fault);
                }
                // Another search for a run would take as long, and find none either.
                Err(fault)
                    if fault.kind == FaultKind::Impossible
                        && self.best.is_none()
                        && !matches!(sampler, Sampler::Smc) =>
                {
                    return Err(fault);
                }
                Err(fault) => {
                    self.failed.push(sampler.backend());
                    first_fault.get_or_insert(fault);
                }
            }
        }
        let Some(best) = self.best else { return Err(first_fault.unwrap_or_else(Fault::interrupted)) };
        *report = best;
        report.withdraw_offers();
        self.failed.dedup();
        let others = Vec::from_iter(
            self.failed.iter().filter(|&&other| other != report.answer.backend).map(|other| other.name()),
        );
        let fates = match (others.join(", "), report.answer.warnings.is_empty()) {
            (others, _) if others.is_empty() => others,
            (others, true) => format!("; {others} failed a check"),
            (others, false) => format!("; {others} did no better"),
        };
        report.answer.reason = Some(self.reason + &fates);
        Ok(())
    }

    fn has_objection_to(&self, own: &Report) -> bool {
        own.answer.backend == Backend::Tempering
            && !own.answer.interrupted
            && self.best.as_ref().is_some_and(|chains| cross_check::chains_object(chains, own))
    }

    /// Takes in an answer, and says whether there is no need for another.
    fn take(&mut self, own: Report) -> bool {
        let answer = &own.answer;
        if answer.interrupted
            && let Some(best) = &mut self.best
        {
            best.answer.interrupted = true;
            return true;
        }
        let is_last =
            answer.warnings.is_empty() || answer.interrupted || answer.warnings.iter().any(improper::is_named_by);
        if !is_last {
            self.failed.push(answer.backend);
        }
        if answer.backend == Backend::Smc {
            self.particles_ess =
                answer.warnings.iter().map(ess_to_raise).reduce(|one, other| Some(one?.min(other?))).flatten();
        }
        if is_last || self.best.as_ref().is_none_or(|best| answer.merit() > best.answer.merit()) {
            self.best = Some(own);
        }
        is_last
    }

    /// Says whether it has run. A sampler after the first does not if it cannot help, or would pass the cap.
    fn sample(&mut self, job: &Job, sampler: &Sampler, report: &mut Report) -> Result<bool> {
        let is_first = self.best.is_none() && self.failed.is_empty();
        let mut options = Options { backend: sampler.backend(), ..job.options.clone() };
        let mut density = None;
        // What a run costs. A chain filters by one inference for each prediction, on half of a run on average.
        let steps = if is_first { 0 } else { self.setup()?.steps };
        let predictions = self.best.as_ref().map_or(0, |best| best.answer.predictions.len()) as u64;
        let inferences = if options.filtering { predictions / 2 + 1 } else { 1 };
        let cost = match sampler {
            Sampler::Importance(steps) => {
                let affordable = (STEPS_OF_ALL_RUNS / steps.max(&1)) as usize;
                let are_too_long = affordable < DEFAULT_SAMPLES && !options.draws;
                options.samples = options.samples.or(are_too_long.then_some(affordable.max(FEW_SAMPLES)));
                0
            }
            Sampler::Rejection => 0,
            Sampler::Smc => {
                options.particles = options.particles.or(report.is_one_of_many.then_some(INNER_PARTICLES));
                PARTICLE_COST * steps * DEFAULT_SAMPLES as u64
            }
            Sampler::MoreParticles => {
                let Some(ess) = self.particles_ess else { return Ok(false) };
                let particles = (DEFAULT_SAMPLES as f64 * (AMPLE * LEAST_ESS / ess).min(MOST_GROWTH)) as usize;
                options.particles = Some(particles);
                PARTICLE_COST * steps * particles as u64
            }
            Sampler::Marginal(states) => {
                options.particles = options.particles.or(*states);
                0
            }
            Sampler::Nuts(known) => {
                density = known.clone().map_or_else(|| nuts::suited_density(job), |known| Ok(Some(known)))?;
                let Some(density) = &density else { return Ok(false) };
                let cost = |samples| inferences * nuts::cost(density, samples);
                if !is_first && cost(DEFAULT_SAMPLES) > self.work_left / 4 {
                    options.samples = Some(FEW_SAMPLES);
                }
                cost(options.samples.unwrap_or(DEFAULT_SAMPLES))
            }
            Sampler::Mh => CHAINS_COST * inferences * steps,
            Sampler::Pgibbs => {
                options.samples = Some(FEW_SAMPLES);
                PARTICLE_COST * inferences * steps * (FEW_SAMPLES * CHAIN_PARTICLES) as u64
            }
            Sampler::Tempering if self.tempered.is_some() => 0,
            Sampler::Tempering if options.filtering || !self.may_temper()? => return Ok(false),
            Sampler::Tempering => 0,
        };
        if !is_first && cost > self.work_left {
            return Ok(false);
        }
        report.most_work.get_or_insert(self.work_left);
        // The check goes by the size that the caller has set, and not by one that was chosen here.
        let (as_asked, job) = (job, &Job { options: &options, ..*job });
        let work_left = self.work_left;
        match (sampler, density) {
            (Sampler::Tempering, _) => match self.tempered.take() {
                Some(tempered) => *report = tempered,
                None => tempering::run_within(job, self.setup()?, work_left, report)?,
            },
            (_, Some(density)) if !options.filtering => nuts::sample(job, report, Some(density))?,
            _ => infer::run_unchecked(job, report)?,
        }
        report.answer.backend = options.backend;
        self.tempered = self.tempered.take().or(cross_check::run(as_asked, report)?);
        self.work_left = self.work_left.saturating_sub(report.answer.effort.work.max(cost));
        Ok(true)
    }

    fn setup(&mut self) -> Result<&Setup> {
        let setup = self.setup.take().map_or_else(|| Setup::of(self.job), Ok)?;
        Ok(self.setup.insert(setup))
    }

    /// Whether there is work left for tempering to start, and to grow once.
    fn may_temper(&mut self) -> Result<bool> {
        Ok(4 * tempering::least_cost(self.setup()?) <= self.work_left)
    }
}

impl Sampler {
    fn backend(&self) -> Backend {
        match self {
            Sampler::Importance(_) => Backend::Importance,
            Sampler::Rejection => Backend::Rejection,
            Sampler::Smc | Sampler::MoreParticles => Backend::Smc,
            Sampler::Marginal(_) => Backend::Marginal,
            Sampler::Nuts(_) => Backend::Nuts,
            Sampler::Mh => Backend::Mh,
            Sampler::Pgibbs => Backend::Pgibbs,
            Sampler::Tempering => Backend::Tempering,
        }
    }
}

/// The effective sample size that a warning is about, if so many times the particles would give so many times that.
fn ess_to_raise(warning: &Warning) -> Option<f64> {
    match *warning {
        Warning::ParticlesCollapsed { ess, .. } | Warning::FewDistinctParticles { ess, .. } => Some(ess),
        Warning::FewAncestors { ancestors } => Some(ancestors as f64),
        _ => None,
    }
    .filter(|ess| ess * MOST_GROWTH > LEAST_ESS)
}

/// Keeps predictions from a watcher, since a later answer may replace them.
struct Withholding<'a>(&'a dyn Watcher);

impl Watcher for Withholding<'_> {
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        self.0.advance(done, total, unit);
    }

    fn cluster(&self) -> Option<&Cluster> {
        self.0.cluster()
    }
}
