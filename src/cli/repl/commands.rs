//! The commands that start with a colon. They take the command line's own flags.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::error::ContextKind;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser};
use verger::{Backend, Fault};

use crate::cli::compare::PlanFlags;
use crate::cli::decisions::{LearnFlags, PolicyFlags};
use crate::cli::failure::Outcome;
use crate::cli::flags::{BackendName, CheckFlags, Format, InferenceFlags, Restarts, positive};
use crate::cli::inputs::Inputs;

#[derive(Parser)]
#[command(multicall = true, disable_help_subcommand = true)]
pub enum Command {
    /// Show the lines of the model
    List,
    /// Take back the last change to the model
    Undo,
    /// Remove lines, by the name that they define or their number in :list, such as 3 or 3-7
    Forget {
        #[arg(required = true, value_name = "LINE")]
        lines: Vec<String>,
    },
    /// Remove every line
    Clear,
    /// Compute again the fixed values that come from a replaced definition
    Refresh,
    /// Infer every prediction so far, or a query; it takes the flags of `verger run`
    Run {
        #[command(flatten)]
        question: Question,
        #[command(flatten)]
        checks: CheckFlags,
        /// Write equally weighted joint draws, as CSV; not with --filtering
        #[arg(long, conflicts_with = "filtering", value_name = "FILE", help_heading = "Output")]
        draws: Option<PathBuf>,
    },
    /// Find the most probable parameters of the same; it takes the flags of `verger fit`
    Fit {
        #[command(flatten)]
        question: Question,
        #[command(flatten)]
        checks: CheckFlags,
        #[command(flatten)]
        restarts: Restarts,
    },
    /// Compare the backends on the same; it takes the flags of `verger compare`
    Compare {
        #[command(flatten)]
        question: Question,
        #[command(flatten)]
        plan: PlanFlags,
    },
    /// Learn an agent's weights from its episodes; it takes the flags of `verger learn`
    Learn {
        #[command(flatten)]
        flags: LearnFlags,
    },
    /// Show what an agent does, by default with the weights learnt last; it takes the flags of `verger policy`
    Policy {
        #[command(flatten)]
        flags: PolicyFlags,
    },
    /// Enter a file's forms, in place of those that it gave before
    Load { file: PathBuf },
    /// Load the same files again
    Reload,
    /// Define a name as the contents of a CSV, TSV, JSON, EDN, BIF or PDDL file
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
        name: Option<Backend>,
    },
    /// Set the number of draws
    Samples {
        #[arg(value_parser = positive)]
        n: Option<usize>,
    },
    /// Set the population, or the budget of states
    Particles {
        #[arg(value_parser = positive)]
        n: Option<usize>,
    },
    /// Set the seed
    Seed { n: Option<u64> },
    /// Show the settings, or change them with the flags of `verger run`
    Set {
        #[command(flatten)]
        flags: InferenceFlags,
    },
    /// Put every setting but the seed back
    Defaults,
    /// Enter a form or a command, and say how long it took
    Time { form: String },
    /// Describe a name, as (doc name) does
    Doc { name: String },
    /// Search the library's names and descriptions
    Apropos { text: String },
    /// Show how to start, or the flags of a command
    #[command(alias = "?")]
    Help { command: Option<String> },
    /// Leave, as Ctrl-D does
    #[command(alias = "exit", alias = "q")]
    Quit,
}

#[derive(Args)]
pub struct Question {
    /// The query [default: the model so far, or else the last query]
    pub query: Option<String>,
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub flags: InferenceFlags,
    /// The shape of the answer
    #[arg(long, short, value_enum, default_value_t, help_heading = "Output")]
    pub format: Format,
    /// Write a page of plots that works offline
    #[arg(long, value_name = "FILE.html", help_heading = "Output")]
    pub report: Option<PathBuf>,
}

pub static PARSER: LazyLock<clap::Command> = LazyLock::new(|| {
    Command::command().mut_subcommands(|command| {
        let name = format!(":{}", command.get_name());
        command.bin_name(name)
    })
});

/// A command, with the flags as they were given, to tell those from the defaults.
pub struct Order(pub Command, pub ArgMatches);

/// The command that `text` starts with.
pub fn name_in(text: &str) -> Option<&'static str> {
    let word = text.trim_start().strip_prefix(':')?.split(char::is_whitespace).next()?;
    PARSER.find_subcommand(word).map(clap::Command::get_name)
}

/// The command in `text`, unless it holds forms. A keyword that is nothing like a command is a form, unless it is
/// `typed` alone.
pub fn parse(text: &str, typed: bool) -> Outcome<Option<Order>> {
    let Some(line) = text.trim().strip_prefix(':') else { return Ok(None) };
    let (word, rest) = line.split_once(char::is_whitespace).map_or((line, ""), |(word, rest)| (word, rest.trim()));
    let Some(name) = name_in(text) else {
        let is_near = |name: &&str| word.len() > 3 && strsim::damerau_levenshtein(word, name) == 1;
        return match PARSER.get_subcommands().map(clap::Command::get_name).find(is_near) {
            Some(near) => Err(Fault::new(format!("there is no command `:{word}`"))
                .help(format!("did you mean `:{near}`?"))
                .into()),
            None if rest.starts_with(char::is_alphanumeric) || (typed && rest.is_empty()) => {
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
        Err(error) if error.use_stderr() => Err(misuse(name, &error).into()),
        Err(_) => Ok(Some(Order(Command::Help { command: Some(name.into()) }, ArgMatches::default()))),
    }
}

/// The parser's complaint, without its advice for a shell.
fn misuse(name: &str, error: &clap::Error) -> Fault {
    let text = error.render().to_string();
    let complaint = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let operands = PARSER.find_subcommand(name).map(super::help::operands).unwrap_or_default();
    let help = match error.get(ContextKind::SuggestedArg).or(error.get(ContextKind::SuggestedValue)) {
        Some(similar) => format!("did you mean {similar}?"),
        None => format!("write :{name}{operands}; `:help {name}` says more"),
    };
    Fault::new(complaint.split_whitespace().collect::<Vec<_>>().join(" ")).help(help)
}

/// A path as a shell would take it, since no shell has seen it.
pub fn expanded(path: &Path) -> PathBuf {
    let at_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    at_home.unwrap_or_else(|| path.into())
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

#[cfg(test)]
mod tests {
    #[test]
    fn words_keep_quotes_and_brackets_together() {
        let words = super::words(r#"q --arg xs=[1 2] 'a b' "my file.ppl" s="x y" k='sym"#);
        assert_eq!(words, ["q", "--arg", "xs=[1 2]", "a b", "my file.ppl", r#"s="x y""#, "k='sym"]);
    }
}
