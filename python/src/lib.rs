//! The native half of the Python package. It converts values, and leaves all inference to the `verger` crate.

#[cfg(panic = "abort")]
compile_error!("a panic must not end the interpreter: build with `--profile wheel`, and not `--release`");

mod answer;
mod arrays;
mod decisions;
mod draws;
mod faults;
mod filter;
mod inputs;
mod names;
mod options;
mod posterior;
mod program;
mod values;
mod watch;

use std::any::Any;
use std::cell::RefCell;
use std::ffi::OsString;

use pyo3::prelude::*;

thread_local!(static HELD_FOR_FORK: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) });

/// Runs the `verger` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| verger::cli::main(arguments))
}

#[pyfunction]
fn before_fork() {
    HELD_FOR_FORK.set(Some(Box::new(verger::before_fork())));
}

#[pyfunction]
fn after_fork() {
    HELD_FOR_FORK.take();
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::answer::{Answer, Comparison};
    #[pymodule_export]
    use crate::decisions::Policy;
    #[pymodule_export]
    use crate::filter::{Filter, checkpoint_seed};
    #[pymodule_export]
    use crate::inputs::Inputs;
    #[pymodule_export]
    use crate::posterior::Posterior;
    #[pymodule_export]
    use crate::program::Program;
    #[pymodule_export]
    use crate::{after_fork, before_fork, command};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
