//! Which parked runs go next.
//!
//! Runs wait in buckets by their place: the stack of instructions that they are at, with recursive cycles cut out. The
//! least place goes first. So short branches wait for long ones, a recursion goes breadth first, and a loop's exits wait
//! until it drains. The order affects cost and variance, never the mean.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::bucket::{Bucket, Place, Stop, Tables};
use super::cohort::Cohort;
use super::trellis::Trellis;
use crate::compile::Program;
use crate::value::{Heap, Identity, Value};

/// The most cohorts that an empty bucket keeps room for.
const KEPT_ROOM: usize = 256;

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
    spare_tables: Option<Tables>,
}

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
            self.spare_tables.take().into_iter().for_each(|tables| bucket.take_tables(tables));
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
                self.buckets.push(Bucket::at(stop, place));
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
        bucket.close(trellis, cohorts);
        // A program may have thousands of buckets, and each would otherwise keep room for the whole population.
        if bucket.cohorts.capacity().max(cohorts.len()) > KEPT_ROOM {
            self.spare_tables = bucket.give_up_tables(8 * cohorts.len());
        }
    }

    /// To be called before the trellis's nodes and notes move.
    pub fn seal(&mut self, trellis: &mut Trellis) {
        self.waiting.values().for_each(|&number| self.buckets[number].seal(trellis));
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
        self.buckets.iter_mut().for_each(Bucket::forget_handles);
    }

    /// Empties every bucket, for a new sweep.
    pub fn clear(&mut self) {
        self.waiting.clear();
        self.buckets.iter_mut().for_each(Bucket::clear);
    }
}

/// `context` up to any frame of the function that `pc` is in.
fn within(program: &Program, context: &Place, pc: usize) -> Place {
    let function = &program.function_at(pc).code;
    context.iter().copied().take_while(|&frame| !function.contains(&(frame as usize / 2))).collect()
}
