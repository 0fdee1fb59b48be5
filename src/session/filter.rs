//! An online filter that a host steps a row at a time.
//!
//! Inference asks for rows as it needs them, so it runs on a thread of its own and waits there between steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use serde::Serialize;

use super::Session;
use crate::answer::{Answer, Prediction, Watcher};
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::source::Source;
use crate::waiting::briefly;

/// As much as a program's main thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// A running inference that waits for its next row. [`Session::filter`] starts one.
pub struct Filter {
    /// Dropping it ends the stream.
    rows: Option<Sender<Datum>>,
    events: Receiver<Event>,
    /// The predictions that the host has yet to be given.
    ready: Vec<Prediction>,
    /// How the inference ended, once it has.
    ending: Option<Result<Answer>>,
    abandoned: Arc<AtomicBool>,
    worker: Option<JoinHandle<()>>,
}

enum Event {
    Predicted(Prediction),
    Waiting,
    Ended(Result<Answer>),
}

/// Hands each final prediction to the filter, and the rest to the session's own watcher.
struct Relay {
    events: Sender<Event>,
    abandoned: Arc<AtomicBool>,
    watcher: Arc<dyn Watcher + Send>,
}

impl Watcher for Relay {
    fn should_stop(&self) -> bool {
        self.abandoned.load(Ordering::Relaxed) || self.watcher.should_stop()
    }

    fn take(&self, prediction: Prediction) -> Option<Prediction> {
        _ = self.events.send(Event::Predicted(prediction));
        None
    }

    fn print(&self, text: &str) {
        self.watcher.print(text);
    }
}

impl Session {
    /// Compiles `source` as [`Session::compile`] does, with `name` bound to the rows that [`Filter::step`] will give,
    /// and starts filtering under the session's options.
    ///
    /// ```
    /// # use verger::{Options, Session, Source};
    /// let program = "(defquery door [readings]
    ///                  (reduce (fn [was-open seen]
    ///                            (let [open (sample (flip (if was-open 0.8 0.2)))]
    ///                              (observe (flip (if open 0.9 0.1)) seen)
    ///                              (predict :open open)
    ///                              open))
    ///                          false readings))";
    /// let mut filter = Session::new(Options::default()).filter(&Source::new("door.ppl", program), None, "readings")?;
    /// let open = filter.step(&true)?[0].mean.unwrap();
    /// assert!((open - 0.18 / 0.26).abs() < 1e-12);
    /// # Ok::<(), verger::Fault>(())
    /// ```
    pub fn filter(&self, source: &Arc<Source>, query: Option<&str>, name: &str) -> Result<Filter> {
        let ((rows, arrivals), (sender, events), abandoned) = (channel(), channel(), Arc::new(AtomicBool::new(false)));
        let relay = Relay { events: sender.clone(), abandoned: abandoned.clone(), watcher: self.watcher.clone() };
        let mut session = self.clone();
        session.options.filtering = true;
        let next_row = move || sender.send(Event::Waiting).ok().and_then(|()| receive(&arrivals)).map(Ok);
        session.bind_stream(name, std::iter::from_fn(next_row));
        let (source, query) = (source.clone(), query.map(String::from));
        let work = move || {
            let answer =
                session.compile(&source, query.as_deref()).and_then(|model| model.infer(&session.options, &relay));
            _ = relay.events.send(Event::Ended(answer));
        };
        let worker = thread::Builder::new().name("verger filter".into()).stack_size(STACK_BYTES).spawn(work);
        let worker = worker.map_err(|error| Fault::new(format!("cannot start the filter's thread: {error}")))?;
        let mut filter =
            Filter { rows: Some(rows), events, ready: Vec::new(), ending: None, abandoned, worker: Some(worker) };
        filter.wait().map(|()| filter)
    }
}

impl Filter {
    /// Gives the program its next row, converted as by [`Datum::from_serde`], and returns the predictions that it then
    /// makes. Each is conditioned on the observations before it. After a fault of the program's, every step gives that
    /// fault.
    pub fn step(&mut self, row: &(impl Serialize + ?Sized)) -> Result<Vec<Prediction>> {
        self.step_datum(Datum::from_serde(row)?)
    }

    /// As [`Filter::step`], for a row that is a datum already.
    pub fn step_datum(&mut self, row: Datum) -> Result<Vec<Prediction>> {
        if let Some(ending) = &self.ending {
            return Err(ending
                .as_ref()
                .err()
                .cloned()
                .unwrap_or_else(|| Fault::new("the program has ended, and takes no more rows")));
        }
        self.rows.iter().for_each(|rows| _ = rows.send(row.clone()));
        self.wait()?;
        Ok(std::mem::take(&mut self.ready))
    }

    /// Ends the rows. The answer has the log evidence, and the predictions that no step has returned.
    pub fn finish(mut self) -> Result<Answer> {
        self.rows = None;
        loop {
            if let Some(ending) = self.ending.take() {
                let mut answer = ending?;
                answer.predictions.splice(..0, self.ready.drain(..));
                return Ok(answer);
            }
            self.wait()?;
        }
    }

    /// Gathers predictions until the inference asks for a row or ends.
    fn wait(&mut self) -> Result<()> {
        loop {
            // The channel closes without a word only if a host's function has panicked.
            let lost = || Event::Ended(Err(Fault::new("the filter's thread has panicked")));
            match receive(&self.events).unwrap_or_else(lost) {
                Event::Predicted(prediction) => self.ready.push(prediction),
                Event::Waiting => return Ok(()),
                Event::Ended(ending) => return self.ending.insert(ending).as_ref().map(drop).map_err(Clone::clone),
            }
        }
    }
}

fn receive<T>(channel: &Receiver<T>) -> Option<T> {
    briefly(|| channel.try_recv().ok()).or_else(|| channel.recv().ok())
}

impl Drop for Filter {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.rows = None;
        self.worker.take().into_iter().for_each(|worker| _ = worker.join());
    }
}
