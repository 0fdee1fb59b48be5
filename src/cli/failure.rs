//! Why a command ended without its whole answer, and the exit status that says so.

use std::io;

use verger::{Fault, FaultKind};

use super::{memory, signals, terminal};

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub enum Failure {
    /// The program or its data is wrong, or a file cannot be read or written.
    Fault(Fault),
    /// The faults have been shown already.
    Reported,
    /// The call is wrong.
    Usage(String),
    /// Ctrl-C.
    Interrupted,
    /// Nobody reads the output any more, which is no error.
    OutputClosed,
}

impl Failure {
    /// Says what went wrong on standard error.
    pub fn report(&self) -> u8 {
        match self {
            Failure::Fault(fault) => {
                terminal::show_fault(fault);
                if fault.kind == FaultKind::Limit {
                    memory::tell_if_lowered();
                }
                1
            }
            Failure::Reported => 1,
            Failure::Usage(message) => {
                terminal::show_fault(&Fault::new(message));
                2
            }
            Failure::Interrupted if signals::terminated() => TERMINATED,
            Failure::Interrupted => INTERRUPTED,
            Failure::OutputClosed => 0,
        }
    }
}

/// The shells' status for a process that Ctrl-C ended, and for one that SIGTERM did.
pub const INTERRUPTED: u8 = 130;
pub const TERMINATED: u8 = 143;

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Failure {
        if fault.kind == FaultKind::Interrupted { Failure::Interrupted } else { Failure::Fault(fault) }
    }
}

/// A bare I/O error is one of standard output. Errors of files name the file.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Failure::OutputClosed
        } else {
            Failure::Fault(Fault::new(format!("cannot write the output: {error}")))
        }
    }
}
