//! The examples in the README and the manual.
//!
//! In a `console` block, each `$ ` line is run by the shell, and what it prints must match the lines below it. There a
//! line `...` stands for any lines, and `[..]` for any text in a line. The `clojure` blocks of a page are one script,
//! in which a comment `;=> value` gives what the form before it prints. An `sh` block holds commands that take long, so
//! it is run at a small size, and need only succeed. So need a `python` block, which reads what its page's commands
//! have written, unless it uses the package, whose own tests run it. The `repl` block is typed into a terminal, in `repl.rs`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rayon::prelude::*;
use verger::{Options, Session, Source};

use crate::support::{Outcome, VERGER, assert_none, finish, root};

/// Every page but the reference, whose examples have a test of their own.
fn pages() -> Vec<PathBuf> {
    let manual = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let is_page = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "md") && path.is_file();
    manual.chain([root().join("README.md")]).filter(is_page).filter(|page| !page.ends_with("reference.md")).collect()
}

/// The lines of each block in `language`, with their numbers.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<Vec<(usize, &'a str)>> {
    let (mut lines, mut found) = ((1..).zip(page.lines()), Vec::new());
    while let Some((_, line)) = lines.next() {
        if let Some(opened) = line.trim_start().strip_prefix("```") {
            let indent = line.len() - line.trim_start().len();
            let inside = lines.by_ref().take_while(|(_, line)| line.trim() != "```");
            let block: Vec<_> = inside.map(|(number, line)| (number, line.get(indent..).unwrap_or(""))).collect();
            found.extend((opened.trim() == language).then_some(block));
        }
    }
    found
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once("[..]") else { return pattern.trim_end() == line.trim_end() };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).filter_map(|skipped| line.get(skipped..)).any(|line| line_matches(rest, line))
    })
}

fn lines_match(patterns: &[&str], lines: &[&str]) -> bool {
    match patterns.split_first() {
        None => lines.iter().all(|line| line.trim().is_empty()),
        Some((gap, rest)) if gap.trim() == "..." => {
            (0..=lines.len()).any(|skipped| lines_match(rest, &lines[skipped..]))
        }
        Some((first, rest)) => {
            line_matches(first, lines.first().unwrap_or(&"")) && lines_match(rest, lines.get(1..).unwrap_or_default())
        }
    }
}

/// A folder that looks like the root of the repository, where commands may write.
fn stand_in_for_root() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(root()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir()) {
        std::os::unix::fs::symlink(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
}

/// Runs `script`, with its standard error joined to its output.
fn shell(script: &str, folder: &Path) -> Outcome {
    let path =
        format!("{}:{}", Path::new(VERGER).parent().unwrap().display(), std::env::var("PATH").unwrap_or_default());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1\n{script}")]).current_dir(folder).env("PATH", path);
    finish(shell.env_remove("COLUMNS").env("NO_COLOR", "1"), "")
}

/// A line of an `sh` block with less work to do. One that builds, tests or times Verger is left out.
fn shrunk(line: &str) -> String {
    let line = line.replace("cargo run --release --", "verger");
    if line.contains("cargo ") || line.starts_with("benches/") {
        return String::new();
    }
    let words: Vec<_> = line.split(' ').collect();
    let smaller = |(flag, word): (&&str, &&str)| match *flag {
        "--sizes" | "--samples" => "40".to_owned(),
        "--time-limit" => "2".to_owned(),
        "--sweep" => word.split(',').take(2).collect::<Vec<_>>().join(","),
        _ => word.to_string(),
    };
    [""].iter().chain(&words).zip(&words).map(smaller).collect::<Vec<_>>().join(" ")
}

fn long_command_problems(page: &Path) -> Vec<String> {
    let (text, folder) = (fs::read_to_string(page).unwrap(), stand_in_for_root());
    let problem = |block: Vec<(usize, &str)>| {
        let lines: Vec<_> = block.iter().map(|line| shrunk(line.1)).collect();
        let outcome = shell(&format!("set -eu\n{}", lines.join("\n")), folder.path());
        (outcome.status != Some(0)).then(|| format!("{}:{}: {:.3000}", page.display(), block[0].0, outcome.stdout))
    };
    blocks(&text, "sh").into_iter().filter_map(problem).collect()
}

fn console_problems(page: &Path) -> Vec<String> {
    let (text, folder, mut problems) = (fs::read_to_string(page).unwrap(), stand_in_for_root(), Vec::new());
    for block in blocks(&text, "console") {
        for example in block.chunk_by(|_, (_, next)| !next.starts_with("$ ")) {
            let lines: Vec<_> = example.iter().map(|line| line.1).collect();
            let (typed, shown) = lines.split_at(1 + lines.iter().take_while(|line| line.ends_with('\\')).count());
            let place = format!("{}:{}", page.display(), example[0].0);
            let Some(command) = typed.join("\n").strip_prefix("$ ").map(String::from) else {
                problems.push(format!("{place}: a console block starts with a `$ ` line"));
                continue;
            };
            let printed = shell(&command, folder.path()).stdout;
            if !lines_match(shown, &printed.lines().collect::<Vec<_>>()) {
                problems.push(format!("{place}: $ {command}\n{printed:.3000}"));
            }
        }
    }
    problems
}

fn script_problems(page: &Path) -> Vec<String> {
    let (text, mut session, mut problems) =
        (fs::read_to_string(page).unwrap(), Session::new(Options::default()), vec![]);
    session.allow_files();
    for block in blocks(&text, "clojure") {
        for forms in block.split_inclusive(|(_, line)| line.contains(";=>")) {
            let (number, last) = forms[forms.len() - 1];
            let code: Vec<_> = forms.iter().map(|line| line.1).collect();
            let want = last.split_once(";=>").map_or("[..]", |(_, want)| want.trim());
            match session.eval(&Source::new("example", code.join("\n"))) {
                Ok(value) if line_matches(want, &value.to_string()) => {}
                Ok(value) => problems.push(format!("{}:{number}: got {value}, not {want}", page.display())),
                Err(fault) => problems.push(format!("{}:{}: {fault}", page.display(), forms[0].0)),
            }
        }
    }
    problems
}

#[test]
fn commands_print_what_is_shown() {
    assert_none(&pages().par_iter().flat_map(|page| console_problems(page)).collect::<Vec<_>>());
}

#[test]
fn long_commands_work_at_a_small_size() {
    assert_none(&pages().par_iter().flat_map(|page| long_command_problems(page)).collect::<Vec<_>>());
}

#[test]
#[ignore = "it needs the Python packages of python/requirements.txt"]
fn python_reads_the_draws() {
    let (page, folder) = (root().join("docs/command-line.md"), stand_in_for_root());
    let text = fs::read_to_string(page).unwrap();
    let run = |script: String| {
        let outcome = shell(&script, folder.path());
        assert_eq!(outcome.status, Some(0), "{script}\n{}", outcome.stdout);
    };
    let whole = |block: Vec<(usize, &str)>| block.iter().map(|line| format!("{}\n", line.1)).collect::<String>();
    for block in blocks(&text, "sh").into_iter().map(whole).filter(|block| block.contains("--draws")) {
        run(block);
    }
    let scripts = blocks(&text, "python");
    assert!(!scripts.is_empty());
    scripts.into_iter().for_each(|script| run(format!("python3 - <<'END'\n{}END", whole(script))));
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        heading
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    let mut problems = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = fs::read_to_string(if file.is_empty() { page.clone() } else { page.with_file_name(file) });
            let has_heading = |text: String| {
                text.lines()
                    .filter_map(|line| line.strip_prefix("##"))
                    .any(|line| anchor(line.trim_start_matches('#')) == heading)
            };
            if !link.starts_with("https:") && !target.is_ok_and(|text| heading.is_empty() || has_heading(text)) {
                problems.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn scripts_give_what_is_shown() {
    assert_none(&pages().iter().flat_map(|page| script_problems(page)).collect::<Vec<_>>());
}

#[test]
fn wildcards_stand_for_no_more_than_they_say() {
    assert!(lines_match(&["a [..] s", "...", "z"], &["a 0.2 s", "b", "c", "z"]));
    assert!(!lines_match(&["a [..] s"], &["a 0.2 ms!"]));
    assert!(!lines_match(&["a", "..."], &["b"]));
    assert!(!lines_match(&["a"], &["a", "b"]));
    assert!(!lines_match(&["a", "b"], &["a"]));
}
