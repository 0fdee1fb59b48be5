//! Work that runs without the interpreter's lock, and yet hears Ctrl-C, shows its progress and sends tasks to workers.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use verger::{Cluster, Executor, Fault, FaultKind, Result, Warning, Watcher};

use crate::faults::{exception, sentences};

/// How often the caller's thread looks for signals, and shows progress.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// That of a main thread on Linux. Other threads of Python's may have far less.
const STACK: usize = 8 << 20;

thread_local! {
    /// When this thread is next to poll, if it is the caller's and is doing the work itself.
    static NEXT_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Where the work runs. Only the caller's thread can run Python's signal handlers.
#[derive(Clone, Copy, PartialEq)]
pub enum Thread {
    /// That polls as it works, so it hears nothing while it waits for the engine's other threads.
    Callers,
    /// It takes tens of microseconds to start, and leaves the caller's free to poll.
    Own,
}

#[derive(Default)]
pub struct Watch {
    is_stopped: AtomicBool,
    /// It is called with the progress at each poll, and may raise an exception to stop the work.
    observer: Option<Py<PyAny>>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    done: u64,
    total: Option<u64>,
    unit: &'static str,
    /// The exception that has stopped the work.
    raised: Option<PyErr>,
    /// The last exception of a function that the program called.
    cause: Option<PyErr>,
    warnings: Vec<Warning>,
}

pub fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What `work` gives, with a panic as a fault.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Fault::new(format!("Verger has met a bug of its own: {}", words.unwrap_or("a panic"))))
    })
}

/// Does work that has no use for a watcher.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| contained(work)).map_err(|fault| exception(py, &fault))
}

impl Watch {
    pub fn new(observer: Option<Py<PyAny>>) -> Arc<Watch> {
        Arc::new(Watch { observer, ..Watch::default() })
    }

    /// Does `work`. If Ctrl-C has stopped it, that is raised unless the result `is_partial`, and so says that itself.
    pub fn run<T: Send>(
        &self,
        py: Python,
        thread: Thread,
        work: impl FnOnce() -> Result<T> + Send,
        is_partial: impl FnOnce(&T) -> bool,
    ) -> PyResult<T> {
        let outcome = py.detach(|| match thread {
            Thread::Callers => {
                let outer = NEXT_POLL.replace(Some(Instant::now() + POLL_INTERVAL));
                let outcome = contained(work);
                NEXT_POLL.set(outer);
                outcome
            }
            Thread::Own => self.wait_for(work),
        });
        self.resume();
        let Notes { raised, cause, warnings, .. } = std::mem::take(&mut *locked(&self.notes));
        if let Some(raised) = raised
            && !(raised.is_instance_of::<PyKeyboardInterrupt>(py) && outcome.as_ref().is_ok_and(is_partial))
        {
            return Err(raised);
        }
        if !warnings.is_empty() {
            py.import("verger._faults")?.call_method1("warn", (sentences(&warnings),))?;
        }
        outcome.map_err(|fault| {
            let error = exception(py, &fault);
            error.set_cause(py, cause.filter(|_| fault.kind == FaultKind::Program));
            error
        })
    }

    fn wait_for<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().name("verger".into()).stack_size(STACK);
            builder
                .spawn_scoped(scope, move || _ = sender.send(contained(work)))
                .map_err(|error| Fault::new(format!("cannot start a thread: {error}")))?;
            loop {
                match receiver.recv_timeout(POLL_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => self.poll(),
                    outcome => return outcome.expect("the thread always sends its outcome"),
                }
            }
        })
    }

    fn poll(&self) {
        let progress = {
            let notes = locked(&self.notes);
            (notes.done, notes.total, notes.unit)
        };
        Python::attach(|py| {
            let shown = || self.observer.iter().try_for_each(|observer| observer.call1(py, progress).map(drop));
            py.check_signals().and_then(|()| shown()).unwrap_or_else(|error| self.raise(error));
        });
    }

    /// Stops the work, for its caller to raise `error`.
    pub fn raise(&self, error: PyErr) {
        self.is_stopped.store(true, Ordering::Relaxed);
        // An exception is dropped only after the lock, since that can run any code.
        let mut error = Some(error);
        let mut notes = locked(&self.notes);
        if notes.raised.is_none() {
            notes.raised = error.take();
        }
    }

    /// Lets work go on again, and says whether it had been stopped.
    pub fn resume(&self) -> bool {
        self.is_stopped.swap(false, Ordering::Relaxed)
    }

    pub fn note_cause(&self, error: PyErr) {
        let earlier = locked(&self.notes).cause.replace(error);
        drop(earlier);
    }
}

impl Watcher for Watch {
    fn should_stop(&self) -> bool {
        if NEXT_POLL.get().is_some_and(|due| Instant::now() >= due) {
            self.poll();
            NEXT_POLL.set(Some(Instant::now() + POLL_INTERVAL));
        }
        self.is_stopped.load(Ordering::Relaxed)
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        let mut notes = locked(&self.notes);
        let is_unfinished = notes.total.is_some_and(|total| notes.done < total);
        // Work of known length may report its inner steps too.
        if total.is_none() && is_unfinished {
            return;
        }
        let goes_on = (notes.unit, notes.total) == (unit, total) && (is_unfinished || total.is_none());
        notes.done = if goes_on { notes.done + done } else { done };
        (notes.total, notes.unit) = (total, unit);
    }

    fn may_take(&self) -> bool {
        false
    }

    fn print(&self, text: &str) {
        Python::attach(|py| {
            let printed = py.import("verger._faults").and_then(|module| module.call_method1("show", (text,)));
            printed.map(drop).unwrap_or_else(|error| self.raise(error));
        });
    }

    fn warn(&self, warning: &Warning) {
        locked(&self.notes).warnings.push(warning.clone());
    }
}

/// A watch, and the call's place in a cluster if it has one.
pub struct Member<'a> {
    pub watch: &'a Watch,
    pub cluster: Option<&'a Cluster>,
}

impl Watcher for Member<'_> {
    fn should_stop(&self) -> bool {
        self.watch.should_stop()
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        self.watch.advance(done, total, unit);
    }

    fn may_take(&self) -> bool {
        false
    }

    fn print(&self, text: &str) {
        self.watch.print(text);
    }

    fn cluster(&self) -> Option<&Cluster> {
        self.cluster
    }
}

/// A function of Python's that submits tasks, and gives a `verger._tasks.Batch`.
pub struct Submitter {
    pub submit: Py<PyAny>,
    pub watch: Arc<Watch>,
}

impl Submitter {
    fn replies(&self, py: Python, tasks: &[Vec<u8>]) -> PyResult<Vec<Option<Vec<u8>>>> {
        let batch = self.submit.bind(py).call1((tasks,))?;
        let mut finished = 0;
        while finished < tasks.len() && !self.watch.should_stop() {
            match batch.call_method1("wait", (POLL_INTERVAL.as_secs_f64(),)).and_then(|count| count.extract()) {
                Ok(count) => {
                    self.watch.advance((count - finished) as u64, Some(tasks.len() as u64), "tasks");
                    finished = count;
                }
                Err(error) => self.watch.raise(error),
            }
        }
        let replies: Vec<Option<Bound<PyBytes>>> = batch.call_method0("close")?.extract()?;
        Ok(replies.iter().map(|reply| reply.as_ref().map(|reply| reply.as_bytes().to_vec())).collect())
    }
}

impl Executor for Submitter {
    fn map(&self, tasks: Vec<Vec<u8>>) -> Vec<Option<Vec<u8>>> {
        Python::attach(|py| self.replies(py, &tasks)).unwrap_or_else(|error| {
            self.watch.raise(error);
            vec![None; tasks.len()]
        })
    }
}
