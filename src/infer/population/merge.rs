//! Merging: the runs that wait at one place, of which those with equal futures become one.
//!
//! A frozen run holds its live variables and nothing else, and is interned. So two runs have equal futures if they are the
//! same value, and merging is a look-up that adds their weights.

use std::hash::BuildHasher;
use std::mem::{replace, take};
use std::ops::Range;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::run::{Members, Next, Run};
use crate::infer::history::{Goal, History, NO_HISTORY, Node, Slot, Trellis};
use crate::infer::weights::LogSum;
use crate::value::{Identity, Roots, Value, widen};

#[derive(Default)]
pub struct Merger<M> {
    runs: Vec<Run<M>>,
    /// One for each run.
    merged: Vec<Merged>,
    /// The hash of each future, with the place of its run. It holds no future itself, so that it stays in the cache.
    futures: HashTable<(u32, u32)>,
}

/// What has come to one future so far.
struct Merged {
    total: LogSum,
    /// Whether the run's node is its own, and so may gain edges.
    owns_node: bool,
    /// Where the trellis has what the first run predicted. Most that merge with it have predicted the same.
    notes: Range<u32>,
    /// The node at which those meet first, so that one edge bears the notes of them all, and their weight.
    alike: Node,
    alike_total: LogSum,
}

/// A frozen run, and the distribution that it waits at.
#[inline]
fn future<M>(run: &Run<M>) -> (Identity, Identity) {
    let dist = if let Next::Draw(dist) = run.next { dist } else { Value::NIL };
    (run.frozen.identity(), dist.identity())
}

impl<M: Members> Merger<M> {
    pub fn runs(&self) -> &[Run<M>] {
        &self.runs
    }

    pub fn runs_mut(&mut self) -> &mut [Run<M>] {
        &mut self.runs
    }

    /// How many runs it has room for.
    pub fn capacity(&self) -> usize {
        self.runs.capacity().max(self.merged.capacity())
    }

    /// Adds `run`, which has predicted `notes` since its node, and says whether it has merged with another.
    #[inline(always)]
    pub fn add(&mut self, run: Run<M>, notes: &[(Slot, Value)], history: &mut History, is_interned: bool) -> bool {
        let equal = if is_interned { self.equal_to(&run, self.runs.len()) } else { None };
        match equal {
            None => self.push(run, notes, &mut history.trellis),
            Some(place) if history.goal == Goal::BestRun => self.keep_heavier(place, run, notes, &mut history.trellis),
            Some(place) => self.add_weights(place, run, notes, &mut history.trellis),
        }
        equal.is_some()
    }

    /// The place of a run that `run` can merge with. If there is none, later runs will find it at `own`.
    #[inline]
    fn equal_to(&mut self, run: &Run<M>, own: usize) -> Option<usize> {
        let hash = FxBuildHasher.hash_one(future(run)) as u32;
        let is_equal =
            |&(other, place): &(u32, u32)| other == hash && future(&self.runs[place as usize]) == future(run);
        let entry = self.futures.entry(widen(hash), is_equal, |entry| widen(entry.0));
        let place = &mut entry.or_insert((hash, own as u32)).into_mut().1;
        if *place as usize != own && self.runs[*place as usize].members.has_room_for(&run.members) {
            return Some(*place as usize);
        }
        *place = own as u32;
        None
    }

    #[inline(always)]
    fn push(&mut self, mut run: Run<M>, notes: &[(Slot, Value)], trellis: &mut Trellis) {
        let first_note = trellis.noted();
        if !notes.is_empty() {
            let node = trellis.node(0.0);
            trellis.link(run.node, node, run.log_weight, run.members.ess(), notes);
            run.node = node;
        }
        let shared = if M::SHARES_EDGES { first_note..trellis.noted() } else { 0..0 };
        self.merged.push(Merged::of(run.log_weight, !notes.is_empty(), shared));
        self.runs.push(run);
    }

    fn keep_heavier(&mut self, place: usize, mut run: Run<M>, notes: &[(Slot, Value)], trellis: &mut Trellis) {
        let parked = &mut self.runs[place];
        parked.take_counts(&run);
        if run.log_weight > self.merged[place].total.log() {
            self.merged[place] = Merged::of(run.log_weight, false, 0..0);
            parked.node = trellis.extend(run.node, notes);
            parked.members = take(&mut run.members);
        }
    }

    #[inline(never)]
    fn add_weights(&mut self, place: usize, run: Run<M>, notes: &[(Slot, Value)], trellis: &mut Trellis) {
        let (parked, merged) = (&mut self.runs[place], &mut self.merged[place]);
        // Rows keep their own histories.
        if run.members.rows().is_none() {
            if !merged.owns_node && (parked.node != run.node || !notes.is_empty()) {
                let node = trellis.node(0.0);
                trellis.link(parked.node, node, merged.total.log(), parked.members.ess(), &[]);
                parked.node = node;
                merged.owns_node = true;
            }
            if merged.has_predicted(notes, trellis) {
                if merged.alike == NO_HISTORY {
                    merged.alike = trellis.node(0.0);
                }
                trellis.link(run.node, merged.alike, run.log_weight, 1.0, &[]);
                merged.alike_total.add(run.log_weight);
            } else if merged.owns_node {
                trellis.link(run.node, parked.node, run.log_weight, run.members.ess(), notes);
            }
        }
        let total = merged.total;
        merged.total.add(run.log_weight);
        parked.take_counts(&run);
        M::merge(parked, total, run);
    }

    /// Finishes the edges of the runs that have come so far. To be called before the trellis's nodes and notes move.
    pub fn seal(&mut self, trellis: &mut Trellis) {
        self.runs.iter().zip(&mut self.merged).for_each(|(run, merged)| merged.seal(run.node, trellis));
    }

    /// Moves the runs, with their weights summed, to `runs`, which is empty.
    pub fn close(&mut self, trellis: &mut Trellis, runs: &mut Vec<Run<M>>) {
        debug_assert!(runs.is_empty());
        for (run, mut merged) in self.runs.iter_mut().zip(self.merged.drain(..)) {
            merged.seal(run.node, trellis);
            run.log_weight = merged.total.log();
            if merged.owns_node {
                trellis.set_total(run.node, run.log_weight);
            }
        }
        self.futures.clear();
        std::mem::swap(&mut self.runs, runs);
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.merged.clear();
        self.futures.clear();
    }
}

impl<M: Members> Roots for Merger<M> {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.runs.visit(relocate);
        if self.futures.is_empty() {
            return;
        }
        // Of equal runs, the last is the one that may have room.
        self.futures.clear();
        for (place, run) in self.runs.iter().enumerate().rev().filter(|(_, run)| !run.members.is_unique()) {
            let hash = FxBuildHasher.hash_one(future(run)) as u32;
            let is_equal = |&(other, at): &(u32, u32)| other == hash && future(&self.runs[at as usize]) == future(run);
            self.futures.entry(widen(hash), is_equal, |entry| widen(entry.0)).or_insert((hash, place as u32));
        }
    }
}

impl Merged {
    #[inline]
    fn of(log_weight: f64, owns_node: bool, notes: Range<u32>) -> Merged {
        Merged { total: LogSum::of(log_weight), owns_node, notes, alike: NO_HISTORY, alike_total: LogSum::default() }
    }

    /// Whether there are `notes`, and the first run made the same.
    #[inline]
    fn has_predicted(&self, notes: &[(Slot, Value)], trellis: &Trellis) -> bool {
        let is_same = |(own, other): ((Slot, Value), &(Slot, Value))| own.0 == other.0 && own.1.same(other.1);
        !notes.is_empty() && notes.len() == self.notes.len() && trellis.notes_in(&self.notes).zip(notes).all(is_same)
    }

    /// Adds the edge from the runs that are alike to `node`. Those that come later have an edge each.
    #[inline(always)]
    fn seal(&mut self, node: Node, trellis: &mut Trellis) {
        let notes = take(&mut self.notes);
        let alike = replace(&mut self.alike, NO_HISTORY);
        if alike != NO_HISTORY {
            let notes: SmallVec<[_; 4]> = trellis.notes_in(&notes).collect();
            trellis.set_total(alike, self.alike_total.log());
            trellis.link(alike, node, self.alike_total.log(), 1.0, &notes);
        }
    }
}
