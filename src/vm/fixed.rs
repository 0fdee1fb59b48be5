//! Runs whose parameters are given, so that any backend can infer the rest.

use super::machine::{Death, Machine, Pause};
use crate::datum::{Datum, symbol};
use crate::dist;
use crate::fault::{Fault, Result};
use crate::value::{Heap, Value};

/// Values for the first continuous draws of each run, in order. Nil leaves one to be drawn.
#[derive(Clone, Copy, Default)]
pub struct Fixed<'a> {
    pub values: &'a [Datum],
    /// Those of them that the user gave, in their places. The others are a fit's, and their priors weigh the run.
    pub constants: &'a [Datum],
}

/// The key under which a run counts those draws, beside its predictions.
fn counter() -> Value {
    Value::keyword(symbol!("%fixed"))
}

fn count_in(heap: &Heap, counts: Value) -> usize {
    heap.lookup(counts, counter()).and_then(Value::as_int).unwrap_or(0) as usize
}

impl Fixed<'_> {
    /// Whether a run with this map of `counts` has come past them all.
    #[inline]
    pub fn are_past(self, heap: &Heap, counts: Value) -> bool {
        self.values.is_empty() || count_in(heap, counts) >= self.values.len()
    }
}

impl Machine<'_> {
    /// Whether the run stands for several, which have taken unequally many of the fixed values.
    #[inline]
    pub fn has_lost_count_of_fixed(&self) -> bool {
        !self.fixed.values.is_empty()
            && self.cx.heap.lookup(self.cx.state.counts, counter()).is_some_and(Value::is_symbolic)
    }

    /// Whether a draw from the built-in `dist` would take the next of the fixed values.
    #[inline]
    pub fn would_fix(&self, dist: Value) -> bool {
        !self.fixed.are_past(&self.cx.heap, self.cx.state.counts)
            && dist::family_of(dist).support(&self.cx.heap, dist).is_continuous()
    }

    /// Whether the continuous draw that the run is at has no fixed value. It is then counted, and has to be made.
    #[inline]
    pub fn leaves_to_chance(&mut self) -> bool {
        if self.fixed.are_past(&self.cx.heap, self.cx.state.counts) {
            return true;
        }
        let place = count_in(&self.cx.heap, self.cx.state.counts);
        let is_free = self.fixed.values[place] == Datum::Nil;
        if is_free {
            self.cx.state.counts =
                self.cx.heap.map_insert(self.cx.state.counts, counter(), Value::int(place as i64 + 1));
        }
        is_free
    }

    /// Does such a draw.
    #[cold]
    pub(super) fn draw_fixed(&mut self, dist: Value) -> Result<Option<Pause>> {
        let place = count_in(&self.cx.heap, self.cx.state.counts);
        let is_constant = self.fixed.constants.get(place).is_some_and(|value| *value != Datum::Nil);
        let heap = &mut self.cx.heap;
        self.cx.state.counts = heap.map_insert(self.cx.state.counts, counter(), Value::int(place as i64 + 1));
        let value = heap.adopt(&self.fixed.values[place]);
        if value.is_nil() {
            return Ok(Some(Pause::Draw(dist)));
        }
        let family = dist::family_of(dist);
        let log_density = family.log_density(heap, dist, value).unwrap_or(f64::NEG_INFINITY);
        if log_density == f64::NEG_INFINITY && is_constant {
            let (value, dist) = (heap.describe(value), heap.describe(dist));
            let fault = Fault::new(format!("fixed value {} is {value}, which {dist} cannot draw", place + 1));
            return Err(fault.help("the values are those of the continuous draws in order: fit this program again"));
        }
        // An improper prior is about to divide the density out.
        if !is_constant || family.stands_for_flat() {
            if !log_density.is_finite() {
                return Ok(Some(Pause::Dead(Death { pc: self.pc, value })));
            }
            self.log_weight += log_density;
        }
        self.give(value);
        Ok(None)
    }
}
