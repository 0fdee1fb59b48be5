//! Running the built binary.

use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub const VERGER: &str = env!("CARGO_BIN_EXE_verger");

/// A command that takes this long is taken to hang.
const PATIENCE: Duration = Duration::from_secs(180);

/// How a command ended. There is no status if a signal ended it, or if it hung.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Runs `verger` in the root of the repository, with nothing on its standard input.
pub fn verger(arguments: &[impl AsRef<std::ffi::OsStr>]) -> Outcome {
    finish(Command::new(VERGER).args(arguments).current_dir(root()), "")
}

/// Runs `command` to its end, with `input` on its standard input.
pub fn finish(command: &mut Command, input: &str) -> Outcome {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let (mut child, started) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && started.elapsed() < PATIENCE {
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)));
    }
    child.kill().unwrap();
    let status = child.wait().unwrap().code();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    });
    Outcome { status, stdout, stderr }
}

/// Fails with every problem, a line or so for each, if there is any.
pub fn assert_none(problems: &[String]) {
    assert!(problems.is_empty(), "{} failed:\n{}", problems.len(), problems.join("\n"));
}
