//! `verger eval` and `verger check`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueHint};
use verger::Source;
use verger::data::read_source;

use super::failure::{Failure, Outcome};
use super::flags::EngineFlags;
use super::inputs::Inputs;
use super::monitor::{Monitor, interrupted};
use super::terminal;

#[derive(Args)]
pub struct Eval {
    /// The forms, which run after those of any --file
    #[arg(value_name = "EXPR", required_unless_present = "file", allow_negative_numbers = true)]
    expression: Option<String>,
    /// A file of forms
    #[arg(long, value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Eval {
    pub fn execute(self) -> Outcome {
        let file = self.file.as_deref().map(read_source).transpose()?;
        let monitor = Arc::new(Monitor::new());
        let mut session = self.inputs.session(&self.engine.options(), &monitor)?;
        let mut sources = file.into_iter().chain(self.expression.map(|text| Source::new("<expression>", text)));
        let value = sources.try_fold(verger::Datum::Nil, |_, source| session.eval(&source));
        monitor.finish()?;
        let value = value?;
        session.unused_binding().map_or(Ok(()), Err)?;
        terminal::write_out(|out| writeln!(out, "{value}"))?;
        // Ctrl-C ends a stream, and then the forms come to their end as usual.
        if interrupted() { Err(Failure::Interrupted) } else { Ok(()) }
    }
}

#[derive(Args)]
pub struct Check {
    /// The programs
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
}

impl Check {
    pub fn execute(self) -> Outcome {
        let mut outcome = Ok(());
        for file in &self.files {
            let session = self.inputs.session(&EngineFlags::default().options(), &Arc::new(Monitor::new()))?;
            for fault in read_source(file).map_or_else(|fault| vec![fault], |source| session.check(&source)) {
                terminal::show_fault(&fault);
                outcome = Err(Failure::Reported);
            }
        }
        outcome
    }
}
