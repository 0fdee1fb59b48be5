//! Waiting for another thread without going to sleep.

/// Together they take a fraction of a millisecond.
const LOOKS: usize = 400;

/// What `look` finds, if it does so soon. To wake a thread takes longer than a small step of a filter does.
pub fn briefly<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    (0..LOOKS).find_map(|_| {
        look().or_else(|| {
            std::thread::yield_now();
            None
        })
    })
}
