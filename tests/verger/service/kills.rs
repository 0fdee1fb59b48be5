//! Ending the process at any moment.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use verger::rand::{RngExt, SeedableRng};
use verger::{Rng, SavedFilter};

use super::{REGIMES, command, folder_with, readings, table};
use crate::support::finish;

fn start(folder: &Path, flags: &str) -> Child {
    let mut command = command(folder, &format!("{flags} --checkpoint saved.json"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

fn saved_rows(folder: &Path) -> Option<usize> {
    let path = folder.join("saved.json");
    path.exists().then(|| SavedFilter::read(&path).unwrap().rows() as usize)
}

fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

fn printed(mut child: Child) -> (Option<i32>, String) {
    let mut text = String::new();
    child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    (child.wait().unwrap().code(), text)
}

#[test]
fn a_filter_that_is_killed_at_random_moments_prints_what_an_unbroken_one_does() {
    let (readings, mut rng) = (readings(700), Rng::seed_from_u64(1));
    for (flags, lag) in [("--filtering", 0), ("--lag 2", 2)] {
        let folder = folder_with(REGIMES);
        let unbroken = finish(&mut command(folder.path(), flags), &table(&readings)).stdout;
        let unbroken = Vec::from_iter(unbroken.split_inclusive('\n'));
        for round in 0..24 {
            let rows = saved_rows(folder.path()).unwrap_or(0);
            let mut child = start(folder.path(), flags);
            let mut input = child.stdin.take().unwrap();
            // The rows trickle in, so that the kill meets the start, a row, a wait or the writing of a checkpoint.
            let pause = Duration::from_micros(rng.random_range(0..if round % 2 == 0 { 1500 } else { 30_000 }));
            for line in table(&readings[rows..][..rng.random_range(0..25)]).split_inclusive('\n') {
                input.write_all(line.as_bytes()).unwrap();
                sleep(pause);
            }
            signal(&child, ["KILL", "KILL", "TERM", "KILL", "INT"][round % 5]);
            // A test that is run in the background passes on that SIGINT is ignored, until the command has its handler.
            let signalled = Instant::now();
            while child.try_wait().unwrap().is_none() && signalled.elapsed() < Duration::from_secs(10) {
                sleep(Duration::from_millis(2));
            }
            child.kill().unwrap();
            let (_, text) = printed(child);
            let (first, last) = (rows.saturating_sub(lag), saved_rows(folder.path()).unwrap_or(0).saturating_sub(lag));
            assert!(unbroken[first..].concat().starts_with(&text), "from row {rows}:\n{text}");
            assert!(text.starts_with(&unbroken[first..last].concat()), "the checkpoint is ahead of the output");
        }
        let rows = saved_rows(folder.path()).unwrap();
        let rest =
            finish(&mut command(folder.path(), &format!("{flags} --checkpoint saved.json")), &table(&readings[rows..]));
        assert_eq!(rest.stdout, unbroken[rows.saturating_sub(lag)..].concat());
    }
}

#[test]
fn a_quiet_stream_is_saved_and_a_signal_saves_the_rest() {
    for (name, status) in [("TERM", 143), ("INT", 130)] {
        let folder = folder_with(REGIMES);
        let mut child = start(folder.path(), "--filtering");
        let mut input = child.stdin.take().unwrap();
        // Half a row is no row.
        input.write_all(format!("{}0.", table(&readings(5))).as_bytes()).unwrap();
        let started = Instant::now();
        while saved_rows(folder.path()) != Some(5) {
            assert!(started.elapsed() < Duration::from_secs(120), "no checkpoint is written while the input is quiet");
            sleep(Duration::from_millis(10));
        }
        signal(&child, name);
        let (code, text) = printed(child);
        assert_eq!((code, text.lines().count(), saved_rows(folder.path())), (Some(status), 5, Some(5)));
    }
}
