//! Advances one bucket on all threads.
//!
//! The cohorts are cut into chunks by their sizes alone. Each chunk has its own random stream, and they are merged in
//! order, so any number of threads gives the same bits. One thread merges while the others work ahead.

use std::mem::{replace, take};
use std::time::{Duration, Instant};

use super::cohort::{Cohort, LEAST_LANE_ROWS, Next};
use super::control::Going;
use super::desk::{Desk, Tools};
use super::worker::{LonelyDraw, Outbox, Worker};
use super::{Plan, Population};
use crate::fault::{Fault, Result};
use crate::infer::forward::Furthest;
use crate::infer::job::Job;
use crate::infer::workers::Shares;
use crate::random;
use crate::value::Store;
use crate::vm::Mode;

/// The work in a chunk, in lone runs.
const CHUNK_COST: usize = 256;
/// The chunks for each thread in a wave. Threads wait for each other at its end, and only then see what it has stored.
const WAVE_CHUNKS: usize = 32;
/// Blocks that could go round a loop together wait at one join in so many, so that its rounds are still watched.
const ROUNDS_PER_WAIT: u64 = 8;
/// After a call to stop, how long a barrier may go on so that there is an answer so far.
const GRACE: Duration = Duration::from_millis(500);

/// All that the workers of a wave of chunks read. Meanwhile the population has an annex in place of its store.
#[repr(align(128))]
struct Wave<'a> {
    job: &'a Job<'a>,
    plan: Plan,
    mode: Mode,
    store: Store,
    desks: Vec<Desk>,
    lonely_draws: Vec<LonelyDraw>,
    furthest: Furthest,
    seed: u64,
    barrier: u64,
    share: u64,
    goes_round: bool,
}

fn cost(cohort: &Cohort) -> usize {
    if cohort.block.is_some() { 1 + cohort.rows as usize / 16 } else { (cohort.rows as usize / 4).clamp(1, 64) }
}

/// Takes the next chunk from `waiting`.
fn next_chunk<'c>(waiting: &mut &'c mut [Cohort], chunk_cost: usize) -> Option<&'c mut [Cohort]> {
    let mut spent = 0;
    let fits = |cohort: &&Cohort| {
        spent += cost(cohort);
        spent - cost(cohort) < chunk_cost
    };
    let length = waiting.iter().take_while(fits).count();
    waiting.split_off_mut(..length).filter(|chunk| !chunk.is_empty())
}

impl<'a> Population<'a> {
    /// Advances `cohorts`, and leaves the list empty.
    pub(super) fn barrier(&mut self, cohorts: &mut Vec<Cohort>) -> Result<Going> {
        self.barriers += 1;
        self.lonely_draws.retain(|draw| draw.until > self.barriers);
        let share = (self.most_outcomes() / cohorts.len().max(1) as u64).min(self.room() as u64);
        // A state follows every outcome, where a particle follows one.
        let chunk_cost = if self.log.sampled { CHUNK_COST } else { CHUNK_COST / 4 };
        let going = if cohorts.iter().map(cost).sum::<usize>() < 2 * chunk_cost {
            let is_alone = cohorts.len() == 1 && self.schedule.cohorts().next().is_none();
            self.in_wave(share, false, |population, wave| wave.deliver(wave.work(0, 0, cohorts, is_alone)?, population))
        } else {
            self.in_chunks(cohorts, chunk_cost, share)
        };
        cohorts.clear();
        if take(&mut self.has_passed_step) {
            self.job.watcher.advance(1, None, "steps");
        }
        going
    }

    fn in_chunks(&mut self, mut waiting: &mut [Cohort], chunk_cost: usize, share: u64) -> Result<Going> {
        let (job, threads, mut trend) = (self.job, self.job.workers.threads(), self.trend(waiting));
        // Blocks are much to move between caches, and little to merge.
        let shares = if trend.is_some() { Shares::Together } else { Shares::InTurn };
        let chunks_in_wave = if threads == 1 { 1 } else { WAVE_CHUNKS * threads };
        let (mut numbers, mut stopped, goes_round) = (0.., None, self.may_go_round(waiting));
        self.desks.resize_with(threads, Desk::default);
        while !waiting.is_empty() {
            let chunks = std::iter::from_fn(|| next_chunk(&mut waiting, chunk_cost));
            let chunks = chunks.take(chunks_in_wave).zip(&mut numbers).collect();
            let ended = self.in_wave(share, goes_round, |population, wave| {
                let work = |(chunk, number): (&mut [_], _)| {
                    (chunk.len(), wave.work(job.workers.current(), number, chunk, false))
                };
                job.workers.stream(chunks, shares, work, |(advanced, posted)| {
                    match posted.and_then(|posted| wave.deliver(posted, population)) {
                        Ok(Ok(())) => {}
                        ended => return Err(ended),
                    }
                    if trend.as_mut().is_some_and(|trend| trend.is_doomed_after(advanced, population)) {
                        return Err(population.outgrown());
                    }
                    if job.watcher.should_stop() && stopped.get_or_insert_with(Instant::now).elapsed() > GRACE {
                        return Err(Err(Fault::interrupted()));
                    }
                    Ok(())
                })
            });
            if let Err(ended) = ended {
                return ended;
            }
        }
        Ok(Ok(()))
    }

    /// Whether `cohorts` are all the runs there are, and are blocks of one run at a draw. If the draw ends a round of a loop,
    /// they all come to its join alike and with no new evidence, and waiting there would only cost a barrier.
    fn may_go_round(&self, cohorts: &[Cohort]) -> bool {
        let Cohort { run, next: Next::Draw(dist), .. } = cohorts[0] else { return false };
        let is_alike = |cohort: &Cohort| {
            let is_block = cohort.block.is_some() && cohort.rows as usize >= LEAST_LANE_ROWS;
            is_block && cohort.run.same(run) && matches!(cohort.next, Next::Draw(own) if own.same(dist))
        };
        // A filter reports at its joins.
        !self.plan.filtering
            && !random::derive(self.seed, &[self.barriers]).is_multiple_of(ROUNDS_PER_WAIT)
            && self.schedule.cohorts().next().is_none()
            && cohorts.iter().all(is_alike)
    }

    #[inline]
    fn in_wave<R>(&mut self, share: u64, goes_round: bool, advance: impl FnOnce(&mut Self, &Wave<'a>) -> R) -> R {
        self.annex.continue_from(&self.store);
        let wave = Wave {
            job: self.job,
            plan: self.plan,
            mode: self.mode,
            store: replace(&mut self.store, take(&mut self.annex)),
            desks: take(&mut self.desks),
            lonely_draws: take(&mut self.lonely_draws),
            furthest: self.log.furthest.bar(),
            seed: self.seed,
            barrier: self.barriers,
            share,
            goes_round,
        };
        let result = advance(self, &wave);
        self.annex = replace(&mut self.store, wave.store);
        (self.desks, self.lonely_draws) = (wave.desks, wave.lonely_draws);
        self.store.take_in(&mut self.annex);
        result
    }
}

impl Wave<'_> {
    /// Gives the outbox with the number of its thread.
    fn work(&self, thread: usize, chunk: u64, cohorts: &mut [Cohort], is_alone: bool) -> Result<(usize, Box<Outbox>)> {
        let Wave { job, ref plan, ref lonely_draws, share, goes_round, .. } = *self;
        let (mut tools, mut posted) = self.desks[thread].open();
        let Tools { scratch, pool, sequels, .. } = &mut *tools;
        let mut machine = job.machine(&self.store, take(scratch));
        machine.mode = self.mode;
        let rng = random::stream(self.seed, &[self.barrier, chunk]);
        let (outbox, hurries) = (&mut *posted, self.mode.decided.is_some() && self.barrier == 1);
        outbox.furthest = self.furthest.bar();
        let mut worker = Worker {
            job,
            plan,
            machine,
            rng,
            outbox,
            pool,
            sequels,
            share,
            is_alone,
            lonely_draws,
            is_fresh: true,
            hurries,
            goes_round,
        };
        cohorts.iter_mut().try_for_each(|cohort| worker.advance(Cohort { block: cohort.block.take(), ..*cohort }))?;
        *scratch = worker.machine.into_scratch();
        Ok((thread, posted))
    }

    fn deliver(&self, (thread, mut outbox): (usize, Box<Outbox>), population: &mut Population) -> Result<Going> {
        let going = population.merge(&self.store, &mut outbox)?;
        self.desks[thread].give_back(outbox);
        Ok(going)
    }
}
