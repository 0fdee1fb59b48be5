//! Runs that wait at one place, where those with equal futures merge.

use std::hash::BuildHasher;
use std::mem::take;
use std::ops::Range;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::cohort::{BLOCK_ROWS, Cohort, Next};
use super::ledger::Slot;
use super::trellis::{NO_HISTORY, Node, Trellis};
use crate::compile::Join;
use crate::infer::weights::LogSum;
use crate::value::{Identity, Value, widen};

/// For each frame from the outermost, twice its instruction, plus one once that is under way.
pub type Place = SmallVec<[u32; 4]>;

/// Why a run is parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    Draw,
    /// At the join with this place.
    Join(Join, usize),
    /// Rows that have parted from the others of their block.
    Parted,
    Await,
}

/// Different buckets have seen different evidence, so they are never pruned or resampled together.
pub struct Bucket {
    pub stop: Stop,
    pub place: Place,
    pub cohorts: Vec<Cohort>,
    /// For each cohort.
    arrived: Vec<Arrived>,
    by_future: Futures,
    pub rounds: Rounds,
    /// Whether two runs have ever merged here.
    pub has_merged: bool,
}

/// The tables of an empty bucket.
pub struct Tables(Vec<Cohort>, Vec<Arrived>, Futures);

/// What has come to one future so far.
struct Arrived {
    total: LogSum,
    /// Whether the cohort's node is its own, and so may gain edges.
    owns_node: bool,
    /// Where the trellis has what the first state predicted. Most that merge with it have predicted the same.
    notes: Range<u32>,
    /// The node at which those meet first, so that one edge bears the notes of them all, and their weight.
    alike: Node,
    alike_total: LogSum,
}

impl Arrived {
    fn of(log_weight: f64, owns_node: bool, notes: Range<u32>) -> Arrived {
        Arrived { total: LogSum::of(log_weight), owns_node, notes, alike: NO_HISTORY, alike_total: LogSum::default() }
    }

    /// Adds the edge from the states that are alike to `node`. Those that come later have an edge each.
    #[inline]
    fn seal(&mut self, node: Node, trellis: &mut Trellis) {
        let (notes, alike) = (take(&mut self.notes), std::mem::replace(&mut self.alike, NO_HISTORY));
        if alike != NO_HISTORY {
            let notes: SmallVec<[_; 4]> = trellis.notes_in(&notes).collect();
            trellis.set_total(alike, self.alike_total.log());
            trellis.link(alike, node, self.alike_total.log(), 1.0, &notes);
        }
    }
}

/// What a loop's bucket has been through since the loop was entered.
#[derive(Default)]
pub struct Rounds {
    pub total: u64,
    /// Since the last evidence.
    pub quiet: u64,
    /// The most evidence that a run of the last round had met.
    pub evidence: u64,
    /// The weight that has left the loop.
    pub left: LogSum,
    /// The log weight that it had after a few rounds with no evidence.
    pub early: f64,
    /// Whether a run that went ahead alone has shown that the loop can end.
    pub can_end: bool,
}

/// A run, the distribution that it waits at, and whether it is enumerated.
type Future = (Identity, Identity, bool);

/// The place of the cohort with each future. It holds no future itself, so that a large one stays in the cache.
#[derive(Default)]
struct Futures(HashTable<(u32, u32)>);

impl Futures {
    /// The entry for the future of `cohort` among `parked`, if it has one. A new entry is `fresh`.
    #[inline]
    fn entry(&mut self, cohort: &Cohort, parked: &[Cohort], fresh: u32) -> Option<&mut u32> {
        let own = future(cohort)?;
        let hash = FxBuildHasher.hash_one(own) as u32;
        let is_own = |&(other, at): &(u32, u32)| other == hash && future(&parked[at as usize]) == Some(own);
        Some(&mut self.0.entry(widen(hash), is_own, |entry| widen(entry.0)).or_insert((hash, fresh)).into_mut().1)
    }
}

/// What a cohort merges by. One that has made a continuous draw is as good as unique, unless its doubles are lanes.
#[inline]
fn future(cohort: &Cohort) -> Option<Future> {
    let dist = if let Next::Draw(dist) = cohort.next { dist } else { Value::NIL };
    let mergeable = cohort.ancestor.is_none() || cohort.block.is_some();
    mergeable.then(|| (cohort.run.identity(), dist.identity(), cohort.is_enumerated()))
}

impl Bucket {
    pub fn at(stop: Stop, place: Place) -> Bucket {
        let (cohorts, arrived, by_future, rounds) = Default::default();
        Bucket { stop, place, cohorts, arrived, by_future, rounds, has_merged: false }
    }

    /// Empties it for a new sweep.
    pub fn clear(&mut self) {
        self.cohorts.clear();
        self.arrived.clear();
        self.by_future.0.clear();
        self.rounds = Rounds::default();
    }

    /// Takes the cohorts, with their weights summed, into `cohorts`.
    pub fn close(&mut self, trellis: &mut Trellis, cohorts: &mut Vec<Cohort>) {
        for (cohort, mut arrived) in self.cohorts.iter_mut().zip(self.arrived.drain(..)) {
            arrived.seal(cohort.node, trellis);
            cohort.log_weight = arrived.total.log();
            if arrived.owns_node && cohort.node != NO_HISTORY {
                trellis.set_total(cohort.node, cohort.log_weight);
            }
        }
        self.by_future.0.clear();
        cohorts.clear();
        std::mem::swap(&mut self.cohorts, cohorts);
    }

    /// Finishes the edges of the runs that have come so far.
    pub fn seal(&mut self, trellis: &mut Trellis) {
        self.cohorts.iter().zip(&mut self.arrived).for_each(|(cohort, arrived)| arrived.seal(cohort.node, trellis));
    }

    /// Takes its tables, which must be empty. They are dropped if they have room for more than `most` cohorts.
    pub fn give_up_tables(&mut self, most: usize) -> Option<Tables> {
        let tables = Tables(take(&mut self.cohorts), take(&mut self.arrived), take(&mut self.by_future));
        Some(tables).filter(|tables| tables.0.capacity().max(tables.1.capacity()) <= most)
    }

    pub fn take_tables(&mut self, tables: Tables) {
        Tables(self.cohorts, self.arrived, self.by_future) = tables;
    }

    /// To be called when the store's values have moved.
    pub fn forget_handles(&mut self) {
        self.by_future.0.clear();
        for (cohort, at) in self.cohorts.iter().zip(0..) {
            self.by_future.entry(cohort, &self.cohorts, at).into_iter().for_each(|entry| *entry = at);
        }
    }

    /// Whether a run here has left the loop whose join is `other`. One that waits for a row has left nothing.
    #[inline]
    pub fn lies_beyond(&self, other: &Bucket) -> bool {
        self.stop != Stop::Await && self.place > other.place
    }

    /// Roughly, taking the first cohort for all.
    pub fn bytes(&self) -> usize {
        let rows = self.cohorts.first().and_then(|cohort| cohort.block.as_ref());
        self.cohorts.len()
            * (2 * size_of::<Cohort>()
                + rows.map_or(0, |block| 8 * BLOCK_ROWS.min(2 * block.len()) * (2 + block.columns.len())))
    }

    /// Parks `cohort`, which has predicted `notes` since its node. With `best`, the heavier of two equal runs stays.
    #[inline]
    pub fn park(&mut self, mut cohort: Cohort, notes: &[(Slot, Value)], trellis: &mut Trellis, best: bool) {
        let fresh = self.cohorts.len() as u32;
        let at = match self.by_future.entry(&cohort, &self.cohorts, fresh) {
            Some(slot) if *slot != fresh && !fits(&self.cohorts[*slot as usize], &cohort) => {
                *slot = fresh;
                fresh
            }
            slot => slot.map_or(fresh, |slot| *slot),
        } as usize;
        let Some(parked) = self.cohorts.get_mut(at) else {
            let first = trellis.notes.len() as u32;
            if !notes.is_empty() {
                let node = trellis.node(0.0);
                trellis.link(cohort.node, node, cohort.log_weight, cohort.ess(), notes);
                cohort.node = node;
            }
            // Particles keep an edge each, since those tell how many are distinct.
            let shared = if cohort.is_enumerated() { first..trellis.notes.len() as u32 } else { 0..0 };
            self.arrived.push(Arrived::of(cohort.log_weight, !notes.is_empty(), shared));
            return self.cohorts.push(cohort);
        };
        let arrived = &mut self.arrived[at];
        parked.take_flags(&cohort);
        self.has_merged = true;
        if parked.block.is_some() {
            parked.append_rows(cohort);
            arrived.total = LogSum::of(parked.log_weight);
        } else if best {
            if cohort.log_weight > arrived.total.log() {
                *arrived = Arrived::of(cohort.log_weight, false, 0..0);
                parked.node = if notes.is_empty() { cohort.node } else { trellis.extend(cohort.node, 1.0, notes) };
            }
        } else {
            if !arrived.owns_node && (parked.node != cohort.node || !notes.is_empty()) {
                let node = trellis.node(0.0);
                trellis.link(parked.node, node, arrived.total.log(), parked.ess(), &[]);
                (parked.node, arrived.owns_node) = (node, true);
            }
            let is_same = |(a, b): ((Slot, Value), &(Slot, Value))| a.0 == b.0 && a.1.same(b.1);
            if notes.len() == arrived.notes.len()
                && !notes.is_empty()
                && trellis.notes_in(&arrived.notes).zip(notes).all(is_same)
            {
                if arrived.alike == NO_HISTORY {
                    arrived.alike = trellis.node(0.0);
                }
                trellis.link(cohort.node, arrived.alike, cohort.log_weight, 1.0, &[]);
                arrived.alike_total.add(cohort.log_weight);
            } else if arrived.owns_node {
                trellis.link(cohort.node, parked.node, cohort.log_weight, cohort.ess(), notes);
            }
            arrived.total.add(cohort.log_weight);
            parked.rows += cohort.rows;
        }
    }
}

fn fits(parked: &Cohort, arriving: &Cohort) -> bool {
    match (&parked.block, &arriving.block) {
        (Some(_), Some(_)) => (parked.rows + arriving.rows) as usize <= BLOCK_ROWS,
        (parked, arriving) => parked.is_none() && arriving.is_none(),
    }
}
