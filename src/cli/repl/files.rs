//! `:load`, `:reload`, `:data` and `:save`.

use std::io::Write;
use std::path::{Path, PathBuf};

use verger::data::{Format, read_source};
use verger::report::Tone;
use verger::report::figures::counted;
use verger::{Datum, Fault, FaultKind, Source, Standing};

use super::Repl;
use super::commands::expanded;
use super::replies::refusal;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::files::OutputFile;
use crate::cli::terminal;

/// Later faults of a file mostly follow from the first.
const SHOWN_FAULTS: usize = 10;

impl Repl {
    pub(super) fn load(&mut self, file: &Path) -> Outcome {
        if file.extension().is_some_and(|ending| ending != "edn") && Format::of(file).is_ok() {
            let fault = Fault::new(format!("{} holds data, and not a program", file.display()));
            return Err(fault.help(format!("`:data NAME {}` gives it a name", file.display())).into());
        }
        // Under a second spelling of its path, a file's evidence would count twice.
        let place = file.canonicalize().ok();
        let known = self.loaded.iter().find(|known| place.is_some() && known.canonicalize().ok() == place).cloned();
        let (source, monitor) = (read_source(known.as_deref().unwrap_or(file))?, self.watch());
        self.loaded.extend(known.is_none().then(|| file.into()));
        let loaded = self.bench.load(&source);
        monitor.finish()?;
        let (name, undone) = (source.name(), format!("{} is not loaded, and the model is as it was", source.name()));
        let loaded = match loaded {
            Err(fault) if fault.kind == FaultKind::Interrupted => return self.stopped(&undone),
            loaded => loaded.map_err(|fault| refusal(fault, &undone))?,
        };
        loaded.faults.iter().take(SHOWN_FAULTS).for_each(terminal::show_fault);
        if loaded.faults.len() > SHOWN_FAULTS {
            terminal::note(&format!("… and {}\n", counted(loaded.faults.len() - SHOWN_FAULTS, "more fault")));
        }
        if let Some(span) = loaded.stopped_at {
            let (file, line) = (span.source().name(), span.line_and_column().0);
            return self.stopped(&format!("loaded only what comes before line {line} of {file}"));
        }
        let lines = self.bench.listing();
        let own = |standing| lines.iter().rfind(|line| line.source == name && line.standing == standing);
        let next = match (own(Standing::Prediction), own(Standing::Query).and_then(|query| query.name)) {
            (Some(_), _) => "; :run infers its predictions".into(),
            (None, Some(query)) => format!("; `:run {query}` runs its query"),
            (None, None) => String::new(),
        };
        let skipped = match loaded.faults.len() {
            0 => String::new(),
            faults => format!(", but for {}", counted(faults, "form")),
        };
        self.say(Tone::Faint, &format!("loaded {name}{skipped}{next}"))?;
        if loaded.faults.is_empty() { Ok(()) } else { Err(Failure::Reported) }
    }

    fn stopped(&self, outcome: &str) -> Outcome {
        self.say(Tone::Alarm, &format!("\r{outcome}")).and(Err(Failure::Interrupted))
    }

    pub(super) fn reload(&mut self) -> Outcome {
        if self.loaded.is_empty() {
            return Err(Fault::new("no file is loaded").into());
        }
        for file in self.loaded.clone() {
            if !self.surviving(|repl| repl.load(&file))? {
                break;
            }
        }
        Ok(())
    }

    /// As a line of the model, so that a saved program reads the file too.
    pub(super) fn define_data(&mut self, name: &str, file: Option<PathBuf>) -> Outcome {
        let (name, file) = match (file, name.split_once('=')) {
            (Some(file), _) => (name, file),
            (None, Some((name, file))) => (name, file.trim_matches('"').into()),
            (None, None) => return Err(Failure::Usage("write :data NAME FILE".into())),
        };
        let path = Datum::from(&*expanded(&file).to_string_lossy());
        self.enter_all(&Source::new("<data>", format!("(def {name} (read-data {path}))")))
    }

    pub(super) fn save(&mut self, file: &Path, force: bool) -> Outcome {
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
