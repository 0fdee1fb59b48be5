//! The REPL, on a terminal or a pipe.

mod actions;
mod commands;
mod editor;
mod help;
mod highlight;
mod input;
mod plots;
mod replies;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueHint};
use verger::report::Tone;
use verger::{Source, Symbol, Workbench};

use super::failure::{Failure, Outcome};
use super::flags::InferenceFlags;
use super::inputs::Inputs;
use super::monitor::Monitor;
use super::terminal;
use editor::Editor;
use input::Pipe;

/// The items of a lazy sequence that are evaluated to show it on a terminal.
const PREVIEW: usize = replies::SHOWN_ITEMS + 1;

#[derive(Args, Default)]
pub struct Start {
    /// Files to load first
    #[arg(value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    inference: InferenceFlags,
}

struct Repl {
    bench: Workbench,
    /// The settings of every inference. The seed is always there.
    flags: InferenceFlags,
    /// Whether a person is typing. A pipe gets whole values and nothing else.
    interactive: bool,
    /// What `:reload` loads.
    loaded: Vec<PathBuf>,
    /// The files that `:save` has written, and so may write again.
    saved: Vec<PathBuf>,
    /// The number of the next line of input, for diagnostics.
    line: usize,
    failed: bool,
    finished: bool,
}

impl Start {
    pub fn execute(self) -> Outcome {
        if self.inputs.streams() {
            return Err(Failure::Usage("the REPL reads standard input itself, so --data needs a file".into()));
        }
        let (mut flags, interactive) = (self.inference, io::stdin().is_terminal());
        flags.engine.seed = Some(flags.options().seed);
        let mut session = self.inputs.session(&flags.options(), &Arc::new(Monitor::new()))?;
        plots::register(&mut session)?;
        help::register(&mut session);
        let mut bench = Workbench::new(session);
        if interactive {
            bench.preview(PREVIEW);
        }
        let (loaded, saved) = Default::default();
        let mut repl = Repl { bench, flags, interactive, loaded, saved, line: 1, failed: false, finished: false };
        let version = env!("CARGO_PKG_VERSION");
        repl.say(Tone::Faint, &format!("Verger {version} · :help shows how to start · Ctrl-D leaves"))?;
        for file in self.files {
            repl.surviving(|repl| repl.load(&file))?;
        }
        if interactive { repl.converse() } else { repl.drain() }
    }
}

impl Repl {
    fn converse(&mut self) -> Outcome {
        let mut editor = Editor::open()?;
        while !self.finished
            && let Some(text) = editor.read(self.bench.listing())?
        {
            // A paste may mix forms and commands.
            for piece in input::pieces(&text) {
                if !self.surviving(|repl| repl.take(piece))? {
                    break;
                }
            }
        }
        Ok(())
    }

    fn drain(&mut self) -> Outcome {
        let mut pipe = Pipe::open();
        while !self.finished
            && let Some(text) = pipe.read().transpose()
        {
            self.surviving(|repl| repl.take(&text?))?;
        }
        match self.failed {
            _ if super::monitor::interrupted() => Err(Failure::Interrupted),
            true => Err(Failure::Reported),
            false => Ok(()),
        }
    }

    /// Does `work` and reports its failure. It says whether to go on with the rest of a paste, and fails only if the
    /// REPL must end.
    fn surviving(&mut self, work: impl FnOnce(&mut Repl) -> Outcome) -> Outcome<bool> {
        match work(self) {
            Ok(()) => Ok(true),
            Err(Failure::Interrupted) if self.interactive => {
                self.say(Tone::Alarm, "\rinterrupted; the definitions are as they were").map(|()| false)
            }
            Err(ending @ (Failure::Interrupted | Failure::OutputClosed)) => Err(ending),
            Err(failure) => {
                failure.report();
                self.failed = true;
                Ok(true)
            }
        }
    }

    /// Takes one command, or some whole forms.
    fn take(&mut self, text: &str) -> Outcome {
        let line = self.line;
        self.line += text.lines().count().max(1);
        // What people try first, when they do not know that commands start with a colon.
        let bare = text.trim().trim_matches(['(', ')']);
        let is_plea = matches!(bare, "exit" | "quit" | "help")
            && !self.bench.listing().iter().any(|line| line.name == Some(Symbol::new(bare)));
        match commands::parse(&if is_plea { format!(":{bare}") } else { text.into() })? {
            Some(command) => self.obey(command),
            None => self.enter_all(&Source::excerpt(if self.interactive { "<repl>" } else { "<stdin>" }, text, line)),
        }
    }

    fn enter_all(&mut self, source: &Arc<Source>) -> Outcome {
        for entry in self.bench.read(source)? {
            let outcome = match help::asked_about(&entry).filter(|_| !self.bench.session().defines("doc")) {
                Some(name) => help::describe(&name, &self.bench.listing()),
                None => self.enter(&entry),
            };
            match outcome {
                Err(Failure::Fault(_)) => self.surviving(|_| outcome).map(drop)?,
                other => other?,
            }
        }
        Ok(())
    }

    /// A watcher for the next piece of work, which also follows the top level.
    fn watch(&mut self) -> Arc<Monitor> {
        let monitor = Arc::new(Monitor::new());
        *self.bench.session_mut().options_mut() = self.flags.options();
        self.bench.session_mut().set_watcher(monitor.clone());
        monitor
    }

    /// Tells a person something that is not an answer.
    fn say(&self, tone: Tone, text: &str) -> Outcome {
        if self.interactive { terminal::print(&(terminal::look().paint(tone, text) + "\n")) } else { Ok(()) }
    }
}
