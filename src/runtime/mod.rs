//! Evaluates top-level forms and prepares queries. It ties the compiler, the backends and the host together.

mod coroutine;
mod decisions;
mod evidence;
mod filter;
mod identity;
mod lineage;
mod model;
mod populations;
mod queries;
mod repeats;
mod requested;
mod second_try;
mod server;
mod warnings;

use std::sync::Arc;

pub use filter::Filter;
pub use identity::Identity;
pub use model::Model;

use self::server::{Execution, Resources};
use crate::answer::Watcher;
use crate::compile::{Observing, Recipe, World};
use crate::data::{Budget, Data, Frame, Tape};
use crate::datum::{Datum, Symbol, symbol};
use crate::fault::Result;
use crate::infer;
use crate::library::{RowSource, RunState, Stream};
use crate::options::Options;
use crate::random::Rng;
use crate::shortcut::{Shortcut, Shortcuts};
use crate::syntax::ir::{ExprKind, Lambda};
use crate::value::{Heap, Nursery, Value};
use crate::vm::Executable;

/// A function of the host's.
pub type HostFunction = Arc<dyn Fn(&[Datum]) -> Result<Datum> + Send + Sync>;
/// What reads the data at a path.
pub type FileReader = Arc<dyn Fn(&str, Budget) -> Result<Tape> + Send + Sync>;

/// A larger value is data. It goes straight to the constants, without the copy that makes its short lists flat.
const MOST_POSTED_CELLS: usize = 1 << 20;

/// The globals, and the state of the top level's one run. Every value that it takes or gives is a constant.
#[derive(Clone)]
pub struct Runtime {
    world: World,
    state: RunState,
    resources: Resources,
}

/// The limits on an evaluation, and who follows it.
#[derive(Clone, Copy)]
pub struct Controls<'a> {
    pub options: &'a Options,
    pub watcher: &'a dyn Watcher,
}

/// What came of an evaluation at the top level.
pub struct Outcome {
    pub value: Value,
    /// Whether the value may differ under another seed.
    pub drew: bool,
    /// Whether it met evidence or, where that was asked, made a prediction.
    reported: bool,
}

impl Runtime {
    pub fn new() -> Runtime {
        Runtime { world: World::default(), state: RunState::EMPTY, resources: Resources::default() }
    }

    /// Runs a lambda with no captures or parameters. Evidence and predictions mean nothing here.
    pub fn evaluate(&mut self, thunk: &Arc<Lambda>, rng: &mut Rng, controls: Controls) -> Result<Outcome> {
        if let ExprKind::Constant(datum) = &thunk.arities[0].body.kind {
            return Ok(Outcome { value: self.world.adopt(datum), drew: false, reported: false });
        }
        let function = self.function(thunk);
        self.run(function, &[], rng, controls, false)
    }

    /// Runs such a lambda, to see whether it observes or predicts.
    pub fn reports(&mut self, thunk: &Arc<Lambda>, rng: &mut Rng, controls: Controls) -> Result<bool> {
        let function = self.function(thunk);
        Ok(self.run(function, &[], rng, controls, true)?.reported)
    }

    pub fn call(&mut self, function: Value, arguments: &[Value], rng: &mut Rng, controls: Controls) -> Result<Value> {
        Ok(self.run(function, arguments, rng, controls, false)?.value)
    }

    fn run(
        &mut self,
        function: Value,
        arguments: &[Value],
        rng: &mut Rng,
        controls: Controls,
        predicts: bool,
    ) -> Result<Outcome> {
        let recipe = recipe(function, arguments, controls.options);
        let recipe = Recipe { only: Vec::new(), shortcuts: recipe.shortcuts.without(Shortcut::Memo), ..recipe };
        let code = Executable::compile(&mut self.world, &recipe)?;
        let fresh = self.state_for_queries();
        let execution = Execution::new(&code, &self.world.constants, fresh, &self.resources, controls);
        let (untouched, mut reported) = (rng.clone(), false);
        let mut posted = Nursery::default();
        let outcome = execution.with_job(|job| {
            let mut machine = job.lone_machine();
            (machine.cx.state, machine.mode.predicts) = (self.state, predicts);
            let value = loop {
                if let Ok(value) = infer::finish(&mut machine, rng)? {
                    break value;
                }
                reported = true;
            };
            reported |= machine.observed || !machine.predictions().is_empty();
            let RunState { store, cells, .. } = machine.cx.state;
            // A lazy sequence that was only passed through need not become a constant, with all that was forced of it.
            let roots = [value, store].into_iter().collect();
            let cells = crate::library::reachable_cells(&mut machine.cx.heap, cells, self.state.cells, roots);
            let mut outcome = machine.cx.heap.vector(&[value, store, cells]);
            if machine.cx.heap.top() > MOST_POSTED_CELLS {
                posted = machine.into_scratch().nursery;
            } else {
                machine.post(&mut posted, &mut outcome);
            }
            Ok(outcome)
        })?;
        execution.print_warnings();
        let drew = *rng != untouched || !execution.is_exact();
        let outcome = Arc::make_mut(&mut self.world.constants).take_posted(posted, outcome);
        let [value, store, cells] = std::array::from_fn(|part| self.heap().cells(outcome)[part]);
        self.state = RunState { store, cells, ..RunState::EMPTY };
        Ok(Outcome { value, drew, reported })
    }

    /// A query starts with an empty store and empty `mem` tables.
    fn state_for_queries(&mut self) -> RunState {
        let cells = self.world.constant(|heap| crate::library::with_empty_tables(heap, self.state.cells));
        let store = self.world.constant(|heap| crate::library::emptied_store(heap, self.state.store));
        RunState { store, cells, ..RunState::EMPTY }
    }

    pub fn define(&mut self, name: Symbol, value: Value) {
        let shadows = || !matches!(crate::library::lookup(name), Ok(None));
        let old = self.world.globals.insert(name, value).or_else(|| self.resources.plans.recall(name));
        if old.map_or_else(shadows, |old| !old.same(value)) {
            self.resources.plans.note_redefinition();
        }
    }

    pub fn forget(&mut self, name: Symbol) {
        if let Some(value) = self.world.globals.shift_remove(&name) {
            self.resources.plans.note_forgotten(name, value);
        }
    }

    pub fn global(&self, name: Symbol) -> Option<Value> {
        self.world.globals.get(&name).copied()
    }

    pub fn globals(&self) -> impl Iterator<Item = Symbol> {
        self.world.globals.keys().copied()
    }

    /// The closure of a lambda with no captures.
    pub fn function(&mut self, lambda: &Arc<Lambda>) -> Value {
        self.world.function(lambda)
    }

    pub fn adopt(&mut self, datum: &Datum) -> Value {
        self.world.adopt(datum)
    }

    /// The value of a file, which counts against `budget` together with the other constants.
    pub fn load(&mut self, tape: Tape, budget: Budget) -> Result<Value> {
        tape.into_constant(Arc::make_mut(&mut self.world.constants), budget)
    }

    /// The same for a host's table, with what is known about it.
    pub fn load_frame(&mut self, name: &str, frame: &Frame, budget: Budget) -> Result<(Value, Data)> {
        frame.load(name, Arc::make_mut(&mut self.world.constants), budget)
    }

    /// The memory that the constants take.
    pub fn bytes(&self) -> usize {
        self.world.constants.bytes()
    }

    /// `value` as owned data, with its lazy parts forced.
    pub fn export(&mut self, mut value: Value, rng: &mut Rng, controls: Controls) -> Result<Datum> {
        if self.world.lazy {
            let realize = self.library(symbol!("%realize"))?;
            value = self.call(realize, &[value], rng, controls)?;
        }
        self.heap().export(value)
    }

    pub fn heap(&self) -> Heap<'_> {
        self.world.heap()
    }

    /// Gives the number by which `%host` calls `function`.
    pub fn register(&mut self, function: HostFunction) -> usize {
        self.resources.hosts.push(function);
        self.resources.hosts.len() - 1
    }

    /// The sequence of `rows`, which are read as runs come to need them. There is one stream at a time.
    ///
    /// With none, they are pushed to the [`Runtime::stream`].
    pub fn open_stream(&mut self, rows: Option<RowSource>) -> Value {
        (self.resources.stream, self.world.lazy) = (Some(Arc::new(Stream::new(rows))), true);
        Value::stream(0)
    }

    pub fn stream(&self) -> Option<&Arc<Stream>> {
        self.resources.stream.as_ref()
    }

    pub fn set_file_reader(&mut self, reader: Option<FileReader>) {
        self.resources.reader = reader;
    }

    /// Compiles the call of `query` on `argument`, against the globals as they stand.
    pub fn prepare(&mut self, query: Value, argument: Value, options: &Options) -> Result<Model> {
        let mut recipe = recipe(self.library(symbol!("%run"))?, &[query, argument], options);
        // A stream cannot be read again, so its model gets no first try without the orders of maps.
        recipe.keeps_order = self.resources.stream.is_some();
        recipe.names_variables = self.resources.stream.is_some();
        let state = self.state_for_queries();
        let code = Executable::compile(&mut self.world, &recipe)?;
        Ok(Model::new(self.world.clone(), recipe, code, state, self.resources.clone()))
    }

    /// A function that the prelude is known to have.
    pub fn library(&mut self, name: Symbol) -> Result<Value> {
        Ok(self.world.library(name)?.expect("the prelude defines it"))
    }
}

fn recipe(function: Value, arguments: &[Value], options: &Options) -> Recipe {
    let allowed = Recipe::SHORTCUTS.into_iter().filter(|&shortcut| options.allows(shortcut));
    Recipe {
        function,
        arguments: arguments.to_vec(),
        shortcuts: allowed.fold(Shortcuts::default(), Shortcuts::with),
        only: options.only.clone(),
        observing: Observing::Weighs,
        records_draws: false,
        keeps_order: true,
        names_variables: false,
    }
}
