//! Independent populations of particles, one after another or on the workers of a cluster.

use std::time::Instant;

use crate::answer::{Answer, Watcher, free_cluster};
use crate::fault::{Fault, FaultKind, Result};
use crate::options::{Backend, Options, Unit};
use crate::random;

const MOST_POPULATIONS: usize = 1 << 12;

pub fn are_wanted(options: &Options) -> bool {
    let is_weighted = options.backend.unit() == Unit::Particles || options.backend == Backend::Importance;
    options.populations.is_some_and(|count| count > 1) && is_weighted && !options.best
}

/// Pools the answers that `infer_one` gives, each under a seed of its own.
pub fn infer(
    options: &Options,
    watcher: &dyn Watcher,
    infer_one: impl Fn(&Options) -> Result<Answer>,
) -> Result<Answer> {
    let (started, count) = (Instant::now(), options.populations.unwrap_or(1));
    if count > MOST_POPULATIONS {
        return Err(Fault::of_kind(FaultKind::Limit, format!("there can be at most {MOST_POPULATIONS} populations")));
    }
    let backend = if options.backend == Backend::Auto { Backend::Smc } else { options.backend };
    let numbered = |number: usize| {
        let seed = random::derive(options.seed, &[random::POPULATIONS, number as u64]);
        infer_one(&Options { backend, seed, populations: None, ..options.clone() })
    };
    // One that has died out still counts, as an estimate of zero for the evidence.
    let survivor = |number| match numbered(number) {
        Err(fault) if fault.kind == FaultKind::Impossible => Ok(None),
        // Its evidence is that of only some of the data.
        Ok(answer) if answer.interrupted => Err(Fault::interrupted()),
        outcome => outcome.map(Some),
    };
    let mut finished = Vec::new();
    if let Some(cluster) = free_cluster(watcher) {
        finished.extend(cluster.map(count, survivor)?.into_iter().flatten());
    } else {
        for number in 0..count {
            match survivor(number) {
                Err(fault) if fault.kind == FaultKind::Interrupted => break,
                outcome => finished.push(outcome?),
            }
            watcher.advance(1, Some(count as u64), "populations");
        }
    }
    let (tried, mut rng) = (finished.len(), random::stream(options.seed, &[random::POPULATIONS]));
    let Some(mut answer) = Answer::pooled(finished.into_iter().flatten().collect(), tried, &mut rng) else {
        return if tried < count { Err(Fault::interrupted()) } else { numbered(0) };
    };
    answer.interrupted = tried < count;
    answer.seed = options.seed;
    answer.seconds = started.elapsed().as_secs_f64();
    Ok(answer)
}
