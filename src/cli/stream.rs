//! `verger run` as a filter in service: a row in, its predictions out, and a checkpoint now and then.

use std::io::{self, Write};
use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, ValueHint};
use verger::report::{self, Look, WithStatus};
use verger::{Answer, Backend, Filter, OnImpossible, Options, Prediction, SavedFilter, Status, Turn, Warning, Wording};

use super::failure::{Failure, Outcome};
use super::files::OutputFile;
use super::flags::whole;
use super::inputs::Compiled;
use super::monitor::{Monitor, interrupted};
use super::{signals, terminal};

/// While rows come faster than they are answered, their lines wait no longer than this to be written together.
const FLUSH_INTERVAL: Duration = Duration::from_millis(2);
/// The least time between two checkpoints, and how many times as long as one takes to write that time is at least.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(200);
const INTERVAL_PER_WRITE: u32 = 20;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Streams")]
pub struct StreamFlags {
    /// Condition each prediction on the next N rows too, and print it then
    #[arg(long, value_name = "N", value_parser = whole, conflicts_with_all = ["best", "draws"])]
    lag: Option<usize>,
    /// Start from this file if there is one, and write it now and then, and at the end, a fault, SIGINT or SIGTERM
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["best", "draws"])]
    pub checkpoint: Option<PathBuf>,
    /// What becomes of a row that no run can explain; skip counts it as unobserved, with a warning
    #[arg(long, value_enum, value_name = "WHAT", default_value_t)]
    on_impossible: OnImpossible,
}

impl StreamFlags {
    /// `options`, with these flags.
    pub fn added_to(&self, options: Options) -> Options {
        let StreamFlags { lag, on_impossible, .. } = *self;
        Options { lag, filtering: options.filtering || lag.is_some(), on_impossible, ..options }
    }

    /// Checks that the flags have what they need, and says whether the run is a filter that answers a row at a time.
    pub fn check(&self, options: &Options, has_stream: bool) -> Outcome<bool> {
        let is_population =
            matches!(options.backend, Backend::Auto | Backend::Marginal | Backend::Smc) && !options.best;
        let given = [
            ("--checkpoint", self.checkpoint.is_some()),
            ("--lag", self.lag.is_some()),
            ("--on-impossible skip", options.on_impossible == OnImpossible::Skip),
        ];
        let needs = |what| {
            let flag = given.iter().find(|flag| flag.1);
            flag.map_or(Ok(false), |(flag, _)| Err(Failure::Usage(format!("{flag} needs {what}"))))
        };
        match options.filtering {
            _ if !has_stream => needs("a stream: give the rows with --data NAME=-"),
            _ if !is_population => needs("--backend marginal or smc, which take a row at a time, and no --best"),
            false if self.checkpoint.is_some() => needs("--filtering or --lag"),
            // Checks are of whole runs, and inference refuses them on a stream.
            filtering => Ok(filtering && options.predictive.is_none() && !options.loo),
        }
    }

    /// The checkpoint to start from, if there is one.
    pub fn saved(&self) -> Outcome<Option<SavedFilter>> {
        let Some(path) = self.checkpoint.as_deref().filter(|path| path.is_file()) else { return Ok(None) };
        // An empty file is what `mktemp` leaves, and is never a checkpoint that was cut short.
        if path.metadata().is_ok_and(|found| found.len() == 0) {
            terminal::note("note: the checkpoint is an empty file, so the filter starts with row 1\n");
            return Ok(None);
        }
        Ok(Some(SavedFilter::read(path)?))
    }
}

/// A filter on standard input.
pub struct Service {
    filter: Filter,
    /// None if the predictions stay in the answer.
    lines: Option<Lines>,
    checkpoints: Option<Checkpoints>,
}

/// The lines of JSON that have yet to be written.
struct Lines {
    text: Vec<u8>,
    flushed: Instant,
    /// One of each kind that has gone out.
    warnings: Vec<Warning>,
}

struct Checkpoints {
    file: OutputFile,
    /// The rows of the last one, and when the next may be written.
    rows: u64,
    due: Instant,
}

impl Service {
    /// Starts from `saved`, if there is one. A `checkpoint` is written at once, so that what cannot be is refused.
    pub fn start(
        compiled: &Compiled,
        (options, monitor): (&Options, &Arc<Monitor>),
        (checkpoint, saved): (Option<OutputFile>, Option<SavedFilter>),
        prints_lines: bool,
    ) -> Outcome<Service> {
        if checkpoint.is_some() {
            signals::stop_when_terminated();
        }
        let mut filter =
            compiled.model.clone().filter(options, monitor.clone()).map_err(|fault| compiled.explain(fault))?;
        if let Some(saved) = saved {
            filter.restore(&saved)?;
            terminal::note(&format!("note: going on from the checkpoint, with row {}\n", saved.rows() + 1));
        }
        // The start may have been cut short, and then no checkpoint may pass over it.
        if interrupted() {
            return Err(Failure::Interrupted);
        }
        let lines = prints_lines.then(|| Lines { text: Vec::new(), flushed: Instant::now(), warnings: Vec::new() });
        let checkpoints = checkpoint.map(|file| Checkpoints { file, rows: 0, due: Instant::now() });
        let mut service = Service { filter, lines, checkpoints };
        service.print_start()?;
        service.save()?;
        Ok(service)
    }

    /// What the program has predicted before its first row has to be out before a checkpoint passes over it.
    fn print_start(&mut self) -> Outcome {
        match &mut self.lines {
            Some(lines) => lines.add(&self.filter.take_predictions()?, self.filter.status()),
            None => Ok(()),
        }
    }

    /// Answers each row. Where it has printed lines, the answer has no predictions left, nor the warnings that went out.
    pub fn run(mut self, compiled: &Compiled) -> Outcome<Answer> {
        let outcome = self.answer_rows(compiled);
        // A checkpoint must not pass over lines that nobody has read.
        if !matches!(outcome, Err(Stopped::Output(_))) {
            let saved = self.save();
            if let (Err(failure), Err(_)) = (&saved, &outcome) {
                _ = failure.report();
            } else {
                saved?;
            }
        }
        outcome.map_err(|(Stopped::Output(failure) | Stopped::Fault(failure))| failure)?;
        let mut status = self.filter.status().clone();
        let mut answer = self.filter.finish().map_err(|fault| compiled.explain(fault))?;
        if let Some(mut lines) = self.lines {
            status.warnings.clear();
            // A restart will give these, with the rows that they lack now.
            if self.checkpoints.is_none() || !interrupted() {
                lines.add(&answer.predictions, &status)?;
            }
            lines.flush()?;
            answer.predictions.clear();
            answer
                .warnings
                .retain(|warning| lines.warnings.iter().all(|told| discriminant(told) != discriminant(warning)));
        }
        Ok(answer)
    }

    fn answer_rows(&mut self, compiled: &Compiled) -> Result<(), Stopped> {
        let mut predictions = Vec::new();
        loop {
            let turn = self.filter.read(self.lines.as_ref().map(|_| &mut predictions));
            let turn = turn.map_err(|fault| Stopped::Fault(compiled.explain(fault).into()))?;
            let now = Instant::now();
            if let Some(lines) = &mut self.lines {
                if turn != Turn::Ended || self.checkpoints.is_none() || !interrupted() {
                    lines.add(&predictions, self.filter.status()).map_err(Stopped::Output)?;
                }
                predictions.clear();
                if turn != Turn::Answered || now > lines.flushed + FLUSH_INTERVAL {
                    lines.flush().map_err(Stopped::Output)?;
                }
            }
            if turn == Turn::Ended {
                return Ok(());
            }
            if self.checkpoints.as_ref().is_some_and(|last| now >= last.due && last.rows < self.filter.status().rows) {
                self.save().map_err(Stopped::Output)?;
            }
        }
    }

    /// Writes the lines so far, and then the checkpoint that passes over them.
    fn save(&mut self) -> Outcome {
        self.lines.iter_mut().try_for_each(Lines::flush)?;
        let Some(checkpoints) = &mut self.checkpoints else { return Ok(()) };
        let started = Instant::now();
        let saved = self.filter.save()?;
        checkpoints.file.write(|out| out.write_all(saved.text().as_bytes()))?;
        checkpoints.rows = saved.rows();
        checkpoints.due = Instant::now() + CHECKPOINT_INTERVAL.max(INTERVAL_PER_WRITE * started.elapsed());
        Ok(())
    }
}

/// Why the rows have stopped before their end.
enum Stopped {
    Fault(Failure),
    /// The lines or the checkpoint could not be written.
    Output(Failure),
}

impl Lines {
    /// Adds the `predictions` of one row. Its warnings go into their lines, and to standard error.
    fn add(&mut self, predictions: &[Prediction], status: &Status) -> Outcome {
        for prediction in predictions {
            report::write_json_line(&mut self.text, &WithStatus(prediction, status))?;
        }
        if status.warnings.is_empty() {
            return Ok(());
        }
        self.flush()?;
        let sentence = |warning: &Warning| match warning {
            Warning::RowsSkipped { .. } | Warning::ParticlesCollapsed { .. } | Warning::DataLost { .. } => {
                Wording::CommandLine.sentence(warning)
            }
            _ => format!("at row {}, {}", status.rows, Wording::CommandLine.sentence(warning)),
        };
        let sentences = Vec::from_iter(status.warnings.iter().map(sentence));
        terminal::note(&report::warnings(&sentences, Look { colour: true, ..terminal::look() }));
        self.warnings.retain(|told| status.warnings.iter().all(|warning| discriminant(told) != discriminant(warning)));
        self.warnings.extend(status.warnings.iter().cloned());
        Ok(())
    }

    fn flush(&mut self) -> Outcome {
        if !self.text.is_empty() {
            let mut out = io::stdout().lock();
            out.write_all(&self.text).and_then(|()| out.flush())?;
            self.text.clear();
        }
        self.flushed = Instant::now();
        Ok(())
    }
}

/// Prints the lines of an `answer` that came only once the rows had ended, and leaves it without its predictions.
pub fn print_at_end(answer: &mut Answer) -> Outcome {
    let mut status = Status::default();
    // A chain has no evidence, which JSON then gives as null.
    (status.exact, status.log_evidence) = (answer.exact, answer.log_evidence.unwrap_or(f64::NAN));
    let mut predictions = answer.predictions.drain(..);
    terminal::write_out(|out| predictions.try_for_each(|one| report::write_json_line(out, &WithStatus(&one, &status))))
}
