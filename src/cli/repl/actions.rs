//! What each command does.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};
use verger::data::{Data, read_source};
use verger::report::figures::{counted, duration};
use verger::report::{Align, Columns, Tone};
use verger::{Datum, Fault, Model, Source, Standing, Workbench};

use super::commands::{Command, Order, Question};
use super::{Repl, help};
use crate::cli::compare::compare;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::files::OutputFile;
use crate::cli::flags::{EngineFlags, Format, InferenceFlags};
use crate::cli::terminal;

/// A path as a shell would take it, since no shell has seen it.
fn expanded(path: &Path) -> PathBuf {
    let at_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    at_home.unwrap_or_else(|| path.into())
}

impl Repl {
    pub(super) fn obey(&mut self, Order(command, given): Order) -> Outcome {
        let monitor = self.watch();
        match command {
            Command::List => return self.list(),
            Command::Undo => {
                let change = self.bench.undo().ok_or_else(|| Fault::new("there is nothing to undo"))?;
                let change = verger::report::shorten(change.lines().next().unwrap_or_default(), 70);
                return self.say(Tone::Faint, &format!("undid {change}"));
            }
            Command::Forget { lines } => return self.forget(&self.indices(&lines)?),
            Command::Clear => return self.forget(&Vec::from_iter(0..self.bench.listing().len())),
            Command::Run { question } => {
                let (model, flags) = self.pose(&question, &given)?;
                return self.infer(&model, &flags, question.format, &monitor);
            }
            Command::Compare { question, plan } => {
                if question.format != Format::Table {
                    return Err(Failure::Usage(
                        "`:compare` prints a table; `verger compare` has the other formats".into(),
                    ));
                }
                let (model, flags) = self.pose(&question, &given)?;
                let command = format!(":run {}", question.query.unwrap_or_default()).trim_end().into();
                return compare(&model, &flags.options(), &plan.plan(), &[], command, Format::Table, &monitor)
                    .map(drop);
            }
            Command::Load { file } => return self.load(&expanded(&file)),
            Command::Reload if self.loaded.is_empty() => return Err(Fault::new("no file has been loaded yet").into()),
            Command::Reload => return self.loaded.clone().iter().try_for_each(|file| self.load(file)),
            Command::Data { name, file } => return self.define_data(&name, file),
            Command::Save { file, force } => return self.save(&expanded(&file), force),
            Command::Time { form } => {
                let start = Instant::now();
                self.enter_all(&Source::new("<time>", form))?;
                terminal::note(&format!("took {}\n", duration(start.elapsed().as_secs_f64())));
                return Ok(());
            }
            Command::Doc { name } => return help::describe(&name, &self.bench.listing()),
            Command::Apropos { text } => return help::search(text.trim_matches('"')),
            Command::Help { command } => return help::commands(command.as_deref()),
            Command::Quit => {
                self.finished = true;
                return Ok(());
            }
            Command::Backend { name } => self.flags.backend = name,
            Command::Samples { n } => self.flags.samples = Some(n),
            Command::Particles { n } => self.flags.particles = Some(n),
            Command::Seed { n } => self.flags.engine.seed = Some(n),
            Command::Set { flags } => self.flags = self.overlaid(&flags, &given),
            Command::Defaults => {
                let engine = EngineFlags { seed: self.flags.engine.seed, ..EngineFlags::default() };
                self.flags = InferenceFlags { engine, ..InferenceFlags::default() };
            }
        }
        self.say(Tone::Faint, &self.settings().join(" "))
    }

    /// The settings, with those of `flags` that were `given` laid over them.
    fn overlaid(&self, flags: &InferenceFlags, given: &ArgMatches) -> InferenceFlags {
        let mut merged = self.flags.clone();
        merged.update_from_arg_matches(given).expect("these flags have been parsed once already");
        if given.value_source("backend") != Some(ValueSource::CommandLine) {
            merged.backend = self.flags.backend;
        }
        merged.filtering |= self.flags.filtering && !flags.best;
        merged.best |= self.flags.best && !flags.filtering;
        merged
    }

    /// The flags that give `verger run` the same settings.
    fn settings(&self) -> Vec<String> {
        let InferenceFlags { backend, samples, chains, warmup, particles, filtering, best, only, engine } = &self.flags;
        let sizes = [
            ("samples", samples),
            ("chains", chains),
            ("warmup", warmup),
            ("particles", particles),
            ("max-memory", &engine.max_memory),
            ("max-steps", &engine.max_steps),
        ];
        let sizes = sizes.into_iter().filter_map(|(name, size)| Some(format!("--{name} {}", (*size)?)));
        let switches = [("--filtering", filtering), ("--best", best)].into_iter().filter(|switch| *switch.1);
        ([format!("--backend {backend}")].into_iter().chain(sizes))
            .chain(switches.map(|switch| switch.0.to_owned()))
            .chain(only.labels.iter().map(|label| format!("--only '{label}'")))
            .chain(engine.seed.map(|seed| format!("--seed {seed}")))
            .collect()
    }

    fn pose(&self, question: &Question, given: &ArgMatches) -> Outcome<(Model, InferenceFlags)> {
        let (flags, mut bench) = (self.overlaid(&question.flags, given), self.bench.clone());
        let session = bench.session_mut();
        *session.options_mut() = flags.options();
        for (name, file) in &question.inputs.data {
            session.bind_data(name, Data::read(&expanded(Path::new(file)))?);
        }
        for (name, expression) in &question.inputs.arg {
            session.bind_expression(name, &Source::new(format!("--arg {name}"), expression))?;
        }
        let has_inputs = !(question.inputs.arg.is_empty() && question.inputs.data.is_empty());
        if has_inputs && question.query.is_none() && predictions(&bench) > 0 {
            return Err(Failure::Usage(
                "--arg and --data are for a named query; change the model with `def` or :data".into(),
            ));
        }
        Ok((bench.model(question.query.as_deref())?, flags))
    }

    fn list(&self) -> Outcome {
        let (lines, look) = (self.bench.listing(), terminal::look());
        if lines.is_empty() {
            return self.say(Tone::Faint, "the model is empty");
        }
        let mut table = Columns::new([("", Align::Right), ("", Align::Left), ("", Align::Left)]);
        for (index, line) in lines.iter().enumerate() {
            let text = line.text.split_whitespace().collect::<Vec<_>>().join(" ");
            table.row([
                ((index + 1).to_string(), Tone::Faint),
                (format!("{:?}", line.standing).to_lowercase(), Tone::Faint),
                (verger::report::shorten(&text, look.width - 22), Tone::Plain),
            ]);
        }
        terminal::print(&table.render(look, &[]))
    }

    /// The places of the lines that `wanted` name or number.
    fn indices(&self, wanted: &[String]) -> Outcome<Vec<usize>> {
        let (lines, mut indices) = (self.bench.listing(), Vec::new());
        for word in wanted {
            let is_wanted = |&index: &usize| {
                word.parse() == Ok(index + 1) || lines[index].name.is_some_and(|name| name.name() == word)
            };
            let found: Vec<_> = (0..lines.len()).filter(is_wanted).collect();
            if found.is_empty() {
                return Err(Fault::new(format!("the model has no line `{word}`")).help(":list shows the lines").into());
            }
            indices.extend(found);
        }
        Ok(indices)
    }

    fn forget(&mut self, indices: &[usize]) -> Outcome {
        self.bench.forget(indices)?;
        self.say(Tone::Faint, &format!("forgot {}; :undo brings it back", counted(indices.len(), "line")))
    }

    pub(super) fn load(&mut self, file: &Path) -> Outcome {
        let (source, monitor) = (read_source(file)?, self.watch());
        if !self.loaded.iter().any(|known| known == file) {
            self.loaded.push(file.into());
        }
        let faults = self.bench.load(&source);
        monitor.finish()?;
        let faults = faults?;
        faults.iter().for_each(terminal::show_fault);
        let last_query = self.bench.listing().into_iter().rfind(|line| line.standing == Standing::Query);
        let next = match (predictions(&self.bench), last_query.and_then(|query| query.name)) {
            (0, Some(query)) => format!("; `:run {query}` runs its query"),
            (0, None) => String::new(),
            (_, _) => "; :run infers its predictions".into(),
        };
        let skipped =
            if faults.is_empty() { String::new() } else { format!(", but for {}", counted(faults.len(), "form")) };
        self.say(Tone::Faint, &format!("loaded {}{skipped}{next}", file.display()))?;
        if faults.is_empty() { Ok(()) } else { Err(Failure::Reported) }
    }

    /// As a line of the model, so that a saved program reads the file too.
    fn define_data(&mut self, name: &str, file: Option<PathBuf>) -> Outcome {
        let (name, file) = match (file, name.split_once('=')) {
            (Some(file), _) => (name, file),
            (None, Some((name, file))) => (name, file.trim_matches('"').into()),
            (None, None) => return Err(Failure::Usage("write :data NAME FILE".into())),
        };
        let path = Datum::from(&*expanded(&file).to_string_lossy());
        self.enter_all(&Source::new("<data>", format!("(def {name} (read-data {path}))")))
    }

    fn save(&mut self, file: &Path, force: bool) -> Outcome {
        if file.is_file() && !force && !self.saved.iter().any(|saved| saved == file) {
            let fault = Fault::new(format!("{} is there already", file.display()));
            return Err(fault.help("add --force to write over it").into());
        }
        let (program, faults) = self.bench.to_program();
        let command = format!("verger run {} {}", file.display(), self.settings().join(" "));
        OutputFile::new(file, [] as [&Path; 0])?.write(|out| write!(out, ";; {command}\n\n{program}"))?;
        self.saved.push(file.into());
        let warnings: Vec<_> = faults.iter().map(|fault| fault.message.clone()).collect();
        terminal::note(&verger::report::warnings(&warnings, terminal::look()));
        self.say(Tone::Faint, &format!("saved; run it with: {command}"))
    }
}

fn predictions(bench: &Workbench) -> usize {
    bench.listing().iter().filter(|line| line.standing == Standing::Prediction).count()
}
