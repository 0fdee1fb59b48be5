//! A program, and the arguments and data that it is given.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use clap::{Args, ValueEnum, ValueHint};
use verger::data::{Format, Rows, read_source};
use verger::{Fault, Model, Options, Session, Source, TokenKind, tokens};

use super::failure::{Failure, Outcome};
use super::monitor::Monitor;
use super::stdin::Stdin;

/// The file name that stands for standard input.
const STDIN: &str = "-";

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Inputs")]
pub struct Inputs {
    /// Give a parameter or a top-level def the value of an expression; may be repeated
    #[arg(long, value_name = "NAME=EXPR", value_parser = binding)]
    pub arg: Vec<Binding>,
    /// Give it the contents of a CSV, TSV, JSON, JSON Lines, EDN, BIF or PDDL file; `-` streams rows from standard input. With no
    /// NAME, each key of a JSON or EDN object is a name, as in Stan
    #[arg(long, value_name = "[NAME=]FILE", value_parser = data_binding)]
    pub data: Vec<Binding>,
    /// The format of the rows that `--data NAME=-` streams [default: csv]
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub stdin: Option<StreamFormat>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamFormat {
    Csv,
    Jsonl,
}

/// A name, and the text after its `=`.
pub type Binding = (String, String);

pub fn binding(text: &str) -> Result<Binding, String> {
    let parts = text.split_once('=').filter(|(name, value)| !name.trim().is_empty() && !value.is_empty());
    let (name, value) = parts.ok_or("expected a name, then `=`, then its value")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// The name is empty for a file whose keys are the names.
fn data_binding(text: &str) -> Result<Binding, String> {
    match Format::of(Path::new(text)) {
        Ok(Format::Json | Format::Edn) if !text.contains('=') => Ok((String::new(), text.to_owned())),
        _ => binding(text),
    }
}

/// Binds the file of a `--data`.
pub fn bind_file(session: &mut Session, name: &str, path: &Path) -> verger::Result<()> {
    if name.is_empty() { session.bind_keys_of_file(path) } else { session.bind_file(name, path) }
}

impl Inputs {
    /// A session with everything bound.
    pub fn session(&self, options: &Options, monitor: &Arc<Monitor>) -> Outcome<Session> {
        let names = self.arg.iter().chain(&self.data).map(|binding| &binding.0);
        let names: Vec<&String> = names.filter(|name| !name.is_empty()).collect();
        if let Some((_, name)) = names.iter().enumerate().find(|(place, name)| names[..*place].contains(name)) {
            return Err(Failure::Usage(format!("`{name}` is given more than one value")));
        }
        if self.data.iter().filter(|binding| binding.1 == STDIN).count() > 1 {
            return Err(Failure::Usage("only one --data can read standard input".to_owned()));
        }
        if self.stdin.is_some() && !self.streams() {
            return Err(Failure::Usage("--stdin needs a stream: give the rows with --data NAME=-".to_owned()));
        }
        let mut session = Session::new(options.clone());
        session.set_watcher(monitor.clone());
        session.allow_files();
        for (name, file) in &self.data {
            if file == STDIN {
                let rows = if self.stdin == Some(StreamFormat::Jsonl) { Rows::of_json_lines } else { Rows::new };
                session.bind_rows(name, rows("<stdin>", BufReader::new(Stdin::open())));
            } else {
                bind_file(&mut session, name, Path::new(file))?;
            }
        }
        for (name, expression) in &self.arg {
            session.bind_expression(name, &Source::new(format!("--arg {name}"), expression))?;
        }
        Ok(session)
    }

    /// The files that the call names, and any that a string in the `program` or an argument could name.
    pub fn files(&self, program: &Path, source: &Source) -> Vec<PathBuf> {
        // Standard input may be a file too.
        let data = self.data.iter().map(|(_, file)| if file == STDIN { "/dev/stdin" } else { file }.into());
        let texts = self.arg.iter().map(|binding| binding.1.as_str()).chain([source.text()]);
        let strings = texts.flat_map(|text| {
            tokens(text)
                .filter(|token| token.kind == TokenKind::String)
                .map(|token| text[token.range].trim_matches('"'))
        });
        let folder = program.parent().unwrap_or(Path::new(""));
        data.chain([program.to_owned()]).chain(strings.flat_map(|name| [folder.join(name), name.into()])).collect()
    }

    pub fn streams(&self) -> bool {
        self.data.iter().any(|binding| binding.1 == STDIN)
    }
}

#[derive(Args, Clone, Debug)]
pub struct Program {
    /// The program, a .ppl file
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    /// The defquery to run [default: the last]
    #[arg(long, value_name = "NAME")]
    pub query: Option<String>,
    #[command(flatten)]
    pub inputs: Inputs,
}

/// A program that is ready to run.
pub struct Compiled {
    pub model: Arc<Model>,
    pub source: Arc<Source>,
    named_files: Vec<PathBuf>,
    /// When the files had been read.
    pub start: Instant,
    session: Session,
}

impl Program {
    pub fn compile(&self, options: &Options, monitor: &Arc<Monitor>) -> Outcome<Compiled> {
        let source = read_source(&self.file)?;
        self.compile_in(self.inputs.session(options, monitor)?, source)
    }

    /// `session` has the inputs, and `source` is the file's.
    pub fn compile_in(&self, mut session: Session, source: Arc<Source>) -> Outcome<Compiled> {
        let start = Instant::now();
        let model = Arc::new(session.compile_and_clear(&source, self.query.as_deref())?);
        Ok(Compiled { model, named_files: self.inputs.files(&self.file, &source), source, start, session })
    }
}

impl Compiled {
    /// What it names or has read, which no output may replace. A run may read more, by paths that it works out.
    pub fn files(&self) -> Vec<PathBuf> {
        [self.named_files.clone(), self.session.files_read()].concat()
    }

    /// Adds to a run's fault the cell or header of a data file that may have led to it.
    pub fn explain(&self, fault: Fault) -> Fault {
        self.session.explain(fault)
    }
}
