//! The graphs and solved policies of a session.
//!
//! A policy is a small value that names its tables by their digest, and holds all that is needed to make them again.
//! So whatever has not been used of late can be dropped.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;
use rustc_hash::{FxHashMap, FxHashSet};

use super::digest::Digest;
use super::policy::{Plan, World};
use crate::fault::Result;

/// The bytes of new worlds, and of one world's new plans, after which the unused ones go.
const WORLDS_BUDGET: usize = 256 << 20;
const PLANS_BUDGET: usize = 8 << 20;
/// Each entry counts as at least this share of the budget, which bounds their number.
const MOST_ENTRIES: usize = 256;
/// How many of the dropped entries are remembered, to notice that they were still needed.
const MOST_DROPPED: usize = 1 << 14;
const SHARDS: usize = 32;

/// Shared by every thread. No lock is held while an agent runs, so an agent can consult other policies.
#[derive(Default)]
pub struct Cache {
    /// The world of each agent and horizon.
    agents: Mutex<Lru<Digest>>,
    worlds: Mutex<Lru<Arc<Entry>>>,
    shards: [Shard; SHARDS],
}

/// A world with the plans that were solved in it.
pub struct Entry {
    pub world: Box<dyn World>,
    pub digest: Digest,
    plans: Mutex<Lru<Arc<dyn Plan>>>,
}

/// The plans that one thread is using. Each thread has its own, so that threads share no lock or reference count.
type Shard = CachePadded<Mutex<FxHashMap<Digest, Arc<dyn Plan>>>>;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cache {
    pub(super) fn world(&self, digest: Digest) -> Option<Arc<Entry>> {
        locked(&self.worlds).get(digest)
    }

    /// The world of the agent that `key` names, which is built if it is not here.
    pub(super) fn world_of(
        &self,
        key: Digest,
        max_memory: usize,
        build: impl FnOnce() -> Result<Box<dyn World>>,
    ) -> Result<Arc<Entry>> {
        let known = locked(&self.agents).get(key);
        if let Some(entry) = known.and_then(|digest| self.world(digest)) {
            return Ok(entry);
        }
        let world = build()?;
        let (digest, bytes) = (world.digest(), world.bytes());
        locked(&self.agents).put(key, digest, 0, WORLDS_BUDGET, max_memory);
        let mut worlds = locked(&self.worlds);
        if let Some(entry) = worlds.get(digest) {
            return Ok(entry);
        }
        let entry = Arc::new(Entry { world, digest, plans: Mutex::default() });
        if worlds.put(digest, entry.clone(), bytes, WORLDS_BUDGET, max_memory) {
            self.clear_shards();
        }
        Ok(entry)
    }

    /// The plan called `digest` in `entry`, which is solved if it is not here.
    pub(super) fn plan_in(
        &self,
        entry: &Entry,
        digest: Digest,
        max_memory: usize,
        solve: impl FnOnce() -> Result<Arc<dyn Plan>>,
    ) -> Result<Arc<dyn Plan>> {
        let known = locked(&entry.plans).get(digest);
        if let Some(plan) = known {
            return Ok(plan);
        }
        let plan = solve()?;
        let dropped = locked(&entry.plans).put(digest, plan.clone(), plan.bytes(), PLANS_BUDGET, max_memory);
        locked(&self.worlds).charge(entry.digest, if dropped { 0 } else { plan.bytes() });
        if dropped {
            self.clear_shards();
        }
        Ok(plan)
    }

    /// Calls `read`, which must run no program, on the plan called `digest`. If this thread has not used it of late,
    /// `fetch` finds it. Both are lent `context`.
    #[inline]
    pub(super) fn with_plan<C, T>(
        &self,
        digest: Digest,
        context: &mut C,
        fetch: impl FnOnce(&mut C) -> Result<Arc<dyn Plan>>,
        read: impl FnOnce(&mut C, &dyn Plan) -> Result<T>,
    ) -> Result<T> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS);
        let shard = &self.shards[SHARD.with(|shard| *shard)];
        if let Some(plan) = locked(shard).get(&digest) {
            return read(context, &**plan);
        }
        let plan = fetch(context)?;
        locked(shard).insert(digest, plan.clone());
        read(context, &*plan)
    }

    /// Makes each thread fetch its plans again, which marks them as used.
    fn clear_shards(&self) {
        for shard in &self.shards {
            // A shard may stay locked for long, so one that is in use is left until next time.
            if let Ok(mut plans) = shard.try_lock() {
                plans.clear();
            }
        }
    }
}

/// An approximate LRU cache: when its young generation is full, the old one is dropped. Use makes an entry young.
struct Lru<T> {
    young: FxHashMap<Digest, (T, usize)>,
    old: FxHashMap<Digest, (T, usize)>,
    young_bytes: usize,
    dropped: FxHashSet<Digest>,
    /// The budget grows by each entry that had to be made again, so that all that is in use comes to fit.
    grown: usize,
}

impl<T> Default for Lru<T> {
    fn default() -> Lru<T> {
        let (young, old, dropped) = Default::default();
        Lru { young, old, young_bytes: 0, dropped, grown: 0 }
    }
}

impl<T: Clone> Lru<T> {
    fn get(&mut self, key: Digest) -> Option<T> {
        if let Some(entry) = self.old.remove(&key) {
            self.young_bytes += entry.1;
            self.young.insert(key, entry);
        }
        self.young.get(&key).map(|entry| entry.0.clone())
    }

    /// Notes that a world has gained `bytes` of plans. Those have their own budget, so no more than that is counted.
    fn charge(&mut self, key: Digest, bytes: usize) {
        if let Some(entry) = self.young.get_mut(&key).filter(|entry| entry.1 < 2 * PLANS_BUDGET) {
            entry.1 += bytes;
            self.young_bytes += bytes;
        }
    }

    /// Adds an entry, and says whether a generation has passed.
    fn put(&mut self, key: Digest, entry: T, bytes: usize, budget: usize, max_memory: usize) -> bool {
        let charged = bytes.max(budget / MOST_ENTRIES);
        if self.dropped.remove(&key) {
            self.grown += charged;
        }
        let full = self.young_bytes > (budget + self.grown).min(max_memory / 8);
        if full {
            if self.dropped.len() > MOST_DROPPED {
                self.dropped.clear();
            }
            self.dropped.extend(self.old.keys());
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += charged;
        self.young.insert(key, (entry, charged));
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for each of `keys`, and counts those that had to be made.
    fn misses(lru: &mut Lru<u64>, keys: impl Iterator<Item = u64>) -> usize {
        let mut missed = 0;
        for key in keys {
            if lru.get(Digest::of(key)).is_none() {
                lru.put(Digest::of(key), key, 1 << 20, PLANS_BUDGET, 4 << 30);
                missed += 1;
            }
        }
        missed
    }

    #[test]
    fn entries_that_are_used_once_do_not_pile_up() {
        let mut lru = Lru::default();
        assert_eq!(misses(&mut lru, (1..50_000).flat_map(|key| [0, key])), 50_000);
        assert!(lru.young.len() + lru.old.len() <= 20 && lru.dropped.len() <= 2 * MOST_DROPPED);
    }

    #[test]
    fn entries_that_are_used_in_turn_come_to_fit() {
        let mut lru = Lru::default();
        misses(&mut lru, (0..100).cycle().take(400));
        assert_eq!(misses(&mut lru, (0..100).cycle().take(400)), 0);
    }
}
