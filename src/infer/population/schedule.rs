//! Which parked runs go next.
//!
//! Runs wait in buckets by their place: the stack of instructions that they are at, with recursive cycles cut out. The
//! least place goes first. So short branches wait for long ones, a recursion goes breadth first, and a loop's exits wait
//! until it drains. The order affects cost and variance, never the mean.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem::take;

use hashbrown::HashTable;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::cohort::{BLOCK_ROWS, Cohort, Next};
use super::ledger::Slot;
use super::trellis::{NO_HISTORY, Trellis};
use crate::compile::{Join, Program};
use crate::infer::weights::LogSum;
use crate::value::{Heap, Identity, Value, widen};

/// The most cohorts that an empty bucket keeps room for.
const KEPT_ROOM: usize = 256;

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

/// Runs at one place. Different buckets have seen different evidence, so they are never pruned or resampled together.
pub struct Bucket {
    pub stop: Stop,
    pub place: Place,
    pub cohorts: Vec<Cohort>,
    /// For each cohort, the weight that has arrived, and whether its node is its own and so may gain edges.
    arrived: Vec<(LogSum, bool)>,
    by_future: Futures,
    pub rounds: Rounds,
    /// Whether two runs have ever merged here.
    pub has_merged: bool,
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

#[derive(Default)]
pub struct Schedule {
    pub buckets: Vec<Bucket>,
    numbers: FxHashMap<Place, usize>,
    waiting: BTreeMap<Place, usize>,
    /// The places of frames that wait for a call.
    contexts: IndexSet<Place, FxBuildHasher>,
    context_of_frame: FxHashMap<Identity, usize>,
    /// The context of a frame, by that of its caller and its instruction.
    context_after: FxHashMap<(usize, usize), usize>,
    bucket_at: FxHashMap<(usize, usize, Stop), usize>,
    last: Option<((Identity, usize, Stop), usize)>,
    /// The tables of the last large bucket, for the next one that fills.
    spare_room: Option<Room>,
}

type Room = (Vec<Cohort>, Vec<(LogSum, bool)>, Futures);

impl Schedule {
    /// The number of the bucket for `run`. Its frames may be young, and those are not remembered.
    #[inline]
    pub fn bucket_for(&mut self, program: &Program, heap: &Heap, run: Value, stop: Stop) -> usize {
        let key = (heap.caller(run).identity(), run.frame_pc(), stop);
        let number = match self.last {
            Some((known, number)) if known == key => number,
            _ => self.find_bucket(program, heap, key),
        };
        let bucket = &mut self.buckets[number];
        if bucket.cohorts.is_empty() {
            self.waiting.insert(bucket.place.clone(), number);
            if let Some(room) = self.spare_room.take() {
                (bucket.cohorts, bucket.arrived, bucket.by_future) = room;
            }
        }
        number
    }

    fn find_bucket(&mut self, program: &Program, heap: &Heap, key: (Identity, usize, Stop)) -> usize {
        let (caller, pc, stop) = key;
        let context = self.context(program, heap, caller.value());
        let number = *self.bucket_at.entry((context, pc, stop)).or_insert_with(|| {
            let mut place = within(program, &self.contexts[context], pc);
            match stop {
                Stop::Draw => place.push(2 * pc as u32 + 1),
                Stop::Parted => place.push(2 * pc as u32),
                Stop::Join(_, join) => place.push(u32::try_from(join).map_or(u32::MAX, |join| 2 * join + 1)),
                Stop::Await => place = Place::from_slice(&[u32::MAX, u32::MAX]),
            }
            *self.numbers.entry(place.clone()).or_insert_with(|| {
                let (cohorts, arrived, by_future, rounds) = Default::default();
                self.buckets.push(Bucket { stop, place, cohorts, arrived, by_future, rounds, has_merged: false });
                self.buckets.len() - 1
            })
        });
        self.last = (!caller.value().is_young()).then_some((key, number));
        number
    }

    fn context(&mut self, program: &Program, heap: &Heap, mut frame: Value) -> usize {
        let mut unknown: SmallVec<[Value; 4]> = SmallVec::new();
        let mut context = loop {
            if frame.is_nil() {
                break self.contexts.insert_full(Place::new()).0;
            }
            if let Some(&context) = self.context_of_frame.get(&frame.identity()) {
                break context;
            }
            unknown.push(frame);
            frame = heap.caller(frame);
        };
        for frame in unknown.into_iter().rev() {
            context = *self.context_after.entry((context, frame.frame_pc())).or_insert_with(|| {
                let mut place = within(program, &self.contexts[context], frame.frame_pc());
                place.push(2 * frame.frame_pc() as u32 + 1);
                self.contexts.insert_full(place).0
            });
            if !frame.is_young() {
                self.context_of_frame.insert(frame.identity(), context);
            }
        }
        context
    }

    /// The number of the bucket that is to go next.
    pub fn pop(&mut self) -> Option<usize> {
        self.waiting.pop_first().map(|waiting| waiting.1)
    }

    /// Takes the cohorts of a bucket, with their weights summed, into `cohorts`.
    pub fn close(&mut self, number: usize, trellis: &mut Trellis, cohorts: &mut Vec<Cohort>) {
        let bucket = &mut self.buckets[number];
        for (cohort, (total, owns_node)) in bucket.cohorts.iter_mut().zip(bucket.arrived.drain(..)) {
            cohort.log_weight = total.log();
            if owns_node && cohort.node != NO_HISTORY {
                trellis.set_total(cohort.node, cohort.log_weight);
            }
        }
        bucket.by_future.0.clear();
        cohorts.clear();
        std::mem::swap(&mut bucket.cohorts, cohorts);
        // A program may have thousands of buckets, and each would otherwise keep room for the whole population.
        if bucket.cohorts.capacity().max(cohorts.len()) > KEPT_ROOM {
            let room = (take(&mut bucket.cohorts), take(&mut bucket.arrived), take(&mut bucket.by_future));
            self.spare_room = Some(room).filter(|room| room.0.capacity().max(room.1.capacity()) <= 8 * cohorts.len());
        }
    }

    pub fn cohorts(&self) -> impl Iterator<Item = &Cohort> {
        self.waiting.values().flat_map(|&number| &self.buckets[number].cohorts)
    }

    pub fn bytes(&self) -> usize {
        self.waiting.values().map(|&number| self.buckets[number].bytes()).sum()
    }

    pub fn cohorts_mut(&mut self) -> impl Iterator<Item = &mut Cohort> {
        self.buckets.iter_mut().flat_map(|bucket| &mut bucket.cohorts)
    }

    /// To be called when the store's values have moved.
    pub fn forget_handles(&mut self) {
        self.context_of_frame = FxHashMap::default();
        self.last = None;
        for Bucket { cohorts, by_future, .. } in self.buckets.iter_mut().filter(|bucket| !bucket.by_future.0.is_empty())
        {
            by_future.0.clear();
            for (cohort, at) in cohorts.iter().zip(0..) {
                by_future.entry(cohort, cohorts, at).into_iter().for_each(|entry| *entry = at);
            }
        }
    }

    /// Empties every bucket, for a new sweep.
    pub fn clear(&mut self) {
        self.waiting.clear();
        for bucket in &mut self.buckets {
            bucket.cohorts.clear();
            bucket.arrived.clear();
            bucket.by_future.0.clear();
            bucket.rounds = Rounds::default();
        }
    }
}

/// `context` up to any frame of the function that `pc` is in.
fn within(program: &Program, context: &Place, pc: usize) -> Place {
    let function = &program.function_at(pc).code;
    context.iter().copied().take_while(|&frame| !function.contains(&(frame as usize / 2))).collect()
}

/// What a cohort merges by. One that has made a continuous draw is as good as unique, unless its doubles are lanes.
#[inline]
fn future(cohort: &Cohort) -> Option<Future> {
    let dist = if let Next::Draw(dist) = cohort.next { dist } else { Value::NIL };
    let mergeable = cohort.ancestor.is_none() || cohort.block.is_some();
    mergeable.then(|| (cohort.run.identity(), dist.identity(), cohort.is_enumerated()))
}

impl Bucket {
    /// Whether a run here has left the loop whose join is `other`. One that waits for a row has left nothing.
    #[inline]
    pub fn lies_beyond(&self, other: &Bucket) -> bool {
        self.stop != Stop::Await && self.place > other.place
    }

    /// Roughly, taking the first cohort for all.
    fn bytes(&self) -> usize {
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
            if !notes.is_empty() {
                let node = trellis.node(0.0);
                trellis.link(cohort.node, node, cohort.log_weight, cohort.ess(), notes);
                cohort.node = node;
            }
            self.arrived.push((LogSum::of(cohort.log_weight), !notes.is_empty()));
            return self.cohorts.push(cohort);
        };
        let (total, owns_node) = &mut self.arrived[at];
        parked.take_flags(&cohort);
        self.has_merged = true;
        if parked.block.is_some() {
            parked.append_rows(cohort);
            *total = LogSum::of(parked.log_weight);
        } else if best {
            if cohort.log_weight > total.log() {
                (*total, *owns_node) = (LogSum::of(cohort.log_weight), false);
                parked.node = if notes.is_empty() { cohort.node } else { trellis.extend(cohort.node, 1.0, notes) };
            }
        } else {
            if !*owns_node && (parked.node != cohort.node || !notes.is_empty()) {
                let node = trellis.node(0.0);
                trellis.link(parked.node, node, total.log(), parked.ess(), &[]);
                (parked.node, *owns_node) = (node, true);
            }
            if *owns_node {
                trellis.link(cohort.node, parked.node, cohort.log_weight, cohort.ess(), notes);
            }
            total.add(cohort.log_weight);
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
