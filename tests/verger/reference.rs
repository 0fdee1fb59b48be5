//! The library's declarations: their examples hold, and `docs/reference.md` is made of them.

use std::fmt::Write;

use rayon::prelude::*;
use verger::{Doc, Options, Session, Source, documentation};

use crate::support::{assert_none, root};

fn printed(expression: &str) -> String {
    let mut session = Session::new(Options::default());
    session.allow_files();
    session.eval(&Source::new("example", expression)).map_or_else(|fault| fault.to_string(), |value| value.to_string())
}

fn problems(entry: &Doc) -> Vec<String> {
    if entry.doc.is_empty() || entry.examples.is_empty() || entry.signatures.is_empty() {
        return vec![format!("{} lacks a doc, an example or a signature", entry.name)];
    }
    let results = entry.examples.iter().map(|(example, want)| (example, printed(example), want));
    let wrong = results.filter(|(_, got, want)| got != *want);
    wrong.map(|(example, got, want)| format!("{example} gives {got}, not {want}")).collect()
}

#[test]
fn every_entry_has_an_example_that_holds() {
    assert_none(&documentation().par_iter().flat_map(problems).collect::<Vec<_>>());
}

fn reference() -> Result<String, std::fmt::Error> {
    let mut groups = indexmap::IndexMap::<_, Vec<Doc>>::new();
    documentation().into_iter().for_each(|entry| groups.entry(entry.group).or_default().push(entry));
    let mut page = String::from(
        "# Reference\n\n\
         <!-- Made from the declarations in src by `VERGER_UPDATE=1 cargo test reference`. Edit those instead. -->\n\n\
         Every form and function. `(doc name)` in the REPL shows the same entries. In a signature, `x?` may be left out,\n\
         and `& xs` is any number of arguments.\n\n",
    );
    for group in groups.keys() {
        writeln!(page, "- [{group}](#{})", group.to_lowercase().replace(' ', "-"))?;
    }
    for (group, entries) in &groups {
        writeln!(page, "\n## {group}")?;
        for entry in entries {
            writeln!(
                page,
                "\n### `{}`\n\n`{}`\n\n{}\n\n```clojure",
                entry.name,
                entry.signatures.join("` `"),
                entry.doc
            )?;
            entry.examples.iter().try_for_each(|(example, value)| writeln!(page, "{example} ;=> {value}"))?;
            writeln!(page, "```")?;
        }
    }
    Ok(page)
}

#[test]
fn the_page_is_up_to_date() {
    let (path, page) = (root().join("docs/reference.md"), reference().unwrap());
    if std::env::var_os("VERGER_UPDATE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    let saved = std::fs::read_to_string(path).unwrap();
    assert!(saved.lines().eq(page.lines()), "docs/reference.md is stale: run `VERGER_UPDATE=1 cargo test reference`");
}
