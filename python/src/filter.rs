//! An online filter. A row that meets a fault or Ctrl-C is taken back, so the filter can go on with the next.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use pyo3::prelude::*;
use verger::{Backend, Datum, Fault, Prediction, Result, SavedFilter, Session, Source, Status};

use crate::answer::Answer;
use crate::faults::OrRaise;
use crate::names::{Names, Spellings};
use crate::program::{Call, Program};
use crate::values::Reader;
use crate::watch::{Thread, Watch, detached};

#[pyclass(frozen, module = "verger._native")]
pub struct Filter {
    /// None once it has been finished. It is locked only without the interpreter's lock, which a step may need.
    running: Mutex<Option<verger::Filter>>,
    origin: Origin,
    program: Arc<Spellings>,
    data: Spellings,
    watch: Arc<Watch>,
}

/// What it takes to start the filter again.
struct Origin {
    session: Session,
    source: Arc<Source>,
    query: Option<String>,
    name: String,
}

impl Origin {
    fn start(&self, saved: Option<&SavedFilter>) -> Result<verger::Filter> {
        let mut filter = self.session.filter(&self.source, self.query.as_deref(), &self.name)?;
        saved.map_or(Ok(()), |saved| filter.restore(saved))?;
        Ok(filter)
    }
}

/// The seed of the filter that wrote a checkpoint.
#[pyfunction]
pub fn checkpoint_seed(py: Python, text: &str, place: &str) -> PyResult<u64> {
    Ok(SavedFilter::parse(&Source::new(place, text)).or_raise(py)?.seed())
}

impl Filter {
    pub fn start(
        py: Python,
        program: &Program,
        call: Call,
        name: String,
        saved: Option<Arc<Source>>,
    ) -> PyResult<Filter> {
        let (source, query) = (program.source.clone(), program.query.clone());
        let (origin, filter) = call.finish(py, || {
            if !matches!(call.settings.options.backend, Backend::Auto | Backend::Marginal | Backend::Smc) {
                return Err(Fault::new("a filter needs --backend marginal or smc, which take a row at a time"));
            }
            let origin = Origin { session: call.session()?, source, query, name };
            let filter = origin.start(saved.as_ref().map(SavedFilter::parse).transpose()?.as_ref())?;
            Ok((origin, filter))
        })?;
        let (program, data) = (program.spellings.clone(), call.spellings());
        Ok(Filter { running: Some(filter).into(), origin, program, data, watch: call.watch })
    }

    fn with_running<T>(&self, work: impl FnOnce(&mut verger::Filter) -> Result<T>) -> Result<T> {
        let mut running = self.lock()?;
        work(running.as_mut().ok_or_else(finished)?).map_err(|fault| self.origin.session.explain(fault))
    }

    fn lock(&self) -> Result<MutexGuard<'_, Option<verger::Filter>>> {
        self.running.lock().map_err(|_| Fault::new("the filter has met a bug, and cannot go on"))
    }

    fn take(&self, filter: &mut verger::Filter, row: &Datum) -> Result<verger::Answer> {
        let had_ended = filter.has_ended();
        let predictions = filter.step_checked(row);
        let was_stopped = self.watch.resume();
        if !had_ended
            && (predictions.is_err() || was_stopped)
            && let Ok(again) = filter.save().and_then(|saved| self.origin.start(Some(&saved)))
        {
            *filter = again;
        }
        Ok(self.answer(predictions?, filter.status()))
    }

    fn answer(&self, predictions: Vec<Prediction>, status: &Status) -> verger::Answer {
        let (options, mut answer) = (self.origin.session.options(), verger::Answer::default());
        answer.backend = if options.backend == Backend::Auto { Backend::Marginal } else { options.backend };
        (answer.seed, answer.lag, answer.filtering) = (options.seed, options.lag, true);
        (answer.exact, answer.log_evidence) = (status.exact, Some(status.log_evidence));
        (answer.predictions, answer.warnings) = (predictions, status.warnings.clone());
        answer
    }
}

fn finished() -> Fault {
    Fault::new("the filter has been finished")
}

#[pymethods]
impl Filter {
    fn step(&self, row: &Bound<PyAny>) -> PyResult<Answer> {
        let mut reader = Reader::new(&self.program);
        let value = reader.value(row)?;
        let value = Names(&[&self.program, &self.data, &reader.found]).resolved(&value);
        let work = || self.with_running(|filter| self.take(filter, &value));
        self.watch.run(row.py(), Thread::Callers, work, |_| false).map(Answer::of)
    }

    /// The rows so far, whether it is exact, and its log evidence.
    fn status(&self, py: Python) -> PyResult<(u64, bool, f64)> {
        let status = detached(py, || self.with_running(|filter| Ok(filter.status().clone())))?;
        Ok((status.rows, status.exact, status.log_evidence))
    }

    fn checkpoint(&self, py: Python) -> PyResult<String> {
        detached(py, || self.with_running(|filter| Ok(filter.save()?.text().to_owned())))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.with_running(|filter| filter.save()?.write(&path)))
    }

    fn finish(&self, py: Python) -> PyResult<Answer> {
        let work = || self.lock()?.take().ok_or_else(finished)?.finish();
        self.watch.run(py, Thread::Own, work, |answer| answer.interrupted).map(Answer::of)
    }
}
