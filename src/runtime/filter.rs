//! An online filter that its host steps a row at a time.

use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::coroutine::{Coroutine, Port};
use super::server::Execution;
use super::{Controls, Model};
use crate::answer::{Answer, Prediction, Status, Watcher};
use crate::data::CheckedRows;
use crate::datum::Datum;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::{Job, Online, Report, SavedFilter, Turn};
use crate::library::Stream;
use crate::options::Options;
use crate::value::PackedValue;

/// A program whose top level reads rows is compiled again as each of so many arrives, and then as their number doubles.
const EAGER_COMPILATIONS: u64 = 64;

/// A running inference that waits for its next row. [`Session::filter`](crate::Session::filter) starts one.
///
/// It runs on its caller's thread, and only during a call.
pub struct Filter {
    inference: Coroutine<Request, Result<Reply>>,
    stream: Arc<Stream>,
    checked: CheckedRows,
    status: Status,
    /// Set once the program has ended, or has met a fault.
    ending: Option<Result<()>>,
}

enum Request {
    /// The status, and perhaps the predictions that are final.
    Look {
        takes_predictions: bool,
    },
    /// The same, after one more row.
    Advance {
        takes_predictions: bool,
    },
    Save,
    Restore(SavedFilter),
    Finish,
}

enum Reply {
    Turn(Turn, Status, Vec<Prediction>),
    Saved(SavedFilter),
    Answer(Box<Answer>),
}

type Link = Port<Request, Result<Reply>>;
type SharedWatcher = Arc<dyn Watcher + Send>;

impl Model {
    /// Starts a filter on the stream that the model was compiled with, which [`Filter::read`] takes a row at a time.
    ///
    /// `watcher` can stop it, and hears what it prints, but is offered no predictions.
    pub fn filter(self: Arc<Model>, options: &Options, watcher: Arc<dyn Watcher + Send>) -> Result<Filter> {
        let stream = self.resources.stream.clone().ok_or_else(|| Fault::new("the model has no stream"))?;
        Filter::start(stream, move || Ok(self.clone()), options.clone(), watcher)
    }
}

impl Filter {
    /// Runs the model that `compile` gives until it asks for the first row of `stream`.
    pub(crate) fn start(
        stream: Arc<Stream>,
        compile: impl FnMut() -> Result<Arc<Model>> + Send + 'static,
        options: Options,
        watcher: SharedWatcher,
    ) -> Result<Filter> {
        let rows = stream.clone();
        let inference = Coroutine::new(|link| async move {
            let mut request = link.request().await;
            let fault = match serve(&link, &mut request, &rows, compile, &options, &*watcher).await {
                Ok(answer) => return link.reply(Ok(Reply::Answer(Box::new(answer)))),
                Err(fault) => fault,
            };
            loop {
                link.reply(Err(fault.clone()));
                link.request().await;
            }
        });
        let mut filter =
            Filter { inference, stream, checked: CheckedRows::default(), status: Status::default(), ending: None };
        filter.turn(Request::Look { takes_predictions: false }).map(|_| filter)
    }

    /// Gives the program its next row, converted as by [`Datum::from_serde`], and returns the predictions that are then
    /// final. Each is conditioned on the observations before it, and under [`Options::lag`] on so many later rows. After a
    /// fault of the program's, every step gives that fault.
    pub fn step(&mut self, row: &(impl Serialize + ?Sized)) -> Result<Vec<Prediction>> {
        self.step_datum(Datum::from_serde(row)?)
    }

    /// As [`Filter::step`], for a row that is a datum already.
    pub fn step_datum(&mut self, row: Datum) -> Result<Vec<Prediction>> {
        self.step_value(PackedValue::of(|heap| heap.adopt(&row)))
    }

    /// As [`Filter::step_datum`], with the checks that a row of JSON Lines gets.
    pub fn step_checked(&mut self, row: &Datum) -> Result<Vec<Prediction>> {
        let row = self.checked.value(row, self.status.rows + 1)?;
        self.step_value(row)
    }

    fn step_value(&mut self, row: PackedValue) -> Result<Vec<Prediction>> {
        if let Some(ending) = &self.ending {
            return ending.clone().and(Err(Fault::new("the program has ended, and takes no more rows")));
        }
        self.stream.push(row);
        Ok(self.turn(Request::Advance { takes_predictions: true })?.1)
    }

    /// Takes the next row of the stream that its model was compiled with, unless a wait for that is interrupted.
    ///
    /// The predictions that are then final are added to `predictions`. With none, they stay for [`Filter::finish`].
    pub fn read(&mut self, predictions: Option<&mut Vec<Prediction>>) -> Result<Turn> {
        let (turn, made) = self.turn(Request::Advance { takes_predictions: predictions.is_some() })?;
        predictions.into_iter().zip([made]).for_each(|(predictions, made)| predictions.extend(made));
        Ok(turn)
    }

    /// The predictions that are final, and that no step has returned. Before the first row, those that come before it.
    pub fn take_predictions(&mut self) -> Result<Vec<Prediction>> {
        Ok(self.turn(Request::Look { takes_predictions: true })?.1)
    }

    /// How many rows it has answered, its log evidence, whether that is exact, and the warnings of the last row.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Whether it takes no more rows, since the program has ended or has met a fault.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// A checkpoint. After a fault, it is that of the rows before the one that met it.
    ///
    /// It fails if the states hold something that is no plain data, such as a policy. So save once before the first row.
    pub fn save(&mut self) -> Result<SavedFilter> {
        let Reply::Saved(saved) = self.inference.call(Request::Save)? else {
            unreachable!("the reply fits the request")
        };
        Ok(saved)
    }

    /// Has a filter that has taken no row go on from `saved`, with the row that follows [`SavedFilter::rows`].
    ///
    /// A checkpoint of another program, of other inputs or of another lag is refused.
    pub fn restore(&mut self, saved: &SavedFilter) -> Result<()> {
        self.turn(Request::Restore(saved.clone())).map(drop)
    }

    /// Ends the rows. The answer has the log evidence, and the predictions that no step has returned.
    pub fn finish(mut self) -> Result<Answer> {
        self.stream.end();
        while self.read(None)? != Turn::Ended {}
        let Reply::Answer(answer) = self.inference.call(Request::Finish)? else {
            unreachable!("the reply fits the request")
        };
        Ok(*answer)
    }

    fn turn(&mut self, request: Request) -> Result<(Turn, Vec<Prediction>)> {
        if let Some(Err(fault)) = &self.ending {
            return Err(fault.clone());
        }
        let reply = self.inference.call(request).inspect_err(|fault| self.ending = Some(Err(fault.clone())))?;
        let Reply::Turn(turn, status, predictions) = reply else { unreachable!("the reply fits the request") };
        self.status = status;
        self.ending = (turn == Turn::Ended).then_some(Ok(()));
        Ok((turn, predictions))
    }
}

/// Replies to `request` and those that follow, but for the last, which gets what this gives.
async fn serve(
    link: &Link,
    request: &mut Request,
    stream: &Stream,
    mut compile: impl FnMut() -> Result<Arc<Model>>,
    options: &Options,
    watcher: &dyn Watcher,
) -> Result<Answer> {
    let started = Instant::now();
    let model = loop {
        match compile() {
            Err(fault) if fault.kind == FaultKind::Starved => {}
            model => break model?,
        }
        let rows = stream.shown();
        for _ in 0..if rows < EAGER_COMPILATIONS { 1 } else { rows } {
            if stream.length().is_none() {
                *request = hold(link, request, Turn::Waiting, "a filter whose top level reads rows").await;
            }
        }
    };
    let recompiled = model.recompiled(&model.recipe(options))?;
    let execution = model.execution(&recompiled, Controls { options, watcher });
    let means = execution.means();
    let server = means.server(&execution);
    let (job, mut report) = (server.job(&means), Report::default());
    if Online::is_for(&job)? {
        answer_rows(link, request, &model, &execution, &job, &mut report).await?;
    } else {
        // Any other backend reads the rows for itself.
        while !matches!(request, Request::Finish) {
            let turn = if stream.length().is_some() { Turn::Ended } else { Turn::Waiting };
            *request = hold(link, request, turn, "this backend").await;
        }
        crate::infer::run(&job, &mut report)?;
    }
    execution.complete(&mut report.answer);
    Ok(model.answer(report, options, &(), started))
}

/// Replies to a `request` that the filter called `who` can do nothing about yet, and gives the next.
async fn hold(link: &Link, request: &Request, turn: Turn, who: &str) -> Request {
    link.reply(match request {
        Request::Save | Request::Restore(_) => Err(Fault::new(format!("{who} has no checkpoints"))),
        _ => Ok(Reply::Turn(turn, Status::default(), Vec::new())),
    });
    link.request().await
}

/// Replies to requests until one asks for the answer, which is then in `report`.
async fn answer_rows<'a>(
    link: &Link,
    request: &mut Request,
    model: &Model,
    execution: &Execution<'_>,
    job: &'a Job<'a>,
    report: &mut Report,
) -> Result<()> {
    let mut online = Online::start(job, report)?;
    let (mut digest, mut inner_warnings) = (None, 0);
    let mut reply = |turn: Turn, online: &mut Online, report: &mut Report, takes_predictions: bool| {
        let mut warnings = take(&mut online.status.warnings);
        let inner = execution.warnings.list().into_iter().skip(inner_warnings);
        warnings.extend(inner.inspect(|_| inner_warnings += 1));
        let status = Status { warnings, exact: online.status.exact && execution.is_exact(), ..online.status };
        // The next row will most likely have as many.
        let predictions = &mut report.answer.predictions;
        let taken = takes_predictions.then(|| std::mem::replace(predictions, Vec::with_capacity(predictions.len())));
        Reply::Turn(turn, status, taken.unwrap_or_default())
    };
    loop {
        link.reply(match request {
            &mut Request::Look { takes_predictions } => {
                Ok(reply(online.turn(), &mut online, report, takes_predictions))
            }
            &mut Request::Advance { takes_predictions } => {
                online.take_row(report).map(|turn| reply(turn, &mut online, report, takes_predictions))
            }
            Request::Save => online.save(digest.get_or_insert_with(|| model.digest(job.options))).map(Reply::Saved),
            Request::Restore(saved) => {
                online.restore(saved, digest.get_or_insert_with(|| model.digest(job.options))).map(|()| {
                    report.answer.predictions.clear();
                    reply(online.turn(), &mut online, report, false)
                })
            }
            Request::Finish => return online.finish(report),
        });
        *request = link.request().await;
    }
}
