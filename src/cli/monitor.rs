//! Follows the work from the terminal: Ctrl-C, a progress bar, and predictions that are printed as they become final.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use verger::report::write_json_line;
use verger::{Prediction, Watcher};

use super::failure::{Failure, Outcome};
pub use super::signals::interrupted;
use super::terminal;

/// Work that ends sooner shows no bar.
const PATIENCE: Duration = Duration::from_secs(1);

/// The unit that a bar counts, and whether it knows how many there are.
type Counting = (&'static str, bool);

pub struct Monitor {
    /// When to start showing progress, if ever.
    show_from: Option<Instant>,
    bar: Mutex<Option<(ProgressBar, Counting)>>,
    streams: bool,
    prints_left: AtomicIsize,
    output_error: OnceLock<Failure>,
}

impl Monitor {
    /// Watches one piece of work, which Ctrl-C asks to stop.
    pub fn new() -> Monitor {
        let show_from = io::stderr().is_terminal().then(|| Instant::now() + PATIENCE);
        let prints_left = AtomicIsize::new(isize::MAX);
        Monitor { show_from, bar: Mutex::new(None), streams: false, prints_left, output_error: OnceLock::new() }
    }

    /// Also prints each prediction as a line of JSON once it is final, and keeps none.
    pub fn streaming() -> Monitor {
        let monitor = Monitor::new();
        Monitor { show_from: monitor.show_from.filter(|_| !io::stdout().is_terminal()), streams: true, ..monitor }
    }

    /// Shows only the first `most` things that the program prints from now on.
    pub fn limit_prints(&self, most: isize) {
        self.prints_left.store(most, Ordering::Relaxed);
    }

    /// Prints with the bar out of the way. If that fails, the work is asked to stop.
    pub fn output(&self, print: impl FnOnce() -> Outcome) {
        let bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        let printed = match &*bar {
            Some((bar, _)) if !self.streams => bar.suspend(print),
            _ => print(),
        };
        if let Err(failure) = printed {
            _ = self.output_error.set(failure);
        }
    }

    /// Takes the bar off the screen, and gives the reason why something could not be printed, if any.
    pub fn finish(&self) -> Outcome {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.output_error.get().cloned().map_or(Ok(()), Err)
    }
}

impl Watcher for Monitor {
    fn should_stop(&self) -> bool {
        interrupted() || self.output_error.get().is_some()
    }

    fn advance(&self, done: u64, total: Option<u64>, unit: &'static str) {
        let Some(show_from) = self.show_from else { return };
        let mut slot = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        // Work of known length may report its inner steps too.
        if total.is_none()
            && slot.as_ref().is_some_and(|(bar, _)| bar.length().is_some_and(|length| bar.position() < length))
        {
            return;
        }
        let kind = (unit, total.is_some());
        slot.take_if(|(bar, shown)| *shown != kind || total.is_some_and(|total| bar.position() >= total));
        let (bar, _) = slot.get_or_insert_with(|| {
            let template = match total {
                Some(_) => "{bar:20.cyan/dim} {human_pos} of {human_len} {msg}",
                None => "{spinner:.cyan} {human_pos} {msg}",
            };
            let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::hidden().with_style(style.progress_chars("━╸─"));
            (bar.with_message(unit).with_finish(ProgressFinish::AndClear), kind)
        });
        total.inspect(|&total| bar.set_length(total));
        bar.inc(done);
        if bar.is_hidden() && Instant::now() >= show_from {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    fn may_take(&self) -> bool {
        self.streams
    }

    fn take(&self, prediction: Prediction) -> Option<Prediction> {
        if !self.streams {
            return Some(prediction);
        }
        self.output(|| terminal::write_out(|out| write_json_line(out, &prediction)));
        None
    }

    fn print(&self, text: &str) {
        let text = match self.prints_left.fetch_sub(1, Ordering::Relaxed) {
            1.. => text,
            0 => "… every run prints, so the rest is left out\n",
            _ => return,
        };
        self.output(|| {
            terminal::note(text);
            Ok(())
        });
    }
}
