//! Lends the engine to planning, which runs agents on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::lineage::Lineage;
use super::service::{Service, Stage};
use super::{Runtime, Setting, recipe};
use crate::answer::Watcher;
use crate::datum::{Datum, symbol};
use crate::decide::{Cache, Graph, Planner, Runner};
use crate::fault::Result;
use crate::infer::Job;
use crate::library::{Context, Server};
use crate::value::{Heap, Parcel, Value};
use crate::vm::Executable;

/// The cache, and which of its agents were explored under the present definitions.
#[derive(Default)]
pub struct Plans {
    cache: Arc<Cache>,
    definitions: u64,
}

impl Plans {
    pub fn note_redefinition(&mut self) {
        static DEFINITIONS: AtomicU64 = AtomicU64::new(1);
        self.definitions = DEFINITIONS.fetch_add(1, Ordering::Relaxed);
    }
}

/// A copy can go on to define the same names differently, so it keeps the policies but explores agents anew.
impl Clone for Plans {
    fn clone(&self) -> Plans {
        let mut copy = Plans { cache: self.cache.clone(), definitions: self.definitions };
        copy.note_redefinition();
        copy
    }
}

/// The service, for a run that has these cells.
struct Lender<'a> {
    service: &'a Service<'a>,
    cells: Value,
}

impl Lender<'_> {
    #[inline]
    fn planner<'a>(&'a self, watcher: &'a dyn Watcher) -> Planner<'a> {
        let Stage { shared, setting, .. } = self.service.stage;
        let (cache, definitions) = (&*shared.plans.cache, shared.plans.definitions);
        Planner { cache, definitions, max_memory: setting.options.limits.max_memory, watcher, runner: self }
    }
}

impl Runner for Lender<'_> {
    fn call_of(&self, heap: &mut Heap, agent: Value) -> Parcel {
        self.service.pack_call(heap, self.cells, agent, &[])
    }

    fn with_job(&self, call: &Parcel, work: &mut dyn FnMut(&Job) -> Result<Graph>) -> Result<Graph> {
        self.service.with_inner_job(call, &self.service.lineage.child(0), &self.service.stage.inner_options(), work)
    }
}

/// Planning inside a program reports no progress, which is the program's to report.
impl Watcher for Lender<'_> {
    fn should_stop(&self) -> bool {
        self.service.should_stop()
    }

    fn print(&self, text: &str) {
        self.service.print(text);
    }
}

impl Service<'_> {
    /// Answers a call of the function on policies called `name`.
    pub fn plan(&self, name: &str, context: &mut Context, arguments: &[Value]) -> Result<Value> {
        let lender = Lender { service: self, cells: context.state.cells };
        lender.planner(&lender).serve(name, &mut context.heap, arguments)
    }
}

impl Runtime {
    /// Calls `work` with a planner that can run `agent`, and with that as a value.
    pub fn plan<T>(
        &mut self,
        agent: &Datum,
        setting: Setting,
        work: impl FnOnce(Planner, &mut Heap, Value) -> Result<T>,
    ) -> Result<T> {
        // A program that hands the agent to a built-in holds the code for calling it.
        let (agent, planning) = (self.adopt(agent), self.library(symbol!("soft-policy"))?);
        let code = Executable::compile(&mut self.world, &recipe(planning, &[agent, Value::NIL], setting.options))?;
        let state = self.state_for_queries();
        let stage = Stage::new(&code, &self.world.constants, state, &self.shared, setting);
        let lender =
            Lender { service: &Service { stage: &stage, depth: 0, lineage: &Lineage::default() }, cells: state.cells };
        work(lender.planner(setting.watcher), &mut self.heap(), agent).inspect(|_| stage.print_warnings())
    }
}
