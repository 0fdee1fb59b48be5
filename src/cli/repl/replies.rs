//! What the REPL says to a form.

use std::time::Instant;

use verger::report::figures::{count, duration};
use verger::report::{Tone, shorten};
use verger::{Answer, Datum, Entry, Fault, FaultKind, Model, Options, Remarks, Reply, Standing, Symbol};

use super::input::call_in;
use super::{Repl, slips, values};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::flags::Format;
use crate::cli::monitor::Monitor;
use crate::cli::{run, terminal};

/// How often the runs of one inference may print to a terminal.
const SHOWN_PRINTS: isize = 20;
/// A longer expression's posterior is labelled `result`.
const LONGEST_LABEL: usize = 30;

impl Repl {
    /// Enters at least the first of `entries`, and says how many.
    pub(super) fn enter_some(&mut self, entries: &[Entry]) -> Outcome<usize> {
        let monitor = self.watch();
        let replies = self.bench.enter_together(entries);
        monitor.finish()?;
        let (replies, first) = (replies?, &entries[0]);
        let taken = replies.len().max(1);
        let outcome = match call_in(first.span().text()) {
            _ if !replies.is_empty() => {
                entries.iter().zip(replies).try_for_each(|(entry, reply)| self.answer(entry, reply, &monitor))
            }
            Some((head, arguments)) if super::help::answers(head) && !self.bench.session().defines(head) => {
                super::help::answer(head, &arguments, &self.bench.listing())
            }
            _ => self.enter(first),
        };
        match outcome {
            Err(Failure::Fault(_) | Failure::Reported) => self.surviving(|_| outcome).map(|_| taken),
            other => other.map(|()| taken),
        }
    }

    pub(super) fn timed(&mut self, work: impl FnOnce(&mut Repl) -> Outcome) -> Outcome {
        let start = Instant::now();
        work(self)?;
        terminal::note(&format!("took {}\n", duration(start.elapsed().as_secs_f64())));
        Ok(())
    }

    fn enter(&mut self, entry: &Entry) -> Outcome {
        if self.interactive {
            slips::random_label(entry, &self.bench)?;
        }
        let monitor = self.watch();
        self.easel.take_drawn();
        let reply = self.bench.enter(entry);
        monitor.finish()?;
        match reply {
            Ok(reply) => self.answer(entry, reply, &monitor),
            Err(fault) if fault.kind == FaultKind::Impossible || blames_another(&fault, entry) => {
                Err(refusal(fault, "this form is refused, and the model is as it was"))
            }
            Err(fault) => Err(fault.into()),
        }
    }

    fn answer(&self, entry: &Entry, reply: Reply, monitor: &Monitor) -> Outcome {
        match reply {
            Reply::Value(value) if !self.interactive => terminal::print(&format!("{value}\n")),
            Reply::Value(Datum::Nil) if self.easel.take_drawn() => Ok(()),
            Reply::Value(Datum::Nil) => self.say(Tone::Faint, "nil"),
            Reply::Value(value) => self.say(Tone::Plain, &values::shown(&value, terminal::look())),
            Reply::Defined { name, standing, remarks } if self.interactive => self.echo(entry, name, standing, remarks),
            Reply::Observed(total) => self.say(Tone::Faint, &format!("observed ({} so far)", count(total))),
            Reply::Posterior(model) => {
                let mut answer = self.infer(&model, &self.flags.options(), monitor)?;
                answer.warnings.extend(self.flags.only.unmatched(&answer.predictions, ""));
                let text = entry.span().text();
                if text.len() <= LONGEST_LABEL && !text.contains('\n') && !text.contains("predict") {
                    let results = answer.predictions.iter_mut().filter(|each| each.label == Datum::symbol("result"));
                    results.for_each(|result| result.label = Datum::symbol(text));
                }
                run::deliver(&answer, Format::Table, None, None, &[])
            }
            Reply::Defined { .. } | Reply::Done => Ok(()),
        }
    }

    fn echo(&self, entry: &Entry, name: Symbol, standing: Standing, remarks: Remarks) -> Outcome {
        let look = terminal::look();
        let again = if remarks.replaced { "now " } else { "" };
        let what = match standing {
            Standing::Random => "random".into(),
            Standing::Function => "a function".into(),
            Standing::Query => format!("a query; `:run {name}` runs it"),
            _ => format!("fixed: {}", remarks.value.unwrap_or_default()),
        };
        let what = shorten(&format!("is {again}{what}"), look.width.saturating_sub(name.name().len() + 1).max(20));
        self.say(
            Tone::Plain,
            &format!("{} {}", look.paint(Tone::Strong, name.name()), look.paint(Tone::Faint, &what)),
        )?;
        if remarks.is_distribution && entry.span().text().contains("assume") {
            self.remark("that is the distribution itself; a draw from it is (sample ...)")?;
        }
        if remarks.hides_library {
            self.say(Tone::Faint, &format!("  this hides the library's `{name}`"))?;
        }
        if remarks.replaced {
            self.tell_stale(Some(name))?;
        }
        remarks.awaited.iter().try_for_each(|fault| {
            let help = fault.help.as_deref().unwrap_or("define it before the first call");
            self.remark(&format!("{}; {help}", fault.message))
        })
    }

    /// Names the fixed values that come from an earlier definition of `cause`, or else of any name.
    pub(super) fn tell_stale(&self, cause: Option<Symbol>) -> Outcome {
        let names: Vec<_> = self.bench.stale(cause).into_iter().map(Symbol::name).collect();
        if names.is_empty() {
            return Ok(());
        }
        let old = cause.map_or("a replaced definition".into(), |name| format!("the old `{name}`"));
        self.remark(&format!("still computed from {old}: {}; :refresh computes again", names.join(", ")))
    }

    fn remark(&self, text: &str) -> Outcome {
        self.say(Tone::Alarm, &format!("  {}", terminal::look().wrap(text.split(' '), " ", 2).trim_end()))
    }

    pub(super) fn infer(&self, model: &Model, options: &Options, monitor: &Monitor) -> Outcome<Answer> {
        self.answer_by(monitor, || model.infer(options, monitor))
    }

    pub(super) fn answer_by(
        &self,
        monitor: &Monitor,
        work: impl FnOnce() -> verger::Result<Answer>,
    ) -> Outcome<Answer> {
        let answer = self.in_runs(monitor, work);
        monitor.finish()?;
        Ok(answer.map_err(|fault| self.bench.session().explain(fault))?)
    }

    /// Does `work`, whose thousands of runs must not each print or draw.
    pub(super) fn in_runs<T>(&self, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
        if self.interactive {
            monitor.limit_prints(SHOWN_PRINTS);
        }
        self.easel.put_away_for(work)
    }
}

/// Whether a definition failed in another form, so that the fault alone would not say what became of it.
fn blames_another(fault: &Fault, entry: &Entry) -> bool {
    let is_elsewhere = |span: &verger::Span| !entry.span().text().contains(span.text());
    entry.name().is_some() && fault.span.as_ref().is_some_and(is_elsewhere)
}

/// Shows `fault`, and then what became of the change that met it.
pub fn refusal(fault: Fault, outcome: &str) -> Failure {
    if fault.kind == FaultKind::Interrupted {
        return Failure::Interrupted;
    }
    terminal::show_fault(&fault);
    terminal::note(&terminal::look().wrap(outcome.split(' '), " ", 0));
    Failure::Reported
}
