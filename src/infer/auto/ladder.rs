//! The samplers for each kind of program, in the order in which they are tried. The manual has the same table.

use super::exact::{Obstacle, Pilot};
use super::sampler::{Climb, STEPS_OF_ALL_RUNS, Sampler};
use crate::fault::Result;
use crate::infer::DEFAULT_SAMPLES;
use crate::infer::independent::Batch;
use crate::infer::job::{Job, Report};
use crate::infer::marginal::{Shortfall, Survey};
use crate::infer::nuts;
use crate::infer::population::Excess;
use crate::infer::structure::{Dependencies, Structure};
use crate::random::Rng;

pub struct Ladder {
    samplers: Vec<Sampler>,
    /// Why it starts with the first.
    reason: String,
}

/// What beliefs can do for a program that they have not made exact.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Beliefs {
    Nothing,
    /// They take in all the evidence, and numbers are drawn from them only after that.
    TakeAllEvidence(usize),
    /// They hold every continuous draw, in so many states.
    HoldAll(usize),
    HoldSome(usize),
}

impl Ladder {
    pub fn choose(job: &Job, pilot: &Pilot, obstacle: Obstacle, is_inner: bool, rng: &mut Rng) -> Result<Ladder> {
        use Sampler::{Importance, Marginal, Mh, MoreParticles, Nuts, Pgibbs, Rejection, Smc, Tempering};
        let ladder = |samplers: Vec<Sampler>, reason: &str| Ok(Ladder { samplers, reason: reason.into() });

        if !is_inner && suits_rejection(job, pilot, rng) {
            return ladder(
                vec![Rejection],
                "no exact answer is in reach, and many runs from the prior meet the conditions",
            );
        }
        let shortfall = match obstacle {
            Obstacle::Continuous(shortfall) => shortfall,
            Obstacle::Size(excess) => {
                let (samplers, reason) = match pilot {
                    Pilot { has_evidence: false, .. } => (vec![Importance(pilot.longest_run)], "there is no evidence"),
                    Pilot { has_steps: true, .. } => {
                        (vec![Smc, Marginal(None), MoreParticles, Tempering], "the evidence comes step by step")
                    }
                    _ => (vec![Mh, Tempering, Marginal(None)], "the draws come before the evidence"),
                };
                return ladder(samplers, &format!("{excess}, and {reason}"));
            }
        };
        if !pilot.has_evidence {
            return ladder(vec![Importance(pilot.longest_run)], "a draw is continuous, and there is no evidence");
        }
        let mut beliefs = BeliefAttempt { job, shortfall };
        if let Some(Beliefs::TakeAllEvidence(states)) = beliefs.if_drawn_from() {
            let samplers = vec![Marginal(job.options.samples.or(Some(states))), Tempering];
            return ladder(samplers, "beliefs take in all the evidence, and are then drawn from");
        }
        let reason = if job.options.filtering {
            "a draw is continuous, and a filter is asked for"
        } else if is_inner {
            "a draw is continuous, and the outer query may need the evidence"
        } else {
            let run = Dependencies::find(job, rng)?;
            match run.as_ref().map(Dependencies::structure) {
                Some(Structure::EvolvingState) => "a continuous state evolves from step to step",
                None if pilot.has_steps => "a draw is continuous, and the evidence comes step by step",
                None => return ladder(vec![Mh], "a draw is continuous, and the draws come before the evidence"),
                Some(Structure::Parameters) => match nuts::suited_density(job)? {
                    Some(density) => {
                        let samplers = vec![Nuts(Some(density)), Tempering];
                        return ladder(samplers, "there are continuous parameters that hold for the whole run");
                    }
                    None if run.is_some_and(|run| run.suits_particles()) && pilot.has_steps => {
                        "each of a few steps draws and observes, and a gradient cannot move all the draws"
                    }
                    None => {
                        return ladder(
                            vec![Mh, Tempering],
                            "there are continuous parameters, but a gradient cannot move them all",
                        );
                    }
                },
            }
        };
        let rest = [MoreParticles, Nuts(None), Tempering, Pgibbs, Mh];
        match beliefs.worth() {
            Beliefs::HoldAll(states) => {
                let samplers = [Marginal(Some(states)), Smc].into_iter().chain(rest).collect();
                ladder(samplers, "the evidence comes step by step, and beliefs sum out some of the draws")
            }
            // Particles with beliefs cost far more than plain ones, so they are for where those fail.
            Beliefs::HoldSome(states) | Beliefs::TakeAllEvidence(states) => {
                ladder([Smc, Marginal(Some(states))].into_iter().chain(rest).collect(), reason)
            }
            Beliefs::Nothing => ladder([Smc].into_iter().chain(rest).collect(), reason),
        }
    }

    /// Reports the first answer that passes its checks or, if none does, the best.
    pub fn climb(self, job: &Job, report: &mut Report) -> Result<()> {
        // Whoever sets a size has chosen how long to wait, and an outer query weighs the noise of its inner ones.
        let is_fixed = job.options.samples.or(job.options.particles).is_some() || report.is_one_of_many;
        let mut samplers = self.samplers;
        if report.passes_over_beliefs {
            samplers.retain(|sampler| !matches!(sampler, Sampler::Marginal(_)));
        }
        samplers.truncate(if is_fixed { 1 } else { usize::MAX });
        Climb::new(job, self.reason).run(&samplers, report)?;
        report.has_other_samplers = samplers.len() > 1;
        Ok(())
    }
}

/// Whether the evidence is all conditions, which enough runs meet for independent draws to be cheap.
fn suits_rejection(job: &Job, pilot: &Pilot, rng: &mut Rng) -> bool {
    const RUNS_PER_BATCH: usize = 16;
    const BATCHES: usize = 16;
    const LEAST_SURVIVORS: usize = 16;
    let prints = job.code.program.functions[0].effects.writes;
    // The work of an inner query is not in the count of a run's steps.
    let has_only_conditions = pilot.has_evidence && !pilot.has_weights && !pilot.has_inner_query;
    if !has_only_conditions || prints || job.options.filtering || job.options.particles.is_some() {
        return false;
    }
    let (mut survivors, mut steps) = (0, 0);
    for _ in 0..BATCHES {
        // A fault is left for a sampler to meet.
        let Ok(batch) = Batch::run(job, RUNS_PER_BATCH, false, rng) else { return false };
        survivors += batch.runs.iter().filter(|run| run.0 > f64::NEG_INFINITY).count();
        steps += batch.steps;
        if steps > STEPS_OF_ALL_RUNS / (DEFAULT_SAMPLES / LEAST_SURVIVORS) as u64 {
            return false;
        }
        if survivors >= LEAST_SURVIVORS {
            return true;
        }
    }
    false
}

/// What the attempt with beliefs has shown. Learning more takes a run with them, which is made only if it is needed.
struct BeliefAttempt<'a> {
    job: &'a Job<'a>,
    shortfall: Option<Shortfall>,
}

impl BeliefAttempt<'_> {
    fn worth(&mut self) -> Beliefs {
        let Some(shortfall) = self.shortfall.as_mut().filter(|own| own.excess != Excess::Beliefs) else {
            return Beliefs::Nothing;
        };
        match *shortfall.survey.get_or_insert_with(|| Survey::of(self.job)) {
            survey if !survey.pays() => Beliefs::Nothing,
            survey if !survey.has_sampled => Beliefs::HoldAll(survey.states()),
            survey if survey.observes_after_sampling => Beliefs::HoldSome(survey.states()),
            survey => Beliefs::TakeAllEvidence(survey.states()),
        }
    }

    /// The same, if the attempt has ended at a number that had to be drawn.
    fn if_drawn_from(&mut self) -> Option<Beliefs> {
        let Shortfall { has_delayed, excess, .. } = *self.shortfall.as_ref()?;
        (has_delayed && !matches!(excess, Excess::States | Excess::Work)).then(|| self.worth())
    }
}
