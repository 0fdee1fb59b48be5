//! The `verger` command.

fn main() -> std::process::ExitCode {
    verger::cli::main(std::env::args_os()).into()
}
