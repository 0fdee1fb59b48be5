//! The look-ups whose results are still at hand, as when `assoc-in` goes down the path that `get-in` has.

use super::emit::Known;
use super::instruction::Slot;

/// Only this many of the latest are searched, so that a long function compiles in linear time.
const RECENT: usize = 24;

/// Every path to the code being emitted has passed each of these, and no operand of theirs has changed since.
#[derive(Default)]
pub struct Lookups {
    made: Vec<([Slot; 2], Known)>,
    /// Those before this are not to be used.
    first: usize,
}

/// The number of look-ups that had been made at some point.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Lookups {
    pub fn find(&self, collection_and_key: [Slot; 2]) -> Option<Known> {
        let mut recent = self.made[self.first..].iter().rev().take(RECENT);
        recent.find(|made| made.0 == collection_and_key).map(|made| made.1.clone())
    }

    pub fn add(&mut self, collection_and_key: [Slot; 2], result: Known) {
        self.made.push((collection_and_key, result));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.made.len())
    }

    /// Ends code that some paths skip.
    pub fn forget_since(&mut self, mark: Mark) {
        self.made.truncate(mark.0);
        self.first = self.first.min(mark.0);
    }

    /// A result that was kept past a pause would make every frozen run larger, and one kept past evidence would be a
    /// second result of a stretch that `memo` could remember.
    pub fn forget_all(&mut self) {
        self.first = self.made.len();
    }
}
