//! Line editing: history, completion, hints, colour and indentation.

use std::borrow::Cow;
use std::cell::Cell;
use std::path::PathBuf;

use etcetera::BaseStrategy;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{
    Cmd, ColorMode, CompletionType, ConditionalEventHandler, Config, Context, Event, EventContext, EventHandler,
    Helper, KeyCode, KeyEvent, Modifiers, RepeatCount,
};
use unicode_width::UnicodeWidthStr;
use verger::report::shorten;
use verger::{Fault, Listing, tokens};

use super::commands::{PARSER, name_in};
use super::help::{library_doc, operands};
use super::highlight::{coloured, open_brackets};
use super::input::is_open;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::terminal;

const PROMPT: &str = "=> ";
const HISTORY_ENTRIES: usize = 5000;

pub struct Editor {
    lines: rustyline::Editor<Assistant, FileHistory>,
    history: Option<PathBuf>,
}

impl Editor {
    pub fn open() -> Outcome<Editor> {
        let colour = if terminal::look().colour { ColorMode::Enabled } else { ColorMode::Disabled };
        let config = Config::builder().completion_type(CompletionType::List).color_mode(colour);
        let config = config.max_history_size(HISTORY_ENTRIES).map_err(failure)?.build();
        let mut lines = rustyline::Editor::with_config(config).map_err(failure)?;
        lines.set_helper(Some(Assistant::default()));
        lines.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::NONE), EventHandler::Conditional(Box::new(Indent)));
        // A history that cannot be kept is no reason to refuse to work.
        let folders = etcetera::choose_base_strategy().ok();
        let folder = folders.map(|folders| folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("verger"));
        let history =
            folder.filter(|folder| std::fs::create_dir_all(folder).is_ok()).map(|folder| folder.join("history"));
        history.iter().for_each(|file| _ = lines.load_history(file));
        Ok(Editor { lines, history })
    }

    /// The next whole input, or none at Ctrl-D. `model` gives the names to complete.
    pub fn read(&mut self, model: Vec<Listing>) -> Outcome<Option<String>> {
        self.lines.helper_mut().expect("the editor is made with its helper").model = model;
        loop {
            match self.lines.readline(&(PROMPT, format!("\x1b[1;32m{PROMPT}\x1b[0m"))) {
                Ok(text) => {
                    if self.lines.add_history_entry(text.trim_end()).is_ok_and(|added| added) {
                        self.history.iter().for_each(|file| _ = self.lines.append_history(file));
                    }
                    return Ok(Some(without_margin(&text)));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                    terminal::show_fault(&Fault::new("the terminal sent bytes that are not UTF-8"));
                }
                Err(error) => return Err(failure(error)),
            }
        }
    }
}

/// `text` as it would be indented with no prompt before its first line.
fn without_margin(text: &str) -> String {
    let margin = format!("\n{}", " ".repeat(PROMPT.len()));
    let has_long_string = tokens(text).any(|token| text[token.range].contains('\n'));
    let is_typed = text.matches(&format!("{margin} ")).count() == text.matches('\n').count();
    if is_typed && !has_long_string { text.replace(&margin, "\n") } else { text.into() }
}

fn failure(error: ReadlineError) -> Failure {
    Fault::new(format!("cannot use the terminal: {error}")).into()
}

/// Makes Enter in an open form start a line under its innermost bracket.
struct Indent;

impl ConditionalEventHandler for Indent {
    fn handle(&self, _: &Event, _: RepeatCount, _: bool, context: &EventContext) -> Option<Cmd> {
        let before = &context.line()[..context.pos()];
        let bracket = *open_brackets(before).last().filter(|_| is_open(context.line()))?;
        let line_start = before[..bracket].rfind('\n').map(|newline| newline + 1);
        let column = line_start.map_or(PROMPT.len(), |_| 0) + before[line_start.unwrap_or(0)..bracket].width();
        let inset = if before[bracket..].starts_with('(') { 2 } else { 1 };
        Some(Cmd::Insert(1, format!("\n{}", " ".repeat(column + inset))))
    }
}

#[derive(Default)]
struct Assistant {
    model: Vec<Listing>,
    /// Whether the line is being drawn for the last time, and so with no bracket marked.
    accepted: Cell<bool>,
}

impl Helper for Assistant {}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let last = super::input::pieces(context.input()).pop().unwrap_or_default();
        Ok(if is_open(last) { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

impl Highlighter for Assistant {
    fn highlight<'l>(&self, line: &'l str, cursor: usize) -> Cow<'l, str> {
        coloured(line, Some(cursor).filter(|_| !self.accepted.get())).into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        format!("\x1b[2m{hint}\x1b[0m").into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        self.accepted.set(kind == CmdKind::ForcedRefresh);
        true
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        super::completion::complete(line, cursor, &self.model)
    }
}

/// A hint that is only for reading: no key inserts it.
struct Signature(String);

impl Hint for Signature {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Assistant {
    type Hint = Signature;

    fn hint(&self, line: &str, cursor: usize, _: &Context) -> Option<Signature> {
        // Without colour a hint could not be told from what was typed.
        let look = Some(terminal::look()).filter(|look| look.colour && cursor == line.len())?;
        if let Some(name) = name_in(line).filter(|name| line.trim_start() == format!(":{name} ")) {
            return Some(Signature(operands(PARSER.find_subcommand(name)?).trim_start().into()));
        }
        let call = &line[open_brackets(line).into_iter().rfind(|&start| line[start..].starts_with('('))? + 1..];
        let name = &call[tokens(call).next().filter(|head| head.range.end < call.len())?.range];
        let signatures = match self.model.iter().rfind(|line| line.name.is_some_and(|own| own.name() == name)) {
            Some(own) => &own.signatures,
            None => &library_doc(name)?.signatures,
        };
        let room =
            look.width.checked_sub(PROMPT.len() + line.rsplit('\n').next()?.width() + 4).filter(|&room| room > 12)?;
        Some(Signature(format!("   {}", shorten(&signatures.join(" "), room))))
    }
}
