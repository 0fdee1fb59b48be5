//! The memory that one thread works with, from chunk to chunk.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::lanes::Pool;
use super::sequels::Sequels;
use super::worker::Outbox;
use crate::infer::workers::Apart;
use crate::vm::Scratch;

/// Boxed, since they pass between threads.
type Outboxes = Vec<Box<Outbox>>;

#[derive(Default)]
pub struct Desk {
    /// Only its own thread locks these.
    tools: Apart<Mutex<Tools>>,
    merged: Apart<Mutex<Outboxes>>,
}

#[derive(Default)]
pub struct Tools {
    pub scratch: Scratch,
    pub pool: Pool,
    pub sequels: Sequels,
    outboxes: Outboxes,
}

impl<T> Apart<Mutex<T>> {
    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Desk {
    /// The tools, and an empty outbox.
    #[inline]
    pub fn open(&self) -> (MutexGuard<'_, Tools>, Box<Outbox>) {
        let mut tools = self.tools.lock();
        if tools.outboxes.is_empty() {
            tools.outboxes.append(&mut self.merged.lock());
        }
        let outbox = tools.outboxes.pop().unwrap_or_default();
        (tools, outbox)
    }

    #[inline]
    pub fn give_back(&self, outbox: Box<Outbox>) {
        self.merged.lock().push(outbox);
    }

    /// To be called when the store's values have moved.
    pub fn forget_handles(&self) {
        self.tools.lock().sequels = Sequels::default();
    }
}
