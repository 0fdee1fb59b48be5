//! The `verger` command. It uses only the library's public interface, as any host would.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
