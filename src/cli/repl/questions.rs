//! `:run`, `:fit` and `:compare`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ArgMatches;
use verger::{Answer, Model, Options, Source, Standing, report};

use super::Repl;
use super::commands::{Question, expanded};
use crate::cli::compare::{PlanFlags, compare, show_cases};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::files::OutputFile;
use crate::cli::flags::{CheckFlags, InferenceFlags};
use crate::cli::inputs::bind_file;
use crate::cli::monitor::Monitor;
use crate::cli::run;

impl Question {
    fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.inputs.data.iter().map(|binding| PathBuf::from(&binding.1))
    }
}

impl Repl {
    pub(super) fn run(
        &self,
        question: &Question,
        checks: &CheckFlags,
        draws: Option<PathBuf>,
        given: &ArgMatches,
        monitor: &Monitor,
        work: impl FnOnce(&Model, &Options) -> verger::Result<Answer>,
    ) -> Outcome {
        let (model, flags) = self.pose(question, given)?;
        let options = Options { draws: draws.is_some(), ..checks.added_to(flags.options())? };
        let page = self.output_file(question.files().chain(draws.clone()), &question.report)?;
        let draws = self.output_file(question.files(), &draws)?;
        run::tell_made_up(&model, question.format);
        let mut answer = self.answer_by(monitor, || work(&model, &options))?;
        answer.warnings.extend(flags.only.unmatched(&answer.predictions, ""));
        let read = self.bench.session().files_read();
        run::deliver(&answer, question.format, draws, page.map(|page| (page, self.program())), &read)
    }

    pub(super) fn compare(
        &self,
        question: &Question,
        plan: &PlanFlags,
        given: &ArgMatches,
        monitor: &Monitor,
    ) -> Outcome {
        let (model, mut flags) = self.pose(question, given)?;
        // The REPL's own setting of the backend is ignored, or it would give the reference in place of an exact answer.
        flags.backend = question.flags.backend;
        let page = self.output_file(question.files(), &question.report)?;
        let command = format!(":run {}", question.query.as_deref().unwrap_or_default()).trim_end().into();
        let work = || compare(&model, &flags.options(), &plan.plan(), &[], command, question.format, monitor);
        let cases = [self.in_runs(monitor, work)?];
        show_cases(&cases, question.format)?;
        let read = self.bench.session().files_read();
        page.map_or(Ok(()), |file| {
            file.spare(read)?.write(|out| report::write_comparison_page(out, &cases, &self.program()))
        })?;
        if cases[0].comparison.interrupted { Err(Failure::Interrupted) } else { Ok(()) }
    }

    fn pose(&self, question: &Question, given: &ArgMatches) -> Outcome<(Model, InferenceFlags)> {
        let (flags, mut bench) = (self.overlaid(&question.flags, given), self.bench.clone());
        let session = bench.session_mut();
        *session.options_mut() = flags.options();
        for (name, file) in &question.inputs.data {
            bind_file(session, name, &expanded(Path::new(file)))?;
        }
        for (name, expression) in &question.inputs.arg {
            session.bind_expression(name, &Source::new(format!("--arg {name}"), expression))?;
        }
        let has_inputs = !(question.inputs.arg.is_empty() && question.inputs.data.is_empty());
        let predicts = || bench.listing().iter().any(|line| line.standing == Standing::Prediction);
        if has_inputs && question.query.is_none() && predicts() {
            return Err(Failure::Usage(
                "--arg and --data are for a named query; change the model with `def` or :data".into(),
            ));
        }
        Ok((bench.model(question.query.as_deref())?, flags))
    }

    /// The file at `path`, if that is none of `given`, nor any file that the model comes from.
    pub(super) fn output_file(
        &self,
        given: impl Iterator<Item = PathBuf>,
        path: &Option<PathBuf>,
    ) -> Outcome<Option<OutputFile>> {
        let Some(path) = path else { return Ok(None) };
        let read = self.bench.listing().into_iter().flat_map(|line| line.files).map(|file| file.0);
        let known = [&self.bound, &self.loaded, &self.saved].into_iter().flatten().cloned();
        OutputFile::new(&expanded(path), read.chain(given).chain(known).map(|file| expanded(&file))).map(Some)
    }

    /// The model's text, for a page to show.
    pub(super) fn program(&self) -> Arc<Source> {
        Source::new("the REPL's model", self.bench.to_program().0)
    }
}
