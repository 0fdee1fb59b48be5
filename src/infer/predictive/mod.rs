//! Replicates and log likelihoods of the observations, with no change to the program.
//!
//! Whatever the backend, it is given code that predicts each of its draws, so its joint draws say how to make their runs
//! again. They are made again here, on code in which an `observe` only reports its distribution and its value.

mod observations;
mod own_draws;
mod terms;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use self::observations::Observed;
use self::own_draws::OwnDraws;
use self::terms::ScoredRun;
use super::forward::{self, unrepeatable};
use super::job::{Job, recorded_label};
use crate::answer::{Checks, Draw, Observation, Replicates};
use crate::compile::drawn_label;
use crate::datum::Datum;
use crate::dist;
use crate::fault::{Fault, Result};
use crate::options::{Options, Predictive};
use crate::random::{self, Rng};
use crate::value::Value;
use crate::vm::{Death, Machine, Pause};

/// Unless the joint draws are kept too, no more than so many are used for replicates alone, or for cross-validation.
const MOST_REPLICATED: usize = 1000;
const MOST_SCORED: usize = 4000;
/// Where summing own draws out makes each run again more often than this, fewer are scored, down to the least.
const FREE_REPLAYS: usize = 8;
const LEAST_SCORED: usize = 400;
/// The runs that share a stream of random numbers, and a thread.
const BLOCK: usize = 32;

/// The observations of each label, by index.
type Table = IndexMap<Datum, Vec<Observation>, FxBuildHasher>;

/// What a block of runs has shown.
struct Part {
    table: Table,
    has_factors: bool,
    holds_own_draws: bool,
}

/// The most joint draws that the checks use.
pub fn most_draws(options: &Options) -> usize {
    match (options.draws, options.loo) {
        (true, _) => usize::MAX,
        (_, true) => MOST_SCORED,
        _ => MOST_REPLICATED,
    }
}

/// Takes the recorded draws out of `draws`, and gives them. If there are more than `most`, some are passed over.
pub fn take_choices(draws: &mut [Draw], most: usize) -> Vec<Vec<Datum>> {
    let stride = draws.len().div_ceil(most).max(1);
    let label = recorded_label();
    let mut kept = Vec::new();
    for (number, draw) in draws.iter_mut().enumerate() {
        let choices = Vec::from_iter(draw.predictions.extract_if(.., |one| one.0 == label).map(|one| one.1));
        kept.extend(number.is_multiple_of(stride).then_some(choices));
    }
    kept
}

/// Which of a run's draws a list of choices has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listed {
    /// Those that its code has recorded.
    Recorded,
    /// Those at which it pauses, as a chain holds them.
    Paused,
}

/// The checks that the job's options ask for, on the runs that make each list of `choices`.
pub fn check(job: &Job, choices: &[Vec<Datum>], listed: Listed) -> Result<Checks> {
    let mut pilot = Replay::new(job, 0, OwnDraws::default());
    let replays = choices.first().map_or(Ok(0), |first| Ok::<_, Fault>(pilot.summed_likelihoods(first, listed)?.1))?;
    // What one run rules out may hold in another, so each block then looks for itself.
    let own_draws = if replays > 0 { pilot.own_draws } else { OwnDraws::default() };
    let is_for_loo_alone = !job.options.draws && job.options.predictive.is_none();
    let stride = if is_for_loo_alone { (replays / FREE_REPLAYS).min(choices.len() / LEAST_SCORED).max(1) } else { 1 };
    let choices = Vec::from_iter(choices.iter().step_by(stride).map(Vec::as_slice));
    let blocks = Vec::from_iter(choices.chunks(BLOCK).enumerate());
    let (mut table, mut has_factors, mut holds_own_draws) = (Table::default(), false, false);
    for wave in blocks.chunks(2 * job.workers.threads()) {
        let tabulate = |(number, runs)| Replay::new(job, number, own_draws.clone()).tabulate(runs, listed);
        let parts = job.workers.map(wave.to_vec(), tabulate);
        for (part, &(number, runs)) in parts.into_iter().zip(wave) {
            let part = part?;
            has_factors |= part.has_factors;
            holds_own_draws |= part.holds_own_draws;
            append(&mut table, part.table, number * BLOCK);
            let bytes: usize = table.values().flatten().map(Observation::bytes_per_draw).sum();
            super::check_memory(job, bytes.saturating_mul(choices.len()))?;
            job.watcher.advance(runs.len() as u64, Some(choices.len() as u64), "replicates");
        }
        if job.watcher.should_stop() {
            return Err(Fault::interrupted());
        }
    }
    let observations: Vec<Observation> = table.into_values().flatten().collect();
    if observations.is_empty() {
        let fault = Fault::new("the model observes nothing, so there is nothing to replicate or to cross-validate");
        return Err(fault.help("only `observe` counts here, since `factor` and `condition` name no distribution"));
    }
    let observations = job.workers.map(observations, |observation| observation.concluded(choices.len()));
    Ok(Checks { has_factors, holds_own_draws, ..Checks::new(job.options.predictive, choices.len(), observations) })
}

/// Adds the draws of `part`, which follow the first `start`.
fn append(table: &mut Table, part: Table, start: usize) {
    for (label, series) in part {
        let known = table.entry(label).or_default();
        for observation in series {
            if observation.index == known.len() {
                known.push(observation.blank());
            }
            known[observation.index].append(observation, start);
        }
    }
}

/// As [`forward::finish`], but an improper prior is a fault.
pub fn finish_from_prior(machine: &mut Machine, rng: &mut Rng) -> Result<Result<Value, Death>> {
    loop {
        match forward::advance(machine)? {
            Pause::Draw(dist) => {
                check_proper(machine, dist)?;
                let value = forward::draw(machine, dist, rng);
                machine.give(value);
            }
            Pause::Done(value) => return Ok(Ok(value)),
            Pause::Dead(death) => return Ok(Err(death)),
            _ => {}
        }
    }
}

fn check_proper(machine: &Machine, dist: Value) -> Result<()> {
    if !dist::family_of(dist).stands_for_flat() {
        return Ok(());
    }
    let fault = Fault::new("this prior is improper, so nothing can be drawn from it");
    Err(machine.blame(fault.help("give it a proper one, such as (normal 0 10) or (half-normal 10)")))
}

/// Makes the run that recorded `choices` again, and hands `take` those that it draws from built-in distributions.
fn run_again(
    job: &Job,
    machine: &mut Machine,
    choices: &[Datum],
    listed: Listed,
    mut take: impl FnMut(&Datum),
) -> Result<()> {
    let (mut seen, mut made) = (0, 0);
    job.start(machine)?;
    loop {
        let pause = forward::advance(machine)?;
        // The draw of a `defdist` is recorded after those that it is made of, and so is passed over.
        let fresh = &machine.predictions()[seen..];
        made += fresh.iter().filter(|one| one.label.same(drawn_label())).count();
        seen += fresh.len();
        match (pause, choices.get(made)) {
            (Pause::Draw(dist), Some(choice)) => {
                if job.options.predictive == Some(Predictive::Prior) {
                    check_proper(machine, dist)?;
                }
                take(choice);
                made += usize::from(listed == Listed::Paused);
                let value = machine.cx.heap.adopt(choice);
                machine.give(value);
            }
            (Pause::Done(_), None) => return Ok(()),
            _ => return Err(unrepeatable()),
        }
    }
}

/// The draws at which the run that recorded `choices` pauses.
pub fn draws_of_run(job: &Job, choices: &[Datum]) -> Result<Vec<Datum>> {
    let mut draws = Vec::with_capacity(choices.len());
    run_again(job, &mut job.lone_machine(), choices, Listed::Recorded, |draw| draws.push(draw.clone())).map(|()| draws)
}

struct Replay<'a> {
    job: &'a Job<'a>,
    machine: Machine<'a>,
    rng: Rng,
    own_draws: OwnDraws,
}

impl<'a> Replay<'a> {
    fn new(job: &'a Job<'a>, block: usize, own_draws: OwnDraws) -> Replay<'a> {
        let rng = random::stream(job.options.seed, &[random::REPLICATES, block as u64]);
        Replay { job, machine: job.lone_machine(), rng, own_draws }
    }

    fn tabulate(mut self, runs: &[&[Datum]], listed: Listed) -> Result<Part> {
        let (mut table, mut has_factors) = (Table::default(), false);
        for (draw, choices) in runs.iter().enumerate() {
            let summed = self.summed_likelihoods(choices, listed)?.0;
            self.machine.clear_region();
            run_again(self.job, &mut self.machine, choices, listed, |_| {})?;
            has_factors |= self.machine.log_weight != 0.0;
            let mut counts = Vec::new();
            for (number, observed) in Observed::all(&mut self.machine).into_iter().enumerate() {
                let heap = &self.machine.cx.heap;
                let datum = heap.export(observed.value)?;
                let series = table.entry(heap.export(observed.label)?);
                counts.resize(counts.len().max(series.index() + 1), 0);
                let index = counts[series.index()];
                counts[series.index()] += 1;
                let label = series.key().clone();
                let series = series.or_default();
                if index == series.len() {
                    series.push(Observation::new(label, index, datum.clone()));
                }
                series[index].note_value(&datum);
                self.fill(&mut series[index], draw, observed, summed.get(number).copied().flatten())?;
            }
        }
        Ok(Part { table, has_factors, holds_own_draws: self.own_draws.has_held_any })
    }

    /// As [`OwnDraws::likelihoods`], with the number of runs that this takes. There are none if an earlier run had no own draw.
    fn summed_likelihoods(&mut self, choices: &[Datum], listed: Listed) -> Result<(Vec<Option<f64>>, usize)> {
        if !self.job.options.loo || self.own_draws.are_ruled_out() {
            return Ok(Default::default());
        }
        let mut draws = Vec::with_capacity(choices.len());
        self.machine.clear_region();
        run_again(self.job, &mut self.machine, choices, listed, |draw| draws.push(draw.clone()))?;
        let run = ScoredRun::new(self.job, &mut self.machine, &mut self.rng, &draws);
        Ok(run.map(|mut run| (self.own_draws.likelihoods(&mut run), self.own_draws.replays(&run))).unwrap_or_default())
    }

    /// `summed` is the log likelihood, if that is not simply the density of what was `observed`.
    fn fill(
        &mut self,
        observation: &mut Observation,
        draw: usize,
        observed: Observed,
        summed: Option<f64>,
    ) -> Result<()> {
        let (job, machine, rng) = (self.job, &mut self.machine, &mut self.rng);
        if job.options.loo {
            observation.log_likelihoods.resize(draw, 0.0);
            observation.log_likelihoods.push(summed.map_or_else(|| observed.log_likelihood(job, machine, rng), Ok)?);
        }
        if job.options.predictive.is_some() {
            let (replicate, value) = (observed.replicate(job, machine, rng)?, &observation.value);
            observation.replicates.get_or_insert_with(|| Replicates::like(value)).set(draw, replicate);
        }
        Ok(())
    }
}
