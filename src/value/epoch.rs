//! Makes a stale value fail loudly in a build with debug assertions. In any other, these types are empty.
//!
//! Cells that are freed come back in a new *epoch*. A compound value carries the epoch of its last cell, which is the first
//! to be freed. Reading it checks that, and so does finding it identical to another value.

#[cfg(debug_assertions)]
pub use checked::{Epoch, Epochs};
#[cfg(not(debug_assertions))]
pub use unchecked::{Epoch, Epochs};

#[cfg(debug_assertions)]
mod checked {
    use std::cell::Cell;
    use std::sync::atomic::{AtomicU64, Ordering};

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Epoch(u64);

    impl Epoch {
        /// That of immediates and constants, which are never freed.
        pub const FOR_EVER: Epoch = Epoch(0);

        /// One that no arena has had, so a value is refused by another thread's nursery too.
        pub fn fresh() -> Epoch {
            static THREADS: AtomicU64 = AtomicU64::new(1);
            thread_local!(static LAST: Cell<u64> = Cell::new(THREADS.fetch_add(1, Ordering::Relaxed) << 40));
            LAST.set(LAST.get() + 1);
            Epoch(LAST.get())
        }

        #[inline(always)]
        #[track_caller]
        pub fn check(self, of_cells: Epoch) {
            assert!(self.0 == of_cells.0, "a stale value: its cells have been freed, or belong to another heap");
        }
    }

    /// The epoch of each cell of a nursery.
    pub struct Epochs {
        first: Epoch,
        /// Each later epoch with its first cell, in order. There is at most one for each cell.
        later: Vec<(usize, Epoch)>,
    }

    impl Default for Epochs {
        fn default() -> Epochs {
            Epochs { first: Epoch::fresh(), later: Vec::new() }
        }
    }

    impl Epochs {
        /// The epoch of a span that ends just before `end`.
        #[inline]
        pub fn before(&self, end: usize) -> Epoch {
            match self.later.last() {
                None => self.first,
                Some(&(start, epoch)) if start < end => epoch,
                Some(_) => match self.later.partition_point(|&(start, _)| start < end) {
                    0 => self.first,
                    begun => self.later[begun - 1].1,
                },
            }
        }

        /// Begins `epoch` for the cells from `top` on.
        #[inline]
        pub fn begin(&mut self, top: usize, epoch: Epoch) {
            while self.later.pop_if(|later| later.0 >= top).is_some() {}
            self.later.push((top, epoch));
        }
    }
}

#[cfg(not(debug_assertions))]
mod unchecked {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Epoch;

    impl Epoch {
        pub const FOR_EVER: Epoch = Epoch;

        #[inline(always)]
        pub fn fresh() -> Epoch {
            Epoch
        }

        #[inline(always)]
        pub fn check(self, _: Epoch) {}
    }

    #[derive(Default)]
    pub struct Epochs {}

    impl Epochs {
        #[inline(always)]
        pub fn before(&self, _: usize) -> Epoch {
            Epoch
        }

        #[inline(always)]
        pub fn begin(&mut self, _: usize, _: Epoch) {}
    }
}
