//! The threads of an inference.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::waiting::briefly;

/// The caller's thread, and others. None is started until there is work for two.
pub struct Workers {
    threads: OnceLock<usize>,
    others: OnceLock<Option<rayon::ThreadPool>>,
    /// How often work has been shared out.
    rounds: Arc<AtomicUsize>,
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
    pub fn map<T: Send, R: Send>(&self, items: Vec<T>, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
        let build = || rayon::ThreadPoolBuilder::new().num_threads(self.threads() - 1).stack_size(8 << 20).build().ok();
        let Some(Some(others)) = (items.len() > 1 && self.threads() > 1).then(|| self.others.get_or_init(build)) else {
            return items.into_iter().map(work).collect();
        };
        let slots: Vec<_> = items.into_iter().map(|item| (Mutex::new(Some(item)), Mutex::new(None))).collect();
        // A thread begins at the same share in every call, so it finds the data of the last call in its own cache.
        let take_share = || {
            let (before, own) = slots.split_at(self.current() * slots.len() / self.threads());
            for (item, result) in own.iter().chain(before) {
                if let Some(item) = swap(item, None) {
                    swap(result, Some(work(item)));
                }
            }
        };
        let busy = AtomicUsize::new(self.threads().min(slots.len()) - 1);
        let round = self.rounds.load(Ordering::Relaxed) + 1;
        others.in_place_scope(|scope| {
            for _ in 0..busy.load(Ordering::Relaxed) {
                scope.spawn(|_| {
                    take_share();
                    let rounds = self.rounds.clone();
                    others.spawn(move || _ = briefly(|| (rounds.load(Ordering::Relaxed) > round).then_some(())));
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            self.rounds.store(round, Ordering::Relaxed);
            take_share();
            briefly(|| (busy.load(Ordering::Relaxed) == 0).then_some(()));
        });
        slots.iter().filter_map(|(_, result)| swap(result, None)).collect()
    }
}

fn swap<T>(slot: &Mutex<T>, value: T) -> T {
    std::mem::replace(&mut slot.lock().unwrap_or_else(PoisonError::into_inner), value)
}

#[cfg(test)]
mod tests {
    use super::Workers;

    #[test]
    fn each_item_is_worked_once_and_stays_in_order() {
        for (threads, count) in [(1, 5), (2, 0), (2, 1), (2, 101), (3, 2), (7, 3), (7, 1000)] {
            let squares = Workers::new(Some(threads)).map((0..count).collect(), |number: u32| number * number);
            assert_eq!(squares, (0..count).map(|number| number * number).collect::<Vec<_>>());
        }
    }
}
