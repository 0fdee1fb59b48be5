//! What a built-in can reach.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::Stream;
use crate::fault::{Fault, Result};
use crate::value::{Heap, Value};

/// The heap, the run that is calling, and the world outside.
pub struct Context<'a> {
    pub heap: Heap<'a>,
    pub state: RunState,
    pub server: &'a dyn Server,
    /// The work that this run has done, which `--max-steps` bounds. The VM counts calls, rounds and allocation, so
    /// only a built-in that works long and allocates little need add to it.
    pub steps: u64,
    /// What counts against that limit besides, since the run last began or waited: the costs that make some loops' rounds
    /// many times as long as others'. No backend plans its work by these.
    pub surcharge: u64,
}

impl<'a> Context<'a> {
    pub fn new(heap: Heap<'a>, state: RunState, server: &'a dyn Server) -> Context<'a> {
        Context { heap, state, server, steps: 0, surcharge: 0 }
    }

    /// Fails if the caller has asked for a stop. A built-in that may take long calls it now and then.
    pub fn check_stop(&self) -> Result<()> {
        if self.server.should_stop() { Err(Fault::interrupted()) } else { Ok(()) }
    }

    /// Does long `work` that cannot itself listen for a stop. After one, it is left to end on a thread of its own.
    pub fn abandonable<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (sender, result) = mpsc::channel();
        thread::Builder::new().spawn(move || _ = sender.send(work())).map_err(|_| Fault::out_of_memory())?;
        loop {
            match result.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => self.check_stop()?,
                finished => return Ok(finished.expect("the work does not panic")),
            }
        }
    }
}

/// What a run carries besides its stack. It is part of the run's identity.
#[derive(Clone, Copy)]
pub struct RunState {
    /// The map of `store` and `retrieve`. The count of `gensym` is in it too.
    pub store: Value,
    /// A map from each [`crate::value::Tag::Cell`] in use to its content.
    pub cells: Value,
    /// A map from each label to the number of times it was predicted; in an agent, from each feature to its count.
    pub counts: Value,
}

impl RunState {
    pub const EMPTY: RunState = RunState { store: Value::EMPTY_MAP, cells: Value::EMPTY_MAP, counts: Value::EMPTY_MAP };
}

/// What a built-in can ask of the layers above it.
pub trait Server: Sync {
    /// Answers `request` for `arguments`, which lie in `context`'s heap, as does the answer.
    fn serve(&self, request: Request, context: &mut Context, arguments: &[Value]) -> Result<Value>;

    /// Hands on what the program prints.
    fn print(&self, text: &str);

    /// Drops what runs print from now on, or no longer does.
    fn mute(&self, _is_muted: bool) {}

    /// Whether the caller has asked for the work to end.
    fn should_stop(&self) -> bool {
        false
    }

    /// How many queries and agents the run is inside.
    fn depth(&self) -> usize {
        0
    }

    /// What ends a symbol of `gensym`, to keep it apart from those of other inner queries.
    fn gensym_suffix(&self) -> String {
        String::new()
    }

    /// The stream, if one is open.
    fn stream(&self) -> Option<&Stream> {
        None
    }
}

/// The work that built-ins hand to a [`Server`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// `[query, arguments, options, seed or nil]`: the map that `infer` gives. With no seed, nil unless it is exact.
    Infer,
    /// The same, where nothing reads the predictions.
    Evidence,
    /// `[query, arguments, options]`: the distribution of the query's value.
    Conditional,
    /// `[query, arguments, options, seed, number]`: one batch of the maps that `doquery` gives.
    Draws,
    /// `[function]`: whether a call of it may draw, observe or predict.
    HasEffects,
    /// A function on policies.
    Policy(super::PolicyRequest),
    /// `[number, arguments...]`: a function that the host has registered.
    Host,
    /// `[path]`: the data in a file.
    ReadData,
}
