//! `verger learn`: the weights behind some demonstrations.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use serde_json::{Value, json};
use verger::report::figures::{counted, duration, rounded, significant};
use verger::report::{self, Align, Columns, Look, Tone, shorten, write_json};
use verger::{Datum, Episodes, Fault, Fit, Learning, Objective, Result, Score, Source, Wording};

use super::{AgentFlags, Format, ScriptFlags, named, weights};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::monitor::Monitor;
use crate::cli::terminal;

#[derive(Args)]
pub struct Learn {
    #[command(flatten)]
    agent: AgentFlags,
    /// A table with the columns episode, seen and action [default: the script's `demonstrations`]
    #[arg(long, value_name = "CSV", value_hint = ValueHint::FilePath)]
    episodes: Option<PathBuf>,
    /// More episodes, which are scored but not learnt from
    #[arg(long, value_name = "CSV", value_hint = ValueHint::FilePath)]
    test: Option<PathBuf>,
    /// What to minimise; feature-matching needs whole episodes
    #[arg(long, value_name = "NAME", default_value = "likelihood", value_parser = named::<Objective>(Objective::NAMES))]
    objective: Objective,
    /// The penalty on squared weights [default: one too weak to move a weight that the data determine]
    #[arg(long, value_name = "X", value_parser = penalty, allow_negative_numbers = true)]
    l2: Option<f64>,
    /// Weights to start from: an EDN map, or a file of this command's JSON
    #[arg(long, value_name = "W")]
    init: Option<String>,
    /// Weights to hold
    #[arg(long, value_name = "W")]
    fixed: Option<String>,
    #[command(flatten)]
    script: ScriptFlags,
}

fn penalty(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|penalty| (0.0..f64::INFINITY).contains(penalty)).ok_or("expected a number, 0 or more")
}

/// All that is printed.
struct Learnt {
    fit: Fit,
    learning: Learning,
    test: Option<Score>,
    seconds: f64,
}

impl Learn {
    pub fn execute(self) -> Outcome {
        let monitor = Arc::new(Monitor::new());
        let learnt = self.learn(&monitor);
        monitor.finish()?;
        let learnt = learnt?;
        match self.agent.format {
            Format::Json => terminal::write_out(|out| write_json(out, &learnt.json())),
            Format::Table => terminal::print(&learnt.table(terminal::look())),
        }?;
        if learnt.fit.interrupted { Err(Failure::Interrupted) } else { Ok(()) }
    }

    fn learn(&self, monitor: &Arc<Monitor>) -> Outcome<Learnt> {
        // Each file, and then the script, has the memory that those before it leave.
        let mut options = self.script.engine.options();
        let mut read = |path: &Path| {
            let episodes = Episodes::read(path, options.limits, &**monitor)?;
            options.limits.max_memory -= episodes.bytes();
            Ok::<_, Fault>(episodes)
        };
        let episodes = self.episodes.as_deref().map(&mut read).transpose()?;
        let test = self.test.as_deref().map(read).transpose()?;
        let given = |flag, text: &Option<String>| {
            text.as_ref().map_or(Ok(Datum::map([])), |text| weights::read(flag, text).map(|given| given.weights))
        };
        let (init, fixed) = (given("--init", &self.init)?, given("--fixed", &self.fixed)?);
        let learning =
            Learning { planning: self.agent.planning(), objective: self.objective, l2: self.l2, init, fixed };

        let mut script = self.agent.load(&self.script.inputs, &options, monitor)?;
        let episodes = match episodes {
            Some(episodes) => episodes,
            None if script.session.defines("demonstrations") => {
                Episodes::new(script.session.eval(&Source::new("<episodes>", "demonstrations"))?)
            }
            None => {
                let help = "give a table with --episodes, or define `demonstrations` in the script";
                return Err(Fault::new("there are no episodes to learn from").help(help).into());
            }
        };
        let fit = script.session.learn(&script.agent, &episodes, &learning)?;
        let test = test.map(|episodes| fit.policy.score(&episodes)).transpose()?;
        Ok(Learnt { fit, learning, test, seconds: script.start.elapsed().as_secs_f64() })
    }
}

impl Learnt {
    fn json(&self) -> Value {
        let Learnt { fit, learning, .. } = self;
        let mut answer = json!({
            "weights": weights::json(&fit.weights),
            "standard_errors": weights::json(&fit.standard_errors),
            "undetermined": fit.undetermined,
            "demonstrated_features": weights::json(&fit.demonstrated_features),
            "expected_features": weights::json(&fit.expected_features),
            "log_likelihood": fit.score.log_likelihood,
            "log_loss": fit.score.log_loss,
            "error_rate": fit.score.error_rate,
            "objective": learning.objective.name(),
            "backup": learning.planning.backup.name(),
            "horizon": learning.planning.horizon,
            "discount": learning.planning.discount,
            "l2": learning.l2,
            "converged": fit.converged,
            "iterations": fit.iterations,
            "episodes": fit.score.episodes,
            "actions": fit.score.actions,
            "beliefs": fit.policy.beliefs(),
            "seconds": self.seconds,
            "warnings": Wording::CommandLine.sentences(&fit.warnings),
        });
        if let Some(test) = self.test {
            (answer["test_log_loss"], answer["test_error_rate"]) = (test.log_loss.into(), test.error_rate.into());
        }
        answer
    }

    fn table(&self, look: Look) -> String {
        let Learnt { fit, learning, .. } = self;
        let verdict = match (fit.converged, fit.interrupted) {
            (true, _) => "converged in",
            (_, true) => "interrupted after",
            _ => "did not converge in",
        };
        let verdict = format!("Learnt by {}: {verdict} {}", learning.objective, counted(fit.iterations, "iteration"));
        let mut facts = vec![counted(fit.score.episodes, "episode"), counted(fit.score.actions, "action")];
        facts.extend(fit.policy.beliefs().map(|beliefs| counted(beliefs, "belief")));
        facts.extend(learning.l2.map(|l2| format!("l2 {l2}")));
        facts.push(duration(self.seconds));
        let mut text = look
            .paint(if fit.converged && fit.warnings.is_empty() { Tone::Good } else { Tone::Alarm }, &verdict)
            + "\n";
        text += &look.paint(Tone::Faint, look.wrap(facts.iter().map(String::as_str), " · ", 0).trim_end());
        text.extend(["\n\n", &self.weights_table(look), "\n", &self.scores_table(look)]);
        if !fit.warnings.is_empty() {
            text.extend(["\n", &report::warnings(&Wording::CommandLine.sentences(&fit.warnings), look)]);
        }
        text
    }

    fn weights_table(&self, look: Look) -> String {
        let Learnt { fit, learning, .. } = self;
        let [errors, demonstrated, expected, fixed] =
            [&fit.standard_errors, &fit.demonstrated_features, &fit.expected_features, &learning.fixed]
                .map(|numbers| weights::entries(numbers).into_iter().collect::<HashMap<_, _>>());
        let undetermined: HashSet<_> = fit.undetermined.iter().collect();
        let numbers = ["weight", "std error", "demonstrated", "expected"].map(|header| (header, Align::Point));
        let mut table = Columns::new([("feature", Align::Left)].into_iter().chain(numbers));
        for (name, weight) in weights::entries(&fit.weights) {
            let [error, demonstrated, expected] =
                [&errors, &demonstrated, &expected].map(|map| map.get(&name).copied().flatten());
            let figure =
                |number: Option<f64>, digits| number.map(|number| significant(number, digits)).unwrap_or_default();
            let weight =
                weight.zip(error).map_or_else(|| figure(weight, 4), |(weight, error)| rounded(weight, error / 10.0));
            let error = if fixed.contains_key(&name) {
                "fixed".to_owned()
            } else if error.is_none() && undetermined.contains(&name) {
                "undetermined".to_owned()
            } else {
                error.map(|error| rounded(error, error / 10.0)).unwrap_or_default()
            };
            let size =
                demonstrated.into_iter().chain(expected).map(f64::abs).reduce(f64::max).filter(|size| size.is_normal());
            let count = |count: Option<f64>| {
                count.zip(size).map_or_else(|| figure(count, 4), |(count, size)| rounded(count, size / 1000.0))
            };
            let cells = [weight, error, count(demonstrated), count(expected)].map(|cell| (cell, Tone::Plain));
            table.row([(shorten(&name, look.width / 2), Tone::Strong)].into_iter().chain(cells));
        }
        table.render(look, &[&["expected", "demonstrated"]])
    }

    fn scores_table(&self, look: Look) -> String {
        let numbers = ["log-likelihood", "log-loss", "error rate"].map(|header| (header, Align::Point));
        let mut table = Columns::new([("episodes", Align::Left)].into_iter().chain(numbers));
        for (name, score) in [("training", self.fit.score)].into_iter().chain(self.test.map(|score| ("test", score))) {
            let errors = score.error_rate.map(|rate| format!("{:.1}%", 100.0 * rate)).unwrap_or_default();
            let cells = [rounded(score.log_likelihood, 0.01), rounded(score.log_loss, 0.001), errors];
            table.row([(name.to_owned(), Tone::Strong)].into_iter().chain(cells.map(|cell| (cell, Tone::Plain))));
        }
        table.render(look, &[&["log-likelihood"]])
    }
}
