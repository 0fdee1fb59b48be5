//! The commands. They use only the public interface of the rest, as any host would, and they alone print and exit.

mod compare;
mod decisions;
mod failure;
mod files;
mod flags;
mod inputs;
mod memory;
mod monitor;
mod repl;
mod run;
mod script;
mod signals;
mod stdin;
mod stream;
mod terminal;
mod truth;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

pub use decisions::Learnt;
use failure::Outcome;
pub use flags::{Only, bytes as size_in_bytes};
pub use memory::limit as memory_limit;
use signals::Unheeding;

/// A probabilistic programming language: write the model once, and run it exactly or on any sampler
#[derive(Parser)]
#[command(name = "verger", version)]
struct Call {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Build a model a form at a time; this is the default
    Repl(repl::Start),
    /// Infer the posterior of a program
    Run(run::Run),
    /// Find the most probable parameters, or those of maximum likelihood, with their standard errors
    Fit(run::Fit),
    /// Find which backend suits a program, by running each against a reference
    Compare(compare::Compare),
    /// Draw one run from the prior, observations and all, as CSV
    Simulate(run::Simulate),
    /// Learn what an agent wants from its decisions, by maximum causal entropy
    Learn(decisions::Learn),
    /// Show what an agent with given weights does, or draw its episodes
    Policy(decisions::Show),
    /// Evaluate forms as a script, and print the last value
    Eval(script::Eval),
    /// Report the errors that can be found without running
    Check(script::Check),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: Shell },
}

/// Runs the command that `arguments` give, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = Call::parse_from(arguments).command.unwrap_or_else(|| Command::Repl(repl::Start::default()));
    signals::handle(if matches!(command, Command::Repl(_)) { Unheeding::GoesOn } else { Unheeding::Ends });
    let outcome = match command {
        Command::Repl(repl) => repl.execute(),
        Command::Run(run) => run.execute(),
        Command::Fit(fit) => fit.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Simulate(simulate) => simulate.execute(),
        Command::Learn(learn) => learn.execute(),
        Command::Policy(policy) => policy.execute(),
        Command::Eval(eval) => eval.execute(),
        Command::Check(check) => check.execute(),
        Command::Completions { shell } => completions(shell),
    };
    outcome.map_or_else(|failure| failure.report(), |()| 0)
}

fn completions(shell: Shell) -> Outcome {
    // The generator panics if it cannot write, so it is given memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Call::command(), "verger", &mut script);
    terminal::write_out(|out| out.write_all(&script))
}
