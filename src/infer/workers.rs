//! The threads of an inference.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::waiting::briefly;

/// The caller's thread, and others. None is started until there is work for two.
pub struct Workers {
    threads: OnceLock<usize>,
    others: OnceLock<Option<rayon::ThreadPool>>,
    /// How often work has been shared out.
    rounds: Arc<AtomicUsize>,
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
            rounds: Arc::default(),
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
        let stretch = if shares == Shares::InTurn { 1 } else { tasks.len().div_ceil(self.threads()) };
        let turns = || tasks.chunks(stretch).skip(self.current()).step_by(self.threads()).flatten().chain(&tasks);
        let try_turn = |task: &Mutex<_>| task.try_lock().is_ok_and(|mut task| perform(&mut task));
        let (busy, is_over) = (AtomicUsize::new(self.threads().min(tasks.len()) - 1), AtomicBool::new(false));
        let round = self.rounds.load(Ordering::Relaxed) + 1;
        others.in_place_scope(|scope| {
            for _ in 0..busy.load(Ordering::Relaxed) {
                scope.spawn(|_| {
                    turns().take_while(|_| !is_over.load(Ordering::Relaxed)).for_each(|task| _ = try_turn(task));
                    let rounds = self.rounds.clone();
                    others.spawn(move || _ = briefly(|| (rounds.load(Ordering::Relaxed) > round).then_some(())));
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            self.rounds.store(round, Ordering::Relaxed);
            let mut turns = turns();
            // There is no result only if another thread has panicked, which the scope then passes on.
            let result_of = |task: &Mutex<_>| {
                let mut held = task.try_lock().ok();
                while held.is_none() && turns.any(try_turn) {
                    held = task.try_lock().ok();
                }
                let mut held = held.or_else(|| briefly(|| task.try_lock().ok())).or_else(|| task.lock().ok())?;
                perform(&mut held);
                held.result.take()
            };
            let taken = tasks.iter().map_while(result_of).try_for_each(&mut take);
            is_over.store(true, Ordering::Relaxed);
            briefly(|| (busy.load(Ordering::Relaxed) == 0).then_some(()));
            taken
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
