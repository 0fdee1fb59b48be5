//! Faults as exceptions, and Verger's sentences with Python's keywords in place of the command line's flags.

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use verger::{Backend, Fault, FaultKind, Result, Warning, Wording};

/// What has no keyword of the same name. Longer phrases come before their parts.
const PHRASES: [(&str, &str); 14] = [
    ("read a table a row at a time from standard input, with --data NAME=-", "give `Model.filter` a row at a time"),
    ("give the rows with --data NAME=-", "give the rows to `Model.filter`"),
    ("read a file with --data NAME=FILE", "pass the data in `args`"),
    ("--arg, --data and", "`args` and"),
    ("--format json has", "the answer has"),
    ("--format csv has", "summary() has"),
    ("--disable elimination", "disable=\"elimination\""),
    ("--on-impossible skip", "on_impossible=\"skip\""),
    ("--predictive prior", "predictive=\"prior\""),
    ("--filtering", "filtering=True"),
    ("--best", "best=True"),
    ("--loo", "loo=True"),
    ("`verger compare`", "`Model.compare`"),
    ("`verger run`", "`Model.run`"),
];

/// `text`, with each flag as the keyword that does the same.
pub fn in_keywords(text: &str) -> String {
    let mut text = PHRASES.iter().fold(text.to_owned(), |text, (flag, keyword)| text.replace(flag, keyword));
    for backend in Backend::ALL {
        text = text.replace(&format!("--backend {backend}"), &format!("backend=\"{backend}\""));
    }
    if let Some((before, rest)) = text.split_once("--arg ")
        && let Some((name, after)) = rest.split_once("=EXPR, --data ")
    {
        text = format!("{before}args={{\"{name}\": ...}}{}", after.split_once("=FILE").map_or("", |parts| parts.1));
    }
    let mut pieces = text.split("--");
    let mut reworded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|letter: char| !letter.is_ascii_lowercase() && letter != '-').unwrap_or(piece.len());
        let (keyword, rest) = (piece[..end].replace('-', "_"), &piece[end..]);
        match (crate::options::is_keyword(&keyword), rest.strip_prefix(' ')) {
            (false, _) => reworded.extend(["--", piece]),
            (true, Some(value)) if value.starts_with(char::is_numeric) => reworded.extend([&keyword, "=", value]),
            (true, _) => reworded.extend(["`", &keyword, "`", rest]),
        }
    }
    reworded
}

pub fn sentences(warnings: &[Warning]) -> Vec<String> {
    warnings.iter().map(|warning| in_keywords(&Wording::CommandLine.sentence(warning))).collect()
}

/// The `verger.Fault` of `fault`.
pub fn exception(py: Python, fault: &Fault) -> PyErr {
    let kind = match fault.kind {
        FaultKind::Interrupted => return PyKeyboardInterrupt::new_err(()),
        FaultKind::Impossible => "impossible",
        FaultKind::Limit => "limit",
        _ => "program",
    };
    let mut shown = Fault::new(in_keywords(&fault.message));
    shown = fault.span.iter().fold(shown, Fault::at);
    shown = fault.label.iter().fold(shown, Fault::label);
    shown = fault.notes.iter().fold(shown, |shown, (note, span)| shown.note(note, span));
    shown = fault.help.as_deref().map(in_keywords).into_iter().fold(shown, Fault::help);
    let report = shown.render(false);
    let report = report.trim_end().split_once(' ').map_or("", |(_heading, rest)| rest);
    let place = fault.span.as_ref().map(|span| (span.source().name(), span.line_and_column()));
    let made = py
        .import("verger._faults")
        .and_then(|module| module.call_method1("Fault", (report, kind, &shown.message, &shown.help, place)));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub trait OrRaise<T> {
    fn or_raise(self, py: Python) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.map_err(|fault| exception(py, &fault))
    }
}
