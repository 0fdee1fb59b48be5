//! What the REPL says to a form.

use verger::report::figures::count;
use verger::report::{Tone, shorten};
use verger::{Datum, Entry, FaultKind, Model, Reply, Standing, Symbol};

use super::Repl;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::flags::{Format, InferenceFlags};
use crate::cli::monitor::Monitor;
use crate::cli::{run, terminal};

/// The most items of one collection that a terminal is shown.
pub const SHOWN_ITEMS: usize = 30;
/// The most lines that a value fills on a terminal.
const SHOWN_LINES: usize = 12;

impl Repl {
    pub(super) fn enter(&mut self, entry: &Entry) -> Outcome {
        let monitor = self.watch();
        let reply = self.bench.enter(entry).map_err(|fault| match fault.kind {
            FaultKind::Impossible => fault.help("this form is refused, and the model is as it was"),
            _ => fault,
        });
        monitor.finish()?;
        match reply? {
            Reply::Value(value) if self.interactive => {
                let tone = if value == Datum::Nil { Tone::Faint } else { Tone::Plain };
                let look = terminal::look();
                let text = shorten(&abridged(&value).to_string(), SHOWN_LINES * look.width);
                self.say(tone, look.wrap(text.split(' '), " ", 1).trim_end())
            }
            Reply::Value(value) => terminal::print(&format!("{value}\n")),
            Reply::Defined { name, standing, value, is_distribution, replaced, awaited } => {
                let look = terminal::look();
                let again = if replaced { "now " } else { "" };
                let what = match standing {
                    Standing::Random => "random".into(),
                    Standing::Function => "a function".into(),
                    Standing::Query => format!("a query; `:run {name}` runs it"),
                    _ => format!("fixed: {}", value.unwrap_or_default()),
                };
                let what =
                    shorten(&format!("is {again}{what}"), look.width.saturating_sub(name.name().len() + 1).max(20));
                self.say(
                    Tone::Plain,
                    &format!("{} {}", look.paint(Tone::Strong, name.name()), look.paint(Tone::Faint, &what)),
                )?;
                if is_distribution && entry.span().text().contains("assume") {
                    self.say(Tone::Alarm, "  that is the distribution itself; a draw from it is (sample ...)")?;
                }
                awaited.iter().try_for_each(|fault| {
                    let help = fault.help.as_deref().unwrap_or("define it before the first call");
                    self.say(Tone::Alarm, &format!("  {}; {help}", fault.message))
                })
            }
            Reply::Observed => {
                let observations =
                    self.bench.listing().iter().filter(|line| line.standing == Standing::Observation).count();
                self.say(Tone::Faint, &format!("observed ({} so far)", count(observations)))
            }
            Reply::Posterior(model) => self.infer(&model, &self.flags, Format::Table, &monitor),
            Reply::Done => Ok(()),
        }
    }

    pub(super) fn infer(&self, model: &Model, flags: &InferenceFlags, format: Format, monitor: &Monitor) -> Outcome {
        let answer = model.infer(&flags.options(), monitor);
        monitor.finish()?;
        let mut answer = answer.map_err(|fault| self.bench.session().explain(fault))?;
        answer.warnings.extend(flags.only.unmatched(&answer.predictions, ""));
        run::show(&answer, format)?;
        if answer.interrupted { Err(Failure::Interrupted) } else { Ok(()) }
    }
}

/// `value`, with an ellipsis for the later items of each long collection.
fn abridged(value: &Datum) -> Datum {
    let ellipsis = |length: usize| {
        // A lazy sequence was cut one item past what is shown, so its length is not known.
        let text =
            if length == super::PREVIEW { "…".into() } else { format!("…{} more", count(length - SHOWN_ITEMS)) };
        Datum::Symbol(Symbol::new(&text))
    };
    let items = |items: &[Datum]| {
        let rest = (items.len() > SHOWN_ITEMS).then(|| ellipsis(items.len()));
        items.iter().take(SHOWN_ITEMS).map(abridged).chain(rest).collect()
    };
    match value {
        Datum::List(all) => Datum::List(items(all)),
        Datum::Vector(all) => Datum::Vector(items(all)),
        Datum::Set(all) => Datum::Set(items(all)),
        Datum::Map(all) => {
            let rest = (all.len() > SHOWN_ITEMS).then(|| (ellipsis(all.len()), Datum::symbol("entries")));
            Datum::Map(
                all.iter().take(SHOWN_ITEMS).map(|(key, value)| (key.clone(), abridged(value))).chain(rest).collect(),
            )
        }
        other => other.clone(),
    }
}
