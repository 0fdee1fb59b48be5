//! What all the particles of a chain's sweeps have predicted.

use rustc_hash::FxHashMap;

use crate::answer::{Pool, Tally, Values};
use crate::datum::Datum;

#[derive(Default)]
pub struct Sweeps {
    /// By label and index.
    pub pools: FxHashMap<(Datum, usize), Pool>,
    pub bytes: usize,
    /// The tallies of the chain's sweep. They are pooled once it is known for how many draws they hold.
    held: Vec<Tally>,
    /// The draws that are in the pools.
    pooled: usize,
}

impl Sweeps {
    /// Forgets the draws, and keeps the chain's present sweep.
    pub fn restart(&mut self) {
        *self = Sweeps { held: std::mem::take(&mut self.held), ..Sweeps::default() };
    }

    /// Has the sweep with these `tallies` hold from `draw` on.
    pub fn replace(&mut self, draw: usize, tallies: Vec<Tally>) {
        self.pool_until(draw);
        self.held = tallies;
    }

    pub fn pool_until(&mut self, draw: usize) {
        let draws = std::mem::replace(&mut self.pooled, draw) as u32..draw as u32;
        for tally in self.held.iter().filter(|_| !draws.is_empty()) {
            if let Values::Weighted { values, .. } = &tally.values {
                let pool = self.pools.entry((tally.label.clone(), tally.index)).or_default();
                self.bytes += pool.add(values, draws.clone());
            }
        }
    }
}
