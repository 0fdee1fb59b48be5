//! The session: what a host, the command line and the REPL use to turn text into values and models.

mod bindings;
mod check;
mod compile;
mod decisions;
mod effects;
mod files;
mod filter;
mod host;
mod made_up;
mod plots;
mod program;
mod start;
mod workbench;

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::answer::Watcher;
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::library::{self, Doc};
use crate::options::Options;
use crate::random::{self, Rng};
use crate::runtime::{Controls, Runtime};
use crate::source::{Source, Span};
use crate::syntax::{self, Loader, Namespace};
use crate::value::Value;
use bindings::{Binding, Offer};
pub use compile::Parsed;
use files::Files;
pub use host::{Distribution, before_fork};
use program::{Earlier, Step};
pub use workbench::{Entry, Listing, Loaded, Remarks, Reply, Standing, Workbench};

/// Sets the top level's random streams apart from those of inference.
const TOP_LEVEL: u64 = u64::MAX;

/// Definitions, data and host functions, against which programs are evaluated and compiled.
///
/// ```
/// use verger::{Options, Session, Source};
///
/// let mut session = Session::new(Options::default());
/// session.bind("tosses", &[true, true, false])?;
/// let program = "(defquery coin [tosses]
///                  (let [bias (sample (categorical {0.5 1, 0.9 1}))]
///                    (doseq [toss tosses] (observe (flip bias) toss))
///                    (= bias 0.5)))";
/// let model = session.compile(&Source::new("coin.ppl", program), None)?;
/// let answer = model.infer(session.options(), &())?;
/// assert!((answer.predictions[0].mean.unwrap() - 0.125 / 0.206).abs() < 1e-12);
/// # Ok::<(), verger::Fault>(())
/// ```
#[derive(Clone)]
pub struct Session {
    pub(crate) runtime: Runtime,
    options: Options,
    watcher: Arc<dyn Watcher + Send>,
    namespace: Arc<Namespace>,
    bindings: IndexMap<Symbol, Binding>,
    offers: Vec<Offer>,
    /// The code behind the definitions and bindings that have been evaluated.
    earlier: Arc<FxHashMap<Symbol, Earlier>>,
    files: Files,
    /// Each step of the top level draws from a stream of its own, so that skipping one changes no other.
    steps_done: usize,
}

/// The value of a step that was evaluated once.
#[derive(Clone, Copy)]
struct Evaluated {
    value: Value,
    /// The seed, if anything was drawn.
    drawn_with: Option<u64>,
}

/// Stops with another watcher and shows it the progress, but nothing that the program prints.
struct Quiet(Arc<dyn Watcher + Send>);

impl Watcher for Quiet {
    fn should_stop(&self) -> bool {
        self.0.should_stop()
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        self.0.advance(done, total, unit);
    }
}

impl Session {
    /// A session with no definitions, which reads no files. The top level runs under the seed and the limits of
    /// `options`.
    pub fn new(options: Options) -> Session {
        let (namespace, bindings, offers, earlier, files) = Default::default();
        let (runtime, watcher) = (Runtime::new(), Arc::new(()));
        Session { runtime, options, watcher, namespace, bindings, offers, earlier, files, steps_done: 0 }
    }

    /// The options that it evaluates and compiles under.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The options, to change them.
    pub fn options_mut(&mut self) -> &mut Options {
        &mut self.options
    }

    /// Sets what hears the top level print, and can stop it.
    pub fn set_watcher(&mut self, watcher: Arc<dyn Watcher + Send>) {
        self.watcher = watcher;
    }

    /// Evaluates the forms of `source` in order, keeps its definitions, and gives the last form's value. That of a
    /// definition is nil. Here `sample` draws at once, and `observe` and `predict` do nothing.
    pub fn eval(&mut self, source: &Arc<Source>) -> Result<Datum> {
        let value = self.evaluate(source)?;
        self.export(value)
    }

    /// As [`Session::eval`], for the definitions alone.
    pub fn load(&mut self, source: &Arc<Source>) -> Result<()> {
        self.evaluate(source).map(drop)
    }

    /// Calls the function called `name`, which may be the library's.
    pub fn call(&mut self, name: &str, arguments: &[Datum]) -> Result<Datum> {
        let function = match self.runtime.global(Symbol::new(name)) {
            Some(function) => function,
            None if program::is_in_library(Symbol::new(name)) => self.evaluate(&Source::library("host", name))?,
            None => return Err(Fault::new(format!("unknown name `{name}`"))),
        };
        let arguments: Vec<_> = arguments.iter().map(|argument| self.runtime.adopt(argument)).collect();
        let value = self.running(0, |runtime, rng, controls| runtime.call(function, &arguments, rng, controls));
        self.steps_done += 1;
        self.export(value?)
    }

    /// Whether a definition or a binding has given `name` a value.
    pub fn defines(&self, name: &str) -> bool {
        self.runtime.global(Symbol::new(name)).is_some()
    }

    pub(crate) fn evaluate(&mut self, source: &Arc<Source>) -> Result<Value> {
        let mut namespace = self.namespace.clone();
        let steps = self.read(source, &mut namespace)?;
        let mut program = self.with_bindings(steps, &[]);
        // Drops this reference to the earlier definitions, or keeping each new one would copy them all.
        program.earlier = Arc::default();
        (0..program.steps.len()).flat_map(|time| self.faults(&program, time)).next().map_or(Ok(()), Err)?;
        self.namespace = namespace;
        self.name_program(source);
        let last = self.with_data(|session| {
            program.steps.iter().enumerate().try_fold(Value::NIL, |_, (time, step)| {
                let evaluated = session.perform(step, time)?;
                session.keep(step, evaluated);
                Ok(if step.name().is_some() { Value::NIL } else { evaluated.value })
            })
        });
        self.steps_done += program.steps.len();
        last
    }

    pub(crate) fn export(&mut self, value: Value) -> Result<Datum> {
        let datum = self.running(0, |runtime, rng, controls| runtime.export(value, rng, controls));
        self.steps_done += 1;
        datum
    }

    fn read(&self, source: &Arc<Source>, namespace: &mut Arc<Namespace>) -> Result<Vec<Arc<Step>>> {
        let load = |path: &str, from: &Span| self.files.load(path, from);
        let loader = self.files.allowed.then_some::<Loader>(&load);
        Ok(syntax::statements(source, namespace, loader)?.into_iter().map(Step::new).collect())
    }

    /// Evaluates the step at `time`, and defines its name.
    fn perform(&mut self, step: &Step, time: usize) -> Result<Evaluated> {
        let thunk = step.thunk.as_ref().map_err(Clone::clone)?;
        let (value, drew) = match step.function() {
            Some(function) => (self.runtime.function(function), false),
            None => self
                .running(time, |runtime, rng, controls| runtime.evaluate(thunk, rng, controls))
                .map(|outcome| (outcome.value, outcome.drew))
                .map_err(|fault| fault.at(&step.statement.span))?,
        };
        step.name().into_iter().for_each(|name| self.runtime.define(name, value));
        Ok(Evaluated { value, drawn_with: drew.then_some(self.options.seed) })
    }

    /// Keeps the code of a definition for the programs that follow, which must know whether it draws or was drawn.
    fn keep(&mut self, step: &Arc<Step>, evaluated: Evaluated) {
        let Some(name) = step.name() else { return };
        let earlier = Arc::make_mut(&mut self.earlier);
        // A definition that uses the one which it replaces rests on the same made-up data, so it inherits that seed.
        let inherited = earlier.get(&name).filter(|_| step.uses(name)).and_then(|old| old.drawn_with);
        earlier.insert(name, Earlier { step: step.clone(), drawn_with: evaluated.drawn_with.or(inherited) });
    }

    fn quiet_watcher(&self) -> Arc<dyn Watcher + Send> {
        Arc::new(Quiet(self.watcher.clone()))
    }

    fn running<T>(&mut self, time: usize, work: impl FnOnce(&mut Runtime, &mut Rng, Controls) -> T) -> T {
        let mut rng = random::stream(self.options.seed, &[TOP_LEVEL, (self.steps_done + time) as u64]);
        work(&mut self.runtime, &mut rng, Controls { options: &self.options, watcher: &*self.watcher })
    }
}

/// What there is to say about each special form and each name of the library.
pub fn documentation() -> Vec<Doc> {
    let forms = syntax::all_syntax().map(|syntax| Doc {
        name: syntax.name,
        group: "Forms",
        signatures: vec![format!("({} {})", syntax.name, syntax.shape)],
        doc: syntax.doc.split_whitespace().collect::<Vec<_>>().join(" "),
        examples: syntax.examples.iter().map(|&(example, printed)| (example.into(), printed.into())).collect(),
        aliases: Vec::new(),
    });
    let is_form = |name| syntax::all_syntax().any(|syntax| syntax.name == name);
    forms.chain(library::documentation().filter(|doc| !is_form(doc.name))).collect()
}
