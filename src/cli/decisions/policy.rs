//! `verger policy`: what an agent does, given its weights.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use verger::report::figures::{counted, duration, probability, significant};
use verger::report::{self, Align, Columns, Look, Tone, bar, csv_error, edn_cell, number_cell, shorten, write_json};
use verger::{Datum, Decision, Expectation, Fault, Policy, Result, Rule, Source, Span, Wording, read_datum};

use super::{AgentFlags, Given, Script, ScriptFlags, weights};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::flags::positive;
use crate::cli::monitor::{Monitor, interrupted};
use crate::cli::terminal;

/// What a table shows; the JSON has all.
const MOST_DECISIONS: usize = 12;
const MOST_ACTIONS: usize = 20;

#[derive(Args)]
#[command(mut_arg("weights", |weights| weights.required(true)))]
pub struct Show {
    #[command(flatten)]
    flags: PolicyFlags,
    #[command(flatten)]
    script: ScriptFlags,
}

#[derive(Args)]
pub struct PolicyFlags {
    #[command(flatten)]
    agent: AgentFlags,
    /// An EDN map from each feature to its weight, or a file of the JSON that `verger learn` writes
    #[arg(long, value_name = "W")]
    weights: Option<String>,
    /// End a run when the agent sees this
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    goal: Option<String>,
    /// Show the decision that follows these steps, such as '[[:start :test]]'
    #[arg(long, value_name = "EPISODE")]
    after: Option<String>,
    /// Write this many episodes instead, as the CSV that `verger learn` reads
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "format")]
    sample: Option<usize>,
    /// The shape of the answer
    #[arg(long, short, value_enum, default_value_t)]
    format: Format,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
enum Format {
    #[default]
    Table,
    Json,
    /// The whole policy, with a row for each action in each state
    Csv,
}

/// A policy, with the value of its `--goal`.
pub struct Planned {
    policy: Policy,
    goal: Option<Datum>,
}

/// All that is printed.
struct Shown {
    soft_value: f64,
    expectation: Expectation,
    rule: Rule,
    beliefs: Option<usize>,
    seconds: f64,
    warnings: Vec<String>,
}

impl Show {
    pub fn execute(self) -> Outcome {
        let given = weights::read("--weights", self.flags.weights.as_deref().unwrap_or_default())?;
        let monitor = Arc::new(Monitor::new());
        let script = self.script.load(&self.script.engine.options(), &monitor);
        let planned = script.and_then(|mut script| Ok((self.flags.plan(&given, &mut script)?, script)));
        monitor.finish()?;
        let (planned, script) = planned?;
        self.flags.deliver(&planned, &given, &script, self.script.engine.seed.is_some())
    }
}

impl PolicyFlags {
    pub fn given(&self) -> Result<Option<Given>> {
        self.weights.as_deref().map(|text| weights::read("--weights", text)).transpose()
    }

    pub fn plan(&self, given: &Given, script: &mut Script) -> Outcome<Planned> {
        let source = self.goal.as_deref().map(|goal| Source::new("--goal", goal));
        let goal = source.map(|source| script.session.eval(&source)).transpose()?;
        let (agent, planning) = (self.agent.agent_in(script)?, self.agent.planning());
        let policy = match &goal {
            Some(goal) => script.session.policy_toward(&agent, &given.weights, planning, goal)?,
            None => script.session.policy(&agent, &given.weights, planning)?,
        };
        Ok(Planned { policy: self.after.iter().try_fold(policy, |policy, steps| after(policy, steps))?, goal })
    }

    pub fn deliver(&self, planned: &Planned, given: &Given, script: &Script, is_seed_known: bool) -> Outcome {
        let policy = &planned.policy;
        let mut warnings = self.forgotten_flags(&given.fit);
        warnings.extend(policy.warning().map(|warning| Wording::CommandLine.sentence(warning)));
        if self.sample.is_some() || self.format == Format::Csv {
            warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}\n")));
            let Some(count) = self.sample else { return write_states(policy) };
            let seed = script.session.options().seed;
            if !is_seed_known {
                terminal::note(&format!("--seed {seed} repeats these episodes\n"));
            }
            return write_episodes(planned, seed, count);
        }
        let (soft_value, expectation, rule) = (policy.soft_value()?, policy.expectation()?, policy.rule()?);
        let seconds = script.start.elapsed().as_secs_f64();
        let shown = Shown { soft_value, expectation, rule, beliefs: policy.beliefs(), seconds, warnings };
        if self.format == Format::Json {
            return terminal::write_out(|out| write_json(out, &shown.json()));
        }
        terminal::print(&shown.table(terminal::look()))
    }

    /// Weights mean what they do only under the horizon and the discount with which they were learnt.
    fn forgotten_flags(&self, fit: &Value) -> Vec<String> {
        let horizon = self.agent.horizon.is_none() && fit["horizon"].is_number();
        let discount = self.agent.discount.is_none() && fit["discount"].as_f64().is_some_and(|discount| discount < 1.0);
        let forgotten = [("horizon", horizon), ("discount", discount)].into_iter().filter(|flag| flag.1);
        forgotten
            .map(|(flag, _)| format!("the weights were learnt with --{flag} {}, and this policy has none", fit[flag]))
            .collect()
    }
}

fn after(policy: Policy, steps: &str) -> Result<Policy> {
    let source = Source::new("--after", steps);
    let (episode, span) = (read_datum(&source)?, Span::new(&source, 0..steps.len()));
    policy.after(&episode).map_err(|fault: Fault| fault.at(&span))
}

fn write_states(policy: &Policy) -> Outcome {
    let states = policy.states()?.take_while(|_| !interrupted());
    terminal::write_out(|out| {
        let mut table = csv::Writer::from_writer(out);
        table.write_record(["step", "belief", "seen", "action", "probability", "q", "value"]).map_err(csv_error)?;
        for state in states {
            let step = state.step.map(|step| step.to_string()).unwrap_or_default();
            let place = [step, state.belief.to_string(), edn_cell(&state.seen)];
            for action in &state.actions {
                let numbers = [action.probability, action.q, state.value].map(|number| number_cell(Some(number)));
                table
                    .write_record(place.iter().chain([&edn_cell(&action.value)]).chain(&numbers))
                    .map_err(csv_error)?;
            }
        }
        table.flush()
    })?;
    if interrupted() { Err(Failure::Interrupted) } else { Ok(()) }
}

fn write_episodes(planned: &Planned, seed: u64, count: usize) -> Outcome {
    let (policy, goal) = (&planned.policy, planned.goal.as_ref().map(edn_cell));
    let (mut outcome, mut empty) = (Ok(()), 0);
    terminal::write_out(|out| {
        let mut table = csv::Writer::from_writer(out);
        for (number, episode) in (1..=count).zip(policy.episodes(seed)) {
            let episode = episode
                .map_err(Failure::from)
                .and_then(|steps| if interrupted() { Err(Failure::Interrupted) } else { Ok(steps) });
            let Ok(steps) = episode.map_err(|failure| outcome = Err(failure)) else { break };
            if number == 1 {
                let names = ["episode", "seen", "action"].into_iter().chain(goal.as_ref().map(|_| "goal"));
                table.write_record(names).map_err(csv_error)?;
            }
            empty += usize::from(steps.is_empty());
            for (seen, action) in &steps {
                let cells = [number.to_string(), edn_cell(seen), edn_cell(action)];
                table.write_record(cells.iter().chain(&goal)).map_err(csv_error)?;
            }
        }
        table.flush()
    })?;
    if empty > 0 {
        terminal::note(&format!("{} ended before any decision, and so no row shows them\n", counted(empty, "episode")));
    }
    outcome
}

impl Shown {
    fn json(&self) -> Value {
        let mut answer = json!({
            "soft_value": self.soft_value,
            "causal_entropy": self.expectation.entropy,
            "expected_features": weights::json(&self.expectation.features),
            "beliefs": self.beliefs,
            "seconds": self.seconds,
            "warnings": self.warnings,
        });
        let decision = |decision: &Decision| {
            let actions = decision.actions.iter();
            let actions = actions.map(
                |action| json!({"value": action.value.to_string(), "probability": action.probability, "q": action.q}),
            );
            json!({"seen": decision.seen.to_string(), "probability": decision.probability, "actions": actions.collect::<Value>()})
        };
        match &self.rule {
            Rule::Decisions(decisions) => answer["decisions"] = decisions.iter().map(decision).collect(),
            Rule::Linear { gain, covariance } => {
                (answer["gain"], answer["covariance"]) = (json!(gain), json!(covariance))
            }
        }
        answer
    }

    fn table(&self, look: Look) -> String {
        let (value, entropy) = (significant(self.soft_value, 5), significant(self.expectation.entropy, 5));
        let facts = self.beliefs.map(|beliefs| counted(beliefs, "belief")).into_iter().chain([duration(self.seconds)]);
        let mut text = look.paint(Tone::Strong, &format!("Soft value {value}, causal entropy {entropy}")) + "\n";
        text.extend([&look.paint(Tone::Faint, &facts.collect::<Vec<_>>().join(" · ")), "\n"]);

        let mut features = Columns::new([("feature", Align::Left), ("expected", Align::Point)]);
        for (name, count) in weights::entries(&self.expectation.features) {
            let count = count.map(|count| significant(count, 4)).unwrap_or_default();
            features.row([(shorten(&name, look.width / 2), Tone::Strong), (count, Tone::Plain)]);
        }
        let mut blocks = vec![features.render(look, &[])];
        match &self.rule {
            Rule::Decisions(decisions) => blocks.push(decisions_table(decisions, look)),
            Rule::Linear { gain, covariance } => {
                blocks.extend([matrix_table("gain", gain, look), matrix_table("covariance", covariance, look)]);
            }
        }
        blocks.push(report::warnings(&self.warnings, look));
        blocks.iter().filter(|block| !block.is_empty()).fold(text, |text, block| text + "\n" + block)
    }
}

fn decisions_table(decisions: &[Decision], look: Look) -> String {
    if decisions.is_empty() {
        return "The run is over.\n".to_owned();
    }
    let (left, point) = (Align::Left, Align::Point);
    let headers =
        [("seen", left), ("chance", point), ("action", left), ("q", point), ("probability", point), ("", left)];
    let mut table = Columns::new(headers);
    let short = |datum: &Datum| shorten(&datum.to_string(), look.width / 4);
    for decision in decisions.iter().take(MOST_DECISIONS) {
        let mut heading = Some([short(&decision.seen), probability(decision.probability, None)]);
        for action in decision.actions.iter().take(MOST_ACTIONS) {
            let [seen, chance] = heading.take().unwrap_or_default();
            let plain = [chance, short(&action.value), significant(action.q, 5), probability(action.probability, None)];
            let bar = (bar(action.probability, 20), Tone::Chart);
            table.row([(seen, Tone::Strong)].into_iter().chain(plain.map(|cell| (cell, Tone::Plain))).chain([bar]));
        }
        if decision.actions.len() > MOST_ACTIONS {
            table.aside(format!("and {}", counted(decision.actions.len() - MOST_ACTIONS, "less likely action")));
        }
    }
    if decisions.len() > MOST_DECISIONS {
        table.aside(format!("and {}; --format json has all", counted(decisions.len() - MOST_DECISIONS, "other case")));
    }
    table.render(look, &[&[""], &["chance"]])
}

fn matrix_table(name: &str, rows: &[Vec<f64>], look: Look) -> String {
    let mut table = Columns::new([("", Align::Left)].into_iter().chain(rows[0].iter().map(|_| ("", Align::Point))));
    for (index, row) in rows.iter().enumerate() {
        let heading = (if index == 0 { name.to_owned() } else { String::new() }, Tone::Strong);
        table.row([heading].into_iter().chain(row.iter().map(|&entry| (significant(entry, 4), Tone::Plain))));
    }
    table.render(look, &[])
}
