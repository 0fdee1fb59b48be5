//! Answers the requests of built-ins, for the top level and for each inference inside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::decisions::Plans;
use super::evidence::Tapes;
use super::lineage::Lineage;
use super::queries::Remembered;
use super::warnings::InnerWarnings;
use super::{Controls, FileReader, HostFunction};
use crate::answer::{Answer, Silent};
use crate::data::Budget;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::{Job, Workers};
use crate::library::{self, Context, Request, RunState, Server, Stream};
use crate::options::Options;
use crate::shortcut::ShortcutsUsed;
use crate::value::{Heap, Items, PackedValue, Store, Tag, Value};
use crate::vm::{Executable, Fixed};

/// How deep queries and agents may nest.
const MAX_DEPTH: usize = 200;

/// What outlives one evaluation.
#[derive(Clone, Default)]
pub struct Resources {
    pub hosts: Vec<HostFunction>,
    pub reader: Option<FileReader>,
    pub stream: Option<Arc<Stream>>,
    pub plans: Plans,
}

/// One compiled program while it runs.
pub struct Execution<'a> {
    code: &'a Executable,
    constants: &'a Store,
    state: RunState,
    pub(super) resources: &'a Resources,
    pub(super) controls: Controls<'a>,
    pub(super) remembered: Remembered,
    pub(super) tapes: Tapes,
    pub(super) warnings: InnerWarnings,
    pub(super) shortcuts: ShortcutsUsed,
    /// Whether it is a model under inference, and not the top level.
    pub(super) is_model: bool,
    /// Set once an inner query has been answered by sampling, unless that counted as a draw.
    approximated: AtomicBool,
    /// Set while the runs are those of replicates, which print nothing.
    is_muted: AtomicBool,
    /// Set once a `conditional` has been sampled. All the runs share its error.
    pub(super) has_sampled_inner: AtomicBool,
    /// What the sizes of such a `conditional` are multiplied by.
    pub(super) inner_scale: f64,
}

/// What the job of a program's own call borrows, besides its execution and its server.
pub(super) struct Means {
    options: Options,
    workers: Workers,
    lineage: Lineage<'static>,
}

impl Means {
    pub fn server<'a>(&'a self, execution: &'a Execution<'a>) -> RequestServer<'a> {
        RequestServer { execution, depth: 0, lineage: &self.lineage }
    }
}

/// The server of the runs at one depth of nesting.
pub(super) struct RequestServer<'a> {
    pub execution: &'a Execution<'a>,
    pub depth: usize,
    pub lineage: &'a Lineage<'a>,
}

impl<'a> Execution<'a> {
    pub fn new(
        code: &'a Executable,
        constants: &'a Store,
        state: RunState,
        resources: &'a Resources,
        controls: Controls<'a>,
    ) -> Self {
        let (remembered, warnings, is_model, approximated) = Default::default();
        let shortcuts = ShortcutsUsed::new(code.program.shortcuts);
        Execution {
            code,
            constants,
            state,
            resources,
            controls,
            remembered,
            tapes: Tapes::default(),
            warnings,
            shortcuts,
            is_model,
            is_muted: AtomicBool::new(false),
            approximated,
            has_sampled_inner: AtomicBool::new(false),
            inner_scale: 1.0,
        }
    }

    /// Calls `work` with the job of running the program's own call.
    pub fn with_job<T>(&self, work: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
        let means = self.means();
        work(&means.server(self).job(&means))
    }

    pub(super) fn means(&self) -> Means {
        let mut options = self.controls.options.clone();
        // The data has its share of the memory.
        options.limits.max_memory = options.limits.max_memory.saturating_sub(self.constants.bytes());
        Means { workers: Workers::new(options.threads), lineage: Lineage::default(), options }
    }

    pub fn is_exact(&self) -> bool {
        !self.approximated.load(Ordering::Relaxed)
    }

    /// Adds to the `answer` of its inference what only it knows.
    pub(super) fn complete(&self, answer: &mut Answer) {
        answer.exact &= self.is_exact();
        answer.shortcuts = self.shortcuts.list();
        answer.warnings.extend(self.warnings.list());
    }

    /// Has the coordinator of a cluster learn what the runs of its workers have noted here.
    pub(super) fn exchange_notes(&self) -> Result<()> {
        let Some(cluster) = self.controls.watcher.cluster() else { return Ok(()) };
        let flags = [&self.approximated, &self.has_sampled_inner];
        let own = || (self.shortcuts.list(), flags.map(|flag| flag.load(Ordering::Relaxed)), self.warnings.take());
        for (shortcuts, are_set, warnings) in cluster.exchange(own)? {
            shortcuts.into_iter().for_each(|shortcut| self.shortcuts.note(shortcut));
            flags.iter().zip(are_set).for_each(|(flag, is_set)| _ = flag.fetch_or(is_set, Ordering::Relaxed));
            self.warnings.add(warnings);
        }
        Ok(())
    }

    /// Tells the watcher of inner queries' warnings, where there is no answer to carry them.
    pub fn print_warnings(&self) {
        self.warnings.list().iter().for_each(|warning| self.controls.watcher.warn(warning));
    }

    pub(super) fn seed(&self) -> u64 {
        self.controls.options.seed
    }

    pub(super) fn note_approximation(&self) {
        self.approximated.store(true, Ordering::Relaxed);
    }

    /// The options that an inner inference starts from.
    pub(super) fn inner_options(&self) -> Options {
        let Options { limits, disabled, nursery, .. } = self.controls.options;
        Options { limits: *limits, disabled: disabled.clone(), nursery: *nursery, ..Options::default() }
    }
}

impl RequestServer<'_> {
    /// The job of running the program's own call.
    pub fn job<'a>(&'a self, means: &'a Means) -> Job<'a> {
        let Execution { code, constants, state, ref shortcuts, controls, .. } = *self.execution;
        let (options, watcher, workers) = (&means.options, controls.watcher, &means.workers);
        let given = &means.options.fixed;
        let fixed = if self.execution.is_model { Fixed { values: given, constants: given } } else { Fixed::default() };
        Job {
            code,
            constants,
            server: self,
            state,
            call: None,
            cut: None,
            fixed,
            predicts: true,
            memos: &[],
            options,
            watcher,
            workers,
            shortcuts,
        }
    }

    /// Packs the call of `closure` for an inner inference, with the cells that it can reach and no `mem` table filled.
    pub fn pack_call(&self, heap: &mut Heap, cells: Value, closure: Value, arguments: &[Value]) -> PackedValue {
        let mut call = Items::from_slice(&[Value::NIL, closure]);
        call.extend_from_slice(arguments);
        let cells = library::with_empty_tables(heap, cells);
        call[0] = library::reachable_cells(heap, cells, self.execution.state.cells, call.clone());
        let call = heap.vector(&call);
        heap.pack(call)
    }

    /// Calls `work` with the job of running `call`, on this thread.
    pub fn with_inner_job<T>(
        &self,
        call: &PackedValue,
        lineage: &Lineage,
        options: &Options,
        work: impl FnOnce(&Job) -> Result<T>,
    ) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            let fault = Fault::of_kind(FaultKind::Limit, format!("queries and agents nest more than {MAX_DEPTH} deep"));
            return Err(fault.help("check that the recursion among them has an end"));
        }
        let server = &RequestServer { execution: self.execution, depth: self.depth + 1, lineage };
        let (watcher, workers) = (&Silent(self.execution.controls.watcher), &Workers::new(Some(1)));
        let Execution { code, constants, state, ref shortcuts, .. } = *self.execution;
        let job = Job {
            code,
            constants,
            server,
            state,
            call: Some(call),
            cut: None,
            fixed: Fixed::default(),
            predicts: true,
            memos: &[],
            options,
            watcher,
            workers,
            shortcuts,
        };
        // Impossible inner evidence must stop the outer inference, which would otherwise take it for its own.
        let as_fault = |fault: Fault| if fault.kind == FaultKind::Impossible { fault.in_inner_query() } else { fault };
        stacker::maybe_grow(1 << 20, 8 << 20, || work(&job)).map_err(as_fault)
    }

    fn has_effects(&self, function: Value) -> bool {
        let program = &self.execution.code.program;
        let functions =
            function.is(Tag::Closure).then(|| program.lambda(function)).flatten().map_or(&[][..], |lambda| lambda.1);
        functions.iter().any(|&function| program.functions[function].effects != Default::default())
    }
}

impl Server for RequestServer<'_> {
    fn serve(&self, request: Request, context: &mut Context, arguments: &[Value]) -> Result<Value> {
        let resources = self.execution.resources;
        match (request, arguments) {
            (Request::Infer | Request::Evidence, &[query, argument, options, seed]) => {
                let (operands, predicts) = ([query, argument, options, seed], request == Request::Infer);
                self.as_child(context, |context, lineage| self.infer(context, lineage, operands, predicts))
            }
            (Request::Conditional, &[query, argument, options]) => {
                self.as_child(context, |context, lineage| self.conditional(context, lineage, query, argument, options))
            }
            (Request::Draws, &[query, argument, options, seed, number]) => {
                let batch = [seed.bits(), number.bits()];
                self.as_child(context, |context, lineage| self.draws(context, lineage, query, argument, options, batch))
            }
            (Request::Policy(request), _) => self.plan(request, context, arguments),
            (Request::HasEffects, &[function]) => Ok(Value::bool(self.has_effects(function))),
            (Request::Host, [number, arguments @ ..]) => {
                let arguments =
                    arguments.iter().map(|&argument| context.heap.export(argument)).collect::<Result<Vec<_>>>()?;
                let result = resources.hosts[number.bits() as usize](&arguments)?;
                Ok(context.heap.adopt(&result))
            }
            (Request::ReadData, &[path]) => {
                let reader = resources
                    .reader
                    .as_ref()
                    .ok_or_else(|| Fault::new("this host does not let programs read files"))?;
                let Controls { options, watcher } = self.execution.controls;
                let held = self.execution.constants.bytes() + context.heap.top() * Value::BYTES;
                let budget = Budget { bytes: options.limits.max_memory.saturating_sub(held), watcher };
                reader(&context.heap.text(path).unwrap_or_default(), budget)?.into_value(&mut context.heap, budget)
            }
            _ => Err(Fault::new(format!("{request:?} is not served"))),
        }
    }

    fn print(&self, text: &str) {
        if !self.execution.is_muted.load(Ordering::Relaxed) {
            self.execution.controls.watcher.print(text);
        }
    }

    fn mute(&self, is_muted: bool) {
        self.execution.is_muted.store(is_muted, Ordering::Relaxed);
    }

    fn should_stop(&self) -> bool {
        self.execution.controls.watcher.should_stop()
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn gensym_suffix(&self) -> String {
        self.lineage.note_use();
        self.lineage.suffix()
    }

    fn stream(&self) -> Option<&Stream> {
        self.execution.resources.stream.as_deref()
    }
}
