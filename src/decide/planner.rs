//! From an agent to its world, and from there to policies and weights.

use std::cell::Cell;
use std::sync::Arc;

use super::cache::{Cache, Entry};
use super::digest::Digest;
use super::graph::{Agent, Graph};
use super::policy::{Beliefs, Linear, Plan, World};
use super::settings::Planning;
use crate::answer::Watcher;
use crate::datum::{Datum, symbol};
use crate::fault::{Fault, FaultKind, Result};
use crate::value::{Heap, Tag, Value};

/// How deeply agents may plan about agents.
const DEEPEST: usize = 100;

/// Prepares the agent in a heap to be run, and lends it to a visitor.
pub type Runner<'a> = &'a dyn Fn(&mut Heap, Value, &mut dyn FnMut(&mut dyn Agent) -> Result<Graph>) -> Result<Graph>;

/// What planning needs from the layers above it.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub cache: &'a Cache,
    /// Differs whenever an agent's globals may have changed.
    pub definitions: u64,
    pub max_memory: usize,
    pub watcher: &'a dyn Watcher,
    pub run: Runner<'a>,
}

impl Planner<'_> {
    /// The world of `agent`, which is explored once for each horizon.
    pub(super) fn world(&self, heap: &mut Heap, agent: Value, planning: Planning) -> Result<Arc<Entry>> {
        planning.check()?;
        let key = Digest::of((heap.pack_whole(agent), planning.horizon, self.definitions));
        self.cache.world_of(key, self.max_memory, || self.explore(heap, agent, planning))
    }

    fn explore(&self, heap: &mut Heap, agent: Value, planning: Planning) -> Result<Box<dyn World>> {
        if agent.is(Tag::Record) && heap.cells(agent)[1].same(Value::keyword(symbol!("agent"))) {
            return Ok(Box::new(Linear::new(&heap.export(heap.cells(agent)[2])?, planning, self.max_memory)?));
        }
        if !agent.is(Tag::Closure) {
            let fault = heap.wrong("an agent, which is a function of no arguments", agent).argument(0);
            return Err(fault.help("pass the function itself; `partial` gives it arguments"));
        }
        thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
        if DEPTH.get() == DEEPEST {
            return Err(Fault::of_kind(FaultKind::Limit, format!("agents plan about agents more than {DEEPEST} deep"))
                .help("an agent cannot ask for its own policy: give it those of the others, and refit in turn"));
        }
        DEPTH.set(DEPTH.get() + 1);
        let mut explore = |agent: &mut dyn Agent| Graph::of(agent, planning.horizon, self.max_memory, self.watcher);
        let graph = stacker::maybe_grow(512 << 10, 4 << 20, || (self.run)(heap, agent, &mut explore));
        DEPTH.set(DEPTH.get() - 1);
        Ok(Box::new(Beliefs::new(graph?, heap)))
    }

    /// The policy for `weights` in the world of `entry`, with its digest.
    pub(super) fn plan(&self, entry: &Entry, weights: &Datum, planning: Planning) -> Result<(Digest, Arc<dyn Plan>)> {
        // The hash of a datum depends on the order in which names were first met, and its text does not.
        let digest = Digest::of((entry.digest, weights.to_string(), planning.discount.to_bits(), planning.backup));
        Ok((digest, self.cache.plan_in(entry, digest, self.max_memory, || entry.world.solve(weights, planning))?))
    }
}
