//! What all the particles of a chain's sweeps have predicted.

use bincode::{Decode, Encode};

use crate::answer::{Pool, Tally, Values};
use crate::bytes::OrderedMap;
use crate::datum::Datum;

type Weighted = Vec<(Datum, f64)>;

#[derive(Default, Encode, Decode)]
pub struct Sweeps {
    /// By label and index.
    pub pools: OrderedMap<(Datum, usize), Pool>,
    pub bytes: usize,
    /// The values of the chain's sweep, by label and index. They are pooled once it is known for how many draws they hold.
    held: Vec<(Datum, usize, Weighted)>,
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
        let weighted = |Tally { label, index, values, .. }| match values {
            Values::Weighted { values, .. } => Some((label, index, values)),
            _ => None,
        };
        self.held = tallies.into_iter().filter_map(weighted).collect();
    }

    pub fn pool_until(&mut self, draw: usize) {
        let draws = std::mem::replace(&mut self.pooled, draw) as u32..draw as u32;
        for (label, index, values) in self.held.iter().filter(|_| !draws.is_empty()) {
            self.bytes += self.pools.entry((label.clone(), *index)).or_default().add(values, draws.clone());
        }
    }
}
