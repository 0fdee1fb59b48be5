//! The files in `programs/`: the manual lists each, and the commands in its header work.

use std::fs;
use std::process::Command;

use rayon::prelude::*;

use crate::support::{VERGER, assert_none, finish, root};

/// `studies.rs` and `activities.rs` run these, and check their answers.
const TESTED_ELSEWHERE: [&str; 5] = ["diagnosis", "errands", "preferences", "pursuit", "two-residents"];

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap().replace("\r\n", "\n")
}

fn names() -> Vec<String> {
    let files = fs::read_dir(root().join("programs")).unwrap().map(|entry| entry.unwrap().file_name());
    files.filter_map(|file| Some(file.to_str()?.strip_suffix(".ppl")?.to_owned())).collect()
}

/// The arguments of each command in a program's header. Two spaces part a command from a remark on it.
fn commands(name: &str) -> Vec<String> {
    let text = read(&format!("programs/{name}.ppl"));
    let lines = text.lines().filter_map(|line| line.strip_prefix(";;   verger "));
    lines.map(|line| line.split_once("  ").map_or(line, |parts| parts.0).to_owned()).collect()
}

#[test]
fn each_program_is_listed_and_says_how_to_run_it() {
    let page = read("docs/tutorial.md");
    for name in names() {
        assert!(page.contains(&format!("(../programs/{name}.ppl)")), "docs/tutorial.md lacks {name}");
        assert!(!commands(&name).is_empty(), "{name} has no command in its header");
    }
    assert_eq!(page.matches("(../programs/").count(), names().len());
}

#[test]
fn the_commands_in_the_headers_work() {
    let names = names().into_iter().filter(|name| !TESTED_ELSEWHERE.contains(&name.as_str()));
    let commands: Vec<_> = names.flat_map(|name| commands(&name)).collect();
    let problem = |arguments: &String| {
        let script = format!("\"$0\" {arguments}");
        let outcome = finish(Command::new("sh").args(["-c", &script, VERGER]).current_dir(root()), "");
        (outcome.status != Some(0) || outcome.stdout.is_empty()).then(|| format!("{arguments}: {}", outcome.stderr))
    };
    assert_none(&commands.par_iter().filter_map(problem).collect::<Vec<_>>());
}

#[test]
fn the_manual_quotes_programs_as_they_are() {
    let tutorial = ["coin", "bias", "regression", "doorway", "commute"].map(|name| ("docs/tutorial.md", name));
    for (page, name) in tutorial.into_iter().chain([("README.md", "doorway"), ("docs/coming-from.md", "clinics")]) {
        let program = read(&format!("programs/{name}.ppl"));
        let (_header, body) = program.split_once("\n\n").unwrap();
        assert!(read(page).contains(body), "{page} differs from programs/{name}.ppl");
    }
}
