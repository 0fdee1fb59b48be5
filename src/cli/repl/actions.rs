//! What each command does.

use clap::parser::ValueSource;
use clap::{ArgMatches, FromArgMatches};
use verger::report::figures::counted;
use verger::report::{Align, Columns, Tone};
use verger::{Fault, Model, Options, Shortcut, Source, Symbol};

use super::commands::{Command, Order, expanded};
use super::{Repl, help};
use crate::cli::failure::Outcome;
use crate::cli::flags::{EngineFlags, InferenceFlags};
use crate::cli::terminal;

impl Repl {
    pub(super) fn obey(&mut self, Order(command, given): Order) -> Outcome {
        let monitor = self.watch();
        match command {
            Command::List => return self.list(),
            Command::Undo => {
                let change = self.bench.undo().ok_or_else(|| Fault::new("there is nothing to undo"))?;
                let change = verger::report::shorten(change.lines().next().unwrap_or_default(), 70);
                return self.say(Tone::Faint, &format!("undid {change}"));
            }
            Command::Forget { lines } => return self.forget(&self.indices(&lines)?),
            Command::Clear => {
                self.loaded.clear();
                let all = Vec::from_iter(0..self.bench.listing().len());
                return if all.is_empty() { self.list() } else { self.forget(&all) };
            }
            Command::Refresh => {
                let names: Vec<_> = self.bench.refresh()?.into_iter().map(Symbol::name).collect();
                let done = if names.is_empty() {
                    "every value is current".into()
                } else {
                    format!("computed {} again", names.join(", "))
                };
                return self.say(Tone::Faint, &done);
            }
            Command::Run { question, checks, draws } => {
                let work = |model: &Model, options: &Options| model.infer(options, &*monitor);
                return self.run(&question, &checks, draws, &given, &monitor, work);
            }
            Command::Fit { question, checks, restarts } => {
                let work = |model: &Model, options: &Options| model.fit(options, restarts.count, &*monitor);
                return self.run(&question, &checks, None, &given, &monitor, work);
            }
            Command::Compare { question, plan } => return self.compare(&question, &plan, &given, &monitor),
            Command::Learn { flags } => return self.learn(flags, &monitor),
            Command::Policy { flags } => return self.policy(&flags, &monitor),
            Command::Load { file } => return self.load(&expanded(&file)),
            Command::Reload => return self.reload(),
            Command::Data { name, file } => return self.define_data(&name, file),
            Command::Save { file, force } => return self.save(&expanded(&file), force),
            Command::Time { form } => {
                if super::commands::name_in(&form) == Some("time") {
                    return Err(Fault::new("`:time` cannot time itself").into());
                }
                return self.timed(|repl| repl.obey_or_enter(&Source::new("<time>", form)));
            }
            Command::Doc { name } => return help::describe(&name, &self.bench.listing()),
            Command::Apropos { text } => return help::search(text.trim_matches('"')),
            Command::Help { command } => return help::commands(command.as_deref()),
            Command::Quit => {
                self.finished = true;
                return Ok(());
            }
            Command::Backend { name } => self.flags.backend = name.unwrap_or(self.flags.backend),
            Command::Samples { n } => self.flags.samples = n.or(self.flags.samples),
            Command::Particles { n } => self.flags.particles = n.or(self.flags.particles),
            Command::Seed { n } => self.flags.engine.seed = n.or(self.flags.engine.seed),
            Command::Set { flags } => self.flags = self.overlaid(&flags, &given),
            Command::Defaults => {
                let engine = EngineFlags { seed: self.flags.engine.seed, ..EngineFlags::default() };
                self.flags = InferenceFlags { engine, ..InferenceFlags::default() };
            }
        }
        self.say(Tone::Faint, &self.settings().join(" "))
    }

    /// The settings, with those of `flags` that were `given` laid over them.
    pub(super) fn overlaid(&self, flags: &InferenceFlags, given: &ArgMatches) -> InferenceFlags {
        let mut merged = self.flags.clone();
        merged.update_from_arg_matches(given).expect("these flags have been parsed once already");
        if given.value_source("backend") != Some(ValueSource::CommandLine) {
            merged.backend = self.flags.backend;
        }
        merged.filtering |= self.flags.filtering && !flags.best;
        merged.best |= self.flags.best && !flags.filtering;
        merged
    }

    /// The flags that give `verger run` the same settings.
    pub(super) fn settings(&self) -> Vec<String> {
        let InferenceFlags {
            backend,
            samples,
            chains,
            warmup,
            init,
            particles,
            populations,
            filtering,
            best,
            only,
            engine,
        } = &self.flags;
        let sizes = [
            ("samples", samples),
            ("chains", chains),
            ("warmup", warmup),
            ("particles", particles),
            ("populations", populations),
            ("max-memory", &engine.max_memory),
            ("max-steps", &engine.max_steps),
        ];
        let sizes = sizes.into_iter().filter_map(|(name, size)| Some(format!("--{name} {}", (*size)?)));
        let switches = [("--filtering", filtering), ("--best", best)].into_iter().filter(|switch| *switch.1);
        let disabled = Shortcut::ALL.into_iter().filter(|shortcut| engine.disable.contains(&shortcut.1));
        ([format!("--backend {backend}")].into_iter().chain(sizes))
            .chain(init.iter().map(|init| format!("--init '{init}'")))
            .chain(switches.map(|switch| switch.0.to_owned()))
            .chain(only.labels.iter().map(|label| format!("--only '{label}'")))
            .chain(engine.threads.map(|threads| format!("--threads {threads}")))
            .chain(disabled.map(|shortcut| format!("--disable {}", shortcut.0)))
            .chain(engine.seed.map(|seed| format!("--seed {seed}")))
            .collect()
    }

    fn list(&self) -> Outcome {
        let (lines, look) = (self.bench.listing(), terminal::look());
        if lines.is_empty() {
            return self.say(Tone::Faint, "the model is empty");
        }
        let mut table = Columns::new([("", Align::Right), ("", Align::Left), ("", Align::Left)]);
        for (index, line) in lines.iter().enumerate() {
            let text = line.text.split_whitespace().collect::<Vec<_>>().join(" ");
            let is_replaced = line.name.is_some() && lines[index + 1..].iter().any(|later| later.name == line.name);
            table.row([
                ((index + 1).to_string(), Tone::Faint),
                (
                    if is_replaced { "replaced".into() } else { format!("{:?}", line.standing).to_lowercase() },
                    Tone::Faint,
                ),
                (verger::report::shorten(&text, look.width - 22), Tone::Plain),
            ]);
        }
        terminal::print(&table.render(look, &[]))?;
        self.tell_stale(None)
    }

    /// The places of the lines that `wanted` name or number.
    fn indices(&self, wanted: &[String]) -> Outcome<Vec<usize>> {
        let (lines, mut indices) = (self.bench.listing(), Vec::new());
        for word in wanted {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            let numbers = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
            let is_wanted = |&index: &usize| {
                numbers.as_ref().is_some_and(|numbers| numbers.contains(&(index + 1)))
                    || lines[index].name.is_some_and(|name| name.name() == word)
            };
            let found: Vec<_> = (0..lines.len()).filter(is_wanted).collect();
            if found.is_empty() {
                return Err(Fault::new(format!("the model has no line `{word}`")).help(":list shows the lines").into());
            }
            indices.extend(found);
        }
        indices.sort_unstable();
        indices.dedup();
        Ok(indices)
    }

    fn forget(&mut self, indices: &[usize]) -> Outcome {
        self.bench.forget(indices).map_err(|fault| match self.bench.needing(indices) {
            others if others.is_empty() => fault,
            mut all => {
                all.extend(indices);
                all.sort_unstable();
                fault.help(format!("`:forget {}` also removes the lines that need it", numbered(&all)))
            }
        })?;
        self.say(Tone::Faint, &format!("forgot {}; :undo takes that back", counted(indices.len(), "line")))
    }
}

/// Sorted places as `:forget` takes them.
fn numbered(indices: &[usize]) -> String {
    let runs = indices.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{}-{}", first + 1, last + 1),
        _ => (run[0] + 1).to_string(),
    });
    runs.collect::<Vec<_>>().join(" ")
}
