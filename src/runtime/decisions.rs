//! Lends the engine to planning, which runs agents on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use super::lineage::Lineage;
use super::server::{Execution, RequestServer};
use super::{Controls, Runtime, recipe};
use crate::answer::Watcher;
use crate::datum::{Datum, Symbol, symbol};
use crate::decide::{Cache, Graph, Planner, Runner};
use crate::fault::Result;
use crate::infer::Job;
use crate::library::{Context, PolicyRequest, Server};
use crate::random;
use crate::value::{Heap, PackedValue, Value};
use crate::vm::Executable;

/// The cache, and which of its agents were explored under the present definitions.
#[derive(Default)]
pub struct Plans {
    cache: Arc<Cache>,
    redefinitions: u64,
    /// The globals that have been forgotten, with their last values. The REPL forgets all of them for each new definition,
    /// and then gives them the same values again.
    forgotten: FxHashMap<Symbol, Value>,
    /// A sum of the hashes of those names.
    forgotten_names: u64,
}

impl Plans {
    pub fn note_forgotten(&mut self, name: Symbol, value: Value) {
        self.forgotten.insert(name, value);
        self.forgotten_names = self.forgotten_names.wrapping_add(random::derive(0, &[name.0]));
    }

    /// The value that `name` had when it was forgotten, now that it is defined again.
    pub fn recall(&mut self, name: Symbol) -> Option<Value> {
        let value = self.forgotten.remove(&name)?;
        self.forgotten_names = self.forgotten_names.wrapping_sub(random::derive(0, &[name.0]));
        Some(value)
    }

    pub fn note_redefinition(&mut self) {
        static DEFINITIONS: AtomicU64 = AtomicU64::new(1);
        self.redefinitions = DEFINITIONS.fetch_add(1, Ordering::Relaxed);
    }
}

/// A copy can go on to define the same names differently, so it keeps the policies but explores agents anew.
impl Clone for Plans {
    fn clone(&self) -> Plans {
        let mut copy = Plans { cache: self.cache.clone(), ..Plans::default() };
        copy.note_redefinition();
        copy
    }
}

/// The server, for a run that has these cells.
struct AgentRunner<'a> {
    server: &'a RequestServer<'a>,
    cells: Value,
}

impl AgentRunner<'_> {
    #[inline]
    fn planner<'a>(&'a self, watcher: &'a dyn Watcher) -> Planner<'a> {
        let Execution { resources, controls, .. } = self.server.execution;
        let Plans { cache, redefinitions, forgotten_names, .. } = &resources.plans;
        let definitions = [*redefinitions, *forgotten_names];
        let (max_memory, threads) = (controls.options.limits.max_memory, controls.options.threads);
        Planner { cache, definitions, max_memory, threads, watcher, runner: self }
    }
}

impl Runner for AgentRunner<'_> {
    fn call_of(&self, heap: &mut Heap, agent: Value) -> PackedValue {
        self.server.pack_call(heap, self.cells, agent, &[])
    }

    fn with_job(&self, call: &PackedValue, work: &mut dyn FnMut(&Job) -> Result<Graph>) -> Result<Graph> {
        self.server.with_inner_job(call, &self.server.lineage.child(0), &self.server.execution.inner_options(), work)
    }
}

/// Planning inside a program passes on printing and calls to stop. Progress is reported by the outer inference alone.
impl Watcher for AgentRunner<'_> {
    fn should_stop(&self) -> bool {
        self.server.should_stop()
    }

    fn print(&self, text: &str) {
        self.server.print(text);
    }
}

impl RequestServer<'_> {
    /// Answers a call of the function on policies called `name`.
    pub fn plan(&self, request: PolicyRequest, context: &mut Context, arguments: &[Value]) -> Result<Value> {
        let runner = AgentRunner { server: self, cells: context.state.cells };
        runner.planner(&runner).serve(request, &mut context.heap, arguments)
    }
}

impl Runtime {
    /// Calls `work` with a planner that can run `agent`, and with that as a value.
    pub fn plan<T>(
        &mut self,
        agent: &Datum,
        controls: Controls,
        work: impl FnOnce(Planner, &mut Heap, Value) -> Result<T>,
    ) -> Result<T> {
        // Only reachable functions are compiled, so this compiles a call of `soft-policy` on the agent. It is never run.
        let (agent, planning) = (self.adopt(agent), self.library(symbol!("soft-policy"))?);
        let code = Executable::compile(&mut self.world, &recipe(planning, &[agent, Value::NIL], controls.options))?;
        let state = self.state_for_queries();
        let execution = Execution::new(&code, &self.world.constants, state, &self.resources, controls);
        let runner = AgentRunner {
            server: &RequestServer { execution: &execution, depth: 0, lineage: &Lineage::default() },
            cells: state.cells,
        };
        work(runner.planner(controls.watcher), &mut self.heap(), agent).inspect(|_| execution.print_warnings())
    }
}
