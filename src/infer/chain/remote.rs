//! Chains that run in other processes.
//!
//! A chain's state never leaves its process. A worker starts the chain from its seed, takes it through the rounds so far
//! again, and does the new one. Each round is twice as long as the last, so that at most doubles the work.

use bincode::{Decode, Encode};

use super::{Chain, Ending, Record, Round, Walker, round};
use crate::answer::Effort;
use crate::cluster::{Ask, Cluster};
use crate::fault::{Fault, Result};
use crate::infer::job::{Job, Report};
use crate::infer::weights::LogSum;
use crate::random::{self, Rng};

#[derive(Encode, Decode)]
struct Request {
    number: usize,
    /// The rounds that are over, each with the number of slices after which the chains diverged, if they did.
    earlier: Vec<(Round, Option<usize>)>,
    round: Round,
}

/// A chain after a round.
#[derive(Encode, Decode)]
struct Reply {
    record: Record,
    steps: usize,
    accepted: usize,
    figures: Figures,
}

/// What the driver reads of a chain, which stands in for it.
#[derive(Default, Encode, Decode)]
struct Figures {
    work: u64,
    warmup: usize,
    evidence: (LogSum, usize),
    /// The effort so far, after each slice of the round.
    efforts: Vec<Effort>,
}

/// As [`super::drive`], for the chains that `begin` starts in the workers of `cluster`.
pub fn drive<C: Chain>(
    cluster: &Cluster,
    job: &Job,
    report: &mut Report,
    [chains, length]: [usize; 2],
    begin: impl Fn(usize) -> Result<Walker<C>>,
    begin_all: impl FnOnce() -> Result<Vec<Walker<C>>>,
) -> Result<()> {
    let coordinate = |ask: Ask<Request, Reply>| {
        // They are started here too only to learn the warm-up that they want.
        let warmups = match job.options.warmup {
            Some(warmup) => vec![warmup; chains],
            None => begin_all()?.iter().map(|walker| walker.chain.warmup()).collect(),
        };
        let stand_in = |(number, warmup)| {
            let (chain, rng) = (Figures { warmup, ..Figures::default() }, random::stream(0, &[]));
            Walker { number, chain, rng, record: Record::default(), steps: 0, accepted: 0 }
        };
        let mut walkers = Vec::from_iter(warmups.into_iter().enumerate().map(stand_in));
        let mut earlier = Vec::new();
        super::drive(job, report, &mut walkers, length, |walkers, round| order(ask, walkers, &mut earlier, round))?;
        Ok(std::mem::take(&mut report.answer))
    };
    let answer = cluster.stage(|request: Request| perform(job, begin(request.number)?, request), coordinate)?;
    report.answer = answer;
    Ok(())
}

/// Has the workers do a `round`, and finds where it would have ended if the chains had gone side by side.
fn order(
    ask: Ask<Request, Reply>,
    walkers: &mut [Walker<Figures>],
    earlier: &mut Vec<(Round, Option<usize>)>,
    round: Round,
) -> Result<Ending> {
    walkers.iter_mut().for_each(|walker| walker.record = Record::default());
    let requests = (0..walkers.len()).map(|number| Request { number, earlier: earlier.clone(), round });
    let Some(replies) = ask(requests.collect())?.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(Ending::Stopped);
    };
    let slices = replies.iter().map(|reply| reply.figures.efforts.len()).min().unwrap_or(0);
    let diverged_after = (1..=slices).find(|&slice| {
        let mut effort = Effort::default();
        replies.iter().for_each(|reply| effort.add_chain(&reply.figures.efforts[slice - 1]));
        round.has_diverged(&effort)
    });
    earlier.push((round, diverged_after));
    if diverged_after.is_some() {
        return Ok(Ending::Diverged);
    }
    for (walker, reply) in walkers.iter_mut().zip(replies) {
        (walker.record, walker.chain) = (reply.record, reply.figures);
        (walker.steps, walker.accepted) = (reply.steps, reply.accepted);
    }
    Ok(Ending::Finished)
}

fn perform<C: Chain>(job: &Job, walker: Walker<C>, request: Request) -> Result<Reply> {
    let mut walkers = [walker];
    for (plan, diverged_after) in request.earlier {
        let mut slices = 1..;
        match round(job, &mut walkers, plan, |_| slices.next() == diverged_after)? {
            Ending::Diverged => walkers[0].chain.take_smaller_steps(),
            Ending::Stopped => return Err(Fault::interrupted()),
            Ending::Finished => {}
        }
    }
    let mut efforts = Vec::new();
    // What is too many divergences for all the chains is too many for one.
    let has_diverged = |effort: &Effort| {
        efforts.push(effort.clone());
        request.round.has_diverged(effort)
    };
    if round(job, &mut walkers, request.round, has_diverged)? == Ending::Stopped {
        return Err(Fault::interrupted());
    }
    let [Walker { chain, record, steps, accepted, .. }] = walkers;
    let figures = Figures { work: chain.work(), warmup: chain.warmup(), evidence: chain.evidence(), efforts };
    Ok(Reply { record, steps, accepted, figures })
}

impl Chain for Figures {
    fn step(&mut self, _: bool, _: &mut Rng) -> Result<bool> {
        unreachable!("the workers take the steps")
    }

    fn report(&mut self, _: &mut Record) -> Result<()> {
        unreachable!("the workers keep the records")
    }

    fn work(&self) -> u64 {
        self.work
    }

    fn warmup(&self) -> usize {
        self.warmup
    }

    fn add_effort(&self, effort: &mut Effort) {
        self.efforts.last().into_iter().for_each(|own| effort.add_chain(own));
    }

    fn evidence(&self) -> (LogSum, usize) {
        self.evidence
    }
}
