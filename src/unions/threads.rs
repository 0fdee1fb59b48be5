//! Runs that have taken different arms of a test.
//!
//! Each group of them is a thread, and waits as a frozen run. The thread at the least place goes first, so the others wait
//! for it at the end of a conditional, the bottom of a loop or the return of a call. Threads that meet there become one.

use super::nodes::{Part, Parts};
use super::{Attempt, GiveUp, Mask, Unions};
use crate::value::{Roots, Tag, Value};
use crate::vm::{Counters, Place, Resume, Stop};

#[derive(Clone, Copy)]
pub struct Thread {
    /// Its runs.
    pub path: Mask,
    /// For a thread that has ended, no more than its counts of predictions.
    pub frozen: Value,
    /// The distribution that it waits at, or nil.
    pub dist: Value,
    /// None if it has ended.
    pub stop: Option<Stop>,
    pub counters: Counters,
    /// Whether it has met evidence since it could last have been pruned.
    pub has_observed: bool,
}

impl Roots for Thread {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        relocate(&mut self.frozen);
        relocate(&mut self.dist);
    }
}

#[derive(Default)]
pub struct Threads {
    /// The one to go next is last.
    waiting: Vec<(Place, Thread)>,
    /// Of the thread that is running.
    pub has_observed: bool,
    /// Whether it may have come to the place of one that waits, at or after this instruction. It is worked out when needed.
    pub horizon: Option<usize>,
}

impl Unions<'_, '_> {
    /// The threads that wait, from the one to go next.
    pub fn threads(&self) -> impl ExactSizeIterator<Item = Thread> {
        self.threads.waiting.iter().rev().map(|waiting| waiting.1)
    }

    fn place(&mut self, thread: &Thread) -> Place {
        let Some(stop) = thread.stop else { return Place::from_slice(&[u32::MAX; 3]) };
        let (program, heap) = (&self.machine.code.program, &self.machine.cx.heap);
        let context = self.contexts.number(program, heap, heap.caller(thread.frozen), false);
        self.contexts.place(program, context, thread.frozen.frame_pc(), stop)
    }

    pub fn wait(&mut self, thread: Thread) {
        self.machine.pin();
        let place = self.place(&thread);
        let turn = self.threads.waiting.partition_point(|other| other.0 >= place);
        self.threads.waiting.insert(turn, (place, thread));
        self.threads.horizon = None;
    }

    /// The running thread, as it would wait for this reason.
    pub(super) fn freeze(&mut self, stop: Stop, dist: Option<Value>) -> Attempt<Thread> {
        self.spend(100)?;
        // The machine would drop a cell that only a union holds.
        if self.machine.has_made_cells() {
            return Err(GiveUp);
        }
        let (frozen, counters) = (self.machine.freeze(Resume::at(dist)), self.machine.counters());
        self.machine.pin();
        let (dist, has_observed) = (dist.unwrap_or_default(), self.threads.has_observed);
        Ok(Thread { path: self.path, frozen, dist, stop: Some(stop), counters, has_observed })
    }

    /// Whether the machine has come as far as some thread that waits.
    #[inline]
    pub(super) fn has_caught_up(&mut self) -> bool {
        let horizon = self.threads.horizon.unwrap_or_else(|| self.find_horizon());
        self.threads.horizon = Some(horizon);
        self.machine.pc() >= horizon
    }

    fn find_horizon(&mut self) -> usize {
        let Some((next, _)) = self.threads.waiting.last() else { return usize::MAX };
        let caller = self.machine.freeze_callers();
        self.machine.pin();
        let (program, contexts) = (&self.machine.code.program, &mut self.contexts);
        let context = contexts.number(program, &self.machine.cx.heap, caller, false);
        let own = contexts.place(program, context, self.machine.pc(), Stop::Parted);
        let callers = &own[..own.len() - 1];
        match next.strip_prefix(callers) {
            Some([level, ..]) => level.div_ceil(2) as usize,
            _ if next[..] <= *callers => 0,
            _ => usize::MAX,
        }
    }

    /// Takes the threads that go next, as one.
    pub(super) fn take_first(&mut self) -> Attempt<Thread> {
        let waiting = &self.threads.waiting;
        let (least, _) = waiting.last().ok_or(GiveUp)?;
        let start = waiting.len() - waiting.iter().rev().take_while(|other| other.0 == *least).count();
        if start + 1 == waiting.len() {
            return self.threads.waiting.pop().map(|first| first.1).ok_or(GiveUp);
        }
        // A place leaves out the calls of a recursion. The deepest goes first, to return to where the others are.
        let are_together = waiting[start + 1..].iter().all(|other| self.can_join(&waiting[start].1, &other.1));
        let deepest =
            (start..waiting.len()).max_by_key(|&turn| if are_together { 0 } else { self.depth(&waiting[turn].1) });
        let first = waiting[deepest.unwrap_or(start)].1;
        if !are_together {
            self.spend(50 * (waiting.len() - start) * (1 + self.depth(&first)))?;
            // The machine merges and prunes all the runs at a join together, whatever their callers.
            if matches!(first.stop, Some(Stop::Join(..))) {
                return Err(GiveUp);
            }
        }
        let mut joining = smallvec::SmallVec::<[Thread; 4]>::new();
        for turn in (start..self.threads.waiting.len()).rev() {
            if are_together || self.can_join(&first, &self.threads.waiting[turn].1) {
                joining.push(self.threads.waiting.remove(turn).1);
            }
        }
        self.join(&joining)
    }

    fn frames(&self, thread: &Thread) -> impl Iterator<Item = Value> {
        let caller = |frame: &Value| Some(self.heap().caller(*frame)).filter(|caller| !caller.is_nil());
        std::iter::successors(thread.stop.map(|_| thread.frozen), caller)
    }

    fn depth(&self, thread: &Thread) -> usize {
        self.frames(thread).count()
    }

    /// Whether two threads are in the same calls, at the same instructions.
    pub fn can_join(&self, a: &Thread, b: &Thread) -> bool {
        let (mut ours, mut theirs) = (a.frozen, b.frozen);
        while a.stop.is_some() && ours.is(Tag::Frame) && theirs.is(Tag::Frame) && !ours.same(theirs) {
            if ours.extra() != theirs.extra() {
                return false;
            }
            (ours, theirs) = (self.heap().caller(ours), self.heap().caller(theirs));
        }
        a.stop == b.stop && (a.stop.is_none() || ours.same(theirs))
    }

    /// One thread for `threads` that can be joined.
    pub fn join(&mut self, threads: &[Thread]) -> Attempt<Thread> {
        // The built-ins that read the store and the cells would not look into a union.
        let state = |thread: &Thread| thread.stop.map(|_| self.heap().state_of(thread.frozen));
        let first = state(&threads[0]);
        let agrees = |thread: &Thread| {
            let both = first.zip(state(thread));
            both.is_none_or(|(a, b)| self.are_identical(a.store, b.store) && self.are_identical(a.cells, b.cells))
        };
        if !threads[1..].iter().all(agrees) {
            return Err(GiveUp);
        }
        let cases =
            |read: fn(&Thread) -> Value| threads.iter().map(|own| Part::new(own.path, read(own))).collect::<Parts>();
        let runs = cases(|thread| thread.frozen);
        Ok(Thread {
            path: self.any_guard(&runs),
            frozen: self.select(&runs)?,
            dist: self.select(&cases(|thread| thread.dist))?,
            stop: threads[0].stop,
            counters: threads
                .iter()
                .map(|thread| thread.counters)
                .max_by_key(|counters| counters.steps)
                .unwrap_or_default(),
            has_observed: threads.iter().any(|thread| thread.has_observed),
        })
    }
}
