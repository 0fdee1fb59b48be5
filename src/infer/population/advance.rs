//! Advances the runs of one bucket on all threads.
//!
//! They are cut into chunks by their costs alone. Each chunk has its own random stream, and they are taken in in order, so
//! any number of threads gives the same bits. One thread takes chunks in while the others work ahead.

use std::mem::{replace, take};
use std::time::{Duration, Instant};

use super::memory::Workspace;
use super::run::{Members, Run};
use super::worker::{Home, Outbox, Worker};
use super::{Failure, Population};
use crate::fault::{Fault, Result};
use crate::infer::forward::LatestDeath;
use crate::infer::history::Goal;
use crate::infer::job::Job;
use crate::infer::workers::Shares;
use crate::random;
use crate::value::{Heap, Store};
use crate::vm::Mode;

/// The work in a chunk, by [`Members::cost`].
const CHUNK_COST: usize = 256;
/// The chunks for each thread in a wave. Threads wait for each other at its end, and only then see what it has stored.
const WAVE_CHUNKS: usize = 32;
/// After a call to stop, how long the runs may go on so that there is an answer so far.
const GRACE: Duration = Duration::from_millis(500);

/// What an algorithm does with one run: it takes it as far as the next place where it may meet others.
pub trait Advance<M: Members>: Sync {
    fn advance(&self, worker: &mut Worker<M>, scratch: &mut M::Scratch, run: Run<M>) -> Result<()>;
}

/// All that the workers of a wave of chunks read. Meanwhile the population has a staging arena in place of its store.
#[repr(align(128))]
struct Wave<'a, M: Members> {
    job: &'a Job<'a>,
    store: Store,
    workspaces: Vec<Workspace<M>>,
    mode: Mode,
    goal: Goal,
    home: Home,
    latest_death: LatestDeath,
    seed: u64,
}

/// An outbox with the number of its thread.
type Posted<M> = (usize, Box<Outbox<M>>);

fn next_chunk<'r, M: Members>(waiting: &mut &'r mut [Run<M>]) -> Option<&'r mut [Run<M>]> {
    let mut spent = 0;
    let fills_chunk = |run: &Run<M>| {
        spent += run.members.cost();
        spent >= CHUNK_COST
    };
    let length = waiting.iter().position(fills_chunk).map_or(waiting.len(), |last| last + 1);
    waiting.split_off_mut(..length).filter(|chunk| !chunk.is_empty())
}

impl<'a, M: Members> Population<'a, M> {
    /// Advances `runs`, and leaves the list empty. `check` is called with the number of runs in each chunk once it is in.
    pub fn advance(
        &mut self,
        runs: &mut Vec<Run<M>>,
        algorithm: &impl Advance<M>,
        mut check: impl FnMut(&mut Self, usize) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.collect(runs.as_mut_slice())?;
        self.progress.advances += 1;
        let is_small = || runs.iter().map(|run| run.members.cost()).sum::<usize>() < 2 * CHUNK_COST;
        let outcome = if self.memory.home == Home::Nursery || is_small() {
            self.in_wave(|population, wave| {
                wave.deliver(wave.work(0, 0, runs, algorithm)?, population)?;
                check(population, runs.len())
            })
        } else {
            self.in_chunks(runs, algorithm, check)
        };
        runs.clear();
        outcome
    }

    /// As [`Population::advance`], for runs that live in the nursery. `advance` may park them in the population itself.
    pub fn advance_in_place(
        &mut self,
        runs: &mut Vec<Run<M>>,
        mut advance: impl FnMut(&mut Worker<M>, &mut M::Scratch, &mut Self, &mut Run<M>) -> Result<()>,
    ) -> Result<(), Failure> {
        self.collect(runs.as_mut_slice())?;
        self.progress.advances += 1;
        let outcome = self.in_wave(|population, wave| {
            let posted = wave.with_worker(0, 0, |worker, scratch| {
                worker.machine.pin();
                runs.iter_mut().try_for_each(|run| advance(worker, scratch, population, run))
            });
            wave.deliver(posted?, population)
        });
        runs.clear();
        outcome
    }

    fn in_chunks(
        &mut self,
        mut waiting: &mut [Run<M>],
        algorithm: &impl Advance<M>,
        mut check: impl FnMut(&mut Self, usize) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (job, threads) = (self.job, self.job.workers.threads());
        // Rows are much to move between caches, and little to take in.
        let has_rows = 2 * waiting.iter().filter(|run| run.members.rows().is_some()).count() > waiting.len();
        let shares = if has_rows { Shares::Together } else { Shares::InTurn };
        let chunks_in_wave = if threads == 1 { 1 } else { WAVE_CHUNKS * threads };
        let mut numbers = 0..;
        let mut stopped = None;
        self.memory.workspaces.resize_with(threads, Workspace::default);
        while !waiting.is_empty() {
            let chunks =
                std::iter::from_fn(|| next_chunk(&mut waiting)).take(chunks_in_wave).zip(&mut numbers).collect();
            self.in_wave(|population, wave| {
                let work = |(chunk, number): (&mut [_], u64)| {
                    (chunk.len(), wave.work(job.workers.current(), number, chunk, algorithm))
                };
                job.workers.stream(chunks, shares, work, |(advanced, posted)| {
                    wave.deliver(posted?, population)?;
                    if job.watcher.should_stop() && stopped.get_or_insert_with(Instant::now).elapsed() > GRACE {
                        return Err(Fault::interrupted().into());
                    }
                    check(population, advanced)
                })
            })?;
        }
        Ok(())
    }

    #[inline]
    fn in_wave<R>(&mut self, advance: impl FnOnce(&mut Self, &Wave<'a, M>) -> R) -> R {
        let memory = &mut self.memory;
        memory.staging.continue_from(&memory.store);
        let wave = Wave {
            job: self.job,
            store: replace(&mut memory.store, take(&mut memory.staging)),
            workspaces: take(&mut memory.workspaces),
            mode: self.mode,
            goal: self.history.goal,
            home: memory.home,
            latest_death: self.latest_death.bar(),
            seed: random::derive(self.progress.seed, &[self.progress.advances]),
        };
        let result = advance(self, &wave);
        let memory = &mut self.memory;
        memory.staging = replace(&mut memory.store, wave.store);
        memory.workspaces = wave.workspaces;
        memory.store.take_in(&mut memory.staging);
        result
    }
}

impl<M: Members> Wave<'_, M> {
    fn work(&self, thread: usize, chunk: u64, runs: &mut [Run<M>], algorithm: &impl Advance<M>) -> Result<Posted<M>> {
        self.with_worker(thread, chunk, |worker, scratch| {
            worker.advance_all(runs, |worker, run| algorithm.advance(worker, scratch, run))
        })
    }

    #[inline(always)]
    fn with_worker(
        &self,
        thread: usize,
        chunk: u64,
        work: impl FnOnce(&mut Worker<M>, &mut M::Scratch) -> Result<()>,
    ) -> Result<Posted<M>> {
        let Wave { job, goal, home, .. } = *self;
        let mut outbox = self.workspaces[thread].outbox();
        outbox.latest_death = self.latest_death.bar();
        let rng = random::stream(self.seed, &[chunk]);
        let posted = &mut *outbox;
        self.workspaces[thread].with_machine(job, &self.store, |mut machine, scratch| {
            machine.mode = self.mode;
            let mut worker = Worker { job, machine, rng, outbox: posted, goal, home };
            let outcome = work(&mut worker, scratch);
            (worker.machine, outcome)
        })?;
        Ok((thread, outbox))
    }

    fn deliver(&self, (thread, mut outbox): Posted<M>, population: &mut Population<M>) -> Result<(), Failure> {
        let posted = Heap::new(self.job.constants, &self.store, take(&mut outbox.cells), 0);
        if self.home == Home::Store {
            population.take_in(&mut outbox, &posted, &posted)?;
        } else {
            let runs = Heap::new(self.job.constants, &self.store, self.workspaces[thread].nursery(), 0);
            population.take_in(&mut outbox, &posted, &runs)?;
            self.workspaces[thread].give_back_nursery(runs.into_nursery());
        }
        outbox.cells = posted.into_nursery();
        outbox.cells.clear();
        self.workspaces[thread].give_back(outbox);
        population.check_memory()
    }
}
