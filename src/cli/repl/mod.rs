//! The REPL, on a terminal or a pipe.

mod actions;
mod commands;
mod completion;
mod decisions;
mod editor;
mod files;
mod help;
mod highlight;
mod input;
mod plots;
mod questions;
mod replies;
mod slips;
mod values;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueHint};
use verger::report::Tone;
use verger::{Source, Symbol, Workbench};

use super::decisions::Given;
use super::failure::{Failure, Outcome};
use super::flags::InferenceFlags;
use super::inputs::Inputs;
use super::monitor::Monitor;
use super::terminal;
use editor::Editor;
use input::Pipe;
use plots::Easel;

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
    easel: Arc<Easel>,
    /// The files of `--data`.
    bound: Vec<PathBuf>,
    /// What `:reload` loads.
    loaded: Vec<PathBuf>,
    /// The files that `:save` has written, and so may write again.
    saved: Vec<PathBuf>,
    /// What `:learn` found last.
    learnt: Option<Given>,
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
        let easel = plots::register(&mut session)?;
        help::register(&mut session);
        let mut bench = Workbench::new(session);
        if interactive {
            bench.preview(values::PREVIEW);
        }
        let (loaded, saved, learnt) = Default::default();
        let bound = self.inputs.data.iter().map(|binding| binding.1.clone().into()).collect();
        let mut repl = Repl {
            bench,
            flags,
            interactive,
            easel,
            bound,
            loaded,
            saved,
            learnt,
            line: 1,
            failed: false,
            finished: false,
        };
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
            self.take_all(&input::pieces(&text))?;
        }
        Ok(())
    }

    fn drain(&mut self) -> Outcome {
        let mut pipe = Pipe::open();
        while !self.finished {
            let (pieces, ending) = pipe.read_ahead();
            self.take_all(&Vec::from_iter(pieces.iter().map(String::as_str)))?;
            if pieces.is_empty() && ending.is_ok() {
                break;
            }
            self.surviving(|_| ending)?;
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
                self.say(Tone::Alarm, "\rinterrupted; your definitions are kept").map(|()| false)
            }
            Err(ending @ (Failure::Interrupted | Failure::OutputClosed)) => Err(ending),
            Err(failure) => {
                failure.report();
                self.failed = true;
                Ok(true)
            }
        }
    }

    /// Takes commands and forms in turn. Those that add to the model are read together, so that one trial serves them.
    fn take_all(&mut self, pieces: &[&str]) -> Outcome {
        for run in pieces.chunk_by(|one, next| input::may_add(one) && input::may_add(next)) {
            let joined = run.concat();
            let reads = run.len() > 1 && self.bench.read(&self.source(&joined)).is_ok();
            for text in if reads { vec![&*joined] } else { run.to_vec() } {
                if self.finished || !self.surviving(|repl| repl.take(text))? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Takes one command, or some whole forms.
    fn take(&mut self, text: &str) -> Outcome {
        let source = self.source(text);
        self.line += text.lines().count().max(1);
        self.obey_or_enter(&source)
    }

    fn source(&self, text: &str) -> Arc<Source> {
        Source::excerpt(if self.interactive { "<repl>" } else { "<stdin>" }, text, self.line)
    }

    fn obey_or_enter(&mut self, source: &Arc<Source>) -> Outcome {
        // What people try first, when they do not know that commands start with a colon.
        let bare = source.text().trim().trim_matches(['(', ')']);
        let is_plea = matches!(bare, "exit" | "quit" | "help" | "?")
            && !self.bench.listing().iter().any(|line| line.name == Some(Symbol::new(bare)));
        match commands::parse(&if is_plea { format!(":{bare}") } else { source.text().into() }, self.interactive)? {
            Some(command) => self.obey(command),
            None if self.interactive && matches!(input::call_in(source.text().trim()), Some(("time", _))) => {
                self.timed(|repl| repl.enter_all(source))
            }
            None => self.enter_all(source),
        }
    }

    fn enter_all(&mut self, source: &Arc<Source>) -> Outcome {
        let (entries, mut done) = (self.bench.read(source)?, 0);
        while done < entries.len() {
            done += self.enter_some(&entries[done..])?;
        }
        Ok(())
    }

    /// A watcher for the next piece of work, which also follows the top level.
    fn watch(&mut self) -> Arc<Monitor> {
        super::signals::forget_interruption();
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
