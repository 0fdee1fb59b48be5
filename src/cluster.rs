//! Sharing one inference among processes, which may be on other machines.
//!
//! An inference is a function of its model, its options and its seed, so a worker needs none of the coordinator's state.
//! It makes the same call, and is told the outcome of each *stage* that is over. At the next stage it does one part, such
//! as a chain, and stops. A task can therefore be sent anywhere, and be done again if its worker is lost.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bincode::{Decode, Encode};

use crate::bytes::{from_bytes, to_bytes};
use crate::fault::{Fault, FaultKind, Result};

/// What takes tasks to workers.
pub trait Executor: Send + Sync {
    /// The [`Cluster::reply`] to each task, in order. After a call to stop, those that are not finished have none.
    fn map(&self, tasks: Vec<Vec<u8>>) -> Vec<Option<Vec<u8>>>;
}

/// One process's place in one call of `infer`, `fit` or `compare`. The call's [`Watcher`](crate::Watcher) lends it.
pub struct Cluster {
    role: Role,
    state: Mutex<State>,
}

enum Role {
    Coordinator(Box<dyn Executor>),
    Worker { request: Vec<u8> },
}

/// The bytes of a stage's result, or the kind of its fault, which is all that the course of an inference depends on.
type Outcome = Result<Vec<u8>, FaultKind>;

#[derive(Default)]
struct State {
    outcomes: Vec<Outcome>,
    /// How many of those this process has come past.
    passed: usize,
    is_in_stage: bool,
    /// A worker's own part, once it has been done.
    part: Option<Outcome>,
    /// What runs have noted on the side: a worker's own, or those that the coordinator has yet to take in.
    notes: Vec<Vec<u8>>,
}

/// Has workers do some requests. After a call to stop, those that are not finished have no part.
pub(crate) type Ask<'a, Request, Part> = &'a dyn Fn(Vec<Request>) -> Result<Vec<Option<Part>>>;

impl Cluster {
    /// The place of the process that wants the answer.
    pub fn coordinator(executor: impl Executor + 'static) -> Cluster {
        Cluster { role: Role::Coordinator(Box::new(executor)), state: Mutex::default() }
    }

    /// The place of a process that has been sent `task`. It makes the coordinator's call, whose result means nothing, and
    /// then sends the [`Cluster::reply`].
    pub fn worker(task: &[u8]) -> Result<Cluster> {
        let (outcomes, request) = from_bytes(task)?;
        Ok(Cluster { role: Role::Worker { request }, state: Mutex::new(State { outcomes, ..State::default() }) })
    }

    /// What a worker sends back, unless its call has ended before it came to its part.
    pub fn reply(&self) -> Option<Vec<u8>> {
        let state = self.state();
        state.part.as_ref().map(|part| to_bytes(&(part, &state.notes)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a stage may begin. The work within one stays in its process.
    pub(crate) fn is_free(&self) -> bool {
        !self.state().is_in_stage
    }

    /// Gives what `coordinate` makes of the parts that it asks for, each of which is what `perform` makes of a request.
    pub(crate) fn stage<Request, Part, Whole>(
        &self,
        perform: impl Fn(Request) -> Result<Part>,
        coordinate: impl FnOnce(Ask<Request, Part>) -> Result<Whole>,
    ) -> Result<Whole>
    where
        Request: Encode + Decode<()>,
        Part: Encode + Decode<()>,
        Whole: Encode + Decode<()>,
    {
        let mut state = self.state();
        state.passed += 1;
        match state.outcomes.get(state.passed - 1) {
            Some(Ok(whole)) => return from_bytes(whole),
            Some(&Err(kind)) => return Err(Fault::of_kind(kind, "an earlier stage has failed")),
            None if state.part.is_some() => return Err(Fault::interrupted()),
            None => state.is_in_stage = true,
        }
        drop(state);
        let whole = match &self.role {
            Role::Coordinator(executor) => {
                let whole = coordinate(&|requests| self.ask(&**executor, requests, &perform));
                self.state().outcomes.push(outcome(&whole));
                whole
            }
            Role::Worker { request } => {
                let part = outcome(&from_bytes(request).and_then(perform));
                self.state().part = Some(part);
                Err(Fault::interrupted())
            }
        };
        self.state().is_in_stage = false;
        whole
    }

    /// A stage whose parts are numbered.
    pub(crate) fn map<Part: Encode + Decode<()>>(
        &self,
        count: usize,
        perform: impl Fn(usize) -> Result<Part>,
    ) -> Result<Vec<Option<Part>>> {
        self.stage(perform, |ask| ask((0..count).collect()))
    }

    /// A stage with no parts: the coordinator does the `work`, and workers are told its result.
    pub(crate) fn once<Whole: Encode + Decode<()>>(&self, work: impl FnOnce() -> Result<Whole>) -> Result<Whole> {
        self.stage(|()| Ok(()), |_| work())
    }

    fn ask<Request: Encode, Part: Decode<()>>(
        &self,
        executor: &dyn Executor,
        requests: Vec<Request>,
        perform: impl Fn(Request) -> Result<Part>,
    ) -> Result<Vec<Option<Part>>> {
        let tasks = requests.iter().map(|request| to_bytes(&(&self.state().outcomes, to_bytes(request)))).collect();
        let read = |(request, reply): (Request, Option<Vec<u8>>)| {
            let Some(reply) = reply else { return Ok(None) };
            let (part, notes): (Outcome, Vec<Vec<u8>>) = from_bytes(&reply)?;
            self.state().notes.extend(notes);
            // A fault points into this process's program and data, so it is met again here.
            part.map_or_else(|_| perform(request), |part| from_bytes(&part)).map(Some)
        };
        let replies = executor.map(tasks);
        requests.into_iter().zip(replies).map(read).collect()
    }

    /// Hands a worker's `own` notes to the coordinator, and gives the coordinator those that have arrived.
    pub(crate) fn exchange<Notes: Encode + Decode<()>>(&self, own: impl FnOnce() -> Notes) -> Result<Vec<Notes>> {
        let mut state = self.state();
        match self.role {
            Role::Coordinator(_) => state.notes.drain(..).map(|notes| from_bytes(&notes)).collect(),
            Role::Worker { .. } => {
                let has_done_part = state.part.is_some();
                state.notes.extend(has_done_part.then(|| to_bytes(&own())));
                Ok(Vec::new())
            }
        }
    }
}

fn outcome(result: &Result<impl Encode>) -> Outcome {
    result.as_ref().map(to_bytes).map_err(|fault| fault.kind)
}
