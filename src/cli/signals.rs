//! Ctrl-C, and the signals by which the system enforces its limits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use super::failure::INTERRUPTED;
use super::terminal;

/// How long the work has to notice Ctrl-C.
const GRACE: Duration = Duration::from_millis(800);

static PRESSED: AtomicBool = AtomicBool::new(false);
static NOTICED: AtomicBool = AtomicBool::new(false);
static TERMINATED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// What becomes of work that does not notice Ctrl-C, as when it waits for a pipe.
#[derive(Clone, Copy, PartialEq)]
pub enum Unheeding {
    Ends,
    /// The REPL has definitions to lose.
    GoesOn,
}

/// From now on the first Ctrl-C asks the work to stop, and a second ends the process.
pub fn handle(unheeding: Unheeding) {
    let leave = || std::process::exit(INTERRUPTED.into());
    // Without a handler Ctrl-C still ends the process, only with no answer.
    _ = ctrlc::set_handler(move || {
        if PRESSED.swap(true, Ordering::Relaxed) {
            leave();
        }
        _ = thread::Builder::new().spawn(move || {
            thread::sleep(GRACE);
            match unheeding {
                _ if NOTICED.load(Ordering::Relaxed) || !PRESSED.load(Ordering::Relaxed) => {}
                Unheeding::Ends => leave(),
                Unheeding::GoesOn => terminal::note("\rnote: stopping after this step; Ctrl-C again leaves the REPL\n"),
            }
        });
    });
    #[cfg(unix)]
    handle_limits();
}

#[cfg(unix)]
fn handle_limits() {
    use signal_hook::consts::{SIGABRT, SIGXFSZ};
    use signal_hook::flag;

    let always = Arc::new(AtomicBool::new(true));
    // With any handler, a write past `ulimit -f` fails like any other.
    _ = flag::register(SIGXFSZ, always.clone());
    // The limit on memory comes first for all that is counted. If some other allocation is refused, Rust says so and
    // aborts, and this makes that the status of a limit.
    if super::memory::address_limit().is_some() {
        _ = flag::register_conditional_shutdown(SIGABRT, 1, always);
    }
}

/// From now on the first SIGTERM asks the work to stop as Ctrl-C does, and a second ends the process.
pub fn stop_when_terminated() {
    #[cfg(unix)]
    {
        use signal_hook::consts::SIGTERM;
        _ = signal_hook::flag::register_conditional_shutdown(
            SIGTERM,
            super::failure::TERMINATED.into(),
            TERMINATED.clone(),
        );
        _ = signal_hook::flag::register(SIGTERM, TERMINATED.clone());
    }
}

pub fn terminated() -> bool {
    TERMINATED.load(Ordering::Relaxed)
}

/// Whether Ctrl-C was pressed since [`forget_interruption`], or the process has been asked to terminate.
pub fn interrupted() -> bool {
    let pressed = PRESSED.load(Ordering::Relaxed);
    if pressed {
        NOTICED.store(true, Ordering::Relaxed);
    }
    pressed || terminated()
}

pub fn forget_interruption() {
    PRESSED.store(false, Ordering::Relaxed);
    NOTICED.store(false, Ordering::Relaxed);
}
