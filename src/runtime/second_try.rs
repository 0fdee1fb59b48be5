//! An inference that starts again, to keep the orders of maps, must not hand a prediction to its watcher twice.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::answer::{Prediction, Watcher};
use crate::cluster::Cluster;
use crate::datum::Datum;

/// Passes everything on to a watcher, but for the predictions that it took in an earlier try.
pub struct TakesOnce<'a> {
    watcher: &'a dyn Watcher,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    /// For each label, the last index that the first try handed over. They become final in the order of their indices.
    last: FxHashMap<Datum, usize>,
    is_last_try: bool,
}

impl<'a> TakesOnce<'a> {
    /// With `may_start_again` false it remembers nothing, so that a stream stays in bounded memory.
    pub fn new(watcher: &'a dyn Watcher, may_start_again: bool) -> Self {
        TakesOnce { watcher, taken: Mutex::new(Taken { is_last_try: !may_start_again, ..Taken::default() }) }
    }

    pub fn start_again(&self) {
        self.taken().is_last_try = true;
    }

    fn taken(&self) -> MutexGuard<'_, Taken> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watcher for TakesOnce<'_> {
    fn should_stop(&self) -> bool {
        self.watcher.should_stop()
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        self.watcher.advance(done, total, unit);
    }

    fn may_take(&self) -> bool {
        self.watcher.may_take()
    }

    fn take(&self, prediction: Prediction) -> Option<Prediction> {
        let (mut taken, label, index) = (self.taken(), prediction.label.clone(), prediction.index);
        if taken.is_last_try {
            let is_new = taken.last.get(&label).is_none_or(|&last| index > last);
            return is_new.then(|| self.watcher.take(prediction)).flatten();
        }
        let given_back = self.watcher.take(prediction);
        if given_back.is_none() {
            taken.last.insert(label, index);
        }
        given_back
    }

    fn print(&self, text: &str) {
        self.watcher.print(text);
    }

    fn cluster(&self) -> Option<&Cluster> {
        self.watcher.cluster()
    }
}
