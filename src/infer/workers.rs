//! The threads of an inference.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_utils::CachePadded;

use crate::waiting::briefly;

/// The caller's thread, and others. None is started until there is work for two.
pub struct Workers {
    threads: OnceLock<usize>,
    others: OnceLock<Option<rayon::ThreadPool>>,
    signals: Arc<Signals>,
}

/// What the threads wait for without sleeping. Nothing else relies on these.
#[derive(Default)]
struct Signals {
    /// How often work has been shared out, and how often another thread has done its part.
    rounds: AtomicUsize,
    done: AtomicUsize,
}

/// Which items a thread works on first. Then it takes any that are left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shares {
    /// The results come nearly in order, so they can be taken as they come.
    InTurn,
    /// A thread has the same part of the list in every call, so it finds the data of the last call in its own cache.
    Together,
}

impl Workers {
    pub fn new(threads: Option<usize>) -> Workers {
        Workers {
            threads: threads.map_or_else(OnceLock::new, |threads| threads.clamp(1, 1024).into()),
            others: OnceLock::new(),
            signals: Arc::default(),
        }
    }

    pub fn threads(&self) -> usize {
        *self.threads.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    /// The number of the thread that asks, which is 0 for the caller's.
    pub fn current(&self) -> usize {
        self.others.get().and_then(|others| others.as_ref()?.current_thread_index()).map_or(0, |index| index + 1)
    }

    /// `work` of each item, in order.
    pub fn map<T: Send, R: Send>(&self, items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
        let mut results = Vec::with_capacity(items.len());
        let Ok(()) = self.stream(items, Shares::InTurn, work, |result| {
            results.push(result);
            Ok::<_, Infallible>(())
        });
        results
    }

    /// Gives `take` the `work` of each item in order, up to its first error. The other threads work ahead meanwhile.
    pub fn stream<T: Send, R: Send, E>(
        &self,
        items: Vec<T>,
        shares: Shares,
        work: impl Fn(T) -> R + Sync,
        mut take: impl FnMut(R) -> Result<(), E>,
    ) -> Result<(), E> {
        let build = || rayon::ThreadPoolBuilder::new().num_threads(self.threads() - 1).stack_size(8 << 20).build().ok();
        let Some(Some(others)) = (items.len() > 1 && self.threads() > 1).then(|| self.others.get_or_init(build)) else {
            return items.into_iter().map(work).try_for_each(take);
        };
        // A thread holds the lock of a task for as long as it works on it.
        let tasks: Vec<_> = items.into_iter().map(|item| Mutex::new(Task { item: Some(item), result: None })).collect();
        let perform = |task: &mut Task<T, R>| task.item.take().map(|item| task.result = Some(work(item))).is_some();
        let try_turn = |task: &Mutex<_>| task.try_lock().is_ok_and(|mut task| perform(&mut task));
        let (taken, is_over) = (CachePadded::new(AtomicUsize::new(0)), CachePadded::new(AtomicBool::new(false)));
        let turns = || {
            // The caller has the least share, since it takes the results too.
            let (first, step) = match shares {
                Shares::InTurn => (self.current(), self.threads()),
                Shares::Together => (self.current() * (tasks.len() - 1) / self.threads(), 1),
            };
            let left = std::iter::once_with(|| &tasks[taken.load(Relaxed)..]).flatten();
            tasks.iter().skip(first).step_by(step).chain(left)
        };
        let (helpers, signals) = (self.threads().min(tasks.len()) - 1, &*self.signals);
        let (round, all_done) = (signals.rounds.load(Relaxed) + 1, signals.done.load(Relaxed) + helpers);
        others.in_place_scope(|scope| {
            for _ in 0..helpers {
                scope.spawn(|_| {
                    turns().take_while(|_| !is_over.load(Relaxed)).for_each(|task| _ = try_turn(task));
                    // This starts once the scope has seen the work end, so the caller need not sleep on that.
                    let signals = self.signals.clone();
                    others.spawn(move || {
                        signals.done.fetch_add(1, Relaxed);
                        briefly(|| (signals.rounds.load(Relaxed) > round).then_some(()));
                    });
                });
            }
            signals.rounds.store(round, Relaxed);
            let mut turns = turns();
            // There is no result only if another thread has panicked, which the scope then passes on.
            let result_of = |task: &Mutex<_>| {
                let mut held = task.try_lock().ok();
                while held.is_none() && turns.any(try_turn) {
                    held = task.try_lock().ok();
                }
                let mut held = held.or_else(|| briefly(|| task.try_lock().ok())).or_else(|| task.lock().ok())?;
                perform(&mut held);
                taken.fetch_add(1, Relaxed);
                held.result.take()
            };
            let outcome = tasks.iter().map_while(result_of).try_for_each(&mut take);
            is_over.store(true, Relaxed);
            briefly(|| (signals.done.load(Relaxed) >= all_done).then_some(()));
            outcome
        })
    }
}

struct Task<T, R> {
    item: Option<T>,
    result: Option<R>,
}

#[cfg(test)]
mod tests {
    use super::{Shares, Workers};

    #[test]
    fn each_item_is_worked_once_and_stays_in_order() {
        for (threads, count) in [(1, 5), (2, 0), (2, 1), (2, 101), (3, 2), (7, 3), (7, 1000)] {
            let squares = Workers::new(Some(threads)).map((0..count).collect(), |number: u32| number * number);
            assert_eq!(squares, (0..count).map(|number| number * number).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_stream_ends_at_its_first_error() {
        for (threads, shares) in
            [(1, Shares::InTurn), (2, Shares::InTurn), (2, Shares::Together), (5, Shares::Together)]
        {
            let mut taken = Vec::new();
            let take = |number| {
                taken.push(number);
                if number % 7 == 6 { Err(number) } else { Ok(()) }
            };
            assert_eq!(
                Workers::new(Some(threads)).stream((0..500).collect(), shares, |number: u32| number, take),
                Err(6)
            );
            assert_eq!(taken, [0, 1, 2, 3, 4, 5, 6]);
        }
    }
}
