//! A filter's tallies that some run may still add to.

use std::collections::BTreeMap;

use super::labels::{Labels, Slot};
use super::tally::Entry;
use crate::value::{Heap, Roots, Value};

#[derive(Clone, Default)]
pub struct OpenTallies {
    tallies: BTreeMap<Slot, OpenTally>,
    /// The maps of counts of the runs that have ended since the tallies were last closed.
    ended: Vec<Value>,
    /// Whether any run had ended by then.
    has_ended: bool,
}

#[derive(Clone)]
pub struct OpenTally {
    /// Their weights are logs.
    pub entries: Vec<Entry>,
    /// Whether some run has ended without making the prediction.
    pub is_missed: bool,
}

impl OpenTallies {
    #[inline]
    pub fn entries(&mut self, slot: Slot) -> &mut Vec<Entry> {
        // A run that had made this prediction would have opened its tally, which cannot have closed since.
        let is_missed = self.has_ended && slot != Slot::RESULT;
        &mut self.tallies.entry(slot).or_insert(OpenTally { entries: Vec::new(), is_missed }).entries
    }

    /// Tallies as [`OpenTallies::iter`] gave them, after some run `has_ended` or none has.
    pub fn of(tallies: impl IntoIterator<Item = (Slot, OpenTally)>, has_ended: bool) -> OpenTallies {
        OpenTallies { tallies: tallies.into_iter().collect(), ended: Vec::new(), has_ended }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Slot, &OpenTally)> {
        self.tallies.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.tallies.is_empty()
    }

    /// Whether none is open, and no run has ended that would be missed from one.
    pub fn is_idle(&self) -> bool {
        self.is_empty() && !self.has_ended && self.ended.is_empty()
    }

    pub fn clear(&mut self) {
        self.tallies.values_mut().for_each(|tally| tally.entries.clear());
        self.tallies.retain(|&slot, _| slot == Slot::RESULT);
        self.ended.clear();
        self.has_ended = false;
    }

    /// Takes in the map of counts of a run that has ended.
    #[inline]
    pub fn note_end(&mut self, counts: Value) {
        if self.ended.last().is_none_or(|last| !last.same(counts)) {
            self.ended.push(counts);
        }
    }

    /// Takes the tallies that each of the `live` runs is past, given their maps of counts. The result's comes last.
    pub fn close(&mut self, heap: &Heap, labels: &Labels, live: &[Value]) -> Vec<(Slot, OpenTally)> {
        let are_past = |all: &[Value], slot| all.iter().all(|&counts| labels.is_past(heap, counts, slot));
        self.has_ended |= !self.ended.is_empty();
        let mut closed = Vec::from_iter(self.tallies.extract_if(.., |&slot, tally| {
            tally.is_missed |= slot != Slot::RESULT && !are_past(&self.ended, slot);
            are_past(live, slot)
        }));
        self.ended.clear();
        closed.retain(|(_, tally)| !tally.entries.is_empty());
        closed.sort_by_key(|(slot, _)| (*slot == Slot::RESULT, slot.index));
        closed
    }
}

impl Roots for OpenTallies {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.tallies.values_mut().flat_map(|tally| &mut tally.entries).for_each(|entry| relocate(&mut entry.value));
        self.ended.visit(relocate);
    }
}
