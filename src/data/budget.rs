//! What bounds the loading of a file.

use crate::answer::Watcher;
use crate::fault::{Fault, FaultKind, Result};
use crate::options::Limits;

/// The memory that loading a file may take, and who can stop it.
#[derive(Clone, Copy)]
pub(crate) struct Budget<'a> {
    pub bytes: usize,
    pub watcher: &'a dyn Watcher,
}

impl Default for Budget<'_> {
    fn default() -> Self {
        Budget { bytes: Limits::default().max_memory, watcher: &() }
    }
}

impl Budget<'_> {
    /// Whether the loading of the file called `name` may go on, and hold `bytes`.
    pub fn check(self, name: &str, bytes: usize) -> Result<()> {
        if self.watcher.should_stop() {
            return Err(Fault::interrupted());
        }
        if bytes > self.bytes { Err(too_large(name)) } else { Ok(()) }
    }
}

pub fn too_large(name: &str) -> Fault {
    Fault::of_kind(FaultKind::Limit, format!("{name} needs more memory than the limit allows"))
        .help("raise --max-memory, or read a table a row at a time from standard input, with --data NAME=-")
}
