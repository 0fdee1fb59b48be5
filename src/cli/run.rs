//! `verger run`, `verger fit` and `verger simulate`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueHint};
use verger::data::read_source;
use verger::report::{self, Look};
use verger::{Answer, Model, Options, Source, Wording};

use super::failure::{Failure, Outcome};
use super::files::OutputFile;
use super::flags::{CheckFlags, EngineFlags, Format, InferenceFlags, Only, Restarts};
use super::inputs::Program;
use super::monitor::{Monitor, interrupted};
use super::stream::{self, Service, StreamFlags};
use super::terminal;
use super::truth::{Columns, Truth};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    inference: InferenceFlags,
    #[command(flatten)]
    checks: CheckFlags,
    #[command(flatten)]
    stream: StreamFlags,
    /// The shape of the answer; jsonl prints each prediction as soon as it is final
    #[arg(long, short, value_enum, default_value_t, help_heading = "Output")]
    format: Format,
    /// Write equally weighted joint draws, as CSV for pandas, ArviZ or R; not with --filtering
    #[arg(long, conflicts_with = "filtering", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Output")]
    draws: Option<PathBuf>,
    /// Write a page of plots that works offline
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath, help_heading = "Output")]
    report: Option<PathBuf>,
    /// Score the prediction of this name against a column of true labels in the data; may be repeated
    #[arg(long, value_name = "[LABEL=]COLUMN", value_parser = Truth::parse, help_heading = "Output")]
    truth: Vec<Truth>,
}

#[derive(Args)]
pub struct Fit {
    #[command(flatten)]
    run: Run,
    #[command(flatten)]
    restarts: Restarts,
}

impl Fit {
    pub fn execute(self) -> Outcome {
        self.run.answer_by(Some(self.restarts.count))
    }
}

impl Run {
    pub fn execute(self) -> Outcome {
        self.answer_by(None)
    }

    /// With a number of `restarts`, it fits the program's parameters first.
    fn answer_by(self, restarts: Option<usize>) -> Outcome {
        let options = self.stream.added_to(self.checks.added_to(self.inference.options())?);
        let mut options = Options { draws: self.draws.is_some(), ..options };
        let has_stream = self.program.inputs.streams();
        let is_online = self.stream.check(&options, has_stream && restarts.is_none())?;
        let saved = self.stream.saved()?;
        if let (Some(saved), None) = (&saved, self.inference.engine.seed) {
            options.seed = saved.seed();
        }
        let prints_lines = self.format == Format::Jsonl && self.report.is_none() && self.truth.is_empty();
        let monitor =
            Arc::new(if prints_lines && (is_online || !has_stream) { Monitor::streaming() } else { Monitor::new() });
        let source = read_source(&self.program.file)?;
        let session = self.program.inputs.session(&options, &monitor)?;
        let columns = Columns::of(&session, &self.truth, self.report.is_some())?;
        let compiled = self.program.compile_in(session, source)?;
        let draws = self.draws.as_deref().map(|path| OutputFile::new(path, compiled.files())).transpose()?;
        let taken = || compiled.files().into_iter().chain(self.draws.clone());
        let page = self.report.as_deref().map(|path| OutputFile::new(path, taken())).transpose()?;
        let checkpoint = |path| OutputFile::new(path, taken().chain(self.report.clone()))?.replaced();
        let checkpoint = self.stream.checkpoint.as_deref().map(checkpoint).transpose()?;

        if prints_lines && options.filtering && !is_online && has_stream {
            terminal::note(&format!(
                "note: {} answers only once the rows have ended; smc and marginal answer each row\n",
                options.backend
            ));
        }
        tell_made_up(&compiled.model, self.format);
        let explained = |answer: verger::Result<Answer>| answer.map_err(|fault| compiled.explain(fault).into());
        let answer = match restarts {
            Some(restarts) => explained(compiled.model.fit(&options, restarts, &*monitor)),
            None if is_online => Service::start(&compiled, (&options, &monitor), (checkpoint, saved), prints_lines)
                .and_then(|service| service.run(&compiled)),
            None => explained(compiled.model.infer(&options, &*monitor)),
        };
        monitor.finish()?;
        let mut answer = answer?;
        answer.seconds = compiled.start.elapsed().as_secs_f64();
        // Ctrl-C also ends a stream, and then the program comes to its end like any other.
        answer.interrupted |= interrupted() && has_stream;
        if !prints_lines {
            answer.warnings.extend(self.inference.only.unmatched(&answer.predictions, compiled.source.text()));
        } else if has_stream {
            stream::print_at_end(&mut answer)?;
        }

        let scored = columns.add_to(&mut answer);
        let page = page.map(|page| (page, compiled.source.clone()));
        let delivered = deliver(&answer, self.format, draws, page, &compiled.files());
        if matches!(self.format, Format::Csv | Format::Jsonl) && !answer.exact {
            self.inference.engine.tell_drawn_seed(answer.seed);
        }
        delivered.and(scored.map_err(Failure::from))
    }
}

/// Says what made-up data a model rests on, where `format` has no place for that.
pub fn tell_made_up(model: &Model, format: Format) {
    if matches!(format, Format::Csv | Format::Jsonl)
        && let Some(made_up) = report::made_up(model.made_up())
    {
        terminal::note(&format!("note: this rests on made-up data: {made_up}\n"));
    }
}

/// Prints an answer, and writes its draws and its page, which shows a source. Neither may replace a file in `read`.
pub fn deliver(
    answer: &Answer,
    format: Format,
    draws: Option<OutputFile>,
    page: Option<(OutputFile, Arc<Source>)>,
    read: &[PathBuf],
) -> Outcome {
    // Neither the answer nor the files are lost because the other could not be written.
    let shown = show(answer, format);
    draws.map_or(Ok(()), |file| {
        let draws = answer.draws.as_deref().unwrap_or_default();
        let observations = answer.checks.as_ref().map_or(&[][..], |checks| &checks.observations);
        file.spare(read)?.write(|out| report::write_checked_draws(out, draws, observations))
    })?;
    page.map_or(Ok(()), |(file, source)| {
        file.spare(read)?.write(|out| report::write_answer_page(out, answer, &source))
    })?;
    if answer.interrupted { Err(Failure::Interrupted) } else { shown }
}

/// Prints an answer. Where the format has no place for checks and warnings, they go to standard error.
fn show(answer: &Answer, format: Format) -> Outcome {
    let predictions = &answer.predictions;
    match format {
        Format::Table => return terminal::print(&report::table(answer, terminal::look())),
        Format::Json => return terminal::write_out(|out| report::write_json(out, answer)),
        Format::Csv => terminal::write_out(|out| report::write_csv(out, predictions))?,
        Format::Jsonl => {
            terminal::write_out(|out| predictions.iter().try_for_each(|each| report::write_json_line(out, each)))?
        }
    }
    for accuracy in &answer.accuracies {
        terminal::note(&report::accuracy_table(accuracy, terminal::look()));
    }
    if let Some(checks) = &answer.checks {
        terminal::note(&report::checks_table(checks, terminal::look()));
    }
    let warnings = Wording::CommandLine.sentences(&answer.warnings);
    terminal::note(&report::warnings(&warnings, Look { colour: true, ..terminal::look() }));
    Ok(())
}

#[derive(Args)]
pub struct Simulate {
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Simulate {
    pub fn execute(self) -> Outcome {
        let options = Options { only: self.only.spelt_out(), ..self.engine.options() };
        let monitor = Arc::new(Monitor::new());
        let compiled = self.program.compile(&options, &monitor)?;
        tell_made_up(&compiled.model, Format::Csv);
        let run = compiled.model.simulate(&options, &*monitor);
        monitor.finish()?;
        let run = run.map_err(|fault| compiled.explain(fault))?;
        self.engine.tell_drawn_seed(options.seed);
        terminal::write_out(|out| report::write_simulation(out, &run))?;
        if interrupted() { Err(Failure::Interrupted) } else { Ok(()) }
    }
}
