//! Which waiting runs go next.
//!
//! Runs wait in buckets by their place, and the least place goes first. The order affects cost and variance, never the mean.

use std::mem::take;

use rustc_hash::FxHashMap;

use super::merge::Merger;
use super::run::{Members, Run};
use crate::compile::Program;
use crate::infer::history::Trellis;
use crate::infer::weights::LogSum;
use crate::value::{Heap, Identity, Roots, Value};
use crate::vm::{Contexts, Place, Stop};

/// The most runs that an empty bucket keeps room for.
const KEPT_ROOM: usize = 256;

/// Where a run waits.
#[derive(Clone, Copy)]
pub struct Position {
    /// The frames below its own.
    pub caller: Value,
    pub pc: usize,
    pub stop: Stop,
}

/// Different buckets have seen different evidence, so they are never pruned or resampled together.
pub struct Bucket<M> {
    pub stop: Stop,
    pub place: Place,
    pub merger: Merger<M>,
    /// Whether two runs have ever merged here.
    pub has_merged: bool,
    pub rounds: Rounds,
}

/// What a loop's bucket has been through since the loop was entered.
#[derive(Default)]
pub struct Rounds {
    pub total: u64,
    /// Whether a run that went ahead alone has shown that the loop can end.
    pub can_end: bool,
    /// The weight that has left the loop.
    pub left: LogSum,
    /// The rounds since the last evidence, the most evidence that a run had met then, and the log weight a few rounds on.
    pub quiet: u64,
    pub evidence: u64,
    pub early: f64,
}

#[derive(Default)]
pub struct Schedule<M> {
    pub buckets: Vec<Bucket<M>>,
    numbers: FxHashMap<Place, usize>,
    /// The buckets that hold runs, with the one to go next last.
    waiting: Vec<usize>,
    /// The buckets of the loops that have not drained.
    open_loops: Vec<usize>,
    contexts: Contexts,
    bucket_at: FxHashMap<(usize, usize, Stop), usize>,
    last: Option<((Identity, usize, Stop), usize)>,
    /// The tables of the last large bucket, for the next one that fills.
    spare: Option<Merger<M>>,
}

impl<M: Members> Schedule<M> {
    /// The number of the bucket for a run that is about to be added. Young frames are remembered only if they `last`.
    #[inline(always)]
    pub fn bucket_for(&mut self, program: &Program, heap: &Heap, position: Position, last: bool) -> usize {
        let key = (position.caller.identity(), position.pc, position.stop);
        let number = match self.last {
            Some((known, number)) if known == key => number,
            _ => {
                let number = self.find_bucket(program, heap, position, last);
                self.last = (last || !position.caller.is_young()).then_some((key, number));
                number
            }
        };
        self.open(number)
    }

    #[inline(never)]
    fn find_bucket(&mut self, program: &Program, heap: &Heap, position: Position, last: bool) -> usize {
        let Position { caller, pc, stop } = position;
        let context = self.contexts.number(program, heap, caller, last);
        if let Some(&number) = self.bucket_at.get(&(context, pc, stop)) {
            return number;
        }
        let number = self.bucket_with(stop, self.contexts.place(program, context, pc, stop));
        self.bucket_at.insert((context, pc, stop), number);
        number
    }

    pub fn bucket_with(&mut self, stop: Stop, place: Place) -> usize {
        *self.numbers.entry(place.clone()).or_insert_with(|| {
            self.buckets.push(Bucket {
                stop,
                place,
                merger: Merger::default(),
                has_merged: false,
                rounds: Rounds::default(),
            });
            self.buckets.len() - 1
        })
    }

    /// Readies bucket `number` for a run, and gives that number.
    #[inline(always)]
    pub fn open(&mut self, number: usize) -> usize {
        if self.buckets[number].merger.runs().is_empty() {
            self.open_empty(number);
        }
        number
    }

    fn open_empty(&mut self, number: usize) {
        let place = &self.buckets[number].place;
        if let Err(turn) = self.waiting.binary_search_by(|&other| place.cmp(&self.buckets[other].place)) {
            self.waiting.insert(turn, number);
        }
        if let Some(spare) = self.spare.take() {
            self.buckets[number].merger = spare;
        }
    }

    /// The number of the bucket that is to go next.
    pub fn pop(&mut self) -> Option<usize> {
        let number = self.waiting.pop()?;
        // A loop has drained once a bucket beyond it goes, and starts its count anew if it is entered again.
        let buckets = &mut self.buckets;
        self.open_loops.retain(|&open| {
            let has_drained = buckets[number].lies_beyond(&buckets[open]);
            if has_drained {
                buckets[open].rounds = Rounds::default();
            }
            !has_drained
        });
        if let Stop::Join(..) = buckets[number].stop {
            buckets[number].rounds.total += 1;
            self.open_loops.extend((buckets[number].rounds.total == 1).then_some(number));
        }
        Some(number)
    }

    /// Moves the runs of a bucket, with their weights summed, to `runs`.
    pub fn close(&mut self, number: usize, trellis: &mut Trellis, runs: &mut Vec<Run<M>>) {
        let merger = &mut self.buckets[number].merger;
        merger.close(trellis, runs);
        // A program may have thousands of buckets, and each would otherwise keep room for the whole population.
        if merger.capacity().max(runs.len()) > KEPT_ROOM {
            self.spare = Some(take(merger)).filter(|spare| spare.capacity() <= 8 * runs.len());
        }
    }

    /// Takes the runs of every bucket, with its number. What its loop has been through stays, in case they come back.
    pub fn close_all(&mut self, trellis: &mut Trellis) -> Vec<(usize, Vec<Run<M>>)> {
        let mut closed: Vec<_> = self.waiting.drain(..).map(|number| (number, Vec::new())).collect();
        closed.iter_mut().for_each(|(number, runs)| self.close(*number, trellis, runs));
        closed
    }

    /// To be called when the runs have gone on elsewhere, and may have left any loop.
    pub fn forget_loops(&mut self) {
        self.open_loops.drain(..).for_each(|number| self.buckets[number].rounds = Rounds::default());
    }

    /// Counts a run that is bound for bucket `number`, or has ended, as having left each loop before that.
    #[inline(always)]
    pub fn note_leaving(&mut self, number: Option<usize>, log_weight: f64) {
        if self.open_loops.iter().any(|&open| Some(open) != number) {
            self.leave_loops(number, log_weight);
        }
    }

    fn leave_loops(&mut self, number: Option<usize>, log_weight: f64) {
        for &open in &self.open_loops {
            if number.is_none_or(|number| number != open && self.buckets[number].lies_beyond(&self.buckets[open])) {
                self.buckets[open].rounds.left.add(log_weight);
            }
        }
    }

    pub fn waiting(&self) -> &[usize] {
        &self.waiting
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run<M>> {
        self.waiting.iter().flat_map(|&number| self.buckets[number].merger.runs())
    }

    /// Roughly, taking the first run of each bucket for all.
    pub fn bytes(&self) -> usize {
        let bytes =
            |runs: &[Run<M>]| runs.len() * (Self::BYTES_PER_RUN + runs.first().map_or(0, |run| run.members.bytes()));
        self.waiting.iter().map(|&number| bytes(self.buckets[number].merger.runs())).sum()
    }

    /// The least that a waiting run takes, with its tables.
    pub const BYTES_PER_RUN: usize = 2 * size_of::<Run<M>>();

    /// Empties every bucket, for a new sweep.
    pub fn clear(&mut self) {
        for number in self.waiting.drain(..).chain(self.open_loops.drain(..)) {
            self.buckets[number].merger.clear();
            self.buckets[number].rounds = Rounds::default();
        }
    }

    /// To be called when the frames that it has seen are freed or moved.
    pub fn forget_frames(&mut self) {
        self.contexts.forget_frames();
        self.last = None;
    }
}

impl<M: Members> Roots for Schedule<M> {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.forget_frames();
        self.waiting.iter().for_each(|&number| self.buckets[number].merger.visit(relocate));
    }
}

impl<M> Bucket<M> {
    /// Whether a run here has left the loop whose join is `other`. One that waits for a row has left nothing.
    #[inline]
    fn lies_beyond(&self, other: &Bucket<M>) -> bool {
        self.stop != Stop::Await && self.place > other.place
    }
}
