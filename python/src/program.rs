//! A program that has been read, and what can be asked of it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use verger::data::read_source;
use verger::report::simulated_columns;
use verger::{Cluster, Datum, Fault, Model, Options, Parsed, Result, Session, Source, Watcher};

use crate::answer::{Answer, Comparison};
use crate::arrays::column;
use crate::decisions::{self, Policy};
use crate::faults::{OrRaise, exception};
use crate::filter::Filter;
use crate::inputs::{Identity, Inputs};
use crate::names::{Names, Spellings};
use crate::options::Settings;
use crate::values::{Reader, Writer};
use crate::watch::{Member, Submitter, Thread, Watch, detached, locked};

/// A call that took less than this is made on the caller's thread the next time.
const QUICK: Duration = Duration::from_millis(10);

#[pyclass(frozen, module = "verger._native")]
pub struct Program {
    pub source: Arc<Source>,
    pub query: Option<String>,
    pub spellings: Arc<Spellings>,
    /// None if it is only ever run as a script.
    parsed: Option<Parsed>,
    /// It is locked only under the interpreter's lock, so no fork finds it held.
    last: Mutex<Last>,
}

/// What the last call has left for the next.
#[derive(Default)]
struct Last {
    compiled: Option<(Identity, Arc<Compiled>)>,
    /// Its options with no seed, if it was quick.
    quick: Option<Options>,
}

struct Compiled {
    model: Model,
    /// It holds no values, but can lead a fault back to the data.
    session: Session,
}

impl Compiled {
    fn suits(&self, options: &Options) -> bool {
        let own = self.session.options();
        (own.limits, &own.disabled, &own.only) == (options.limits, &options.disabled, &options.only)
            && (own.seed == options.seed || self.model.made_up().is_empty())
    }
}

/// All that one call of a method is given. It is read from a `verger._tasks.Call`.
pub struct Call {
    pub method: String,
    pub inputs: Py<Inputs>,
    pub settings: Settings,
    pub watch: Arc<Watch>,
    functions: Vec<Function>,
    spellings: Arc<Spellings>,
}

struct Function {
    name: String,
    callable: Arc<Py<PyAny>>,
}

impl Call {
    fn read(program: &Program, call: &Bound<PyAny>, observer: Option<Py<PyAny>>) -> PyResult<Call> {
        let (method, inputs, functions, keywords): (String, _, Bound<PyDict>, Bound<PyDict>) = call.extract()?;
        let function = |(name, callable): (Bound<PyAny>, Bound<PyAny>)| {
            Ok(Function { name: name.extract()?, callable: Arc::new(callable.unbind()) })
        };
        Ok(Call {
            settings: Settings::read(&method, &keywords, &program.spellings)?,
            functions: functions.iter().map(function).collect::<PyResult<_>>()?,
            watch: Watch::new(observer),
            spellings: program.spellings.clone(),
            method,
            inputs,
        })
    }

    /// The kinds of names in its data and its keywords.
    pub fn spellings(&self) -> Spellings {
        let mut all = self.inputs.get().spellings.clone();
        all.add(&self.settings.spellings);
        all
    }

    /// A session with the functions and the data bound.
    pub fn session(&self) -> Result<Session> {
        let mut session = Session::new(self.settings.options.clone());
        session.allow_files();
        session.set_watcher(self.watch.clone());
        let inputs = self.inputs.get();
        inputs.bind(&mut session, Names(&[&self.spellings, &inputs.spellings, &self.settings.spellings]))?;
        for Function { name, callable } in &self.functions {
            let (own_name, callable, watch) = (name.clone(), callable.clone(), self.watch.clone());
            let (program, data) = (self.spellings.clone(), self.spellings());
            session.register_raw(name, move |arguments| {
                Python::attach(|py| {
                    call_python(callable.bind(py), arguments, [&program, &data]).map_err(|error| {
                        let fault = Fault::new(format!("`{own_name}` raised {error}"));
                        if error.is_instance_of::<PyException>(py) {
                            watch.note_cause(error)
                        } else {
                            watch.raise(error)
                        }
                        fault
                    })
                })
            });
            // As a binding, it replaces any definition of the name in the program.
            session.bind_expression(name, &Source::new(format!("<{name}>"), name))?;
        }
        Ok(session)
    }

    /// Does work that has no result if it is stopped.
    pub fn finish<T: Send>(&self, py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        self.watch.run(py, Thread::Own, work, |_| false)
    }
}

fn call_python(function: &Bound<PyAny>, arguments: &[Datum], [program, data]: [&Spellings; 2]) -> PyResult<Datum> {
    let (mut writer, mut reader) = (Writer::new(function.py()), Reader::new(program));
    let arguments = arguments.iter().map(|argument| writer.value(argument)).collect::<PyResult<Vec<_>>>()?;
    reader.keeps_nan = true;
    let result = reader.value(&function.call1(PyTuple::new(function.py(), arguments)?)?)?;
    Ok(Names(&[program, data, &reader.found]).resolved(&result))
}

/// The result of a method that can be shared among workers.
enum Found {
    Answer(Box<verger::Answer>),
    Comparison(Box<verger::Comparison>),
}

impl Found {
    fn by(model: &Model, call: &Call, watcher: &dyn Watcher) -> Result<Found> {
        let Settings { options, plan, restarts, .. } = &call.settings;
        Ok(match call.method.as_str() {
            "compare" => Found::Comparison(model.compare(options, plan, watcher, &mut |_| {})?.into()),
            "fit" => Found::Answer(model.fit(options, *restarts, watcher)?.into()),
            _ => Found::Answer(model.infer(options, watcher)?.into()),
        })
    }

    fn is_partial(&self) -> bool {
        match self {
            Found::Answer(answer) => answer.interrupted,
            Found::Comparison(comparison) => comparison.interrupted,
        }
    }
}

#[pymethods]
impl Program {
    #[new]
    fn new(py: Python, text: &str, name: &str, query: Option<String>) -> PyResult<Program> {
        let source = Source::new(name, text);
        detached(py, || {
            let mut session = Session::new(Options::default());
            session.allow_files();
            let parsed = Some(session.parse(&source)?);
            let mut spellings = Spellings::default();
            spellings.add_program(source.text());
            for path in session.files_read() {
                spellings.add_program(read_source(&path)?.text());
            }
            Ok(Program { source, query, spellings: spellings.into(), parsed, last: Mutex::default() })
        })
    }

    #[staticmethod]
    fn read(py: Python, path: PathBuf) -> PyResult<String> {
        detached(py, || Ok(read_source(&path)?.text().to_owned()))
    }

    /// The same program, for calls that also evaluate `expression`, and so meet its names.
    fn beside(&self, expression: &str) -> Program {
        let mut spellings = Spellings::clone(&self.spellings);
        spellings.add_program(expression);
        let (source, query) = (self.source.clone(), self.query.clone());
        Program { source, query, spellings: spellings.into(), parsed: None, last: Mutex::default() }
    }

    /// `run`, `fit` or `compare`. With `submit`, workers do the parts that can be shared.
    fn infer<'py>(
        &self,
        call: &Bound<'py, PyAny>,
        observer: Option<Py<PyAny>>,
        submit: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, call) = (call.py(), Call::read(self, call, observer)?);
        let cluster = submit.map(|submit| Cluster::coordinator(Submitter { submit, watch: call.watch.clone() }));
        let member = Member { watch: &call.watch, cluster: cluster.as_ref() };
        let work = |model: &Model| Found::by(model, &call, &member);
        Ok(match self.with_model(py, &call, cluster.is_none(), work, Found::is_partial)? {
            Found::Answer(mut answer) => {
                answer.warnings.extend(call.settings.only.unmatched(&answer.predictions, self.source.text()));
                Bound::new(py, Answer::of(*answer))?.into_any()
            }
            Found::Comparison(comparison) => Bound::new(py, Comparison::of(*comparison))?.into_any(),
        })
    }

    /// Does a worker's `task` of such a call, and gives the reply.
    fn perform(&self, call: &Bound<PyAny>, observer: Option<Py<PyAny>>, task: &[u8]) -> PyResult<Vec<u8>> {
        let (py, call) = (call.py(), Call::read(self, call, observer)?);
        let cluster = Cluster::worker(task).or_raise(py)?;
        let work = |model: &Model| {
            let ending = Found::by(model, &call, &Member { watch: &call.watch, cluster: Some(&cluster) });
            let astray = || {
                Fault::new("a worker has taken another course: are the program's functions and files the same there?")
            };
            cluster.reply().ok_or_else(|| ending.err().unwrap_or_else(astray))
        };
        self.with_model(py, &call, false, work, |_| false)
    }

    /// An answer that holds only the checks of the draws of `answer`, if its chains have kept their runs.
    fn check_draws(
        &self,
        call: &Bound<PyAny>,
        observer: Option<Py<PyAny>>,
        answer: &Answer,
    ) -> PyResult<Option<Answer>> {
        let (py, call) = (call.py(), Call::read(self, call, observer)?);
        let work = |model: &Model| model.check(answer.whole(), &call.settings.options, &*call.watch);
        Ok(self.with_model(py, &call, false, work, |_| false)?.map(|checks| {
            let mut answer = verger::Answer::default();
            answer.checks = Some(checks);
            Answer::of(answer)
        }))
    }

    fn simulate<'py>(
        &self,
        call: &Bound<'py, PyAny>,
        observer: Option<Py<PyAny>>,
    ) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let (py, call) = (call.py(), Call::read(self, call, observer)?);
        let work = |model: &Model| model.simulate(&call.settings.options, &*call.watch);
        let (run, mut writer) = (self.with_model(py, &call, true, work, |_| false)?, Writer::new(py));
        let columns = simulated_columns(&run).into_iter();
        columns.map(|(name, cells)| Ok((name, column(&mut writer, cells.into_iter())?))).collect()
    }

    /// The value of `expression`, after the program's own forms; or with none, that of the last of those.
    fn eval<'py>(
        &self,
        call: &Bound<'py, PyAny>,
        observer: Option<Py<PyAny>>,
        expression: Option<&str>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, call) = (call.py(), Call::read(self, call, observer)?);
        let value = call.finish(py, || {
            let mut session = call.session()?;
            let value = match expression {
                Some(text) => {
                    session.load(&self.source).and_then(|()| session.eval(&Source::new("<expression>", text)))
                }
                None => session.eval(&self.source),
            }?;
            session.unused_binding().map_or(Ok(value), Err)
        })?;
        Writer::new(py).value(&value)
    }

    fn check(&self, call: &Bound<PyAny>) -> PyResult<Vec<PyErr>> {
        let (py, call) = (call.py(), Call::read(self, call, None)?);
        let faults = call.finish(py, || Ok(call.session()?.check(&self.source)))?;
        Ok(faults.iter().map(|fault| exception(py, fault)).collect())
    }

    fn filter(&self, call: &Bound<PyAny>, name: String, checkpoint: Option<&str>, place: &str) -> PyResult<Filter> {
        let saved = checkpoint.map(|text| Source::new(place, text));
        Filter::start(call.py(), self, Call::read(self, call, None)?, name, saved)
    }

    fn policy(&self, call: &Bound<PyAny>, observer: Option<Py<PyAny>>, question: &Bound<PyAny>) -> PyResult<Policy> {
        decisions::plan(self, Call::read(self, call, observer)?, question)
    }

    fn learn<'py>(
        &self,
        call: &Bound<'py, PyAny>,
        observer: Option<Py<PyAny>>,
        lesson: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyDict>, Policy)> {
        decisions::learn(self, Call::read(self, call, observer)?, lesson)
    }
}

impl Program {
    /// Does `work` on the model of `call`, which is that of the last call if it can be.
    fn with_model<T: Send>(
        &self,
        py: Python,
        call: &Call,
        may_be_quick: bool,
        work: impl FnOnce(&Model) -> Result<T> + Send,
        is_partial: impl FnOnce(&T) -> bool,
    ) -> PyResult<T> {
        let (options, started) = (&call.settings.options, Instant::now());
        let unseeded = Options { seed: 0, ..options.clone() };
        // Python's functions and the files that a program reads may have changed since.
        let is_closed = call.functions.is_empty() && call.settings.spellings.keywords.is_empty();
        let identity = call.inputs.get().identity.clone().filter(|_| is_closed);
        let (mut compiled, is_quick) = {
            let last = locked(&self.last);
            let kept =
                last.compiled.as_ref().filter(|kept| Some(&kept.0) == identity.as_ref() && kept.1.suits(options));
            (kept.map(|kept| kept.1.clone()), last.quick.as_ref() == Some(&unseeded))
        };
        let whole = || {
            let compiled = match &mut compiled {
                Some(compiled) => compiled,
                none => none.insert(self.compile(call)?.into()),
            };
            work(&compiled.model).map_err(|fault| compiled.session.explain(fault))
        };
        let thread = if may_be_quick && is_quick { Thread::Callers } else { Thread::Own };
        let outcome = call.watch.run(py, thread, whole, is_partial);
        let compiled = identity.zip(compiled.filter(|compiled| compiled.session.files_read().is_empty()));
        let last = Last { compiled, quick: (started.elapsed() < QUICK).then_some(unseeded) };
        let earlier = std::mem::replace(&mut *locked(&self.last), last);
        drop(earlier);
        outcome
    }

    fn compile(&self, call: &Call) -> Result<Compiled> {
        let (mut session, query) = (call.session()?, self.query.as_deref());
        // A function of Python's may shadow a macro, and so change how the program reads.
        let model = match self.parsed.as_ref().filter(|_| call.functions.is_empty()) {
            Some(parsed) => session.compile_parsed_and_clear(parsed, query),
            None => session.compile_and_clear(&self.source, query),
        }?;
        session.set_watcher(Arc::new(()));
        Ok(Compiled { model, session })
    }
}
