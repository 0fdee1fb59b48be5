//! From an agent to its world, and from there to policies and weights.

use std::sync::Arc;

use super::cache::{Cache, Entry};
use super::digest::{Content, Digest};
use super::graph::{Graph, Scope};
use super::learn::Capacity;
use super::policy::{Beliefs, Linear, Plan, World};
use super::settings::Planning;
use crate::answer::Watcher;
use crate::datum::{Datum, symbol};
use crate::fault::Result;
use crate::infer::{Job, Stepper};
use crate::library::Record;
use crate::value::{Heap, PackedValue, Tag, Value};

/// What can run agents.
pub trait Runner {
    /// The call of `agent`, with all that it can reach but the globals.
    fn call_of(&self, heap: &mut Heap, agent: Value) -> PackedValue;

    /// Calls `work` with the job of making `call`.
    fn with_job(&self, call: &PackedValue, work: &mut dyn FnMut(&Job) -> Result<Graph>) -> Result<Graph>;
}

/// What planning needs from the layers above it.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub cache: &'a Cache,
    /// Differs whenever an agent's globals may have changed.
    pub definitions: [u64; 2],
    pub max_memory: usize,
    pub threads: Option<usize>,
    pub watcher: &'a dyn Watcher,
    pub runner: &'a dyn Runner,
}

impl Planner<'_> {
    pub(super) fn capacity(&self) -> Capacity {
        Capacity { threads: self.threads, max_memory: self.max_memory }
    }

    /// The world of `agent`, which is explored once for each [`Scope`].
    pub(super) fn world(
        &self,
        heap: &mut Heap,
        agent: Value,
        planning: Planning,
        has_goals: bool,
    ) -> Result<Arc<Entry>> {
        planning.check()?;
        let call = self.runner.call_of(heap, agent);
        let key = Digest::of((&call, Scope::new(planning, has_goals), self.definitions));
        self.cache.world_of(key, self.max_memory, || self.explore(heap, agent, &call, planning, has_goals))
    }

    fn explore(
        &self,
        heap: &mut Heap,
        agent: Value,
        call: &PackedValue,
        planning: Planning,
        has_goals: bool,
    ) -> Result<Box<dyn World>> {
        if let Some(linear) = Record::of(heap, agent).filter(|record| record.is(symbol!("agent"))) {
            return Ok(Box::new(Linear::new(&heap.export(linear.fields)?, planning, has_goals, self.max_memory)?));
        }
        if !agent.is(Tag::Closure) {
            let fault = heap.wrong("an agent, which is a function of no arguments", agent).argument(0);
            return Err(fault.help("pass the function itself; `partial` gives it arguments"));
        }
        let scope = Scope::new(planning, has_goals);
        let mut explore = |job: &Job| Graph::of(&mut Stepper::new(job), scope, self.max_memory, self.watcher);
        Ok(Box::new(Beliefs::new(self.runner.with_job(call, &mut explore)?)))
    }

    /// The policy for `weights` in the world of `entry`, with its digest.
    pub(super) fn plan(
        &self,
        entry: &Entry,
        weights: &Datum,
        planning: Planning,
        goal: Option<&Datum>,
    ) -> Result<(Digest, Arc<dyn Plan>)> {
        let digest = Digest::of((
            entry.digest,
            Content(weights),
            planning.discount.to_bits(),
            planning.backup,
            goal.map(Content),
        ));
        Ok((digest, self.cache.plan_in(entry, digest, self.max_memory, || entry.world.solve(weights, planning, goal))?))
    }
}
