//! `:help`, `doc` and `apropos`.

use std::sync::LazyLock;

use verger::report::{Align, Columns, Look, Tone, shorten};
use verger::{Datum, Doc, Fault, Listing, Session, documentation};

use super::commands::{PARSER, name_in};
use super::highlight::coloured;
use super::plots;
use crate::cli::failure::Outcome;
use crate::cli::terminal;

/// Every name that the REPL starts with. It is built when first asked for, to keep the start quick.
pub static DOCS: LazyLock<Vec<Doc>> = LazyLock::new(|| {
    let own = OWN.iter().chain(plots::DOCS).map(|&(name, parameters, doc)| Doc {
        name,
        group: "The REPL",
        signatures: vec![format!("({name} {parameters})")],
        doc: doc.into(),
        examples: Vec::new(),
        aliases: Vec::new(),
    });
    documentation().into_iter().chain(own).collect()
});

const OWN: &[(&str, &str, &str)] = &[
    ("doc", "name", "Describes a name of the library's or of your own."),
    ("apropos", "text", "The library's names that hold the text. `:apropos` searches their descriptions too."),
];

const TOUR: [(&str, &str); 4] = [
    ("(assume bias (sample (beta 1 1)))", "adds a random name to the model"),
    ("(observe (flip bias) true)", "adds evidence"),
    ("(predict bias)", "shows the posterior so far"),
    ("(doc flip)", "describes a name; Tab completes one"),
];

pub fn register(session: &mut Session) {
    session.register_raw("apropos", |arguments| {
        let [text] = arguments else { return Err(Fault::new("`apropos` takes the text to look for")) };
        let text: String = text.to_serde().map_err(|fault| fault.help("write (apropos \"text\"), or :apropos text"))?;
        let mut names: Vec<_> = DOCS.iter().map(|doc| doc.name).filter(|name| name.contains(&text)).collect();
        names.sort_unstable();
        Ok(Datum::List(names.into_iter().map(Datum::symbol).collect()))
    });
}

/// Whether a call of `head` asks for help, and so takes its argument as it is written.
pub fn answers(head: &str) -> bool {
    matches!(head, "doc" | "source" | "find-doc")
}

pub fn answer(head: &str, arguments: &[Datum], lines: &[Listing]) -> Outcome {
    let [argument] = arguments else { return Err(Fault::new(format!("write ({head} name)")).into()) };
    // A quoted name is `(quote name)`.
    let name = argument.as_slice().and_then(<[Datum]>::last).unwrap_or(argument).to_string();
    if head == "find-doc" { search(name.trim_matches('"')) } else { describe(name.trim_matches('"'), lines) }
}

pub fn library_doc(name: &str) -> Option<&'static Doc> {
    let named = |name: &str| DOCS.iter().find(|doc| doc.name == name);
    let is_alias = |doc: &&Doc| doc.aliases.contains(&name);
    named(name).or_else(|| DOCS.iter().find(is_alias)).or_else(|| named(name.split_once('/')?.1))
}

pub fn describe(name: &str, lines: &[Listing]) -> Outcome {
    if let Some(command) = name_in(name) {
        return commands(Some(command));
    }
    let look = terminal::look();
    let paragraph = |text: &str| format!("  {}", look.wrap(text.split_whitespace(), " ", 2));
    let heading = |text: &String| look.paint(Tone::Strong, text) + "\n";
    let code = |text: &str| if look.colour { coloured(text, None) } else { text.into() };
    let mut text = String::new();
    if let Some(line) = lines.iter().rfind(|line| line.name.is_some_and(|own| own.name() == name)) {
        text.extend(line.signatures.iter().map(heading));
        text.extend(line.doc.as_deref().map(paragraph));
        text.extend(line.text.lines().take(20).map(|line| format!("  {}\n", code(&shorten(line, look.width - 2)))));
    } else if let Some(doc) = library_doc(name) {
        text.extend(doc.signatures.iter().map(heading));
        text += &paragraph(&doc.doc);
        for (example, printed) in &doc.examples {
            text += &format!("  {} {}\n", code(example), look.paint(Tone::Faint, &format!(";=> {printed}")));
        }
    } else {
        let distance = |doc: &&Doc| strsim::damerau_levenshtein(doc.name, name);
        return Err(Fault::new(format!("unknown name `{name}`"))
            .help(match DOCS.iter().min_by_key(distance).filter(|near| distance(near) <= 2) {
                Some(near) => format!("did you mean `{}`?", near.name),
                None => format!("`:apropos {name}` searches the library"),
            })
            .into());
    }
    terminal::print(&text)
}

/// Lists the names that hold `text`, and then those whose descriptions do.
pub fn search(text: &str) -> Outcome {
    let (look, wanted) = (terminal::look(), text.to_lowercase());
    let holds = |text: &str| text.to_lowercase().contains(&wanted);
    let mut found: Vec<_> = DOCS.iter().filter(|doc| holds(doc.name) || holds(&doc.doc) || holds(doc.group)).collect();
    found.sort_by_key(|doc| (!holds(doc.name), doc.name));
    let Some(widest) = found.iter().map(|doc| doc.name.len()).max() else {
        return Err(Fault::new(format!("nothing in the library mentions `{text}`")).into());
    };
    let mut table = Columns::new([("", Align::Left), ("", Align::Left)]);
    for doc in found {
        let summary = doc.doc.split_inclusive(". ").next().unwrap_or_default();
        table.row([
            (doc.name.into(), Tone::Strong),
            (shorten(summary, look.width.saturating_sub(widest + 4).max(20)), Tone::Plain),
        ]);
    }
    terminal::print(&table.render(look, &[]))
}

/// What follows a command's name.
pub fn operands(command: &clap::Command) -> String {
    let operands = command.get_positionals().map(|operand| {
        let name =
            operand.get_value_names().and_then(<[_]>::first).map_or(operand.get_id().to_string(), ToString::to_string);
        let is_optional = !operand.is_required_set() && command.get_name() != "data";
        if is_optional { format!(" [{}]", name.to_uppercase()) } else { format!(" {}", name.to_uppercase()) }
    });
    operands.collect()
}

pub fn commands(wanted: Option<&str>) -> Outcome {
    if let Some(name) = wanted {
        return match PARSER.find_subcommand(name.trim_start_matches(':')) {
            Some(command) => terminal::print(&command.clone().render_help().ansi().to_string()),
            None => describe(name, &[]),
        };
    }
    let look = terminal::look();
    let tour = TOUR.map(|(form, effect)| (form.into(), effect.into()));
    let commands = PARSER.get_subcommands().map(|command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        (format!(":{}{}", command.get_name(), operands(command)), about)
    });
    let more = "*1, *2 and *3 are the last values. histogram, bar-chart and list-plot draw data. Ctrl-R searches the \
                history, and Ctrl-C stops the work.";
    let more = look.wrap(more.split(' '), " ", 0);
    terminal::print(&format!("{}\n{}\n{more}", glossary(&tour, look), glossary(&Vec::from_iter(commands), look)))
}

/// Terms with their meanings beside them or, where there is no room, under them.
fn glossary(entries: &[(String, String)], look: Look) -> String {
    let beside = entries.iter().map(|entry| entry.0.len()).max().unwrap_or(0) + 4;
    let entry = |(term, meaning): &(String, String)| {
        let (indent, gap) = if beside + 25 > look.width {
            (6, format!("\n{:6}", ""))
        } else {
            (beside, " ".repeat(beside - 2 - term.len()))
        };
        format!("  {}{gap}{}", look.paint(Tone::Strong, term), look.wrap(meaning.split(' '), " ", indent))
    };
    entries.iter().map(entry).collect()
}
