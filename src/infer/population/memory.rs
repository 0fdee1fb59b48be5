//! Where the values of a population live, and when they are collected.

use std::mem::take;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use super::run::Members;
use super::worker::{Home, Outbox};
use crate::infer::job::Job;
use crate::value::{Heap, Importer, Nursery, Roots, Store, Value};
use crate::vm::{Machine, Outcomes, Scratch};

/// The store and a nursery are collected when they have tripled, and grown by at least this many cells.
const LEAST_GROWTH: usize = 1 << 16;

pub struct Memory<M: Members> {
    pub home: Home,
    pub store: Store,
    /// Takes new values while threads read the store. It is empty otherwise.
    pub staging: Store,
    pub importer: Importer,
    /// One for each thread.
    pub workspaces: Vec<Workspace<M>>,
    /// How often the store has been collected.
    pub collections: u64,
    least_growth: usize,
    collect_store_at: usize,
    collect_nursery_at: usize,
}

/// What one thread works with, from chunk to chunk.
pub struct Workspace<M: Members> {
    /// Only its own thread locks this.
    scratch: CachePadded<Mutex<(Scratch, M::Scratch)>>,
    /// The empty ones. They are boxed, since they pass between threads.
    #[expect(clippy::vec_box)]
    outboxes: CachePadded<Mutex<Vec<Box<Outbox<M>>>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<M: Members> Default for Workspace<M> {
    fn default() -> Self {
        Workspace { scratch: CachePadded::default(), outboxes: CachePadded::default() }
    }
}

impl<M: Members> Workspace<M> {
    /// Lends `work` a machine that reads `store`, and gives what it gives.
    #[inline]
    pub fn with_machine<'a, T>(
        &self,
        job: &Job<'a>,
        store: &'a Store,
        work: impl FnOnce(Machine<'a>, &mut M::Scratch) -> (Machine<'a>, T),
    ) -> T {
        let (scratch, own) = &mut *lock(&self.scratch);
        let (machine, result) = work(job.machine(store, take(scratch)), own);
        *scratch = machine.into_scratch();
        result
    }

    /// The same, for `work` that borrows the machine. What it makes stays in the nursery.
    #[inline(always)]
    pub fn lend_machine<'a, T>(&self, job: &Job<'a>, store: &'a Store, work: impl FnOnce(&mut Machine<'a>) -> T) -> T {
        let (scratch, _) = &mut *lock(&self.scratch);
        let mut machine = job.machine(store, take(scratch));
        let result = work(&mut machine);
        *scratch = machine.into_scratch();
        result
    }

    /// The cells of its nursery.
    #[inline]
    pub fn nursery(&self) -> Nursery {
        take(&mut lock(&self.scratch).0.nursery)
    }

    #[inline]
    pub fn give_back_nursery(&self, nursery: Nursery) {
        lock(&self.scratch).0.nursery = nursery;
    }

    #[inline]
    pub fn outbox(&self) -> Box<Outbox<M>> {
        lock(&self.outboxes).pop().unwrap_or_default()
    }

    #[inline]
    pub fn give_back(&self, outbox: Box<Outbox<M>>) {
        lock(&self.outboxes).push(outbox);
    }

    fn scratch_mut(&mut self) -> &mut (Scratch, M::Scratch) {
        self.scratch.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<M: Members> Memory<M> {
    pub fn new(job: &Job, store: Store) -> Memory<M> {
        let least_growth = job.options.nursery.unwrap_or(LEAST_GROWTH);
        Memory {
            home: Home::Store,
            collect_store_at: 3 * store.size() + least_growth,
            collect_nursery_at: least_growth,
            store,
            staging: Store::default(),
            importer: Importer::default(),
            workspaces: vec![Workspace::default()],
            collections: 0,
            least_growth,
        }
    }

    /// Moves the results of [`Importer::post`] that `roots` holds, whose young parts are `posted`, to the store.
    pub fn intern(&mut self, posted: Nursery, mut roots: impl Roots) {
        let posted = Heap::new(Store::none(), Store::none(), posted, 0);
        roots.visit(&mut |value| *value = self.importer.deliver(&posted, &mut self.store, *value, true));
    }

    /// Collecting needs room for a copy of what is live.
    pub fn bytes(&self) -> usize {
        self.store.bytes() * 3 / 2
    }

    /// `elsewhere` is the size of the tables that are dropped with its garbage.
    pub fn is_store_due(&self, elsewhere: usize) -> bool {
        self.store.size() + elsewhere > self.collect_store_at
    }

    /// Frees the values of the store that `roots` does not hold.
    pub fn collect_store(&mut self, job: &Job, mut roots: impl Roots) {
        let mut count = 0;
        // What is live waits in the staging arena, so that the store's own memory is used again.
        self.staging.continue_from(Store::none());
        self.importer.evacuate(&Heap::over(job.constants, &self.store), &mut self.staging, |relocate| {
            let mut counted = |root: &mut Value| {
                count += 1;
                relocate(root);
            };
            roots.visit(&mut counted);
            self.workspaces.iter_mut().for_each(|workspace| workspace.scratch_mut().1.visit(&mut counted));
        });
        self.store.clear();
        self.store.take_in(&mut self.staging);
        self.collect_store_at = 3 * self.store.size() + count + self.least_growth;
        self.collections += 1;
    }

    /// Frees the values of the calling thread's nursery that `roots` does not hold, if that is due.
    pub fn collect_nursery_if_due(&mut self, job: &Job, roots: impl Roots) -> crate::fault::Result<()> {
        if self.workspaces[0].scratch_mut().0.nursery.size() <= self.collect_nursery_at {
            return Ok(());
        }
        let (live, roots) = self.workspaces[0].with_machine(job, &self.store, |mut machine, _| {
            let roots = machine.collect_region(roots);
            let live = machine.allocated();
            (machine, (live, roots))
        });
        self.collect_nursery_at = 3 * live + 8 * live.min(1 << 20) + roots? + self.least_growth;
        Ok(())
    }

    /// Takes what the calling thread's machine has remembered.
    pub fn take_outcomes(&mut self) -> Outcomes {
        self.workspaces[0].scratch_mut().0.memo.take_outcomes()
    }

    /// Frees every run that lives in the nursery.
    pub fn clear_nursery(&mut self) {
        self.workspaces[0].scratch_mut().0.nursery.clear();
    }
}
