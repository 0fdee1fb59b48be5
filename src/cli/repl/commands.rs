//! The commands that start with a colon. They take the command line's own flags.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Instant;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use verger::data::{Data, read_source};
use verger::report::figures::{counted, duration};
use verger::report::{Align, Columns, Tone};
use verger::{Backend, Datum, Fault, Model, Source, Standing, Workbench};

use super::{Repl, help};
use crate::cli::compare::{PlanFlags, compare};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::files::OutputFile;
use crate::cli::flags::{BackendName, EngineFlags, Format, InferenceFlags, positive};
use crate::cli::inputs::Inputs;
use crate::cli::terminal;

#[derive(Parser)]
#[command(multicall = true, disable_help_subcommand = true)]
pub enum Command {
    /// Show the lines of the model
    List,
    /// Take back the last change to the model
    Undo,
    /// Remove lines, by the name that they define or their number in :list
    Forget {
        #[arg(required = true, value_name = "LINE")]
        lines: Vec<String>,
    },
    /// Remove every line
    Clear,
    /// Infer every prediction so far, or a query; it takes the flags of `verger run`
    Run {
        #[command(flatten)]
        question: Question,
    },
    /// Compare the backends on the same; it takes the flags of `verger compare`
    Compare {
        #[command(flatten)]
        question: Question,
        #[command(flatten)]
        plan: PlanFlags,
    },
    /// Enter a file's forms, in place of those that it gave before
    Load { file: PathBuf },
    /// Load the same files again
    Reload,
    /// Define a name as the contents of a CSV, TSV, JSON or EDN file
    Data { name: String, file: Option<PathBuf> },
    /// Write the model as a program that `verger run` answers alike
    Save {
        file: PathBuf,
        /// Write over a file that is already there
        #[arg(long)]
        force: bool,
    },
    /// Choose the algorithm
    Backend {
        #[arg(value_parser = BackendName)]
        name: Backend,
    },
    /// Set the number of draws
    Samples {
        #[arg(value_parser = positive)]
        n: usize,
    },
    /// Set the population, or the budget of states
    Particles {
        #[arg(value_parser = positive)]
        n: usize,
    },
    /// Set the seed
    Seed { n: u64 },
    /// Show the settings, or change them with the flags of `verger run`
    Set {
        #[command(flatten)]
        flags: InferenceFlags,
    },
    /// Put every setting but the seed back
    Defaults,
    /// Enter a form, and say how long it took
    Time { form: String },
    /// Describe a name, as (doc name) does
    Doc { name: String },
    /// Search the library's names and descriptions
    Apropos { text: String },
    /// Show how to start, or the flags of a command
    Help { command: Option<String> },
    /// Leave, as Ctrl-D does
    #[command(alias = "exit", alias = "q")]
    Quit,
}

#[derive(Args)]
pub struct Question {
    /// The query [default: the model so far, or else the last query]
    query: Option<String>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    flags: InferenceFlags,
    /// The shape of the answer
    #[arg(long, short, value_enum, default_value_t)]
    format: Format,
}

pub static PARSER: LazyLock<clap::Command> = LazyLock::new(|| {
    Command::command().mut_subcommands(|command| {
        let name = format!(":{}", command.get_name());
        command.bin_name(name)
    })
});

/// A command, with the flags as they were given, to tell those from the defaults.
pub struct Order(Command, ArgMatches);

/// The command that `text` starts with.
pub fn name_in(text: &str) -> Option<&'static str> {
    let word = text.trim_start().strip_prefix(':')?.split(char::is_whitespace).next()?;
    PARSER.find_subcommand(word).map(clap::Command::get_name)
}

/// The command in `text`, unless it holds forms. A keyword that is nothing like a command is a form.
pub fn parse(text: &str) -> Outcome<Option<Order>> {
    let Some(line) = text.trim().strip_prefix(':') else { return Ok(None) };
    let (word, rest) = line.split_once(char::is_whitespace).map_or((line, ""), |(word, rest)| (word, rest.trim()));
    let Some(name) = name_in(text) else {
        let is_near = |name: &&str| word.len() > 3 && strsim::damerau_levenshtein(word, name) == 1;
        return match PARSER.get_subcommands().map(clap::Command::get_name).find(is_near) {
            Some(near) => Err(Fault::new(format!("there is no command `:{word}`")).help(format!("did you mean `:{near}`?")).into()),
            None if rest.starts_with(char::is_alphanumeric) => {
                Err(Fault::new(format!("there is no command `:{word}`")).help(":help lists the commands").into())
            }
            None => Ok(None),
        };
    };
    let words = match name {
        "time" | "doc" | "apropos" if !rest.is_empty() => vec!["--".into(), rest.into()],
        _ => words(rest),
    };
    let parsed = PARSER.clone().try_get_matches_from([name.to_owned()].into_iter().chain(words));
    match parsed.and_then(|mut matches| Ok((Command::from_arg_matches(&matches)?, matches.remove_subcommand()))) {
        Ok((command, given)) => Ok(Some(Order(command, given.unwrap_or_default().1))),
        Err(error) if error.use_stderr() => {
            terminal::note(&error.render().ansi().to_string());
            Err(Failure::Reported)
        }
        Err(_) => Ok(Some(Order(Command::Help { command: Some(name.into()) }, ArgMatches::default()))),
    }
}

/// Splits at blanks outside quotes and brackets. Quotes around a whole word are dropped, as a shell drops them.
fn words(text: &str) -> Vec<String> {
    let (mut depth, mut quote, mut at_start) = (0, None, true);
    let is_gap = |letter: char| {
        match letter {
            _ if quote == Some(letter) => quote = None,
            _ if quote.is_some() => {}
            '"' => quote = Some(letter),
            '\'' if at_start => quote = Some(letter),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        at_start = letter.is_whitespace() && depth <= 0 && quote.is_none();
        at_start
    };
    let unquoted = |word: &str| {
        ['"', '\''].iter().find_map(|&quote| word.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(word).to_owned()
    };
    text.split(is_gap).filter(|word| !word.is_empty()).map(unquoted).collect()
}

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
                return self.infer(&model, &flags.options(), question.format, &monitor);
            }
            Command::Compare { question, plan } => {
                if question.format != Format::Table {
                    return Err(Failure::Usage("`:compare` prints a table; `verger compare` has the other formats".into()));
                }
                let (model, flags) = self.pose(&question, &given)?;
                let command = format!(":run {}", question.query.unwrap_or_default()).trim_end().into();
                return compare(&model, &flags.options(), &plan.plan(), &[], command, Format::Table, &monitor).map(drop);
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
            .chain(only.iter().map(|label| format!("--only '{label}'")))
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
            return Err(Failure::Usage("--arg and --data are for a named query; change the model with `def` or :data".into()));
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
            let is_wanted = |&index: &usize| word.parse() == Ok(index + 1) || lines[index].name.is_some_and(|name| name.name() == word);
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
        monitor.clear();
        let faults = faults?;
        faults.iter().for_each(terminal::show_fault);
        let last_query = self.bench.listing().into_iter().rfind(|line| line.standing == Standing::Query);
        let next = match (predictions(&self.bench), last_query.and_then(|query| query.name)) {
            (0, Some(query)) => format!("; `:run {query}` runs its query"),
            (0, None) => String::new(),
            (_, _) => "; :run infers its predictions".into(),
        };
        let skipped = if faults.is_empty() { String::new() } else { format!(", but for {}", counted(faults.len(), "form")) };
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

#[cfg(test)]
mod tests {
    #[test]
    fn words_keep_quotes_and_brackets_together() {
        let words = super::words(r#"q --arg xs=[1 2] 'a b' "my file.ppl" s="x y" k='sym"#);
        assert_eq!(words, ["q", "--arg", "xs=[1 2]", "a b", "my file.ppl", r#"s="x y""#, "k='sym"]);
    }
}
