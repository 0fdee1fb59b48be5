//! A growing model as text: to look at, and to save as a program.

use std::fmt::Write;
use std::path::PathBuf;

use super::lines::{Line, program_of};
use super::{Workbench, is_unrepeatable};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::session::effects::Analysis;
use crate::session::program::Step;
use crate::session::start::Origin;
use crate::source::Source;
use crate::syntax::{Role, read_datum};

/// The part that a line plays in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// A value that is found once, made-up data included.
    Fixed,
    /// A value that each run finds anew.
    Random,
    /// A function, or the constructor of a distribution or a process.
    Function,
    /// A query.
    Query,
    /// Evidence.
    Observation,
    /// A `predict`.
    Prediction,
    /// An `ns` form or its like.
    Directive,
}

impl Standing {
    pub(super) fn of(step: &Step, analysis: Analysis) -> Standing {
        match step.name() {
            Some(_) if step.statement.is_query() => Standing::Query,
            Some(_) if step.function().is_some() => Standing::Function,
            Some(_) if analysis.is_random => Standing::Random,
            Some(_) => Standing::Fixed,
            None if analysis.does.observes => Standing::Observation,
            None if analysis.does.predicts => Standing::Prediction,
            None => Standing::Directive,
        }
    }
}

/// One line of a [`Workbench`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The form as it was written.
    pub text: String,
    /// Its part in the model.
    pub standing: Standing,
    /// The name that it defines.
    pub name: Option<Symbol>,
    /// The definition's doc string.
    pub doc: Option<String>,
    /// The ways to call a function or a query, such as `(step door)`.
    pub signatures: Vec<String>,
    /// The data files that it read, with the keys in each.
    pub files: Vec<(PathBuf, Vec<Symbol>)>,
    /// The name of the source that it came from.
    pub source: String,
}

impl Workbench {
    /// The lines of the model, in the order in which a run takes them.
    pub fn listing(&self) -> Vec<Listing> {
        let listing = |(line, analysis): (&Line, Analysis)| {
            let (statement, name) = (&line.step.statement, line.name().filter(|name| !name.name().contains(' ')));
            let signature = |list: &String| {
                let parameters = list.trim_start_matches('[').strip_suffix(']').unwrap_or(list);
                Some(format!("({} {parameters})", name?).replace(" )", ")"))
            };
            Listing {
                text: line.text().into(),
                standing: Standing::of(&line.step, analysis),
                name,
                doc: statement.doc.as_deref().map(String::from),
                signatures: statement.parameter_lists().iter().filter_map(signature).collect(),
                files: line.read.iter().map(|(path, data)| (path.clone(), data.keys().collect())).collect(),
                source: statement.span.source().name().into(),
            }
        };
        self.lines.iter().zip(program_of(&self.lines).analyses()).map(listing).collect()
    }

    /// A program that [`Session::compile`](crate::Session::compile) answers as [`Workbench::model`] does. Made-up data
    /// is written out as it was drawn. The faults name any that could not be, and so will be drawn anew.
    pub fn to_program(&self) -> (String, Vec<Fault>) {
        let program = program_of(&self.lines);
        let analyses = program.analyses();
        let predicts = analyses.iter().any(|analysis| analysis.does.predicts);
        let (mut text, mut faults, mut bench) = (String::new(), Vec::new(), self.clone());
        for (index, (line, analysis)) in self.lines.iter().zip(analyses).enumerate() {
            if self.lines[..index].iter().any(|earlier| encloses(earlier, line)) {
                continue;
            }
            let written = match line.name() {
                Some(name) if is_unrepeatable(&line.step, analysis) && !name.name().contains(' ') => {
                    bench.literal(line).map(|literal| format!("(def {name} {literal})")).unwrap_or_else(|_| {
                        let message = format!("the value of `{name}` cannot be written down, so it will be drawn anew");
                        faults.push(Fault::new(message).at(&line.step.statement.span));
                        line.text().into()
                    })
                }
                // A `defquery` would take the model's place as what the file runs.
                Some(name) if predicts && line.step.statement.role == Role::Query => {
                    let after_name = crate::syntax::tokens(line.text())
                        .find(|token| line.text()[token.range.clone()] == *name.name());
                    format!("(def {name} (query{})", &line.text()[after_name.map_or(0, |token| token.range.end)..])
                }
                // Beside a `defquery`, only an `assume` is drawn in each run.
                Some(_) if !predicts && analysis.does.samples && program.may_not_sample(index, Origin::File) => {
                    assumed(line.text())
                }
                _ => line.text().into(),
            };
            let gap = if written.contains('\n') && !text.is_empty() && !text.ends_with("\n\n") { "\n" } else { "" };
            _ = writeln!(text, "{gap}{written}{}", if written.contains('\n') { "\n" } else { "" });
        }
        // The last form's value would be reported too.
        if predicts
            && self.lines.last().is_some_and(|last| last.name().is_some() || !last.text().starts_with("(predict"))
        {
            text += "nil\n";
        }
        (text.trim_end().to_owned() + "\n", faults)
    }

    /// Text that evaluates to the value of a fixed line.
    fn literal(&mut self, line: &Line) -> Result<String> {
        let value = line.value.map(|evaluated| evaluated.value).unwrap_or_default();
        let value = self.applied("[x] (if (%endless? x) (%fail \"it has no end\") x)", value)?;
        let datum = self.session.export(value)?;
        let text = datum.to_string();
        if read_datum(&Source::new("value", &text))? != datum {
            return Err(Fault::new("it does not read back"));
        }
        Ok(if is_self_evaluating(&datum) { text } else { format!("'{text}") })
    }
}

/// `text`, with `assume` for each `def`.
fn assumed(text: &str) -> String {
    let (mut written, mut copied) = (String::new(), 0);
    for token in crate::syntax::tokens(text).filter(|token| matches!(&text[token.range.clone()], "def" | "defonce")) {
        written.extend([&text[copied..token.range.start], "assume"]);
        copied = token.range.end;
    }
    written + &text[copied..]
}

/// Whether `inner` was lifted out of `outer`, as a definition is out of a `let`.
fn encloses(outer: &Line, inner: &Line) -> bool {
    let (outer, inner) = (&outer.step.statement.span, &inner.step.statement.span);
    std::sync::Arc::ptr_eq(outer.source(), inner.source()) && outer.range().contains(&inner.range().start)
}

fn is_self_evaluating(datum: &Datum) -> bool {
    match datum {
        Datum::Symbol(_) | Datum::List(_) => false,
        Datum::Vector(items) | Datum::Set(items) => items.iter().all(is_self_evaluating),
        Datum::Map(entries) => entries.iter().all(|(key, value)| is_self_evaluating(key) && is_self_evaluating(value)),
        _ => true,
    }
}
