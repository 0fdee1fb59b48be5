//! The states between two merges, each as a key. They can be turned into unions, or back into runs for the machine.

use crate::fault::Result;
use crate::infer::history::Node;
use crate::infer::marginal::state::State;
use crate::infer::population::{Held, Listener, Next, Population, Run};
use crate::math::Scaled;
use crate::unions::{Attempt, Decoder, Field, GiveUp, Layout, Mask, Thread, Unions, Unpacker};
use crate::value::{Nursery, Roots, Value};
use crate::vm::{Machine, Regions, Stop};

/// The most stacks of calls that the runs of one bucket may have.
const MOST_STACKS: usize = 16;

/// Runs with the reason for which each waits. Those of one bucket lie together.
pub type Waiting = Vec<(Stop, Vec<Run<State>>)>;

pub struct PackedStates {
    /// Their values are packed, and their paths mean nothing. A key has the number of its thread in `thread_field`.
    pub threads: Vec<Thread>,
    pub thread_field: Field,
    pub layout: Layout,
    /// So many `words` for each state.
    pub keys: Vec<u64>,
    pub words: usize,
    pub weights: Vec<Scaled>,
    pub nodes: Vec<Node>,
}

/// Gives `unions`, whose states are the runs of `waiting` in order, a thread for each place that they are at.
pub fn add_runs(unions: &mut Unions, waiting: &Waiting) -> Attempt<()> {
    let mut states = 0..;
    for (stop, runs) in waiting {
        let mut stacks: Vec<Vec<Thread>> = Vec::new();
        for (run, state) in runs.iter().zip(&mut states) {
            let dist = if let Next::Draw(dist) = run.next { dist } else { Value::NIL };
            let Run { frozen, counters, has_observed, .. } = *run;
            let thread = Thread { path: Mask::single(state), frozen, dist, stop: Some(*stop), counters, has_observed };
            match stacks.iter().position(|alike| unions.can_join(&alike[0], &thread)) {
                Some(stack) => stacks[stack].push(thread),
                None if stacks.len() < MOST_STACKS => stacks.push(vec![thread]),
                None => return Err(GiveUp),
            }
        }
        for alike in stacks {
            let thread = unions.join(&alike)?;
            unions.wait(thread);
        }
    }
    Ok(())
}

impl PackedStates {
    fn key(&self, state: usize) -> &[u64] {
        &self.keys[state * self.words..][..self.words]
    }

    fn thread_of(&self, state: usize) -> &Thread {
        &self.threads[self.thread_field.read(self.key(state))]
    }

    /// Gives `unions`, whose states these are, their threads.
    pub fn unpack(&self, unions: &mut Unions) -> Attempt<()> {
        unions.spend(self.keys.len() * 6)?;
        let mut unpacker = Unpacker::new(unions, &self.layout, &self.keys, self.words);
        for (thread, path) in self.threads.iter().zip(unpacker.cases(unions, self.thread_field)) {
            if path != Mask::NONE {
                let (frozen, dist) = (unpacker.unpack(unions, thread.frozen)?, unpacker.unpack(unions, thread.dist)?);
                unions.wait(Thread { path, frozen, dist, ..*thread });
            }
        }
        Ok(())
    }

    /// One state, in the nursery of `machine`.
    pub fn run(&self, machine: &mut Machine, decoder: &mut Decoder, state: usize) -> Result<Run<State>> {
        let Thread { frozen, dist, counters, has_observed, .. } = *self.thread_of(state);
        let frozen = decoder.decode(machine, frozen, self.key(state))?;
        let dist = decoder.decode(machine, dist, self.key(state))?;
        let next = if dist.is_nil() { Next::Resume } else { Next::Draw(dist) };
        let (log_weight, node) = (self.weights[state].ln(), self.nodes[state]);
        Ok(Run { frozen, next, log_weight, node, counters, has_observed, members: State::default() })
    }

    /// Reports a filter's predictions that all the states are past, and says whether it could tell which those are. It
    /// cannot where the runs of a thread have predicted unequally, and the tallies then stay open a while longer.
    pub fn report(&self, population: &mut Population<State>, listener: &mut Option<Listener>) -> Result<bool> {
        let Some(listener) = listener.as_mut().filter(|_| !population.history.open.is_empty()) else { return Ok(true) };
        let heap = population.heap();
        let live = self.threads.iter().filter(|thread| thread.stop.is_some());
        let counts: Vec<_> = live.map(|thread| heap.state_of(thread.frozen).counts).collect();
        if counts.iter().any(|&own| heap.holds_symbolic(own)) {
            return Ok(false);
        }
        population.report_past(&counts, listener).map(|()| true)
    }

    /// Has the states, which wait for a row that has now been shown, go on.
    pub fn pass_wait(&mut self) {
        for thread in self.threads.iter_mut().filter(|thread| thread.stop.is_some()) {
            (thread.stop, thread.counters) = (Some(Stop::Parted), thread.counters.renewed());
        }
    }

    /// The number of a state whose thread is the first, if there is one.
    pub fn leader(&self) -> Option<usize> {
        (0..self.weights.len()).find(|&state| self.thread_field.read(self.key(state)) == 0)
    }

    /// Hands the states of the threads that are `leaving` over to `population`, to wait there or to be counted as ended.
    pub fn hand_over(&mut self, population: &mut Population<State>, leaving: impl Fn(&Thread) -> bool) -> Result<()> {
        /// The states that are spelt out before any is interned. Later ones find their parts in the store.
        const CHUNK: usize = 1 << 10;
        if !self.threads.iter().any(&leaving) {
            return Ok(());
        }
        let (gone, kept): (Vec<usize>, Vec<usize>) =
            (0..self.weights.len()).partition(|&state| leaving(self.thread_of(state)));
        let mut decoder = Decoder::new(&self.layout);
        for states in gone.chunks(CHUNK) {
            let mut posted = Nursery::default();
            let mut runs = population.with_machine(|machine, _, _| {
                let mut post = |machine: &mut Machine, state| {
                    self.run(machine, &mut decoder, state).map(|mut run| {
                        machine.post(&mut posted, &mut run);
                        run
                    })
                };
                states.iter().map(|&state| machine.region(|machine| post(machine, state))).collect::<Result<Vec<_>>>()
            })?;
            population.memory.intern(posted, &mut runs);
            runs.into_iter().zip(states).for_each(|(run, &state)| population.take(run, self.thread_of(state).stop));
        }
        self.keys = kept.iter().flat_map(|&state| self.key(state)).copied().collect();
        self.weights = kept.iter().map(|&state| self.weights[state]).collect();
        self.nodes = kept.iter().map(|&state| self.nodes[state]).collect();
        Ok(())
    }
}

impl Roots for PackedStates {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        (&mut self.threads, &mut self.layout).visit(relocate);
    }
}

impl Held for PackedStates {
    fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node)) {
        self.nodes.iter_mut().for_each(visit);
    }
}
