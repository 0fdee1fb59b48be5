//! Rejection sampling, with no bound on the weights known beforehand.
//!
//! A run is kept while its weight over a uniform number exceeds the greatest weight so far, so a new maximum thins the
//! runs kept before it. The draws are exact once the maximum has been met.

use rand::RngExt;

use super::DEFAULT_SAMPLES;
use super::forward::{LatestDeath, Reported, as_draw};
use super::independent::{self, Tallies};
use super::job::{Job, Report};
use super::weights::LogSum;
use crate::answer::Warning;
use crate::fault::{Fault, FaultKind, Result};
use crate::math::ln;
use crate::random;

/// The runs made before the maximum is trusted.
const LEAST_RUNS: usize = 1000;
/// A second or two of the machine's steps, after which the rest of the work is forecast.
const TRIAL_STEPS: f64 = 1e9;
/// The most work that is not hopeless, as a multiple of that.
const MOST_TRIALS: f64 = 500.0;

pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let samples = job.options.samples.unwrap_or(DEFAULT_SAMPLES).max(1);
    let mut rng = random::stream(job.options.seed, &[random::DRAWS]);
    let mut kept: Vec<(f64, Vec<Reported>)> = Vec::new();
    let (mut runs, mut steps, mut shown) = (0, 0.0, 0);
    let (mut total, mut latest_death) = (LogSum::default(), LatestDeath::default());
    let (mut greatest, mut greatest_early) = (f64::NEG_INFINITY, [f64::NEG_INFINITY; 2]);

    let interrupted = independent::batches(job, usize::MAX / 2, false, |mut batch| {
        let before = greatest;
        for (log_weight, reported) in batch.iter() {
            let height = log_weight - ln(1.0 - rng.random::<f64>());
            greatest = greatest.max(log_weight);
            total.add(log_weight);
            if height >= greatest && log_weight > f64::NEG_INFINITY {
                kept.push((height, reported.to_vec()));
            }
            runs += 1_usize;
            if runs.is_power_of_two() {
                greatest_early = [greatest_early[1], greatest];
            }
        }
        if greatest > before {
            kept.retain(|run| run.0 >= greatest);
        }
        steps += batch.steps as f64;
        latest_death.merge(std::mem::take(&mut batch.latest_death));
        let reached = kept.len().min(samples).max(shown);
        job.watcher.advance((reached - std::mem::replace(&mut shown, reached)) as u64, Some(samples as u64), "draws");
        super::check_memory(job, kept.len() * kept.last().map_or(0, |run| 2 * size_of_val(run.1.as_slice())))?;
        // The run with the greatest weight is always kept, so it says nothing of the rate.
        let forecast = steps * samples as f64 / kept.len().saturating_sub(1) as f64;
        let finished = kept.len() >= samples && runs >= LEAST_RUNS;
        if !finished && steps > TRIAL_STEPS && forecast > TRIAL_STEPS * MOST_TRIALS {
            return Err(hopeless(runs, kept.len(), &latest_death));
        }
        Ok(!finished)
    })?;

    if kept.is_empty() {
        return Err(Fault::interrupted());
    }
    let answer = &mut report.answer;
    (answer.interrupted, answer.log_evidence) = (interrupted, Some(total.log() - ln(runs as f64)));
    answer.effort.acceptance = Some(kept.len() as f64 / runs as f64);
    kept.truncate(samples);
    answer.effort.samples = Some(kept.len());
    answer.draws = job.options.draws.then(|| kept.iter().map(|run| as_draw(&run.1, 0.0)).collect());
    if greatest > greatest_early[0] + std::f64::consts::LN_2 {
        report.warn(Warning::WeightUnbounded);
    }
    let mut tallies = Tallies::default();
    kept.into_iter().for_each(|run| tallies.add(job, 0.0, &run.1));
    tallies.report(job, report);
    Ok(())
}

fn hopeless(runs: usize, kept: usize, latest_death: &LatestDeath) -> Fault {
    let help = "the evidence is impossible, or too rare for runs from the prior: try --backend marginal, smc or mh";
    match kept {
        0 => latest_death.fault(&format!("none of {runs} runs satisfied the evidence"), help),
        _ => Fault::of_kind(FaultKind::Limit, format!("rejection kept only {kept} of {runs} runs, and gives up"))
            .help(help),
    }
}
