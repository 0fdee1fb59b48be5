//! What Tab offers.

use rustyline::completion::{FilenameCompleter, Pair};
use verger::{Listing, Standing, TokenKind, tokens};

use super::commands::{PARSER, name_in};
use super::help::DOCS;

/// Where the word before `cursor` starts, and what could stand there.
pub fn complete(line: &str, cursor: usize, model: &[Listing]) -> rustyline::Result<(usize, Vec<Pair>)> {
    let before = &line[..cursor];
    let last = tokens(before).last().filter(|token| token.range.end == cursor);
    let start = last.as_ref().filter(|token| token.kind == TokenKind::Word).map_or(cursor, |word| word.range.start);
    let (word, paths) = (&before[start..], || FilenameCompleter::new().complete_path(line, cursor));
    let own = |is_wanted: fn(&Listing) -> bool| {
        model.iter().filter(move |line| is_wanted(line)).filter_map(|line| Some(line.name?.name().to_owned()))
    };
    let commands = PARSER.get_subcommands().map(|command| command.get_name().to_owned());
    let command =
        name_in(&before[..start]).filter(|&name| name != "time").and_then(|name| PARSER.find_subcommand(name));
    let mut names: Vec<String> = match command.map(|command| (command.get_name(), command, awaited(command, before))) {
        _ if start == 0 && word.starts_with(':') => commands.map(|name| format!(":{name}")).collect(),
        Some((_, command, _)) if word.starts_with('-') => {
            command.get_arguments().filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect()
        }
        Some(("load" | "save" | "data", ..)) => return paths(),
        Some((.., Some(flag))) if matches!(flag.get_id().as_str(), "data" | "draws" | "report") => return paths(),
        Some((.., Some(flag))) if flag.get_id() == "labels" => words_of(model).collect(),
        Some((.., Some(flag))) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        Some(("help", ..)) => commands.collect(),
        Some(("run" | "compare", ..)) => own(|line| line.standing == Standing::Query).collect(),
        Some(("forget", ..)) => own(|_| true).collect(),
        _ if last.is_some_and(|token| token.kind == TokenKind::OpenString) => return paths(),
        _ if word.is_empty() => Vec::new(),
        _ => {
            // The input's other words are there for the names that it binds.
            let typed = tokens(line).filter(|token| token.kind == TokenKind::Word && token.range.start != start);
            let typed = typed.map(|token| line[token.range].to_owned());
            let keys = model.iter().flat_map(|line| &line.files).flat_map(|file| &file.1).map(|key| format!(":{key}"));
            let keywords = words_of(model).filter(|word| word.starts_with(':')).chain(keys);
            let alias = word.rfind('/').filter(|&slash| slash > 0).map_or("", |slash| &word[..=slash]);
            let library = DOCS
                .iter()
                .map(|doc| if doc.name.contains('/') { doc.name.into() } else { format!("{alias}{}", doc.name) });
            own(|_| true).chain(library).chain(typed).chain(keywords).collect()
        }
    };
    names.retain(|name| name.starts_with(word));
    names.sort();
    names.dedup();
    Ok((start, names.into_iter().map(|name| Pair { display: name.clone(), replacement: name }).collect()))
}

fn words_of(model: &[Listing]) -> impl Iterator<Item = String> {
    model.iter().flat_map(|line| {
        tokens(&line.text).filter(|token| token.kind == TokenKind::Word).map(|token| line.text[token.range].to_owned())
    })
}

/// The flag, or the operand with a list of values, whose value is being typed at the end of `text`.
fn awaited<'a>(command: &'a clap::Command, text: &str) -> Option<&'a clap::Arg> {
    let previous = text.rsplit_once(' ')?.0.split_whitespace().last()?;
    command.get_arguments().filter(|flag| flag.get_action().takes_values()).find(|flag| {
        let spellings =
            [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))];
        spellings.contains(&Some(previous.into())) || (flag.is_positional() && !flag.get_possible_values().is_empty())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_of_flags_locals_and_aliased_names_complete() {
        for (line, expected) in [
            (":run -f js", "json jsonl"),
            (":compare --backends smc,pg", "pgibbs"),
            (":backend r", "rejection"),
            (":run --data rows=Cargo.to", "Cargo.toml"),
            ("(let [altitude 1] (+ alti", "altitude"),
            ("(plot/histo", "plot/histogram"),
            (":time (frequen", "frequencies"),
        ] {
            let found = super::complete(line, line.len(), &[]).unwrap().1;
            assert_eq!(Vec::from_iter(found.into_iter().map(|pair| pair.replacement)).join(" "), expected);
        }
    }
}
